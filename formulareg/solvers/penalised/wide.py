"""The lasso and the elastic net on the rows themselves, where they are fewer than the columns."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics import lapack
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.solvers.penalised.lasso import Net
from formulareg.solvers.penalised.quadratic import (
    COMPILED_FROM,
    Quadratic,
    SparseQuadratic,
    approach,
)
from formulareg.solvers.penalised.ridge import Ridge, RowRidge, hat_trace

# Newton's method on the residuals divides by the ridge, whose pull must be this share of l1's.
FELT_RIDGE = 1e-3
MOST_DUAL_STEPS, MOST_HALVINGS = 500, 40


def on_products(matrix: Floats, target: Floats, l1_ratio: float) -> Quadratic:
    return Net(matrix, target, l1_ratio) if l1_ratio else Ridge(matrix, target)


def on_rows(columns: Floats, y: Floats, l1_ratio: float, compiled: bool = False) -> Quadratic:
    """For ‖y - b @ columns‖²/2, with columns (q, m). `compiled` says that numba is worth it."""
    if not l1_ratio and len(columns) > len(y):
        return RowRidge(columns, y)
    if l1_ratio and (compiled or len(columns) >= COMPILED_FROM):
        return RowNet(columns, y, l1_ratio)
    return on_products(columns @ columns.T, columns @ y, l1_ratio)


def screened(
    gradient: Floats, coef: Floats, l1: float, solve_among: Callable[[Ints], Floats]
) -> Floats:
    """Solve among the columns that the strong rule keeps (Tibshirani et al., 2012), and again
    with any others whose gradient then passes l1.

    `gradient` is that at `coef`, an optimum nearby. `solve_among` gives the new one, as does this.
    """
    sizes = np.abs(gradient)
    last = sizes.max(initial=l1, where=coef == 0)
    chosen = (coef != 0) | (sizes >= max(2 * l1 - last, min(l1, 0.8 * last)))
    while True:
        gradient = solve_among(chosen.nonzero()[0])
        missed = (np.abs(gradient) > l1) & ~chosen
        if not missed.any():
            return gradient
        chosen |= missed


class RowNet(SparseQuadratic):
    """It remembers the last optimum, so that the next one nearby is cheap."""

    def __init__(self, columns: Floats, y: Floats, l1_ratio: float) -> None:
        super().__init__(columns @ y, np.einsum("ij,ij->i", columns, columns), l1_ratio)
        self.columns, self.y = columns, y
        self.coef, self.gradient = np.zeros(len(columns)), self.target
        self.factor: _Factor | None = None
        self.dual: _Dual | None = None

    def times(self, coef: Floats) -> Floats:
        used = coef.nonzero()[0]
        return self.columns @ (coef[used] @ self.columns[used])

    def effective(self, coef: Floats, penalty: float) -> float:
        return hat_trace(self.columns[coef != 0], penalty * (1 - self.l1_ratio))

    def path(self, penalties: Floats) -> Floats:
        return self.path_until(penalties, 0.0)

    def path_until(self, penalties: Floats, enough: float) -> Floats:
        path, coef = np.zeros((len(penalties), len(self.target))), np.zeros(len(self.target))
        for at, penalty in enumerate(penalties):
            path[at] = coef = self.near(penalty, coef)
            if at and self.residual @ self.residual < enough * (self.y @ self.y):
                return path[: at + 1]
        return path

    def _cold_start(self, penalty: float) -> Floats:
        return self.path(approach(np.abs(self.target).max() / self.l1_ratio, penalty))[-1]

    def minimise(self, pull: Floats | float, l1: float, ridge: Floats, start: Floats) -> Floats:
        if not np.array_equal(start, self.coef):
            self.factor, self.gradient = None, self.target - self.times(start)
        coef, pulls = start.copy(), pull + np.zeros(len(start))
        limits = l1 + self._rounding(coef)

        def solve_among(among: Ints) -> Floats:
            while not self._settle(among, pulls, l1, limits, ridge, coef):
                self.factor = None
            return self.columns @ self.residual + pulls

        self.coef, self.gradient = coef, screened(self.gradient, coef, l1, solve_among)
        return coef.copy()

    def _settle(
        self, among: Ints, pull: Floats, l1: float, limits: Floats, ridge: Floats, coef: Floats
    ) -> bool:
        """Move `coef` to the optimum among these columns, or say that more room is needed."""
        from formulareg.solvers.penalised.kernel import settle_signs

        active = coef.nonzero()[0]
        if len(active) > len(self.y) and (ridge * np.abs(coef)).max() > FELT_RIDGE * l1:
            self.factor, self.dual = None, self.dual or _Dual(self.columns, self.y)
            coef[among], self.residual = self.dual.solve(among, pull, l1, ridge, coef)
            return True
        if self.factor is None or not np.array_equal(ridge, self.factor.ridge):
            self.factor = _Factor(self.columns, active, ridge)
        factor, self.residual = self.factor, np.empty(len(self.y))
        factor.size, settled = settle_signs(
            self.columns, self.y, self.target + pull, pull, limits, ridge, l1, among,
            factor.upper, factor.active, factor.size, coef, self.residual,
        )  # fmt: skip
        return settled


class _Factor:
    """The Cholesky factor of the active columns' cross-products, with room for more."""

    def __init__(self, columns: Floats, active: Ints, ridge: Floats) -> None:
        self.size, self.ridge, room = len(active), ridge, len(active) * 5 // 4 + 32
        self.upper, self.active = np.empty((room, room)), np.zeros(room, dtype=np.intp)
        chosen, self.active[: self.size] = columns[active], active
        system = chosen @ chosen.T
        system.flat[:: self.size + 1] += ridge[active]
        self.upper[: self.size, : self.size] = lapack.cholesky(system)


