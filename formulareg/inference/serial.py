"""Scores that are related over time: Newey and West's meat, and Driscoll and Kraay's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.errors import DataError
from formulareg.inference import support
from formulareg.inference.scores import Meat, Scores, by_key, stacked
from formulareg.numerics import bartlett
from formulareg.numerics.arrays import Floats, Ints, column_products, to_dense
from formulareg.numerics.rows import Rows
from formulareg.solvers.least_squares import LeastSquaresSolution

MAX_HAC_CELLS = 200_000_000
APART = np.iinfo(np.int64).max  # The gap between two series.


@dataclass(frozen=True, eq=False)
class TimeOrder:
    """n rows, series after series and each by time. Without times a series keeps its order."""

    rows: Ints  # (n,)
    gaps: Ints  # (n - 1,) The steps from each of those to the next.
    ranks: Ints  # (n,) Of each row's time among the distinct ones, in the rows' own order.

    @classmethod
    def of(cls, size: int, time: np.ndarray | None, panel: np.ndarray | None) -> TimeOrder:
        keys = [each for each in (time, panel) if each is not None]
        rows = np.lexsort(keys) if keys else np.arange(size)
        starts = np.zeros(size, bool)
        if panel is not None:
            starts[1:] = panel[rows[1:]] != panel[rows[:-1]]
        if time is None:
            ranks, places = np.empty(size, np.int64), np.arange(size)
            ranks[rows] = places - np.maximum.accumulate(places * starts)
        else:
            ranks = np.unique(time, return_inverse=True)[1]
        steps = time if time is not None and time.dtype.kind == "i" else ranks
        return cls(rows, np.where(starts[1:], APART, np.diff(steps[rows])), ranks)

    @property
    def periods(self) -> int:
        return int(self.ranks.max()) + 1

    @property
    def repeats(self) -> bool:
        """Whether two rows of a series share a time."""
        return not self.gaps.all()

    @property
    def sizes(self) -> Ints:
        """The rows of each series."""
        return np.diff((self.gaps == APART).nonzero()[0], prepend=-1, append=len(self.gaps))

    def places(self, lags: int) -> Ints:
        """(n,) Ascending places on one line, as far apart as the rows are to a kernel."""
        return np.append(0, np.minimum(self.gaps, lags + 1).cumsum())


def newey_west_lags(periods: int, lags: int | None) -> int:
    """The lags given, or else Newey and West's rule."""
    return int(4 * (periods / 100) ** (2 / 9)) if lags is None else lags


def newey_west(
    rows: Rows, solution: LeastSquaresSolution, lags: int | None
) -> tuple[Meat, int, Any]:
    """Each series' scores through Bartlett's kernel. Also the lags, and the lone rows' pull."""
    inverse, typical, head = solution.inverse, solution.ssr / rows.nobs, rows.head()
    pull: Floats | float = 0.0
    if lags is not None and lags >= rows.nobs:
        raise DataError(f"lags must be less than the number of rows, {rows.nobs:,}, not {lags:,}.")
    streams = inverse.absorbed is None and head.time is None and head.panel is None
    held = newey_west_lags(rows.nobs, lags) if streams and rows.nobs == rows.size else rows.nobs
    if held * len(inverse.core) > MAX_HAC_CELLS:
        raise DataError(
            f"These HAC errors would hold {held:,} scores of {len(inverse.core):,} columns, past "
            f"the limit of {MAX_HAC_CELLS:,} values. Use fewer lags or columns, or cluster=."
        )

    def successive() -> Iterator[tuple[Scores, Any, Any]]:
        nonlocal pull
        for block in rows.blocks():
            if block.freq is not None:
                block = block.take(np.repeat(np.arange(len(block)), block.freq.astype(int)))
            residuals = solution.residuals(block)
            pull += support.pull_of_lone_rows(solution, typical, block, residuals)
            scores = Scores(*inverse.coordinates(block)).times(residuals * block.precisions)
            yield scores, block.time, block.panel

    if streams:
        lags = newey_west_lags(rows.nobs, lags)
        return _streamed((each[0] for each in successive()), len(inverse.core), lags), lags, pull
    scores, *keys = zip(*successive(), strict=True)
    order = TimeOrder.of(rows.nobs, *(None if a[0] is None else np.concatenate(a) for a in keys))
    if order.repeats:
        raise DataError(
            f"Several rows{' of one unit' * (head.panel is not None)} have the same time"
            f"{' (freq_weights repeat it)' * (rows.nobs > rows.size)}, and HAC errors follow one "
            "series at a time. Pass panel= the column that tells the series apart, or use "
            "cov_type='DK'."
        )
    lags = newey_west_lags(order.periods, lags)
    return _placed(stacked(scores), order, lags), lags, pull


def driscoll_kraay(
    rows: Rows, solution: LeastSquaresSolution, lags: int | None
) -> tuple[Meat, int, Scores]:
    """The same kernel on the scores summed by time. Also the lags, and those sums."""
    if rows.head().time is None:
        raise DataError("cov_type='DK' sums the scores by time. Pass time= the column of times.")
    ((times, scores),) = by_key(
        rows, solution.inverse, lambda b: solution.residuals(b) * b.w, lambda b: [b.time]
    )
    if len(times) < 2:
        raise DataError("cov_type='DK' needs several periods, and all the rows used have one time.")
    lags, span = newey_west_lags(len(times), lags), int(np.ptp(times)) + 1
    if lags >= span:
        raise DataError(f"lags must be less than the number of periods, {span:,}, not {lags:,}.")
    return _placed(scores, TimeOrder.of(len(times), times, None), lags), lags, scores


def _placed(scores: Scores, order: TimeOrder, lags: int) -> Meat:
    scores, places = scores.map(lambda each: each[order.rows]), order.places(lags)
    smooth = bartlett.smoothed(to_dense(scores.free), lags, places)
    free = scores.free.T @ smooth
    levels = None if scores.levels is None else (scores.levels, scores.levels, smooth)
    return Meat((free + free.T) / 2, levels, lags, places)


def _streamed(blocks: Iterator[Scores], width: int, lags: int) -> Meat:
    """Each block adds the windows that end in it, and the last also those that it leaves open."""
    meat, tail = np.zeros((width, width)), np.empty((0, width))
    for scores in blocks:
        joined = np.concatenate([tail, to_dense(scores.free)])
        windows = bartlett.window_sums(joined, lags)[len(tail) :]
        meat += column_products(ended := windows[: len(scores)], ended)
        tail, open_windows = joined[max(len(joined) - lags, 0) :], windows[len(scores) :]
    return Meat((meat + open_windows.T @ open_windows) / (lags + 1))
