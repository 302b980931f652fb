"""From the records of a fit to a file, and back."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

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


def save(records: Sequence[Record[Any]], path: str | os.PathLike[str]) -> None:
    """Save the records of one fit: one for each of its outputs, or of some of them."""
    record, encoder = records[0], Encoder()
    names = record.schema.names
    variables = [*record.schema.variables.values(), *operands(record.schema.timeline).values()]
    # A file that could not be loaded again must not replace one that can.
    scope.bind((each.expression for each in variables), scope.Restricted(names), ())
    constants = {name: value for name, value in names.items() if _is_savable(value)}
    settings = {
        name: _without_values(value) if name in _BY_ROW else value
        for name, value in record.model.arguments().items()
        if name not in ("env", "progress")
    }
    counts = record.level_counts() if record.data else record.facts.get("level_counts")
    try:
        model = {
            "settings": {name: encoder.encode(value) for name, value in settings.items()},
            "needs": sorted(set(names) - set(constants)),
            "schema": encoder.encode(replace(record.schema, names=constants)),
            "row_counts": encoder.encode(record.tally),
            "level_counts": encoder.encode(counts),
            "search": encoder.encode(record.search and _savable_search(record.search)),
            "outputs": [_output(each, encoder) for each in records],
            "shared": encoder.shared,
        }
    except Unsavable as error:
        raise DataError(
            f"Cannot save this model, because a level is {error}. Convert that column to text."
        ) from None
    files.write(path, model)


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
) -> list[Record[Any]]:
    """`model_of` makes the recipe from its keywords."""
    version, saved = files.read(path)
    try:
        saved = format1.upgraded(saved) if version == 1 else saved
        return _records(saved, env, model_of, version)
    except FormularegError:
        raise
    except (AttributeError, LookupError, RecursionError, SyntaxError, TypeError, ValueError) as bad:
        raise DataError(
            f"{str(path)!r} is damaged, or comes from a newer formulareg ({bad!r}). "
            "Upgrade formulareg, or save the model again."
        ) from bad


def _records(
    saved: dict[str, Any],
    env: Mapping[str, Any],
    model_of: Callable[..., Recipe[Any]],
    version: int,
) -> list[Record[Any]]:
    if absent := [name for name in saved["needs"] if name not in env]:
        raise DataError(
            f"This model's formula uses {listing(absent)}, which a file cannot hold. "
            f"In Python, pass it: load(path, env={{{absent[0]!r}: {absent[0]}}})."
        )
    decode = Decoder(saved["shared"]).decode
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
    return records


def _respaced(variable: Variable) -> Variable:
    """With the text of each call as this Python spaces and quotes it."""
    columns, learned = variable.expression.columns, {}
    for text, value in variable.learned.items():
        syntax = Expression(text, columns).syntax
        learned[syntax.texts[syntax.tree]] = value
    return replace(variable, learned=learned)
