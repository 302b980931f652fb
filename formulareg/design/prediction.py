"""New rows under a schema: one prediction for each, wherever the rows live."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.design.encode import FrameRows
from formulareg.design.frame import Roles, read_weights
from formulareg.design.schema import Schema
from formulareg.design.unseen import LevelCounts, Unseen, unseen_rows
from formulareg.errors import DataError, check_choice, listing, warn
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.sources.frames import aligned, own_vector
from formulareg.sources.table import Source, Table

# Given some rows and their precision weights, if any, returns (columns, m).
Measure = Callable[[Block | Unseen, Floats | None], Floats]


@dataclass(frozen=True, eq=False)
class Predictor:
    schema: Schema  # Without responses.
    measure: Measure
    width: int  # The columns that the measure gives.
    unseen: str = "raise"
    weights: Any = None  # A column's name or a vector.
    block_rows: int | None = None  # For a measure that gains from long blocks.
    counts: LevelCounts | None = None  # If any row may have to be averaged.
    silent: bool = False  # Whether rows that unseen="nan" leaves blank go unreported.

    def source(self, data: object) -> Source:
        return self.schema.source(data)

    def columns_in(self, source: Source) -> list[str]:
        """The columns to read, once it is clear that the source can be predicted."""
        check_choice("unseen", self.unseen, ("raise", "average", "nan"))
        require_row_wise(self.schema)
        columns = self.schema.columns
        if isinstance(self.weights, str):
            if source.find(self.weights) is None:
                raise DataError(
                    f"A prediction interval needs each new row's weight, and the new data have "
                    f"no column {self.weights!r}. Add it, or pass weights=."
                )
            columns = list(dict.fromkeys([*columns, self.weights]))
        source.require(columns)
        return columns

    def __call__(self, table: Table) -> Floats:
        """(width, n), NaN for a row with a missing input."""
        values = np.full((self.width, len(table)), np.nan)
        if not len(table):
            return values
        rows = FrameRows(self.schema, self.schema.frame(table, NO_ROLES), self.unseen)
        for caution in rows.frame.cautions:
            warn(caution)
        if rows.refused and not self.silent:
            warn_of_blanks(rows.refused)
        weights = self._weights(table)

        def enter(places: Ints | slice, batch: Block | Unseen) -> None:
            values[:, places] = self.measure(batch, None if weights is None else weights[places])

        for each in batches(rows, self.counts or {}, self.block_rows):
            enter(*each)
        if self.schema.fills and len(places := _filled_among(rows, np.isnan(values[0]))):
            enter(places, Unseen(rows, places, {}))  # A filled value may take a row off the span.
        return values

    def _weights(self, table: Table) -> Floats | None:
        if self.weights is None:
            return None
        if isinstance(self.weights, str):
            return read_weights(table, self.weights, "weights")
        given = self.weights if np.ndim(self.weights) else np.full(len(table), self.weights)
        column = aligned("weights", own_vector("weights", given), table.index)
        return read_weights(Table({"weights": column}, table.index), "weights", "weights")


NO_ROLES = Roles()


def warn_of_blanks(refused: Mapping[str, Bools]) -> None:
    """Given, for each factor, the rows with a level that the fit never saw."""
    blank = np.any(list(refused.values()), axis=0)
    warn(
        f"The prediction is NaN for {blank.sum():,} of {len(blank):,} rows, which have a level of "
        f"{listing(refused)} that the fit never saw. unseen='average' predicts them."
    )


def batches(
    rows: FrameRows, counts: LevelCounts, step: int | None = None
) -> Iterator[tuple[Ints | slice, Block | Unseen]]:
    """Every row that can be predicted, in batches, each after its places in the table."""
    start = 0
    for block in rows.blocks(step):
        span = slice(start, start := start + len(block))
        yield span if rows.kept is None else rows.kept[span], block
    if rows.unseen:
        yield from unseen_rows(rows, np.arange(len(rows.frame.table)), rows.unseen, counts)


def _filled_among(rows: FrameRows, chosen: Bools) -> Ints:
    """The places in the table of those chosen rows that had a gap in some input."""
    places = chosen.nonzero()[0] if rows.kept is None else rows.kept[chosen[rows.kept]]
    if not len(places):
        return places
    inputs = rows.frame.table.select(rows.schema.columns).take(places)
    return places[inputs.to_frame().isna().any(axis=1).to_numpy()]


def require_row_wise(schema: Schema) -> None:
    for variable in schema.variables.values():
        variable.require_row_wise(schema.names, "to predict new rows")
