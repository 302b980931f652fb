"""Rows that are read again on every pass, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import pandas as pd

from formulareg.design.encode import DesignRows, FrameRows
from formulareg.design.frame import Roles, Tally
from formulareg.design.schema import Schema
from formulareg.design.teaching import skipping_none
from formulareg.errors import DataError
from formulareg.numerics.arrays import Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Fold, Merge, State
from formulareg.sources.table import Source, Table


@dataclass
class Census:
    """What any pass finds out on the way."""

    tally: Tally = field(default_factory=Tally)
    level_counts: dict[str, Ints] = field(default_factory=dict)
    cautions: frozenset[str] = frozenset()

    def __add__(self, other: Census) -> Census:
        counts = self.level_counts | {
            name: count + self.level_counts.get(name, 0)
            for name, count in other.level_counts.items()
        }
        return Census(self.tally + other.tally, counts, self.cautions | other.cautions)


class StreamRows(DesignRows):
    in_memory = False

    def __init__(
        self,
        schema: Schema,
        source: Source,
        roles: Roles,
        recode: Callable[[Mapping[str, list[Any]]], Schema] | None = None,
    ) -> None:
        self.recode = recode  # Gives the schema for fewer levels, until these are confirmed.
        self.schema, self.source, self.roles, self.layout = schema, source, roles, schema.layout
        self.columns = list(dict.fromkeys([*schema.columns, *roles.columns]))
        self._census: Census | None = None

    @property
    def census(self) -> Census:
        if self._census is None:
            self.reduce(lambda blocks: True, max)
        assert self._census is not None
        return self._census

    @property
    def tally(self) -> Tally:  # type: ignore[override]
        return self.census.tally

    @property
    def cautions(self) -> frozenset[str]:  # type: ignore[override]
        return self.census.cautions

    @cached_property
    def index(self) -> pd.Index:  # type: ignore[override]
        indexes = [rows.index for rows in self.chunks()]
        return indexes[0].append(indexes[1:])

    def take(self, rows: Ints | slice) -> Block:
        raise DataError(
            "This needs rows in any order, and these data are read in chunks. "
            "Load them, or a sample of them, as a table."
        )

    def chunks(self, *also: str) -> Iterator[FrameRows]:
        tally = Tally()
        for table in filter(len, self.source.tables(list(dict.fromkeys([*self.columns, *also])))):
            rows = FrameRows(self.schema, self.schema.frame(table, self.roles))
            tally += rows.tally
            yield rows
        self._check(tally)

    def under(self, schema: Schema) -> StreamRows:
        rows = StreamRows(schema, self.source, self.roles)
        rows._census = self._census
        return rows

    def blocks(self) -> Iterator[Block]:
        return (block for rows in self.chunks() for block in rows.blocks())

    def head(self) -> Block:
        return self._head

    @cached_property
    def _head(self) -> Block:
        return next(rows.head() for rows in self.chunks() if rows.size)

    def reduce(self, fold: Fold[State], merge: Merge[State]) -> State:
        schema, roles, first_pass = self.schema, self.roles, self._census is None
        merge_states = skipping_none(merge)

        def fold_tables(tables: Iterator[Table]) -> tuple[Any, Census]:
            census = Census()

            def blocks() -> Iterator[Block]:
                nonlocal census
                for table in filter(len, tables):
                    rows = FrameRows(schema, schema.frame(table, roles))
                    counts = rows.level_counts() if first_pass else {}
                    census += Census(rows.tally, counts, frozenset(rows.frame.cautions))
                    yield from rows.blocks()

            stream = blocks()
            first = next(stream, None)
            state = None if first is None else fold(chain([first], stream))
            for _ in stream:  # A fold may stop early; the census may not.
                pass
            return state, census

        state, census = self.source.reduce(
            self.columns, fold_tables, lambda a, b: (merge_states(a[0], b[0]), a[1] + b[1])
        )
        self._check(census.tally)
        self._census = self._census or census
        return state

    def _check(self, tally: Tally) -> None:
        before = self._census.tally if self._census else tally
        if (before.size, before.dropped) != (tally.size, tally.dropped):
            raise DataError(
                f"The data have changed: one pass found {before.size:,} usable rows and another "
                f"{tally.size:,}. They must give the same rows each time they are read."
            )
        tally.require_rows()
