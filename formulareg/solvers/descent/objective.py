"""The three losses as one: quadratic within a threshold, and linear beyond it.

Squared loss has no threshold. Huber's follows a robust scale of the residuals. For absolute loss
it shrinks in stages, until rounding the corner no longer matters.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import GAUSSIAN
from formulareg.solvers.descent.scaling import Working, group_squares

HUBER_SCALES = 1.345  # This threshold keeps 95% of the efficiency of least squares.
# E min(z², c²) / c² for a standard normal z and c = HUBER_SCALES.
_TAILS = math.erfc(HUBER_SCALES / math.sqrt(2))
_DENSITY = math.exp(-(HUBER_SCALES**2) / 2) / math.sqrt(2 * math.pi)
CLIPPED_SHARE = (1 - _TAILS - 2 * HUBER_SCALES * _DENSITY) / HUBER_SCALES**2 + _TAILS
SHRINK = 4  # The most that a threshold falls at once, so that each stage starts near its optimum.
SMOOTHING_COST = 1e-4  # The share of the absolute loss that its rounded corner may cost.
RESIDUAL_ROUNDING = 8 * EPSILON  # Relative to the terms of the fitted values.
LEAST_THRESHOLD = 1e4  # In roundings of a residual; below it the gradient is mostly noise.
UNCHECKED_CAUTION = 100  # A gradient understates the distance along nearly dependent columns.


@dataclass(frozen=True, eq=False)
class Point:
    """Weighted means at one set of working coefficients, with ψ the clipped residual."""

    coef: Floats  # (p,)
    threshold: float
    downhill: Floats  # (p,) xψ: the gradient of `smooth`, negated.
    steps: Floats  # (p,) 1 / (x²ψ/r): the step that each column would take on its own.
    smooth: float  # ψ(r - ψ/2), which descent minimises.
    absolute: float  # |r|. Not measured for squared loss.
    spread: float  # The root mean square of ψ.
    stiffness: float = 1.0  # With a family, the information.


class Objective:
    """The loss of one output."""

    def __init__(self, working: Working, output: int, loss: str) -> None:
        self.working, self.output, self.loss = working, output, loss
        self.scaling, self.family = working.scaling, GAUSSIAN
        self.freedom = max(working.nobs - self.scaling.span.rank, 1) / working.nobs
        squares = self.scaling.squares
        self.reciprocals = 1 / np.where(squares > 0, squares, np.inf)

    def start(self) -> Point:
        """The best constant, or zero without an intercept."""
        point = self.at(np.zeros(self.scaling.layout.width), np.inf)
        if self.loss == "squared" or point.spread == 0:
            return point
        return self.at(point.coef, point.spread)

    def at(self, coef: Floats, threshold: float) -> Point:
        """One pass."""
        with np.errstate(all="ignore"):  # The caller judges a step that overflows.
            sums = self.working.rows.total(partial(_sums, self.output, coef, threshold))
            means = sums / self.scaling.weight
            cross, square, absolute, stiffness = means[:4]
            downhill, steps = means[4 : 4 + len(coef)], self.reciprocals
            if threshold < np.inf:
                curvature = means[4 + len(coef) :]
                curvature[self.scaling.layout.dense] = stiffness
                steps = np.where(steps > 0, 1 / curvature, 0.0)
            smooth = cross - square / 2
        return Point(coef, threshold, downhill, steps, smooth, absolute, math.sqrt(square))

    def reported(self, point: Point) -> float:
        """The mean of r², of |r|, or of Huber's loss."""
        if self.loss == "absolute":
            return point.absolute
        return point.smooth * (2 if self.loss == "squared" else 1)

    def slope(self, point: Point) -> float:
        """The length of the gradient on standardised columns."""
        return math.sqrt(point.downhill**2 @ self.reciprocals)

    def rounding(self, point: Point) -> float:
        """The error in a computed residual."""
        return RESIDUAL_ROUNDING * math.sqrt(point.coef**2 @ self.scaling.squares)

    def is_within(self, point: Point, tol: float) -> bool:
        """Whether the root of the score statistic, n g'(X'WX)⁻g / mean ψ², is at most tol.

        That is the distance to the optimum in standard errors. It also bounds the change in any
        ψ that makes X'Wψ vanish, and so, by duality, the excess loss.
        """
        allowed = tol * point.spread / math.sqrt(self.working.nobs)
        floor = self.rounding(point)
        if not self.scaling.checked:
            return self.slope(point) <= allowed / UNCHECKED_CAUTION + floor
        if self.slope(point) > allowed + floor:
            return False
        newton = self.working.factorisation.solve(point.downhill[None])[0] * self.scaling.weight
        return bool(newton @ point.downhill <= (allowed + floor) ** 2)

    def for_sweep(self, point: Point) -> tuple[Floats, Floats]:
        """(p,) The scale of each column's stochastic step, and its share of the full gradient."""
        return point.steps, point.downhill * self.reciprocals

    def swept(self, point: Point, block: Block) -> Floats | None:
        """The rows' weights in a stochastic step."""
        return block.weights

    def moved_on(self, point: Point, tol: float) -> Point | None:
        """The same coefficients under the threshold that suits them, unless that is final."""
        threshold = self._next_threshold(point, tol)
        return None if threshold == point.threshold else self.at(point.coef, threshold)

    def _next_threshold(self, point: Point, tol: float) -> float:
        """The threshold that suits these residuals: the same one if it is final. One pass."""
        threshold, least = point.threshold, LEAST_THRESHOLD * self.rounding(point)
        if threshold == np.inf or threshold <= least:
            return threshold
        sums = self.working.rows.total(partial(_profile, self.output, point.coef, threshold))
        outside, logs, squares, cost = sums / self.scaling.weight
        if self.loss == "absolute":
            # A geometric mean of most residuals, which a few wild ones cannot inflate.
            typical = math.exp(logs / outside) * outside if outside >= self.freedom / 2 else 0.0
            return threshold if cost <= SMOOTHING_COST * typical else threshold / SHRINK
        # Huber's "proposal 2": mean min(r², δ²) = δ² CLIPPED_SHARE (n - rank) / n.
        room = CLIPPED_SHARE * self.freedom - outside
        wanted = math.sqrt(squares / room) if room > 0 else np.inf
        if abs(wanted / threshold - 1) <= tol:
            return threshold
        # The Newton step above is trusted only near the step of plain iteration, which is safe.
        ratio = point.spread / threshold / math.sqrt(CLIPPED_SHARE * self.freedom)
        low, high = sorted([ratio, ratio**4])
        return threshold * max(min(max(wanted / threshold, low), high), ratio / SHRINK, 1e-3)


