import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score

import formulareg as fr


@pytest.mark.parametrize(
    "mean", ["x.mean()", "np.mean(x)", "mean(x)", "x.min()", "x.sum() / len(x)"]
)
def test_a_summary_of_a_column_is_remembered(d, mean):
    assert list(fr.fit(f"y ~ I(x - {mean})", d).predict(d.iloc[6:])) == approx(
        [14.690476, 16.916667]
    )


def demean(x):
    return x - x.mean()


def winsorise(x):
    return x.clip(upper=x.quantile(0.99))


def fill(x):
    return x.fillna(x.median())


@pytest.mark.parametrize(
    "term",
    [
        *[
            "pd.qcut(x, 2)",
            "x.rank()",
            "x.shift(1)",
            "x.cumsum()",
            "pd.cut(x, 3)",
        ],
        *[
            "demean(x)",
            "winsorise(x)",
            "I(x - x.groupby(g).transform('mean'))",
            "np.arange(len(x))",
        ],
        *["I(frame.x)", "fill(z.fillna(z))", "center(demean(x) ** 2)"],
    ],
)
def test_a_term_that_depends_on_other_rows_cannot_predict(term):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(500, 3)), columns=list("xyz")).assign(
        g=np.arange(500) % 2
    )
    frame.loc[7, "z"] = np.nan
    r = fr.fit(f"y ~ {term}", frame)
    for use in (r.predict, r.evaluate):
        with pytest.raises(fr.FormulaError, match="depends on other rows.*center"):
            use(frame.iloc[-2:])


@pytest.mark.parametrize(
    "term", ["I(x - x.mean())", "x.rank()", "bs(x, knots=np.quantile(x, [0.5]))"]
)
def test_frequencies_refuse_code_that_would_ignore_them(d, term):
    with pytest.raises(fr.FormulaError, match="freq_weights"):
        fr.fit(f"y ~ {term}", d, freq_weights="w")


def test_the_callers_variable_never_stands_in_for_a_column(d):
    x = np.ones(8)
    with pytest.raises(fr.DataError, match="'x'"):
        fr.fit("y ~ x", d).predict(d[["z"]].assign(other=x))


def test_constants_are_fixed_at_the_fit(d):
    env = {"power": 2, "shifts": np.array([1.0, 2.0])}
    r = fr.fit("y ~ I((x + shifts[0]) ** power)", d, env=env)
    env["power"], env["shifts"][0] = 3, 9
    assert_allclose(r.predict(d.assign(power=5)), r.fittedvalues)


def test_a_function_that_has_changed_is_noticed(d):
    state = {"power": 2}
    r = fr.fit("y ~ raised(x)", d, env={"raised": lambda x: x ** state["power"]})
    assert_allclose(r.predict(d), r.fittedvalues)
    state["power"] = 3
    with pytest.raises(fr.FormulaError, match="has changed"):
        r.predict(d)


def test_one_row_in_any_form(d):
    r = fr.fit("y ~ x + g + C(w == 1) + C(z % 2)", d)
    row = d.iloc[4]
    floats = d.iloc[[4]].astype({"z": float, "g": "category"})
    for new in (row, row.to_dict(), [row.to_dict()], floats, floats.to_dict("list")):
        assert r.predict(new).item() == approx(r.fittedvalues[4])


def test_a_named_series_is_a_column(d):
    assert_allclose(fr.fit("y ~ x", d).predict(d.x), fr.fit("y ~ x", d).fittedvalues)


def test_each_row_gets_one_prediction(d):
    r = fr.fit("y ~ poly(x, 2) + g + I(g == 'a'):z", d.loc[np.tile(d.index, 2)].assign(z=range(16)))
    new = pd.DataFrame({"x": [1, np.nan, 3], "g": ["a", "b", None], "z": 1}, index=list("ppq"))
    predicted = r.predict(new, "prediction")
    assert predicted.index.equals(new.index) and list(predicted) == ["fit", "lower", "upper"]
    assert predicted.isna().all(axis=1).tolist() == [False, True, True]
    assert r.predict(new.assign(g=np.nan)).isna().all() and r.predict(new.iloc[:0]).empty
    assert list(fr.fit("y ~ 1", d).predict(new)) == [9.125] * 3


@pytest.mark.filterwarnings("ignore:The prediction is NaN")
def test_an_unseen_level(d):
    r, new = fr.fit("y ~ g", d), {"g": ["b", "zebra"]}
    with pytest.raises(fr.DataError, match="'zebra'"):
        r.predict(new)
    assert list(r.predict(new, unseen="nan")) == approx([11, np.nan], nan_ok=True)


