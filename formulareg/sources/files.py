"""Local files: finding them, noticing changes, and reading them whole or in chunks."""

from __future__ import annotations

import glob
import os
import re
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

import pandas as pd

from formulareg import progress
from formulareg.errors import DataError, did_you_mean
from formulareg.sources.table import Source, Table
from formulareg.sources.text import Header

Item = TypeVar("Item")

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
    else:
        # As in Spark and Arrow, names that start with "_" or "." are not data.
        inside = glob.glob("**", root_dir=folder, recursive=True)
        names = [os.path.join(folder, n) for n in inside if f"{os.sep}_" not in os.sep + n]
    if names := sorted(filter(os.path.isfile, names), key=_counting_order):
        return [File.at(os.path.join(os.getcwd(), name), folder) for name in names]
    if os.path.exists(path):
        raise DataError(f"{given!r} is neither a regular file nor a folder with files in it.")
    parent, name = os.path.split(path)
    beside = os.listdir(parent or ".") if os.path.isdir(parent or ".") else []
    raise DataError(
        f"No file matches {given[:300]!r}." + (did_you_mean(name, beside) or " Check the path.")
    )


def _counting_order(path: str) -> list[Any]:
    """part-2 comes before part-10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", path))]


def first_bytes(file: File, count: int) -> bytes:
    try:
        with open(file.path, "rb") as stream:
            return stream.read(count)
    except OSError as error:
        raise DataError(f"Cannot open {file.path}: {error.strerror}.") from error


def are_parquet(files: Sequence[File]) -> bool:
    example = {
        file.path.lower().endswith(".parquet") or first_bytes(file, 5) == b"PAR1\x15": file.path
        for file in files
    }
    if len(example) > 1:
        raise DataError(
            f"{example[True]} is a Parquet file and {example[False]} is not. "
            "Name files of one format, for instance with a glob such as '*.parquet'."
        )
    return True in example


def chunk_rows(columns: int) -> int:
    return max(min(CHUNK_CELLS // max(columns, 1), MOST_CHUNK_ROWS), 1)


class FileSource(Source):
    """Files whose rows follow one another. Their columns are matched by name."""

    notices_changes = True
    rows: int | None = None  # In all the files, once that is known.

    def __init__(self, files: Sequence[File], headers: Sequence[Sequence[str]]) -> None:
        self.files, self.headers = files, headers
        first = set(headers[0])
        later = dict.fromkeys(name for header in headers for name in header if name not in first)
        self.header = Header((*headers[0], *later))
        self._held: Table | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": None}

    def __repr__(self) -> str:
        more = f" and {len(self.files) - 1:,} more" if len(self.files) > 1 else ""
        return f"<{type(self).__name__} of {self.files[0].path}{more}>"

    @abstractmethod
    def _read_small(self, names: Sequence[str]) -> Table | None:
        """These columns of all the files, unless they are too large to hold."""

    @abstractmethod
    def _read_chunks(self, names: Sequence[str]) -> Iterator[Table]: ...

    def require(self, names: Sequence[str]) -> list[int]:
        places = super().require(names)
        for file, header in zip(self.files, self.headers, strict=True):
            for name in names:
                if (count := header.count(name)) != 1:
                    raise DataError(
                        f"{file.path} has {count or 'no'} columns named {name!r}, unlike the other "
                        "files. Give each file that column once, or leave that file out."
                    )
        return places

    def _from_arrow(self, table: Any) -> Table:
        return self._table(table.column_names, table.columns, pd.RangeIndex(len(table)))

    def whole(self, names: Sequence[str]) -> Table | None:
        self._check(names)
        if self._held is None or not set(names) <= set(self._held.columns):
            table = self._read_small(names)
            if table is None:
                return None
            self._held = table
        return self._held.select(names)

    def tables(self, names: Sequence[str]) -> Iterator[Table]:
        if (table := self.whole(names)) is not None:
            return iter([table])
        return self._shown(self._read_chunks(names))

    def _check(self, names: Sequence[str]) -> None:
        self.require(names)
        for file in self.files:
            file.check()

    def _shown(self, chunks: Iterator[Any]) -> Generator[Any, None, None]:
        """The chunks, under a progress bar, each read while the one before is in use."""
        with progress.bar("Reading", self.rows, "rows") as advance:
            for chunk in _read_ahead(chunks):
                yield chunk
                advance(len(chunk))


def _read_ahead(chunks: Iterator[Item]) -> Iterator[Item]:
    with closing(chunk for chunk in chunks) as stream, ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, stream, None)
        while (chunk := coming.result()) is not None:
            coming = thread.submit(next, stream, None)
            yield chunk
