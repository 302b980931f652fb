"""The result of ordinary or weighted least squares."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from formulareg.design.lags import operands
from formulareg.design.remarks import cluster_notes
from formulareg.design.timing import retimed
from formulareg.errors import DataError
from formulareg.inference import anova, checks, collinearity, hypotheses, leverage, risk, robust
from formulareg.inference.absorbed import NoLeverages
from formulareg.inference.fit import Fit
from formulareg.inference.uncertainty import Uncertainty
from formulareg.numerics.arrays import Floats
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.rows import Rows
from formulareg.numerics.tails import f_tail
from formulareg.plotting.diagnostics import Diagnosis
from formulareg.recipe import CLUSTERED, SERIAL, CovType
from formulareg.report.document import Report
from formulareg.report.findings import Checks
from formulareg.report.numbers import number, p_clause
from formulareg.results.figures import fact, figure
from formulareg.results.inferential import InferentialResult
from formulareg.results.intervals import new_weights
from formulareg.results.linear import Linear, listed_columns
from formulareg.results.nested import f_tests
from formulareg.solvers.least_squares import LeastSquaresSolution


class RobustResult(InferentialResult[Linear]):
    """A fit that is least squares on some rows, and so has its robust errors and diagnostics."""

    _called = "least squares and generalised linear models"

    @property
    def cov_type(self) -> str:
        return self.model.cov_type or "nonrobust"

    def with_cov(
        self,
        cov_type: CovType | None = None,
        *,
        cluster: Any = None,
        lags: int | None = None,
        time: str | None = None,
        panel: str | None = None,
    ) -> Self:
        """The same fit with other standard errors, as `fit` takes them. Nothing is refitted."""
        record, data = self.record, self.record.training
        if cov_type in CLUSTERED and cluster is None:
            cluster = self.model.cluster
        if (time or panel) is not None and cov_type not in SERIAL:
            raise DataError("Here time= and panel= belong to cov_type='HAC' or 'DK'. Add that.")
        fitted = self.model.time, self.model.panel
        time, panel = time or fitted[0], panel or fitted[1]
        model = self.model.replace(
            cov_type=cov_type, cluster=cluster, lags=lags, time=time, panel=panel
        )
        if cov_type in SERIAL:
            if operands(record.schema.timeline) and (time, panel) != fitted:
                raise DataError("Another time= or panel= would change the lags. Fit again.")
            data = data.timed(time, panel)
            record = replace(record, notes=retimed(record.notes, data.roles))
        if cluster is not None:
            data = data.clustered(model.clusters)
            notes = dict.fromkeys([*record.notes, *cluster_notes(data.rows)])
            record = replace(record, notes=tuple(notes))
        return type(self)(replace(record, model=model, data=data, facts={})).checked()

    def influence(self) -> pd.DataFrame:
        """For each row: leverage, standard_resid, student_resid, cooks_d and dffits."""
        index = self.record.training.rows.index.view()
        return pd.DataFrame(self._influence(self.record.rows), index=index)

    def vif(self) -> pd.DataFrame:
        """For each term: the generalised vif, df, and se_factor, which is vif ** (1 / (2 df))."""
        return collinearity.vif(self._fit)

    def check(self) -> Checks:
        """Test the assumptions of the fit. Print it for sentences, or read its .table."""
        table = pd.DataFrame(map(asdict, self._findings())).set_index("check")
        return Checks(self.model.formula, table)

    @property
    @abstractmethod
    def _fit(self) -> Fit: ...

    @abstractmethod
    def _influence(self, rows: Rows) -> dict[str, Floats]: ...

    @abstractmethod
    def _findings(self) -> list[checks.Finding]: ...


class LeastSquaresResult(RobustResult[LeastSquaresSolution]):
    _called = "least squares"
    _predicts_by_formula = True

    @figure("SSR")
    def ssr(self) -> float:
        """Σwr²."""
        return self._solution.ssr

    @figure("Residual variance")
    def scale(self) -> float:
        """The unbiased estimate of the noise variance: ssr / df_resid."""
        return self.ssr / self.df_resid if self.df_resid else np.nan

    @figure("R²", row=1)
    def rsquared(self) -> float:
        """Centred, unless the design spans no constant."""
        return risk.share_explained(self.ssr, self._null_ssr)

    @figure("Adjusted R²", row=2)
    def rsquared_adj(self) -> float:
        null_df = self.df_resid + self.df_model
        return 1 - (1 - self.rsquared) * null_df / self.df_resid if self.df_resid else np.nan

    @figure("F", saved=True)
    def fvalue(self) -> float:
        """The test that no term matters, under the chosen covariance."""
        design = self.record.schema.design
        if self.cov_type != "nonrobust" or design.absorbed or design.endogenous:
            return hypotheses.overall_f(self._solution, self.uncertainty, self._tested()[1])
        if self._solution.perfect or not self.df_model:
            return np.nan
        return max(self._null_ssr - self.ssr, 0.0) / self.df_model / self.scale

    @figure("p of F")
    def f_pvalue(self) -> float:
        return float(f_tail(self.fvalue, self._tested()[0], self.uncertainty.df))

    @figure("Leave-one-out MSE", saved=True)
    def loo_mse(self) -> float:
        """The leave-one-out MSE. NaN if a row has a coefficient to itself."""
        return leverage.loo_mse(self.record.rows, self._solution)

    def anova(self, type: int = 2, **others: NoReturn) -> pd.DataFrame:
        """Each term's sum of squares and F, under the chosen covariance.

        Type 1 adds terms in order, type 2 after all that do not contain them, and type 3 after
        all others, with sum-coded factors whatever the fit's coding.
        """
        anova.refuse_keywords(others)
        errors = partial(robust.uncertainty, cov_type=self.cov_type, lags=self.model.lags)
        plain = self.cov_type == "nonrobust"
        return anova.anova(type, self._fit, self.uncertainty, None if plain else errors)

    @classmethod
    def nested_tests(cls, results: Sequence[Self]) -> pd.DataFrame:
        return f_tests([(each.record, each.uncertainty) for each in results])

    @property
    def caveats(self) -> list[str]:
        return super().caveats + ["R² is uncentred."] * (self._constant is None)

    @property
    def _fit(self) -> Fit:
        record = self.record
        return Fit.solved(
            record.schema.design, record.rows.less_offset(), self._solution, record.rows_under
        )

    def _influence(self, rows: Rows) -> dict[str, Floats]:
        working = self._solution.working(rows.less_offset())
        return leverage.influence(working, self._fit.with_leverages())

    def _findings(self) -> list[checks.Finding]:
        return checks.findings(self._fit, self.record.training.rows, self.cov_type)

    def _diagnose(self, rows: Rows) -> Diagnosis:
        try:
            influence = self._influence(rows)
        except NoLeverages:
            influence = None
        return replace(super()._diagnose(rows), influence=influence, rank=self._solution.rank)

    def _tested(self) -> tuple[float, Floats | None]:
        """The number of coefficients in the overall F, and the constant that it leaves out."""
        return self.df_model, self._constant

    @fact
    def _null_ssr(self) -> float:
        if self._solution.centred_tss is not None:
            return self._solution.centred_tss
        uncentred = self._risk.spread + self._risk.weight * self._risk.mean**2
        return uncentred if self._constant is None else self._risk.total

    @fact
    def uncertainty(self) -> Uncertainty:
        return robust.uncertainty(self._fit, self.cov_type, self.model.lags)

    @property
    def _likelihood(self) -> risk.Likelihood:
        return risk.gaussian(self.ssr, self.nobs, self.record.tally.log_weights)

    def _noise(self, alpha: float, weights: Any) -> tuple[Covariance, Any]:
        if weights is None and self.model.sampling_weights is not None:
            weights = self._risk.weight / self.nobs  # They say nothing of a row's own noise.
        return self._solution.inverse.scaled(self.scale), new_weights(self.record, weights)

    def _notes(self) -> tuple[str, ...]:
        notes = super()._notes()
        if not self.df_resid:
            notes += ("The fit is perfect because it has a coefficient for every row, so errors, "
                      "t and p are undefined.",)  # fmt: skip
        elif self._solution.perfect:
            notes += ("The fit is perfect, to within rounding, so t and p are undefined.",)
        elif (
            self.cov_type != "nonrobust"
            and (listed_columns(self.record, self.uncertainty)["std_error"] == 0).any()
        ):
            notes += ("A standard error of 0 is no sign of precision: the rows behind that "
                      "coefficient have no residuals, or ones that cancel.",)  # fmt: skip
        elif self._tested()[0] and np.isnan(self.fvalue) and not notes:
            notes += ("There is no overall F: these errors cannot test so many terms at once.",)
        return notes

    @property
    def title(self) -> str:
        return "WLS" if self.model.fit_weights is not None or self.model.method == "wls" else "OLS"

    def _fit_figures(self) -> list[str]:
        centring = "R²" if self._constant is not None else "Uncentred R²"
        fit = [f"{centring} {number(self.rsquared)} (adjusted {number(self.rsquared_adj)})"]
        if not np.isnan(self.fvalue):
            test = f"F({self._tested()[0]}, {self.uncertainty.df}) {number(self.fvalue)}"
            fit.append(f"{test}, {p_clause(self.f_pvalue)}")
        return fit

    def _summary(self) -> Report:
        noise = [*self._shown("sigma2_mle"), f"Residual SD {number(self.scale**0.5)}"]
        if "loo_mse" in self.figures():
            loo = "undefined" if np.isnan(self.loo_mse) else number(self.loo_mse)
            noise.append(f"Leave-one-out MSE {loo}")
        likelihood = self._shown("llf aic bic")
        return self._table(self._error_facts(), self._fit_figures(), noise, likelihood)
