"""Preconditioned conjugate gradients, for several right sides (M, s) at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from formulareg.numerics.arrays import Floats

Operator = Callable[[Floats], Floats]


def descend(
    times: Operator,
    precondition: Operator,
    solution: Floats,
    residual: Floats,
    errors: Floats,
    steps: int,
    hasty: bool = False,
) -> bool:
    """Conjugate gradients, in place on the solution and its residual. Whether they converged.

    If `hasty`, they stop once their pace shows that the steps will not do.
    """
    direction = precondition(residual)
    size = np.einsum("ij,ij->j", residual, direction)
    for left in range(steps - 1, -1, -1):
        if not (going := ~(size <= errors)).any():
            return True
        image = times(direction)
        curvature = np.einsum("ij,ij->j", direction, image)
        if not (curvature[going] > 0).all():
            return False
        length = size / np.where(going, curvature, np.inf)
        solution += length * direction
        residual -= length * image
        step, before = precondition(residual), np.where(going, size, np.inf)
        size = np.einsum("ij,ij->j", residual, step)
        direction = step + size / before * direction
        if (
            hasty
            and left < steps - 3
            and (size * np.minimum(size / before, 1) ** left > errors).any()
        ):
            return False
    return False
