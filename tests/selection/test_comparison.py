import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import sem

import formulareg as fr
from formulareg.selection import compare, cross_validate, split


def test_the_advertising_table(advertising, reference):
    expected = json.loads((reference / "advertising_table.json").read_text())
    train, test = split(advertising, 0.2, seed=0)
    assert test.index.tolist() == expected["test_rows"]
    found = compare([row["formula"] for row in expected["table"]], train, test=test)
    found["r2_train_pct"] = 100 * found.rsquared_train
    figures = [
        (found.loc[row["formula"], name], value)
        for row in expected["table"]
        for name, value in row["computed"].items()
    ]
    assert len(figures) == 18
    assert_allclose(*zip(*figures, strict=True), rtol=1e-12)


@pytest.mark.parametrize("weights", [{}, {"weights": "w", "freq_weights": "f"}])
def test_all_models_use_the_rows_that_are_complete_for_all(table, weights):
    table.loc[table.index[::9], "b"] = np.nan
    table.loc[table.index[::13], "g"] = None
    train, test = split(table, 0.3)
    models = [
        fr.Model("y ~ a + b", **weights),
        fr.Model("y ~ a + g + offset(c)", "lad", **weights),
        fr.Model("y ~ a + c", "knn", **weights),
    ]
    with pytest.warns(fr.FormularegWarning, match="because of gaps in '[bg]'"):
        found = compare(models, train, test=test, cv=5, seed=4)
    assert set(found.nobs) == {train.dropna().f.sum() if weights else len(train.dropna())}
    assert set(found.nobs_test) == {test.dropna().f.sum() if weights else len(test.dropna())}
    assert (
        found.columns.tolist()
        == (
            "rsquared_train mse_train mse_test rsquared_test mse_cv mse_cv_se "
            "mse_test_diff_se mse_cv_diff_se nobs nobs_test"
        ).split()
    )
    for model, row in zip(models, found.to_numpy(), strict=True):
        fit = model.fit(train.dropna())
        tested, folded = fit.evaluate(test.dropna()), cross_validate(fit, train.dropna(), 5, seed=4)
        constant = model.replace(formula="y ~ 1", method="ols").fit(train.dropna())
        rsquared = 1 - fit.mse / constant.mse
        expected = [rsquared, fit.mse, tested.mse, tested.rsquared, folded.mse, folded.mse_se]
        assert_allclose(row[:6], expected, rtol=1e-9)


def test_paired_differences(table):
    train, test = table[:60], table[60:]
    formulas, labels = ["y ~ b", "y ~ a * c + g"], np.arange(60) % 6
    found = compare(formulas, train, test=test, cv=labels)
    worse, best = ((test.y - fr.fit(f, train).predict(test)) ** 2 for f in formulas)
    assert_allclose(found.mse_test_diff_se, [sem(worse - best), 0])
    worse, best = ((train.y - cross_validate(f, train, labels).predictions) ** 2 for f in formulas)
    assert_allclose(found.mse_cv_diff_se, [sem((worse - best).groupby(labels).mean()), 0])


def test_frequencies_equal_repeated_rows(table):
    parts, formulas = split(table), ["y ~ a", "y ~ a + g"]
    found = compare(
        [fr.Model(f, freq_weights="f") for f in formulas], parts[0], test=parts[1], cv=5
    )
    train, test = (part.loc[part.index.repeat(part.f)] for part in parts)
    assert_allclose(found, compare(formulas, train, test=test, cv=5))


def test_unseen_levels_are_scored(table):
    table.loc[table.index[0], "g"] = "rare"
    formulas = ["y ~ a", "y ~ g", "y ~ a + g"]
    found = compare(formulas, table)
    assert_allclose(found.mse_cv, [cross_validate(each, table).mse for each in formulas])
    assert found.n_unseen_cv.tolist() == [0, 1, 1]
    with pytest.raises(fr.DataError, match="'rare'.*unseen='average'"):
        compare(["y ~ g"], table[1:], test=table[:9])
    row = compare(["y ~ g"], table[1:], test=table[:9], unseen="average").iloc[0]
    expected = fr.fit("y ~ g", table[1:]).evaluate(table[:9], unseen="average")
    assert_allclose(row[["mse_test", "nobs_test", "n_unseen_test"]], [expected.mse, 9, 1])


