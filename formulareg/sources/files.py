"""Local files: finding them, noticing changes, and reading them whole or in chunks."""

from __future__ import annotations

import glob
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import repeat, takewhile
from typing import Any, Self, TypeVar

import pandas as pd
import pyarrow as pa

from formulareg import progress
from formulareg.errors import DataError, FormularegError, did_you_mean
from formulareg.sources.table import Source, Table
from formulareg.sources.text import Header, Spelling
from formulareg.threads import ahead

Item = TypeVar("Item")

FORMATS = {
    **dict.fromkeys("csv tsv tab psv txt dat data gz bz2 xz zst zip".split(), "CSV"),
    **dict.fromkeys("parquet parq pq".split(), "Parquet"),
    **dict.fromkeys("feather arrow ipc".split(), "Feather"),
    **dict.fromkeys("xlsx xlsm xlsb xls ods".split(), "Excel"),
    "dta": "Stata",
    "sav": "SPSS",
    "zsav": "SPSS",
    "sas7bdat": "SAS",
    "xpt": "SAS",
}
_SPARE = r"~$|\.(bak|orig|old|tmp)$|(^|[\\/])~\$"  # Backups and locks.
_NOT_DATA = r"(?i)(^|[\\/])(_|readme|licen[cs]e\b)"  # Notes, and what Spark keeps beside its data.

SMALL_BYTES = 128 * 2**20  # Up to this much is held whole; with its copies, well under 1 GB.
CHUNK_CELLS = 3_000_000  # Enough to hide the work done once a chunk, in about 24 MB.
MOST_CHUNK_ROWS = 2**19


@dataclass(frozen=True)
class File:
    """A file as it was when it was opened."""

    path: str  # Absolute.
    size: int
    modified: int
    folder: str | None = None  # The folder that was asked for, if one was.

    @classmethod
    def at(cls, path: str, folder: str | None = None) -> File:
        status = os.stat(path)
        return cls(path, status.st_size, status.st_mtime_ns, folder)

    def check(self) -> None:
        if not os.path.isfile(self.path) or File.at(self.path, self.folder) != self:
            raise DataError(
                f"{self.path} has changed or gone since it was opened, and its rows are needed "
                "again. Open it anew and fit again."
            )

    @contextmanager
    def reading(self, *faults: type[Exception]) -> Iterator[None]:
        """Refuse a file that changes, or that a library fails to read with one of these faults."""
        self.check()
        faults = (OSError, *faults)
        try:
            yield
        except faults as error:
            self.check()
            if isinstance(error, FormularegError | MemoryError):
                raise
            raise DataError(f"Cannot read {self.path} as {self.format}: {error}") from error
        self.check()

    @property
    def format(self) -> str:
        suffix = self.path.rpartition(".")[2].lower()
        if suffix in ("rds", "rda", "rdata", "json", "pkl"):
            raise DataError(
                f"{self.path} is no format of ours. Read it yourself, and pass the frame."
            )
        if suffix in FORMATS or not os.access(self.path, os.R_OK):
            return FORMATS.get(suffix, "CSV")
        with open(self.path, "rb") as stream:
            start = stream.read(5)
        return {b"PAR1\x15": "Parquet", b"PK\x03\x04\x14": "Excel"}.get(start, "CSV")


def find_files(paths: Iterable[str | os.PathLike[str]]) -> list[File]:
    """The files that these paths, folders and globs name, in the order given."""
    return [file for path in paths for file in _expand(os.fspath(path))]


def _expand(given: str) -> list[File]:
    if re.match(r"[A-Za-z][\w+.:-]+://", given):
        raise DataError(
            f"{given!r} is a URL, and only local files are read. Download it, or read it with "
            "pandas or Dask and pass the frame."
        )
    path = os.path.expanduser(given)
    if os.path.isfile(path):
        return [File.at(os.path.realpath(path) if ".." in path else os.path.abspath(path))]
    folder = os.path.realpath(path) if os.path.isdir(path) else None
    if folder is None:
        names = glob.glob(path, recursive=True)
        names = [name for name in names if not re.search(_SPARE, name)] or names
    else:
        inside = glob.glob("**", root_dir=folder, recursive=True)
        names = [os.path.join(folder, name) for name in inside if _is_data(name)]
    if names := sorted(filter(os.path.isfile, names), key=_counting_order):
        return [File.at(os.path.join(os.getcwd(), name), folder) for name in names]
    if os.path.exists(path):
        raise DataError(f"{given!r} is neither a regular file nor a folder with data files in it.")
    parent, name = os.path.split(path)
    beside = os.listdir(parent or ".") if os.path.isdir(parent or ".") else []
    raise DataError(
        f"No file matches {given[:300]!r}." + (did_you_mean(name, beside) or " Check the path.")
    )


