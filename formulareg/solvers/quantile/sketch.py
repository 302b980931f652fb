"""The passes over all rows: one keeps those near a fit, and one finds those that crossed it."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block, concatenate
from formulareg.solvers.quantile.columns import Columns
from formulareg.solvers.quantile.programme import (
    check_loss,
    rounding,
    scatter,
)
from formulareg.solvers.quantile.simplex import Optimum

MERGE_FROM = 50_000  # Rows that may pile up before equal ones are merged.
CLEAR = 16  # A row has crossed a fit once it is this many times its rounding beyond it.


@dataclass(frozen=True, eq=False)
class Sketch:
    """Kept rows in working columns, and sums over all rows.

    `block.freq` counts the equal rows merged into each, and `block.labels` holds each row's
    importance and the weight that it stands for.
    """

    block: Block
    sums: Floats  # (2, r) Z'a for the scores a at the centre, and Z'w if the band is whole.

    def __add__(self, other: Sketch) -> Sketch:
        return Sketch(_merged([self.block, other.block]), self.sums + other.sums)


@dataclass(frozen=True, eq=False)
class Audit:
    """The rows that an optimum leaves on another side than the centre did, and its loss."""

    count: int
    crossed: Block | None  # None if there are too many to hold.
    loss: float

    def merge(self, other: Audit, most: int) -> Audit:
        crossed = None
        if self.crossed is not None and other.crossed is not None:
            crossed = concatenate([self.crossed, other.crossed])
            crossed = _merged([crossed]) if len(crossed) > most else crossed
            crossed = crossed if len(crossed) <= most else None
        return Audit(self.count + other.count, crossed, self.loss + other.loss)


@dataclass(frozen=True, eq=False)
class Plan:
    """Which rows a pass keeps. Chances grow with weight, leverage and nearness to the centre."""

    columns: Columns
    output: int
    q: float
    centre: Floats
    rate: float  # The chance of keeping a far row, for each unit of its weight.
    uneven: bool = True  # Whether leverage varies enough to be worth computing.
    near_rate: float = 0.0  # The same within reach of the centre; infinite to keep them all.
    reach: float = 0.0
    drift: Floats | None = None  # A row is also within reach if this change in the fit covers it.
    # Tied rows would all lie on the centre. A small function of each row's columns, with these
    # frequencies and this size, parts them so that most can be given a side like any other row.
    frequencies: Floats | None = None
    dither: float = 0.0

    def outputs(self, block: Block) -> Floats:
        """(m,) The dithered outputs."""
        if self.frequencies is None:
            return block.y[0]
        phase = _steady_dot(block, self.frequencies)
        return block.y[0] + self.dither * (np.abs(phase - np.rint(phase)) - 0.25)

    def residuals(self, block: Block) -> Floats:
        return self.outputs(block) - _steady_dot(block, self.centre)

    def scores(self, block: Block, residuals: Floats) -> Floats:
        return block.w * (self.q - (residuals <= 0))

    def sample(self, blocks: Iterable[Block]) -> Sketch:
        """The first pass, which has no centre and needs no sums."""

        def of_block(source: Block) -> Block:
            importance = self._importance(source)
            chances = self.rate * importance * source.w
            rows = _draw(chances, source.y[self.output])
            kept = self.columns.apply(self.output, source.take(rows))
            return _labelled(kept, importance[rows], chances[rows])

        return Sketch(_collect(map(of_block, blocks)), np.zeros((2, self.columns.rank)))

    def sketch(self, blocks: Iterable[Block]) -> Sketch:
        sums = np.zeros((2, self.columns.rank))

        def of_block(source: Block) -> Block:
            block = self.columns.apply(self.output, source)
            residuals, weights = self.residuals(block), block.w
            sums[0] += block.tdot(self.scores(block, residuals))
            if np.isinf(self.near_rate):
                sums[1] += block.tdot(weights)
            importance = self._importance(source)
            reach = self.reach * np.sqrt(importance) if self.uneven else self.reach
            if self.drift is not None:
                reach = np.maximum(reach, np.abs(block.dot(self.drift)))
            chances = np.where(np.abs(residuals) <= reach, self.near_rate + self.rate, self.rate)
            chances *= importance * weights
            rows = _draw(chances, residuals)
            return _labelled(block.take(rows), importance[rows], chances[rows])

        return Sketch(_collect(map(of_block, blocks)), sums)

    def _importance(self, source: Block) -> Floats:
        """(m,) Halfway between 1 and a row's leverage over the mean leverage."""
        if not self.uneven:
            return np.ones(len(source))
        probed = source.dot(self.columns.probes)
        return (1 + np.einsum("ij,ij->j", probed, probed)) / 2

    def audit(self, best: Optimum, most: int, blocks: Iterable[Block]) -> Audit:
        def of_block(source: Block) -> Audit:
            block = self.columns.apply(self.output, source)
            crossed, loss = self.check(best, block)
            kept = block.take(crossed.nonzero()[0])
            return Audit(len(kept), _labelled(kept, np.ones(len(kept)), 1.0), loss)

        return reduce(partial(Audit.merge, most=most), map(of_block, blocks))

    def check(self, best: Optimum, block: Block) -> tuple[Bools, float]:
        """Which rows clearly change sides between the centre and an end, and the check loss."""
        above, crossed = self.residuals(block) > 0, np.zeros(len(block), dtype=bool)
        for end in best.ends:
            after = block.y[0] - block.dot(end)
            rows = (above != (after > 0)).nonzero()[0]
            noise = rounding(block.take(rows).magnitudes(), end, best.level)
            crossed[rows] |= np.abs(after[rows]) > CLEAR * noise
        return crossed, check_loss(block, after, self.q)