def test_cross_validation_is_the_default_without_test_rows(table, d):
    assert "mse_cv" not in compare(["y ~ a"], table, test=table)
    assert "mse_cv" not in compare(["y ~ a"], table, cv=False)
    assert compare(["y ~ x"], d).mse_cv.iloc[0] == pytest.approx(fr.fit("y ~ x", d).loo_mse)


def test_a_column_that_is_mostly_missing(table):
    table.loc[table.index[6:], "b"] = np.nan
    for choose in (
        lambda: compare(["y ~ a", "y ~ a + b"], table),
        lambda: fr.select("y ~ a + b", table),
    ):
        with pytest.raises(fr.DataError, match="Only 6 of the 83.*'b'.*missing='fill'"):
            choose()
    found = compare(["y ~ a", fr.Model("y ~ a + b", "knn")], table, missing="fill")
    expected = cross_validate("y ~ a + b", table, method="knn", missing="fill")
    assert (found.nobs.iloc[1], found.mse_cv.iloc[1]) == (83, pytest.approx(expected.mse))


def test_one_scheme_of_folds_serves_all(table):
    clustered = fr.Model("y ~ a", cluster="year")
    found = compare(["y ~ b", clustered, fr.Model("y ~ c", cluster=-table.year)], table)
    assert_allclose(found, compare(["y ~ b", "y ~ a", "y ~ c"], table, groups="year"))
    with pytest.raises(fr.DataError, match="different clusters"):
        compare([clustered, fr.Model("y ~ a", cluster="g")], table)


def test_lags_read_rows_that_are_not_shared(table):
    with pytest.warns(fr.FormularegWarning, match="Only 80 of the 82|no cross-validation"):
        found = compare(["y ~ a.shift(1)", "y ~ a.shift(3)"], table)
    expected = fr.fit("y ~ lag", table.assign(lag=table.a.shift(1))[3:])
    assert found.mse_train.iloc[0] == pytest.approx(expected.mse)


def test_rsquared_is_centred_for_all(table):
    found = compare(["y ~ 0 + a"], table, cv=False).iloc[0]
    assert found.index.tolist() == ["rsquared_train", "mse_train", "nobs"]
    assert found.rsquared_train == pytest.approx(1 - found.mse_train / table.y.var(ddof=0))


def test_labels(table):
    models = ["y ~ a", fr.fit("y ~ a", table), fr.Model("y ~ a", "knn", k=3)]
    assert compare(models, table).index.tolist() == ["y ~ a", "y ~ a #2", "y ~ a (knn, k=3)"]
    assert compare({9: "y ~ a", 1: "I(y) ~ b"}, table).index.tolist() == [9, 1]


def test_several_outputs(table):
    arguments = {"data": table[:60], "test": table[60:], "cv": 4}
    found = compare({"a": "y + y2 ~ a", "d": "y + y2 ~ d"}, **arguments)
    assert found.index.names == ["output", "model"]
    for name in ("y", "y2"):
        assert_allclose(found.loc[name], compare([f"{name} ~ a", f"{name} ~ d"], **arguments))


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (["y ~ a", "log(y) ~ a"], "different responses.*not on one scale"),
        (["y ~ a", "y + y2 ~ a"], "different responses"),
        (["y ~ a", fr.Model("y ~ a", weights="w")], "different weights"),
        (
            [fr.Model("y ~ a", weights="f"), fr.Model("y ~ a", freq_weights="f")],
            "different weights",
        ),
        ([], "no models"),
        (None, "list or dict"),
    ],
)
def test_models_that_cannot_be_compared(table, models, message):
    with pytest.raises(fr.DataError, match=message):
        compare(models, table)
