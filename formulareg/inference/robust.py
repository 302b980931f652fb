"""Covariances of least squares: classical, heteroskedasticity-robust, clustered and HAC."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.errors import DataError, listing, warn
from formulareg.inference import support
from formulareg.inference.cells import Cells
from formulareg.inference.fit import Fit
from formulareg.inference.leverage import leverages, slack
from formulareg.inference.scores import Scores, by_cluster, stacked
from formulareg.inference.uncertainty import Uncertainty
from formulareg.numerics import bartlett
from formulareg.numerics.arrays import EPSILON, Floats, Matrix, column_products, sparse, to_dense
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance, sandwich
from formulareg.numerics.factorisation import ROUNDING
from formulareg.numerics.rows import Rows
from formulareg.solvers.least_squares import LeastSquaresSolution

MAX_HAC_CELLS = 200_000_000
SOLVED_TO = 1e-11  # Of the typical residual: what a large fit may leave where none should be.
NEGATIVE = "Two-way clustering gave a negative variance, shown as NaN. Cluster one way."


def uncertainty(fit: Fit, cov_type: str, lags: int | None) -> Uncertainty:
    solution, df = fit.solution, fit.df_resid
    if cov_type == "nonrobust" or not df:
        classical = solution.inverse.scaled(solution.ssr / df if df else np.nan)
        return Uncertainty(classical, df, "classical standard errors", not solution.perfect)
    if cov_type == "cluster":
        scores = _cluster_scores(fit)
        clusters = Clusters.of(fit, scores)
        return clusters.uncertainty(solution.inverse, scores, _rounding(fit), solution.perfect)
    label, scale = f"{cov_type} standard errors", 1.0
    if cov_type == "HAC":
        lags = newey_west_lags(fit.rows.nobs, lags)
        meat, pull = fit.rows.on_worker(partial(_newey_west, fit.rows, solution, lags))
        label += f" (lags: {lags})"
    else:
        meat, pull = _heteroskedastic(fit.rows, solution, {"HC2": 1, "HC3": 2}.get(cov_type, 0))
    lone = None if np.isscalar(pull) else support.cleaned(solution.inverse, solution.inverse @ pull)
    if cov_type == "HC1":
        scale = (fit.rows.nobs if lone is None else Cells(fit).nobs) / df
    covariance = meat.sandwich(solution.inverse, scale, _rounding(fit), lone)
    return Uncertainty(covariance, df, label, not solution.perfect, _resting(fit, lone, "row"))


def newey_west_lags(nobs: int, lags: int | None) -> int:
    """The lags given, or else Newey and West's rule."""
    return int(4 * (nobs / 100) ** (2 / 9)) if lags is None else lags


def _rounding(fit: Fit) -> float:
    """The variance of residuals that are nothing but rounding."""
    head = fit.rows.head()
    typical = fit.solution.ssr / fit.rows.nobs
    return ROUNDING**2 * float(np.mean(head.y[0] ** 2 * head.precisions)) + SOLVED_TO**2 * typical


def _resting(fit: Fit, unsupported: Floats | None, unit: str) -> tuple[str, ...]:
    if unsupported is None:
        return ()
    names = listing(fit.design.names[unsupported != 0], 4)
    return (
        f"No standard error for {names}: each rests on one {unit}, without which it could not be "
        "estimated, so the residuals say nothing of its error.",
    )


@dataclass(frozen=True, eq=False)
class _Meat:
    """The arguments of `sandwich`."""

    free: Floats
    levels: tuple[Matrix, Matrix, Matrix] | None = None
    lags: int = 0

    def sandwich(
        self, inverse: Covariance, scale: float, rounding: float, unsupported: Floats | None
    ) -> Covariance:
        """A variance is zero below the rounding of its own scores, or of the residuals."""
        own = (np.abs(inverse.core) @ np.sqrt(np.abs(self.free.diagonal()))) ** 2
        floor = Covariance(inverse.lift, rounding * inverse.core + np.diag(4 * EPSILON * own))
        if (part := inverse.absorbed) is not None:
            floor = replace(floor, absorbed=replace(part, left=rounding * part.left))
        covariance = sandwich(inverse, self.free, self.levels, self.lags)
        return replace(covariance, scale=scale, rounding=floor, unsupported=unsupported)


def _heteroskedastic(rows: Rows, solution: LeastSquaresSolution, power: int) -> tuple[_Meat, Any]:
    """Each score is divided by √(1 - leverage) ** power. Also gives the pull of the lone rows."""
    typical = solution.ssr / rows.nobs

    def sums(block: Block) -> list[Any]:
        coordinates, factors = solution.inverse.coordinates(block), solution.residuals(block)
        pull = support.pull_of_lone_rows(solution, typical, block, factors)
        if block.weights is not None:
            factors *= np.sqrt(block.weights * block.precisions)
        if power:
            factors /= slack(leverages(solution, block, coordinates), np.inf) ** (power / 2)
        scores = Scores(*coordinates).times(factors)
        meat = column_products(scores.free, scores.free)
        if scores.levels is None:
            return [pull, meat]
        by_level = scores.levels.T.tocsr()
        return [pull, meat, by_level @ scores.levels, by_level @ scores.free]

    pull, meat, *parts = rows.total(sums, lambda a, b: [x + y for x, y in zip(a, b, strict=True)])
    if not parts:
        return _Meat(meat), pull
    return _Meat(meat, (sparse().eye_array(parts[0].shape[0], format="csr"), *parts)), pull


