"""The result of ridge, lasso or elastic net."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulareg.inference import risk
from formulareg.numerics.rows import Rows
from formulareg.report.document import Report
from formulareg.report.numbers import number
from formulareg.results import plotting
from formulareg.results.linear import LinearResult
from formulareg.solvers.penalised import PenalisedSolution

_TITLES = {"ridge": "Ridge", "lasso": "Lasso", "elastic_net": "Elastic net"}


class PenalisedResult(LinearResult):
    @property
    def penalty(self) -> float:
        return self._solution.penalty

    @property
    def df_model(self) -> float:
        """The effective number of coefficients, the intercept aside."""
        return self._solution.effective_params

    @property
    def df_resid(self) -> float:
        return self.nobs - self.df_model - self._record.schema.layout.intercept

    @property
    def path(self) -> pd.DataFrame:
        """The cross-validated error at each penalty, and its standard error."""
        columns = {"mse_cv": self._tuned.cv_mse, "mse_cv_se": self._tuned.cv_mse_se}
        return pd.DataFrame(columns, index=self._penalties)

    @property
    def params_path(self) -> pd.DataFrame:
        """The coefficients at each penalty of `path`."""
        return pd.DataFrame(self._tuned.path_coef, self._penalties, self._names.view(), copy=True)

    def plot_path(self, ax: Any = None) -> Any:
        """The cross-validated error against the penalty."""
        return plotting.path(self, ax)

    def plot_params_path(self, ax: Any = None) -> Any:
        """Each coefficient against the penalty."""
        return plotting.params_path(self, ax)

    @cached_property
    def _tuned(self) -> PenalisedSolution:
        if self._solution.penalties is not None:
            return self._solution
        return self.model.replace(penalty="cv").solve(self._rows)[0]

    @property
    def _penalties(self) -> pd.Index:
        return pd.Index(self._tuned.penalties, name="penalty", copy=True)

    def _refitter(self) -> Callable[[Rows], list[Any]]:
        return self.model.replace(penalty=self.penalty).solve

    @property
    def _likelihood(self) -> risk.Likelihood:
        return risk.gaussian(self._risk.squared, self.nobs, self._record.tally.log_weights)

    def _method_name(self) -> str:
        return _TITLES[self.model.method]

    def _summary(self) -> Report:
        solution, tuned = self._solution, self._solution.penalties is not None
        about = [f"penalty {number(self.penalty)}{', by cross-validation' * tuned}"]
        about += [f"l1_ratio {solution.l1_ratio:g}"] * (self.model.method == "elastic_net")
        size = [f"Effective coefficients {number(self.df_model)}"]
        if tuned:
            error = solution.cv_mse[np.abs(solution.penalties - self.penalty).argmin()]
            size.append(f"Cross-validated MSE {number(error)}")
        figures = self._risk_figures(), size, self._likelihood_figures()
        return self._table(about, *figures)
