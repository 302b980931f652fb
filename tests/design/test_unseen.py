from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import formulareg as fr
from formulareg.design import unseen
from tests.chunked import in_chunks


@pytest.fixture
def data():
    random, size = np.random.default_rng(0), 500
    frame = pd.DataFrame(random.normal(size=(size, 3)), columns=["x", "z", "y"])
    frame["g"] = random.choice(list("abc"), size, p=[0.2, 0.3, 0.5])
    frame["k"] = random.integers(0, 10, size)
    frame["w"], frame["f"] = random.uniform(0.5, 2, size), random.integers(1, 4, size)
    return frame.assign(y=frame.y + frame.x * (frame.g == "b") + np.sin(frame.k))


NEW = pd.DataFrame(
    {"x": [0.5, -1, 2, 0.1, 1], "z": 0.3, "g": ["?", "a", "!", "c", "?"], "k": [1, 99, 77, 2, 5]}
)


def spelled_out(row, data, freq=None):
    """The row at each combination of the levels that it lacks, and the share of each."""
    counts = data[freq] if freq else pd.Series(1, data.index)
    choices = [
        {row[name]: 1}
        if row[name] in set(data[name])
        else counts.groupby(data[name]).sum() / counts.sum()
        for name in ("g", "k")
    ]
    pairs = list(product(*(each.items() for each in choices)))
    rows = pd.DataFrame([{**row, "g": g, "k": k} for (g, _), (k, _) in pairs])
    return rows, np.array([a * b for (_, a), (_, b) in pairs])


def test_the_known_value(d):
    found = fr.fit("y ~ x + g", d).predict({"x": [4], "g": ["new"]}, unseen="average")
    assert found[0] == pytest.approx(8.013626, abs=1e-6)


@pytest.mark.parametrize("method", ["ols", "lad", "knn", "gd", "ridge", "lasso"])
@pytest.mark.parametrize(
    "terms", ["x * g + C(k) + offset(z)", "0 + C(g, Sum) * C(k) + poly(x, 2):g"]
)
def test_every_method_averages_its_predictions(data, method, terms):
    result = fr.fit(f"y ~ {terms}", data, method, weights="w", freq_weights="f")
    parts = (spelled_out(row, data, "f") for row in NEW.to_dict("records"))
    expected = [shares @ result.predict(rows) for rows, shares in parts]
    assert_allclose(result.predict(NEW, unseen="average"), expected, atol=1e-10)
    tested = result.evaluate(NEW.assign(y=1.0), unseen="average")
    assert (tested.nobs, tested.mse) == (5, pytest.approx(np.mean((1 - np.array(expected)) ** 2)))


@pytest.mark.parametrize(
    "terms", ["x * g + C(k)", "C(g, Helmert) * C(k) + x:C(k) + x:relevel(g, 'c')"]
)
def test_intervals(data, terms):
    result, peer = (
        fr.fit(f"y ~ {terms}", data),
        smf.ols(f"y ~ {terms}".replace("relevel(g, 'c')", "C(g, levels=list('cab'))"), data).fit(),
    )
    confidence, prediction = (
        result.predict(NEW, kind, unseen="average") for kind in ("confidence", "prediction")
    )
    for at, row in enumerate(NEW.to_dict("records")):
        rows, shares = spelled_out(row, data)
        design = fr.design_matrices(f"y ~ {terms}", pd.concat([data, rows.assign(y=0.0)]))[1]
        test = peer.t_test(shares @ design[len(data) :].to_numpy())
        (lower, upper), error = test.conf_int()[0], test.sd.item()
        assert_allclose(confidence.loc[at, ["lower", "upper"]], [lower, upper])
        between = shares @ (peer.predict(rows) - test.effect.item()) ** 2
        half = (upper - lower) / 2 / error * np.sqrt(error**2 + peer.scale + between)
        assert prediction.upper[at] - prediction.fit[at] == pytest.approx(half)


