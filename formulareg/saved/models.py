"""From the records of a fit to a file, and back."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulareg.design.groups import Groups
from formulareg.design.lags import operands
from formulareg.design.variables import Variable
from formulareg.errors import DataError, FormularegError, listing
from formulareg.formula import scope
from formulareg.formula.expression import Expression
from formulareg.recipe import WEIGHTS, Recipe
from formulareg.record import UNSAVED_VALUES, Record, Search
from formulareg.saved import files, format1, format1_columns
from formulareg.saved.records import FIGURES
from formulareg.saved.values import Decoder, Encoder, Unsavable

_BY_ROW = (*WEIGHTS, "cluster")  # Settings that may hold a value for each row.
_OF_GROUPS = ("formula", "by", "groups", "failed", "notes")


@dataclass(frozen=True, eq=False)
class Fit:
    model: Recipe[Any]
    records: Sequence[Record[Any]]  # One for each quantile, or for some or all of the outputs.


@dataclass(frozen=True, eq=False)
class ByGroup:
    """`fits` and `failed`, which has the reasons, are by the number of the group."""

    formula: str
    by: str | tuple[str, ...] | None
    groups: Groups
    fits: dict[int, Fit]
    failed: dict[int, str]
    notes: tuple[str, ...]


def save(fitted: Fit | ByGroup, path: str | os.PathLike[str]) -> None:
    encoder = Encoder()
    try:
        if isinstance(fitted, Fit):
            model = _fit(fitted, encoder)
        else:
            model = {name: encoder.encode(getattr(fitted, name)) for name in _OF_GROUPS}
            model["fits"] = [{"group": n} | _fit(each, encoder) for n, each in fitted.fits.items()]
    except Unsavable as error:
        raise DataError(
            f"Cannot save this model, because a level is {error}. Convert that column to text."
        ) from None
    files.write(path, model | {"shared": encoder.shared})


def _fit(fit: Fit, encoder: Encoder) -> dict[str, Any]:
    record = fit.records[0]
    names = record.schema.names
    variables = [*record.schema.variables.values(), *operands(record.schema.timeline).values()]
    # A file that could not be loaded again must not replace one that can.
    scope.bind((each.expression for each in variables), scope.Restricted(names), ())
    constants = {name: value for name, value in names.items() if _is_savable(value)}
    settings = {
        name: _without_values(value) if name in _BY_ROW else value
        for name, value in fit.model.arguments().items()
        if name not in ("env", "progress")
    }
    counts = record.level_counts() if record.data else record.facts.get("level_counts")
    return {
        "settings": {name: encoder.encode(value) for name, value in settings.items()},
        "needs": sorted(set(names) - set(constants)),
        "schema": encoder.encode(replace(record.schema, names=constants)),
        "row_counts": encoder.encode(record.tally),
        "level_counts": encoder.encode(counts),
        "search": encoder.encode(record.search and _savable_search(record.search)),
        "outputs": [_output(each, encoder) for each in fit.records],
    }


def _is_savable(value: object) -> bool:
    with suppress(Unsavable):
        Encoder().encode(value)
        return True
    return False


def _savable_search(search: Search) -> Search:
    """Only making the search again needs its functions, so `load` does not ask for them."""
    labels = {n: UNSAVED_VALUES for n in ("folds", "groups") if np.ndim(getattr(search, n))}
    constants = {name: value for name, value in search.names.items() if _is_savable(value)}
    return replace(search, names=constants, **labels)  # type: ignore[arg-type]


def _without_values(given: object) -> object:
    """A column's name stays. Values for each row leave only a mark: True."""
    if isinstance(given, tuple):
        return tuple(map(_without_values, given))
    return given if given is None or (isinstance(given, str) and given != UNSAVED_VALUES) else True


def _marked(saved: object) -> object:
    if isinstance(saved, tuple):
        return tuple(map(_marked, saved))
    return UNSAVED_VALUES if saved is True else saved


def _output(record: Record[Any], encoder: Encoder) -> dict[str, Any]:
    facts = {key: record.facts[name] for key, name in FIGURES.items() if name in record.facts}
    return {
        "position": record.output,
        "notes": list(record.notes),
        "solution": encoder.encode(record.solution),
        "figures": {key: encoder.encode(value) for key, value in facts.items()},
    }


def load(
    path: str | os.PathLike[str], env: Mapping[str, Any], model_of: Callable[..., Recipe[Any]]
) -> Fit | ByGroup:
    """`model_of` makes the recipe from its keywords."""
    version, saved = files.read(path)
    try:
        saved = format1.upgraded(saved) if version == 1 else saved
        decode = Decoder(saved["shared"]).decode
        if "fits" not in saved:
            return _loaded(saved, decode, env, model_of, version)
        fits = {fit["group"]: _loaded(fit, decode, env, model_of, version) for fit in saved["fits"]}
        return ByGroup(fits=fits, **{name: decode(saved[name]) for name in _OF_GROUPS})
    except FormularegError:
        raise
    except (AttributeError, LookupError, RecursionError, SyntaxError, TypeError, ValueError) as bad:
        raise DataError(
            f"{str(path)!r} is damaged, or comes from a newer formulareg ({bad!r}). "
            "Upgrade formulareg, or save the model again."
        ) from bad


def _loaded(
    saved: dict[str, Any],
    decode: Callable[[Any], Any],
    env: Mapping[str, Any],
    model_of: Callable[..., Recipe[Any]],
    version: int,
) -> Fit:
    if absent := [name for name in saved["needs"] if name not in env]:
        raise DataError(
            f"This model's formula uses {listing(absent)}, which a file cannot hold. "
            f"In Python, pass it: load(path, env={{{absent[0]!r}: {absent[0]}}})."
        )
    schema, tally = decode(saved["schema"]), decode(saved["row_counts"])
    schema = format1_columns.upgraded(schema) if version == 1 else schema
    names = scope.Restricted({name: env[name] for name in saved["needs"]} | schema.names)
    variables = {name: _respaced(each) for name, each in schema.variables.items()}
    if timeline := schema.timeline:
        lags = {n: replace(lag, operand=_respaced(lag.operand)) for n, lag in timeline.lags.items()}
        schema = replace(schema, timeline=replace(timeline, lags=lags))
    evaluated = [*variables.values(), *operands(schema.timeline).values()]
    bound = scope.bind((each.expression for each in evaluated), names, schema.columns)
    schema = replace(schema, variables=variables, names=bound)
    settings = {name: decode(value) for name, value in saved["settings"].items()}
    settings |= {name: _marked(settings[name]) for name in _BY_ROW if name in settings}
    model = model_of(env=names, **settings)
    if search := decode(saved.get("search")):
        search = replace(search, names=scope.capture(search.formula, dict(env)) | search.names)
    counts = decode(saved.get("level_counts"))
    records = []
    for output in saved["outputs"]:
        solution, notes = decode(output["solution"]), tuple(output["notes"])
        facts = {FIGURES[key]: decode(value) for key, value in output["figures"].items()}
        facts |= {"level_counts": counts} if counts else {}
        position = output["position"]
        records.append(Record(model, schema, position, solution, tally, notes, None, facts, search))
    return Fit(model, records)


def _respaced(variable: Variable) -> Variable:
    """With the text of each call as this Python spaces and quotes it."""
    columns, learned = variable.expression.columns, {}
    for text, value in variable.learned.items():
        syntax = Expression(text, columns).syntax
        learned[syntax.texts[syntax.tree]] = value
    return replace(variable, learned=learned)
