"""Which levels of the absorbed factors occur together, as a graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from formulareg.numerics.arrays import Bools, Floats, Ints, Matrix, sparse
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows

EDGES_A_LEVEL = 8  # About as many random edges as it takes to connect a well-mixed graph.
FEWEST_MERGED = 1_000_000  # Entries of streamed rows that are worth a sort to merge.


@dataclass(frozen=True, eq=False)
class Crossing:
    """n entries, each a row or the rows that share all their levels, of k factors."""

    sizes: tuple[int, ...]  # The number of levels of each factor. Some may have no rows.
    codes: Sequence[Ints]  # (k, n)
    weights: Floats | None = None  # All positive.
    copies: Floats | None = None
    _dense: dict[int, Floats] = field(default_factory=dict)  # A table with a factor's levels first.

    def __len__(self) -> int:
        return len(self.codes[0])

    @classmethod
    def of(cls, rows: Rows) -> Crossing:
        """One pass over rows whose cells are numbered."""
        sizes, merging = sizes_of(rows), not rows.in_memory

        def fold(blocks: Iterator[Block]) -> Entries:
            entries = Entries(sizes, merging)
            for block in blocks:
                entries.add(block)
            return entries

        return cls.joined(rows.reduce(fold, Entries.merge).parts)

    @classmethod
    def joined(cls, parts: Sequence[Crossing]) -> Crossing:
        def join(arrays: list[Floats | None]) -> Floats | None:
            if all(each is None for each in arrays):
                return None
            pairs = zip(parts, arrays, strict=True)
            return np.concatenate([np.ones(len(p)) if a is None else a for p, a in pairs])

        codes = [np.concatenate(each) for each in zip(*(p.codes for p in parts), strict=True)]
        weights, copies = join([p.weights for p in parts]), join([p.copies for p in parts])
        return cls(parts[0].sizes, codes, weights, copies)

    def take(self, entries: Ints) -> Crossing:
        weights, copies = (None if a is None else a[entries] for a in (self.weights, self.copies))
        return Crossing(self.sizes, [each[entries] for each in self.codes], weights, copies)

    def only(self, factors: Sequence[int]) -> Crossing:
        sizes, codes = tuple(self.sizes[f] for f in factors), [self.codes[f] for f in factors]
        return Crossing(sizes, codes, self.weights, self.copies)

    def merged(self) -> Crossing:
        """With one entry for each combination of levels."""
        numbers = np.zeros(len(self), dtype=np.intp)
        for size, codes in zip(self.sizes, self.codes, strict=True):
            _, first, numbers = np.unique(numbers * size + codes, True, True)
        weights, copies = (_sums(numbers, a, len(first)) for a in (self.weights, self.copies))
        return Crossing(self.sizes, [each[first] for each in self.codes], weights, copies)

    @cached_property
    def totals(self) -> list[Floats]:
        """The weight of each level. The margin of a table spares a pass over the entries."""
        return [
            _sums(codes, self.weights, size)
            if (table := self._dense.get(factor)) is None
            else table @ np.ones(table.shape[1])
            for factor, (codes, size) in enumerate(zip(self.codes, self.sizes, strict=True))
        ]

    @cached_property
    def counts(self) -> list[Floats]:
        """The rows of each level."""
        if self.weights is None and self.copies is None:
            return self.totals
        return [_sums(c, self.copies, n) for c, n in zip(self.codes, self.sizes, strict=True)]

    def table(self, first: int, second: int) -> Matrix:
        """The weight of each pair of levels. If it is sparse, repeated pairs are left unsummed."""
        shape, codes = (self.sizes[first], self.sizes[second]), self.codes
        if shape[0] * shape[1] <= max(2 * len(self), 10_000):
            cells = codes[second] * shape[0]
            cells += codes[first]
            table = _sums(cells, self.weights, shape[0] * shape[1]).reshape(shape, order="F")
            self._dense.update({first: table, second: table.T})
            return table
        weights = np.ones(len(self)) if self.weights is None else self.weights
        # Products wait for memory, so narrow indices speed them.
        places = codes[first].astype(np.int32), codes[second].astype(np.int32)
        return sparse().coo_array((weights, places), shape=shape)

    def components(self, first: int, second: int) -> tuple[Ints, Ints]:
        """For the levels of two factors, the number of the connected set that each is in.

        Each level of the first ties its levels of the second to one of them. A sample of those
        ties joins most sets, and leaves few that are worth a look.
        """
        from scipy.sparse.csgraph import connected_components

        anchors, right = np.zeros(self.sizes[first], dtype=np.intp), self.codes[second]
        anchors[self.codes[first]] = right
        left, count = self.codes[first], self.sizes[second]
        labels, ends, wanted = np.arange(count), (anchors, np.arange(count)), EDGES_A_LEVEL * count
        while len(left) and count > 1:
            some = np.random.default_rng(0).integers(len(left), size=wanted)
            some = some if wanted < len(left) else np.arange(len(left))
            edges = np.ones(len(some)), (ends[0][left[some]], ends[1][right[some]])
            count, joined = connected_components(sparse().coo_array(edges, (count, count)), False)
            labels, wanted = joined[labels].astype(np.intp), 2 * wanted
            if count > 1:
                ends = labels[anchors], labels
                apart = (ends[0].take(left) != labels.take(right)).nonzero()[0]
                left, right = left[apart], right[apart]
        return labels[anchors], labels

    @cached_property
    def lone(self) -> list[Bools]:
        """The levels that have one row, or come to once the rows of other such levels are gone."""
        left = [count.copy() for count in self.counts]
        lone = [count == 1 for count in left]
        if len(lone) == 1 or not any(each.any() for each in lone):
            return lone
        # Once a level is down to one entry, the sum of its entries' numbers is that entry.
        sums = [np.zeros(size, dtype=np.intp) for size in self.sizes]
        for total, codes in zip(sums, self.codes, strict=True):
            np.add.at(total, codes, np.arange(len(self)))
        found = [total[flags] for total, flags in zip(sums, lone, strict=True)]
        while len(leaving := np.unique(np.concatenate(found))):
            for factor, codes in enumerate(self.codes):
                levels = codes[leaving]
                np.subtract.at(left[factor], levels, 1.0)
                np.subtract.at(sums[factor], levels, leaving)
                levels = levels[left[factor][levels] == 1]
                lone[factor][levels], found[factor] = True, sums[factor][levels]
        return lone

    def without(self, lone: Sequence[Bools]) -> Crossing:
        """The entries that have none of these levels."""
        marks = [
            flags.take(codes) for flags, codes in zip(lone, self.codes, strict=True) if flags.any()
        ]
        return self.take((~np.logical_or.reduce(marks)).nonzero()[0]) if marks else self


class Entries:
    """The levels of blocks as they come. With `merging`, rows are not held one by one."""

    def __init__(self, sizes: tuple[int, ...], merging: bool) -> None:
        self.sizes, self.merging, self.parts = sizes, merging, list[Crossing]()

    def add(self, block: Block) -> None:
        weights = block.weights
        part = Crossing(self.sizes, block.cells[: len(self.sizes)], weights, block.freq)
        self._extend(
            [part if weights is None or weights.all() else part.take(weights.nonzero()[0])]
        )

    def merge(self, other: Entries) -> Entries:
        self._extend(other.parts)
        return self

    def _extend(self, parts: list[Crossing]) -> None:
        self.parts += parts
        if self.merging and self.parts:
            first, *others = map(len, self.parts)
            if sum(others) > max(first, FEWEST_MERGED):
                self.parts = [Crossing.joined(self.parts).merged()]


def sizes_of(rows: Rows) -> tuple[int, ...]:
    return tuple(size for (size,) in rows.layout.absorbed)


def _sums(codes: Ints, values: Floats | None, size: int) -> Floats:
    sums = np.zeros(size)
    np.add.at(sums, codes, 1.0 if values is None else values)  # bincount reads the codes twice.
    return sums
