"""What must be known of streamed rows before they can be encoded: their kinds and their levels."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.learning import CHUNKED, is_blank, typed_like
from formulareg.design.levels import Seen
from formulareg.design.variables import Values, Variable, depends_on_rows, probed
from formulareg.errors import DataError
from formulareg.formula.categories import Categories
from formulareg.sources.table import Source, Table

HEAD_ROWS = 256
FEWEST_HEAD_ROWS = 8  # On fewer, code that looks at other rows might not be found out.


def head_of(source: Source, columns: list[str], linked: Collection[str]) -> Table:
    """Some rows in which every column that has values shows them, and so its kind.

    From other processes come values, not rows: each column is sorted on its own, unless it is
    `linked` to another by code that may need their real combinations.
    """
    apart = [name for name in columns if source.remote and name not in linked]
    head = None
    for excerpt in source.each(columns, partial(_excerpt, apart)):
        head = excerpt if head is None else _joined(head, excerpt)
        if len(head) >= FEWEST_HEAD_ROWS and not head.isna().all().any():
            break
    if head is None:
        return Table({}, pd.RangeIndex(0))
    for name in columns:
        if stray := source.stray_text(name):
            added = head.iloc[[0] * len(stray)].copy()
            added[name] = pd.Series(stray, dtype=head[name].dtype).array
            head = pd.concat([head, added])
    return Table({name: head[name] for name in columns}, head.index)


def _excerpt(apart: list[str], table: Table) -> pd.DataFrame:
    """The first rows, and the first in which each column has a value."""
    first = table.take(slice(HEAD_ROWS))
    blank = [name for name, column in first.columns.items() if is_blank(column)]
    later = [np.asarray(pd.notna(table.columns[name])).argmax() for name in blank]
    frame = table.take(np.unique([*range(len(first)), *later])).to_frame()
    for name in apart:
        with suppress(TypeError, NotImplementedError):  # Such values have no order.
            frame[name] = frame[name].sort_values().array
    return frame


def _joined(head: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    """The head, lengthened if it is short, with values from a later chunk in its blank columns."""
    if len(head) < FEWEST_HEAD_ROWS and head.dtypes.equals(later.dtypes):
        return pd.concat([head, later])
    for name in head:
        if is_blank(head[name]) and len(present := later[name].dropna()):
            head[name] = present.iloc[np.arange(len(head)) % len(present)].array
    return head


def levels_in(values: Mapping[str, Values], rows: np.ndarray | None) -> dict[str, Seen]:
    factors = {name: each.data for name, each in values.items()}
    return {n: Seen.of(data, rows) for n, data in factors.items() if isinstance(data, Categories)}


def survey(
    source: Source, head: Table, variables: Mapping[str, Variable], names: Mapping[str, Any]
) -> dict[str, Seen]:
    """At most one pass: each factor's values, and a check of unknown code on every chunk."""
    surveyed = {n: each for n, each in variables.items() if each.categorical or each.spot_check}
    if not surveyed:
        return {}
    columns = list({name: None for each in surveyed.values() for name in each.expression.columns})
    example = head.select(columns)

    def look(chunk: Table) -> dict[str, Seen]:
        table = typed_like(example, chunk)
        values = {name: each.on(table, names) for name, each in surveyed.items()}
        for name, each in surveyed.items():
            if each.spot_check and not probed(each, table, names, values[name]).row_wise:
                raise depends_on_rows(each.expression, CHUNKED)
        return levels_in(values, None)

    def fold(tables: Iterator[Table]) -> dict[str, Seen]:
        return reduce(_merge, map(look, filter(len, tables)), {})

    seen = source.reduce(columns, fold, _merge)
    for name, each in seen.items():
        if not each.values:
            raise DataError(f"No rows are left to use: {name} is missing in all. Leave it out.")
    return seen


def _merge(a: dict[str, Seen], b: dict[str, Seen]) -> dict[str, Seen]:
    return {name: _add(a[name], b[name]) for name in a} if a and b else a or b


def _add(a: Seen, b: Seen) -> Seen:
    """Integers in one chunk and floats in another are floats, as they would be in one table."""
    total = a + b
    if {type(next(iter(each.values), None)) for each in (a, b)} != {int, float}:
        return total
    levels = (float(v) if type(v) is int and float(v) == v else v for v in total.values)
    return replace(total, values=dict.fromkeys(levels))
