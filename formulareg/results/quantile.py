"""The result of LAD or quantile regression."""

from __future__ import annotations

from functools import partial

from formulareg.inference import risk
from formulareg.inference.fit import Fit
from formulareg.inference.robust import Clusters
from formulareg.inference.scores import by_cluster
from formulareg.inference.uncertainty import Uncertainty
from formulareg.report.document import Report
from formulareg.results.figures import fact, figure
from formulareg.results.inferential import InferentialResult
from formulareg.solvers import quantile


class QuantileResult(InferentialResult[quantile.QuantileSolution]):
    _called = "LAD and quantile regression"

    @figure("Objective")
    def objective(self) -> float:
        """What was minimised: Σw|r| for LAD, and otherwise the sum of check losses."""
        return self._solution.check_loss * (2 if self.model.method == "lad" else 1)

    @figure("Pseudo-R²", row=3, saved=True)
    def prsquared(self) -> float:
        """Koenker and Machado's pseudo-R²: 1 - objective / that of the best constant."""
        null_loss = quantile.null_loss(self.record.rows.less_offset(), self._solution.q)
        return risk.share_explained(self._solution.check_loss, null_loss)

    @fact
    def uncertainty(self) -> Uncertainty:
        rows, solution, clustered = (
            self.record.rows.less_offset(),
            self._solution,
            bool(self.model.clusters),
        )
        covariance, label = quantile.covariance(rows, solution, bread_only=clustered)
        if not covariance.scale:
            note = "The fit is perfect, to within rounding, so t and p are undefined."
            return Uncertainty(covariance, self.nobs - solution.span.rank, label, False, (note,))
        if not clustered:
            return Uncertainty(covariance, self.nobs - solution.span.rank, label)
        scores = by_cluster(rows, covariance, partial(quantile.score_factors, solution))
        clusters = Clusters.of(Fit.of(self.record.schema.design, self.record.rows_under))
        return clusters.uncertainty(covariance, scores, 0.0, False)

    @property
    def _likelihood(self) -> risk.Likelihood:
        solution = self._solution
        return risk.laplace(
            solution.check_loss, solution.q, self.nobs, self.record.tally.log_weights
        )

    @property
    def title(self) -> str:
        return "LAD" if self.model.method == "lad" else f"Quantile {self._solution.q:g}"

    def _summary(self) -> Report:
        lines = ("prsquared rsquared mse mae", "sigma2_mle objective", "llf aic bic")
        return self._table(self._error_facts(), *map(self._shown, lines))
