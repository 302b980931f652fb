"""The reference grid of marginal means: every level of each factor, and numbers at their means."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.encode import FrameRows
from formulareg.design.fitted import TrainingData
from formulareg.design.frame import Frame, Roles
from formulareg.design.levels import Seen
from formulareg.design.schema import Schema
from formulareg.design.variables import Values, factor_column
from formulareg.errors import DataError, did_you_mean, listing
from formulareg.formula.categories import Categories
from formulareg.formula.parse import Term
from formulareg.numerics.arrays import Floats, sparse, to_dense
from formulareg.sources.columns import as_numbers
from formulareg.sources.table import Table

MAX_CELLS = 20_000_000  # Of one term's grid, and of the means times the columns.
FEW_VALUES = 12  # A numeric column with no more, such as a dose, has a mean for each.


@dataclass(frozen=True, eq=False)
class Grid:
    """An axis is a column, or a factor that a term makes, such as cut(x, 3)."""

    schema: Schema
    axes: dict[str, list[Any]]
    shown: list[str]  # The axes that have a mean for each value. The others are averaged over.
    absorbed: tuple[Term, ...]  # Left out of the schema: their effects cancel in a difference.

    @classmethod
    def of(
        cls,
        schema: Schema,
        data: Callable[[], TrainingData],
        shown: Sequence[str],
        at: Mapping[str, Any],
    ) -> Grid:
        """The data are asked for only if a column is neither a factor nor fixed by `at`."""
        absorbed, schema = schema.design.absorbed, schema.for_prediction
        if absorbed or schema.design.random:
            design = replace(schema.design.without(absorbed=()), random=())
            used = {*schema.offsets, *(name for term in design.terms for name in term)}
            variables = {name: each for name, each in schema.variables.items() if name in used}
            schema = replace(schema, design=design, variables=variables)
        levels = schema.design.levels
        own = {n: factor_column(schema.variables[n].expression) for n in levels}
        axes = {name: pd.Series(values).tolist() for name, values in schema.fixed(at).items()}
        readers = [c for each in schema.variables.values() for c in each.expression.columns]
        # A column that only makes one factor, as in lump(g) or cut(x, 3), stands for that factor.
        makes = {schema.variables[n].expression.columns: n for n in own if own[n] is None}
        shown = [own.get(name) or schema.input_named(name) for name in shown]
        shown = [
            makes.get((n,), n) if readers.count(n) == 1 and n not in axes else n for n in shown
        ]
        known = [*schema.columns, *(name for name, column in own.items() if column is None)]
        for name in (name for name in (*shown, *axes) if name not in known):
            raise DataError(
                f"{name!r} is not an input of the model's terms."
                + (did_you_mean(name, known) or f" Its inputs are {listing(known, 8)}.")
            )
        shown = list(dict.fromkeys([*shown, *(name for name in axes if axes[name][1:])]))
        for name, column in own.items():
            columns = schema.variables[name].expression.columns
            alone = all(readers.count(c) == 1 and c not in (*shown, *at) for c in columns)
            if column or alone or name in shown:
                axes.setdefault(column or name, list(levels[name]))
        for name in (name for name in schema.columns if name not in axes):
            axes[name] = _values(data(), name, schema.forms[name].kind, name in shown)
        return cls(schema, axes, shown, absorbed)

    @property
    def index(self) -> pd.Index:
        """The first axis is the fastest, as in emmeans."""
        if not self.shown[1:]:
            return pd.Index(self.axes[self.shown[0]], name=self.shown[0], tupleize_cols=False)
        backwards = self.shown[::-1]
        index = pd.MultiIndex.from_product([self.axes[name] for name in backwards], names=backwards)
        return index.reorder_levels(self.shown)

    def mean_rows(self) -> tuple[Floats, Floats]:
        """The mean design row, (c, p), and the mean offset, (c,), for each entry of the index.

        Each term is averaged over its own axes alone, so the whole grid is never made.
        """
        design, sizes = self.schema.design, [len(self.axes[name]) for name in self.shown]
        if prod(sizes) * design.layout.width > MAX_CELLS:
            raise DataError(f"That is too many means: {prod(sizes):,}. Choose some levels in at=.")
        places = dict(zip(self.shown, _positions(sizes), strict=True))
        rows = np.zeros((prod(sizes), design.layout.width + 1))
        for term, span in design.spans.items():
            own = replace(self.schema, design=design.only([term]), offsets=())
            rows[:, span] = self._averaged(own, term, places)[:, :-1]
        if offsets := self.schema.offsets:
            own = replace(self.schema, design=design.only([]))
            rows[:, -1] = self._averaged(own, offsets, places)[:, -1]
        return rows[:, :-1], rows[:, -1]

    def _averaged(self, schema: Schema, variables: Term, places: dict[str, np.ndarray]) -> Floats:
        """(c, width + 1) The schema's columns and offset, which these variables make."""
        made = {name for name in variables if name in self.axes and name not in schema.columns}
        read = (
            c for n in variables if n not in made for c in schema.variables[n].expression.columns
        )
        names = list(dict.fromkeys([*made, *read]))
        sizes = [len(self.axes[name]) for name in names]
        if (count := prod(sizes)) > MAX_CELLS:
            raise DataError(
                f"{':'.join(variables)} has too many cells to average. Fix some in at=."
            )
        at, index = dict(zip(names, _positions(sizes), strict=True)), pd.RangeIndex(count)
        columns = {n: pd.Series(self.axes[n]).take(at[n]).set_axis(index) for n in at.keys() - made}
        computed = {name: schema.variables[name] for name in variables if name not in made}
        frame = replace(schema, variables=computed).frame(Table(columns, index), Roles())
        if frame.kept is not None:
            raise DataError(f"{frame.tally.missing_text} is missing there. Choose values in at=.")
        values = frame.values | {n: Values(Categories(at[n], self.axes[n])) for n in made}
        block = FrameRows(schema, Frame(frame.table, schema.variables, values, Roles())).take(
            slice(None)
        )
        ours, theirs = np.zeros(count, np.intp), 0 * places[self.shown[0]]
        for name in at.keys() & places.keys():
            size = len(self.axes[name])
            ours, theirs = ours * size + at[name], theirs * size + places[name]
        averager = sparse().csr_array((1 / np.bincount(ours)[ours], (ours, np.arange(count))))
        design = block.to_sparse() if block.codes else block.to_dense()
        offsets = averager @ block.plus_offset(np.zeros(count))
        return np.column_stack([to_dense(averager @ design), offsets])[theirs]


