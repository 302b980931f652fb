"""The result of k nearest neighbours."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from formulareg import plotting
from formulareg.design.encode import FrameRows
from formulareg.design.prediction import NO_ROLES
from formulareg.errors import DataError
from formulareg.inference import deviance, leverage, residuals, risk
from formulareg.inference.classification import Outcomes
from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.numerics.rows import Rows
from formulareg.plotting.diagnostics import Diagnosis
from formulareg.recipe import Recipe
from formulareg.report.document import Report
from formulareg.report.numbers import number
from formulareg.results import glm_notes
from formulareg.results.base import Result
from formulareg.results.figures import fact, figure
from formulareg.results.scoring import loss_name
from formulareg.solvers import least_squares
from formulareg.solvers.knn import KnnSolution


class KnnResult(Result[KnnSolution]):
    _called = "KNN"

    @figure("k")
    def k(self) -> int:
        return self._solution.k

    @figure("Leave-one-out MSE")
    def loo_mse(self) -> float:
        """The MSE of predicting each row from the others."""
        return self._loo_risk.mse

    @figure("R²")
    def rsquared(self) -> float:
        """In the sample, where a row is its own neighbour."""
        return self._risk.rsquared

    @figure("R²", row=1)
    def loo_rsquared(self) -> float:
        return self._loo_risk.rsquared

    @property
    def caveats(self) -> list[str]:
        return ["the figures are from leave-one-out residuals."]

    @property
    def path(self) -> pd.DataFrame:
        """With k="cv": the held-out error of each k tried, and its standard error."""
        if (path := self._solution.path) is None:
            raise AttributeError("path")
        name = loss_name(self._solution.family)
        columns = {f"{name}_cv": path.mse, f"{name}_cv_se": path.se}
        return pd.DataFrame(columns, index=pd.Index(path.k, name="k", copy=True))

    def neighbors(self, new: Any) -> pd.DataFrame:
        """For each row of `new`, under its label, the nearest training rows, ties included.

        The columns are `neighbor` (its label), `distance` and `weight` in the prediction.
        """
        predictor = self.predictor(None, 0.05, None, "raise")
        source = predictor.schema.source(new)
        if (table := source.whole(predictor.columns_in(source))) is None:
            raise DataError("neighbors() needs the new rows in memory. Load them as a table.")
        labels = self.record.training.rows.index
        rows = FrameRows(predictor.schema, predictor.schema.frame(table, NO_ROLES))
        if rows.unseen:
            raise DataError(
                f"{', '.join(rows.unseen)} had no gaps in training, so a row with one is averaged "
                "over its levels and has no neighbours of its own. Fill in a level."
            )
        asking, found, distances, weights = self._solution.neighbors(rows.take(slice(None)))
        columns = {"neighbor": list(labels[found]), "distance": distances, "weight": weights}
        return pd.DataFrame(columns, index=rows.index[asking])

    def plot_path(self, ax: Any = None) -> Any:
        """With k="cv": the held-out error against k."""
        table, rows = self.path, self.record.rows.less_offset()
        if self.model.clusters:
            return plotting.path(self, table, "on new clusters", [], ax)
        if not self._solution.family.is_linear:
            return plotting.path(self, table, "leave-one-out", [], ax)
        linear = leverage.loo_mse(rows, least_squares.solve(rows)[0])
        return plotting.path(self, table, "leave-one-out", [("least squares", linear)], ax)

    @cached_property
    def _fitted_and_residuals(self) -> Floats:
        fitted = self._solution.fitted_values()
        offset = self.record.rows.gather(lambda block: block.plus_offset(np.zeros(len(block))))
        return np.array([fitted + offset, self._solution.y - fitted])

    @property
    def _refit_model(self) -> Recipe[Any]:
        return self.model.replace(k=self.k)

    def _diagnose(self, rows: Rows) -> Diagnosis:
        if self.k >= self.nobs:
            return Diagnosis(self._fitted_and_residuals[1])
        residuals = self._solution.y - self._solution.loo_predictions()
        return Diagnosis(residuals, name="leave-one-out residual")

    def _risk_of(self, predictions: Floats) -> risk.Risk:
        solution = self._solution
        return risk.Risk.of(solution.y, solution.y - predictions, solution.training.row_weights)

    def _measure_risk(self) -> risk.Risk:
        return self._risk_of(self._solution.fitted_values())

    @fact
    def _loo_risk(self) -> risk.Risk:
        return self._risk_of(self._solution.loo_predictions())

    @property
    def _likelihood(self) -> risk.Likelihood:
        distribution = "Gaussian, from leave-one-out residuals"
        return risk.gaussian(
            self._loo_risk.squared, self.nobs, self.record.tally.log_weights, distribution
        )

    def _notes(self) -> tuple[str, ...]:
        if self.k < self.nobs:
            return ()
        return ("k is the number of rows, so no row can be left out: those figures are NaN.",)

    @property
    def title(self) -> str:
        return "KNN"

    def _summary(self) -> Report:
        options = self._solution.training.options
        metric = (
            options.metric if isinstance(options.metric, str) else f"Minkowski {options.metric:g}"
        )
        about = [f"k = {self.k}", f"{metric} distance", f"{options.weighting} weighting"]
        about.append("standardised columns" if options.standardize else "raw columns")
        left_out = [f"Leave-one-out R² {number(self.loo_rsquared)}", *self._shown("loo_mse")]
        if self.model.clusters and (path := self._solution.path) is not None:
            left_out.append(f"MSE on new clusters {number(path.mse[path.k == self.k][0])}")
        in_sample = [f"Training {each}" for each in self._shown("rsquared mse mae")]
        figures = [left_out, in_sample, self._shown("sigma2_mle"), self._shown("llf")]
        return Report(about=about, figures=figures)


class KnnShareResult(KnnResult):
    """For a yes/no response. A share of 0 or 1 that is wrong counts as just inside its bound."""

    _called = "KNN with family='binomial'"

    @figure("Leave-one-out deviance")
    def loo_deviance(self) -> float:
        """The mean deviance of predicting each row from the others."""
        solution, weights = self._solution, self._solution.training.row_weights
        return float(
            weights @ solution.loss(solution.y, solution.loo_predictions()) / weights.sum()
        )

    @figure("Leave-one-out R²")
    def loo_rsquared(self) -> float:
        return self._loo_risk.rsquared

    @figure("σ² (MLE)")
    def sigma2_mle(self) -> float:
        """NaN, as the variance follows the mean."""
        return np.nan

    @figure("Leave-one-out AUC")
    def loo_auc(self) -> float:
        return self._left_out.auc if self.k < self.nobs else np.nan

    @figure("Leave-one-out accuracy")
    def loo_accuracy(self) -> float:
        return self._left_out.accuracy if self.k < self.nobs else np.nan

    def plot(self, axes: Any = None) -> Any:
        """Four plots for probabilities, on a new figure or four axes of yours. Returns it."""
        shares = self._solution.loo_predictions() if self.k < self.nobs else None
        return plotting.probabilities(self, self._diagnose, axes, shares)

    def on_scale(self, scale: str) -> Self:
        if scale == "link":
            raise DataError("A share of neighbours has no link. Leave scale= out.")
        return super().on_scale(scale)

    def _diagnose(self, rows: Rows) -> Diagnosis:
        plain, y = super()._diagnose(rows), self._solution.y
        if residuals.has_shares(rows):
            return plain
        success = np.clip(y - plain.residuals, EPSILON, 1 - EPSILON)
        areas = [y * (1 - success), np.where(y, success, 1 - success), (1 - y) * success]
        scaled = residuals.quantile_residuals(np.array(areas))
        return replace(plain, name="quantile residual", scaled=scaled)

    @property
    def _left_out(self) -> Outcomes:
        solution = self._solution
        return Outcomes.of(solution.y, solution.loo_predictions(), solution.training.row_weights)

    @fact
    def _likelihood(self) -> risk.Likelihood:
        record, total = self.record, self.loo_deviance * self._solution.training.row_weights.sum()
        found = deviance.likelihood(
            record.training.rows, record.output, self._solution.family, total
        )
        return replace(found, distribution="binomial, from leave-one-out shares")

    def _summary(self) -> Report:
        summary, left_out = super()._summary(), self._shown("loo_deviance loo_auc loo_accuracy")
        figures = [left_out[:1], left_out[1:], self._shown("llf")]
        return Report(about=[*glm_notes.about(self.record)[1:], *summary.about], figures=figures)
