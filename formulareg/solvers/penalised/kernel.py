"""The compiled loops for wide designs. Importing this module loads numba."""

from __future__ import annotations

import math

import numpy as np

from formulareg.numerics.arrays import Floats, Ints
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


@kernel("reassoc", "contract")
def settle_signs(
    columns: Floats,
    y: Floats,
    target: Floats,
    pull: Floats,
    limits: Floats,
    ridge: Floats,
    l1: float,
    candidates: Ints,
    upper: Floats,
    active: Ints,
    size: int,
    coef: Floats,
    residual: Floats,
) -> tuple[int, bool]:
    """The search over signs of `Net`, on rows, with a Cholesky factor that is kept up to date.

    `columns` is (q, m), and `target` is columns @ y + pull. The first `size` of `active` are the
    columns whose `coef` is not zero, and `upper` is the factor of their cross-products plus
    `ridge`. A candidate enters once its gradient passes its entry of `limits`. Returns the new
    size, and whether this is the optimum among the candidates; if not, `upper` needs more room.
    """
    signs, goal = np.empty(len(active)), np.empty(len(active))
    for i in range(size):
        signs[i] = 1.0 if coef[active[i]] > 0 else -1.0
    older = -1  # How many of the active columns were there before the last ones entered.
    while True:
        while True:  # Move towards the optimum for these signs, up to the first that changes.
            for i in range(size):
                goal[i] = target[active[i]] - l1 * signs[i]
            _solve_transposed(upper, goal, size)
            share, leaving = 1.0, -1
            for i in range(size - 1, -1, -1):
                goal[i] = (goal[i] - _dot(upper[i, i + 1 : size], goal[i + 1 : size])) / upper[i, i]
                if goal[i] * signs[i] <= 0:
                    now = max(coef[active[i]] * signs[i], 0.0)
                    reach = now / (now + abs(goal[i])) if now else 0.0
                    if reach < share or leaving < 0:
                        share, leaving = reach, i
            for i in range(size):
                coef[active[i]] += share * (goal[i] - coef[active[i]])
            if leaving < 0:
                break
            coef[active[leaving]], size = 0.0, size - 1
            older -= leaving < older
            for i in range(leaving, size):
                active[i], signs[i] = active[i + 1], signs[i + 1]
            _drop_column(upper, leaving, size)
        for i in range(len(y)):
            residual[i] = y[i]
        for i in range(size):
            _subtract(residual, coef[active[i]], columns[active[i]])
        if size == older:  # Only rounding can turn away every column that entered.
            return size, True
        older = size
        for j in candidates:
            gradient = 0.0 if coef[j] else _dot(columns[j], residual) + pull[j]
            if abs(gradient) > limits[j]:
                if size == len(active):
                    break
                for i in range(size):
                    goal[i] = _dot(columns[active[i]], columns[j])
                _solve_transposed(upper, goal, size)
                for i in range(size):
                    upper[i, size] = goal[i]
                left = _dot(columns[j], columns[j]) - _dot(goal[:size], goal[:size])
                upper[size, size] = math.sqrt(max(left, 0.0) + ridge[j])
                active[size], signs[size] = j, 1.0 if gradient > 0 else -1.0
                size += 1
        if size == older:
            return size, size < len(active)


@kernel("reassoc", "contract")
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel("contract")
def _subtract(total: Floats, multiple: float, values: Floats) -> None:
    for i in range(len(total)):
        total[i] -= multiple * values[i]


@kernel()
def _solve_transposed(upper: Floats, side: Floats, size: int) -> None:
    for i in range(size):
        side[i] /= upper[i, i]
        _subtract(side[i + 1 : size], side[i], upper[i, i + 1 : size])


@kernel("contract")
def _drop_column(upper: Floats, place: int, size: int) -> None:
    """Close the gap, and rotate the factor back to a triangle of this size."""
    for i in range(size + 1):
        row = upper[i, max(place, i - 1) : size + 1]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(place, size):
        above, below = upper[i, i:size], upper[i + 1, i:size]
        length = math.hypot(above[0], below[0])
        cosine, sine = above[0] / length, below[0] / length
        for j in range(len(above)):
            a, b = above[j], below[j]
            above[j], below[j] = cosine * a + sine * b, cosine * b - sine * a
