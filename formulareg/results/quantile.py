"""The result of LAD or quantile regression."""

from __future__ import annotations

from functools import partial

from formulareg.inference import risk
from formulareg.inference.fit import Fit
from formulareg.inference.robust import Clusters
from formulareg.inference.scores import by_cluster
from formulareg.inference.uncertainty import Uncertainty
from formulareg.report.document import Report
from formulareg.report.numbers import number
from formulareg.results.linear import InferentialResult
from formulareg.results.record import fact
from formulareg.solvers import quantile


class QuantileResult(InferentialResult):
    @property
    def objective(self) -> float:
        """What was minimised: Σw|r| for LAD, and otherwise the sum of check losses."""
        return self._solution.check_loss * (2 if self.model.method == "lad" else 1)

    @fact
    def prsquared(self) -> float:
        """Koenker and Machado's pseudo-R²: 1 - objective / that of the best constant."""
        null_loss = quantile.null_loss(self._rows, self._solution.q)
        return risk.share_explained(self._solution.check_loss, null_loss)

    @fact
    def _uncertainty(self) -> Uncertainty:
        rows, solution, clustered = self._rows, self._solution, bool(self.model.clusters)
        covariance, label = quantile.covariance(rows, solution, bread_only=clustered)
        if not covariance.scale:
            note = "The fit is perfect, to within rounding, so t and p are undefined."
            return Uncertainty(covariance, self.nobs - solution.span.rank, label, False, (note,))
        if not clustered:
            return Uncertainty(covariance, self.nobs - solution.span.rank, label)
        scores = by_cluster(rows, covariance, partial(quantile.score_factors, solution))
        clusters = Clusters.of(Fit.of(self._record.schema.design, self._rows_under))
        return clusters.uncertainty(covariance, scores, 0.0, False)

    @property
    def _likelihood(self) -> risk.Likelihood:
        solution = self._solution
        return risk.laplace(
            solution.check_loss, solution.q, self.nobs, self._record.tally.log_weights
        )

    def _method_name(self) -> str:
        return "LAD" if self.model.method == "lad" else f"Quantile {self._solution.q:g}"

    def _summary(self) -> Report:
        variance, likelihood = self._likelihood_figures()
        return self._table(
            self._error_facts(),
            [f"Pseudo-R² {number(self.prsquared)}", *self._risk_figures()],
            [variance, f"Objective {number(self.objective)}"],
            [likelihood, *self._criteria_figures()],
        )
