"""The exact optimum of many rows, from a few passes that each keep a small share of them.

Only rows that change sides matter beyond their sum (Portnoy and Koenker, 1997). Each round takes
the exact gradient at the current fit, estimates its change from a weighted sample of the rows
nearby, and moves to that model's optimum, so the range in doubt shrinks by a steady factor.
Once every row in that band can be held, its optimum is found, and a last pass proves it: it is
the optimum of all the rows if no row left out has changed sides.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from formulareg.errors import DataError
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.solvers.quantile.columns import Columns, typical_size
from formulareg.solvers.quantile.programme import (
    NoVertex,
    Programme,
    check_loss,
    magnitudes,
    rounding,
    scatter,
)
from formulareg.solvers.quantile.simplex import SAME_POINT, Optimum, descend, optimum
from formulareg.solvers.quantile.sketch import Plan, Sketch

# These settings affect the time taken, never the answer.
FEWEST_SAMPLED, SAMPLED_PER_COLUMN = 4000, 120
STREAMED_SAMPLE = 50_000  # Where passes are dear, larger samples make them fewer.
BAND_PER_SAMPLE = 4  # A band this many times the size of a sample is held whole.
MARGIN = 2.5  # Standard errors of a round's fit that the next round's band reaches.
DITHER = 1e-3  # Of a typical residual.
DITHER_CYCLES = 100  # Over a typical value of a column.
MAX_STREAMED_CELLS = 50_000_000  # The rows kept from a stream then take 400 MB.


def sample_size(rows: Rows, rank: int, q: float) -> int:
    """Enough rows that each column has several on the thinner side of the fit."""
    per_column = max(SAMPLED_PER_COLUMN, 15 / min(q, 1 - q))
    streamed = 0 if rows.in_memory else min(STREAMED_SAMPLE, rows.size // 50)
    return int(max(FEWEST_SAMPLED, per_column * rank, streamed))


def check_room(rows: Rows, count: float) -> None:
    """Refuse to hold more rows of a stream than memory is promised for."""
    cells = len(rows.layout.dense) + 2 * len(rows.layout.groups) + 5
    if not rows.in_memory and min(count, rows.size) * cells > MAX_STREAMED_CELLS:
        raise DataError(
            f"An exact quantile fit of these data needs {int(min(count, rows.size)):,} rows in "
            "memory at once. Load the data as a table, or use method='gd' with loss='absolute'."
        )


def band_optimum(
    rows: Rows, columns: Columns, output: int, q: float, tick: Callable[..., object]
) -> tuple[Optimum, float]:
    """The optimum and its check loss."""
    size, weight = sample_size(rows, columns.rank, q), columns.factor.gram.weight
    plan = Plan(columns, output, q, np.zeros(columns.rank), size / weight)
    doubt = 1.0  # The share of the weight that may yet change sides.
    while True:
        whole = doubt * rows.size <= BAND_PER_SAMPLE * size
        check_room(rows, (1 + BAND_PER_SAMPLE) * size)
        if size >= rows.size:
            plan = replace(plan, rate=np.inf, near_rate=0.0)
        elif doubt < 1:
            plan = replace(plan, near_rate=np.inf if whole else size / (doubt * weight))
        sketch = rows.reduce(plan.sketch, add)
        tick()
        if size >= rows.size or (whole and doubt < 1):
            with suppress(NoVertex) if size < rows.size else suppress():
                best = optimum(_programme(plan, sketch, sketch.block, tick), plan.centre)
                strays, loss = rows.total(partial(_audit_source, plan, best))
                if strays == _audit(plan, best, sketch.block)[0]:
                    return best, float(loss)
        try:
            first = doubt == 1
            coef, plan = _estimate(plan, sketch, first, tick)
        except NoVertex:
            size, doubt = 2 * size, min(1.0, 2 * doubt)
            plan = replace(plan, rate=2 * plan.rate, reach=2 * plan.reach)
            continue
        moved = coef - plan.centre
        crossed = _share_crossed(plan, sketch.block, moved)
        shrink = MARGIN * np.sqrt(columns.rank / size)
        if first:
            doubt = shrink * 2 * np.sqrt(q * (1 - q))
        else:
            size *= 2 if whole or crossed > doubt else 1
            doubt = shrink * np.sqrt(max(doubt, crossed) * 2 * crossed)
        doubt = min(max(doubt, BAND_PER_SAMPLE * size / rows.size / 2), 0.99)
        plan = replace(plan, centre=coef, drift=None if first else moved * (1 if whole else shrink))
        plan = replace(plan, rate=size / weight / 2, reach=_reach(plan, sketch.block, doubt))


def _programme(plan: Plan, sketch: Sketch, block: Block, tick: Callable[..., object]) -> Programme:
    """The programme of the sketch's rows, as given in `block`, with the gradient of all rows."""
    pull = sketch.sums[0] - block.tdot(plan.scores(block, plan.residuals(sketch.block)))
    return Programme(plan.columns, block, plan.q, tick, pull, sketch.sums[1])


