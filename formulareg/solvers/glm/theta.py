"""The likelihood of the negative binomial's theta, given the means."""

from __future__ import annotations

import numpy as np
from scipy import special

from formulareg.numerics.arrays import Floats

SERIES_FROM = 30.0  # From here five terms of the asymptotic series give every digit.


def excess(y: Floats, mean: Floats, w: Floats) -> Floats:
    """(2,) Twice the score of 1 / theta at zero, and its expected slope. Their ratio is a start."""
    return np.array([w @ ((y - mean) ** 2 - y), w @ mean**2])


def slopes(theta: float, y: Floats, mean: Floats, w: Floats) -> Floats:
    """(2,) The first two derivatives of the log-likelihood in theta.

    They are of order 1 / theta² and 1 / theta³, so the larger terms are cancelled by hand.
    """
    gap = (y - mean) / (theta + mean)
    first, second = _digamma_less_log(y + theta) - _digamma_less_log(np.array([theta]))
    logs = np.where(
        gap > -0.5, np.log1p(np.maximum(gap, -0.5)), np.log((y + theta) / (theta + mean))
    )
    return np.array([w @ (first + (logs - gap)), w @ (second + gap**2 / (y + theta))])


def _digamma_less_log(x: Floats) -> Floats:
    """(2, m) ψ(x) - log x, and its derivative."""
    distinct, places = np.unique(x, return_inverse=True)  # Counts repeat, and ψ' is slow.
    r = 1 / distinct
    s = r * r
    series = (
        -r / 2 - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s / 240))),
        s / 2 + s * r * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s / 30))),
    )
    direct = special.digamma(distinct) - np.log(distinct), special.zeta(2, distinct) - r
    return np.where(distinct < SERIES_FROM, direct, series)[:, places]
