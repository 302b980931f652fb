"""The Python code of one variable in a formula, and which columns it reads."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from formulareg.errors import did_you_mean
from formulareg.formula.origin import Origin
from formulareg.formula.spelling import STRING, Respelling, display_name
from formulareg.sources.text import Header

MAX_DEPTH = 200  # Of operations within one term. The evaluator recurses this deep.
_TOO_DEEP = f"A term may nest at most {MAX_DEPTH} operations. Compute it as a column first."

_ASKS_ABOUT_MISSING = frozenset(
    "fillna isna notna isnull notnull isnan isfinite nan_to_num is_na is_finite ffill bfill "
    "interpolate combine_first fmin fmax".split()
)
_SKIPS_MISSING = ("na_rm=TRUE", "na_rm=T", "na_rm=True")
LAGS = frozenset({"lag", "lead", "diff"})
MAKES_LEVELS = frozenset({"C", "factor", "as_factor", "relevel"})
_MAKES_LABELS = MAKES_LEVELS | {"interaction", "as_character", "lump"}
_USES_LABELS = frozenset({"isin", "astype", "map", "replace", "eq", "ne"})
_LEVEL_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod)

_LOAD = ast.Load()


class ColumnNode(ast.Name):
    """A name that refers to a column."""

    column: str
    exact: bool = False  # Whether it serves as a label here, so that integers stay integers.
    asked: bool = False  # Whether a function asks if it is missing.


@dataclass(frozen=True, eq=False)
class Expression:
    """`name` is what users see. It is also the code that is run, unless there is `code`."""

    name: str
    columns: tuple[str, ...]
    place: Origin | None = field(default=None, repr=False, metadata={"saved": False})
    code: str | None = None
    exact_text: bool = False  # Whether spaces around text count, as in some saved models.

    @property
    def origin(self) -> Origin:
        """Where errors point: into the formula if that is known, or else at the name."""
        return self.place or Origin(self.name, 0, len(self.name))

    @classmethod
    def parse(cls, name: str, columns: Collection[str], origin: Origin) -> Expression:
        """Read the code against all the columns of a table, keeping the names of those used."""
        syntax = Syntax(name, columns, origin)
        expression = cls(name, tuple(syntax.columns), origin)
        expression.__dict__["syntax"] = syntax
        return expression

    @cached_property
    def syntax(self) -> Syntax:
        return Syntax(self.code or self.name, self.columns, self.origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.name, self.columns, self.place, self.code, self.exact_text)


class Syntax:
    """The tree of an expression, with a ColumnNode wherever it reads a column."""

    # Thousands of bare columns share these, which spares the garbage collector.
    _bound = _asked = frozenset[str]()

    def __init__(self, name: str, known: Collection[str], origin: Origin) -> None:
        self.known, self.origin = known, origin
        self.columns: dict[str, None] = {}
        self.free: dict[str, bool] = {}  # Other names, and whether each stands where data would.
        self.texts: dict[ast.expr, str] = {}  # Of calls and subscripts: keys of what they learn.
        self.arguments: dict[ast.expr, list[str]] = {}  # The texts within each call of LAGS.
        self.tree: ast.expr
        if name in known and display_name(name) == name:
            self.tree = self._column(name, exact=False, asked=False)
        else:
            tree = self._parse(name)
            self._bound = frozenset(_bound_names(tree))
            self.tree = self._visit(tree, 0, exact=0, asked=False, data=True)
        # The columns of which no function asks whether they are missing.
        self.required = tuple(column for column in self.columns if column not in self._asked)

    @property
    def bare_column(self) -> str | None:
        return self.tree.column if isinstance(self.tree, ColumnNode) else None

    def call(self, text: str) -> ast.Call:
        return next(n for n, t in self.texts.items() if t == text and isinstance(n, ast.Call))

    def _parse(self, name: str) -> ast.expr:
        respelling = Respelling(name, self.known, sequences=True)
        self._column_of = respelling.column_of
        # As in R, & and | bind more loosely than comparisons.
        words = {"&": " and ", "|": " or "}
        code = re.sub(rf"{STRING}|[&|]", lambda m: words.get(m[0], m[0]), respelling.python)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(code.strip(), mode="eval").body
            calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call | ast.Subscript))
            self.texts = {call: respelling.restore(ast.unparse(call)) for call in calls}
            for call in self.texts:
                if isinstance(call, ast.Call) and function_name(call) in LAGS:
                    # In brackets, it is not taken for the name of the column that it becomes.
                    self.texts[call] = respelling.restore(f"({ast.unparse(call)})")[1:-1]
                    parts = [*call.args, *(each.value for each in call.keywords)]
                    self.arguments[call] = [respelling.restore(ast.unparse(p)) for p in parts]
            return tree
        except (RecursionError, MemoryError):
            raise self.origin.error(_TOO_DEEP) from None
        except (SyntaxError, ValueError):
            nearest = did_you_mean(self.origin.quoted, self.known)
            raise self.origin.error(
                f"Cannot read this term.{nearest} Join terms with an operator such as +, and put "
                "backticks around a column name that has spaces or punctuation."
            ) from None

    def _column(self, column: str, exact: bool, asked: bool) -> ColumnNode:
        self.columns[column] = None
        if asked:
            self._asked |= {column}
        node = ColumnNode(id=f"_read_{list(self.columns).index(column)}_", ctx=_LOAD)
        node.column, node.exact, node.asked = column, exact, asked
        return node

    def _visit(self, node: Any, depth: int, exact: int, asked: bool, data: bool) -> Any:
        """`exact` is 2 within a factor's values, 1 within a comparison and otherwise 0."""
        if depth > MAX_DEPTH:
            raise self.origin.error(_TOO_DEEP)

        def visit(child: Any, exact: int = 0, asked: bool = asked, data: bool = data) -> Any:
            return self._visit(child, depth + 1, exact, asked, data)

        match node:
            case ast.Name(id=name) if name not in self._bound:
                if (column := self._column_of.get(name, name)) in self.known:
                    return self._column(column, bool(exact), asked)
                self.free[name] = self.free.get(name, False) or data
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=quoted)]):
                column = str(quoted)
                if column not in self.known and not (
                    column := Header(list(self.known)).find(column) or ""
                ):
                    nearest = did_you_mean(quoted, self.known)
                    raise self.origin.error(f"There is no column named {quoted!r}.{nearest}")
                return self._column(column, bool(exact), asked)
            case ast.Call() if node in self.arguments and self.texts[node] in self.known:
                return self._column(self.texts[node], bool(exact), asked)
            case ast.Call():
                self._visit_call(node, visit, exact, asked)
            case ast.Attribute(value=ast.Name(id="np" | "numpy" as name)) if hasattr(np, node.attr):
                self.free.setdefault(name, False)
            case ast.Attribute():
                node.value = visit(node.value, int(node.attr in _USES_LABELS), data=False)
            case ast.Subscript():
                node.value, node.slice = visit(node.value, data=False), visit(node.slice, 1)
            case ast.Compare():
                node.left = visit(node.left, 1)
                pairs = zip(node.ops, node.comparators, strict=True)
                node.comparators = [
                    visit(side, 1, data=data and not isinstance(op, ast.In | ast.NotIn))
                    for op, side in pairs
                ]
            case ast.BinOp():
                safe = _LEVEL_ARITHMETIC if exact == 2 else (ast.FloorDiv, ast.Mod)
                exact = exact if isinstance(node.op, safe) else 0
                node.left, node.right = visit(node.left, exact), visit(node.right, exact)
            case _:
                for name, child in ast.iter_fields(node):
                    if isinstance(child, list):
                        setattr(node, name, [each and visit(each) for each in child])
                    elif isinstance(child, ast.AST):
                        setattr(node, name, visit(child))
        return node

    def _visit_call(self, node: ast.Call, visit: Any, exact: int, asked: bool) -> None:
        name = function_name(node)
        asked = asked or asks_about_missing(node)
        if isinstance(node.func, ast.Name):
            self.free.setdefault(node.func.id, False)
        else:
            node.func = visit(node.func, asked=asked)
        if name not in ("I", "requiring"):
            exact = 2 if name in _MAKES_LABELS else int(name == "isin")
        settings_from = 1 if name in MAKES_LEVELS | {"bs", "ns", "cr", "cc", "cut"} else None
        for place, argument in enumerate(node.args):
            is_setting = name == "isin" or (settings_from is not None and place >= settings_from)
            if is_setting and name in MAKES_LEVELS and isinstance(argument, ast.Name):
                self.free.setdefault(argument.id, False)  # A contrast, even beside a column Sum.
            else:
                node.args[place] = visit(argument, exact, asked, not is_setting)
        for setting in node.keywords:
            setting.value = visit(setting.value, asked=asked, data=False)


def function_name(call: ast.Call) -> str | None:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)


def asks_about_missing(call: ast.Call) -> bool:
    name = function_name(call)
    return name in _ASKS_ABOUT_MISSING or (
        name in ("pmin", "pmax")
        and any(ast.unparse(each) in _SKIPS_MISSING for each in call.keywords)
    )


def reads_columns(node: ast.AST) -> bool:
    return any(isinstance(each, ColumnNode) for each in ast.walk(node))


def _bound_names(tree: ast.AST) -> Iterator[str]:
    """The variables of lambdas and comprehensions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
