"""Operators on columns, which never overflow, concatenate or compare unlike things silently."""

from __future__ import annotations

import ast
import datetime
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import listing
from formulareg.sources.columns import as_numbers, as_times, kind_of

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_CLOSED_ON_INTEGERS = (operator.add, operator.sub, operator.mul, operator.neg, operator.pos)
_DIVISIONS = (operator.floordiv, operator.mod)
_LARGEST_SAFE_INTEGER = 2.0**62


def kind(value: Any) -> str:
    """The kind of a column, or of a constant beside one."""
    if hasattr(value, "dtype") and np.ndim(value):
        return kind_of(value)
    return "text" if isinstance(value, str) else kind_of(np.array([value]))


def is_na(value: Any) -> bool:
    """Whether this is the constant NA, or another that stands for a missing value."""
    return not hasattr(value, "__len__") and bool(pd.isna(value))


def numbers(value: Any) -> Any:
    """A column or constant in float64."""
    if isinstance(value, pd.DataFrame):
        return value.to_numpy(dtype=float, na_value=np.nan)
    if isinstance(value, pd.Series | np.ndarray):
        return as_numbers(value, str(getattr(value, "name", None) or "A value in the term"))
    if isinstance(value, str) or value is None:
        raise ValueError(f"{value!r} is not a number")
    return np.asarray(value, dtype=float)[()]


def _is_integer(value: Any) -> bool:
    return isinstance(value, int) or getattr(getattr(value, "dtype", None), "kind", "") in (
        "i",
        "u",
    )


def calculate(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply an operator: in float64, unless its operands are times, text or exact integers."""
    if all(isinstance(operand, list | tuple) for operand in operands) and function is operator.add:
        return function(*operands)
    kinds = {kind(operand) for operand in operands if not isinstance(operand, list | tuple)}
    if "time" in kinds:
        return function(*map(_native, operands))
    if kinds == {"text"} and function is operator.add:
        return function(*operands)
    result = function(*map(numbers, operands))
    if all(map(_is_integer, operands)) and function in _CLOSED_ON_INTEGERS + _DIVISIONS:
        fits = function in _DIVISIONS or not (np.abs(result) > _LARGEST_SAFE_INTEGER).any()
        if fits and not (function in _DIVISIONS and np.any(numbers(operands[1]) == 0)):
            return function(*(_widened(operand) for operand in operands))
    return result


def _native(value: Any) -> Any:
    """Times in pandas' own types, whose operators take text such as "2024-01-31" for a date."""
    if isinstance(value, pd.Series) and kind_of(value) == "time":
        return value if isinstance(value.dtype, pd.PeriodDtype) else as_times(value)
    return pd.Timestamp(value) if isinstance(value, datetime.date) else value


def _widened(value: Any) -> Any:
    if isinstance(value, int) or value.dtype.itemsize == 8:
        return value
    return value.astype(np.int64 if isinstance(value.dtype, np.dtype) else "Int64")


def compare(op: ast.cmpop, left: Any, right: Any) -> Any:
    """A comparison for each row, False where a side is missing."""
    left, right = _native(left), _native(right)
    if isinstance(op, ast.In | ast.NotIn):
        found = _among(pd.Series(left), right) ^ isinstance(op, ast.NotIn)
        return found if np.ndim(left) else found[0]
    if is_na(left) or is_na(right):
        return np.zeros(np.shape(left) or np.shape(right), bool)
    if {kind(left), kind(right)} == {"text", "number"}:
        left, right = numbers(left), numbers(right)  # This names the text.
    return truth(OPERATORS[type(op)](left, right))


def refuse_codes(factor: Any, other: Any) -> None:
    """Where a file's value labels became levels, `region == 1` would be false in every row."""
    levels = getattr(getattr(factor, "dtype", None), "categories", None)
    if levels is None or levels.inferred_type != "string":
        return
    values = pd.Series(list(other) if isinstance(other, set) else other).dropna()
    if len(values) and kind(values) == "number":
        raise ValueError(
            f"the levels are text, so no number would match. Use their labels: {listing(levels)}"
        )


def _among(column: pd.Series, wanted: Any) -> Any:
    values = pd.Series([wanted] if np.isscalar(wanted) else list(wanted)).dropna()
    if column.dtype.kind in "Mm":
        values = values.astype(column.dtype)
    elif {kind(column), kind(values)} == {"bool", "number"}:
        column, values = pd.Series(numbers(column)), pd.Series(numbers(values))
    elif {kind(column), kind(values)} == {"text", "number"} and column.dtype != object:
        raise ValueError("one side is text and the other numbers, so nothing would match")
    return column.isin(values).to_numpy(bool)


def truth(value: Any) -> Any:
    """Truth values as a boolean array, False where missing."""
    if isinstance(value, bool) or getattr(value, "dtype", None) == np.bool_:
        return np.asarray(value)
    flags = np.asarray(numbers(value))
    if not np.isin(flags[~np.isnan(flags)], (0, 1)).all():
        raise ValueError("&, | and ! need True or False values. Compare first, as in x > 0")
    return flags == 1
