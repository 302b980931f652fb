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
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from formulareg.sources.text import bytes_of, is_tidy, respelled

MISSING = (
    *("", "NA", "N/A", "n/a", "<NA>", "#N/A", "#NA", "#N/A N/A", "NULL", "null"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
MISSING_UNLESS_TEXT = ("None", "Nan")
TRUE, FALSE = ("TRUE", "True", "true"), ("FALSE", "False", "false")
TRIED_FIRST = 8  # A cast that fails is slow, so it is tried on a few cells before the rest.
WHOLE, NUMBER = r"^[-+]?\d+$", r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
NUMBER_TYPES = (pa.int64(), pa.large_string(), pa.float64())  # Each reads those before it.
HIDDEN_QUOTES = r'^ +"(.*)" *$'  # After a space, Arrow takes them for text.


@dataclass(frozen=True)
class Options:
    """Those of `csv_file` and `excel_file`."""

    decimal: str | None = None
    thousands: str | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    skip: int | None = None
    names: tuple[str, ...] = ()
    na_values: tuple[str, ...] = ()
    date_format: str | Mapping[str, str] | None = None
    text: tuple[str, ...] = ()
    sheet: str | int | None = None

    def values(self, cells: Any, date_format: str | None = None) -> Any:
        """Arrow text as the first type that reads it all, or else None.

        Whole numbers too long for an integer are large_string: as ids, they must stay distinct.
        """
        if not date_format and cells.null_count < len(cells):
            with suppress(ValueError):  # Clean numbers need no trimming or look-up.
                return self._numbers(cells)
        readers = [self._numbers, _truths, lambda text: _times(text, "us"), _times]
        if date_format:
            readers.insert(0, lambda text: _dates(text, date_format))
        first, text = self.present(cells[:TRIED_FIRST]), None
        if first.null_count == len(first):
            text = self.present(cells)
            if not len(first := text.drop_null()[:TRIED_FIRST]):
                return pa.nulls(len(cells))
        for read in readers:
            with suppress(ValueError):
                read(first)
                return read(text := self.present(cells) if text is None else text)
        return None

    def present(self, cells: Any) -> Any:
        """The cells trimmed, and null where they are missing among anything but text."""
        if ord('"') in bytes_of(cells)[1]:
            cells = pc.replace_substring_regex(cells, HIDDEN_QUOTES, r"\1")
        text = pc.utf8_trim_whitespace(cells)
        words = pa.array((*MISSING, *MISSING_UNLESS_TEXT, *self.na_values))
        return pc.if_else(pc.is_in(text, words), None, text)

    def as_text(self, cells: Any, kept: tuple[str, ...] = (), missing: tuple[str, ...] = ()) -> Any:
        """The cells, null where `missing`. Such a word is still there only if quoted or padded."""
        known = set(kept)

        def spell(cell: str) -> str | None:
            word = cell.strip()
            if cell in known or word in known:
                return cell
            if word in (*missing, *self.na_values) or (word != cell and word in MISSING):
                return None
            return re.sub(HIDDEN_QUOTES, r"\1", cell)

        return respelled(cells, spell) if missing or self.na_values or not is_tidy(cells) else cells

    def is_stray(self, text: Any) -> Any:
        """Whether each cell is other than a number."""
        return pc.invert(pc.match_substring_regex(self._plain(text), NUMBER))

    def _numbers(self, text: Any) -> Any:
        numbers = self._plain(text)
        first = [cell for cell in numbers[:TRIED_FIRST].to_pylist() if cell is not None]
        if all(float(cell) % 1 == 0 and re.match(WHOLE, cell) for cell in first):
            numbers = _integers(numbers)
        if numbers.type == pa.large_string():
            return self.present(text).cast(numbers.type)
        numbers = numbers.cast(pa.float64()) if numbers.type == pa.string() else numbers
        if codes := self._missing_numbers():
            coded = pc.is_in(numbers.cast(pa.float64(), safe=False), pa.array(codes))
            return pc.if_else(coded, None, numbers)
        return numbers

    def _missing_numbers(self) -> list[float]:
        """So that -99 also stands for -99.00."""
        spelled = (word.replace(self.decimal or ".", ".") for word in self.na_values)
        return [float(word) for word in spelled if re.match(NUMBER, word)]

    def _plain(self, text: Any) -> Any:
        """Numbers with a decimal point and no grouping. Any other point is spoilt."""
        decimal = self.decimal or "."
        if self.thousands:
            grouped = rf"^[-+]?\d{{1,3}}(\Q{self.thousands}\E\d{{3}})+(\Q{decimal}\E\d*)?$"
            joined = pc.replace_substring(text, self.thousands, "")
            text = pc.if_else(pc.match_substring_regex(text, grouped), joined, text)
        if decimal == ",":
            *layout, data = text.buffers()
            swapped = bytes(data or b"").translate(bytes.maketrans(b",.", b".?"))
            buffers = [*layout, pa.py_buffer(swapped)]
            text = pa.Array.from_buffers(text.type, len(text), buffers, offset=text.offset)
        return text


def matches(text: Any, pattern: str) -> bool:
    """Whether every cell that is not null does."""
    return pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def _integers(text: Any) -> Any:
    """The text stays as it is unless all of it is whole numbers."""
    if bytes_of(text)[1].max(initial=0) < ord("X"):  # Not 0x1F.
        with suppress(ValueError):
            return text.cast(pa.int64())
    if not matches(text, WHOLE):
        return text
    with suppress(ValueError):
        return pc.ascii_ltrim(text, "+").cast(pa.int64())
    return text.cast(pa.large_string())


def _truths(text: Any) -> Any:
    if not set(text.unique().to_pylist()) <= {*TRUE, *FALSE, None}:
        raise ValueError
    return text.cast(pa.bool_())


def _times(text: Any, unit: str = "ns") -> Any:
    zoned = re.search(r"\d[T ]\d.*[-+Z]", str(text.drop_null()[0]))
    return _on_their_clock(text.cast(pa.timestamp(unit, "UTC" if zoned else None)), text)


def _dates(text: Any, date_format: str) -> Any:
    times = pd.to_datetime(text.to_pandas(), format=date_format, utc="%z" in date_format)
    return _on_their_clock(pa.array(times), text)


def _on_their_clock(times: Any, text: Any) -> Any:
    """Times that all have one offset from UTC keep it."""
    offset = times.type.tz and re.search(r"([-+]\d\d):?(\d\d)?$", str(text.drop_null()[0]))
    if not offset:
        return times
    hours, minutes = offset[1], offset[2] or "00"
    same = matches(text, rf"\{hours}(:?{minutes}){'?' * (minutes == '00')}$")
    return times.cast(pa.timestamp(times.type.unit, f"{hours}:{minutes}")) if same else times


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
