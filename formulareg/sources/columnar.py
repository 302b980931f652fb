"""Files that store their columns' types, read through Arrow as the frame that was written."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from formulareg.errors import DataError, listing, warn
from formulareg.sources import files as disk
from formulareg.sources.cells import Options
from formulareg.sources.convert import from_arrow
from formulareg.sources.documents import labelled_table
from formulareg.sources.files import File, FileSource
from formulareg.sources.table import Table
from formulareg.sources.text import Header, Spelling

BUFFER_BYTES = 2**20  # Without a buffer, Arrow loads a row group's column whole, however long.


class ColumnarSource(FileSource):
    rows: int
    coded: frozenset[str] = frozenset()

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self.cautions: dict[str, str] = {}
        opened = (_opened(file, options.encoding, self.cautions) for file in files)
        self.schemas, counts, self.stores = zip(*opened, strict=True)
        self.keys, self.rows = list(map(_folder_keys, files)), sum(counts)
        # pandas notes which columns were its index, and which had categories.
        notes = [schema.pandas_metadata or {} for schema in self.schemas]
        indexes = [note.get("index_columns", []) for note in notes]
        stored = [level for level in indexes[0] if isinstance(level, str)]
        same = all(index == indexes[0] for index in indexes)
        self.index_columns = stored if same and set(stored) <= set(self.schemas[0].names) else []
        self.numbers = pd.RangeIndex(self.rows)
        if len(files) == 1 and indexes[0] and not stored:
            numbers = pd.RangeIndex(*(indexes[0][0][key] for key in ("start", "stop", "step")))
            self.numbers = numbers if len(numbers) == self.rows else self.numbers
        self.notes = {column["name"]: column for column in notes[0].get("columns", [])}
        self.dtypes: dict[str, pd.CategoricalDtype] = {}
        headers = []
        for schema, keys, index in zip(self.schemas, self.keys, indexes, strict=True):
            names = [*schema.names, *(name for name in keys if name not in schema.names)]
            headers.append(Header([name for name in names if name not in index]))
        super().__init__(files, headers)

    def coding(self, names: Sequence[str]) -> ColumnarSource:
        source = copy.copy(self)
        source.coded = frozenset(names)
        return source

    def _read_small(self, names: Sequence[str]) -> Table | None:
        if self.rows * 8 * len(names) > disk.SMALL_BYTES:
            return None
        return self._rows(pa.concat_tables(self._pieces(names)), names, 0)

    def _pieces(self, names: Sequence[str], copied: Sequence[str] = ()) -> Iterator[Any]:
        read, index = [*names, *copied], self.index_columns
        stored = [[h.stored[at] for at in self._places(h, read)] + index for h in self.headers]
        labels, by_column = [*read, *index], enumerate(zip(*stored, strict=True))
        plans = [self._plan(labels[at], each, at >= len(names)) for at, each in by_column]
        yield pa.table([pa.chunked_array([], kind) for kind, _ in plans], labels)
        for number, file in enumerate(self.files):
            columns = list(zip(stored[number], plans, strict=True))
            inside = {n: kind for n, (kind, _) in columns if n in self.schemas[number].names}
            coded = [name for name, kind in inside.items() if pa.types.is_dictionary(kind)]
            rows = disk.chunk_rows(len(labels))
            with file.reading(ValueError, NotImplementedError):
                for batch in _batches(self.stores[number], list(inside), coded, rows):
                    arrays = [
                        _cast(batch[n] if n in inside else pa.repeat(key[number], len(batch)), kind)
                        for n, (kind, key) in columns
                    ]
                    yield pa.table(arrays, labels)

    def _plan(self, name: str, stored: Sequence[str], copied: bool) -> tuple[Any, Any]:
        """A type that holds a column's values in every file, and what their folders give it."""
        keys = self._key_values(stored, copied or name in self.spellings)
        files = zip(self.schemas, stored, self.files, strict=True)
        example = {s.field(n).type if n in s.names else keys.type: f.path for s, n, f in files}
        kinds = [kind for kind in example if kind != pa.null()] or [pa.null()]
        coded = all(map(pa.types.is_dictionary, kinds))
        ordered = coded and any(kind.ordered for kind in kinds)
        kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
        schemas = [pa.schema({name: pa.string() if k == pa.string_view() else k}) for k in kinds]
        try:
            kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException:
            found = " and ".join(f"{kind} in {path}" for kind, path in example.items())
            raise DataError(
                f"The column {name!r} is {found}. Store it with one type in every file."
            ) from None
        text = kind in (pa.string(), pa.large_string())
        if coded or (text and name in self.coded):
            return pa.dictionary(pa.int32(), pa.string() if text else kind, ordered), keys
        return kind, keys

    def _key_values(self, stored: Sequence[str], as_text: bool) -> Any:
        """Typed as in a CSV file, unless that would merge folders, as z=01 and z=1."""
        text = pa.array(
            [keys.get(n) for keys, n in zip(self.keys, stored, strict=True)], pa.string()
        )
        as_text |= self.notes.get(stored[0], {}).get("pandas_type") in ("unicode", "object")
        if text.null_count == len(text) or as_text or (values := Options().values(text)) is None:
            return text
        return values if len(values.unique()) == len(text.unique()) else text

    def _rows(self, arrow: Any, names: Sequence[str], start: int) -> Table:
        index = self.numbers[start : start + len(arrow)]
        if levels := self.index_columns:
            index = arrow.select(levels).to_pandas(ignore_metadata=True).set_index(levels).index
            index = index.set_names([None if name.startswith("__") else name for name in levels])
        pairs = zip(names, arrow.columns, strict=False)
        return self._table(names, [self._as_written(*pair) for pair in pairs], index)

    def _as_written(self, name: str, column: Any) -> Any:
        """A column with the categories that someone chose, the same in every chunk."""
        note = self.notes.get(stored := self.header.stored[self.require([name])[0]], {})
        if stored in self.cautions:
            warn(self.cautions[stored])
        ordered = getattr(column.type, "ordered", False)
        if note.get("pandas_type") != "categorical" and not ordered:
            return column
        if name not in self.dtypes:
            self.dtypes[name] = self._categories(name, ordered or note["metadata"]["ordered"])
        return pd.Categorical(from_arrow(column, Spelling(exact=True))).set_categories(
            self.dtypes[name].categories, self.dtypes[name].ordered
        )

    def _categories(self, name: str, ordered: bool) -> pd.CategoricalDtype:
        """Each part of the files may have only some of them. Their order agrees with every part."""
        parts: set[tuple[Any, ...]] = set()
        for piece in self.coding(())._pieces([name]):
            for chunk in piece[0].chunks:
                # Parquet keeps the dictionary of text alone, and a folder's name keeps none.
                stored = hasattr(chunk, "dictionary")
                levels = chunk.dictionary if stored else chunk.unique().drop_null()
                levels = from_arrow(pa.chunked_array([levels]), Spelling(exact=True)).tolist()
                parts |= {tuple(levels)} if stored else set(zip(levels))
        order = sorted({level for part in parts for level in part})
        steps = sorted({pair for part in parts for pair in pairwise(part)})
        if any(later < earlier for earlier, later in steps):
            sorter: TopologicalSorter[Any] = TopologicalSorter(dict.fromkeys(order, ()))
            for earlier, later in steps:
                sorter.add(later, earlier)
            with suppress(CycleError):
                order = list(sorter.static_order())
        place = {level: at for at, level in enumerate(order)}
        agreed = set(pairwise(order)) <= set(steps) and all(place[a] < place[b] for a, b in steps)
        if ordered and order[1:] and isinstance(order[0], str) and not agreed:
            warn(
                f"The files do not settle the order of {name}, so it is taken as "
                f"{listing(order)}. To choose it, write C({name}, levels=[...])."
            )
        return pd.CategoricalDtype(order, ordered)


