"""The groups of `by=`: which there are, which each row is in, and a source of one group's rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import chain
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.filling import MISSING_LEVEL, with_missing_level
from formulareg.design.forms import Form
from formulareg.design.levels import Seen, level_numbers
from formulareg.errors import DataError
from formulareg.formula.categories import Categories
from formulareg.numerics.arrays import Ints
from formulareg.sources import open_source
from formulareg.sources.cells import MISSING
from formulareg.sources.table import Source, State, Table
from formulareg.sources.text import Spelling

MAX_GROUPS = 1_000_000
ABSENT, UNSEEN = -1, -2  # In place of the number of a row's group.


@dataclass(frozen=True, eq=False)
class Groups:
    """The combinations of the columns' values that occur, in the order of their levels."""

    forms: dict[str, Form]  # By column.
    levels: tuple[tuple[Any, ...], ...]  # Of each column.
    cells: Ints  # (columns, G) Each group's level in each.
    sizes: Ints  # (G,) Its rows in the data, usable or not.
    n_absent: int  # The rows in no group.
    fills: bool  # Whether a missing value is a level.

    @classmethod
    def of(cls, columns: Sequence[str], source: Source, table: Table | None, fills: bool) -> Groups:
        """Of the table if there is one, and otherwise from a pass over these columns."""
        source.require_distinct(columns)
        fold = partial(_surveyed, columns, fills)
        found = source.reduce(columns, fold, add) if table is None else fold(iter([table]))
        if not found.sizes:
            found_none = f"{' or '.join(columns)} is missing in every row. Choose another by=."
            raise DataError(found_none if found.n_absent else "The data have no rows.")
        levels = [found.seen[name].levels(name) for name in columns]
        levels = [tuple(sorted(each, key=lambda v: v == MISSING_LEVEL)) for each in levels]
        labels = zip(_numberings(levels), zip(*found.sizes, strict=True), strict=True)
        cells = np.array([[numbering[value] for value in values] for numbering, values in labels])
        order, sizes = np.lexsort(cells[::-1]), np.array(list(found.sizes.values()))
        forms = {name: found.forms[name] for name in columns}
        return cls(forms, tuple(levels), cells[:, order], sizes[order], found.n_absent, fills)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def columns(self) -> list[str]:
        return list(self.forms)

    @cached_property
    def keys(self) -> list[Any]:
        """Each group's value, or its tuple of values if there are several columns."""
        pairs = zip(self.levels, self.cells.tolist(), strict=True)
        values = [[levels[at] for at in cells] for levels, cells in pairs]
        return values[0] if len(values) == 1 else list(zip(*values, strict=True))

    @cached_property
    def _numberings(self) -> list[dict[Any, int]]:
        return _numberings(self.levels)

    @cached_property
    def _cell_index(self) -> pd.Index:
        return pd.MultiIndex.from_arrays(self.cells) if self.levels[1:] else pd.Index(self.cells[0])

    def source(self, data: object) -> Source:
        """Further rows, in which a group such as "01" or "NA" stays text."""
        spellings = {
            name: Spelling(tuple(word for word in MISSING if word in numbering))
            for (name, form), numbering in zip(self.forms.items(), self._numberings, strict=True)
            if form.content == "text"
        }
        return open_source(data).expecting(spellings, self.columns)

    def numbers(self, table: Table) -> Ints:
        """The number of each row's group, or ABSENT or UNSEEN."""
        cells, absent = [], np.zeros(len(table), dtype=bool)
        for (name, form), numbering in zip(self.forms.items(), self._numberings, strict=True):
            values = Categories.of(form.conformed(name, table.columns[name], table.index, False))
            absent |= values.codes < 0
            values = _filled(values) if self.fills else values
            cells.append((level_numbers(values, numbering), values.codes))
        if len(cells) == 1:
            numbers = self._cell_index.get_indexer(cells[0][0])[cells[0][1]]
        else:
            rows = pd.MultiIndex.from_arrays([levels[codes] for levels, codes in cells])
            numbers = self._cell_index.get_indexer(rows)
        if (lost := numbers < 0).any():
            numbers[lost] = np.where(absent[lost], ABSENT, UNSEEN)
        return numbers


def _numberings(levels: Iterable[Sequence[Any]]) -> list[dict[Any, int]]:
    return [{level: at for at, level in enumerate(each)} for each in levels]


def _filled(values: Categories) -> Categories:
    return replace(with_missing_level(values, values.codes < 0), levels=None)


def rows_by_group(numbers: Ints) -> dict[int, Ints]:
    """The places of each number that occurs, in order."""
    order = np.argsort(numbers, kind="stable")
    found, starts = np.unique(numbers[order], return_index=True)
    return dict(zip(found.tolist(), np.split(order, starts[1:]), strict=False))


