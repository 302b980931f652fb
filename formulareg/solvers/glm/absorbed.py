"""The maximum of a likelihood with absorbed factors, or its limit where there is separation."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics.absorbing.crossing import Crossing
from formulareg.numerics.absorbing.effects import FixedEffects
from formulareg.numerics.absorbing.equations import Equations
from formulareg.numerics.absorbing.numbering import numbered
from formulareg.numerics.absorbing.rank import Rank
from formulareg.numerics.absorbing.within import absorb
from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Bools, Floats, Ints, sparse
from formulareg.numerics.blocks import Block, concatenate
from formulareg.numerics.families import Family, NegativeBinomial
from formulareg.numerics.rows import Rows
from formulareg.solvers.glm import separation
from formulareg.solvers.glm.absorbed_likelihood import AbsorbedLikelihood, AbsorbedQuadratic
from formulareg.solvers.glm.absorbed_separation import LevelSeparation, directions, levels_at_bounds
from formulareg.solvers.glm.likelihood import STALL_SHARE, Quadratic
from formulareg.solvers.glm.maximum import Maximum, with_theta
from formulareg.solvers.glm.newton import iterates

# The decrement, over the mean deviance, at which a fit that has slowed gives up its suspects. Any
# row with less to gain is one, so it is small; but the weights must stay clear of rounding.
SUSPECTS_BELOW = 1e-7


def maximise(rows: Rows, family: Family) -> Maximum:
    """For rows with one output."""
    fits_theta = isinstance(family, NegativeBinomial) and family.theta is None
    rows, cells = numbered(rows)
    rows = rows.cached() if any(each is not None for each in cells) else rows
    first = replace(family, theta=np.inf) if fits_theta else family  # type: ignore[call-arg]
    likelihood, point, span, separated = _finite_maximum(AbsorbedLikelihood(rows, first))
    theta_error = None
    if fits_theta:
        fitted, point, theta_error = with_theta(likelihood, point)
        likelihood = cast(AbsorbedLikelihood, fitted)
    if not likelihood.family.canonical:
        point = cast(Quadratic, replace(likelihood, observed=False).at(point.end, None))
    assert isinstance(point, AbsorbedQuadratic)
    point = replace(point, pearson=likelihood.rows.total(partial(likelihood.pearson, point.coef)))
    if span is None:
        span = point.factorisation.span
    # The working response is the working residual, which was absorbed, plus the predictor.
    (slopes, *levels), found = np.split(point.coef, likelihood.starts), point.absorption
    within, coef = found.within, point.end[: len(slopes)]
    shift, effects = within.shift.copy(), [each.copy() for each in within.effects]
    shift[-1] += shift[:-1] @ slopes
    for each, own in zip(effects, levels, strict=True):
        each[:, -1] += each[:, :-1] @ slopes + own
    within, remaining = (
        replace(within, cells=cells, shift=shift, effects=effects),
        point.factorisation.span,
    )
    if coef[remaining.aliased].any():  # It had a coefficient until the weights took that away.
        raise separation.too_near_separation()
    rank, mixture = Rank.of(found.equations), np.append(-coef, 1)
    fixed = FixedEffects.of(within, found.equations, rank, mixture, remaining)
    separated = separated and replace(separated, cells=cells)
    return Maximum(
        likelihood.family, coef, None, point, span, remaining, separated, theta_error, fixed, within
    )


def _finite_maximum(
    whole: AbsorbedLikelihood,
) -> tuple[AbsorbedLikelihood, Quadratic, Span | None, LevelSeparation | None]:
    """The likelihood of the rows that are not separated, and its maximum."""
    rows, width = whole.rows, whole.rows.layout.width
    orders = levels_at_bounds(rows, whole.family)
    by_levels = _separation(orders, np.zeros((whole.starts[-1] + len(orders[-1]) - 1, 0)), width)
    varying = _without(whole, by_levels) if any(map(np.any, orders)) else whole
    point = _climb(varying, varying.start())
    rest, coefs = varying, list[tuple[Floats, float]]()
    while point.closest <= (reach := separation.MARGIN * (point.decrement + point.noise)):
        coefs.append((point.coef, reach))
        rest = varying.only(partial(_cleared, varying, tuple(coefs)))
        if not rest.rows.total(lambda block: block.w.sum()):
            raise separation.complete_separation()
        if len(coefs) > separation.MOST_ROUNDS:
            raise ConvergenceError("The search for separation did not end. Remove some terms.")
        point = _climb(rest, cast(Quadratic, rest.at(point.coef, None)))
    if rest is whole:
        return whole, point, None, None
    if (span := point.factorisation.span).aliased.any():
        everything = absorb(rows)
        span, equations = everything.factorise(rows).span, everything.equations
    else:  # Further rows alias no column.
        equations = Equations(Crossing.of(rows))
    rank = Rank.of(equations).value
    found = np.zeros((len(point.coef), 0))
    if coefs or point.factorisation.span.rank < span.rank:
        found = rows.on_worker(partial(_directions, varying, rest, span, tuple(coefs)))
    separated = replace(_separation(orders, found, width), rank=rank)
    if rest is varying:
        return rest, point, span, separated
    if rows.total(partial(separation.misled, whole, separated)):
        raise separation.too_near_separation()
    if not rows.total(lambda block: int(np.count_nonzero(separated.limits(block)))):
        return whole, whole.climb(whole.start(), patient=True), None, None
    remaining = _without(whole, separated)
    return remaining, remaining.climb(remaining.start(), patient=True), span, separated


def _separation(orders: tuple[Ints, ...], found: Floats, width: int) -> LevelSeparation:
    bounds = np.cumsum([width, *(len(each) - 1 for each in orders[:-1])])
    columns, *levels = np.split(found, bounds)
    moves = tuple(np.pad(each, ((0, 1), (0, 0))) for each in levels)
    return LevelSeparation(sparse().csr_array(columns), (None,) * len(orders), orders, moves, 0)


def _without(whole: AbsorbedLikelihood, separated: LevelSeparation) -> AbsorbedLikelihood:
    rest = whole.only(lambda block: separated.limits(block) == 0)
    if not rest.rows.total(lambda block: block.w.sum()):
        raise separation.complete_separation()
    return rest


def _climb(likelihood: AbsorbedLikelihood, point: Quadratic) -> Quadratic:
    """Newton's method, until it converges or has slowed as if separated."""
    last = np.inf
    steps = iterates(point, lambda coef, at: likelihood.at(coef, None, at.objective + at.rounding))
    try:
        for point in steps:
            small = SUSPECTS_BELOW * (
                point.objective / point.factorisation.gram.size + SUSPECTS_BELOW
            )
            slow = STALL_SHARE * last < point.decrement < small
            if point.converged or (slow and point.closest < separation.MARGIN * point.decrement):
                break
            last = point.decrement
    except ConvergenceError:  # Suspects' weights may vanish so fast that no step can be solved.
        if point.closest > separation.MARGIN * point.decrement:
            raise
    return point


def _cleared(
    likelihood: AbsorbedLikelihood, coefs: tuple[tuple[Floats, float], ...], block: Block
) -> Bools:
    """The rows that had more to gain than a direction of separation allows, in each round."""
    cleared = np.ones(len(block), dtype=bool)
    for coef, reach in coefs:
        working = likelihood.working(coef, block)
        cleared &= working.y[0] ** 2 * working.w > reach
    return cleared | (likelihood.family.sides(block.y[0]) * block.w == 0)


def _directions(
    varying: AbsorbedLikelihood,
    rest: AbsorbedLikelihood,
    whole: Span,
    coefs: tuple[tuple[Floats, float], ...],
) -> Floats:
    found, suspects = absorb(rest.rows), None
    if coefs:
        blocks = varying.rows.blocks()
        suspects = concatenate(
            [b.take((~_cleared(varying, coefs, b)).nonzero()[0]) for b in blocks]
        )
    return directions(found, found.factorise(rest.rows).span, whole, suspects, varying.family)
