"""Transforms that learn from the training rows once, and then act on each row alone.

Each is a function from a Sample and its settings to a `Learned` record of plain data.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement, pairwise
from math import comb
from numbers import Real
from typing import Any

import numpy as np

from formulareg.formula.sample import Sample
from formulareg.numerics.arrays import EPSILON, Floats

MAX_BASIS_COLUMNS = 1000
MAX_DEGREE = 50


class Learned(ABC):
    @abstractmethod
    def apply(self, x: Floats) -> Floats:
        """Finite inputs, (m, k), to (m, width)."""

    def caution(self, x: Floats) -> str | None:
        """What to warn of about these inputs, which may hold NaN."""
        return None


def whole_number(setting: str, value: Any, least: int, most: int = MAX_BASIS_COLUMNS) -> int:
    if not (isinstance(value, Real) and least <= float(value) <= most and value % 1 == 0):
        raise ValueError(f"{setting} must be a whole number from {least} to {most}, not {value!r}")
    return int(float(value))


def check_width(columns: int) -> None:
    if columns > MAX_BASIS_COLUMNS:
        raise ValueError(
            f"it would make {columns:,} columns, and the limit is {MAX_BASIS_COLUMNS:,}"
        )


def one_variable(sample: Sample) -> None:
    if sample.widths != (1,):
        raise ValueError("it takes a single variable")


@dataclass(frozen=True, eq=False)
class Affine(Learned):
    shift: Floats
    scale: Floats

    def apply(self, x: Floats) -> Floats:
        values = x - self.shift
        values /= self.scale
        return values


def center(sample: Sample) -> Affine:
    return standardize(sample, rescale=False)


def standardize(
    sample: Sample, center: bool = True, rescale: bool = True, ddof: int = 0, scale: bool = True
) -> Affine:
    """As in patsy, the SD divides by n - ddof. `scale` is R's name for `rescale`."""
    if not all(isinstance(switch, bool) for switch in (center, rescale, scale)):
        raise ValueError("center and rescale must be True or False")
    mean, count = sample.mean(lambda x: x)
    spread = _spread(sample, mean, count - ddof) if rescale and scale else np.ones(len(mean))
    return Affine(mean * center, spread)


def scale(
    sample: Sample,
    center: Any = True,
    scale: Any = True,
    ddof: int | None = None,
    rescale: bool = True,
) -> Affine:
    """R's scale, which also takes numbers. About the mean it is patsy's, which divides by n."""
    mean, count = sample.mean(lambda x: x)
    shift = mean * center if isinstance(center, bool) else np.full(len(mean), center, float)
    if scale is True and rescale:
        ddof = int(center is not True) if ddof is None else ddof
        return Affine(shift, _spread(sample, shift, count - ddof))
    spread = np.full(len(mean), 1 if isinstance(scale, bool) else scale, float)
    if not (np.isfinite(shift / spread).all() and np.isfinite(spread).all()):
        raise ValueError("center and scale must be finite, and scale not zero")
    return Affine(shift, spread)


def _spread(sample: Sample, centre: Floats, df: float) -> Floats:
    spread = np.sqrt(sample.sum(lambda x: (x - centre) ** 2) / df)
    if not (spread > 4 * EPSILON * np.abs(centre)).all():
        raise ValueError("its input is constant, so it has no scale. Remove the term")
    return spread


@dataclass(frozen=True, eq=False)
class Polynomial(Learned):
    """Products of one polynomial in each variable, raw or orthonormal over the training rows.

    With u = x - mean: norms[j + 1] p[j + 1] = (u - centres[j]) p[j] - norms[j] p[j - 1].
    """

    powers: np.ndarray  # (width, k)
    mean: Floats | None = None  # (k,) None for raw powers.
    centres: Floats | None = None  # (degree, k)
    norms: Floats | None = None  # (degree + 1, k)

    def apply(self, x: Floats) -> Floats:
        if self.mean is None or self.centres is None or self.norms is None:
            by_degree = [x**power for power in range(self.powers.max() + 1)]
        else:
            by_degree = _recur(x - self.mean, list(self.centres), list(self.norms))
        columns = np.ones((len(self.powers), len(x)))
        for column, powers in zip(columns, self.powers, strict=True):
            for variable in powers.nonzero()[0]:
                column *= by_degree[powers[variable]][:, variable]
        return columns.T


