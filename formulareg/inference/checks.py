"""Tests of the assumptions behind least squares, each put in a plain sentence."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from formulareg.design.encode import DesignRows
from formulareg.inference.collinearity import vif, vif_between_inputs
from formulareg.inference.fit import Fit
from formulareg.inference.leverage import influence
from formulareg.inference.serial import TimeOrder
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.numerics.tails import chi2_tail, f_tail, t_two_sided
from formulareg.solvers import least_squares
from formulareg.solvers.least_squares import LeastSquaresSolution
from formulareg.sources.columns import as_numbers

LEVEL = 0.05
_ALLOWED = "The fit's standard errors allow for that"
HIGH_VIF = 10.0
FEW_UNITS = 30
DEMEANED = 0.2  # Of what chance would leave: units with such small mean residuals have effects.
NOTHING_NEW = 1e-10  # A power of the fitted values that keeps less of its square is in the span.


@dataclass(frozen=True)
class Finding:
    check: str
    test: str
    statistic: float
    pvalue: float
    flagged: bool
    message: str


def finding(check: str, test: str, statistic: float, pvalue: float, fine: str, bad: str) -> Finding:
    message = "This fit cannot be tested for it." if np.isnan(pvalue) else fine
    flagged = bool(pvalue < LEVEL)
    return Finding(
        check, test, float(statistic), float(pvalue), flagged, bad if flagged else message
    )


def findings(fit: Fit, training: DesignRows, cov_type: str) -> list[Finding]:
    rows, solution = (fit.absorbed or fit).rows, (fit.absorbed or fit).solution

    def measures(block: Block) -> Floats:
        pearson = solution.residuals(block) * np.sqrt(block.precisions)
        return np.array([pearson, block.copies, solution.fitted(block)])

    pearson, freq, fitted = rows.gather(measures)
    pearson *= np.nan if solution.perfect else solution.ssr**-0.5  # Fourth powers may overflow.
    with np.errstate(divide="ignore", invalid="ignore"):
        return [
            curvature(rows, solution, fitted),
            _unequal_variance(rows, solution, cov_type),
            _non_normality(pearson, freq),
            autocorrelation(pearson, freq, cov_type, rows, training),
            _outliers(fit.rows, fit.with_leverages(), training.index),
            collinearity(fit, training),
        ]


def _residual_products(rows: Rows) -> tuple[list[LeastSquaresSolution], Floats]:
    """Fit t outputs. Gives the (2t, 2t) weighted products of their residuals and themselves."""
    fits = least_squares.solve(rows)

    def products(block: Block) -> Floats:
        both = np.concatenate([block.y - [fit.fitted(block) for fit in fits], block.y])
        return (both if block.weights is None else both * block.weights) @ both.T

    return fits, rows.total(products)


def _with_powers(
    solution: LeastSquaresSolution, centre: float, scale: float, block: Block
) -> Block:
    fitted = (solution.fitted(block) - centre) / scale
    squares = fitted**2
    return block.with_outputs(np.array([squares, squares * fitted, solution.residuals(block)]))


def curvature(rows: Rows, solution: LeastSquaresSolution, fitted: Floats) -> Finding:
    """Ramsey's RESET: do the square and cube of the fitted values explain the residuals?"""
    centre = fitted.mean() if least_squares.constant_coefficients(rows) is not None else 0.0
    change = partial(_with_powers, solution, centre, np.abs(fitted - centre).max() or 1.0)
    powers = rows.map(change, replace(rows.layout, outputs=3))
    sums = _residual_products(powers)[1]
    scale = np.maximum(sums.diagonal()[3:5], np.finfo(float).tiny) ** -0.5
    values, vectors = np.linalg.eigh(sums[:2, :2] * scale * scale[:, None])
    new = values > NOTHING_NEW
    explained = np.sum(((sums[2, :2] * scale) @ vectors[:, new]) ** 2 / values[new])
    df = rows.nobs - solution.rank - new.sum()
    testable = new.any() and df > 0 and not solution.perfect
    statistic = (
        explained / new.sum() / (max(sums[2, 2] - explained, 0) / df) if testable else np.nan
    )
    return finding(
        "curvature",
        "RESET F",
        statistic,
        f_tail(statistic, new.sum(), df),
        "No sign of a curve that the terms miss.",
        "The residuals bend with the fitted values. Try a transform, a spline or an interaction.",
    )


