"""How far to move a column in each row, so that a difference gives the derivative there."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.schema import Schema
from formulareg.errors import DataError
from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.sources.columns import as_numbers
from formulareg.sources.table import Table

FIRST_STEP = 1e-3  # Of the column's SD.
# A step suits a row if halving it changes the difference by less than this share. Richardson's
# rule then leaves about the square of that.
AGREEMENT = 1e-6
SHRINKAGE = 8
SMALLEST_STEP = 2.0**-40  # Of the value: a smaller step would be mostly its rounding.
MOST_SHRINKINGS = 30


def shifted(schema: Schema, table: Table, column: str, shift: Floats) -> Table:
    values = table.columns[column]
    if schema.forms[column].kind == "time":
        values = pd.Series(values, table.index) + pd.to_timedelta(shift, "D")
    else:
        values = as_numbers(values, column) + shift
    return Table(table.columns | {column: values}, table.index)


def smooth_steps(
    schema: Schema, variables: Collection[str], column: str, table: Table, sample: Any
) -> Floats:
    """(n,) Powers of two over which these variables are smooth. `sample` has usual values."""
    x, usual = np.nan_to_num(as_numbers(table.columns[column], column)), as_numbers(sample, column)
    usual = np.where(np.isnan(usual), x, usual)
    first = np.full(len(x), FIRST_STEP * (np.std(usual - usual[0]) or abs(usual[0]) or 1.0))
    smallest = np.abs(x) * SMALLEST_STEP
    steps = 2.0 ** np.floor(np.log2(np.maximum(first, smallest)))
    for name in variables:
        expression = schema.variables[name].expression
        if expression.syntax.bare_column is not None:
            continue
        values, own = partial(_values, schema, name, column), table.select(expression.columns)
        here, rough = values(own, 0 * x), np.arange(len(x))
        # An average slope, beside which that of a cube near zero needs no small relative error.
        reach = np.nan_to_num(np.abs(values(own, usual[::-1] - x) - here), posinf=0).max(axis=1)
        negligible = AGREEMENT**2 * np.median(reach) / first[0]
        for _ in range(MOST_SHRINKINGS):
            rows, h = own if len(rough) == len(x) else own.take(rough), steps[rough]
            with np.errstate(invalid="ignore"):
                wide, narrow = ((values(rows, s * h) - values(rows, -s * h)) / s for s in (1, 0.5))
                allowed = AGREEMENT * np.abs(narrow) + 64 * EPSILON * np.abs(here[rough])
                smooth = np.abs(wide - narrow).max(axis=1) <= allowed.max(axis=1) + negligible * h
            rough = rough[~(smooth & np.isfinite(narrow).all(axis=1))]
            steps[rough] /= SHRINKAGE
            if not len(rough) or (steps[rough] < smallest[rough]).any():
                break
        # A variable that is flat on a side of every row, and differs between them, has jumps.
        below, at, above = (values(own, usual - x + side * first / 64) for side in (-1, 0, 1))
        if len(rough) or (reach.any() and not ((below != at) & (at != above)).any()):
            raise DataError(
                f"The prediction jumps as {column} changes, through {name}, so it has no slope. "
                "Write the step as a factor, with C(), cut() or a comparison, or leave it out with "
                "variables=."
            )
    return steps


def _values(schema: Schema, name: str, column: str, table: Table, shift: Floats) -> Floats:
    """(n, width) A numeric variable with the column moved. It is not finite where undefined."""
    data: Any = schema.variables[name].on(shifted(schema, table, column, shift), schema.names).data
    return data[:].reshape(len(table), -1)
