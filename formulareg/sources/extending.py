"""The caller's data with further columns, as a new table of the same kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from formulareg.sources import open_source
from formulareg.sources.chunks import FunctionSource
from formulareg.sources.frames import MemorySource, NarwhalsSource
from formulareg.sources.partitions import DaskSource
from formulareg.sources.table import Source

Columns = Callable[[Any], dict[str, np.ndarray]]  # The new ones for some data, by position.


def is_chunked(data: Any) -> bool:
    """Whether `extended` adds to each chunk of these data on its own."""
    return isinstance(open_source(data), DaskSource | FunctionSource)


def extended(data: Any, columns: Columns, source: Source) -> Any:
    """Dask and functions stay lazy. Files, which `source` reads, become a DataFrame."""
    if isinstance(source, DaskSource):
        extend = partial(_extended_table, columns)
        return source.frame.map_partitions(extend, meta=extend(source.frame._meta))
    if isinstance(source, FunctionSource):
        return lambda: map(partial(_extended_table, columns), source.function())
    if isinstance(source, MemorySource):
        return _extended_table(columns, data)
    return _read(source).assign(**columns(source))


def _read(source: Source) -> pd.DataFrame:
    table = source.whole(source.names)
    tables = source.tables(source.names) if table is None else [table]
    return pd.concat([each.to_frame() for each in tables])


def _extended_table(columns: Columns, data: Any) -> Any:
    if isinstance(data, pd.DataFrame):
        return data.assign(**columns(data))
    if isinstance(data, Mapping):
        return {**data, **columns(data)}
    if not isinstance(source := open_source(data), NarwhalsSource):
        return _read(source).assign(**columns(source))
    import narwhals

    if isinstance(frame := source.frame, narwhals.LazyFrame):  # Its rows may come in any order.
        collected = _extended_table(columns, frame.collect().to_native())
        return narwhals.from_native(collected).lazy().to_native()
    added = (
        narwhals.new_series(name, values, backend=frame.implementation).fill_nan(None)
        for name, values in columns(data).items()
    )
    table = frame.with_columns(*added).to_native()
    return pa.record_batch(table.to_struct_array().combine_chunks()) if _is_batch(data) else table


def _is_batch(data: object) -> bool:
    return isinstance(data, pa.RecordBatch)
