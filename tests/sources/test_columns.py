import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import formulareg as fr

SLOPE = approx(2.226190)


@pytest.mark.parametrize(
    "dtype, scale, term, expected",
    [
        ("int32", 10_000, "I(x**2)", lambda x: x**2),
        ("int64", 10_000, "np.power(x, 5)", lambda x: x**5),
        ("int32", 10_000, "x.pow(2)", lambda x: x**2),
        ("uint8", 1, "I(x - 5)", lambda x: x - 5),
        ("uint8", 30, "I(x * x > 1000)", lambda x: x * x > 1000),
        ("float32", 1001, "I(x**3)", lambda x: x**3),
        ("Int16", 1000, "I(x * x)", lambda x: x * x),
    ],
)
def test_arithmetic_is_in_float64(d, dtype, scale, term, expected):
    x = d.x * scale
    made = fr.design_matrices(f"y ~ {term}", d.assign(x=x.astype(dtype)))[1].iloc[:, 1]
    assert_allclose(made, expected(x.astype(float)), rtol=1e-15)


@pytest.mark.parametrize("term", ["I(a + b)", "np.add(a, b)"])
def test_booleans_add_up(d, term):
    data = d.assign(a=d.x > 2, b=d.z > 2)
    assert list(fr.design_matrices(f"y ~ {term}", data)[1][term]) == [1, 0, 2, 1, 2, 2, 1, 2]


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", object])
def test_large_ids_stay_distinct_whole_numbers(d, dtype):
    data = d.assign(id=(2**60 + d.x % 2).astype(dtype))
    assert list(fr.fit("y ~ C(id)", data).params.index) == ["Intercept", f"C(id)[T.{2**60 + 1}]"]
    assert fr.fit(f"y ~ I(id == {2**60 + 1})", data).params.iloc[1] == approx(-5.25)


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_columns(d, backend):
    plain = d.assign(z=d.z + 0.5, b=d.x % 3 == 0).loc[np.tile(d.index, 3)].reset_index(drop=True)
    data = plain.convert_dtypes(dtype_backend=backend)
    for row, name in enumerate("xzgb"):
        data.loc[row, name] = pd.NA
    formula = "y ~ x + log(z) + g + b + I(b + x > 5)"
    r = fr.fit(formula, data)
    assert r.n_dropped == 4
    pd.testing.assert_series_equal(r.params, fr.fit(formula, plain.iloc[4:]).params)


@pytest.mark.parametrize("convert", [int, float, Decimal, lambda v: Decimal(v) if v % 2 else v])
def test_numbers_in_an_object_column(d, convert):
    x = pd.Series([convert(value) for value in d.x], dtype=object)
    assert fr.fit("y ~ x", d.assign(x=x)).params["x"] == SLOPE


@pytest.mark.parametrize("odd", ["?", "1,5", "3 kg"])
@pytest.mark.parametrize(
    "formula", ["y ~ x", "y ~ log(x)", "y ~ I(x > 2)", "y ~ I(2 * x)", "x ~ y"]
)
@pytest.mark.parametrize("rest", [str, int])
def test_text_that_is_mostly_numbers(d, odd, formula, rest):
    data = d.assign(x=pd.Series([*map(rest, d.x[:7]), odd], dtype=object))
    with pytest.raises(fr.DataError) as raised:
        fr.fit(formula, data)
    assert repr(odd) in str(raised.value) and "C(x)" in str(raised.value)
    assert len(fr.fit("y ~ C(x)", data).params) == 8


@pytest.mark.parametrize("pattern", ["{},5", "{} kg", "${}", "{}%", "2020-01-{:02}", "{}"])
def test_measurements_as_text_never_become_dummies(pattern):
    with pytest.raises(fr.DataError, match=r"C\(x\)"):
        fr.fit("y ~ x", {"x": [pattern.format(n) for n in range(1, 29)], "y": np.arange(28)})


@pytest.mark.parametrize(
    "levels", [["1st", "2nd", "3rd"], ["18-24", "25-34", "65+"], ["Nan", "NA", "None"]]
)
def test_ordinary_levels_stay_levels(d, levels):
    r = fr.fit("y ~ g", d.assign(g=d.g.map(dict(zip("abc", levels, strict=True)))))
    assert len(r.params) == 3 and r.nobs == 8