def _estimate(
    plan: Plan, sketch: Sketch, first: bool, tick: Callable[..., object]
) -> tuple[Floats, Plan]:
    """The optimum of the weighted sample, and the plan with a dither if the sample has ties."""
    block = replace(sketch.block, weights=sketch.block.labels[1])
    if not len(block):
        raise NoVertex
    programme = _programme(plan, sketch, block.with_outputs(plan.outputs(block)[None]), tick)
    if not first:
        return descend(programme, plan.centre).coef, plan
    programme = replace(programme, block=block, pull=0.0)
    walk = descend(programme, None)
    residuals = programme.residuals(walk.coef)
    untied = np.abs(residuals) > SAME_POINT * walk.noise
    if np.count_nonzero(~untied) <= 2 * plan.columns.rank:
        return walk.coef, replace(plan, frequencies=None)
    units = np.ones(plan.columns.rank)
    units[block.layout.dense] = typical_size(block.dense)
    frequencies = DITHER_CYCLES * scatter(len(units)) / np.where(units > 0, units, 1.0)
    scale = float(typical_size(residuals * untied)) or walk.level or 1.0
    plan = replace(plan, frequencies=frequencies, dither=DITHER * scale)
    dithered = replace(programme, block=block.with_outputs(plan.outputs(block)[None]))
    return descend(dithered, walk.coef).coef, plan


def _share_crossed(plan: Plan, block: Block, move: Floats) -> float:
    residuals = plan.residuals(block)
    crossed = (residuals > 0) != (residuals > block.dot(move))
    return float(block.labels[1] @ crossed / block.labels[1].sum())


def _reach(plan: Plan, block: Block, share: float) -> float:
    """The reach that takes in this share of the weight, and at least the rows on the centre."""
    importance, stands_for = block.labels
    distances = np.abs(plan.residuals(block)) / np.sqrt(importance)
    order = distances.argsort()
    last = stands_for[order].cumsum().searchsorted(share * stands_for.sum())
    last = min(max(int(last), 4 * plan.columns.rank), len(order) - 1)
    noise = rounding(magnitudes(block.take(order[: last + 1])), plan.centre, 0.0).max()
    return float(distances[order[last]] + noise)


def _audit_source(plan: Plan, best: Optimum, block: Block) -> Floats:
    return _audit(plan, best, plan.columns.apply(plan.output, block))


def _audit(plan: Plan, best: Optimum, block: Block) -> Floats:
    """How many rows have left the side that the plan gave them, and the check loss.

    A row on the centre may be given either side by rounding, so it is taken to have had both.
    """
    before = plan.residuals(block)
    strays, loss = 0.0, 0.0
    for end in best.ends:
        after = block.y[0] - block.dot(end)
        rows = ((before > 0) != (after > 0)).nonzero()[0]
        crossed = block.take(rows)
        clear = np.abs(after[rows]) > 16 * rounding(magnitudes(crossed), end, best.level)
        strays += np.count_nonzero(clear) if crossed.freq is None else crossed.freq @ clear
        loss = check_loss(block, after, plan.q)
    return np.array([strays, loss])
