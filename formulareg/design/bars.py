"""The design of a formula with bars: its absorbed factors and its instruments."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

from formulareg.design.columns import MANY_COLUMNS, Design, term_name
from formulareg.errors import DataError, warn
from formulareg.formula.bars import SPELLING
from formulareg.formula.parse import Formula, Term
from formulareg.numerics.gram import MAX_DIRECT_COLUMNS

MAX_CELLS = 2**62  # Their numbers must fit in a word.
SLOW_DUMMIES = 3000  # Beside the largest factor, they take seconds to factorise.


def design_with_bars(
    formula: Formula,
    terms: tuple[Term, ...],
    shapes: Mapping[str, Any],
    code: Callable[[tuple[Term, ...]], Design],
) -> Design:
    """`terms` include the instruments, and `code` gives the columns of some of them."""
    if formula.absorbed:  # Factors are coded as beside an intercept, which the absorbed ones span.
        terms = tuple(dict.fromkeys([(), *terms]))
    levels = {name: shapes[name] for term in formula.absorbed for name in term}
    for name, own in levels.items():
        _refuse_fractions(formula, name, own)
    for term in formula.absorbed:
        if prod(len(levels[name]) for name in term) > MAX_CELLS:
            raise DataError(
                f"{label(term)} has over {MAX_CELLS:.0e} combinations of levels. Make one column "
                "that names those that occur, and absorb that."
            )
    instruments = None
    if formula.instruments:
        first_stage = code(tuple(term for term in terms if term not in formula.endogenous))
        instruments = first_stage.only(formula.instruments)
    design = code(tuple(term for term in terms if term not in formula.instruments))
    bars = Design((), levels, (), absorbed=formula.absorbed, endogenous=formula.endogenous)
    return design.with_bars(replace(bars, instruments=instruments)).checked()


def offer_absorbing(design: Design) -> None:
    """Before a fit that the dummies of its factors would make slow, or take past its limit."""
    if design.absorbed or design.layout.width < SLOW_DUMMIES:
        return
    widths = {t: len(span) for t, span in design.spans.items() if design.levels.keys() >= set(t)}
    beside = sum(widths.values()) - max(widths.values(), default=0)
    if beside < SLOW_DUMMIES:
        return
    large = " + ".join(label(term) for term, width in widths.items() if width >= MANY_COLUMNS)
    found = f"There are {beside:,} dummies besides those of the largest factor"
    offer = f"Unless you need every level's error, absorb them: end the formula with '| {large}'."
    if beside > MAX_DIRECT_COLUMNS:
        raise DataError(f"{found}, and the limit is {MAX_DIRECT_COLUMNS:,}. {offer}")
    warn(f"{found}, which is slow. {offer}")


def _refuse_fractions(formula: Formula, name: str, levels: tuple[Any, ...]) -> None:
    """In AER's y ~ x + w | z + w, the instruments follow the bar."""
    origin = formula.expressions[name].origin
    if float in set(map(type, levels)) and not re.match(_FACTOR, origin.quoted):
        for level in levels:
            if isinstance(level, float) and not level.is_integer():
                raise origin.error(
                    f"{label((name,))} has fractions such as {level:g}, so it is no factor to "
                    f"absorb. {SPELLING}. If its values are levels, write {name}."
                )


_FACTOR = r"(?:C|factor|as[._]factor|relevel)\s*\("


def label(term: Term) -> str:
    """An absorbed factor as it is written after the bar."""
    return ":".join(re.sub(r"^C\(`?([^,`]*|(?<=`)[^`]*)`?\)$", r"\1", name) for name in term)


def needs_dummies(subject: str, absorbed: Iterable[Term]) -> DataError:
    """`subject` ends with its verb, as in "Marginal means need"."""
    return DataError(
        f"{subject} every level's error, which absorbing does not give. Write "
        f"+ {' + '.join(map(term_name, absorbed))} among the terms instead."
    )
