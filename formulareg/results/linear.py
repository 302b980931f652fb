"""Results of methods that are linear in their coefficients."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.columns import MANY_COLUMNS, Design, term_name
from formulareg.design.unseen import Unseen
from formulareg.errors import DataError, check_alpha
from formulareg.inference import bootstrap, hypotheses, robust, slopes
from formulareg.inference.hypotheses import WaldTest
from formulareg.inference.risk import Risk
from formulareg.inference.uncertainty import Uncertainty, standard_errors
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.moments import Moments
from formulareg.numerics.rows import Rows
from formulareg.numerics.tails import t_two_sided
from formulareg.report import coefficients
from formulareg.report.document import Report
from formulareg.report.numbers import number
from formulareg.results import plotting
from formulareg.results.base import Result
from formulareg.results.predicting import prediction
from formulareg.results.record import fact
from formulareg.results.resampled import Bootstrap
from formulareg.solvers.least_squares import constant_coefficients

MAX_COVARIANCE_WIDTH = 12_000  # Its matrix takes 1.2 GB.


class LinearResult(Result):
    @property
    def params(self) -> pd.Series:
        """The coefficients, NaN for aliased columns."""
        return self._by_column(self._estimates)

    @property
    def aliased(self) -> list[str]:
        """The columns that others determine, and that so have no coefficient."""
        return self._names[self._solution.span.aliased].tolist()

    @property
    def df_model(self) -> float:
        """The rank, less one if the design spans a constant."""
        return self._solution.span.rank - (self._constant is not None)

    @property
    def df_resid(self) -> float:
        return self.nobs - self._solution.span.rank

    def slopes(
        self,
        variables: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        by: Any = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Average marginal effects: a numeric column's slope, and each level against the reference.

        `at` fixes inputs at a value or at each of several, and `by` averages within groups.
        """
        data = self._record.training
        name = by if isinstance(by, str) else getattr(by, "name", None) or "group"
        groups = None if by is None else (name, data.categories(by, "by="))
        fitted = data.rows, self._solution, self._slope_uncertainty()
        return data.rows.nearby(lambda: slopes.slopes(*fitted, variables, at or {}, groups, alpha))

    def bootstrap(self, reps: int = 1000, cluster: Any = None, seed: int = 0) -> Bootstrap:
        """Refit on resampled clusters (those given, or the fit's), runs of rows (HAC), or rows."""
        data = (
            self._record.training
            if cluster is None
            else self._record.training.clustered((cluster,))
        )
        by_cluster = cluster is not None or bool(self.model.clusters)
        rows = data.rows.output(self._record.output)
        scheme = bootstrap.CLUSTERS if by_cluster else bootstrap.ROWS
        if self.model.cov_type == "HAC" and not by_cluster:
            scheme = bootstrap.runs(robust.newey_west_lags(self.nobs, self.model.lags) + 1)
        samples = bootstrap.draws(rows, self._solution, self._refitter(), scheme, reps, seed)
        return Bootstrap(self.params, samples, scheme.name, self._folded)

    def plot_coefficients(self, alpha: float = 0.05, ax: Any = None) -> Any:
        """The coefficients, with their intervals where the method has them."""
        return plotting.coefficients(self, alpha, ax)

    def _rows_under(self, design: Design) -> Rows:
        rows = self._record.training.rows
        return rows.under(replace(rows.schema, design=design)).output(self._record.output)

    def _refitter(self) -> Callable[[Rows], list[Any]]:
        return self.model.solve

    def _slope_uncertainty(self) -> Uncertainty | None:
        return None

    @property
    def _solution(self) -> Any:
        return self._record.solution

    @property
    def _names(self) -> pd.Index:
        return self._record.schema.design.names

    @property
    def _estimates(self) -> Floats:
        return np.where(self._solution.span.aliased, np.nan, self._solution.coef)

    def _by_column(self, values: Floats) -> pd.Series:
        return pd.Series(values, index=self._names.view(), copy=True)

    @fact
    def _constant(self) -> Floats | None:
        return constant_coefficients(self._rows)

    @fact
    def _column_spreads(self) -> Floats:
        return np.sqrt(Moments.of(self._rows).variances[:-1])

    @cached_property
    def _fitted_and_residuals(self) -> Floats:
        solution = self._solution

        def measure(block: Block) -> Floats:
            offset = 0.0 if block.offset is None else block.offset
            return np.array([solution.fitted(block) + offset, solution.residuals(block)])

        return self._rows.gather(measure)

    def _measure_risk(self) -> Risk:
        solution = self._solution
        return self._rows.total(lambda b: Risk.of(b.y[0], solution.residuals(b), b.weights))

    @property
    def _folded(self) -> dict[str, Ints]:
        """The columns of each term that is too long to list."""
        design = self._record.schema.design
        return {
            term_name(term): span
            for term, span in design.spans.items()
            if len(span) >= MANY_COLUMNS and any(name in design.levels for name in term)
        }

    def _listed_columns(self) -> dict[str, Floats]:
        """The columns of a table of coefficients. Folded terms need no values."""
        return {"estimate": self._estimates}

    def _table(self, about: list[str], *figures: list[str]) -> Report:
        columns = self._listed_columns()
        return Report(
            about=about,
            header=coefficients.HEADER[: len(columns) + 1],
            sections=[coefficients.rows(self._names, columns, self._folded)],
            figures=figures,
            widths=coefficients.WIDTHS[: len(columns)],
        )


