"""The normal equations of the dummies alone: D'WD a = b.

The largest factor is eliminated exactly, which leaves a Schur complement S on the M levels of the
others. Conjugate gradients solve that for all the right sides at once. Well-mixed levels need a
few steps with no more than a diagonal preconditioner. Where they do not, S is formed, and its
Cholesky factor, or that of its band, takes over.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate, combinations, pairwise

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from formulareg.errors import ConvergenceError
from formulareg.numerics.absorbing.crossing import Crossing
from formulareg.numerics.absorbing.gradients import Operator, descend
from formulareg.numerics.arrays import (
    Bools,
    Floats,
    Ints,
    Matrix,
    column_products,
    row_forms,
    scale_rows,
    sparse,
    to_dense,
)
from formulareg.numerics.cholesky import ordered_cholesky

FEW_LEVELS = 100  # Up to this M, factorising S costs less than the steps that it saves.
DENSE_LEVELS = 2000  # Up to this M, it takes under a second.
QUICK_STEPS = 40  # Well-mixed levels take about ten.
UNEVEN = 1e9  # With weights this far apart, a dense product may lose the light rows.
MOST_STEPS = 10_000
MOST_PRODUCTS = 100_000_000  # In forming S, which may have as many entries.
BAND_CELLS = 40_000_000
NARROW_BAND = 24  # Where the whole band is too wide, this much still holds any thin chains.
BAND_RIDGE = 1e-13  # Keeps rounding from making a pivot negative.


class Equations:
    """Effects and right sides are lists with an array (levels, s) for each factor."""

    def __init__(self, crossing: Crossing) -> None:
        self.crossing, sizes = crossing, crossing.sizes
        self.largest, *self.others = sorted(range(len(sizes)), key=lambda f: -sizes[f])
        bounds = list(accumulate((sizes[f] for f in self.others), initial=0))
        self.spans, self.size = [slice(*pair) for pair in pairwise(bounds)], bounds[-1]
        self.tables = [crossing.table(self.largest, f) for f in self.others]
        self.reciprocal = _reciprocal(crossing.totals[self.largest])
        self.totals = np.concatenate([np.empty(0), *(crossing.totals[f] for f in self.others)])
        self.flipped = [table.T for table in self.tables]
        self.pairs = {
            (i, j): crossing.table(self.others[i], self.others[j])
            for i, j in combinations(range(len(self.others)), 2)
        }
        self.smallest, self._stage = [self.largest, *self.others][-1], int(self.size <= FEW_LEVELS)

    def solve(self, sums: Sequence[Floats], errors: Floats) -> list[Floats]:
        """Some solution. `errors`, (s,), is what may be left of each fit D a, as a squared norm."""
        return self._eliminated(sums, partial(self._solve, errors=errors))

    def _eliminated(self, sums: Sequence[Floats], solve: Operator) -> list[Floats]:
        # By rows, or picking some levels' effects would copy them all.
        means = np.multiply(sums[self.largest], self.reciprocal[:, None], order="C")
        effects = list(sums)
        if self.others:
            pairs = zip(self.others, self.flipped, strict=True)
            rest = solve(np.concatenate([sums[f] - table @ means for f, table in pairs]))
            means -= self._means(rest)
            for factor, span in zip(self.others, self.spans, strict=True):
                effects[factor] = np.ascontiguousarray(rest[span])
        effects[self.largest] = means
        return effects

    def null_part(self, rest: Floats, errors: Floats) -> list[Floats]:
        """Effects that sum to zero in every row: these of the other factors, less their own fit."""
        rest = rest - self._solve(self._times(rest), errors)
        effects = {factor: rest[at] for factor, at in zip(self.others, self.spans, strict=True)}
        effects[self.largest] = -self._means(rest)
        return [effects[factor] for factor in sorted(effects)]

    def _solve(self, right: Floats, errors: Floats) -> Floats:
        """Each stage that proves too slow hands over to the next, for good."""
        solution = np.zeros(right.shape)
        if self._stage == 0:
            diagonal = partial(np.multiply, _reciprocal(self.totals)[:, None])
            if descend(self._times, diagonal, solution, right, errors, QUICK_STEPS, True):
                return solution
            self._stage = 1
        times, precondition = self._factorised
        if len(self.others) > 1 and self.size > DENSE_LEVELS:
            if self._stage == 1 and descend(
                times, precondition, solution, right, errors, QUICK_STEPS
            ):
                return solution
            self._stage, precondition = 2, self._with_pairs
        if not descend(times, precondition, solution, right, errors, MOST_STEPS):
            raise ConvergenceError(
                "The absorbed factors could not be told apart: too few rows tie their levels "
                "together, or the weights of those rows are too small. Absorb fewer factors, or "
                "merge rare levels."
            )
        return solution

    def _with_pairs(self, right: Floats) -> Floats:
        """A preconditioner that also copes with chains between two of the other factors."""
        inner, sums = self._without_largest, [right[span] for span in self.spans]
        among = inner._eliminated(sums, inner._factorised[1])
        return self._factorised[1](right) + np.concatenate(among)

    @cached_property
    def _without_largest(self) -> Equations:
        return Equations(self.crossing.only(self.others))

    def _means(self, rest: Floats) -> Floats:
        """The mean of the other factors' effects within each level of the largest."""
        total = self.tables[0] @ rest[self.spans[0]]
        for table, span in zip(self.tables[1:], self.spans[1:], strict=True):
            total += table @ rest[span]
        total *= self.reciprocal[:, None]
        return total

    def _times(self, rest: Floats) -> Floats:
        """S @ rest, without forming S."""
        means, spans, total = self._means(rest), self.spans, self.totals[:, None] * rest
        for table, span in zip(self.flipped, spans, strict=True):
            total[span] -= table @ means
        for (i, j), table in self.pairs.items():
            total[spans[i]] += table @ rest[spans[j]]
            total[spans[j]] += table.T @ rest[spans[i]]
        return total

    @cached_property
    def components(self) -> list[tuple[Ints, Ints]]:
        """Of the largest factor with each of the others."""
        return [
            (np.zeros(len(table), np.intp), np.zeros(table.shape[1], np.intp))
            if isinstance(table, np.ndarray) and table[:FEW_LEVELS].all(axis=1).any()  # A full row.
            else self.crossing.components(self.largest, factor)
            for factor, table in zip(self.others, self.tables, strict=True)
        ]

    @cached_property
    def references(self) -> Bools:
        """(M,) The first level in each of those sets. Its effect can be set at will."""
        flags = np.zeros(self.size, dtype=bool)
        for span, (_, labels) in zip(self.spans, self.components, strict=True):
            flags[span][np.unique(labels, return_index=True)[1]] = True
        return flags

    @cached_property
    def _table(self) -> Matrix:
        """(L, M) The largest factor against all the others."""
        if all(isinstance(table, np.ndarray) for table in self.tables):
            return np.hstack(self.tables) if self.tables[1:] else self.tables[0]
        return sparse().hstack([sparse().csr_array(t) for t in self.tables], format="csr")

    @cached_property
    def _dense(self) -> Floats:
        """S."""
        roots = scale_rows(self._table, np.sqrt(self.reciprocal))
        matrix = -column_products(roots, roots)
        for (i, j), table in self.pairs.items():
            matrix[self.spans[i], self.spans[j]] += to_dense(table)
            matrix[self.spans[j], self.spans[i]] = matrix[self.spans[i], self.spans[j]].T
        for span in self.spans:  # Each row of such a block sums to zero, with no cancellation.
            np.fill_diagonal(block := matrix[span, span], 0)
            np.fill_diagonal(block, -block.sum(axis=1))
        return matrix

    @cached_property
    def inverse(self) -> tuple[Floats, int]:
        """A generalised inverse of S, (M, M), and the rank of S."""
        scale = np.where(self.totals > 0, self.totals, 1.0) ** -0.5
        matrix, rank = self._dense * scale * scale[:, None], self.size
        # A factorisation finds the redundant levels itself, but slowly if they are many.
        redundant = self.totals == 0
        redundant[[span.start + redundant[span].argmin() for span in self.spans]] = True
        redundant = self.references if self.size > FEW_LEVELS else redundant
        while redundant.any():
            matrix[redundant, redundant] += 1
            upper, root = ordered_cholesky(matrix)
            rank, redundant = rank - int(redundant.sum()), upper.diagonal() == 0
        root *= scale[:, None]
        return root @ root.T, rank

    @cached_property
    def _factorised(self) -> tuple[Operator, Operator]:
        """The product with S, and a preconditioner that copes with badly connected levels."""
        weights = self.crossing.weights
        uneven = (
            len(self.others) == 1 and weights is not None and weights.max() > UNEVEN * weights.min()
        )
        if self.size <= DENSE_LEVELS and not uneven:
            return partial(np.matmul, self._dense), partial(np.matmul, self.inverse[0])
        solvers, ties = zip(*map(self._band, range(len(self.others))), strict=True)

        def precondition(right: Floats) -> Floats:
            return np.concatenate([s(right[at]) for s, at in zip(solvers, self.spans, strict=True)])

        whole = len(ties) == 1 and ties[0] is not None
        return _by_differences(ties[0]) if whole else self._times, precondition

    def _band(self, at: int) -> tuple[Operator, Matrix | None]:
        """Solves with the band of one factor's block of S, in the order that narrows it.

        That block is the Laplacian of a graph, so it stays definite when entries are dropped.
        Also gives the graph, if it is whole and has no more edges than the table has entries.
        """
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        table, span = self.tables[at], self.spans[at]
        if isinstance(table, np.ndarray) and table.shape[1] <= FEW_LEVELS:
            degrees = np.count_nonzero(table, axis=1).astype(float)
        else:
            table = sparse().csr_array(table)
            degrees = np.diff(table.indptr).astype(float)
        # Levels of the largest factor that touch too many others add to the diagonal alone.
        ordered = np.sort(degrees)
        widest = ordered[np.cumsum(ordered**2) <= MOST_PRODUCTS].max(initial=0)
        narrow = scale_rows(table, np.sqrt(self.reciprocal) * (degrees <= widest))
        if not isinstance(narrow, np.ndarray):
            narrow.eliminate_zeros()
        ties, size = sparse().csr_array(narrow.T @ narrow), table.shape[1]
        order = reverse_cuthill_mckee(ties, symmetric_mode=True)
        places, ties = order.argsort(), ties.tocoo()
        rows, columns, apart = places[ties.row], places[ties.col], ties.row != ties.col
        width = int((rows - columns).max(initial=0))
        width = width if width * size <= BAND_CELLS else min(NARROW_BAND, BAND_CELLS // size)
        band = np.zeros((width + 1, size), order="F")
        inside = (rows > columns) & (rows - columns <= width)
        band[(rows - columns)[inside], columns[inside]] = -ties.data[inside]
        totals = np.where(self.totals[span] > 0, self.totals[span], 1.0)
        diagonal = totals * (self.references[span] + BAND_RIDGE) + table.T @ (degrees > widest)
        band[0] = diagonal[order] + np.bincount(rows[apart], ties.data[apart], size)
        factor = cholesky_banded(band, overwrite_ab=True, lower=True), True
        graph = ties if widest == degrees.max() and ties.nnz <= 2 * len(self.crossing) else None
        return lambda b: cho_solve_banded(factor, b[order], check_finite=False)[places], graph

    def variances(self, codes: Sequence[Ints]) -> Floats:
        """(m,) d'(D'WD)⁻d for rows with these levels, from the inverse of S unless they are few."""
        units = codes[self.largest]
        own = self.reciprocal[units]
        if not self.others:
            return own
        places = [codes[f] + at.start for f, at in zip(self.others, self.spans, strict=True)]
        starts = np.arange(len(units) + 1) * len(places)
        entries = np.ones(starts[-1]), np.transpose(places).ravel(), starts
        dummies = sparse().csr_array(entries, shape=(len(units), self.size))
        spread = scale_rows(self._table[units], own) - dummies
        if self.size > DENSE_LEVELS and "inverse" not in vars(self):
            right = np.ascontiguousarray(to_dense(spread).T)
            return own + np.einsum("ij,ij->j", right, self._solve(right.copy(), 1e-20 * own))
        return own + row_forms(spread, self.inverse[0], spread)


def _by_differences(graph: Matrix) -> Operator:
    """The product with a Laplacian, in which a weak tie keeps its digits beside strong ones."""
    upper = graph.row < graph.col
    ends = np.column_stack([graph.row[upper], graph.col[upper]]).ravel()
    entries = np.tile([1.0, -1.0], len(ends) // 2), ends, np.arange(0, len(ends) + 1, 2)
    edges = sparse().csr_array(entries, shape=(len(ends) // 2, graph.shape[0]))
    weighted = scale_rows(edges, graph.data[upper]).T
    return lambda effects: weighted @ (edges @ effects)


def _reciprocal(totals: Floats) -> Floats:
    return 1 / np.where(totals > 0, totals, np.inf)
