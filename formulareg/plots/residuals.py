"""The four residual plots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from formulareg.numerics.arrays import Floats
from formulareg.plots.canvas import GREY, GUIDE, INK, PLAIN, Scale, legend, short, title
from formulareg.plots.points import Points, dot_areas, scatter

NAMED_ROWS = 3
LABEL_HEIGHT = 0.04  # As a share of a panel.
MOST_QUANTILES = 1000
MOST_BINS = 25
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


def ranked(values: Floats, counts: Floats, ranks: Floats) -> Floats:
    """The values at these ranks, from 1, as if each were repeated by its count."""
    order = np.argsort(values)
    return values[order[np.cumsum(counts[order]).searchsorted(ranks).clip(max=len(order) - 1)]]


def panel(ax: Any, heading: str, x: str, y: str, notes: Sequence[str] = ()) -> None:
    title(ax, heading, notes)
    Scale(x).mark(ax.xaxis)
    Scale(y).mark(ax.yaxis)


def _trend(ax: Any, rows: Residuals, y: Floats) -> None:
    """The rows against their fitted values, and their means in bins, 2√n rows at each end."""
    scatter(ax, Points(rows.fitted, y, rows.counts))
    _name_rows(ax, rows, rows.fitted, y, np.abs(rows.standardised))
    known = np.isfinite(y)
    x, y, counts = rows.fitted[known], y[known], rows.counts[known]
    total = counts.sum()
    bins = max(total**0.5 / 2, 2)
    shares = ndtr(np.linspace(1, -1, int(min(bins, MOST_BINS)) - 1) * ndtri(1 / bins))
    place = ranked(x, counts, total * shares).searchsorted(x)
    mass, *sums = (np.bincount(place, counts * each) for each in (1, x, y))
    ax.plot(*(each[mass > 0] / mass[mass > 0] for each in sums), color=ACCENT, linewidth=1.5)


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
    ax.axline((0, 0), slope=1, **GUIDE)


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
    for distance, style in ((0.5, ":"), (1, "--")):
        r = np.sqrt(distance * rows.rank * (1 - h) / h)
        if r[-1] < np.abs(limits["ylim"]).max():
            both = np.r_[h, np.nan, h], np.r_[r, np.nan, -r]
            contours += ax.plot(*both, style, color=ACCENT, linewidth=1, label=f"{distance:g}")
    ax.set(**limits)
    if contours:
        legend(ax, contours, "Cook's distance")


def _name_rows(ax: Any, rows: Residuals, x: Floats, y: Floats, score: Floats) -> None:
    """Label the rows with the highest scores, towards the middle and clear of each other."""
    top = np.argpartition(-score, min(NAMED_ROWS, len(score) - 1))[:NAMED_ROWS]
    middle, line = np.mean(ax.get_xlim()), LABEL_HEIGHT * np.ptp(ax.get_ylim())
    style = {"textcoords": ("offset points", "data"), "va": "center", "size": "x-small", **PLAIN}
    height = np.inf
    for row in sorted(top[np.isfinite(score[top])], key=lambda row: -y[row]):
        gap, side = (-4, "right") if x[row] > middle else (4, "left")
        height = min(y[row], height - line)
        name = short(str(rows.labels[row]).removesuffix(" 00:00:00"), 20)
        ax.annotate(name, (x[row], y[row]), (gap, height), ha=side, color=INK, **style)
