"""The rule that turns sorted distances into each neighbour's part in a prediction."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from formulareg.numerics.arrays import Floats, Ints

# Distances this close, relative to their size, are equal. It covers the sum over the columns, and
# data that lost a few digits to a subtraction before they came here.
SAME_DISTANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """The c nearest distinct points to each of m queries, nearest first."""

    queries: Ints  # (m,)
    points: Ints  # (c, m)
    distances: Floats  # (c, m)
    masses: Floats  # (s, c, m) Sums over each point's rows: their frequencies, then anything else.
    blur: Floats  # (m,) How far the rounding of the data can move a distance.

    @property
    def counts(self) -> Floats:
        return self.masses[0]

    def tied_range(self, k: int) -> tuple[Floats, Floats]:
        """(m,) The least and greatest distance that tie with that of the k-th row."""
        # A point holds a row or more, unless it is the one that a row was left out of.
        short = self.counts[:k].cumsum(axis=0) < k
        place = np.minimum(short.sum(axis=0), len(self.points) - 1)
        kth = self.distances[place, np.arange(len(self.queries))]
        slack = self.blur + SAME_DISTANCE * kth
        return kth - slack, kth + slack

    def select(self, chosen: Ints) -> Neighbourhood:
        """The same for some of the queries."""
        fields = vars(self).items()
        return Neighbourhood(**{name: array.take(chosen, axis=-1) for name, array in fields})

    def with_pool(self, low: Floats, pooled: Floats) -> Neighbourhood:
        """With the points from `low` outwards replaced by one, whose masses are `pooled` (m, s)."""
        nearer = self.distances < low
        masses = self.masses * nearer
        masses[:, nearer.sum(axis=0), np.arange(len(low))] = pooled.T
        return replace(self, masses=masses)

    def without_self(self) -> Neighbourhood:
        """With one row less at each query's own point, where the queries are the points."""
        masses = self.masses.copy()
        masses[0] -= self.points == self.queries
        return replace(self, masses=masses)

    def shares(self, k: int, weighting: str) -> Floats:
        """(c', m) How much each row counts, before its weight, at the c' ≤ c points that matter.

        A row nearer than the k-th counts in full, and those tied with it share the places left.
        """
        low, high = self.tied_range(k)
        within = self.distances <= high
        reach = np.count_nonzero(within.any(axis=1))
        distances, counts = self.distances[:reach], self.counts[:reach]
        within = within[:reach] & (counts > 0)
        nearer = within & (distances < low)
        tied = within ^ nearer
        places = k - (counts * nearer).sum(axis=0)
        shares = tied * (places / (counts * tied).sum(axis=0)) + nearer
        if weighting == "distance":
            # Relative to the nearest row, so that an exact match leaves the others nothing.
            apart = distances > self.blur
            nearest = np.where(within, distances * apart, np.inf).min(axis=0)
            shares *= np.divide(nearest, distances, out=np.ones(shares.shape), where=apart)
        return shares

    def totals(self, shares: Floats) -> Floats:
        """(s - 1, m) Σ share·mass, for each of the masses after the frequencies."""
        return np.einsum("scm,cm->sm", self.masses[1:, : len(shares)], shares)
