"""Families: how a response varies about its mean. All is per unit of weight, on arrays (m,)."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from formulareg.errors import DataError, check_choice
from formulareg.numerics.arrays import EPSILON, Bools, Floats
from formulareg.numerics.links import LINKS, Link, ProbabilityLink


class Derivatives(NamedTuple):
    """Of the log-likelihood in η, with a dispersion of one."""

    score: Floats
    information: Floats  # Never negative.


@dataclass(frozen=True)
class Family(ABC):
    """A distribution with its link. Make one with `family_of`."""

    name: str
    link: str

    @property
    def curve(self) -> Link:
        return LINKS[self.link]

    @property
    def is_linear(self) -> bool:
        """Whether the mean is η itself, so that the mean at an average row is the average mean."""
        return self.link == "identity"

    @property
    def fits_dispersion(self) -> bool:
        return self.name not in ("binomial", "poisson", "negative_binomial")

    @property
    def has_likelihood(self) -> bool:
        return self.name not in ("quasibinomial", "quasipoisson", "tweedie")

    @property
    def canonical(self) -> bool:
        """Whether the observed information is the expected."""
        return False

    @property
    def bounds(self) -> tuple[float, float]:
        """Of the response."""
        return 0.0, np.inf

    def mean(self, eta: Floats) -> Floats:
        """The inverse of the link."""
        return self.curve.mean(eta)

    def at_bound(self, mean: Floats) -> Bools:
        """The means that leave the response no room to vary, as after separation."""
        return np.isin(mean, self.bounds)

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        """Of any predictions. A mean at a bound is moved just inside, so that this is finite."""
        inside = np.where(self.at_bound(mean), np.clip(mean, EPSILON, 1 - EPSILON), mean)
        with np.errstate(all="ignore"):
            lost = self.deviance_at(y, self.curve.predictor(inside))
        return np.where(y == mean, 0.0, np.where(mean == np.inf, np.inf, lost))

    @abstractmethod
    def variance(self, mean: Floats) -> Floats: ...

    @abstractmethod
    def deviance_at(self, y: Floats, eta: Floats) -> Floats:
        """Twice the log-likelihood that each row loses beside the mean y, for finite η."""

    @abstractmethod
    def derivatives(self, y: Floats, eta: Floats, observed: bool = False) -> Derivatives:
        """With the expected information, or the observed one that Newton's method takes."""

    def sides(self, y: Floats) -> Floats:
        """1 or -1 where a row's likelihood rises for ever as η goes that way, and otherwise 0."""
        return -1.0 * (y == 0)

    def starting_means(self, y: Floats, average: Floats | float) -> Floats:
        return (np.maximum(y, 0) + average) / 2


@dataclass(frozen=True)
class Binomial(Family):
    """y is the share of successes, and the weight the number of trials."""

    @property
    def curve(self) -> ProbabilityLink:
        return cast(ProbabilityLink, LINKS[self.link])

    @property
    def canonical(self) -> bool:
        return self.link == "logit"

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def deviance_at(self, y: Floats, eta: Floats) -> Floats:
        success, failure = self.curve.logs(eta)
        rest = 1 - y
        half = y * success + rest * failure
        if (y * rest).any():
            half += special.entr(y) + special.entr(rest)
        return -2 * half

    def derivatives(self, y: Floats, eta: Floats, observed: bool = False) -> Derivatives:
        (up, down), rest = self.curve.hazards(eta), 1 - y
        if self.canonical or not observed:
            return Derivatives(y * up - rest * down, up * down)
        success, failure = self.curve.curvatures(eta, up, down)
        return Derivatives(y * up - rest * down, y * success + rest * failure)

    def sides(self, y: Floats) -> Floats:
        return 1.0 * (y == 1) - (y == 0)

    def starting_means(self, y: Floats, average: Floats | float) -> Floats:
        return (y + 0.5) / 2


