"""Several results side by side, such as those of a formula with several outputs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg import saved
from formulareg.design.prediction import Predictor
from formulareg.errors import did_you_mean
from formulareg.report.document import Report, Reports, Summarised
from formulareg.results import predicting
from formulareg.results.base import Result

_SHARED = ("model", "nobs", "n_dropped", "aliased", "cov_type")  # The same for every output.
_IN_COLUMNS = ("conf_int", "influence", "history", "path")  # Other tables are stacked.


class ByOutput(dict[str, Any]):
    """An object for each output, such as its bootstrap. It has their attributes, joined.

    Series become DataFrames with a column for each, scalars become Series, and tables are stacked.
    """

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = {key: getattr(each, name) for key, each in self.items()}
        if not all(map(callable, found.values())):
            return _joined(name, found)
        return lambda *args, **kwargs: _joined(
            name, {key: method(*args, **kwargs) for key, method in found.items()}
        )


class Several(Summarised):
    """It has whatever each of its results has, joined as in `ByOutput`."""

    _results: ByOutput

    def __init__(self, results: Mapping[str, Result[Any]]) -> None:
        self.__dict__["_results"] = ByOutput(results)

    __setattr__ = Result.__setattr__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._results.__getattr__(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(singles(self)[0])})

    def __getitem__(self, key: str) -> Result[Any]:
        if key not in self._results:
            raise KeyError(f"No output is named {key!r}.{did_you_mean(key, self._results)}")
        return self._results[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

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
        scale: str = "response",
    ) -> Any:
        """A column for each output. With an interval, its fit, lower and upper under its name."""
        labels = pd.Index(self.responses)
        if interval:
            labels = pd.MultiIndex.from_product([self.responses, ["fit", "lower", "upper"]])
        predictor = self.on_scale(scale).predictor(interval, alpha, weights, unseen)
        return predicting.predict(predictor, new, labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON for formulareg.load. A failure leaves an old file whole."""
        saved.save([each.completed() for each in self._results.values()], path)

    def predictor(self, *settings: Any) -> Predictor:
        """Encodes the new rows once for all the outputs."""
        each = [result.predictor(*settings) for result in self._results.values()]
        measures = [predictor.measure for predictor in each]
        return replace(
            each[0],
            measure=lambda block, weights: np.vstack([m(block, weights) for m in measures]),
            width=len(each) * each[0].width,
        )


def singles(result: Result[Any] | Several) -> list[Result[Any]]:
    """Each output's own result."""
    return [result[name] for name in result] if isinstance(result, Several) else [result]


def several(results: Sequence[Result[Any]]) -> Any:
    """The one result, or all of them under their responses."""
    return results[0] if len(results) == 1 else Several({r.response: r for r in results})


def _joined(name: str, values: dict[str, Any]) -> Any:
    first = next(iter(values.values()))
    if name in _SHARED:
        return first
    if isinstance(first, Result):
        return Several(values)
    if isinstance(first, pd.Series | pd.DataFrame):
        if isinstance(first, pd.Series) or name in _IN_COLUMNS:
            return pd.concat(values, axis=1)
        return pd.concat(values, names=["output"])
    return pd.Series(values) if np.isscalar(first) else ByOutput(values)
