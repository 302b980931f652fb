"""Every source gives one model, and each format comes back as the frame that was written."""

import datetime
import sys
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import formulareg as fr
from formulareg.sources import open_source
from tests.chunked import assert_same_fit

WORDS = ["WD ", " WD", "New", "a, b", 'a "b"', "two\nlines", "é", "e\u0301", "None", "#1", "", " "]


def random_table(seed, rows=90):
    rng = np.random.default_rng(seed)

    def gapped(values):
        return pd.Series(values).mask(rng.random(rows) < rng.choice([0, 0.05]))

    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 3, rows), unit="D")
    columns = {
        "y": gapped(rng.normal(size=rows)),
        "BMI": gapped((rng.normal(size=rows) * 10.0 ** rng.integers(-3, 6)).round(8)),
        "count": rng.integers(-5, 500, rows),
        "word": gapped(rng.choice([*rng.choice(WORDS, 4), "x", "z"], rows)),
        "flag": rng.random(rows) < 0.5,
        "day": days.date if seed % 2 else days,
        "moment": gapped(days + pd.to_timedelta(rng.integers(0, 10**7, rows), unit="s")),
        "code": rng.integers(1, 4, rows),
    }
    return pd.DataFrame(
        {rng.choice(["", " "]) + n + rng.choice(["", " "]): c for n, c in columns.items()}
    )


@pytest.mark.parametrize("seed", range(8))
def test_one_model_from_every_source(seed, tmp_path):
    frame = random_table(seed)
    paths = [tmp_path / f"data.{kind}" for kind in ("csv", "parquet", "feather", "xlsx")]
    frame.to_csv(paths[0], index=seed % 2, sep=",;\t"[seed % 3])
    frame.to_parquet(paths[1])
    frame.to_feather(paths[2])
    frame.to_excel(paths[3], index=seed % 2)
    sources = [frame, frame.astype(object), pl.from_pandas(frame), pa.table(frame), *paths]
    fits = [fr.fit("y ~ . - day - code + C(day) + C(code)", source) for source in sources]
    expected = fits[0].predict(frame)
    for result in fits:
        assert_same_fit(result, fits[0], 1e-7)
        for source in sources:
            assert_allclose(result.predict(source), expected, rtol=1e-7)


def test_a_saved_index_is_in_no_dot(d, write):
    path = write(d.to_csv())
    for source in (path, pd.read_csv(path), pl.read_csv(path), pa.table(d.iloc[[3, *range(8)]])):
        assert list(fr.fit("y ~ .", source).params.index) == list(fr.fit("y ~ .", d).params.index)


def test_padded_categories_merge(d):
    padded = pd.Categorical(["c ", "c", "b", "b", " a", "", "c", " a"], ["c ", "", "c", "b", " a"])
    result = fr.fit("y ~ g", d.assign(g=padded))
    assert list(result.params.index[1:]) == ["g[T.b]", "g[T.a]"] and result.n_dropped == 1


@pytest.mark.parametrize(
    "term", ["I(p <= 19.99)", "I(p == 19.99)", "cut(p, c(0, 19.99, 30))", "C(p)"]
)
def test_decimals_are_correctly_rounded(term, tmp_path):
    frame = pd.DataFrame(
        {"y": [1, 3, 7, 9], "p": [Decimal(p) for p in ["19.99"] * 2 + ["20.01"] * 2]}
    )
    frame.to_parquet(tmp_path / "p.parquet")
    expected = fr.fit(f"y ~ {term}", frame.astype(float))
    for source in (frame, pa.table(frame), pl.from_pandas(frame), tmp_path / "p.parquet"):
        assert_same_fit(fr.fit(f"y ~ {term}", source), expected)


