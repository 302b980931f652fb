"""Several fitted models at once: nested F tests, and a table of them side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.remarks import ALIASED
from formulareg.errors import DataError
from formulareg.inference import hypotheses, nested
from formulareg.inference.robust import NO_ERROR
from formulareg.numerics.tails import f_tail
from formulareg.report import coefficients
from formulareg.report.document import Report
from formulareg.report.numbers import number
from formulareg.results.base import Result
from formulareg.results.knn import KnnResult
from formulareg.results.least_squares import LeastSquaresResult
from formulareg.results.linear import InferentialResult, LinearResult
from formulareg.results.several import MultiResult

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))
_FIGURES = {
    "R²": "rsquared",
    "Adjusted R²": "rsquared_adj",
    "Pseudo-R²": "prsquared",
    "σ² (MLE)": "sigma2_mle",
    "Log-likelihood": "llf",
    "AIC": "aic",
    "BIC": "bic",
}
_DECIMALS = {"llf": 2, "aic": 1, "bic": 1}


def anova(*results: LeastSquaresResult) -> pd.DataFrame:
    """F tests of least-squares fits, each against the one before, which it must contain.

    As in R, every test uses the largest model's noise variance. Where the larger of a pair has
    robust errors, the test is a Wald test with those.
    """
    if len(results) < 2 or not all(isinstance(each, LeastSquaresResult) for each in results):
        raise DataError(
            "anova() compares two or more least-squares results with one output each, smallest "
            "first. For the terms of one result, call result.anova()."
        )
    largest = results[-1]
    scale = np.nan if largest._solution.perfect else largest.scale
    tests = [(np.nan,) * 4]
    for smaller, larger in pairwise(results):
        _require_nested(smaller, larger)
        df, gain = smaller.df_resid - larger.df_resid, max(smaller.ssr - larger.ssr, 0.0)
        statistic, df_within = gain / df / scale if df else np.nan, largest.df_resid
        if df and larger.cov_type != "nonrobust":
            statistic, df_within = _robust_f(smaller, larger), larger._uncertainty.df
        tests.append((df, gain, statistic, f_tail(statistic, df, df_within)))
    figures = np.hstack([[(each.df_resid, each.ssr) for each in results], tests])
    columns = ["df_resid", "ssr", "df_diff", "ss_diff", "F", "PR(>F)"]
    return pd.DataFrame(figures, [each.model.formula for each in results], columns)


def _require_nested(smaller: LeastSquaresResult, larger: LeastSquaresResult) -> None:
    pair = f"{smaller.model.formula!r} and {larger.model.formula!r}"
    small, large = (each._record.training.rows for each in (smaller, larger))
    if smaller.response == larger.response and nested.shares_columns(small, large):
        return
    if not small.index.equals(large.index):
        raise DataError(
            f"{pair} use different rows ({smaller.nobs:,} and {larger.nobs:,} of them). Fit both "
            "to the same rows, such as those that are complete for the larger model."
        )
    ours, theirs = nested.row_facts(smaller._rows), nested.row_facts(larger._rows)
    rounding = 1e-14 * (np.abs(ours[0]) + np.abs(ours[3]) + np.abs(theirs[3]))
    if (np.abs(ours[0] - theirs[0]) > rounding).any():
        raise DataError(f"{pair} have different responses. Fit both to the same response.")
    if not np.array_equal(ours[1:3], theirs[1:3]):
        raise DataError(f"{pair} have different weights. Fit both with the same weights.")
    if not nested.is_nested(smaller._rows, smaller._solution, larger._rows, ours[3] - theirs[3]):
        remedy = "Use compare() for models that are not nested."
        if smaller.df_resid < larger.df_resid:
            remedy = "Put the smaller model first."
        raise DataError(f"{pair} are not nested: the second must contain the first. {remedy}")


def _robust_f(smaller: LeastSquaresResult, larger: LeastSquaresResult) -> float:
    kept = ~larger._solution.span.aliased
    added = (kept & ~larger._names.isin(smaller._names)).nonzero()[0]
    same_offsets = smaller._record.schema.offsets == larger._record.schema.offsets
    if len(added) != smaller.df_resid - larger.df_resid or not same_offsets:
        raise DataError(
            "With robust errors, the larger model must be the smaller one plus further columns. "
            "Use test() on the larger, or with_cov('nonrobust') for the classical test."
        )
    contrasts = hypotheses.selector(added, len(kept))
    return hypotheses.wald_f(larger._uncertainty, contrasts, larger._solution.coef[added])


def table(results: Sequence[Any] | Mapping[Any, Any], stars: bool = True) -> Report:
    """Results side by side. Print it, or call .to_markdown(), .to_latex() or .to_html().

    A dict names the columns.
    """
    named = _named(results)
    everything = [result for _, result in named]
    cells = [_coefficient_cells(result, stars) for result in everything]
    estimates = []
    for name in dict.fromkeys(name for each in cells for name in each):
        estimates.append([name, *(each.get(name, ("", ""))[0] for each in cells)])
        if any(errors := [each.get(name, ("", ""))[1] for each in cells]):
            estimates.append(["", *errors])
    facts = [
        ["Response", *(result.response for result in everything)],
        ["Method", *(result._method_name() for result in everything)],
        ["Rows", *(f"{result.nobs:,}" for result in everything)],
    ]
    for label, name in _FIGURES.items():
        if any(hasattr(result, name) for result in everything):
            facts.append([label, *(_figure(result, name) for result in everything)])
    return Report(
        header=["", *(name for name, _ in named)],
        sections=[rows for rows in (estimates, facts) if rows],
        notes=_table_notes(named, stars),
    )


def _named(results: Any) -> list[tuple[str, Result]]:
    if isinstance(results, Result | MultiResult):
        results = [results]
    if not isinstance(results, Mapping):
        results = {f"({place})": result for place, result in enumerate(results, 1)}
    named = []
    for name, result in results.items():
        if isinstance(result, MultiResult):
            named += [(f"{name} {response}", result[response]) for response in result]
        elif isinstance(result, Result):
            named.append((str(name), result))
        else:
            raise DataError(f"table() takes results, not a {type(result).__name__}. Fit it first.")
    if not named:
        raise DataError("table() needs at least one result.")
    return named


def _coefficient_cells(result: Result, stars: bool) -> dict[str, tuple[str, str]]:
    """For each row of the table, the estimate and the error under it."""
    if not isinstance(result, LinearResult):
        return {}
    columns, cells = result._listed_columns(), {}
    for place in coefficients.unfolded(len(result._names), result._folded).tolist():
        estimate, error = number(columns["estimate"][place]), ""
        if estimate == "NaN":
            estimate = "aliased"
        elif "std_error" in columns:
            marks = (mark for level, mark in _STARS if stars and columns["pvalue"][place] < level)
            estimate, error = estimate + next(marks, ""), f"({number(columns['std_error'][place])})"
        cells[result._names[place]] = estimate, error
    return cells | {name: (f"{len(span):,} columns", "") for name, span in result._folded.items()}


def _figure(result: Result, name: str) -> str:
    if name == "rsquared" and isinstance(result, KnnResult):
        return number(result._loo_risk.rsquared)
    return number(getattr(result, name), _DECIMALS.get(name, 0)) if hasattr(result, name) else ""


def _table_notes(named: list[tuple[str, Result]], stars: bool) -> list[str]:
    by_errors: dict[str, list[str]] = {}
    for name, result in named:
        if isinstance(result, InferentialResult):
            by_errors.setdefault(result._uncertainty.label, []).append(name)
    kinds = [f"{label} for {', '.join(names)}" for label, names in by_errors.items()]
    notes = [f"In parentheses: {'; '.join(kinds if kinds[1:] else by_errors)}."] if kinds else []
    if kinds and stars:
        notes.append(", ".join(f"{mark} p < {level:g}" for level, mark in reversed(_STARS)))
    cautions: dict[str, list[str]] = {}
    for name, result in named:
        for note in result.notes:
            if note.startswith((ALIASED, NO_ERROR)):
                cautions.setdefault(note, []).append(name)
    notes += [f"In {', '.join(names)}: {note}" for note, names in cautions.items()]
    uncentred = [n for n, r in named if isinstance(r, LeastSquaresResult) and r._constant is None]
    if uncentred:
        notes.append(f"R² is uncentred in {', '.join(uncentred)}.")
    if left_out := [name for name, result in named if isinstance(result, KnnResult)]:
        notes.append(f"In {', '.join(left_out)}, the figures are from leave-one-out residuals.")
    return notes
