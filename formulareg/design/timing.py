"""Settle a fit's time: which column it is, its step, and the lags that follow from it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.crossing import refuse_crossing
from formulareg.design.frame import Roles
from formulareg.design.lags import (
    INDEX,
    Calendar,
    Lag,
    Timeline,
    has_dated_index,
    needs_memory,
    with_index,
)
from formulareg.design.learning import Learner
from formulareg.design.levels import Seen
from formulareg.design.steps import Step
from formulareg.design.variables import Values, Variable, learn
from formulareg.errors import DataError
from formulareg.formula.categories import Categories
from formulareg.formula.evaluate import Evaluation
from formulareg.formula.expression import LAGS, Expression, function_name
from formulareg.formula.parse import Formula
from formulareg.sources.columns import kind_of
from formulareg.sources.table import Source, Table

MOST_STEPS = 10**9
_TIME_IS = "Time is "


def stepped(roles: Roles, source: Source | None, table: Table | None) -> tuple[Roles, Table | None]:
    """With the step of the time. Only errors that are `serial` insist on one, or use the index."""
    if roles.time is None and roles.serial and table is not None and has_dated_index(table):
        roles, table = replace(roles, time=INDEX), with_index(table)
    if roles.time is None:
        return roles, table
    if table is None:
        assert source is not None
        times = source.reduce([roles.time], partial(_distinct, roles.time), _joined)
    else:
        times = table.columns[roles.time]
    try:
        return replace(roles, step=Step.of(times, roles.time)), table
    except DataError:
        if roles.serial:
            raise
        return replace(roles, step=None), table


def _distinct(name: str, tables: Iterator[Table]) -> pd.Series:
    return _joined(*(pd.Series(each.columns[name]).drop_duplicates() for each in tables))


def _joined(*times: pd.Series) -> pd.Series:
    present = [known for each in times if len(known := each.dropna())]
    return pd.concat(present).drop_duplicates() if present else pd.Series(dtype=float)


def with_lags(
    formula: Formula, table: Table | None, names: Mapping[str, Any], roles: Roles
) -> tuple[Formula, Table | None, Timeline | None]:
    """The formula and table with a column for each lag, and the timeline if there is a step."""
    timeline = _timeline(roles)
    lagged = [each for each in formula.expressions.values() if _lag_calls(each, names)]
    if not lagged:
        return formula, table, timeline
    if table is None:
        raise needs_memory()
    if roles.time is None and not has_dated_index(table):
        raise lagged[0].origin.error(
            f"{lagged[0].name} needs to know the time. Pass time= the column that holds it, and "
            "panel= the column of units if there are several series."
        )
    if roles.by and roles.panel is None:  # No lag reads another group's rows.
        if roles.by[1:]:
            raise DataError("With lags and several by= columns, pass panel= a column of series.")
        roles = replace(roles, panel=roles.by[0])
        timeline = _timeline(roles)
    time, table = roles.time or INDEX, table if roles.time else with_index(table)
    timeline = timeline or Timeline(time, roles.panel, Step.of(table.columns[time], time))
    return _learn_lags(formula, table, names, roles, timeline)


def _timeline(roles: Roles) -> Timeline | None:
    return Timeline(roles.time, roles.panel, roles.step) if roles.time and roles.step else None


def retimed(notes: tuple[str, ...], roles: Roles) -> tuple[str, ...]:
    """The notes of a fit whose errors follow the time of these roles."""
    others, timeline = (note for note in notes if not note.startswith(_TIME_IS)), _timeline(roles)
    return (*others, described(timeline)) if timeline else notes


def described(timeline: Timeline) -> str:
    time = "the index" if timeline.time == INDEX else timeline.time
    within = f", within each {timeline.panel}" if timeline.panel else ""
    return f"{_TIME_IS}{time}, in steps of {timeline.step}{within}."


def _lag_calls(expression: Expression, names: Mapping[str, Any]) -> list[ast.Call]:
    """The outermost calls of our lag, lead and diff. The caller's own functions are not ours."""

    def within(node: ast.AST) -> Iterator[ast.Call]:
        name = getattr(getattr(node, "func", None), "id", "")
        if isinstance(node, ast.Call) and name in LAGS and not callable(names.get(name)):
            yield node
        elif not isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp):
            for child in ast.iter_child_nodes(node):
                yield from within(child)

    syntax = expression.syntax
    return [] if LAGS.isdisjoint(syntax.free) else list(within(syntax.tree))


