"""A formula's variables: their values on a table, and what they learned from the training rows."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.filling import filled, with_missing_level
from formulareg.errors import DataError, FormularegError, did_you_mean
from formulareg.formula import arithmetic
from formulareg.formula.categories import Categories
from formulareg.formula.evaluate import Deferred, Evaluation, Learn
from formulareg.formula.expression import MAKES_LEVELS, ColumnNode, Expression, function_name
from formulareg.formula.gaps import column_gaps, either, number_gaps
from formulareg.numerics.arrays import Bools, Floats
from formulareg.sources.advice import refuse_numbers_as_text
from formulareg.sources.columns import as_numbers, kind_of
from formulareg.sources.table import Table

PROBED_ROWS = 64


@dataclass(eq=False, slots=True)
class Values:
    """A variable on each row of a table. Masks are None where they mark no row."""

    data: Floats | Deferred | Categories
    missing: Bools | None = None
    faulty: Bools | None = None  # Infinite, or NaN made from present values.
    in_days: bool = False
    cautions: tuple[str, ...] = ()
    trials: Floats | None = None  # Of a binomial response. They multiply the rows' weights.
    fault: str | None = None  # What is wrong with the faulty rows, and the remedy, if not that.


@dataclass(frozen=True, eq=False)
class Variable:
    expression: Expression
    learned: dict[str, Any]  # What each call in the expression learned, by its text.
    categorical: bool
    width: int  # Of a numeric variable.
    in_days: bool = False
    row_wise: bool = True  # Whether a row's value is the same whatever rows come with it.
    # With missing="fill", what fills each input's gaps. A factor gets a level for them instead.
    medians: dict[str, float] | None = None
    # For code that is not ours: a few training rows and their values, to notice if it changes.
    spot_check: tuple[Table, np.ndarray] | None = field(default=None, metadata={"saved": False})

    def on(self, table: Table, names: Mapping[str, Any]) -> Values:
        """The values on further rows."""
        table = filled(table, self.medians)
        evaluation = Evaluation(self.expression, table, names, dict(self.learned))
        values = _values(evaluation, self.categorical)
        if _width(values) != self.width:
            raise DataError(
                f"{self.expression.name} had {self.width} columns in the fit and has "
                f"{_width(values)} on these rows. Make it give the same columns for any rows."
            )
        if self.medians is not None and isinstance(values.data, Categories):
            values.data, values.missing = with_missing_level(values.data, values.missing), None
        return values

    def require_row_wise(self, names: Mapping[str, Any], purpose: str) -> None:
        if not self.row_wise:
            raise depends_on_rows(self.expression, purpose)
        if self.spot_check and not agrees(self, names, *self.spot_check):
            raise self.expression.origin.error(
                f"{self.expression.name} no longer gives the values that it gave in the fit: a "
                "function that it calls, or something that this uses, has changed. Fit again."
            )


def depends_on_rows(expression: Expression, purpose: str) -> Exception:
    return expression.origin.error(
        f"{expression.name} depends on other rows, so it cannot be used {purpose}. Use center(), "
        "scale(), poly() or cut(), which remember what they learned, or lag() with time=, or "
        "compute the column first."
    )


def learn(
    expression: Expression,
    table: Table,
    names: Mapping[str, Any],
    learner: Learn,
    numeric: bool,
    partial_view: str | None,
) -> tuple[Variable, Values]:
    """Evaluate a variable for the first time.

    `partial_view` says why the table is not the training rows, one for one, if it is not.
    """
    evaluation = Evaluation(expression, table, names, {}, learner)
    values = _values(evaluation, False if numeric else None)
    categorical = isinstance(values.data, Categories)
    variable = Variable(expression, evaluation.learned, categorical, _width(values), values.in_days)
    if evaluation.across_rows:
        variable = replace(variable, row_wise=False)
    elif evaluation.opaque:
        variable = probed(variable, table, names, values)
    if partial_view and (evaluation.summarises or not variable.row_wise):
        raise depends_on_rows(expression, partial_view)
    return variable, values


def _width(values: Values) -> int:
    data = values.data
    return 1 if isinstance(data, Categories) or len(data.shape) == 1 else data.shape[1]


def _values(evaluation: Evaluation, categorical: bool | None) -> Values:
    """`categorical` is None where the values are to decide."""
    expression, table = evaluation.expression, evaluation.table
    if (column := expression.syntax.bare_column) is not None:
        return _classified(table.columns[column], expression.name, categorical)
    match expression.syntax.tree:
        case ast.Call(ast.Name("C"), [ColumnNode() as node], []) if "C" not in evaluation.names:
            if categorical is not False:  # The commonest call needs no evaluation.
                return _classified(evaluation.value(node), expression.name, True)
    value = evaluation.run()
    values = evaluation.run(
        lambda: _classified(_one_per_row(value, evaluation), expression.name, categorical)
    )
    values.in_days |= evaluation.uses_days
    values.cautions = tuple(evaluation.cautions)
    gaps = evaluation.gaps
    undefined, absent = either(values.missing, gaps.unknown), gaps.absent
    if undefined is not None and gaps.invalid is not None:
        values.faulty = either(values.faulty, undefined & gaps.invalid)
    # The codes of C(column) already show what is missing.
    for name in () if factor_column(expression) else gaps.columns:
        missing, infinite = column_gaps(table.columns[name])
        absent, values.faulty = either(absent, missing), either(values.faulty, infinite)
    if undefined is not None and values.faulty is not None:
        undefined = undefined & ~values.faulty
    values.missing = either(undefined, absent)
    return values


def factor_column(expression: Expression) -> str | None:
    """The column whose own values are a factor's levels, as in g or C(g), if there is one."""
    tree = expression.syntax.tree
    if isinstance(tree, ast.Call) and function_name(tree) in MAKES_LEVELS and tree.args:
        relabels = function_name(tree) != "C" and len(tree.args) > 2
        relabels |= any(setting.arg == "labels" for setting in tree.keywords)
        tree = tree if relabels else tree.args[0]
    return tree.column if isinstance(tree, ColumnNode) and len(expression.columns) == 1 else None


