"""The one pass over the rows: the weighted cross-products of Z, X and y, which merge by addition.

As in least squares, the columns of X are the well-conditioned ones of a `Basis`. Random slopes are
shifted too, where their groups have an intercept to make up for it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, combinations, permutations

import numpy as np

from formulareg.numerics.arrays import Floats, Ints, Matrix
from formulareg.numerics.blocks import Block, Grouping
from formulareg.numerics.gram import Basis, Gram, PairSums, cross_products


def shifts_for(head: Block) -> tuple[Floats, ...]:
    """For each grouping, what to take from each of its columns: about its mean, or nothing."""
    return tuple(
        np.zeros(each.width)
        if each.intercept is None
        else columns.mean(axis=1) * (np.arange(each.width) != each.intercept)
        for each, (_, columns) in zip(head.layout.random, head.random, strict=True)
    )


def starts_of(groupings: Iterable[Grouping]) -> list[int]:
    """Where each grouping's effects begin among all of them, and then their number."""
    return [0, *accumulate(each.size for each in groupings)]


@dataclass(eq=False)
class GroupSums:
    """Z'WZ, and Z'W times the rest. Each list has an entry for each grouping."""

    own: list[Floats]  # (k, k, G) Filled on and above the diagonal.
    dense: list[Floats]  # (rows of `Basis.apply`, k, G)
    # (q, q + p) With the effects of later groupings, and the columns held as codes. None if none.
    pairs: Matrix | None
    # For two groupings, (2, G): over each group of the first, the largest of ± the second's cell.
    extremes: dict[tuple[int, int], Ints]

    def __add__(self, other: GroupSums) -> GroupSums:
        return GroupSums(
            [a + b for a, b in zip(self.own, other.own, strict=True)],
            [a + b for a, b in zip(self.dense, other.dense, strict=True)],
            None if self.pairs is None else self.pairs + other.pairs,
            {pair: np.maximum(each, other.extremes[pair]) for pair, each in self.extremes.items()},
        )

    def nested(self, inner: int, outer: int) -> bool:
        """Whether each group of `inner` lies within one of `outer`."""
        return bool((self.extremes[inner, outer].sum(axis=0) <= 0).all())


@dataclass(eq=False, kw_only=True)
class MixedGram(Gram):
    groups: GroupSums
    nobs: float
    log_weights: float  # Σ log w over the observations.

    def __add__(self, other: Gram) -> MixedGram:
        assert isinstance(other, MixedGram)
        return MixedGram(
            **vars(super().__add__(other)),
            groups=self.groups + other.groups,
            nobs=self.nobs + other.nobs,
            log_weights=self.log_weights + other.log_weights,
        )


def mixed_products(shifts: tuple[Floats, ...], basis: Basis, blocks: Iterable[Block]) -> MixedGram:
    """Fold blocks into the Gram of X and y, with the groups' sums beside it."""
    layout, groupings = basis.layout, basis.layout.random
    held, starts = len(basis.shift) + len(basis.replaced), starts_of(groupings)
    sums = GroupSums(
        [np.zeros((each.width, each.width, each.levels)) for each in groupings],
        [np.zeros((held, each.width, each.levels)) for each in groupings],
        None,
        {
            (inner, outer): np.full((2, groupings[inner].levels), -groupings[outer].levels)
            for inner, outer in permutations(range(len(groupings)), 2)
        },
    )
    has_pairs = len(groupings) > 1 or layout.groups
    pairs = PairSums(starts[-1], starts[-1] + layout.width) if has_pairs else None
    nobs = log_weights = 0.0

    def counted(block: Block) -> Block:
        nonlocal nobs, log_weights
        nobs += len(block) if block.freq is None else block.freq.sum()
        if block.weights is not None:
            log_weights += float(block.copies @ np.log(block.precisions))
        columns = shifted_columns(block, shifts)
        weighted = columns if block.weights is None else [z * block.weights for z in columns]
        _add_dense(sums, block, basis.apply(block), columns, weighted)
        if pairs is not None:
            for entries in _pair_entries(block, starts, columns, weighted):
                pairs.add(*entries)
        for (inner, outer), (highest, negated) in sums.extremes.items():
            np.maximum.at(highest, block.random[inner].groups, block.random[outer].groups)
            np.maximum.at(negated, block.random[inner].groups, -block.random[outer].groups)
        return block

    gram = cross_products(basis, map(counted, blocks))
    sums.pairs = None if pairs is None else pairs.total()
    return MixedGram(**vars(gram), groups=sums, nobs=nobs, log_weights=log_weights)


def shifted_columns(block: Block, shifts: Iterable[Floats]) -> list[Floats]:
    """For each grouping, (k, m)."""
    pairs = zip(block.random, shifts, strict=True)
    return [columns - shift[:, None] if shift.any() else columns for (_, columns), shift in pairs]


def _add_dense(
    sums: GroupSums, block: Block, table: Floats, columns: list[Floats], weighted: list[Floats]
) -> None:
    for at, (cells, _) in enumerate(block.random):
        for i, column in enumerate(weighted[at]):
            for j in range(i, len(weighted[at])):
                np.add.at(sums.own[at][i, j], cells, column * columns[at][j])
            for total, other in zip(sums.dense[at][:, i], table, strict=True):
                np.add.at(total, cells, column * other)


def _pair_entries(
    block: Block, starts: list[int], columns: list[Floats], weighted: list[Floats]
) -> Iterator[tuple[Ints, Ints, Floats]]:
    layout = block.layout
    places = [
        start + cells + each.levels * np.arange(each.width)[:, None]
        for start, (cells, _), each in zip(starts, block.random, layout.random, strict=False)
    ]
    for first, second in combinations(range(len(places)), 2):
        for rows, left in zip(places[first], weighted[first], strict=True):
            for others, right in zip(places[second], columns[second], strict=True):
                yield rows, others, left * right
    for positions, codes, values in zip(layout.groups, block.codes, block.values, strict=True):
        others = starts[-1] + positions.take(codes, mode="clip")
        right = (codes < len(positions)) * (1.0 if values is None else values)
        for rows, left in zip(np.concatenate(places), np.concatenate(weighted), strict=True):
            yield rows, others, left * right
