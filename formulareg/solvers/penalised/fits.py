"""What the solver asks of one output's rows, however they are held."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from formulareg.numerics.arrays import Floats
from formulareg.solvers.penalised.problem import Scaling, Standardiser

CHOOSING = "Choosing the penalty"


@dataclass(frozen=True, eq=False)
class Trial:
    """The fits at s falling penalties, and their errors on k folds."""

    path: Floats  # (s, 1 + q) Of all the rows, on their standardised columns.
    losses: Floats  # (k, s) Each fold's weighted sum of deviances.
    weights: Floats  # (k,)


class Fits(ABC):
    standardiser: Standardiser
    scaling: Scaling  # Of all the rows.

    @abstractmethod
    def at_null(self) -> tuple[Floats, Floats]:
        """(q,) The gradient and the diagonal of the curvature, where every slope is zero."""

    @abstractmethod
    def trial(self, penalties: Floats, enough: float) -> Trial:
        """A wide path ends early, once a sum of squares is the share `enough` of the null's."""

    @abstractmethod
    def fit(self, penalty: float, start: Floats | None) -> tuple[Floats, float]:
        """(1 + q,) The optimum for all the rows, and the trace of its hat matrix."""

    def coefficients(self, scaled: Floats) -> Floats:
        return self.standardiser.coefficients(self.scaling, scaled)
