"""How the rows fall into the cells of a design's factors: singletons, and nesting in clusters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod

import numpy as np

from formulareg.formula.parse import Term
from formulareg.inference.fit import Fit
from formulareg.inference.scores import cluster_keys
from formulareg.numerics.arrays import Bools, Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.factorisation import factorise


class Cells:
    """A singleton is a row that has a level of a term to itself, once other singletons are gone.

    All else that this tells is of the other rows. It takes a pass, and one more for each round
    of singletons.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, design = fit, fit.design
        self.groupings = tuple(filter(None, dict.fromkeys(map(design.factors_in, design.terms))))
        self.rows = fit.rows_under(design.only(()).grouped_by(self.groupings, design.levels))
        sizes = [prod(len(design.levels[name]) for name in each) for each in self.groupings]
        self.lone = [np.zeros(size, dtype=bool) for size in sizes]
        self.nobs, self.nested = fit.rows.nobs, set[Term]()
        fitted_exactly = self._fitted_exactly()
        while self.groupings:
            counts = self.rows.reduce(partial(_count, self.lone), _merge)
            by_grouping = dict(zip(self.groupings, counts, strict=True))
            self.nobs = round(counts[0].rows.sum())
            self.nested = {grouping for grouping, count in by_grouping.items() if count.is_nested}
            found = [(count.rows == 1) & (g in fitted_exactly) for g, count in by_grouping.items()]
            if not any(each.any() for each in found):
                break
            self.lone = list(map(np.logical_or, self.lone, found))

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

        def distinct(block: Block) -> list[list[np.ndarray]]:
            return [[np.unique(keys[_staying(lone, block)]) for keys in cluster_keys(block)]]

        ways = zip(*self.rows.total(distinct), strict=True)
        return [len(np.unique(np.concatenate(keys))) for keys in ways]

    @cached_property
    def unnested_rank(self) -> int:
        """The rank of the design without the factors whose levels each lie within one cluster."""
        fit, design, lone = self.fit, self.fit.design, self.lone
        if not self.nested:
            return fit.solution.span.rank - self.singletons
        terms = [term for term in design.terms if design.factors_in(term) not in self.nested]
        rest = fit.recoded(tuple(dict.fromkeys([()] * self.has_nested_levels + terms)))
        if not (rest.terms and (self.singletons or fit.solution.span.aliased.any())):
            return rest.layout.width
        rows = fit.rows_under(rest.grouped_by(self.groupings, design.levels))
        return factorise(
            rows.reweighted(lambda block: block.copies * _staying(lone, block))
        ).span.rank


@dataclass(frozen=True, eq=False)
class _Count:
    rows: Floats  # (cells,)
    lowest: np.ndarray  # (ways, cells) The least key of a cluster in the cell.
    highest: np.ndarray

    @property
    def is_nested(self) -> bool:
        return bool((self.lowest >= self.highest).all(axis=1).any())


def _staying(lone: list[Bools], block: Block) -> Bools:
    return ~np.logical_or.reduce(list(map(np.take, lone, block.cells)))


def _count(lone: list[Bools], blocks: Iterator[Block]) -> list[_Count]:
    counts, sifting = list[_Count](), any(each.any() for each in lone)
    for block in blocks:
        shapes = ((len(block.labels), len(each)) for each in lone)
        counts = counts or [
            _Count(np.zeros(s[1]), ~np.zeros(s, np.uint64), np.zeros(s, np.uint64)) for s in shapes
        ]
        block = block.take(_staying(lone, block).nonzero()[0]) if sifting else block
        for count, cells in zip(counts, block.cells, strict=True):
            np.add.at(count.rows, cells, block.copies)
            for lowest, highest, keys in zip(
                count.lowest, count.highest, block.labels, strict=True
            ):
                np.minimum.at(lowest, cells, keys)
                np.maximum.at(highest, cells, keys)
    return counts


def _merge(first: list[_Count], second: list[_Count]) -> list[_Count]:
    return [
        _Count(a.rows + b.rows, np.minimum(a.lowest, b.lowest), np.maximum(a.highest, b.highest))
        for a, b in zip(first, second, strict=True)
    ]