def test_a_spline_beyond_its_knots(d):
    with pytest.warns(fr.FormularegWarning, match="outside its boundary knots"):
        assert fr.fit("y ~ bs(x, df=4)", d).predict({"x": 9}).item() == approx(30.226068)


def test_evaluate_equals_scikit_learn(penguins):
    train, test = penguins.iloc[::2], penguins.iloc[1::2]
    r = fr.fit("log(body_mass_g) ~ sex + offset(log(bill_depth_mm))", train, weights="year")
    complete = test.dropna()
    pair = np.log(complete.body_mass_g), r.predict(complete)
    scores = [
        f(*pair, sample_weight=complete.year)
        for f in (mean_squared_error, mean_absolute_error, r2_score)
    ]
    assert list(r.evaluate(test)) == approx([len(complete), *scores, scores[0] ** 0.5])


def test_a_value_picked_from_a_column_is_learned():
    g = ["a"] * 5 + ["b"] * 3 + [None]
    frame = pd.DataFrame({"g": g, "x": np.arange(9.0) + 4, "y": [1, 2, 3, 2, 1, 9, 8, 9, 3]})
    r = fr.fit("y ~ g.fillna(g.mode()[0]) + I(x - x.iloc[0])", frame)
    assert r.predict(frame.iloc[5:]).tolist() == approx(r.fittedvalues.iloc[5:].tolist())
    with pytest.raises(fr.FormulaError, match="other rows"):
        fr.fit("y ~ g.fillna(g.mode()[0])", lambda: iter([frame[:5], frame[5:]]))


def test_a_filler_that_looks_across_rows_is_found_though_no_gap_was_seen(d):
    def typical(z):
        return z * 0 + z.mean()

    with pytest.raises(fr.FormulaError, match="other rows"):
        fr.fit("y ~ x.fillna(typical(z))", d).predict(d)


def test_ordered_categories_keep_their_order(tmp_path):
    levels = ["low", "mid", "high"]
    frame = pd.DataFrame({"s": pd.Categorical(levels * 2, levels, True), "y": [0, 9, 9, 2, 11, 11]})
    fr.fit("y ~ I(s >= 'mid')", frame).save(tmp_path / "model.json")
    r = fr.load(tmp_path / "model.json")
    for new in (levels, pd.Categorical(levels), pd.Categorical(levels, levels[::-1], True)):
        assert r.predict({"s": new}).tolist() == approx([1, 10, 10])
    with pytest.raises(fr.DataError, match="'top', with no place in the order"):
        r.predict({"s": ["top"]})
    alphabetical = fr.fit("y ~ I(s >= 'mid')", frame.astype({"s": str}))
    assert alphabetical.predict(frame).tolist() == approx(alphabetical.fittedvalues.tolist())
    arrow = pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype)
    assert fr.fit("y ~ s", arrow).params.index.tolist() == ["Intercept", "s[T.mid]", "s[T.high]"]


def test_times_are_read_on_the_clock_of_the_fit(tmp_path):
    times = pd.to_datetime(
        [f"2024-01-0{hour % 7 + 1} {hour}:00+09:00" for hour in (10, 12, 23, 15)]
    )
    frame = pd.DataFrame({"t": times, "y": times.hour})
    frame.to_csv(tmp_path / "t.csv", index=False)
    for data in (frame, tmp_path / "t.csv"):
        r = fr.fit("y ~ t.dt.hour", data)
        assert r.params.tolist() == approx([0, 1])
        for new in (times.tz_convert("UTC"), times.tz_localize(None), times.astype(str)):
            assert r.predict({"t": new}).tolist() == approx(times.hour.tolist())
    with pytest.raises(fr.DataError, match="holds dates with a time zone"):
        fr.fit("y ~ t", frame.assign(t=times.tz_localize(None))).predict(frame)


@pytest.mark.parametrize(
    ("term", "fitted", "new", "message"),
    [
        ("x.isin([2])", [1, 2, 3, 2], "2", "numbers stored as text"),
        ("x.isin(['2'])", list("a2b2"), 2, "held text .* holds numbers"),
        ("I(x == True)", [True, False] * 2, "True", "held truth values .* holds text"),
        ("x", pd.date_range("2024", periods=4), pd.Timedelta(days=3), "holds durations"),
    ],
)
def test_a_column_of_another_content_is_refused(term, fitted, new, message):
    r = fr.fit(f"y ~ {term}", pd.DataFrame({"x": fitted, "y": [0, 9, 1, 8]}))
    with pytest.raises(fr.DataError, match=message):
        r.predict(pd.DataFrame({"x": [new]}))
