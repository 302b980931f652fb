"""The result of k nearest neighbours."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.encode import FrameRows
from formulareg.design.prediction import NO_ROLES
from formulareg.errors import DataError
from formulareg.inference import risk
from formulareg.numerics.arrays import Floats
from formulareg.report.document import Report
from formulareg.report.numbers import number
from formulareg.results import plotting
from formulareg.results.base import Result
from formulareg.results.record import fact


class KnnResult(Result):
    @property
    def k(self) -> int:
        return self._record.solution.k

    @property
    def loo_mse(self) -> float:
        """The MSE of predicting each row from the others."""
        return self._loo_risk.mse

    @property
    def path(self) -> pd.DataFrame:
        """With k="cv": the held-out error of each k tried, and its standard error."""
        if (path := self._record.solution.path) is None:
            raise AttributeError("path")
        columns = {"mse_cv": path.mse, "mse_cv_se": path.se}
        return pd.DataFrame(columns, index=pd.Index(path.k, name="k", copy=True))

    def neighbors(self, new: Any) -> pd.DataFrame:
        """For each row of `new`, under its label, the nearest training rows, ties included.

        The columns are `neighbor` (its label), `distance` and `weight` in the prediction.
        """
        predictor = self._predictor(None, 0.05, None, "raise")
        source = predictor.schema.source(new)
        if (table := source.whole(predictor.columns_in(source))) is None:
            raise DataError("neighbors() needs the new rows in memory. Load them as a table.")
        labels = self._record.training.rows.index
        rows = FrameRows(predictor.schema, predictor.schema.frame(table, NO_ROLES))
        if rows.unseen:
            raise DataError(
                f"{', '.join(rows.unseen)} had no gaps in training, so a row with one is averaged "
                "over its levels and has no neighbours of its own. Fill in a level."
            )
        asking, found, distances, weights = self._record.solution.neighbors(rows.take(slice(None)))
        columns = {"neighbor": list(labels[found]), "distance": distances, "weight": weights}
        return pd.DataFrame(columns, index=rows.index[asking])

    def plot_path(self, ax: Any = None) -> Any:
        """With k="cv": the held-out error against k."""
        return plotting.path(self, ax)

    @cached_property
    def _fitted_and_residuals(self) -> Floats:
        solution = self._record.solution
        fitted, offset = solution.fitted_values(), 0.0
        if self._record.schema.offsets:
            offset = self._rows.gather(lambda block: block.offset)  # type: ignore[arg-type,assignment,return-value]
        return np.array([fitted + offset, solution.y - fitted])

    def _risk_of(self, predictions: Floats) -> risk.Risk:
        solution = self._record.solution
        return risk.Risk.of(solution.y, solution.y - predictions, solution.training.row_weights)

    def _measure_risk(self) -> risk.Risk:
        return self._risk_of(self._record.solution.fitted_values())

    @fact
    def _loo_risk(self) -> risk.Risk:
        return self._risk_of(self._record.solution.loo_predictions())

    @property
    def _likelihood(self) -> risk.Likelihood:
        law = "Gaussian, from leave-one-out residuals"
        return risk.gaussian(self._loo_risk.squared, self.nobs, self._record.tally.log_weights, law)

    def _notes(self) -> tuple[str, ...]:
        if self.k < self.nobs:
            return ()
        return ("k is the number of rows, so no row can be left out: those figures are NaN.",)

    def _method_name(self) -> str:
        return "KNN"

    def _summary(self) -> Report:
        options = self.model.options
        metric = (
            options.metric if isinstance(options.metric, str) else f"Minkowski {options.metric:g}"
        )
        about = [f"k = {self.k}", f"{metric} distance", f"{options.weighting} weighting"]
        about.append("standardised columns" if options.standardize else "raw columns")
        variance, likelihood = self._likelihood_figures()
        left_out = [
            f"Leave-one-out R² {number(self._loo_risk.rsquared)}",
            f"Leave-one-out MSE {number(self.loo_mse)}",
        ]
        if self.model.clusters and (path := self._record.solution.path) is not None:
            left_out.append(f"MSE on new clusters {number(path.mse[path.k == self.k][0])}")
        in_sample = [f"Training {figure}" for figure in self._risk_figures()]
        return Report(about=about, figures=[left_out, in_sample, [variance], [likelihood]])
