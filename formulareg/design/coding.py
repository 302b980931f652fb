"""Ask patsy how to code each term, without showing it any rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
import patsy
from patsy.contrasts import code_contrast_matrix

from formulareg.design.columns import Coding, Design, Subterm
from formulareg.design.levels import position_of
from formulareg.errors import DataError, FormulaError
from formulareg.formula.contrasts import Contrast
from formulareg.formula.parse import Term

MAX_CONTRAST_LEVELS = 3000  # Any contrast but Treatment is a dense square matrix.
# patsy weighs every subset of the factors in every term, and each pair of those within a term.
MAX_CROSSED, MAX_SUBSETS = 8, 20_000
CACHED_LEVELS = 64

# A term, and for each run of its columns the variables in it, with whether every level is coded.
Outline = tuple[tuple[Term, tuple[tuple[tuple[str, bool], ...], ...]], ...]


def code_terms(
    terms: tuple[Term, ...],
    shapes: Mapping[str, int | tuple[Any, ...]],
    contrasts: Mapping[str, Any],
    every_level: bool,
) -> Design:
    """`shapes` has the width of each numeric variable and the levels of each factor."""
    few = all(isinstance(s, int) or len(s) <= CACHED_LEVELS for s in shapes.values())
    if few and not contrasts:
        # 1, 1.0 and True are equal as keys but differ as names.
        return _cached_design(terms, tuple(shapes.items()), every_level, repr(shapes))
    return _design(terms, shapes, contrasts, every_level)


def recoded(design: Design, terms: tuple[Term, ...], contrasts: Mapping[str, object]) -> Design:
    """The design of a formula with these terms, of the same variables."""
    widths = {each.variable: each.width for subterm in design.subterms for each in subterm.codings}
    shapes = widths | design.levels
    used = {name: shapes[name] for term in terms for name in term}
    if design.absorbed:
        terms = tuple(dict.fromkeys([(), *terms]))
    return code_terms(terms, used, contrasts, every_level=False).with_bars(design)


@lru_cache(maxsize=256)
def _cached_design(terms: tuple[Term, ...], shapes: Any, every_level: bool, _: str) -> Design:
    return _design(terms, dict(shapes), {}, every_level)


def _design(
    terms: tuple[Term, ...],
    shapes: Mapping[str, Any],
    contrasts: Mapping[str, Any],
    every_level: bool,
) -> Design:
    levels = {name: shape for name, shape in shapes.items() if isinstance(shape, tuple)}
    codings: dict[tuple[str, bool], Coding] = {}

    def coding(name: str, full: bool) -> Coding:
        if (name, full) not in codings:
            if name in levels:
                contrast = None if every_level else contrasts.get(name)
                codings[name, full] = _factor_coding(name, levels[name], contrast, full)
            else:
                codings[name, full] = Coding(name, shapes[name])
        return codings[name, full]

    subterms = []
    for term, runs in _outline(terms, frozenset(levels)):
        for run in [tuple((name, True) for name in term)] if every_level else runs:
            subterms.append(Subterm(term, tuple(coding(*each) for each in run)))
    return Design(terms, levels, tuple(subterms)).checked()


@dataclass(frozen=True)
class _StandIn:
    """A factor, in patsy's protocol, that has a type but no rows."""

    label: str
    categorical: bool
    origin = None

    def name(self) -> str:
        return self.label

    def memorize_passes_needed(self, state: Any, env: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        return patsy.builtins.C([], levels=["a", "b"]) if self.categorical else np.empty(0)


@lru_cache(maxsize=256)
def _outline(terms: tuple[Term, ...], factors: frozenset[str]) -> Outline:
    """patsy's order of the terms, and its choice between full and reduced coding."""
    crossed = [len(factors.intersection(term)) for term in terms]
    if max(crossed, default=0) > MAX_CROSSED or sum(2**n - 1 for n in crossed) > MAX_SUBSETS:
        raise FormulaError(
            f"A term may cross at most {MAX_CROSSED} factors, and all the terms together at most "
            f"{MAX_SUBSETS:,} sets of them. Use a lower order."
        )
    # patsy codes and lists together the terms that have the same numeric variables, first those
    # with none. A term that has only such variables, and has them alone, needs none of its work.
    buckets: dict[frozenset[str], list[Term]] = {frozenset(): []}
    for term in terms:
        buckets.setdefault(frozenset(term) - factors, []).append(term)
    plain = {each[0] for key, each in buckets.items() if key and [*map(len, each)] == [len(key)]}
    coded = _coded_by_patsy([term for term in terms if term not in plain], factors)
    coded += tuple((term, (tuple((name, True) for name in term),)) for term in plain)
    places = {key: place for place, key in enumerate(buckets)}
    return tuple(sorted(coded, key=lambda each: places[frozenset(each[0]) - factors]))


def _coded_by_patsy(terms: list[Term], factors: frozenset[str]) -> Outline:
    stand_ins = [patsy.Term([_StandIn(name, name in factors) for name in term]) for term in terms]
    (info,) = patsy.design_matrix_builders([stand_ins], lambda: [{}], patsy.EvalEnvironment([]))

    def run(subterm: Any) -> tuple[tuple[str, bool], ...]:
        widths = {f: coded.matrix.shape[1] for f, coded in subterm.contrast_matrices.items()}
        return tuple((factor.label, widths.get(factor) != 1) for factor in subterm.factors)

    return tuple(
        (tuple(factor.label for factor in term.factors), tuple(map(run, subterms)))
        for term, subterms in info.term_codings.items()
    )


def _factor_coding(name: str, levels: tuple[Any, ...], contrast: Any, full: bool) -> Coding:
    if isinstance(contrast, Contrast):
        try:
            contrast = contrast.for_levels(levels)
        except (TypeError, ValueError) as error:
            raise FormulaError(
                f"Cannot code {name}: {error}. Write the contrast alone, as in C(g, contr.sum); "
                "to choose a reference, write Treatment('a')."
            ) from error
        contrast = None if full else contrast
    if contrast is None or contrast is patsy.Treatment or type(contrast) is patsy.Treatment:
        if full:
            return Coding(name, len(levels))
        return Coding(name, len(levels) - 1, _reference(name, levels, contrast))
    if len(levels) > MAX_CONTRAST_LEVELS:
        raise DataError(
            f"{name} has {len(levels):,} levels, and only Treatment coding takes more than "
            f"{MAX_CONTRAST_LEVELS:,}. Remove the contrast."
        )
    try:
        coded = code_contrast_matrix(full, levels, contrast)
        matrix = np.array(coded.matrix, dtype=float)
    except (patsy.PatsyError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise FormulaError(
            f"Cannot code {name}: {error}. Its second argument must be a contrast, such as Sum "
            "or Treatment('a'), or a matrix. To list the levels, write levels=[...]."
        ) from error
    if matrix.ndim != 2 or len(matrix) != len(levels) or not np.isfinite(matrix).all():
        raise DataError(
            f"The contrast of {name} needs a row of finite numbers for each of the "
            f"{len(levels)} levels in the rows used. Correct it, or list the levels in levels=."
        )
    return Coding(name, matrix.shape[1], None, matrix, tuple(coded.column_suffixes))


def _reference(name: str, levels: tuple[Any, ...], contrast: Any) -> int:
    """As in patsy, a whole number that is not a level is a position."""
    reference = getattr(contrast, "reference", None)
    if reference is None:
        return 0
    is_position = isinstance(reference, Integral) and reference not in levels
    if is_position and -len(levels) <= reference < len(levels):
        return int(reference) % len(levels)
    return position_of(reference, levels, name)
