"""Results of methods that are linear in their coefficients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self, TypeVar, cast

import numpy as np
import pandas as pd

from formulareg import plotting
from formulareg.design.remarks import ALIASED
from formulareg.errors import DataError, check_alpha, check_choice, listed
from formulareg.inference import bootstrap, means, slopes
from formulareg.inference.grid import Grid
from formulareg.inference.means import Adjustment
from formulareg.inference.risk import Risk
from formulareg.inference.uncertainty import Uncertainty, standard_errors
from formulareg.numerics.arrays import Floats
from formulareg.numerics.families import GAUSSIAN
from formulareg.numerics.links import LINKS
from formulareg.numerics.moments import Moments
from formulareg.numerics.rows import Rows
from formulareg.plotting.diagnostics import Diagnosis
from formulareg.recipe import SERIAL
from formulareg.record import Record
from formulareg.report import coefficients
from formulareg.report.document import Report
from formulareg.results.base import Result
from formulareg.results.figures import fact, figure
from formulareg.results.resampled import Bootstrap
from formulareg.solvers.least_squares import constant_coefficients
from formulareg.solvers.solution import LinearSolution

Linear = TypeVar("Linear", bound=LinearSolution, covariant=True)


class LinearResult(Result[Linear]):
    _called = "methods that are linear in their coefficients"

    @property
    def params(self) -> pd.Series:
        """The coefficients, NaN for aliased columns."""
        return self._by_column(self._estimates)

    @property
    def aliased(self) -> list[str]:
        """The columns that others determine, and that so have no coefficient."""
        return self.record.names[self._solution.span.aliased].tolist()

    @figure("Model df")
    def df_model(self) -> float:
        """The rank, less one if the design spans a constant."""
        return self._solution.rank - (self._constant is not None)

    @figure("Residual df")
    def df_resid(self) -> float:
        return self.nobs - self._solution.rank

    def tidy(self, alpha: float = 0.05, exp: bool = False) -> pd.DataFrame:
        """A row for each coefficient, with its estimate, or with `exp` its ratio.

        This method has no standard errors. `bootstrap().tidy()` has them.
        """
        check_alpha(alpha)
        table = pd.DataFrame(
            {"estimate": self._estimates}, self.record.names.rename("term"), copy=True
        )
        return self._as_ratios(table) if exp else table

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
        data = self.record.training
        name = by if isinstance(by, str) else getattr(by, "name", None) or "group"
        groups = None if by is None else (name, data.categories(by, "by="))
        fitted = data.rows, self._solution, self.uncertainty
        return data.rows.on_worker(
            lambda: slopes.slopes(*fitted, variables, at or {}, groups, alpha)
        )

    def means(
        self,
        factors: str | Sequence[str],
        by: str | Sequence[str] = (),
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        scale: Literal["response", "link"] = "response",
    ) -> pd.DataFrame:
        """Marginal means, as in emmeans: other factors weighted equally, numbers at their means.

        `by` has further inputs to tell apart, and `at` fixes inputs at a value or at several.
        """
        solution = self._solution_on(scale)
        return means.means(self._grid(factors, by, at), solution, self.uncertainty, alpha)

    def contrasts(
        self,
        factors: str | Sequence[str],
        by: str | Sequence[str] = (),
        adjust: Adjustment | None = "tukey",
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        scale: Literal["response", "link"] = "response",
    ) -> pd.DataFrame:
        """The differences of `means`, pair by pair, adjusted for their number within each `by`."""
        grid, solution = self._grid(factors, by, at), self._solution_on(scale)
        return means.contrasts(
            grid, len(listed(factors)), solution, self.uncertainty, adjust, alpha
        )

    def plot_terms(
        self, terms: str | Sequence[str] | None = None, alpha: float = 0.05, axes: Any = None
    ) -> Any:
        """Each input's effect through all its terms, with partial residuals. Gives the figure."""
        drawn = self._drawn(None, *listed(terms or ()))
        return plotting.terms(drawn, drawn.on_scale("link"), terms, alpha, axes)

    def plot_means(
        self,
        factor: str,
        by: str | None = None,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """The marginal means with their intervals, and a line for each level of `by`."""
        return plotting.means(self, self.means(factor, by or (), at, alpha), alpha, ax)

    def bootstrap(self, reps: int = 1000, cluster: Any = None, seed: int = 0) -> Bootstrap:
        """Refit on resampled clusters (those given, or the fit's), runs in time, or rows."""
        data = (
            self.record.training if cluster is None else self.record.training.clustered((cluster,))
        )
        by_cluster = cluster is not None or bool(self.model.clusters)
        rows = data.rows.output(self.record.output)
        scheme = bootstrap.CLUSTERS if by_cluster else bootstrap.ROWS
        if (self.model.cov_type in SERIAL or self.model.time) and not by_cluster:
            scheme = bootstrap.runs(rows, self.model.lags, self.model.cov_type == "DK")
        solve = cast(bootstrap.Solver, self._refit_model.solve)
        samples = bootstrap.draws(rows, self._solution, solve, scheme, reps, seed)
        return Bootstrap(self.params, samples, scheme.name, self.record)

    def plot_coefficients(
        self, term: str | float | None = None, alpha: Any = 0.05, ax: Any = None
    ) -> Any:
        """The coefficients, with their intervals where the method has them.

        With a factor's `term`, its levels in order and the reference at zero: an event study.
        Without one, `alpha` and `ax` may come first.
        """
        if not isinstance(term, str | None):
            term, alpha, ax = None, term, ax if isinstance(alpha, float) else alpha
        return plotting.coefficients(self, lambda: self._column_sds, term, alpha, ax)

    def on_scale(self, scale: str) -> Self:
        result, solution = super().on_scale(scale), self._solution
        if scale != "link" or solution.family.is_linear:
            return result
        _ = self.uncertainty  # The twin shares this fact, and could not compute it.
        return type(self)(replace(self.record, solution=replace(solution, family=GAUSSIAN)))

    @property
    def caveats(self) -> list[str]:
        return [note for note in self.record.notes if note.startswith(ALIASED)]

    @property
    def _estimates(self) -> Floats:
        return self._solution.estimates

    def _solution_on(self, scale: str) -> LinearSolution:
        if scale == "original":
            raise DataError(
                "Means and contrasts are on the scale of the formula's left side. For the original "
                "units, use predict(new, scale='original'), or fit y itself with link='log'."
            )
        check_choice("scale", scale, ("response", "link"))
        return self.on_scale(scale).record.solution

    def _grid(
        self,
        factors: str | Sequence[str],
        by: str | Sequence[str] | None,
        at: Mapping[str, Any] | None,
    ) -> Grid:
        shown = [*listed(factors), *listed(by or ())]
        return Grid.of(self.record.schema, lambda: self.record.training, shown, at or {})

    def _by_column(self, values: Floats) -> pd.Series:
        return pd.Series(values, index=self.record.names.view(), copy=True)

    @fact
    def _constant(self) -> Floats | None:
        return constant_coefficients(self.record.rows.less_offset())

    @fact
    def _column_sds(self) -> Floats:
        return np.sqrt(Moments.of(self.record.rows).variances[:-1])

    @cached_property
    def _fitted_and_residuals(self) -> Floats:
        solution = self._solution
        return self.record.rows.gather(
            lambda b: np.array([solution.fitted(b), solution.residuals(b)])
        )

    def _diagnose(self, rows: Rows) -> Diagnosis:
        return Diagnosis(
            rows.gather(self._solution.residuals), "Laplace" in self._likelihood.distribution
        )

    def _measure_risk(self) -> Risk:
        solution, rows = self._solution, self.record.rows
        rows = rows.less_offset() if solution.family.is_linear else rows
        return rows.total(
            lambda block: Risk.of(block.y[0], solution.residuals(block), block.weights)
        )

    def _about_family(self) -> list[str]:
        return []

    def _goodness(self) -> list[list[str]]:
        """Two lines of a summary, on how well it fits."""
        return [self._shown("rsquared mse mae"), self._shown("sigma2_mle llf")]

    def _as_ratios(self, table: pd.DataFrame) -> pd.DataFrame:
        if (link := self._solution.family.link) in ("probit", "inverse"):
            raise DataError(f"With link={link!r}, exp of a coefficient is no ratio. Use slopes().")
        for name in table.columns.intersection(["estimate", "lower", "upper"]):
            table[name] = LINKS["log"].mean(table[name].to_numpy())
        return table

    def _table(self, about: list[str], *figures: list[str]) -> Report:
        record = self.record
        columns = listed_columns(record, self.uncertainty)
        return Report(
            about=about,
            header=["", *(coefficients.COLUMNS[key][0] for key in columns)],
            sections=[coefficients.rows(record.names, record.listed, columns, record.folded)],
            figures=figures,
            widths=[coefficients.COLUMNS[key][1] for key in columns],
        )


def listed_columns(
    record: Record[LinearSolution], uncertainty: Uncertainty | None
) -> dict[str, Floats]:
    """For a table of coefficients. The errors of a million levels that it folds would take long."""
    listed, solution = record.listed, record.solution
    estimates = solution.estimates[listed]
    if uncertainty is None:
        return {"estimate": estimates}
    errors = standard_errors(uncertainty.covariance.diagonal(listed))
    errors = np.where(solution.span.aliased[listed], np.nan, errors)
    return uncertainty.columns(estimates, errors, 0.05, uncertainty.df_of_columns(listed))
