"""Where rows come from: tables in memory, files, functions that yield chunks, and Dask.

table       the chunk, and what every source offers
frames      tables in memory; `columns` says what a column holds
files       paths, and what `parquet` and `delimited` files share
dialect     how a delimited file is laid out; `cells` says what its text means
chunks      a function that returns an iterator of tables
partitions  a Dask DataFrame
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

import pandas as pd

from formulareg.errors import DataError
from formulareg.sources.chunks import FunctionSource
from formulareg.sources.delimited import csv_file
from formulareg.sources.files import are_parquet, find_files
from formulareg.sources.frames import PandasSource, in_memory
from formulareg.sources.parquet import ParquetSource
from formulareg.sources.partitions import DaskSource
from formulareg.sources.table import Source, Table

__all__ = ["Source", "Table", "csv_file", "open_source"]


def open_source(data: Any, decimal: str | None = None) -> Source:
    """The source for anything that users may pass as data. `decimal` concerns CSV paths alone."""
    if isinstance(data, pd.DataFrame):
        return PandasSource(data)
    if isinstance(data, Source):
        return data
    paths = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        files = find_files(paths)
        if are_parquet(files):
            return ParquetSource(files)
        return csv_file([file.path for file in files], decimal=decimal or ".")
    # Whoever holds a Dask DataFrame has imported its module.
    if isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ())):
        return DaskSource(data)
    if isinstance(data, Iterator) or hasattr(data, "read_next_batch"):
        raise DataError(
            f"A {type(data).__name__} can be read only once, and a fit reads its rows several "
            "times. Pass a path, or a function that returns a fresh iterator of tables, as in "
            "lambda: pd.read_csv(path, chunksize=100_000)."
        )
    return FunctionSource(data) if callable(data) else in_memory(data)
