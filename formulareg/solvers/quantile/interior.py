"""Come very near the optimum in a few dozen steps, however many columns there are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from formulareg.numerics import lapack
from formulareg.numerics.arrays import Floats, column_products, compact, scale_rows
from formulareg.numerics.gram import cross_products
from formulareg.solvers.quantile.programme import NoVertex, Programme

MOST_STEPS = 60  # The simplex finishes from wherever this stops.
STEP_SHARE = 0.9995  # Of the way to the nearest bound.
RIDGE = 1e-13  # Keeps the normal equations definite as the weights spread apart.
RUNAWAY = 1e3  # If the loss grows by this much, the programme has no optimum.


def normal_solver(programme: Programme, weights: Floats) -> Callable[[Floats], Floats]:
    """The function g -> (Z' diag(weights) Z)⁻¹ g. A large factor is eliminated first."""
    basis, free = programme.basis, programme.basis.free
    gram = cross_products(basis, [replace(programme.block, weights=weights)])
    matrix = gram.matrix[:-1, :-1]
    diagonal = matrix.diagonal()
    matrix = matrix + np.diag(np.where(diagonal > 0, RIDGE * diagonal, 1.0))
    if gram.level_weights is not None and gram.level_sums is not None:
        reciprocal = 1 / np.where(gram.level_weights > 0, gram.level_weights, np.inf)
        sums = compact(gram.level_sums[:, :-1])
        means = scale_rows(sums, reciprocal)
        matrix -= column_products(sums, means)
    factor, order, _ = lapack.dgetrf(matrix) if len(free) else (None, None, None)

    def solve_free(gradient: Floats) -> Floats:
        return lapack.dgetrs(factor, order, gradient)[0] if len(free) else gradient

    def solve(gradient: Floats) -> Floats:
        if basis.absorbed is None:
            return solve_free(gradient)
        levels, step = basis.layout.groups[basis.absorbed], np.empty(len(gradient))
        step[free] = solve_free(gradient[free] - gradient[levels] @ means)
        step[levels] = gradient[levels] * reciprocal - means @ step[free]
        return step

    return solve


def interior_point(programme: Programme, residuals: Floats, scale: float, gap: float) -> Floats:
    """(r,) How far to move a fit that has these residuals, of about this scale.

    Mehrotra's predictor-corrector on the dual, as in Portnoy and Koenker (1997). A row's score
    is `low` above its lower bound and `high` below its upper one, its residual is over - under,
    and the products low·under and high·over are driven to `gap` times the mean weight.
    """
    block, weights, q = programme.block, programme.weights, programme.q
    low, high = (1 - q) * weights, q * weights
    over, under = np.maximum(residuals, 0) + scale / 2, np.maximum(-residuals, 0) + scale / 2
    target = block.tdot(low) - programme.pull
    move = np.zeros(block.layout.width)
    most = RUNAWAY * weights @ (over + under) / min(q, 1 - q)
    for _ in range(MOST_STEPS):
        current = low @ under + high @ over
        if not weights @ (over + under) < most:
            raise NoVertex
        if current <= gap * weights.sum():
            break
        programme.tick()
        under_rate, over_rate = under / low, over / high
        softness = 1 / (under_rate + over_rate)
        solve = normal_solver(programme, softness)
        under_aim, over_aim = -under, -over
        for correcting in (False, True):
            aim = under_aim - over_aim
            step = solve(block.tdot(softness * aim + low) - target)
            d_low = softness * (aim - block.dot(step))
            d_under, d_over = under_aim - under_rate * d_low, over_aim + over_rate * d_low
            dual = _step_length(-(d_low / low).min(), (d_low / high).max())
            primal = _step_length(-(d_under / under).min(), -(d_over / over).min())
            moved = dual * d_low
            after = low + moved, high - moved, under + primal * d_under, over + primal * d_over
            if not correcting:
                predicted = after[0] @ after[2] + after[1] @ after[3]
                centre = (predicted / current) ** 2 * predicted / (2 * len(block))
                under_aim += (centre - d_low * d_under) / low
                over_aim += (centre + d_low * d_over) / high
        if not np.isfinite(step).all():
            break
        low, high, under, over = after
        move += primal * step
    return move


def _step_length(*shrink_rates: float) -> float:
    return STEP_SHARE / max(*shrink_rates, STEP_SHARE)
