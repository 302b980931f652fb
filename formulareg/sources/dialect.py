"""How a delimited file is laid out, and its cells as text, as DuckDB splits them.

DuckDB's sniffer is asked for the delimiter alone. Left to itself it takes "#" for a comment, and
passes in silence over as many lines as it must to find rows of one width.
"""

from __future__ import annotations

import codecs
import csv
import glob
import io
import lzma
import os
import re
import tempfile
import unicodedata
import weakref
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import IO, Any

from formulareg.errors import DataError
from formulareg.sources.files import File

FIRST_LINES = 60  # The header must be among them.
DELIMITERS = ",;\t|"
CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}
NOT_TEXT = (".xls", ".xlsx", ".ods", ".feather", ".arrow", ".dta", ".sav", ".rds", ".json", ".pkl")
TIDIED_BYTES = 32 * 2**20  # A larger file is not searched for what `_copy` would mend.
BUFFER_BYTES = 8 * 2**20  # DuckDB holds a few for each thread.
MOST_THREADS = 4
BLANK_CELLS = 16  # A row that starts with this many empty cells is taken for blank.
STANDARD = "header=false, comment='', quote='\"', escape='\"'"

_SPACES_ONLY = re.compile(r"\n +(?=\n|$)")
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


@cache
def _database(process: int) -> Any:
    """One for each process, since a fork does not inherit its threads."""
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    threads = min(os.cpu_count() or 1, MOST_THREADS)
    return duckdb.connect(config={**offline, "threads": threads, "temp_directory": ""})


class Sheet:
    """One delimited file. `header` names its columns, with "" for a column without a name."""

    def __init__(self, file: File, delimiter: str | None, decimal: str, encoding: str, skip: int):
        suffix = os.path.splitext(file.path)[1].lower()
        if suffix in NOT_TEXT:
            raise DataError(
                f"{file.path} is neither CSV nor Parquet. Read it with pandas, and pass the frame."
            )
        self.file, self.codec = file, CODECS.get(suffix)
        self.encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        self._copy_path: str | None = None
        self.title_lines = 0
        self.direct = self.encoding == "utf-8" and self.codec in (None, "gzip", "zstd")
        with self._text() as text:
            lines = list(islice(text, skip + FIRST_LINES))
            if self.direct and file.size <= TIDIED_BYTES:
                start = "".join(lines) + text.read(TIDIED_BYTES if self.codec else file.size)
                self.direct = not (isinstance(text.newlines, tuple) or _SPACES_ONLY.search(start))
            # DuckDB may take an archive that was cut short for a whole one. Arrow does not.
            while self.direct and self.codec and text.buffer.read(BUFFER_BYTES):
                pass
        self._find_header(lines, skip, delimiter, decimal)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copy_path": None}

    def _find_header(self, lines: list[str], skip: int, given: str | None, decimal: str) -> None:
        """The first row that names several columns and is as wide as the rows below, if any."""
        starts: list[tuple[int, str, list[list[str]]]] = []
        for at, line in enumerate(lines[skip:], skip):
            if not line.strip() or (
                starts and not any(mark in line for mark in given or DELIMITERS)
            ):
                continue
            delimiter = given or _delimiter(lines[at:], decimal)
            rows = _split(lines[at:], delimiter)
            if starts and all(_NUMBER.fullmatch(cell) for cell in rows[0] if cell) and any(rows[0]):
                break
            starts.append((at, delimiter, rows))
            if any(rows[0][1:]) and _width(rows) == len(rows[:2][-1]):
                # What is passed over must be a title, never the real header or another table.
                above = {
                    cell for *_, title in starts[:-1] if any(title[0][1:]) for cell in title[0]
                }
                numeric = any(_NUMBER.fullmatch(cell) for cell in rows[0])
                if not above or not (numeric or above & set(rows[0]) - {""}):
                    starts = starts[-1:]
                break
        if not starts:
            raise DataError(f"{self.file.path} is empty. It needs a header and rows.")
        at, self.delimiter, rows = next((s for s in starts if any(s[2][0][1:])), starts[0])
        self.title_lines = at
        # Told to skip lines, DuckDB may skip rows too: it counts quotes and blanks in its own way.
        self.direct &= at == 0
        names = [unicodedata.normalize("NFC", name) for name in rows[0]]
        # pandas gives "Unnamed: 0" to an index that was saved, read back and saved again.
        names = ["" if re.fullmatch(r"Unnamed: \d+", name) else name for name in names]
        width = _width(rows) or len(names)
        self.header = (names + [""] * width)[:width]
        if any(len(row) != width for row in rows[1:-1]):
            next(self.batches([], len(lines)), None)  # DuckDB names the line.

    def batches(self, names: Sequence[str], rows: int) -> Iterator[Any]:
        """Arrow batches of these columns as text, and then of whether the whole row is blank."""
        import duckdb

        every = [f"c{number}" for number in range(len(self.header))]
        chosen = [f"coalesce(c{self.header.index(name)}, '')" for name in names]
        blank = " AND ".join(f"coalesce({column}, '') = ''" for column in every[:BLANK_CELLS])
        # Where no text is null, DuckDB refuses a row with even an empty cell too many. But only
        # where "" is null does it take a blank line in a file of one column for a row.
        null = "chr(1)" if len(every) > 1 else "''"
        options = (
            f"auto_detect=false, delim={_literal(self.delimiter)}, skip=1, "
            f"columns={dict.fromkeys(every, 'VARCHAR')}, nullstr={null}, strict_mode=true, "
            f"hive_partitioning=false, buffer_size={BUFFER_BYTES}"
        )
        self.file.check()
        path, codec = (self.file.path, self.codec) if self.direct else (self._copy(), None)
        try:
            with _query([*chosen, blank], "read_csv", path, codec, options) as result:
                reader = getattr(result, "to_arrow_reader", None) or result.fetch_arrow_reader
                yield from reader(rows)
        except (duckdb.Error, OSError, ValueError) as error:
            self.file.check()
            raise self._explained(str(error)) from error
        self.file.check()

    def _copy(self) -> str:
        """A temporary copy that DuckDB can read: plain UTF-8, one kind of line end, no title."""
        if self._copy_path is None:
            handle, path = tempfile.mkstemp(prefix="formulareg-", suffix=".csv")
            weakref.finalize(self, _remove, path, os.getpid())
            with open(handle, "w", encoding="utf-8", newline="") as copy, self._text() as text:
                lines = islice(text, self.title_lines, None)
                copy.writelines(line if line.strip(" \n") else "\n" for line in lines)
            self._copy_path = path
        return self._copy_path

    @contextmanager
    def _text(self) -> Iterator[io.TextIOWrapper]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with io.TextIOWrapper(self._bytes(), encoding) as text:
                yield text
        except UnicodeError as error:
            raise self._explained("Invalid unicode") from error
        except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise self._explained(str(error)) from error

    def _bytes(self) -> IO[bytes]:
        import pyarrow as pa

        if self.codec == "xz":
            return lzma.open(self.file.path)
        if self.codec != "zip":
            return pa.input_stream(self.file.path, self.codec)
        with zipfile.ZipFile(self.file.path) as archive:
            members = [n for n in archive.namelist() if not re.search(r"^__MACOSX/|/$", n)]
            if len(members) != 1:
                raise DataError(f"{self.file.path} holds {len(members)} files. Unpack it first.")
            return archive.open(members[0])

    def _explained(self, error: str) -> DataError:
        path, line = self.file.path, re.search(r"Line: (\d+)\s+Original Line: (.{0,80})", error)
        place = (
            f"Line {int(line[1]) + self.title_lines:,} of {path}, {line[2]!r}," if line else path
        )
        if "Invalid unicode" in error:
            return DataError(
                f"{place} is not {self.encoding} text. Name its encoding, as in "
                "csv_file(path, encoding='cp1252') or 'utf-16', or save it as UTF-8."
            )
        if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", error):
            more = "more" if int(widths[2]) > int(widths[1]) else "fewer"
            return DataError(
                f"{place} has {more} fields than the {widths[1]} of the header, which is line "
                f"{self.title_lines + 1}. Correct or remove it. If its commas are decimal commas, "
                "pass decimal=','; if the header is another line or is split wrongly, use "
                "csv_file(path, skip=, delimiter=)."
            )
        if "unterminated quote" in error:
            return DataError(f"{place} has a quote that does not end its field. Correct it.")
        if "invalid state" in error:
            return DataError(f"{path} mixes line ends or has stray quotes. Save it again as CSV.")
        return DataError(f"Cannot read {path} as CSV: {error.splitlines()[0]}")


