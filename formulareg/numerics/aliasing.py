"""What follows from dependent columns: which get no coefficient, and which rows no prediction."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulareg.numerics.arrays import Bools, Floats, Ints, Matrix, sparse
from formulareg.numerics.blocks import Block
from formulareg.numerics.cholesky import invert_upper

# A row is off the span if it breaks a dependence by more than this share of its own terms.
OFF_SPAN = 1e-10
ROUNDING_SHARE = 1e-14  # What rounding leaves in a dependence for a column that is not in it.
NEGLIGIBLE_SHARE = 1e-9  # A column that adds less to a dependence takes no part in it.


@dataclass(frozen=True, eq=False)
class Span:
    """The rows whose prediction the training data determine."""

    aliased: Bools  # (p,)
    # (2, p) Random mixtures of the dependences, and of the columns that were all zero. A row
    # that breaks any dependence breaks the mixture, and two vectors stay small at any rank.
    probes: Floats | None = None

    @classmethod
    def from_null_vectors(
        cls, aliased: Bools, null: Matrix | None, norms: Floats, total_weight: float
    ) -> Span:
        if not aliased.any():
            return cls(aliased)
        generator = np.random.default_rng(0)
        probes = np.zeros((2, len(aliased)))
        probes[1] = (norms == 0) * generator.uniform(1, 2, len(norms))
        if null is not None:
            sizes = np.sqrt(norms**2 @ (null * null))
            mixture = generator.uniform(1, 2, len(sizes)) / np.where(sizes > 0, sizes, np.inf)
            probes[0] = null @ mixture
            probes[0, np.abs(probes[0]) * norms < ROUNDING_SHARE] = 0
            # Scaled so that the terms of a typical training row are of size one.
            probes[0] /= np.linalg.norm(probes[0] * norms) / np.sqrt(total_weight) or 1.0
        return cls(aliased, probes)

    @property
    def rank(self) -> int:
        return len(self.aliased) - int(np.count_nonzero(self.aliased))

    def excludes(self, block: Block, typical: float = 1.0) -> Bools:
        """(m,) Which rows are off the span. Pass typical=0 for contrasts, which have any scale."""
        if self.probes is None:
            return np.zeros(len(block), dtype=bool)
        values = [None if each is None else np.abs(each) for each in block.values]
        magnitudes = Block(block.layout, np.abs(block.dense), block.codes, values)
        terms, on_empty_columns = magnitudes.dot(np.abs(self.probes))
        broken = np.abs(block.dot(self.probes[0])) > OFF_SPAN * (terms + typical)
        return broken | (on_empty_columns > 0)


def move_aliasing_to_later_columns(null: Matrix, norms: Floats) -> tuple[Ints, Matrix]:
    """The last column of each dependence, and the projection that zeroes their coefficients.

    Absorbing a factor eliminates it first, wherever it stands in the formula. Reducing the null
    vectors (p, d) to echelon form from the bottom restores the rule that the later column goes.
    """
    scale = np.where(norms > 0, norms, 1.0)
    null = null.tocsc()
    by_last: dict[int, tuple[Ints, Floats]] = {}
    for start, stop in zip(null.indptr[:-1], null.indptr[1:], strict=True):
        rows, values = _tidy(null.indices[start:stop], null.data[start:stop], scale)
        while int(rows[-1]) in by_last:
            other_rows, other_values = by_last[int(rows[-1])]
            both = np.concatenate([values, -values[-1] * other_values])
            rows, values = _tidy(np.concatenate([rows, other_rows]), both, scale)
        by_last[int(rows[-1])] = rows, values / values[-1]
    aliased = np.array(sorted(by_last))
    vectors = [by_last[last] for last in aliased]
    starts = np.cumsum([0, *(len(rows) for rows, _ in vectors)])
    rows, values = map(np.concatenate, zip(*vectors, strict=True))
    echelon = sparse().csc_array((values, rows, starts), shape=null.shape).tocsr()
    inverse = invert_upper(echelon[aliased].toarray())
    identity = sparse().eye_array(len(norms), format="csr")
    staying = np.ones(len(norms))
    staying[aliased] = 0
    project = identity - echelon @ sparse().csr_array(inverse) @ identity[aliased]
    return aliased, sparse().diags_array(staying).tocsr() @ project


def _tidy(rows: Ints, values: Floats, scale: Floats) -> tuple[Ints, Floats]:
    """A sparse vector in order, with repeated entries summed and negligible ones dropped."""
    largest = np.abs(values * scale[rows]).max()
    rows, places = np.unique(rows, return_inverse=True)
    values = np.bincount(places, values).astype(float, copy=False)
    matters = np.abs(values * scale[rows]) > NEGLIGIBLE_SHARE * largest
    return rows[matters], values[matters]
