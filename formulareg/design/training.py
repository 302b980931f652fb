"""From a formula and data to the rows that a solver fits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from formulareg.design.coding import code_terms
from formulareg.design.encode import DesignRows, FrameRows
from formulareg.design.forms import Form
from formulareg.design.frame import Frame, Roles
from formulareg.design.levels import Seen
from formulareg.design.schema import Schema
from formulareg.design.stream import StreamRows, label_columns
from formulareg.design.survey import head_of, levels_in, survey
from formulareg.design.teaching import Teaching
from formulareg.design.variables import Values, Variable, computed_columns, learn
from formulareg.errors import DataError
from formulareg.formula import scope
from formulareg.formula.expression import Expression
from formulareg.formula.parse import Formula, parse
from formulareg.numerics.arrays import Bools
from formulareg.sources.frames import aligned, own_vector
from formulareg.sources.table import Source, Table

# A variable in no term, which is missing in the rows that a fit must leave out.
ELSEWHERE = "terms of the other candidates"


@dataclass(frozen=True, eq=False)
class Inputs:
    """A formula bound to its data. `table` has the columns used, unless they are streamed."""

    formula: Formula
    names: dict[str, Any]
    roles: Roles
    source: Source
    table: Table | None

    def leaving_out(self, rows: Bools) -> Inputs:
        """As if these rows had a missing value. They stay in the table, where a lag reads them."""
        assert self.table is not None
        marker = {ELSEWHERE: np.where(rows, np.nan, 0.0)}
        expressions = self.formula.expressions | {ELSEWHERE: Expression(ELSEWHERE, (ELSEWHERE,))}
        return replace(
            self,
            formula=replace(self.formula, expressions=expressions),
            roles=replace(self.roles, drop_missing=True),
            table=Table(self.table.columns | marker, self.table.index),
        )


def gather(
    text: str,
    source: Source,
    env: Mapping[str, Any],
    roles: Roles,
    vectors: Mapping[str, Any],
) -> Inputs:
    """Parse the formula and read its columns. `vectors` are the roles given as arrays."""
    not_in_dot = (*(source.find(name) or name for name in roles.columns), *source.header.indexes)
    formula = parse(text, source.names, not_in_dot)
    columns = [c for c in dict.fromkeys([*formula.columns, *roles.columns]) if c not in vectors]
    source.require(columns)
    arrays = scope.vectors(formula.expressions.values(), env)
    names = scope.bind(formula.expressions.values(), env, source.names)
    table = source.whole(columns)
    if table is None:
        if vectors:
            raise DataError(
                "With data that are read in chunks, weights and clusters must be columns of the "
                "data. Pass their names."
            )
        return Inputs(formula, names, roles, source, None)
    # The caller's arrays that stand as variables become columns, which new data must then have.
    arrays = {n: own_vector(n, a) for n, a in arrays.items() if np.shape(a) == (len(table),)}
    if arrays:
        formula = parse(text, (*source.names, *arrays), (*not_in_dot, *arrays))
        names = scope.bind(formula.expressions.values(), env, source.names)
    if arrays or vectors:
        given = {n: aligned(n, each, table.index) for n, each in {**vectors, **arrays}.items()}
        table = Table(table.columns | given, table.index)
    return Inputs(formula, names, roles, source, table)


def training_rows(inputs: Inputs, every_level: bool = False) -> DesignRows:
    """Learn the schema. With `every_level`, factors get a dummy for each level."""
    if inputs.table is None:
        return _streamed(inputs, every_level)
    variables, values = _learn(inputs, inputs.table, Teaching(inputs.roles.freq))
    frame = Frame(inputs.table, variables, values, inputs.roles)
    frame.tally.require_rows()
    seen = levels_in(values, frame.kept)
    return FrameRows(_schema(inputs, inputs.table, variables, seen, every_level), frame)


def _learn(
    inputs: Inputs, table: Table, teaching: Teaching
) -> tuple[dict[str, Variable], dict[str, Values]]:
    formula, variables, values = inputs.formula, {}, {}
    if not len(table):
        raise DataError("The data have no rows. Check how they were read or filtered.")
    for name, expression in formula.expressions.items():
        single = name in formula.responses or name in formula.offsets
        variables[name], values[name] = learn(
            expression, table, inputs.names, teaching, single, teaching.partial_view
        )
        if single and variables[name].width != 1:
            raise expression.origin.error(f"{name} must be one column. Join several with +.")
    inputs.source.require_distinct(label_columns(variables, inputs.roles))
    return variables, values


def _schema(
    inputs: Inputs,
    example: Table,
    variables: dict[str, Variable],
    seen: Mapping[str, Seen],
    every_level: bool,
) -> Schema:
    formula = inputs.formula
    shapes = {
        name: seen[name].levels(name) if name in seen else variable.width
        for name, variable in variables.items()
    }
    contrasts = {n: s.declared.contrast for n, s in seen.items() if s.declared.contrast is not None}
    design = code_terms(formula.terms, shapes, contrasts, every_level)
    computed = computed_columns(variables)
    forms = {name: Form.of(example.columns[name], name in computed) for name in formula.columns}
    return Schema(formula.responses, formula.offsets, variables, design, inputs.names, forms)


def _streamed(inputs: Inputs, every_level: bool) -> StreamRows:
    """Learn from passes that read only the columns that each step needs."""
    formula, roles, expressions = inputs.formula, inputs.roles, inputs.formula.expressions.values()
    linked = {name for each in expressions if len(each.columns) > 1 for name in each.columns}
    head = head_of(inputs.source, list(dict.fromkeys([*formula.columns, *roles.columns])), linked)
    variables, _ = _learn(inputs, head, Teaching(roles.freq, inputs.source))
    source = inputs.source.coding(_only_labels(variables, roles))
    seen = survey(source, head, variables, inputs.names)

    def coded(used: Mapping[str, list[Any]]) -> Schema:
        narrowed = {n: replace(seen[n], values=dict.fromkeys(each)) for n, each in used.items()}
        return _schema(inputs, head, variables, seen | narrowed, every_level)

    return StreamRows(coded({}), source, roles, coded)


def _only_labels(variables: Mapping[str, Variable], roles: Roles) -> list[str]:
    """The columns whose values only tell levels or clusters apart."""
    computed = computed_columns(variables)
    return [name for name in label_columns(variables, roles) if name not in computed]


def without_empty_levels(rows: DesignRows) -> DesignRows | None:
    """Streamed rows coded anew, if a level turned out to occur only in rows that were dropped.

    Finding the levels reads the factors alone, so the first full pass is the first to know.
    """
    if not isinstance(rows, StreamRows) or rows.recode is None:
        return None
    design, occurs = rows.schema.design, rows.census.occurs
    used = {name: list(compress(design.levels[name], flags)) for name, flags in occurs.items()}
    schema = None if rows.census.every_level_occurs else rows.recode(used)
    rows.recode = None
    if schema is None or schema.design.levels == design.levels:
        return None
    return StreamRows(schema, rows.source, rows.roles)
