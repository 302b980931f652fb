"""The effect of each level of one term, as in an event study."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.coding import code_terms
from formulareg.design.columns import Coding, term_name
from formulareg.design.schema import Schema
from formulareg.design.variables import factor_column
from formulareg.errors import DataError, FormularegError, did_you_mean, listing
from formulareg.formula.parse import Term
from formulareg.inference.uncertainty import selector, standard_errors
from formulareg.numerics.arrays import Bools, Floats, Ints, sparse
from formulareg.numerics.blocks import Block
from formulareg.plots import canvas
from formulareg.plots import coefficients as drawing
from formulareg.plotting.inputs import written
from formulareg.plotting.subject import Subject, heading
from formulareg.sources.table import Table

MOST_LEVELS = 1000
FAR_OUT = 10  # Times the least gap: such a level, as -1000 for "never", would squash the rest.


def term_named(schema: Schema, name: str) -> Term:
    """By its own name, whatever the spaces and the order of its variables, or by their columns."""

    def parts(text: str) -> list[str]:
        return sorted("".join(text.split()).replace('"', "'").split(":"))

    terms = [term for term in schema.design.terms if len(schema.design.spans[term])]
    columns = {n: factor_column(each.expression) or n for n, each in schema.variables.items()}
    for spelling in (term_name, lambda term: ":".join(columns[each] for each in term)):
        if len(found := [term for term in terms if parts(spelling(term)) == parts(name)]) == 1:
            return found[0]
    names = [term_name(term) for term in terms if term]
    raise DataError(
        f"The model has no term {name!r} with coefficients."
        + (did_you_mean(name, names) or f" Its terms are {listing(names, 8)}.")
    )


def only_factor(result: Subject, term: Term) -> Coding | None:
    """The factor whose levels tell the term's estimates apart, if there is one."""
    design = result.record.schema.design
    last = [each for each in design.subterms if each.term == term][-1]
    if not result.record.solution.span.aliased[design.spans[term][: -last.width]].all():
        return None
    factors = [c for c in last.codings if c.variable in design.levels and c.width == last.width]
    return max(factors, key=lambda each: len(design.levels[each.variable]), default=None)


def _effects(result: Subject, factor: Coding, span: Ints) -> tuple[Floats, Bools]:
    """(levels, columns) Each level's effect in terms of these coefficients, and which have none."""
    schema, solution = result.record.schema, result.record.solution
    coding, lost = factor.matrix, ~np.isfinite(solution.estimates[span])
    if coding is None:
        coding = np.eye(len(schema.design.levels[factor.variable]))
        if factor.reference is not None:
            coding = np.delete(coding, factor.reference, axis=1)
        elif solution.span.aliased[span].any():
            # As in treated:C(year) beside unit effects, only the differences are determined.
            differences = coding - coding[_reference(schema, factor.variable)]
            layout = replace(schema.layout, dense=span, groups=(), outputs=0)
            unknown = solution.span.excludes(Block(layout, differences.T), typical=0.0)
            if (~unknown).sum() > 1:
                return differences, unknown | (lost & ~solution.span.aliased[span])
    return coding, np.abs(coding) @ lost > 0


def _reference(schema: Schema, name: str) -> int:
    """The level that would have no dummy beside an intercept."""
    variable, contrast = schema.variables[name], None
    no_rows = Table(dict.fromkeys(variable.expression.columns, np.empty(0)), pd.RangeIndex(0))
    with suppress(FormularegError):  # One that computes on text keeps its first level.
        contrast = getattr(variable.on(no_rows, schema.names).data, "contrast", None)
    contrasts = {} if contrast is None else {name: contrast}
    alone = code_terms(((), (name,)), {name: schema.design.levels[name]}, contrasts, False)
    return alone.subterms[-1].codings[0].reference or 0


def by_level(result: Subject, term: Term, factor: Coding, alpha: float, ax: Any) -> Any:
    design, solution = result.record.schema.design, result.record.solution
    levels, span = design.levels[factor.variable], design.spans[term][-factor.width :]
    if len(levels) > MOST_LEVELS:
        raise DataError(
            f"{term_name(term)} has {len(levels):,} levels, and a plot shows at most "
            f"{MOST_LEVELS:,}. Read them in tidy()."
        )
    coding, unknown = _effects(result, factor, span)
    values, margins = np.where(unknown, np.nan, coding @ solution.coef[span]), None
    reference = np.abs(coding).sum(axis=1) == 0
    notes = [
        f"{label} {listing(list(compress(levels, marked)), 4)}"
        for label, marked in (("against", reference), ("no estimate for", unknown))
        if marked.any()
    ]
    if (uncertainty := result.uncertainty) is not None:
        contrasts = sparse().csr_array(coding) @ sparse().csr_array(
            selector(span, len(solution.coef))
        )
        errors = standard_errors(uncertainty.covariance.of_contrasts(contrasts).diagonal())
        margins = uncertainty.half_widths(errors, alpha, uncertainty.df_of(contrasts))
        notes.insert(0, f"{100 * (1 - alpha):g}% intervals, {uncertainty.label}")
    order, places = _in_order(levels)
    (ax,) = canvas.panels(ax)
    canvas.title(ax, heading(result), notes)
    column = factor_column(result.record.schema.variables[factor.variable].expression)
    scale = canvas.Scale(column or factor.variable, [written(levels[at]) for at in order])
    margins = None if margins is None else margins[order]
    drawing.by_level(ax, scale, places, values[order], margins, reference[order])
    canvas.Scale(f"coefficient of {term_name(term)}").mark(ax.yaxis)
    return ax


def _in_order(levels: tuple[Any, ...]) -> tuple[Ints, Floats]:
    """Numbers and dates ascend, wherever the reference was put. Also their places on an axis."""
    index, evenly = pd.Index(levels), np.arange(len(levels))
    order = index.argsort() if index.dtype.kind in "iufMm" else evenly
    places = (index.to_numpy()[order] if index.dtype.kind in "iuf" else evenly).astype(float)
    gaps = np.diff(places)
    return order, places if (gaps <= FAR_OUT * gaps.min(initial=np.inf)).all() else evenly.astype(
        float
    )
