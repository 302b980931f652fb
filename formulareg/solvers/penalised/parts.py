"""The training part of each fold, and all the rows, as weights on the same shifted rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from formulareg.errors import SeparationError
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import Family
from formulareg.numerics.rows import Rows
from formulareg.solvers.penalised.folds import Folding
from formulareg.solvers.penalised.problem import Scaling, Standardiser


@dataclass(frozen=True, eq=False)
class Part:
    fold: int  # The one that is held out, or -1.
    weight: float
    held_weight: float
    scaling: Scaling
    constant: float  # A start for the fit without slopes.


@dataclass(frozen=True, eq=False)
class Sample:
    """A block with shifted columns, and each row's weights in the k + 1 parts and the k folds."""

    block: Block
    training: Floats  # (k + 1, m)
    held: Floats  # (k, m)

    @classmethod
    def of(cls, shift: Floats, folding: Folding | None, block: Block) -> Sample:
        held = np.empty((0, len(block))) if folding is None else folding.held(block).astype(float)
        left = held.cumsum(axis=0) - held if folding and folding.forward else 1 - held
        table = block.table - np.append(shift[:-1], 0.0)[:, None]
        return cls(
            replace(block, table=table), np.vstack([left * block.w, block.w]), held * block.w
        )


class Samples:
    """For many passes. Rows in memory are shifted and dealt once."""

    def __init__(self, rows: Rows, standardiser: Standardiser, folding: Folding | None) -> None:
        self.rows, self.standardiser = rows, standardiser
        self.sample = partial(Sample.of, standardiser.basis.shift, folding)
        self.held = list(map(self.sample, rows.blocks())) if rows.in_memory else None

    def total(self, measure: partial[Floats]) -> Floats:
        """One pass."""
        if self.held is None:
            sample = self.sample
            return self.rows.total(lambda block: measure(sample(block)))
        return sum(map(measure, self.held[1:]), measure(self.held[0]))

    def parts(self, family: Family) -> list[Part]:
        """One pass. The folds that can be predicted, and then all the rows."""
        standardiser, found = self.standardiser, []
        with np.errstate(over="ignore", invalid="ignore"):
            sums = self.total(partial(_sums, standardiser.shift[-1], family))
        for fold, (held, offset, size, rises, falls, *moments) in enumerate(sums):
            weight, whole = moments[0], fold == len(sums) - 1
            # Where every response is at one bound, the intercept runs away whatever the penalty.
            if weight and (held or whole) and ((rises and falls) or not standardiser.intercept):
                scaling = standardiser.scaling(*np.reshape(moments, (2, -1)) / weight)
                with np.errstate(all="ignore"):
                    constant = family.curve.predictor(size / weight) - offset / weight
                constant = constant if standardiser.intercept else 0.0
                found.append(Part(-1 if whole else fold, weight, held, scaling, constant))
            elif whole:
                raise SeparationError(
                    "Every row has the same class or bound of the response, which is complete "
                    "separation, and the intercept has no penalty. The rows need another outcome."
                )
        return found


def _sums(origin: float, family: Family, sample: Sample) -> Floats:
    """For each part, its fold's weight, and then sums: of the offset, |y|, and the rows that keep
    the intercept from rising and from falling; of the columns and y; and of their squares."""
    block, weights = sample.block, sample.training
    y, sides = block.y[0], family.sides(block.y[0])
    values = [None if each is None else each**2 for each in block.values]
    squared = replace(block, table=block.table**2, values=values)
    rows = [block.plus_offset(np.zeros(len(block))), np.abs(y), sides < 1, sides > -1]
    held, moved = np.append(sample.held.sum(axis=1), 0.0), y - origin
    return np.column_stack(
        [
            held, weights @ np.transpose(rows),
            block.tdot(weights), weights @ moved, squared.tdot(weights), weights @ moved**2,
        ]
    )  # fmt: skip


def held_out_deviances(family: Family, block: Block, weights: Floats, coef: Floats) -> Floats:
    """(s,) The weighted deviance of a fold's rows, under each of the coefficients (s, p)."""
    places: Ints = weights.nonzero()[0]
    block = block.take(places)
    with np.errstate(all="ignore"):
        means = family.mean(block.plus_offset(block.dot(coef)))
        return (
            np.nan_to_num(family.deviance(block.y[0], means), nan=np.inf, posinf=np.inf)
            @ weights[places]
        )
