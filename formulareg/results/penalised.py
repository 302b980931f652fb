"""The result of ridge, lasso or elastic net."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import pandas as pd

from formulareg import plotting
from formulareg.inference import risk
from formulareg.numerics.arrays import Bools
from formulareg.recipe import Recipe
from formulareg.report.document import Report
from formulareg.report.numbers import counted, number
from formulareg.results.family import FamilyResult
from formulareg.results.figures import figure
from formulareg.results.linear import LinearResult
from formulareg.results.scoring import loss_name
from formulareg.solvers.penalised import PenalisedSolution

_TITLES = {"ridge": "Ridge", "lasso": "Lasso", "elastic_net": "Elastic net"}
_RULES = {"cv": ", by cross-validation", "1se": ", within one standard error of the best"}


class PenalisedResult(LinearResult[PenalisedSolution]):
    _called = "penalised fits"

    @figure("Penalty")
    def penalty(self) -> float:
        return self._solution.penalty

    @figure("Effective coefficients")
    def df_model(self) -> float:
        """The effective number of coefficients, the intercept aside."""
        return self._solution.effective_params

    @figure("Residual df")
    def df_resid(self) -> float:
        return self.nobs - self.df_model - self.record.schema.layout.intercept

    @property
    def path(self) -> pd.DataFrame:
        """The cross-validated error at each penalty, and its standard error."""
        name = loss_name(self._solution.family)
        columns = {f"{name}_cv": self._tuned.cv_mse, f"{name}_cv_se": self._tuned.cv_mse_se}
        return pd.DataFrame(columns, index=self._penalties)

    @property
    def params_path(self) -> pd.DataFrame:
        """The coefficients at each penalty of `path`."""
        return pd.DataFrame(
            self._tuned.path_coef, self._penalties, self.record.names.view(), copy=True
        )

    def plot_path(self, ax: Any = None) -> Any:
        """The cross-validated error against the penalty."""
        return plotting.path(self, self.path, "cross-validated", [], ax)

    def plot_params_path(self, ax: Any = None) -> Any:
        """Each coefficient against the penalty."""
        return plotting.params_path(self, self.params_path * self._column_sds, self.penalty, ax)

    @cached_property
    def _tuned(self) -> PenalisedSolution:
        if self._solution.penalties is not None:
            return self._solution
        return cast(PenalisedSolution, self.model.replace(penalty="cv").solve(self.record.rows)[0])

    @property
    def _penalties(self) -> pd.Index:
        return pd.Index(self._tuned.penalties, name="penalty", copy=True)

    @property
    def _refit_model(self) -> Recipe[Any]:
        return self.model.replace(penalty=self.penalty)

    @property
    def _likelihood(self) -> risk.Likelihood:
        return risk.gaussian(self._risk.squared, self.nobs, self.record.tally.log_weights)

    @property
    def title(self) -> str:
        return _TITLES[self.model.method]

    @property
    def _zeros(self) -> Bools:
        """The listed coefficients that the penalty has set to zero."""
        listed = self.record.listed
        slopes = listed >= self.record.schema.layout.intercept
        return slopes & (self._estimates[listed] == 0) & (self._solution.l1_ratio > 0)

    def _summary(self) -> Report:
        solution, rule = self._solution, self.model.arguments()["penalty"]
        about = [*self._about_family(), f"penalty {number(self.penalty)}{_RULES.get(rule, '')}"]
        about += [f"l1_ratio {solution.l1_ratio:g}"] * (self.model.method == "elastic_net")
        size = self._shown("df_model")
        if solution.penalties is not None:
            error = "MSE" if solution.family.is_linear else "mean deviance"
            size.append(f"Cross-validated {error} {number(self.path.iloc[:, 0].loc[self.penalty])}")
        first, last = self._goodness()
        table = self._table(about, *filter(None, (first, size, last)))
        zeros = set(self.record.names[self.record.listed[self._zeros]])
        rows = [row for row in table.sections[0] if row[0] not in zeros]
        if zeros:
            rows.append([counted(len(zeros), "other"), "zero, in params"])
        return replace(table, sections=[rows])


class FamilyPenalisedResult(FamilyResult[PenalisedSolution], PenalisedResult):
    pass
