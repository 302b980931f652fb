"""Reports as plain text, 80 columns wide."""

from __future__ import annotations

import sys
import textwrap
import unicodedata
from collections.abc import Callable, Iterator

from formulareg.report.content import Content, Row

WIDTH = 80
NARROWEST_RULE = 72
NARROWEST_NAMES = 16
_IN_ASCII = str.maketrans({"²": "^2", "σ": "sigma", "×": "x", "±": "+/-"})


def render(content: Content) -> str:
    clean = _cleaner()
    table = _Columns(content, clean)
    rule = "-" * min(max(table.width, NARROWEST_RULE if content.title else 0), WIDTH)
    lines = _wrapped(clean(content.title)) + _packed(list(map(clean, content.about)), " | ")
    lines += [rule] if lines else []
    for columns in table.panels():
        lines += table.lines(columns, rule)
    for figures in content.figures:
        lines += _packed(list(map(clean, figures)), "    ")
    for note in content.notes:
        lines += _wrapped(clean(note))
    return "\n".join(line.rstrip() for line in lines)


def _cleaner() -> Callable[[str], str]:
    """Makes text safe for standard output: no control codes, nothing that it cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"

    def clean(text: str) -> str:
        if not text.isprintable():
            text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
        if text.isascii():
            return text
        spelled = (c if c.encode(encoding, "ignore") else c.translate(_IN_ASCII) for c in text)
        return "".join(spelled).encode(encoding, "backslashreplace").decode(encoding)

    return clean


def _width(text: str) -> int:
    """Columns on a terminal, where an ideograph takes two and an accent none."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def _wrapped(text: str) -> list[str]:
    if _width(text) <= WIDTH:
        return [text] if text else []
    width = WIDTH if _width(text) <= len(text) else WIDTH // 2
    return textwrap.wrap(text, width, subsequent_indent="  ", break_on_hyphens=False)


def _packed(items: list[str], separator: str) -> list[str]:
    lines: list[str] = []
    for item in items:
        if lines and _width(lines[-1] + separator + item) <= WIDTH:
            lines[-1] += separator + item
        else:
            lines += _wrapped(item)
    return lines


class _Columns:
    def __init__(self, content: Content, clean: Callable[[str], str]) -> None:
        self.is_remark, self.ruled_header = content.is_remark, not content.title
        self.header = list(map(clean, content.header))
        self.sections = [[list(map(clean, row)) for row in rows] for rows in content.sections]
        rows = [self.header, *(row for rows in self.sections for row in rows)]
        full = [row for row in rows if not self.is_remark(row)]
        self.widths = [max(map(_width, column)) + 2 for column in zip(*full, strict=True)][1:]
        for column, least in enumerate(content.widths):
            self.widths[column] = max(self.widths[column], least)
        longest = max((_width(row[0]) for row in rows if row), default=0)
        if longest + sum(self.widths) > WIDTH:
            self.widths = [max(map(_width, column)) + 2 for column in zip(*full, strict=True)][1:]
        room = WIDTH - sum(self.widths)
        self.names = min(longest, room if room >= NARROWEST_NAMES - 4 else 2 * NARROWEST_NAMES)
        self.width = self.names + sum(self.widths)

    def panels(self) -> Iterator[range]:
        """The columns, in as many runs as it takes to fit the page."""
        start = 0
        while start < len(self.widths):
            stop = start + 1
            while (
                stop < len(self.widths) and self.names + sum(self.widths[start : stop + 1]) <= WIDTH
            ):
                stop += 1
            yield range(start, stop)
            start = stop

    def lines(self, columns: range, rule: str) -> list[str]:
        lines = self._row(self.header, columns) + ([rule] if self.ruled_header else [])
        for rows in self.sections:
            lines += [line for row in rows for line in self._row(row, columns)] + [rule]
        return lines

    def _row(self, row: Row, columns: range) -> list[str]:
        """A name too long for its column gets a line of its own, so that none is cut short."""
        name = row[0]
        if self.is_remark(row):
            cells = "  " + row[1]
        else:
            cells = "".join(
                " " * (self.widths[c] - _width(row[c + 1])) + row[c + 1] for c in columns
            )
        if not (name or cells.strip()) and row is not self.header:
            return []
        spare = len(cells) - len(cells.lstrip()) - 2
        if _width(name) <= self.names + spare:
            gap = self.names + spare + 2 - _width(name)
            return _wrapped(name + " " * gap + cells.lstrip())
        return [*_wrapped(name), " " * self.names + cells]
