"""One CSV file or sheet, as runs of whole rows that Arrow splits into cells."""

from __future__ import annotations

import csv
import io
import lzma
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from formulareg.errors import DataError
from formulareg.sources.cells import Options
from formulareg.sources.documents import sheet_as_csv
from formulareg.sources.files import File
from formulareg.sources.layout import FIRST_LINES, Layout
from formulareg.sources.text import Header

RUN_BYTES = 2**22  # Long enough that threads seldom wait for one another.
COLUMN_BYTES = 2**14  # In a wide file a run is longer, to hide the work done once a column.
LONGEST_BYTES = 2**25  # Of a run, and of a quoted cell.
_TOTALS = re.compile(rb"(?i)\W*((grand )?totals?|sum)\W*[,;|\t].*\d")


class Delimited:
    def __init__(self, file: File, options: Options) -> None:
        self.file, self.options, self.sheet, self.text_columns = file, options, None, set[int]()
        if file.format == "Excel":
            self.sheet, self.text_columns = sheet_as_csv(file, options)
        count = (options.skip or 0) + FIRST_LINES
        with self._opened() as stream:
            raw = b"".join(islice(stream, count)).splitlines(keepends=True)[:count]
            lines = [line.decode().removeprefix("\ufeff") for line in raw]
        marked = replace(options, delimiter=";") if self.sheet else options
        self.layout = layout = Layout.of(lines, marked)
        if layout.names is None:
            raise DataError(
                f"{file.path} seems to have no header: it starts with {layout.rows[0][:6]}. Name "
                "its columns with names=[...], or pass skip=0 if those are their names."
            )
        if not layout.names:
            raise DataError(f"{file.path} is empty. It needs a header and rows.")
        # This is pandas' name for the index that it, or R, saved.
        self.header = Header([layout.names[0] or "Unnamed: 0", *layout.names[1:]])
        self.start = sum(map(len, raw[: layout.lines]))
        # Where names are quoted so is all text, and a bare NA is surely a missing value.
        self.quotes_text = "".join(lines[: layout.lines][-1:]).count('"') >= 2 * len(layout.names)

    def runs(self) -> Iterator[bytes]:
        size = min(max(self.file.size // 2 + 1, RUN_BYTES // 16), RUN_BYTES)
        size = min(max(size, COLUMN_BYTES * len(self.header.names)), LONGEST_BYTES)
        rest = before = rows = b""
        with self._opened() as stream:
            stream.read(self.start)
            while len(rest) < LONGEST_BYTES and (more := stream.read(size) + stream.readline()):
                if not more.isascii():
                    more.decode()
                end = self._whole_rows(text := rest + more)
                before, rows, rest = rows, text[:end], text[end:]
                yield from filter(None, [rows])
        if rest:
            raise self._fault()
        last = (before[-1000:] + rows[-1000:]).rstrip(b"\r\n ,;\t|").splitlines() or [b""]
        if (label := _TOTALS.match(last[-1])) and (before + rows).count(label[1]) == 1:
            raise DataError(f"The last row of {self.file.path} seems to hold totals. Remove it.")

    def _whole_rows(self, text: bytes) -> int:
        """Where the rows end whose quotes are closed. Arrow would let an open one swallow rows."""
        if b'"' not in text:
            return len(text)
        # Usually every other quote starts a field, and the next one ends it.
        codes, edges = np.frombuffer(text, np.uint8), f"\r\n{self.layout.delimiter}".encode()
        quotes = np.flatnonzero(codes == ord('"'))
        beside = codes.take(np.append(quotes[::2] - 1, quotes[1::2] + 1), mode="clip")
        if not len(quotes) % 2 and not beside.tobytes().translate(None, edges + b'"'):
            return len(text)
        inner = b"[^%b]" % re.escape(edges)
        quoted = rb'(?<!%b)"[^"]*+(?:""[^"]*+)*+" *(?!%b)|(?<=%b)"' % (inner, inner, inner)
        return next(re.finditer(rb'(?:(?:[^"\r\n]++|%b)*+(?:[\r\n]|\Z))*+' % quoted, text)).end()

    def cells(self, run: bytes, types: Mapping[int, Any], missing: Sequence[str]) -> dict[int, Any]:
        """Columns by their place, with nulls for the `missing` words that are not quoted."""
        every = list(map(str, range(len(self.header.names))))
        reading = ReadOptions(use_threads=False, block_size=len(run) + 1, column_names=every)
        parsing = ParseOptions(
            delimiter=self.layout.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=len(every) > 1,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        )
        converting = ConvertOptions(
            column_types={every[at]: kind for at, kind in types.items()},
            include_columns=[every[at] for at in types],
            check_utf8=False,  # Python does it sooner.
            decimal_point=self.options.decimal or ".",
            null_values=missing,
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        try:
            columns = read_csv(pa.BufferReader(run), reading, parsing, converting).columns
        except pa.ArrowInvalid:
            if pa.float64() not in types.values():
                raise self._fault() from None
            return self.cells(run, dict.fromkeys(types, pa.string()), missing)
        arrays = (
            each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in columns
        )
        return dict(zip(types, arrays, strict=True))

    def blank_rows(self, run: bytes) -> int:
        bare = (self.layout.delimiter * (len(self.header.names) - 1)).encode()
        return run.splitlines().count(bare) if bare and bare in run else 0

    def _fault(self) -> DataError:
        """The first faulty row, as Python's slow but strict reader finds it."""
        width, mark, line = len(self.header.names), self.layout.delimiter, self.layout.lines
        with self._opened() as stream, io.TextIOWrapper(stream, "utf-8", newline="") as text:
            rows = csv.reader(islice(text, line, None), delimiter=mark, strict=True)
            try:
                for row in rows:
                    if len(row) != width and (shown := mark.join(row).strip()):
                        return DataError(
                            f"Line {line + 1:,} of {self.file.path}, {shown[:80]!r}, has "
                            f"{'more' if row[width:] else 'fewer'} fields than the {width} of the "
                            f"header, which is line {self.layout.lines}. Correct or remove it. If "
                            "its commas are decimal commas, pass decimal=',' and quote the numbers "
                            "where commas also part the fields. If the header is another line, is "
                            "absent or is split wrongly, give skip=, names= or delimiter=."
                        )
                    line = self.layout.lines + rows.line_num
            except csv.Error:
                return DataError(
                    f"Line {line + 1:,} of {self.file.path} has a quote that does not end its "
                    "field. Correct it."
                )
        return DataError(f"Cannot read {self.file.path} as CSV. Read it with pandas.")

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        """The text, in UTF-8."""
        encoding = self.options.encoding or "utf-8"
        with self.file.reading(EOFError, lzma.LZMAError, zipfile.BadZipFile):
            stream = _unpacked(self.file.path) if self.sheet is None else io.BytesIO(self.sheet)
            try:
                if self.options.encoding:
                    stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
                with io.BufferedReader(stream) as buffered:
                    yield buffered
            except UnicodeError:
                raise DataError(
                    f"{self.file.path} is not {encoding} text. Name its encoding, as in "
                    "csv_file(path, encoding='cp1252') or 'utf-16', or save it as UTF-8."
                ) from None


def _unpacked(path: str) -> Any:
    suffix = path.lower().rpartition(".")[2]
    if codec := {"gz": "gzip", "zst": "zstd", "bz2": "bz2"}.get(suffix):
        return pa.input_stream(path, codec)
    if suffix != "zip":
        return lzma.open(path) if suffix == "xz" else io.FileIO(path)
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
        if len(members) != 1:
            raise DataError(f"{path} holds {len(members)} files. Unpack it first.")
        return archive.open(members[0])
