"""CSV files and spreadsheets: sources whose columns get their types from their cells."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from formulareg.errors import DataError, listing
from formulareg.sources import files as disk
from formulareg.sources.cells import MISSING, NUMBER, NUMBER_TYPES, Options, common_type, matches
from formulareg.sources.delimited import Delimited
from formulareg.sources.files import File, FileSource
from formulareg.sources.layout import is_number
from formulareg.sources.table import Table
from formulareg.sources.text import Spelling, bytes_of
from formulareg.threads import ahead

GROUPED = r"^[-+]?([1-9]\d{0,2}(\.\d{3})*|0)$"  # 1.020 is a thousand and twenty to some writers.
EXACT_DIGITS = 15  # Of a float.
TEXT, FLOAT, INTEGER = pa.string(), pa.float64(), pa.int64()
MOST_READERS = 8  # Threads, each of which holds two runs.


@dataclass
class Found:
    """What the cells of a column have shown so far. The marks are for integers."""

    kind: Any  # An Arrow type.
    size: int = 0  # Of the values, in bytes.
    gaps: bool = False
    long: bool = False  # Whether a float would round one.
    padded: bool = False  # As 01 is.

    @property
    def final(self) -> Any:
        if self.kind == pa.null() or (self.kind == INTEGER and self.gaps and not self.long):
            return FLOAT  # As in pandas, which names the levels 1.0 and 2.0.
        return TEXT if self.kind == pa.large_string() else self.kind

    def mark(self, cells: Any, gaps: bool) -> None:
        """Several threads may do so at once, so a mark is only ever set."""
        ends, codes = bytes_of(cells)
        starts = codes.take(ends[:-1][(lengths := np.diff(ends)) > 1])
        padded = ((starts <= ord("0")) & (starts != ord("-"))).any()
        marks = {"gaps": gaps, "long": lengths.max(initial=0) > EXACT_DIGITS, "padded": padded}
        vars(self).update({name: True for name, seen in marks.items() if seen})


class TypedSource(FileSource):
    """A column's type depends on all its cells. The read that finds it keeps what fits memory."""

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self.parts, self.options = [Delimited(file, options) for file in files], options
        super().__init__(files, [part.header for part in self.parts])
        self.found: dict[str, Found] = {}
        self.text = set(self.require(options.text))
        self.formats = self._date_formats(options.date_format or {})

    def expecting(self, spellings: Mapping[str, Spelling], apart: Collection[str]) -> Self:
        """Spaces in such files never counted, unless the model names a value that has them."""
        loose = {name: each if each.kept else Spelling() for name, each in spellings.items()}
        return super().expecting(loose, apart)

    def _first(self, name: str) -> Iterator[str]:
        """The values of a column in the first lines."""
        places, rows = self.headers[0].matches(name), self.parts[0].layout.rows
        cells = (row[at].strip() for at in places[:1] for row in rows if row[at:])
        return (c for c in cells if c not in MISSING and c not in self.options.na_values)

    def _date_formats(self, given: str | Mapping[str, str]) -> dict[int, str]:
        """By the column's place. A format that also reads numbers must fit one column alone."""
        if not isinstance(given, str):
            return dict(zip(self.require(list(given)), given.values(), strict=True))
        if not re.match(NUMBER, datetime(2024, 1, 1).strftime(given)):
            return dict.fromkeys(range(len(self.names)), given)
        tried = {
            n: self.options.values(pa.array([*self._first(n)], TEXT), given) for n in self.names
        }
        names = [n for n, values in tried.items() if isinstance(values, pa.TimestampArray)]
        if (names := [name for name in names if name not in self.options.text])[1:]:
            raise DataError(
                f"The format {given!r} fits {listing(names)}, which may also be numbers. Name the "
                f"columns that it is for, as in date_format={{{names[0]!r}: {given!r}}}."
            )
        return self._date_formats(dict.fromkeys(names, given))

    def _read_small(self, names: Sequence[str]) -> Table | None:
        if sum(self.found[name].size for name in names if name in self.found) > disk.SMALL_BYTES:
            return None
        parts, held, rows = defaultdict[str, list[Any]](list), 0, 0
        for run in self._scan(names):
            held, rows = held + sum(values.nbytes for values in run), rows + len(run[0])
            for name, values in zip(names, run, strict=True):
                parts[name].append(values)
            if held > disk.SMALL_BYTES:
                parts.clear()

        def joined(name: str, found: Found) -> Any:
            """Its parts are let go, and so the next column can have their memory."""
            arrays = parts.pop(name, [])
            if found.final == TEXT and any(each.type != TEXT for each in arrays):
                arrays = [piece[0].chunk(0) for piece in self._pieces([name])]  # Text came late.
            return pa.chunked_array([_cast(each, found.final) for each in arrays], found.final)

        columns = map(joined, names, self._known(names))
        return None if held > disk.SMALL_BYTES else self._table(names, columns, pd.RangeIndex(rows))

    def _pieces(self, names: Sequence[str], copied: Sequence[str] = ()) -> Iterator[Any]:
        kinds = [each.final for each in self._known(names)]
        found = {name: Found(kind) for name, kind in zip(names, kinds, strict=True)}

        def read(part: Delimited, run: bytes) -> Any:
            values = map(_cast, self._read(part, run, names, found), kinds)
            places = self._places(part.header, copied)
            stored = part.cells(run, dict.fromkeys(places, TEXT), ()) if copied else {}
            return pa.table([*values, *map(stored.get, places)], [*names, *copied])

        return self._each_run(read)

    def _is_text(self, name: str) -> bool:
        return name in self.spellings or self.require([name])[0] in self.text

    def _known(self, names: Sequence[str]) -> list[Found]:
        if unknown := [n for n in names if n not in self.found and not self._is_text(n)]:
            deque(self._scan(unknown), maxlen=0)
        return [Found(TEXT) if self._is_text(name) else self.found[name] for name in names]

    def _scan(self, names: Sequence[str]) -> Iterator[list[Any]]:
        """Find the columns' types. Yields the values of each run, under its own types."""
        found = {name: Found(self._at_least(name)) for name in names}
        runs = self._each_run(lambda part, run: self._read(part, run, names, found))
        for run in self._shown(runs, lambda run: len(run[0])):
            for name, values in zip(names, run, strict=True):
                found[name].kind = common_type(found[name].kind, values.type)
                found[name].size += values.nbytes
            yield run
        for name in names:
            if found[name].kind == pa.null() and any(self._first(name)):  # Only such as "None".
                found[name].kind = TEXT
            if not self._is_text(name):
                self._refuse_misreading(name, found[name].kind)
                self.found[name] = found[name]

    def _at_least(self, name: str) -> Any:
        """The type that the first value calls for, so that Arrow can convert floats as it reads."""
        if self._is_text(name):
            return TEXT
        if self.require([name])[0] in self.formats or not (
            first := list(islice(self._first(name), 4))
        ):
            return pa.null()
        if re.match(r"(?i)(?!true|false|inf|nan|none)[a-z]", first[0]):
            return TEXT
        fraction = rf"-?\d+[{self.options.decimal or '.'}]\d+"
        return FLOAT if any(re.fullmatch(fraction, cell) for cell in first) else pa.null()

    def _each_run(self, read: Callable[[Delimited, bytes], Any]) -> Iterator[Any]:
        return ahead((partial(read, p, run) for p in self.parts for run in p.runs()), MOST_READERS)

    def _read(
        self, part: Delimited, run: bytes, names: Sequence[str], found: Mapping[str, Found]
    ) -> list[Any]:
        """The values of each column in a run."""
        columns = list(
            zip(names, self.require(names), self._places(part.header, names), strict=True)
        )
        kept = {name: self.spellings[name].kept if name in self.spellings else () for name in names}
        groups = defaultdict[tuple[str, ...], dict[int, Any]](dict)  # By what means missing.
        read, result = dict[int, Any](), []
        for name, column, place in columns:
            levels = () if part.quotes_text else MISSING if column in self.text else kept[name]
            floats = found[name].kind == FLOAT and place not in part.text_columns
            groups[tuple(w for w in MISSING if w not in levels)][place] = FLOAT if floats else TEXT
        for missing, types in groups.items():
            read |= part.cells(run, types, missing)
        for name, column, place in columns:
            cells, values = read[place], None
            if cells.type == FLOAT:
                values = self.options.without_codes(cells)
            elif found[name].kind != TEXT:
                values = self.options.values(cells, self.formats.get(column))
            if values is None or (place in part.text_columns and values.type in NUMBER_TYPES):
                values = self.options.as_text(cells, kept[name])
            elif values.type in (INTEGER, pa.null()):
                # A row of bare delimiters is counted as missing, but changes no level's name.
                blank = all(each.null_count for each in read.values()) and part.blank_rows(run)
                found[name].mark(cells, values.null_count > blank)
            result.append(values)
        return result

    def _distinct(self, name: str) -> Any:
        """Every spelling in a column. This takes a pass, so it is for the rare doubtful case."""

        def read(part: Delimited, run: bytes) -> Any:
            (place,) = self._places(part.header, [name])
            return self.options.present(part.cells(run, {place: TEXT}, ())[place].unique())

        return pa.chunked_array(self._each_run(read), TEXT).unique().drop_null()

    def _refuse_misreading(self, name: str, kind: Any) -> None:
        options, part, column = self.options, self.parts[0], self.require([name])[0]
        named = column in self.formats and not isinstance(options.date_format, str)
        if named and kind != pa.null() and not pa.types.is_timestamp(kind):
            raise DataError(
                f"{name} has dates that do not fit {self.formats[column]!r}. It starts with "
                f"{listing(self._first(name), 3)}. Correct them or date_format=, or use na_values=."
            )
        settled = options.decimal or options.thousands or kind != FLOAT
        if settled or not all(re.match(GROUPED, cell) for cell in self._first(name)):
            return
        cells = (c for row in part.layout.rows for c in row if re.fullmatch(r"-?\d*\.\d+", c))
        semicolons = part.layout.delimiter == ";" and not part.sheet
        european = semicolons and all(re.match(GROUPED, c) for c in cells)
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
        for name in filter(self.find, names):
            (found,) = self._known([name])
            if found.kind == FLOAT or (found.kind == INTEGER and found.padded):
                spellings, first = self._distinct(name), dict[float, str]()
                numbers = _cast(self.options.values(spellings), found.final)
                for cell, number in zip(spellings.to_pylist(), numbers.to_pylist(), strict=True):
                    code = re.sub(rf"^\+|[{self.options.decimal or '.'}]0*$", "", cell)  # 1.0 is 1.
                    if number is not None and first.setdefault(number, code) != code:
                        raise DataError(
                            f"{name} has the codes {first[number]!r} and {cell!r}, which are one "
                            f"number. To keep them apart, use csv_file(path, text={name!r}); if "
                            "they are one level, spell it one way."
                        )

    def stray_text(self, name: str) -> list[str]:
        is_text = name in self.found and self.found[name].kind == TEXT
        if not is_text or not all(map(is_number, self._first(name))):
            return []
        numeric = pc.match_substring_regex(self.options.plain(text := self._distinct(name)), NUMBER)
        return text.filter(pc.invert(numeric))[:5].to_pylist()


def _cast(values: Any, kind: Any) -> Any:
    return values if values.type == kind else values.cast(kind, safe=False)
