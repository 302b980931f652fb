"""A function that returns a fresh iterator of tables each time it is called."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from formulareg import progress
from formulareg.errors import DataError
from formulareg.sources.frames import MemorySource, in_memory
from formulareg.sources.table import Source, Table


class FunctionSource(Source):
    def __init__(self, function: Callable[[], Iterable[Any]]) -> None:
        self.function = function
        self.rows: int | None = None  # Known once a pass has reached the end.
        first = self._first()
        if first is None:
            raise DataError("The function gave no tables. It must return a fresh iterator of them.")
        self.header = first.header

    def whole(self, names: Sequence[str]) -> None:
        return None

    def tables(self, names: Sequence[str]) -> Iterator[Table]:
        rows, own_labels = 0, False
        with progress.bar("Reading", self.rows, "rows") as advance:
            for chunk in self._chunks():
                if not chunk.names:
                    continue
                table = chunk.expecting(self.spellings, self.apart).whole(names)
                numbers = pd.RangeIndex(rows, rows + len(table))
                if len(table) and not own_labels:
                    if _is_default(table.index):
                        table = table.labelled(numbers)
                    own_labels = not table.index.equals(numbers)
                rows += len(table)
                yield table
                advance(len(table))
        # An iterator that every call shares has lost chunks to earlier looks, and is now empty.
        if self.rows is None and self._first() is None:
            raise DataError(
                "The function's iterator is not fresh: once read, it gave no more tables. Create "
                "the iterator inside the function, so that each call starts at the first row."
            )
        if self.rows not in (None, rows):
            raise DataError(
                f"The data have changed: the function gave {self.rows:,} rows, and then {rows:,}. "
                "Each call must return a fresh iterator of the same rows."
            )
        self.rows = rows

    def _first(self) -> MemorySource | None:
        return next((chunk for chunk in self._chunks() if chunk.names), None)

    def _chunks(self) -> Iterator[MemorySource]:
        tables = self.function()
        one_table = isinstance(tables, Mapping) or hasattr(tables, "columns")
        if one_table or not isinstance(tables, Iterable):
            raise DataError(
                f"The function must return an iterator of tables, not a {type(tables).__name__}. "
                "Make it yield its chunks, or pass the table itself."
            )
        return map(in_memory, tables)


def _is_default(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