def _learn_lags(
    formula: Formula, table: Table, names: Mapping[str, Any], roles: Roles, timeline: Timeline
) -> tuple[Formula, Table, Timeline]:
    """The formula that reads each lag as a column, and the table that has them."""
    calendar, lags, columns = Calendar(timeline, table), dict[str, Lag](), dict(table.columns)

    def resolved(expression: Expression) -> Expression:
        if not (calls := _lag_calls(expression, names)):
            return expression
        code = None
        for call in calls:
            name, rows = expression.syntax.texts[call], Table(columns, table.index)
            operand, steps = _arguments(expression, call, names)
            difference = name.startswith("diff")
            variable, values = _learned(resolved(operand), rows, names, roles, difference)
            refuse_crossing({name: variable}, {name: values}, rows, names, roles)
            parts = (
                {name: 0}
                if variable.width == 1
                else {f"{name}[{n}]": n for n in range(variable.width)}
            )
            for column, part in parts.items():
                lags[column] = Lag(variable, steps, difference, part)
                columns[column] = calendar.column(lags[column], rows, _in_order(name, values))
            code = _reassembled(list(parts), variable, values)
            if code is not None and call is not expression.syntax.tree:
                raise expression.origin.error(
                    f"{name} has several columns or a contrast, so it must be a variable by "
                    "itself. Put the lag inside, as in poly(lag(x), 2) or C(lag(g), Sum)."
                )
        known = [*expression.columns, *lags]
        read = Expression.parse(code or expression.name, known, expression.origin)
        return read if code is None else replace(read, name=expression.name, code=code)

    expressions = {name: resolved(each) for name, each in formula.expressions.items()}
    timeline = replace(timeline, lags=lags)
    read = tuple(dict.fromkeys([*formula.columns, *timeline.columns, *lags]))
    formula = replace(formula, expressions=expressions, columns=read)
    return formula, Table(columns, table.index), timeline


def _learned(
    operand: Expression, table: Table, names: Mapping[str, Any], roles: Roles, numeric: bool
) -> tuple[Variable, Values]:
    column, learner = operand.syntax.bare_column, Learner(roles.freq)
    if numeric or column is None or kind_of(table.columns[column]) != "text":
        return learn(operand, table, names, learner, numeric, learner.partial_view)
    # Whether it is numbers that were read as text is for the term to ask, as C(lag(code)) does not.
    variable = Variable(operand, {}, categorical=True, width=1)
    return variable, variable.on(table, names)


def _arguments(
    expression: Expression, call: ast.Call, names: Mapping[str, Any]
) -> tuple[Expression, int]:
    """What is lagged, and by how many steps."""
    function, origin = ast.unparse(call.func), expression.origin
    texts = expression.syntax.arguments[call]
    keywords = [each.arg for each in call.keywords]
    if not call.args or len(texts) > 2 or keywords not in ([], ["k"]):
        raise origin.error(f"Write {function}(x), or {function}(x, k=2) for two steps of time.")
    operand, *rest = (Expression.parse(text, expression.columns, origin) for text in texts)
    k: Any = 1
    if rest:
        no_rows = Table({}, pd.RangeIndex(0))
        k = None if rest[0].columns else Evaluation(rest[0], no_rows, names, {}).run()
    if not isinstance(k, Real) or k % 1 or abs(float(k)) > MOST_STEPS:
        raise origin.error(
            f"k must be one whole number of steps. For several, write {function}(x, 1) + "
            f"{function}(x, 2)."
        )
    return operand, -int(float(k)) if function == "lead" else int(float(k))


def _reassembled(columns: list[str], operand: Variable, values: Values) -> str | None:
    """The code that makes a basis or a contrast of its lagged columns, where that takes any."""
    quoted = ", ".join(f"Q({name!r})" for name in columns)
    if operand.width > 1:
        return f"cbind({quoted})"
    if getattr(values.data, "contrast", None) is None:
        return None
    calls = (
        node for node in ast.walk(operand.expression.syntax.tree) if isinstance(node, ast.Call)
    )
    call = next(
        each for each in calls if function_name(each) == "C" and (each.args[1:] or each.keywords)
    )
    settings = [*call.args[1:2], *(each for each in call.keywords if each.arg != "levels")]
    return f"C({', '.join([quoted, *map(ast.unparse, settings)])})"


def _in_order(name: str, values: Values) -> Values:
    """A factor with its distinct values in the order of its levels."""
    if not isinstance(found := values.data, Categories):
        return values
    levels = list(Seen.of(found, None).levels(name))
    numbers = np.append(pd.Index(levels, object).get_indexer_for(found.distinct), -1)
    return replace(values, data=Categories(numbers[found.codes], levels))
