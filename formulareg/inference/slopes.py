"""Average marginal effects: how the prediction moves with each input, through every term."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.columns import spelled
from formulareg.design.encode import DesignRows, FrameRows
from formulareg.design.filling import filled
from formulareg.design.frame import Frame, Roles
from formulareg.design.levels import Seen, level_numbers
from formulareg.design.schema import Schema
from formulareg.design.variables import Values, factor_column
from formulareg.errors import DataError, did_you_mean, listing
from formulareg.formula.categories import Categories
from formulareg.inference.differences import shifted, smooth_steps
from formulareg.inference.uncertainty import Uncertainty, standard_errors
from formulareg.numerics.arrays import Floats, Ints, sparse, to_dense
from formulareg.numerics.blocks import Block, Layout
from formulareg.solvers.solution import LinearSolution
from formulareg.sources.table import Table

LEVELS_BY_DEFAULT = 30  # A larger factor is left out unless it is asked for.
MAX_CELLS = 50_000_000


@dataclass(frozen=True, eq=False)
class _Sample:
    """Some usable training rows, with the group and the frequency of each."""

    table: Table
    original: Table  # Before any input was fixed.
    groups: Ints
    freq: Floats


def slopes(
    rows: DesignRows,
    solution: LinearSolution,
    uncertainty: Uncertainty | None,
    variables: str | Sequence[str] | None,
    at: Mapping[str, Any],
    by: tuple[str, Categories] | None,
    alpha: float,
) -> pd.DataFrame:
    """`by` has the name of the grouping and its value in each usable row."""
    schema = rows.schema.for_prediction
    for variable in schema.variables.values():
        variable.require_row_wise(schema.names, "for slopes")
    if not isinstance(at, Mapping):
        raise DataError("at= must map inputs to values, as in at={'x': [1, 2]}.")
    at = schema.fixed(at)
    for name in at:
        _require(name, schema.columns, "at")
    groups, labels = _grouping(rows, by)
    settings = list(product(*(pd.Series(values).tolist() for values in at.values())))
    targets = _targets(schema, variables)
    size = sum(len(schema.design.levels.get(name, "x")) for name in targets)
    if size * len(settings) * len(labels) * (schema.layout.width + 1) > MAX_CELLS:
        raise DataError("That is too many slopes at once. Name fewer variables, values or groups.")
    sums: dict[tuple[Any, ...], Floats] = {}
    counts = np.zeros(len(labels))
    for sample in _samples(rows, groups):
        counts += np.bincount(sample.groups, sample.freq, len(labels))
        for name, setting in product(targets, settings):
            table = _with_constants(sample.table, dict(zip(at, setting, strict=True)))
            for term, total in _effects(schema, name, replace(sample, table=table), len(labels)):
                sums[term, *setting] = sums.get((term, *setting), 0) + total
    means = np.reshape([t / counts[:, None] for t in sums.values()], (-1, schema.layout.width + 1))
    keys = [(*key, label) if by else key for key in sums for label in labels]
    names = ["term", *at, *([by[0]] if by else [])]
    index = (
        pd.MultiIndex.from_tuples(keys, names=names)
        if names[1:]
        else pd.Index([key[0] for key in keys], name="term")
    )
    contrasts = means[:, :-1]
    estimates = contrasts @ solution.coef + means[:, -1]
    estimates[solution.span.excludes(_as_block(contrasts), typical=0.0)] = np.nan
    if uncertainty is None:
        return pd.DataFrame({"estimate": estimates}, index=index)
    errors = standard_errors(uncertainty.covariance.of_rows(_as_block(contrasts)))
    errors = np.where(np.isnan(estimates), np.nan, errors)
    return uncertainty.table(estimates, errors, alpha, index, uncertainty.df_of(contrasts))


def _as_block(contrasts: Floats) -> Block:
    width = contrasts.shape[1]
    return Block(Layout(width, np.arange(width), (), np.zeros(width, bool), False, 0), contrasts.T)


def _require(name: str, known: Sequence[str], argument: str) -> None:
    if name not in known:
        raise DataError(
            f"{argument} names {name!r}, which is not an input of the model."
            + (did_you_mean(name, known) or f" Its inputs are {listing(known, 8)}.")
        )


def _targets(schema: Schema, wanted: str | Sequence[str] | None) -> list[str]:
    """The factors, and the numeric columns that numeric variables read."""
    levels, found = schema.design.levels, {}
    for name, variable in schema.variables.items():
        if variable.categorical:
            found[name] = {name, *variable.expression.columns}
            continue
        for column in variable.expression.columns:
            if schema.forms[column].kind in ("number", "time"):
                found.setdefault(column, {column})
    if wanted is None:
        return [name for name in found if len(levels.get(name, ())) <= LEVELS_BY_DEFAULT]
    wanted = list(map(schema.input_named, [wanted] if isinstance(wanted, str) else wanted))
    for name in wanted:
        _require(name, sorted(set().union(*found.values())), "variables")
    return [name for each in wanted for name, spellings in found.items() if each in spellings]


def _grouping(rows: DesignRows, by: tuple[str, Categories] | None) -> tuple[Ints, list[Any]]:
    if by is None:
        return np.zeros(rows.size, dtype=np.intp), [None]
    name, values = by
    if values.codes.min() < 0:
        raise DataError(f"{name} is missing in some of the rows used. Fill it in, or drop them.")
    levels = Seen.of(values, None).levels(name)
    numbers = level_numbers(values, {level: number for number, level in enumerate(levels)})
    return numbers[values.codes], list(levels)


def _samples(rows: DesignRows, groups: Ints) -> Iterator[_Sample]:
    start = 0
    for chunk in (chunk for chunk in rows.chunks() if chunk.size):
        kept = slice(None) if chunk.kept is None else chunk.kept
        freq = np.ones(chunk.size) if chunk.frame.freq is None else chunk.frame.freq[kept]
        table = chunk.frame.table.take(kept)
        yield _Sample(table, table, groups[start : start + chunk.size], freq)
        start += chunk.size


def _with_constants(table: Table, constants: Mapping[str, Any]) -> Table:
    first = np.zeros(len(table), dtype=np.intp)
    columns = {n: pd.Series([v]).take(first).set_axis(table.index) for n, v in constants.items()}
    return Table(table.columns | columns, table.index)


def _effects(
    schema: Schema, name: str, sample: _Sample, count: int
) -> Iterator[tuple[str, Floats]]:
    """Each effect of a target, summed by group: (groups, p + 1), the offset's part last."""
    if name not in schema.design.levels:
        yield name, _derivative(schema, name, sample, count)
        return
    column, levels = factor_column(schema.variables[name].expression), schema.design.levels[name]
    change = _Change(schema, {name} if column is None else _readers(schema, column), sample, count)
    codings = (coding for subterm in schema.design.subterms for coding in subterm.codings)
    reference = next((p.reference for p in codings if p.variable == name and p.reference), 0)

    def at_level(level: Any) -> dict[str, Values]:
        if column is not None:
            return change.values(_with_constants(sample.table, {column: level}))
        return {name: Values(Categories(np.zeros(len(sample.table), np.intp), [level]))}

    base = at_level(levels[reference])
    for level in levels[:reference] + levels[reference + 1 :]:
        yield f"{name}[T.{spelled(level)}]", change.sums(at_level(level), base, 1.0)


