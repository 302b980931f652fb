"""A start for many rows: the fit to a sample, and cheap steps that borrow its information."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block, concatenate
from formulareg.numerics.folds import scrambled
from formulareg.numerics.rows import BlockRows
from formulareg.solvers.glm.likelihood import CONVERGED_IF_LARGE, Likelihood, Quadratic, basis_for
from formulareg.solvers.glm.separation import without_suspects

SAMPLE_ROWS, ROWS_PER_COLUMN = 20_000, 200
MOST_SAMPLE_CELLS = 10_000_000
SMALLEST_STRIDE = 5  # A larger share of the rows saves too little.
WORTHWHILE_FALL = 0.05  # Cheap steps go on while each leaves no more of the decrement than this.
REMEMBERED_STEPS = 8


def from_sample(likelihood: Likelihood) -> Floats | None:
    """Coefficients near the maximum, or None if the rows are few or a sample tells too little."""
    rows, layout = likelihood.rows, likelihood.rows.layout
    wanted = max(SAMPLE_ROWS, ROWS_PER_COLUMN * layout.width)
    if wanted * len(layout.dense) > MOST_SAMPLE_CELLS or rows.size < SMALLEST_STRIDE * wanted:
        return None
    if not rows.in_memory:  # Reading is then the cost of a pass, and no step is cheap.
        point = rows.on_worker(partial(_sample_fit, likelihood, rows.size // wanted))
        return None if point is None else point.end
    point = _sample_fit(likelihood, rows.size // wanted)
    return None if point is None else _cheap_steps(likelihood, point)


def _sample_fit(likelihood: Likelihood, stride: int) -> Quadratic | None:
    def some(block: Block) -> Block:
        """A row from each run, so that no period in the data lines up with the stride."""
        starts = np.arange(0, len(block), stride)
        jitter = (scrambled(starts.astype(np.uint64)) % np.uint64(stride)).astype(np.intp)
        return block.take(np.minimum(starts + jitter, len(block) - 1))

    rows = BlockRows(concatenate([some(block) for block in likelihood.rows.blocks()]))
    sample = replace(likelihood, rows=rows)
    try:
        point = sample.climb(sample.start(basis_for(rows)))
    except ConvergenceError:
        return None
    return point if point.converged and without_suspects(sample, point) is None else None


def _cheap_steps(likelihood: Likelihood, sample: Quadratic) -> Floats:
    """Broyden, Fletcher, Goldfarb and Shanno's steps, from the sample's information."""
    rows, factorisation = likelihood.rows, sample.factorisation
    goal = CONVERGED_IF_LARGE * sample.objective / factorisation.gram.size
    share, coef, best, last = factorisation.gram.size / rows.size, sample.end, sample.end, np.inf
    history: list[tuple[Floats, Floats]] = []  # Each step, and by how much the score fell.
    step = earlier = None

    def solved(score: Floats, depth: int) -> Floats:
        if not depth:
            return share * factorisation.solve(score[None])[0]
        moved, fall = history[depth - 1]
        along = moved @ score / (moved @ fall)
        inner = solved(score - along * fall, depth - 1)
        return inner + (along - fall @ inner / (moved @ fall)) * moved

    for _ in range(REMEMBERED_STEPS):
        score = rows.total(partial(_score, likelihood, coef))
        if step is not None and earlier is not None:
            history.append((step, earlier - score))
        with np.errstate(all="ignore"):
            step, earlier = solved(score, len(history)), score
            decrement = float(step @ score)
        if not 0 <= decrement < last:
            return best
        best, coef, fall = coef, coef + step, decrement / last
        if fall > WORTHWHILE_FALL or 0 < decrement * fall < goal:
            break
        last = decrement
    return coef


def _score(likelihood: Likelihood, coef: Floats, block: Block) -> Floats:
    with np.errstate(all="ignore"):
        score = likelihood.family.derivatives(block.y[0], likelihood.predictor(coef, block)).score
        return block.tdot(score if block.weights is None else score * block.weights)