def test_ordered_categories_over_files_and_folders(d, tmp_path, size):
    frame = d.assign(g=pd.Categorical(d.g, ["c", "a", "b"], ordered=True), half=d.x > 4)
    frame.to_parquet(tmp_path / "folders", partition_cols=["half"])
    for number, part in enumerate([frame[:4], frame[4:7], frame[7:]]):
        part.assign(g=part.g.cat.remove_unused_categories()).to_parquet(tmp_path / f"{number}.pq")
    for formula in ("y ~ g", "y ~ I(g > 'c') + half"):
        for source in (tmp_path / "folders", tmp_path / "*.pq"):
            assert_same_fit(fr.fit(formula, source), fr.fit(formula, frame))


@pytest.mark.parametrize("kind", ["parquet", "feather"])
@pytest.mark.parametrize("formula", ["y ~ w", "y ~ month", "y ~ C(month)"])
def test_pandas_own_types(kind, formula, d, tmp_path, size):
    months = pd.period_range("2024-01", periods=3, freq="M")[d.x % 3]
    frame = d.assign(w=d.w.astype("category"), month=months)
    getattr(frame, f"to_{kind}")(path := tmp_path / f"data.{kind}")
    assert_same_fit(fr.fit(formula, path), fr.fit(formula, frame))


