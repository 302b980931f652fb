"""The held-out error of many values of k at once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from formulareg.errors import DataError
from formulareg.numerics.arrays import EPSILON, Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import Family
from formulareg.numerics.folds import KeyFolds, PooledLoss, TimeFolds
from formulareg.numerics.rows import BlockRows
from formulareg.solvers.knn.distinct import Distinct
from formulareg.solvers.knn.neighbourhood import Neighbourhood
from formulareg.solvers.knn.training import Averager, Training

CANDIDATES = np.array([*range(1, 31), 35, 40, 50, 60, 80, 100])
SAME_ERROR = 1e-10  # Errors this close differ only by the order in which rows were added.


@dataclass(frozen=True, eq=False)
class KnnPath:
    k: Ints
    mse: Floats  # Σwr² / Σw for the held-out residuals r, or their mean deviance.
    se: Floats  # The standard error of that mean.

    def best(self, y: Floats) -> int:
        """The smallest k whose error in predicting y is least, to within rounding."""
        noise = (16 * EPSILON * np.abs(y).max()) ** 2
        return int(self.k[np.argmax(self.mse <= self.mse.min() * (1 + SAME_ERROR) + noise)])


def trace_paths(training: Training, outputs: Floats, family: Family) -> list[KnnPath]:
    """A path for each of the outputs (t, n), leaving out one row at a time."""
    nobs, index = training.nobs, training.index
    if nobs < 2:
        raise DataError("k='cv' leaves a row out, so it needs at least 2 rows. Use k=1.")
    candidates = np.unique(np.minimum(CANDIDATES, nobs - 1))
    averager = Averager(training, outputs, family)
    shares = training.row_weights / training.row_weights.sum()

    def errors(near: Neighbourhood) -> PooledLoss:
        rows, owners = index.distinct.rows_of(near.queries)
        near, y = near.without_self(), outputs.take(rows, axis=1)
        weights = shares[rows], None if training.freq is None else training.freq[rows]
        means = (averager.mean_of_others(near, k, rows, owners) for k in candidates)
        return PooledLoss.stacked([PooledLoss.of(family.deviance(y, m), *weights) for m in means])

    batches = index.search(index.distinct.points, int(candidates[-1]) + 1, averager.masses, errors)
    return _paths(candidates, reduce(add, batches))


def trace_paths_by_fold(
    training: Training, block: Block, in_time: TimeFolds | None, family: Family
) -> list[KnnPath]:
    """The same for the outputs of the training block, forward in time or on whole clusters."""
    folds = in_time(block) if in_time else KeyFolds.of_clusters(BlockRows(block))(block.labels[0])
    sizes, before = np.bincount(folds, block.freq), np.less if in_time else np.not_equal
    candidates = np.unique(
        np.minimum(CANDIDATES, round(sizes.sum() - (sizes[-1] if in_time else sizes.max())))
    )

    def errors(fold: int) -> tuple[Floats, float]:
        """(t, candidates) The fold's mean loss, and its weight."""
        rest, held = (
            block.take(np.flatnonzero(rows)) for rows in (before(folds, fold), folds == fold)
        )
        part, weights = Training.of(rest, training.options), training.row_weights[folds == fold]
        averager, queries = Averager(part, rest.y, family), Distinct.among(part.space.locate(held))
        ks = np.minimum(candidates, part.nobs)  # The earliest rows may be fewer than k.

        def sums(near: Neighbourhood) -> Floats:
            rows, owners = queries.rows_of(near.queries)
            y, means = held.y[:, rows], (averager.mean(near, k)[:, owners] for k in ks)
            return np.transpose([family.deviance(y, each) @ weights[rows] for each in means])

        batches = part.index.search(queries.points, int(ks[-1]), averager.masses, sums)
        return np.sum(batches, axis=0) / weights.sum(), weights.sum()

    losses, weights = zip(*map(errors, np.unique(folds)[bool(in_time) :]), strict=True)
    pooled = PooledLoss.of(np.stack(losses, axis=-1), np.array(weights) / sum(weights))
    return _paths(candidates, pooled)


def _paths(candidates: Ints, pooled: PooledLoss) -> list[KnnPath]:
    return [
        KnnPath(candidates, *each) for each in zip(pooled.mean, pooled.standard_error, strict=True)
    ]
