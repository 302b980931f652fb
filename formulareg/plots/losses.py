"""Errors and losses against a setting or an epoch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.numerics.arrays import Floats
from formulareg.plots.canvas import GUIDE, Scale, legend, logarithmic

MOST_MARKERS = 40
WIDE = 30  # Values that span this factor are easier to read by their logarithms.


@dataclass(frozen=True, eq=False)
class Losses:
    label: str
    values: Floats
    errors: Floats | None = None  # Standard errors.
    baselines: Sequence[tuple[str, float]] = ()  # The same measure of other models, by name.


def draw(
    ax: Any,
    settings: Floats,
    measures: Sequence[Losses],
    x: Scale,
    y: Scale,
    chosen: tuple[str, float] | None = None,
) -> None:
    """A line for each measure, or dots if the settings are levels. `chosen` marks a setting."""
    style = "o" if x.levels is not None else "o-" if len(settings) <= MOST_MARKERS else "-"
    named = []
    for measure in measures:
        named += ax.plot(settings, measure.values, style, label=measure.label, markersize=4)
        colour = named[-1].get_color()
        if measure.errors is not None:
            band = measure.values - measure.errors, measure.values + measure.errors
            if x.levels is None:
                ax.fill_between(settings, *band, color=colour, alpha=0.2, linewidth=0)
            else:
                ax.vlines(settings, *band, color=colour)
        for count, (name, value) in enumerate(measure.baselines):
            dashes = (0, (5, 2, *(1, 2) * count))
            named.append(ax.axhline(value, color=colour, linestyle=dashes, linewidth=1, label=name))
    if chosen is not None and chosen[1] > 0:
        named.append(ax.axvline(chosen[1], label=chosen[0], **GUIDE | {"linestyle": ":"}))
    if x.levels is None and _is_wide(settings):
        logarithmic(ax.xaxis, settings)
    elif x.levels is None and ax.get_xscale() == "linear" and not np.any(settings % 1):
        ax.locator_params(axis="x", integer=True)
    if _is_wide(values := np.concatenate([measure.values for measure in measures])):
        logarithmic(ax.yaxis, values)
    x.mark(ax.xaxis)
    y.mark(ax.yaxis)
    legend(ax, named)


def _is_wide(values: Floats) -> bool:
    known = values[np.isfinite(values)]
    return bool(len(known) and 0 < WIDE * known.min() <= known.max())
