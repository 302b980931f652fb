"""What every result offers."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NoReturn, Self, cast, get_args

import numpy as np
import pandas as pd

from formulareg import plotting, saved
from formulareg.design.prediction import Measure, Predictor
from formulareg.errors import DataError, check_choice, our_name
from formulareg.inference.conformal import Calibration
from formulareg.inference.risk import Likelihood, Risk
from formulareg.inference.uncertainty import Uncertainty
from formulareg.numerics.arrays import Floats
from formulareg.numerics.rows import Rows
from formulareg.plotting.diagnostics import Diagnosis
from formulareg.recipe import Column, Recipe
from formulareg.record import UNSAVED_VALUES, Record, Solved
from formulareg.report.document import Report, Summarised
from formulareg.report.numbers import counted
from formulareg.results import augmenting, intervals, original, predicting
from formulareg.results.figures import Figure, fact, figure

Interval = Literal["confidence", "prediction"]
Scale = Literal["response", "link", "original"]
ScoredScale = Literal["response", "original"]
TITLE_LENGTH = 400  # A formula of a thousand terms would push the table off the screen.


class Result(Summarised, Generic[Solved]):
    """A fitted model with one output. It never changes."""

    record: Record[Solved]
    _called: ClassVar[str]  # The methods that have a class's names, for a message.
    _predicts_by_formula: ClassVar[bool] = False  # Or else its prediction interval is conformal.

    def __init__(self, record: Record[Solved]) -> None:
        self.__dict__["record"] = record

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"A result never changes, so {name} cannot be set. Fit again.")

    if not TYPE_CHECKING:  # Type checkers would take this to mean that any name exists.

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(name if name.startswith("_") else self._lacking(name))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.record,)

    def __getitem__(self, response: object) -> Self:
        """This result, under the name of its response, as with several outputs."""
        if response != self.response:
            raise KeyError(f"The response is {self.response!r}, not {response!r}.")
        return self

    @property
    def model(self) -> Recipe[Self]:
        """The recipe, which can be fitted to other data."""
        return self.record.model

    @property
    def response(self) -> str:
        return self.record.response

    @figure("Rows")
    def nobs(self) -> int:
        """The rows used, each counted as many times as its frequency."""
        return self.record.tally.nobs

    @figure("Rows dropped")
    def n_dropped(self) -> int:
        """The rows left out for a missing value."""
        return self.record.tally.dropped

    @property
    def fittedvalues(self) -> pd.Series:
        return self._by_row(self._fitted_and_residuals[0])

    @property
    def resid(self) -> pd.Series:
        """The response less the fitted values, unweighted."""
        return self._by_row(self._fitted_and_residuals[1])

    @figure("R²", row=1)
    def rsquared(self) -> float:
        """1 - MSE / the MSE of the best constant."""
        return self._risk.rsquared

    @figure("MSE")
    def mse(self) -> float:
        """Σwr² / Σw."""
        return self._risk.mse

    @figure("RMSE")
    def rmse(self) -> float:
        """√mse."""
        return float(np.sqrt(self.mse))

    @figure("MAE")
    def mae(self) -> float:
        """Σw|r| / Σw."""
        return self._risk.mae

    @figure("Log-likelihood", 2, row=5)
    def llf(self) -> float:
        """The log-likelihood at `sigma2_mle`, under the distribution that the summary names."""
        return self._likelihood.log

    @figure("σ² (MLE)", row=4)
    def sigma2_mle(self) -> float:
        """The maximum-likelihood variance of the noise."""
        return self._likelihood.variance

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of this fit should know, as the summary prints it."""
        record = self.record
        constant = ("The response is constant, so R² is undefined.",) * bool(
            np.isnan(self.rsquared)
        )
        return (*record.notes, *record.solution.notes, *constant, *self._notes())

    def glance(self) -> pd.Series:
        """The scalar figures, under their attribute names."""
        names = [name for name, each in self.figures().items() if each.label]
        return pd.Series([getattr(self, name) for name in names], names, dtype=float)

    def summary(self) -> Report:
        """The fit on a page. Print it, or call .to_markdown(), .to_latex() or .to_html()."""
        record, formula = self.record, " ".join(self.model.formula.split())
        formula = formula if len(formula) <= TITLE_LENGTH else formula[:TITLE_LENGTH] + " ..."
        output = f" (output {self.response})" if len(record.schema.responses) > 1 else ""
        dropped = f"{self.n_dropped:,}" if self.n_dropped else "none"
        repeats = (
            f" ({record.tally.size:,} before repeats)" if self.nobs != record.tally.size else ""
        )
        about = [f"{counted(self.nobs, 'row')}{repeats}, {dropped} dropped"]
        if (weights := self.model.fit_weights) is not None:
            named = isinstance(weights, str) and weights != UNSAVED_VALUES
            about.append(f"weighted by {weights}" if named else "weighted")
        body, title = self._summary(), f"{self.title}: {formula}{output}"
        return replace(body, title=title, about=[*about, *body.about], notes=self.notes)

    def predict(
        self,
        new: Any = None,
        interval: Interval | None = None,
        alpha: float = 0.05,
        weights: Column | None = None,
        unseen: Literal["raise", "average", "nan"] = "raise",
        scale: Scale = "response",
    ) -> Any:
        """One prediction for each row of `new`, on its index, NaN where an input is missing.

        Without `new`, the fitted values, for the rows that the fit used.
        With interval="confidence" or "prediction", a DataFrame of fit, lower and upper.
        A weighted fit's prediction interval needs the new rows' `weights`.
        A level that the fit never saw is an error. unseen="average" gives the prediction averaged
        over the training shares of the levels, and unseen="nan" gives NaN.
        scale="link" gives the linear predictor in place of the mean. scale="original" undoes a
        logarithm or square root on the left side, and corrects a mean by Duan's smearing.
        """
        if new is None and (interval, scale) == (None, "response"):
            return self.fittedvalues
        predictor = self.on_scale(scale).predictor(interval, alpha, weights, unseen)
        labels = pd.Index(["fit", "lower", "upper"]) if interval else None
        if new is None:
            return predicting.predict_tables(predictor, self.record.training.tables(), labels)
        return predicting.predict(predictor, new, labels)

    def augment(self, data: Any, unseen: Literal["raise", "average", "nan"] = "raise") -> Any:
        """The table, of the same kind and with every row, with the columns `fit` and `resid`.

        A file gives a DataFrame. Data that lack the response get `fit` alone.
        """
        responses = self.record.schema.with_responses([self.response]).only_responses
        predictor = self.predictor(None, 0.05, None, unseen)
        return augmenting.augment(data, predictor, responses, responses.observed, ())

    def evaluate(
        self, test: Any, unseen: str = "raise", scale: ScoredScale = "response"
    ) -> pd.Series:
        """nobs, mse, mae, rsquared and rmse on other rows, with any of the fit's weight columns.

        A family adds the mean deviance, and a binomial log_loss, auc and accuracy.
        scale="original" scores y where the left side is log(y) or the like, as in `predict`.
        """
        check_choice("scale", scale, get_args(ScoredScale))
        return predicting.evaluate(self.on_scale(scale).record, test, unseen)

    def plot(self, axes: Any = None) -> Any:
        """The four residual plots, on a new figure or on four axes of yours. Returns the figure."""
        return plotting.residuals(self, self._diagnose, axes)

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
        return plotting.fit(self._drawn(at, x, by, interval), x, by, at, interval, alpha, ax)

    def plot_surface(
        self,
        x: str | None = None,
        y: str | None = None,
        at: Mapping[str, Any] | None = None,
        ax: Any = None,
    ) -> Any:
        """The fitted surface over two columns, with the data."""
        return plotting.surface(self._drawn(at, x, y), x, y, at, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON for formulareg.load. A failure leaves an old file whole."""
        saved.save(saved.Fit(self.model, [self.completed()]), path)

    # For the rest of the package.

    @property
    @abstractmethod
    def title(self) -> str:
        """The method's name in a heading."""

    @property
    def uncertainty(self) -> Uncertainty | None:
        return None

    @property
    def caveats(self) -> list[str]:
        """The notes that a table of several results must not leave out."""
        return []

    @classmethod
    @cache
    def figures(cls) -> dict[str, Figure[Any]]:
        names = dict.fromkeys(name for each in cls.__mro__[::-1] for name in vars(each))
        return {name: each for name in names if isinstance(each := getattr(cls, name, 0), Figure)}

    def checked(self) -> Self:
        """With any robust errors computed now, so that their faults show at the call."""
        if self.model.cov_type not in (None, "nonrobust"):
            _ = self.uncertainty
        return self

    def completed(self) -> Record[Solved]:
        """The record, with all that a saved model needs from the rows."""
        for name, each in self.figures().items():
            if each.saved and self.record.data is not None:
                getattr(self, name)
        return self.record

    @classmethod
    def tests_against(cls, smaller: Result[Any]) -> bool:
        """Whether `nested_tests` takes this result before one of this class."""
        return smaller.nested_tests.__qualname__ == cls.nested_tests.__qualname__

    @classmethod
    def nested_tests(cls, results: Sequence[Any]) -> pd.DataFrame:
        """What `formulareg.anova` gives for results of this class."""
        raise DataError(f"anova() cannot test {results[0].title} fits. Use compare().")

    def on_scale(self, scale: str) -> Self:
        """What predicts on this scale. It serves for nothing else."""
        check_choice("scale", scale, get_args(Scale))
        if scale != "original":
            return self
        return type(self)(original.on_original_scale(self.record, self._if_held("_smearing")))

    def predictor(self, interval: str | None, alpha: float, weights: Any, unseen: str) -> Predictor:
        check_choice("interval", interval, (None, *get_args(Interval)))
        schema, solution = self.record.schema.for_prediction, self.record.solution
        counts = self.record.level_counts(unseen)
        if interval is None:
            measure = lambda rows, _: predicting.prediction(solution, rows)  # noqa: E731
            return Predictor(schema, measure, 1, unseen, None, solution.block_rows, counts)
        if isinstance(solution, original.Undone):
            fitted = type(self)(replace(self.record, solution=cast(Solved, solution.inner)))
            inner = fitted.predictor(interval, alpha, weights, unseen)
            band = original.mapped_back(solution, inner.measure, interval == "confidence")
            return replace(inner, measure=band)
        if interval == "prediction" and not self._predicts_by_formula:
            band = intervals.conformal(self.record, lambda: self._if_held("_calibration"), alpha)
            weights = intervals.new_weights(self.record, weights)
            return Predictor(schema, band, 3, unseen, weights, solution.block_rows, counts)
        band, weights = self._interval(interval, alpha, weights)
        return Predictor(schema, band, 3, unseen, weights, None, counts)

    def _interval(self, interval: str, alpha: float, weights: Any) -> tuple[Measure, Any]:
        """The measure that gives fit, lower and upper, and the weights that it needs."""
        raise DataError(
            f"method={self.model.method!r} has no {interval} interval, which needs standard "
            "errors. For a range that holds new rows, pass interval='prediction'."
        )

    @property
    def _refit_model(self) -> Recipe[Any]:
        """What is fitted to resamples and folds: the model, with what it tuned fixed."""
        return self.model

    @fact
    def _calibration(self) -> Calibration | None:
        if self._predicts_by_formula:
            return None
        return intervals.calibration(self.record, self._refit_model)

    @fact
    def _smearing(self) -> Floats | None:
        record = self.record
        return original.smearing(record.schema, record.output, record.solution, record.rows)

    def _if_held(self, name: str) -> Any:
        """A fact, or None for an older file that lacks it."""
        return getattr(self, name) if self.record.data else self.record.facts.get(name)

    @property
    def _solution(self) -> Solved:
        return self.record.solution

    def _by_row(self, values: Floats) -> pd.Series:
        return pd.Series(values, index=self.record.training.rows.index.view(), copy=True)

    def _shown(self, names: str) -> list[str]:
        """These figures after their labels, for a line of the summary."""
        figures = self.figures()
        shown = {
            name: f"{figures[name].label} {figures[name].shown(self)}" for name in names.split()
        }
        if "llf" in shown:
            shown["llf"] += f" ({self._likelihood.distribution})"
        return list(shown.values())

    def _lacking(self, name: str) -> str:
        if name == "fit":
            return "fit() has already fitted this model. Remove the trailing .fit()."
        if owners := " and ".join(dict.fromkeys(_owners(Result, name))):
            if hasattr(type(self), name):
                return f"This fit has no {name}, which needs k='cv' or penalty='cv'."
            return f"This {self.model.method!r} fit has no {name}, which belongs to {owners}."
        public = (each for each in dir(self) if not each.startswith("_"))
        return f"A result has no attribute {name!r}.{our_name(name, public)}"

    def _drawn(self, at: Any, *names: Any) -> Result[Any]:
        """What a plot shows, given the arguments that name its inputs."""
        return self

    def _notes(self) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def _diagnose(self, rows: Rows) -> Diagnosis:
        """The residuals to plot, for these of the training rows."""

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
    def _summary(self) -> Report:
        """The method's own part of the summary."""


def _owners(cls: Any, name: str) -> list[str]:
    if name in vars(cls) and "_called" in vars(cls):
        return [cls._called]
    return [owner for each in cls.__subclasses__() for owner in _owners(each, name)]
