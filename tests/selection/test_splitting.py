import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import train_test_split

import formulareg as fr
from formulareg.selection import compare, cross_validate, select, split


@pytest.mark.parametrize("test_size", [0.2, 0.33, 0.01, 7, np.int64(82)])
@pytest.mark.parametrize("seed", [0, 42])
def test_rows_and_order_are_scikit_learns(table, test_size, seed):
    expected = train_test_split(table, test_size=test_size, random_state=seed)
    for ours, theirs in zip(split(table, test_size, seed), expected, strict=True):
        pd.testing.assert_frame_equal(ours, theirs)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy(),
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("series"),
        lambda frame: frame.to_dict("records"),
        lambda frame: {name: column.to_numpy() for name, column in frame.items()},
        lambda frame: pl.from_pandas(frame).to_dict(),
        lambda frame: frame.to_records(),
    ],
)
def test_the_kind_of_table_is_kept(table, convert):
    data = convert(table)
    for part, expected in zip(split(data), split(table), strict=True):
        assert type(part) is type(data)
        assert fr.design_matrices("y ~ g", part)[0].y.tolist() == expected.y.tolist()


def test_series_in_a_dict_stay_matched_by_index(table):
    train, _ = split({"a": table.a, "b": table.b.sort_index(), "c": table.c.to_numpy()})
    pd.testing.assert_frame_equal(pd.DataFrame(train), split(table)[0][["a", "b", "c"]])


def test_a_file_gives_frames(table, tmp_path):
    table.to_parquet(path := tmp_path / "rows.parquet", index=False)
    assert split(path)[1].y.tolist() == split(table)[1].y.tolist()
    assert cross_validate("y ~ a + g", path, groups="h", folds=4).mse == pytest.approx(
        cross_validate("y ~ a + g", table, groups="h", folds=4).mse, rel=1e-12
    )


@pytest.mark.parametrize("test_size", [0, 83, -1, 1.0, 0.999, True, "0.2", np.nan])
def test_impossible_sizes(table, test_size):
    with pytest.raises(fr.DataError, match="test_size"):
        split(table, test_size)


@pytest.mark.parametrize(
    "call",
    [
        lambda chunks, table: split(chunks),
        lambda chunks, table: cross_validate("y ~ a", chunks),
        lambda chunks, table: select("y ~ a", chunks),
        lambda chunks, table: compare(["y ~ a"], chunks),
        lambda chunks, table: compare(["y ~ a"], table, test=chunks),
    ],
)
def test_chunks_are_refused_with_the_reason(table, call):
    with pytest.raises(fr.DataError, match="read in chunks, because"):
        call(lambda: iter([table]), table)
