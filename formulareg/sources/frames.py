"""Tables in memory: pandas, dicts, and through narwhals Polars, Arrow and their kin."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from formulareg.errors import DataError, listing
from formulareg.sources.convert import converted, from_arrow
from formulareg.sources.table import Source, Table
from formulareg.sources.text import Header, Spelling

ROWS_IN_CACHE = 4096
_ALWAYS_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_header = lru_cache(maxsize=64)(Header)


def in_memory(data: Any) -> MemorySource:
    if isinstance(data, pd.DataFrame):
        return PandasSource(data)
    if isinstance(data, Mapping):
        return DictSource(data)
    if isinstance(data, pd.Series):  # One row, unless its labels cannot be the names of columns.
        if isinstance(data.name, str) and not all(isinstance(label, str) for label in data.index):
            return PandasSource(data.to_frame())
        return DictSource(data.to_dict(), pd.Index([0 if data.name is None else data.name]))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return DictSource({name: data[name] for name in data.dtype.names})
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return PandasSource(pd.DataFrame(data))
    return NarwhalsSource(data)


def _copies_on_write() -> bool:
    return _ALWAYS_COPIES_ON_WRITE or pd.get_option("mode.copy_on_write") is True


def detached(series: pd.Series) -> pd.Series:
    """The Series, out of reach of the caller's later edits."""
    return series if _copies_on_write() else series.copy()


def _unstrided(columns: dict[str, Any]) -> dict[str, Any]:
    """Columns of a row-major array, copied together. One by one, each would read all of it."""
    plain = {n: c.to_numpy() for n, c in columns.items() if c.dtype == np.float64}
    strided = {name: column for name, column in plain.items() if abs(column.strides[0]) > 16}
    copies = {name: np.empty(len(column)) for name, column in strided.items()}
    for start in range(0, max(map(len, copies.values()), default=0), ROWS_IN_CACHE):
        for name, column in strided.items():
            copies[name][start : start + ROWS_IN_CACHE] = column[start : start + ROWS_IN_CACHE]
    return columns | copies


class MemorySource(Source):
    @abstractmethod
    def whole(self, names: Sequence[str]) -> Table: ...

    def tables(self, names: Sequence[str]) -> Iterator[Table]:
        yield self.whole(names)


class WithColumns(MemorySource):
    """A table in memory with further columns, matched by position."""

    def __init__(self, source: Source, added: Mapping[str, np.ndarray]) -> None:
        self.source, self.added, self.header = source, added, Header((*source.names, *added))

    def whole(self, names: Sequence[str]) -> Table:
        table = self.source.whole([name for name in names if name not in self.added])
        assert table is not None
        wanted = (name for name in names if name in self.added)
        added = {n: aligned(n, own_vector(n, self.added[n]), table.index) for n in wanted}
        return Table(table.columns | added, table.index)


class PandasSource(MemorySource):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.header = frame, _header(tuple(map(str, np.asarray(frame.columns, object))))

    def whole(self, names: Sequence[str]) -> Table:
        places, index = self.require(names), self.frame.index.view()
        table = self._table(names, [self._column(at, len(index)) for at in places], index)
        return Table(_unstrided(table.columns), index) if len(index) > 10 * ROWS_IN_CACHE else table

    def _instead_of(self, name: str) -> str:
        if name in self.frame.index.names:
            return f" {name!r} is in the index. Pass data.reset_index()."
        return super()._instead_of(name)

    def _column(self, at: int, rows: int) -> Any:
        """To copy a few numbers takes far less time than to build their Series."""
        array = self.frame._get_column_array(at) if rows <= ROWS_IN_CACHE else None
        if isinstance(array, np.ndarray) and array.dtype.kind in "fiub":
            return array.copy()
        return detached(self.frame._ixs(at, axis=1))

    def snapshot(self) -> Source:
        source = copy.copy(self)
        source.frame = self.frame.copy(deep=False) if _copies_on_write() else self.frame
        return source


