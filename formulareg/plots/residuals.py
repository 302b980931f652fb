"""The four residual plots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from formulareg.numerics.arrays import Floats, Ints
from formulareg.plots.canvas import GREY, GUIDE, INK, PLAIN, Scale, legend, short, title
from formulareg.plots.points import Points, dot_areas, scatter

NAMED_ROWS = 3
LABEL_HEIGHT = 0.04  # As a share of a panel.
MOST_QUANTILES = 1000
SMOOTH_POINTS, SMOOTH_BINS = 60, 300
SMOOTH_SHARE = 2 / 3  # Of the rows, behind each point of a smooth line, as in R's lowess.
ACCENT = "C3"


@dataclass(frozen=True, eq=False)
class Residuals:
    """Each array has a value for every row."""

    response: str
    name: str  # Of the kind of residual.
    labels: Any
    counts: Floats  # How many rows each stands for.
    observed: Floats
    fitted: Floats
    residuals: Floats
    standardised: Floats  # NaN where it is undefined.
    leverage: Floats | None = None
    cooks: Floats | None = None
    rank: int = 0


def draw(axes: Sequence[Any], rows: Residuals) -> None:
    fitted, spread = f"fitted {rows.response}", np.sqrt(np.abs(rows.standardised))
    panel(axes[0], "Residuals against fitted values", fitted, rows.name)
    axes[0].axhline(0, **GUIDE)
    _trend(axes[0], rows, rows.residuals)
    panel(axes[1], "Normal Q-Q", "normal quantile", "standardised residual")
    panel(axes[2], "Scale and location", fitted, "√|standardised residual|")
    if np.isfinite(spread).any():
        quantiles(axes[1], rows)
        _trend(axes[2], rows, spread)
    else:
        for ax in axes[1:3]:
            ax.set(xticks=[], yticks=[])
            remark = "The fit is perfect:\nits residuals are only rounding."
            ax.text(0.5, 0.5, remark, transform=ax.transAxes, ha="center", va="center", color=GREY)
    if rows.leverage is not None and rows.cooks is not None and np.isfinite(spread).any():
        _influence(axes[3], rows, rows.leverage, rows.cooks)
    else:
        panel(axes[3], "Observed against fitted values", fitted, rows.response)
        scatter(axes[3], Points(rows.fitted, rows.observed, rows.counts))
        axes[3].axline((rows.fitted[0],) * 2, slope=1, **GUIDE)


def ranked(values: Floats, counts: Floats, ranks: Any) -> Any:
    """The values at these ranks, from 1, as if each were repeated by its count."""
    order = np.argsort(values)
    return values[order[np.cumsum(counts[order]).searchsorted(ranks).clip(max=len(order) - 1)]]


def panel(ax: Any, heading: str, x: str, y: str, notes: Sequence[str] = ()) -> None:
    title(ax, heading, notes)
    Scale(x).mark(ax.xaxis)
    Scale(y).mark(ax.yaxis)


def _trend(ax: Any, rows: Residuals, y: Floats) -> None:
    scatter(ax, Points(rows.fitted, y, rows.counts))
    _name_rows(ax, rows, rows.fitted, y, np.abs(rows.standardised))
    smooth_line(ax, rows.fitted, y, rows.counts)


def smooth_line(ax: Any, x: Floats, y: Floats, counts: Floats, **style: Any) -> None:
    """From end to end: local lines with tricube weights, through the means of thin bins."""
    known = np.isfinite(x) & np.isfinite(y)
    if not known.any():
        return
    x, y, counts = x[known], y[known], counts[known]
    grid = np.linspace(x.min(), x.max(), SMOOTH_POINTS)
    place = ranked(x, counts, np.linspace(0, counts.sum(), SMOOTH_BINS)[1:-1]).searchsorted(x)
    mass, *sums = (np.bincount(place, counts * each).astype(float) for each in (1, x, y))
    (x, y), mass = (each[mass > 0] / mass[mass > 0] for each in sums), mass[mass > 0]
    gaps = x - grid[:, None]
    reach = np.array([ranked(np.abs(each), mass, SMOOTH_SHARE * mass.sum()) for each in gaps])
    gaps /= 1.1 * np.maximum(reach, np.ptp(grid) / SMOOTH_POINTS or 1.0)[:, None]
    weights = mass * np.maximum(1 - np.abs(gaps) ** 3, 0) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * gaps).sum(axis=1, keepdims=True)
    spread = (weights * (gaps - centre) ** 2).sum(axis=1, keepdims=True) + 1e-6  # It may be zero.
    heights = (weights * (1 - centre * (gaps - centre) / spread)) @ y
    ax.plot(grid, heights, color=ACCENT, linewidth=1.5, **style)


def quantiles(ax: Any, rows: Residuals) -> None:
    """The rank i of n against Φ⁻¹((i - ½) / n). Of many ranks, some, with all at either end."""
    known = np.isfinite(rows.standardised)
    counts = rows.counts[known]
    total = round(counts.sum())
    ranks = np.arange(1.0, min(total, MOST_QUANTILES // 2) + 1)
    if total > MOST_QUANTILES:
        ranks = np.append(ranks[:100], np.ceil(total * ndtr(np.linspace(ndtri(1 / total), 0, 400))))
    ranks = np.union1d(ranks, total + 1 - ranks)
    values = ranked(rows.standardised[known], counts, ranks)
    area = dot_areas(np.ones(len(ranks)))
    ax.scatter(ndtri((ranks - 0.5) / total), values, area, color=GREY, alpha=0.65, linewidths=0)
    standardised = rows.standardised[known]
    places = 1 + np.array([0.25, 0.75]) * (total - 1)
    below, above = ranked(standardised, counts, np.array([np.floor(places), np.ceil(places)]))
    ax.axline(*zip(ndtri([0.25, 0.75]), below + places % 1 * (above - below), strict=True), **GUIDE)
    # Only the most extreme rows are named, so only they need their ranks.
    top, normal = _highest(np.abs(rows.standardised)), np.zeros(len(known))
    for row in top:
        normal[row] = ndtri((counts @ (standardised < rows.standardised[row]) + 0.5) / total)
    _name_rows(ax, rows, normal, rows.standardised, np.abs(rows.standardised))


def _influence(ax: Any, rows: Residuals, leverage: Floats, cooks: Floats) -> None:
    """Cook's distance is r² h / ((1 - h) rank), for a standardised residual r and leverage h."""
    alone = np.count_nonzero(np.isnan(rows.standardised))
    notes = [f"rows of leverage 1, not shown: {alone:,}"] if alone else []
    panel(ax, "Residuals against leverage", "leverage", "standardised residual", notes)
    ax.axhline(0, **GUIDE)
    scatter(ax, Points(leverage, rows.standardised, rows.counts))
    _name_rows(ax, rows, leverage, rows.standardised, cooks)
    ax.locator_params(axis="x", nbins=5)
    ax.ticklabel_format(axis="x", scilimits=(-3, 3))
    limits, contours = {"xlim": (0, ax.get_xlim()[1]), "ylim": ax.get_ylim()}, []
    h = np.linspace(0, min(limits["xlim"][1], 1), 201)[1:]
    # Where no row comes near R's usual contours, lower ones show which rows come nearest.
    largest = np.nanmax(cooks)
    lowest = 0.5 if largest >= 0.25 or not largest else float(f"{largest / 2:.0e}")
    for distance, style in ((lowest, ":"), (2 * lowest, "--")):
        r = np.sqrt(distance * rows.rank * (1 - h) / h)
        both = np.r_[h, np.nan, h], np.r_[r, np.nan, -r]
        contours += ax.plot(*both, style, color=ACCENT, linewidth=1, label=f"{distance:g}")
    ax.set(**limits)
    legend(ax, contours, "Cook's distance")


def _highest(score: Floats) -> Ints:
    top = np.argpartition(-score, min(NAMED_ROWS, len(score) - 1))[:NAMED_ROWS]
    return top[np.isfinite(score[top])]


def _name_rows(ax: Any, rows: Residuals, x: Floats, y: Floats, score: Floats) -> None:
    """Label the rows with the highest scores, towards the middle and clear of each other."""
    middle, line = np.mean(ax.get_xlim()), LABEL_HEIGHT * np.ptp(ax.get_ylim())
    style = {"textcoords": ("offset points", "data"), "va": "center", "size": "x-small", **PLAIN}
    height = np.inf
    for row in sorted(_highest(score), key=lambda row: -y[row]):
        gap, side = (-4, "right") if x[row] > middle else (4, "left")
        height = min(y[row], height - line)
        name = short(str(rows.labels[row]).removesuffix(" 00:00:00"), 20)
        ax.annotate(name, (x[row], y[row]), (gap, height), ha=side, color=INK, **style)
