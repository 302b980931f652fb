"""Where rows come from: tables in memory, files, functions that yield chunks, and Dask."""

from __future__ import annotations

from typing import Any

from formulareg.sources.frames import in_memory
from formulareg.sources.table import Source, Table

__all__ = ["Source", "Table", "open_source"]


def open_source(data: Any) -> Source:
    """The source for anything that users may pass as data. No rows are read yet."""
    return data if isinstance(data, Source) else in_memory(data)
