"""Tests of the assumptions behind a generalised linear model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from formulareg.design.encode import DesignRows
from formulareg.inference import checks, residuals
from formulareg.inference.checks import Finding, finding
from formulareg.inference.classification import Outcomes
from formulareg.inference.deviance import dispersion
from formulareg.inference.fit import Fit
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import Binomial, Family, theta_of
from formulareg.numerics.rows import Rows
from formulareg.numerics.tails import chi2_tail
from formulareg.solvers.glm import GlmSolution

CALIBRATION_BINS = 10


def findings(
    fit: Fit, training: DesignRows, output: int, solution: GlmSolution, cov_type: str
) -> list[Finding]:
    """`fit` is the working fit."""
    rows, family, robust = training.output(output), solution.family, cov_type != "nonrobust"
    with np.errstate(divide="ignore", invalid="ignore"):
        found = [_separation(solution), _link(fit)]
        if not np.isnan(z := overdispersion(rows, solution)):
            found.append(_dispersion(z, solution, fit.df_resid, robust))
        if family.name in ("poisson", "negative_binomial") and not (
            solution.fractional or fit.absorbed
        ):
            found.append(_zeros(rows, solution))
        if family.name == "binomial":
            found.append(_calibration(rows, solution))
        if residuals.has_tails(solution):
            found.append(_outliers(rows, solution, dispersion(solution, fit.df_resid), training))
        pearson, freq = fit.rows.gather(
            lambda b: np.array([fit.solution.residuals(b) * np.sqrt(b.precisions), b.copies])
        )
        found.append(checks.autocorrelation(pearson, freq, cov_type, fit.rows, training))
        return [*found, checks.collinearity(fit, training)]


def _separation(solution: GlmSolution) -> Finding:
    count = solution.n_separated
    message = "Every coefficient has a finite estimate."
    if count:
        message = "Some rows are predicted perfectly, so some coefficients are infinite."
    return Finding("separation", "rows separated", count, np.nan, count > 0, message)


def _link(fit: Fit) -> Finding:
    """RESET on the working rows is Pregibon's link test, as a score test."""
    rows, solution = (fit.absorbed or fit).rows, (fit.absorbed or fit).solution
    found = checks.curvature(rows, solution, rows.gather(solution.fitted))
    advice = "The residuals bend with the linear predictor. Try a spline, an interaction or a link."
    return replace(found, message=advice) if found.flagged else found


def overdispersion(rows: Rows, solution: GlmSolution) -> float:
    """Dean's score statistic, a z. NaN unless the responses are counts of a fixed variance."""
    family = solution.family
    binomial = isinstance(family, Binomial)
    if family.name not in ("binomial", "poisson") or solution.fractional or solution.perfect:
        return np.nan
    if binomial and not residuals.has_shares(rows):
        return np.nan

    def sums(block: Block) -> Floats:
        mean, trials = solution.fitted(block), block.precisions
        gap, variance = (block.y[0] - mean) * trials, family.variance(mean) * trials
        excess = gap**2 - variance - gap * (1 - 2 * mean * binomial)
        spread = 2 * variance**2 * np.maximum(1 - binomial / trials, 0)
        return np.array([excess, variance, spread]) @ block.copies

    excess, variance, spread = rows.total(sums)
    # Fitting takes a share of the variance out of the residuals: the mean leverage.
    excess += variance * solution.remaining_rank / (rows.nobs - solution.n_separated)
    return float(excess / np.sqrt(spread or np.nan))


def overdispersion_advice(family: Family, robust: bool) -> str:
    if robust:
        return "The fit's standard errors allow for that, but its likelihood does not."
    others = (
        "'quasibinomial'" if family.name == "binomial" else "'negative_binomial' or 'quasipoisson'"
    )
    return f"These errors are too small. Use family={others}, or cov_type='HC3'."


def _dispersion(z: float, solution: GlmSolution, df_resid: float, robust: bool) -> Finding:
    ratio = solution.pearson_chi2 / (df_resid or np.nan)
    return finding(
        "overdispersion",
        "Dean's score z",
        z,
        special.ndtr(-z),
        "No sign that the counts vary more than the family allows.",
        f"The counts vary more than the family allows (Pearson's χ² / df is {ratio:.2f}). "
        + overdispersion_advice(solution.family, robust),
    )


def _zeros(rows: Rows, solution: GlmSolution) -> Finding:
    """The count of zeros beside its expectation, less the variance that the fit takes up."""
    family = solution.family
    theta = theta_of(family)

    def sums(block: Block) -> Floats:
        mean = solution.fitted(block)
        chance = np.exp(-mean if theta == np.inf else -theta * np.log1p(mean / theta))
        parts = [block.y[0] == 0, chance, chance * (1 - chance)]
        slope = block.tdot(block.copies * chance * mean / (1 + mean / theta))
        return np.concatenate([np.array(parts) @ block.copies, slope])

    (seen, expected, variance), slope = np.split(rows.total(sums), [3])
    variance -= slope @ (solution.inverse @ slope)
    z = (seen - expected) / np.sqrt(variance) if variance > 0 else np.nan
    advice = "family='negative_binomial', or " * (family.name == "poisson")
    return finding(
        "excess zeros",
        "score z",
        z,
        special.ndtr(-z),
        "No sign of more zeros than the fit expects.",
        f"There are {seen:,.0f} zeros where the fit expects {expected:,.0f}. Try {advice}a "
        "binomial fit of whether the count is zero.",
    )


def _calibration(rows: Rows, solution: GlmSolution) -> Finding:
    """Hosmer and Lemeshow's test, on tenths of the predictions."""
    outcomes = rows.total(lambda block: Outcomes.of(block.y[0], solution.fitted(block), block.w))
    _, expected, seen, variance = outcomes.binned(CALIBRATION_BINS)
    varying = variance > 0
    df = varying.sum() - 2
    statistic = ((seen - expected)[varying] ** 2 / variance[varying]).sum() if df > 0 else np.nan
    return finding(
        "calibration",
        "Hosmer-Lemeshow",
        statistic,
        chi2_tail(statistic, df),
        "No sign that the predicted probabilities miss the observed shares.",
        "The predicted probabilities miss the observed shares. See where in plot(), and try a "
        "spline, an interaction or another link.",
    )


def _outliers(rows: Rows, solution: GlmSolution, scale: float, training: DesignRows) -> Finding:
    below, equal, above = residuals.tail_areas(rows, solution, scale)
    tails = np.minimum(below, above) + equal
    worst = int(np.nan_to_num(tails, nan=2).argmin())
    return finding(
        "outliers",
        "smallest tail area, Bonferroni",
        tails[worst],
        np.minimum(2 * rows.nobs * tails[worst], 1),
        "No row lies further from the fit than chance allows.",
        f"Row {training.index[worst : worst + 1].tolist()[0]!r} lies further from the fit than "
        "chance allows. Look at it in influence().",
    )
