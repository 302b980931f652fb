"""Spaces around names and text never count, nor letter case where it tells no columns apart."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import formulareg as fr
from tests.chunked import assert_same_fit, in_chunks


@pytest.fixture
def padded(d):
    frame = d.assign(g=d.g.map({"a": "New", "b": "WD ", "c": " COD"}))
    return frame.rename(columns={"x": "BMI ", "w": " w"})


@pytest.mark.parametrize(
    ("term", "plain"),
    [
        ("BMI", "x"),
        ("`BMI `", "x"),
        ("Q('BMI ')", "x"),
        ("Q('bmi')", "x"),
        ("log(bmi)", "log(x)"),
        ("bmi.clip(lower=2)", "x.clip(2)"),
        ("I(g == 'WD ')", "I(g == 'b')"),
        ("I(g == level)", "I(g == 'b')"),
        ("I(g.str.upper() != 'WD ')", "I(g != 'b')"),
        ("I(g %in% c('WD ', ' COD'))", "I(g != 'a')"),
        ("G.isin(['WD '])", "I(g == 'b')"),
        ("g.map({'WD ': 2, 'New': 1, ' COD': 4})", "g.map({'b': 2, 'a': 1, 'c': 4})"),
        ("g.str.replace('N', ' N').str.len()", "I(2 + 2 * (g == 'a') + (g == 'c'))"),
        ("C(g, levels=['WD ', 'WD', '', 'New', ' COD'])", "relevel(g, 'b')"),
        ("C(g, Treatment(reference='WD '), ['New', 'WD ', ' COD'])", "relevel(g, 'b')"),
        ("relevel(g, ref='New ')", "C(g, levels=['a', 'c', 'b'])"),
    ],
)
def test_formulas(term, plain, padded, d):
    found = fr.fit(f"Y ~ {term}", padded, env={"level": "WD "}, weights="W ")
    assert_allclose(found.params, fr.fit(f"y ~ {plain}", d, weights="w").params)
    assert_allclose(found.predict(padded), found.fittedvalues)


def test_terms_have_their_columns_names(padded):
    result = fr.fit("Y ~ . - Z", padded, weights="W")
    assert list(result.params.index) == ["Intercept", "g[T.New]", "g[T.WD]", "BMI"]


def test_variables_and_functions_come_first(d):
    frame = d.assign(K=d.z, Log=d.w)
    assert fr.fit("y ~ I(k * log(x))", frame, env={"k": 2}).params.iloc[1] == approx(
        fr.fit("y ~ log(x)", d).params.iloc[1] / 2
    )
    with pytest.raises(fr.FormulaError, match="no column named 'ab'"):
        fr.fit("y ~ ab", d.assign(Ab=d.x, AB=d.z))


def test_arguments(padded, d):
    found = fr.fit("y ~ bmi * g", padded, weights="w ")
    expected = fr.fit("y ~ x * g", d, weights="w")
    assert_allclose(found.slopes("bmi", at={"G ": "WD "}), expected.slopes("x", at={"g": "b"}))
    assert_allclose(found.slopes("BMI ", by="G").iloc[[1, 2, 0]], expected.slopes("x", by="g"))
    assert found.plot_fit("bmi", by="G", at={"g": ["WD "]}).get_xlabel() == "BMI"
    upper = padded.rename(columns=str.upper)
    assert_allclose(found.predict(upper, "prediction"), expected.predict(d, "prediction"))
    assert_allclose(found.evaluate(upper), expected.evaluate(d))
    for data in (padded, in_chunks(padded, 3)):
        assert_same_fit(fr.fit("y ~ z", data, cluster="G "), fr.fit("y ~ z", d, cluster="g"))


def test_names_that_the_training_data_told_apart(d, tmp_path, write):
    result = fr.fit("y ~ x + z", d.assign(X=d.w))
    result.save(tmp_path / "model.json")
    for model in (result, fr.load(tmp_path / "model.json")):
        assert_allclose(model.predict(d.rename(columns={"z": "Z"})), result.fittedvalues)
        new = d.rename(columns={"x": "X"})
        for source in (new, write(new.to_csv()), in_chunks(new)):
            with pytest.raises(fr.DataError, match="lack the column 'x'"):
                model.predict(source)


def test_names_that_differ_only_in_spaces_are_one(d):
    with pytest.raises(fr.DataError, match="Several columns are named 'x'"):
        fr.fit("y ~ x", d.assign(**{"x ": d.z}))


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]", "category"])
def test_empty_text_is_missing(dtype, d):
    frame = d.assign(g=pd.Series(["", " ", "b\xa0", "b", "c", "c", None, "\tb"], dtype=dtype))
    before, result = frame.copy(), fr.fit("y ~ g", frame)
    assert result.n_dropped == 3 and result.params.tolist() == approx([11, -0.5])
    pd.testing.assert_frame_equal(frame, before)


def test_dates_name_levels(d):
    first, second = datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)
    frame, env = d.assign(t=[first, second] * 4), {"order": [second, first]}
    assert fr.fit("y ~ C(t, levels=order)", frame, env=env).params.iloc[1] == approx(-5.25)


@pytest.mark.parametrize(
    "term",
    [
        "I(p == 0.1)",
        "I(p <= k)",
        "I(p %in% c(0.1))",
        "p.between(0, 0.1)",
        "cut(p, seq(0, 0.2, 0.1))",
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "Float32"])
def test_a_float32_meets_the_constant_that_it_stands_for(term, dtype):
    frame = pd.DataFrame({"y": np.arange(4), "p": [0.1, 0.1, 0.2, 0.2]})
    fits = (fr.fit(f"y ~ {term}", each, env={"k": 0.1}) for each in (frame.astype(dtype), frame))
    assert_same_fit(*fits)