def _squared_residuals(solution: LeastSquaresSolution, block: Block) -> Block:
    squares = solution.residuals(block) ** 2 * block.precisions / (solution.ssr or 1.0)
    y = np.array([squares, np.ones(len(block))])
    return replace(block.with_outputs(y), weights=block.freq)


def _unequal_variance(rows: Rows, solution: LeastSquaresSolution, cov_type: str) -> Finding:
    """Koenker's form of Breusch and Pagan's test: n R² of the squared residuals on the design."""
    squares = rows.map(partial(_squared_residuals, solution), replace(rows.layout, outputs=2))
    fits, sums = _residual_products(squares)
    # The test needs a constant, which is partialled out here if the design has none.
    unexplained = sums[0, 0] - (0 if fits[1].perfect else sums[0, 1] ** 2 / sums[1, 1])
    df, total = solution.rank - fits[1].perfect, sums[2, 2] - sums[2, 3] ** 2 / sums[3, 3]
    testable = df and total > NOTHING_NEW * sums[2, 2] and not solution.perfect
    statistic = max(rows.nobs * (1 - unexplained / total), 0) if testable else np.nan
    advice = "Use cov_type='HC3', or weights." if cov_type == "nonrobust" else f"{_ALLOWED}."
    return finding(
        "unequal variance",
        "Breusch-Pagan",
        statistic,
        chi2_tail(statistic, df),
        "No sign that the spread of the errors changes.",
        f"The spread of the errors changes with the predictors. {advice}",
    )


def _non_normality(pearson: Floats, freq: Floats) -> Finding:
    count = freq.sum()
    centred = pearson - freq @ pearson / count
    squares = centred**2
    variance = freq @ squares / count
    skew = freq @ (squares * centred) / count / variance**1.5
    kurtosis = freq @ squares**2 / count / variance**2
    statistic = count / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
    return finding(
        "non-normal errors",
        "Jarque-Bera",
        statistic,
        chi2_tail(statistic, 2),
        "No sign that the errors are far from normal.",
        f"The errors are not normal (skewness {skew:.2f}, kurtosis {kurtosis:.2f}, against 0 and "
        "3). Prediction intervals may be off, and in small samples p-values too.",
    )


def _in_time_order(rows: DesignRows) -> bool:
    """Whether the index is of times, or an input is a time that rises or a count of the rows."""
    if isinstance(rows.index, pd.DatetimeIndex | pd.PeriodIndex):
        return True
    first = next(chunk for chunk in rows.chunks() if chunk.size)
    table = first.frame.table
    for name in rows.schema.for_prediction.columns:
        if (kind := rows.schema.forms[name].kind) in ("number", "time"):
            steps = np.diff(as_numbers(table.columns[name], name))
            if (steps > 0).all() and (kind == "time" or np.allclose(steps, steps[:1], rtol=0.01)):
                return True
    return False


def _lag_one(centred: Floats, freq: Floats, order: TimeOrder, placed: bool) -> tuple[float, float]:
    """The correlation of neighbours in time, and Ljung and Box's statistic for that many pairs."""
    count, squares = freq.sum(), freq @ centred**2
    if placed and order.repeats:
        return np.nan, np.nan
    adjacent = order.gaps == 1
    earlier, later = order.rows[:-1][adjacent], order.rows[1:][adjacent]
    if placed:  # A row's copies are then whole series that repeat, and not its neighbours.
        copies = np.minimum(freq[earlier], freq[later])
        products, pairs = copies @ (centred[earlier] * centred[later]), copies.sum()
    else:
        products, pairs = centred[earlier] @ centred[later] + (freq - 1) @ centred**2, count - 1
    share = np.float64(products / squares)
    return share * ((count - 1) / pairs), count * (count + 2) * share**2 / pairs


def _has_unit_means_removed(centred: Floats, order: TimeOrder) -> bool:
    sums = np.add.reduceat(centred[order.rows], order.sizes.cumsum() - order.sizes)
    return bool(sums**2 @ (1 / order.sizes) < DEMEANED * len(sums) * np.mean(centred**2))


