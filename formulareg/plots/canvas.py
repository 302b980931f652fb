"""Figures, scales and text. Names from the data are never read as mathematics or TeX."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.errors import DataError
from formulareg.numerics.arrays import Floats

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
GREY, INK = "#6b7280", "#1f2937"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": "--"}
NAME_LENGTH = 48
LETTERS_PER_INCH = 13  # Of text at the usual size.


@dataclass(frozen=True)
class Scale:
    """What the numbers along an axis stand for."""

    name: str
    levels: Sequence[str] | None = None  # The names of the places 0, 1, 2 and so on.
    dates: bool = False  # Whether the numbers are days since 1970, in UTC.
    zone: Any = None  # The time zone in which to show dates.

    def place(self, numbers: Floats) -> Floats:
        """The numbers as coordinates. matplotlib counts days from an epoch that users can set."""
        if not self.dates:
            return numbers
        from matplotlib.dates import date2num

        return numbers + date2num(np.datetime64(0, "s"))

    def mark(self, axis: Any, places: Floats | None = None) -> None:
        """Give an axis its label and ticks. Levels may have other `places`."""
        axis.set_label_text(short(self.name, 2 * NAME_LENGTH), **PLAIN)
        if self.levels is not None:
            names = [short(level) for level in self.levels]
            room, slant = _letters_across(axis.axes) // max(len(names), 1) - 1, {}
            if axis.axis_name == "x" and len(max(" ".join(names).split() or " ", key=len)) > room:
                slant = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
            elif axis.axis_name == "x":
                names = [textwrap.fill(name, room) for name in names]
            axis.set_ticks(range(len(names)) if places is None else places, names, **PLAIN, **slant)
        elif self.dates:
            from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

            axis.axis_date(self.zone)
            axis.set_major_locator(locator := AutoDateLocator(self.zone))
            axis.set_major_formatter(ConciseDateFormatter(locator, self.zone))


def logarithmic(axis: Any, values: Floats) -> None:
    """A logarithmic axis with plain numbers, at 1, 2 and 5 if the values span few powers of ten."""
    from matplotlib.ticker import LogLocator, NullFormatter

    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    if np.nanmax(values) <= 200 * np.nanmin(values):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def panels(
    given: Any,
    shape: tuple[int, int] = (1, 1),
    size: tuple[float, float] = (7, 4.6),
    count: int = 0,
) -> list[Any]:
    """The caller's axes, or those of a new figure: `count` of them, or all of a grid."""
    import matplotlib.pyplot as plt

    from formulareg.plots.figure import Figure

    count = count or shape[0] * shape[1]
    if given is None:
        figure = plt.figure(figsize=size, layout="constrained", FigureClass=Figure)
        axes = [figure.add_subplot(*shape, place + 1) for place in range(count)]
        for ax in axes:
            ax.spines[["top", "right"]].set_visible(False)
        return axes
    axes = list(np.ravel(given))
    if len(axes) != count or not all(isinstance(ax, plt.Axes) for ax in axes):
        raise DataError(
            f"This plot needs {count} matplotlib axes, as from plt.subplots{shape}[1], and was "
            f"given {len(axes)} of the type {type(axes[0] if axes else given).__name__}."
        )
    return axes


def short(name: object, most: int = NAME_LENGTH) -> str:
    """One line, without its middle if it is long: names often differ only at their ends."""
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def title(ax: Any, heading: str, notes: Sequence[str] = ()) -> None:
    """Two lines at most: a heading, and what a reader must know. Further notes go underneath."""
    width, shown = _letters_across(ax), list(notes)
    while len("; ".join(shown)) > width:
        shown.pop()
    lines = (
        [short(heading, width), "; ".join(shown)]
        if shown
        else textwrap.wrap(heading, width, max_lines=2)
    )
    ax.set_title("\n".join(lines), fontsize="medium", color=INK, **PLAIN)
    if caption := textwrap.fill("; ".join(notes[len(shown) :]), int(1.2 * width)):
        below = {"xycoords": ("axes fraction", ax.xaxis.label), "textcoords": "offset points"}
        style = {"ha": "center", "va": "top", "fontsize": "small", "color": GREY, **PLAIN}
        ax.annotate(caption, (0.5, 0), (0, -6), **below, **style)


def figure_title(figure: Any, heading: str, notes: Sequence[str]) -> None:
    width = int(0.9 * LETTERS_PER_INCH * figure.get_figwidth())
    lines = [short(each, width) for each in (heading, "; ".join(notes)) if each]
    figure.suptitle("\n".join(lines), fontsize="medium", color=INK, **PLAIN)


def legend(ax: Any, artists: Sequence[Any], heading: str | None = None, **placing: Any) -> None:
    """Name these artists by their labels, after whatever the axes' legend already names."""
    handles, names = list(artists), [short(artist.get_label()) for artist in artists]
    if (earlier := ax.get_legend()) is not None:
        handles = [*earlier.legend_handles, *handles]
        names = [*(text.get_text() for text in earlier.get_texts()), *names]
    # The names go in afterwards, because matplotlib drops those that start with an underscore.
    box = ax.legend(handles, [" "] * len(names), fontsize="small", edgecolor="none", **placing)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, **PLAIN)
    box.set_title(heading and short(heading), prop={"size": "small"})
    box.get_title().set(**PLAIN)


def _letters_across(ax: Any) -> int:
    return max(20, int(LETTERS_PER_INCH * ax.bbox.width / ax.figure.dpi))
