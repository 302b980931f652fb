"""Linear results that have standard errors, and so tests and intervals."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.prediction import Measure
from formulareg.design.unseen import Unseen
from formulareg.errors import DataError, check_alpha
from formulareg.inference import hypotheses, means
from formulareg.inference.hypotheses import WaldTest
from formulareg.inference.uncertainty import Df, Uncertainty, selector, standard_errors
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.tails import t_two_sided
from formulareg.results.figures import figure
from formulareg.results.linear import Linear, LinearResult
from formulareg.results.predicting import prediction

MAX_COVARIANCE_WIDTH = 12_000  # Its matrix takes 1.2 GB.


class InferentialResult(LinearResult[Linear]):
    _called = "methods with standard errors; bootstrap() serves the other linear ones"

    @property
    @abstractmethod
    def uncertainty(self) -> Uncertainty: ...

    @property
    def bse(self) -> pd.Series:
        """The standard errors of the coefficients."""
        return self._by_column(self._errors)

    @property
    def tvalues(self) -> pd.Series:
        return self._by_column(self.uncertainty.statistics(self._estimates, self._errors))

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, from the t distribution, or the normal where the dispersion is fixed."""
        statistics = self.uncertainty.statistics(self._estimates, self._errors)
        return self._by_column(t_two_sided(statistics, self._df))

    @figure("AIC", 1, row=6)
    def aic(self) -> float:
        """-2 llf + 2 rank. As in statsmodels, and unlike R, σ² is not counted."""
        return -2 * self.llf + 2 * self._parameter_count

    @figure("BIC", 1, row=7)
    def bic(self) -> float:
        return -2 * self.llf + float(np.log(self.nobs)) * self._parameter_count

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The lower and upper bounds, in the columns 0 and 1."""
        half = self.uncertainty.half_widths(self._errors, alpha, self._df)
        bounds = np.column_stack([self._estimates - half, self._estimates + half])
        return pd.DataFrame(bounds, index=self.record.names.view())

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the coefficients."""
        aliased = self._solution.span.aliased
        if len(aliased) > MAX_COVARIANCE_WIDTH:
            raise DataError(
                f"The covariance of {len(aliased):,} coefficients would take "
                f"{len(aliased) ** 2 * 8 / 1e9:,.1f} GB; the limit is {MAX_COVARIANCE_WIDTH:,} "
                "coefficients. Use bse for their errors, and test() for combinations."
            )
        everything = selector(np.arange(len(aliased)), len(aliased))
        matrix = self.uncertainty.covariance.of_contrasts(everything)
        matrix[aliased] = matrix[:, aliased] = np.nan
        return pd.DataFrame(matrix, self.record.names.view(), self.record.names.view(), copy=False)

    def tidy(self, alpha: float = 0.05, exp: bool = False) -> pd.DataFrame:
        """A row for each coefficient: estimate, std_error, statistic, pvalue, lower and upper.

        Where each has degrees of freedom of its own, they are in df.
        With `exp`, the estimate and the bounds are ratios. The error stays that of the logarithm.
        """
        index = self.record.names.rename("term")
        table = self.uncertainty.table(self._estimates, self._errors, alpha, index, self._df)
        return self._as_ratios(table) if exp else table

    def test(self, hypotheses_text: str | Sequence[str], /) -> WaldTest:
        """The joint F test of a whole term, or of hypotheses such as "a = 0, b + 2*c = 1"."""
        return hypotheses.test(
            hypotheses_text, self.record.schema, self._solution, self.uncertainty
        )

    def estimate(self, function: Callable[[pd.Series], float], alpha: float = 0.05) -> pd.DataFrame:
        """Any function of `params`, such as lambda b: b["x"] / b["z"], by the delta method."""
        return means.of_function(function, self.params, self.uncertainty, alpha)

    @property
    def _parameter_count(self) -> int:
        return self._solution.rank

    @cached_property
    def _df(self) -> Df:
        return self.uncertainty.df_of_columns()

    @cached_property
    def _errors(self) -> Floats:
        variances = self.uncertainty.covariance.diagonal()
        return standard_errors(np.where(self._solution.span.aliased, np.nan, variances))

    @property
    def caveats(self) -> list[str]:
        return [*super().caveats, *self.uncertainty.notes]

    def _notes(self) -> tuple[str, ...]:
        return self.uncertainty.notes

    def _interval(self, interval: str, alpha: float, weights: Any) -> tuple[Measure, Any]:
        check_alpha(alpha)
        solution, uncertainty, classical = self._solution, self.uncertainty, None
        if interval == "prediction":
            classical, weights = self._noise(alpha, weights)

        def variances_under(covariance: Covariance, rows: Block | Unseen) -> Floats:
            if isinstance(rows, Block):
                return covariance.of_rows(rows)
            return covariance.of_mixtures(rows.mixing).of_rows(rows.block)

        def measure(rows: Block | Unseen, weights: Floats | None) -> Floats:
            variances = variances_under(uncertainty.covariance, rows)
            if classical is not None:
                # A unit's own effect has no clustered error, and the noise is classical anyway.
                if (unknown := np.isnan(variances)).any():
                    variances[unknown] = variances_under(classical, rows)[unknown]
                with np.errstate(divide="ignore"):
                    variances += classical.scale / (1.0 if weights is None else weights)
                if isinstance(rows, Unseen):  # A new level has an effect of its own.
                    variances += rows.variance_between_levels(solution.coef)
            fit = prediction(solution, rows)
            df = (
                uncertainty.df_of_rows(rows)
                if isinstance(rows, Block)
                else uncertainty.df_of_rows(rows.block, rows.mixing)
            )
            half = uncertainty.half_widths(standard_errors(variances), alpha, df)
            return np.array([fit, fit - half, fit + half])

        return measure, weights if interval == "prediction" else None

    def _noise(self, alpha: float, weights: Any) -> tuple[Covariance, Any]:
        """The classical covariance, whose scale is the noise's, and the new rows' weights."""
        raise NotImplementedError

    def _error_facts(self) -> list[str]:
        errors = self.uncertainty
        test = "z tests" if errors.df == np.inf else f"t({errors.df})"
        return [errors.label, "Satterthwaite's df" if errors.varying_df else test]
