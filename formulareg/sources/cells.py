"""What the text in a delimited file's cells means.

A column takes the first type that reads every one of its cells, so a late value is never rounded
or lost. The rules are those of pandas.read_csv, except that "None" can be a level, spaces around a
value go, and ISO dates are dates.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from formulareg.errors import DataError, listing

MISSING = (
    *("", "NA", "N/A", "n/a", "<NA>", "#N/A", "#NA", "#N/A N/A", "NULL", "null"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
MISSING_UNLESS_TEXT = ("None", "Nan")
TRUE, FALSE = ("TRUE", "True", "true"), ("FALSE", "False", "false")
# "digits" are whole numbers too long for an integer. As identifiers, they must stay distinct.
TYPES = ("date format", "integer", "digits", "number", "truth", "time", "zoned time")
TRIED_FIRST = 64  # A cast that fails is slow, so it is tried on a few cells before the rest.


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers, dates and missing values."""

    decimal: str = "."
    thousands: str | None = None
    date_format: str | None = None
    na_values: tuple[str, ...] = ()

    def present(self, cells: Any) -> tuple[Any, Any]:
        """The trimmed cells with nulls where missing: as text has them, and as other types do."""
        import pyarrow as pa
        import pyarrow.compute as pc

        text, missing = pc.utf8_trim_whitespace(cells), (*MISSING, *self.na_values)
        spelling = pc.index_in(text, pa.array((*missing, *MISSING_UNLESS_TEXT)))
        if spelling.null_count == len(text):
            return text, text
        absent = pc.less(spelling, len(missing)).fill_null(False)
        return pc.if_else(absent, None, text), pc.if_else(spelling.is_valid(), None, text)

    def read(self, text: Any, kind: str) -> Any:
        """Present text as an Arrow array of this type. A ValueError says that it is not."""
        import pyarrow as pa
        import pyarrow.compute as pc

        match kind:
            case "integer":
                return pc.ascii_ltrim(self._plain(text), "+").cast(pa.int64())
            case "number":
                return self._plain(text).cast(pa.float64())
            case "time" | "zoned time":
                return text.cast(pa.timestamp("us", None if kind == "time" else "UTC"))
            case "date format" if self.date_format:
                zoned = "%z" in self.date_format
                return pa.array(
                    pd.to_datetime(text.to_pandas(), format=self.date_format, utc=zoned)
                )
            case "digits" if _all(pc.ascii_is_decimal(text)):
                return text
            case "truth" if _all(pc.is_in(text.drop_null(), pa.array(TRUE + FALSE))):
                return pc.if_else(text.is_valid(), pc.is_in(text, pa.array(TRUE)), None)
        raise ValueError(kind)

    def readings(self, text: Any, kinds: tuple[str, ...]) -> dict[str, Any]:
        """The text as each of these types that can read it all."""
        first, found = text[:TRIED_FIRST], {}
        for kind in kinds:
            with suppress(ValueError):
                self.read(first, kind)
                found[kind] = self.read(text, kind)
        return found

    def _plain(self, text: Any) -> Any:
        """Numbers with a decimal point and no grouping. Any other point is spoilt."""
        import pyarrow.compute as pc

        if self.thousands:
            grouped = rf"^[-+]?\d{{1,3}}(\Q{self.thousands}\E\d{{3}})+(\Q{self.decimal}\E\d*)?$"
            joined = pc.replace_substring(text, self.thousands, "")
            text = pc.if_else(pc.match_substring_regex(text, grouped), joined, text)
        if self.decimal != ".":
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), self.decimal, ".")
        return text