class DictSource(MemorySource):
    """Columns by name. Single values stand for every row, so a dict of them is one row."""

    def __init__(self, columns: Mapping[Any, Any], index: pd.Index | None = None) -> None:
        self.columns, self.index = list(columns.values()), index
        self.header = _header(tuple(map(str, columns)))

    def whole(self, names: Sequence[str]) -> Table:
        places = zip(names or self.names[:1], self.require(names) or [0], strict=False)
        given = {name: _own_column(name, self.columns[at]) for name, at in places}
        lengths = {name: len(column) for name, column in given.items() if column.ndim}
        if len(set(lengths.values())) > 1:
            sizes = listing(f"{name}: {length}" for name, length in lengths.items())
            raise DataError(f"The columns differ in length ({sizes}). Give each the same rows.")
        indexes = [column.index for column in given.values() if isinstance(column, pd.Series)]
        index = indexes[0] if indexes else self.index
        if index is None:
            index = pd.RangeIndex(max(lengths.values(), default=1))
        return self._table(names, [aligned(name, given[name], index) for name in names], index)


def _own_column(name: str, values: Any) -> Any:
    if isinstance(values, pd.Series):
        return detached(values.copy(deep=False))
    if isinstance(values, pd.api.extensions.ExtensionArray | pd.Index):
        return pd.Series(values, copy=True).array
    if type(values).__module__.startswith(("polars", "pyarrow")):
        return from_arrow(pa.table({name: values})[0], Spelling(exact=True))
    if isinstance(values, np.ma.MaskedArray):
        return pd.Series(values).to_numpy()
    try:
        column = np.array(values)
    except ValueError:
        column = np.empty((0, 0))
    rounded = column.dtype.kind == "f" and isinstance(values, list) and (abs(column) > 2**53).any()
    if rounded or (column.dtype.kind in "US" and not isinstance(values, np.ndarray)):
        column = np.array(values, dtype=object)  # Or long ids would merge, and NaN become "nan".
    if column.ndim == 2 and column.shape[1] == 1:
        return column[:, 0]
    if column.ndim > 1:
        raise DataError(f"{name!r} must have one value for each row. Split it into columns.")
    return column


def aligned(name: str, values: Any, index: pd.Index) -> Any:
    """Values as a column on this index: a Series by its labels, anything else by position."""
    if isinstance(values, pd.Series):
        if values.index.equals(index):
            return values
        if not values.index.is_unique:
            raise DataError(
                f"{name} has repeated index labels, so it cannot be matched to the data's rows. "
                "Pass its .to_numpy() to match by position."
            )
        places = values.index.get_indexer(index)
        if (places < 0).any():
            raise DataError(
                f"{name} has no value for the rows {listing(index[places < 0])}. Give it the "
                "data's index, or pass its .to_numpy() to match by position."
            )
        return values.iloc[places]
    if values.ndim == 0:
        return values.repeat(len(index))
    if len(values) != len(index):
        raise DataError(
            f"{name} has {len(values):,} values and the data have {len(index):,} rows. "
            "Give one value for each row."
        )
    return values if isinstance(values, np.ndarray) else pd.Series(values, index=index)


def own_vector(name: str, values: Any) -> Any:
    """A private copy of a vector that the caller passed beside the data."""
    column = _own_column(name, values)
    if column.ndim == 0:
        raise DataError(
            f"{name} must be a column's name or one value for each row, not {values!r}."
        )
    return converted(column)


class NarwhalsSource(MemorySource):
    def __init__(self, data: Any) -> None:
        import narwhals

        self.frame = narwhals.from_native(data, pass_through=True)
        if not isinstance(self.frame, narwhals.DataFrame | narwhals.LazyFrame):
            if not hasattr(data, "__arrow_c_array__") or not hasattr(data, "column_names"):
                raise DataError(
                    f"Cannot read data of type {type(data).__name__}. Pass a pandas, Polars or "
                    "Arrow table, a dict of columns, the path of a file, a Dask DataFrame, "
                    "or a function that returns an iterator of tables."
                )

            self.frame = narwhals.from_native(pa.table(data))
        self.header = _header(tuple(self.frame.collect_schema().names()))

    def whole(self, names: Sequence[str]) -> Table:
        stored = [self.header.stored[at] for at in self.require(names) or [0]]
        chosen = self.frame.select(*dict.fromkeys(stored))
        chosen = chosen.collect() if hasattr(chosen, "collect") else chosen
        arrow, dtypes, columns = chosen.to_arrow(), chosen.schema, []
        for name in stored:
            column = arrow[name]
            if hasattr(dtypes[name], "categories"):  # Some Polars give Arrow an Enum as unordered.
                column = from_arrow(column, Spelling(exact=True))
                column = column.set_categories(dtypes[name].categories, ordered=True)
            columns.append(column)
        return self._table(names, columns, pd.RangeIndex(len(arrow)))
