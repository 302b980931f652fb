"""A fit by group on one page, however many groups it has."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from formulareg.design.groups import Groups
from formulareg.report.document import Report
from formulareg.report.numbers import counted, number
from formulareg.results.base import TITLE_LENGTH
from formulareg.results.several import Several, named_singles
from formulareg.results.table import table

SIDE_BY_SIDE = 4  # More would not fit in 80 characters.
MOST_TERMS = 30
_SPREAD = {"min": 0, "25%": 25, "median": 50, "75%": 75, "max": 100}


def summary(result: Several, groups: Groups) -> Report:
    model, first = result.model, result.first
    formula = " ".join(model.formula.split())
    formula = formula if len(formula) <= TITLE_LENGTH else formula[:TITLE_LENGTH] + " ..."
    each = max(len(result.predicted), 1)
    about = [counted(len(groups), "group"), counted(round(result.nobs.sum() / each), "row")]
    body = table(named_singles(result)) if len(result) * each <= SIDE_BY_SIDE else _spread(result)
    # The result's own notes have what the table says of single groups.
    notes = [note for note in body.notes if not note.startswith("In ") or "parentheses" in note]
    title = "Quantiles" if model.quantiles else first.title
    return replace(
        body,
        title=f"{title} by {', '.join(groups.columns)}: {formula}",
        about=about + ["weighted"] * (model.fit_weights is not None),
        notes=[*notes, *result.notes],
    )


def _spread(result: Several) -> Report:
    def row(name: str, values: np.ndarray) -> list[str]:
        finite = values[np.isfinite(values)]
        spread = np.percentile(finite, [*_SPREAD.values()]) if len(finite) else [np.nan] * 5
        return [name, f"{len(finite):,}", *map(number, spread)]

    linear, sections, notes = hasattr(result.first, "params"), [], []
    params = result.params if linear else None
    fit = {"Rows": result.nobs, "R²": result.rsquared.round(12) + 0.0, "RMSE": result.rmse}
    for place, key in enumerate(result.predicted or [None]):
        own = slice(place, None, len(result.predicted) or 1)
        prefix, named = "" if key is None else f"{key}: ", {}
        if params is not None:
            named = dict(zip(params.index[:MOST_TERMS], params.to_numpy(), strict=False))
            notes = [f"{len(params) - MOST_TERMS:,} more are in params."] * (
                len(params) > len(named)
            )
        for rows in filter(None, (named, fit)):
            sections.append([row(prefix + n, np.asarray(v, float)[own]) for n, v in rows.items()])
    key = next(iter(result))
    notes.append(f"These are spreads over the groups. result[{key!r}] is one group's own fit.")
    return Report(header=["", "groups", *_SPREAD], sections=sections, notes=notes)
