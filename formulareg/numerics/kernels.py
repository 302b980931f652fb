"""Compiled loops for large sparse designs. Importing this module loads numba."""

from __future__ import annotations

import numba
import numpy as np

from formulareg.numerics.arrays import Floats, Ints


@numba.njit(cache=True, nogil=True)
def sparse_row_forms(
    left_starts: Ints,
    left_columns: Ints,
    left_values: Floats,
    core: Floats,
    right_starts: Ints,
    right_columns: Ints,
    right_values: Floats,
) -> Floats:
    """diag(left @ core @ right.T) for CSR matrices, visiting only their stored entries."""
    forms = np.zeros(len(left_starts) - 1)
    for row in range(len(forms)):
        for i in range(left_starts[row], left_starts[row + 1]):
            core_row = core[left_columns[i]]
            total = 0.0
            for j in range(right_starts[row], right_starts[row + 1]):
                total += core_row[right_columns[j]] * right_values[j]
            forms[row] += left_values[i] * total
    return forms
