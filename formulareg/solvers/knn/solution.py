"""Fitting k nearest neighbours, and everything that can be asked of the fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulareg.errors import DataError
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import GAUSSIAN, Family
from formulareg.numerics.folds import TimeFolds
from formulareg.numerics.rows import Rows
from formulareg.solvers.knn.distinct import Distinct
from formulareg.solvers.knn.neighbourhood import Neighbourhood
from formulareg.solvers.knn.options import KnnOptions
from formulareg.solvers.knn.selection import (
    CANDIDATES,
    KnnPath,
    trace_paths,
    trace_paths_by_fold,
)
from formulareg.solvers.knn.training import Averager, PlainData, Training
from formulareg.solvers.solution import Solution

MOST_LISTED = 20_000_000  # Neighbours in one listing, which then takes 640 MB.

Listing = tuple[Ints, Ints, Floats, Floats]


@dataclass(frozen=True, eq=False, kw_only=True)
class KnnSolution(PlainData, Solution):
    """The fit for one output. Every field is plain data, so that it can be saved."""

    training: Training
    y: Floats  # (n,)
    k: int
    path: KnnPath | None = None  # How k was chosen, if it was.
    block_rows = 1_000_000  # Queries near each other share their way through the index.

    def fitted(self, block: Block) -> Floats:
        """(m,) The mean over each row's neighbours, or NaN where the row is not finite."""
        usable, queries = self._queries(block)
        averager, means = self._averager, np.empty(len(queries))

        def record(near: Neighbourhood) -> None:
            means[near.queries] = averager.mean(near, self.k)[0]

        self.training.index.search(queries.points, self.k, averager.masses, record)
        predictions = np.full(len(block), np.nan)
        predictions[usable] = means[queries.point_of_row]
        return block.plus_offset(predictions)

    def fitted_values(self) -> Floats:
        """(n,) The prediction for each training row, which is its own neighbour."""
        return self._training_predictions[0].copy()

    def loo_predictions(self) -> Floats:
        """(n,) The same with one copy of the row left out. NaN if that leaves fewer than k rows."""
        return self._training_predictions[1].copy()

    def neighbors(self, block: Block) -> Listing:
        """Query position, training row position, distance and weight, for every neighbour.

        They are in order of query, then distance, then row. A query's weights sum to 1.
        Rows tied with the k-th are all listed.
        """
        usable, queries = self._queries(block)
        training, index = self.training, self.training.index
        sizes: list[int] = []

        def list_rows(near: Neighbourhood) -> Listing:
            shares = near.shares(self.k, training.options.weighting)
            shares /= near.totals(shares)[0]
            pairs = np.nonzero((near.distances <= near.tied_range(self.k)[1])[: len(shares)])
            points, askers = near.points[pairs], near.queries[pairs[1]]
            sizes.append(int(index.distinct.count_rows(points) @ queries.count_rows(askers)))
            if sum(sizes) > MOST_LISTED:
                raise DataError(
                    f"Counting ties, these {len(block):,} rows have more than {MOST_LISTED:,} "
                    "neighbours in all, too many to list. Ask about fewer rows at a time. "
                    "Predictions have no such limit."
                )
            asking, pair = queries.rows_of(askers)
            rows, asker = index.distinct.rows_of(points[pair])
            pair = pair[asker]
            weights = shares[pairs][pair] * training.row_weights[rows]
            return usable[asking][asker], rows, near.distances[pairs][pair], weights

        masses = self._averager.masses
        batches = index.search(queries.points, self.k, masses, list_rows, pooling=False)
        batches.append((usable[:0], usable[:0], np.empty(0), np.empty(0)))  # There may be none.
        asking, rows, distances, weights = map(np.concatenate, zip(*batches, strict=True))
        order = np.lexsort((rows, distances, asking))
        return asking[order], rows[order], distances[order], weights[order]

    def _queries(self, block: Block) -> tuple[Ints, Distinct]:
        """The positions of the block's finite rows, and the distinct points among them."""
        points = self.training.space.locate(block)
        usable = np.flatnonzero(np.isfinite(points).all(axis=0))
        return usable, Distinct.among(points if len(usable) == len(block) else points[:, usable])

    @cached_property
    def _averager(self) -> Averager:
        return Averager(self.training, self.y[None], self.family)

    @cached_property
    def _training_predictions(self) -> Floats:
        """(2, n) The fitted and the leave-one-out values, from one search."""
        index, averager, k = self.training.index, self._averager, self.k
        can_leave_out = k < self.training.nobs
        predictions = np.full((2, len(self.y)), np.nan)

        def record(near: Neighbourhood) -> None:
            rows, owners = index.distinct.rows_of(near.queries)
            predictions[0, rows] = averager.mean(near, k)[0, owners]
            if can_leave_out:
                predictions[1:, rows] = averager.mean_of_others(
                    near.without_self(), k, rows, owners
                )

        index.search(index.distinct.points, k + can_leave_out, averager.masses, record)
        return predictions


def solve(
    rows: Rows, options: KnnOptions | None = None, family: Family = GAUSSIAN
) -> list[KnnSolution]:
    """Keep the rows as points, for each output. Only choosing k needs a search."""
    options = options or KnnOptions()
    if rows.layout.offset and not family.is_linear:
        raise DataError(
            "A share of neighbours has no link, so it takes no offset. Remove that term."
        )
    if isinstance(options.k, int) and options.k > rows.nobs:
        raise DataError(
            f"k={options.k:,} is more than the number of usable rows, {rows.nobs:,}. "
            "Choose a smaller k."
        )
    block = rows.take(slice(None))
    training, outputs = Training.of(block, options), block.y.copy()
    if isinstance(options.k, int):
        return [KnnSolution(family=family, training=training, y=y, k=options.k) for y in outputs]
    if (in_time := TimeFolds.of(rows)) or block.labels:
        paths = trace_paths_by_fold(training, block, in_time, family)
        error = "error on later rows" if in_time else "error on held-out clusters"
    else:
        paths, error = trace_paths(training, outputs, family), "leave-one-out error"
    return [
        _chosen(training, y, path, error, family) for y, path in zip(outputs, paths, strict=True)
    ]


def _chosen(
    training: Training, y: Floats, path: KnnPath, error: str, family: Family
) -> KnnSolution:
    k = path.best(y)
    notes = [
        f"k = {k} has the least {error} of {len(path.k)} values from 1 to "
        f"{path.k[-1]}, so that error is slightly optimistic."
    ]
    if k == CANDIDATES[-1] < training.nobs - 1:
        notes.append("It is the largest value tried: a larger k may do better.")
    return KnnSolution(family=family, training=training, y=y, k=k, path=path, notes=tuple(notes))
