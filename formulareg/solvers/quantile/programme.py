"""The linear programme of a quantile fit, on rows that are held at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.gram import ABSORB_FROM, Basis
from formulareg.solvers.quantile.columns import Columns

# A residual is zero below this share of its terms: their rounding, and some for the solving.
TIE = 256 * EPSILON


class NoVertex(Exception):
    """The rows at hand do not pin down an optimum. Only a part of the rows can fail so."""


@dataclass(frozen=True, eq=False)
class Programme:
    """Minimise Σ w ρ_q(y - Z b) - pull'b, where ρ_q(r) = r (q - [r < 0]).

    `pull` stands for absent rows whose residuals keep their signs. A point is optimal if
    Z'a + pull = 0, for scores a that are w q above it, w (q - 1) below it and between on it.
    """

    columns: Columns
    block: Block
    q: float
    tick: Callable[..., object]  # Called at each step of the work.
    pull: Floats | float = 0.0
    column_sums: Floats | None = None  # Z'w, absent rows included, if there are any.

    @cached_property
    def weights(self) -> Floats:
        return self.block.w

    @cached_property
    def magnitudes(self) -> Block:
        return self.block.magnitudes()

    @cached_property
    def tilt(self) -> Floats:
        """(r,) g, such that the least and the greatest g'b single out two ends of the optima.

        It depends on the rows only through their sums, so their order cannot matter.
        """
        sums = self.block.tdot(self.weights) if self.column_sums is None else self.column_sums
        return self.columns.preference + sums / np.sqrt(self.columns.factorisation.gram.weight)

    @cached_property
    def basis(self) -> Basis:
        """The columns as they are, with a large factor set apart."""
        layout = self.block.layout
        sizes = [len(group) * layout.indicator[group[0]] for group in layout.groups]
        large = max(sizes, default=0) >= ABSORB_FROM
        return Basis(
            layout, np.zeros(len(self.block.table)), int(np.argmax(sizes)) if large else None
        )

    def residuals(self, coef: Floats) -> Floats:
        return self.block.y[0] - self.block.dot(coef)


def rounding(sizes: Block, coef: Floats, level: float) -> Floats:
    """(m,) The largest residual that counts as zero, given the block's magnitudes.

    `level` is the size of the outputs that the coefficients were solved from.
    """
    return TIE * (sizes.y[0] + sizes.dot(np.abs(coef)) + level)


def check_loss(block: Block, residuals: Floats, q: float) -> float:
    return float(block.w @ np.maximum(q * residuals, (q - 1) * residuals))


def scatter(count: int) -> Floats:
    """(count,) The same irregular numbers between 1 and 2 on every call."""
    return np.resize(_draws(), count) if count > len(_draws()) else _draws()[:count]


@lru_cache
def _draws() -> Floats:
    return np.random.default_rng(0).uniform(1, 2, 100_003)
