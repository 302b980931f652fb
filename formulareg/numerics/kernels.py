"""Compiled loops for large sparse designs. Importing this module loads numba.

Each takes `left` by columns (CSC) and `right` by rows (CSR), so that one row of the square matrix
at a time stays in the cache.
"""

from __future__ import annotations

from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.compiling import kernel

Compressed = tuple[Ints, Ints, Floats]  # indptr, indices and data.


@kernel()
def add_row_forms(forms: Floats, left: Compressed, core: Floats, right: Compressed) -> None:
    """forms += diag(left @ core @ right.T)."""
    (left_starts, rows, left_values), (starts, columns, values) = left, right
    for column, core_row in enumerate(core):
        for i in range(left_starts[column], left_starts[column + 1]):
            total = 0.0
            for j in range(starts[rows[i]], starts[rows[i] + 1]):
                total += core_row[columns[j]] * values[j]
            forms[rows[i]] += left_values[i] * total


@kernel()
def add_column_products(products: Floats, left: Compressed, right: Compressed) -> None:
    """products += left.T @ right."""
    (left_starts, rows, left_values), (starts, columns, values) = left, right
    for column, sums in enumerate(products):
        for i in range(left_starts[column], left_starts[column + 1]):
            scale = left_values[i]
            for j in range(starts[rows[i]], starts[rows[i] + 1]):
                sums[columns[j]] += scale * values[j]
