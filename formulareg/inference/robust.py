"""Covariances of least squares: classical, heteroskedasticity-robust, clustered and HAC.

A row's score is w·r·x, taken in the solution's own well-conditioned coordinates: the r free
columns, and apart from them the L absorbed levels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import DataError
from formulareg.inference.leverage import leverages, slack
from formulareg.inference.uncertainty import Uncertainty
from formulareg.numerics.arrays import (
    Floats,
    Matrix,
    column_products,
    scale_rows,
    sparse,
)
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance, sandwich
from formulareg.numerics.rows import Rows
from formulareg.solvers.least_squares import LeastSquaresSolution

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")
MAX_HAC_CELLS = 200_000_000
# Where a coefficient fits whole clusters, its scores cancel. A robust variance that is this small
# a share of the classical one is the rounding of that.
VANISHING = 1e-12
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Odd, so that a pair of keys makes a key of its own.


def uncertainty(
    rows: Rows, solution: LeastSquaresSolution, cov_type: str, lags: int | None
) -> Uncertainty:
    df = rows.nobs - solution.span.rank
    classical = solution.inverse.scaled(solution.ssr / df if df else np.nan)
    if cov_type == "nonrobust" or not df:
        return Uncertainty(classical, df, "classical standard errors", not solution.perfect)
    notes: tuple[str, ...] = ()
    if cov_type == "cluster":
        covariance, counts = _clustered(rows, solution)
        covariance, df = covariance.scaled((rows.nobs - 1) / df), min(counts) - 1
        label = f"standard errors clustered in {' and '.join(f'{n:,}' for n in counts)} groups"
    elif cov_type == "HAC":
        lags = newey_west_lags(rows.nobs, lags)
        covariance = rows.nearby(partial(_newey_west, rows, solution, lags))
        label = f"HAC standard errors (lags: {lags})"
    else:
        covariance = _heteroskedastic(rows, solution, {"HC2": 1, "HC3": 2}.get(cov_type, 0))
        covariance = covariance.scaled(rows.nobs / df if cov_type == "HC1" else 1.0)
        label = f"{cov_type} standard errors"
        if np.isnan(covariance.core).any():
            notes = (
                f"{cov_type} standard errors are NaN because a row has a leverage of 1, as the "
                "only row of a level does. Remove such rows, or use HC1.",
            )
    covariance = replace(covariance, rounding=classical.scaled(VANISHING * classical.scale))
    if cov_type == "cluster" and len(counts) > 1 and (covariance.diagonal() < 0).any():
        notes = ("Two-way clustering gave a negative variance, shown as NaN. Cluster one way.",)
    return Uncertainty(covariance, df, label, not solution.perfect, notes)


def newey_west_lags(nobs: int, lags: int | None) -> int:
    """The lags given, or else Newey and West's rule."""
    return int(4 * (nobs / 100) ** (2 / 9)) if lags is None else lags


@dataclass
class Scores:
    free: Matrix  # (m, r)
    levels: Matrix | None  # (m, L)

    @classmethod
    def of(
        cls, solution: LeastSquaresSolution, block: Block, factors: Floats | float, power: int = 0
    ) -> Scores:
        """Each row's design row times its residual and factor, over √(1 - leverage) ** power."""
        coordinates = solution.inverse.coordinates(block)
        scaled = solution.residuals(block) * factors
        if power:
            scaled *= slack(leverages(solution, block, coordinates)) ** (-power / 2)
        return cls(*coordinates).map(partial(scale_rows, factors=scaled))

    def map(self, change: Callable[[Matrix], Matrix]) -> Scores:
        return Scores(change(self.free), None if self.levels is None else change(self.levels))


def _stack(matrices: list[Matrix]) -> Matrix:
    if isinstance(matrices[0], np.ndarray):
        return np.concatenate(matrices)
    return sparse().vstack(matrices, format="csr")


def _stacked(scores: list[Scores]) -> Scores:
    levels = None if scores[0].levels is None else _stack([each.levels for each in scores])
    return Scores(_stack([each.free for each in scores]), levels)


def _weights(block: Block) -> Floats | float:
    return 1.0 if block.weights is None else block.weights


def _per_copy(block: Block, power: float) -> Floats | float:
    return _weights(block) if block.freq is None else _weights(block) / block.freq**power


def _heteroskedastic(rows: Rows, solution: LeastSquaresSolution, power: int) -> Covariance:
    def sums(block: Block) -> list[Matrix]:
        scores = Scores.of(solution, block, _per_copy(block, 0.5), power)
        meat = column_products(scores.free, scores.free)
        if scores.levels is None:
            return [meat]
        by_level = scores.levels.T.tocsr()
        return [meat, by_level @ scores.levels, by_level @ scores.free]

    meat, *level_parts = rows.total(sums, lambda a, b: [x + y for x, y in zip(a, b, strict=True)])
    if not level_parts:
        return sandwich(solution.inverse, meat)
    identity = sparse().eye_array(level_parts[0].shape[0], format="csr")
    return sandwich(solution.inverse, meat, (identity, level_parts[0], level_parts[1]))


def _paired(solution: LeastSquaresSolution, left: Scores, right: Scores) -> Covariance:
    """The sandwich whose meat is left' right."""
    level_meat = None if left.levels is None else (left.levels, right.levels, right.free)
    return sandwich(solution.inverse, column_products(left.free, right.free), level_meat)


