"""How the rows fall into the cells of a design's factors: singletons, and nesting in clusters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod

import numpy as np

from formulareg.design.columns import Design
from formulareg.formula.parse import Term
from formulareg.inference.absorbed import Absorbed
from formulareg.inference.fit import Fit
from formulareg.inference.scores import Nesting, cluster_keys
from formulareg.numerics.absorbing.crossing import sizes_of
from formulareg.numerics.absorbing.equations import Equations
from formulareg.numerics.absorbing.rank import Rank
from formulareg.numerics.arrays import Bools, Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.factorisation import factorise
from formulareg.numerics.rows import Rows
from formulareg.solvers import least_squares

FEW_ROWS = 64  # Of each block. They soon show that a factor crosses the clusters.


class Cells:
    """A singleton is a row that has a level of a term to itself, once other singletons are gone.

    All else that this tells is of the other rows. It takes a pass, and one more for each round
    of singletons.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, design, absorbed = fit, fit.design, fit.absorbed
        self.groupings = tuple(filter(None, dict.fromkeys(map(design.factors_in, design.terms))))
        self.rows = self._rows_under(design.only(()))
        sizes = [*sizes_of(self.rows)]
        sizes += [prod(len(design.levels[name]) for name in each) for each in self.groupings]
        self.lone = [np.zeros(size, dtype=bool) for size in sizes]
        self.nobs, self.counts = fit.rows.nobs, list[_Count]()
        exact, first = self._fitted_exactly(), len(design.absorbed)
        fitted_exactly = [True] * first + [grouping in exact for grouping in self.groupings]
        while sizes:
            self.counts = self.rows.reduce(partial(_count, self.lone), _merge)
            self.nobs = round(self.counts[0].rows.sum())
            found = [
                (c.rows == 1) & each for c, each in zip(self.counts, fitted_exactly, strict=True)
            ]
            if not any(each.any() for each in found):
                break
            if absorbed and not self.singletons:  # Their chains may be too long for a pass a round.
                found[:first] = absorbed.crossing.lone
            self.lone = list(map(np.logical_or, self.lone, found))
        pairs = zip(self.groupings, self.counts[first:], strict=True)
        self.nested = {grouping for grouping, count in pairs if count.nested.any()}

    def _rows_under(self, design: Design) -> Rows:
        fit = self.fit
        design = design.without(instruments=None).grouped_by(self.groupings, fit.design.levels)
        rows = fit.rows_under(design)
        return rows if fit.absorbed is None else fit.absorbed.numbered(rows)

    def absorbed_within(self, way: int) -> bool:
        """Whether every absorbed factor is nested in this way of clustering."""
        return all(count.nested[way] for count in self.counts[: len(self.fit.design.absorbed)])

    def nesting(self) -> Nesting | None:
        for factor, count in enumerate(self.counts[: len(self.fit.design.absorbed)]):
            if count.nested.tolist() == [True]:
                return Nesting(factor, count.rows.nonzero()[0], count.lowest[0])
        return None

    def _fitted_exactly(self) -> set[Term]:
        """The groupings that have a coefficient for each cell. A contrast matrix may have fewer."""
        design = self.fit.design
        codings = (coding for subterm in design.subterms for coding in subterm.codings)
        short = {
            p.variable for p in codings if p.width < len(design.levels.get(p.variable, ())) - 1
        }
        return {tuple(sorted(term)) for term in design.terms if short.isdisjoint(term)}

    @property
    def singletons(self) -> int:
        return self.fit.rows.nobs - self.nobs

    @property
    def has_nested_levels(self) -> bool:
        """Whether a term of factors alone is nested, so that the nested terms span a constant."""
        return any(tuple(sorted(term)) in self.nested for term in self.fit.design.terms)

    def cluster_counts(self) -> list[int]:
        """How many clusters there are, for each of the `cluster_keys`."""
        lone = self.lone
        if (nesting := self.nesting()) is not None:
            return [len(np.unique(nesting.keys[nesting.levels]))]

        def distinct(block: Block) -> list[list[np.ndarray]]:
            return [[np.unique(keys[_staying(lone, block)]) for keys in cluster_keys(block)]]

        ways = zip(*self.rows.total(distinct), strict=True)
        return [len(np.unique(np.concatenate(keys))) for keys in ways]

    @cached_property
    def unnested_rank(self) -> int:
        """The rank of the design without the factors whose levels each lie within one cluster."""
        fit, design, lone = self.fit, self.fit.design, self.lone
        if not any(count.nested.any() for count in self.counts):
            return fit.solution.rank - self.singletons
        terms = [term for term in design.terms if design.factors_in(term) not in self.nested]
        if fit.absorbed is not None:
            return self._rank_with_absorbed(fit.absorbed, tuple(terms))
        rest = fit.recoded(tuple(dict.fromkeys([()] * self.has_nested_levels + terms)))
        if not (rest.terms and (self.singletons or fit.solution.span.aliased.any())):
            return rest.layout.width
        rows = self._rows_under(rest)
        return factorise(rows.reweighted(lambda b: b.copies * _staying(lone, b))).span.rank

    def _rank_with_absorbed(self, absorbed: Absorbed, terms: tuple[Term, ...]) -> int:
        """Of these terms, a constant, and the absorbed factors that are not nested."""
        fit, lone, count = self.fit, self.lone, len(self.fit.design.absorbed)
        free = [at for at in range(count) if not self.counts[at].nested.any()]
        if not (self.nested or fit.solution.span.aliased.any() or any(map(np.any, lone[count:]))):
            if len(free) < 2:
                levels = np.count_nonzero(self.counts[free[0]].rows) if free else 1
                return fit.solution.span.rank + int(levels)
            crossing = absorbed.crossing.without(lone[:count]).only(free)
            return fit.solution.span.rank + Rank.of(Equations(crossing)).value

        def change(block: Block) -> Block:
            if not block.cells:  # The head of rows on a cluster has none.
                return block
            cells = [block.cells[at] for at in free] or [np.zeros(len(block), dtype=np.intp)]
            return replace(block, cells=cells, weights=block.copies * _staying(lone, block))

        rows = self._rows_under(fit.recoded(terms)).less_offset()
        shapes = tuple(rows.layout.absorbed[at] for at in free) or ((1,),)
        return least_squares.solve(rows.map(change, replace(rows.layout, absorbed=shapes)))[0].rank


