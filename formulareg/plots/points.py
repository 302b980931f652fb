"""Any number of rows as a scatter: a dot each while they are few, and then their density."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.numerics.arrays import Floats, Ints
from formulareg.plots.canvas import GREY

MOST_DOTS = 20_000  # More take long to draw, and hide each other.
CELLS = (150, 100)  # Across and up: each is about the size of a small dot.
JITTER = 0.3  # Of the distance between levels.


@dataclass(frozen=True, eq=False)
class Points:
    x: Floats
    y: Floats
    weights: Floats  # Shown as the area of a dot, or added up in a cell.
    groups: Ints | None = None  # The number of each row's colour, or -1 for grey.


def scatter(ax: Any, points: Points, colours: list[Any] | None = None) -> None:
    """Draw the rows that have both coordinates."""
    from matplotlib.colors import to_rgba_array

    drawn = np.flatnonzero(np.isfinite(points.x) & np.isfinite(points.y))
    if not len(drawn):
        return
    x, y, weights = points.x[drawn], points.y[drawn], points.weights[drawn]
    palette = to_rgba_array([*(colours or []), GREY])
    groups = np.full(len(x), -1) if points.groups is None else points.groups[drawn]
    if len(x) > MOST_DOTS:
        alone = _density(ax, x, y, weights, palette[:, :3].T, groups)
        x, y, groups, area, alpha = x[alone], y[alone], groups[alone], 6.0, 0.7
    else:
        area, alpha = dot_areas(weights), float(np.clip(12 / len(x) ** 0.5, 0.35, 0.65))
    colour = GREY if points.groups is None else palette[groups]
    ax.scatter(x, y, area, color=colour, alpha=alpha, linewidths=0, rasterized=len(x) > 2000)


def dot_areas(weights: Floats) -> Any:
    """In square points: smaller for more rows, and by weight within what the eye can take."""
    usual = float(np.clip(400 / len(weights) ** 0.5, 5, 30))
    return usual * np.clip(weights / weights.mean(), 0.15, 10)


def jittered(places: Floats, spread: float = JITTER) -> Floats:
    """The places of levels, each moved a little so that its rows lie side by side."""
    return places + np.random.default_rng(0).uniform(-spread, spread, len(places))


def extremes(values: Floats, each: int) -> Ints:
    """The positions of the lowest and of the highest few values. NaN is neither."""
    if len(values) <= 2 * each:
        return np.arange(len(values))
    return np.concatenate([np.argpartition(side, each)[:each] for side in (values, -values)])


def _density(
    ax: Any, x: Floats, y: Floats, weights: Floats, palette: Floats, groups: Ints
) -> np.ndarray:
    """Shade each cell by its weight, in its rows' mean colour. Returns the rows alone in theirs."""
    (column, x_span), (row, y_span) = _binned(x, CELLS[0]), _binned(y, CELLS[1])
    cell, size = row * CELLS[0] + column, CELLS[0] * CELLS[1]
    crowd, mass = np.bincount(cell, minlength=size), np.bincount(cell, weights, size)
    tints = [np.bincount(cell, weights * channel[groups], size) for channel in palette]
    opacity = np.where(crowd > 1, 0.15 + 0.75 * np.sqrt(mass / mass.max()), 0)
    image = np.column_stack([*(tints / np.where(crowd, mass, 1)), opacity]).clip(0, 1)
    shading = ax.imshow(
        image.reshape(*CELLS[::-1], 4),
        extent=(*x_span, *y_span),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    # An image would fix the limits at its own edges, and so cut off curves and outliers.
    shading.sticky_edges.x[:] = shading.sticky_edges.y[:] = []
    ax.autoscale()
    return crowd[cell] == 1


def _binned(values: Floats, cells: int) -> tuple[Ints, tuple[float, float]]:
    low, high = values.min(), values.max()
    if low == high:
        low, high = low - max(abs(low) / 20, 0.5), high + max(abs(high) / 20, 0.5)
    places = ((values - low) / (high - low) * cells).astype(np.intp)
    return np.minimum(places, cells - 1), (low, high)
