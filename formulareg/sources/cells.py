"""What the text in cells means.

A column takes the first type that reads every one of its cells, so a late value is never rounded
or lost. The rules are those of pandas.read_csv, except that "None" can be a level, spaces around a
value go, and ISO dates are dates.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from formulareg.sources.text import bytes_of, is_tidy, respelled

MISSING = (
    *("", "NA", "N/A", "n/a", "<NA>", "#N/A", "#NA", "#N/A N/A", "NULL", "null"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
TRUTHS = {"TRUE", "True", "true", "FALSE", "False", "false"}
TRIED_FIRST = 8  # A cast that fails is slow, so it is tried on a few cells before the rest.
WHOLE, NUMBER = r"^[-+]?\d+$", r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
# Each reads those before it. Whole numbers too long for an integer are ids, and stay distinct.
NUMBER_TYPES = (pa.int64(), pa.large_string(), pa.float64())
HIDDEN_QUOTES = r'^ +"(.*)" *$'  # After a space, Arrow takes them for text.


@dataclass(frozen=True)
class Options:
    """Those of `csv_file` and `excel_file`."""

    decimal: str | None = None
    thousands: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    skip: int | None = None
    names: tuple[str, ...] = ()
    na_values: tuple[str, ...] = ()
    date_format: str | Mapping[str, str] | None = None
    text: tuple[str, ...] = ()
    sheet: str | int | None = None

    def values(self, cells: Any, date_format: str | None = None) -> Any:
        """Arrow text as the first type that reads it all, or else None."""
        if not date_format and cells.null_count < len(cells):
            with suppress(ValueError):  # Clean numbers need no trimming or look-up.
                return self._numbers(cells)
        if (text := self.present(cells)).null_count == len(text):
            return pa.nulls(len(text))
        readers: list[Any] = [partial(_times, form=date_format)] if date_format else []
        readers += [self._numbers, _truths, _times, partial(_times, unit="ns")]
        for read in readers:
            with suppress(ValueError):
                read(text.drop_null()[:TRIED_FIRST])
                return read(text)
        return None

    def present(self, cells: Any) -> Any:
        """The cells trimmed, and null where they are missing among anything but text."""
        if ord('"') in bytes_of(cells)[1]:
            cells = pc.replace_substring_regex(cells, HIDDEN_QUOTES, r"\1")
        text = pc.utf8_trim_whitespace(cells)
        words = pa.array((*MISSING, "None", "Nan", *self.na_values))
        return pc.if_else(pc.is_in(text, words), None, text)

    def as_text(self, cells: Any, kept: tuple[str, ...]) -> Any:
        """The cells, null where they are `na_values`, or a missing value with spaces around it."""
        known = set(kept)

        def spell(cell: str) -> str | None:
            word = cell.strip()
            if cell in known or word in known:
                return cell
            if word in self.na_values or (word != cell and word in MISSING):
                return None
            return re.sub(HIDDEN_QUOTES, r"\1", cell)

        return respelled(cells, spell) if self.na_values or not is_tidy(cells) else cells

    def without_codes(self, numbers: Any) -> Any:
        """So that -99 among `na_values` also stands for -99.00."""
        spelled = (word.replace(self.decimal or ".", ".") for word in self.na_values)
        if not (codes := [float(word) for word in spelled if re.match(NUMBER, word)]):
            return numbers
        coded = pc.is_in(numbers.cast(pa.float64(), safe=False), pa.array(codes))
        return pc.if_else(coded, None, numbers)

    def plain(self, text: Any) -> Any:
        """Numbers with a decimal point and no grouping. Any other point is spoilt."""
        decimal = self.decimal or "."
        if self.thousands:
            grouped = rf"^[-+]?\d{{1,3}}(\Q{self.thousands}\E\d{{3}})+(\Q{decimal}\E\d*)?$"
            joined = pc.replace_substring(text, self.thousands, "")
            text = pc.if_else(pc.match_substring_regex(text, grouped), joined, text)
        if decimal == ",":
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        return text

    def _numbers(self, cells: Any) -> Any:
        text = self.plain(cells)
        first = [cell for cell in text[:TRIED_FIRST].to_pylist() if cell is not None]
        if all(float(cell) % 1 == 0 and re.match(WHOLE, cell) for cell in first):
            if bytes_of(text)[1].max(initial=0) < ord("X"):  # Not 0x1F.
                with suppress(ValueError):
                    return self.without_codes(text.cast(pa.int64()))
            if matches(text, WHOLE):
                with suppress(ValueError):
                    return self.without_codes(pc.ascii_ltrim(text, "+").cast(pa.int64()))
                return self.present(cells).cast(pa.large_string())
        return self.without_codes(text.cast(pa.float64()))


def matches(text: Any, pattern: str) -> bool:
    """Whether every cell that is not null does."""
    return pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def _truths(text: Any) -> Any:
    if not set(text.unique().to_pylist()) <= {*TRUTHS, None}:
        raise ValueError
    return text.cast(pa.bool_())


def _times(text: Any, form: str | None = None, unit: str = "us") -> Any:
    """Times that all have one offset from UTC keep it."""
    first = str(text.drop_null()[0])
    if form:
        times = pa.array(pd.to_datetime(text.to_pandas(), format=form, utc="%z" in form))
    else:
        times = text.cast(pa.timestamp(unit, re.search(r"\d[T ]\d.*[-+Z]", first) and "UTC"))
    if offset := times.type.tz and re.search(r"([-+]\d\d):?(\d\d)?$", first):
        hours, minutes = offset[1], offset[2] or "00"
        if matches(text, rf"\{hours}(:?{minutes}){'?' * (minutes == '00')}$"):
            return times.cast(pa.timestamp(times.type.unit, f"{hours}:{minutes}"))
    return times


def common_type(a: Any, b: Any) -> Any:
    """The type that reads the cells of both."""
    if a == b or pa.null() in (a, b):
        return b if a == pa.null() else a
    if a in NUMBER_TYPES and b in NUMBER_TYPES:
        return max(a, b, key=NUMBER_TYPES.index)
    if pa.types.is_timestamp(a) and pa.types.is_timestamp(b) and bool(a.tz) == bool(b.tz):
        unit = max(a.unit, b.unit, key=["s", "ms", "us", "ns"].index)
        return pa.timestamp(unit, a.tz if a.tz == b.tz else "UTC")
    return pa.string()
