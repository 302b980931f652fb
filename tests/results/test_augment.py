"""augment() gives back the table that it was given, and predict() alone the fitted values."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import formulareg as fr
from tests.chunked import in_chunks
from tests.results.test_groups import DATA

TABLE = DATA.assign(y=np.exp(DATA.y).where(DATA.unit != 0)).reset_index(drop=True)
KINDS = {
    "pandas": (lambda d: d.set_axis(d.index // 2), lambda t: t),
    "polars": (pl.from_pandas, lambda t: t.to_pandas()),
    "lazy": (lambda d: pl.from_pandas(d).lazy(), lambda t: t.collect().to_pandas()),
    "arrow": (pa.Table.from_pandas, lambda t: t.to_pandas()),
    "batch": (pa.RecordBatch.from_pandas, lambda t: t.to_pandas()),
    "dict": (lambda d: d.to_dict("list"), pd.DataFrame),
    "dask": (lambda d: dd.from_pandas(d, 3), lambda t: t.compute()),
    "chunks": (lambda d: in_chunks(d, 70), lambda t: pd.concat(t())),
}


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize(("make", "to_pandas"), KINDS.values(), ids=KINDS)
def test_the_table_keeps_its_kind_and_its_rows(make, to_pandas, by):
    r, given = fr.fit("log(y) ~ x + f", TABLE, by=by), make(TABLE)
    added = r.augment(given)
    assert type(added) is type(given) and list(to_pandas(given)) == list(TABLE)
    found = to_pandas(added)
    assert_frame_equal(found.drop(columns=["fit", "resid"]), to_pandas(given))
    assert_allclose(found.fit, r.predict(TABLE))
    assert_allclose(found.resid, r.resid.reindex(TABLE.index))
    assert found.fit.count() > found.resid.count()


def test_a_path_gives_a_data_frame(tmp_path):
    r = fr.fit("y ~ x + f", TABLE)
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    TABLE.to_parquet(tmp_path / "rows.parquet")
    for name in ("rows.csv", "rows.parquet"):
        assert_frame_equal(r.augment(tmp_path / name), r.augment(TABLE), check_dtype=False)


def test_responses_that_are_absent_undefined_or_several():
    r = fr.fit("log(y) ~ x", TABLE)
    assert list(r.augment({"x": [1.0]})) == ["x", "fit"]
    assert list(np.isnan(r.augment({"x": [1, 1], "y": [0, 1]})["resid"])) == [True, False]
    assert list(r.augment(TABLE[:0]))[-2:] == ["fit", "resid"]
    both = fr.fit("y + z ~ x", TABLE)
    assert list(both.augment(TABLE))[-4:] == ["fit_y", "fit_z", "resid_y", "resid_z"]
    assert_allclose(both["z"].augment(TABLE).resid, both.augment(TABLE).resid_z)
    words = TABLE.assign(y=np.where(TABLE.z > TABLE.x, "yes", "no"))
    logistic = fr.fit("y ~ x", words, family="binomial")
    assert_allclose(logistic.augment(words).resid.dropna(), logistic.resid)
    with pytest.raises(fr.DataError, match="already have the column 'fit', 'resid'"):
        r.augment(r.augment(TABLE))


def test_lags_are_read_from_the_whole_table():
    data = TABLE.dropna(subset="g")
    r = fr.fit("diff(z) ~ lag(x)", data, time="t", panel="g")
    assert_allclose(r.augment(data).resid.dropna(), r.resid)
    with pytest.raises(fr.DataError, match="in memory"):
        r.augment(in_chunks(data, 70))


@pytest.mark.parametrize("data", [TABLE, in_chunks(TABLE, 70)], ids=["table", "chunks"])
def test_predict_without_data(data):
    r = fr.fit("y ~ x", data, weights="w")
    assert_series_equal(r.predict(), r.fittedvalues)
    expected = r.predict(TABLE.loc[r.resid.index], "prediction")
    assert_frame_equal(r.predict(interval="prediction"), expected)
    counts = fr.fit("count ~ x", data, family="poisson")
    assert_allclose(counts.predict(scale="link"), np.log(counts.fittedvalues))
