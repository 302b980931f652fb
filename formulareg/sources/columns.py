"""What a column holds, whatever its dtype, and its values as float64."""

from __future__ import annotations

import math
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from formulareg.errors import DataError
from formulareg.sources.advice import not_numbers

Kind = Literal["number", "bool", "time", "category", "text", "empty"]

_KIND_OF_DTYPE: dict[str, Kind] = {
    **dict.fromkeys("fiu", "number"),
    **dict.fromkeys("Mm", "time"),
    **dict.fromkeys("UST", "text"),
    "b": "bool",
}
_KIND_OF_OBJECTS: dict[str, Kind] = {
    **dict.fromkeys(["floating", "integer", "mixed-integer-float", "decimal"], "number"),
    **dict.fromkeys(["datetime", "datetime64", "date", "timedelta", "timedelta64"], "time"),
    "period": "time",
    "boolean": "bool",
    "string": "text",
    "empty": "empty",
}


def kind_of(values: Any) -> Kind:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if kind := _KIND_OF_DTYPE.get(dtype.kind):
        return kind
    if isinstance(dtype, pd.StringDtype):
        return "text"
    if dtype.kind == "c":
        raise DataError("Complex numbers cannot be fitted. Use their real part or magnitude.")
    if kind := _KIND_OF_OBJECTS.get(pd.api.types.infer_dtype(values, skipna=True)):
        return kind
    present = np.asarray(values, dtype=object)[~np.asarray(pd.isna(values))]
    if not len(present):
        return "empty"
    return "number" if all(isinstance(value, Real | Decimal) for value in present) else "text"


def as_numbers(values: Any, name: str) -> np.ndarray:
    """float64 with NaN where missing. Truth values are 0 and 1, and times are in days."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return np.asarray(getattr(values, "values", values), dtype=np.float64)
    series, kind = pd.Series(values, copy=False), kind_of(values)
    if kind == "category":
        numbers = as_numbers(series.cat.categories, name)
        return np.append(numbers, np.nan)[series.cat.codes.to_numpy()]
    if kind == "time":
        return _days(series)
    if kind == "text" and series.notna().any():
        raise not_numbers(name, series.dropna().unique())
    if kind in ("number", "bool") and dtype.kind != "O":
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    return series.to_numpy(dtype=object, na_value=np.nan).astype(np.float64)


def as_times(values: Any) -> pd.Series:
    """Dates or durations in pandas' own types. A period is its start; mixed zones become UTC."""
    series = pd.Series(values, copy=False)
    if series.dtype == object:
        series = series.infer_objects()
    if isinstance(series.dtype, pd.PeriodDtype):
        return series.dt.to_timestamp()
    if series.dtype == object:
        zoned = any(getattr(value, "tzinfo", None) for value in series)
        return pd.to_datetime(series, utc=zoned)
    return series


def _days(series: pd.Series) -> np.ndarray:
    """Durations in days, and dates in days since 1970-01-01 UTC."""
    series = as_times(series)
    if series.dtype.kind == "m":
        return series.to_numpy() / np.timedelta64(1, "D")
    moments = pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy()
    return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def has_gaps(numbers: np.ndarray) -> bool:
    """Whether any value may be NaN or infinite: a sum is the quickest way to tell."""
    # A dot product would wake BLAS's threads, which then spin while files are being read.
    return not math.isfinite(np.einsum("i->" if numbers.ndim == 1 else "ij->", numbers))
