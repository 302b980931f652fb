"""CSV files and their kin."""

from __future__ import annotations

import codecs
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import DataError, check_choice, check_whole
from formulareg.sources import files as disk
from formulareg.sources.cells import ColumnType, Notation
from formulareg.sources.dialect import Sheet
from formulareg.sources.files import FileSource, find_files
from formulareg.sources.table import Source, Table

Path = str | os.PathLike[str]

CELL_BYTES = 24  # About what a cell takes as text, in DuckDB and in Arrow.


def csv_file(
    path: Path | Sequence[Path],
    *,
    decimal: str = ".",
    thousands: str | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    skip: int = 0,
    na_values: str | Iterable[str] = (),
    date_format: str | None = None,
    text: str | Iterable[str] = (),
) -> Source:
    """CSV files that need more than their path, as data for any function.

    path: a file, a folder, a glob or a list of them. Files may be gz, zst, bz2, xz or zip.
    decimal, thousands: the marks in numbers, as "," and "." in 1.234,5.
    delimiter: what separates the fields, if not a comma, a semicolon, a tab or a bar.
    encoding: any that Python knows.
    skip: lines above the header. A plain title is passed over without it.
    na_values: further text that means missing, such as "?" or "#DIV/0!".
    date_format: how dates are written, such as "%d/%m/%Y". ISO dates need none.
    text: columns of codes that only look like numbers, so that 01 and 1 stay apart.
    """
    check_choice("decimal", decimal, (".", ","))
    check_whole("skip", skip, 0)
    for option, mark in (("thousands", thousands), ("delimiter", delimiter)):
        if mark is not None and not (
            isinstance(mark, str) and len(mark) == 1 and mark not in '"\n'
        ):
            raise DataError(f"{option} must be one character, such as ',', not {mark!r}.")
    if thousands == decimal:
        raise DataError(f"decimal and thousands are both {decimal!r}. Change one of them.")
    try:
        codecs.lookup(encoding)
    except (LookupError, TypeError):
        raise DataError(f"The encoding {encoding!r} is unknown. Try 'cp1252'.") from None
    files = find_files([path] if isinstance(path, str | os.PathLike) else path)
    if not files or disk.are_parquet(files):
        raise DataError("csv_file needs the path of a CSV file. A Parquet path is data as it is.")
    sheets = [Sheet(file, delimiter, decimal, encoding, skip) for file in files]
    source = CsvSource(sheets, Notation(decimal, thousands, date_format, _texts(na_values)))
    source.require(codes := _texts(text))
    return source.as_text(codes)


def _texts(given: Any) -> tuple[str, ...]:
    return tuple(map(str, given)) if pd.api.types.is_list_like(given) else (str(given),)


class CsvSource(FileSource):
    """A column's type depends on all its cells. The read that finds it keeps what fits memory."""

    def __init__(self, sheets: Sequence[Sheet], notation: Notation) -> None:
        self.sheets, self.notation = sheets, notation
        self.types: dict[str, ColumnType] = {}
        self.sizes: dict[str, int] = {}  # The bytes of each column's values, once it has been read.
        headers = [[name for name in sheet.header if name] for sheet in sheets]
        super().__init__([sheet.file for sheet in sheets], headers)

    def expecting(self, spellings: Any, apart: Any) -> CsvSource:
        return self.as_text(list(spellings))

    def as_text(self, names: Sequence[str]) -> CsvSource:
        if all(name in self.types and not self.types[name].possible for name in names):
            return self  # With what it has read.
        source = CsvSource(self.sheets, self.notation)
        text = {name: ColumnType(name, self.notation, (), has_values=True) for name in names}
        source.types = self.types | text
        return source

    def stray_text(self, name: str) -> list[str]:
        return self.types[name].stray

    def tables_with_text(
        self, names: Sequence[str], copied: Sequence[str]
    ) -> Iterator[tuple[Table, pd.DataFrame]]:
        self._check([*names, *copied])
        self._find_types(names)
        start = 0
        for cells in self._shown(self._cells([*names, *copied])):
            table = self._chunk(cells, names, start)
            text = cells.select(range(len(names), len(names) + len(copied)))
            columns = {name: text[at].to_pandas().array for at, name in enumerate(copied)}
            yield table, pd.DataFrame(columns, table.index)
            start += len(cells)

    def _read_small(self, names: Sequence[str]) -> Table | None:
        import pyarrow as pa

        if sum(self.sizes.get(name, 0) for name in names) > disk.SMALL_BYTES:
            return None
        chunks, held = [], 0
        for chunk in self._see(names):
            chunks.append(chunk)
            held += sum(values.nbytes for _, values in chunk)
            if held > disk.SMALL_BYTES:
                chunks.clear()
        if held > disk.SMALL_BYTES:
            return None
        if not chunks:
            return Table({name: pd.Series(dtype=float) for name in names}, pd.RangeIndex(0))
        parts = zip(names, zip(*chunks, strict=True), strict=True)
        columns = {name: self._joined(name, each) for name, each in parts}
        return self._from_arrow(pa.table(columns)).labelled(pd.RangeIndex(self.rows or 0))

    def _joined(self, name: str, parts: Sequence[tuple[str, Any]]) -> Any:
        """A column from its parts, unless a late cell has changed what the early ones mean."""
        import pyarrow as pa

        column_type, kinds = self.types[name], {kind for kind, _ in parts}
        if kinds == {column_type.kind}:
            return column_type.local(pa.chunked_array([values for _, values in parts]))
        if column_type.kind == "number" and kinds <= {"integer", "number"}:
            return pa.chunked_array([values.cast(pa.float64(), safe=False) for _, values in parts])
        return pa.chunked_array([column_type.values(cells[0]) for cells in self._cells([name])])

    def _read_chunks(self, names: Sequence[str]) -> Iterator[Table]:
        self._find_types(names)
        return self._numbered(names)

    def _numbered(self, names: Sequence[str]) -> Iterator[Table]:
        start = 0
        for cells in self._cells(names):
            yield self._chunk(cells, names, start)
            start += len(cells)

    def _find_types(self, names: Sequence[str]) -> None:
        if unknown := [name for name in names if name not in self.types]:
            deque(self._see(unknown), maxlen=0)

    def _see(self, names: Sequence[str]) -> Iterator[list[tuple[str, Any]]]:
        """Find the columns' types. Yields each chunk's values, under the types known by then."""
        types = [self.types.get(name) or ColumnType(name, self.notation) for name in names]
        rows, sizes = 0, np.zeros(len(names), int)
        for batch in self._shown(self._cells(names)):
            *columns, blank = batch.columns
            seen = [each.see(cells, blank) for each, cells in zip(types, columns, strict=True)]
            rows, sizes = rows + len(batch), sizes + [values.nbytes for values in seen]
            yield [(each.kind, values) for each, values in zip(types, seen, strict=True)]
        self.types |= dict(zip(names, types, strict=True))
        self.sizes |= dict(zip(names, sizes.tolist(), strict=True))
        self.rows = rows

    def _cells(self, names: Sequence[str]) -> Iterator[Any]:
        rows = disk.chunk_rows(len(names) * CELL_BYTES // 8)
        labels = [str(number) for number in range(len(names) + 1)]
        for sheet in self.sheets:
            for batch in sheet.batches(names, rows):
                yield batch.rename_columns(labels)

    def _chunk(self, cells: Any, names: Sequence[str], start: int) -> Table:
        import pyarrow as pa

        columns = {name: self.types[name].values(cells[at]) for at, name in enumerate(names)}
        return self._from_arrow(pa.table(columns)).labelled(
            pd.RangeIndex(start, start + len(cells))
        )
