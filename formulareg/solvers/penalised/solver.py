"""Minimise Σwr²/(2Σw) + penalty·(l1_ratio·‖b‖₁ + (1 - l1_ratio)·‖b‖²/2), the intercept free."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from formulareg import progress
from formulareg.errors import DataError
from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Floats
from formulareg.numerics.folds import PooledLoss, TimeFolds
from formulareg.numerics.gram import Basis
from formulareg.numerics.rows import Rows
from formulareg.solvers import least_squares
from formulareg.solvers.penalised.folds import fold_sums
from formulareg.solvers.penalised.lasso import Net
from formulareg.solvers.penalised.options import Options
from formulareg.solvers.penalised.problem import Problem, Standardiser, with_ones
from formulareg.solvers.penalised.ridge import ridge, ridge_from_root, ridge_path
from formulareg.solvers.penalised.sums import summer
from formulareg.solvers.solution import LinearSolution

MOST_TUNED_COLUMNS = 4_000  # The cross-products of ten folds then take 1.3 GB.
GRID_POINTS = 100
# Powers of ten that the grid spans. It goes further while the error is still falling at its end.
NET_DECADES, RIDGE_DECADES = (3, 6, 10), (8, 12)
RIDGE_TOP = 1e3  # Times the largest variance: a penalty that leaves almost nothing of any slope.
STILL_FALLING = 1e-4  # The share of the error that the last step of the grid must have saved.
SAME_ERROR = 1e-10  # Errors this close, relative to the largest, differ by rounding.


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedSolution(LinearSolution):
    penalty: float
    l1_ratio: float
    effective_params: float  # The trace of the hat matrix, less the intercept.
    # The path, which only penalty="cv" computes.
    penalties: Floats | None = None  # (s,) Falling.
    path_coef: Floats | None = None  # (s, p)
    cv_mse: Floats | None = None  # (s,)
    cv_mse_se: Floats | None = None  # (s,)


def solve(rows: Rows, options: Options) -> list[PenalisedSolution]:
    """One pass for a given penalty. Choosing it takes three for each output."""
    outputs, intercept = range(rows.layout.outputs), rows.layout.intercept
    if isinstance(options.penalty, str):
        return [_tune(rows.output(output), options) for output in outputs]
    if options.penalty == 0:
        return [_unpenalised(fit, options, intercept) for fit in least_squares.solve(rows)]
    rows = with_ones(rows)
    basis = Basis.for_rows(rows, absorb=False)
    sums = rows.reduce(summer(rows, basis), add)
    posers = (Standardiser(basis, output, intercept, options.standardize) for output in outputs)
    return [_fit(poser, poser.pose(sums), options.penalty, options.l1_ratio) for poser in posers]


def _unpenalised(fit: LinearSolution, options: Options, intercept: bool) -> PenalisedSolution:
    return PenalisedSolution(
        coef=fit.coef,
        coef_remainder=fit.coef_remainder,
        span=fit.span,
        penalty=0.0,
        l1_ratio=options.l1_ratio,
        effective_params=float(fit.span.rank - intercept),
    )


def _fit(
    poser: Standardiser,
    problem: Problem,
    penalty: float,
    l1_ratio: float,
    start: Floats | None = None,
) -> PenalisedSolution:
    if l1_ratio == 0 and problem.rooted:
        (scaled,), (effective,) = ridge_from_root(problem.moments, np.array([penalty]))
    elif l1_ratio == 0:
        scaled, effective = ridge(problem.matrix, problem.target, penalty)
    else:
        scaled = Net(problem.matrix, problem.target, l1_ratio).solve(penalty, start)
        active = scaled.nonzero()[0]
        among_active = problem.matrix.take(active, axis=0).take(active, axis=1)
        effective = ridge(among_active, scaled[active], penalty * (1 - l1_ratio))[1]
    coef = poser.coefficients(problem, scaled[None])[0]
    return PenalisedSolution(
        coef=coef,
        span=Span(np.zeros(len(coef), dtype=bool)),
        penalty=penalty,
        l1_ratio=l1_ratio,
        effective_params=float(effective),
    )


def _tune(rows: Rows, options: Options) -> PenalisedSolution:
    """Fit at the largest of the penalties with the least cross-validated error."""
    layout, l1_ratio = rows.layout, options.l1_ratio
    if layout.width > MOST_TUNED_COLUMNS:
        raise DataError(
            f"The design has {layout.width:,} columns, and penalty='cv' takes at most "
            f"{MOST_TUNED_COLUMNS:,}. Give the penalty as a number, or merge rare levels."
        )
    rows = with_ones(rows)
    basis = Basis.for_rows(rows, absorb=False)
    poser = Standardiser(basis, 0, layout.intercept, options.standardize)
    in_time = TimeFolds.of(rows)
    folds = fold_sums(rows, basis, in_time)
    if len(folds) < 2:
        raise DataError("penalty='cv' needs at least 2 rows. Give the penalty as a number.")
    whole = poser.pose(reduce(add, folds))
    for decades in NET_DECADES if l1_ratio else RIDGE_DECADES:
        penalties = _grid(whole, l1_ratio, decades)
        mse, mse_se = _cross_validate(poser, folds, penalties, l1_ratio, in_time is not None)
        best = int(np.argmax(mse <= mse.min() + SAME_ERROR * mse.max()))
        if best < len(mse) - 1 or mse[-1] >= (1 - STILL_FALLING) * mse[-2]:
            break
    path = _path(whole, penalties, l1_ratio)
    return replace(
        _fit(poser, whole, float(penalties[best]), l1_ratio, path[best]),
        penalties=penalties,
        path_coef=poser.coefficients(whole, path),
        cv_mse=mse,
        cv_mse_se=mse_se,
    )


def _grid(problem: Problem, l1_ratio: float, decades: int) -> Floats:
    """Falling penalties, from one that leaves no slope."""
    variances = problem.variances
    if not problem.target.any():
        top = 1.0
    elif l1_ratio:
        top = np.abs(problem.target).max() / l1_ratio
    else:
        top = RIDGE_TOP * variances.max()
    # Columns on smaller scales need smaller penalties before they are let in.
    uneven = np.log10(variances.max() / variances.min()) if len(variances) else 0.0
    return top * np.logspace(0, -decades - uneven / (2 if l1_ratio == 1 else 1), GRID_POINTS)


def _path(problem: Problem, penalties: Floats, l1_ratio: float) -> Floats:
    if l1_ratio == 0 and problem.rooted:
        return ridge_from_root(problem.moments, penalties)[0]
    if l1_ratio == 0:
        return ridge_path(problem.matrix, problem.target, penalties)
    return Net(problem.matrix, problem.target, l1_ratio).path(penalties)


def _cross_validate(
    poser: Standardiser, folds: list[Any], penalties: Floats, l1_ratio: float, forward: bool
) -> tuple[Floats, Floats]:
    """The held-out Σwr²/Σw at each penalty, and its standard error between folds."""
    held = list(enumerate(folds))[forward:]
    errors = np.empty((len(held), len(penalties)))
    with progress.bar("Choosing the penalty", len(held), "fold") as advance:
        for error, (at, fold) in zip(errors, held, strict=True):
            # Subtracting the fold from the whole would leave rounding where a column is absent.
            training = poser.pose(reduce(add, folds[:at] + ([] if forward else folds[at + 1 :])))
            path = _path(training, penalties, l1_ratio)
            error[:] = poser.squared_errors(training, path, fold) / fold.weight
            advance()
    weights = np.array([fold.weight for _, fold in held])
    pooled = PooledLoss.of(errors.T, weights / weights.sum())
    return pooled.mean, pooled.standard_error
