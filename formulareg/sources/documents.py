"""Spreadsheets, and the files of Stata, SPSS and SAS. One call of a library reads each whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from formulareg.errors import DataError, did_you_mean, listing, warn
from formulareg.sources.cells import Options
from formulareg.sources.files import File, FileSource
from formulareg.sources.layout import FIRST_LINES, Layout, refuse_totals
from formulareg.sources.table import Table
from formulareg.sources.text import Header


class Sheet:
    """One sheet of a workbook, whose cells are typed as those of a CSV file are."""

    quotes_text = False

    def __init__(self, file: File, options: Options) -> None:
        self.file, self.decimal = file, options.decimal or "."
        name, grid = _sheet(file, options.sheet)
        skip = options.skip or 0
        first = enumerate(map(self._written, grid[skip : skip + FIRST_LINES]), skip + 1)
        self.layout = Layout.of_rows({at: row for at, row in first if any(row)}, options)
        self.header = self.layout.header(f"The sheet {name!r} of {file.path}")
        if len(self.header.names) != grid.shape[1]:
            raise DataError(f"{file.path} has {grid.shape[1]} columns. Give names= one for each.")
        self.grid = grid[self.layout.lines :]
        last = (",".join(self._written(row)) for row in self.grid[-FIRST_LINES:])
        refuse_totals(file.path, ["\n".join(last).encode()])
        # A code such as 01 that the sheet holds as text stays text.
        marked = not (options.decimal or options.thousands)
        texts = (all(isinstance(cell, str) for cell in column) for column in self.grid.T)
        self.text_columns = [at for at, is_text in enumerate(texts) if is_text and marked]

    def _written(self, cells: Any) -> list[str]:
        """A whole number is stored as a float, and an error has a value such as #DIV/0!."""
        return [
            repr(cell).removesuffix(".0").replace(".", self.decimal)
            if isinstance(cell, float)
            else str(getattr(cell, "value", cell))
            for cell in cells
        ]

    def runs(self) -> Iterator[Any]:
        return iter([self.grid] if len(self.grid) else [])

    def cells(self, run: Any, places: Sequence[int], missing: Sequence[str]) -> list[Any]:
        columns = (self._written(run[:, at]) for at in places)
        return [
            pa.array([None if c in missing else c for c in each], pa.string()) for each in columns
        ]

    def blank_rows(self, run: Any) -> int:
        return int((run == "").all(axis=1).sum())


def _sheet(file: File, wanted: str | int | None) -> tuple[str, np.ndarray]:
    """Its name and its cells. By default it is the first with numbers, and so not a cover."""
    from python_calamine import load_workbook

    with file.reading(Exception), open(file.path, "rb") as stream:
        book = load_workbook(stream)
        every = book.sheet_names
        names = [n for n in every if wanted in (n, None)]
        names = names or [n for number, n in enumerate(every) if str(number) == str(wanted)]
        if not names:
            raise DataError(
                f"{file.path} has no sheet {wanted!r}.{did_you_mean(wanted, every)} Its sheets "
                f"are {listing(every, 12)}."
            )
        for name in [*names, *names[:1] * bool(names[1:])]:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            if any(isinstance(cell, float | int) for row in rows for cell in row):
                break
    return name, np.array(rows, object)


class LabelledSource(FileSource):
    """Files of Stata, SPSS or SAS. Value labels become levels, in the order of their codes."""

    def __init__(self, files: Sequence[File], encoding: str | None) -> None:
        self.frames, self.labels = zip(*(_read(file, encoding) for file in files), strict=True)
        super().__init__(files, [Header(frame.columns.tolist()) for frame in self.frames])

    def _read_small(self, names: Sequence[str]) -> Table:
        columns = [self._column(name) for name in names]
        return self._table(names, columns, columns[0].index)

    def _pieces(self, names: Sequence[str], copied: Sequence[str] = ()) -> Iterator[Any]:
        every = [*names, *copied]
        yield pa.table([pa.array(self._column(name)) for name in every], every)

    def _column(self, name: str) -> pd.Series:
        parts, labels = [], dict[Any, str]()
        for file, header, frame, known in zip(
            self.files, self.headers, self.frames, self.labels, strict=True
        ):
            parts.append(part := frame.iloc[:, self._places(header, [name])[0]])
            own = _stata_labels(file, part) if known is None else known.get(part.name, {})
            if any(labels.setdefault(code, label) != label for code, label in own.items()):
                raise DataError(
                    f"{file.path} labels {name!r} unlike the other files. Read it alone."
                )
        codes = pd.concat(parts, ignore_index=True)
        present = sorted(codes.dropna().unique().tolist()) if labels else []
        used = {code: labels[code] for code in present if code in labels}
        if used and (2 * len(used) > len(present) or name in self.spellings):
            plain = (code if isinstance(code, str) else f"{code:.15g}" for code in present)
            levels = dict(zip(present, plain, strict=True)) | used
            return codes.map(levels).astype(
                pd.CategoricalDtype(list(dict.fromkeys(levels.values())), True)
            )
        if used:
            warn(
                f"{name} is read as numbers, since most of its values have no label. These have: "
                f"{listing(used.items())}. If they mean missing, make them so in the file."
            )
        return codes


def _read(file: File, encoding: str | None) -> tuple[pd.DataFrame, Mapping[str, Any] | None]:
    """The codes, and each column's labels unless they are read on demand."""
    with file.reading(Exception):
        if file.format == "Stata":
            return pd.read_stata(file.path, convert_categoricals=False), None
        try:
            import pyreadstat
        except ImportError:
            raise DataError(
                f"{file.format} files need the {file.format.lower()} extra. Install it with "
                f'pip install "formulareg[{file.format.lower()}]", or pip install pyreadstat.'
            ) from None
        suffix = file.path.rpartition(".")[2].lower()
        reader: Any = {"xpt": pyreadstat.read_xport, "sas7bdat": pyreadstat.read_sas7bdat}
        frame, about = reader.get(suffix, pyreadstat.read_sav)(file.path, encoding=encoding)
        return frame, about.variable_value_labels


def _stata_labels(file: File, codes: pd.Series) -> dict[Any, str]:
    """pandas tells which labels are a column's only by applying them."""
    with file.reading(Exception), pd.read_stata(file.path, iterator=True) as reader:
        if not reader.value_labels():
            return {}
        labelled = reader.read(columns=[codes.name]).iloc[:, 0]
    pairs = zip(codes, labelled, strict=True) if labelled.dtype == "category" else ()
    return {code: label for code, label in pairs if isinstance(label, str)}