def _readers(schema: Schema, column: str) -> set[str]:
    return {name for name, each in schema.variables.items() if column in each.expression.columns}


def _derivative(schema: Schema, column: str, sample: _Sample, count: int) -> Floats:
    """By central differences. Factors made from the column stay as they are."""
    numeric = {name for name in _readers(schema, column) if not schema.variables[name].categorical}
    change, table = _Change(schema, numeric, sample, count), sample.table
    for name in numeric:  # A gap that the model fills has the slope at the value that fills it.
        table = filled(table, schema.variables[name].medians)
    steps = smooth_steps(schema, numeric, column, table, sample.original.columns[column])

    def moved(shift: Floats) -> dict[str, Values]:
        return change.values(shifted(schema, table, column, shift))

    wide, narrow = (change.sums(moved(h), moved(-h), 0.5 / h) for h in (steps, steps / 2))
    return (4 * narrow - wide) / 3


class _Change:
    """The columns of the design that some variables enter, as those variables change."""

    def __init__(self, schema: Schema, moving: set[str], sample: _Sample, count: int) -> None:
        design = schema.design.only({term for term in schema.design.terms if moving & set(term)})
        offsets = tuple(name for name in schema.offsets if name in moving)
        self.schema, self.moving, self.sample = (
            replace(schema, design=design, offsets=offsets),
            moving,
            sample,
        )
        self.places = np.sort(
            np.concatenate([np.empty(0, int), *map(schema.design.spans.get, design.terms)])
        )
        self.shape = (count, schema.layout.width + 1)
        staying = {name for term in design.terms for name in term} - moving
        self.fixed = {
            name: schema.variables[name].on(sample.table, schema.names) for name in staying
        }

    def values(self, table: Table) -> dict[str, Values]:
        return {n: self.schema.variables[n].on(table, self.schema.names) for n in self.moving}

    def _blocks(self, values: dict[str, Values]) -> Iterator[Block]:
        frame = Frame(self.sample.table, self.schema.variables, self.fixed | values, Roles())
        if frame.kept is not None:
            raise DataError(
                f"At those values, {frame.tally.missing_text} is missing. Choose others."
            )
        return FrameRows(self.schema, frame).blocks()

    def sums(self, after: dict[str, Values], before: dict[str, Values], scale: Any) -> Floats:
        """By group, the sum of each row's change times its scale and its frequency."""
        total, factors, start = np.zeros(self.shape), self.sample.freq * scale, 0
        for new, old in zip(self._blocks(after), self._blocks(before), strict=True):
            rows = slice(start, start := start + len(new))
            members = (factors[rows], self.sample.groups[rows], np.arange(len(new) + 1))
            adder = sparse().csc_array(members, shape=(len(total), len(new)))
            change = new.to_sparse() - old.to_sparse() if new.codes else (new.dense - old.dense).T
            total[:, self.places] += to_dense(adder @ change)
            if new.offset is not None and old.offset is not None:
                total[:, -1] += adder @ (new.offset - old.offset)
        return total
