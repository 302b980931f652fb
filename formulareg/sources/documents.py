"""Spreadsheets, and the files of Stata, SPSS and SAS. One call of a library reads each whole."""

from __future__ import annotations

import csv
import io
from typing import Any

import pandas as pd
import pyarrow as pa

from formulareg.errors import DataError, did_you_mean, listing
from formulareg.sources.cells import Options
from formulareg.sources.files import File


def sheet_as_csv(file: File, options: Options) -> tuple[bytes, set[int]]:
    """A sheet with semicolons, and its columns of text cells, in which a code such as 01 is text.

    By default it is the first sheet with numbers, and so not a cover.
    """
    from python_calamine import load_workbook

    wanted, text = options.sheet, io.StringIO()
    with file.reading(Exception), open(file.path, "rb") as stream:
        every = (book := load_workbook(stream)).sheet_names
        names = [n for n in every if wanted in (n, None)]
        if not (names := names or [n for at, n in enumerate(every) if str(at) == str(wanted)]):
            raise DataError(
                f"{file.path} has no sheet {wanted!r}.{did_you_mean(wanted, every)} Its sheets "
                f"are {listing(every, 12)}."
            )
        for name in [*names, *names[:1] * bool(names[1:])]:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            columns = zip(*rows, strict=True)
            if any(numeric := [any(isinstance(c, float | int) for c in each) for each in columns]):
                break

    def written(cell: Any) -> Any:
        """A whole number is stored as a float, and an error has a value such as #DIV/0!."""
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", options.decimal or ".")
        return getattr(cell, "value", cell)

    csv.writer(text, delimiter=";").writerows(map(written, row) for row in rows)
    marked = options.decimal or options.thousands  # Then text is meant to be read as numbers.
    return text.getvalue().encode(), {at for at, has in enumerate(numeric) if not (has or marked)}


def labelled_table(file: File, encoding: str | None, cautions: dict[str, str]) -> Any:
    """An Arrow table whose value labels are ordered levels. Adds to the `cautions` by column."""
    with file.reading(Exception):
        frame, labels = _codes_and_labels(file, encoding)
        for name in filter(labels.get, frame.columns):
            present = sorted(frame[name].dropna().unique().tolist())
            used = {code: labels[name][code] for code in present if code in labels[name]}
            if 2 * len(used) > len(present):
                levels = {c: c if isinstance(c, str) else f"{c:.15g}" for c in present} | used
                order = list(dict.fromkeys(levels.values()))
                frame[name] = pd.Categorical(frame[name].map(levels), order, ordered=True)
            elif used:
                cautions[name] = (
                    f"{name} is read as numbers, since most of its values have no label. These "
                    f"have: {listing(used.items())}. If they mean missing, make them so."
                )
        return pa.Table.from_pandas(frame, preserve_index=False)


def _codes_and_labels(file: File, encoding: str | None) -> tuple[pd.DataFrame, dict[str, Any]]:
    if file.format == "Stata":
        with pd.read_stata(file.path, iterator=True, convert_categoricals=False) as reader:
            frame, sets = reader.read(), reader.value_labels()
            # Only this says which set is a column's. To apply them, pandas needs distinct labels.
            return frame, dict(zip(frame, map(sets.get, reader._lbllist), strict=True))
    try:
        import pyreadstat
    except ImportError:
        raise DataError(
            f"{file.format} files need the {file.format.lower()} extra. Install it with "
            f'pip install "formulareg[{file.format.lower()}]", or pip install pyreadstat.'
        ) from None
    readers: Any = {"xpt": pyreadstat.read_xport, "sas7bdat": pyreadstat.read_sas7bdat}
    read = readers.get(file.path.rpartition(".")[2].lower(), pyreadstat.read_sav)
    frame, about = read(file.path, encoding=encoding)
    return frame, about.variable_value_labels
