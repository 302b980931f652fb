"""One pass that keeps the rows near a fit and a sample of the others, and sums up the rest."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from formulareg.numerics.arrays import Bools, Floats
from formulareg.numerics.blocks import Block, concatenate
from formulareg.solvers.quantile.columns import Columns
from formulareg.solvers.quantile.programme import scatter, weights_of

MERGE_FROM = 50_000  # Rows that may pile up before equal ones are merged.


@dataclass(frozen=True, eq=False)
class Sketch:
    """Kept rows in working columns, and sums over all rows.

    `block.freq` counts the equal rows merged into each, and `block.labels` holds each row's
    importance and the weight that it stands for.
    """

    block: Block
    sums: Floats  # (2, r) Z'a for the scores a at the centre, and Z'w.

    def __add__(self, other: Sketch) -> Sketch:
        return Sketch(_merged([self.block, other.block]), self.sums + other.sums)


@dataclass(frozen=True, eq=False)
class Plan:
    """Which rows a pass keeps. Chances grow with weight, leverage and nearness to the centre."""

    columns: Columns
    output: int
    q: float
    centre: Floats
    rate: float  # The chance of keeping a far row, for each unit of its weight.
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
        phase = block.dot(self.frequencies)
        return block.y[0] + self.dither * (np.abs(phase - np.rint(phase)) - 0.25)

    def residuals(self, block: Block) -> Floats:
        return self.outputs(block) - block.dot(self.centre)

    def scores(self, block: Block, residuals: Floats) -> Floats:
        scores = self.q - (residuals <= 0)
        return scores if block.weights is None else scores * block.weights

    def sketch(self, blocks: Iterable[Block]) -> Sketch:
        kept: list[Block] = []
        sums = np.zeros((2, self.columns.rank))
        waiting = 0
        for source in blocks:
            block = self.columns.apply(self.output, source)
            residuals = self.residuals(block)
            sums[0] += block.tdot(self.scores(block, residuals))
            sums[1] += block.tdot(weights_of(block))
            probed = source.dot(self.columns.probes)
            kept.append(
                self._sample(block, residuals, (1 + np.einsum("ij,ij->j", probed, probed)) / 2)
            )
            waiting += len(kept[-1])
            if waiting > max(MERGE_FROM, len(kept[0])):
                kept, waiting = [_merged(kept)], 0
        return Sketch(_merged(kept), sums)

    def _sample(self, block: Block, residuals: Floats, importance: Floats) -> Block:
        worth = importance if block.weights is None else importance * block.weights
        chances = self.rate * worth
        if self.near_rate:
            reach = self.reach * np.sqrt(importance)
            if self.drift is not None:
                reach = np.maximum(reach, np.abs(block.dot(self.drift)))
            near = (np.abs(residuals) <= reach).nonzero()[0]
            chances[near] += self.near_rate * worth[near]
        # Seeded by the rows themselves, so that a fit repeats wherever its passes run.
        seed = [zlib.crc32(residuals[:: 1 + len(block) // 256].tobytes()), len(block)]
        rows = (np.random.default_rng(seed).random(len(block)) < chances).nonzero()[0]
        kept = block.take(rows)
        weights = weights_of(kept)
        labels = [importance[rows], weights / np.minimum(chances[rows], 1)]
        return replace(kept, weights=weights, freq=np.ones(len(rows)), labels=labels)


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
        [weights_of(block), block.freq, block.labels[1]], starts, axis=1
    )
    first = block.take(starts)
    return replace(first, weights=weights, freq=freq, labels=[first.labels[0], stands_for])