def test_as_numeric_reads_text(d):
    assert fr.fit("y ~ as.numeric(x)", d.astype({"x": str})).params.iloc[1] == SLOPE


DAYS = pd.date_range("2021-01-01", periods=8)


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.as_unit("s"),
        DAYS.tz_localize("Asia/Tokyo"),
        DAYS.date,
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        [datetime.timedelta(days) for days in range(8)],
        pd.array(DAYS.date, dtype=pd.ArrowDtype(pa.date32())),
    ],
    ids=range(8),
)
def test_times_have_a_slope_per_day(d, times):
    data = d.assign(x=times)
    r = fr.fit("y ~ x", data)
    assert r.params["x"] == SLOPE and "per day" in " ".join(r.notes)
    assert r.predict(data.iloc[7:]).item() == approx(16.916667)
    with pytest.raises(fr.DataError, match="held (dates|durations).* holds numbers"):
        r.predict(d)


def test_times_in_terms(d):
    data = d.assign(x=DAYS, start=DAYS[0])
    assert fr.fit("y ~ I(x - start)", data).params.iloc[1] == SLOPE
    assert fr.fit("y ~ x.dt.day", data).params.iloc[1] == SLOPE
    assert fr.fit("y ~ poly(x, 2)", data).params.iloc[2] == approx(2.700309)
    assert fr.fit("y ~ x", data).predict({"x": "2021-01-08"}).item() == approx(16.916667)


def test_responses(d):
    assert list(fr.fit("I(y > 8) ~ x", d).params) == approx([-0.25, 1 / 6])
    assert list(fr.fit("y ~ x", d.assign(y=d.y > 8)).params) == approx([-0.25, 1 / 6])
    for formula in ("g ~ x", "C(y) ~ x"):
        with pytest.raises(fr.DataError):
            fr.fit(formula, d)


@pytest.fixture
def gap(d):
    return d.assign(x=d.x.mask(d.index == 2))


@pytest.mark.parametrize("term", ["I(x > 4)", "np.where(x > 4, 1, 0)", "x.gt(4)", "C(x > 4)"])
def test_a_missing_value_is_not_false(gap, term):
    r = fr.fit(f"y ~ {term}", gap)
    assert r.params.iloc[1] == approx(7.916667) and r.n_dropped == 1


@pytest.mark.parametrize(
    "term", ["center(x)", "bs(x, df=4)", "poly(x, 2)", "scale(x)", "cr(x, df=3):z"]
)
def test_transforms_drop_only_the_missing_row(gap, term):
    r = fr.fit(f"y ~ {term}", gap)
    assert_allclose(r.params, fr.fit(f"y ~ {term}", gap.dropna()).params)
    assert term != "center(x)" or list(r.params) == approx([9.857143, 2.148551])


def test_transforms_learn_from_rows_that_other_columns_drop(d):
    x = fr.design_matrices("y ~ center(x)", d.assign(y=d.y.mask(d.x == 8)))[1]
    assert x["center(x)"].iloc[0] == -3.5


@pytest.mark.parametrize(
    "terms, rows",
    [
        ("I(x.fillna(0))", 8),
        ("x.isna()", 8),
        ("is.na(x)", 8),
        ("np.nan_to_num(x)", 8),
        ("np.where(x.isna(), 0, x)", 8),
        ("x.isna() + x", 7),
        ("z.shift(1)", 7),
        ("I(z.shift(1) > 3)", 7),
    ],
)
@pytest.mark.filterwarnings("ignore:Aliased")
def test_terms_that_ask_about_missing_values(gap, terms, rows):
    assert fr.fit(f"y ~ {terms}", gap).nobs == rows


@pytest.mark.parametrize(
    "term",
    [
        "log(x - 1)",
        "log(x - 2)",
        "I((x - 2)**0.5)",
        "I(log(x - 2) > 0)",
        "bs(log(x - 1), df=3)",
        "I((x - 1) / (x - 1))",
    ],
)
def test_mathematics_that_fails_is_an_error(d, term):
    with pytest.raises(fr.DataError, match="rows? 'a'") as raised:
        fr.fit(f"y ~ {term}", d.set_axis(list("abcdefgh")))
    assert term[:6] in str(raised.value)


def test_mathematics_that_fails_only_where_it_is_not_used(d):
    assert fr.fit("y ~ np.where(x > 2, log(x - 2), 0)", d).nobs == 8
    assert fr.fit("y ~ log(x - 1)", d.assign(y=d.y.mask(d.x == 1))).nobs == 7


