"""Covariances of least squares: classical, heteroskedasticity-robust, clustered and serial."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.errors import listing, warn
from formulareg.inference import omission, reduced_bias, serial, support
from formulareg.inference.cells import Cells
from formulareg.inference.fit import Fit
from formulareg.inference.leverage import leverages, slack
from formulareg.inference.scores import Meat, Scores, by_cluster, stacked
from formulareg.inference.uncertainty import Uncertainty
from formulareg.numerics.arrays import Floats, column_products, sparse
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.factorisation import ROUNDING
from formulareg.numerics.rows import Rows
from formulareg.solvers.least_squares import LeastSquaresSolution

SOLVED_TO = 1e-11  # Of the typical residual: what a large fit may leave where none should be.
IN_ROW_ORDER = "HAC errors take the order of the rows for that of time. Pass time= if it is not."
NEGATIVE = "Two-way clustering gave a negative variance, shown as NaN. Cluster one way."


def uncertainty(fit: Fit, cov_type: str, lags: int | None) -> Uncertainty:
    solution, df = fit.solution, fit.df_resid
    if cov_type == "nonrobust" or not df:
        classical = solution.inverse.scaled(solution.ssr / df if df else np.nan)
        return Uncertainty(classical, df, "classical standard errors", not solution.perfect)
    if cov_type == "cluster":
        cells = Cells(fit) if fit.absorbed else None
        scores = _cluster_scores(fit, cells)
        clusters = Clusters.of(fit, scores, cells)
        return clusters.uncertainty(solution.inverse, scores, _rounding(fit), solution.perfect)
    if cov_type == "CR2":
        return _bell_mccaffrey(fit)
    if cov_type == "DK":
        return _driscoll_kraay(fit, lags)
    label, scale, notes = f"{cov_type} standard errors", 1.0, tuple[str, ...]()
    if cov_type == "HAC":
        meat, lags, pull = fit.rows.on_worker(partial(serial.newey_west, fit.rows, solution, lags))
        notes = (IN_ROW_ORDER,) * (fit.rows.head().time is None)
        label += f" (lags: {lags})"
    else:
        power = {"HC2": 1, "HC3": 2}.get(cov_type, 0)
        meat, pull = _heteroskedastic(fit.rows, fit.with_leverages() if power else solution, power)
    lone = support.on_one_row(fit, pull)
    if cov_type == "HC1":
        scale = (fit.rows.nobs if lone is None and not fit.absorbed else Cells(fit).nobs) / df
    covariance = meat.sandwich(solution.inverse, scale, _rounding(fit), lone)
    return Uncertainty(
        covariance, df, label, not solution.perfect, notes + _resting(fit, lone, "row")
    )


def _bell_mccaffrey(fit: Fit) -> Uncertainty:
    clusters, solution = Clusters.of(fit), fit.solution
    (count,) = clusters.counts
    scores, df = fit.rows.on_worker(partial(reduced_bias.adjusted, fit, count))
    levels = None if scores.levels is None else (scores.levels, scores.levels, scores.free)
    meat = Meat(column_products(scores.free, scores.free), levels)
    covariance = meat.sandwich(solution.inverse, 1.0, _rounding(fit), clusters.unsupported)
    label = f"CR2 standard errors clustered in {count:,} groups"
    return Uncertainty(covariance, count - 1, label, not solution.perfect, clusters.notes, df)


def _driscoll_kraay(fit: Fit, lags: int | None) -> Uncertainty:
    """Periods are to these errors as clusters are to clustered ones."""
    inverse = fit.solution.inverse
    meat, lags, scores = serial.driscoll_kraay(fit.rows, fit.solution, lags)
    unsupported = Clusters.of(fit.relabelled(_clustered_by_time), [scores]).unsupported
    covariance = meat.sandwich(inverse, 1.0, _rounding(fit), unsupported)
    label = f"Driscoll-Kraay standard errors (lags: {lags}) over {len(scores):,} periods"
    notes = _resting(fit, unsupported, "period")
    return Uncertainty(covariance, len(scores) - 1, label, not fit.solution.perfect, notes)


def _clustered_by_time(block: Block) -> Block:
    assert block.time is not None
    return replace(block, labels=[block.time.astype(np.uint64)])


def _rounding(fit: Fit) -> float:
    """The variance of residuals that are nothing but rounding."""
    head = fit.rows.head()
    typical = fit.solution.ssr / fit.rows.nobs
    return ROUNDING**2 * float(np.mean(head.y[0] ** 2 * head.precisions)) + SOLVED_TO**2 * typical


def _resting(fit: Fit, unsupported: Floats | None, unit: str) -> tuple[str, ...]:
    if unsupported is None:
        return ()
    # Narrow terms come first, so that the dummies of units do not hide a treatment.
    columns = np.concatenate(sorted(fit.design.spans.values(), key=len))
    names = listing(fit.design.names[columns[unsupported[columns] != 0]], 4)
    return (
        f"No standard error for {names}: each rests on one {unit}, without which it could not be "
        "estimated, so the residuals say nothing of its error.",
    )


def _heteroskedastic(rows: Rows, solution: LeastSquaresSolution, power: int) -> tuple[Meat, Any]:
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
        return Meat(meat), pull
    return Meat(meat, (sparse().eye_array(parts[0].shape[0], format="csr"), *parts)), pull


def _cluster_scores(fit: Fit, cells: Cells | None = None) -> list[Scores]:
    solution = fit.solution
    nesting = None if cells is None else cells.nesting()
    return by_cluster(fit.rows, solution.inverse, lambda b: solution.residuals(b) * b.w, nesting)


@dataclass(frozen=True, eq=False)
class Clusters:
    """What the design and the clusters settle, whatever the response. Singletons do not count."""

    counts: list[int]  # G, for each way and their intersection.
    correction: float  # (n - 1) / (n - K), where K leaves out the factors nested in the clusters.
    unsupported: Floats | None
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, fit: Fit, scores: list[Scores] | None = None, cells: Cells | None = None
    ) -> Clusters:
        scores, inverse = scores or _cluster_scores(fit), fit.solution.inverse
        counts, nobs, rank = list(map(len, scores)), fit.rows.nobs, fit.solution.rank
        # A singleton, a nested factor or a lone cluster leaves some direction without scores.
        plain = inverse.absorbed is None and fit.absorbed is None
        if plain and not any(support.scoreless(fit, s).size for s in scores[:2]):
            return cls(counts, (nobs - 1) / (nobs - rank), None, ())
        cells = cells or Cells(fit)
        known = (rank - cells.unnested_rank + cells.has_nested_levels) * (len(scores) == 1)
        ways = (
            omission.on_one_cluster(fit, s, way)
            if not cells.absorbed_within(way)
            else support.on_one_cluster(fit, s, way, 0 if fit.absorbed else known)
            for way, s in enumerate(scores[:2])
        )
        unsupported = support.cleaned(inverse, np.sum(list(ways), axis=0))
        counted = cells.cluster_counts() if cells.singletons else counts
        correction = (cells.nobs - 1) / ((cells.nobs - cells.unnested_rank) or np.nan)
        notes = _resting(fit, unsupported, "cluster")
        if lost := counts[0] - counted[0]:
            notes += (f"Clusters that hold only singletons, and are not counted: {lost:,}.",)
        return cls(counted, correction, unsupported, notes)

    def uncertainty(
        self, inverse: Covariance, scores: list[Scores], rounding: float, perfect: bool
    ) -> Uncertainty:
        """One way, or as Cameron, Gelbach and Miller: both ways less their intersection."""
        signs = np.array([1, 1, -1][: len(scores)])
        factors = signs * [count / max(count - 1, 1) for count in self.counts]
        left = stacked(scores)
        right = left.times(np.repeat(factors, list(map(len, scores))))
        levels = None if left.levels is None else (left.levels, right.levels, right.free)
        meat, notes = Meat(column_products(left.free, right.free), levels), self.notes
        covariance = meat.sandwich(inverse, self.correction, rounding, self.unsupported)
        if len(scores) > 1 and (covariance.diagonal() < 0).any():
            notes += (NEGATIVE,)
            warn(NEGATIVE)
        groups = " and ".join(f"{count:,}" for count in self.counts[:2])
        label = f"standard errors clustered in {groups} groups"
        return Uncertainty(covariance, min(self.counts[:2]) - 1, label, not perfect, notes)
