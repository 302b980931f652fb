"""Evaluate an expression on a table, noting the rows that it cannot give."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy

from formulareg.errors import FormularegError
from formulareg.formula import arithmetic, functions, vocabulary
from formulareg.formula.categories import Categories
from formulareg.formula.expression import (
    ColumnNode,
    Expression,
    asks_about_missing,
    function_name,
    reads_columns,
)
from formulareg.formula.gaps import Gaps, Logical, any_in_row, blanked, chosen, either, joined
from formulareg.formula.transforms import Bins, Learned
from formulareg.numerics.arrays import Floats, Ints
from formulareg.sources.columns import as_numbers, as_times, has_gaps, kind_of
from formulareg.sources.table import Table

# Given a transform's call, the function and its settings, returns what it learns.
Teacher = Callable[
    ["Evaluation", ast.Call, Callable[..., Learned], list[Any], dict[str, Any]], Learned
]

_TRANSFORMS, _MATHEMATICS, _FACTORS, _TESTS, _ROW_WISE, _SUMMARIES = (
    frozenset(map(id, getattr(vocabulary, table).values()))
    for table in "TRANSFORMS MATHEMATICS FACTORS TESTS ROW_WISE SUMMARIES".split()
)


@dataclass(frozen=True, eq=False)
class Deferred:
    """A basis whose columns are made a block at a time, and so never held whole."""

    learned: Learned
    inputs: Floats
    shape: tuple[int, int]

    def __getitem__(self, rows: Ints | slice) -> Floats:
        return self.learned.apply(self.inputs[rows])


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
        self.gaps = Gaps()  # Of what has been evaluated so far.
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
                operands = [self._logical(each, arithmetic.truth) for each in node.values]
                truths, gaps = joined(operands, decisive=isinstance(node.op, ast.Or))
                self.gaps.add(gaps)
                return truths
            case ast.Compare():
                sides = [self._tested(side) for side in (node.left, *node.comparators[:-1])]
                is_set = isinstance(node.ops[-1], ast.In | ast.NotIn)
                sides.append((self._operand if is_set else self._tested)(node.comparators[-1]))
                return reduce(np.logical_and, map(arithmetic.compare, node.ops, sides, sides[1:]))
            case ast.Attribute():
                return self._attribute(node)
            case ast.Call() if all(k.arg for k in node.keywords):
                if not any(isinstance(argument, ast.Starred) for argument in node.args):
                    return self._learning(node, self._call)
            case ast.Subscript():
                return self._learning(node, self._python)
        return self._python(node)

    def _column(self, node: ColumnNode) -> Any:
        values = self.table.columns[node.column]
        self.gaps.columns.add(node.column)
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

    def _apart(self, evaluate: Callable[[Any], Any], node: ast.expr) -> tuple[Any, Gaps]:
        """A value with its own gaps, which it is for the caller to pass on."""
        outer, self.gaps = self.gaps, Gaps()
        value = evaluate(node)
        own, self.gaps = self.gaps, outer
        return value, own

    def _tested(self, node: ast.expr) -> Any:
        """An operand of a test, which would turn a missing value into False."""
        value = self._operand(node)
        if arithmetic.is_na(value) or (self._is_column(value) and value.ndim == 1):
            missing = np.broadcast_to(pd.isna(value), len(self.table))
            self.gaps.unknown = either(self.gaps.unknown, missing if missing.any() else None)
        return value

    def _logical(self, node: ast.expr, truth: Callable[[Any], Any]) -> Logical:
        value, gaps = self._apart(self._tested, node)
        return truth(value), gaps.settled(self.table.columns)

    def _shown(self, node: ast.expr, wholly: bool = False) -> Any:
        """An operand with no fillers. `wholly` also blanks the rows that lack a column it read."""
        value, gaps = self._apart(self._operand, node)
        rows = gaps.settled(self.table.columns).missing if wholly else gaps.unknown
        self.gaps.add(Gaps(gaps.columns, gaps.absent, None, gaps.invalid))
        return blanked(value, rows, self.table.index)

    def _branch(self, node: ast.expr) -> Any:
        """A value without pandas' NA, which numpy cannot test."""
        value = self._operand(node)
        if isinstance(value, pd.Series) and kind_of(value) == "bool":
            self.gaps.unknown = either(self.gaps.unknown, np.asarray(value.isna()))
            return arithmetic.truth(value)
        is_text = isinstance(value, pd.Series) and kind_of(value) == "text"
        return value.to_numpy(object, na_value=None) if is_text else value

    def _choice(self, tests: list[ast.expr], branches: list[ast.expr]) -> Any:
        """For each row the branch of the first true test, or else the last branch."""
        logicals = [self._logical(test, functions.as_logical) for test in tests]
        values, own = map(list, zip(*(self._apart(self._branch, b) for b in branches), strict=True))
        # NA must not turn text into "nan", nor True into a number.
        labels = [each for each in values if arithmetic.kind(each) in ("text", "bool", "time")]
        for place in (p for p, each in enumerate(values) if labels and arithmetic.is_na(each)):
            values[place], own[place].unknown = labels[0], np.ones(len(self.table), bool)
        gaps = chosen(logicals, [each.settled(self.table.columns) for each in own])
        self.gaps.add(gaps)
        result = values[-1]
        for (truths, _), value in reversed(list(zip(logicals, values, strict=False))):
            result = np.where(truths, value, result)
        if result.shape == () and gaps.missing is not None:
            result = np.full(len(self.table), result)
        if result.dtype.kind == "f" and gaps.unknown is not None:
            result[gaps.unknown] = np.nan
        return result[()]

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
            self.gaps.invalid = either(self.gaps.invalid, made)
        return result

    def _attribute(self, node: ast.Attribute, operand: Callable[[Any], Any] | None = None) -> Any:
        owner = self._series((operand or self._operand)(node.value))
        self.across_rows |= node.attr in vocabulary.ACROSS_ROWS_ATTRIBUTES and reads_columns(node)
        if not isinstance(owner, ModuleType):
            self.opaque |= node.attr not in vocabulary.ROW_WISE_ATTRIBUTES
        if node.attr == "dt" and getattr(owner, "dtype", None) == np.dtype(object):
            owner = as_times(owner) if kind_of(owner) == "time" else owner
        return getattr(owner, node.attr)

    def _learning(self, node: ast.Call | ast.Subscript, evaluate: Callable[[Any], Any]) -> Any:
        """One value that is made of a column, as by mean(x) or x.mode()[0], is remembered."""
        text = self.expression.syntax.texts[node]
        if text in self.learned:
            known = self.learned[text]
            return self._transform(node, known) if isinstance(known, Learned) else known  # type: ignore[arg-type]
        result, gaps = self._apart(evaluate, node)
        if _is_single(result) and reads_columns(node):
            self.learned[text], self.summarises = result, True
        elif isinstance(node, ast.Call) and asks_about_missing(node):
            self.gaps.add(Gaps(invalid=gaps.invalid))
            if getattr(result, "dtype", None) == "boolean" and not result.hasnans:
                result = result.astype(bool)
        else:
            self.gaps.add(gaps)
        return result

    def _call(self, node: ast.Call) -> Any:
        name, is_method = function_name(node) or "", isinstance(node.func, ast.Attribute)
        summarises = name in vocabulary.SUMMARY_ATTRIBUTES or name in vocabulary.SUMMARIES
        across_rows = is_method and name in vocabulary.ACROSS_ROWS_ATTRIBUTES
        operand = self._operand
        if summarises or across_rows or asks_about_missing(node):
            operand = partial(self._shown, wholly=summarises and not _looks_across(node))
        match node.func:
            case ast.Name():
                function = self._name(name, called=True)
            case ast.Attribute():
                function = self._attribute(node.func, operand)
            case _:
                function = self.value(node.func)
        if name in vocabulary.VOCABULARY and function is getattr(patsy, name, None):
            function = vocabulary.VOCABULARY[name]  # As in patsy.bs(x, df=4).
        if choice := _as_choice(function, node):
            return self._choice(*choice)
        if id(function) in _TRANSFORMS and self.teacher:
            return self._learn(node, function)
        if function is functions.requiring:
            value, gaps = self._apart(self.value, node.args[0])
            self.gaps.add(Gaps(unknown=gaps.unknown, invalid=gaps.invalid))
            for each in node.args[1:]:
                self._tested(each)
            return value
        settings = {str(setting.arg): operand(setting.value) for setting in node.keywords}
        operand = self._tested if id(function) in _TESTS else operand
        arguments = list(map(self.value if id(function) in _FACTORS else operand, node.args))
        if id(function) in _FACTORS or id(function) in _ROW_WISE:
            result = function(*arguments, **settings)
            is_array = isinstance(result, pd.api.extensions.ExtensionArray)
            return pd.Series(result, self.table.index) if is_array else result
        if id(function) in _MATHEMATICS or isinstance(function, np.ufunc):
            if len(arguments) > getattr(function, "nin", len(arguments)) or "out" in settings:
                raise ValueError(f"{name} takes {function.nin} argument(s)")
            result = function(*map(arithmetic.numbers, arguments), **settings)
            return self._watched(result, arguments)
        arguments = list(map(self._series, arguments))
        is_summary = id(function) in _SUMMARIES or (
            summarises and function is getattr(np, name, None)
        )
        if is_summary and arguments and isinstance(arguments[0], pd.Series):
            present = arguments[0].dropna()
            arguments[0] = present.astype(float) if kind_of(present) == "bool" else present
        result = function(*arguments, **{key: self._series(v) for key, v in settings.items()})
        if reads_columns(node) and not _is_single(result):
            self.opaque, self.across_rows = True, self.across_rows or across_rows
            self._leave_missing_to([*node.args, *node.keywords])
        return result

    def _leave_missing_to(self, nodes: list[ast.AST]) -> None:
        """Code that is told which values are missing, as in x.where(x.notna(), 0), decides."""
        within = (each for node in nodes for each in ast.walk(node))
        self.gaps.columns -= {n.column for n in within if isinstance(n, ColumnNode) and n.asked}

    def _learn(self, node: ast.Call, transform: Callable[..., Learned]) -> Any:
        assert self.teacher
        outer, self.gaps = self.gaps, Gaps()  # A row needs the inputs, but not the settings.
        settings = {str(setting.arg): self._operand(setting.value) for setting in node.keywords}
        given = [self._operand(each) for each in node.args[count_inputs(node) :]]
        learned = self.teacher(self, node, transform, given, settings)
        self.learned[self.expression.syntax.texts[node]], self.gaps = learned, outer
        return self._transform(node, learned)

    def inputs(self, node: ast.Call, learning: bool = True) -> list[Floats]:
        """A transform's inputs, each (n, width)."""
        values = [self._shown(each, learning) for each in node.args[: count_inputs(node)]]
        if not values or not all(map(self._is_column, values)):
            raise ValueError("its first argument must be a column")
        self.uses_days |= any(np.ndim(v) == 1 and kind_of(v) == "time" for v in values)
        numbers = [arithmetic.numbers(value) for value in values]
        return [each[:, None] if each.ndim == 1 else each for each in numbers]

    def _transform(self, node: ast.Call, learned: Learned) -> Any:
        x = side_by_side(self.inputs(node, learning=False))
        if caution := learned.caution(x):
            self.cautions.append(f"{self.expression.name} {caution}")
        gaps = any_in_row(~np.isfinite(x)) if has_gaps(x) else None
        width = learned.apply(np.zeros((1, x.shape[1]))).shape[1]
        if gaps is not None:
            self.gaps.invalid = either(self.gaps.invalid, any_in_row(np.isinf(x)))
        if width > 1 and node is self.expression.syntax.tree:
            self.gaps.unknown = either(self.gaps.unknown, gaps)
            return Deferred(learned, x, (len(x), width))
        if gaps is None:
            values = learned.apply(x) if len(x) else np.empty((0, width))
        else:
            values = learned.apply(np.where(gaps[:, None], 0.0, x))
            values[gaps] = np.nan
        if isinstance(learned, Bins) and not learned.labels:
            return pd.Series(values[:, 0] + 1, self.table.index, "Int64")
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
        self._leave_missing_to([node])
        code = compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")
        return eval(code, space)