def _cluster_scores(fit: Fit) -> list[Scores]:
    solution = fit.solution
    return by_cluster(fit.rows, solution.inverse, lambda block: solution.residuals(block) * block.w)


@dataclass(frozen=True, eq=False)
class Clusters:
    """What the design and the clusters settle, whatever the response. Singletons do not count."""

    counts: list[int]  # G, for each way and their intersection.
    correction: float  # (n - 1) / (n - K), where K leaves out the factors nested in the clusters.
    unsupported: Floats | None
    notes: tuple[str, ...]

    @classmethod
    def of(cls, fit: Fit, scores: list[Scores] | None = None) -> Clusters:
        scores, inverse = scores or _cluster_scores(fit), fit.solution.inverse
        counts, nobs, rank = list(map(len, scores)), fit.rows.nobs, fit.solution.span.rank
        # A singleton, a nested factor or a lone cluster leaves some direction without scores.
        if inverse.absorbed is None and not any(support.scoreless(fit, s).size for s in scores[:2]):
            return cls(counts, (nobs - 1) / (nobs - rank), None, ())
        cells = Cells(fit)
        known = (rank - cells.unnested_rank + cells.has_nested_levels) * (len(scores) == 1)
        ways = (support.on_one_cluster(fit, s, way, known) for way, s in enumerate(scores[:2]))
        unsupported = support.cleaned(inverse, np.sum(list(ways), axis=0))
        counts = cells.cluster_counts() if cells.singletons else counts
        correction = (cells.nobs - 1) / ((cells.nobs - cells.unnested_rank) or np.nan)
        return cls(counts, correction, unsupported, _resting(fit, unsupported, "cluster"))

    def uncertainty(
        self, inverse: Covariance, scores: list[Scores], rounding: float, perfect: bool
    ) -> Uncertainty:
        """One way, or as Cameron, Gelbach and Miller: both ways less their intersection."""
        signs = np.array([1, 1, -1][: len(scores)])
        factors = signs * [count / max(count - 1, 1) for count in self.counts]
        left = stacked(scores)
        right = left.times(np.repeat(factors, list(map(len, scores))))
        levels = None if left.levels is None else (left.levels, right.levels, right.free)
        meat, notes = _Meat(column_products(left.free, right.free), levels), self.notes
        covariance = meat.sandwich(inverse, self.correction, rounding, self.unsupported)
        if len(scores) > 1 and (covariance.diagonal() < 0).any():
            notes += (NEGATIVE,)
            warn(NEGATIVE)
        groups = " and ".join(f"{count:,}" for count in self.counts[:2])
        label = f"standard errors clustered in {groups} groups"
        return Uncertainty(covariance, min(self.counts[:2]) - 1, label, not perfect, notes)


def _newey_west(rows: Rows, solution: LeastSquaresSolution, lags: int) -> tuple[_Meat, Any]:
    """The scores in their order, through Bartlett's kernel. Also the pull of the lone rows."""
    inverse, typical = solution.inverse, solution.ssr / rows.nobs
    pull: Floats | float = 0.0
    if lags >= rows.nobs:
        raise DataError(f"lags must be less than the number of rows, {rows.nobs:,}, not {lags:,}.")
    held = rows.nobs if rows.nobs > rows.size or inverse.absorbed is not None else lags
    if held * len(inverse.core) > MAX_HAC_CELLS:
        raise DataError(
            f"These HAC errors would hold {held:,} scores of {len(inverse.core):,} columns, past "
            f"the limit of {MAX_HAC_CELLS:,} values. Use fewer lags or columns, or cluster=."
        )

    def successive() -> Iterator[Scores]:
        nonlocal pull
        for block in rows.blocks():
            if block.freq is not None:
                block = block.take(np.repeat(np.arange(len(block)), block.freq.astype(int)))
            residuals = solution.residuals(block)
            pull += support.pull_of_lone_rows(solution, typical, block, residuals)
            yield Scores(*inverse.coordinates(block)).times(residuals * block.precisions)

    if inverse.absorbed is not None:
        scores = stacked(list(successive()))
        smooth = bartlett.smoothed(to_dense(scores.free), lags)
        return _Meat(scores.free.T @ smooth, (scores.levels, scores.levels, smooth), lags), pull
    # Each block adds the windows that end in it, and the last also those that it leaves open.
    meat, tail = np.zeros(inverse.core.shape), np.empty((0, len(inverse.core)))
    for scores in successive():
        joined = np.concatenate([tail, to_dense(scores.free)])
        windows = bartlett.window_sums(joined, lags)[len(tail) :]
        meat += column_products(ended := windows[: len(scores)], ended)
        tail, open_windows = joined[max(len(joined) - lags, 0) :], windows[len(scores) :]
    return _Meat((meat + open_windows.T @ open_windows) / (lags + 1)), pull
