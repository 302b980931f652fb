"""Half the mean deviance of a family, as a loss for descent."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from formulareg.errors import ConvergenceError, SeparationError
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.factorisation import factorise
from formulareg.numerics.families import Family, NegativeBinomial, theta_of
from formulareg.solvers import glm
from formulareg.solvers.descent.objective import (
    RESIDUAL_ROUNDING,
    UNCHECKED_CAUTION,
    Objective,
    Point,
)
from formulareg.solvers.descent.scaling import Working, group_squares
from formulareg.solvers.theta import theta_at

# A row at a bound whose squared Pearson residual is this share of the first mean may be separated.
NEARLY_CERTAIN = 1e-6


class Deviance(Objective):
    """`spread` is of Pearson's residuals, and `absolute` their least square at a bound."""

    def __init__(self, working: Working, output: int, family: Family) -> None:
        super().__init__(working, output, "deviance")
        self.rows = working.rows.output(output)
        self.fits_theta = isinstance(family, NegativeBinomial) and family.theta is None
        self.family = replace(family, theta=1.0) if self.fits_theta else family  # type: ignore[call-arg]
        self.suspect = 0.0  # The `absolute` from which to look for separation, which is done once.

    def start(self) -> Point:
        coef = np.zeros(self.scaling.layout.width)
        if self.scaling.layout.intercept:
            size, offset = self.rows.total(_response_and_offset) / self.scaling.weight
            with np.errstate(divide="ignore"):
                coef[0] = self.family.curve.predictor(size) - offset
        if not math.isfinite((point := self.at(coef, np.inf)).smooth + coef[0]):
            self._refuse_separation()
            raise ConvergenceError(
                "Descent has no start that gives every row a mean that the family allows. Keep "
                "the intercept, check any offset, or use method='glm'."
            )
        self.suspect = NEARLY_CERTAIN * point.spread**2
        return point

    def at(self, coef: Floats, threshold: float) -> Point:
        with np.errstate(all="ignore"):  # The caller judges a step that overflows.
            sums, closest = self.rows.total(partial(_sums, self.family, coef), _merged)
            means = sums / self.scaling.weight
            (deviance, pearson, stiffness), (downhill, curvature) = (
                means[:3],
                means[3:].reshape(2, -1),
            )
            curvature[self.scaling.layout.dense] = stiffness
            steps = np.where((self.reciprocals > 0) & (curvature > 0), 1 / curvature, 0.0)
        return Point(
            coef, threshold, downhill, steps, deviance / 2, closest, math.sqrt(pearson), stiffness
        )

    def reported(self, point: Point) -> float:
        return 2 * point.smooth

    def slope(self, point: Point) -> float:
        return math.sqrt(point.downhill**2 @ point.steps)

    def rounding(self, point: Point) -> float:
        scale = 0.0 if self.family.link == "inverse" else RESIDUAL_ROUNDING
        return (super().rounding(point) + scale) * math.sqrt(point.stiffness)

    def is_within(self, point: Point, tol: float) -> bool:
        """The same, with the information at this point."""
        allowed = tol * point.spread / math.sqrt(self.working.nobs)
        allowed = allowed / (1 if self.scaling.checked else UNCHECKED_CAUTION) + self.rounding(
            point
        )
        # Under separation the decrement is at least the square of some row's residual.
        settled = self.slope(point) <= allowed
        if self.suspect and point.absolute < max(
            self.suspect, settled * 4 * self.working.nobs * allowed**2
        ):
            self._refuse_separation()
        if not (settled and self.scaling.checked):
            return settled
        information = factorise(
            self.rows.reweighted(partial(_information, self.family, point.coef))
        )
        newton = information.solve(point.downhill[None])[0] * self.scaling.weight
        return bool(newton @ point.downhill <= allowed**2)

    def moved_on(self, point: Point, tol: float) -> Point | None:
        """With the theta that suits these means, unless it is the same."""
        if not self.fits_theta:
            return None
        last, theta = theta_of(self.family), theta_at(self.rows, point.coef)
        if math.isclose(
            1 / last, 1 / theta, rel_tol=tol / math.sqrt(self.working.nobs), abs_tol=1e-11
        ):
            return None
        self.family = replace(self.family, theta=theta)  # type: ignore[call-arg]
        return self.at(point.coef, np.inf)

    def for_sweep(self, point: Point) -> tuple[Floats, Floats]:
        """Within an epoch, each row's score is taken as linear about the epoch's start."""
        return point.steps * point.stiffness, point.downhill * point.steps

    def swept(self, point: Point, block: Block) -> Floats | None:
        y, eta = block.y[self.output], block.plus_offset(block.dot(point.coef))
        return block.w * self.family.derivatives(y, eta)[1] / point.stiffness

    def _refuse_separation(self) -> None:
        self.suspect = 0.0
        if glm.solve(self.working.source.output(self.output), None, self.family)[0].separation:
            raise SeparationError(
                "There is separation: some rows can be predicted perfectly, so descent would never "
                "end. Use method='glm', which names the coefficients that run away, or a penalty."
            )


def _response_and_offset(block: Block) -> Floats:
    return np.array([np.abs(block.y[0]), block.plus_offset(np.zeros(len(block)))]) @ block.w


def _information(family: Family, coef: Floats, block: Block) -> Floats:
    return block.w * family.derivatives(block.y[0], block.plus_offset(block.dot(coef)))[1]


def _sums(family: Family, coef: Floats, block: Block) -> tuple[Floats, float]:
    """The deviance, Pearson's χ² and the information; X'W score; and the groups' information."""
    y, eta, weights = block.y[0], block.plus_offset(block.dot(coef)), block.w
    score, information = family.derivatives(y, eta)
    squares = np.where(information > 0, score**2 / information, 0.0)
    scalars = np.einsum(
        "ij,j", np.array([family.deviance_at(y, eta), squares, information]), weights
    )
    sums = [scalars, block.tdot(weights * score), group_squares(block, weights * information)]
    return np.concatenate(sums), squares.min(initial=np.inf, where=family.sides(y) != 0)


def _merged(a: tuple[Floats, float], b: tuple[Floats, float]) -> tuple[Floats, float]:
    return a[0] + b[0], min(a[1], b[1])
