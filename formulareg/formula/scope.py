"""The caller's names: finding them, fixing their values, and limiting what a formula may run."""

from __future__ import annotations

import ast
import builtins
import copy
import importlib
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import PACKAGE_FOLDER, did_you_mean
from formulareg.formula import vocabulary
from formulareg.formula.expression import ColumnNode, Expression
from formulareg.formula.spelling import R_NAMES

# Their log, poly or C is ours in all but the handling of columns and of missing values.
_TWIN_LIBRARIES = ("math", "numpy", "patsy", "builtins")
_OTHER_SPELLINGS = {
    "shift": "lag(x)",
    "L": "lag(x)",
    "rank": "x.rank()",
    "ln": "log(x)",
    "std": "sd(x)",
    "if_else": "ifelse(test, a, b)",
    "coalesce": "x.fillna(z)",
    "ordered": "C(g, contr.poly)",
    "s": "ns(x, df=4)",
}
_HARMLESS_ATTRIBUTES = (
    vocabulary.ROW_WISE_ATTRIBUTES
    | vocabulary.SUMMARY_ATTRIBUTES
    | vocabulary.ACROSS_ROWS_ATTRIBUTES - {"rolling", "expanding", "ewm", "groupby", "interpolate"}
    | {"pi", "e", "inf", "nan", "cut", "map", "replace", "contains", "split", "get", "arange"}
    | {"iloc", "mode", "dropna", "eq", "ne"}
    | {"array", "linspace", "Timestamp", "Timedelta", "to_datetime", "to_numeric", "Categorical"}
)
_HARMLESS_NODES = (
    *(ast.Name, ast.Constant, ast.Call, ast.keyword, ast.Attribute, ast.Subscript, ast.Slice),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.List, ast.Tuple, ast.Dict),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load),
)


class Names(dict[str, Any]):
    """The caller's names. Modules among them are pickled and copied by their own names."""

    def __reduce__(self) -> tuple[Any, ...]:
        items = (
            (n, _Module(v.__name__) if isinstance(v, ModuleType) else v) for n, v in self.items()
        )
        return type(self), (list(items),)


@dataclass
class _Module:
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.name,)


class Restricted(Names):
    """Names for a formula that is not trusted: it may use these and the vocabulary, no more."""


@lru_cache(maxsize=256)
def _words(formula: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W\d]\w*", formula))


def capture(formula: str, env: Mapping[str, Any] | None) -> dict[str, Any]:
    """The names in `env`, or else at the user's call, that the formula mentions."""
    if isinstance(env, Restricted):
        return env
    spaces = [env] if env is not None else _callers_namespaces()
    return Names(
        {word: space[word] for space in spaces for word in _words(formula) if word in space}
    )


def _callers_namespaces() -> list[Mapping[str, Any]]:
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame = frame.f_back
    spaces: list[Mapping[str, Any]] = [frame.f_locals]
    while frame.f_back and frame.f_code.co_name in ("<listcomp>", "<dictcomp>", "<genexpr>"):
        frame = frame.f_back
        spaces.insert(0, frame.f_locals)
    return [frame.f_globals, *spaces]


def vectors(expressions: Iterable[Expression], env: Mapping[str, Any]) -> dict[str, Any]:
    """The caller's arrays that stand where a column would."""
    return {
        name: env[name]
        for expression in expressions
        for name, stands_as_data in expression.syntax.free.items()
        if stands_as_data and isinstance(env.get(name), np.ndarray | pd.Series | list)
    }


def bind(
    expressions: Iterable[Expression], env: Mapping[str, Any], columns: Collection[str]
) -> dict[str, Any]:
    """The caller's names that these expressions use, with constants fixed at today's values."""
    bound = Names()
    for expression in expressions:
        if isinstance(env, Restricted):
            _refuse_foreign_code(expression, env)
        for name in expression.syntax.free:
            if name in env and not _yields_to_vocabulary(name, env[name], expression):
                bound[name] = _snapshot(env[name])
            elif name not in vocabulary.VOCABULARY and not hasattr(builtins, name):
                raise unknown_name(expression, name, columns)
    return bound


