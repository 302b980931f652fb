"""The lasso and the elastic net from cross-products."""

from __future__ import annotations

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics import lapack
from formulareg.numerics.arrays import Floats, Ints
from formulareg.solvers.penalised.quadratic import COMPILED_FROM, SparseQuadratic, extrapolated
from formulareg.solvers.penalised.ridge import ridge

SWEPT_ENOUGH = 1e-11  # Coordinate descent must get this close: well within the tie-break.
MOST_SWEEPS = 60  # By then coordinate descent has cost as much as the search over signs.


class Net(SparseQuadratic):
    def __init__(self, matrix: Floats, target: Floats, l1_ratio: float) -> None:
        super().__init__(target, matrix.diagonal(), l1_ratio)
        self.matrix, self.wide = matrix, len(target) >= COMPILED_FROM

    def times(self, coef: Floats) -> Floats:
        return self.matrix @ coef

    def effective(self, coef: Floats, penalty: float) -> float:
        active = coef.nonzero()[0]
        among_active = self.matrix.take(active, axis=0).take(active, axis=1)
        return ridge(among_active, coef[active], penalty * (1 - self.l1_ratio))[1]

    def path(self, penalties: Floats) -> Floats:
        path, at = np.zeros((len(penalties), len(self.target))), 0
        while at < len(penalties):
            start = (
                extrapolated(path[:at], penalties[: at + 1]) if self.wide and at else path[at - 1]
            )
            path[at] = self.near(penalties[at], start)
            at += 1
            if not self.wide:
                run = self._while_signs_hold(np.sign(path[at - 1]), penalties[at:])
                path[at : at + len(run)] = run
                at += len(run)
        return path

    def _while_signs_hold(self, signs: Floats, penalties: Floats) -> Floats:
        """The optima at as many of the next penalties as keep these signs, solved together."""
        active = signs.nonzero()[0]
        ahead = penalties[: max(2000 // (len(active) ** 2 + 1), 4) if self.l1_ratio < 1 else None]
        l1, coef = ahead[:, None] * self.l1_ratio, np.zeros((len(ahead), len(signs)))
        sides = self.target[active] - l1 * signs[active]
        if self.l1_ratio == 1:
            coef[:, active] = self._on_face(active, self.tie_break, sides.T).T
        else:
            ridges = np.maximum(ahead[:, None] - l1, self.tie_break[active])
            systems = self.matrix[active[:, None], active] + ridges[:, None] * np.eye(len(active))
            coef[:, active] = np.linalg.solve(systems, sides[..., None])[..., 0]
        slack = l1 + self._rounding(coef) - np.abs(self.target - coef @ self.matrix)
        holds = (np.where(signs, coef * signs, slack) > 0).all(axis=1)
        return coef if holds.all() else coef[: holds.argmin()]

    def _on_face(self, active: Ints, ridge: Floats, sides: Floats) -> Floats:
        if not sides.size:
            return sides
        system = self.matrix.take(active, axis=0).take(active, axis=1)
        system.flat[:: len(active) + 1] += ridge[active]
        _, solved, failed = lapack.dposv(system.T, sides, lower=1, overwrite_a=1)
        if failed:
            raise ConvergenceError("The columns are too nearly constant to penalise. Centre them.")
        return solved

    def minimise(self, pull: Floats | float, l1: float, ridge: Floats, start: Floats) -> Floats:
        coef, target = start.copy(), self.target + pull
        if self.wide:
            from formulareg.solvers.penalised.kernel import sweep_coordinates

            gradient, enough = target - self.matrix @ coef, SWEPT_ENOUGH * self.reach
            if sweep_coordinates(self.matrix, gradient, l1, ridge, coef, enough, MOST_SWEEPS):
                return coef
        signs, seen = np.sign(coef), set()
        while True:
            coef = self._descend(target, l1, ridge, coef, signs)
            signs, gradient = np.sign(coef), target - self.matrix @ coef
            excess = (np.abs(gradient) - l1 - self._rounding(coef)) * (signs == 0)
            entering = (excess > 0).nonzero()[0]
            # The loss falls in every round, so only rounding can bring the same signs back.
            if not len(entering) or signs.tobytes() in seen:
                return coef
            seen.add(signs.tobytes())
            most = 8 + np.count_nonzero(signs) // 2
            if len(entering) > most:
                entering = np.argsort(-excess / self.norms)[:most]
            signs[entering] = np.sign(gradient[entering])

    def _descend(
        self, target: Floats, l1: float, ridge: Floats, coef: Floats, signs: Floats
    ) -> Floats:
        """Move towards the optimum for these signs, dropping columns that would change theirs."""

        def loss(b: Floats) -> float:
            return float(b @ ((self.matrix @ b + ridge * b) / 2 - target + l1 * signs))

        while True:
            active, goal = signs.nonzero()[0], np.zeros(len(coef))
            goal[active] = self._on_face(active, ridge, (target - l1 * signs)[active])
            wrong = (goal * signs < 0).nonzero()[0]
            if not len(wrong):
                return goal
            shares = coef[wrong] / (coef[wrong] - goal[wrong])
            coef = coef + shares.min() * (goal - coef)
            goal[wrong] = 0
            if len(wrong) > 1 and loss(goal) < loss(coef):  # Then all can be dropped at once.
                coef = goal
            else:
                wrong = wrong[shares == shares.min()]
            coef[wrong], signs[wrong] = 0, 0
            coef[coef * signs < 0] = 0