def test_int96_and_uuids(tmp_path, size):
    ids, end = [uuid.UUID(int=n % 2) for n in range(4)], datetime.datetime(9999, 12, 31)
    table = pa.table(
        {"y": [1, 5, 3, 7], "t": [end] * 4, "id": pa.array([i.bytes for i in ids], pa.uuid())}
    )
    pq.write_table(table, path := tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert next(open_source(path).tables(["t"])).columns["t"][0] == end
    result = fr.fit("y ~ id", path)
    for source in (table, {"id": ids}, {"id": list(map(str, ids))}):
        assert result.predict(source).tolist() == approx([2, 6, 2, 6])


def test_what_polars_writes(d, tmp_path, size):
    frame = pl.from_pandas(d).with_columns(pl.col("g").cast(pl.Enum(["c", "b", "a"])))
    for key in ("w", "g"):
        frame.write_parquet(tmp_path / key, partition_by=key)
        assert_same_fit(fr.fit("y ~ g + w", tmp_path / key), fr.fit("y ~ g + w", frame))


def test_string_view_beside_string(d, tmp_path, size):
    for number, kind in enumerate([pa.string_view(), pa.string()]):
        pq.write_table(
            pa.table({"y": d.y, "g": pa.array(list(d.g), kind)}), tmp_path / f"{number}.pq"
        )
    assert_same_fit(fr.fit("y ~ g", tmp_path), fr.fit("y ~ g", pd.concat([d, d])))


def test_folders_that_look_like_one_number(d, tmp_path, size):
    for name in ("01", "1"):
        (tmp_path / f"k={name}").mkdir()
        pq.write_table(pa.table({"y": d.y + len(name)}), tmp_path / f"k={name}" / "a.parquet")
    assert fr.fit("y ~ C(k)", tmp_path).params["C(k)[T.1]"] == approx(-1)


def test_sheets(d, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame(["Read me"]).to_excel(book, sheet_name="cover", header=False, index=False)
        d[:5].to_excel(book, sheet_name="first")
        pd.DataFrame([["Sales", None], ["By", "me"]]).to_excel(
            book, sheet_name="all", header=False, index=False
        )
        d.to_excel(book, sheet_name="all", startrow=3, startcol=1, index=False)
    assert fr.fit("y ~ x", path).nobs == 5
    for sheet in ("all", 2):
        assert_same_fit(result := fr.fit("y ~ .", path, sheet=sheet), fr.fit("y ~ .", d))
        assert_allclose(result.predict(fr.excel_file(path, sheet)), result.fittedvalues)
    with pytest.raises(fr.DataError, match="Did you mean 'first'"):
        fr.fit("y ~ x", path, sheet="frist")
    with pytest.raises(fr.DataError, match="sheet= belongs"):
        fr.fit("y ~ x", d, sheet=1)


def test_cells_of_a_sheet(tmp_path):
    cells = {
        "y": [1, "3", "NA", 7.5, 9],
        "code": ["01", "01", "1", "1", "1"],
        "x": [1, 2, "?", 4, 5],
    }
    pd.DataFrame(cells).to_excel(path := tmp_path / "book.xlsx", index=False)
    assert fr.fit("y ~ 0 + C(code)", path).params.to_dict() == approx(
        {"C(code)[01]": 2, "C(code)[1]": 8.25}
    )
    with pytest.raises(fr.DataError, match="'\\?'.*na_values"):
        fr.fit("y ~ x", path)
    assert fr.fit("y ~ x", fr.excel_file(path, na_values="?")).nobs == 4


def save_labelled(frame, path, labels):
    if path.suffix == ".dta":
        frame.to_stata(path, write_index=False, value_labels=labels)
    else:
        pyreadstat.write_sav(frame, path, variable_value_labels=labels)


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_value_labels_become_levels(kind, d, tmp_path):
    path, names = tmp_path / f"data.{kind}", {1: "low", 2: "mid", 3: "high"}
    save_labelled(d, path, {"w": names, "x": {8: "refused"}})
    levels = pd.Categorical(d.w.map(names | {4: "4"}), ["low", "mid", "high", "4"])
    assert_same_fit(fr.fit("y ~ w + g", path), fr.fit("y ~ w + g", d.assign(w=levels)))
    with pytest.warns(fr.FormularegWarning, match="read as numbers.*refused"):
        assert_same_fit(fr.fit("y ~ x", path), fr.fit("y ~ x", d))


def test_sas(d, tmp_path):
    pyreadstat.write_xport(d, path := tmp_path / "data.xpt")
    assert_same_fit(fr.fit("y ~ .", path), fr.fit("y ~ .", d))


def test_a_missing_extra_says_how_to_install_it(d, tmp_path, monkeypatch):
    for kind in ("dta", "sav"):
        save_labelled(d, tmp_path / f"data.{kind}", {})
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert fr.fit("y ~ x", tmp_path / "data.dta").nobs == 8
    with pytest.raises(fr.DataError, match=r"pip install \"formulareg\[spss\]\""):
        fr.fit("y ~ x", tmp_path / "data.sav")


@pytest.mark.parametrize("kind", ["xlsx", "dta", "sav", "sas7bdat", "feather", "parquet"])
def test_a_damaged_file(kind, write):
    with pytest.raises(fr.DataError, match="Cannot read"):
        fr.fit("y ~ x", write("y,x\n1,2\n", f"data.{kind}"))


def test_an_order_that_the_files_do_not_keep(d, tmp_path):
    frame = d.assign(g=pd.Categorical(d.g, ["c", "a", "b"], ordered=True))
    frame.to_parquet(tmp_path, partition_cols=["g"])
    with pytest.warns(fr.FormularegWarning, match="do not settle the order of g"):
        fr.fit("y ~ g", tmp_path)


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("C(v)", np.float32([0.1, 0.2] * 4)),
        ("C(v)", pd.period_range("2024-01", periods=2, freq="M").repeat(4)),
        ("v", pd.to_timedelta(range(8), unit="h")),
        ("v", pd.date_range("2024-01-01", periods=8, tz="Asia/Tokyo")),
        ("v", ["true", "false", None, "true"] * 2),
    ],
)
def test_a_model_scores_the_csv_file_of_its_frame(term, values, d, write):
    frame = d.assign(v=values)
    result = fr.fit(f"y ~ {term}", frame)
    assert_allclose(result.predict(write(frame.to_csv())), result.predict(frame))


def test_codes_that_share_a_stata_label_are_one_level(d, tmp_path):
    names = {1: "low", 2: "low", 3: "high", 4: "high"}
    save_labelled(d, path := tmp_path / "data.dta", {"w": names})
    levels = pd.Categorical(d.w.map(names), ["low", "high"])
    assert_same_fit(fr.fit("y ~ w", path), fr.fit("y ~ w", d.assign(w=levels)))