@contextmanager
def _query(
    selected: list[str], function: str, path: str, codec: str | None, options: str
) -> Iterator[Any]:
    # Literals, since with parameters DuckDB may gather the whole result before it gives any.
    file = f"{_literal(glob.escape(path))}, compression='{codec or 'none'}', {STANDARD}"
    with _database(os.getpid()).cursor() as cursor:
        cursor.execute("SET enable_progress_bar = false")
        yield cursor.sql(f"SELECT {', '.join(selected)} FROM {function}({file}, {options})")


def _delimiter(lines: list[str], decimal: str) -> str:
    """The delimiter of a table that starts with these lines."""
    marks = [mark for mark in DELIMITERS if mark in lines[0]]
    if len(marks) == 1:
        return marks[0]
    if not marks or (decimal == "," and ";" in marks):
        return ";" if decimal == "," else ","
    import duckdb

    with tempfile.TemporaryDirectory() as folder:
        start = Path(folder, "start.csv")
        start.write_bytes("".join(lines).encode())
        options = "all_varchar=true, skip=0"
        try:
            with _query(["Delimiter"], "sniff_csv", str(start), None, options) as result:
                found = result.fetchall()[0][0]
        except duckdb.Error:
            found = None
    # Where none fits, reading the rows names the line that is at fault.
    return found if found in marks else max(marks, key=lines[0].count)


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    """The cells of the first rows, for a look at the header."""
    try:
        rows = list(csv.reader((line for line in lines if line.strip(" \n")), delimiter=delimiter))
    except csv.Error:  # A cell is longer than that module allows.
        rows = [lines[0].split(delimiter)]
    return [[_unquoted(cell) for cell in row] for row in rows]


def _unquoted(cell: str) -> str:
    """A space before a quote hides it from the csv module."""
    return cell.strip().strip('"') if cell.startswith(' "') else cell.strip()


def _width(rows: list[list[str]]) -> int | None:
    """The usual width of the rows, if the first has it too, apart from empty cells at the end."""
    header, below = rows[0], rows[1:] or rows
    width = mode(map(len, below))
    spare = [row[len(header) :] for row in below if len(row) == width]
    return None if any(header[width:]) or any(map(any, spare)) else width


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner and os.path.exists(path):
        os.remove(path)
