"""Tests of nested fits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from formulareg.errors import DataError
from formulareg.inference import hypotheses, nested
from formulareg.inference.deviance import dispersion, with_tests
from formulareg.inference.uncertainty import Uncertainty, selector
from formulareg.numerics.tails import f_tail
from formulareg.record import Record
from formulareg.solvers.glm import GlmSolution
from formulareg.solvers.least_squares import LeastSquaresSolution
from formulareg.solvers.solution import LinearSolution


def f_tests(fits: Sequence[tuple[Record[LeastSquaresSolution], Uncertainty]]) -> pd.DataFrame:
    """As in R, every test uses the largest model's noise variance, unless its errors are robust."""
    figures = [(r.tally.nobs - r.solution.rank, r.solution.ssr) for r, _ in fits]
    df_resid, ssr = figures[-1]
    scale = np.nan if fits[-1][0].solution.perfect or not df_resid else ssr / df_resid
    tests = [(np.nan,) * 4]
    for (smaller, _), (larger, uncertainty) in pairwise(fits):
        df = added_rank(smaller, larger)
        gain = max(smaller.solution.ssr - larger.solution.ssr, 0.0)
        statistic, df_within = gain / df / scale if df else np.nan, float(df_resid)
        if df and larger.model.cov_type not in (None, "nonrobust"):
            statistic, df_within = wald_f(smaller, larger, uncertainty)
        tests.append((df, gain, statistic, f_tail(statistic, df, df_within)))
    columns = ["df_resid", "ssr", "df_diff", "ss_diff", "F", "PR(>F)"]
    return pd.DataFrame(np.hstack([figures, tests]), [r.model.formula for r, _ in fits], columns)


def deviance_tests(
    fits: Sequence[tuple[Record[GlmSolution], Uncertainty]], llfs: Callable[[], list[float]]
) -> pd.DataFrame:
    """Likelihood ratios, over the largest model's dispersion. Where errors are robust, Wald's."""
    records, solutions = [record for record, _ in fits], [record.solution for record, _ in fits]
    if len(families := {record.model.distribution for record in records}) > 1:
        raise DataError(
            "These fits differ in family or link, so they are not nested. See their aic."
        )
    df_resid = [
        r.tally.nobs - s.n_separated - s.remaining_rank
        for r, s in zip(records, solutions, strict=True)
    ]
    deviances = np.array([each.deviance for each in solutions])
    # With a theta of its own, each deviance is measured from another saturated model.
    losses = deviances if solutions[0].theta_error is None else -2 * np.array(llfs())
    df = np.array([np.nan, *(added_rank(*pair) for pair in pairwise(records))])
    gain = np.maximum(-np.diff(losses, prepend=np.nan), 0)
    f = gain / np.where(df > 0, df, np.nan) / dispersion(solutions[-1], df_resid[-1], np.nan)
    within = np.full(len(fits), df_resid[-1] if families.pop().fits_dispersion else np.inf)
    for place, (larger, uncertainty) in enumerate(fits):
        if df[place] > 0 and larger.model.cov_type not in (None, "nonrobust"):
            f[place], within[place] = wald_f(records[place - 1], larger, uncertainty)
    columns = {"df_resid": df_resid, "deviance": deviances, "df_diff": df, "deviance_diff": gain}
    table = pd.DataFrame(columns, [record.model.formula for record in records], dtype=float)
    return with_tests(table, f, df, np.append(within[-1], within[1:]))


def added_rank(smaller: Record[LinearSolution], larger: Record[LinearSolution]) -> int:
    """The coefficients that the larger model adds, once it is clear that it holds the smaller."""
    pair = f"{smaller.model.formula!r} and {larger.model.formula!r}"
    small, large = smaller.training.rows, larger.training.rows
    added = larger.solution.rank - smaller.solution.rank
    if smaller.response == larger.response and nested.shares_columns(small, large):
        return added
    if not small.index.equals(large.index):
        raise DataError(
            f"{pair} use different rows ({small.nobs:,} and {large.nobs:,} of them). Fit both "
            "to the same rows, such as those that are complete for the larger model."
        )
    ours, theirs = nested.row_facts(smaller.rows), nested.row_facts(larger.rows)
    if not np.allclose(ours[0], theirs[0], rtol=1e-14, atol=0):
        raise DataError(f"{pair} have different responses. Fit both to the same response.")
    if not np.array_equal(ours[1:3], theirs[1:3]):
        raise DataError(f"{pair} have different weights. Fit both with the same weights.")
    if not nested.is_nested(smaller.rows, larger.rows, ours[3] - theirs[3]):
        remedy = "Put the smaller model first." if added < 0 else "Use compare() for such models."
        raise DataError(f"{pair} are not nested: the second must contain the first. {remedy}")
    return added


def wald_f(
    smaller: Record[LinearSolution], larger: Record[LinearSolution], uncertainty: Uncertainty
) -> tuple[float, float]:
    """The test that the larger model's further columns are zero, and its denominator's df."""
    span = larger.solution.span
    added = (~span.aliased & ~larger.names.isin(smaller.names)).nonzero()[0]
    same_offsets = smaller.schema.offsets == larger.schema.offsets
    if len(added) != larger.solution.rank - smaller.solution.rank or not same_offsets:
        raise DataError(
            "With robust errors, the larger model must be the smaller one plus further columns. "
            "Use test() on the larger, or with_cov('nonrobust') for the classical test."
        )
    contrasts = selector(added, len(span.aliased))
    statistic = hypotheses.wald_f(uncertainty, contrasts, larger.solution.coef[added])
    return statistic, uncertainty.df_of_all(contrasts)
