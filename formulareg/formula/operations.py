"""Columns, operators and choices on a table, noting the rows that they cannot give."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import permutations
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import FormularegError
from formulareg.formula import arithmetic, functions, vocabulary
from formulareg.formula.categories import Categories
from formulareg.formula.expression import (
    ColumnNode,
    Expression,
    reads_columns,
)
from formulareg.formula.gaps import Gaps, Logical, any_in_row, blanked, chosen, either, joined
from formulareg.formula.matching import MATCHING_METHODS
from formulareg.sources.columns import as_numbers, as_times, has_gaps, kind_of
from formulareg.sources.convert import as_labels
from formulareg.sources.table import Table
from formulareg.sources.text import Spelling


class Operations:
    """One walk over an expression's tree."""

    def __init__(self, expression: Expression, table: Table, names: Mapping[str, Any]) -> None:
        self.expression, self.table, self.names = expression, table, names
        self.gaps = Gaps()  # Of what has been evaluated so far.
        self.opaque = False  # Whether it ran code that may look at other rows.
        self.across_rows = False  # Whether it certainly did.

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
                sides = list(map(self._label, (node.left, *node.comparators), sides))
                if not self.expression.exact_text:
                    for factor, other in permutations(sides, 2):
                        arithmetic.refuse_codes(factor, other)
                return reduce(np.logical_and, map(arithmetic.compare, node.ops, sides, sides[1:]))
            case ast.Attribute():
                return self._attribute(node)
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

    def _label(self, node: ast.AST, value: Any) -> Any:
        """A value that is to be matched with a column's, and so is trimmed as those are."""
        spelling = Spelling(exact=self.expression.exact_text)
        return value if isinstance(node, ColumnNode) else as_labels(value, spelling)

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
        if isinstance(node, ColumnNode):
            return self._column(node)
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
            result[gaps.unknown.nonzero()] = np.nan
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
        owner = self._label(node.value, owner) if node.attr in MATCHING_METHODS else owner
        self.across_rows |= node.attr in vocabulary.ACROSS_ROWS_ATTRIBUTES and reads_columns(node)
        if not isinstance(owner, ModuleType):
            self.opaque |= node.attr not in vocabulary.ROW_WISE_ATTRIBUTES
        if node.attr == "dt" and getattr(owner, "dtype", None) == np.dtype(object):
            owner = as_times(owner) if kind_of(owner) == "time" else owner
        return getattr(owner, node.attr)

    def _leave_missing_to(self, nodes: list[ast.AST]) -> None:
        """Code that is told which values are missing, as in x.where(x.notna(), 0), decides."""
        within = (each for node in nodes for each in ast.walk(node))
        self.gaps.columns -= {n.column for n in within if isinstance(n, ColumnNode) and n.asked}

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
