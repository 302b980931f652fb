"""How far a fit's predictions are from further rows. Every held-out error is made here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from formulareg.design.encode import FrameRows
from formulareg.design.prediction import batches
from formulareg.design.unseen import LevelCounts, Unseen
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import Family
from formulareg.solvers.glm import GlmSolution
from formulareg.solvers.solution import Solution


def loss_name(family: Family) -> str:
    """What the columns of held-out errors are named after."""
    return "mse" if family.is_linear else "deviance"


def predicted(solution: Solution, rows: Block | Unseen) -> tuple[Floats, Bools]:
    """(m,) Each row's fitted value, and whether it is off the span."""
    if isinstance(rows, Block):
        return solution.fitted(rows), solution.off_span(rows)
    design = rows.rows.schema.design
    crossed = [term for term in design.absorbed if term[1:]]
    elsewhere = {name for term in (*design.terms, *crossed) for name in term}
    if isinstance(solution, GlmSolution) and design.absorbed and elsewhere.isdisjoint(rows.shares):
        shares = {design.absorbed.index((name,)): each for name, each in rows.shares.items()}
        if (averaged := solution.averaged_over(shares)) is not None:
            return averaged.fitted(rows.block), np.zeros(len(rows.places), dtype=bool)
    in_part = any(0 < len(rows.shares.keys() & term) < len(term) for term in crossed)
    if not in_part and (mixed := solution.mixed(rows.mixing)) is not None:
        return predicted(mixed, rows.block)
    return rows.mean_of(solution.fitted), np.zeros(len(rows.places), dtype=bool)


@dataclass(frozen=True, eq=False)
class Predictions:
    """Of n rows and t outputs. A row that cannot be predicted is NaN."""

    predictions: Floats  # (t, n)
    residuals: Floats  # (t, n)
    losses: Floats  # (t, n)
    unseen: Bools  # (n,) Averaged over the levels of a factor.
    off_span: Bools  # (n,) Predicted without the aliased columns.

    @classmethod
    def blank(cls, outputs: int, size: int) -> Predictions:
        return cls(*np.full((3, outputs, size), np.nan), *np.zeros((2, size), dtype=bool))

    @property
    def known(self) -> Bools:
        return np.logical_and.reduce(~np.isnan(self.residuals))

    def __getitem__(self, rows: Bools | Ints | slice) -> Predictions:
        return Predictions(*(each[..., rows] for each in vars(self).values()))

    def __setitem__(self, rows: Ints | slice, scores: Predictions) -> None:
        for ours, theirs in zip(vars(self).values(), vars(scores).values(), strict=True):
            ours[..., rows] = theirs

    @classmethod
    def of(cls, solutions: Sequence[Solution], rows: Block | Unseen) -> Predictions:
        """A solution for each output of the rows, or one for all."""
        block = rows if isinstance(rows, Block) else rows.block
        fitted, off_span = map(np.array, zip(*(predicted(s, rows) for s in solutions), strict=True))
        each = zip(cycle(solutions), block.y, cycle(fitted))  # Each may have its own theta.
        losses = np.array([solution.loss(y, means) for solution, y, means in each])
        unseen = np.full(len(block), block is not rows)
        return cls(fitted, block.y - fitted, losses, unseen, np.logical_or.reduce(off_span))


def score(
    rows: FrameRows, solutions: Sequence[Solution], counts: Callable[[], LevelCounts]
) -> Predictions:
    """The scores of every row of the table. `counts` is asked only if a level is unseen."""
    scores = Predictions.blank(max(rows.layout.outputs, len(solutions)), len(rows.frame.table))
    for places, batch in batches(rows, counts() if rows.unseen else {}, solutions[0].block_rows):
        scores[places] = Predictions.of(solutions, batch)
    return scores
