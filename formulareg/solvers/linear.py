"""What every method that is linear in its coefficients returns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.exact import SplitBlock


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearSolution:
    """The coefficients for one output. Every field is plain data, so that it can be saved."""

    coef: Floats  # (p,) Zero where aliased.
    span: Span
    # What rounding took from `coef`, kept where the terms of a prediction largely cancel.
    coef_remainder: Floats | None = None
    notes: tuple[str, ...] = ()  # Sentences for the summary.

    def fitted(self, block: Block) -> Floats:
        """(m,) X @ coef, for rows known to be on the span."""
        if self.coef_remainder is None:
            return block.dot(self.coef)
        high, low = SplitBlock(block).dot(self.coef[None])
        return high[0] + (low[0] + block.dot(self.coef_remainder))

    def residuals(self, block: Block) -> Floats:
        """(m,) y - X @ coef."""
        if self.coef_remainder is None:
            return block.y[0] - block.dot(self.coef)
        high, low = SplitBlock(block).dot(self.coef[None])
        return (block.y[0] - high[0]) - (low[0] + block.dot(self.coef_remainder))

    def predict(self, block: Block) -> Floats:
        """(m,) X @ coef, or NaN where the training data do not determine it."""
        values = self.fitted(block)
        if self.span.probes is not None:
            values[self.span.excludes(block)] = np.nan
        return values
