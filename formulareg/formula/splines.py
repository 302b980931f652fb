"""Spline bases: patsy's bs, cr, cc and te, and R's ns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from typing import Any, TypeVar

import numpy as np
import patsy

from formulareg.formula.sample import Sample
from formulareg.formula.transforms import Learned, check_width, one_variable, whole_number
from formulareg.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class BSpline(Learned):
    """B-splines mixed by `mixture`. Beyond the ends they go on as polynomials, or as lines."""

    knots: Floats
    degree: int
    mixture: Floats  # (number of B-splines, width)
    natural: bool = False

    @cached_property
    def curve(self) -> Any:
        from scipy.interpolate import BSpline as Curve

        # Inner knots that tie with an end would leave the outermost piece empty.
        skip = self.knots.searchsorted(self.knots[0], "right") - self.degree - 1
        stop = self.knots.searchsorted(self.knots[-1])
        knots = self.knots[skip : stop + self.degree + 1]
        return Curve(knots, self.mixture[skip:stop], self.degree)

    def apply(self, x: Floats) -> Floats:
        if not self.natural:
            return self.curve(x[:, 0])
        inside = np.clip(x[:, 0], self.knots[0], self.knots[-1])
        values, beyond = self.curve(inside), (inside != x[:, 0]).nonzero()[0]
        values[beyond] += self.curve(inside[beyond], 1) * (x[beyond] - inside[beyond, None])
        return values

    def caution(self, x: Floats) -> str | None:
        low, high = self.knots[[0, -1]]
        if self.natural or not ((x < low) | (x > high)).any():
            return None
        return (
            f"has values outside its boundary knots, {low:g} and {high:g}. The end polynomials "
            "are extended, which may be far off; ns() extends in straight lines."
        )


def _knots(
    sample: Sample, inner: int | None, given: Any, low: Any, high: Any, order: int
) -> Floats:
    """Inner knots, given or at evenly spaced quantiles, between `order` copies of each end."""
    one_variable(sample)
    least, greatest = sample.extremes()
    low, high = float(least if low is None else low), float(greatest if high is None else high)
    if not low < high:
        raise ValueError("its input must vary, and its lower bound be below the upper")
    if given is None:
        knots = sample.quantiles(np.linspace(0, 1, (inner or 0) + 2)[1:-1], low, high)
        knots = _off_the_bound(_off_the_bound(knots, low), high) if order > 1 else knots
    else:
        knots = np.sort(np.asarray(given, dtype=float).ravel())
        check_width(len(knots))
        if inner not in (None, len(knots)):
            raise ValueError(f"its df implies {inner} knots, and {len(knots)} were given")
        if not ((knots >= low) & (knots <= high)).all():
            raise ValueError(f"its knots must lie between {low:g} and {high:g}")
    return np.concatenate([[low] * order, knots, [high] * order])


def _off_the_bound(knots: Floats, bound: float) -> Floats:
    """As in R, knots that ties put on a bound move an eighth of the way to the next knot."""
    others = knots[knots != bound]
    if not len(others):
        return knots
    nearest = others[np.abs(others - bound).argmin()]
    return np.where(knots == bound, bound + (nearest - bound) / 8, knots)


def bs(
    sample: Sample,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    intercept: bool = False,
    Boundary_knots: Any = None,
) -> BSpline:
    """patsy's bs. The last two settings are R's spellings."""
    degree, dropped = whole_number("degree", degree, 0, 20), not (include_intercept or intercept)
    fewest = degree + 1 - dropped
    inner = None if df is None else whole_number("df", df, max(fewest, 1)) - fewest
    bounds = (lower_bound, upper_bound) if Boundary_knots is None else Boundary_knots
    placed = _knots(sample, inner, knots, bounds[0], bounds[1], degree + 1)
    return BSpline(placed, degree, np.eye(len(placed) - degree - 1)[:, int(dropped) :])


def ns(
    sample: Sample,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = (None, None),
) -> BSpline:
    """R's natural cubic spline: the B-splines whose second derivative vanishes at both ends."""
    inner = None if df is None else whole_number("df", df, 1 + intercept) - 1 - intercept
    placed = _knots(sample, inner, knots, Boundary_knots[0], Boundary_knots[1], 4)
    if placed[4] == placed[0] or placed[-5] == placed[-1]:
        raise ValueError("ties put its knots on its boundary. Give knots= within it")
    free = BSpline(placed, 3, np.eye(len(placed) - 4)[:, int(not intercept) :])
    return BSpline(placed, 3, free.mixture @ _null_space(free.curve(placed[[0, -1]], 2)), True)


def _null_space(constraints: Floats) -> Floats:
    return np.linalg.qr(constraints.T, mode="complete")[0][:, len(constraints) :]


@dataclass(frozen=True, eq=False)
class CubicSpline(Learned):
    knots: Floats
    cyclic: bool
    mixture: Floats | None = None

    def apply(self, x: Floats) -> Floats:
        basis = patsy.cc if self.cyclic else patsy.cr
        low, *inner, high = self.knots
        values = basis(x[:, 0], knots=inner, lower_bound=low, upper_bound=high)
        return values if self.mixture is None else values @ self.mixture


@dataclass(frozen=True, eq=False)
class Tensor(Learned):
    widths: tuple[int, ...]
    mixture: Floats | None = None

    def apply(self, x: Floats) -> Floats:
        values = patsy.te(*np.split(x, np.cumsum(self.widths)[:-1], axis=1))
        return values if self.mixture is None else values @ self.mixture


Constrainable = TypeVar("Constrainable", CubicSpline, Tensor)


def _constrained(free: Constrainable, sample: Sample, constraints: Any) -> Constrainable:
    if constraints is None:
        return free
    if isinstance(constraints, str) and constraints == "center":
        constraints = sample.mean(free.apply)[0]
    return replace(free, mixture=_null_space(np.atleast_2d(np.asarray(constraints, dtype=float))))


def _cubic(
    cyclic: bool,
    sample: Sample,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
) -> CubicSpline:
    """patsy's cr and cc, whose knots are quantiles of the distinct values."""
    if df is None and knots is None:
        raise ValueError("it needs df= or knots=")
    inner = None
    if df is not None:
        spare = cyclic + (0 if constraints is None else len(np.atleast_2d(constraints))) - 2
        inner = whole_number("df", df, max(-spare, 1)) + spare
    if knots is None:
        distinct = sample.distinct()[:, None]
        values = Sample(lambda measure, _: measure(distinct, None), sample.widths, True)
    else:
        values, knots = sample, np.unique(knots)
    placed = _knots(values, inner, knots, lower_bound, upper_bound, 1)
    if not (np.diff(placed) > 0).all():
        raise ValueError("its knots must differ from each other and from its bounds")
    return _constrained(CubicSpline(placed, cyclic), sample, constraints)


cr, cc = partial(_cubic, False), partial(_cubic, True)


def te(sample: Sample, constraints: Any = None) -> Tensor:
    """patsy's tensor product of bases."""
    check_width(prod(sample.widths))
    return _constrained(Tensor(sample.widths), sample, constraints)
