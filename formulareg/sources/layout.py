"""Which of a file's first rows is its header, and what separates the fields."""

from __future__ import annotations

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from statistics import mode

from formulareg.errors import DataError
from formulareg.sources.cells import MISSING, Options
from formulareg.sources.text import Header

FIRST_LINES = 60  # The header must be among them.
DELIMITERS = "\t;|,"  # Of two that fit equally well, the one that is rarer in text comes first.

Row = list[str]
_is_number = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*").fullmatch


@dataclass(frozen=True)
class Layout:
    names: Row | None  # With "" for a column without one. None if the first row is data.
    lines: int  # Above the first row of data.
    rows: list[Row]  # The first rows of data.
    delimiter: str = ","

    @classmethod
    def of_lines(cls, lines: list[str], options: Options) -> Layout:
        """Under the delimiter that gives the longest run of rows as wide as their header."""
        plain = options.delimiter or (";" if options.decimal == "," else ",")
        marks = [mark for mark in DELIMITERS if any(mark in line for line in lines)]
        marks = [plain] if options.delimiter or not marks else marks
        found = (
            cls.of_rows(_split(lines, mark, options.skip or 0), options, mark) for mark in marks
        )
        best = max(found, key=cls._fit)
        if best.names is None or best.names[1:] or best.delimiter == plain:
            return best
        return cls.of_rows(_split(lines, plain, options.skip or 0), options, plain)

    @classmethod
    def of_rows(cls, by_line: dict[int, Row], options: Options, delimiter: str = ",") -> Layout:
        """The header is the first row that has the table's width and names most of its columns."""
        rows, skip = list(by_line.values()), options.skip or 0
        if options.names or not rows:
            return cls(list(options.names), skip, rows, delimiter)
        wide = [row for row in rows if row[1:]] or rows
        body = wide[len(wide) // 2 :]
        width, least = mode(map(len, body)), mode(map(_filled, body)) // 2 + 1

        def fits(row: Row) -> bool:
            """Apart from empty cells at the end."""
            spare = (each[len(row) :] for each in body if len(each) == width)
            return not any(row[width:]) and not any(map(any, spare))

        words = list(takewhile(lambda row: not any(map(_is_number, row)), rows))
        if len(words) < len(rows):  # A title may be padded, but it is not the fullest row of words.
            least = max([least, *map(_filled, filter(fits, words))])
        heads = (all(map(_is_number, row)) or (fits(row) and _filled(row) >= least) for row in rows)
        at = next((at for at, is_head in enumerate(heads) if is_head), 0)
        if (at or options.skip is None) and _is_data(rows[at], rows[at + 1 :], first=not at):
            if not at:
                return cls(None, skip, rows, delimiter)
            at -= 1
        names = (rows[at] + [""] * width)[:width] if rows[at][1:] and fits(rows[at]) else rows[at]
        return cls(names, list(by_line)[at], rows[at + 1 :], delimiter)

    def _fit(self) -> tuple[int, int]:
        """A wrong delimiter leaves quotes in the names."""
        width = len(self.names or self.rows[0]) if self.rows else len(self.names or ())
        run = 1 + len(list(takewhile(lambda row: len(row) == width, self.rows)))
        return run * (width > 1), -"".join(self.names or ()).count('"')

    def header(self, path: str) -> Header:
        if self.names is None:
            raise DataError(
                f"{path} seems to have no header: it starts with {self.rows[0][:6]}. Name its "
                "columns with names=[...], or pass skip=0 if those are their names."
            )
        if not self.names:
            raise DataError(f"{path} is empty. It needs a header and rows.")
        # This is pandas' name for the index that it, or R, saved.
        return Header([self.names[0] or "Unnamed: 0", *self.names[1:]])


def refuse_totals(place: str, runs: list[bytes]) -> None:
    """Refuse a last row that is labelled as the total, unless other rows have that label too."""
    last = b"".join(run[-1000:] for run in runs).rstrip(b"\r\n ,;\t|").splitlines()[-1:]
    label = re.match(rb"(?i)[\W]*((grand )?totals?|sum)\W*[,;|\t].*\d", b"".join(last))
    if label and sum(run.count(label[1]) for run in runs) == 1:
        raise DataError(f"The last row of {place} seems to hold totals, and not data. Remove it.")


def _split(lines: list[str], delimiter: str, skip: int) -> dict[int, Row]:
    """The rows that are not blank, by the number of the line on which each ends."""
    reader, rows = csv.reader(lines[skip:], delimiter=delimiter, skipinitialspace=True), {}
    with suppress(csv.Error):  # A cell is longer than that module allows.
        for row in reader:
            if any(cell.strip() for cell in row):
                rows[skip + reader.line_num] = [cell if cell.strip() else "" for cell in row]
    return rows


def _filled(row: Row) -> int:
    """The first cell always counts, since an index has no name."""
    return 1 + sum(cell not in MISSING for cell in row[1:])


def _is_data(row: Row, below: list[Row], first: bool) -> bool:
    """Whether a row has numbers, other than years or a count, and no word above numbers."""
    numbers = [cell for cell in row if _is_number(cell)]
    counts = first and any(numbers == [str(n + at) for at in range(len(numbers))] for n in (0, 1))
    if (counts and numbers[1:]) or all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numbers):
        return False
    words = (at for at, cell in enumerate(row) if cell not in MISSING and not _is_number(cell))
    return not any(_is_number(each[at]) for at in words for each in below if each[at:])
