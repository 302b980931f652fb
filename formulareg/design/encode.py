"""Fill blocks of the design from the values of its variables."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.columns import Coding, RandomDesign, Subterm
from formulareg.design.filling import MISSING_LEVEL
from formulareg.design.frame import Frame, RowCounts
from formulareg.design.levels import level_numbers
from formulareg.design.schema import Schema
from formulareg.errors import DataError, did_you_mean, listing
from formulareg.formula.categories import Categories
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block, RandomRows
from formulareg.numerics.rows import Fold, Merge, Rows, State, reduce_in_runs

Chosen = Ints | slice
Levels = Mapping[str, Ints]  # For some factors, the number of the level that each row is to have.

FIRST_COLUMN = -1  # As the number of a level, it stands for a one in a factor's first column.


class DesignRows(Rows):
    """The usable rows of some data under a schema."""

    schema: Schema
    tally: RowCounts
    index: pd.Index  # The labels of the usable rows.
    cautions: Collection[str]

    @property
    def size(self) -> int:
        return self.tally.size

    @property
    def nobs(self) -> int:
        return self.tally.nobs

    @abstractmethod
    def chunks(self) -> Iterator[FrameRows]:
        """The rows as tables in memory, in order."""

    def reduce_chunks(
        self, blocks: Callable[[FrameRows], Iterator[Block]], fold: Fold[State], merge: Merge[State]
    ) -> State:
        """As `reduce`, over any blocks that are made of each chunk. A chunk may give none."""
        return fold(block for chunk in self.chunks() for block in blocks(chunk))

    @abstractmethod
    def under(self, schema: Schema) -> DesignRows:
        """The same rows with other columns, made from the same variables."""

    @abstractmethod
    def level_counts(self) -> dict[str, Floats]:
        """For each factor, how many usable rows each level has. Frequencies count."""


class FrameRows(DesignRows):
    """Rows in memory. Only the variables are held whole, never the design.

    A usable row with a level that the schema lacks is an error, or else is not among these rows.
    If it is to be averaged, `unseen` marks it in the table, under each factor to blame.
    """

    def __init__(self, schema: Schema, frame: Frame, unseen: str = "raise") -> None:
        self.schema, self.frame, self.layout = schema, frame, schema.layout
        self.kept, self.tally, self.cautions = frame.kept, frame.tally, frame.cautions
        self._places = range(len(frame.table))
        self.unseen: dict[str, Bools] = {}
        self.refused: dict[str, Bools] = {}  # Likewise for those that are not to be predicted.
        self._levels: dict[str, tuple[np.ndarray, Ints]] = {}
        self._lookups: dict[tuple[Coding, int, int], Ints] = {}
        self._in_order: set[str] = set()  # The factors whose codes are the numbers of their levels.
        for name, levels in schema.design.levels.items():
            categories = frame.values[name].data
            assert isinstance(categories, Categories)
            if len(levels) == len(categories.distinct) and levels == tuple(categories.distinct):
                self._in_order.add(name)
                numbers = np.append(np.arange(len(levels)), -1)
            else:
                numbers = level_numbers(categories, schema.design.numbering[name])
            self._levels[name] = categories.codes, numbers
            if numbers[:-1].min(initial=0) < 0:
                strange = (numbers < 0)[categories.codes] & frame.usable
                self.unseen |= {name: strange} if strange.any() else {}
        if self.unseen:
            self.kept = np.flatnonzero(frame.usable & ~np.any(list(self.unseen.values()), axis=0))
            if unseen != "average":
                self._keep_only_gaps(refusing=unseen == "raise")

    def _keep_only_gaps(self, refusing: bool) -> None:
        """A filled gap or a lumped level that training had none of is averaged in any case."""
        refused, complaints = np.zeros(len(self.frame.table), dtype=bool), []
        for name, rows in self.unseen.items():
            values, known = self.frame.values[name].data, self.schema.design.levels[name]
            assert isinstance(values, Categories)
            if values.other is not None:
                continue
            if self.schema.variables[name].medians is not None:
                rows = rows & (values.codes != values.distinct.index(MISSING_LEVEL))
            refused |= rows
            self.refused |= {name: rows} if rows.any() else {}
            if refusing and rows.any():
                strangers = [values.distinct[code] for code in np.unique(values.codes[rows])]
                complaints.append(
                    f"{name} has the level {listing(strangers)}, which is not among the model's: "
                    f"{listing(known)}.{did_you_mean(strangers[0], known)}"
                )
        if complaints:
            raise DataError(
                f"{' '.join(complaints)} Correct those rows, or pass unseen='average' to average "
                "over the model's levels. predict(..., unseen='nan') gives NaN for them."
            )
        self.unseen = {
            n: left for n, rows in self.unseen.items() if (left := rows & ~refused).any()
        }

    @property
    def size(self) -> int:
        return len(self._places if self.kept is None else self.kept)

    @property
    def index(self) -> pd.Index:
        index = self.frame.table.index
        return index if self.kept is None else index[self.kept]

    def chunks(self) -> Iterator[FrameRows]:
        yield self

    def under(self, schema: Schema) -> FrameRows:
        return FrameRows(schema, self.frame)

    def level_counts(self) -> dict[str, Floats]:
        kept, levels = slice(None) if self.kept is None else self.kept, self.schema.design.levels
        freq = None if self.frame.freq is None else self.frame.freq[kept]
        return {
            name: np.bincount(self.levels_of(name, kept), freq, len(levels[name])).astype(float)
            for name in levels
        }

    def levels_of(self, name: str, places: Chosen) -> Ints:
        """The number of the factor's level at these places in the table."""
        codes, numbers = self._levels[name]
        if name in self._in_order:
            return codes[places].astype(np.intp, copy=False)
        return numbers.take(codes[places])

    @cached_property
    def _only_block(self) -> Block | None:
        """Rows that fit in one block are encoded once."""
        return self._encode(slice(None)) if self.size <= self.layout.block_rows else None

    def take(self, rows: Chosen) -> Block:
        return self._encode(rows) if self._only_block is None else self._only_block.take(rows)

    def blocks(self, step: int | None = None) -> Iterator[Block]:
        if self._only_block is None:
            step = step or self.layout.block_rows
            return (self.take(slice(at, at + step)) for at in range(0, self.size, step))
        return iter([self._only_block] if self.size else [])

    def reduce(self, fold: Fold[State], merge: Merge[State]) -> State:
        return reduce_in_runs(self, self.layout.block_rows, fold, merge)

    @cached_property
    def _plain_columns(self) -> list[tuple[int, Any]]:
        """The rows of a block's table that are just a variable, and its values."""
        outputs = enumerate(self.schema.responses, len(self.layout.dense))
        named = [*self.schema.design.plain, *outputs]
        return [(row, self.frame.values[name].data) for row, name in named]

    def _encode(self, chosen: Chosen) -> Block:
        return self.at_levels(chosen if self.kept is None else self.kept[chosen], {})

    def at_levels(self, rows: Chosen, given: Levels) -> Block:
        """The rows at these places in the table, with the given levels in place of their own."""
        schema, frame, design = self.schema, self.frame, self.schema.design
        count = len(self._places[rows]) if isinstance(rows, slice) else len(rows)
        table = np.empty((len(self.layout.dense) + self.layout.outputs, count))
        made: dict[Coding, Floats] = {}  # A basis that serves several terms is computed once.
        codes: list[Ints] = []
        values: list[Floats | None] = []
        for row, column in self._plain_columns:
            table[row] = column[rows]
        for at, subterm in design.composite:
            if at is None:
                numbers = [coding for coding in subterm.codings if not design.is_dummies(coding)]
                scales = list(self._product(numbers, rows, given, made)) if numbers else [None]
                codes += [self._cells(subterm, rows, given)] * len(scales)
                values += scales
            else:
                columns = self._product(subterm.codings, rows, given, made)
                table[at : at + len(columns)] = columns
        offset = None
        for name in schema.offsets:
            numbers_of_offset = self._numbers(name, rows)
            offset = numbers_of_offset if offset is None else offset + numbers_of_offset
        weights, freq, time, panel = (
            None if each is None else each[rows]
            for each in (frame.weights, frame.freq, frame.time, frame.panel)
        )
        labels = [keys[rows] for keys in frame.labels]
        cells = [self._cell_numbers(g, rows, given) for g in design.absorbed + design.groupings]
        block = Block(
            self.layout, table, codes, values, weights, freq, offset, labels, cells, time, panel
        )
        if design.instruments is not None:
            own = self._instruments.at_levels(rows, given)
            block.instruments = Block(own.layout, own.table, own.codes, own.values)
        block.random = [self._random_rows(each, rows, given, made) for each in design.random]
        return block

    @cached_property
    def _groups(self) -> dict[str, tuple[np.ndarray, Ints]]:
        """As `_levels`, for the factors of random terms."""
        found = {}
        for each in self.schema.design.random:
            categories = self.frame.values[each.variable].data
            assert isinstance(categories, Categories)
            numbers = level_numbers(categories, each.numbering)
            found[each.variable] = categories.codes, numbers % (len(each.levels) + 1)
        return found

    def _random_rows(
        self, random: RandomDesign, rows: Chosen, given: Levels, made: dict[Coding, Floats]
    ) -> RandomRows:
        codes, numbers = self._groups[random.variable]
        groups, at = numbers.take(codes[rows]), 0
        columns = np.empty((random.grouping.width, len(groups)))
        for each in (subterm for term in random.terms for subterm in term.subterms):
            columns[at : (at := at + each.width)] = self._product(each.codings, rows, given, made)
        return RandomRows(groups, columns)

    @cached_property
    def _instruments(self) -> FrameRows:
        design = self.schema.design.instruments
        assert design is not None
        return self.under(replace(self.schema, responses=(), offsets=(), design=design))

    def _cell_numbers(self, grouping: tuple[str, ...], rows: Chosen, given: Levels) -> Ints:
        """FIRST_COLUMN, as any factor's level, is also the number of the cell."""
        cells = None
        for name in grouping[::-1]:
            own = given[name] if name in given else self.levels_of(name, rows)
            if cells is not None:
                crossed = cells * len(self.schema.design.levels[name]) + own
                own = np.where((cells < 0) | (own < 0), FIRST_COLUMN, crossed) if given else crossed
            cells = own
        assert cells is not None
        return cells

    def _numbers(self, name: str, rows: Chosen) -> Floats:
        return self.frame.values[name].data[rows]  # type: ignore[index]

    def _product(
        self, codings: Collection[Coding], rows: Chosen, given: Levels, made: dict[Coding, Floats]
    ) -> Floats:
        """(width, m): every product of one column of each part, the first part fastest."""
        total = _ONE
        for coding in codings:
            if coding not in made:
                made[coding] = self._columns(coding, rows, given)
            columns = made[coding]
            if total is not _ONE:
                columns = (columns[:, None] * total).reshape(
                    len(columns) * len(total), columns.shape[1]
                )
            total = columns
        return total

    def _columns(self, coding: Coding, rows: Chosen, given: Levels) -> Floats:
        if coding.variable not in self._levels:
            numbers = self._numbers(coding.variable, rows)
            return numbers[None] if numbers.ndim == 1 else numbers.T
        if coding.matrix is None:
            return (
                self._dummies(coding, rows, given, 1, coding.width)
                == np.arange(coding.width)[:, None]
            )
        if coding.variable in given:
            return np.vstack([coding.matrix, np.eye(1, coding.width)])[given[coding.variable]].T
        return coding.matrix[self.levels_of(coding.variable, rows)].T

    def _dummies(self, coding: Coding, rows: Chosen, given: Levels, stride: int, none: int) -> Ints:
        """Which of the part's dummies each row has, times `stride`, or else `none`."""
        if coding.variable in given:
            return _dummy_numbers(coding, given[coding.variable], stride, none)
        codes, levels = self._levels[coding.variable]
        if (coding, stride, none) not in self._lookups:
            self._lookups[coding, stride, none] = _dummy_numbers(coding, levels, stride, none)
        return self._lookups[coding, stride, none].take(codes[rows])

    def _cells(self, subterm: Subterm, rows: Chosen, given: Levels) -> Ints:
        design = self.schema.design
        count, stride, cells = design.cells(subterm), 1, None
        for coding in filter(design.is_dummies, subterm.codings):
            own = self._dummies(coding, rows, given, stride, count)
            cells = own if cells is None else np.minimum(cells + own, count)
            stride *= coding.width
        assert cells is not None
        return cells


def _dummy_numbers(coding: Coding, levels: Ints, stride: int, none: int) -> Ints:
    numbers = np.maximum(levels, 0) * stride
    if coding.reference is not None:
        numbers[levels > coding.reference] -= stride
        numbers[levels == coding.reference] = none
    return numbers


_ONE: Floats = np.ones((1, 1))
