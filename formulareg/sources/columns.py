"""What a column holds, whatever its dtype, and its values as float64."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from formulareg.errors import DataError, listing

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
# A number as people type it: with separators, a currency, a bound or a per cent sign.
_NUMBER_LIKE = re.compile(r"\s*[(<>~$€£¥ ]*[-+−]?[$€£¥]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£) ]*")
_MEASURE_OR_DATE = re.compile(r"\s*[-+]?\d[\d.,]*\s*[^\W\d][^\d]{0,7}|\d{1,4}([-/.]\w{1,4}){2}.*")
FEW_LEVELS = 20  # "10 mg" and "20 mg" are levels; hundreds of such values are measurements.
_SAMPLED = 1000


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


def refuse_numbers_as_text(name: str, distinct: Sequence[Any], codes: np.ndarray) -> None:
    """Stop text that is mostly numbers from becoming a factor with a level for each."""
    sample = [str(value) for value in distinct[:_SAMPLED]]
    numeric = np.array([bool(_NUMBER_LIKE.fullmatch(text)) for text in sample])
    if len(distinct) > FEW_LEVELS:
        numeric |= [bool(_MEASURE_OR_DATE.fullmatch(text)) for text in sample]
    if numeric.any():
        first = codes[:_SAMPLED]
        of_rows = numeric[first[(first >= 0) & (first < len(sample))]]
        if 2 * numeric.sum() > len(numeric) or 2 * of_rows.sum() > len(of_rows):
            raise not_numbers(name, distinct)


def not_numbers(name: str, distinct: Sequence[Any]) -> DataError:
    """The error for text where numbers were meant, with the likeliest remedy."""
    values = pd.Series(np.asarray(distinct, dtype=object), dtype=object).astype(str)
    offending = values[pd.to_numeric(values, errors="coerce").isna()].tolist()
    as_factor = f"If its values are categories, write C({name}) among the predictors."
    if not offending:
        return DataError(
            f"{name} holds numbers stored as text, such as {listing(values, 3)}. "
            f"For one slope, write as.numeric({name}) or convert the column. {as_factor}"
        )
    remedy = "Correct those values or make them missing, for instance with pandas.to_numeric."
    if all(re.fullmatch(r"\s*[-+]?[\d.\s]*\d,\d+([eE][-+]?\d+)?\s*", v) for v in offending[:50]):
        remedy = (
            "If the commas are decimal commas, read the file with decimal=','; "
            "if they separate thousands, remove them."
        )
    elif all(re.match(r"\d{1,4}([-/.]\w{1,4}){2}", value) for value in offending[:50]):
        remedy = "If they are dates, convert them with pandas.to_datetime."
    return DataError(
        f"{name} holds text that is not a number: {listing(offending)}. {remedy} {as_factor}"
    )
