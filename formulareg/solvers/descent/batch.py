"""Steps along the gradient of all the rows."""

from __future__ import annotations

from collections import deque

import numpy as np

from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.solvers.descent.objective import Objective, Point

MEMORY = 20  # Earlier steps that shape the next. Each costs a few operations a column.
FLAT_ENOUGH = 0.5  # A line search ends once this share of the slope is left.
MOST_TRIALS = 40


class FixedRate:
    """Plain gradient descent: one pass an epoch."""

    def __init__(self, objective: Objective, rate: float) -> None:
        self.objective, self.rate = objective, rate

    def epoch(self, point: Point) -> Point:
        step = self.rate * point.steps * point.downhill
        return self.objective.at(point.coef + step, point.threshold)


class QuasiNewton:
    """The gradient, bent by the last few steps (L-BFGS), with a pass for each length tried."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.memory: deque[tuple[Floats, Floats, float]] = deque(maxlen=MEMORY)

    def epoch(self, point: Point) -> Point:
        if self.objective.slope(point) <= self.objective.rounding(point) / 8:
            return point
        reached = self._search(point, self._direction(point))
        step, change = reached.coef - point.coef, point.downhill - reached.downhill
        curvature = float(step @ change)
        if curvature > 0:
            self.memory.append((step, change, curvature))
        else:
            self.memory.clear()
        return reached

    def _direction(self, point: Point) -> Floats:
        """The two-loop recursion of Nocedal (1980)."""
        direction, shares = point.downhill.copy(), []
        for step, change, curvature in reversed(self.memory):
            shares.append(step @ direction / curvature)
            direction -= shares[-1] * change
        direction *= point.steps
        if self.memory:
            _, change, curvature = self.memory[-1]
            direction *= curvature / (change**2 @ point.steps)
        for step, change, curvature in self.memory:
            direction += (shares.pop() - change @ direction / curvature) * step
        return direction

    def _search(self, point: Point, direction: Floats) -> Point:
        """Bracket the zero of the slope, which stays accurate where a fall in the loss does not."""
        first = float(point.downhill @ direction)
        if not first > 0:
            return point
        best, length = point, 1.0
        short, short_slope, long, long_slope = 0.0, first, np.inf, 0.0
        for attempt in range(MOST_TRIALS):
            trial = self.objective.at(point.coef + length * direction, point.threshold)
            slope = float(trial.downhill @ direction)
            if not np.isfinite(slope + trial.smooth):  # Some mean is impossible there.
                long, long_slope, length = length, -short_slope, (short + length) / 2
                continue
            no_worse = slope >= 0 or trial.smooth <= point.smooth * (1 + 64 * EPSILON)
            if abs(slope) <= FLAT_ENOUGH * first and no_worse:
                return trial
            if slope > 0:
                best, short, short_slope = trial, length, slope
            else:
                long, long_slope = length, slope
            if long == np.inf:
                length *= 4
            else:  # The secant is exact for a quadratic, and halving is safe for the rest.
                share = 0.5 if attempt % 2 else short_slope / (short_slope - long_slope)
                length = short + share * (long - short)
        return best