def _net_of_unit_means(centred: Floats, order: TimeOrder) -> tuple[float, float]:
    """Born and Breitung's correction: unit effects leave neighbours correlated by -1 / (T - 1)."""
    values, sizes = centred[order.rows], order.sizes
    units = np.arange(len(sizes)).repeat(sizes)
    values = values - (np.bincount(units, values) / sizes)[units]
    adjacent = (order.gaps == 1) & (sizes[units[1:]] > 2)
    earlier, later, units = values[:-1][adjacent], values[1:][adjacent], units[1:][adjacent]
    excess = earlier * later + earlier**2 / (sizes[units] - 1)
    # The spread is that between the units, unless they are too few to show it.
    terms = np.bincount(units, excess) if len(sizes) >= FEW_UNITS else excess
    return excess.sum() / (earlier @ earlier), excess.sum() ** 2 / (terms @ terms)


def autocorrelation(
    pearson: Floats, freq: Floats, cov_type: str, rows: Rows, training: DesignRows
) -> Finding:
    """Rows that were merely sorted look related too, so only a series can be flagged."""
    head = rows.head()
    known = head.time is not None or head.panel is not None
    placed = rows.total(lambda block: [(block.time, block.panel)]) if known else [(None, None)]
    time, panel = (None if a[0] is None else np.concatenate(a) for a in zip(*placed, strict=True))
    order, centred = TimeOrder.of(len(freq), time, panel), pearson - freq @ pearson / freq.sum()
    test, (correlation, statistic) = "Ljung-Box", _lag_one(centred, freq, order, known)
    if panel is not None and not order.repeats and _has_unit_means_removed(centred, order):
        test, (correlation, statistic) = "Born-Breitung", _net_of_unit_means(centred, order)
    timed = known or cov_type == "HAC" or _in_time_order(training)
    advice = f"{_ALLOWED}." if cov_type in ("HAC", "DK") else "Use cov_type='HAC'."
    if panel is not None and cov_type not in ("HAC", "DK"):
        advice = "Use errors that are clustered by unit, or cov_type='HAC'."
    found = finding(
        "autocorrelation",
        f"{test}, lag 1",
        statistic,
        chi2_tail(statistic, 1),
        "No sign that successive rows have related errors.",
        f"Successive rows have related errors (correlation {correlation:.2f}). {advice}",
    )
    if timed or not found.flagged:
        return found
    message = (
        f"Successive rows are alike (correlation {correlation:.2f}), as sorted rows often are. "
        "That matters if their order is time (use cov_type='HAC') or groups (use cluster=)."
    )
    return replace(found, flagged=False, message=message)


def _outliers(rows: Rows, solution: LeastSquaresSolution, index: pd.Index) -> Finding:
    student = influence(rows, solution)["student_resid"]
    worst = int(np.where(np.isnan(student), -1, np.abs(student)).argmax())
    tested = rows.nobs - np.isnan(student).sum()
    pvalue = tested * t_two_sided(student[worst], rows.nobs - solution.rank - 1)
    return finding(
        "outliers",
        "largest studentised residual, Bonferroni",
        student[worst],
        np.minimum(pvalue, 1),
        "No row lies further from the fit than chance allows.",
        f"Row {index[worst : worst + 1].tolist()[0]!r} lies further from the fit than chance "
        "allows. Look at it in influence(), and compare method='lad'.",
    )


def collinearity(fit: Fit, training: DesignRows) -> Finding:
    factors = (vif(fit)["se_factor"] ** 2).dropna()
    if factors.max() > HIGH_VIF:
        reads = {name: each.expression.columns for name, each in training.schema.variables.items()}
        factors = (vif_between_inputs(fit, reads)["se_factor"] ** 2).dropna()
    largest = float(factors.max()) if len(factors) else np.nan
    flagged = largest > HIGH_VIF
    message = "No term is close to a combination of the others."
    if flagged:
        message = (
            f"{factors.idxmax()} is close to a combination of the other terms, so its own effect "
            "is poorly determined. Predictions do not suffer. See vif()."
        )
    return Finding("collinearity", "largest VIF per column", largest, np.nan, flagged, message)
