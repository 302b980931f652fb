"""What results are called in titles and legends."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from formulareg.errors import DataError

if TYPE_CHECKING:
    from formulareg.results.base import Result


def heading(result: Result) -> str:
    output = f" (output {result.response})" if len(result._record.schema.responses) > 1 else ""
    return f"{method(result)}: {result.model.formula}{output}"


def method(result: Result) -> str:
    """The method, with its main setting and any other that is not the default."""
    model, name = result.model, result._method_name()
    defaults = vars(type(model.options)())
    settings = {k: v for k, v in vars(model.options).items() if v != defaults[k] and k != "q"}
    settings |= {k: getattr(result, k) for k in ("k", "penalty") if k in defaults}
    shown = (
        f"{k} = {v:.3g}" if isinstance(v, float) else f"{k} = {v}" for k, v in settings.items()
    )
    return ", ".join([name, *shown, *["weighted"] * (model.weights is not None and name != "WLS")])


def named(results: Any) -> list[tuple[str, Result]]:
    """Each result with the caller's name for it, or else with what sets it apart."""
    given = results.values() if isinstance(results, Mapping) else results
    listed = list(given) if isinstance(given, Iterable) else []
    if not listed or not all(hasattr(each, "_record") for each in listed):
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
