"""Average marginal effects: how the prediction moves with each input, through every term."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.columns import spelled
from formulareg.design.encode import DesignRows
from formulareg.design.filling import filled
from formulareg.design.levels import Seen, level_numbers
from formulareg.design.schema import Schema
from formulareg.design.variables import Values, factor_column
from formulareg.errors import DataError, did_you_mean, listing, warn
from formulareg.formula.categories import Categories
from formulareg.inference.changes import Change, Sample
from formulareg.inference.differences import shifted, smooth_steps
from formulareg.inference.uncertainty import Uncertainty, standard_errors
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.solvers.glm import GlmSolution
from formulareg.solvers.solution import LinearSolution
from formulareg.sources.table import Table

LEVELS_BY_DEFAULT = 30  # A larger factor is left out unless it is asked for.
MAX_CELLS = 50_000_000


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
    if size * len(settings) * len(labels) * (schema.layout.width + 2) > MAX_CELLS:
        raise DataError("That is too many slopes at once. Name fewer variables, values or groups.")
    sums: dict[tuple[Any, ...], Floats] = {}
    counts = np.zeros(len(labels))
    for sample in _samples(rows, groups):
        counts += np.bincount(sample.groups, sample.freq, len(labels))
        for name, setting in product(targets, settings):
            table = _with_constants(sample.table, dict(zip(at, setting, strict=True)))
            for term, total in _effects(
                schema, solution, name, replace(sample, table=table), len(labels)
            ):
                sums[term, *setting] = sums.get((term, *setting), 0) + total
    means = np.reshape([t / counts[:, None] for t in sums.values()], (-1, schema.layout.width + 2))
    keys = [(*key, label) if by else key for key in sums for label in labels]
    names = ["term", *at, *([by[0]] if by else [])]
    index = (
        pd.MultiIndex.from_tuples(keys, names=names)
        if names[1:]
        else pd.Index([key[0] for key in keys], name="term")
    )
    gradients, estimates = Block.of_matrix(means[:, :-2]), means[:, -2].copy()
    estimates[solution.span.excludes(gradients, typical=0.0)] = np.nan
    unknown = ~np.isfinite(estimates)
    if isinstance(solution, GlmSolution) and solution.separation is not None:
        # A slope along a coefficient that runs away does so too. A difference of means has a limit.
        unknown |= means[:, -1] > 0
        runs = solution.remaining_span.excludes(gradients, typical=0.0)
        estimates[runs] += solution.separation.limits(gradients)[runs]
        unknown |= runs
    if uncertainty is None:
        return pd.DataFrame({"estimate": estimates}, index=index)
    errors = standard_errors(uncertainty.covariance.of_rows(gradients))
    if solution.effects is not None and not solution.family.is_linear:
        unknown[:] = True
        warn(
            "Through a link, the error of a slope needs every level's error, which absorbing does "
            "not give, so it is NaN. Write the absorbed factors among the terms, as in + C(group)."
        )
    errors = np.where(unknown, np.nan, errors)
    return uncertainty.table(estimates, errors, alpha, index, uncertainty.df_of(means[:, :-2]))


def _require(name: str, known: Sequence[str], argument: str) -> None:
    if name not in known:
        raise DataError(
            f"{argument} names {name!r}, which is not an input of the model."
            + (did_you_mean(name, known) or f" Its inputs are {listing(known, 8)}.")
        )


def _targets(schema: Schema, wanted: str | Sequence[str] | None) -> list[str]:
    """The factors, and the numeric columns that numeric variables read."""
    levels, found = schema.design.levels, {}
    factors = (schema.variables[name] for term in schema.design.absorbed for name in term)
    absorbed = {column for each in factors for column in each.expression.columns}
    fixed = {name for term in (*schema.design.terms, schema.offsets) for name in term}
    for name, variable in schema.variables.items():
        if schema.design.random and name not in fixed:
            continue
        if variable.categorical:
            if not absorbed.isdisjoint(variable.expression.columns):
                continue
            found[name] = {name, *variable.expression.columns}
            continue
        for column in variable.expression.columns:
            if schema.forms[column].kind in ("number", "time"):
                found.setdefault(column, {column})
    if wanted is None:
        return [name for name in found if len(levels.get(name, ())) <= LEVELS_BY_DEFAULT]
    wanted = list(map(schema.input_named, [wanted] if isinstance(wanted, str) else wanted))
    for name in wanted:
        if name in absorbed and name not in found:
            raise DataError(
                f"{name} is absorbed, and its contrasts need every level's error. Their values are "
                f"in fixed_effects; for their errors, write + C({name}) among the terms instead."
            )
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


def _samples(rows: DesignRows, groups: Ints) -> Iterator[Sample]:
    start = 0
    for chunk in (chunk for chunk in rows.chunks() if chunk.size):
        kept = slice(None) if chunk.kept is None else chunk.kept
        freq = np.ones(chunk.size) if (each := chunk.frame.represented) is None else each[kept]
        table = chunk.frame.table.take(kept)
        yield Sample(table, table, groups[start : start + chunk.size], freq)
        start += chunk.size


def _with_constants(table: Table, constants: Mapping[str, Any]) -> Table:
    first = np.zeros(len(table), dtype=np.intp)
    columns = {n: pd.Series([v]).take(first).set_axis(table.index) for n, v in constants.items()}
    return Table(table.columns | columns, table.index)


def _effects(
    schema: Schema, solution: LinearSolution, name: str, sample: Sample, count: int
) -> Iterator[tuple[str, Floats]]:
    """Each effect of a target, summed by group as in `Change`."""
    if name not in schema.design.levels:
        yield name, _derivative(schema, solution, name, sample, count)
        return
    column, levels = factor_column(schema.variables[name].expression), schema.design.levels[name]
    change = Change(
        schema, solution, {name} if column is None else _readers(schema, column), sample, count
    )
    codings = (coding for subterm in schema.design.subterms for coding in subterm.codings)
    reference = next((p.reference for p in codings if p.variable == name and p.reference), 0)

    def at_level(level: Any) -> dict[str, Values]:
        if column is not None:
            return change.values(_with_constants(sample.table, {column: level}))
        return {name: Values(Categories(np.zeros(len(sample.table), np.intp), [level]))}

    base = at_level(levels[reference])
    for level in levels[:reference] + levels[reference + 1 :]:
        yield f"{name}[T.{spelled(level)}]", change.differences(at_level(level), base)


def _readers(schema: Schema, column: str) -> set[str]:
    return {name for name, each in schema.variables.items() if column in each.expression.columns}


def _derivative(
    schema: Schema, solution: LinearSolution, column: str, sample: Sample, count: int
) -> Floats:
    """By central differences. Factors made from the column stay as they are."""
    numeric = {name for name in _readers(schema, column) if not schema.variables[name].categorical}
    change, table = Change(schema, solution, numeric, sample, count), sample.table
    for name in numeric:  # A gap that the model fills has the slope at the value that fills it.
        table = filled(table, schema.variables[name].medians)
    steps = smooth_steps(schema, numeric, column, table, sample.original.columns[column])

    def moved(shift: Floats) -> dict[str, Values]:
        return change.values(shifted(schema, table, column, shift))

    here = None if solution.family.is_linear else change.values(table)
    wide, narrow = (change.slopes(moved(h), moved(-h), 0.5 / h, here) for h in (steps, steps / 2))
    return (4 * narrow - wide) / 3
