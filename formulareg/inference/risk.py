"""How far predictions are from the response, and how likely that is under a distribution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulareg.numerics.arrays import EPSILON, Floats


@dataclass(frozen=True)
class Risk:
    """Weighted sums over some rows. Those of several blocks add up."""

    weight: float
    squared: float  # Σwr²
    absolute: float  # Σw|r|
    mean: float  # Of the response.
    spread: float  # Σw(y - mean)²

    @classmethod
    def of(cls, y: Floats, residuals: Floats, weights: Floats | None) -> Risk:
        weights = np.ones(len(y)) if weights is None else weights
        weight = float(weights.sum())
        mean = float(y[0] + weights @ (y - y[0]) / weight)
        sums = (weights @ each for each in (residuals**2, np.abs(residuals), (y - mean) ** 2))
        squared, absolute, spread = map(float, sums)
        return cls(weight, squared, absolute, mean, spread)

    def __add__(self, other: Risk) -> Risk:
        weight, gap = self.weight + other.weight, other.mean - self.mean
        return Risk(
            weight,
            self.squared + other.squared,
            self.absolute + other.absolute,
            self.mean + gap * other.weight / weight,
            self.spread + other.spread + gap**2 * self.weight * other.weight / weight,
        )

    @property
    def mse(self) -> float:
        return self.squared / self.weight

    @property
    def mae(self) -> float:
        return self.absolute / self.weight

    @property
    def total(self) -> float:
        """The best constant's sum of squares: zero if the response varies only by rounding."""
        return self.spread if self.spread > self.weight * (EPSILON * self.mean) ** 2 else 0.0

    @property
    def rsquared(self) -> float:
        return share_explained(self.squared, self.total)


def share_explained(loss: float, null_loss: float) -> float:
    return 1 - loss / null_loss if null_loss > 0 else np.nan


@dataclass(frozen=True)
class Likelihood:
    distribution: str
    variance: float
    log: float


def _log(value: float) -> float:
    return -np.inf if value == 0 else float(np.log(value))


def gaussian(
    ssr: float, nobs: int, log_weights: float, distribution: str = "Gaussian"
) -> Likelihood:
    variance = ssr / nobs
    return Likelihood(
        distribution, variance, (log_weights - nobs * (_log(2 * np.pi * variance) + 1)) / 2
    )


def laplace(check_loss: float, q: float, nobs: int, log_weights: float) -> Likelihood:
    """The asymmetric Laplace distribution, whose density is q(1 - q)/s · exp(-check loss / s)."""
    scale, balance = check_loss / nobs, q * (1 - q)
    return Likelihood(
        "Laplace" if q == 0.5 else "asymmetric Laplace",
        scale**2 * (1 - 2 * balance) / balance**2,
        log_weights + nobs * (_log(balance) - 1 - _log(scale)),
    )
