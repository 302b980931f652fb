"""What the text in a delimited file's cells means.

A column takes the first type that reads every one of its cells, so a late value is never rounded
or lost. The rules are those of pandas.read_csv, except that "None" can be a level, spaces around a
value go, and ISO dates are dates.
"""

from __future__ import annotations

import re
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

    def present(self, cells: Any) -> Any:
        """The cells without surrounding spaces, and null where a value is missing."""
        import pyarrow.compute as pc

        return _without(pc.utf8_trim_whitespace(cells), (*MISSING, *self.na_values))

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

    def reads(self, text: Any, kind: str) -> bool:
        try:
            self.read(text[:TRIED_FIRST], kind)
            self.read(text, kind)
        except ValueError:
            return False
        return True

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
    stray: list[str] = field(default_factory=list)  # The first values that were not numbers.

    def see(self, cells: Any) -> None:
        import pyarrow.compute as pc

        if not self.possible:
            return
        present = self.notation.present(cells)
        text = _without(present, MISSING_UNLESS_TEXT).drop_null()
        self.has_gaps |= len(text) < len(cells)
        self.has_words |= len(text) + present.null_count < len(cells)
        if not len(text):
            return
        self.has_values, before = True, self.possible
        self.possible = tuple(kind for kind in before if self.notation.reads(text, kind))
        if "number" in before and "number" not in self.possible:
            self.possible = tuple(kind for kind in self.possible if kind != "integer")  # As 0x1F.
            if not self.possible:
                self._note_stray(text)
        if "integer" in self.possible:
            self.has_long_integers |= pc.max(pc.binary_length(text)).as_py() > 15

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
        import pyarrow as pa
        import pyarrow.compute as pc

        text = self.notation.present(cells)
        if self.kind != "text":
            return self.notation.read(_without(text, MISSING_UNLESS_TEXT), self.kind)
        # An accent may be typed as a character of its own, and it is the same level.
        if _all(pc.string_is_ascii(text)):
            return text
        distinct = text.unique()
        composed = pa.array(distinct.to_pandas().str.normalize("NFC"), text.type)
        return composed.take(pc.index_in(text, distinct))


def _without(text: Any, spellings: tuple[str, ...]) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    missing = pc.is_in(text, pa.array(spellings))
    return pc.if_else(missing, None, text) if pc.any(missing).as_py() else text


def _all(flags: Any) -> bool:
    import pyarrow.compute as pc

    return pc.all(flags, min_count=0).as_py()
