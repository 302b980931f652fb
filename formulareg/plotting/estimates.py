"""Which coefficients a plot shows, and with what intervals."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.columns import Coding, Design, term_name
from formulareg.design.schema import Schema
from formulareg.design.variables import factor_column
from formulareg.errors import DataError, check_alpha, did_you_mean, listing
from formulareg.formula.parse import Term
from formulareg.inference.uncertainty import selector, standard_errors
from formulareg.numerics.arrays import Floats, Ints, sparse
from formulareg.plots import canvas
from formulareg.plots import coefficients as drawing
from formulareg.plotting.inputs import written
from formulareg.plotting.subject import Subject, heading

MOST_COEFFICIENTS = 40
MOST_LEVELS = 1000
FAR_OUT = 10  # Times the least gap: such a level, as -1000 for "never", would squash the rest.


def coefficients(
    result: Subject, column_sds: Callable[[], Floats], name: str | None, alpha: float, ax: Any
) -> Any:
    check_alpha(alpha)
    shown, notes = _of_interest(result)
    if name is not None:
        design = result.record.schema.design
        term = _term_named(result.record.schema, name)
        if (factor := _only_factor(design, term)) is not None:
            return _by_level(result, term, factor, alpha, ax)
        shown, notes = design.spans[term], []
    solution, margins = result.record.solution, None
    estimates = solution.estimates
    if len(runaways := shown[~np.isfinite(estimates[shown]) & ~solution.span.aliased[shown]]):
        notes.append(f"infinite by separation: {listing(result.record.names[runaways], 3)}")
        shown = np.setdiff1d(shown, runaways)
    if len(shown) > MOST_COEFFICIENTS:
        notes.append(f"the {MOST_COEFFICIENTS} largest of {len(shown):,}")
        sizes = np.abs(estimates[shown])
        with suppress(DataError):  # A model that was saved in format 1 lacks the SDs.
            sizes *= column_sds()[shown]
            notes[-1] += ", by coefficient × SD"
        shown = np.sort(shown[np.argsort(-sizes)[:MOST_COEFFICIENTS]])
    if (uncertainty := result.uncertainty) is not None:
        errors = standard_errors(uncertainty.covariance.diagonal(shown))
        margins = uncertainty.half_widths(errors, alpha, uncertainty.df_of_columns(shown))
        notes.insert(0, f"{100 * (1 - alpha):g}% intervals, {uncertainty.label}")
    (ax,) = canvas.panels(ax, size=(7, 1.8 + 0.25 * len(shown)))
    canvas.title(ax, heading(result), notes)
    drawing.estimates(ax, list(result.record.names[shown]), estimates[shown], margins)
    return ax


def _term_named(schema: Schema, name: str) -> Term:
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


def _only_factor(design: Design, term: Term) -> Coding | None:
    """The factor whose levels tell all the term's columns apart, if there is one."""
    first, *others = (each for each in design.subterms if each.term == term)
    factors = [c for c in first.codings if c.variable in design.levels and c.width == first.width]
    return (
        None if others else max(factors, key=lambda c: len(design.levels[c.variable]), default=None)
    )


def _by_level(result: Subject, term: Term, factor: Coding, alpha: float, ax: Any) -> Any:
    design, solution = result.record.schema.design, result.record.solution
    levels, span = design.levels[factor.variable], design.spans[term]
    if len(levels) > MOST_LEVELS:
        raise DataError(
            f"{term_name(term)} has {len(levels):,} levels, and a plot shows at most "
            f"{MOST_LEVELS:,}. Read them in tidy()."
        )
    coding = factor.matrix
    if coding is None:
        left_out = [] if factor.reference is None else [factor.reference]
        coding = np.delete(np.eye(len(levels)), left_out, axis=1)
    lost, aliased = ~np.isfinite(solution.estimates[span]), solution.span.aliased[span]
    if factor.matrix is None and factor.reference is None and aliased.sum() == 1:
        coding = coding * ~aliased  # The other levels are measured from the one that gave way.
    unknown, reference = np.abs(coding) @ lost > 0, np.abs(coding).sum(axis=1) == 0
    values, margins = np.where(unknown, np.nan, coding @ solution.coef[span]), None
    notes = [f"no estimate for {listing(list(compress(levels, unknown)), 4)}"] * bool(unknown.any())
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


def params_path(result: Subject, path: pd.DataFrame, penalty: float, ax: Any) -> Any:
    """Per SD of each column: in the data's units, the strongest could look like zero."""
    shown, notes = _of_interest(result)
    path = path.iloc[:, shown]
    (ax,) = canvas.panels(ax)
    canvas.title(ax, heading(result), notes)
    drawing.paths(ax, path.index.to_numpy(), path.to_numpy(), list(path.columns), penalty)
    return ax


def _of_interest(result: Subject) -> tuple[Ints, list[str]]:
    """The columns less the intercept and huge factors, which would dwarf or crowd out the rest."""
    shown, left_out = np.arange(len(result.record.names)), []
    intercept = {"Intercept": np.array([0])} if result.record.schema.layout.intercept else {}
    for name, span in (intercept | result.record.folded).items():
        if len(span) < len(shown):
            shown = np.setdiff1d(shown, span, assume_unique=True)
            left_out.append(name)
    return shown, [f"not shown: {listing(left_out)}"] if left_out else []