@dataclass(frozen=True, eq=False)
class _Count:
    rows: Floats  # (cells,)
    lowest: np.ndarray  # (ways, cells) The least key of a cluster in the cell.
    highest: np.ndarray

    @property
    def nested(self) -> Bools:
        """(ways,)"""
        return np.asarray((self.lowest >= self.highest).all(axis=1))


def _staying(lone: list[Bools], block: Block) -> Bools:
    return ~np.logical_or.reduce(list(map(np.take, lone, block.cells)))


def _count(lone: list[Bools], blocks: Iterator[Block]) -> list[_Count]:
    counts, sifting = list[_Count](), any(each.any() for each in lone)
    crossing = set[int]()  # The groupings that are known not to be nested.
    for block in blocks:
        shapes = ((len(block.labels), len(each)) for each in lone)
        counts = counts or [
            _Count(np.zeros(s[1]), ~np.zeros(s, np.uint64), np.zeros(s, np.uint64)) for s in shapes
        ]
        block = block.take(_staying(lone, block).nonzero()[0]) if sifting else block
        for at, (count, cells) in enumerate(zip(counts, block.cells, strict=True)):
            np.add.at(count.rows, cells, 1.0 if block.freq is None else block.freq)
            if at in crossing:
                continue
            for lowest, highest, keys in zip(
                count.lowest, count.highest, block.labels, strict=True
            ):
                np.minimum.at(lowest, cells, keys)
                np.maximum.at(highest, cells, keys)
            some = cells[:FEW_ROWS]
            if (count.lowest[:, some] < count.highest[:, some]).any(axis=1).all():
                crossing.add(at)
    return counts


def _merge(first: list[_Count], second: list[_Count]) -> list[_Count]:
    return [
        _Count(a.rows + b.rows, np.minimum(a.lowest, b.lowest), np.maximum(a.highest, b.highest))
        for a, b in zip(first, second, strict=True)
    ]
