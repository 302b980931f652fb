"""How far to move a column in each row, so that a difference gives the derivative there."""

from __future__ import annotations

from collections.abc import Callable, Collection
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
# A step suits a row if halving it changes the slope by less than this share. Richardson's rule
# then leaves about the square of that.
AGREEMENT = 1e-6
SHRINKAGE = 8
SMALLEST_STEP = 2.0**-40  # Of the value: a smaller step would be mostly its rounding.
MOST_SHRINKINGS = 30
RUN = 30_000  # Rows at a time, so that a wide basis is never held whole.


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
    first = FIRST_STEP * (np.std(usual - usual[0]) or abs(usual[0]) or 1.0)
    steps = 2.0 ** np.floor(np.log2(np.maximum(first, np.abs(x) * SMALLEST_STEP)))
    some = np.union1d(np.arange(0, len(x), len(x) // RUN + 1), [usual.argmin(), usual.argmax()])
    for name in variables:
        expression = schema.variables[name].expression
        if expression.syntax.bare_column is not None:
            continue
        values, own = partial(_values, schema, name, column), table.select(expression.columns)
        rows, away = own.take(some), (usual - x)[some]
        below, at, above = (values(rows, away + side * first / 64) for side in (-1, 0, 1))
        reach = np.nan_to_num(abs(values(rows, usual[some[::-1]] - x[some]) - at)).max(axis=1)
        # Beside an average slope, that of a cube near zero needs no small relative error.
        negligible = AGREEMENT**2 * np.median(reach) / first
        runs = (slice(start, start + RUN) for start in range(0, len(x), RUN))
        smooth = all(_shrink(values, own.take(r), x[r], steps[r], negligible) for r in runs)
        # A variable that is flat on a side of every row, and differs between them, has jumps.
        if not smooth or (reach.any() and not ((below != at) & (at != above)).any()):
            raise DataError(
                f"The prediction jumps as {column} changes, through {name}, so it has no slope. "
                "Write the step as a factor, with C(), cut() or a comparison, or leave it out with "
                "variables=."
            )
    return steps


def _shrink(
    values: Callable[[Table, Floats], Floats],
    table: Table,
    x: Floats,
    steps: Floats,
    negligible: float,
) -> bool:
    """Shrink the steps in place, and say whether every row has found one."""
    rough = np.arange(len(table))
    for _ in range(MOST_SHRINKINGS):
        rows, h = table.take(rough), steps[rough]
        up, down, half_up, half_down = (values(rows, share * h) for share in (1, -1, 0.5, -0.5))
        with np.errstate(invalid="ignore"):
            wide, narrow = up - down, 2 * (half_up - half_down)
            allowed = (AGREEMENT * np.abs(narrow) + 64 * EPSILON * np.abs(half_up)).max(axis=1)
            smooth = np.abs(wide - narrow).max(axis=1) - allowed <= negligible * h
        if not len(rough := rough[~smooth]):
            return True
        steps[rough] /= SHRINKAGE
        if (steps[rough] < np.abs(x[rough]) * SMALLEST_STEP).any():
            break
    return False


def _values(schema: Schema, name: str, column: str, table: Table, shift: Floats) -> Floats:
    """(n, width) A numeric variable with the column moved. It is not finite where undefined."""
    data: Any = schema.variables[name].on(shifted(schema, table, column, shift), schema.names).data
    with np.errstate(all="ignore"):
        return data[:].reshape(len(table), -1)
