"""What a column held in the fit, so that further rows are read in the same way or refused."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from formulareg.errors import DataError, listing
from formulareg.sources.advice import not_numbers
from formulareg.sources.columns import Kind, as_times, kind_of

_CONTENTS = {"number": "numbers", "bool": "truth values", "text": "text", "empty": "nothing"}
_NAIVE, _ZONED, _DURATIONS = "dates", "dates with a time zone", "durations"
_DATES = (_NAIVE, _ZONED)
_EMPTY_DTYPES = {
    "time": "datetime64[us]",
    "text": "string",
    "category": "string",
    "bool": "boolean",
}


@dataclass(frozen=True)
class Form:
    kind: Kind
    content: str  # In words, which saved models hold. For categories, what they are made of.
    zone: str | None = None
    order: tuple[Any, ...] | None = None  # Of ordered categories that a term computes with.
    # A saved model may know text with spaces around it: as these levels, or in all of the column.
    kept: tuple[str, ...] = ()
    exact: bool = False

    @classmethod
    def of(cls, column: Any, computed: bool) -> Form:
        kind = kind_of(column)
        if kind == "category":
            categories = column.dtype.categories
            order = tuple(categories.tolist()) if computed and column.dtype.ordered else None
            return cls(kind, cls.of(categories, False).content, order=order)
        if kind != "time":
            return _PLAIN[kind]
        example = as_times(pd.Series(column).dropna()[:1] if column.dtype == object else column[:0])
        if isinstance(example.dtype, pd.DatetimeTZDtype):
            return cls(kind, _ZONED, _zone_name(example))
        return cls(kind, _DURATIONS if example.dtype.kind == "m" else _NAIVE)

    def conformed(self, name: str, column: Any, index: pd.Index, computed: bool) -> Any:
        """The column in this form. A factor's own column may differ: its levels are checked."""
        found = Form.of(column, computed)
        if found == self:
            return column
        series = pd.Series(getattr(column, "array", column), index)
        if np.all(pd.isna(column)):
            series = pd.Series(index=index, dtype=self._empty_dtype)
        elif self.kind == "time" or found.kind == "time":
            series = self._as_time(name, series, found)
        elif (self.content, found.content) == ("numbers", "text") and _are_long_ids(series):
            series = pd.Series([None if pd.isna(v) else int(v) for v in series], index, object)
        elif computed:
            self._require_content(name, series, found)
        if self.order is not None:
            return self._ordered(name, series)
        if computed and found.kind == "category" and self.kind != "category":
            return series.astype(object)
        return series

    @property
    def _empty_dtype(self) -> Any:
        if self.zone is not None:
            return pd.DatetimeTZDtype("us", self.zone)
        durations = self.content == _DURATIONS
        return "timedelta64[us]" if durations else _EMPTY_DTYPES.get(self.kind, "float64")

    def _as_time(self, name: str, series: pd.Series, found: Form) -> pd.Series:
        """Dates without a zone are read on the clock of the fit's zone."""
        try:
            if self.content in _DATES and found.content == "text":
                series = pd.to_datetime(series.astype(object), format="ISO8601")
            elif self.content == _DURATIONS and found.content == "text" and _have_units(series):
                series = pd.to_timedelta(series.astype(object))
            elif found.kind == "category" and found.content in (*_DATES, _DURATIONS):
                series = series.astype(series.dtype.categories.dtype)
            found = Form.of(series, False)
            if self.zone is not None and found.content in _DATES:
                clock = as_times(series).dt
                return clock.tz_convert(self.zone) if found.zone else clock.tz_localize(self.zone)
        except ValueError:
            raise self._mismatch(name, found) from None
        if self.content not in (found.content, "nothing"):
            raise self._mismatch(name, found)
        return series

    def _require_content(self, name: str, series: pd.Series, found: Form) -> None:
        """Otherwise a test such as x.isin([2]) would just be false for "2"."""
        contents = {self.content, found.content}
        if "text" not in contents or len(contents) == 1 or "nothing" in contents:
            return
        if self.content == "numbers":
            raise not_numbers(name, series.dropna().unique())
        if not (self.content == "text" and series.dtype == object):  # Text may mix in numbers.
            raise self._mismatch(name, found)

    def _ordered(self, name: str, series: pd.Series) -> pd.Series:
        dtype = pd.CategoricalDtype(self.order, ordered=True)
        codes = dtype.categories.get_indexer(series.astype(object))
        if len(strangers := series[(codes < 0) & series.notna().to_numpy()].unique()):
            raise DataError(
                f"The column {name!r} has {listing(strangers)}, with no place in the order that "
                f"it had in the fit: {listing(dtype.categories, 8)}. Correct or remove those rows."
            )
        return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), series.index)

    def _mismatch(self, name: str, found: Form) -> DataError:
        example = ", for instance with pandas.to_datetime" * (self.content in _DATES)
        return DataError(
            f"The column {name!r} held {self.content} in the fit and holds {found.content} here. "
            f"Convert it{example}."
        )


_PLAIN = {kind: Form(kind, content) for kind, content in _CONTENTS.items()}  # type: ignore[arg-type]


def _have_units(text: pd.Series) -> bool:
    """As pandas writes durations. It would take a bare number for nanoseconds."""
    return bool(text.dropna().astype(str).str.contains(":|days").all())


def _are_long_ids(text: pd.Series) -> bool:
    """A file gives whole numbers as text where one is too long for an integer."""
    cells = text.dropna().astype(str)
    return bool(cells.str.fullmatch(r"-?\d+").all() and cells.str.len().max() > 18)


def _zone_name(times: pd.Series) -> str:
    """Arrow gives one name to a zone from any of Python's libraries."""
    return pa.array(times).type.tz
