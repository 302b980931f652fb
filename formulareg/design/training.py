"""From a formula and data to the rows that a solver fits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import Any

import numpy as np

from formulareg.design.bars import design_with_bars
from formulareg.design.coding import code_terms
from formulareg.design.columns import Design
from formulareg.design.crossing import refuse_crossing
from formulareg.design.encode import DesignRows, FrameRows
from formulareg.design.filling import MISSING_LEVEL, filled
from formulareg.design.forms import Form
from formulareg.design.frame import Frame, Roles
from formulareg.design.lags import Timeline, operands
from formulareg.design.learning import Learner, typed_like
from formulareg.design.levels import Seen
from formulareg.design.medians import Merge, fillable, indicator, learn_medians
from formulareg.design.random_terms import variables_in, with_random
from formulareg.design.response import learn_response
from formulareg.design.schema import Schema
from formulareg.design.stream import StreamRows, label_columns
from formulareg.design.survey import head_of, levels_in, survey
from formulareg.design.timing import stepped, with_lags
from formulareg.design.variables import Values, Variable, computed_columns, learn
from formulareg.errors import DataError
from formulareg.formula import scope
from formulareg.formula.names import with_columns_spelled
from formulareg.formula.parse import Formula, Term
from formulareg.formula.random_terms import parse_mixed
from formulareg.formula.transforms import Affine, Polynomial
from formulareg.numerics.arrays import Bools, Floats
from formulareg.numerics.families import Binomial
from formulareg.sources.frames import aligned, own_vector
from formulareg.sources.table import Source, Table


@dataclass(frozen=True, eq=False)
class Inputs:
    """A formula bound to its data. `table` has the columns used, unless they are streamed."""

    formula: Formula
    names: dict[str, Any]
    roles: Roles
    source: Source
    table: Table | None
    left_out: Mapping[str, Bools] = field(default_factory=dict)  # As a Frame takes them.
    timeline: Timeline | None = None


def gather(
    text: str,
    source: Source,
    env: Mapping[str, Any],
    roles: Roles,
    vectors: Mapping[str, Any],
) -> Inputs:
    """Parse the formula and read its columns. `vectors` are the roles given as arrays."""
    text = with_columns_spelled(text, source.names, tuple(env))
    not_in_dot = (*(source.find(name) or name for name in roles.columns), *source.header.indexes)
    paired = isinstance(roles.family, Binomial)
    formula = parse_mixed(text, source.names, not_in_dot, paired)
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
        return _timed(formula, names, roles, source, None)
    # The caller's arrays that stand as variables become columns, which new data must then have.
    arrays = {n: own_vector(n, a) for n, a in arrays.items() if np.shape(a) == (len(table),)}
    if arrays:
        formula = parse_mixed(text, (*source.names, *arrays), (*not_in_dot, *arrays), paired)
        names = scope.bind(formula.expressions.values(), env, source.names)
    if arrays or vectors:
        given = {n: aligned(n, each, table.index) for n, each in {**vectors, **arrays}.items()}
        table = Table(table.columns | given, table.index)
    return _timed(formula, names, roles, source, table)


def _timed(
    formula: Formula, names: dict[str, Any], roles: Roles, source: Source, table: Table | None
) -> Inputs:
    roles, table = stepped(roles, source, table)
    formula, table, timeline = with_lags(formula, table, names, roles)
    if timeline is not None:
        source.require_distinct(label_columns(operands(timeline), roles))
    return Inputs(formula, names, roles, source, table, timeline=timeline)


def training_rows(inputs: Inputs, every_level: bool = False) -> DesignRows:
    """Learn the schema. With `every_level`, factors get a dummy for each level."""
    if inputs.table is None:
        return _streamed(inputs, every_level)
    variables, values = _learn(inputs, inputs.table, Learner(inputs.roles.freq))
    barred = [*chain(*inputs.formula.absorbed), *(each.variable for each in inputs.formula.random)]
    refuse_crossing(variables, values, inputs.table, inputs.names, inputs.roles, barred)
    frame = Frame(inputs.table, variables, values, inputs.roles, inputs.left_out)
    frame.tally.require_rows()
    seen = levels_in(values, frame.kept)
    return FrameRows(_schema(inputs, inputs.table, variables, seen, every_level), frame)


def _learn(
    inputs: Inputs, table: Table, learner: Learner
) -> tuple[dict[str, Variable], dict[str, Values]]:
    formula, variables, values = inputs.formula, {}, {}
    if not len(table):
        raise DataError("The data have no rows. Check how they were read or filtered.")
    for name, expression in formula.expressions.items():
        if name in formula.responses:
            variables[name], values[name] = learn_response(
                expression, table, inputs.names, learner, inputs.roles.family
            )
            if len(formula.responses) > 1 and values[name].trials is not None:
                raise expression.origin.error(f"{name} must be the only response. Fit it alone.")
            continue
        variables[name], values[name] = learn(
            expression, table, inputs.names, learner, name in formula.offsets, learner.partial_view
        )
        if name in formula.offsets and variables[name].width != 1:
            raise expression.origin.error(f"{name} must be one column. Join several with +.")
    inputs.source.require_distinct(label_columns(variables, inputs.roles))
    if inputs.roles.missing == "fill":
        _fill(inputs, table, learner, variables, values)
    return variables, values


def _fill(
    inputs: Inputs,
    table: Table,
    learner: Learner,
    variables: dict[str, Variable],
    values: dict[str, Values],
) -> None:
    """Teach the terms' variables to fill their gaps, and add the indicators of those gaps."""
    names, roles, formula = inputs.names, inputs.roles, inputs.formula
    needed = {name: variables[name] for name in (*formula.responses, *formula.offsets)}
    wanted = {n: fillable(each, table) for n, each in variables.items() if n not in needed}
    columns = list(dict.fromkeys(name for each in wanted.values() for name in each))
    read = [name for each in needed.values() for name in each.expression.columns]
    example = table.select(list(dict.fromkeys([*columns, *read, *roles.columns])))

    def usable(chunk: Table) -> tuple[Table, Floats | None]:
        found = {name: each.on(chunk, names) for name, each in needed.items()}
        frame = Frame(chunk, needed, found, roles, inputs.left_out)
        kept = slice(None) if frame.kept is None else frame.kept
        return chunk.take(kept), None if frame.freq is None else frame.freq[kept]

    def one_pass(fold: Callable[[Iterator[Any]], Any], merge: Merge) -> Any:
        if learner.stream is None:
            return fold(iter([usable(example)]))
        return learner.stream.reduce(
            list(example.columns),
            lambda chunks: fold(usable(typed_like(example, each)) for each in filter(len, chunks)),
            merge,
        )

    medians, gapped = learn_medians(columns, one_pass, learner.stream is None)
    view = learner.partial_view
    for name, own in wanted.items():
        variable, fills = variables[name], {column: medians[column] for column in own}
        if gapped.intersection(own) and variable.expression.syntax.bare_column is None:
            learner = replace(learner, medians=fills)
            variable, _ = learn(
                variable.expression, filled(table, fills), names, learner, True, view
            )
        variables[name] = replace(variable, medians=fills)
        values[name] = variables[name].on(table, names)
    for each in (indicator(column) for column in columns if column in gapped):
        if each.name not in variables:
            variables[each.name], values[each.name] = learn(each, table, names, learner, True, view)


