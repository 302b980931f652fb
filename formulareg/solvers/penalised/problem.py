"""From cross-products to the quadratic that is penalised, and back to the data's units."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from formulareg.numerics.arrays import Floats, Ints, refuse_overflow
from formulareg.numerics.blocks import Block, Layout
from formulareg.numerics.factorisation import ROUNDING
from formulareg.numerics.gram import Basis
from formulareg.numerics.rows import Rows
from formulareg.solvers.penalised.sums import FewRows, Sums

CANCELLED = 1e-13  # A variance this far below the sum it was taken from is rounding.


def with_ones(rows: Rows) -> Rows:
    """The rows with a first column of ones, whose cross-products give the means."""
    old = rows.layout
    if old.intercept:
        return rows
    groups, indicator = tuple(group + 1 for group in old.groups), np.append(True, old.indicator)
    new = Layout(old.width + 1, np.append(0, old.dense + 1), groups, indicator, True, old.outputs)
    return rows.map(partial(_add_ones, new), new)


def _add_ones(layout: Layout, block: Block) -> Block:
    return replace(block, layout=layout, table=np.vstack([np.ones(len(block)), block.table]))


@dataclass(frozen=True, eq=False)
class Problem:
    """Σwr²/(2Σw) = b'(matrix)b/2 - b'(target) + constant, on the q scaled columns that vary."""

    moments: Floats  # (q + 1, q + 1) Of those columns and the output, or (m, q + 1) their root.
    rooted: bool
    used: Ints  # (q,) Their positions in the Gram.
    scale: Floats  # (q,)
    means: Floats  # (q + 1,) Of those columns and the output, in the Gram's shifted units.

    @cached_property
    def matrix(self) -> Floats:
        if self.rooted:
            return self.moments[:, :-1].T @ self.moments[:, :-1]
        return np.ascontiguousarray(self.moments[:-1, :-1])

    @property
    def target(self) -> Floats:
        return self.moments[:, -1] @ self.moments[:, :-1] if self.rooted else self.moments[-1, :-1]

    @property
    def variances(self) -> Floats:
        squares = np.square(self.moments).sum(axis=0) if self.rooted else self.moments.diagonal()
        return squares[:-1]


class Standardiser:
    """Poses one output's problem from any sums of `with_ones(rows)`, using those alone."""

    def __init__(self, basis: Basis, output: int, intercept: bool, standardize: bool) -> None:
        layout = basis.layout
        self.intercept, self.width, self.output = intercept, layout.width, layout.width + output
        self.scaled = ~layout.indicator & standardize
        self.shift = np.zeros(layout.width + layout.outputs)
        self.shift[layout.dense] = basis.shift[: len(layout.dense)]
        self.shift[layout.width :] = basis.shift[len(layout.dense) :]

    def pose(self, sums: Sums) -> Problem:
        means, second = sums.first_row / sums.weight, sums.diagonal / sums.weight
        refuse_overflow(second)
        variance, levels = second - means**2, means + self.shift
        varies = variance > CANCELLED * second + (ROUNDING * levels) ** 2
        present = varies
        if not self.intercept:
            present = varies | (np.abs(levels) > CANCELLED * np.abs(self.shift))
        used = present[1 : self.width].nonzero()[0] + 1
        both = np.append(used, self.output)
        scale = np.sqrt(np.where(self.scaled[used] & varies[used], variance[used], 1.0))
        centre = None if self.intercept else levels[both]
        moments = sums.moments(both, means[both], varies[both], centre, np.append(scale, 1.0))
        return Problem(moments, isinstance(sums, FewRows), used, scale, means[both])

    def coefficients(self, problem: Problem, scaled: Floats) -> Floats:
        """(s, q) to (s, p), in the data's units."""
        coef = np.zeros((len(scaled), self.width))
        coef[:, problem.used] = slopes = scaled / problem.scale
        if not self.intercept:
            return coef[:, 1:]
        levels = problem.means + self.shift[np.append(problem.used, self.output)]
        coef[:, 0] = levels[-1] - slopes @ levels[:-1]
        return coef

    def squared_errors(self, problem: Problem, scaled: Floats, held_out: Sums) -> Floats:
        """(s,) Σwr² of each of the solutions (s, q) on other rows."""
        both = np.append(problem.used, self.output)
        residual = np.zeros((len(scaled), len(self.shift)))
        residual[:, problem.used], residual[:, self.output] = -scaled / problem.scale, 1
        residual[:, 0] = residual[:, both] @ (
            -problem.means if self.intercept else self.shift[both]
        )
        return held_out.squares(residual)
