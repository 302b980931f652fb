"""A term of format 1, as code that gives the values that it gave when it was saved."""

from __future__ import annotations

import ast
import keyword
import re
import warnings
from collections.abc import Collection, Iterator
from typing import Any

_STRING = r"""[rbfRBF]{0,2}(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_TOKEN = re.compile(
    rf"{_STRING}|`[^`]*`|(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\w*|[^\W\d]\w*(?:\.\w*)*|\S"
)
_DOTTED = (
    "as.factor as.numeric is.na contr.treatment contr.sum contr.helmert contr.poly "
    "Boundary.knots include.lowest"
).split()
_PYTHON = {"&": "and", "|": "or"} | {name: name.replace(".", "_") for name in _DOTTED}
_ASKS = "fillna isna notna isnull notnull isnan nan_to_num is_na ffill bfill interpolate".split()
# Functions that read missing values otherwise than they did.
_CHANGED = (*_ASKS, "ifelse", "where", "select", "isfinite", "fmin", "fmax")
_CONTRASTS = {f"contr_{name}": name.title() for name in ("treatment", "sum", "helmert", "poly")}


class Term:
    """The term's tree, in which the name _column_0_ stands for its first column, and so on."""

    def __init__(self, name: str, columns: list[str], users_names: Collection[str]) -> None:
        self.columns, self.users_names = columns, users_names
        self.after_value = False
        code = "_column_0_" if [name] == columns else _TOKEN.sub(self._python, name)
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(code.strip(), mode="eval").body
        self.numbered = list(_numbered(self.tree))

    def _python(self, found: re.Match[str]) -> str:
        word, before, after = found[0], found.string[: found.start()], found.string[found.end() :]
        is_operator = self.after_value and keyword.iskeyword(word)
        column, rest = word[1:-1] if word[0] == "`" else "", ""
        if re.match(r"[^\W\d]", word) and not (is_operator or before.endswith(".")):
            column = word.rpartition(".")[0] if after.startswith("(") else word
            while column and column not in self.columns:
                column = column.rpartition(".")[0]
            rest = word[len(column) :]
        elif word[0].isdigit() and re.search(r"[^\d.]", word) and word in self.columns:
            column = word
        if column or word == "``":
            self.after_value = True
            return f"_column_{self.columns.index(column)}_{rest}"
        self.after_value = bool(re.search(r"""[\w)\]}'"]""", word)) and not keyword.iskeyword(word)
        return f" {_PYTHON[word]} " if word in _PYTHON else word

    def _written(self, node: ast.expr) -> str:
        def column(found: re.Match[str]) -> str:
            name = found[1] and self.columns[int(found[1])]
            return found[0] if name is None else f"Q({name!r})" if "`" in name else f"`{name}`"

        return re.sub(rf"{_STRING}|\b_column_(\d+)_", column, ast.unparse(node))

    def text(self, number: int) -> str:
        """The text of the call or subscript that has this number."""
        return self._written(self.numbered[number])

    def rewrite(self, summaries: Collection[int], transforms: Collection[int]) -> str | None:
        """The code, or None where the name still means the same. The numbers are of what learned.

        In format 1 a row was missing wherever a column of the term was, even in a branch that
        the row did not take or in a summary. But if the term asked about a column's missing
        values, that column could be missing, and then every test of a missing value was False.
        """
        before = ast.dump(self.tree)
        self.constants = {self.numbered[number] for number in summaries}
        nodes = list(ast.walk(self.tree))
        questions = [node for node in nodes if _name(node) in _ASKS]
        asked = {self._column(each) for node in questions for each in ast.walk(node)} - {None}
        learned_of_others = transforms and _name(self.tree) not in ("poly", "te")
        read_differently = (
            summaries
            or (learned_of_others and len(self.columns) > 1)
            or any(isinstance(node, ast.BoolOp) or _name(node) in _CHANGED for node in nodes)
            or any(getattr(node, "attr", None) == "nan" for node in nodes)
            or (self.users_names and any(isinstance(node, ast.Compare) for node in nodes))
        )
        self.tested: list[ast.expr] = []
        self.tree = self._rewritten(self.tree, bool(read_differently))
        if read_differently:
            places = (at for at, name in enumerate(self.columns) if name not in asked)
            required: list[ast.expr] = [ast.Name(f"_column_{at}_") for at in places]
            required += [] if asked else [n for n in self.tested if self._column(n) is None]
            self.tree = ast.Call(ast.Name("requiring"), [self.tree, *required], [])
        return None if ast.dump(self.tree) == before else self._written(self.tree)

    def _rewritten(self, node: Any, two_valued: bool) -> Any:
        if node in self.constants:
            return node
        for field, child in ast.iter_fields(node):
            if isinstance(child, list):
                setattr(node, field, [each and self._rewritten(each, two_valued) for each in child])
            elif isinstance(child, ast.AST):
                # Python itself runs what stands between square brackets or braces.
                ours = field != "slice" and not isinstance(node, ast.Dict)
                setattr(node, field, self._rewritten(child, two_valued and ours))
        match node:
            case ast.Name(id=name) if name in _CONTRASTS and name not in self.users_names:
                node.id = _CONTRASTS[name]
            case ast.Call(func=ast.Name(id="round")) if "round" not in self.users_names:
                named = {str(each.arg): each.value for each in node.keywords}
                given = dict(zip(("x", "digits"), node.args, strict=False)) | named
                if "digits" in given:
                    vars(node).update(vars(_code("np.round(np.positive(x), int(digits))", **given)))
        return self._two_valued(node) if two_valued else node

    def _two_valued(self, node: Any) -> Any:
        match node:
            case ast.Compare():
                sides = [node.left, *node.comparators]
                pairs = list(map(self._comparison, node.ops, sides, sides[1:]))
                return ast.BoolOp(ast.And(), pairs) if pairs[1:] else pairs[0]
            case ast.BoolOp():
                node.values = [self._truth(each, "(x == 1).fillna(False)") for each in node.values]
            case ast.UnaryOp(op=ast.Not() | ast.Invert()):
                node.operand = self._truth(node.operand, "(x == 1).fillna(False)")
            case ast.Call(args=[test, _, _]) if self._is_choice(node):
                node.args[0] = self._truth(test, "x.ne(0).fillna(False)")
                node.args[1:] = [  # Beside NaN, True became a number.
                    _code("np.array(x)", x=each) if getattr(each, "attr", "") == "nan" else each
                    for each in node.args[1:]
                ]
            case ast.Call(args=[ast.List() as tests, *_]) if _name(node) == "select":
                tests.elts = [self._truth(each, "x.fillna(False)") for each in tests.elts]
        return node

    def _is_choice(self, call: ast.Call) -> bool:
        name = ast.unparse(call.func)
        ours = name == "ifelse" and name not in self.users_names
        return ours or name in ("where", "np.where", "numpy.where")

    def _comparison(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> ast.expr:
        test, columns = ast.Compare(left, [op], [right]), list(filter(self._varies, (left, right)))
        self.tested += columns
        if not columns:
            code = (
                "not np.nan_to_num(a == b)" if isinstance(op, ast.NotEq) else "np.nan_to_num(test)"
            )
            return _code(code, a=left, b=right, test=test)
        if isinstance(op, ast.NotEq):  # To pandas NaN differs from every value, and NA from none.
            a, b = (left, right) if columns[0] is left else (right, left)
            code = "test.fillna(False) or test.isna() and a.ne(b).fillna(False)"
            return _code(
                code + " and b.ne(a).fillna(False)" * len(columns[1:]), test=test, a=a, b=b
            )
        return _code(f"test.fillna({isinstance(op, ast.NotIn)})", test=test)

    def _truth(self, node: ast.expr, code: str) -> ast.expr:
        if isinstance(node, ast.BoolOp):
            return node
        if not self._varies(node):
            return _code("np.nan_to_num(x)", x=node)
        self.tested.append(node)
        return _code(code, x=node)

    def _column(self, node: ast.AST) -> str | None:
        match node:
            case ast.Name(id=name) if found := re.fullmatch(r"_column_(\d+)_", name):
                return self.columns[int(found[1])]
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
                return str(name)
        return None

    def _varies(self, node: ast.AST) -> bool:
        """Whether it has a value for each row."""
        children = () if node in self.constants else ast.iter_child_nodes(node)
        return self._column(node) is not None or any(map(self._varies, children))


def _name(node: ast.AST) -> str | None:
    """The name of the function or method, if this is a call."""
    function = getattr(node, "func", None)
    return getattr(function, "id", None) or getattr(function, "attr", None)


def _code(template: str, **parts: Any) -> Any:
    """The template's tree, with these trees in the place of their names."""

    class Filling(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node)

    return Filling().visit(ast.parse(template, mode="eval").body)


def _numbered(node: ast.AST) -> Iterator[ast.expr]:
    """Calls and subscripts in the order of their numbers. Q("x") is a column, and has none."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant()]):
            return
    for child in ast.iter_child_nodes(node):
        yield from _numbered(child)
    if isinstance(node, ast.Call | ast.Subscript):
        yield node