def _recur(u: Floats, centres: Sequence[Floats], norms: Sequence[Floats]) -> list[Floats]:
    values = [np.zeros(u.shape), np.ones(u.shape) / norms[0]]
    for degree, centre in enumerate(centres):
        following = (u - centre) * values[-1] - norms[degree] * values[-2]
        values.append(following / norms[degree + 1])
    return values[1:]


def poly(sample: Sample, degree: int = 1, raw: bool = False) -> Polynomial:
    """R's poly: every product of total degree 1 to `degree`, the first variable fastest."""
    degree, count = whole_number("degree", degree, 1, MAX_DEGREE), sum(sample.widths)
    check_width(comb(count + degree, degree) - 1)
    choices = combinations_with_replacement(range(count + 1), degree)
    powers = np.array([np.bincount(choice, minlength=count + 1)[1:] for choice in choices])[1:]
    powers = powers[np.lexsort(powers.T)]
    if raw not in (True, False):
        raise ValueError(f"raw must be True or False, not {raw!r}")
    if raw:
        return Polynomial(powers)
    mean, rows = sample.mean(lambda x: x)
    centres: list[Floats] = [np.zeros(count)]
    norms: list[Floats] = [np.full(count, np.sqrt(rows))]
    for _ in range(degree):
        moments = partial(_moments, mean, list(centres), [*norms, np.ones(count)])
        squares, weighted = np.split(sample.sum(moments), 2)
        norms.append(np.sqrt(squares))
        # With no distinct value left, the next polynomial is nothing but rounding.
        if not (norms[-1] > np.maximum(1e-8 * norms[1], 4 * EPSILON * np.abs(mean))).all():
            raise ValueError("its degree must be less than the number of distinct values")
        centres.append(weighted / squares)
    return Polynomial(powers, mean, np.array(centres[:-1]), np.array(norms))


def _moments(mean: Floats, centres: list[Floats], norms: list[Floats], x: Floats) -> Floats:
    squares = _recur(x - mean, centres, norms)[-1] ** 2
    return np.vstack([squares.T, (squares * (x - mean)).T]).T


@dataclass(frozen=True, eq=False)
class Bins(Learned):
    """Gives the number of each value's interval, or NaN outside them all."""

    breaks: Floats
    labels: tuple[Any, ...]  # Empty where the intervals are to be numbered.
    right: bool
    include_lowest: bool

    def apply(self, x: Floats) -> Floats:
        bins: Any = self.breaks.searchsorted(x, "left" if self.right else "right") - 1.0
        if self.include_lowest:
            end = 0 if self.right else -1
            bins[x == self.breaks[end]] = range(len(self.breaks) - 1)[end]
        bins[(bins < 0) | (bins >= len(self.breaks) - 1)] = np.nan
        return bins


def cut(
    sample: Sample,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
) -> Bins:
    """R's cut: a factor of intervals, between given breaks or a number of equal widths."""
    one_variable(sample)
    if np.ndim(breaks) == 0:
        low, high = sample.extremes()
        edges = np.linspace(low, high, whole_number("breaks", breaks, 2) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    else:
        edges = np.sort(np.asarray(breaks, dtype=float))
    if len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise ValueError("it needs at least two breaks, all different")
    if labels is False:
        return Bins(edges, (), bool(right), bool(include_lowest))
    labels = _interval_names(edges, right, include_lowest) if labels is None else list(labels)
    if not len(labels) == len(set(labels)) == len(edges) - 1:
        raise ValueError(f"it needs {len(edges) - 1} different labels, one for each interval")
    return Bins(edges, tuple(labels), bool(right), bool(include_lowest))


def _interval_names(edges: Floats, right: bool, include_lowest: bool) -> list[str]:
    for digits in range(3, 18):
        shown = [f"{edge:.{digits}g}".replace("inf", "Inf") for edge in edges]
        if len(set(shown)) == len(shown):
            break
    opening, closing = "(]" if right else "[)"
    names = [f"{opening}{a},{b}{closing}" for a, b in pairwise(shown)]
    if include_lowest:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names
