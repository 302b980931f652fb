"""Rows built straight from arrays, for testing solvers without formulas."""

import functools

import numpy as np

from formulareg.numerics.blocks import Block, Layout
from formulareg.numerics.rows import BlockRows, Rows


def make_rows(x, y, *, factors=(), weights=None, freq=None, intercept=True, drop_first=True):
    """The design [1, dummies of each array of codes in `factors`, x] for x (n, k)."""
    x, y = np.asarray(x, float).reshape(len(y), -1), np.asarray(y, float).reshape(len(y), -1)
    groups, codes, at = [], [], int(intercept)
    for factor in factors:
        width = factor.max() + 1 - drop_first
        groups.append(np.arange(at, at + width))
        codes.append(((factor - drop_first) % (width + 1)).astype(np.intp))
        at += width
    width = at + x.shape[1]
    dense = np.r_[np.arange(int(intercept)), np.arange(at, width)]
    layout = Layout(width, dense, tuple(groups), np.arange(width) < at, intercept, y.shape[1])
    table = np.ascontiguousarray(np.vstack([np.ones((int(intercept), len(y))), x.T, y.T]))
    if freq is not None:
        freq = np.asarray(freq, float)
        weights = freq if weights is None else weights * freq
    return BlockRows(Block(layout, table, codes, [None] * len(codes), weights, freq))


class Streamed(Rows):
    """The same rows as partitions that allow no random access, counting the passes made."""

    in_memory = False

    def __init__(self, rows, partition_rows):
        self.rows, self.layout, self.passes = rows, rows.layout, 0
        self.parts = [BlockRows(part) for part in rows.block.pieces(partition_rows)]

    size = property(lambda self: self.rows.size)
    nobs = property(lambda self: self.rows.nobs)

    def take(self, rows):
        raise AssertionError("streamed rows have no random access")

    def head(self):
        return self.parts[0].head()

    def blocks(self):
        self.passes += 1
        return (block for part in self.parts for block in part.blocks())

    def reduce(self, fold, merge):
        self.passes += 1
        return functools.reduce(merge, (fold(part.blocks()) for part in self.parts))
