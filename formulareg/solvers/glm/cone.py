"""The cone of directions c with A @ c ≥ 0, for a sparse A with a row for each constraint.

Dummies give a triangular A, whose extreme rays need no search. What is left falls into small
independent parts, and each is explored by linear programmes.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics.arrays import Bools, Floats, Ints, Matrix, scale_rows, sparse, to_dense

CANCELLED = 1e-12  # A sum that is a smaller share of its terms is their rounding.
ON_A_FACE = 1e-9  # For rows and directions of size one. The programmes are solved to a tenth of it.
ROWS_AT_ONCE = 500  # A programme starts with these, and takes on those that its answer breaks.
MOST_DENSE_COLUMNS = 200


def product(left: Matrix, right: Matrix) -> Matrix:
    """left @ right as CSR, with exact zeros where the terms cancel."""
    left, right = sparse().csr_array(left), sparse().csr_array(right)
    sums = left @ right
    return sums.multiply(abs(sums) > CANCELLED * (abs(left) @ abs(right))).tocsr()


def distinct_rows(matrix: Matrix) -> Matrix:
    """One row of each direction that occurs, with a largest entry of one."""
    matrix = matrix[np.diff(matrix.indptr).nonzero()[0]]
    if not matrix.shape[0]:
        return matrix
    matrix = scale_rows(matrix, 1 / np.maximum.reduceat(np.abs(matrix.data), matrix.indptr[:-1]))
    matrix.sort_indices()
    keys = matrix @ np.random.default_rng(0).uniform(1, 2, (matrix.shape[1], 2))
    return matrix[np.unique(keys[:, 0] + 1j * keys[:, 1], return_index=True)[1]]


def rays(constraints: Matrix, watched: Matrix) -> Matrix:
    """(d, k) Directions in the cone, for constraints (m, d) of full column rank.

    Any constraint that some direction leaves slack is slack for one of these. A row of
    `watched`, (s, d), takes among them each sign that it takes in the cone.
    """
    change, bounded = _triangular_coordinates(constraints)
    constraints, watched = product(constraints, change), product(watched, change)
    implied = _nonnegative(constraints, bounded)
    binding = constraints[(~implied).nonzero()[0]]
    tangled = np.bincount(binding.indices, minlength=len(bounded)) > 0
    units = sparse().eye_array(len(bounded), format="csr")
    found = [units[(bounded & ~tangled).nonzero()[0]]]
    binding = sparse().vstack([binding, units[(bounded & tangled).nonzero()[0]]], format="csr")
    for rows, columns in _parts(binding):
        goals = distinct_rows(watched[:, columns])
        part = _explored(binding[rows][:, columns], goals, bounded[columns])
        found.append(sparse().csr_array(part) @ units[columns])
    return product(change, sparse().vstack(found).T)


def _nonnegative(rows: Matrix, bounded: Bools) -> Bools:
    """The rows that cannot be negative while the bounded coordinates are not."""
    doubts = rows.copy()
    doubts.data = 1.0 * ((rows.data < 0) | ~bounded[rows.indices])
    return doubts.sum(axis=1) == 0


def _triangular_coordinates(constraints: Matrix) -> tuple[Matrix, Bools]:
    """M, (d, d), such that with c = M z some constraints say just z ≥ 0, and for which z."""
    count = constraints.shape[1]
    units = sparse().eye_array(count, format="csr")
    change, bounded = units, np.zeros(count, dtype=bool)
    pattern = (constraints != 0).astype(float)
    while len(ready := (pattern @ (1.0 * ~bounded) == 1).nonzero()[0]):
        ready = ready[np.diff(pattern.indptr)[ready].argsort(kind="stable")]  # Sparse ones first.
        own = (pattern[ready] @ (np.arange(count) * ~bounded)).astype(np.intp)
        columns, first = np.unique(own, return_index=True)
        rows, picks = constraints[ready[first]], units[columns]
        pivots = rows.multiply(picks).sum(axis=1)
        others = product(rows - scale_rows(picks, pivots), change)
        change = change + picks.T @ (scale_rows(picks - others, 1 / pivots) - picks)
        bounded[columns] = True
    return change.tocsr(), bounded


def _parts(constraints: Matrix) -> Iterator[tuple[Ints, Ints]]:
    """The rows and columns of each set of constraints that shares no column with another."""
    if not constraints.shape[0]:
        return
    from scipy.sparse.csgraph import connected_components

    _, of_column = connected_components(abs(constraints).T @ abs(constraints), directed=False)
    of_row = of_column[constraints.indices[constraints.indptr[:-1]]]
    for part in np.unique(of_row):
        yield (of_row == part).nonzero()[0], (of_column == part).nonzero()[0]


def _explored(constraints: Matrix, goals: Matrix, bounded: Bools) -> Floats:
    """(k, d) The rays of one part."""
    count = constraints.shape[1]
    sizes = abs(constraints).max(axis=0).toarray()
    change = sparse().diags_array(1 / sizes)
    if count <= MOST_DENSE_COLUMNS and not bounded.all():
        # Columns far from zero leave the rows nearly parallel. Orthonormal columns do not.
        change = (
            np.linalg.pinv(np.linalg.qr(to_dense(constraints @ change), mode="r"), 0)
            * (change.diagonal()[:, None])
        )
    cone = _Programmes(distinct_rows(sparse().csr_array(constraints @ change)))
    found, tight = [], np.ones(cone.rows.shape[0], dtype=bool)
    while tight.any():
        ray = cone.furthest(tight @ cone.rows)
        loosened = tight & (cone.rows @ ray > 100 * ON_A_FACE)
        if not loosened.any():
            break
        found.append(ray)
        tight &= ~loosened
    if not found:
        return np.empty((0, count))
    for signed in (goals, -goals):
        # In the cone no direction makes a sum of its constraints negative.
        for row in (~_nonnegative(-signed, bounded)).nonzero()[0]:
            goal = to_dense(signed[[row]] @ change)[0]
            goal /= np.abs(goal).max()
            if (np.array(found) @ goal).max() <= 100 * ON_A_FACE:
                ray = cone.furthest(goal)
                found += [ray] * bool(ray @ goal > 100 * ON_A_FACE)
    directions = np.array(found) @ change.T
    shares = np.abs(directions) * sizes
    return directions * (shares > CANCELLED * shares.max(axis=1, keepdims=True))


class _Programmes:
    """Linear programmes over one cone, which hold only the rows that have mattered."""

    def __init__(self, rows: Matrix) -> None:
        self.rows = rows
        self.held = np.arange(0, rows.shape[0], 1 + rows.shape[0] // ROWS_AT_ONCE)

    def furthest(self, goal: Floats) -> Floats:
        """The direction in the unit box that goes furthest towards the goal."""
        from scipy.optimize import linprog

        while True:
            answer = linprog(
                -goal / (np.abs(goal).max() or 1.0),
                -self.rows[self.held],
                np.zeros(len(self.held)),
                bounds=(-1, 1),
                method="highs-ds",
                options={"primal_feasibility_tolerance": ON_A_FACE / 10},
            )
            if answer.status:
                raise ConvergenceError(f"The search for separation failed: {answer.message}")
            slack = self.rows @ answer.x
            slack[self.held] = 0
            broken = (slack < -ON_A_FACE).nonzero()[0]
            if not len(broken):
                return answer.x * (np.abs(answer.x) > CANCELLED)
            self.held = np.append(self.held, broken[slack[broken].argsort()[:ROWS_AT_ONCE]])
