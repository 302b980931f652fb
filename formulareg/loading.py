"""From a saved file back to a result."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from formulareg import storage
from formulareg.errors import DataError, FormularegError, listing
from formulareg.fitting import Model
from formulareg.formula import scope
from formulareg.methods import METHODS
from formulareg.results.record import Record
from formulareg.results.saving import RECORDS
from formulareg.results.several import several


def load(path: str | os.PathLike[str], env: Mapping[str, Any] | None = None) -> Any:
    """Read a model that `result.save` wrote. `env` supplies your functions that it calls.

    Its formula may run only formulareg's vocabulary and what `env` holds.
    """
    saved = storage.read(path)
    try:
        return _result(saved, env or {})
    except FormularegError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise DataError(f"{str(path)!r} is damaged ({error!r}). Save the model again.") from error


def _result(saved: dict[str, Any], env: Mapping[str, Any]) -> Any:
    decode = storage.Decoder(RECORDS, saved["objects"]).decode
    settings = {name: decode(value) for name, value in saved["settings"].items()}
    schema, tally = decode(saved["schema"]), decode(saved["tally"])
    if absent := [name for name in saved["needs"] if name not in env]:
        raise DataError(
            f"This model's formula uses {listing(absent)}, which a file cannot hold. "
            f"In Python, pass it: load(path, env={{{absent[0]!r}: {absent[0]}}})."
        )
    names = scope.Restricted({name: env[name] for name in saved["needs"]} | schema.names)
    expressions = [variable.expression for variable in schema.variables.values()]
    schema = replace(schema, names=scope.bind(expressions, names, schema.columns))
    model = Model(saved["formula"], saved["method"], env=names, **settings)
    results = []
    for output in saved["outputs"]:
        solution, notes = decode(output["solution"]), tuple(output["notes"])
        facts = {name: decode(value) for name, value in output["facts"].items()}
        record = Record(model, schema, output["output"], solution, tally, notes, None, facts)
        results.append(METHODS[model.method].result(record))
    return several(results)
