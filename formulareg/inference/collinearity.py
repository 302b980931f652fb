"""Variance inflation by term."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import add

import numpy as np
import pandas as pd

from formulareg.design.columns import Design, term_name
from formulareg.inference.hypotheses import MAX_JOINT, selector
from formulareg.numerics.gram import Basis, cross_products
from formulareg.numerics.rows import Rows
from formulareg.solvers.least_squares import LeastSquaresSolution


def vif(
    design: Design, solution: LeastSquaresSolution, rows_under: Callable[[Design], Rows]
) -> pd.DataFrame:
    """Fox and Monette's generalised VIF: det of a term's covariance, over that if it stood alone.

    It is inf for a term with an aliased column, and NaN for one too wide to test.
    """
    spans = {term: span for term, span in design.spans.items() if term}
    narrow = design.only({(), *(t for t, span in spans.items() if len(span) <= MAX_JOINT // 10)})
    rows = rows_under(narrow)
    gram = rows.reduce(partial(cross_products, Basis.for_rows(rows, absorb=False)), add)
    products = gram.matrix
    if rows.layout.intercept:
        products = products - np.outer(products[0], products[0]) / gram.weight
    factors = np.full(len(spans), np.nan)
    for place, (term, span) in enumerate(spans.items()):
        if solution.span.aliased[span].any():
            factors[place] = np.inf
        elif term in narrow.spans and len(span):
            own = narrow.spans[term]
            together = solution.inverse.of_contrasts(selector(span, len(solution.coef)))
            logs = (np.linalg.slogdet(each)[1] for each in (together, products[np.ix_(own, own)]))
            factors[place] = np.exp(min(sum(logs), 700))
    df = np.array([len(span) for span in spans.values()], dtype=int)
    columns = {"vif": factors, "df": df, "se_factor": factors ** (0.5 / np.maximum(df, 1))}
    return pd.DataFrame(columns, index=pd.Index(list(map(term_name, spans)), name="term"))
