"""Scores, and their sums by cluster.

A row's score is w·r·x, taken in the solution's own well-conditioned coordinates: the r free
columns, and apart from them the L absorbed levels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from formulareg.errors import DataError
from formulareg.numerics.arrays import Floats, Matrix, scale_rows, sparse
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.rows import Rows

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Odd, so that a pair of keys makes a key of its own.


@dataclass
class Scores:
    free: Matrix  # (m, r)
    levels: Matrix | None  # (m, L)

    def __len__(self) -> int:
        return self.free.shape[0]

    def map(self, change: Callable[[Matrix], Matrix]) -> Scores:
        return Scores(change(self.free), None if self.levels is None else change(self.levels))

    def times(self, factors: Floats) -> Scores:
        return self.map(partial(scale_rows, factors=factors))


def stacked(scores: Sequence[Scores]) -> Scores:
    def stack(matrices: list[Matrix]) -> Matrix:
        if isinstance(matrices[0], np.ndarray):
            return np.concatenate(matrices)
        return sparse().vstack(matrices, format="csr")

    levels = None if scores[0].levels is None else stack([each.levels for each in scores])
    return Scores(stack([each.free for each in scores]), levels)


def cluster_keys(block: Block) -> list[np.ndarray]:
    """Each row's cluster in each way. Two ways have their intersection as a third."""
    keys = list(block.labels)
    return [*keys, keys[0] * _MIXER + keys[1]] if len(keys) == 2 else keys


def by_cluster(rows: Rows, inverse: Covariance, factors: Callable[[Block], Floats]) -> list[Scores]:
    """For each of the `cluster_keys`, the sums by cluster of each row of X times its factor."""

    def fold(blocks: Iterator[Block]) -> list[_ClusterSums]:
        sums: list[_ClusterSums] = []
        for block in blocks:
            keys, scores = cluster_keys(block), Scores(*inverse.coordinates(block))
            sums, scales = sums or [_ClusterSums() for _ in keys], factors(block)
            for each, way in zip(sums, keys, strict=True):
                each.append(*_sum_by_key(way, scores, scales))
        return sums

    sums = rows.reduce(fold, lambda a, b: list(map(_ClusterSums.merge, a, b)))
    scores = [each.total() for each in sums]
    if min(map(len, scores)) < 2:
        raise DataError("All the rows used are in one cluster. Cluster by a column that varies.")
    return scores


class _ClusterSums:
    """Scores summed by key. Sums wait in a pile until merging them is worth its cost."""

    def __init__(self) -> None:
        self.keys: list[np.ndarray] = []
        self.scores: list[Scores] = []
        self.waiting = self.merged = 0

    def merge(self, other: _ClusterSums) -> _ClusterSums:
        both = _ClusterSums()
        both.keys, both.scores = self.keys + other.keys, self.scores + other.scores
        both.total()
        return both

    def append(self, keys: np.ndarray, scores: Scores) -> None:
        self.keys.append(keys)
        self.scores.append(scores)
        self.waiting += len(keys)
        if self.waiting > max(self.merged, 100_000):
            self.total()

    def total(self) -> Scores:
        keys = np.concatenate(self.keys)
        keys, scores = _sum_by_key(keys, stacked(self.scores), np.ones(len(keys)))
        self.keys, self.scores, self.waiting, self.merged = [keys], [scores], 0, len(keys)
        return scores


def _sum_by_key(keys: np.ndarray, scores: Scores, factors: Floats) -> tuple[np.ndarray, Scores]:
    codes, distinct = pd.factorize(keys)
    members = (factors, codes, np.arange(len(keys) + 1))
    adder = sparse().csc_array(members, shape=(len(distinct), len(keys)))
    return distinct, scores.map(
        lambda each: (adder if isinstance(each, np.ndarray) else adder.tocsr()) @ each
    )
