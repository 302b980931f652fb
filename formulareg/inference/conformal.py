"""Prediction intervals for any method, from the errors on rows that were held out of the fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from formulareg.errors import DataError, FormularegError, quietly, warn
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import Family
from formulareg.numerics.folds import FOLDS, KeyFolds, TimeFolds, dealt, scrambled, shuffled
from formulareg.numerics.rows import Rows, YieldedRows
from formulareg.solvers.solution import LinearSolution, Solution

Solve = Callable[[Rows], Sequence[Solution]]
# Given a fold, a block and the copies before it: each row's copies in the fold, and that train.
Split = Callable[[int, Block, int], tuple[Floats, Floats]]

ENOUGH = 10_000  # Held-out errors, which fix the coverage of a 90% interval to within 0.3%.
MOST_SCORED = 50_000  # Rows of one fold.
ROWS_PER_COEFFICIENT = 200  # From here, a fit's own residuals are within 0.5% of held-out ones.
PERIOD = 100_003  # The folds repeat after this many rows. A prime is out of step with any season.
SMALLEST_VARIANCE = 1e-200  # For a mean at its bound, so that its error is finite.


@dataclass(frozen=True, eq=False)
class Calibration:
    """Held-out errors in units of the family's spread: their tails, thinned."""

    # (2, r) For each of `_ranks`, the error that is so many from the bottom, and from the top.
    ends: Floats = field(default_factory=lambda: np.empty((2, 0)))
    count: float = 0.0
    variance: float = 0.0
    refusal: str | None = None  # Why there are none.

    @classmethod
    def of(cls, errors: Floats, shares: Floats, count: float) -> Calibration:
        order = errors.argsort(kind="stable")
        errors, shares = errors[order], shares[order] * (count / shares.sum())
        reached = _ranks(count) - 1e-6  # Rounding must not hold a sum of shares below a rank.
        ends = [errors[::way][shares[::way].cumsum().searchsorted(reached)] for way in (1, -1)]
        return cls(np.array(ends), count, float(shares @ errors**2) / count)

    def limits(self, alpha: float) -> tuple[float, float]:
        """A further error is below the first with a chance of at most alpha / 2, and likewise."""
        if self.refusal is not None:
            raise DataError(self.refusal)
        outside = round((self.count + 1) * alpha, 6)
        if rank := outside // 2:
            low, high = self.ends[:, _ranks(self.count) <= rank][:, -1]
            return low, high
        if outside >= 1:  # Too few for each end to have its own.
            widest = float(np.abs(self.ends[:, 0]).max())
            return -widest, widest
        warn(
            f"{self.count:,.0f} held-out errors cannot bound a prediction interval at alpha="
            f"{alpha:g}, so it is the response's whole range. Use more rows, or an alpha above "
            f"{1 / (self.count + 1):.2g}."
        )
        return -np.inf, np.inf


