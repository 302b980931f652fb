"""The column behind a response such as log(y), and the way back to it."""

from __future__ import annotations

import ast
import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from formulareg.design.schema import Schema
from formulareg.design.variables import Variable
from formulareg.errors import DataError
from formulareg.formula.expression import ColumnNode, Expression
from formulareg.formula.spelling import display_name
from formulareg.numerics.arrays import Floats

# The natural logarithm of each function's base, and what it adds to its argument.
_FUNCTIONS: dict[str, tuple[float | None, float]] = {
    "log": (1.0, 0.0),
    "log1p": (1.0, 1.0),
    "log2": (math.log(2), 0.0),
    "log10": (math.log(10), 0.0),
    "sqrt": (None, 0.0),
}


@dataclass(frozen=True)
class Transform:
    """The response is log(column + shift) / rate, or without a rate √(column + shift)."""

    column: str
    rate: float | None
    shift: float

    def undo(self, values: Floats) -> Floats:
        if self.rate is None:
            return np.maximum(values, 0) ** 2 - self.shift
        with np.errstate(over="ignore"):
            logs = self.rate * values
            return np.expm1(logs) if self.shift == 1 else np.exp(logs) - self.shift


def transform_of(schema: Schema, response: str) -> Transform | None:
    """None unless the response is a logarithm or the root of a column, plus any number."""
    call = _bare(schema.variables[response].expression.syntax.tree)
    match call:
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np" | "numpy"), name)):
            pass
        case _:
            return None
    if name not in _FUNCTIONS or not call.args:
        return None
    own = schema.names.get(name) if isinstance(call.func, ast.Name) else None
    if own not in (None, getattr(np, name)):  # The caller's function of that name.
        return None
    rate, shift = _FUNCTIONS[name]
    match [*call.args[1:], *(each.value for each in call.keywords)]:
        case [ast.Constant(int() | float() as base)] if name == "log" and base > 1:
            rate = math.log(base)
        case [_, *_]:
            return None
    match _bare(call.args[0]):
        case ColumnNode() as node:
            return Transform(node.column, rate, shift)
        case ast.BinOp(ColumnNode() as node, ast.Add(), ast.Constant(int() | float() as added)):
            return Transform(node.column, rate, shift + added)
        case ast.BinOp(ast.Constant(int() | float() as added), ast.Add(), ColumnNode() as node):
            return Transform(node.column, rate, shift + added)
    return None


def required_transform(schema: Schema, response: str) -> Transform | None:
    """None for a response that is a column already."""
    if isinstance(_bare(schema.variables[response].expression.syntax.tree), ColumnNode):
        return None
    if (transform := transform_of(schema, response)) is None:
        raise DataError(
            f"scale='original' cannot undo {response}. It undoes log, log1p, log10, log2 or sqrt "
            "of one column, as in log(y) or log(y + 1). Compute any other part as a column first."
        )
    return transform


def with_columns(schema: Schema, responses: Collection[str]) -> Schema:
    """These responses keep their names, and read the columns behind them."""
    plain = {
        name: Variable(Expression(display_name(found.column), (found.column,)), {}, False, 1)
        for name in responses
        if (found := transform_of(schema, name))
    }
    return replace(schema, variables=schema.variables | plain)


def _bare(node: ast.expr) -> ast.expr:
    """Without any I() around it."""
    match node:
        case ast.Call(ast.Name("I"), [inner], []):
            return _bare(inner)
    return node
