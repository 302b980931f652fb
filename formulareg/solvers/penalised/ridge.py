"""Ridge: (matrix + penalty·I) b = target."""

from __future__ import annotations

import numpy as np

from formulareg.numerics import lapack
from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.numerics.cholesky import ordered_cholesky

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


def ridge_from_root(root: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """(s, q) coefficients and (s,) traces, from a few rows: their q columns, then the output."""
    left, values, right = np.linalg.svd(root[:, :-1].T, full_matrices=False)
    values *= values > EPSILON * len(root) * values.max(initial=0.0)
    gains = values / (values**2 + penalties[:, None])
    return (gains * (right @ root[:, -1])) @ left.T, gains @ values