def computed_columns(variables: Mapping[str, Variable]) -> set[str]:
    """The columns that serve as more than a factor's own values."""
    return {
        name
        for each in variables.values()
        if not (each.categorical and factor_column(each.expression))
        for name in each.expression.columns
    }


def _one_per_row(value: Any, evaluation: Evaluation) -> Any:
    expression, index = evaluation.expression, evaluation.table.index
    if isinstance(value, pd.Series | pd.DataFrame) and len(value) == len(index):
        if not value.index.equals(index):
            if not (index.is_unique and index.isin(value.index).all()):
                raise ValueError("its index is not the data's. Return an array, in the rows' order")
            value = value.reindex(index)
    elif isinstance(value, list | tuple | pd.Index):
        value = np.array(value, dtype=None if np.ndim(value) > 1 else object)
    if isinstance(value, pd.DataFrame):
        value = arithmetic.numbers(value)
    shape = (len(value),) if isinstance(value, Categories) else getattr(value, "shape", ())
    if shape[:1] != (len(index),) or len(shape) > 2 or 0 in shape[1:]:
        nearest = did_you_mean(expression.name, expression.syntax.known)
        raise expression.origin.error(
            f"{expression.name} is not a column, nor does it give one value for each of the "
            f"{len(index):,} rows.{nearest or ' Check its spelling.'}"
        )
    return value[:, 0] if shape[1:] == (1,) else value


def _classified(value: Any, name: str, categorical: bool | None) -> Values:
    if isinstance(value, Deferred):
        return Values(value)
    kind = (
        "factor"
        if isinstance(value, Categories)
        else kind_of(value.ravel() if value.ndim > 1 else value)
    )
    if categorical is None:
        wanted = kind in ("factor", "category", "text", "bool") and np.ndim(value) < 2
    else:
        wanted = categorical
    if wanted:
        try:
            categories = Categories.of(value)
        except (TypeError, NotImplementedError):
            raise DataError(f"{name} holds lists or the like. Give it one value a row.") from None
        if kind == "text" and categorical is None:
            refuse_numbers_as_text(name, categories.distinct, categories.codes)
        incomplete = len(categories) and categories.codes.min() < 0
        return Values(categories, categories.codes < 0 if incomplete else None)
    if kind == "factor":
        raise DataError(f"{name} is a factor, and numbers are needed here. Remove the C(...).")
    numbers = as_numbers(value, name)
    return Values(numbers, *number_gaps(numbers), in_days=kind == "time")


def probed(variable: Variable, table: Table, names: Mapping[str, Any], values: Values) -> Variable:
    """Find out whether unknown code looks at other rows, by giving it a few rows alone."""
    count = len(table)
    spread = np.unique(np.linspace(0, count - 1, min(PROBED_ROWS, (count + 1) // 2)).astype(int))
    columns = [table.columns[name] for name in variable.expression.columns]
    # Clipping at a quantile or filling with a mean shows only at the extremes and the gaps.
    singles = {count - 1, count // 2}
    for column in columns[:3]:
        if kind_of(column) == "number":
            numbers = as_numbers(column, "")
            gaps = np.isnan(numbers)
            low, high = np.where(gaps, np.inf, numbers), np.where(gaps, -np.inf, numbers)
            singles |= {int(low.argmin()), int(high.argmax()), int(gaps.argmax())}
    used = table.select(variable.expression.columns)
    trials = [spread[::-1], *(np.array([row]) for row in sorted(singles))]
    checks = [(used.take(rows), comparable(values, rows)) for rows in trials]
    checks += _with_gaps(variable, used.take(spread), names)
    if all(agrees(variable, names, *check) for check in checks):
        return replace(variable, spot_check=checks[0])
    return replace(variable, row_wise=False)


def _with_gaps(
    variable: Variable, table: Table, names: Mapping[str, Any]
) -> Iterator[tuple[Table, np.ndarray]]:
    """For a term that fills gaps, which only new rows may have: a blanked row and its value."""
    expression, first = variable.expression, np.array([0])
    for name in [name for name in expression.columns if name not in expression.syntax.required][:3]:
        blanked = table.to_frame()[name].mask(np.arange(len(table)) == 0)
        gapped = Table(table.columns | {name: blanked}, table.index)
        with suppress(FormularegError):
            yield gapped.take(first), comparable(variable.on(gapped, names), first)


def comparable(values: Values, rows: np.ndarray) -> np.ndarray:
    data = values.data
    if isinstance(data, Categories):
        return np.array(
            [data.distinct[c] if c >= 0 else None for c in data.codes[rows]] + [None], dtype=object
        )
    if isinstance(data, Deferred):
        data = replace(data, inputs=np.nan_to_num(data.inputs[rows], posinf=0, neginf=0))
        return data[:]
    return data[rows]


def agrees(variable: Variable, names: Mapping[str, Any], table: Table, expected: Any) -> bool:
    try:
        found = comparable(variable.on(table, names), np.arange(len(table)))
    except FormularegError:
        return False
    if variable.categorical:
        return found.tolist() == expected.tolist()
    return np.allclose(found, expected, rtol=1e-11, atol=0, equal_nan=True)