@dataclass(frozen=True)
class _Survey:
    forms: dict[str, Form] = field(default_factory=dict)
    seen: dict[str, Seen] = field(default_factory=dict)
    sizes: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    n_absent: int = 0

    def __add__(self, other: _Survey) -> _Survey:
        if not (self.sizes and other.sizes):
            return replace(self if self.sizes else other, n_absent=self.n_absent + other.n_absent)
        for name, form in self.forms.items():
            if {form.content, other.forms[name].content} == {"numbers", "text"}:
                raise DataError(
                    f"The column {name!r} holds numbers in some chunks and text in others, so 1 "
                    "and '1' would be different groups. Give it one type in every chunk."
                )
        seen = {name: each + other.seen[name] for name, each in self.seen.items()}
        sizes = _bounded(self.sizes + other.sizes)
        return _Survey(self.forms, seen, sizes, self.n_absent + other.n_absent)


def _bounded(groups: Any) -> Any:
    if len(groups) > MAX_GROUPS:
        raise DataError(f"by= makes more than the limit of {MAX_GROUPS:,} groups. Merge some.")
    return groups


def _surveyed(columns: Sequence[str], fills: bool, tables: Iterator[Table]) -> _Survey:
    def look(table: Table) -> _Survey:
        values = [Categories.of(table.columns[name]) for name in columns]
        values = list(map(_filled, values)) if fills else values
        present = np.all([each.codes >= 0 for each in values], axis=0)
        codes = [each.codes if present.all() else each.codes[present] for each in values]
        cell = codes[0]
        for each, own in zip(values[1:], codes[1:], strict=True):
            cell = pd.factorize(cell.astype(np.int64) * len(each.distinct) + own)[0]
        counts = np.bincount(cell)
        example = np.empty(len(counts), np.intp)
        example[cell] = np.arange(len(cell))
        example = _bounded(example[counts > 0])
        pairs = zip(values, codes, strict=True)
        found = [replace(each, codes=own[example]) for each, own in pairs]
        keys = zip(*([f.distinct[at] for at in f.codes.tolist()] for f in found), strict=True)
        return _Survey(
            {name: Form.of(table.columns[name], False) for name in columns},
            {name: Seen.of(each, None) for name, each in zip(columns, found, strict=True)},
            Counter(dict(zip(keys, counts[counts > 0].tolist(), strict=True))),
            len(table) - len(cell),
        )

    return reduce(add, map(look, filter(len, tables)), _Survey())


class GroupSource(Source):
    """The rows of a source that are in some groups. Unless they are `held`, they are streamed."""

    def __init__(self, source: Source, groups: Groups, numbers: Sequence[int], held: bool) -> None:
        self.source, self.groups, self.numbers, self.held = source, groups, numbers, held
        self.header, self.remote = source.header, source.remote
        self.notices_changes = source.notices_changes

    def whole(self, names: Sequence[str]) -> Table | None:
        if not self.held:
            return None
        tables = self.reduce(names, lambda chunks: list(filter(len, chunks)), add)
        if len(tables) == 1:
            return tables[0].select(names)
        joined = pd.concat([each.to_frame() for each in tables])
        return Table({name: joined[name] for name in names}, joined.index)

    def tables(self, names: Sequence[str]) -> Iterator[Table]:
        return map(self._chooser, self.source.tables(self._with_groups(names)))

    def each(self, names: Sequence[str], function: Callable[[Table], State]) -> Iterator[State]:
        choose = self._chooser
        found = self.source.each(
            self._with_groups(names), lambda table: [*map(function, filter(len, [choose(table)]))]
        )
        return chain.from_iterable(found)

    def reduce(
        self,
        names: Sequence[str],
        fold: Callable[[Iterator[Table]], State],
        merge: Callable[[State, State], State],
    ) -> State:
        choose = self._chooser
        return self.source.reduce(self._with_groups(names), lambda ts: fold(map(choose, ts)), merge)

    def on_worker(self, job: Callable[[], State]) -> State:
        return self.source.on_worker(job)

    def require_distinct(self, names: Sequence[str]) -> None:
        self.source.require_distinct(names)

    def stray_text(self, name: str) -> list[str]:
        return self.source.stray_text(name)

    def _with_groups(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*names, *self.groups.columns]))

    @property
    def _chooser(self) -> Callable[[Table], Table]:
        return partial(_chosen, self.groups, self.numbers)


def _chosen(groups: Groups, numbers: Sequence[int], table: Table) -> Table:
    if not len(table):
        return table
    return table.take(np.isin(groups.numbers(table), numbers).nonzero()[0])