def _ranks(count: float) -> Ints:
    """1, 2, 3 and on to the middle, at most 4% apart. Saved files rely on these."""
    ranks = [1]
    while 2 * (following := ranks[-1] + 1 + ranks[-1] // 25) <= count + 1:
        ranks.append(following)
    return np.array(ranks)


def spread(family: Family, means: Floats, precisions: Floats | float) -> Floats:
    with np.errstate(all="ignore"):
        return np.sqrt(np.maximum(family.variance(means), SMALLEST_VARIANCE) / precisions)


def calibrate(rows: Rows, solution: Solution, solve: Solve, sampled: bool) -> Calibration:
    """Folds go forward in time or keep clusters whole, if such rows can be predicted at all.

    With `sampled`, the weights say how many each row stands for, and nothing of its noise.
    """
    head, score = rows.head(), partial(_scored, solution.family, sampled)
    rank = solution.rank if isinstance(solution, LinearSolution) else np.inf
    refusal = "the other rows determine too few of the held-out ones"
    with quietly():
        if rows.size >= max(ENOUGH, ROWS_PER_COEFFICIENT * rank) and not _is_grouped(head):
            every: Split = lambda _, block, __: (block.copies, block.copies)  # noqa: E731
            return _pooled(
                rows.on_worker(lambda: score(solution, _part(rows, every, 0, 0, rows.size)))
            )
        for split, folds in _splits(rows, head):
            try:
                found = rows.on_worker(partial(_held_out, rows, split, folds, solve, score))
            except FormularegError as error:
                refusal = f"it cannot be fitted without them: {str(error).rstrip('.')}"
                continue
            if found is not None:
                return _pooled(found)
    return Calibration(
        refusal=f"This model's prediction interval comes from held-out rows, and {refusal}. "
        "Fit it to more rows, or with fewer terms."
    )


def _is_grouped(head: Block) -> bool:
    return head.time is not None or len(head.labels) == 1


def _pooled(scores: Floats) -> Calibration:
    errors, shares, copies = scores[:, np.isfinite(scores[0])]
    # Unequal shares hold less information: Kish's effective number of rows.
    count = round(shares.sum() ** 2 / (shares**2 / copies).sum(), 6)
    return Calibration.of(errors, shares, float(count))


def _splits(rows: Rows, head: Block) -> Iterator[tuple[Split, Sequence[int]]]:
    if in_time := TimeFolds.of(rows):

        def forward(fold: int, block: Block, _: int) -> tuple[Floats, Floats]:
            folds = in_time(block)
            return block.copies * (folds == fold), block.copies * (folds < fold)

        yield forward, range(len(in_time.starts), 0, -1)
    if len(head.labels) == 1 and rows.total(lambda b: (b.labels[0] != head.labels[0][0]).any()):
        of_key = KeyFolds.of_clusters(rows)

        def clustered(fold: int, block: Block, _: int) -> tuple[Floats, Floats]:
            held = of_key(block.labels[0]) == fold
            return block.copies * held, block.copies * ~held

        yield clustered, range(FOLDS if of_key.hashes is None else min(FOLDS, len(of_key.hashes)))
    if (period := min(rows.nobs, PERIOD)) > 1:
        yield partial(_by_copy, dealt(shuffled(period, 0), FOLDS)), range(min(FOLDS, period))


def _by_copy(labels: Ints, fold: int, block: Block, before: int) -> tuple[Floats, Floats]:
    """The copies of a row are dealt as repeated rows would be."""
    up_to = np.append(0, (labels == fold).cumsum())
    rounds, rest = np.divmod(before + np.append(0, block.copies.cumsum()).astype(int), len(labels))
    held = np.diff(rounds * up_to[-1] + up_to[rest]).astype(float)
    return held, block.copies - held


def _held_out(
    rows: Rows,
    split: Split,
    folds: Sequence[int],
    solve: Solve,
    score: Callable[[Solution, Iterator[Block]], Floats],
) -> Floats | None:
    """Fold after fold, until there are enough. None where most folds or rows do not serve."""
    found: list[Floats] = []
    for done, fold in enumerate(folds):
        training = YieldedRows(partial(_part, rows, split, fold, 1, 0), rows.layout)
        training.in_memory = rows.in_memory
        try:
            (solution,) = solve(training)
        except FormularegError:
            if 2 * (done + 1 - len(found)) > len(folds):
                raise
            continue
        found.append(score(solution, _part(rows, split, fold, 0, rows.size // len(folds))))
        if sum(each.shape[1] for each in found) >= ENOUGH:
            break
    scores = np.hstack(found)
    known = np.isfinite(scores[0])
    enough = 2 * known.sum() > len(known) and 4 * scores[2, known].sum() > min(rows.nobs, ENOUGH)
    return scores if enough else None


def _part(rows: Rows, split: Split, fold: int, side: int, expected: int) -> Iterator[Block]:
    """The fold's rows (side 0) or its training rows. If many are expected, a sample of them."""
    before, place, one_in = 0, 0, max(expected // MOST_SCORED, 1)
    for block in rows.blocks():
        copies = split(fold, block, before)[side]
        if one_in > 1:
            numbers = np.arange(place, place + len(block), dtype=np.uint64)
            copies = copies * (scrambled(numbers) % np.uint64(one_in) == 0)
        before, place = before + round(block.copies.sum()), place + len(block)
        if len(chosen := copies.nonzero()[0]):
            part, copies = block.take(chosen), copies[chosen]
            counted = part.freq is not None
            yield replace(part, weights=part.precisions * copies, freq=copies) if counted else part


def _scored(family: Family, sampled: bool, solution: Solution, blocks: Iterator[Block]) -> Floats:
    """(3, m) Each row's error, NaN if it has no prediction; its share; and its copies."""
    found = [np.empty((3, 0))]
    for block in blocks:
        means = solution.predict(block)
        with np.errstate(all="ignore"):
            errors = (block.y[0] - means) / spread(
                family, means, 1 if sampled else block.precisions
            )
        found.append(np.array([errors, block.w if sampled else block.copies, block.copies]))
    return np.hstack(found)
