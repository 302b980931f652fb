"""Products with a block that keep about eight more digits than float64, at BLAS speed.

The block and the vectors are cut into slices with so few bits that products of the leading
slices, and their sums, are exact (the error-free splitting of Ozaki, Ogita, Oishi and Rump).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block

Pair = tuple[Floats, Floats]  # A number held as the unevaluated sum of two floats.

_ROUNDER = 1.5 * 2.0**52  # Adding and removing this rounds a smaller number to a whole one.


def two_sum(a: Floats, b: Floats) -> Pair:
    """a + b rounded, and the exact rounding error (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def add_pairs(a: Pair, b: Pair) -> Pair:
    high, error = two_sum(a[0], b[0])
    return high, error + a[1] + b[1]


def _ceiling(array: Floats) -> Floats:
    """A power of two above every magnitude along the last axis."""
    largest = np.maximum.reduce(np.abs(array), axis=-1, keepdims=True, initial=0.0)
    return np.ldexp(1.0, np.frexp(largest)[1])


def _round_to(array: Floats, rounder: Floats, out: Floats | None = None) -> Floats:
    rounded = np.add(array, rounder, out=out)
    rounded -= rounder
    return rounded


class SplitBlock:
    """A block's design as the sum of a short leading part and a small remainder."""

    def __init__(self, block: Block) -> None:
        layout = block.layout
        terms = max(len(block), len(layout.dense) + len(layout.groups))
        self.bits = (53 - terms.bit_length()) // 3  # For a vector's slice; the design gets twice.
        self.ceilings = np.ones(layout.width)
        highs: list[Any] = []
        lows: list[Any] = []
        held = [(layout.dense, block.dense), *zip(layout.groups, block.values, strict=True)]
        for columns, values in held:
            if values is None:
                highs.append(None)
                lows.append(np.zeros(len(block)))
                continue
            ceiling = _ceiling(values)
            self.ceilings[columns] = ceiling.ravel()
            highs.append(_round_to(values, ceiling * (_ROUNDER / 4**self.bits)))
            lows.append(values - highs[-1])
        self.high = Block(layout, highs[0], block.codes, highs[1:])
        self.low = Block(layout, lows[0], block.codes, lows[1:])

    def _slices(self, vectors: Floats) -> Floats:
        """(s, n) to (3, s, n): two short slices and what is left."""
        slices = np.empty((3, *vectors.shape))
        rounder = _ceiling(vectors) * (_ROUNDER / 2**self.bits)
        rest = vectors - _round_to(vectors, rounder, slices[0])
        np.subtract(rest, _round_to(rest, rounder / 2**self.bits, slices[1]), out=slices[2])
        return slices

    def dot(self, coef: Floats) -> Pair:
        """coef @ X.T for coef (s, p)."""
        slices = self._slices(coef * self.ceilings) / self.ceilings
        parts = self.high.dot(slices.reshape(3 * len(coef), -1)).reshape(3, len(coef), -1)
        high, error = two_sum(parts[0], parts[1])
        return high, error + parts[2] + self.low.dot(coef)

    def tdot(self, vectors: Pair) -> Pair:
        """vectors @ X for vectors (s, m) whose second part is far smaller than the first."""
        leading = vectors[0]
        slices = self._slices(leading)
        slices[2] += vectors[1]
        parts = self.high.tdot(slices.reshape(3 * len(leading), -1)).reshape(3, len(leading), -1)
        high, error = two_sum(parts[0], parts[1])
        return high, error + parts[2] + self.low.tdot(leading)