@dataclass(frozen=True)
class Tweedie(Family):
    """The variance is μ ** power: 1 for Poisson's distribution and 2 for the gamma."""

    power: float

    @property
    def canonical(self) -> bool:
        return self.power == 1 or self.link == "inverse"

    def variance(self, mean: Floats) -> Floats:
        return mean**self.power

    def deviance_at(self, y: Floats, eta: Floats) -> Floats:
        mean, power = self.mean(eta), self.power
        if power == 2:
            ratio = y / mean
            return 2 * (ratio - 1 - np.log(ratio))
        gap = np.log(y + (y == 0)) - eta  # log(y / μ), where y is not zero.
        if power == 1:
            return 2 * (y * gap - (y - mean))
        low, high = 1 - power, 2 - power
        positive = y**high * (np.expm1(-high * gap) / high - np.expm1(-low * gap) / low)
        return 2 * np.where(y > 0, positive, mean**high / high)

    def derivatives(self, y: Floats, eta: Floats, observed: bool = False) -> Derivatives:
        power = self.power
        if self.link == "inverse":
            mean = self.mean(eta)
            return Derivatives(mean - y, mean**2)
        expected = self.curve.mean((2 - power) * eta)
        seen = y if power == 1 else y * self.curve.mean((1 - power) * eta * (y > 0))
        if self.canonical or not observed:
            return Derivatives(seen - expected, expected)
        return Derivatives(seen - expected, (2 - power) * expected + (power - 1) * seen)


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """The variance is μ + μ² / theta. An infinite theta gives Poisson's distribution."""

    theta: float | None  # None until it is fitted.

    def variance(self, mean: Floats) -> Floats:
        return mean + mean**2 / cast(float, self.theta)

    def deviance_at(self, y: Floats, eta: Floats) -> Floats:
        mean, theta = self.mean(eta), cast(float, self.theta)
        spread = y - mean
        if theta < np.inf:
            spread = (y + theta) * (np.log1p(y / theta) - np.log1p(mean / theta))
        return 2 * (y * (np.log(y + (y == 0)) - eta) - spread)

    def derivatives(self, y: Floats, eta: Floats, observed: bool = False) -> Derivatives:
        mean, theta = self.mean(eta), cast(float, self.theta)
        damping = 1 / (1 + mean / theta)
        information = mean * damping
        if observed:
            information *= (1 + y / theta) * damping
        return Derivatives((y - mean) * damping, information)


@dataclass(frozen=True)
class Gaussian(Family):
    @property
    def canonical(self) -> bool:
        return self.link == "identity"

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def variance(self, mean: Floats) -> Floats:
        return np.ones(mean.shape)

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        return (y - mean) ** 2

    def deviance_at(self, y: Floats, eta: Floats) -> Floats:
        return self.deviance(y, self.mean(eta))

    def derivatives(self, y: Floats, eta: Floats, observed: bool = False) -> Derivatives:
        residual, (slope, bend) = y - self.mean(eta), self.curve.derivatives(eta)
        information = slope**2
        if observed:  # It is negative where y > 2μ, so it serves only where it is the larger.
            information += np.maximum(-residual * bend, 0)
        return Derivatives(residual * slope, information)

    def sides(self, y: Floats) -> Floats:
        return -1.0 * (y <= 0) * (not self.canonical)


_PROBABILITY_LINKS = ("logit", "probit", "cloglog")
FAMILY_LINKS = {  # The default comes first.
    "gaussian": ("identity", "log"),
    "binomial": _PROBABILITY_LINKS,
    "quasibinomial": _PROBABILITY_LINKS,
    "poisson": ("log",),
    "quasipoisson": ("log",),
    "negative_binomial": ("log",),
    "gamma": ("log", "inverse"),
    "tweedie": ("log",),
}
TWEEDIE_POWER = 1.5
# What other programs call these models.
OTHERS_NAMES = {
    **dict.fromkeys(["logit", "logistic", "bernoulli", "binary"], "family='binomial'"),
    **{link: f"family='binomial', link={link!r}" for link in _PROBABILITY_LINKS[1:]},
    **dict.fromkeys(["nb", "negbin", "negativebinomial"], "family='negative_binomial'"),
    "normal": "family='gaussian'",
}


def family_of(
    name: str, link: str | None = None, theta: float | None = None, power: float | None = None
) -> Family:
    """The family that these arguments of `fit` mean."""
    if isinstance(name, str) and (call := OTHERS_NAMES.get(name.casefold())):
        raise DataError(f"There is no family {name!r}. Pass {call}.")
    check_choice("family", name, FAMILY_LINKS)
    link = FAMILY_LINKS[name][0] if link is None else link
    check_choice(f"With family={name!r}, link", link, FAMILY_LINKS[name])
    _check_parameter(name, "theta", theta, "negative_binomial", 0, math.inf)
    _check_parameter(name, "power", power, "tweedie", 1, 2)
    if name == "gaussian":
        return Gaussian(name, link)
    if name == "negative_binomial":
        return NegativeBinomial(name, link, None if theta is None else float(theta))
    if name.endswith("binomial"):
        return Binomial(name, link)
    powers = {"gamma": 2.0, "tweedie": float(power or TWEEDIE_POWER)}
    return Tweedie(name, link, powers.get(name, 1.0))


def _check_parameter(
    family: str, option: str, value: object, owner: str, low: float, high: float
) -> None:
    if value is None:
        return
    if family != owner:
        raise DataError(f"{option} goes with family={owner!r}, not {family!r}.")
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (low < number < high or number == high == math.inf):
        wanted = "a positive number" if high == math.inf else f"a number between {low} and {high}"
        ends = " For 1 use family='quasipoisson', and for 2 family='gamma'." * (option == "power")
        raise DataError(f"{option} must be {wanted}, not {value!r}.{ends}")


def theta_of(family: Family) -> float:
    """Of a fitted family of counts. Poisson's is infinite."""
    return cast(float, family.theta) if isinstance(family, NegativeBinomial) else math.inf


GAUSSIAN = family_of("gaussian")
