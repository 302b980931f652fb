"""Coefficients: with their intervals, by level, and along a path of penalties."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from formulareg.numerics.arrays import Bools, Floats
from formulareg.plots.canvas import GREY, GUIDE, Scale, legend, logarithmic
from formulareg.report.numbers import number

NAMED_LEVELS = 20
NAMED_PATHS = 10  # The colours in matplotlib's cycle.


def estimates(ax: Any, names: Sequence[str], values: Floats, margins: Floats | None) -> None:
    """A line for each, the first on top. Values are also written, as their scales may differ."""
    places = np.arange(len(names))
    ax.axvline(0, **GUIDE)
    (dots,) = ax.plot(values, places, "o", markersize=5, zorder=3)
    if margins is not None:
        ax.hlines(places, values - margins, values + margins, color=dots.get_color(), linewidth=2)
    style = {"xycoords": ("axes fraction", "data"), "va": "center", "fontsize": "small"}
    for place, value in enumerate(values):
        ax.annotate("aliased" if np.isnan(value) else number(value), (1.01, place), **style)
    Scale("coefficient").mark(ax.xaxis)
    Scale("", names).mark(ax.yaxis)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(axis="y", color=GREY, alpha=0.15)


def by_level(
    ax: Any, scale: Scale, places: Floats, values: Floats, margins: Floats | None, reference: Bools
) -> None:
    """A factor's levels from left to right. The reference is a ring on the line of zero."""
    ax.axhline(0, **GUIDE)
    (dots,) = ax.plot(places, values, "o", markersize=5, zorder=3)
    colour = dots.get_color()
    if margins is not None:
        ax.vlines(places, values - margins, values + margins, color=colour, linewidth=2)
    if reference.any():
        ring = {"color": colour, "markerfacecolor": "white", "markersize": 7, "zorder": 4}
        ax.plot(places[reference], values[reference], "o", **ring)
    step = -(-len(places) // NAMED_LEVELS)
    named = slice(int(reference.argmax()) % step, None, step)
    replace(scale, levels=(scale.levels or ())[named]).mark(ax.xaxis, places[named])


def paths(ax: Any, penalties: Floats, values: Floats, names: Sequence[str], chosen: float) -> None:
    """Values (penalties, names). Those that reach furthest from zero are coloured and named."""
    from matplotlib.collections import LineCollection

    order = np.argsort(-np.abs(values).max(axis=0), kind="stable")
    others = [np.column_stack([penalties, values[:, at]]) for at in order[NAMED_PATHS:]]
    ax.add_collection(LineCollection(others, color=GREY, alpha=0.3, linewidth=0.6, zorder=1))
    lines = [ax.plot(penalties, values[:, at], label=names[at])[0] for at in order[:NAMED_PATHS]]
    if chosen > 0:
        lines.append(ax.axvline(chosen, label=f"penalty {number(chosen)}", **GUIDE))
    logarithmic(ax.xaxis, penalties)
    ax.set(xlabel="penalty", ylabel="coefficient × SD of its column")
    legend(ax, lines, loc="upper left", bbox_to_anchor=(1, 1))


def across(
    ax: Any, places: Floats, values: Floats, band: Floats | None, scale: Scale, joined: bool
) -> None:
    """One coefficient in several fits, with its bounds (2, fits): as a line in a band, or apart."""
    size = 4 if len(places) < 50 else 1.5
    (line,) = ax.plot(places, values, "o-" if joined else "o", markersize=size, zorder=3)
    if band is not None and joined:
        ax.fill_between(places, *band, color=line.get_color(), alpha=0.22, lw=0)
    elif band is not None:
        ax.vlines(places, *band, color=line.get_color(), alpha=min(0.7, 0.05 + 30 / len(places)))
    if ax.get_ylim()[0] < 0 < ax.get_ylim()[1]:
        ax.axhline(0, **GUIDE)
    scale.mark(ax.xaxis)
    if scale.levels is not None:
        ax.set_xlim(-0.5, len(places) - 0.5)