def _steady_dot(block: Block, coef: Floats) -> Floats:
    """(m,) Z @ coef, rounded alike wherever a row stands, which BLAS does not promise.

    The centre passes through some rows, and each pass must put those on the same side of it.
    """
    total = np.zeros(len(block))
    if block.codes:
        total = block.dot(np.where(np.arange(len(coef)) < len(block.dense), 0.0, coef))
    term = np.empty(len(block))
    for column, factor in zip(block.dense, coef, strict=False):
        total += np.multiply(column, factor, out=term)
    return total


def _draw(chances: Floats, values: Floats) -> Ints:
    """Rows drawn with these chances. The values seed it, so a fit repeats wherever it runs."""
    seed = zlib.crc32(values[:: 1 + len(values) // 256].tobytes())
    return (np.random.default_rng(seed).random(len(values)) < chances).nonzero()[0]


def _labelled(kept: Block, importance: Floats, chances: Floats | float) -> Block:
    weights = kept.w
    labels = [importance, weights / np.minimum(chances, 1)]
    return replace(kept, weights=weights, freq=np.ones(len(kept)), labels=labels)


def _collect(blocks: Iterable[Block]) -> Block:
    """All the rows, merged often enough that copies never pile up."""
    kept: list[Block] = []
    waiting = 0
    for block in blocks:
        kept.append(block)
        waiting += len(block)
        if waiting > max(MERGE_FROM, len(kept[0])):
            kept, waiting = [_merged(kept)], 0
    return _merged(kept)


def _merged(blocks: list[Block]) -> Block:
    """The rows of all the blocks, with equal ones merged."""
    block = concatenate(blocks)
    if len(block) < 2:
        return block
    keys = block.dot(scatter(block.layout.width)) + np.pi * block.y[0]
    order = keys.argsort()
    if (np.diff(keys[order]) != 0).all():
        return block
    block = block.take(order)
    fresh: Bools = np.arange(len(block)) == 0
    for column in (*block.table, *block.codes, *block.values):
        if column is not None:
            fresh[1:] |= column[1:] != column[:-1]
    starts = fresh.nonzero()[0]
    assert block.freq is not None
    weights, freq, stands_for = np.add.reduceat(
        [block.w, block.freq, block.labels[1]], starts, axis=1
    )
    first = block.take(starts)
    return replace(first, weights=weights, freq=freq, labels=[first.labels[0], stands_for])
