"""The leave-one-out error of many values of k, from one search."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulareg.errors import DataError
from formulareg.numerics.arrays import EPSILON, Floats, Ints
from formulareg.solvers.knn.neighbourhood import Neighbourhood
from formulareg.solvers.knn.training import Averager, Training

CANDIDATES = np.array([*range(1, 31), 35, 40, 50, 60, 80, 100])
SAME_ERROR = 1e-10  # Errors this close differ only by the order in which rows were added.


@dataclass(frozen=True, eq=False)
class KnnPath:
    k: Ints
    mse: Floats  # Σwr² / Σw for the leave-one-out residuals r.
    se: Floats  # The standard error of that mean.

    def best(self, y: Floats) -> int:
        """The smallest k whose error in predicting y is least, to within rounding."""
        noise = (16 * EPSILON * np.abs(y).max()) ** 2
        return int(self.k[np.argmax(self.mse <= self.mse.min() * (1 + SAME_ERROR) + noise)])


def trace_paths(training: Training, outputs: Floats) -> list[KnnPath]:
    """A path for each of the outputs (t, n)."""
    nobs, index = training.nobs, training.index
    if nobs < 2:
        raise DataError("k='cv' leaves a row out, so it needs at least 2 rows. Use k=1.")
    candidates = np.unique(np.minimum(CANDIDATES, nobs - 1))
    averager = Averager(training, outputs)
    weights = training.row_weights / training.row_weights.sum()
    square_weights = weights * training.precisions / training.row_weights.sum()

    def moments(near: Neighbourhood) -> Floats:
        """(3, t, candidates) Σwr², Σw²r² and Σw²r⁴ over copies of rows, for w that sums to 1."""
        rows, owners = index.distinct.rows_of(near.queries)
        near, sums = near.without_self(), np.empty((3, len(outputs), len(candidates)))
        w, ww, y = weights[rows], square_weights[rows], outputs.take(rows, axis=1)
        for at, k in enumerate(candidates):
            squares = (y - averager.mean_of_others(near, k, rows, owners)) ** 2
            terms = (w * squares, ww * squares, ww * squares**2)
            sums[:, :, at] = [term.sum(axis=1) for term in terms]
        return sums

    batches = index.search(index.distinct.points, int(candidates[-1]) + 1, averager.masses, moments)
    mse, second, fourth = np.sum(batches, axis=0)
    spread = fourth - 2 * mse * second + mse**2 * square_weights.sum()
    se = np.sqrt(np.maximum(spread, 0.0) * nobs / (nobs - 1))
    return [KnnPath(candidates, *figures) for figures in zip(mse, se, strict=True)]