class _Dual:
    """With more active columns than rows, Newton's method on the m residuals r.

    The coefficients are b = soft(columns @ r + pull, l1) / ridge, and r minimises the convex
    ‖r - y‖²/2 + Σ ridge·b²/2, which is quadratic between changes of sign.
    """

    def __init__(self, columns: Floats, y: Floats) -> None:
        self.columns, self.y = columns, y
        self.products, self.weights = np.zeros((len(y), len(y))), np.zeros(len(columns))

    def solve(
        self, among: Ints, pull: Floats, l1: float, ridge: Floats, coef: Floats
    ) -> tuple[Floats, Floats]:
        """The coefficients of these columns, and the residuals."""
        columns, pull, own = self.columns[among], pull[among], ridge[among]

        def measured(residual: Floats, sums: Floats) -> tuple[Floats, float]:
            found = (sums - np.clip(sums, -l1, l1)) / own
            return found, float(np.square(residual - self.y).sum() + own @ found**2)

        signs, loss, residual, sums = np.sign(coef[among]), np.inf, self.y, pull
        for _ in range(MOST_DUAL_STEPS):
            side = self.y - ((pull * np.abs(signs) - l1 * signs) / own) @ columns
            goal = self._solved(among[signs != 0], ridge, side)
            reached = columns @ goal + pull
            found, lower = measured(goal, reached)
            if np.array_equal(np.sign(found), signs):
                return found, goal
            for _ in range(MOST_HALVINGS):
                if lower < loss:
                    break
                goal, reached = (goal + residual) / 2, (reached + sums) / 2
                found, lower = measured(goal, reached)
            else:  # The signs that are left to change do so by rounding.
                return found, goal
            signs, loss, residual, sums = np.sign(found), lower, goal, reached
        raise ConvergenceError("The elastic net did not converge. Use a larger penalty.")

    def _solved(self, active: Ints, ridge: Floats, side: Floats) -> Floats:
        """By I + Σ zz'/ridge over the active columns z. Only those that changed are summed."""
        least, weights = ridge.min(), np.zeros(len(ridge))
        weights[active] = least / ridge[active]
        changed: Bools = weights != self.weights
        if np.count_nonzero(changed) > len(active):
            self.products[:], self.weights, changed = 0, 0 * weights, weights != 0
        moved = self.columns[changed]
        self.products += moved.T @ (moved * (weights - self.weights)[changed, None])
        self.weights, system = weights, self.products.copy()
        system.flat[:: len(side) + 1] += least
        return least * lapack.solve_positive(system, side)
