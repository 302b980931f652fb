"""Several results side by side: those of several outputs, quantiles or groups."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg import plotting, saved
from formulareg.design.prediction import Predictor
from formulareg.errors import DataError, FormularegError, did_you_mean, listing
from formulareg.recipe import Recipe
from formulareg.report.document import Report, Reports, Summarised
from formulareg.results import augmenting, predicting
from formulareg.results.base import Result

OUTPUT, QUANTILE = "output", "q"
MOST_FIGURES = 20  # Beyond this many open at once, matplotlib warns.
_IN_COLUMNS = ("conf_int", "influence", "history", "path")  # Other tables are stacked.


class Each(dict[Any, Any]):
    """An object for each result, such as its bootstrap. It has their attributes, joined.

    Series become DataFrames with a column for each, scalars become Series, and tables are stacked.
    """

    def __init__(self, values: Mapping[Any, Any], index: pd.Index) -> None:
        super().__init__(values)
        self._index = index  # It also has the keys of any groups that could not be fitted.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = {key: getattr(each, name) for key, each in self.items()}
        if not all(map(callable, found.values())):
            return joined(name, found, self._index)

        def called(*args: Any, **kwargs: Any) -> Any:
            values: dict[Any, Any] = {}
            for key, method in found.items():
                try:
                    values[key] = method(*args, **kwargs)
                except FormularegError as error:
                    if values:  # Others had an answer, so the fault lies with this one.
                        error.args = (f"In {key!r}: {error}",)
                    raise
            return joined(name, values, self._index)

        return called


def joined(name: str, values: dict[Any, Any], index: pd.Index) -> Any:
    first = next(iter(values.values()))
    if np.isscalar(first):
        return pd.Series(list(values.values()), labelled(values, index.names)).reindex(index)
    if not isinstance(first, pd.Series | pd.DataFrame):
        return Each(values, index)
    if isinstance(first, pd.DataFrame):
        axis = int(name in _IN_COLUMNS)
        blank = pd.DataFrame(np.nan, first.index if axis else first.index[:0], first.columns)
        values = {key: values.get(key, blank) for key in index} if axis else values
        return pd.concat(values, axis=axis, names=list(index.names), sort=False)
    table = pd.concat(values.values(), axis=1, sort=False)
    table = table.set_axis(labelled(values, index.names), axis=1).reindex(columns=index)
    return table.T if name == "glance" else table


def labelled(keys: Any, names: Sequence[Any]) -> pd.Index:
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(list(keys), names=names)
    return pd.Index(list(keys), name=names[0], tupleize_cols=False)


class Several(Summarised):
    """It has whatever each of its results has, joined as in `Each`."""

    _results: Mapping[Any, Any]
    _kind: str  # What tells the results apart.
    _shared: tuple[str, ...] = ("nobs", "n_dropped", "aliased", "cov_type")  # The same for all.

    def __init__(self, results: Mapping[Any, Any], kind: str) -> None:
        vars(self).update(_results=results, _kind=kind)

    __setattr__ = Result.__setattr__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.first, name)
        if name in self._shared:
            return found
        if name.startswith("plot") and len(self) > MOST_FIGURES:
            raise DataError(
                f"{name}() would draw {len(self):,} figures, and the limit is {MOST_FIGURES}. "
                f"Choose one, as in result[{next(iter(self))!r}].{name}()."
            )
        return getattr(Each(self.leaves(), self.labels), name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.first)})

    def __getitem__(self, key: Any) -> Any:
        if self._kind == QUANTILE and isinstance(key, float):  # So that 0.1 * 3 finds 0.3.
            key = next((q for q in self if abs(q - key) < 1e-12), key)
        if key not in self:
            advice = did_you_mean(key, self) if isinstance(key, str) else ""
            advice = advice or f" There are {listing(self)}."
            raise KeyError(f"No {self._kind} is named {key!r}.{advice}")
        return self._results[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __contains__(self, key: object) -> bool:
        return key in self._results

    @property
    def model(self) -> Recipe[Any]:
        """The recipe, which can be fitted to other data."""
        model = self.first.model
        if self._kind != QUANTILE:
            return model
        return model.with_fields(options=replace(model.options, q=tuple(self)))  # type: ignore[type-var]

    @property
    def responses(self) -> list[str]:
        return list(self.first.record.schema.responses)

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes of every result. Those of only some carry its name."""
        everywhere = set.intersection(*(set(each.notes) for each in self._results.values()))
        labelled = (
            note if note in everywhere else f"{name}: {note}"
            for name, result in self._results.items()
            for note in result.notes
        )
        return tuple(dict.fromkeys(labelled))

    def summary(self) -> Report:
        """Each result's summary in turn."""
        return Reports(parts=[result.summary() for result in self._results.values()])

    def predict(
        self,
        new: Any = None,
        interval: str | None = None,
        alpha: float = 0.05,
        weights: Any = None,
        unseen: str = "raise",
        scale: str = "response",
    ) -> Any:
        """A column for each output or quantile, or its fit, lower and upper under its name."""
        if new is None and (interval, scale) == (None, "response"):
            return self.fittedvalues
        keys, bounds = self.predicted, pd.Index(["fit", "lower", "upper"])
        columns = pd.Index(keys) if keys else None
        if interval:
            columns = pd.MultiIndex.from_product([keys, bounds]) if keys else bounds
        predictor = self.on_scale(scale).predictor(interval, alpha, weights, unseen)
        if new is None:
            return predicting.predict_tables(predictor, self.training_tables(), columns)
        return predicting.predict(predictor, new, columns)

    def augment(self, data: Any, unseen: str = "raise") -> Any:
        """The table with `fit` and `resid` added, or for each output `fit_y1` and so on."""
        predictor, suffixes = self.predictor(None, 0.05, None, unseen), self.predicted
        responses = self.first.record.schema.only_responses
        return augmenting.augment(data, predictor, responses, self.observed, suffixes)

    def with_cov(self, *arguments: Any, **keywords: Any) -> Several:
        """The same fits with other standard errors, as `fit` takes them."""
        return self.mapped(lambda result: result.with_cov(*arguments, **keywords))

    def plot_fit(
        self,
        x: str | None = None,
        by: str | None = None,
        at: Mapping[str, Any] | None = None,
        interval: str | None = "confidence",
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """Quantiles or groups on one axes, with a curve for each. Outputs have a figure each."""
        if self._kind == OUTPUT:
            return self.__getattr__("plot_fit")(x, by, at, interval, alpha, ax)
        if by is not None or len(self.responses) > 1:
            raise DataError(
                f"There is already a curve for each {self._kind}. For curves by another column, "
                f"or for several outputs, choose one, as in result[{next(iter(self))!r}]."
            )
        return self._plot_curves(x, at, interval, alpha, ax)

    def plot_coefficients(self, alpha: float = 0.05, ax: Any = None) -> Any:
        """A panel for each coefficient across the quantiles or groups, with its intervals.

        `ax` is an axes for each panel. Returns the figure. Outputs have a figure each.
        """
        if self._kind == OUTPUT:
            return self.__getattr__("plot_coefficients")(alpha, ax)
        if self.labels.nlevels > len(self.model.groups or [QUANTILE]):
            raise DataError(f"Choose one group to plot, as in result[{next(iter(self))!r}].")
        bounds = None if self.first.uncertainty is None else self.conf_int(alpha)
        across = self._kind == QUANTILE
        return plotting.coefficients_across(self.first, self.params, bounds, across, alpha, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON for formulareg.load. A failure leaves an old file whole."""
        saved.save(saved.Fit(self.model, [each.completed() for each in singles(self)]), path)

    # For the rest of the package.

    @property
    def first(self) -> Result[Any]:
        return singles(self[next(iter(self))])[0]

    @property
    def labels(self) -> pd.Index:
        """Of the columns of `params`."""
        return labelled(self, [self._kind])

    @property
    def predicted(self) -> Any:
        """The names of a row's predictions, unless it has just the one."""
        return list(self)

    def leaves(self) -> dict[Any, Result[Any]]:
        """Each single result, under its label."""
        return dict(self._results)

    def mapped(self, change: Callable[[Any], Any]) -> Several:
        return Several({key: change(each) for key, each in self._results.items()}, self._kind)

    def on_scale(self, scale: str) -> Several:
        return self if scale == "response" else self.mapped(lambda each: each.on_scale(scale))

    def predictor(self, *settings: Any) -> Predictor:
        """Encodes the new rows once for all the results."""
        each = [result.predictor(*settings) for result in self._results.values()]
        measures = [predictor.measure for predictor in each]
        return replace(
            each[0],
            measure=lambda block, weights: np.vstack([m(block, weights) for m in measures]),
            width=len(each) * each[0].width,
        )

    def training_tables(self) -> Iterator[Any]:
        return self.first.record.training.tables()

    @property
    def observed(self) -> augmenting.Observed:
        return self.first.record.schema.only_responses.observed

    def _plot_curves(self, *settings: Any) -> Any:
        return plotting.plot_fits({f"q = {q:g}": self[q] for q in self}, *settings)


def singles(result: Result[Any] | Several) -> list[Result[Any]]:
    """Each output's, quantile's or group's own result."""
    return list(result.leaves().values()) if isinstance(result, Several) else [result]


def named_singles(result: Result[Any] | Several) -> dict[str, Result[Any]]:
    """The same under names for a heading."""
    leaves = result.leaves() if isinstance(result, Several) else {result.response: result}
    return {spelled(key): each for key, each in leaves.items()}


def key_parts(key: object) -> tuple[object, ...]:
    return key if isinstance(key, tuple) else (key,)


def spelled(key: object) -> str:
    return ", ".join(map(str, key_parts(key)))


def several(model: Recipe[Any], results: Sequence[Result[Any]]) -> Any:
    """The one result of a model, or all of them under their quantiles or responses."""
    if model.quantiles:
        return Several(dict(zip(model.quantiles, results, strict=True)), QUANTILE)
    return results[0] if len(results) == 1 else Several({r.response: r for r in results}, OUTPUT)
