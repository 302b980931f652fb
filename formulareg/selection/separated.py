"""What a training part predicts where separation leaves its model without a finite fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulareg.errors import SeparationError
from formulareg.fitting import Model
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.solvers import glm, penalised
from formulareg.solvers.solution import Solution

VANISHING = penalised.RidgeOptions(1e-8)  # Its fit points along the widest margin.


@dataclass(frozen=True, eq=False, kw_only=True)
class Certain(Solution):
    """Every mean is at a bound: that on the side of x @ direction + side."""

    direction: Floats
    side: float = 0.0

    def fitted(self, block: Block) -> Floats:
        return self.family.mean(np.copysign(np.inf, block.dot(self.direction) + self.side))


def solve_or_limit(model: Model, rows: Rows) -> list[Solution]:
    """A solution for each output."""
    try:
        return list(model.solve(rows))
    except SeparationError:
        if rows.layout.outputs > 1:
            outputs = map(rows.output, range(rows.layout.outputs))
            return [solve_or_limit(model, each)[0] for each in outputs]
        family = model.distribution
        sides = np.unique(rows.gather(lambda block: family.sides(block.y[0])))
        if len(sides) == 1:
            return [Certain(family=family, direction=np.zeros(rows.layout.width), side=sides[0])]
        if rows.layout.absorbed:
            raise
    try:
        return list(glm.solve(rows, None, family))
    except SeparationError:
        return [Certain(family=family, direction=penalised.solve(rows, VANISHING, family)[0].coef)]
