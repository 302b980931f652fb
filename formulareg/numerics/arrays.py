"""Names for array types, and operations that serve dense and sparse matrices alike."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from formulareg.errors import DataError

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Any  # A numpy array or a scipy CSR array.

EPSILON = float(np.finfo(np.float64).eps)
# Dense arithmetic beats sparse once about this share of a matrix is filled.
DENSE_SHARE = 0.2
# Below this many cells, dense arithmetic costs less than loading a compiled kernel.
SMALL_CELLS = 4_000_000
FEW_COLUMNS, SLAB_COLUMNS, SLAB = 10, 25, 8
_LOWER = np.tri(SLAB_COLUMNS, dtype=bool)
SHORTEST_DOT = 4000  # Below this, the calls cost more than they save.
# OpenBLAS shares a longer dot product among its threads, which takes milliseconds on a busy CPU.
LONGEST_DOT = 10_000


def sparse() -> Any:
    """scipy.sparse, imported on first use to keep `import formulareg` light."""
    import scipy.sparse

    return scipy.sparse


def refuse_overflow(squares: Floats) -> None:
    if not np.isfinite(squares).all():
        raise DataError("Squares of the data overflow. Rescale values above 1e150.")


def to_dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def compact(matrix: Matrix) -> Matrix:
    """The matrix in whichever form is quicker to multiply."""
    if isinstance(matrix, np.ndarray):
        return matrix
    rows, columns = matrix.shape
    return matrix.toarray() if matrix.nnz >= DENSE_SHARE * rows * columns else matrix.tocsr()


def numbered(values: Ints, bound: int) -> tuple[Ints, Ints]:
    """Codes and the distinct values, ascending, for values from 0 to `bound`. It hashes nothing."""
    present = np.zeros(bound, dtype=bool)
    present[values[: 16 * bound]] = True  # These usually show every value.
    if present.all():
        return values, np.arange(bound)
    present[values[16 * bound :]] = True
    return (present.cumsum() - 1).take(values), present.nonzero()[0]


def self_products(table: Floats) -> Floats:
    """table @ table.T. For a few long rows, BLAS would spend most of its time on copying them.

    It copies nothing for dot products, nor, with AVX-512, for the product of a thin slab.
    """
    count, length = table.shape
    contiguous = table.strides[1] == table.itemsize
    if not (0 < count <= SLAB_COLUMNS and SHORTEST_DOT <= length <= LONGEST_DOT and contiguous):
        return table @ table.T
    products, dotted = np.zeros((count, count)), count if count <= FEW_COLUMNS else 1
    for row in range(dotted):
        np.vecdot(table[: row + 1], table[row], out=products[row, : row + 1])
    for end in range(count, dotted, -SLAB):
        slab = slice(max(end - SLAB, dotted), end)
        products[slab, :end] = table[slab] @ table[:end].T
    return np.where(_LOWER[:count, :count], products, products.T)


def column_products(left: Matrix, right: Matrix) -> Floats:
    """left.T @ right, dense."""
    same = right is left
    left = compact(left)
    right = left if same else compact(right)
    if same and isinstance(left, np.ndarray):
        return self_products(left.T)
    any_dense = isinstance(left, np.ndarray) or isinstance(right, np.ndarray)
    if any_dense or left.nnz * right.nnz <= SMALL_CELLS * left.shape[0]:
        return to_dense(left.T @ right)
    from formulareg.numerics.kernels import add_column_products

    products = np.zeros((left.shape[1], right.shape[1]))
    add_column_products(products, _parts(left.tocsc()), _parts(right))
    return products


def _parts(matrix: Matrix) -> tuple[Any, Any, Floats]:
    """Unsigned indices spare a compiled loop its test for negative ones."""
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data


def scale_rows(matrix: Matrix, factors: Floats) -> Matrix:
    """diag(factors) @ matrix."""
    if isinstance(matrix, np.ndarray):
        return matrix * factors[:, None]
    scaled = matrix.tocsr(copy=True)
    scaled.data *= np.repeat(factors, np.diff(scaled.indptr))
    return scaled


def row_forms(left: Matrix, core: Floats, right: Matrix) -> Floats:
    """diag(left @ core @ right.T) for left, right (m, r) and core (r, r), without the (m, m)."""
    same = right is left
    left = compact(left)
    right = left if same else compact(right)
    rows, columns = left.shape
    any_dense = isinstance(left, np.ndarray) or isinstance(right, np.ndarray)
    if any_dense or rows * columns <= SMALL_CELLS:
        return np.einsum("ij,ij->i", (core.T @ left.T).T, to_dense(right))
    from formulareg.numerics.kernels import add_row_forms

    forms = np.zeros(rows)
    add_row_forms(forms, _parts(left.tocsc()), core, _parts(right))
    return forms
