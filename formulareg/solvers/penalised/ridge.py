"""Ridge: (matrix + penalty·I) b = target."""

from __future__ import annotations

import numpy as np

from formulareg.numerics import lapack
from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.numerics.cholesky import SMALLEST_PIVOT, ordered_cholesky
from formulareg.solvers.penalised.quadratic import Quadratic

# Rotations mix columns, so those whose variances differ by more than this lose their digits.
EVEN_SCALES = 1e6


def ridge(matrix: Floats, target: Floats, penalty: float) -> tuple[Floats, float]:
    """The coefficients, and the trace of the hat matrix. With no penalty that is the rank."""
    scale = 1 / np.sqrt(matrix.diagonal() + penalty)
    scaled = matrix * scale
    scaled *= scale[:, None]
    np.fill_diagonal(scaled, 1.0)
    upper, inverse = ordered_cholesky(scaled)
    kept = upper.diagonal().nonzero()[0]
    root = (inverse if len(kept) == len(upper) else inverse[np.ix_(kept, kept)]) * scale[kept, None]
    coef = np.zeros(len(target))
    coef[kept] = root @ (target[kept] @ root)
    return coef, max(len(kept) - penalty * float(np.einsum("ij,ij->", root, root)), 0.0)


def ridge_path(matrix: Floats, target: Floats, penalties: Floats) -> Floats:
    """(s, q) One reduction to tridiagonal form serves every penalty."""
    size, variances = len(target), matrix.diagonal()
    if size < 2:
        return target / (variances + penalties[:, None])
    if variances.max() > EVEN_SCALES * variances.min():
        return np.array([ridge(matrix, target, penalty)[0] for penalty in penalties])
    packed, diagonal, beside, factors, _ = lapack.dsytrd(matrix, lower=1, lwork=64 * size)
    reflectors, room = np.asfortranarray(packed[1:, :-1]), 64 * (size + len(penalties))

    def rotate(vectors: Floats, how: str) -> Floats:
        rest = lapack.dormqr("L", how, reflectors, factors, vectors[1:], room)[0]
        return np.vstack([vectors[:1], rest])

    # The systems for all the penalties, end to end, are one tridiagonal system.
    count, rotated = len(penalties), rotate(target[:, None], "T")
    besides = np.tile(np.append(beside, 0.0), count)[:-1]
    solved = lapack.dgtsv(
        besides,
        (diagonal + penalties[:, None]).ravel(),
        besides,
        np.tile(rotated, (count, 1)),
    )[3]
    return rotate(solved.reshape(count, size).T, "N").T


class Ridge(Quadratic):
    def __init__(self, matrix: Floats, target: Floats) -> None:
        super().__init__(target, matrix.diagonal(), 0.0)
        self.matrix, self.traces = matrix, dict[float, float]()

    def solve(self, penalty: float, start: Floats | None = None) -> Floats:
        coef, self.traces[penalty] = ridge(self.matrix, self.target, penalty)
        return coef

    def near(self, penalty: float, start: Floats) -> Floats:
        if not len(start) or penalty < SMALLEST_PIVOT * self.variances.max():
            return self.solve(penalty)
        return lapack.solve_positive(self.matrix + penalty * np.eye(len(start)), self.target)

    def path(self, penalties: Floats) -> Floats:
        return ridge_path(self.matrix, self.target, penalties)

    def times(self, coef: Floats) -> Floats:
        return self.matrix @ coef

    def effective(self, coef: Floats, penalty: float) -> float:
        return self.traces[penalty]


class RowRidge(Quadratic):
    """For ‖y - b @ columns‖²/2, with more columns, (q, m), than rows."""

    def __init__(self, columns: Floats, y: Floats) -> None:
        super().__init__(columns @ y, np.einsum("ij,ij->i", columns, columns), 0.0)
        self.columns, self.y = columns, y
        self.values, self.right, self.left = _singular(columns)

    def solve(self, penalty: float, start: Floats | None = None) -> Floats:
        return self.path(np.array([penalty]))[0]

    def path(self, penalties: Floats) -> Floats:
        gains = (self.right @ self.y) / (self.values**2 + penalties[:, None])
        if self.left is None:
            return (gains @ self.right) @ self.columns.T
        return (gains * self.values) @ self.left.T

    def times(self, coef: Floats) -> Floats:
        return self.columns @ (coef @ self.columns)

    def effective(self, coef: Floats, penalty: float) -> float:
        return float((self.values**2 / (self.values**2 + penalty)).sum())


def _singular(columns: Floats) -> tuple[Floats, Floats, Floats | None]:
    """The r singular values above rounding of (q, m), and their vectors, (r, m) and (q, r).

    The rows' cross-products give them ten times sooner, without the last, where they keep their
    digits: that is, where each direction is either well within their reach or has no spread.
    """
    squares, vectors = np.linalg.eigh(columns.T @ columns)
    kept = squares > squares[-1] / EVEN_SCALES
    if np.square(columns @ vectors[:, ~kept]).sum() <= squares[-1] * (EVEN_SCALES * EPSILON) ** 2:
        return np.sqrt(squares[kept]), vectors[:, kept].T, None
    left, values, right = np.linalg.svd(columns, full_matrices=False)
    kept = values > EPSILON * len(right) * values[0]
    return values[kept], right[kept], left[:, kept]


def row_basis(columns: Floats) -> tuple[Floats, Floats]:
    """Orthonormal rows B, (r, q), and B @ columns, which has the same cross-products of rows."""
    values, right, left = _singular(columns)
    basis = (right / values[:, None]) @ columns.T if left is None else left.T
    return basis, right * values[:, None]


def hat_trace(columns: Floats, penalty: float) -> float:
    """Of a ridge fit to columns (k, m)."""
    if len(columns) > columns.shape[1]:
        columns = row_basis(columns)[1]
    return ridge(columns @ columns.T, np.zeros(len(columns)), penalty)[1]
