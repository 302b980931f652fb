"""Values and records to JSON data and back. Reading them runs no code."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from formulareg.numerics.arrays import sparse
from formulareg.saved.records import CODES, RECORDS

_KINDS = {cls: kind for kind, (cls, _) in RECORDS.items()}
_DTYPES = frozenset(
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()
)


def _zone(time: pd.Timestamp) -> str | None:
    """A name that pandas reads on any machine. A zone without one is kept as its offset."""
    name = re.sub(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", r"dateutil/\1", str(time.tz))
    return None if time.tz is None or "(" in name else name


# Values that a level or a constant may be: their type, and how to take them apart and rebuild.
_VALUES: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, str, float),
    "list": (list, tuple, list),
    "set": (set, tuple, set),
    "range": (range, lambda r: (r.start, r.stop, r.step), lambda parts: range(*parts)),
    "dict": (dict, lambda d: tuple(d.items()), dict),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "timestamp": (
        pd.Timestamp,
        lambda t: (t.isoformat(), _zone(t)),
        lambda p: pd.Timestamp(p[0]).tz_convert(p[1]) if p[1] else pd.Timestamp(p[0]),
    ),
    "timedelta": (pd.Timedelta, pd.Timedelta.isoformat, pd.Timedelta),
    "period": (pd.Period, lambda p: (str(p), p.freqstr), lambda parts: pd.Period(*parts)),
    "interval": (pd.Interval, lambda i: (i.left, i.right, i.closed), lambda p: pd.Interval(*p)),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
}


class Unsavable(TypeError):
    """A value that the format has no form for."""


class Encoder:
    """Turns values into JSON data. A record or array that is met twice moves into `shared`."""

    def __init__(self) -> None:
        self.shared: list[dict[str, Any]] = []
        self.met: dict[int, tuple[dict[str, Any], object]] = {}  # A held value keeps its id.

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        if isinstance(value, tuple):
            return [self.encode(item) for item in value]
        for tag, (kind, parts, _) in _VALUES.items():
            if isinstance(value, kind):
                return {"$": tag, "value": self.encode(parts(value))}
        if id(value) not in self.met:
            self.met[id(value)] = self._object(value), value
        elif (data := self.met[id(value)][0])["$"] != "shared":
            self.shared.append(data.copy())
            data.clear()  # In place, so that its first use refers to it too.
            data.update({"$": "shared", "at": len(self.shared) - 1})
        return self.met[id(value)][0]

    def _object(self, value: Any) -> dict[str, Any]:
        if kind := _KINDS.get(type(value)):
            data: dict[str, Any] = {"$": kind}
            for key, field in RECORDS[kind][1].items():
                data[key] = self.encode(getattr(value, field))
                if codes := CODES.get((kind, key)):
                    data[key] = {meaning: code for code, meaning in codes.items()}[data[key]]
            return data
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
            parts = self.encode((value.data, value.indices, value.indptr))
            return {"$": value.format, "shape": [int(size) for size in value.shape], "parts": parts}
        raise Unsavable(f"a value of type {type(value).__name__}")


class Decoder:
    def __init__(self, shared: list[dict[str, Any]]) -> None:
        self.shared = shared
        self.built: dict[int, Any] = {}

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return tuple(map(self.decode, data))
        if not isinstance(data, dict):
            return data
        kind = data["$"]
        if kind in _VALUES:
            return _VALUES[kind][2](self.decode(data["value"]))
        if kind == "shared":
            if data["at"] not in self.built:
                self.built[data["at"]] = self.decode(self.shared[data["at"]])
            return self.built[data["at"]]
        if kind == "array" and data["dtype"] in _DTYPES:
            flat = np.array(data["values"], data["dtype"])
            return flat.reshape(data["shape"], order=data["order"])
        if kind in ("csr", "csc"):
            build = sparse().csr_array if kind == "csr" else sparse().csc_array
            matrix = build(self.decode(data["parts"]), shape=tuple(data["shape"]))
            matrix.check_format()
            return matrix
        cls, fields = RECORDS[kind]
        given = {
            fields[key]: CODES[kind, key][each] if (kind, key) in CODES else self.decode(each)
            for key, each in data.items()
            if key != "$"
        }
        return cls(**given)
