"""A Cholesky factor that keeps the order of the columns and steps over dependent ones."""

from __future__ import annotations

import numpy as np

from formulareg.numerics import lapack
from formulareg.numerics.arrays import Floats

# Cross-products cannot tell a column that keeps less of its squared norm from a dependent one.
SMALLEST_PIVOT = 1e-10
# Nor can they if its regression on the earlier columns magnifies their rounding more than this.
UNRELIABLE_GROWTH = 1e13


def ordered_cholesky(
    matrix: Floats, floors: Floats | None = None, columns: Floats | None = None
) -> tuple[Floats, Floats]:
    """Upper R with R'R = matrix, and its inverse, for columns that were scaled to unit norm.

    A column that the earlier ones explain, to within its entry of `floors`, gets a row of zeros
    in R and a column of zeros in the inverse. In the recursion, `columns` gives the present
    columns in terms of the original ones.
    """
    size = len(matrix)
    if size == 0:
        return matrix, matrix
    floors = np.full(size, SMALLEST_PIVOT) if floors is None else floors
    factor, failed = lapack.dpotrf(matrix)
    if not failed and (factor.diagonal() ** 2 > floors).all():
        inverse = invert_upper(factor) if columns is None else columns @ invert_upper(factor)
        if np.einsum("ij,ij->j", inverse, inverse).max() < UNRELIABLE_GROWTH:
            return factor, inverse
    columns = np.eye(size) if columns is None else columns
    factor, inverse, half = np.zeros((size, size)), np.zeros(columns.shape), size // 2
    if (matrix.diagonal() <= floors).all() or size == 1:
        return factor, inverse
    factor[:half, :half], inverse[:, :half] = ordered_cholesky(
        matrix[:half, :half], floors[:half], columns[:, :half]
    )
    kept = factor.diagonal().nonzero()[0]
    if len(kept):
        leading = factor[np.ix_(kept, kept)]
        factor[kept, half:] = lapack.dtrtrs(leading, matrix[kept, half:], trans=1)[0]
    border = factor[kept, half:]
    factor[half:, half:], inverse[:, half:] = ordered_cholesky(
        matrix[half:, half:] - border.T @ border,
        floors[half:],
        columns[:, half:] - inverse[:, kept] @ border,
    )
    return factor, inverse


def invert_upper(factor: Floats) -> Floats:
    return lapack.dtrtri(factor)[0] if len(factor) else factor
