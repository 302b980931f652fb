"""Links: how a mean μ follows from a linear predictor η. Infinite η gives the limit."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from formulareg.numerics.arrays import Floats

LARGEST_EXPONENT = 700.0  # A little more overflows.


class Link(ABC):
    name: str

    @abstractmethod
    def predictor(self, mean: Floats) -> Floats: ...

    @abstractmethod
    def mean(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        """dμ/dη and d²μ/dη², for finite η."""


class Identity(Link):
    name = "identity"

    def predictor(self, mean: Floats) -> Floats:
        return mean

    def mean(self, eta: Floats) -> Floats:
        return eta

    def derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        return np.ones(eta.shape), np.zeros(eta.shape)


class Log(Link):
    name = "log"

    def predictor(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, eta: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(eta)

    def derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        mean = self.mean(eta)
        return mean, mean


class Inverse(Link):
    name = "inverse"

    def predictor(self, mean: Floats) -> Floats:
        return 1 / mean

    def mean(self, eta: Floats) -> Floats:
        """NaN where it would not be positive."""
        return 1 / np.where(eta > 0, eta, np.nan)

    def derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        mean = self.mean(eta)
        return -(mean**2), 2 * mean**3


class ProbabilityLink(Link):
    """A link to (0, 1). Neither μ nor 1 - μ is found by subtraction, so both tails keep digits."""

    @abstractmethod
    def logs(self, eta: Floats) -> tuple[Floats, Floats]:
        """log μ and log(1 - μ)."""

    @abstractmethod
    def hazards(self, eta: Floats) -> tuple[Floats, Floats]:
        """The derivatives of log μ and of -log(1 - μ). Both are positive."""

    @abstractmethod
    def curvatures(self, eta: Floats, up: Floats, down: Floats) -> tuple[Floats, Floats]:
        """The second derivatives of -log μ and of -log(1 - μ), given the hazards."""


class Logit(ProbabilityLink):
    name = "logit"

    def predictor(self, mean: Floats) -> Floats:
        return special.logit(mean)

    def mean(self, eta: Floats) -> Floats:
        return special.expit(eta)

    def derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        up, down = self.hazards(eta)
        return up * down, up * down * (up - down)

    def logs(self, eta: Floats) -> tuple[Floats, Floats]:
        shared = np.log1p(np.exp(-np.abs(eta)))
        return np.minimum(eta, 0) - shared, -np.maximum(eta, 0) - shared

    def hazards(self, eta: Floats) -> tuple[Floats, Floats]:
        odds = np.exp(np.minimum(eta, LARGEST_EXPONENT))
        up = 1 / (1 + odds)
        return up, odds * up

    def curvatures(self, eta: Floats, up: Floats, down: Floats) -> tuple[Floats, Floats]:
        return up * down, up * down


class Probit(ProbabilityLink):
    name = "probit"

    def predictor(self, mean: Floats) -> Floats:
        return special.ndtri(mean)

    def mean(self, eta: Floats) -> Floats:
        return special.ndtr(eta)

    def derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        density = np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
        return density, -np.where(density > 0, eta, 0) * density  # A separated row's is infinite.

    def logs(self, eta: Floats) -> tuple[Floats, Floats]:
        return special.log_ndtr(eta), special.log_ndtr(-eta)

    def hazards(self, eta: Floats) -> tuple[Floats, Floats]:
        scaled, top = eta / np.sqrt(2), np.sqrt(2 / np.pi)
        return top / special.erfcx(-scaled), top / special.erfcx(scaled)

    def curvatures(self, eta: Floats, up: Floats, down: Floats) -> tuple[Floats, Floats]:
        # Both lie in (0, 1), but far out the sums cancel.
        return np.clip(up * (up + eta), 0, 1), np.clip(down * (down - eta), 0, 1)


class Cloglog(ProbabilityLink):
    name = "cloglog"

    def predictor(self, mean: Floats) -> Floats:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Floats) -> Floats:
        return -np.expm1(-_rate(eta))

    def derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        rate = _rate(eta)
        slope = rate * np.exp(-rate)
        return slope, slope * (1 - rate)

    def logs(self, eta: Floats) -> tuple[Floats, Floats]:
        rate = _rate(eta)
        rare = eta + np.log(special.exprel(-rate))
        return np.where(eta < 0, rare, np.log1p(-np.exp(-np.maximum(rate, 1)))), -rate

    def hazards(self, eta: Floats) -> tuple[Floats, Floats]:
        rate = _rate(eta)
        return 1 / special.exprel(rate), rate

    def curvatures(self, eta: Floats, up: Floats, down: Floats) -> tuple[Floats, Floats]:
        return up * np.maximum(up + down - 1, 0), down


def _rate(eta: Floats) -> Floats:
    return np.exp(np.minimum(eta, LARGEST_EXPONENT))


LINKS = {each.name: each for each in (Identity(), Log(), Inverse(), Logit(), Probit(), Cloglog())}