@pytest.mark.parametrize("errors", [{}, {"cov_type": "HC1"}, {"cluster": "block"}])
def test_intervals_beside_a_huge_factor(errors):
    random = np.random.default_rng(1)
    data = pd.DataFrame({"k": np.arange(1600) % 320, "g": random.choice(list("abc"), 1600)})
    data = data.assign(x=random.normal(size=1600), block=np.arange(1600) // 45)
    data["y"] = data.x + np.sin(data.k) + random.normal(size=1600)
    result, new = fr.fit("y ~ x + g + C(k)", data, **errors), NEW.assign(k=[1, -1, -2, 2, 5])
    found, covariance = result.predict(new, "confidence", unseen="average"), result.cov_params()
    errors = []
    for rows, shares in (spelled_out(row, data) for row in new.to_dict("records")):
        design = fr.design_matrices("y ~ x + g + C(k)", pd.concat([data, rows.assign(y=0.0)]))[1]
        mean = shares @ design[len(data) :].to_numpy()
        errors.append(np.sqrt(mean @ covariance @ mean))
    critical = (result.conf_int()[1].x - result.params.x) / result.bse.x
    assert_allclose(found.upper - found.fit, critical * np.array(errors), equal_nan=False)


def test_shares_are_saved_and_counted_from_chunks(data, tmp_path):
    model = fr.Model("y + z ~ x + g + C(k)", freq_weights="f")
    expected = model.fit(data).predict(NEW, "prediction", unseen="average")
    model.fit(in_chunks(data)).save(tmp_path / "m.json")
    fr.load(tmp_path / "m.json").save(tmp_path / "m.json")
    found = fr.load(tmp_path / "m.json").predict(in_chunks(NEW, 2), "prediction", unseen="average")
    assert_allclose(found, expected)


def test_an_older_file_has_no_shares():
    models = map(fr.load, sorted((Path(__file__).parents[1] / "saved").rglob("ols.json")))
    with pytest.raises(fr.DataError, match="Fit again"):
        next(models).predict(NEW, unseen="average")


def test_the_error_names_every_factor(data):
    with pytest.raises(
        fr.DataError, match=r"g has the level '\?', '!'.*C\(k\) has .*99.*'average'"
    ):
        fr.fit("y ~ g + C(k)", data).predict(NEW)


def test_rows_off_the_span_are_scored_without_the_aliased_columns(data):
    with pytest.warns(fr.FormularegWarning, match="Aliased"):
        result = fr.fit("y ~ x + z", data.assign(z=2 * data.x))
    with pytest.warns(fr.FormularegWarning, match="for 500 of these rows"):
        assert_allclose(result.evaluate(data), fr.fit("y ~ x", data).evaluate(data))


def test_the_limit_of_the_general_rule(data, monkeypatch):
    monkeypatch.setattr(unseen, "MOST_PREDICTIONS", 20)
    with pytest.raises(fr.DataError, match="takes 30 predictions"):
        fr.fit("y ~ x + g + C(k)", data, "knn").predict(NEW, unseen="average")


@pytest.mark.parametrize("formula", ["y ~ x + (1 | g)", "y ~ x + C(g)", "y ~ x | g", "y ~ x"])
def test_an_id_is_known_whether_it_comes_as_a_number_or_as_text(formula, tmp_path):
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame({"g": np.arange(60) % 6, "x": rng.normal(size=60)})
    numbers["y"] = 3 * numbers.g + rng.normal(size=60)
    text = numbers.assign(g=numbers.g.map("{:03}".format))
    (tmp_path / "new.csv").write_text("g,x\n5,0\nnew,0\n")
    by = None if "g" in formula else "g"
    new = {"g": [5, 99], "x": [0, 0]}
    expected = fr.fit(formula, numbers, by=by).predict(new, unseen="average").tolist()
    assert expected[0] > expected[1] + 5
    for training, rows in [(text, new), (numbers, tmp_path / "new.csv")]:
        found = fr.fit(formula, training, by=by).predict(rows, unseen="average")
        assert found.tolist() == pytest.approx(expected)


def test_a_number_that_two_levels_spell_is_neither():
    r = fr.fit("y ~ C(g)", {"g": ["1", "01", "1", "01"], "y": [1, 2, 3, 5]})
    with pytest.raises(fr.DataError, match="not among"):
        r.predict({"g": [1]})
