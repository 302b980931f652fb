"""A Cholesky factor that keeps the order of the columns and steps over dependent ones."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from formulareg.numerics.arrays import Floats

# Cross-products cannot tell a column that keeps less of its squared norm from a dependent one.
SMALLEST_PIVOT = 1e-10


def ordered_cholesky(matrix: Floats) -> Floats:
    """Upper R with R'R = matrix, for a matrix scaled so that its columns had unit norm.

    A column that the earlier ones explain gets a row of zeros.
    """
    size = len(matrix)
    if size == 0:
        return matrix
    factor, failed = lapack.dpotrf(matrix)
    if not failed and factor.diagonal().min() ** 2 > SMALLEST_PIVOT:
        return factor
    factor = np.zeros((size, size))
    if matrix.diagonal().max() <= SMALLEST_PIVOT or size == 1:
        return factor
    half = size // 2
    factor[:half, :half] = ordered_cholesky(matrix[:half, :half])
    kept = factor.diagonal().nonzero()[0]
    if len(kept):
        leading = factor[np.ix_(kept, kept)]
        factor[kept, half:] = lapack.dtrtrs(leading, matrix[kept, half:], trans=1)[0]
    border = factor[kept, half:]
    factor[half:, half:] = ordered_cholesky(matrix[half:, half:] - border.T @ border)
    return factor


def invert_upper(factor: Floats) -> Floats:
    return lapack.dtrtri(factor)[0] if len(factor) else factor
