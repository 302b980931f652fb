"""Scores, and their sums by cluster.

A row's score is w·r·x, taken in the solution's own well-conditioned coordinates: the r free
columns, and apart from them the L absorbed levels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulareg.errors import DataError
from formulareg.numerics.arrays import EPSILON, Floats, Ints, Matrix, numbered, scale_rows, sparse
from formulareg.numerics.blocks import BLOCK_CELLS, Block
from formulareg.numerics.covariance import Covariance, sandwich
from formulareg.numerics.rows import Rows

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Odd, so that a pair of keys makes a key of its own.


@dataclass
class Scores:
    free: Matrix  # (m, r)
    levels: Matrix | None  # (m, L)
    leverages: Floats | None = None  # (m,) Of clusters, from the columns alone, if they are known.

    def __len__(self) -> int:
        return self.free.shape[0]

    def map(self, change: Callable[[Matrix], Matrix]) -> Scores:
        return Scores(change(self.free), None if self.levels is None else change(self.levels))

    def times(self, factors: Floats) -> Scores:
        return self.map(partial(scale_rows, factors=factors))


@dataclass(frozen=True, eq=False)
class Meat:
    """The arguments of `sandwich`."""

    free: Floats
    levels: tuple[Matrix, Matrix, Matrix] | None = None
    lags: int = 0
    places: Ints | None = None

    def sandwich(
        self, inverse: Covariance, scale: float, rounding: float, unsupported: Floats | None
    ) -> Covariance:
        """A variance is zero below the rounding of its own scores, or of the residuals."""
        own = (np.abs(inverse.core) @ np.sqrt(np.abs(self.free.diagonal()))) ** 2
        floor = Covariance(inverse.lift, rounding * inverse.core + np.diag(4 * EPSILON * own))
        if (part := inverse.absorbed) is not None:
            floor = replace(floor, absorbed=replace(part, left=rounding * part.left))
        covariance = sandwich(inverse, self.free, self.levels, self.lags, self.places)
        return replace(covariance, scale=scale, rounding=floor, unsupported=unsupported)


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


class Nesting(NamedTuple):
    """An absorbed factor whose levels each lie within one cluster."""

    factor: int
    levels: Ints  # Those that have scores.
    keys: np.ndarray  # For every level, its cluster's.


def by_cluster(
    rows: Rows,
    inverse: Covariance,
    factors: Callable[[Block], Floats],
    nesting: Nesting | None = None,
) -> list[Scores]:
    """For each of the `cluster_keys`, the sums by cluster of each row of X times its factor.

    Levels are numbered, so summing by those of a `nesting` first spares hashing each row's key.
    """
    if nesting is None:
        scores = [each for _, each in by_key(rows, inverse, factors, cluster_keys)]
    else:
        sums = rows.reduce(partial(_by_level, inverse, factors, nesting), add).T[nesting.levels]
        sums = sum_by_key(nesting.keys[nesting.levels], Scores(sums, None))[1].free
        scores = [Scores(sums[:, :-1], None, sums[:, -1])]
    if min(map(len, scores)) < 2:
        raise DataError("All the rows used are in one cluster. Cluster by a column that varies.")
    return scores


def _by_level(
    inverse: Covariance,
    factors: Callable[[Block], Floats],
    nesting: Nesting,
    blocks: Iterator[Block],
) -> Floats:
    """(r + 1, levels) The scores, and last the leverages."""
    sums = np.zeros((len(inverse.core) + 1, len(nesting.keys)))
    for block in blocks:
        free, cells = block.times(inverse.lift).T, block.cells[nesting.factor]
        leverages = np.einsum("ij,ij->j", inverse.core @ free, free) * block.w
        for total, values in zip(sums, [*free * factors(block), leverages], strict=True):
            np.add.at(total, cells, values)
    return sums


def by_key(
    rows: Rows,
    inverse: Covariance,
    factors: Callable[[Block], Floats],
    keys_of: Callable[[Block], list[Any]],
) -> list[tuple[np.ndarray, Scores]]:
    """For each kind of key, the distinct ones and their sums."""

    def fold(blocks: Iterator[Block]) -> list[_ClusterSums]:
        sums: list[_ClusterSums] = []
        for block in blocks:
            keys, scores = keys_of(block), Scores(*inverse.coordinates(block)).times(factors(block))
            sums = sums or [_ClusterSums() for _ in keys]
            for each, way in zip(sums, keys, strict=True):
                each.append(way, scores)
        return sums

    sums = rows.reduce(fold, lambda a, b: list(map(_ClusterSums.merge, a, b)))
    totals = [each.total() for each in sums]
    return [(each.keys[0], total) for each, total in zip(sums, totals, strict=True)]


class _ClusterSums:
    """Scores summed by key. They wait in a pile until merging them is worth its cost."""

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
        if self.waiting > max(2 * self.merged, BLOCK_CELLS // (scores.free.shape[1] + 1)):
            self.total()

    def total(self) -> Scores:
        keys, scores = sum_by_key(np.concatenate(self.keys), stacked(self.scores))
        self.keys, self.scores, self.waiting, self.merged = [keys], [scores], 0, len(keys)
        return scores


def sum_by_key(keys: np.ndarray, scores: Scores) -> tuple[np.ndarray, Scores]:
    """The distinct keys, in no set order, and the sums of their rows."""
    codes, distinct = _numbered(keys)

    def summed(rows: Matrix) -> Matrix:
        if not isinstance(rows, np.ndarray):
            members = (np.ones(len(keys)), codes, np.arange(len(keys) + 1))
            return sparse().csc_array(members, shape=(len(distinct), len(keys))).tocsr() @ rows
        sums = np.zeros((rows.shape[1], len(distinct)))
        for total, column in zip(sums, rows.T, strict=True):
            np.add.at(total, codes, column)
        return sums.T

    return distinct, scores.map(summed)


def _numbered(keys: np.ndarray) -> tuple[Ints, np.ndarray]:
    low = keys.min()
    if keys.dtype.kind == "f" or (span := int(keys.max()) - int(low)) > 4 * len(keys):
        return pd.factorize(keys)
    codes, present = numbered((keys - low).view(np.intp), span + 1)
    return codes, present.astype(keys.dtype) + low
