"""What every result offers."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from formulareg.design.prediction import Predictor
from formulareg.errors import DataError, check_choice, our_name
from formulareg.inference.risk import Likelihood, Risk
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.report.document import Report
from formulareg.report.numbers import counted, number
from formulareg.results import plotting, predicting
from formulareg.results.record import UNSAVED_VALUES, Record, fact
from formulareg.results.scoring import block_rows

if TYPE_CHECKING:
    from formulareg.fitting import Model

TITLE_LENGTH = 400  # A formula of a thousand terms would push the table off the screen.
_OFFERED_BY = {
    "methods that are linear in their coefficients": (
        "params aliased df_model df_resid slopes bootstrap plot_coefficients"
    ),
    "least squares, LAD and quantile regression; bootstrap() serves the other linear methods": (
        "bse tvalues pvalues conf_int cov_params aic bic tidy test"
    ),
    "least squares": (
        "rsquared_adj ssr scale fvalue f_pvalue cov_type with_cov anova influence vif check"
    ),
    "least squares and KNN": "loo_mse",
    "LAD and quantile regression": "prsquared objective",
    "KNN": "k neighbors",
    "gradient descent": "history converged plot_history",
    "penalised fits, and KNN with k='cv'": "path plot_path",
    "penalised fits": "penalty params_path plot_params_path",
}


class Result(ABC):
    """A fitted model with one output. It never changes."""

    _record: Record

    def __init__(self, record: Record) -> None:
        self.__dict__["_record"] = record

    @classmethod
    def _fitted(cls, record: Record) -> Result:
        """The result of a fit that has just been made."""
        return cls(record)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"A result never changes, so {name} cannot be set. Fit again.")

    if not TYPE_CHECKING:  # Type checkers would take this to mean that any name exists.

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_"):
                raise AttributeError(name)
            raise AttributeError(missing_attribute(self, name))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._record,)

    def __getitem__(self, response: str) -> Result:
        """This result, under the name of its response, as with several outputs."""
        if response != self.response:
            raise KeyError(f"The response is {self.response!r}, not {response!r}.")
        return self

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()

    @property
    def model(self) -> Model:
        """The recipe, which can be fitted to other data."""
        return self._record.model

    @property
    def response(self) -> str:
        return self._record.response

    @property
    def nobs(self) -> int:
        """The rows used, each counted as many times as its frequency."""
        return self._record.tally.nobs

    @property
    def n_dropped(self) -> int:
        """The rows left out for a missing value."""
        return self._record.tally.dropped

    @property
    def fittedvalues(self) -> pd.Series:
        return self._by_row(self._fitted_and_residuals[0])

    @property
    def resid(self) -> pd.Series:
        """The response less the fitted values, unweighted."""
        return self._by_row(self._fitted_and_residuals[1])

    @property
    def rsquared(self) -> float:
        """1 - MSE / the MSE of the best constant."""
        return self._risk.rsquared

    @property
    def mse(self) -> float:
        """Σwr² / Σw."""
        return self._risk.mse

    @property
    def mae(self) -> float:
        """Σw|r| / Σw."""
        return self._risk.mae

    @property
    def llf(self) -> float:
        """The log-likelihood at `sigma2_mle`, under the noise law that the summary names."""
        return self._likelihood.log

    @property
    def sigma2_mle(self) -> float:
        """The maximum-likelihood variance of the noise."""
        return self._likelihood.variance

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of this fit should know, as the summary prints it."""
        record = self._record
        constant = ("The response is constant, so R² is undefined.",) * bool(
            np.isnan(self.rsquared)
        )
        return (*record.notes, *record.solution.notes, *constant, *self._notes())

    def summary(self) -> Report:
        """The fit on a page. Print it, or call .to_markdown(), .to_latex() or .to_html()."""
        record, formula = self._record, " ".join(self.model.formula.split())
        formula = formula if len(formula) <= TITLE_LENGTH else formula[:TITLE_LENGTH] + " ..."
        output = f" (output {self.response})" if len(record.schema.responses) > 1 else ""
        dropped = f"{self.n_dropped:,}" if self.n_dropped else "none"
        repeats = (
            f" ({record.tally.size:,} before repeats)" if self.nobs != record.tally.size else ""
        )
        about = [f"{counted(self.nobs, 'row')}{repeats}, {dropped} dropped"]
        if (weights := self.model.weights) is not None:
            named = isinstance(weights, str) and weights != UNSAVED_VALUES
            about.append(f"weighted by {weights}" if named else "weighted")
        body, title = self._summary(), f"{self._method_name()}: {formula}{output}"
        return replace(body, title=title, about=[*about, *body.about], notes=self.notes)

    def predict(
        self,
        new: Any,
        interval: str | None = None,
        alpha: float = 0.05,
        weights: Any = None,
        unseen: str = "raise",
    ) -> Any:
        """One prediction for each row of `new`, on its index, NaN where an input is missing.

        With interval="confidence" or "prediction", a DataFrame of fit, lower and upper.
        A weighted fit's prediction interval needs the new rows' `weights`.
        A level that the fit never saw is an error. unseen="average" gives the prediction averaged
        over the training shares of the levels, and unseen="nan" gives NaN.
        """
        predictor = self._predictor(interval, alpha, weights, unseen)
        labels = pd.Index(["fit", "lower", "upper"]) if interval else None
        return predicting.predict(predictor, new, labels)

    def evaluate(self, test: Any, unseen: str = "raise") -> pd.Series:
        """nobs, mse, mae and rsquared on other rows, using the fit's weight columns if present."""
        return predicting.evaluate(self._record, test, unseen)

    def plot(self, axes: Any = None) -> Any:
        """The four residual plots, on a new figure or on four axes of yours. Returns the figure."""
        return plotting.residuals(self, axes)

    def plot_fit(
        self,
        x: str | None = None,
        by: str | None = None,
        at: Mapping[str, Any] | None = None,
        interval: str | None = "confidence",
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """The fit over the data along one column, with its band and a curve for each level of `by`.

        Other inputs stay at the values in `at`, or else at their median or commonest level.
        """
        return plotting.fit(self, x, by, at, interval, alpha, ax)

    def plot_surface(
        self,
        x: str | None = None,
        y: str | None = None,
        at: Mapping[str, Any] | None = None,
        ax: Any = None,
    ) -> Any:
        """The fitted surface over two columns, with the data."""
        return plotting.surface(self, x, y, at, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON for formulareg.load. A failure leaves an old file whole."""
        from formulareg.saved import save

        save([self], path)

    def _predictor(
        self, interval: str | None, alpha: float, weights: Any, unseen: str
    ) -> Predictor:
        check_choice("interval", interval, (None, "confidence", "prediction"))
        schema, solution = self._record.schema.for_prediction, self._record.solution
        counts = predicting.level_counts(self._record, unseen)
        if interval is None:
            measure = lambda rows, _: predicting.prediction(solution, rows)  # noqa: E731
            return Predictor(schema, measure, 1, unseen, None, block_rows(solution), counts)
        measure, weights = self._interval(interval, alpha, weights)
        return Predictor(schema, measure, 3, unseen, weights, None, counts)

    def _interval(self, interval: str, alpha: float, weights: Any) -> tuple[Any, Any]:
        """The measure that gives fit, lower and upper, and the weights that it needs."""
        raise DataError(
            f"method={self.model.method!r} has no {interval} interval. Least squares has both "
            "kinds, and LAD and quantile regression have confidence intervals."
        )

    @cached_property
    def _rows(self) -> Rows:
        return self._record.training.rows.output(self._record.output)

    def _by_row(self, values: Floats) -> pd.Series:
        return pd.Series(values, index=self._record.training.rows.index.view(), copy=True)

    def _likelihood_figures(self) -> list[str]:
        return [
            f"σ² (MLE) {number(self.sigma2_mle)}",
            f"Log-likelihood {number(self.llf, 2)} ({self._likelihood.law})",
        ]

    def _risk_figures(self) -> list[str]:
        return [f"R² {number(self.rsquared)}", f"MSE {number(self.mse)}", f"MAE {number(self.mae)}"]

    def _notes(self) -> tuple[str, ...]:
        return ()

    def _predict(self, block: Block) -> Floats:
        return self._record.solution.predict(block)

    @property
    @abstractmethod
    def _fitted_and_residuals(self) -> Floats: ...

    @fact
    def _risk(self) -> Risk:
        return self._measure_risk()

    @abstractmethod
    def _measure_risk(self) -> Risk: ...

    @property
    @abstractmethod
    def _likelihood(self) -> Likelihood: ...

    @abstractmethod
    def _method_name(self) -> str: ...

    @abstractmethod
    def _summary(self) -> Report:
        """The method's own part of the summary."""


def missing_attribute(result: Any, name: str) -> str:
    """Why a result does not offer this name."""
    for owners, names in _OFFERED_BY.items():
        if name in names.split():
            return f"This {result.model.method!r} fit has no {name}, which belongs to {owners}."
    if name == "fit":
        return "fit() has already fitted this model. Remove the trailing .fit()."
    public = (each for each in dir(result) if not each.startswith("_"))
    return f"A result has no attribute {name!r}.{our_name(name, public)}"
