"""The result of a formula with several outputs: each output's own result, side by side."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, wraps
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.prediction import Predictor
from formulareg.errors import did_you_mean
from formulareg.report.document import Report, Reports
from formulareg.results import predicting
from formulareg.results.base import Result, missing_attribute

_SHARED = ("model", "nobs", "n_dropped", "aliased", "cov_type")  # The same for every output.
_IN_COLUMNS = ("conf_int", "influence", "history", "path")  # Other tables are stacked.


class MultiResult:
    """Series become DataFrames with a column an output, and scalars become Series."""

    _results: dict[str, Result]

    def __init__(self, results: Sequence[Result]) -> None:
        self.__dict__["_results"] = {result.response: result for result in results}

    __setattr__ = Result.__setattr__

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name if name.startswith("_") else missing_attribute(self, name))

    def __reduce__(self) -> tuple[Any, ...]:
        return several, (list(self._results.values()),)

    def __getitem__(self, response: str) -> Result:
        if response not in self._results:
            raise KeyError(
                f"No output is named {response!r}.{did_you_mean(response, self._results)}"
            )
        return self._results[response]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()

    @property
    def responses(self) -> list[str]:
        return list(self._results)

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes of every output. Those of only some carry the output's name."""
        everywhere = set.intersection(*(set(each.notes) for each in self._results.values()))
        labelled = (
            note if note in everywhere else f"{name}: {note}"
            for name, result in self._results.items()
            for note in result.notes
        )
        return tuple(dict.fromkeys(labelled))

    def summary(self) -> Report:
        """Each output's summary in turn."""
        return Reports(parts=[result.summary() for result in self._results.values()])

    def predict(
        self,
        new: Any,
        interval: str | None = None,
        alpha: float = 0.05,
        weights: Any = None,
        unseen: str = "raise",
    ) -> Any:
        """A column for each output. With an interval, its fit, lower and upper under its name."""
        labels = pd.Index(self.responses)
        if interval:
            labels = pd.MultiIndex.from_product([self.responses, ["fit", "lower", "upper"]])
        return predicting.predict(self._predictor(interval, alpha, weights, unseen), new, labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON for formulareg.load. A failure leaves an old file whole."""
        from formulareg.saved import save

        save(list(self._results.values()), path)

    def _predictor(self, *settings: Any) -> Predictor:
        """Encodes the new rows once for all the outputs."""
        each = [result._predictor(*settings) for result in self._results.values()]
        measures = [predictor.measure for predictor in each]
        return replace(
            each[0],
            measure=lambda block, weights: np.vstack([m(block, weights) for m in measures]),
            width=len(each) * each[0].width,
        )


def singles(result: Result | MultiResult) -> list[Result]:
    """Each output's own result."""
    return [result[name] for name in result] if isinstance(result, MultiResult) else [result]


def several(results: Sequence[Result]) -> Any:
    """The one result, or a MultiResult that offers exactly what each of them does."""
    return results[0] if len(results) == 1 else _class_for(type(results[0]))(results)


@cache
def _class_for(single: type[Result]) -> type[MultiResult]:
    names = (name for name in dir(single) if name[0] != "_" and name not in dir(MultiResult))
    members = {name: _member(name, getattr(single, name)) for name in names if name != "response"}
    return type(f"Multi{single.__name__}", (MultiResult,), members)


def _member(name: str, original: Any) -> property | Callable[..., Any]:
    if not callable(original):
        return property(
            lambda self: _joined(name, {k: getattr(r, name) for k, r in self._results.items()}),
            doc=original.__doc__,
        )

    @wraps(original)
    def method(self: MultiResult, *args: Any, **kwargs: Any) -> Any:
        return _joined(name, {k: original(r, *args, **kwargs) for k, r in self._results.items()})

    return method


def _joined(name: str, values: dict[str, Any]) -> Any:
    first = next(iter(values.values()))
    if name in _SHARED:
        return first
    if isinstance(first, Result):
        return several(list(values.values()))
    if isinstance(first, pd.Series | pd.DataFrame):
        if isinstance(first, pd.Series) or name in _IN_COLUMNS:
            return pd.concat(values, axis=1)
        return pd.concat(values, names=["output"])
    return pd.Series(values) if np.isscalar(first) else ByOutput(values)


class ByOutput(dict[str, Any]):
    """An object for each output, such as its bootstrap. Their attributes join as a result's do."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = {output: getattr(each, name) for output, each in self.items()}
        if not all(map(callable, found.values())):
            return _joined(name, found)
        return lambda *args, **kwargs: _joined(
            name, {k: f(*args, **kwargs) for k, f in found.items()}
        )