@dataclass
class ColumnType:
    """What the cells of a column that have been seen so far allow it to be."""

    name: str
    notation: Notation
    possible: tuple[str, ...] = TYPES
    has_values: bool = False
    has_words: bool = False  # Any of MISSING_UNLESS_TEXT.
    has_gaps: bool = False
    has_long_integers: bool = False  # Any that a float would round.
    offsets: set[str] = field(default_factory=set)  # From UTC, such as "+09:00".
    stray: list[str] = field(default_factory=list)  # The first values that were not numbers.

    def see(self, cells: Any, blank: Any) -> Any:
        """Narrow the type down by these cells, and give their values under it."""
        import pyarrow.compute as pc

        if (numbers := self._clean_numbers(cells)) is not None:
            return numbers
        as_text, text = self.notation.present(cells)
        readings = {}
        if text.null_count:
            # A row of bare delimiters is counted as missing, but changes no level's name.
            self.has_gaps |= pc.and_not(text.is_null(), blank).true_count > 0
            self.has_words |= text.null_count > as_text.null_count
        if self.possible and text.null_count < len(text):
            readings = self._narrow(text)
        return readings[self.kind] if self.kind in readings else self._values(as_text, text)

    def _clean_numbers(self, cells: Any) -> Any:
        """In a column of fractions, cells that read as they stand need no trimming or look-up."""
        if self.possible != ("number",) or self.notation.na_values:
            return None
        return self.notation.readings(cells, self.possible).get("number")

    def _narrow(self, text: Any) -> dict[str, Any]:
        import pyarrow.compute as pc

        readings = self.notation.readings(text, self.possible)
        if "number" in self.possible and "number" not in readings:
            readings.pop("integer", None)  # As 0x1F.
            if not readings:
                self._note_stray(text.drop_null())
        if "integer" in readings:
            self.has_long_integers |= pc.max(pc.binary_length(text)).as_py() > 15
        if any(getattr(values.type, "tz", None) for values in readings.values()):
            ends = pc.extract_regex(text, r"(?P<offset>[-+]\d\d:?\d\d|)$")
            found = pc.struct_field(ends, "offset").unique().drop_null().to_pylist()
            self.offsets |= {each and f"{each[:3]}:{each[-2:]}" for each in found}
        self.has_values, self.possible = True, tuple(readings)
        return readings

    def _note_stray(self, text: Any) -> None:
        import pyarrow.compute as pc

        notation = self.notation
        number = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
        stray = text.filter(pc.invert(pc.match_substring_regex(notation._plain(text), number)))
        self.stray = stray.unique()[:5].to_pylist()
        # As text, such a column would be blamed for the very marks that were declared.
        if marks := notation.decimal.strip(".") + (notation.thousands or ""):
            marked = pc.match_substring_regex(text, rf"^[-+]?[\d.,' ]*\d[{re.escape(marks)}]\d+$")
            dates = pc.match_substring_regex(text, r"^\d+\.\d\d?\.\d+$")
            if pc.mean(pc.and_not(marked, dates)).as_py() > 0.25:
                raise DataError(
                    f"{self.name} holds numbers, and also {listing(self.stray)}. Correct those "
                    "values, or name them as csv_file(..., na_values=[...]). If their digits are "
                    "grouped, name the mark as csv_file(..., thousands=...)."
                )

    @property
    def kind(self) -> str:
        if not self.has_values:
            return "text" if self.has_words else "number"
        kind = self.possible[0] if self.possible else "text"
        # As in pandas, which names the levels of such a column 1.0 and 2.0.
        floats = kind == "integer" and self.has_gaps and not self.has_long_integers
        return "number" if floats else kind

    def values(self, cells: Any) -> Any:
        numbers = self._clean_numbers(cells)
        return (
            self.local(self._values(*self.notation.present(cells))) if numbers is None else numbers
        )

    def local(self, values: Any) -> Any:
        """Times that all have one offset keep the clock on which they were written."""
        import pyarrow as pa

        if len(self.offsets) != 1 or not getattr(values.type, "tz", None):
            return values
        return values.cast(pa.timestamp(values.type.unit, min(self.offsets) or "UTC"))

    def _values(self, text: Any, without_words: Any) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        if self.kind != "text":
            return self.notation.read(without_words, self.kind)
        # An accent may be typed as a character of its own, and it is the same level.
        if _all(pc.string_is_ascii(text)):
            return text
        distinct = text.unique()
        composed = pa.array(distinct.to_pandas().str.normalize("NFC"), text.type)
        return composed.take(pc.index_in(text, distinct))


def _all(flags: Any) -> bool:
    import pyarrow.compute as pc

    return pc.all(flags, min_count=0).as_py()
