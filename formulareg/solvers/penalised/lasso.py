"""Lasso and elastic net: minimise b'(matrix)b/2 - b'(target) + l1·‖b‖₁ + l2·‖b‖²/2.

Given the signs of b this is a linear system, so the search is over signs (Lee, Battle, Raina
and Ng, 2007), and it ends when the KKT conditions hold.
"""

from __future__ import annotations

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics import lapack
from formulareg.numerics.arrays import Floats, Ints

# Dependent columns, such as all the dummies of a factor, can give the lasso many optima. A ridge
# of this share of each variance picks the shortest, which no order of the columns changes.
TIE_BREAK = 1e-8
KKT_ROUNDING = 1e-13  # The error of a computed gradient, relative to the sum of its terms.
SWEPT_ENOUGH = 1e-11  # Coordinate descent must get this close: well within the tie-break.
MOST_UNBIASING = 100  # Each round shrinks the tie-break's bias by about TIE_BREAK / eigenvalue.
COMPILED_FROM = 100  # With fewer columns, a whole path takes less time than loading numba.
MOST_SWEEPS = 60  # By then coordinate descent has cost as much as the search over signs.


class Net:
    """One quadratic, to be solved at any penalty."""

    def __init__(self, matrix: Floats, target: Floats, l1_ratio: float) -> None:
        self.matrix, self.target, self.l1_ratio = matrix, target, l1_ratio
        self.norms = np.sqrt(matrix.diagonal())
        self.tie_break = TIE_BREAK * matrix.diagonal()
        self.reach = float(np.abs(target / self.norms).max(initial=0.0))
        self.wide = len(target) >= COMPILED_FROM

    def solve(self, penalty: float, start: Floats | None = None) -> Floats:
        """(q,) The optimum. Centring the tie-break on the last answer removes its bias."""
        l1, ridge = self._split(penalty)
        coef = np.zeros(len(self.target)) if start is None else start
        coef = self._minimise(self.target, l1, ridge, coef)
        centre, pull = np.zeros(len(coef)), ridge - penalty * (1 - self.l1_ratio)
        for _ in range(MOST_UNBIASING):
            if (pull * np.abs(coef - centre) <= self._rounding(coef) / 100).all():
                break
            centre, coef = coef, self._minimise(self.target + pull * coef, l1, ridge, coef)
        return coef

    def path(self, penalties: Floats) -> Floats:
        """(s, q) The optimum, with the tie-break, at each of the falling penalties."""
        path, at = np.zeros((len(penalties), len(self.target))), 0
        while at < len(penalties):
            start = path[at - 1]
            if self.wide and at > 1:  # Between changes of sign the path is nearly straight.
                ahead = (penalties[at] - penalties[at - 1]) / (
                    penalties[at - 1] - penalties[at - 2]
                )
                line = start + ahead * (start - path[at - 2])
                start = np.where(line * start > 0, line, 0.0)
            path[at] = self._minimise(self.target, *self._split(penalties[at]), start)
            at += 1
            if not self.wide:
                run = self._while_signs_hold(np.sign(path[at - 1]), penalties[at:])
                path[at : at + len(run)] = run
                at += len(run)
        return path

    def _split(self, penalty: float) -> tuple[float, Floats]:
        return penalty * self.l1_ratio, np.maximum(penalty * (1 - self.l1_ratio), self.tie_break)

    def _rounding(self, coef: Floats) -> Floats:
        return KKT_ROUNDING * (self.reach + np.abs(coef) @ self.norms)[..., None] * self.norms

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

    def _minimise(self, target: Floats, l1: float, ridge: Floats, start: Floats) -> Floats:
        coef = start.copy()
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
