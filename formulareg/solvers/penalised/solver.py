"""Minimise half the mean deviance + penalty·(l1_ratio·‖b‖₁ + (1 - l1_ratio)·‖b‖²/2).

The intercept is free. In least squares the first term is Σwr²/(2Σw).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from formulareg.errors import ConvergenceError, DataError, SeparationError
from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import concatenate
from formulareg.numerics.families import GAUSSIAN, Family, NegativeBinomial, theta_of
from formulareg.numerics.folds import PooledLoss
from formulareg.numerics.gram import MAX_DIRECT_COLUMNS, Basis
from formulareg.numerics.rows import BlockRows, Rows
from formulareg.solvers import glm, least_squares
from formulareg.solvers.penalised.few_rows import WideFits
from formulareg.solvers.penalised.fits import Fits
from formulareg.solvers.penalised.folds import Folding
from formulareg.solvers.penalised.options import Options
from formulareg.solvers.penalised.parts import Samples
from formulareg.solvers.penalised.problem import Standardiser, with_ones
from formulareg.solvers.penalised.quadratic import COMPILED_FROM
from formulareg.solvers.penalised.squares import ProductFits, Products, fold_sums
from formulareg.solvers.penalised.tall import TallFits
from formulareg.solvers.solution import LinearSolution
from formulareg.solvers.theta import theta_at

MOST_TUNED_COLUMNS = 4_000  # The cross-products of ten folds then take 1.3 GB.
MOST_WIDE_CELLS = 100_000_000  # Rows times columns. A fit holds about six such tables: 5 GB.
COLUMNS_A_ROW = 4  # From here even a narrow design is solved on its rows, which keeps its rank.
GRID_POINTS = 100
# Powers of ten that the grid spans. It goes further while the error is still falling at its end.
NET_DECADES, RIDGE_DECADES = (3, 6, 10), (8, 12)
RIDGE_TOP = 1e3  # Times the largest variance: a penalty that leaves almost nothing of any slope.
STILL_FALLING = 1e-4  # The share of the error that the last step of the grid must have saved.
SAME_ERROR = 1e-10  # Errors this close, relative to the first, differ by rounding.
SAME_THETA, MOST_THETAS = 1e-9, 200


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedSolution(LinearSolution):
    penalty: float
    l1_ratio: float
    effective_params: float  # The trace of the hat matrix, less the intercept.
    # The path, which only tuning computes.
    penalties: Floats | None = None  # (s,) Falling.
    path_coef: Floats | None = None  # (s, p)
    cv_mse: Floats | None = None  # (s,) With a family, the mean deviance.
    cv_mse_se: Floats | None = None  # (s,)


def solve(rows: Rows, options: Options, family: Family = GAUSSIAN) -> list[PenalisedSolution]:
    """Least squares takes one pass for a given penalty, and three for each output to choose it."""
    outputs, tuned = range(rows.layout.outputs), isinstance(options.penalty, str)
    if options.penalty == 0:
        fits = least_squares.solve(rows) if family.is_linear else glm.solve(rows, None, family)
        return [_unpenalised(fit, options, rows.layout.intercept) for fit in fits]
    if _is_wide(rows, tuned):
        return rows.on_worker(partial(_solve_wide, rows, options, family))
    if tuned or not family.is_linear:
        return [_solved(rows.output(output), options, family, False) for output in outputs]
    intercept, rows = rows.layout.intercept, with_ones(rows)
    basis = Basis.of_first_rows(rows)
    sums = [rows.reduce(partial(Products.of, basis), add)]
    each = (Standardiser(basis, output, intercept, options.standardize) for output in outputs)
    return [_fitted(ProductFits(sums, False, s, options.l1_ratio), options, family) for s in each]


def _is_wide(rows: Rows, tuned: bool) -> bool:
    """Whether to work on the rows themselves, and not on their cross-products."""
    width, most = rows.layout.width, MOST_TUNED_COLUMNS if tuned else MAX_DIRECT_COLUMNS
    if not rows.in_memory and width <= most:
        return False
    size = rows.size
    if size * (1 if width >= COMPILED_FROM else COLUMNS_A_ROW) < width <= MOST_WIDE_CELLS / size:
        return True
    if width > most:
        remedy = "Give the penalty as a number, or merge" if tuned else "Merge"
        raise DataError(
            f"The design has {size:,} rows and {width:,} columns. A {'tuned ' * tuned}penalised "
            f"fit takes at most {most:,} columns, or fewer rows than columns and "
            f"{MOST_WIDE_CELLS:,} cells. {remedy} rare levels, or use fewer columns."
        )
    return False


def _solve_wide(rows: Rows, options: Options, family: Family) -> list[PenalisedSolution]:
    block = concatenate(list(rows.blocks()))
    rows = BlockRows(block, len(block))
    return [_solved(rows.output(each), options, family, True) for each in range(len(block.y))]


def _unpenalised(fit: LinearSolution, options: Options, intercept: bool) -> PenalisedSolution:
    if isinstance(fit, glm.GlmSolution) and fit.separation is not None:
        raise SeparationError(
            "There is separation, so without a penalty some coefficients have no finite estimate. "
            "Give a penalty above zero, or use method='glm', which names them."
        )
    return PenalisedSolution(
        family=fit.family,
        coef=fit.coef,
        coef_remainder=fit.coef_remainder,
        span=fit.span,
        penalty=0.0,
        l1_ratio=options.l1_ratio,
        effective_params=float(fit.span.rank - intercept),
    )


def _solved(rows: Rows, options: Options, family: Family, wide: bool) -> PenalisedSolution:
    """For rows with one output."""
    padded = with_ones(rows)
    basis = Basis.of_first_rows(padded)
    standardiser = Standardiser(basis, 0, rows.layout.intercept, options.standardize)
    folding = Folding.of(padded, basis, family) if isinstance(options.penalty, str) else None
    if family.is_linear and folding and not wide:
        folds = fold_sums(padded, basis, folding)
        fits = ProductFits(folds, folding.forward, standardiser, options.l1_ratio)
        return _fitted(fits, options, family)
    kind, samples = WideFits if wide else TallFits, Samples(padded, standardiser, folding)

    def fits_of(family: Family) -> Fits:
        return kind(samples, family, options.l1_ratio)

    if isinstance(family, NegativeBinomial) and family.theta is None:
        return _with_theta(rows, fits_of, options, family)
    return _fitted(fits_of(family), options, family)


def _with_theta(
    rows: Rows, fits_of: Callable[[Family], Fits], options: Options, family: NegativeBinomial
) -> PenalisedSolution:
    """Fit theta and the coefficients in turn.

    Deviances are on one scale only for one theta, so tuning holds it at that of a first tuning.
    """
    family = replace(family, theta=1.0)
    found = tuned = _fitted(fits_of(family), options, family)
    if found.penalties is not None:
        family = replace(family, theta=theta_at(rows, found.coef))
        found = tuned = _fitted(fits_of(family), options, family)
    for _ in range(MOST_THETAS):
        last, family = theta_of(family), replace(family, theta=theta_at(rows, found.coef))
        if math.isclose(1 / last, 1 / theta_of(family), rel_tol=SAME_THETA, abs_tol=1e-12):
            fitted = ("family", "coef", "effective_params")
            return replace(tuned, **{name: getattr(found, name) for name in fitted})
        found = _fitted(fits_of(family), replace(options, penalty=tuned.penalty), family)
    raise ConvergenceError("theta did not converge. Pass it, or use family='quasipoisson'.")


def _fitted(fits: Fits, options: Options, family: Family) -> PenalisedSolution:
    """At the given penalty, or at the largest with a cross-validated error near the least."""
    if not isinstance(options.penalty, str):
        return _at(fits, options.penalty, None, options, family)
    for decades in NET_DECADES if options.l1_ratio else RIDGE_DECADES:
        penalties = _grid(fits, options.l1_ratio, decades)
        trial = fits.trial(penalties, 10.0**-decades)
        if not len(trial.weights):
            raise DataError(
                f"penalty={options.penalty!r} needs at least 2 rows, and training parts in which "
                "the outcome varies. Give the penalty as a number."
            )
        with np.errstate(invalid="ignore", over="ignore"):  # A held-out mean may be impossible.
            pooled = PooledLoss.of(
                trial.losses.T / trial.weights, trial.weights / trial.weights.sum()
            )
            errors, spreads = pooled.mean, pooled.standard_error
        best = int(np.argmax(errors <= errors.min() + SAME_ERROR * errors[0]))
        if best < len(errors) - 1 or errors[-1] >= (1 - STILL_FALLING) * errors[-2]:
            break
    if options.penalty == "1se":
        best = int(np.argmax(errors <= errors[best] + np.nan_to_num(spreads[best])))
    return replace(
        _at(fits, float(penalties[best]), trial.path[best], options, family),
        penalties=penalties[: len(errors)],
        path_coef=fits.coefficients(trial.path),
        cv_mse=errors,
        cv_mse_se=spreads,
    )


def _at(
    fits: Fits, penalty: float, start: Floats | None, options: Options, family: Family
) -> PenalisedSolution:
    scaled, effective = fits.fit(penalty, start)
    (coef,) = fits.coefficients(scaled[None])
    return PenalisedSolution(
        family=family,
        coef=coef,
        span=Span(np.zeros(len(coef), dtype=bool)),
        penalty=penalty,
        l1_ratio=options.l1_ratio,
        effective_params=float(effective),
    )


def _grid(fits: Fits, l1_ratio: float, decades: int) -> Floats:
    """Falling penalties, from one that leaves no slope."""
    gradient, variances = fits.at_null()
    if not gradient.any():
        top = 1.0
    elif l1_ratio:
        top = np.abs(gradient).max() / l1_ratio
    else:
        top = RIDGE_TOP * variances.max()
    # Columns on smaller scales need smaller penalties before they are let in.
    uneven = np.log10(variances.max() / variances.min()) if len(variances) else 0.0
    return top * np.logspace(0, -decades - uneven / (2 if l1_ratio == 1 else 1), GRID_POINTS)