def with_indicators(terms: tuple[Term, ...], variables: Mapping[str, Variable]) -> tuple[Term, ...]:
    """The terms, and an indicator for each of their inputs that had gaps to fill."""
    columns = (c for term in terms for name in term for c in variables[name].medians or ())
    added = ((name,) for column in columns if (name := indicator(column).name) in variables)
    return tuple(dict.fromkeys([*terms, *added]))


def same_span_in_any_part(schema: Schema) -> bool:
    """Whether what the variables learn leaves the span of the design as it is.

    Centring, scaling or orthogonalising a variable only mixes into its term the same term
    without it, so nothing changes if that is in the model too. Likewise a median only mixes in
    the indicator of the gaps that it fills.
    """
    terms = {frozenset(term) for term in schema.design.terms}
    if any(schema.variables[name].learned for name in (*schema.responses, *schema.offsets)):
        return False
    for term in terms:
        for name in term:
            variable = schema.variables[name]
            syntax = variable.expression.syntax
            alone = len(term) == 1 and syntax.bare_column is not None
            if not alone and with_indicators(((name,),), schema.variables)[1:]:
                return False
            for call, learned in variable.learned.items():
                if isinstance(learned, Polynomial) and learned.mean is None:
                    continue  # Raw powers learn nothing.
                outermost = syntax.texts.get(syntax.tree) == call
                mixes = isinstance(learned, Affine | Polynomial)
                if not (outermost and mixes and term - {name} in terms):
                    return False
    return True


