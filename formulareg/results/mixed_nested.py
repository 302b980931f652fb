"""Likelihood-ratio tests of nested fits with random terms."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import DataError
from formulareg.numerics.tails import chi2_tail
from formulareg.results.inferential import InferentialResult
from formulareg.results.nested import added_rank


def likelihood_ratios(results: Sequence[InferentialResult[Any]]) -> pd.DataFrame:
    """By maximum likelihood, as each one's AIC is, whatever the method of its fit."""
    counts = list(map(parameter_count, results))
    table = pd.DataFrame({"df": counts}, [r.model.formula for r in results], dtype=float)
    table["aic"], table["bic"] = [r.aic for r in results], [r.bic for r in results]
    table["llf"] = table["df"] - table["aic"] / 2
    for smaller, larger in pairwise(results):
        added_rank(smaller.record, larger.record)
        _require_nested_terms(smaller, larger)
    table["df_diff"], table["chi2"] = table["df"].diff(), (2 * table["llf"].diff()).clip(0)
    pairs = zip(table["chi2"], table["df_diff"], strict=True)
    table["PR(>chi2)"] = [chi2_tail(value, df) if df > 0 else np.nan for value, df in pairs]
    return table


def parameter_count(result: InferentialResult[Any]) -> int:
    """The coefficients, variances and covariances, apart from σ²."""
    record = result.record
    return record.solution.span.rank + sum(each.parameters for each in record.schema.layout.random)


def _require_nested_terms(smaller: InferentialResult[Any], larger: InferentialResult[Any]) -> None:
    ours, theirs = (
        [
            (sorted(each.name.split(":")), set(term.terms))
            for each in result.record.schema.design.random
            for term in each.terms
        ]
        for result in (smaller, larger)
    )
    if not all(any(name == n and terms <= t for n, t in theirs) for name, terms in ours):
        raise DataError(
            f"{smaller.model.formula!r} and {larger.model.formula!r} are not nested: the second "
            "must have the random terms of the first. Put the smaller first, or use compare()."
        )
