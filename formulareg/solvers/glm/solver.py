"""A generalised linear model's solution, and what it predicts where there is separation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import special

from formulareg.numerics.absorbing.within import Within
from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Bools, Floats, Matrix, sparse
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.families import Binomial, Family
from formulareg.numerics.rows import Rows
from formulareg.solvers.glm import absorbed
from formulareg.solvers.glm.absorbed_separation import LevelSeparation
from formulareg.solvers.glm.likelihood import held
from formulareg.solvers.glm.maximum import maximise
from formulareg.solvers.glm.separation import Separation
from formulareg.solvers.solution import LinearSolution

WHOLE = 1e-7  # A count that was computed, as a rate times an exposure, may be out by this share.
WHOLE_SUCCESSES = 1e-3  # Shares are often rounded. This is R's allowance.


@dataclass(frozen=True, eq=False, kw_only=True)
class GlmSolution(LinearSolution):
    """With separation, all but `span` is of the rows that remain, and `coef` stays finite."""

    inverse: Covariance  # Of the expected information, at a dispersion of one.
    deviance: float
    pearson_chi2: float
    perfect: bool  # Whether the residuals are no more than rounding.
    remaining_span: Span
    separation: Separation | None = None
    n_separated: int = 0
    theta_error: float | None = None  # Where theta is fitted.
    fractional: bool = False  # Whether some count, or number of successes, is not whole.
    # How the working rows lose any absorbed factors.
    within: Within | None = field(default=None, metadata={"saved": False})

    @property
    def rank(self) -> int:
        if isinstance(self.separation, LevelSeparation):
            return self.span.rank + self.separation.rank
        return super().rank

    @property
    def remaining_rank(self) -> int:
        return self.remaining_span.rank + (0 if self.effects is None else self.effects.rank)

    @property
    def estimates(self) -> Floats:
        """±inf where they run away, and NaN where they may do so either way."""
        finite = super().estimates
        return finite if self.separation is None else finite + self.separation.coefficient_limits

    def finite_predictor(self, block: Block) -> Floats:
        return super().linear_predictor(block)

    def linear_predictor(self, block: Block) -> Floats:
        """Where the limit is not determined, this is one of those that it may be."""
        eta = self.finite_predictor(block)
        if self.separation is None:
            return eta
        limits = self.separation.limits(block)
        if (open_ := np.isnan(limits)).any():
            limits[open_] = np.copysign(np.inf, block.dot(self.separation.mixture)[open_])
        return eta + limits

    def off_span(self, block: Block) -> Bools:
        if self.separation is None:
            return super().off_span(block)
        limits = self.separation.limits(block)
        if self.effects is not None:
            unmoved = (limits == 0) & self.effects.off_span(block, self.remaining_span)
            return np.isnan(limits) | unmoved
        unmoved = (limits == 0) & self.remaining_span.excludes(block)
        return self.span.excludes(block) | np.isnan(limits) | unmoved

    def predict(self, block: Block) -> Floats:
        if self.separation is None:
            return super().predict(block)
        return np.where(self.off_span(block), np.nan, self.fitted(block))

    def averaged_over(self, shares: Mapping[int, Floats]) -> GlmSolution | None:
        """With a log link, the mean over the levels of an absorbed factor is one more effect."""
        effects, separation = self.effects, self.separation
        if (
            effects is None
            or self.family.link != "log"
            or (separation and separation.directions.shape[1])
        ):
            return None
        values = [each.copy() for each in effects.values]
        for factor, own in shares.items():
            at_zero = (
                separation.orders[factor][:-1] < 0
                if isinstance(separation, LevelSeparation)
                else False
            )
            values[factor][-1] = special.logsumexp(values[factor][:-1], b=np.where(at_zero, 0, own))
        return replace(self, effects=replace(effects, values=tuple(values)))

    def mixed(self, mixing: Matrix) -> LinearSolution | None:
        solution = super().mixed(mixing)
        if solution is None or self.separation is None:
            return solution
        directions = sparse().csr_array(mixing @ self.separation.directions)
        separation = replace(self.separation, directions=directions)
        return replace(solution, separation=separation, remaining_span=solution.span)  # type: ignore[call-arg]


def solve(rows: Rows, options: object, family: Family) -> list[GlmSolution]:
    """Maximise the likelihood of each output."""
    return [_solved(held(rows.output(each)), family) for each in range(rows.layout.outputs)]


def _solved(rows: Rows, family: Family) -> GlmSolution:
    fractional = not family.fits_dispersion and rows.total(partial(_fractions, family), max)
    found = (absorbed.maximise if rows.layout.absorbed else maximise)(rows, family)
    point, separation, separated = found.point, found.separation, 0
    if separation is not None:
        separated = round(rows.total(lambda b: b.copies @ (separation.limits(b) != 0)))
    rank = point.factorisation.span.rank + (0 if found.effects is None else found.effects.rank)
    saturated = rank == rows.nobs - separated
    perfect = bool(saturated or point.pearson <= point.decrement + 16 * point.noise)
    return GlmSolution(
        family=found.family,
        coef=found.coef,
        coef_remainder=found.remainder,
        span=found.span,
        effects=found.effects,
        within=found.within,
        inverse=Covariance.inverse_of(point.factorisation),
        deviance=0.0 if perfect else point.objective,
        pearson_chi2=0.0 if perfect else point.pearson,
        perfect=perfect,
        remaining_span=found.remaining_span,
        separation=separation,
        n_separated=separated,
        theta_error=found.theta_error,
        fractional=bool(fractional),
    )


def _fractions(family: Family, block: Block) -> bool:
    counts = block.y[0]
    slack: Floats | float = WHOLE * counts
    if isinstance(family, Binomial) and block.weights is not None:
        # A row of one outcome may have any weight.
        counts, slack = counts * (counts < 1) * block.precisions, WHOLE_SUCCESSES
    return bool((np.abs(counts - np.rint(counts)) > slack).any())