@pytest.mark.parametrize("formula", ["y ~ x", "x ~ y", "y ~ I(1 / x)"])
def test_infinity_in_a_column(d, formula):
    with pytest.raises(fr.DataError, match="row 3"):
        fr.fit(formula, d.assign(x=d.x.astype(float).mask(d.index == 3, np.inf)))


def test_duplicates_and_emptiness(d, gap):
    twins = d.set_axis([0, 0, 1, 1, 2, 2, 3, 3])
    r = fr.fit("y ~ I(x.fillna(0) + 0 * z)", twins, weights=twins.w)
    assert r.params.iloc[1] == approx(2.480707) and r.resid.index.equals(twins.index)
    doubled = pd.concat([d, d.z], axis=1)
    assert fr.fit("y ~ x", doubled).params["x"] == SLOPE
    with pytest.raises(fr.DataError, match="Several columns are named 'z'"):
        fr.fit("y ~ z", doubled)
    with pytest.raises(fr.DataError, match=r"No rows.*z \(8\)"):
        fr.fit("y ~ x + log(z) + g", d.assign(z=None))
    with pytest.raises(fr.DataError, match="no rows"):
        fr.fit("y ~ x + g", d.iloc[:0])
    with pytest.raises(fr.DataError, match=r"x \(1\)"):
        fr.fit("y ~ x", gap, missing="raise")


def test_only_the_columns_used_are_converted(d):
    frame = pl.from_pandas(d).with_columns(
        bomb=pl.col("g").cast(pl.Int64, strict=False), things=pl.Series([object()] * 8)
    )
    lazy = frame.lazy().with_columns(bomb=pl.col("g").cast(pl.Int64))
    assert fr.fit("y ~ x", frame).params["x"] == SLOPE == fr.fit("y ~ x", lazy).params["x"]


def test_the_order_of_categories(d):
    backwards = d.iloc[::-1]
    enum = pl.from_pandas(d).with_columns(pl.col("g").cast(pl.Enum(["c", "b", "a"])))
    assert list(fr.fit("y ~ g", enum).params.index[1:]) == ["g[T.b]", "g[T.a]"]
    for data in (
        pl.from_pandas(backwards).with_columns(pl.col("g").cast(pl.Categorical)),
        pa.table({"y": backwards.y, "g": pa.array(backwards.g.tolist()).dictionary_encode()}),
    ):
        assert list(fr.fit("y ~ g", data).params.index[1:]) == ["g[T.b]", "g[T.c]"]


@pytest.mark.parametrize("test", ["t > '2024-01-04'", "t %in% c('2024-01-05', '2024-01-06')"])
def test_dates_compare_with_text_in_any_backend(test, tmp_path):
    frame = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=6), "y": [1, 2, 1, 2, 7, 8]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    days = frame.assign(t=frame.t.dt.date)
    for data in (frame, days, pa.table(frame), pa.table(days), tmp_path / "t.csv"):
        assert fr.fit(f"y ~ I({test})", data).params.tolist() == approx([1.5, 6])
        assert fr.fit("y ~ I(t.dt.day > 4)", data).params.tolist() == approx([1.5, 6])


def test_a_missing_truth_value_drops_its_row():
    data = {"b": pd.array([True, False, None, True, False]), "y": [5, 1, 99, 7, 3]}
    r = fr.fit("y ~ np.where(b, 1, 0)", data)
    assert r.n_dropped == 1 and r.params.tolist() == approx([2, 4])


def test_numbers_are_not_looked_for_among_text(d):
    with pytest.raises(fr.FormulaError, match="nothing would match"):
        fr.fit("y ~ I(x %in% c('1', '2'))", d)


def test_a_column_that_names_the_rows_is_the_culprit(d):
    with pytest.warns(fr.FormularegWarning) as caught:
        fr.fit("y ~ .", d[["y", "x"]].assign(car=list("abcdefgh")))
    assert "'y ~ . - car'" in str(caught[0].message)


def test_levels_spelled_alike_are_pointed_out(d):
    assert not fr.fit("y ~ g", d.assign(g=["Aa", "aA"] * 4)).notes
    notes = fr.fit("y ~ g", d.assign(g=["North", "NORTH. ", "South", "South"] * 2)).notes
    assert "separate levels 'NORTH.', 'North'" in notes[0]
