"""Held-out predictions from a plain loop of refits."""

import warnings
from dataclasses import replace

import pandas as pd

import formulareg as fr


def without_aliased(result):
    """The fit as if its aliased columns had never been there."""
    record = result.record
    if not hasattr(record.solution, "span"):
        return result
    span = replace(record.solution.span, probes=None)
    return type(result)(replace(record, solution=replace(record.solution, span=span)))


def refits(fit, data, splits):
    with warnings.catch_warnings(action="ignore", category=fr.FormularegWarning):
        parts = [
            without_aliased(fit(data.iloc[train])).predict(data.iloc[test], unseen="average")
            for train, test in splits
        ]
    return pd.concat(parts).loc[data.index]
