"""The columns of a design, as plain data: their terms, names and places in a block."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from itertools import combinations, groupby
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import DataError
from formulareg.formula.parse import Term
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Grouping, Layout

MAX_COLUMNS = 5_000_000
MAX_DENSE_COLUMNS = 25_000
MANY_COLUMNS = 31  # A factor's term this wide is a set of fixed effects, not listed one by one.
GROUP_FROM = 8  # From this many dummies, adding by code beats multiplying by zeros and ones.


@dataclass(frozen=True, eq=False)
class Coding:
    """One variable's share in a run of columns: its numbers, its dummies or its contrast."""

    variable: str
    width: int
    reference: int | None = None  # The level that has no dummy.
    matrix: Floats | None = None  # (levels, width), for contrasts other than dummies.
    suffixes: tuple[str, ...] | None = None


@dataclass(frozen=True, eq=False)
class Subterm:
    """A run of a term's columns: each product of one column of every coding, the first fastest."""

    term: Term
    codings: tuple[Coding, ...]

    @property
    def width(self) -> int:
        codings = self.codings
        return codings[0].width if len(codings) == 1 else prod(each.width for each in codings)


@dataclass(frozen=True, eq=False)
class RandomDesign:
    """A grouping factor with the columns of its random terms. A new level of it is no error."""

    name: str
    variable: str
    levels: tuple[Any, ...]
    terms: tuple[Design, ...]

    @cached_property
    def numbering(self) -> dict[Any, int]:
        return dict(zip(self.levels, range(len(self.levels)), strict=True))

    @cached_property
    def grouping(self) -> Grouping:
        names = tuple(name for each in self.terms for name in each.names)
        widths = tuple(each.layout.width for each in self.terms)
        intercept = names.index("Intercept") if "Intercept" in names else None
        return Grouping(self.name, len(self.levels), names, widths, intercept)