def _counting_order(path: str) -> list[Any]:
    """part-2 comes before part-10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", path))]


def _is_data(name: str) -> bool:
    suffix = os.path.splitext(name)[1][1:].lower()
    known = suffix in FORMATS or not suffix.isalpha()
    return known and not re.search(_SPARE, name) and not re.search(_NOT_DATA, name)


def chunk_rows(columns: int) -> int:
    return max(min(CHUNK_CELLS // max(columns, 1), MOST_CHUNK_ROWS), 1)


class FileSource(Source):
    """Files whose rows follow one another. Their columns are matched by name."""

    notices_changes = True
    rows: int | None = None  # In all the files, if that is known.

    def __init__(self, files: Sequence[File], headers: Sequence[Header]) -> None:
        self.files, self.headers, first = files, headers, set(headers[0].names)
        later = dict.fromkeys(name for each in headers for name in each.names if name not in first)
        self.header = Header([name for name in (*headers[0].stored, *later) if name])
        self._held: Table | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": None}

    def __repr__(self) -> str:
        more = f" and {len(self.files) - 1:,} more" if len(self.files) > 1 else ""
        return f"<{self.files[0].format} data in {self.files[0].path}{more}>"

    @abstractmethod
    def _read_small(self, names: Sequence[str]) -> Table | None:
        """These columns of all the files, unless they are too large to hold."""

    @abstractmethod
    def _pieces(self, names: Sequence[str], copied: Sequence[str] = ()) -> Iterator[Any]:
        """Arrow tables of one schema: these columns, and then the `copied` ones as stored."""

    def _rows(self, arrow: Any, names: Sequence[str], start: int) -> Table:
        return self._table(names, arrow.columns, pd.RangeIndex(start, start + len(arrow)))

    def expecting(self, spellings: Mapping[str, Spelling], apart: Collection[str]) -> Self:
        source = super().expecting(spellings, apart)
        source._held = None if spellings else self._held
        return source

    def whole(self, names: Sequence[str]) -> Table | None:
        self._check(names)
        if self._held is None or not set(names) <= set(self._held.columns):
            if (table := self._read_small(list(dict.fromkeys(names or self.names[:1])))) is None:
                return None
            self._held = table
        return self._held.select(names)

    def tables(self, names: Sequence[str]) -> Iterator[Table]:
        if (table := self.whole(names)) is not None:
            return iter([table])
        return (table for table, _ in self.tables_with_copies(names, ()))

    def tables_with_copies(
        self, names: Sequence[str], copied: Sequence[str]
    ) -> Iterator[tuple[Table, list[Any]]]:
        """Each chunk, beside the `copied` columns in Arrow, just as stored: 007 stays 007."""
        self._check([*names, *copied])
        read = names or self.names[:1]
        pieces, rows = self._pieces(read, copied), chunk_rows(len(read) + len(copied))

        def chunks(start: int = 0) -> Iterator[tuple[Table, list[Any]]]:
            for first in pieces:
                group, count = [first], len(first)
                while count < 0.75 * rows and (piece := next(pieces, None)) is not None:
                    group.append(piece)
                    count += len(piece)
                arrow = pa.concat_tables(group)
                yield self._rows(arrow, read, start), arrow.columns[len(read) :][: len(copied)]
                start += count

        coming = takewhile(bool, ahead(repeat(partial(next, chunks(), ())), most=1))
        return self._shown(coming, lambda chunk: len(chunk[0]))

    def _places(self, header: Header, names: Sequence[str]) -> list[int]:
        """Where these columns are in one of the files."""
        places = []
        for stored in (self.header.stored[at] for at in self.require(names)):
            if len(found := header.matches(stored, (stored,))) != 1:
                path = self.files[self.headers.index(header)].path
                raise DataError(
                    f"{path} has {len(found) or 'no'} columns named {stored!r}, unlike the other "
                    "files. Give each file that column once, or leave that file out."
                )
            places += found
        return places

    def _check(self, names: Sequence[str]) -> None:
        for file, header in zip(self.files, self.headers, strict=True):
            self._places(header, names)
            file.check()

    def _shown(self, chunks: Iterator[Item], count: Callable[[Item], int]) -> Iterator[Item]:
        with progress.bar("Reading", self.rows, "rows") as advance:
            for chunk in chunks:
                yield chunk
                advance(count(chunk))
