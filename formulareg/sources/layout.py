"""Which of a file's first rows is its header, and what separates the fields."""

from __future__ import annotations

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import takewhile

from formulareg.sources.cells import MISSING, Options

FIRST_LINES = 60  # The header must be among them.
BODY_ROWS = 9  # From the middle of those, to show the table's width.
DELIMITERS = "\t;|,"  # Of two that fit equally well, the one that is rarer in text comes first.

Row = list[str]
is_number = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*").fullmatch


class Layout:
    """The first lines under one delimiter."""

    names: Row | None  # With "" for a column without one. None if the first row is data.
    lines: int  # Above the first row of data.
    rows: list[Row]  # The first rows of data.

    def __init__(self, lines: list[str], delimiter: str, options: Options) -> None:
        self.delimiter, self.lines, self.rows, ends = delimiter, options.skip or 0, [], []
        reader = csv.reader(lines[self.lines :], delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):  # A cell is longer than that module allows.
            for row in reader:
                if "".join(row).strip():
                    self.rows.append([cell.strip() and cell for cell in row])
                    ends.append(self.lines + reader.line_num)
        self.names = list(options.names)
        if self.rows and not self.names:
            at, self.names = _header(self.rows, insist=options.skip is not None)
            if self.names:
                self.lines, self.rows = ends[at], self.rows[at + 1 :]

    @classmethod
    def of(cls, lines: list[str], options: Options) -> Layout:
        """Under the delimiter that gives the longest run of rows as wide as their header."""
        plain, text = options.delimiter or (";" if options.decimal == "," else ","), "".join(lines)
        marks = [mark for mark in DELIMITERS if mark in text and not options.delimiter] or [plain]
        best = max((cls(lines, mark, options) for mark in marks), key=cls._fit)
        return cls(lines, plain, options) if best.names and not best.names[1:] else best

    def _fit(self) -> tuple[int, int]:
        """A wrong delimiter leaves quotes in the names."""
        first = self.rows[0] if self.names is None else self.names
        run = 1 + len(list(takewhile(lambda row: len(row) == len(first), self.rows)))
        return run * (len(first) > 1), -"".join(first).count('"')


def _header(rows: list[Row], insist: bool) -> tuple[int, Row | None]:
    """The first row that has the table's width and names most of its columns."""
    wide = [row for row in rows if row[1:]] or rows
    body = wide[len(wide) // 2 :][:BODY_ROWS]
    width, filled = (Counter(map(f, body)).most_common(1)[0][0] for f in (len, _filled))

    def fits(row: Row) -> bool:
        """Apart from empty cells at the end."""
        spare = (each[len(row) :] for each in body if len(each) == width)
        return not any(row[width:]) and not any(map(any, spare))

    # A title may be padded, but it is not the fullest row of words above the numbers.
    words = list(takewhile(lambda row: not any(map(is_number, row)), rows))
    least = max([filled // 2 + 1, *(_filled(row) for row in words if words != rows and fits(row))])
    heads = (all(map(is_number, row)) or (fits(row) and _filled(row) >= least) for row in rows)
    at = next((at for at, is_head in enumerate(heads) if is_head), 0)
    if (at or not insist) and _is_data(rows[at], rows[at + 1 :], first=not at):
        at -= 1
    if at < 0:
        return at, None
    return at, (rows[at] + [""] * width)[:width] if rows[at][1:] and fits(rows[at]) else rows[at]


def _filled(row: Row) -> int:
    """The first cell always counts, since an index has no name."""
    return 1 + sum(cell not in MISSING for cell in row[1:])


def _is_data(row: Row, below: list[Row], first: bool) -> bool:
    """Whether a row has numbers, other than years or a count, and no word above numbers."""
    numbers = [cell for cell in row if is_number(cell)]
    counts = first and any(numbers == [str(n + at) for at in range(len(numbers))] for n in (0, 1))
    if (counts and numbers[1:]) or all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numbers):
        return False
    words = (at for at, cell in enumerate(row) if cell not in MISSING and not is_number(cell))
    return not any(is_number(each[at]) for at in words for each in below if each[at:])