def _sums(output: int, coef: Floats, threshold: float, block: Block) -> Floats:
    """Σwψr, Σwψ², Σw|r| and Σwψ/r; X'Wψ; and with a threshold, the groups' Σwx²ψ/r."""
    weights = block.weights
    clipped = residuals = block.y[output] - block.dot(coef)
    absolute, stiffness, curvature = 0.0, 0.0, np.empty(0)
    if threshold < np.inf:
        sizes = np.abs(residuals)
        ratios = threshold / np.maximum(sizes, threshold)
        clipped = residuals * ratios
        if weights is not None:
            sizes, ratios = sizes * weights, ratios * weights
        absolute, stiffness, curvature = sizes.sum(), ratios.sum(), group_squares(block, ratios)
    weighted = clipped if weights is None else clipped * weights
    scalars = [_inner(weighted, residuals), _inner(weighted, clipped), absolute, stiffness]
    return np.concatenate([scalars, block.tdot(weighted), curvature])


def _profile(output: int, coef: Floats, threshold: float, block: Block) -> Floats:
    """Beyond the threshold, Σw and Σw log|r|. Within it, Σwr² and the duality gap of smoothing."""
    sizes = np.abs(block.y[output] - block.dot(coef))
    weights = block.w
    outside = weights * (sizes > threshold)
    inside = (weights - outside) * sizes
    logs = _inner(outside, np.log(np.maximum(sizes, threshold)))
    squares = _inner(inside, sizes)
    return np.array([outside.sum(), logs, squares, inside.sum() - squares / threshold])


def _inner(a: Floats, b: Floats) -> float:
    """a @ b, for which BLAS would wake its threads: slow on a block, above all on a busy CPU."""
    return np.einsum("i,i", a, b)
