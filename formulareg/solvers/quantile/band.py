"""The exact optimum of many rows, from a few passes that each keep a small share of them.

Only rows that change sides matter beyond their sum (Portnoy and Koenker, 1997). Each round takes
the exact gradient at the current fit, estimates its change from a weighted sample of the rows
nearby, and moves to that model's optimum, so the range in doubt shrinks by a steady factor.
Once every row in that band can be held, its optimum is found, and a last pass proves it: it is
the optimum of all the rows if no row left out has changed sides. Any that have join the band.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from formulareg.errors import DataError
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block, concatenate
from formulareg.numerics.rows import Rows
from formulareg.solvers.quantile.columns import Columns, typical_size
from formulareg.solvers.quantile.programme import (
    NoVertex,
    Programme,
    rounding,
    scatter,
)
from formulareg.solvers.quantile.simplex import SAME_POINT, Optimum, descend, optimum
from formulareg.solvers.quantile.sketch import Audit, Plan, Sketch

# These settings affect the time taken, never the answer.
FEWEST_SAMPLED, SAMPLED_PER_COLUMN = 4000, 120
SAMPLED_SHARE, LARGE_SAMPLE = 0.015, 100_000  # Solving a sample should cost less than a pass.
BAND_PER_SAMPLE = 4  # A band this many times the size of a sample is held whole.
MARGIN = 7  # The width of a band, in standard errors of the fit at its centre.
SLOW = 0.8  # If a round leaves this share of the doubt, the next takes more rows.
UNEVEN = 5  # Rows of this importance need a greater chance of being sampled.
AUDITS = 3  # Tries at a band before it is drawn afresh.
DITHER = 1e-5  # Of a typical residual.
DITHER_CYCLES = 100  # Over a typical value of a column.
MAX_STREAMED_CELLS = 50_000_000  # The rows kept from a stream then take 400 MB.


def sample_size(rows: Rows, rank: int, q: float) -> int:
    """Enough rows that each column has several on the thinner side of the fit."""
    per_column = max(SAMPLED_PER_COLUMN, 15 / min(q, 1 - q))
    return int(max(FEWEST_SAMPLED, per_column * rank, min(SAMPLED_SHARE * rows.size, LARGE_SAMPLE)))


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
    size, weight = sample_size(rows, columns.rank, q), columns.factorisation.gram.weight
    while True:
        check_room(rows, size)
        plan = Plan(columns, output, q, np.zeros(columns.rank), size / weight)
        sketch = rows.reduce(plan.sample, add)
        try:
            plan = _first_fit(plan, sketch.block, tick)
            break
        except NoVertex:
            size = _doubled(size, rows)
    doubt = MARGIN * np.sqrt(q * (1 - q) * columns.rank / size)  # The share that may change sides.
    while True:
        check_room(rows, (1 + BAND_PER_SAMPLE) * size)
        doubt = min(max(doubt, size / rows.size), 1.0)
        whole = doubt * rows.size <= BAND_PER_SAMPLE * size
        plan = replace(
            plan,
            rate=size / weight / 3,
            near_rate=np.inf if whole else size / (doubt * weight),
            reach=np.inf if doubt == 1 else _reach(plan, sketch.block, doubt),
        )
        sketch = rows.reduce(plan.sketch, add)
        tick()
        if whole and (proven := _prove(rows, plan, sketch, size, tick)):
            return proven
        try:
            coef = descend(_sampled(plan, sketch, tick), plan.centre).coef
        except NoVertex:
            size, doubt = _doubled(size, rows), 2 * doubt
            continue
        move = coef - plan.centre
        crossed = _share_crossed(plan, sketch.block, move)
        shrink = MARGIN * np.sqrt(columns.rank / size * max(doubt / max(crossed, 1 / rows.size), 1))
        if whole or shrink * crossed > SLOW * doubt:
            size = _doubled(size, rows)
        doubt = shrink * crossed
        # Where noise is wider than elsewhere, the fit moved further, and may do so again.
        plan = replace(plan, centre=coef, drift=move * (1.0 if whole else min(shrink / 2, 1.0)))


def _doubled(size: int, rows: Rows) -> int:
    if size >= rows.size * BAND_PER_SAMPLE:
        raise NoVertex
    return 2 * size


def _prove(
    rows: Rows, plan: Plan, sketch: Sketch, most: int, tick: Callable[..., object]
) -> tuple[Optimum, float] | None:
    """The optimum of the sketch's rows and its loss, if it is that of all the rows."""
    band, start = sketch.block, plan.centre
    for _ in range(AUDITS):
        try:
            best = optimum(_programme(plan, sketch, band, tick), start)
        except NoVertex:
            return None
        audit = rows.reduce(partial(plan.audit, best, most), partial(Audit.merge, most=most))
        tick()
        held, _ = plan.check(best, band)
        assert band.freq is not None
        if audit.count == band.freq @ held:
            return best, audit.loss
        if audit.crossed is None:
            return None
        band, start = concatenate([band.take((~held).nonzero()[0]), audit.crossed]), best.coef
    return None