@dataclass(frozen=True, eq=False)
class Design:
    terms: tuple[Term, ...]  # In the written order.
    levels: dict[str, tuple[Any, ...]]
    subterms: tuple[Subterm, ...]  # In the order of the columns.
    # Sets of factors that make no columns. A block numbers each row's cell, the first fastest.
    groupings: tuple[Term, ...] = field(default=(), metadata={"saved": False})
    absorbed: tuple[Term, ...] = ()  # Likewise, but with an effect for each cell.
    endogenous: tuple[Term, ...] = ()  # Some of the terms.
    instruments: Design | None = None  # Theirs. Its levels are also among those above.
    random: tuple[RandomDesign, ...] = ()

    def is_dummies(self, coding: Coding) -> bool:
        return coding.variable in self.levels and coding.matrix is None

    def cells(self, subterm: Subterm) -> int:
        """How many combinations of dummies the subterm has."""
        return prod(coding.width for coding in subterm.codings if self.is_dummies(coding))

    def is_grouped(self, subterm: Subterm) -> bool:
        wide = subterm.width >= GROUP_FROM and self.cells(subterm) >= GROUP_FROM
        return wide and subterm.term not in self.endogenous

    def _is_plain(self, subterm: Subterm) -> bool:
        return (
            len(subterm.codings) == subterm.width == 1
            and subterm.codings[0].variable not in self.levels
        )

    def _placed(self) -> Iterator[tuple[int, Subterm]]:
        """Each subterm, after the row of a block's table where it would start."""
        row = 0
        for subterm in self.subterms:
            yield row, subterm
            row += 0 if self.is_grouped(subterm) else subterm.width

    @cached_property
    def plain(self) -> list[tuple[int, str]]:
        """The rows of a block's table that are one numeric variable as it stands."""
        return [(row, p.codings[0].variable) for row, p in self._placed() if self._is_plain(p)]

    @cached_property
    def composite(self) -> list[tuple[int | None, Subterm]]:
        """The other subterms, after their first row, or None if they are held as groups."""
        others = ((row, subterm) for row, subterm in self._placed() if not self._is_plain(subterm))
        return [(None if self.is_grouped(subterm) else row, subterm) for row, subterm in others]

    def only(self, terms: Collection[Term]) -> Design:
        """The columns of these terms, coded as they are here."""
        subterms = tuple(subterm for subterm in self.subterms if subterm.term in terms)
        used = {name for term in terms for name in term}
        levels = {name: each for name, each in self.levels.items() if name in used}
        design = Design(tuple(term for term in self.terms if term in terms), levels, subterms)
        return design.with_bars(self) if self.absorbed or self.endogenous else design

    def with_bars(self, other: Design) -> Design:
        """These columns beside another's absorbed factors, for an intercept, and instruments."""
        own = self.only(set(self.terms) - {()}) if other.absorbed and () in self.terms else self
        endogenous = tuple(term for term in other.endogenous if term in own.terms)
        instruments = other.instruments if endogenous else None
        names = [name for term in own.terms + other.absorbed for name in term]
        levels = {n: each for n, each in (other.levels | own.levels).items() if n in names}
        levels |= {} if instruments is None else instruments.levels
        bars = {"absorbed": other.absorbed, "endogenous": endogenous, "instruments": instruments}
        return replace(own, levels=levels, **bars)  # type: ignore[arg-type]

    def without(self, **parts: Any) -> Design:
        """With absorbed=() or instruments=None, and without the levels that only those had."""
        return self.with_bars(replace(self, **parts))

    def grouped_by(
        self, groupings: Iterable[Term], levels: Mapping[str, tuple[Any, ...]]
    ) -> Design:
        """This design beside the cells of these sets of factors, which have these levels."""
        groupings = tuple(groupings)
        needed = {name: levels[name] for grouping in groupings for name in grouping}
        return replace(self, levels=self.levels | needed, groupings=groupings)

    def factors_in(self, term: Term) -> Term:
        return tuple(sorted(name for name in term if name in self.levels))

    def checked(self) -> Design:
        """This design, unless it is too wide to lay out."""
        for limit, kind, size in (
            (MAX_COLUMNS, "columns", lambda subterm: subterm.width),
            (MAX_DENSE_COLUMNS, "columns besides dummies", self._held),
        ):
            total = sum(map(size, self.subterms))
            if total > limit:
                raise DataError(
                    f"The design would have {total:,} {kind}, and the limit is {limit:,}. The "
                    f"widest term is {term_name(max(self.subterms, key=size).term)}: remove it, or "
                    "merge its levels."
                )
        return self

    def _held(self, subterm: Subterm) -> int:
        return subterm.width // self.cells(subterm) if self.is_grouped(subterm) else subterm.width

    @cached_property
    def layout(self) -> Layout:
        dense: list[int] = []
        groups, indicator, start = [], [], 0
        for subterm in self.subterms:
            places = range(start, start := start + subterm.width)
            indicator.append(all(map(self.is_dummies, subterm.codings)))
            if not self.is_grouped(subterm):
                dense += places
                continue
            # With the dummies' axes last, each row of the grid is one group.
            backwards = subterm.codings[::-1]
            axes = sorted(range(len(backwards)), key=lambda axis: self.is_dummies(backwards[axis]))
            grid = (
                np.arange(places.start, start).reshape([c.width for c in backwards]).transpose(axes)
            )
            groups += list(grid.reshape(-1, self.cells(subterm)))
        dummies = np.array(indicator, bool).repeat([each.width for each in self.subterms])
        held = np.array(dense, np.intp), tuple(groups), dummies
        layout = Layout(start, *held, () in self.terms, precedence=self._precedence())
        if self.random:
            layout = replace(layout, random=tuple(each.grouping for each in self.random))
        if self.absorbed:
            shapes = (tuple(len(self.levels[name]) for name in term) for term in self.absorbed)
            layout = replace(layout, absorbed=tuple(shapes))
        if self.instruments is not None:
            endogenous = np.sort([at for term in self.endogenous for at in self.spans[term]])
            layout = replace(
                layout, endogenous=endogenous.astype(np.intp), instruments=self.instruments.layout
            )
        return layout

    def _precedence(self) -> Ints | None:
        """Among terms of the same numeric variables, the widest come first, after their margins.

        A factor that is constant within units then loses its coefficient, and no unit does.
        """
        if len(self.levels) < 2:
            return None
        written, order = list(dict.fromkeys(subterm.term for subterm in self.subterms)), []
        for _, alike in groupby(written, lambda term: frozenset(term) - self.levels.keys()):
            terms = list(alike)
            by_variables = {frozenset(term): term for term in terms}
            sorter, ready = TopologicalSorter[Term](), list[tuple[float, int, Term]]()
            for term in terms:
                sorter.add(term, *(by_variables[m] for m in _margins(term) if m in by_variables))
            sorter.prepare()
            while sorter.is_active():
                for term in sorter.get_ready():
                    heappush(ready, (-self._claim(term, by_variables), terms.index(term), term))
                order.append(heappop(ready)[-1])
                sorter.done(order[-1])
        return None if order == written else np.concatenate([self.spans[term] for term in order])

    def _claim(self, term: Term, terms: Collection[frozenset[str]]) -> float:
        """The term's width. An experiment's interaction yields to blocks, as it does in R."""
        width, variables = len(self.spans[term]), frozenset(term)
        factors = variables & self.levels.keys()
        crossed = len(factors) > 1 and all(variables - {name} in terms for name in factors)
        return min(width, 1.5) if crossed and width < MANY_COLUMNS else width

    @cached_property
    def spans(self) -> dict[Term, Ints]:
        """The columns of each term, in the written order of the terms."""
        bounds, start = dict.fromkeys(self.terms, (0, 0)), 0
        for subterm in self.subterms:
            first, last = bounds[subterm.term]
            bounds[subterm.term] = (first if last > first else start, start + subterm.width)
            start += subterm.width
        return {term: np.arange(*bound) for term, bound in bounds.items()}

    @cached_property
    def names(self) -> pd.Index:
        names: list[str] = []
        for subterm in self.subterms:
            labels = self._labels(subterm.codings[0]) if subterm.codings else ["Intercept"]
            for coding in subterm.codings[1:]:
                labels = [f"{left}:{right}" for right in self._labels(coding) for left in labels]
            names += labels
        return pd.Index(names)

    def _labels(self, coding: Coding) -> list[str]:
        name = coding.variable
        if coding.suffixes is not None:
            return [name + suffix for suffix in coding.suffixes]
        if name not in self.levels:
            return [f"{name}[{i}]" for i in range(coding.width)] if coding.width > 1 else [name]
        levels, prefix = list(self.levels[name]), f"{name}["
        if coding.reference is not None:
            del levels[coding.reference]
            prefix += "T."
        plain = set(map(type, levels)) <= {int, str}  # A call for each of a million levels is slow.
        return [f"{prefix}{level}]" for level in (levels if plain else map(spelled, levels))]

    @cached_property
    def numbering(self) -> dict[str, dict[Any, int]]:
        """For each factor, the number of each level."""
        return {
            name: dict(zip(each, range(len(each)), strict=True))
            for name, each in self.levels.items()
        }


def _margins(term: Term) -> Iterator[frozenset[str]]:
    """The variables of each term that this one contains."""
    return (frozenset(some) for size in range(len(term)) for some in combinations(term, size))


def spelled(level: Any) -> str:
    if isinstance(level, bytes):
        return level.decode(errors="backslashreplace")
    return level if isinstance(level, str) else repr(level)


def term_name(term: Term) -> str:
    return ":".join(term) or "Intercept"