def _schema(
    inputs: Inputs,
    example: Table,
    variables: dict[str, Variable],
    seen: Mapping[str, Seen],
    every_level: bool,
) -> Schema:
    formula = inputs.formula
    terms = formula.terms + formula.instruments
    if inputs.roles.missing == "fill":  # A random slope's gaps are marked among the terms too.
        slopes = tuple(t for each in formula.random for t in each.effects if t not in terms)
        terms = tuple(t for t in with_indicators(terms + slopes, variables) if t not in slopes)
    used = {name for term in terms + formula.absorbed for name in term}
    random = variables_in(formula.random)
    shapes = {
        name: _levels(name, seen[name], variable) if name in seen else variable.width
        for name, variable in variables.items()
        if name in used or name in random
    }
    contrasts = {n: s.declared.contrast for n, s in seen.items() if s.declared.contrast is not None}

    def code(some: tuple[Term, ...]) -> Design:
        own = {name: shapes[name] for term in some for name in term}
        return code_terms(some, own, contrasts, every_level)

    has_bars = formula.absorbed or formula.instruments
    design = design_with_bars(formula, terms, shapes, code) if has_bars else code(terms)
    design = with_random(design, formula.random, shapes, code) if random else design
    needed = (name for term in design.terms + design.absorbed for name in term)
    computed = computed_columns(variables) | computed_columns(operands(inputs.timeline))
    forms = {name: Form.of(example.columns[name], name in computed) for name in formula.columns}
    twins = inputs.source.header.twins
    return Schema(
        formula.responses,
        formula.offsets,
        variables,
        design,
        inputs.names,
        forms,
        twins,
        timeline=inputs.timeline,
        fitting_only=tuple(sorted(used.difference(needed))),
    )


def _levels(name: str, seen: Seen, variable: Variable) -> tuple[Any, ...]:
    """The level of filled gaps comes last, so that it is not the reference."""
    if variable.medians is None or MISSING_LEVEL not in seen.values:
        return seen.levels(name)
    others = {value: None for value in seen.values if value != MISSING_LEVEL}
    return tuple(dict.fromkeys([*replace(seen, values=others).levels(name), MISSING_LEVEL]))


def _streamed(inputs: Inputs, every_level: bool) -> StreamRows:
    """Learn from passes that read only the columns that each step needs."""
    formula, roles, expressions = inputs.formula, inputs.roles, inputs.formula.expressions.values()
    linked = {name for each in expressions if len(each.columns) > 1 for name in each.columns}
    head = head_of(inputs.source, list(dict.fromkeys([*formula.columns, *roles.columns])), linked)
    variables, _ = _learn(inputs, head, Learner(roles.freq, inputs.source))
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
    design, occurs = rows.schema.design, rows.summary.occurs
    used = {name: list(compress(design.levels[name], flags)) for name, flags in occurs.items()}
    schema = None if rows.summary.every_level_occurs else rows.recode(used)
    rows.recode = None
    if schema is None or schema.design.levels == design.levels:
        return None
    return StreamRows(schema, rows.source, rows.roles)
