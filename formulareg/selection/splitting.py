"""split(): training rows and test rows, in the kind of table that came in."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.steps import moments
from formulareg.errors import DataError, check_fraction, listing
from formulareg.numerics.arrays import Ints
from formulareg.numerics.folds import shuffled
from formulareg.selection.candidate import needs_memory
from formulareg.sources import Source, open_source
from formulareg.sources.frames import MemorySource, NarwhalsSource, aligned


def split(
    data: Any, test_size: float = 0.2, seed: int | None = 0, *, time: str | None = None
) -> tuple[Any, Any]:
    """(train, test): the rows, in the order, of scikit-learn's train_test_split(random_state=seed).

    test_size: a share of the rows, or a whole number of them.
    time: a column's name. The test rows are then the latest: the fewest whole periods that make up
        `test_size`, short of all. Both parts keep the order of the rows.
    Both parts are the same kind of table as `data`. A file gives DataFrames.
    """
    source = open_source(data)

    def positions(size: int) -> tuple[Ints, Ints]:
        count = _test_rows(size, test_size)
        if time is not None:
            return _earlier_and_latest(source, time, count)
        order = shuffled(size, seed)
        return order[count:], order[:count]

    if not isinstance(source, MemorySource):
        if (table := source.whole(source.names)) is None:
            raise needs_memory("a shuffle picks rows by their position in the table")
        data = table.to_frame()
    elif isinstance(data, Mapping):
        index = source.whole(source.names).index
        data = {k: aligned(k, v, index) if isinstance(v, pd.Series) else v for k, v in data.items()}
        train, test = positions(len(index))
        return tuple({k: _take(v, rows) for k, v in data.items()} for rows in (train, test))  # type: ignore[return-value]
    elif isinstance(source, NarwhalsSource) and hasattr(source.frame, "collect"):
        train, test = split(source.frame.collect().to_native(), test_size, seed, time=time)
        return (train.lazy(), test.lazy()) if hasattr(train, "lazy") else (train, test)
    train, test = positions(len(data))
    return _take(data, train), _take(data, test)


def _test_rows(size: int, test_size: Any) -> int:
    if isinstance(test_size, Integral) and not isinstance(test_size, bool):
        count = int(test_size)
    else:
        check_fraction("test_size, unless it is a whole number of rows,", test_size)
        count = math.ceil(test_size * size)
    if not 0 < count < size:
        raise DataError(
            f"test_size={test_size!r} asks for {count:,} of the {size:,} rows. Choose one that "
            "leaves both parts at least one row."
        )
    return count


def _earlier_and_latest(source: Source, time: str, count: int) -> tuple[Ints, Ints]:
    if not isinstance(time, str):
        raise DataError("time= takes one column's name. Add it to the data as a column.")
    source.require([time])
    table = source.whole([time])
    assert table is not None
    times = moments(table.columns[time], time)
    if (absent := np.isnan(times)).any():
        raise DataError(
            f"The time {time!r} is missing in the rows {listing(table.index[absent])}, which are "
            "then neither early nor late. Fill it in, or drop those rows."
        )
    latest = (times >= np.partition(times, -count)[-count]) & (times > times.min())
    if not latest.any():
        raise DataError(f"Every row has the same {time!r}, so none is later. Leave time= out.")
    return (~latest).nonzero()[0], latest.nonzero()[0]


def _take(values: Any, rows: Ints) -> Any:
    if isinstance(values, list | tuple | range):
        taken = [values[row] for row in rows.tolist()]
        return tuple(taken) if isinstance(values, tuple) else taken
    if np.isscalar(values) or not hasattr(values, "__len__"):
        return values  # A single value stands for every row.
    if isinstance(values, np.ndarray):
        return values[rows]
    # Polars has no take(), and its brackets pick rows.
    return values.take(rows) if hasattr(type(values), "take") else values[rows]
