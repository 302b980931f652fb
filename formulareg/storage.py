"""The saved-model file: plain data to versioned JSON and back. Reading it runs no code."""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import json
import math
import os
import secrets
import shutil
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from formulareg.errors import DataError
from formulareg.numerics.arrays import sparse

FORMAT, VERSION = "formulareg-model", 1
_DTYPES = frozenset(
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()
)

# Values that a level or a constant may be: their type, and how to take them apart and rebuild.
_VALUES: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "range": (range, lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    "dict": (dict, lambda d: [list(d), list(d.values())], lambda p: dict(zip(*p, strict=True))),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "timestamp": (
        pd.Timestamp,
        lambda t: [t.isoformat(), t.tz and str(t.tz)],
        lambda p: pd.Timestamp(p[0]).tz_convert(p[1]) if p[1] else pd.Timestamp(p[0]),
    ),
    "timedelta": (pd.Timedelta, pd.Timedelta.isoformat, pd.Timedelta),
    "period": (pd.Period, lambda p: [str(p), p.freqstr], lambda parts: pd.Period(*parts)),
    "interval": (pd.Interval, lambda i: [i.left, i.right, i.closed], lambda p: pd.Interval(*p)),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
}


class Unsavable(TypeError):
    """A value that the format has no form for."""


class Encoder:
    """Turns values into JSON data. Records and arrays go into `objects`, once each."""

    def __init__(self, records: Mapping[str, type]) -> None:
        self.names = {cls: name for name, cls in records.items()}
        self.objects: list[dict[str, Any]] = []
        self.places: dict[int, tuple[int, Any]] = {}  # Holding a value keeps its id its own.

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"$": "float", "value": str(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        for tag, (kind, parts, _) in _VALUES.items():
            if isinstance(value, kind):
                return {"$": tag, "value": self.encode(parts(value))}
        if id(value) not in self.places:
            self.objects.append(self._object(value))
            self.places[id(value)] = len(self.objects) - 1, value
        return {"$": "object", "at": self.places[id(value)][0]}

    def _object(self, value: Any) -> dict[str, Any]:
        if type(value) in self.names:
            saved = (f.name for f in dataclasses.fields(value) if f.metadata.get("saved", True))
            return {
                "$": self.names[type(value)],
                **{n: self.encode(getattr(value, n)) for n in saved},
            }
        if isinstance(value, np.ndarray) and value.dtype.name in _DTYPES:
            # The order in memory is kept because it decides the order of BLAS's sums.
            order = "F" if value.ndim > 1 and value.strides[0] < value.strides[-1] else "C"
            flat = value.ravel(order)  # type: ignore[arg-type]
            numbers = flat.tolist()
            for place in (~np.isfinite(flat)).nonzero()[0]:
                numbers[place] = str(numbers[place])
            about = {"dtype": value.dtype.name, "shape": list(value.shape), "order": order}
            return {"$": "array", **about, "values": numbers}
        if getattr(value, "format", None) in ("csr", "csc"):
            parts = self.encode([value.data, value.indices, value.indptr])
            return {"$": value.format, "shape": [int(size) for size in value.shape], "parts": parts}
        raise Unsavable(f"a value of type {type(value).__name__}")


class Decoder:
    def __init__(self, records: Mapping[str, type], objects: list[dict[str, Any]]) -> None:
        self.records = records
        self.objects: list[Any] = []
        for data in objects:  # Each refers only to those before it.
            self.objects.append(self._object(data["$"], data))

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.decode(item) for item in data]
        if not isinstance(data, dict):
            return data
        tag = data["$"]
        if tag == "float":
            return float(data["value"])
        if tag == "object":
            return self.objects[data["at"]]
        return _VALUES[tag][2](self.decode(data["value"]))

    def _object(self, tag: str, data: dict[str, Any]) -> Any:
        if tag == "array" and data["dtype"] in _DTYPES:
            return np.array(data["values"], data["dtype"]).reshape(
                data["shape"], order=data["order"]
            )
        if tag in ("csr", "csc"):
            build = sparse().csr_array if tag == "csr" else sparse().csc_array
            matrix = build(tuple(self.decode(data["parts"])), shape=tuple(data["shape"]))
            matrix.check_format()
            return matrix
        fields = {name: self.decode(each) for name, each in data.items() if name != "$"}
        return self.records[tag](**fields)


def _text(model: Any) -> str:
    return json.dumps(model, sort_keys=True, separators=(",", ":"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def write(path: str | os.PathLike[str], model: dict[str, Any]) -> None:
    """Write beside the target and then rename, so that the old file is whole until the new is."""
    target, body = Path(path).expanduser().resolve(), _text(model)
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise DataError(
            f"Cannot save to {str(path)!r}. Give a file's path in a folder that exists."
        )
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    head = json.dumps({"format": FORMAT, "version": VERSION, "sha256": _digest(body)})
    try:
        with draft.open("x", encoding="ascii") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.writelines([head[:-1], ',\n"model": ', body, "}\n"])
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The model's JSON data, once the file is known to be ours, whole and not too new."""
    name = repr(str(path))
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise DataError(f"Cannot open {name}: {error.strerror}. Check the path.") from error
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        if FORMAT.encode() in content[:100]:
            raise DataError(f"{name} is truncated or damaged. Save the model again.") from None
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{name} is not a saved formulareg model. Make one with result.save().")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise DataError(
            f"{name} has format version {version}, which is newer than this formulareg reads "
            f"({VERSION}). Upgrade formulareg."
        )
    if version != VERSION or document.get("sha256") != _digest(_text(document.get("model"))):
        raise DataError(f"{name} was edited or damaged, so it is refused. Save the model again.")
    return document["model"]
