"""What a solver returns for each output."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from formulareg.numerics.absorbing.effects import FixedEffects
from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Bools, Floats, Matrix
from formulareg.numerics.blocks import Block
from formulareg.numerics.exact import SplitBlock
from formulareg.numerics.families import GAUSSIAN, Family


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution(ABC):
    """Every field is plain data, so that it can be saved. Each method gives (m,) for a block."""

    family: Family = GAUSSIAN
    notes: tuple[str, ...] = ()  # Sentences for the summary.
    block_rows: ClassVar[int | None] = None  # The rows to predict at once, if not a usual block.

    @abstractmethod
    def fitted(self, block: Block) -> Floats:
        """The mean response, offset included. Off the span, that without the aliased columns."""

    def off_span(self, block: Block) -> Bools:
        """The rows whose prediction the training rows do not determine."""
        return np.zeros(len(block), dtype=bool)

    def predict(self, block: Block) -> Floats:
        return self.fitted(block)

    def loss(self, y: Floats, predicted: Floats) -> Floats:
        """What choosing a model minimises the mean of."""
        return self.family.deviance(y, predicted)

    def mixed(self, mixing: Matrix) -> Solution | None:
        """What predicts for a row x the mean over the rows that x @ mixing averages, if any."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearSolution(Solution):
    coef: Floats  # (p,) Zero where aliased.
    span: Span
    # What rounding took from `coef`, kept where the terms of a prediction largely cancel.
    coef_remainder: Floats | None = None
    effects: FixedEffects | None = None  # Of any absorbed factors.

    @property
    def rank(self) -> int:
        """Of the columns and the absorbed factors together."""
        return self.span.rank + (0 if self.effects is None else self.effects.rank)

    def _offset_by_effects(self, block: Block) -> Block:
        if self.effects is None or not self.effects.values:
            return block
        return replace(block, offset=block.plus_offset(self.effects(block)))

    @property
    def estimates(self) -> Floats:
        """(p,) The coefficients as they are reported: NaN where aliased."""
        return np.where(self.span.aliased, np.nan, self.coef)

    def linear_predictor(self, block: Block) -> Floats:
        """X @ coef + the absorbed effects + offset."""
        block = self._offset_by_effects(block)
        if self.coef_remainder is None:
            return block.plus_offset(block.dot(self.coef))
        high, low = SplitBlock(block).dot(self.coef[None])
        return block.plus_offset(high[0] + (low[0] + block.dot(self.coef_remainder)))

    def fitted(self, block: Block) -> Floats:
        return self.family.mean(self.linear_predictor(block))

    def residuals(self, block: Block) -> Floats:
        if self.coef_remainder is None or not self.family.is_linear:
            return block.y[0] - self.fitted(block)
        block = self._offset_by_effects(block)
        high, low = SplitBlock(block).dot(self.coef[None])
        return (block.less_offset().y[0] - high[0]) - (low[0] + block.dot(self.coef_remainder))

    def off_span(self, block: Block) -> Bools:
        if self.effects is not None:
            return self.effects.off_span(block, self.span)
        return self.span.excludes(block)

    def predict(self, block: Block) -> Floats:
        """NaN off the span."""
        values = self.fitted(block)
        if self.span.probes is not None or self.effects is not None:
            values[self.off_span(block)] = np.nan
        return values

    def mixed(self, mixing: Matrix) -> LinearSolution | None:
        if not self.family.is_linear:
            return None
        remainder, probes = (
            None if each is None else (mixing @ each.T).T
            for each in (self.coef_remainder, self.span.probes)
        )
        span = replace(self.span, probes=probes)
        return replace(self, coef=mixing @ self.coef, coef_remainder=remainder, span=span)
