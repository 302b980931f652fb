"""The penalised quadratic b'Mb/2 - b'(target) + l1·‖b‖₁ + l2·‖b‖²/2, however M is held."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from formulareg.numerics.arrays import Floats

# Dependent columns, such as all the dummies of a factor, can give the lasso many optima. A ridge
# of this share of each variance picks the shortest, which no order of the columns changes.
TIE_BREAK = 1e-8
KKT_ROUNDING = 1e-13  # The error of a computed gradient, relative to the sum of its terms.
MOST_UNBIASING = 100  # Each round shrinks the tie-break's bias by about TIE_BREAK / eigenvalue.
COMPILED_FROM = 100  # With fewer columns, a whole path takes less time than loading numba.


class Quadratic(ABC):
    """To be solved at any penalty. `variances` is the diagonal of M."""

    def __init__(self, target: Floats, variances: Floats, l1_ratio: float) -> None:
        self.target, self.variances, self.l1_ratio = target, variances, l1_ratio
        self.tie_break = TIE_BREAK * (l1_ratio > 0) * variances

    @abstractmethod
    def solve(self, penalty: float, start: Floats | None = None) -> Floats:
        """(q,) The optimum."""

    def near(self, penalty: float, start: Floats) -> Floats:
        """(q,) The optimum, but for any tie-break."""
        return self.solve(penalty, start)

    @abstractmethod
    def path(self, penalties: Floats) -> Floats:
        """(s, q) The same at each of the falling penalties."""

    def path_until(self, penalties: Floats, enough: float) -> Floats:
        """Where small penalties are costly, it ends once the loss is this share of the first."""
        return self.path(penalties)

    @abstractmethod
    def times(self, coef: Floats) -> Floats:
        """M @ coef."""

    @abstractmethod
    def effective(self, coef: Floats, penalty: float) -> float:
        """The trace of the hat matrix at this optimum."""


class SparseQuadratic(Quadratic):
    """With l1 above zero. Given the signs of b it is a linear system, so the search is over signs
    (Lee, Battle, Raina and Ng, 2007), and it ends when the KKT conditions hold."""

    def __init__(self, target: Floats, variances: Floats, l1_ratio: float) -> None:
        super().__init__(target, variances, l1_ratio)
        self.norms = np.sqrt(variances)
        self.reach = float(np.abs(target / self.norms).max(initial=0.0))

    @abstractmethod
    def minimise(self, pull: Floats | float, l1: float, ridge: Floats, start: Floats) -> Floats:
        """With `pull` added to the target, and a ridge for each column."""

    def near(self, penalty: float, start: Floats) -> Floats:
        return self.minimise(0.0, *self._split(penalty), start)

    def solve(self, penalty: float, start: Floats | None = None) -> Floats:
        """Centring the tie-break on the last answer removes its bias."""
        (l1, ridge), centre = self._split(penalty), np.zeros(len(self.target))
        coef = self.near(penalty, self._cold_start(penalty) if start is None else start)
        pull = ridge - penalty * (1 - self.l1_ratio)
        for _ in range(MOST_UNBIASING):
            if (pull * np.abs(coef - centre) <= self._rounding(coef) / 100).all():
                break
            centre, coef = coef, self.minimise(pull * coef, l1, ridge, coef)
        return coef

    def _cold_start(self, penalty: float) -> Floats:
        return np.zeros(len(self.target))

    def _split(self, penalty: float) -> tuple[float, Floats]:
        return penalty * self.l1_ratio, np.maximum(penalty * (1 - self.l1_ratio), self.tie_break)

    def _rounding(self, coef: Floats) -> Floats:
        return KKT_ROUNDING * (self.reach + np.abs(coef) @ self.norms)[..., None] * self.norms


def extrapolated(path: Floats, penalties: Floats, free: int = 0) -> Floats:
    """A start for the next penalty, from (s, q) optima and s + 1 penalties.

    Between changes of sign the path is nearly straight. The first `free` columns may change theirs.
    """
    if len(path) < 2:
        return path[-1]
    ahead = (penalties[-1] - penalties[-2]) / (penalties[-2] - penalties[-3])
    line = path[-1] + ahead * (path[-1] - path[-2])
    line[free:] *= line[free:] * path[-1, free:] > 0
    return line


def approach(top: float, penalty: float) -> Floats:
    """Penalties that halve on the way down to this one. A leap would let in every column."""
    return penalty * 2.0 ** np.arange(int(np.log2(max(top / penalty, 1))), -1, -1)
