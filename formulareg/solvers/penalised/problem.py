"""From cross-products to the quadratic that is penalised, and back to the data's units."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from formulareg.numerics.arrays import Floats, Ints, refuse_overflow
from formulareg.numerics.blocks import Block, Layout
from formulareg.numerics.factor import ROUNDING
from formulareg.numerics.gram import Basis, Gram
from formulareg.numerics.rows import Rows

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

    matrix: Floats  # (q, q)
    target: Floats  # (q,)
    used: Ints  # (q,) Their positions in the Gram.
    scale: Floats  # (q,)
    means: Floats  # (q + 1,) Of those columns and the output, in the Gram's shifted units.


class Standardiser:
    """Poses one output's problem from any Gram of `with_ones(rows)`, using that Gram alone."""

    def __init__(self, basis: Basis, output: int, intercept: bool, standardize: bool) -> None:
        layout = basis.layout
        self.intercept, self.width, self.output = intercept, layout.width, layout.width + output
        self.scaled = ~layout.indicator & standardize
        self.shift = np.zeros(layout.width + layout.outputs)
        self.shift[layout.dense] = basis.shift[: len(layout.dense)]
        self.shift[layout.width :] = basis.shift[len(layout.dense) :]

    def pose(self, gram: Gram) -> Problem:
        second = gram.matrix.diagonal() / gram.weight
        refuse_overflow(second)
        means = gram.matrix[0] / gram.weight
        variance, levels = second - means**2, means + self.shift
        varies = variance > CANCELLED * second + (ROUNDING * levels) ** 2
        present = varies
        if not self.intercept:
            present = varies | (np.abs(levels) > CANCELLED * np.abs(self.shift))
        used = present[1 : self.width].nonzero()[0] + 1
        both = np.append(used, self.output)
        moments = gram.matrix.take(both, axis=0).take(both, axis=1)
        moments /= gram.weight
        moments -= means[both] * means[both, None]
        if not varies[both].all():
            moments *= varies[both] & varies[both, None]
        if not self.intercept:
            moments += levels[both] * levels[both, None]
        scale = np.sqrt(np.where(self.scaled[used] & varies[used], variance[used], 1.0))
        matrix = moments[:-1, :-1] / scale
        matrix /= scale[:, None]
        return Problem(matrix, moments[-1, :-1] / scale, used, scale, means[both])

    def coefficients(self, problem: Problem, scaled: Floats) -> Floats:
        """(s, q) to (s, p), in the data's units."""
        coef = np.zeros((len(scaled), self.width))
        coef[:, problem.used] = slopes = scaled / problem.scale
        if not self.intercept:
            return coef[:, 1:]
        levels = problem.means + self.shift[np.append(problem.used, self.output)]
        coef[:, 0] = levels[-1] - slopes @ levels[:-1]
        return coef

    def squared_errors(self, problem: Problem, scaled: Floats, held_out: Gram) -> Floats:
        """(s,) Σwr² of each of the solutions (s, q) on other rows."""
        both = np.append(problem.used, self.output)
        residual = np.zeros((len(scaled), len(self.shift)))
        residual[:, problem.used], residual[:, self.output] = -scaled / problem.scale, 1
        residual[:, 0] = residual[:, both] @ (
            -problem.means if self.intercept else self.shift[both]
        )
        return np.maximum(np.einsum("ij,ij->i", residual @ held_out.matrix, residual), 0)
