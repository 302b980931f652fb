"""The distribution under which minimising Huber's loss is maximum likelihood."""

from __future__ import annotations

import math
from functools import cache, partial

import numpy as np
from scipy.special import erf

from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.solvers.descent.solver import DescentSolution


def huber_likelihood(rows: Rows, solution: DescentSolution) -> tuple[float, float]:
    """The log-likelihood and the ML variance of a row of weight one, for rows with one output.

    A row of precision weight w has density proportional to exp(-w ρ(r) / s²), where ρ is Huber's
    loss at the solution's threshold: Gaussian in the middle, with Laplace tails. s is fitted.
    This takes one pass, and about eight more if there are weights.
    """
    from scipy.optimize import brentq

    loss, count = rows.total(partial(_loss, solution)), rows.nobs
    if loss == 0 or not solution.threshold:
        return math.inf, 0.0
    threshold, weighted = solution.threshold, rows.head().weights is not None

    @cache
    def sums(ratio: float) -> Floats:
        """Σ log normaliser and Σ E[wρ/s²] at s² = ratio · loss / n."""
        distribution = partial(_distribution, threshold, math.sqrt(ratio * loss / count))
        return (
            rows.total(partial(_over_rows, distribution))
            if weighted
            else count * distribution(np.ones(1))[:, 0]
        )

    # E[wρ/s²] lies between 1/2 (Gaussian) and 1 (Laplace), which brackets the ratio.
    ratio = brentq(lambda ratio: ratio * sums(ratio)[1] - count, 0.99, 2.01, xtol=1e-13)
    scale = math.sqrt(ratio * loss / count)
    corner = threshold / scale
    middle, tails = _masses(np.array(corner))
    variance = scale**2 * (middle + 2 * tails * (1 + corner**-2)) / (middle + tails)
    return float(-sums(ratio)[0] - count / ratio), float(variance)


def _loss(solution: DescentSolution, block: Block) -> float:
    sizes = np.abs(solution.residuals(block))
    clipped = np.minimum(sizes, solution.threshold or 0.0)
    losses = clipped * (sizes - clipped / 2)
    return float(losses.sum() if block.weights is None else losses @ block.weights)


def _masses(corner: Floats) -> tuple[Floats, Floats]:
    """∫exp(-ρ(z))dz within the corner, and beyond it."""
    middle = math.sqrt(2 * math.pi) * erf(corner / math.sqrt(2))
    return middle, 2 * np.exp(-(corner**2) / 2) / corner


def _distribution(threshold: float, scale: float, precision: Floats) -> Floats:
    """(2, m) Each row's log normaliser and E[wρ/s²]."""
    scales = scale / np.sqrt(precision)
    middle, tails = _masses(threshold / scales)
    return np.array([np.log(scales * (middle + tails)), (middle / 2 + tails) / (middle + tails)])


def _over_rows(distribution: partial[Floats], block: Block) -> Floats:
    freq = block.copies
    return distribution((freq if block.weights is None else block.weights) / freq) @ freq
