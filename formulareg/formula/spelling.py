"""Respell a formula so that Python's tokenizer and patsy read it as R's users mean it."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection, Sequence

from formulareg.errors import did_you_mean
from formulareg.formula import precedence
from formulareg.formula.origin import Origin

MAX_CHARACTERS = 1_000_000
MAX_NESTING = 50
MAX_TERMS = 30_000

STRING = r"""[rbfRBF]{0,2}(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_NAME = r"[^\W\d]\w*(?:\.\w*){0,50}"
TOKEN = re.compile(
    rf"(?P<string>{STRING})|(?P<quoted>`[^`]*`)"
    r"|(?P<number>(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\w*)"
    r"|(?P<space>\s+|(?:splines|stats|base)::(?=[\w.]+\())"  # R's packages need no naming.
    rf"|(?P<name>{_NAME})|(?P<mark>%in%|%/%|%%|&&|\|\||[!=<>]=|//|\*\*|.)",
    re.DOTALL,
)
_AMBIGUOUS = re.compile(r"[():\[\]]|^$")
_STAND_IN = re.compile(r"_column_(\d+)_")
DOT = "_column_999999999_"  # The stand-in for ".".
_MARKS = {"^": "**", "%%": "%", "%/%": "//", "&&": "&", "||": "|", "!": " not "}
_PYTHON_MARKS = frozenset("+-*/%&|<>=~:,.()[]{}@") | {"!=", "==", "<=", ">=", "**", "//"}
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_ADVICE = {
    "$": "Write the column's name alone, without its table.",
    "#": "A formula cannot hold a comment.",
    "`": "Close it with a second backtick.",
    "'": "Close the string with a second quote.",
    '"': "Close the string with a second quote.",
}
R_NAMES = frozenset(
    "as.factor as.numeric as.double as.integer as.logical as.character is.na is.finite "
    "contr.treatment contr.SAS contr.sum contr.helmert contr.poly Boundary.knots include.lowest "
    "na.rm length.out".split()
)


def _is_plain(name: str) -> bool:
    """Whether Python and patsy both read the name as a variable, unchanged."""
    special = keyword.iskeyword(name) or name.lower() in ("nan", "inf", "infinity")
    return name.isascii() and name.isidentifier() and not special and not _STAND_IN.match(name)


def written(column: str) -> str:
    """A column's name as it must stand in a formula."""
    return column if re.fullmatch(_NAME, column) else f"`{column}`"


def display_name(column: str) -> str:
    """A column's name as a term: in backticks only where it could pass for another term."""
    ambiguous = column == "Intercept" or _AMBIGUOUS.search(column)
    return f"`{column}`" if ambiguous else column


class Respelling:
    """The formula as `python`, with stand-ins for names that Python cannot read."""

    def __init__(
        self,
        text: str,
        columns: Collection[str],
        dot: Sequence[str] = (),
        sequences: bool = False,
        part: Origin | None = None,
    ) -> None:
        """`sequences` spells out a:b within a call, which a term's name keeps as it is.

        Given a `part` of the text, the rest is not read.
        """
        self.text, self.columns, self.dot = text, columns, dot
        self.stand_ins: dict[str, str] = {}  # By column.
        self.has_dot, self.dot_codes = False, list[str]()
        self.summands = 1  # Before any crossing.
        self._tokens: list[precedence.Token] = []
        self._lambdas: list[int] = []  # The depth of each that still awaits its colon.
        self._open: list[tuple[str, int, bool]] = []  # Bracket, place, whether it holds code.
        self._after_value = False
        if len(text) > MAX_CHARACTERS:
            message = f"A formula may have at most {MAX_CHARACTERS:,} characters. Use '.'."
            raise Origin(text, MAX_CHARACTERS, MAX_CHARACTERS + 1).error(message)
        start, end = (0, len(text)) if part is None else (part.start, part.end)
        read = text[start:end]
        for token in TOKEN.finditer(text, end - len(read.lstrip()), start + len(read.rstrip())):
            after_value = self._after_value
            piece = getattr(self, f"_{token.lastgroup}")(token)
            binding = self._binding(token, after_value)
            self._tokens.append(precedence.Token(piece, token.span(), binding))
        if self._open:
            bracket, place, _ = self._open[-1]
            message = f"This bracket is never closed. Add {_CLOSING[bracket]!r}."
            raise Origin(text, place, place + 1).error(message)
        self._has_sequence = any(each.binding == precedence.SEQUENCE for each in self._tokens)
        precedence.regroup(self._tokens, sequences)
        self.python = "".join(token.python for token in self._tokens)
        # Where each character of `python` came from.
        self._places = [token.span for token in self._tokens for _ in token.python]
        self.column_of = {stand_in: column for column, stand_in in self.stand_ins.items()}

    def origin(self, start: int, end: int) -> Origin:
        """The place in the user's text of this stretch of `python`."""
        if not self._places:
            return Origin(self.text, 0, len(self.text))
        last = len(self._places) - 1
        first, final = self._places[min(start, last)], self._places[min(max(end - 1, 0), last)]
        return Origin(self.text, first[0], final[1])

    def restore(self, code: str) -> str:
        """A term's name, from its code in `python`."""
        if code in self.column_of or code in self.columns:
            return display_name(self.column_of.get(code, code))

        def original(found: re.Match[str]) -> str:
            word = found[0]
            if word in self.column_of:
                return written(self.column_of[word])
            dotted = word.replace("_", ".")
            return dotted if dotted in R_NAMES and word not in self.columns else word

        name = re.sub(rf"{STRING}|\w+", original, code)
        return _tightened(name, self.columns) if self._has_sequence and ": " in name else name

    def _binding(self, token: re.Match[str], after_value: bool) -> int:
        """How tightly the token that was just read binds, if it stands within a call."""
        word, depth = token[0], len(self._open)
        if token.lastgroup == "space" or self._after_value:
            return precedence.VALUE
        if not (depth and self._open[-1][2]):
            return precedence.LOOSEST
        if word == "lambda":
            self._lambdas.append(depth)
        elif word == ":" and self._lambdas[-1:] == [depth]:
            self._lambdas.pop()
        elif word == ":" and self._open[-1][0] == "(":
            return precedence.SEQUENCE
        elif word in "+-" and not after_value:
            return precedence.SIGN
        return precedence.BINDING.get(word, precedence.LOOSEST)

    def _refer(self, column: str) -> str:
        if _is_plain(column):
            return column
        return self.stand_ins.setdefault(column, f"_column_{len(self.stand_ins)}_")

    def _value(self, piece: str) -> str:
        self._after_value = True
        return piece

    def _space(self, token: re.Match[str]) -> str:
        return " "

    def _string(self, token: re.Match[str]) -> str:
        return self._value(token[0])

    def _number(self, token: re.Match[str]) -> str:
        if token[0] in self.columns and re.search(r"[^\d.]", token[0]):
            return self._value(self._refer(token[0]))
        return self._value(re.sub(r"(?<=\d)L$", "", token[0]))  # R writes an integer as 2L.

    def _quoted(self, token: re.Match[str]) -> str:
        column = token[0][1:-1]
        if column not in self.columns:
            message = f"There is no column named {column!r}.{did_you_mean(column, self.columns)}"
            raise Origin(self.text, *token.span()).error(message)
        return self._value(self._refer(column))

    def _name(self, token: re.Match[str]) -> str:
        name = token[0]
        if self._tokens and self._tokens[-1].python == ".":
            return self._value(name)
        called = self.text.startswith("(", token.end())
        if name in R_NAMES and (called or name not in self.columns):
            return self._value(name.replace(".", "_"))
        if not (self._after_value and keyword.iskeyword(name)):
            column = name.rpartition(".")[0] if called else name
            while column and column not in self.columns:
                column = column.rpartition(".")[0]
            if column:
                return self._value(self._refer(column) + name[len(column) :])
        if called and name.startswith(("as.", "is.")):
            message = f"There is no function named {name!r}. Compute the column first."
            raise Origin(self.text, *token.span()).error(message)
        self._after_value = not keyword.iskeyword(name)
        return "from_" if name == "from" else name

    def _check_size(self, origin: Origin) -> None:
        if self.summands > MAX_TERMS:
            raise origin.error(
                f"A formula may have at most {MAX_TERMS:,} terms. Use fewer columns."
            )

    def _mark(self, token: re.Match[str]) -> str:
        mark, origin = token[0], Origin(self.text, *token.span())
        after_value, self._after_value = self._after_value, mark in ")]}"
        in_code = bool(self._open) and self._open[-1][2]
        if mark in _CLOSING:
            self._open.append((mark, token.start(), in_code or after_value or mark != "("))
            if len(self._open) > MAX_NESTING:
                raise origin.error(f"Brackets may nest at most {MAX_NESTING} deep. Remove some.")
        elif mark in ")]}":
            if not self._open or _CLOSING[self._open.pop()[0]] != mark:
                raise origin.error("This bracket closes nothing. Remove it, or open its match.")
        elif mark == "." and not after_value and not in_code:
            if not self.dot:
                raise origin.error("'.' stands for the other columns, and there are none.")
            self.has_dot, self.summands = True, self.summands + len(self.dot) - 1
            self._check_size(origin)
            self.dot_codes = list(map(self._refer, self.dot))
            return self._value(f"({DOT})")
        elif mark in "+-" and not in_code:
            self.summands += 1
            self._check_size(origin)
        elif mark == "%in%":
            return " in " if in_code else ":"
        elif mark in ("|", "||") and not in_code:
            raise origin.error(
                "'|' cannot stand here. Absorbed factors follow the terms, outside any brackets, "
                "as in 'y ~ x | group'. A random term is added on its own: 'y ~ x + (1 | group)'."
            )
        elif mark not in _PYTHON_MARKS and mark not in _MARKS:
            advice = _ADVICE.get(
                mark, "If it is part of a column's name, put the name in backticks."
            )
            raise origin.error(f"{mark!r} cannot stand here. {advice}")
        return _MARKS.get(mark, mark)


def _tightened(name: str, columns: Collection[str]) -> str:
    """Without the space that patsy puts after the colon of 1:3."""
    colons = (
        t.span[1] for t in Respelling(name, columns)._tokens if t.binding == precedence.SEQUENCE
    )
    spaces = {place for place in colons if name[place] == " "}
    return "".join(character for place, character in enumerate(name) if place not in spaces)
