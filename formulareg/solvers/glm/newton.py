"""Newton's method with backtracking, whatever least-squares problem gives its steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TypeVar

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import Derivatives

MOST_STEPS = 500
MOST_RETREATS = 40  # Each is twice as deep as the last, so these reach any size of step.
# Information that has underflowed is raised to these, so that its row keeps its score.
LEAST_INFORMATION, LONGEST_RESIDUAL = 1e-200, 1e100


@dataclass(frozen=True, eq=False)
class Point:
    """Coefficients, and what a pass over the rows found there."""

    coef: Floats
    objective: float  # The deviance, with any penalty.
    step: Floats  # To the minimum of the quadratic approximation.
    decrement: float  # By how much that approximation falls along the step.
    rounding: float  # By how much the objective may be out.


AnyPoint = TypeVar("AnyPoint", bound=Point)


def iterates(
    point: AnyPoint, evaluate: Callable[[Floats, AnyPoint], AnyPoint | None]
) -> Iterator[AnyPoint]:
    """This point and ever better ones, until the caller is content.

    `evaluate(coef, last)` gives the point at these coefficients. It may give None if the
    objective there is not finite, or is worse than at the last point.
    """
    for _ in range(MOST_STEPS):
        yield point
        if (better := _along_step(point, evaluate)) is None:
            break
        point = better
    raise ConvergenceError(
        "The fit did not converge: the likelihood seems to have no maximum. Look for extreme "
        "values in the response, the inputs and any offset, or try another family or link."
    )


def _along_step(
    point: AnyPoint, evaluate: Callable[[Floats, AnyPoint], AnyPoint | None]
) -> AnyPoint | None:
    """The point at the end of the step, or after about as few halvings of it as will do."""

    def halved(times: int, ceiling: float) -> AnyPoint | None:
        trial = evaluate(point.coef + 0.5**times * point.step, point)
        return trial if trial is not None and trial.objective <= ceiling else None

    too_few = -1
    for enough in accumulate(range(MOST_RETREATS)):
        if (best := halved(enough, point.objective + point.rounding)) is not None:
            break
        too_few = enough
    while best is not None and enough - too_few > 2:  # A deep retreat may go much too far.
        middle = (enough + too_few) // 2
        if (trial := halved(middle, best.objective + point.rounding)) is None:
            too_few = middle
        else:
            best, enough = trial, middle
    return best


def working_block(
    block: Block,
    derivatives: Derivatives,
    base: Floats | None = None,
    longest: float = LONGEST_RESIDUAL,
) -> Block:
    """The rows whose least-squares fit is Newton's step, or with `base` as X @ coef, its end.

    Their weight is the prior weight times the information, and their response is the working
    residual, score / information, plus `base`.
    """
    score, information = derivatives
    least = np.abs(score) * (1 / longest) + LEAST_INFORMATION
    information = np.maximum(information, least)
    residual = score / information
    weights = information if block.weights is None else information * block.weights
    response = residual if base is None else residual + base
    table = np.concatenate([block.dense, response[None]])
    return replace(block, table=table, weights=weights, offset=None)
