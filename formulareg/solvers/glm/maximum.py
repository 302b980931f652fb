"""The maximum of a likelihood, or its limit where there is separation."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics.absorbing.effects import FixedEffects
from formulareg.numerics.absorbing.within import Within
from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.exact import SplitBlock, two_sum
from formulareg.numerics.factorisation import factorise
from formulareg.numerics.families import Family, NegativeBinomial
from formulareg.numerics.gram import Basis
from formulareg.numerics.rows import Rows
from formulareg.solvers.glm import separation, theta
from formulareg.solvers.glm.likelihood import Likelihood, Quadratic, basis_for, held, recentred
from formulareg.solvers.glm.separation import Separation
from formulareg.solvers.glm.start import from_sample

CANCELLATION = 1e5  # Terms this large leave a predictor fewer than eleven digits in float64.
THETA_TOLERANCE = 1e-10  # Of its logarithm.
MOST_THETA_STEPS, LONGEST_THETA_STEP = 100, 2.0


@dataclass(frozen=True, eq=False)
class Maximum:
    family: Family  # With any theta filled in.
    coef: Floats  # (p,) Finite. With separation, they are those of the rows that remain.
    remainder: Floats | None  # What rounding took from them, where their terms largely cancel.
    point: Quadratic  # With the expected information of the rows that remain.
    span: Span  # Of all the rows.
    remaining_span: Span
    separation: Separation | None
    theta_error: float | None  # Where theta is fitted.
    effects: FixedEffects | None = None  # Of any absorbed factors, in the rows that remain.
    within: Within | None = None  # Of their working rows.


def maximise(rows: Rows, family: Family) -> Maximum:
    """For rows with one output."""
    fits_theta = isinstance(family, NegativeBinomial) and family.theta is None
    likelihood = Likelihood(rows, replace(family, theta=np.inf) if fits_theta else family)  # type: ignore[call-arg]
    try:
        likelihood, point, span, separated = _finite_maximum(likelihood)
    except np.linalg.LinAlgError:  # The rows' information spans hundreds of powers of ten.
        raise separation.too_near_separation() from None
    anchor, theta_error = None, None
    if point.cancellation > CANCELLATION:
        anchor = point.end
        anchored = held(likelihood.rows.map(partial(_anchored, anchor)))
        likelihood = replace(likelihood, rows=anchored)
        point = _from(likelihood, np.zeros(len(anchor)), point.factorisation.basis)
    if fits_theta:
        likelihood, point, theta_error = with_theta(likelihood, point)
    if not likelihood.family.canonical:
        basis, ceiling = point.factorisation.basis, point.objective + 2 * point.rounding
        expected = replace(likelihood, observed=False).at(point.end, basis, ceiling)
        # Rows whose information had vanished were out of the steps' sight, and are not fitted.
        if expected is None or expected.factorisation.span.rank > point.factorisation.span.rank:
            raise separation.too_near_separation()
        point = replace(expected, step=np.zeros(len(point.step)))
    remaining = _checked_span(likelihood, point)
    coef, remainder = (point.end, None) if anchor is None else two_sum(anchor, point.end)
    return Maximum(
        likelihood.family,
        coef,
        remainder,
        point,
        span or remaining,
        remaining,
        separated,
        theta_error,
    )


def _finite_maximum(
    likelihood: Likelihood,
) -> tuple[Likelihood, Quadratic, Span | None, Separation | None]:
    """The likelihood of the rows that are not separated, and its maximum."""
    rows, basis, coef = likelihood.rows, basis_for(likelihood.rows), from_sample(likelihood)
    start = None if coef is None else likelihood.at(coef, basis)
    point = likelihood.climb(start or likelihood.start(basis))
    while (rest := separation.without_suspects(likelihood, point)) is None:
        if point.converged:
            return likelihood, point, None, None
        point = likelihood.climb(point)
    span = factorise(rows).span
    separated, coef = separation.search(likelihood, span, rest, point)
    if separated is not None:
        likelihood = replace(likelihood, rows=held(separated.remaining(rows)))
        if not likelihood.rows.total(lambda block: block.w.sum()):
            raise separation.complete_separation()
        basis = recentred(basis, likelihood.rows)
    starts = (likelihood.at(each, basis) for each in (point.coef, coef))
    point = likelihood.climb(min(filter(None, starts), key=lambda each: each.objective), True)
    return likelihood, point, span, separated


def _from(likelihood: Likelihood, coef: Floats, basis: Basis) -> Quadratic:
    """The maximum, which is known to exist."""
    return likelihood.climb(likelihood.at(coef, basis) or likelihood.start(basis), patient=True)


def _anchored(anchor: Floats, block: Block) -> Block:
    """The block with X @ anchor in its offset, to every digit."""
    high, low = SplitBlock(block).dot(anchor[None])
    return replace(block, offset=block.plus_offset(high[0]) + low[0])


def with_theta(likelihood: Likelihood, point: Quadratic) -> tuple[Likelihood, Quadratic, float]:
    """From Poisson's fit, the root of the profile score of log theta, and theta's error."""

    def total(measure: partial[Floats], coef: Floats) -> Floats:
        link, predictor = likelihood.family.curve, likelihood.predictor
        return likelihood.rows.total(lambda b: measure(b.y[0], link.mean(predictor(coef, b)), b.w))

    excess, expected = total(partial(theta.excess), point.end)
    if excess <= 0:
        return likelihood, point, np.nan
    log, low, high, last = math.log(expected / excess), -np.inf, np.inf, None
    for _ in range(MOST_THETA_STEPS):
        value = math.exp(log)
        likelihood = replace(likelihood, family=replace(likelihood.family, theta=value))  # type: ignore[call-arg]
        point = _from(likelihood, point.end, point.factorisation.basis)
        first, second = total(partial(theta.slopes, value), point.end)
        score, slope = value * first, value * first + value**2 * second
        low, high = (log, high) if score > 0 else (low, log)
        if last is not None and abs(log - last[0]) < 0.01:  # The secant lets the means move too.
            slope = (score - last[1]) / (log - last[0])
        step = -score / slope if slope < 0 else math.copysign(np.inf, score)
        if min(abs(step), high - low) <= THETA_TOLERANCE:
            return likelihood, point, float(-second) ** -0.5 if second < 0 else np.nan
        last, log = (log, score), log + np.clip(step, -LONGEST_THETA_STEP, LONGEST_THETA_STEP)
        log = log if low < log < high else (low + high) / 2
    raise ConvergenceError("theta did not converge. Pass it, or use family='quasipoisson'.")


def _checked_span(likelihood: Likelihood, point: Quadratic) -> Span:
    """That of the rows. No coefficient may rest only on those whose information has vanished."""
    rows, found = likelihood.rows, point.factorisation
    rank, least = found.span.rank, separation.UNFELT * found.gram.weight / found.gram.size
    gaussian = likelihood.family.name == "gaussian"
    # Responses of both signs can draw a positive mean to zero, which is no separation.
    if gaussian and found.gram.lightest <= least:
        working = rows.map(partial(likelihood.working, point.coef))
        felt = working.reweighted(lambda block: (block.w > least).astype(float))
        rank = min(rank, _span(felt, found.basis).rank)
    span = found.span if rank == rows.layout.width else _span(rows, found.basis)
    if rank == span.rank and np.array_equal(span.aliased, found.span.aliased):
        return span
    if not gaussian:
        raise separation.too_near_separation()
    raise ConvergenceError(
        "With link='log' every mean is positive, and the responses draw some of them to zero, so "
        "the likelihood has no maximum. Use link='identity'."
    )


def _span(rows: Rows, basis: Basis) -> Span:
    return factorise(rows, start=(recentred(basis, rows), None, None)).span