def _programme(plan: Plan, sketch: Sketch, block: Block, tick: Callable[..., object]) -> Programme:
    """The programme of these rows, with the gradient of all rows at the centre."""
    pull = sketch.sums[0] - block.tdot(plan.scores(block, plan.residuals(block)))
    return Programme(plan.columns, block, plan.q, tick, pull, sketch.sums[1])


def _sampled(plan: Plan, sketch: Sketch, tick: Callable[..., object]) -> Programme:
    """The same with dithered outputs, and weights that make each row stand for those not drawn."""
    block = replace(sketch.block, weights=sketch.block.labels[1])
    programme = _programme(plan, sketch, block, tick)
    return replace(programme, block=block.with_outputs(plan.outputs(block)[None]), column_sums=None)


def _first_fit(plan: Plan, sample: Block, tick: Callable[..., object]) -> Plan:
    """The plan centred on the optimum of the sample, with a dither if many rows tie there."""
    if not len(sample):
        raise NoVertex
    block = replace(sample, weights=sample.labels[1])
    programme = Programme(plan.columns, block, plan.q, tick)
    walk = descend(programme, None)
    plan = replace(plan, centre=walk.coef, uneven=bool(sample.labels[0].max() > UNEVEN))
    residuals = programme.residuals(walk.coef)
    untied = np.abs(residuals) > SAME_POINT * walk.noise
    if np.count_nonzero(~untied) <= 2 * plan.columns.rank:
        return plan
    units = np.ones(plan.columns.rank)
    units[block.layout.dense] = typical_size(block.dense)
    frequencies = DITHER_CYCLES * scatter(len(units)) / np.where(units > 0, units, 1.0)
    scale = float(typical_size(residuals * untied)) or walk.level or 1.0
    dither = max(DITHER * scale, SAME_POINT * float(np.median(walk.noise)))
    plan = replace(plan, frequencies=frequencies, dither=dither)
    dithered = replace(programme, block=block.with_outputs(plan.outputs(block)[None]))
    return replace(plan, centre=descend(dithered, walk.coef).coef)


def _share_crossed(plan: Plan, block: Block, move: Floats) -> float:
    residuals = plan.residuals(block)
    crossed = (residuals > 0) != (residuals > block.dot(move))
    return float(block.labels[1] @ crossed / block.labels[1].sum())


def _reach(plan: Plan, block: Block, share: float) -> float:
    """The reach that takes in this share of the weight, and at least the rows on the centre."""
    importance, stands_for = block.labels
    distances = np.abs(plan.residuals(block)) / (np.sqrt(importance) if plan.uneven else 1)
    order = distances.argsort()
    last = stands_for[order].cumsum().searchsorted(share * stands_for.sum())
    last = min(max(int(last), 4 * plan.columns.rank), len(order) - 1)
    noise = rounding(block.take(order[: last + 1]).magnitudes(), plan.centre, 0.0).max()
    return float(distances[order[last]] + noise)
