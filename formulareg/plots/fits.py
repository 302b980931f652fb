"""Fitted curves and surfaces over their data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulareg.numerics.arrays import Floats, Ints
from formulareg.plots.canvas import INK, Scale, legend
from formulareg.plots.points import JITTER, Points, dot_areas, extremes, jittered, scatter

SURFACE_DOTS = 600  # More would hide the surface.
EXTREMES = 10  # At each end of each axis.


@dataclass(frozen=True, eq=False)
class Curve:
    label: str
    x: Floats
    fit: Floats
    band: Floats | None = None  # (2, m): the lower and the upper edge.


def curves(
    ax: Any, points: Points, fits: Sequence[Curve], x: Scale, y: Scale, heading: str | None
) -> None:
    """Rows of the group i take the colour of the curve i. `heading` is the legend's."""
    slot = 2 * JITTER / len(fits)  # At a level, each curve has its own place.
    shifts = (np.arange(len(fits)) - (len(fits) - 1) / 2) * slot
    if x.levels is None:
        lines = [_line(ax, replace(curve, x=x.place(curve.x))) for curve in fits]
        places = x.place(points.x)
    else:
        lines = [_bars(ax, curve, shift) for curve, shift in zip(fits, shifts, strict=True)]
        places = jittered(points.x)
        if points.groups is not None:
            places = jittered(points.x + np.append(shifts, 0)[points.groups], 0.4 * slot)
    scatter(ax, replace(points, x=places), [line.get_color() for line in lines])
    x.mark(ax.xaxis)
    y.mark(ax.yaxis)
    if heading is not None:
        legend(ax, lines, heading)


def means(ax: Any, fits: Sequence[Curve], x: Scale, y: Scale, heading: str | None) -> None:
    """Estimates at levels. Those of one group are joined, so that an interaction shows."""
    lines = []
    for number, curve in enumerate(fits):
        places = curve.x + (number - (len(fits) - 1) / 2) * JITTER / len(fits)
        lines += ax.plot(places, curve.fit, "o-" if fits[1:] else "o", label=curve.label)
        if curve.band is not None:
            ax.vlines(places, *curve.band, color=lines[-1].get_color(), linewidth=2)
    ax.set_xlim(-0.5, len(fits[0].x) - 0.5)
    x.mark(ax.xaxis)
    y.mark(ax.yaxis)
    if heading is not None:
        legend(ax, lines, heading, loc="upper left", bbox_to_anchor=(1, 1))


def _line(ax: Any, curve: Curve) -> Any:
    from matplotlib.patheffects import withStroke

    halo = [withStroke(linewidth=3, foreground=ax.get_facecolor(), alpha=0.8)]
    (line,) = ax.plot(curve.x, curve.fit, label=curve.label, linewidth=1.7, path_effects=halo)
    if curve.band is not None:
        # Over the halo, which would hide a narrow band.
        ax.fill_between(curve.x, *curve.band, color=line.get_color(), alpha=0.22, lw=0, zorder=2.5)
    return line


def _bars(ax: Any, curve: Curve, shift: float) -> Any:
    places = curve.x + shift
    (line,) = ax.plot(places, curve.fit, "D", label=curve.label, markeredgecolor=INK, zorder=3)
    if curve.band is not None:
        ax.vlines(places, *curve.band, color=INK, linewidth=1.5)
    return line


def surface(
    ax: Any, grid: Sequence[Floats], heights: Floats, rows: Floats, scales: Sequence[Scale]
) -> int:
    """Heights (len(grid[1]), len(grid[0])), and rows (4, n) of x, y, response and weight.

    On flat axes the surface is a map, and a dot that matches its background is fitted well.
    Returns the number of rows drawn.
    """
    from matplotlib.colors import Normalize

    rows = rows[:, np.isfinite(rows).all(axis=0)]
    rows = rows[:, _sample(rows[:3])]
    places = [
        scale.place(values) if scale.levels is None else jittered(values)
        for scale, values in zip(scales[:2], rows, strict=False)
    ]
    x, y = (scale.place(values) for scale, values in zip(scales, grid, strict=False))
    both = np.append(heights, np.quantile(rows[2], [0.02, 0.98]))  # Outliers would pale the rest.
    colours = {"cmap": "viridis", "norm": Normalize(np.nanmin(both), np.nanmax(both))}
    if ax.name == "3d":
        ax.plot_surface(*np.meshgrid(x, y), heights, alpha=0.65, linewidth=0, **colours)
        ax.scatter(*places, rows[2], s=dot_areas(rows[3]) / 2, color=INK)
        scales[2].mark(ax.zaxis)
    else:
        mesh = ax.pcolormesh(x, y, heights, shading="nearest", rasterized=True, **colours)
        if all(scale.levels is None for scale in scales):
            _contours(ax, x, y, heights)
        edges = {"edgecolors": "white", "linewidths": 0.5, "zorder": 3, "clip_on": False}
        ax.scatter(*places, dot_areas(rows[3]), rows[2], **edges, **colours)
        scales[2].mark(ax.figure.colorbar(mesh, ax=ax).ax.yaxis)
    scales[0].mark(ax.xaxis)
    scales[1].mark(ax.yaxis)
    return rows.shape[1]


def _contours(ax: Any, x: Floats, y: Floats, heights: Floats) -> None:
    known = heights[np.isfinite(heights)]
    if min(heights.shape) > 1 and len(known) and np.ptp(known) > 1e-9 * np.abs(known).max():
        lines = ax.contour(x, y, heights, colors="white", linewidths=0.7, linestyles="solid")
        ax.clabel(lines, fontsize="small")


def _sample(coordinates: Floats) -> Ints:
    """Some of the rows at random, and those at the ends of each coordinate."""
    count = coordinates.shape[1]
    if count <= SURFACE_DOTS:
        return np.arange(count)
    chance = np.random.default_rng(0).choice(count, SURFACE_DOTS, replace=False)
    return np.union1d(chance, [extremes(values, EXTREMES) for values in coordinates])
