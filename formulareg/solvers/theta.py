"""The negative binomial's theta for a fit that is not the likelihood's own maximum."""

from __future__ import annotations

from functools import partial

import numpy as np

from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.solvers.glm import theta

WIDEST = 30.0  # The search in log theta goes this far from the estimate by moments.


def theta_at(rows: Rows, coef: Floats) -> float:
    """The likeliest at these means: infinite if the counts vary no more than Poisson's do."""
    from scipy.optimize import brentq

    def total(measure: partial[Floats]) -> Floats:
        def of(block: Block) -> Floats:
            return measure(block.y[0], np.exp(block.plus_offset(block.dot(coef))), block.w)

        return rows.total(of)

    def score(log: float) -> float:
        return float(total(partial(theta.slopes, np.exp(log)))[0])

    excess, expected = total(partial(theta.excess))
    if excess <= 0:
        return np.inf
    near = float(np.log(expected / excess))
    direction = 1.0 if score(near) > 0 else -1.0
    for far in near + direction * np.arange(1.0, WIDEST):
        if score(far) * direction <= 0:
            return float(np.exp(brentq(score, far - direction, far, xtol=1e-12)))
    return np.inf if direction > 0 else float(np.exp(far))
