import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulareg as fr
from formulareg.cli import main


@pytest.fixture
def parts():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=160), rng.choice(list("abc"), 160)
    y = np.exp(2 + 0.6 * x + (g == "a") + rng.normal(0, 0.4, 160))
    rows = pd.DataFrame(
        {"x": x, "z": rng.normal(size=160), "g": g, "y": y, "w": rng.integers(1, 4, 160)}
    )
    return rows[:120], rows[120:]


MODELS = [
    fr.Model("y ~ x + g"),
    fr.Model("log(y) ~ x + g"),
    fr.Model("sqrt(y) ~ x | g"),
    fr.Model("log1p(y) ~ x", by="g"),
    fr.Model("log(y) ~ x + g", "lad"),
    fr.Model("log10(y) ~ x + g", "knn"),
]


@pytest.mark.parametrize("weights", [None, "w"])
def test_y_beside_its_transforms(parts, weights):
    (train, test), folds = parts, np.arange(120) % 3
    models = [each.replace(weights=weights) for each in MODELS]
    table = fr.compare(models, train, test=test, cv=folds, scale="original")

    def mse(rows, predictions):
        return np.average((rows.y - predictions) ** 2, weights=weights and rows.w)

    for model, row in zip(models, table.itertuples(), strict=True):
        r = model.fit(train)
        held = pd.concat(
            model.fit(train[folds != k]).predict(train[folds == k], scale="original")
            for k in range(3)
        ).sort_index()
        assert row.mse_train == pytest.approx(mse(train, r.predict(train, scale="original")))
        assert row.mse_test == pytest.approx(mse(test, r.predict(test, scale="original")))
        assert row.mse_cv == pytest.approx(mse(train, held))
        assert row.rsquared_train == pytest.approx(
            1 - row.mse_train / mse(train, np.average(train.y, weights=weights and train.w))
        )
        assert_allclose(fr.cross_validate(model, train, folds, scale="original").predictions, held)


def test_a_search_is_made_on_its_own_scale(parts):
    best, folds = fr.select("log(y) ~ x + g", parts[0], by="cv").best, np.arange(120) % 3
    table = fr.compare([best, "log(y) ~ x + g"], parts[0], cv=folds, scale="original")
    assert table.mse_cv.iloc[0] == pytest.approx(table.mse_cv.iloc[1])


def test_refusals(parts):
    with pytest.raises(fr.DataError, match="pass scale='original'"):
        fr.compare(MODELS[:2], parts[0])
    with pytest.raises(fr.DataError, match="cannot undo"):
        fr.compare(["I(1 / y) ~ x"], parts[0], scale="original")
    with pytest.raises(fr.DataError, match="different responses"):
        fr.compare(["log(y) ~ x", "log(w) ~ x"], parts[0], scale="original")
    with pytest.raises(fr.DataError, match="scale"):
        fr.cross_validate("y ~ x", parts[0], scale="link")


def test_the_command_line(parts, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    parts[0].to_csv("a.csv", index=False)
    assert main(["compare", "y ~ x", "log(y) ~ x", "a.csv", "--scale", "original"]) == 0
    assert main(["fit", "log(y) ~ x", "a.csv", "--method", "lasso", "--save", "m.json"]) == 0
    capfd.readouterr()
    assert main("predict m.json a.csv --scale original --interval prediction".split()) == 0
    r = fr.fit("log(y) ~ x", parts[0], "lasso")
    expected = r.predict(parts[0], "prediction", scale="original")
    assert_allclose(pd.read_csv(io.StringIO(capfd.readouterr().out)), expected)
