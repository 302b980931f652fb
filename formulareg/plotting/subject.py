"""What a plot asks of a result, and what it calls it in titles and legends."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from formulareg.design.prediction import Predictor
from formulareg.errors import DataError
from formulareg.inference.uncertainty import Uncertainty
from formulareg.record import Record


class Subject(Protocol):
    @property
    def record(self) -> Record[Any]: ...
    @property
    def title(self) -> str: ...
    @property
    def uncertainty(self) -> Uncertainty | None: ...
    def predictor(
        self, interval: str | None, alpha: float, weights: Any, unseen: str
    ) -> Predictor: ...


def heading(result: Subject) -> str:
    record = result.record
    output = f" (output {record.response})" if len(record.schema.responses) > 1 else ""
    return f"{method(result)}: {record.model.formula}{output}"


def method(result: Subject) -> str:
    """The method, with its main setting and any other that is not the default."""
    model, name = result.record.model, result.title
    settings = {k: v for k, v in model.changed_options().items() if k != "q"}
    settings |= {k: getattr(result, k) for k in ("k", "penalty") if hasattr(model.options, k)}
    shown = (
        f"{k} = {v:.3g}" if isinstance(v, float) else f"{k} = {v}" for k, v in settings.items()
    )
    return ", ".join(
        [name, *shown, *["weighted"] * (model.fit_weights is not None and name != "WLS")]
    )


def named(results: Any) -> list[tuple[str, Subject]]:
    """Each result with the caller's name for it, or else with what sets it apart."""
    given = results.values() if isinstance(results, Mapping) else results
    listed = list(given) if isinstance(given, Iterable) else []
    if not listed or not all(isinstance(getattr(each, "record", None), Record) for each in listed):
        raise DataError(
            "Pass a list or a dict of results of fit(), each with one output. "
            "From a fit with several, take one by its name, as in result['y1']."
        )
    if isinstance(results, Mapping):
        return list(zip(map(str, results), listed, strict=True))
    methods, formulas = [method(each) for each in listed], [each.model.formula for each in listed]
    labels = formulas if len(set(methods)) == 1 else list(map(heading, listed))
    labels = methods if len(set(formulas)) == 1 else labels
    if len(set(labels)) < len(labels):
        labels = [f"({number}) {label}" for number, label in enumerate(labels, 1)]
    return list(zip(labels, listed, strict=True))
