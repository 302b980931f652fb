"""One CSV file, as runs of whole rows that Arrow splits into cells."""

from __future__ import annotations

import io
import lzma
import re
import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from formulareg.errors import DataError
from formulareg.sources.cells import MISSING, Options
from formulareg.sources.files import File
from formulareg.sources.layout import FIRST_LINES, Layout, refuse_totals
from formulareg.sources.text import bytes_of

RUN_BYTES = 2**22  # Long enough that threads seldom wait for one another.
COLUMN_BYTES = 2**14  # In a wide file a run is longer, to hide the work done once a column.
LONGEST_BYTES = 2**25  # Of a run, and of a quoted cell.
LONGEST_WORD = max(map(len, MISSING))
_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'


@dataclass(frozen=True)
class Run:
    text: bytes
    line: int  # The number of its first.


class Delimited:
    text_columns: Sequence[int] = ()  # Unlike a spreadsheet, it does not say.

    def __init__(self, file: File, options: Options) -> None:
        self.file, self.encoding = file, options.encoding
        with self._opened("") as text:
            lines = list(islice(text, (options.skip or 0) + FIRST_LINES))
        mark = "".join(lines[:1]).startswith("\ufeff")
        lines[:1] = [line[mark:] for line in lines[:1]]
        self.layout = Layout.of_lines(lines, options)
        self.header, above = self.layout.header(file.path), lines[: self.layout.lines]
        self.start = mark + sum(map(len, above))
        self.line_end = "\n" if any(line.endswith("\n") for line in lines) else "\r"
        # Where names are quoted so is all text, and a bare NA is surely a missing value.
        names_line = "".join(above[-1:])
        self.quotes_text = all(f'"{name}"' in names_line for name in self.layout.names or ())

    def runs(self) -> Iterator[Run]:
        size = min(max(self.file.size // 2 + 1, RUN_BYTES // 16), RUN_BYTES)
        size = min(max(size, COLUMN_BYTES * len(self.header.names)), LONGEST_BYTES)
        line, last = self.layout.lines + 1, deque[bytes](maxlen=2)
        with self._opened(self.line_end) as text:
            text.read(self.start)
            while rows := (text.read(size) + text.readline()).encode():
                if b'"' in rows and not self._quotes_pair_up(rows):
                    rows = self._with_quotes_closed(Run(rows, line), text)
                yield Run(rows, line)
                last.append(rows)
                line += int(np.count_nonzero(np.frombuffer(rows, np.uint8) == ord(self.line_end)))
        refuse_totals(self.file.path, list(last))

    def cells(self, run: Run, places: Sequence[int], missing: Sequence[str]) -> list[Any]:
        """These columns as Arrow text, with nulls for the `missing` words that are not quoted."""
        columns = self._split(run, places, ())  # Arrow would look up every cell of every column.
        for at, cells in enumerate(columns if missing else ()):
            if _may_have_words(cells) and (absent := pc.is_in(cells, pa.array(missing))).true_count:
                quoted = (f'"{word}"'.encode() for word in cells.filter(absent).unique())
                if b'"' in run.text and any(word in run.text for word in quoted):
                    return self._split(run, places, missing)
                buffers = [pc.invert(absent).buffers()[1], *cells.buffers()[1:]]
                columns[at] = pa.Array.from_buffers(cells.type, len(cells), buffers)
        return columns

    def _split(self, run: Run, places: Sequence[int], missing: Sequence[str]) -> list[Any]:
        every, faults = [str(at) for at in range(len(self.header.names))], []
        wanted = {every[at]: pa.string() for at in places}

        def passed_over(row: Any) -> str:
            faults.extend([row] if row.text.strip() else [])
            return "error" if faults else "skip"

        try:
            table = csv.read_csv(
                pa.BufferReader(run.text),
                csv.ReadOptions(
                    use_threads=False, block_size=len(run.text) + 1, column_names=every
                ),
                csv.ParseOptions(
                    delimiter=self.layout.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=len(every) > 1,
                    invalid_row_handler=passed_over,
                ),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=wanted,
                    include_columns=list(wanted),
                    null_values=missing,
                    strings_can_be_null=bool(missing),
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid as error:
            if faults:
                raise self._misfit(run, faults[0]) from None
            raise DataError(f"Cannot read {self.file.path} as CSV: {error}") from error
        return [
            table[every[at]].chunk(0) if len(table) else pa.array([], pa.string()) for at in places
        ]

    def blank_rows(self, run: Run) -> int:
        bare = (self.layout.delimiter * (len(self.header.names) - 1)).encode()
        return run.text.splitlines().count(bare) if bare and bare in run.text else 0

    def _quotes_pair_up(self, rows: bytes) -> bool:
        """The usual case, quickly: every other quote starts a field, and the next one ends it."""
        codes, is_edge = np.frombuffer(rows, np.uint8), np.zeros(256, bool)
        is_edge[list(f'"\r\n{self.layout.delimiter}'.encode())] = True
        beside = np.flatnonzero(codes == ord('"'))
        beside[::2] -= 1
        beside[1::2] += 1
        return not len(beside) % 2 and bool(is_edge[codes.take(beside, mode="clip")].all())

    def _with_quotes_closed(self, run: Run, text: IO[str]) -> bytes:
        """The run, to the end of its last cell. Arrow would let an open quote swallow rows."""
        inner = rb"[^\r\n%b]" % re.escape(self.layout.delimiter.encode())
        field = rb'(?<!%b)%b *(?!%b)|(?<=%b)"' % (inner, _QUOTED, inner, inner)
        sound = re.compile(rb'(?:[^"]++|%b)*+' % field)
        rows, at = bytearray(run.text), 0
        while (at := sound.match(rows, at).end()) < len(rows):  # type: ignore[union-attr]
            more = ""
            while '"' not in more:
                closed = not more and re.compile(_QUOTED).match(rows, at)
                if closed or len(rows) - at > LONGEST_BYTES or not (more := text.readline()):
                    place = self._line(Run(bytes(rows), run.line), at)
                    raise DataError(f"{place} has a quote that does not end its field. Correct it.")
                rows += more.encode()
        return bytes(rows)

    def _line(self, run: Run, at: int) -> str:
        start = run.text.rfind(end := self.line_end.encode(), 0, at) + 1
        shown = run.text[start : start + 80].decode(errors="ignore").splitlines()[0]
        return f"Line {run.line + run.text.count(end, 0, at):,} of {self.file.path}, {shown!r},"

    def _misfit(self, run: Run, row: Any) -> DataError:
        found = re.search(rb"(?<![^\r\n])%b(?![^\r\n])" % re.escape(row.text.encode()), run.text)
        more = "more" if row.actual_columns > row.expected_columns else "fewer"
        return DataError(
            f"{self._line(run, found.start() if found else 0)} has {more} fields than the "
            f"{row.expected_columns} of the header, which is line {self.layout.lines}. Correct or "
            "remove it. If its commas are decimal commas, pass decimal=',' and quote the numbers "
            "where commas also part the fields. If the header is another line, is absent or is "
            "split wrongly, give the option skip=, names= or delimiter=."
        )

    @contextmanager
    def _opened(self, line_end: str) -> Iterator[IO[str]]:
        with self.file.reading(EOFError, lzma.LZMAError, zipfile.BadZipFile):
            try:
                with io.TextIOWrapper(
                    _unpacked(self.file.path), self.encoding, newline=line_end
                ) as text:
                    yield text
            except UnicodeError:
                raise DataError(
                    f"{self.file.path} is not {self.encoding} text. Name its encoding, as in "
                    "csv_file(path, encoding='cp1252') or 'utf-16', or save it as UTF-8."
                ) from None


def _may_have_words(cells: Any) -> bool:
    """Words that mean missing are short, and have letters or else nothing."""
    ends, codes = bytes_of(cells)
    shortest = np.diff(ends).min(initial=LONGEST_WORD + 1)
    return shortest <= LONGEST_WORD and (not shortest or codes.max() > ord("9"))


def _unpacked(path: str) -> IO[bytes]:
    suffix = path.lower().rpartition(".")[2]
    if suffix == "xz":
        return lzma.open(path)
    if suffix != "zip":
        return pa.input_stream(path, {"gz": "gzip", "zst": "zstd", "bz2": "bz2"}.get(suffix))
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
        if len(members) != 1:
            raise DataError(f"{path} holds {len(members)} files. Unpack it first.")
        return archive.open(members[0])
