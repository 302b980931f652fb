"""Variance inflation by term."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from operator import add

import numpy as np
import pandas as pd

from formulareg.design.columns import term_name
from formulareg.formula.parse import Term
from formulareg.inference.fit import Fit
from formulareg.inference.hypotheses import MAX_JOINT
from formulareg.inference.uncertainty import selector
from formulareg.numerics.gram import Basis, cross_products


def vif(fit: Fit) -> pd.DataFrame:
    """Fox and Monette's generalised VIF: det of a term's covariance, over that if it stood alone.

    It is inf for a term with an aliased column, and NaN for one too wide to test.
    """
    return _inflation(_centred(fit), [[term] for term in fit.design.terms if term])


def vif_between_inputs(fit: Fit, reads: Mapping[str, Iterable[str]]) -> pd.DataFrame:
    """The same, less what the formula itself causes. `reads` has each variable's columns.

    Terms of the same columns, such as x and its square, count as one, and products are left out.
    """
    alike: dict[frozenset[str], list[Term]] = {}
    for term in filter(None, fit.design.terms):
        alike.setdefault(frozenset(c for name in term for c in reads[name]), []).append(term)
    sets = [terms for columns, terms in alike.items() if not any(c < columns for c in alike)]
    staying = {(), *(term for terms in sets for term in terms)}
    return _inflation(_centred(fit.under(fit.design.only(staying))), sets)


def _centred(fit: Fit) -> Fit:
    """The same model with an intercept, if a factor stands in for it."""
    terms = fit.design.terms
    if (
        () in terms
        or fit.absorbed
        or not any(len(fit.design.factors_in(term)) == len(term) for term in terms)
    ):
        return fit
    return fit.under(fit.recoded(((), *terms)))


def _inflation(fit: Fit, sets: list[list[Term]]) -> pd.DataFrame:
    design, solution = fit.design, fit.solution
    spans = [np.concatenate([design.spans[term] for term in terms]) for terms in sets]
    tested = (
        terms for terms, span in zip(sets, spans, strict=True) if len(span) <= MAX_JOINT // 10
    )
    narrow = design.only({(), *(term for terms in tested for term in terms)})
    rows = fit.under(narrow).rows if fit.absorbed else fit.rows_under(narrow)
    gram = rows.reduce(partial(cross_products, Basis.for_rows(rows, absorb=False)), add)
    products = gram.matrix
    if rows.layout.intercept:
        products = products - np.outer(products[0], products[0]) / gram.weight
    factors = np.full(len(spans), np.nan)
    for place, (terms, span) in enumerate(zip(sets, spans, strict=True)):
        if solution.span.aliased[span].any():
            factors[place] = np.inf
        elif terms[0] in narrow.spans and len(span):
            own = np.concatenate([narrow.spans[term] for term in terms])
            together = solution.inverse.of_contrasts(selector(span, len(solution.coef)))
            logs = (np.linalg.slogdet(each)[1] for each in (together, products[np.ix_(own, own)]))
            factors[place] = np.exp(min(sum(logs), 700))
    df = np.array(list(map(len, spans)), dtype=int)
    columns = {"vif": factors, "df": df, "se_factor": factors ** (0.5 / np.maximum(df, 1))}
    return pd.DataFrame(columns, index=pd.Index([term_name(s[0]) for s in sets], name="term"))
