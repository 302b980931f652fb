"""Parquet files, read by Arrow, which hands over a text column's dictionary and codes as stored."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import DataError
from formulareg.sources import files as disk
from formulareg.sources.files import File, FileSource
from formulareg.sources.table import Table

BUFFER_BYTES = 2**20  # Without a buffer, Arrow loads a row group's column whole, however long.


class ParquetSource(FileSource):
    rows: int
    coded: frozenset[str] = frozenset()

    def __init__(self, files: Sequence[File]) -> None:
        import pyarrow as pa

        self.keys, self.rows = _folder_keys(files), 0
        self.schemas: list[Any] = []
        for file, keys in zip(files, self.keys, strict=True):
            with _opened(file) as parquet:
                schema = parquet.schema_arrow
                self.rows += parquet.metadata.num_rows
            for name in keys:
                if name not in schema.names:
                    schema = schema.append(pa.field(name, pa.scalar(keys[name]).type))
            self.schemas.append(schema)
        # pandas notes which columns were its index, and which had categories in a chosen order.
        notes = [schema.pandas_metadata or {} for schema in self.schemas]
        indexes = [note.get("index_columns", []) for note in notes]
        same = all(index == indexes[0] for index in indexes)
        stored = [level for level in indexes[0] if isinstance(level, str)]
        self.index_columns = stored if same and set(stored) <= set(self.schemas[0].names) else []
        self.numbers = pd.RangeIndex(self.rows)
        if len(files) == 1 and indexes[0] and not stored:
            numbers = pd.RangeIndex(*(indexes[0][0][key] for key in ("start", "stop", "step")))
            self.numbers = numbers if len(numbers) == self.rows else self.numbers
        columns = notes[0].get("columns", [])
        self.categorical = {c["name"] for c in columns if c["pandas_type"] == "categorical"}
        pairs = zip(self.schemas, indexes, strict=True)
        super().__init__(files, [[n for n in s.names if n not in index] for s, index in pairs])

    def coding(self, names: Sequence[str]) -> ParquetSource:
        source = copy.copy(self)
        source.coded = frozenset(names)
        return source

    def _read_small(self, names: Sequence[str]) -> Table | None:
        import pyarrow as pa

        if self.rows * 8 * max(len(names), 1) > disk.SMALL_BYTES:
            return None
        schema = self._schema(names)
        return self._chunk(pa.Table.from_batches(self._batches(schema), schema), names, 0)

    def _read_chunks(self, names: Sequence[str]) -> Iterator[Table]:
        import pyarrow as pa

        start = 0
        for batch in self._batches(self._schema(names)):
            yield self._chunk(pa.Table.from_batches([batch]), names, start)
            start += len(batch)

    def _schema(self, names: Sequence[str]) -> Any:
        """The columns to read, each with a type that holds its values in every file."""
        import pyarrow as pa

        read = [*(names or self.names[:1]), *self.index_columns]
        return pa.schema({name: self._type(name) for name in read})

    def _type(self, name: str) -> Any:
        import pyarrow as pa

        pairs = zip(self.schemas, self.files, strict=True)
        example = {schema.field(name).type: file.path for schema, file in pairs}
        kinds = list(example)
        if not all(pa.types.is_dictionary(kind) or pa.types.is_null(kind) for kind in kinds):
            kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
        try:
            schemas = [pa.schema({name: kind}) for kind in kinds]
            kind = pa.unify_schemas(schemas, promote_options="permissive").field(name).type
        except pa.ArrowException:
            found = " and ".join(f"{kind} in {path}" for kind, path in example.items())
            raise DataError(
                f"The column {name!r} is {found}. Store it with one type in every file."
            ) from None
        if pa.types.is_dictionary(kind):
            return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
        if name in self.coded and kind in (pa.string(), pa.large_string()):
            return pa.dictionary(pa.int32(), pa.string())
        if pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale > 0):
            return pa.float64()
        return kind

    def _batches(self, schema: Any) -> Iterator[Any]:
        import pyarrow as pa

        coded = [field.name for field in schema if pa.types.is_dictionary(field.type)]
        for file, keys in zip(self.files, self.keys, strict=True):
            stored = [name for name in schema.names if name not in keys]
            with _opened(file, [name for name in coded if name in stored]) as parquet:
                for batch in parquet.iter_batches(disk.chunk_rows(len(schema)), columns=stored):
                    columns = [
                        pa.repeat(keys[name], len(batch)) if name in keys else batch[name]
                        for name in schema.names
                    ]
                    pairs = zip(columns, schema.types, strict=True)
                    yield pa.record_batch([each.cast(kind) for each, kind in pairs], schema=schema)

    def _chunk(self, arrow: Any, names: Sequence[str], start: int) -> Table:
        import pyarrow as pa

        index = self.numbers[start : start + len(arrow)]
        if self.index_columns:
            index = arrow.select(self.index_columns).to_pandas(ignore_metadata=True)
            index = index.set_index(self.index_columns).index
            index = index.set_names([None if n.startswith("__") else n for n in self.index_columns])
        coded = [name for name in names if pa.types.is_dictionary(arrow[name].type)]
        plain = self._from_arrow(arrow.select([name for name in names if name not in coded]))
        factors = {n: pd.Series(_categories(arrow[n], n in self.categorical), index) for n in coded}
        return Table(plain.labelled(index).columns | factors, index).select(names)


def _categories(column: Any, chosen: bool) -> pd.Categorical:
    """A dictionary column. Its order stands only if someone chose it, and every part agrees."""
    import pyarrow as pa
    import pyarrow.compute as pc

    parts = [chunk.dictionary for chunk in column.chunks]
    stands = (chosen or column.type.ordered) and all(part.equals(parts[0]) for part in parts)
    joined = column.chunk(0) if len(parts) == 1 else column.combine_chunks()
    levels = joined.dictionary if stands else joined.dictionary.sort()
    narrowest = pa.from_numpy_dtype(np.min_scalar_type(-len(levels) - 2))
    places = pc.index_in(joined.dictionary, levels).cast(narrowest)
    codes = places.take(joined.indices).fill_null(-1).to_numpy()
    dtype = pd.CategoricalDtype(levels.to_pandas(), stands and column.type.ordered)
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


@contextmanager
def _opened(file: File, coded: Sequence[str] = ()) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    file.check()
    try:
        with (
            pa.OSFile(file.path) as stream,
            ParquetFile(
                stream, read_dictionary=coded, buffer_size=BUFFER_BYTES, pre_buffer=False
            ) as parquet,
        ):
            yield parquet
    except (pa.ArrowException, OSError) as error:
        file.check()
        raise DataError(f"Cannot read {file.path} as Parquet: {error}") from error
    file.check()


def _folder_keys(files: Sequence[File]) -> list[dict[str, Any]]:
    """For each file, the columns that are stored in its folders' names, as in year=2024/."""
    inner = ["" if f.folder is None else f.path[len(f.folder) :] for f in files]
    if not any("=" in path for path in inner):
        return [{} for _ in files]
    from pyarrow import dataset

    found = dataset.dataset(
        [file.path for file in files], partitioning="hive", partition_base_dir=files[0].folder
    )
    return [dataset.get_partition_keys(each.partition_expression) for each in found.get_fragments()]
