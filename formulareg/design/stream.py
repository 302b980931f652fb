"""Rows that are read again on every pass, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from itertools import chain
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.encode import DesignRows, FrameRows
from formulareg.design.frame import Roles, RowCounts
from formulareg.design.learning import is_blank, skipping_none
from formulareg.design.schema import Schema
from formulareg.design.variables import Variable, factor_column
from formulareg.errors import DataError
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block, RandomRows
from formulareg.numerics.rows import Fold, Merge, State
from formulareg.sources.columns import as_numbers, kind_of
from formulareg.sources.table import Source, Table

WORD = 2**64
COMPARED_LEVELS = 1000  # Of a factor or of clusters, for those that are spelled alike.


def label_columns(variables: Mapping[str, Variable], roles: Roles) -> list[str]:
    """The columns whose own values are levels or clusters."""
    factors = (factor_column(each.expression) for each in variables.values() if each.categorical)
    return list(
        dict.fromkeys([*filter(None, factors), *roles.clusters, *filter(None, [roles.panel])])
    )


@dataclass(frozen=True)
class Checksum:
    """Of the numbers in a run of rows, however that is cut into chunks.

    With b the sum of a row's bit patterns, `content` is Σb and `order` is Σ(row number × b).
    """

    rows: int = 0
    content: int = 0
    order: int = 0

    @classmethod
    def of(cls, table: Table) -> Checksum:
        bits = np.zeros(len(table), dtype=np.uint64)
        for name, column in table.columns.items():
            if kind_of(column) == "number":
                numbers = as_numbers(column, name)
                bits += np.where(np.isnan(numbers), 0.0, numbers).view(np.uint64)
        bits ^= bits >> np.uint64(29)  # The low bits of round numbers are all zero.
        return cls(len(table), int(bits.sum()), int(bits @ np.arange(len(table), dtype=np.uint64)))

    def __add__(self, other: Checksum) -> Checksum:
        order = self.order + other.order + self.rows * other.content
        return Checksum(self.rows + other.rows, (self.content + other.content) % WORD, order % WORD)


@dataclass(frozen=True)
class PassSummary:
    """What any pass finds out on the way."""

    tally: RowCounts = field(default_factory=RowCounts)
    checksum: Checksum = Checksum()
    occurs: dict[str, Bools] = field(default_factory=dict)  # By factor and level, in usable rows.
    cautions: frozenset[str] = frozenset()
    label_kinds: frozenset[tuple[str, str]] = frozenset()
    cluster_names: dict[str, list[Any]] = field(default_factory=dict)  # The first, by column.

    def __add__(self, other: PassSummary) -> PassSummary:
        occurs = {name: each | self.occurs.get(name, False) for name, each in other.occurs.items()}
        return PassSummary(
            self.tally + other.tally,
            self.checksum + other.checksum,
            self.occurs | occurs,
            self.cautions | other.cautions,
            self.label_kinds | other.label_kinds,
            self.cluster_names
            | {
                column: list(
                    dict.fromkeys([*self.cluster_names.get(column, ()), *names[:COMPARED_LEVELS]])
                )[:COMPARED_LEVELS]
                for column, names in other.cluster_names.items()
            },
        )

    @property
    def every_level_occurs(self) -> bool:
        return all(flags.all() for flags in self.occurs.values())


@dataclass(frozen=True, eq=False)
class _Encoder:
    """All that another process needs to turn chunks into rows."""

    schema: Schema
    roles: Roles
    columns: list[str]
    summed: bool  # Whether it takes a checksum to notice that the data have changed.

    def rows(self, table: Table) -> FrameRows:
        return FrameRows(self.schema, self.schema.frame(table, self.roles))

    def count(self, summary: PassSummary, table: Table, rows: FrameRows) -> PassSummary:
        """The summary with this chunk added."""
        settled = summary.tally.size and summary.every_level_occurs
        counts = {} if settled else rows.level_counts()
        labels = {n: table.columns[n] for n in label_columns(self.schema.variables, self.roles)}
        return summary + PassSummary(
            rows.tally,
            Checksum.of(table.select(self.columns)) if self.summed else Checksum(),
            {name: count > 0 for name, count in counts.items()},
            frozenset(rows.frame.cautions),
            frozenset((n, kind_of(each)) for n, each in labels.items() if not is_blank(each)),
            rows.frame.cluster_names,
        )

    def fold(
        self,
        items: Callable[[FrameRows], Iterator[Any]],
        fold: Callable[[Iterator[Any]], State],
        tables: Iterator[Table],
    ) -> tuple[State | None, PassSummary]:
        """Fold the items, such as blocks, of every chunk. The state is None if there are none."""
        summary = PassSummary()

        def every_item() -> Iterator[Any]:
            nonlocal summary
            for table in filter(len, tables):
                rows = self.rows(table)
                summary = self.count(summary, table, rows)
                yield from items(rows)

        stream = every_item()
        first = next(stream, None)
        state = None if first is None else fold(chain([first], stream))
        for _ in stream:  # A fold may stop early; the summary may not.
            pass
        return state, summary

    def head(self, remote: bool, table: Table) -> Block | None:
        rows = self.rows(table)
        return None if not rows.size else _unlinked(rows.head()) if remote else rows.head()


def _unlinked(block: Block) -> Block:
    """Each column sorted on its own: its mean, median and size remain, and no row does."""

    def apart(values: Any) -> Any:
        return None if values is None else np.sort(values)

    codes, values, labels = (list(map(apart, a)) for a in (block.codes, block.values, block.labels))
    weights, freq, offset = map(apart, (block.weights, block.freq, block.offset))
    table, time, panel = map(apart, (block.table, block.time, block.panel))
    instruments = None if block.instruments is None else _unlinked(block.instruments)
    random = [RandomRows(*map(apart, each)) for each in block.random]
    rest = weights, freq, offset, labels, (), time, panel, instruments, random
    return Block(block.layout, table, codes, values, *rest)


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
        self._encoder = _Encoder(schema, roles, self.columns, not source.notices_changes)
        self._first_pass: PassSummary | None = None

    @property
    def summary(self) -> PassSummary:
        if self._first_pass is None:
            self._pass(lambda rows: iter(()), list, max)
        assert self._first_pass is not None
        return self._first_pass

    @property
    def tally(self) -> RowCounts:  # type: ignore[override]
        return self.summary.tally

    @property
    def cautions(self) -> frozenset[str]:  # type: ignore[override]
        return self.summary.cautions

    @cached_property
    def index(self) -> pd.Index:
        first, *others = filter(len, self._listed(lambda rows: iter([rows.index])))
        return first.append(others)

    def take(self, rows: Ints | slice) -> Block:
        raise DataError(
            "This needs rows in any order, and these data are read in chunks. "
            "Load them, or a sample of them, as a table."
        )

    def chunks(self, *also: str) -> Iterator[FrameRows]:
        summary = PassSummary()
        for table in filter(len, self.source.tables(list(dict.fromkeys([*self.columns, *also])))):
            rows = self._encoder.rows(table)
            summary = self._encoder.count(summary, table, rows)
            yield rows
        self._check(summary, in_order=True)

    def under(self, schema: Schema) -> StreamRows:
        rows = StreamRows(schema, self.source, self.roles)
        rows._first_pass = self._first_pass
        return rows

    def level_counts(self) -> dict[str, Floats]:
        def merge(a: dict[str, Floats], b: dict[str, Floats]) -> dict[str, Floats]:
            return {name: a[name] + b[name] for name in a}

        return self._pass(lambda rows: iter([rows.level_counts()]), partial(reduce, merge), merge)

    def blocks(self) -> Iterator[Block]:
        return (block for rows in self.chunks() for block in rows.blocks())

    def head(self) -> Block:
        return self._head

    @cached_property
    def _head(self) -> Block:
        heads = self.source.each(self.columns, partial(self._encoder.head, self.source.remote))
        head = next((head for head in heads if head is not None), None)
        if head is None:
            self.tally.require_rows()
            raise _changed("one pass found usable rows and another none")
        return head

    def reduce(self, fold: Fold[State], merge: Merge[State]) -> State:
        return self._pass(FrameRows.blocks, fold, merge)

    def reduce_chunks(
        self, blocks: Callable[[FrameRows], Iterator[Block]], fold: Fold[State], merge: Merge[State]
    ) -> State:
        return self._pass(blocks, fold, merge)

    def on_worker(self, job: Callable[[], State]) -> State:
        return self.source.on_worker(job)

    def gather(self, measure: Callable[[Block], Floats]) -> Floats:
        return np.concatenate(self._listed(lambda rows: map(measure, rows.blocks())), axis=-1)

    def _listed(self, items: Callable[[FrameRows], Iterator[Any]]) -> list[Any]:
        """Items that are to line up, row for row, with those of other passes."""
        return self._pass(items, list, add, in_order=True)

    def _pass(
        self,
        items: Callable[[FrameRows], Iterator[Any]],
        fold: Callable[[Iterator[Any]], Any],
        merge: Merge[Any],
        in_order: bool = False,
    ) -> Any:
        merge_states = skipping_none(merge)
        state, summary = self.source.reduce(
            self.columns,
            partial(self._encoder.fold, items, fold),
            lambda a, b: (merge_states(a[0], b[0]), a[1] + b[1]),
        )
        self._check(summary, in_order)
        return state

    def _check(self, summary: PassSummary, in_order: bool) -> None:
        """Refuse a pass that disagrees with the first. Sums do not mind the order of the rows."""
        for name, kind in summary.label_kinds:
            if kind == "text" and (name, "number") in summary.label_kinds:
                raise DataError(
                    f"The column {name!r} holds numbers in some chunks and text in others, so 1 "
                    "and '1' would count as different. Give it one type in every chunk."
                )
        before, tally = self._first_pass or summary, summary.tally
        if (before.tally.size, before.tally.dropped) != (tally.size, tally.dropped):
            raise _changed(
                f"one pass found {before.tally.size:,} usable rows and another {tally.size:,}"
            )
        if before.checksum.content != summary.checksum.content:
            raise _changed("two passes found different numbers")
        if in_order and before.checksum.order != summary.checksum.order:
            raise _changed("two passes found the rows in different orders")
        tally.require_rows()
        self._first_pass = before


def _changed(how: str) -> DataError:
    return DataError(
        f"The data have changed: {how}. They must give the same rows each time they are read."
    )
