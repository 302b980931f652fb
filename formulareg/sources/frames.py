"""Tables in memory: pandas, dicts, and through narwhals Polars, Arrow and their kin."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import DataError, listing
from formulareg.sources.table import Source, Table

ROWS_IN_CACHE = 4096
_ALWAYS_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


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
    if isinstance(dtype := series.dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
        return _arrow_column(series.array.__arrow_array__(), series.index)  # A dictionary.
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
        self.source, self.added, self.names = source, added, (*source.names, *added)

    def whole(self, names: Sequence[str]) -> Table:
        table = self.source.whole([name for name in names if name not in self.added])
        assert table is not None
        wanted = (name for name in names if name in self.added)
        added = {name: aligned(name, np.array(self.added[name]), table.index) for name in wanted}
        return Table(table.columns | added, table.index)


class PandasSource(MemorySource):
    def __init__(self, frame: pd.DataFrame, labels: list[Any] | None = None) -> None:
        self.frame, self.labels = frame, labels or frame.columns.tolist()
        self.names = tuple(map(str, self.labels))

    def whole(self, names: Sequence[str]) -> Table:
        label_of = dict(zip(self.names, self.labels, strict=True))
        columns = {name: detached(self.frame[label_of[name]]) for name in names}
        if len(index := self.frame.index.view()) > 10 * ROWS_IN_CACHE:
            columns = _unstrided(columns)
        return Table(columns, index)

    def snapshot(self) -> Source:
        if not _copies_on_write():
            return self
        return PandasSource(self.frame.copy(deep=False), self.labels)


class DictSource(MemorySource):
    """Columns by name. Single values stand for every row, so a dict of them is one row."""

    def __init__(self, columns: Mapping[Any, Any], index: pd.Index | None = None) -> None:
        self.columns = {str(name): values for name, values in columns.items()}
        self.names, self.index = tuple(self.columns), index

    def whole(self, names: Sequence[str]) -> Table:
        given = {name: _own_column(name, self.columns[name]) for name in names or self.names[:1]}
        lengths = {name: len(column) for name, column in given.items() if column.ndim}
        if len(set(lengths.values())) > 1:
            sizes = listing(f"{name}: {length}" for name, length in lengths.items())
            raise DataError(f"The columns differ in length ({sizes}). Give each the same rows.")
        indexes = [column.index for column in given.values() if isinstance(column, pd.Series)]
        index = indexes[0] if indexes else self.index
        if index is None:
            index = pd.RangeIndex(max(lengths.values(), default=1))
        return Table({name: aligned(name, given[name], index) for name in names}, index)


def _own_column(name: str, values: Any) -> Any:
    if isinstance(values, pd.Series):
        return detached(values.copy(deep=False))
    if isinstance(values, pd.api.extensions.ExtensionArray | pd.Index):
        return pd.Series(values, copy=True).array
    if type(values).__module__.startswith(("polars", "pyarrow")):
        import pyarrow as pa

        return from_arrow(pa.table({name: values})).columns[name]
    if isinstance(values, np.ma.MaskedArray):
        return pd.Series(values).to_numpy()
    try:
        column = np.array(values)
    except ValueError:
        column = np.empty((0, 0))
    if column.dtype.kind in "US" and not isinstance(values, np.ndarray):
        column = np.array(values, dtype=object)  # Otherwise NaN would become the text "nan".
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
    return column


class NarwhalsSource(MemorySource):
    def __init__(self, data: Any) -> None:
        import narwhals

        self.frame = narwhals.from_native(data, pass_through=True)
        if not isinstance(self.frame, narwhals.DataFrame | narwhals.LazyFrame):
            if not hasattr(data, "__arrow_c_array__") or not hasattr(data, "column_names"):
                raise DataError(
                    f"Cannot read data of type {type(data).__name__}. Pass a pandas, Polars or "
                    "Arrow table, a dict of columns, the path of a CSV or Parquet file, a Dask "
                    "DataFrame, or a function that returns an iterator of tables."
                )
            import pyarrow as pa

            self.frame = narwhals.from_native(pa.table(data))
        self.names = tuple(self.frame.collect_schema().names())

    def whole(self, names: Sequence[str]) -> Table:
        chosen = self.frame.select(*(names or self.names[:1]))
        chosen = chosen.collect() if hasattr(chosen, "collect") else chosen
        table = from_arrow(chosen.to_arrow())
        for name, dtype in chosen.schema.items():
            if hasattr(dtype, "categories"):  # An older Polars gives Arrow an Enum as unordered.
                table.columns[name] = table.columns[name].cat.set_categories(dtype.categories, True)
        return table


def from_arrow(table: Any, start: int = 0) -> Table:
    """An Arrow table or batch as a Table whose rows are numbered from `start`."""
    index = pd.RangeIndex(start, start + table.num_rows)
    named = zip(table.column_names, table.columns, strict=True)
    return Table({name: _arrow_column(column, index) for name, column in named}, index)


def _arrow_column(column: Any, index: pd.Index) -> Any:
    import pyarrow as pa

    kind = column.type
    whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    if pa.types.is_floating(kind) or (whole and not column.null_count):
        return column.to_numpy(zero_copy_only=False)
    if pa.types.is_timestamp(kind):
        return column.to_pandas().set_axis(index)
    if pa.types.is_dictionary(kind):
        signed = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)  # For older Arrows.
        series = column.cast(signed).to_pandas().set_axis(index)
        if kind.ordered:
            return series
        # Such a dictionary is in order of appearance, which must not choose the reference level.
        return series.cat.reorder_categories(series.cat.categories.sort_values())
    if pa.types.is_string_view(kind):
        column = column.cast(pa.large_string())
    return pd.Series(pd.arrays.ArrowExtensionArray(column), index=index, copy=False)
