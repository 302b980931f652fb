"""Compiled coordinate descent for wide designs. Importing this module loads numba."""

from __future__ import annotations

from formulareg.numerics.arrays import Floats
from formulareg.numerics.compiling import kernel


@kernel("contract")
def sweep_coordinates(
    matrix: Floats,
    gradient: Floats,
    l1: float,
    ridge: Floats,
    coef: Floats,
    enough: float,
    most_sweeps: int,
) -> bool:
    """Update `coef`, and `gradient` = target - matrix @ coef, one column at a time.

    True once a whole sweep finds no standardised KKT condition broken by more than `enough`.
    """
    size = len(coef)
    for _ in range(most_sweeps):
        settled = True
        for j in range(size):
            curvature = matrix[j, j] + ridge[j]
            pull = gradient[j] + matrix[j, j] * coef[j]
            new = (pull - min(max(pull, -l1), l1)) / curvature
            change = new - coef[j]
            if (change * curvature) ** 2 > enough**2 * matrix[j, j]:
                settled, coef[j] = False, new
                for i in range(size):
                    gradient[i] -= change * matrix[j, i]
        if settled:
            return True
    return False
