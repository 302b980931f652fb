"""Analysis of variance: what each term adds, given certain others."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
import pandas as pd
import patsy

from formulareg.design.columns import Design, term_name
from formulareg.errors import DataError, check_choice, warn
from formulareg.formula.parse import Term
from formulareg.inference.fit import Fit
from formulareg.inference.hypotheses import MAX_JOINT
from formulareg.inference.uncertainty import Df, Uncertainty, selector
from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Floats
from formulareg.numerics.tails import f_tail

RobustErrors = Callable[[Fit], Uncertainty]


def anova(
    kind: int, fit: Fit, uncertainty: Uncertainty, robust: RobustErrors | None
) -> pd.DataFrame:
    check_choice("type", kind, (1, 2, 3))
    if kind == 3 and (recoded := sum_coded(fit)) is not fit.design:
        fit = fit.under(recoded)
        uncertainty = robust(fit) if robust else uncertainty
    design, solution = fit.design, fit.solution
    if kind == 3:
        require_full_cells(design, solution.span)

    @cache
    def cost(dropped: frozenset[Term]) -> np.ndarray:
        """What dropping these terms adds: degrees of freedom, SSR and the robust Wald statistic."""
        gone = np.zeros(len(solution.coef), dtype=bool)
        for term in dropped:
            gone[design.spans[term]] = True
        columns = (gone & ~solution.span.aliased).nonzero()[0]
        if not len(columns):
            return np.zeros(3)
        contrasts = selector(columns, len(gone))
        # An aliased column that stays may take over from one that goes.
        if len(columns) > MAX_JOINT or solution.span.aliased[~gone].any():
            smaller = fit.under(design.only(set(design.terms) - dropped)).solution
            lost = solution.rank - smaller.rank
            if not (robust and lost and len(columns) <= MAX_JOINT):
                return np.array([lost, smaller.ssr - solution.ssr, np.nan if lost else 0])
            if lost < len(columns) and (dependences := solution.span.dependences):
                contrasts = dependences.irreplaceable(columns, ~gone, lost) @ contrasts
        values = contrasts @ solution.coef
        wald = uncertainty.covariance.wald(contrasts, values) if robust else np.nan
        return np.array([len(values), solution.inverse.wald(contrasts, values), wald])

    terms, (df, sum_sq, robust_wald) = shares(kind, design, cost, 3)
    df_resid, sum_sq = fit.df_resid, np.where(df > 0, np.maximum(sum_sq, 0), 0.0)
    scale = np.nan if solution.perfect or not df_resid else solution.ssr / df_resid
    wald = robust_wald if robust and uncertainty.testable else sum_sq / scale
    statistic = wald / np.where(df > 0, df, np.nan)
    if robust and uncertainty.testable and np.isnan(statistic[df > 0]).any():
        warn(f"Some terms cannot be tested with {uncertainty.label}: their F is NaN.")
    within: Df = uncertainty.df
    if uncertainty.varying_df:
        own = (design.spans[term][~solution.span.aliased[design.spans[term]]] for term in terms)
        within = np.array([uncertainty.df_of_all(selector(c, len(solution.coef))) for c in own])
    columns = {
        "df": [*df, df_resid],
        **({"df_resid": np.append(within, np.nan)} if uncertainty.varying_df else {}),
        "sum_sq": [*sum_sq, solution.ssr],
        "F": [*statistic, np.nan],
        "PR(>F)": [*f_tail(statistic, df, within), np.nan],
    }
    return pd.DataFrame(columns, index=[*map(term_name, terms), "Residual"], dtype=float)


def shares(
    kind: int, design: Design, cost: Callable[[frozenset[Term]], Floats], measures: int
) -> tuple[list[Term], Floats]:
    """The terms, and (measures, terms) what dropping each costs beyond those that it ignores.

    Type 1 ignores the later terms, type 2 those that contain it, and type 3 none.
    """
    terms = sorted(filter(None, design.terms), key=len)  # As in R, interactions come last.
    found = np.zeros((len(terms), measures))
    for place, term in enumerate(terms):
        containing = [other for other in terms if set(term) < set(other)] if kind == 2 else []
        ignored = frozenset(terms[place + 1 :] if kind == 1 else containing)
        found[place] = cost(ignored | {term}) - cost(ignored)
    return terms, found.T


def sum_coded(fit: Fit) -> Design:
    """Sum-to-zero contrasts matter only for the factors in interactions."""
    design = fit.design
    crossed = {name for term in design.terms if term[1:] for name in design.factors_in(term)}
    return fit.recoded(design.terms, dict.fromkeys(crossed, patsy.Sum)) if crossed else design


def require_full_cells(design: Design, span: Span) -> None:
    if any(len(term) > 1 and span.aliased[each].any() for term, each in design.spans.items()):
        raise DataError(
            "Type 3 sums of squares are not defined where an interaction has an empty cell or an "
            "aliased column. Use type=2."
        )


def refuse_keywords(others: Iterable[str]) -> None:
    for name in others:
        raise TypeError(f"Unknown keyword {name!r}. Did you mean 'type'?")
