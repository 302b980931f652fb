"""Ordinary and weighted least squares, for one output or several."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

from formulareg.numerics.absorbing.effects import FixedEffects
from formulareg.numerics.absorbing.rank import Rank
from formulareg.numerics.absorbing.within import Within, absorb
from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.exact import Pair, SplitBlock, add_pairs, two_sum
from formulareg.numerics.factorisation import ROUNDING, Factorisation, factorise
from formulareg.numerics.rows import Rows
from formulareg.solvers.solution import LinearSolution

# The error that refinement may leave in a large job, where each step is a pass over the rows.
LARGE_JOB_ERROR = 1e-13
# Terms this many times the size of the residuals leave them fewer than ten digits in float64.
CANCELLATION = 1e6


@dataclass(frozen=True)
class LeastSquaresOptions:
    """Least squares has nothing to set."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquaresSolution(LinearSolution):
    inverse: Covariance  # (X'WX)⁻
    ssr: float
    perfect: bool  # Whether the residuals are no more than the rounding of the data.
    centred_tss: float | None  # Known from the same pass if there is an intercept.
    within_tss: float | None = None  # The SSR of the absorbed factors alone.
    # How the columns and this output lose the absorbed factors.
    within: Within | None = field(default=None, metadata={"saved": False})
    # Gives each row's d'(D'WD)⁻d, for the dummies of absorbed factors. A `Fit` sets it at need.
    level_variances: Callable[[Block], Floats] | None = field(
        default=None, metadata={"saved": False}
    )

    def working(self, rows: Rows) -> Rows:
        """The rows on which plain least squares gives these coefficients and residuals."""
        return rows if self.within is None else self.within(rows)


Solved = TypeVar("Solved", bound=LeastSquaresSolution)


def solve(rows: Rows, options: LeastSquaresOptions | None = None) -> list[LeastSquaresSolution]:
    """Minimise Σw(y - Xb)² for each output."""
    return _solve_absorbed(rows) if rows.layout.absorbed else solve_factored(rows, factorise(rows))


def _solve_absorbed(rows: Rows) -> list[LeastSquaresSolution]:
    """By Frisch, Waugh and Lovell's theorem."""
    found, width = absorb(rows), rows.layout.width
    within, equations, factorisation = found.within, found.equations, found.factorise(rows)
    left, rank = within(rows), Rank.of(equations)
    solutions = []
    for output, solution in enumerate(solve_factored(left, factorisation), width):
        own = (
            within.only(np.append(np.arange(width), output)) if left.layout.outputs > 1 else within
        )
        effects = FixedEffects.of(own, equations, rank, np.append(-solution.coef, 1), solution.span)
        squares = float(factorisation.gram.matrix[output, output])
        solutions.append(with_effects(solution, effects, own, squares))
    return solutions


def with_effects(solution: Solved, effects: FixedEffects, within: Within, squares: float) -> Solved:
    """The solution for whole rows. `within` ends with the output, which keeps these squares."""
    rounding = (ROUNDING * within.norms[-1]) ** 2
    return replace(
        solution,
        effects=effects,
        within=within,
        perfect=solution.perfect or solution.ssr <= rounding,
        centred_tss=float(within.spreads[-1]),
        within_tss=squares if squares > rounding else 0.0,
    )


def solve_factored(rows: Rows, factorisation: Factorisation) -> list[LeastSquaresSolution]:
    """The solutions, given the factor of these rows."""
    gram, layout = factorisation.gram, rows.layout
    count = len(factorisation.basis.free)
    squares = gram.matrix.diagonal()[count:]
    shifts = factorisation.basis.shift[len(layout.dense) :]
    whitened = factorisation.output_products @ factorisation.root
    coef = whitened @ factorisation.root.T @ factorisation.lift.T
    ssr = squares - np.einsum("ij,ij->i", whitened, whitened)
    if gram.level_sums is not None:
        sums = gram.level_sums[:, count:].toarray().T
        coef += (sums / gram.level_weights) @ factorisation.levels.T  # type: ignore[union-attr]
        ssr -= (sums**2 / gram.level_weights).sum(axis=1)
    if layout.intercept:
        coef[:, 0] += shifts
    remainder = np.zeros(coef.shape)
    # As R² nears 1, the total less the explained part leaves the SSR few digits.
    if (
        factorisation.small
        or factorisation.cancellation > 1
        or (ssr * factorisation.growth_limit <= squares).any()
    ):
        coef, remainder, ssr = _refine(rows, factorisation, coef)
    sizes = coef**2 @ factorisation.norms**2
    inverse = Covariance.inverse_of(factorisation)
    solutions = []
    for output in range(layout.outputs):
        tss = None
        if layout.intercept:
            tss = float(squares[output] - gram.matrix[0, count + output] ** 2 / gram.weight)
            tss = tss if tss > (EPSILON * shifts[output]) ** 2 * gram.weight / 16 else 0.0
        perfect = bool(ssr[output] <= ROUNDING**2 * sizes[output])
        cancels = sizes[output] > CANCELLATION**2 * ssr[output] and not perfect
        solutions.append(
            LeastSquaresSolution(
                coef=coef[output],
                coef_remainder=remainder[output] if cancels else None,
                span=factorisation.span,
                inverse=inverse,
                ssr=max(float(ssr[output]), 0.0),
                perfect=perfect,
                centred_tss=tss,
            )
        )
    return solutions


def _refine(
    rows: Rows, factorisation: Factorisation, coef: Floats
) -> tuple[Floats, Floats, Floats]:
    """Newton steps on the gradient in extended precision: coefficients, remainders and SSR."""
    # Each step leaves about this share of the error. The rank rule keeps it below one.
    contraction = min((factorisation.cancellation * EPSILON) ** 2, 1e-3)
    steps = math.log(EPSILON if factorisation.small else LARGE_JOB_ERROR) / math.log(contraction)
    remainder = None
    for _ in range(math.ceil(steps)):
        (high, low), squares = rows.total(partial(_gradient, coef, remainder), _add_gradients)
        gradient = high + low
        step = factorisation.solve(gradient)
        coef, remainder = two_sum(coef, step if remainder is None else step + remainder)
    assert remainder is not None
    return coef, remainder, squares - np.einsum("ij,ij->i", step, gradient)


def _gradient(coef: Floats, remainder: Floats | None, block: Block) -> tuple[Pair, Floats]:
    """X'W r, (t, p) in two floats, and r'W r, (t,), for r = y - X (coef + remainder)."""
    split = SplitBlock(block)
    high, low = split.dot(coef)
    residual, error = two_sum(block.y, -high)
    error -= low if remainder is None else low + block.dot(remainder)
    weighted = residual, error = two_sum(residual, error)
    if block.weights is not None:
        weighted = (residual * block.weights, error * block.weights)
    return split.tdot(weighted), np.einsum("ij,ij->i", weighted[0], residual)


def _add_gradients(a: tuple[Pair, Floats], b: tuple[Pair, Floats]) -> tuple[Pair, Floats]:
    return add_pairs(a[0], b[0]), a[1] + b[1]


def constant_coefficients(rows: Rows) -> Floats | None:
    """The combination of the columns that is a column of ones, if there is one."""
    if rows.layout.absorbed:
        return np.zeros(rows.layout.width)
    if rows.layout.intercept:
        return np.eye(1, rows.layout.width)[0]
    (fit,) = solve(rows.map(_ones, replace(rows.layout, outputs=1)))
    return fit.coef if fit.perfect else None


def _ones(block: Block) -> Block:
    return block.with_outputs(np.ones((1, len(block))))
