"""The data behind a fit, kept for the figures that need its rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.crossing import refuse_crossing
from formulareg.design.encode import DesignRows, FrameRows
from formulareg.design.frame import Frame, Roles
from formulareg.design.lags import has_dated_index
from formulareg.design.stream import StreamRows
from formulareg.design.timing import stepped
from formulareg.errors import DataError
from formulareg.formula.categories import Categories
from formulareg.sources.frames import aligned, own_vector
from formulareg.sources.table import Source, Table


@dataclass(frozen=True, eq=False)
class TrainingData:
    """`source` offers the columns that the fit did not use. It is left out of a pickle."""

    rows: DesignRows
    source: Source | None

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingData, (self.rows, None)

    @property
    def roles(self) -> Roles:
        assert isinstance(self.rows, FrameRows | StreamRows)
        return self.rows.roles if isinstance(self.rows, StreamRows) else self.rows.frame.roles

    def column(self, column: Any, role: str) -> Any:
        """A column's name or a vector, as values for every row of the table in memory."""
        assert isinstance(self.rows, FrameRows)
        table = self.rows.frame.table
        if not isinstance(column, str):
            return aligned(role, own_vector(role, column), table.index)
        if column in table.columns:
            if self.source is not None:
                self.source.require_distinct([column])
            return table.columns[column]
        if self.source is None:
            raise DataError(f"The fit did not keep {column!r}. Pass {role} its values as a Series.")
        self.source.require([column])
        spot_check = [name for name in table.columns if name in self.source.names][:1]
        now = self.source.whole([*spot_check, column])
        if now is None or not _same_rows(now, table, spot_check):
            raise DataError(
                f"The data have changed since the fit, so {column!r} may not match its rows. "
                f"Pass {role} its values as a Series, or fit again."
            )
        self.source.require_distinct([column])
        return now.columns[column]

    def used(self, column: Any, role: str) -> pd.Series:
        """A column's name or a vector, as values for the rows that the fit used."""
        rows = self.rows
        if isinstance(rows, StreamRows):
            name = _streamed_name(rows, column, role)
            chunks = [_kept(chunk, chunk.frame.table.columns[name]) for chunk in rows.chunks(name)]
            return pd.concat(chunks)
        assert isinstance(rows, FrameRows)
        return _kept(rows, self.column(column, role))

    def tables(self) -> Iterator[Table]:
        """The rows that the fit used, a chunk at a time."""
        chunks = ((each.frame.table, each.kept) for each in self.rows.chunks())
        return (table if kept is None else table.take(kept) for table, kept in chunks)

    def categories(self, column: Any, role: str) -> Categories:
        return Categories.of(self.used(column, role))

    def clustered(self, clusters: tuple[Any, ...]) -> TrainingData:
        """The same rows, labelled with these clusters."""
        rows = self.rows
        if isinstance(rows, StreamRows):
            names = tuple(_streamed_name(rows, each, "cluster=") for each in clusters)
            rows = StreamRows(rows.schema, rows.source, replace(rows.roles, clusters=names))
        else:
            assert isinstance(rows, FrameRows)
            frame = rows.frame
            added = {f"(cluster {n})": self.column(c, "cluster=") for n, c in enumerate(clusters)}
            table = Table(frame.table.columns | added, frame.table.index)
            roles = replace(frame.roles, clusters=tuple(added), missing="drop")
            rows = _recast(rows, table, roles)
        return self._with_all(rows, "cluster")

    def timed(self, time: str | None, panel: str | None) -> TrainingData:
        """The same rows, placed in time for errors that follow it."""
        rows, given = self.rows, {n: role for n, role in ((time, "time="), (panel, "panel=")) if n}
        if not given and not (isinstance(rows, FrameRows) and has_dated_index(rows.frame.table)):
            return self
        roles = replace(self.roles, time=time, panel=panel, serial=True, missing="drop")
        if isinstance(rows, StreamRows):
            for name, role in given.items():
                _streamed_name(rows, name, role)
            rows = StreamRows(rows.schema, rows.source, stepped(roles, rows.source, None)[0])
        else:
            assert isinstance(rows, FrameRows)
            added = {name: self.column(name, role) for name, role in given.items()}
            table = Table(rows.frame.table.columns | added, rows.frame.table.index)
            roles, timed = stepped(roles, None, table)
            rows = _recast(rows, timed or table, roles)
        return self._with_all(rows, "time or panel")

    def _with_all(self, rows: DesignRows, role: str) -> TrainingData:
        if lost := self.rows.size - rows.size:
            raise DataError(
                f"The {role} is missing in {lost:,} of the rows used. Fill it in, or pass it "
                "to fit(), which drops those rows."
            )
        if rows.size > self.rows.size:
            raise DataError(
                f"The fit dropped rows that lack its own {role}. Pass the new one to fit()."
            )
        return TrainingData(rows, self.source)


def _recast(rows: FrameRows, table: Table, roles: Roles) -> FrameRows:
    """The same rows under other roles. Those that the fit dropped stay out."""
    frame = rows.frame
    refuse_crossing(frame.variables, frame.values, table, rows.schema.names, roles)
    left_out = {
        **frame.left_out,
        **{n: m for n, m in frame.gaps.items() if n in frame.roles.columns},
    }
    return FrameRows(rows.schema, Frame(table, frame.variables, frame.values, roles, left_out))


def _streamed_name(rows: StreamRows, column: Any, role: str) -> str:
    if not isinstance(column, str):
        raise DataError(f"With data that are read in chunks, {role} must be a column's name.")
    rows.source.require([column])
    rows.source.require_distinct([column])
    return column


def _kept(rows: FrameRows, values: Any) -> pd.Series:
    series = pd.Series(getattr(values, "array", values), index=rows.frame.table.index)
    return series if rows.kept is None else series.iloc[rows.kept]


def _same_rows(now: Table, before: Table, names: list[str]) -> bool:
    if not now.index.equals(before.index):
        return False
    pairs = ((now.columns[name], before.columns[name]) for name in names)
    return all(pd.Series(np.asarray(a)).equals(pd.Series(np.asarray(b))) for a, b in pairs)