class InferentialResult(LinearResult):
    """A linear result with standard errors."""

    @property
    @abstractmethod
    def _uncertainty(self) -> Uncertainty: ...

    @property
    def bse(self) -> pd.Series:
        """The standard errors of the coefficients."""
        return self._by_column(self._errors)

    @property
    def tvalues(self) -> pd.Series:
        return self._by_column(self._uncertainty.statistics(self._estimates, self._errors))

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, from the t distribution."""
        statistics = self._uncertainty.statistics(self._estimates, self._errors)
        return self._by_column(t_two_sided(statistics, self._uncertainty.df))

    @property
    def aic(self) -> float:
        """-2 llf + 2 rank. As in statsmodels, and unlike R, σ² is not counted."""
        return -2 * self.llf + 2 * self._solution.span.rank

    @property
    def bic(self) -> float:
        return -2 * self.llf + float(np.log(self.nobs)) * self._solution.span.rank

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The lower and upper bounds, in the columns 0 and 1."""
        half = self._uncertainty.half_widths(self._errors, alpha)
        bounds = np.column_stack([self._estimates - half, self._estimates + half])
        return pd.DataFrame(bounds, index=self._names.view())

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the coefficients."""
        aliased = self._solution.span.aliased
        if len(aliased) > MAX_COVARIANCE_WIDTH:
            raise DataError(
                f"The covariance of {len(aliased):,} coefficients would take "
                f"{len(aliased) ** 2 * 8 / 1e9:,.1f} GB; the limit is {MAX_COVARIANCE_WIDTH:,} "
                "coefficients. Use bse for their errors, and test() for combinations."
            )
        everything = hypotheses.selector(np.arange(len(aliased)), len(aliased))
        matrix = self._uncertainty.covariance.of_contrasts(everything)
        matrix[aliased] = matrix[:, aliased] = np.nan
        return pd.DataFrame(matrix, self._names.view(), self._names.view(), copy=False)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each coefficient: estimate, std_error, statistic, pvalue, lower and upper."""
        index = self._names.rename("term")
        return self._uncertainty.table(self._estimates, self._errors, alpha, index)

    def test(self, hypotheses_text: str | Sequence[str], /) -> WaldTest:
        """The joint F test of linear hypotheses, such as "TV = radio" or "a = 0, b + 2*c = 1"."""
        return hypotheses.test(hypotheses_text, self._names, self._solution, self._uncertainty)

    @cached_property
    def _errors(self) -> Floats:
        variances = self._uncertainty.covariance.diagonal()
        return standard_errors(np.where(self._solution.span.aliased, np.nan, variances))

    def _slope_uncertainty(self) -> Uncertainty:
        return self._uncertainty

    def _notes(self) -> tuple[str, ...]:
        return self._uncertainty.notes

    def _interval(self, interval: str, alpha: float, weights: Any) -> tuple[Any, Any]:
        check_alpha(alpha)
        solution, uncertainty, classical = self._solution, self._uncertainty, None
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
            half = uncertainty.half_widths(standard_errors(variances), alpha)
            return np.array([fit, fit - half, fit + half])

        return measure, weights if interval == "prediction" else None

    def _noise(self, alpha: float, weights: Any) -> tuple[Covariance, Any]:
        """The classical covariance, whose scale is the noise's, and the new rows' weights."""
        raise DataError(
            f"method={self.model.method!r} has confidence intervals only. For a range that holds "
            f"new rows, fit method='quantile' at q={alpha / 2:g} and at q={1 - alpha / 2:g}."
        )

    def _listed_columns(self) -> dict[str, Floats]:
        if not (folded := self._folded):
            return self._uncertainty.columns(self._estimates, self._errors, 0.05)
        # The errors of a million levels would take long, and are not printed.
        shown = coefficients.unfolded(len(self._names), folded)
        errors = np.full(len(self._names), np.nan)
        errors[shown] = standard_errors(self._uncertainty.covariance.diagonal(shown))
        return self._uncertainty.columns(self._estimates, errors, 0.05)

    def _error_facts(self) -> list[str]:
        return [self._uncertainty.label, f"t({self._uncertainty.df})"]

    def _criteria_figures(self) -> list[str]:
        return [f"AIC {number(self.aic, 1)}", f"BIC {number(self.bic, 1)}"]
