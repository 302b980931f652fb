"""Walk from vertex to vertex to the exact optimum (after Barrodale and Roberts, 1973).

A vertex fits r rows exactly. A pivot frees one of them and follows that edge, across any number
of other rows, for as long as the loss falls. Where edges are flat, the walk follows the tilt to
one end of the optima and then to the other. The optimum is unique if the two ends coincide.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics import lapack
from formulareg.numerics.arrays import EPSILON, Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.solvers.quantile.columns import typical_size
from formulareg.solvers.quantile.programme import NoVertex, Programme, rounding, scatter
from formulareg.solvers.quantile.start import approach, breakpoints, nearest_vertex

SPARSE_FROM = 120  # Columns from which a vertex's rows are factorised as a sparse matrix.
FLAT = 64 * EPSILON  # An edge is flat if its slope is below this share of the slope's terms.
PARALLEL = 1e-10  # A row that an edge moves by less than this share of its terms does not move.
SAME_POINT = 1e3  # Fits differ if they are this many times further apart than rounding.
STALE = 16  # Once the fit has shrunk this much, rounding from earlier steps would dominate.
EDGE_PROBES = 12
RESTART_FROM = 40  # Flat edges from which a fresh start reaches the other end sooner.
TINY = 1e-200  # Keeps a gap positive where the outputs and the fit are all zero.


@dataclass(frozen=True, eq=False)
class Optimum:
    """The optima with the least and the greatest tilt. There is one end if they coincide."""

    ends: list[Floats]
    level: float  # The size of the outputs that they were solved from.

    @property
    def coef(self) -> Floats:
        """(r,) Halfway between the ends, as the median of an even number of values is."""
        return (self.ends[0] + self.ends[-1]) / 2


def descend(programme: Programme, start: Floats | None, end: int = 1) -> Walk:
    """A walk that has reached the optimum with the least end * tilt'b."""
    walk = Walk(programme, approach(programme, start, end))
    walk.settle(end)
    return walk


def optimum(programme: Programme, start: Floats | None) -> Optimum:
    walk = descend(programme, start)
    first, level = walk.coef, walk.level
    if not walk.flat_edges:
        return Optimum([first], level)
    if walk.flat_edges >= RESTART_FROM:
        walk = descend(programme, first, -1)
    else:
        walk.settle(-1)
    apart = np.abs(programme.block.dot(walk.coef - first)) > SAME_POINT * walk.noise
    return Optimum([first, walk.coef] if apart.any() else [first], max(level, walk.level))