class _ClusterSums:
    """Scores summed by key. Sums wait in a pile until merging them is worth its cost."""

    def __init__(self) -> None:
        self.keys: list[np.ndarray] = []
        self.scores: list[Scores] = []
        self.waiting = self.merged = 0

    def add(self, keys: np.ndarray, scores: Scores) -> _ClusterSums:
        self._append(*_sum_by_key(keys, scores))
        return self

    def merge(self, other: _ClusterSums) -> _ClusterSums:
        both = _ClusterSums()
        both._append(np.concatenate(self.keys + other.keys), _stacked(self.scores + other.scores))
        both.total()
        return both

    def _append(self, keys: np.ndarray, scores: Scores) -> None:
        self.keys.append(keys)
        self.scores.append(scores)
        self.waiting += len(keys)
        if self.waiting > max(self.merged, 100_000):
            self.total()

    def total(self) -> Scores:
        keys, scores = _sum_by_key(np.concatenate(self.keys), _stacked(self.scores))
        self.keys, self.scores, self.waiting, self.merged = [keys], [scores], 0, len(keys)
        return scores


def _sum_by_key(keys: np.ndarray, scores: Scores) -> tuple[np.ndarray, Scores]:
    codes, distinct = pd.factorize(keys)
    members = (np.ones(len(keys)), codes, np.arange(len(keys) + 1))
    adder = sparse().csc_array(members, shape=(len(distinct), len(keys)))
    return distinct, scores.map(
        lambda each: (adder if isinstance(each, np.ndarray) else adder.tocsr()) @ each
    )


def _fold_clusters(solution: LeastSquaresSolution, blocks: Iterator[Block]) -> list[_ClusterSums]:
    sums: list[_ClusterSums] = []
    for block in blocks:
        keys = list(block.labels)
        if len(keys) == 2:
            keys.append(keys[0] * _MIXER + keys[1])
        sums = sums or [_ClusterSums() for _ in keys]
        scores = Scores.of(solution, block, _weights(block))
        for each, way in zip(sums, keys, strict=True):
            each.add(way, scores)
    return sums


def _clustered(rows: Rows, solution: LeastSquaresSolution) -> tuple[Covariance, list[int]]:
    """One way, or as Cameron, Gelbach and Miller: both ways less their intersection."""
    sums = rows.reduce(
        partial(_fold_clusters, solution), lambda a, b: list(map(_ClusterSums.merge, a, b))
    )
    scores = [each.total() for each in sums]
    counts = [each.free.shape[0] for each in scores]
    if min(counts) < 2:
        raise DataError("All the rows used are in one cluster. Cluster by a column that varies.")
    factors = [sign * count / (count - 1) for sign, count in zip((1, 1, -1), counts, strict=False)]
    left = _stacked(scores)
    right = left.map(partial(scale_rows, factors=np.repeat(factors, counts)))
    return _paired(solution, left, right), counts[:2]


def _newey_west(rows: Rows, solution: LeastSquaresSolution, lags: int) -> Covariance:
    """Bartlett's kernel: the meat is the mean square of the sums of lags + 1 successive scores."""
    if lags >= rows.nobs:
        raise DataError(f"lags must be less than the number of rows, {rows.nobs:,}, not {lags:,}.")
    if (rows.nobs if rows.nobs > rows.size else lags) * len(solution.inverse.core) > MAX_HAC_CELLS:
        raise DataError("HAC errors with this many lags or repeated rows are too large. Use fewer.")
    windows = _window_sums(_successive_scores(rows, solution), lags)
    if solution.inverse.absorbed is not None:
        scores = _stacked(list(windows))
        return _paired(solution, scores, scores)
    meat: Any = sum(column_products(window.free, window.free) for window in windows)
    return sandwich(solution.inverse, meat)


def _successive_scores(rows: Rows, solution: LeastSquaresSolution) -> Iterator[Scores]:
    for block in rows.blocks():
        if block.freq is not None:
            block = block.take(np.repeat(np.arange(len(block)), block.freq.astype(int)))
        yield Scores.of(solution, block, _per_copy(block, 1))


def _window_sums(stream: Iterator[Scores], lags: int) -> Iterator[Scores]:
    """Every window of lags + 1 rows that overlaps the series, summed and over √(lags + 1)."""
    tail: list[Scores] = []
    for scores in stream:
        joined = _stacked([*tail, scores])
        new, held = scores.free.shape[0], joined.free.shape[0]
        yield joined.map(partial(_windows, held - new, new, lags))
        tail = [joined.map(itemgetter(slice(max(held - lags, 0), None)))]
    if lags:
        yield tail[0].map(partial(_windows, lags, lags, lags))


def _windows(first: int, count: int, lags: int, scores: Matrix) -> Matrix:
    """Row i of the `count` adds up the scores from first + i - lags to first + i."""
    held, scale = scores.shape[0], (lags + 1) ** -0.5
    if isinstance(scores, np.ndarray):
        running = np.zeros((scores.shape[1], lags + 1 + first + count))
        running[:, lags + 1 : lags + 1 + held] = scores.T
        running.cumsum(axis=1, out=running)
        return scale * (running[:, -count:] - running[:, first : first + count]).T
    offsets = [k for k in range(first - lags, first + 1) if -count < k < held]
    band = sparse().diags_array([scale] * len(offsets), offsets=offsets, shape=(count, held))
    return band.tocsr() @ scores
