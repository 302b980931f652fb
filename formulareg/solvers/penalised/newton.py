"""Newton's method on a penalised deviance: each step is a penalised weighted least squares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.numerics.families import Family
from formulareg.solvers.penalised.quadratic import Quadratic

# The decrement at which to stop, over the objective. The step is still taken, and leaves an
# error of about this size.
ON_THE_PATH, AT_THE_END = 1e-7, 1e-20
TRUSTED = 1e-9  # A step this short cannot overshoot, and rounding may hide what it gains.
# No row's information counts for less than this share of the mean. That changes the steps and
# not their end, and keeps a curvature for columns whose rows are all predicted with certainty.
LEAST_INFORMATION = 1e-10
MOST_STEPS, MOST_HALVINGS = 500, 60


@dataclass(frozen=True, eq=False)
class Expansion:
    """Half the mean deviance near a constant and q slopes, with the constant solved for."""

    loss: float
    quadratic: Quadratic
    information: float  # The mean.
    constant_step: float  # If the slopes stayed. Zero without an intercept, as is `centre`.
    centre: Floats  # (q,) The columns' means under the working weights.


# For each of these fits the expansion at its coefficients, or None where the loss is not finite.
Expand = Callable[[list[int], list[Floats]], Sequence[Expansion | None]]


def working(family: Family, y: Floats, eta: Floats, weights: Floats) -> tuple[Floats, ...]:
    """The weighted deviance, and each row's weighted score and information. Rows come last."""
    eta = np.where(weights > 0, eta, 1.0)
    with np.errstate(all="ignore"):  # A trial may go anywhere. Its deviance then tells.
        score, information = family.derivatives(y, eta, observed=True)
        deviance = np.einsum("...i,...i", weights, family.deviance_at(y, eta))
        least = LEAST_INFORMATION * (weights * information).sum(axis=-1, keepdims=True)
        least /= np.maximum(weights.sum(axis=-1, keepdims=True), np.finfo(float).tiny)
        return deviance, weights * score, weights * np.maximum(information, least)


class _Descent:
    """One fit's steps. A step that does not lower the objective is halved."""

    def __init__(self, start: Floats, safe: Floats, penalty: float, exact: bool) -> None:
        self.trial, self.safe, self.penalty, self.exact = start, safe, penalty, exact
        self.objective, self.decrement, self.halvings = np.inf, np.inf, 0
        self.last: Expansion

    def advance(self, found: Expansion | None) -> bool:
        """Whether `trial` has become the optimum."""
        trusted = self.decrement < TRUSTED * self.objective
        if found is None or not (self.objective == np.inf or trusted or self._is_lower(found)):
            self.trial, self.halvings = (self.trial + self.safe) / 2, self.halvings + 1
            # Where no share of a step helps, all that it promised was rounding.
            return found is not None and self.halvings > MOST_HALVINGS
        quadratic, slopes, self.halvings = found.quadratic, self.trial[1:], 0
        objective = found.loss + self._cost(quadratic, self.trial)
        step, decrement = np.zeros(len(slopes)), found.information * found.constant_step**2
        if self.penalty < np.inf:
            solve = quadratic.solve if self.exact else quadratic.near
            step, ridge = (
                solve(self.penalty, slopes) - slopes,
                self.penalty * (1 - quadratic.l1_ratio),
            )
            decrement += float(step @ (quadratic.times(step) + ridge * step))
        stalled = trusted and decrement >= self.decrement
        self.safe, self.last = self.trial, found
        self.objective, self.decrement = objective, decrement
        self.trial = self.trial + np.append(found.constant_step - found.centre @ step, step)
        noise = found.information * (64 * EPSILON) ** 2 * (1 + self.safe @ self.safe)
        tolerance = AT_THE_END if self.exact else ON_THE_PATH
        return bool(stalled or decrement <= tolerance * objective + noise)

    def _is_lower(self, found: Expansion) -> bool:
        return found.loss + self._cost(self.last.quadratic, self.trial) <= self.objective

    def _cost(self, quadratic: Quadratic, scaled: Floats) -> float:
        """The penalty, with any tie-break that the steps take in."""
        slopes, ratio = scaled[1:], quadratic.l1_ratio
        if self.penalty == np.inf:
            return 0.0
        ridge = np.maximum(self.penalty * (1 - ratio), 0.0 if self.exact else quadratic.tie_break)
        return float(self.penalty * ratio * np.abs(slopes).sum() + (ridge * slopes) @ slopes / 2)


def minimise(
    expand: Expand, starts: Sequence[Floats], safe: Sequence[Floats], penalty: float, exact: bool
) -> list[tuple[Floats, Expansion]]:
    """Each fit's optimum, and its last expansion. The fits step together, to share passes.

    A start whose loss is not finite retreats towards `safe`. An infinite penalty fits the constant.
    """
    descents = [_Descent(*pair, penalty, exact) for pair in zip(starts, safe, strict=True)]
    pending = list(range(len(descents)))
    for _ in range(MOST_STEPS):
        found = expand(pending, [descents[fit].trial for fit in pending])
        pending = [
            fit for fit, at in zip(pending, found, strict=True) if not descents[fit].advance(at)
        ]
        if not pending:
            return [(each.trial, each.last) for each in descents]
    raise ConvergenceError(
        "No penalised fit was found that gives every row a mean that the family allows. Keep the "
        "intercept, check any offset, or use link='log' or a larger penalty."
    )
