"""Fill blocks of the design from the values of its variables."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.columns import Part, Piece
from formulareg.design.frame import Frame, Tally
from formulareg.design.levels import level_numbers
from formulareg.design.schema import Schema
from formulareg.errors import DataError, did_you_mean, listing
from formulareg.formula.categories import Categories
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows

Chosen = Ints | slice


class DesignRows(Rows):
    """The usable rows of some data under a schema."""

    schema: Schema
    tally: Tally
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

    @abstractmethod
    def under(self, schema: Schema) -> DesignRows:
        """The same rows with other columns, made from the same variables."""


class FrameRows(DesignRows):
    """Rows in memory. Only the variables are held whole, never the design."""

    def __init__(self, schema: Schema, frame: Frame, skip_unseen: bool = False) -> None:
        self.schema, self.frame, self.layout = schema, frame, schema.layout
        self.kept, self.tally, self.cautions = frame.kept, frame.tally, frame.cautions
        self._levels: dict[str, tuple[np.ndarray, Ints]] = {}
        self._lookups: dict[tuple[Part, int, int], Ints] = {}
        for name, numbering in schema.design.numbering.items():
            categories = frame.values[name].data
            assert isinstance(categories, Categories)
            numbers = level_numbers(categories, numbering)
            self._levels[name] = categories.codes, numbers
            if numbers[:-1].min(initial=0) < 0:
                self._meet_unseen(name, categories, (numbers < 0)[categories.codes], skip_unseen)

    def _meet_unseen(self, name: str, values: Categories, unseen: Bools, skip: bool) -> None:
        rows = np.arange(len(unseen)) if self.kept is None else self.kept
        if skip:
            self.kept = rows[~unseen[rows]]
        elif len(codes := np.unique(values.codes[rows[unseen[rows]]])):
            strangers = [values.distinct[code] for code in codes]
            known = self.schema.design.levels[name]
            raise DataError(
                f"{name} has the level {listing(strangers)}, which is not among the model's: "
                f"{listing(known)}.{did_you_mean(strangers[0], known)} Correct or remove those "
                "rows; predict(..., unseen='nan') gives NaN for them."
            )

    @property
    def size(self) -> int:
        return len(self.frame.table) if self.kept is None else len(self.kept)

    @property
    def index(self) -> pd.Index:
        index = self.frame.table.index
        return index if self.kept is None else index[self.kept]

    def chunks(self) -> Iterator[FrameRows]:
        yield self

    def under(self, schema: Schema) -> FrameRows:
        return FrameRows(schema, self.frame)

    def level_counts(self) -> dict[str, Ints]:
        """For each factor, how many usable rows each level has."""
        kept, levels = slice(None) if self.kept is None else self.kept, self.schema.design.levels
        return {
            name: np.bincount(numbers[codes[kept]], minlength=len(levels[name]))
            for name, (codes, numbers) in self._levels.items()
        }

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

    @cached_property
    def _plain_columns(self) -> list[tuple[int, Any]]:
        """The rows of a block's table that are just a variable, and its values."""
        outputs = enumerate(self.schema.responses, len(self.layout.dense))
        named = [*self.schema.design.plain, *outputs]
        return [(row, self.frame.values[name].data) for row, name in named]

    def _encode(self, chosen: Chosen) -> Block:
        schema, frame, design = self.schema, self.frame, self.schema.design
        rows = chosen if self.kept is None else self.kept[chosen]
        count = len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows)
        table = np.empty((len(self.layout.dense) + self.layout.outputs, count))
        made: dict[Part, Floats] = {}  # A basis that serves several terms is computed once.
        codes: list[Ints] = []
        values: list[Floats | None] = []
        for row, column in self._plain_columns:
            table[row] = column[rows]
        for at, piece in design.composite:
            if at is None:
                numbers = [part for part in piece.parts if not design.is_dummies(part)]
                scales = list(self._product(numbers, rows, made)) if numbers else [None]
                codes += [self._cells(piece, rows)] * len(scales)
                values += scales
            else:
                columns = self._product(piece.parts, rows, made)
                table[at : at + len(columns)] = columns
        offset = None
        for name in schema.offsets:
            numbers_of_offset = self._numbers(name, rows)
            offset = numbers_of_offset if offset is None else offset + numbers_of_offset
        if offset is not None:
            table[len(self.layout.dense) :] -= offset
        weights, freq = (
            None if each is None else each[rows] for each in (frame.weights, frame.freq)
        )
        labels = [keys[rows] for keys in frame.labels]
        return Block(self.layout, table, codes, values, weights, freq, offset, labels)

    def _numbers(self, name: str, rows: Chosen) -> Floats:
        return self.frame.values[name].data[rows]  # type: ignore[index]

    def _product(
        self, parts: list[Part] | tuple[Part, ...], rows: Chosen, made: dict[Part, Floats]
    ) -> Floats:
        """(width, m): every product of one column of each part, the first part fastest."""
        total = _ONE
        for part in parts:
            if part not in made:
                made[part] = self._columns(part, rows)
            columns = made[part]
            if total is not _ONE:
                columns = (columns[:, None] * total).reshape(
                    len(columns) * len(total), columns.shape[1]
                )
            total = columns
        return total

    def _columns(self, part: Part, rows: Chosen) -> Floats:
        if part.variable not in self._levels:
            numbers = self._numbers(part.variable, rows)
            return numbers[None] if numbers.ndim == 1 else numbers.T
        if part.matrix is not None:
            codes, levels = self._levels[part.variable]
            return part.matrix[levels[codes[rows]]].T
        return self._dummies(part, rows, 1, part.width) == np.arange(part.width)[:, None]

    def _dummies(self, part: Part, rows: Chosen, stride: int, none: int) -> Ints:
        """Which of the part's dummies each row has, times `stride`, or else `none`."""
        codes, levels = self._levels[part.variable]
        if (part, stride, none) not in self._lookups:
            lookup = levels * stride
            if part.reference is not None:
                lookup[levels > part.reference] -= stride
                lookup[levels == part.reference] = none
            self._lookups[part, stride, none] = lookup
        return self._lookups[part, stride, none].take(codes[rows])

    def _cells(self, piece: Piece, rows: Chosen) -> Ints:
        design = self.schema.design
        count, stride, cells = design.cells(piece), 1, None
        for part in filter(design.is_dummies, piece.parts):
            own = self._dummies(part, rows, stride, count)
            cells = own if cells is None else np.minimum(cells + own, count)
            stride *= part.width
        assert cells is not None
        return cells


_ONE: Floats = np.ones((1, 1))
