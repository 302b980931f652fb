"""A chunk of named columns, and the sources that yield them."""

from __future__ import annotations

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from formulareg.errors import DataError, did_you_mean, listing
from formulareg.sources.convert import TRIMMED, converted, from_arrow
from formulareg.sources.text import Header, Spelling

State = TypeVar("State")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of one length, each a numpy array or a Series, that the caller cannot change."""

    columns: dict[str, Any]
    index: pd.Index

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: np.ndarray | slice) -> Table:
        columns = {
            name: column.iloc[rows] if isinstance(column, pd.Series) else column[rows]
            for name, column in self.columns.items()
        }
        return Table(columns, self.index[rows])

    def select(self, names: Sequence[str]) -> Table:
        return Table({name: self.columns[name] for name in names}, self.index)

    def labelled(self, index: pd.Index) -> Table:
        """The same rows under other labels."""
        columns = {
            name: column.set_axis(index) if isinstance(column, pd.Series) else column
            for name, column in self.columns.items()
        }
        return Table(columns, index)

    def to_frame(self) -> pd.DataFrame:
        arrays = {name: getattr(column, "array", column) for name, column in self.columns.items()}
        return pd.DataFrame(arrays, index=self.index)


class Source(ABC):
    """Rows that can be read any number of times, in the same order."""

    header: Header
    spellings: Mapping[str, Spelling] = {}  # The columns that a model knows as text.
    apart: Collection[str] = ()  # The names that a model tells apart.
    remote = False  # Whether the rows live in other processes, and should stay there.
    notices_changes = False  # Whether it refuses by itself to give other rows than before.

    def __copy__(self) -> Self:
        source = object.__new__(type(self))  # Five times as quick as copy's own way.
        vars(source).update(vars(self))
        return source

    @property
    def names(self) -> tuple[str, ...]:
        return self.header.names

    @abstractmethod
    def whole(self, names: Sequence[str]) -> Table | None:
        """These columns as one table, or None if the source is to be streamed."""

    @abstractmethod
    def tables(self, names: Sequence[str]) -> Iterator[Table]:
        """These columns, a chunk at a time, in this process."""

    def each(self, names: Sequence[str], function: Callable[[Table], State]) -> Iterator[State]:
        """What a function gives for each chunk with rows, computed on demand where it lives."""
        return map(function, filter(len, self.tables(names)))

    def coding(self, names: Sequence[str]) -> Source:
        """The same rows, with these text columns as categories if that is quicker to read."""
        return self

    def snapshot(self) -> Source:
        """The source as it is now, out of reach of later edits where that needs no copy."""
        return self

    def expecting(self, spellings: Mapping[str, Spelling], apart: Collection[str]) -> Self:
        """The same rows, as a fitted model reads them."""
        source = copy.copy(self)
        source.spellings, source.apart = {**self.spellings, **spellings}, {*self.apart, *apart}
        return source

    def require_distinct(self, names: Sequence[str]) -> None:
        """Refuse these columns as labels if reading them as numbers has merged codes."""
        return

    def stray_text(self, name: str) -> list[str]:
        """Values, perhaps far down, that are known to have kept a column from being numbers."""
        return []

    def reduce(
        self,
        names: Sequence[str],
        fold: Callable[[Iterator[Table]], State],
        merge: Callable[[State, State], State],
    ) -> State:
        """One pass: fold each partition's chunks where they live, and merge in row order."""
        return fold(self.tables(names))

    def on_worker(self, job: Callable[[], State]) -> State:
        """Run a job that reads the rows, on the cluster if they live on one."""
        return job()

    def map_rows(self, names: Sequence[str], function: Callable[[Table], Any]) -> Any:
        """Join the pandas objects, row for row, that a function gives for each chunk."""
        parts = [function(table) for table in self.tables(names) if len(table)]
        return pd.concat(parts) if parts else function(Table({}, pd.RangeIndex(0)))

    def find(self, name: str) -> str | None:
        return self.header.find(name, self.apart)

    def _instead_of(self, name: str) -> str:
        if (words := set(re.findall(r"[\w.]+", name))) & set(self.names) and name not in words:
            return " This takes a column's name, not an expression. Compute the column first."
        return did_you_mean(name, self.names) or f" They have {listing(self.names, 8)}."

    def require(self, names: Sequence[str]) -> list[int]:
        """The place of the one column that each name means."""
        found = [self.header.matches(name, self.apart) for name in names]
        if not all(found):
            absent = [name for name, places in zip(names, found, strict=True) if not places]
            raise DataError(
                f"The data lack the column {listing(absent)}, which the model needs."
                + self._instead_of(absent[0])
            )
        if sum(map(len, found)) > len(found):
            name = next(name for name, places in zip(names, found, strict=True) if places[1:])
            raise DataError(f"Several columns are named {name!r}. Rename or drop all but one.")
        return [places[0] for places in found]

    def _table(self, names: Sequence[str], columns: Iterable[Any], index: pd.Index) -> Table:
        """Columns as they are stored, by numpy, pandas or Arrow, made ours."""
        ours = {}
        for name, column in zip(names, columns, strict=False):
            convert = converted if hasattr(column, "dtype") else from_arrow
            values = convert(column, self.spellings.get(name, TRIMMED))
            wrapped = isinstance(values, np.ndarray | pd.Series)
            ours[name] = values if wrapped else pd.Series(values, index, copy=False)
        return Table(ours, index)
