"""Where rows come from: tables in memory, files, functions that yield chunks, and Dask.

table       the chunk, and what every source offers
convert     how any source's column becomes ours; `text` trims, `columns` says what it holds
frames      tables in memory
files       paths, and what all files share
typed       `delimited` files and sheets: `layout` finds the header, `cells` reads the text
columnar    files that store their types: Parquet, Feather, Stata, SPSS and SAS
documents   the calls that read Excel, Stata, SPSS and SAS
chunks      a function that returns an iterator of tables
partitions  a Dask DataFrame
"""

from __future__ import annotations

import codecs
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from formulareg.errors import DataError, check_choice, check_whole
from formulareg.sources.cells import Options
from formulareg.sources.chunks import FunctionSource
from formulareg.sources.columnar import ColumnarSource
from formulareg.sources.files import FileSource, find_files
from formulareg.sources.frames import PandasSource, in_memory
from formulareg.sources.partitions import DaskSource
from formulareg.sources.table import Source, Table
from formulareg.sources.typed import TypedSource

__all__ = ["Source", "Table", "csv_file", "excel_file", "open_files", "open_source"]

Path = str | os.PathLike[str]
Words = str | float | Iterable[str | float]


def open_source(data: Any, **options: Any) -> Source:
    """The source for anything that users may pass as data. The options are for paths."""
    if isinstance(data, pd.DataFrame) and options.get("sheet") is None:
        return PandasSource(data)
    given = {name: value for name, value in options.items() if value is not None}
    paths = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return open_files(paths, **given)
    if "sheet" in given:
        raise DataError("sheet= belongs to the path of an Excel file. Leave it out.")
    if isinstance(data, Source):
        return data
    # Whoever holds a Dask DataFrame has imported its module.
    if isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ())):
        return DaskSource(data)
    if isinstance(data, Iterator) or hasattr(data, "read_next_batch"):
        raise DataError(
            f"A {type(data).__name__} can be read only once, and a fit reads its rows several "
            "times. Pass a path, or a function that returns a fresh iterator of tables, as in "
            "lambda: pd.read_csv(path, chunksize=100_000)."
        )
    return FunctionSource(data) if callable(data) else in_memory(data)


def csv_file(
    path: Path | Sequence[Path],
    *,
    decimal: str | None = None,
    thousands: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    names: Words | None = None,
    na_values: Words | None = None,
    date_format: str | Mapping[str, str] | None = None,
    text: Words | None = None,
) -> Source:
    """CSV files that need more than their path, as data for any function.

    path: a file, a folder, a glob or a list of them. Files may be gz, zst, bz2, xz or zip.
    decimal, thousands: the marks in numbers, as "," and "." in 1.234,5.
    delimiter: what separates the fields, if not a comma, a semicolon, a tab or a bar.
    encoding: any that Python knows, if not UTF-8.
    skip: lines above the header. A plain title is passed over without it.
    names: those of the columns, for a file without a header.
    na_values: further text or numbers that mean missing, such as "?" or -99.
    date_format: such as "%d/%m/%Y", or a dict of them by column. ISO dates need none.
    text: columns to keep as written, so that 01 and 1 stay apart and NA is a level.
    """
    return open_files(**locals())


def excel_file(
    path: Path | Sequence[Path],
    sheet: str | int | None = None,
    *,
    decimal: str | None = None,
    thousands: str | None = None,
    skip: int | None = None,
    names: Words | None = None,
    na_values: Words | None = None,
    date_format: str | Mapping[str, str] | None = None,
    text: Words | None = None,
) -> Source:
    """A sheet of a workbook, by its name or its number from 0, as data for any function.

    By default it is the first sheet that holds numbers. The other options are those of `csv_file`.
    """
    return open_files(**locals())


def open_files(path: Path | Sequence[Path], **options: Any) -> FileSource:
    given = {name: value for name, value in options.items() if value is not None}
    files = find_files([path] if isinstance(path, str | os.PathLike) else path)
    example = {file.format: file.path for file in files}
    if len(example) != 1:
        found = (
            " and ".join(f"{path} is {form}" for form, path in example.items())
            or "No path is given"
        )
        raise DataError(f"{found}. Name files of one format, as with the glob '*.parquet'.")
    (form,) = example
    every = set(Options.__dataclass_fields__)
    takes = {"CSV": every - {"sheet"}, "Excel": every - {"delimiter", "encoding"}}
    takes |= {"SPSS": {"encoding"}, "SAS": {"encoding"}}
    if unused := sorted(given.keys() - takes.get(form, set()) - {"decimal"}):
        raise DataError(
            f"{unused[0]}= does not apply to {example[form]}, which is {form}. Leave it out."
        )
    return (TypedSource if form in ("CSV", "Excel") else ColumnarSource)(files, _checked(given))


def _checked(given: dict[str, Any]) -> Options:
    for name in given.keys() & {"names", "na_values", "text"}:
        listed = given[name] if pd.api.types.is_list_like(given[name]) else [given[name]]
        given[name] = tuple(str(each).strip() for each in listed)
    given.setdefault("decimal", "," if given.get("thousands") == "." else None)
    options = Options(**given)
    check_choice("decimal", options.decimal or ".", (".", ","))
    check_whole("skip", options.skip or 0, 0)
    for name in given.keys() & {"thousands", "delimiter"}:
        mark = given[name]
        one = isinstance(mark, str) and len(mark) == 1 and mark not in '"\r\n'
        if not one or (name == "delimiter" and not mark.isascii()):
            raise DataError(f"{name} must be one character, such as ',', not {mark!r}.")
    if options.thousands and options.thousands == options.decimal:
        raise DataError(f"decimal and thousands are both {options.decimal!r}. Change one of them.")
    if not isinstance(options.date_format, str | Mapping | None):
        raise DataError("date_format must be text such as '%d/%m/%Y', or a dict of it by column.")
    try:
        codecs.lookup(options.encoding or "utf-8")
    except (LookupError, TypeError):
        raise DataError(f"The encoding {options.encoding!r} is unknown. Try 'cp1252'.") from None
    return options
