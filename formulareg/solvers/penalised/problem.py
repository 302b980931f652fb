"""The standardised columns of a fit, and the way from its coefficients to the data's units."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from formulareg.numerics.arrays import Bools, Floats, Ints, refuse_overflow
from formulareg.numerics.blocks import Block, Layout
from formulareg.numerics.factorisation import ROUNDING
from formulareg.numerics.gram import Basis
from formulareg.numerics.rows import Rows

CANCELLED = 1e-13  # A variance this far below the sum it was taken from is rounding.


def with_ones(rows: Rows) -> Rows:
    """The rows with a first column of ones, whose cross-products give the means."""
    old = rows.layout
    if old.intercept:
        return rows
    groups, indicator = tuple(group + 1 for group in old.groups), np.append(True, old.indicator)
    dense = np.append(0, old.dense + 1)
    new = Layout(old.width + 1, dense, groups, indicator, True, old.outputs, old.offset)
    return rows.map(partial(_add_ones, new), new)


def _add_ones(layout: Layout, block: Block) -> Block:
    return replace(block, layout=layout, table=np.vstack([np.ones(len(block)), block.table]))


@dataclass(frozen=True, eq=False)
class Scaling:
    """The q columns (x - centre) / scale of one fit, for x the shifted columns that it uses."""

    used: Ints  # (q,)
    scale: Floats  # (q,)
    # These are (q + 1,), with the output last.
    means: Floats
    varies: Bools
    centre: Floats  # The means, or without an intercept what undoes the shift.


class Standardiser:
    """Scales one output's problem by any sums of `with_ones(rows)`, using those alone."""

    def __init__(self, basis: Basis, output: int, intercept: bool, standardize: bool) -> None:
        layout, self.basis = basis.layout, basis
        self.intercept, self.width, self.output = intercept, layout.width, layout.width + output
        self.scaled = ~layout.indicator & standardize
        self.shift = np.zeros(layout.width + layout.outputs)
        self.shift[layout.dense] = basis.shift[: len(layout.dense)]
        self.shift[layout.width :] = basis.shift[len(layout.dense) :]

    def scaling(self, means: Floats, second: Floats) -> Scaling:
        """From the means of the shifted columns and outputs, and of their squares."""
        refuse_overflow(second)
        variance, levels = second - means**2, means + self.shift
        varies = variance > CANCELLED * second + (ROUNDING * levels) ** 2
        present = varies
        if not self.intercept:
            present = varies | (np.abs(levels) > CANCELLED * np.abs(self.shift))
        used = present[1 : self.width].nonzero()[0] + 1
        both = np.append(used, self.output)
        scale = np.sqrt(np.where(self.scaled[used] & varies[used], variance[used], 1.0))
        centre = means[both] if self.intercept else -self.shift[both]
        return Scaling(used, scale, means[both], varies[both], centre)

    def shifted(self, scaling: Scaling, scaled: Floats) -> Floats:
        """(s, 1 + q), a constant and then slopes, to (s, p) for the shifted columns."""
        coef = np.zeros((len(scaled), self.width))
        coef[:, scaling.used] = slopes = scaled[:, 1:] / scaling.scale
        coef[:, 0] = scaled[:, 0] - slopes @ scaling.centre[:-1]
        return coef

    def coefficients(self, scaling: Scaling, scaled: Floats) -> Floats:
        """The same for the data's own columns."""
        coef = self.shifted(scaling, scaled)
        if not self.intercept:
            return coef[:, 1:]
        coef[:, 0] -= coef @ self.shift[: self.width]
        return coef

    def with_constant(self, scaling: Scaling, slopes: Floats) -> Floats:
        """(s, q) to (s, 1 + q) in least squares, where the constant is the output's centre."""
        level = scaling.centre[-1] + self.shift[self.output]
        return np.hstack([np.full((len(slopes), 1), level), slopes])
