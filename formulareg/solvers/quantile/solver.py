"""The exact quantile fit of each output."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from formulareg import progress
from formulareg.errors import DataError, check_fraction
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block, Layout, concatenate
from formulareg.numerics.rows import Rows
from formulareg.solvers.least_squares import CANCELLATION
from formulareg.solvers.quantile.band import band_optimum, check_room, sample_size
from formulareg.solvers.quantile.columns import Columns, columns_of
from formulareg.solvers.quantile.programme import NoVertex, Programme, check_loss
from formulareg.solvers.quantile.simplex import Optimum, optimum
from formulareg.solvers.solution import LinearSolution

WHOLE_UP_TO = 5  # Rows that would fill no more than this many samples are solved at once.
NOT_UNIQUE = (
    "The optimum is not unique: other coefficients fit equally well. "
    "These lie halfway between two extremes of them."
)
CONSTANT = Layout(1, np.array([0]), (), np.array([True]), intercept=True)


@dataclass(frozen=True)
class LadOptions:
    """Least absolute deviations has nothing to set."""


@dataclass(frozen=True)
class QuantileOptions:
    q: float | tuple[float, ...] = 0.5

    def __post_init__(self) -> None:
        if not isinstance(self.q, list | tuple) and np.ndim(self.q) != 1:
            check_fraction("q", self.q)
            return
        given = list(self.q)  # type: ignore[arg-type]
        for q in given:
            check_fraction("q", q)
        several = tuple(map(float, given))
        if not several or len(set(several)) < len(several):
            raise DataError(f"q must list different quantiles, at least one, not {given}.")
        object.__setattr__(self, "q", several)


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantileSolution(LinearSolution):
    q: float
    check_loss: float  # Σ w ρ_q(r), which is half of Σ w |r| for LAD.


def solve(rows: Rows, options: LadOptions | QuantileOptions) -> list[QuantileSolution]:
    """Minimise Σ w ρ_q(y - Xb) for each output or each q, where ρ_q(r) = r (q - [r < 0])."""
    q, outputs = options.q if isinstance(options, QuantileOptions) else 0.5, rows.layout.outputs
    if not isinstance(q, tuple):
        columns = columns_of(rows)
        return [_solution(rows, columns, output, float(q)) for output in range(outputs)]
    if outputs > 1:
        raise DataError("Several quantiles need a single response. Fit each response on its own.")
    columns = columns_of(rows := rows.cached())
    return [_solution(rows, columns, 0, each) for each in q]


def null_loss(rows: Rows, q: float) -> float:
    """The check loss of the best constant, for rows with one output."""
    return solve(rows.map(_constant, CONSTANT), QuantileOptions(q))[0].check_loss


def _constant(block: Block) -> Block:
    table = np.vstack([np.ones(len(block)), block.y[0]])
    return Block(CONSTANT, table, weights=block.weights, freq=block.freq)


def minimise(
    rows: Rows, columns: Columns, output: int, q: float, start: Floats | None = None
) -> tuple[Optimum, float]:
    """The optimum in working columns, and its check loss. `start` is a fit close to it."""
    return rows.on_worker(partial(_minimise, rows, columns, output, q, start))


def _minimise(
    rows: Rows, columns: Columns, output: int, q: float, start: Floats | None
) -> tuple[Optimum, float]:
    apply = partial(columns.apply, output)
    if not columns.rank:
        loss = rows.total(lambda block: check_loss(block, apply(block).y[0], q))
        return Optimum([np.zeros(0)], 0.0), loss
    with progress.bar("Quantile fit", unit="step") as tick:
        try:
            if rows.size > WHOLE_UP_TO * sample_size(rows, columns.rank, q):
                return band_optimum(rows, columns, output, q, tick)
            check_room(rows, rows.size)
            block = concatenate(rows.total(lambda block: [apply(block)]))
            programme = Programme(columns, block, q, tick)
            best = optimum(programme, start)
        except NoVertex:
            raise DataError(
                "Rounding hides the optimum of this quantile fit. Look for columns or weights "
                "whose values span more than twelve orders of magnitude, or a q very near 0 or 1."
            ) from None
    return best, check_loss(block, programme.residuals(best.coef), q)


def _solution(rows: Rows, columns: Columns, output: int, q: float) -> QuantileSolution:
    best, loss = minimise(rows, columns, output, q)
    factorisation = columns.factorisation
    coef, remainder = columns.restore(output, best.coef), None
    # What the loss would be if the terms of each prediction did not cancel.
    terms = np.abs(coef) @ factorisation.norms * np.sqrt(factorisation.gram.weight) * min(q, 1 - q)
    if terms > CANCELLATION * loss and columns.held:
        coef, remainder = columns.restore_exactly(output, best.coef)
    return QuantileSolution(
        coef=coef,
        coef_remainder=remainder,
        span=factorisation.span,
        notes=(NOT_UNIQUE,) if len(best.ends) > 1 else (),
        q=q,
        check_loss=loss,
    )
