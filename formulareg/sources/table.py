"""A chunk of named columns, and the sources that yield them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from formulareg.errors import DataError, did_you_mean, listing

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

    def to_frame(self) -> pd.DataFrame:
        arrays = {name: getattr(column, "array", column) for name, column in self.columns.items()}
        return pd.DataFrame(arrays, index=self.index)


class Source(ABC):
    """Rows that can be read any number of times, in the same order."""

    names: tuple[str, ...]  # Every column, duplicates included.

    @abstractmethod
    def whole(self, names: Sequence[str]) -> Table | None:
        """These columns as one table, or None if the source is to be streamed."""

    @abstractmethod
    def tables(self, names: Sequence[str]) -> Iterator[Table]:
        """These columns, a chunk at a time, in this process."""

    def reduce(
        self,
        names: Sequence[str],
        fold: Callable[[Iterator[Table]], State],
        merge: Callable[[State, State], State],
    ) -> State:
        """One pass: fold each partition's chunks where they live, and merge in row order."""
        return fold(self.tables(names))

    def map_rows(self, names: Sequence[str], function: Callable[[Table], Any]) -> Any:
        """Join the pandas objects, row for row, that a function gives for each chunk."""
        parts = [function(table) for table in self.tables(names)]
        return pd.concat(parts) if parts else function(Table({}, pd.RangeIndex(0)))

    def require(self, names: Sequence[str]) -> None:
        """Refuse unless each of these names exactly one column."""
        known = set(self.names)
        if absent := [name for name in names if name not in known]:
            raise DataError(
                f"The data lack the column {listing(absent)}, which the model needs."
                + (did_you_mean(absent[0], self.names) or f" They have {listing(self.names, 8)}.")
            )
        if len(known) < len(self.names):
            for name in names:
                if self.names.count(name) > 1:
                    raise DataError(
                        f"Several columns are named {name!r}. Rename or drop all but one."
                    )
