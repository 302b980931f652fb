"""The result of gradient descent."""

from __future__ import annotations

from typing import Any

import pandas as pd

from formulareg import plotting
from formulareg.inference import risk
from formulareg.report.document import Report
from formulareg.report.numbers import counted, number
from formulareg.results.family import FamilyResult
from formulareg.results.figures import fact, figure
from formulareg.results.linear import LinearResult
from formulareg.solvers.descent import DescentSolution, huber_likelihood


class DescentResult(LinearResult[DescentSolution]):
    _called = "gradient descent"

    @property
    def history(self) -> pd.Series:
        """The mean training loss after each epoch, in the data's units."""
        losses = self._solution.history
        epochs = pd.RangeIndex(1, len(losses) + 1, name="epoch")
        return pd.Series(losses, index=epochs, name="loss", copy=True)

    @figure("Converged")
    def converged(self) -> bool:
        return bool(self._solution.converged)

    def plot_history(self, ax: Any = None) -> Any:
        """The loss by epoch."""
        return plotting.history(self, self.history, self._solution.loss_name, ax)

    @fact
    def _likelihood(self) -> risk.Likelihood:
        loss, log_weights = self._solution.loss_name, self.record.tally.log_weights
        if loss == "squared":
            return risk.gaussian(self._risk.squared, self.nobs, log_weights)
        if loss == "absolute":
            return risk.laplace(self._risk.absolute / 2, 0.5, self.nobs, log_weights)
        log, variance = huber_likelihood(self.record.rows, self._solution)
        return risk.Likelihood("Huber", variance, log)

    @property
    def title(self) -> str:
        return "Gradient descent"

    def _summary(self) -> Report:
        solution, size = self._solution, self.model.arguments()["batch_size"]
        loss = f"{solution.loss_name} loss"
        if solution.threshold is not None:
            loss = f"Huber loss, threshold {number(solution.threshold)}"
        steps = {None: "batch", 1: "stochastic"}.get(size) or f"batches of {size:,}"
        outcome = "converged in" if self.converged else "not converged after"
        about = [
            *self._about_family(),
            loss,
            steps,
            f"{outcome} {counted(len(solution.history), 'epoch')}",
        ]
        return self._table(about, *self._goodness())


class FamilyDescentResult(FamilyResult[DescentSolution], DescentResult):
    pass
