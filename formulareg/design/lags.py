"""lag, lead and diff. Each call becomes a column, computed before any row is dropped or held out.

The column is named by the call's text, so all that follows sees one more input of the model.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.forms import Form
from formulareg.design.frame import cluster_keys
from formulareg.design.steps import Step
from formulareg.design.variables import Values, Variable
from formulareg.errors import DataError
from formulareg.formula.categories import Categories
from formulareg.numerics.arrays import Ints
from formulareg.sources.table import Source, Table
from formulareg.sources.text import Header

INDEX = "(index)"  # The time's column, where the table's own index serves.


@dataclass(frozen=True, eq=False)
class Lag:
    operand: Variable
    steps: int  # Back in time, so negative for a lead.
    difference: bool = False
    part: int = 0  # Which column of an operand that has several.


@dataclass(frozen=True, eq=False)
class Timeline:
    time: str
    panel: str | None
    step: Step
    lags: dict[str, Lag] = field(default_factory=dict)  # By column, each after those that it reads.

    def needed_for(self, columns: Collection[str]) -> Timeline:
        """With only the lags among these columns, and those that they read."""
        needed = set(columns)
        for name, lag in reversed(self.lags.items()):
            needed.update(lag.operand.expression.columns if name in needed else ())
        return replace(self, lags={n: lag for n, lag in self.lags.items() if n in needed})

    @property
    def columns(self) -> list[str]:
        """Those of the data that the lags read."""
        read = [name for lag in self.lags.values() for name in lag.operand.expression.columns]
        names = dict.fromkeys([*read, self.time, self.panel])
        return [name for name in names if name and name != INDEX and name not in self.lags]


def operands(timeline: Timeline | None) -> dict[str, Variable]:
    """What each lag's column is made of."""
    return {} if timeline is None else {name: lag.operand for name, lag in timeline.lags.items()}


def has_dated_index(table: Table) -> bool:
    return isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex)


def with_index(table: Table) -> Table:
    return Table(table.columns | {INDEX: table.index.to_series()}, table.index)


def needs_memory() -> DataError:
    return DataError(
        "lag(), lead() and diff() need the rows in memory, and these data are read in chunks. "
        "Load the columns as a table, or compute the lags first."
    )


class Calendar:
    """The rows of a table by unit and time."""

    def __init__(self, timeline: Timeline, table: Table) -> None:
        times, self.size = table.columns[timeline.time], timeline.step.size
        known, units = np.asarray(pd.notna(times)), np.zeros(len(table), np.int64)
        if timeline.panel is not None:
            keys, absent, _ = cluster_keys(table, timeline.panel)
            known, units = known if absent is None else known & ~absent, pd.factorize(keys)[0]
        self.rows = known.nonzero()[0]
        ticks = pd.Index(timeline.step.ticks(times, timeline.time)[self.rows])
        self.codes, self.ticks = ticks.factorize()
        self.starts = units[self.rows] * len(self.ticks)
        self.keys = pd.Index(self.starts + self.codes)
        if not self.keys.is_unique:
            raise _repeated(timeline, table.take(self.rows[self.keys.duplicated()][:1]))

    def column(self, lag: Lag, table: Table, values: Values) -> Any:
        """A row where the operand is undefined gives inf, which is refused if it is used."""
        earlier = self._earlier(lag.steps, len(table))
        data: Any = values.data
        if (column := lag.operand.expression.syntax.bare_column) and not lag.difference:
            array = pd.Series(table.columns[column], copy=False).array
            if array.dtype.kind in "iub":  # They need room for a missing value.
                array = pd.array(array.to_numpy(), None) if not array.isna().any() else array
            return pd.Series(array.take(earlier, allow_fill=True), table.index)
        if isinstance(data, Categories):
            codes = (
                data.codes if values.missing is None else np.where(values.missing, -1, data.codes)
            )
            lagged = pd.Categorical.from_codes(np.append(codes, -1)[earlier], data.distinct)
            is_logical = lagged.categories.dtype == bool
            return pd.Series(lagged, table.index, "boolean" if is_logical else None)
        numbers = np.append(data[:].reshape(len(table), lag.operand.width)[:, lag.part], np.nan)
        for mask, mark in ((values.missing, np.nan), (values.faulty, np.inf)):
            if mask is not None:
                numbers[:-1][mask] = mark
        now, then = numbers[:-1], numbers[earlier]
        if not lag.difference:
            return then
        with np.errstate(invalid="ignore"):
            return np.where(np.isinf(now) & np.isinf(then), np.inf, now - then)

    def _earlier(self, steps: int, size: int) -> Ints:
        """For each row, the row of its unit that many steps before, or -1."""
        places = np.full(size, -1)
        if len(self.rows) and abs(shift := steps * self.size) < 2**62:
            codes = self.ticks.get_indexer(self.ticks - shift)[self.codes]
            found = self.keys.get_indexer(pd.Index(np.where(codes < 0, -1, self.starts + codes)))
            places[self.rows] = np.append(self.rows, -1)[found]
        return places


def _repeated(timeline: Timeline, row: Table) -> DataError:
    def shown(column: str) -> str:
        return f"{column.strip('()')} {pd.Series(row.columns[column]).iloc[0]}"

    if timeline.panel is None:
        return DataError(
            f"Several rows have {shown(timeline.time)}, so a lag could be any of them. Pass "
            "panel= the column that tells the series apart."
        )
    return DataError(
        f"Several rows have {shown(timeline.time)} within {shown(timeline.panel)}. Give each unit "
        "one row for each time, or pass panel= a column that tells the series apart."
    )


class LaggedSource(Source):
    """Further rows, with the lags that they give among themselves."""

    def __init__(
        self,
        source: Source,
        timeline: Timeline,
        names: Mapping[str, Any],
        forms: Mapping[str, Form],
        computed: Collection[str],
    ) -> None:
        self.source, self.timeline, self.apart = source, timeline, source.apart
        self.constants, self.forms, self.computed = names, forms, computed
        added = (name for name in timeline.lags if name not in source.names)
        self.header = Header((*source.header.stored, *added))

    def whole(self, names: Sequence[str]) -> Table | None:
        timeline = self.timeline.needed_for(names)
        if not timeline.lags:
            return self.source.whole(names)
        plain = list(
            dict.fromkeys([*(n for n in names if n not in timeline.lags), *timeline.columns])
        )
        self.source.require(plain)
        if (table := self.source.whole(plain)) is None:
            raise needs_memory()
        if timeline.time == INDEX:
            if not has_dated_index(table):
                raise DataError("The fit's lags follow an index of dates. Give these rows one too.")
            table = with_index(table)
        table = Table(dict(table.columns), table.index)
        for name in timeline.columns:
            self._conform(table, name, table.columns[name])
        calendar = Calendar(timeline, table)
        for name, lag in timeline.lags.items():
            lag.operand.require_row_wise(self.constants, "to predict new rows")
            values = lag.operand.on(table, self.constants)
            self._conform(table, name, calendar.column(lag, table, values))
        return table.select(names)

    def tables(self, names: Sequence[str]) -> Iterator[Table]:
        table = self.whole(names)
        return self.source.tables(names) if table is None else iter([table])

    def _conform(self, table: Table, name: str, column: Any) -> None:
        computed = name in self.computed
        table.columns[name] = self.forms[name].conformed(name, column, table.index, computed)
