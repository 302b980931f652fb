"""How far a fit's predictions are from further rows. Every held-out error is made here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulareg.design.encode import FrameRows
from formulareg.design.prediction import batches
from formulareg.design.unseen import LevelCounts, Unseen
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.solvers.linear import LinearSolution

LONG_BLOCK = 1_000_000  # Queries near each other share their way through an index.


def loss(residuals: Floats) -> Floats:
    """What choosing a model minimises the mean of."""
    return residuals**2


def block_rows(solution: Any) -> int | None:
    """The rows to predict at once, if not a usual block."""
    return None if isinstance(solution, LinearSolution) else LONG_BLOCK


def predicted(solution: Any, rows: Block | Unseen) -> tuple[Floats, Bools]:
    """(m,) Each prediction, less any offset, and whether the row is off the span.

    Such a row gets the prediction of the fit without its aliased columns.
    """
    if not isinstance(solution, LinearSolution):
        is_block = isinstance(rows, Block)
        values = solution.predict(rows) if is_block else rows.mean_of(solution.predict)  # type: ignore[union-attr]
        return values, np.zeros(len(values), dtype=bool)
    if isinstance(rows, Unseen):
        solution, rows = _averaged(solution, rows), rows.block
    return solution.fitted(rows), solution.span.excludes(rows)


def _averaged(solution: LinearSolution, rows: Unseen) -> LinearSolution:
    """The shortcut for a prediction that is linear in the design row."""
    coef, remainder, probes = (
        None if each is None else (rows.mixing @ each.T).T
        for each in (solution.coef, solution.coef_remainder, solution.span.probes)
    )
    span = replace(solution.span, probes=probes)
    return LinearSolution(coef=coef, coef_remainder=remainder, span=span)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Scores:
    """Of n rows and t outputs. A row that cannot be predicted is NaN."""

    predictions: Floats  # (t, n)
    residuals: Floats  # (t, n)
    unseen: Bools  # (n,) Averaged over the levels of a factor.
    off_span: Bools  # (n,) Predicted without the aliased columns.

    @classmethod
    def blank(cls, outputs: int, size: int) -> Scores:
        return cls(*np.full((2, outputs, size), np.nan), *np.zeros((2, size), dtype=bool))

    @property
    def known(self) -> Bools:
        return np.logical_and.reduce(~np.isnan(self.residuals))

    @property
    def losses(self) -> Floats:
        return loss(self.residuals)

    def __getitem__(self, rows: Bools | Ints | slice) -> Scores:
        return Scores(*(each[..., rows] for each in vars(self).values()))

    def __setitem__(self, rows: Ints | slice, scores: Scores) -> None:
        for ours, theirs in zip(vars(self).values(), vars(scores).values(), strict=True):
            ours[..., rows] = theirs

    @classmethod
    def of(cls, solutions: Sequence[Any], rows: Block | Unseen) -> Scores:
        """A solution for each output of the rows, or one for all."""
        block = rows if isinstance(rows, Block) else rows.block
        fitted, off_span = map(np.array, zip(*(predicted(s, rows) for s in solutions), strict=True))
        predictions = fitted if block.offset is None else fitted + block.offset
        unseen = np.full(len(block), block is not rows)
        return cls(predictions, block.y - fitted, unseen, np.logical_or.reduce(off_span))


def score(rows: FrameRows, solutions: Sequence[Any], counts: Callable[[], LevelCounts]) -> Scores:
    """The scores of every row of the table. `counts` is asked only if a level is unseen."""
    scores = Scores.blank(rows.layout.outputs, len(rows.frame.table))
    for places, batch in batches(rows, counts() if rows.unseen else {}, block_rows(solutions[0])):
        scores[places] = Scores.of(solutions, batch)
    return scores
