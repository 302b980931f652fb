"""The training rows that all outputs share, and the means of outputs over neighbours."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import GAUSSIAN, Family
from formulareg.solvers.knn.index import Index
from formulareg.solvers.knn.neighbourhood import Neighbourhood
from formulareg.solvers.knn.options import KnnOptions
from formulareg.solvers.knn.space import Coordinates

DOMINANT = 0.75  # Only one row at a point can have more than this share of its weight.


class PlainData:
    """A dataclass that is pickled without what it has cached."""

    def __getstate__(self: Any) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class Training(PlainData):
    options: KnnOptions
    space: Coordinates
    points: Floats  # (D, n)
    weights: Floats | None  # Precision weight times frequency.
    freq: Floats | None

    @classmethod
    def of(cls, block: Block, options: KnnOptions) -> Training:
        space = Coordinates.learn(block, options.standardize)
        weights, freq = (None if a is None else a.copy() for a in (block.weights, block.freq))
        return cls(options, space, space.locate(block), weights, freq)

    @property
    def size(self) -> int:
        return self.points.shape[1]

    @property
    def nobs(self) -> int:
        return self.size if self.freq is None else round(self.freq.sum())

    @cached_property
    def index(self) -> Index:
        return Index(self.points, self.space, self.options.power)

    @cached_property
    def row_weights(self) -> Floats:
        """(n,) The weight of all the copies of each row."""
        return np.ones(self.size) if self.weights is None else self.weights

    @cached_property
    def precisions(self) -> Floats:
        """(n,) The weight of one copy of each row."""
        return self.row_weights if self.freq is None else self.row_weights / self.freq


class Averager:
    """Σ share·w·y / Σ share·w over neighbourhoods, for the outputs y (t, n)."""

    def __init__(self, training: Training, y: Floats, family: Family = GAUSSIAN) -> None:
        self.bounds = None if family.is_linear else family.bounds
        self.training, self.y, self.distinct = training, y, training.index.distinct
        weighted = y if training.weights is None else training.weights * y
        # (u, 2 + t) Σf, Σw and Σwy at each distinct point.
        self.masses = self.distinct.totals([training.freq, training.weights, *weighted])

    def mean(self, near: Neighbourhood, k: int) -> Floats:
        """(t, m) The prediction at each query."""
        totals = near.totals(near.shares(k, self.training.options.weighting))
        return self._ratios(totals)

    def mean_of_others(self, near: Neighbourhood, k: int, rows: Ints, owners: Ints) -> Floats:
        """(t, len(rows)) The prediction for each training row when one copy of it is left out.

        `near` is `without_self`, and row `rows[i]` is at the point `near.queries[owners[i]]`.
        """
        shares = near.shares(k, self.training.options.weighting)
        own = near.points[: len(shares)] == near.queries
        totals = near.totals(shares * ~own).take(owners, axis=1)
        totals += (shares * own).sum(axis=0)[owners] * self._companions.take(rows, axis=1)
        return self._ratios(totals)

    def _ratios(self, totals: Floats) -> Floats:
        """Rounding must not take a share past one."""
        means = totals[1:] / totals[0]
        return means if self.bounds is None else means.clip(*self.bounds)

    @cached_property
    def _companions(self) -> Floats:
        """(1 + t, n) Σw and Σwy over whatever else is at each row's point."""
        point, precisions = self.distinct.point_of_row, self.training.precisions
        terms = np.vstack([np.ones(len(point)), self.y])
        everything = self.masses.take(point, axis=0).T[1:]
        # Taking a dominant row from the total would leave the rest few digits, so add up the rest.
        dominant = precisions > DOMINANT * everything[0]
        rest = self.distinct.totals(list(terms * self.training.row_weights * ~dominant))
        return np.where(
            dominant, rest.take(point, axis=0).T, everything - terms * precisions
        ).copy()
