"""Evaluate an expression on a table: its calls, and what they learn from the training rows."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy

from formulareg.formula import arithmetic, functions, vocabulary
from formulareg.formula.categories import C, Categories, factor
from formulareg.formula.expression import (
    ColumnNode,
    Expression,
    asks_about_missing,
    function_name,
    reads_columns,
)
from formulareg.formula.gaps import Gaps, any_in_row, either
from formulareg.formula.lumping import Lumping, lump
from formulareg.formula.matching import as_written, takes_labels
from formulareg.formula.operations import Operations
from formulareg.formula.transforms import Bins, Learned
from formulareg.numerics.arrays import Floats, Ints
from formulareg.sources.columns import has_gaps, kind_of
from formulareg.sources.table import Table

# Given a transform's call, the function and its settings, returns what it learns.
Learn = Callable[["Evaluation", ast.Call, Callable[..., Any], list[Any], dict[str, Any]], Any]

_TRANSFORMS, _MATHEMATICS, _FACTORS, _TESTS, _ROW_WISE, _SUMMARIES = (
    frozenset(map(id, getattr(vocabulary, table).values()))
    for table in "TRANSFORMS MATHEMATICS FACTORS TESTS ROW_WISE SUMMARIES".split()
)
# R's C(g, sum) and C(g, poly), where the names would otherwise be functions of a column.
_AS_CONTRASTS = {
    id(vocabulary.VOCABULARY[name]): vocabulary.CONTRASTS[f"contr_{name}"]
    for name in ("sum", "poly")
}


@dataclass(frozen=True, eq=False)
class Deferred:
    """A basis whose columns are made a block at a time, and so never held whole."""

    learned: Learned
    inputs: Floats
    shape: tuple[int, int]

    def __getitem__(self, rows: Ints | slice) -> Floats:
        return self.learned.apply(self.inputs[rows])


class Evaluation(Operations):
    """The walk with its calls. `learned` is filled in if there is a learner."""

    def __init__(
        self,
        expression: Expression,
        table: Table,
        names: Mapping[str, Any],
        learned: dict[str, Any],
        learner: Learn | None = None,
    ) -> None:
        super().__init__(expression, table, names)
        self.learned, self.learner = learned, learner
        self.summarises = False  # Whether it learned a number from a whole column.
        self.uses_days = False
        self.cautions: list[str] = []

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Call() if all(k.arg for k in node.keywords):
                if not any(isinstance(argument, ast.Starred) for argument in node.args):
                    return self._learning(node, self._call)
            case ast.Subscript():
                return self._learning(node, self._python)
        return super().value(node)

    def _column(self, node: ColumnNode) -> Any:
        values = super()._column(node)
        if self.table.columns[node.column].dtype.type is not np.float32:
            return values
        breaks = [each.breaks for each in self.learned.values() if isinstance(each, Bins)]
        return as_written(values, self.expression.syntax.tree, self.names, breaks)

    def _learning(self, node: ast.Call | ast.Subscript, evaluate: Callable[[Any], Any]) -> Any:
        """One value that is made of a column, as by mean(x) or x.mode()[0], is remembered."""
        text = self.expression.syntax.texts[node]
        if text in self.learned:
            known = self.learned[text]
            if isinstance(known, Learned | Lumping) and isinstance(node, ast.Call):
                return self._transform(node, known)
            return known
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
        if (id(function) in _TRANSFORMS or function is lump) and self.learner:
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
        if takes_labels(node):
            arguments = list(map(self._label, node.args, arguments))
            settings = {key: self._label(node, each) for key, each in settings.items()}
        if function is C and arguments[1:]:
            arguments[1] = _AS_CONTRASTS.get(id(arguments[1]), arguments[1])
        if function is factor and len(arguments) == 1 and settings.keys() == {"labels"}:
            settings["levels"] = self._levels(node)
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

    def _learn(self, node: ast.Call, transform: Callable[..., Learned]) -> Any:
        assert self.learner
        outer, self.gaps = self.gaps, Gaps()  # A row needs the inputs, but not the settings.
        settings = {str(setting.arg): self._operand(setting.value) for setting in node.keywords}
        given = [self._operand(each) for each in node.args[count_inputs(node) :]]
        learned = self.learner(self, node, transform, given, settings)
        self.learned[self.expression.syntax.texts[node]], self.gaps = learned, outer
        return self._transform(node, learned)

    def _levels(self, node: ast.Call) -> Any:
        """Those that the first argument had in training, which its labels follow ever after."""
        key = f"levels({self.expression.syntax.texts[node]})"
        if key not in self.learned and self.learner:
            self.learned[key] = self.learner(self, node, lump, [1], {}).kept
        return self.learned.get(key)

    def inputs(self, node: ast.Call, learning: bool = True) -> list[Floats]:
        """A transform's inputs, each (n, width)."""
        values = [self._shown(each, learning) for each in node.args[: count_inputs(node)]]
        if not values or not all(map(self._is_column, values)):
            raise ValueError("its first argument must be a column")
        self.uses_days |= any(np.ndim(v) == 1 and kind_of(v) == "time" for v in values)
        numbers = [arithmetic.numbers(value) for value in values]
        return [each[:, None] if each.ndim == 1 else each for each in numbers]

    def factor(self, node: ast.Call) -> Categories:
        """The first argument of lump() or factor()."""
        values = self.value(node.args[0]) if node.args else None
        if not (isinstance(values, Categories) or self._is_column(values)):
            raise ValueError("its first argument must be a column")
        return Categories.of(values)

    def _transform(self, node: ast.Call, learned: Learned | Lumping) -> Any:
        if isinstance(learned, Lumping):
            return learned.apply(self.factor(node))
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
