"""CSV files and spreadsheets: sources whose columns get their types from their cells."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from formulareg.errors import DataError, listing
from formulareg.sources import files as disk
from formulareg.sources.cells import MISSING, NUMBER, NUMBER_TYPES, Options, common_type, matches
from formulareg.sources.files import FileSource, in_parallel
from formulareg.sources.table import Table
from formulareg.sources.text import Spelling, bytes_of

if TYPE_CHECKING:
    from formulareg.sources.delimited import Delimited
    from formulareg.sources.documents import Sheet

GROUPED = r"^[-+]?([1-9]\d{0,2}(\.\d{3})*|0)$"  # 1.020 is a thousand and twenty to some writers.
EXACT_DIGITS = 15  # Of a float.
SAMPLED = 32


@dataclass(frozen=True)
class Found:
    """What the cells of a column have shown. Those of several runs add up."""

    kind: Any  # An Arrow type.
    size: int = 0  # Of the values, in bytes.
    gaps: bool = False
    words: bool = False  # Whether any cell has text, be it only "None".
    long: bool = False  # Whether a float would round any integer.
    odd: bool = False  # Whether one number may have two spellings.
    first: tuple[str, ...] = ()

    def __add__(self, other: Found) -> Found:
        flags = (getattr(self, f) or getattr(other, f) for f in "gaps words long odd first".split())
        return Found(common_type(self.kind, other.kind), self.size + other.size, *flags)

    @property
    def final(self) -> Any:
        if self.kind == pa.null():
            return pa.string() if self.words else pa.float64()
        if self.kind == pa.int64() and self.gaps and not self.long:
            return pa.float64()  # As in pandas, which names the levels 1.0 and 2.0.
        return pa.string() if self.kind == pa.large_string() else self.kind


class TypedSource(FileSource):
    """A column's type depends on all its cells. The read that finds it keeps what fits memory."""

    def __init__(self, parts: Sequence[Delimited | Sheet], options: Options) -> None:
        super().__init__([part.file for part in parts], [part.header for part in parts])
        self.parts, self.options = parts, options
        self.found: dict[str, Found] = {}
        self.text = set(self.require(options.text))
        self.formats = self._date_formats(options.date_format)

    def expecting(self, spellings: Mapping[str, Spelling], apart: Collection[str]) -> Self:
        """Spaces in such files never counted, unless the model names a value that has them."""
        loose = {name: each if each.kept else Spelling() for name, each in spellings.items()}
        return super().expecting(loose, apart)

    def _date_formats(self, given: str | Mapping[str, str] | None) -> dict[int, str]:
        """By the column's place. A format that also reads numbers must fit one column alone."""
        if not isinstance(given, str):
            return dict(zip(self.require(list(given or ())), (given or {}).values(), strict=True))
        if not re.match(NUMBER, datetime(2024, 1, 1).strftime(given)):
            return dict.fromkeys(range(len(self.names)), given)
        names = []
        for name, *cells in zip_longest(self.headers[0].names, *self.parts[0].layout.rows):
            values = self.options.values(pa.array(cells, pa.string()), given)
            are_dates = values is not None and pa.types.is_timestamp(values.type)
            if name and are_dates and name not in self.options.text:
                names.append(name)
        if names[1:]:
            raise DataError(
                f"The format {given!r} fits {listing(names)}, which may also be numbers. Name the "
                f"columns that it is for, as in date_format={{{names[0]!r}: {given!r}}}."
            )
        return self._date_formats(dict.fromkeys(names, given))

    def _read_small(self, names: Sequence[str]) -> Table | None:
        if sum(self.found[name].size for name in names if name in self.found) > disk.SMALL_BYTES:
            return None
        runs, held = [], 0
        for values in self._scan(names):
            runs.append(values)
            if (held := held + sum(each.nbytes for each in values)) > disk.SMALL_BYTES:
                runs.clear()
        if held > disk.SMALL_BYTES:
            return None
        columns = []
        for at, name in enumerate(names):
            kind, parts = self._type(name), [values[at] for values in runs]
            if kind == pa.string() and any(part.type != kind for part in parts):
                parts = [piece[0].chunk(0) for piece in self._pieces([name])]  # Text came late.
            columns.append(pa.chunked_array([part.cast(kind, safe=False) for part in parts], kind))
        return self._rows(pa.table(columns, names), names, 0)

    def _pieces(self, names: Sequence[str], copied: Sequence[str] = ()) -> Iterator[Any]:
        self._find_types(names)
        kinds = [self._type(name) for name in names]

        def read(part: Delimited | Sheet, run: Any) -> Any:
            columns = self._read(part, run, names, [kind == pa.string() for kind in kinds])
            values = [
                each.cast(kind, safe=False) for (_, each), kind in zip(columns, kinds, strict=True)
            ]
            stored = part.cells(run, self._places(part.header, copied), ()) if copied else []
            return pa.table([*values, *stored], [*names, *copied])

        return self._each_run(read)

    def _find_types(self, names: Sequence[str]) -> None:
        if unknown := [n for n in names if n not in self.found and not self._is_text(n)]:
            deque(self._scan(unknown), maxlen=0)

    def _scan(self, names: Sequence[str]) -> Iterator[list[Any]]:
        """Find the columns' types. Yields the values of each run, under its own types."""
        found = dict.fromkeys(names, Found(pa.null()))

        def read(part: Delimited | Sheet, run: Any) -> list[tuple[Any, Found]]:
            columns = self._read(part, run, names, [found[n].kind == pa.string() for n in names])
            # A row of bare delimiters is counted as missing, but changes no level's name.
            gapped = any(each.type == pa.int64() and each.null_count for _, each in columns)
            blank = part.blank_rows(run) if gapped and all(c.null_count for c, _ in columns) else 0
            return [
                (each[1], _found(*each, blank, found[n]))
                for n, each in zip(names, columns, strict=True)
            ]

        for run in self._shown(self._each_run(read), lambda run: len(run[0][0])):
            for name, (_, more) in zip(names, run, strict=True):
                found[name] += more
            yield [values for values, _ in run]
        for name in names:
            if not self._is_text(name):
                self._refuse_misreading(name, found[name])
                self.found[name] = found[name]

    def _each_run(self, read: Callable[[Any, Any], Any]) -> Iterator[Any]:
        return in_parallel(read, ((part, run) for part in self.parts for run in part.runs()))

    def _read(
        self, part: Delimited | Sheet, run: Any, names: Sequence[str], texts: Sequence[bool]
    ) -> list[tuple[Any, Any]]:
        """The cells and the values of each column. Those marked in `texts` need no trial."""
        places, columns = self._places(part.header, names), []
        read = zip(
            names, self.require(names), places, part.cells(run, places, MISSING), strict=True
        )
        for (name, column, place, cells), is_text in zip(read, texts, strict=True):
            kept = self.spellings[name].kept if name in self.spellings else ()
            values, missing = None, tuple[str, ...]()
            if (kept or column in self.text) and cells.null_count and not part.quotes_text:
                (cells,) = part.cells(run, [place], ())
                missing = () if column in self.text else MISSING
            elif not (is_text or self._is_text(name)):
                values = self.options.values(cells, self.formats.get(column))
            if values is None or (place in part.text_columns and values.type in NUMBER_TYPES):
                values = self.options.as_text(cells, kept, missing)
            columns.append((cells, values))
        return columns

    def _is_text(self, name: str) -> bool:
        return name in self.spellings or self.require([name])[0] in self.text

    def _type(self, name: str) -> Any:
        return pa.string() if self._is_text(name) else self.found[name].final

    def _distinct(self, name: str) -> Any:
        """Every spelling in a column. This takes a pass, so it is for the rare doubtful case."""

        def read(part: Delimited | Sheet, run: Any) -> Any:
            (cells,) = part.cells(run, self._places(part.header, [name]), MISSING)
            return self.options.present(cells.unique()).drop_null()

        return pa.chunked_array(self._each_run(read), pa.string()).unique()

    def _refuse_misreading(self, name: str, found: Found) -> None:
        options, column = self.options, self.require([name])[0]
        named = column in self.formats and not isinstance(options.date_format, str)
        if named and found.words and not hasattr(found.kind, "tz"):
            raise DataError(
                f"{name} has dates that do not fit {self.formats[column]!r}. It starts with "
                f"{listing(found.first, 3)}. Correct them or date_format=, or use na_values=."
            )
        first = (cell.strip() for cell in found.first if cell not in MISSING)
        settled = options.decimal or options.thousands or found.kind != "double"
        if settled or not all(re.match(GROUPED, cell) for cell in first):
            return
        layout = self.parts[0].layout
        cells = (cell for row in layout.rows for cell in row if re.fullmatch(r"-?\d*\.\d+", cell))
        european = layout.delimiter == ";" and all(re.match(GROUPED, cell) for cell in cells)
        if matches(spellings := self._distinct(name), GROUPED):
            # Whoever writes decimals as 1.020 does not write 980 without them.
            bare, padded = (pc.match_substring_regex(spellings, p) for p in (r"^\d{3}$", r"\..*0$"))
            if european or (bare.true_count and padded.true_count):
                shown = sorted(spellings[:1000].to_pylist(), key=len)
                raise DataError(
                    f"{name} holds {shown[0]!r} and {shown[-1]!r}. If the points group thousands, "
                    "use csv_file(path, thousands='.'); if they are decimal points, decimal='.'."
                )

    def require_distinct(self, names: Sequence[str]) -> None:
        point = self.options.decimal or "."
        for name in names:
            if self.find(name) is None or self._is_text(name):
                continue
            self._find_types([name])
            if not self.found[name].odd or self._type(name) not in ("int64", "double"):
                continue
            spellings, first = self._distinct(name), dict[float, str]()
            numbers = self.options.values(spellings).cast(self._type(name), safe=False)
            for cell, number in zip(spellings.to_pylist(), numbers.to_pylist(), strict=True):
                code = re.sub(rf"^\+|[{point}]0*$", "", cell)  # 1.0 is just 1.
                if number is not None and first.setdefault(number, code) != code:
                    raise DataError(
                        f"{name} has the codes {first[number]!r} and {cell!r}, which are one "
                        f"number. To keep them apart, use csv_file(path, text={name!r}); if they "
                        "are one level, spell it one way."
                    )

    def stray_text(self, name: str) -> list[str]:
        is_text = name in self.found and self._type(name) == pa.string()
        first = self.found[name].first if is_text else ()
        if not first or self.options.values(pa.array(first)) is None:
            return []
        cells = self._distinct(name)
        return [str(cell) for cell in cells.filter(self.options.is_stray(cells))[:5]]


def _found(cells: Any, values: Any, blank_rows: int, before: Found) -> Found:
    long, odd = False, values.type == pa.float64()
    if values.type == pa.int64():
        ends, codes = bytes_of(cells)
        lengths, starts = np.diff(ends), codes.take(ends[:-1], mode="clip")
        long = lengths.max() > EXACT_DIGITS
        odd = ((lengths > 1) & (starts <= ord("0")) & (starts != ord("-"))).any()  # As 01.
    first = before.first or tuple(filter(None, cells[:SAMPLED].to_pylist()))
    gaps, words = values.null_count > blank_rows, cells.null_count < len(cells)
    return Found(values.type, values.nbytes, gaps, words, long, odd, first)
