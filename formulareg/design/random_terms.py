"""The columns of the random terms, gathered by the factor that makes their groups."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from formulareg.design.columns import Design, RandomDesign, term_name
from formulareg.errors import DataError
from formulareg.formula.parse import RandomTerm, Term


def variables_in(terms: Iterable[RandomTerm]) -> set[str]:
    return {name for t in terms for term in (*t.effects, (t.variable,)) for name in term}


def with_random(
    design: Design,
    terms: Iterable[RandomTerm],
    shapes: Mapping[str, Any],
    code: Callable[[tuple[Term, ...]], Design],
) -> Design:
    """`shapes` has the levels of the grouping factors, and `code` makes the columns of terms."""
    found, levels = dict[str, RandomDesign](), dict(design.levels)
    for term in terms:
        columns = code(term.effects)
        if not columns.layout.width:
            raise DataError(f"{term.origin.quoted} has no columns in the rows used. Remove it.")
        empty = RandomDesign(term_name(term.factors), term.variable, shapes[term.variable], ())
        earlier = found.get(term.variable, empty)
        found[term.variable] = replace(earlier, terms=(*earlier.terms, columns))
        levels |= columns.levels
    return replace(design, levels=levels, random=tuple(found.values()))