def _cast(array: Any, kind: Any) -> Any:
    if pa.types.is_dictionary(kind) and not pa.types.is_dictionary(array.type):
        array = array.cast(kind.value_type).dictionary_encode()
    if pa.types.is_decimal(array.type) and pa.types.is_floating(kind):
        array = array.cast(pa.string())  # Only from text is it correctly rounded.
    return array.cast(kind)


def _opened(file: File, encoding: str | None, cautions: dict[str, str]) -> tuple[Any, int, Any]:
    """Its schema, its count of rows, and the file itself or else all its rows."""
    from pyarrow import feather

    import_module("pandas.core.arrays.arrow.extension_types")  # Or a period is read as an ordinal.
    with file.reading(ValueError):
        if file.format == "Parquet":
            with _parquet(file, []) as parquet:
                return parquet.schema_arrow, parquet.metadata.num_rows, file
        if file.format == "Feather":
            schema, rows = pa.ipc.open_file(file.path).schema, feather.read_table(file.path, [0])
            return schema, len(rows), file
    table = labelled_table(file, encoding, cautions)
    return table.schema, len(table), table


def _batches(file: Any, columns: list[str], coded: list[str], rows: int) -> Iterator[Any]:
    from pyarrow import feather

    if isinstance(file, pa.Table):
        yield from file.to_batches(rows)
    elif file.format == "Feather":
        yield from feather.read_table(file.path, columns or None).to_batches(rows)
    else:
        with _parquet(file, coded) as parquet:
            yield from parquet.iter_batches(rows, columns=columns)


def _parquet(file: File, coded: list[str]) -> Any:
    """Not a scan by pyarrow.dataset, which reads ahead of a slow fit without bound."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(
        file.path,
        read_dictionary=coded,
        buffer_size=BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 wraps round to 1816.
    )


def _folder_keys(file: File) -> dict[str, str | None]:
    """The columns that are stored in the names of a file's folders, as in year=2024/."""
    inner = "" if file.folder is None else file.path[len(file.folder) :]
    pairs = re.findall(r"([^\\/=]+)=([^\\/]*)[\\/]", inner)
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}