def _positions(sizes: Sequence[int]) -> np.ndarray:
    """(axes, cells) Each cell's place on each axis, the first fastest."""
    return np.indices(sizes[::-1]).reshape(len(sizes), prod(sizes))[::-1]


def _values(data: TrainingData, name: str, kind: str, shown: bool) -> list[Any]:
    """A column's distinct values, or else its mean over the rows used."""
    if shown or kind not in ("number", "time"):
        values = list(Seen.of(data.categories(name, "means"), None).levels(name))
        if kind in ("number", "time") and len(values) > FEW_VALUES:
            raise DataError(
                f"{name} has {len(values):,} values. Choose some, as in at={{{name!r}: [1, 2]}}, "
                "or use slopes()."
            )
        return values
    rows = data.rows

    def mean() -> Any:
        origin, total, count = None, 0.0, 0.0
        for chunk in rows.chunks():
            kept = slice(None) if chunk.kept is None else chunk.kept
            column = pd.Series(chunk.frame.table.take(kept).columns[name])
            numbers, freq = as_numbers(column, name), chunk.frame.freq
            known = ~np.isnan(numbers)
            copies = known * (1.0 if freq is None else freq[kept])
            if origin is None and known.any():
                origin = column.iloc[known.argmax()], numbers[known.argmax()]
            total, count = total + copies @ np.nan_to_num(numbers), count + copies.sum()
        assert origin is not None
        days = total / count - origin[1]
        return origin[0] + pd.Timedelta(days=days) if kind == "time" else total / count

    return [rows.on_worker(mean)]
