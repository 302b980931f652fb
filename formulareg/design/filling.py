"""Gaps in a variable's inputs, filled as the training rows taught."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from formulareg.formula.categories import Categories
from formulareg.numerics.arrays import Bools
from formulareg.sources.columns import as_numbers, as_times, kind_of
from formulareg.sources.table import Table

MISSING_LEVEL = "(missing)"


def filled(table: Table, medians: Mapping[str, float] | None) -> Table:
    """The table with these values in its gaps. Those of times are in days."""
    if not medians:
        return table
    columns = dict(table.columns)
    for name in medians.keys() & columns.keys():
        column, median = columns[name], medians[name]
        if kind_of(column) == "time":
            times = as_times(column).set_axis(table.index)
            moment = pd.Timedelta(days=median).round("us")
            if times.dtype.kind == "M":
                moment += pd.Timestamp(0, tz=times.dt.tz)
            columns[name] = times.fillna(moment.round(times.dt.unit))
        elif (gaps := np.isnan(numbers := as_numbers(column, name))).any():
            numbers = np.where(gaps, median, numbers)
            columns[name] = numbers > 0.5 if kind_of(column) == "bool" else numbers
    return Table(columns, table.index)


def with_missing_level(values: Categories, missing: Bools | None) -> Categories:
    """The level is among the distinct values of every chunk, so that they agree on the order."""
    distinct = values.distinct + [MISSING_LEVEL] * (MISSING_LEVEL not in values.distinct)
    if missing is None:
        return replace(values, distinct=distinct)
    codes = np.where(missing, np.intp(distinct.index(MISSING_LEVEL)), values.codes)
    return replace(values, codes=codes, distinct=distinct)
