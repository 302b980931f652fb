"""Run epochs until the gradient shows that the optimum is near."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulareg import progress
from formulareg.errors import ConvergenceError, DataError, warn
from formulareg.numerics.arrays import Floats
from formulareg.numerics.families import GAUSSIAN, Family
from formulareg.numerics.rows import Rows
from formulareg.solvers.descent.batch import FixedRate, QuasiNewton
from formulareg.solvers.descent.deviance import Deviance
from formulareg.solvers.descent.objective import Objective, Point
from formulareg.solvers.descent.options import DEFAULT_TOL, DescentOptions
from formulareg.solvers.descent.scaling import Working
from formulareg.solvers.descent.stochastic import Stochastic
from formulareg.solvers.solution import LinearSolution

NEAR = 0.01  # With a gradient this small beside the residuals, they can choose a threshold.
# Noise may lift the loss above where it began, but only divergence keeps it there.
BLOWN_UP, ENDED_WORSE = 1e3, 1.1
UNCHECKED = (
    "The design is too wide to check for dependent columns. If it has any, their coefficients "
    "are one of many sets that fit equally well."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class DescentSolution(LinearSolution):
    loss_name: str
    history: Floats  # After each epoch, the weighted mean of r², |r|, Huber's loss or deviance.
    converged: bool
    threshold: float | None = None  # Huber's loss is r²/2 up to this |r|, and linear beyond.


def solve(
    rows: Rows, options: DescentOptions | None = None, family: Family = GAUSSIAN
) -> list[DescentSolution]:
    """Minimise Σw·loss(y - Xb), or the family's deviance, for each output."""
    options, linear = options or DescentOptions(), family.is_linear
    if not linear and options.loss != "squared":
        raise DataError(
            f"With a family, the loss is its deviance. Leave loss={options.loss!r} out."
        )
    stochastic = options.batch_size is not None and options.batch_size < rows.nobs
    working = Working(rows, stochastic, linear)
    objectives = (
        Objective(working, output, options.loss) if linear else Deviance(working, output, family)
        for output in range(rows.layout.outputs)
    )
    return [_Descent(objective, options, stochastic).run() for objective in objectives]


class _Descent:
    def __init__(self, objective: Objective, options: DescentOptions, stochastic: bool) -> None:
        self.objective, self.options = objective, options
        self.tol = options.tol or DEFAULT_TOL
        self.history: list[float] = []
        self.notes = [] if objective.scaling.checked else [UNCHECKED]
        self.provisional = True  # Whether the threshold is still expected to move.
        rate = None if isinstance(options.learning_rate, str) else options.learning_rate
        self.stepper: Stochastic | QuasiNewton | FixedRate
        if stochastic and options.batch_size:
            self.stepper = Stochastic(objective, options.batch_size, rate, options.seed)
        else:
            self.stepper = QuasiNewton(objective) if rate is None else FixedRate(objective, rate)

    def run(self) -> DescentSolution:
        objective, options = self.objective, self.options
        point, converged = objective.start(), False
        first = objective.reported(point)
        stops = options.tol is not None
        with progress.bar("Descending", None if stops else options.epochs, "epoch") as advance:
            for _ in range(options.epochs):
                point = self.stepper.epoch(point)
                self._check(point, BLOWN_UP * first)
                point, converged = self._review(point)
                self.history.append(objective.reported(point))
                advance()
                if stops and converged:
                    break
                if stops:
                    self._grow_batches()
        if not converged:
            self._check(point, ENDED_WORSE * first)
            self._stopped_short()
        threshold = point.threshold if point.threshold < np.inf else 0.0
        return DescentSolution(
            coef=objective.scaling.restore(point.coef, objective.output),
            span=objective.scaling.span,
            notes=tuple(self.notes),
            family=objective.family,
            loss_name=objective.loss,
            history=np.array(self.history),
            converged=converged,
            threshold=float(threshold) if options.loss == "huber" else None,
        )

    def _review(self, point: Point) -> tuple[Point, bool]:
        """Move the threshold or theta if it is time to, and say whether this is the optimum."""
        objective = self.objective
        settled = objective.is_within(point, self.tol)
        if settled or (self.provisional and objective.slope(point) <= NEAR * point.spread):
            moved = objective.moved_on(point, self.tol)
            self.provisional = moved is not None
            if moved is not None:
                return moved, False
        return point, settled

    def _grow_batches(self) -> None:
        """Where small batches have stopped helping, only the full gradient can finish the job."""
        if isinstance(self.stepper, Stochastic) and self.stepper.stalled:
            self.stepper = QuasiNewton(self.objective)
            self.notes.append(
                f"Batches of {self.options.batch_size:,} made little progress by epoch "
                f"{len(self.history):,}, so later steps used every row."
            )

    def _check(self, point: Point, most: float) -> None:
        rate = self.options.learning_rate
        if not isinstance(rate, str) and not self.objective.reported(point) <= most:
            raise ConvergenceError(
                f"Gradient descent diverged with learning_rate={rate:g}: the loss grew. "
                "Use a smaller rate, or learning_rate='auto'."
            )

    def _stopped_short(self) -> None:
        remedy = "Raise epochs"
        if not isinstance(self.options.learning_rate, str):
            remedy += ", or use learning_rate='auto'"
        message = f"Gradient descent had not converged by epoch {len(self.history):,}. {remedy}."
        self.notes.append(message)
        if self.options.tol is not None:
            warn(message)
