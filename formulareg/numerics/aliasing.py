"""What follows from dependent columns: which get no coefficient, and which rows no prediction."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from formulareg.numerics.arrays import Bools, Floats, Ints, Matrix, scale_rows, sparse
from formulareg.numerics.blocks import Block

# A row is off the span if it breaks a dependence by more than this share of its own terms.
OFF_SPAN = 1e-10
ROUNDING_SHARE = 1e-14  # What rounding leaves in a dependence for a column that is not in it.
LIGHT_ROW_ROUNDING = 1e-12  # What it may leave of a whole dependence, in the weighted norm.
NEGLIGIBLE_SHARE = 1e-9  # A column that adds less to a dependence takes no part in it.


@dataclass(frozen=True, eq=False)
class Dependences:
    """The d combinations of columns that vanish. Each has a 1 in its own aliased column."""

    aliased: Ints  # (d,)
    vectors: Matrix  # (p, d)
    norms: Floats  # (p,) Of the columns.

    def by_precedence(self, precedence: Ints | None) -> Dependences:
        """The same, with the last column of each as the aliased one.

        A factorisation takes the columns in an order of its own. Reducing its dependences to
        echelon form from the bottom gives the order of `precedence`, or else that of the columns.
        """
        order = np.arange(len(self.norms)) if precedence is None else precedence
        scale, places = np.where(self.norms > 0, self.norms, 1.0)[order], order.argsort()
        vectors = sparse().csr_array(self.vectors)
        ordered = vectors[order].tocsc()
        by_last: dict[int, tuple[Ints, Floats]] = {}
        for own, (start, stop) in zip(places[self.aliased], pairwise(ordered.indptr), strict=True):
            rows, values = _tidy(ordered.indices[start:stop], ordered.data[start:stop], scale, own)
            while int(rows[-1]) in by_last:
                other_rows, other_values = by_last[int(rows[-1])]
                both = np.concatenate([values, -values[-1] * other_values])
                rows, values = _tidy(np.concatenate([rows, other_rows]), both, scale, own)
            by_last[int(rows[-1])] = rows, values / values[-1]
        lasts = order[sorted(by_last)]
        mixture = sparse().csr_array(np.linalg.inv(vectors[lasts].toarray()))
        # In the aliased columns the product is the identity, where rounding would break a tie.
        others = np.where(np.isin(np.arange(len(self.norms)), lasts), 0.0, 1.0)
        own = sparse().eye_array(len(self.norms), format="csc")[:, lasts]
        return Dependences(lasts, scale_rows(vectors @ mixture, others) + own, self.norms)

    def involved(self, columns: Ints) -> Bools:
        """(p,) The columns that take part in the dependences of these aliased ones."""
        shares = abs(self.vectors) @ np.isin(self.aliased, columns) * self.norms
        return shares > 100 * NEGLIGIBLE_SHARE * self.norms[columns].max()

    def irreplaceable(self, columns: Ints, staying: Bools, count: int) -> Floats:
        """(count, c) Contrasts in these columns that no staying aliased one can take over."""
        vectors = sparse().csr_array(self.vectors)[columns][:, staying[self.aliased]].toarray()
        own = self.norms[self.aliased[staying[self.aliased]]]
        shares = vectors * self.norms[columns, None] / np.where(own > 0, own, 1.0)
        return np.linalg.eigh(shares @ shares.T)[1][:, :count].T * self.norms[columns]

    def cleared(self, coefficients: Matrix) -> Matrix:
        """(p, s) Coefficients that fit the same values, and are zero in the aliased columns."""
        staying = np.ones(coefficients.shape[0])
        staying[self.aliased] = 0
        return scale_rows(coefficients - self.vectors @ coefficients[self.aliased], staying)


@dataclass(frozen=True, eq=False)
class Span:
    """The rows whose prediction the training data determine."""

    aliased: Bools  # (p,)
    # (2, p) Random mixtures of the dependences, and of the columns that were all zero. A row
    # that breaks any dependence breaks the mixture, and two vectors stay small at any rank.
    probes: Floats | None = None
    dependences: Dependences | None = field(default=None, metadata={"saved": False})

    @classmethod
    def of(
        cls,
        aliased: Bools,
        dependences: Dependences | None,
        norms: Floats,
        total_weight: float,
        unevenness: float = 1.0,
    ) -> Span:
        """`unevenness` is the total weight over that of the lightest row."""
        if not aliased.any():
            return cls(aliased)
        generator = np.random.default_rng(0)
        probes = np.zeros((2, len(aliased)))
        probes[1] = (norms == 0) * generator.uniform(1, 2, len(norms))
        if dependences is not None:
            null = dependences.vectors
            sizes = np.sqrt(norms**2 @ (null * null))
            mixture = generator.uniform(1, 2, len(sizes)) / np.where(sizes > 0, sizes, np.inf)
            probes[0] = null @ mixture
            probes[0, np.abs(probes[0]) * norms < ROUNDING_SHARE] = 0
            # Scaled so that the terms of a typical training row are of size one.
            probes[0] /= np.linalg.norm(probes[0] * norms) / np.sqrt(total_weight) or 1.0
            # The dependences hold in the weighted norm, so a light row may break them by more.
            probes[0] /= max(1.0, LIGHT_ROW_ROUNDING * np.sqrt(unevenness) / OFF_SPAN)
        return cls(aliased, probes, dependences)

    @property
    def rank(self) -> int:
        return len(self.aliased) - int(np.count_nonzero(self.aliased))

    def excludes(self, block: Block, typical: float = 1.0) -> Bools:
        """(m,) Which rows are off the span. Pass typical=0 for contrasts, which have any scale."""
        if self.probes is None:
            return np.zeros(len(block), dtype=bool)
        terms, on_empty_columns = block.magnitudes().dot(np.abs(self.probes))
        broken = np.abs(block.dot(self.probes[0])) > OFF_SPAN * (terms + typical)
        return broken | (on_empty_columns > 0)


def _tidy(rows: Ints, values: Floats, scale: Floats, own: int) -> tuple[Ints, Floats]:
    """A sparse vector in order, with repeated entries summed and negligible ones dropped.

    Its `own` column counts however small it is, as a time since an event is beside a clock's.
    """
    largest = np.abs(values * scale[rows]).max()
    rows, places = np.unique(rows, return_inverse=True)
    values = np.bincount(places, values).astype(float, copy=False)
    matters = np.abs(values * scale[rows]) > NEGLIGIBLE_SHARE * largest * (rows != own)
    return rows[matters], values[matters]
