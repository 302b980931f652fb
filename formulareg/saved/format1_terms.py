"""A term of format 1, as code that gives the values that it gave when it was saved."""

from __future__ import annotations

import ast
import keyword
import re
import warnings
from collections.abc import Collection, Iterator

_STRING = r"""[rbfRBF]{0,2}(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_TOKEN = re.compile(
    rf"{_STRING}|`[^`]*`|(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\w*|[^\W\d]\w*(?:\.\w*)*|\S"
)
_DOTTED = (
    "as.factor as.numeric is.na contr.treatment contr.sum contr.helmert contr.poly "
    "Boundary.knots include.lowest"
).split()
_PYTHON = {"&": "and", "|": "or"} | {name: name.replace(".", "_") for name in _DOTTED}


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

    def rewrite(self, learned: list[int]) -> str | None:
        """The code, or None where the term's name still means the same."""
        return None


def _numbered(node: ast.AST) -> Iterator[ast.expr]:
    """Calls and subscripts in the order of their numbers. Q("x") is a column, and has none."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant()]):
            return
    for child in ast.iter_child_nodes(node):
        yield from _numbered(child)
    if isinstance(node, ast.Call | ast.Subscript):
        yield node