def _as_choice(function: Any, call: ast.Call) -> tuple[list[ast.expr], list[ast.expr]] | None:
    """The tests and branches of ifelse, np.where or np.select."""
    if function is np.select:
        match _bound(call, "condlist choicelist default"):
            case [ast.List(elts=tests), ast.List(elts=branches), *rest] if (
                0 < len(tests) == len(branches)
            ):
                return tests, [*branches, *(rest or [ast.Constant(0)])]
    elif function is np.where or function is functions.ifelse:
        match _bound(call, "test yes no"):
            case [test, yes, no]:
                return [test], [yes, no]
    return None


def _bound(call: ast.Call, parameters: str) -> list[ast.expr]:
    """The call's arguments in the order of the parameters, or none if it has other keywords."""
    named = {each.arg: each.value for each in call.keywords}
    ordered = [named.pop(name) for name in parameters.split()[len(call.args) :] if name in named]
    return [] if named else [*call.args, *ordered]


def _looks_across(node: ast.AST) -> bool:
    attributes = (getattr(each, "attr", None) for each in ast.walk(node))
    return not vocabulary.ACROSS_ROWS_ATTRIBUTES.isdisjoint(attributes)


def _is_single(value: Any) -> bool:
    return np.isscalar(value) or isinstance(value, pd.Timestamp | pd.Timedelta)


def count_inputs(node: ast.Call) -> int:
    """How many of a transform's leading arguments are variables, and not settings."""
    if function_name(node) not in ("poly", "te"):
        return min(len(node.args), 1)
    return sum(map(reads_columns, node.args))


def side_by_side(inputs: list[Floats]) -> Floats:
    return inputs[0] if len(inputs) == 1 else np.hstack(inputs)
