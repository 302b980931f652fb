"""Evaluate an expression on a table, noting the rows that it cannot give."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy

from formulareg.errors import FormularegError
from formulareg.formula import arithmetic, vocabulary
from formulareg.formula.categories import Categories
from formulareg.formula.expression import ColumnNode, Expression, function_name, reads_columns
from formulareg.formula.transforms import Bins, Learned
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.sources.columns import as_numbers, as_times, has_gaps, kind_of
from formulareg.sources.table import Table

# Given a transform's call, the function and its settings, returns what it learns.
Teacher = Callable[
    ["Evaluation", ast.Call, Callable[..., Learned], list[Any], dict[str, Any]], Learned
]

_TRANSFORMS, _MATHEMATICS, _ROW_WISE = (
    frozenset(map(id, table.values()))
    for table in (vocabulary.TRANSFORMS, vocabulary.MATHEMATICS, vocabulary.ROW_WISE)
)


@dataclass(frozen=True, eq=False)
class Deferred:
    """A basis whose columns are made a block at a time, and so never held whole."""

    learned: Learned
    inputs: Floats
    shape: tuple[int, int]

    def __getitem__(self, rows: Ints | slice) -> Floats:
        return self.learned.apply(self.inputs[rows])


def either(a: Bools | None, b: Bools | None) -> Bools | None:
    """The union of two masks, where None marks no row."""
    return a if b is None else b if a is None else a | b


class Evaluation:
    """One walk over an expression's tree. `learned` is filled in if there is a teacher."""

    def __init__(
        self,
        expression: Expression,
        table: Table,
        names: Mapping[str, Any],
        learned: dict[str, Any],
        teacher: Teacher | None = None,
    ) -> None:
        self.expression, self.table, self.names = expression, table, names
        self.learned, self.teacher = learned, teacher
        self.unknown: Bools | None = None  # Rows where a test or a basis met a missing value.
        self.invalid: Bools | None = None  # Rows where mathematics made NaN or inf.
        self.opaque = False  # Whether it ran code that may look at other rows.
        self.across_rows = False  # Whether it certainly did.
        self.summarises = False  # Whether it learned a number from a whole column.
        self.uses_days = False
        self.cautions: list[str] = []

    def run(self, step: Callable[[], Any] | None = None) -> Any:
        """The expression's value, or that of another step, with failures as FormulaErrors."""
        try:
            with np.errstate(all="ignore"):
                return step() if step else self.value(self.expression.syntax.tree)
        except FormularegError:
            raise
        except Exception as error:
            reason = str(error).rstrip(".") or type(error).__name__
            message = f"Cannot compute {self.expression.name}: {reason}" + "." * (reason[-1] != "?")
            raise self.expression.origin.error(message) from error

    def value(self, node: ast.expr) -> Any:
        match node:
            case ColumnNode():
                return self._column(node)
            case ast.Name():
                return self._name(node.id)
            case ast.Constant():
                return node.value
            case ast.List() | ast.Tuple():
                items = [self._operand(item) for item in node.elts]
                return items if isinstance(node, ast.List) else tuple(items)
            case ast.UnaryOp(op=ast.Not() | ast.Invert()):
                return ~arithmetic.truth(self._tested(node.operand))
            case ast.UnaryOp():
                return self._operate(node.op, self._operand(node.operand))
            case ast.BinOp():
                return self._operate(node.op, self._operand(node.left), self._operand(node.right))
            case ast.BoolOp():
                join = np.logical_and if isinstance(node.op, ast.And) else np.logical_or
                return reduce(join, [arithmetic.truth(self._tested(v)) for v in node.values])
            case ast.Compare():
                sides = [self._tested(side) for side in (node.left, *node.comparators)]
                return reduce(np.logical_and, map(arithmetic.compare, node.ops, sides, sides[1:]))
            case ast.Attribute():
                return self._attribute(node)
            case ast.Call() if all(k.arg for k in node.keywords):
                if not any(isinstance(argument, ast.Starred) for argument in node.args):
                    return self._call(node)
            case ast.Subscript():
                return self._subscript(node)
        return self._python(node)

    def _column(self, node: ColumnNode) -> Any:
        values = self.table.columns[node.column]
        kind = kind_of(values)
        if kind in ("number", "empty") and not (node.exact and values.dtype.kind != "f"):
            return as_numbers(values, node.column)
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biu":
            return np.asarray(values)
        series = values
        if getattr(values, "name", None) != node.column or not values.index.is_(self.table.index):
            series = pd.Series(getattr(values, "array", values), self.table.index, name=node.column)
        return series.astype("boolean") if kind == "bool" else series

    def _name(self, name: str, called: bool = False) -> Any:
        if name in self.names and (callable(self.names[name]) or not called):
            self.opaque |= np.ndim(self.names[name]) > 0
            return self.names[name]
        if name in vocabulary.VOCABULARY:
            return vocabulary.VOCABULARY[name]
        # A constant that shadows a built-in must not smuggle it past the check of saved formulas.
        if name not in self.names and hasattr(builtins, name):
            return getattr(builtins, name)
        raise ValueError(f"{name} is not a function")

    def _is_column(self, value: Any) -> bool:
        return getattr(value, "shape", ())[:1] == (len(self.table),)

    def _operand(self, node: ast.expr) -> Any:
        value = self.value(node)
        return value.to_series(self.table.index) if isinstance(value, Categories) else value

    def _series(self, value: Any) -> Any:
        """What other people's code gets: a Series, as under patsy, and its own to change."""
        if isinstance(value, np.ndarray) and value.shape == (len(self.table),):
            return pd.Series(value, self.table.index, copy=True)
        return value.copy() if isinstance(value, pd.Series | np.ndarray) else value

    def _tested(self, node: ast.expr) -> Any:
        """An operand of a test, which would turn a missing value into False."""
        value = self._operand(node)
        asked_about = set(self.expression.columns) - set(self.expression.syntax.required)
        if self._is_column(value) and value.ndim == 1 and not asked_about:
            self.unknown = either(self.unknown, np.asarray(pd.isna(value)))
        return value

    def _condition(self, node: ast.expr) -> Any:
        """The first argument of ifelse or np.where, which cannot take pandas' NA."""
        value = self._tested(node)
        return arithmetic.truth(value) if arithmetic.kind(value) == "bool" else value

    def _operate(self, op: ast.AST, *operands: Any) -> Any:
        if type(op) not in arithmetic.OPERATORS:
            raise ValueError("bitwise operators are not supported")
        return self._watched(
            arithmetic.calculate(arithmetic.OPERATORS[type(op)], *operands), operands
        )

    def _watched(self, result: Any, operands: Any) -> Any:
        """Note the rows where present operands gave NaN or inf."""
        floats = isinstance(result, np.ndarray) and result.dtype == np.float64
        if floats and self._is_column(result) and has_gaps(result):
            made = any_in_row(~np.isfinite(result))
            for operand in filter(self._is_column, operands):
                made &= ~any_in_row(np.asarray(pd.isna(operand)))
            self.invalid = either(self.invalid, made)
        return result

    def _attribute(self, node: ast.Attribute) -> Any:
        owner = self._series(self._operand(node.value))
        self.across_rows |= node.attr in vocabulary.ACROSS_ROWS_ATTRIBUTES and reads_columns(node)
        if not isinstance(owner, ModuleType):
            self.opaque |= node.attr not in vocabulary.ROW_WISE_ATTRIBUTES
        if node.attr == "dt" and getattr(owner, "dtype", None) == np.dtype(object):
            owner = as_times(owner) if kind_of(owner) == "time" else owner
        return getattr(owner, node.attr)

    def _call(self, node: ast.Call) -> Any:
        text, name = self.expression.syntax.texts[node], function_name(node) or ""
        if text in self.learned:
            known = self.learned[text]
            return self._transform(node, known) if isinstance(known, Learned) else known
        is_name = isinstance(node.func, ast.Name)
        function = self._name(name, called=True) if is_name else self.value(node.func)
        if name in vocabulary.VOCABULARY and function is getattr(patsy, name, None):
            function = vocabulary.VOCABULARY[name]  # As in patsy.bs(x, df=4).
        settings = {str(setting.arg): self._operand(setting.value) for setting in node.keywords}
        if id(function) in _TRANSFORMS and self.teacher:
            given = [self._operand(each) for each in node.args[count_inputs(node) :]]
            self.learned[text] = self.teacher(self, node, function, given, settings)
            return self._transform(node, self.learned[text])
        if id(function) in _ROW_WISE or function is np.where:
            first = self._condition if name in ("ifelse", "where") else self.value
            return function(*map(first, node.args[:1]), *map(self.value, node.args[1:]), **settings)
        arguments = [self._operand(argument) for argument in node.args]
        if id(function) in _MATHEMATICS or isinstance(function, np.ufunc):
            if len(arguments) > getattr(function, "nin", len(arguments)) or "out" in settings:
                raise ValueError(f"{name} takes {function.nin} argument(s)")
            return self._watched(
                function(*map(arithmetic.numbers, arguments), **settings), arguments
            )
        settings = {key: self._series(value) for key, value in settings.items()}
        result = function(*map(self._series, arguments), **settings)
        if reads_columns(node):
            if _is_single(result):
                self.learned[text], self.summarises = result, True
            else:
                self.opaque = True
                self.across_rows |= not is_name and name in vocabulary.ACROSS_ROWS_ATTRIBUTES
        return result

    def _subscript(self, node: ast.Subscript) -> Any:
        """One value picked from a column, as in x.mode()[0], is learned as a mean is."""
        text = self.expression.syntax.texts[node]
        if text in self.learned:
            return self.learned[text]
        result = self._python(node)
        if reads_columns(node) and _is_single(result):
            self.learned[text], self.summarises = result, True
        return result

    def inputs(self, node: ast.Call) -> list[Floats]:
        """A transform's inputs, each (n, width)."""
        values = [self._operand(each) for each in node.args[: count_inputs(node)]]
        if not values or not all(map(self._is_column, values)):
            raise ValueError("its first argument must be a column")
        self.uses_days |= any(np.ndim(v) == 1 and kind_of(v) == "time" for v in values)
        numbers = [arithmetic.numbers(value) for value in values]
        return [each[:, None] if each.ndim == 1 else each for each in numbers]

    def _transform(self, node: ast.Call, learned: Learned) -> Any:
        x = side_by_side(self.inputs(node))
        if caution := learned.caution(x):
            self.cautions.append(f"{self.expression.name} {caution}")
        gaps = any_in_row(~np.isfinite(x)) if has_gaps(x) else None
        width = learned.apply(np.zeros((1, x.shape[1]))).shape[1]
        if gaps is not None:
            self.invalid = either(self.invalid, any_in_row(np.isinf(x)))
        if width > 1 and node is self.expression.syntax.tree:
            self.unknown = either(self.unknown, gaps)
            return Deferred(learned, x, (len(x), width))
        if gaps is None:
            values = learned.apply(x) if len(x) else np.empty((0, width))
        else:
            values = learned.apply(np.where(gaps[:, None], 0.0, x))
            values[gaps] = np.nan
        if isinstance(learned, Bins):
            codes = np.nan_to_num(values[:, 0], copy=False, nan=-1).astype(np.intp)
            return Categories(codes, list(learned.labels), in_order=True)
        return values[:, 0] if width == 1 else values

    def _python(self, node: ast.expr) -> Any:
        """Syntax that needs no care of ours, such as indexing and lambdas, is left to Python."""
        self.opaque = True
        space = {**vocabulary.VOCABULARY, **self.names}
        if isinstance(node, ast.Subscript):
            space["_base_"] = self._series(self._operand(node.value))
            node = ast.Subscript(ast.Name("_base_", ast.Load()), node.slice, ast.Load())
        columns = (each for each in ast.walk(node) if isinstance(each, ColumnNode))
        space |= {each.id: self._series(self._column(each)) for each in columns}
        code = compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")
        return eval(code, space)


def _is_single(value: Any) -> bool:
    return np.isscalar(value) or isinstance(value, pd.Timestamp | pd.Timedelta)


def count_inputs(node: ast.Call) -> int:
    """How many of a transform's leading arguments are variables, and not settings."""
    if function_name(node) not in ("poly", "te"):
        return min(len(node.args), 1)
    return sum(map(reads_columns, node.args))


def side_by_side(inputs: list[Floats]) -> Floats:
    return inputs[0] if len(inputs) == 1 else np.hstack(inputs)


def any_in_row(flags: Bools) -> Bools:
    return flags if flags.ndim == 1 else flags.any(axis=1)  # type: ignore[return-value]