class Walk:
    """A vertex, and for every other row its side of the fit and its distance from it.

    Ties could make the walk cycle. So each distance is lengthened at random by about its own
    rounding, and then only updated. The coefficients come from the vertex's rows as they are.
    """

    def __init__(self, programme: Programme, residuals: Floats) -> None:
        self.programme, self.block = programme, programme.block
        self.vertex: Ints = nearest_vertex(programme, residuals)
        self.sides = np.where(residuals > 0, 1.0, -1.0)
        self.flat_edges = self.pivots = 0
        weights = programme.weights
        absent = max(programme.columns.factorisation.gram.weight / weights.sum(), 1.0)
        terms = programme.magnitudes.tdot(weights) * absent
        # Columns: the gradient, then random vectors that measure each edge's length.
        self.right_sides = np.zeros((len(terms), 1 + EDGE_PROBES), order="F")
        self.right_sides[:, 1:] = terms[:, None] * _probes(len(terms))
        self._factorise()
        self._locate()

    def settle(self, end: int) -> None:
        """Pivot until the vertex is optimal, and has the least end * tilt'b among the optima."""
        most = 1000 + 200 * len(self.vertex) + len(self.block)
        while True:
            self._measure()
            before, scale = self.pivots, self.noise.sum()
            while edge := self._best_edge(end):
                self._pivot(*edge)
                if self.pivots > most:
                    raise ConvergenceError(
                        "The quantile fit did not reach its optimum. Look for columns or weights "
                        "whose values span more than twelve orders of magnitude."
                    )
            if self.pivots == before:
                return
            self._locate()
            if STALE * self.noise.sum() >= scale:
                return

    def _factorise(self) -> None:
        self.solve = _vertex_solver(self.block.take(self.vertex))

    def _locate(self) -> None:
        y = self.block.y[0][self.vertex]
        self.coef = self.solve(y, False)
        self.coef += self.solve(self.programme.residuals(self.coef)[self.vertex], False)
        self.level = float(typical_size(y))
        self.noise = rounding(self.programme.magnitudes, self.coef, self.level)

    def _measure(self) -> None:
        programme = self.programme
        residuals = programme.residuals(self.coef)
        distances = np.abs(residuals)
        self.sides = np.where(distances > self.noise, np.sign(residuals), self.sides)
        jitter = (self.noise + TINY) * scatter(len(residuals))
        self.gaps, self.least_gaps = distances + jitter, jitter * 1e-6
        self.gaps[self.vertex] = np.inf
        self.scores = programme.weights * (programme.q - (self.sides < 0))
        self.scores[self.vertex] = 0

    def _best_edge(self, end: int) -> tuple[int, float, float] | None:
        """Which of the vertex's rows to free, to which side, and how steeply the loss falls."""
        programme = self.programme
        self.right_sides[:, 0] = self.block.tdot(self.scores) + programme.pull
        solved = self.solve(self.right_sides, True)
        weights = programme.weights[self.vertex]
        upward = -solved[:, 0] - programme.q * weights
        downward = -upward - weights
        lengths = np.sqrt(np.einsum("ij,ij->i", solved[:, 1:], solved[:, 1:]))
        steepness = np.maximum(upward, downward) / lengths
        place = int(steepness.argmax())
        if steepness[place] > FLAT:
            side = 1.0 if upward[place] > downward[place] else -1.0
            return place, side, (steepness[place] - FLAT) * lengths[place]
        self.flat_edges = int(np.count_nonzero(steepness >= -FLAT))
        if not self.flat_edges:
            return None
        tilts = end * self.solve(programme.tilt, True)
        flat = np.where(tilts > 0, upward, downward) >= -FLAT * lengths
        gains = flat * np.abs(tilts) / lengths
        place = int(gains.argmax())
        return (place, float(np.sign(tilts[place])), 0.0) if gains[place] > 0 else None

    def _pivot(self, place: int, side: float, descent: float) -> None:
        programme, weights = self.programme, self.programme.weights
        programme.tick()
        unit = np.zeros(len(self.vertex))
        unit[place] = -side
        direction = self.solve(unit, False)
        closing = self.block.dot(direction) * self.sides
        closeness, rises = closing / self.gaps, weights * np.abs(closing)
        while True:
            passed = breakpoints(closeness, rises, descent, 64)
            if passed is None:
                raise NoVertex
            entering = passed[-1]
            if closing[entering] > PARALLEL * self._terms(entering, direction):
                break
            terms = programme.magnitudes.dot(np.abs(direction)) + 1
            parallel = np.abs(closing) <= PARALLEL * terms
            parallel[entering] = True
            closeness[parallel] = rises[parallel] = closing[parallel] = 0
        length = 1 / closeness[entering]
        closing *= length
        self.gaps -= closing
        np.maximum(np.abs(self.gaps, out=self.gaps), self.least_gaps, out=self.gaps)
        leaving, self.vertex[place] = self.vertex[place], entering
        self.scores[passed] -= self.sides[passed] * weights[passed]
        self.sides[passed] *= -1
        self.gaps[entering], self.scores[entering] = np.inf, 0
        self.gaps[leaving], self.sides[leaving] = length, side
        self.scores[leaving] = weights[leaving] * (programme.q - (side < 0))
        self.pivots += 1
        self._factorise()

    def _terms(self, row: int, direction: Floats) -> float:
        """The size of what is added up in a row's move, beside the freed row's move of 1."""
        sizes = self.programme.magnitudes
        if not sizes.codes:
            return float(sizes.table[:-1, row] @ np.abs(direction)) + 1
        return sizes.take(slice(row, row + 1)).dot(np.abs(direction))[0] + 1


def _vertex_solver(rows: Block) -> Callable[[Floats, bool], Floats]:
    """The function (v, transposed) -> B⁻¹v or B⁻ᵀv, for the square design B of these rows."""
    if len(rows) >= SPARSE_FROM and len(rows) > 4 * len(rows.dense):
        from scipy.sparse.linalg import splu

        try:
            sparse_factor = splu(rows.to_sparse().tocsc())
        except RuntimeError:
            raise NoVertex from None
        return lambda vectors, transposed: sparse_factor.solve(vectors, "T" if transposed else "N")
    factorisation, order, singular = lapack.dgetrf(rows.to_dense())
    if singular:
        raise NoVertex
    return lambda vectors, transposed: lapack.dgetrs(factorisation, order, vectors, transposed)[0]


@lru_cache(maxsize=16)
def _probes(width: int) -> Floats:
    return np.random.default_rng(0).standard_normal((width, EDGE_PROBES)) / np.sqrt(EDGE_PROBES)