def unknown_name(expression: Expression, name: str, columns: Collection[str]) -> Exception:
    if re.search(rf"\b{re.escape(name)}\(", expression.name):
        nearest = _other_spelling(name)
        problem = f"There is no function named {name!r}.{nearest} Pass your own in env=."
    elif f"contr_{name}" in vocabulary.CONTRASTS and re.search(
        rf"C\(.*, {name}\b", expression.name
    ):
        problem = f"There is no contrast named {name!r}. Write contr.{name}."
    else:
        dotted = re.search(rf"\b{re.escape(name)}(\.\w+)*(?![\w(])", expression.name)
        name = dotted[0] if dotted else name
        nearest = did_you_mean(name, columns)
        shown = ", ".join(list(columns)[:8]) + (", ..." if len(columns) > 8 else "")
        problem = f"There is no column named {name!r}.{nearest or f' The columns are: {shown}.'}"
    return expression.origin.narrowed(name).error(problem)


def _other_spelling(name: str) -> str:
    """Names of functions are short and alike, so only a slip of the keys earns a guess."""
    if name in _OTHER_SPELLINGS:
        return f" Write {_OTHER_SPELLINGS[name]}."
    if isinstance(getattr(np, name, None), np.ufunc) or name in ("where", "clip", "cumsum"):
        return f" Write np.{name}."
    typed = name.lower()
    for known in (each for each, value in vocabulary.VOCABULARY.items() if callable(value)):
        meant = known.lower()
        swapped = (
            typed[:i] + typed[i + 1] + typed[i] + typed[i + 2 :] for i in range(len(typed) - 1)
        )
        cut = (meant[:i] + meant[i + 1 :] for i in range(1, len(meant) - 1))
        if meant == typed or meant in swapped or typed in cut:
            dotted = known.replace("_", ".")
            return f" Did you mean {dotted if dotted in R_NAMES else known!r}?"
    return ""


def _yields_to_vocabulary(name: str, value: Any, expression: Expression) -> bool:
    ours = vocabulary.VOCABULARY.get(name)
    if value is ours:
        return True
    if callable(ours) and not callable(value):  # As in R, a variable c does not hide c(1, 2).
        nodes = list(ast.walk(expression.syntax.tree))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        return all(node in called for node in nodes if getattr(node, "id", None) == name)
    library = str(getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]
    is_twin = library in _TWIN_LIBRARIES and value is not np.var  # That one divides by n.
    return callable(ours) and callable(value) and is_twin


def _snapshot(value: Any) -> Any:
    if callable(value) or isinstance(value, ModuleType):
        return value
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):
        return value  # A later change in it is caught when the term is checked at prediction.


def _refuse_foreign_code(expression: Expression, env: Mapping[str, Any]) -> None:
    for node in ast.walk(expression.syntax.tree):
        if isinstance(node, ColumnNode):
            continue
        if isinstance(node, ast.Attribute):
            culprit = node.attr
            owner = getattr(node.value, "id", "")
            is_ufunc = owner in ("np", "numpy") and isinstance(getattr(np, culprit, None), np.ufunc)
            supplied = owner in env and isinstance(env[owner], ModuleType) and culprit[0] != "_"
            allowed = culprit in _HARMLESS_ATTRIBUTES or is_ufunc or supplied
        elif isinstance(node, ast.Name):
            culprit = node.id
            allowed = culprit in env or not hasattr(builtins, culprit)
            allowed |= culprit in vocabulary.VOCABULARY
        else:
            culprit, allowed = type(node).__name__.lower(), isinstance(node, _HARMLESS_NODES)
        if not allowed:
            raise expression.origin.narrowed(culprit).error(
                f"{culprit!r} is outside the formula vocabulary, which is all that a saved model "
                "or the command line may run. Compute the column first, or in Python wrap it in "
                "a function and pass that in env=."
            )
