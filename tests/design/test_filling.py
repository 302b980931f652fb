import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulareg as fr
from formulareg.cli import main
from formulareg.sklearn import FormulaRegressor
from tests.chunked import assert_same_fit, in_chunks


@pytest.fixture
def data():
    random, size = np.random.default_rng(0), 300
    frame = pd.DataFrame({"x": random.gamma(3, size=size), "z": random.normal(size=size)})
    frame = frame.assign(g=random.choice(list("abc"), size), k=random.integers(1, 4, size))
    frame = frame.assign(h=random.choice(list("uv"), size), f=random.integers(0, 4, size))
    frame["y"] = np.log(frame.x) + frame.z + (frame.g == "b") + random.normal(size=size)
    frame["day"] = pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(
        frame.index % 50, "D"
    )
    frame["flag"] = pd.array(random.random(size) < 0.4, "boolean")
    for name in ("x", "g", "k", "y", "day", "flag"):
        frame[name] = frame[name].mask(random.random(size) < 0.15)
    frame.loc[:110, "x"] = np.nan
    return frame


def by_hand(data, training):
    median = training.dropna(subset="y").x.median()
    return data.assign(x=data.x.fillna(median), gap=data.x.isna() * 1.0, g=data.g.fillna("zz"))


@pytest.mark.parametrize("method", ["ols", "lad", "knn", "lasso"])
@pytest.mark.parametrize("terms", ["x + z + g", "log(x) * z + poly(x, 2) + g"])
def test_it_equals_filling_by_hand(data, method, terms):
    train, new = data[:250], data[250:]
    found = fr.fit(f"y ~ {terms}", train, method, missing="fill")
    expected = fr.fit(f"y ~ {terms} + gap", by_hand(train, train), method)
    assert (found.nobs, found.n_dropped) == (train.y.count(), train.y.isna().sum())
    assert_allclose(found.predict(new), expected.predict(by_hand(new, train)))
    assert_allclose(found.evaluate(new), expected.evaluate(by_hand(new, train)))


def test_a_name_that_needs_backticks(data):
    found = fr.fit("y ~ `a b`", data.rename(columns={"x": "a b"}), missing="fill")
    assert_allclose(found.params, fr.fit("y ~ x", data, missing="fill").params)


def test_names_notes_and_slopes(data):
    result = fr.fit("y ~ x + z + g", data, missing="fill")
    assert result.params.index.tolist() == [
        "Intercept",
        "g[T.b]",
        "g[T.c]",
        "g[T.(missing)]",
        "x",
        "z",
        "is.na(x)",
    ]
    assert "marked by 'is.na(x)'" in str(result)
    assert_allclose(
        result.slopes().estimate[["x", "g[T.(missing)]"]], result.params[["x", "g[T.(missing)]"]]
    )
    assert fr.validate(result, data).ok


@pytest.mark.parametrize(
    "terms", ["poly(x, 3) + g + day", "C(k) + flag + cut(x, 3)", "k + I(flag * z) + x + is.na(x)"]
)
def test_chunks_frequencies_and_files(data, terms, tmp_path):
    model = fr.Model(f"y ~ {terms}", missing="fill", freq_weights="f")
    whole = model.fit(data)
    assert whole.nobs == data.f[data.y.notna()].sum()
    assert_same_fit(model.fit(in_chunks(data)), whole)
    repeated = model.replace(freq_weights=None).fit(data.loc[data.index.repeat(data.f)])
    assert_allclose(repeated.params, whole.params)
    whole.save(tmp_path / "m.json")
    used = data[data.f > 0]
    assert_allclose(
        fr.load(tmp_path / "m.json").predict(used), whole.predict(used), equal_nan=False
    )


@pytest.mark.parametrize("method", ["ols", "knn"])
def test_gaps_where_training_had_none(data, method):
    result = fr.fit("y ~ z + h", data, method, missing="fill")
    found = result.predict({"z": [None, 1.0], "h": ["u", None]})
    same = {"z": [data.dropna(subset="y").z.median(), 1.0], "h": ["u", "new"]}
    assert_allclose(found, result.predict(same, unseen="average"), equal_nan=False)
    assert result.predict({"z": [None], "h": [None]}).notna().all()
    with pytest.raises(fr.DataError, match="'new'"):
        result.predict(same)


def test_a_filled_value_may_leave_the_span(data):
    with pytest.warns(fr.FormularegWarning, match="Aliased"):
        result = fr.fit("y ~ z + twice", data.assign(twice=2 * data.z), missing="fill")
    with pytest.warns(fr.FormularegWarning, match="without its aliased columns"):
        found = result.predict({"z": [1.0, 1.0], "twice": [None, 5.0]}, "confidence")
    assert_allclose(found[:1], fr.fit("y ~ z", data).predict({"z": [1.0]}, "confidence"))
    assert found.loc[1].isna().all()


def test_the_command_line(data, tmp_path, capsys):
    train, test, model = (str(tmp_path / name) for name in ("train.csv", "test.csv", "m.json"))
    new = data[:9].assign(g="new")
    data.to_csv(train, index=False)
    new.to_csv(test, index=False)
    expected = fr.fit("y ~ x + g", data, missing="fill")
    assert main(["fit", "y ~ x + g", train, "--missing", "fill", "--save", model]) == 0
    capsys.readouterr()
    assert main(["predict", model, test, "--unseen", "average"]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out)).fit
    assert_allclose(found, expected.predict(new, unseen="average"))
    options = "--missing fill --unseen average --format json".split()
    assert main(["compare", "y ~ x + g", train, "--test", test, *options]) == 0
    assert f"{expected.evaluate(new, unseen='average').mse:.12f}"[:8] in capsys.readouterr().out


def test_weights_offsets_and_clusters_are_not_filled(data):
    for formula, role in (
        ("y ~ k + offset(k)", {}),
        ("y ~ k", {"weights": "k"}),
        ("y ~ k", {"cluster": "k"}),
    ):
        assert_allclose(
            fr.fit(formula, data, missing="fill", **role).params,
            fr.fit(formula, data, **role).params,
        )


def test_a_column_without_a_value_is_aliased(data):
    with pytest.warns(fr.FormularegWarning, match="Aliased"):
        result = fr.fit("y ~ z + log(x)", data[:100], missing="fill")
    assert result.params.z == pytest.approx(fr.fit("y ~ z", data[:100]).params.z)


def test_the_scikit_learn_adapter(data):
    estimator = FormulaRegressor("y ~ x + g", missing="fill").fit(data)
    expected = fr.fit("y ~ x + g", data, missing="fill").predict(data)
    assert_allclose(estimator.predict(data), expected, equal_nan=False)
