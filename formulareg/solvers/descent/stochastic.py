"""Steps along the gradient of a few rows at a time.

Each row's gradient is taken relative to its value at the start of the epoch, where the full
gradient is known (SVRG: Johnson and Zhang, 2013). The noise then dies away near the optimum,
with no schedule of rates to tune.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

import numpy as np

from formulareg.numerics.arrays import EPSILON, Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import BlockRows
from formulareg.solvers.descent.objective import Objective, Point

EPOCH_REACH = 100  # The sum of an epoch's rates. More would add noise and no progress.
AFTER_FAILURE, AFTER_SUCCESS = 0.3, 1.2  # What an epoch does to an automatic rate.
PATIENCE = 20  # Epochs in which the gradient must halve for the steps to be worth their cost.
SHUFFLED_RUNS = 16_384  # Longer tables move in runs of rows, as random access would dominate.
MOST_VISITS = 2_000_000  # Frequencies beyond this total become weights, to bound an epoch.


class Stochastic:
    """An epoch is a sweep through the shuffled rows, then a pass for the loss and gradient."""

    def __init__(self, objective: Objective, batch_size: int, rate: float | None, seed: int):
        self.objective, self.batch_size, self.automatic = objective, batch_size, rate is None
        self.generator = np.random.default_rng(seed)
        working, layout = objective.working, objective.scaling.layout
        self.visits = min(working.nobs, max(MOST_VISITS, working.rows.size))
        # A working row's squared length averages the count of its non-zeros.
        length = objective.scaling.squares[layout.dense].sum() + len(layout.groups)
        self.stable = 1 / (1 + 2 * length / batch_size)
        self.rate = self.largest = rate or min(self.stable, EPOCH_REACH * batch_size / self.visits)
        self.slopes: deque[float] = deque(maxlen=PATIENCE)

    @property
    def stalled(self) -> bool:
        slopes = self.slopes
        return self.automatic and len(slopes) == PATIENCE and min(slopes) > slopes[0] / 2

    def epoch(self, point: Point) -> Point:
        # The sweep may draw from a copy of the generator, in another process.
        move, self.generator = self.objective.working.rows.on_worker(
            lambda: (self._sweep(point), self.generator)
        )
        reached = self.objective.at(point.coef + move, point.threshold)
        if self.automatic:
            better = reached.smooth <= point.smooth * (1 + 64 * EPSILON)
            self.rate = min(self.rate * (AFTER_SUCCESS if better else AFTER_FAILURE), self.largest)
            reached = reached if better else point
            self.slopes.append(self.objective.slope(reached) / (reached.spread or 1.0))
        return reached

    def _sweep(self, point: Point) -> Floats:
        """(p,) The sum of an epoch's steps."""
        from formulareg.solvers.descent.kernel import sweep

        objective, scaling = self.objective, self.objective.scaling
        layout, dense = scaling.layout, scaling.layout.dense
        # The kernel holds the dense columns first, and a spare place after each group.
        places = np.concatenate([dense, *(np.append(g, layout.width) for g in layout.groups)])
        starts = len(dense) + np.cumsum([0, *(len(g) + 1 for g in layout.groups)])
        scales, shares = objective.for_sweep(point)
        steps = np.append(scales * (self.rate / self.batch_size), 0.0)[places]
        anchor = np.append(point.coef, 0.0)[places]
        drift = np.append(shares, 0.0)[places]
        moved, pending = np.zeros((2, len(places)))
        touched, counts = np.zeros(len(places), dtype=np.intp), np.zeros(2, dtype=np.intp)
        state = (anchor, drift, steps, moved, pending, np.zeros(len(places)), touched, counts)
        for block in self._blocks():
            order, weights = self._visits(block, objective.swept(point, block))
            codes, values = _stacked(block)
            sweep(
                np.ascontiguousarray(block.table.T),
                len(dense),
                len(dense) + objective.output,
                codes,
                values,
                starts,
                weights,
                order,
                point.threshold,
                self.batch_size,
                *state,
            )
        total = np.zeros(layout.width + 1)
        total[places] = moved
        total[dense] += (steps * pending)[: len(dense)]  # The last batch may be a short one.
        return total[:-1]

    def _blocks(self) -> Iterable[Block]:
        rows = self.objective.working.rows
        return [rows.block] if isinstance(rows, BlockRows) else rows.blocks()

    def _visits(self, block: Block, given: Floats | None) -> tuple[Ints, Floats]:
        """The rows in the order of their visits, and each row's weight in a visit (mean one)."""
        scale = self.visits / self.objective.scaling.weight
        weights = np.full(len(block), scale) if given is None else given * scale
        if block.freq is None:
            return self._shuffled(len(block)), weights
        times = np.ceil(block.freq * (self.visits / self.objective.working.nobs)).astype(np.intp)
        return self.generator.permutation(np.repeat(np.arange(len(block)), times)), weights / times

    def _shuffled(self, count: int) -> Ints:
        run = -(-count // SHUFFLED_RUNS)
        whole = count // run
        order = np.arange(count)
        self.generator.shuffle(order[: whole * run : run])
        runs = order[: whole * run].reshape(whole, run)
        runs[:, 1:] = runs[:, :1] + np.arange(1, run)
        return order


def _stacked(block: Block) -> tuple[Ints, Floats]:
    """The groups' codes, (g, m), and values, (g, m) or (0, m) where all are ones."""
    codes = np.array(block.codes, dtype=np.intp).reshape(-1, len(block))
    if all(values is None for values in block.values):
        return codes, np.empty((0, len(block)))
    return codes, np.array([np.ones(len(block)) if v is None else v for v in block.values])
