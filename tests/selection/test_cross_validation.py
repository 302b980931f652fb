import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, cross_val_score

import formulareg as fr
from formulareg.numerics import folds
from formulareg.selection import cross_validate, held_out, merged
from tests.refitting import refits


def loop(model, data, count):
    splitter = LeaveOneOut() if count == "loo" else KFold(count, shuffle=True, random_state=0)
    return refits(model.fit, data, splitter.split(data))


def check(model, data, count, rtol=1e-9):
    expected, found = loop(model, data, count), cross_validate(model, data, count)
    assert found.nobs == len(data) == expected.count()
    pd.testing.assert_series_equal(found.predictions, expected, rtol=rtol, atol=1e-12)
    weights = None if model.weights is None else data[model.weights]
    mse = np.average((data.y - expected) ** 2, weights=weights)
    assert found.mse == pytest.approx(mse, rel=1e3 * rtol)
    return found


@pytest.mark.parametrize("count", [7, "loo"])
@pytest.mark.parametrize(
    "terms",
    [
        "a * g + b",
        "1",
        "0 + a + g",
        "a + offset(b)",
        "a + I(2 * a) + b",
        "year + I(year**2) + I(year**3)",
        "poly(a, 3) * g + scale(b)",
        "poly(a, 2):g",
        "0 + center(a)",
        "I(center(a)**2)",
        "bs(a, df=5) + C(h, Sum)",
        "I(a > a.mean())",
        "a + C(year, Sum)",
        "0 + C(year) + b:g",
        "C(year) + I(year > 2010) + a",
        "C(year) * g",
        "C(year) + g:h",
        "a:C(year)",
    ],
)
def test_least_squares_equals_refitting(table, terms, count):
    check(fr.Model(f"y ~ {terms}", weights="w" if count == 7 else None), table[:32], count)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "lad"},
        {"method": "quantile", "q": 0.8},
        {"method": "knn", "k": "cv"},
        {"method": "gd"},
        {"method": "ridge"},
        {"method": "lasso", "weights": "w"},
        {"method": "elastic_net", "penalty": 0.1},
    ],
)
def test_every_method_equals_refitting(table, options):
    table.loc[table.index[3], "g"] = "rare"
    check(fr.Model("y ~ scale(a) + b + g + offset(d)", **options), table, 4)


def test_mse_and_its_error_match_scikit_learn(table):
    table, splitter = table[:80], KFold(10, shuffle=True, random_state=3)
    scores = -cross_val_score(
        LinearRegression(), table[["a"]], table.y, cv=splitter, scoring="neg_mean_squared_error"
    )
    found = cross_validate(fr.fit("y ~ a", table), table, seed=3)
    assert_allclose([found.mse, found.mse_se], [scores.mean(), scores.std(ddof=1) / 10**0.5])
    assert "80 rows in 10 folds" in repr(found)
    assert f"MSE {scores.mean():.3f}" in repr(found)


@pytest.mark.parametrize("count", [5, "loo"])
def test_hard_designs(table, count):
    table = table[:40]
    lone = np.arange(40) == 3
    check(fr.Model("y ~ a + b"), table.assign(b=lone * 2.5), count)
    check(fr.Model("y ~ a + b"), table.assign(b=7.0 + lone), count)
    check(fr.Model("y ~ a + b"), table.assign(b=np.where(lone, 1e10, table.b)), count)
    check(fr.Model("y ~ a + b"), table.assign(y=np.where(lone, 1e3, table.y)), count)
    check(fr.Model("y ~ g"), table.assign(g=np.where(lone, "first", table.g)), count)
    check(fr.Model("y ~ a:g"), table.assign(g=np.where(lone, "z", "p"), a=table.a * ~lone), count)
    check(fr.Model("y ~ a + b"), table.assign(y=1e7 * table.a + table.y), count, rtol=1e-12)


@pytest.mark.parametrize("terms", ["a + C(id)", "a + I(2 * a) + C(id) + of_id", "0 + C(id) + g"])
def test_a_huge_factor_with_absent_levels(terms):
    random = np.random.default_rng(1)
    data = pd.DataFrame({"id": random.integers(1, 500, 1500), "a": random.normal(size=1500)})
    data.loc[7, "id"] = 0
    data = data.assign(y=50 + data.a + np.sin(data.id), of_id=data.id % 7, g=data.a > 0)
    assert check(fr.Model(f"y ~ {terms}"), data, 3).n_unseen > 20


def test_folds_whose_cross_products_are_not_kept(table, monkeypatch):
    monkeypatch.setattr(merged, "KEPT_CELLS", 0)
    check(fr.Model("y ~ a + C(year) + h"), table, 30)


@pytest.mark.parametrize("most_cells", [merged.MOST_CELLS, 0])
def test_many_blocks_of_a_raw_cubic(monkeypatch, most_cells):
    monkeypatch.setattr(merged, "MOST_CELLS", most_cells)
    random = np.random.default_rng(2)
    data = pd.DataFrame({"t": random.uniform(2001, 2020, 60_000)})
    data["y"] = 2000 + (data.t - 2010) ** 3 + random.normal(size=len(data))
    check(fr.Model("y ~ t + I(t**2) + I(t**3)"), data, 3, rtol=1e-12)


@pytest.mark.parametrize("count", [5, "loo"])
@pytest.mark.parametrize(
    "model", [fr.Model("y ~ a + C(year)"), fr.Model("y ~ bs(a, df=4)"), fr.Model("y ~ a", "knn")]
)
def test_frequencies_equal_repeated_rows(table, model, count):
    table, model = table[:24], model.replace(weights="w")
    table.loc[table.index[0], "f"] = 0
    found = cross_validate(model.replace(freq_weights=table.f.to_numpy()), table, count)
    repeated = cross_validate(model, table.loc[table.index.repeat(table.f)], count)
    for name in ("mse", "mse_se", "mae", "nobs", "n_folds", "n_unseen"):
        assert getattr(found, name) == pytest.approx(getattr(repeated, name), rel=1e-9), name
    assert_allclose(found.predictions, repeated.predictions.groupby(level=0, sort=False).mean())


def test_vast_frequencies_leave_every_fold_the_same_fit(table):
    table["f"] *= folds.MOST_SHUFFLED_COPIES
    fit = fr.fit("y ~ a", table, freq_weights="f")
    found = cross_validate(fit, table)
    assert (found.nobs, found.mse) == (fit.nobs, pytest.approx(fit.mse, rel=1e-6))


def test_folds_are_of_the_usable_rows(table):
    table.loc[table.index[:5], "a"] = np.nan
    table.loc[table.index[5:8], "w"] = 0
    found = cross_validate("y ~ a", table, weights=table.w.sort_index())
    pd.testing.assert_series_equal(
        found.predictions, loop(fr.Model("y ~ a", weights="w"), table[8:], 10)
    )
    assert (found.nobs, found.n_dropped) == (75, 5)


def test_a_term_whose_missing_rows_depend_on_the_training_part(table):
    model = fr.Model("y ~ I(a.where(a > a.min()))")
    with pytest.warns(fr.FormularegWarning, match="No prediction"):
        found = cross_validate(model, table, 5)
    pd.testing.assert_series_equal(found.predictions, loop(model, table.drop(table.a.idxmin()), 5))


@pytest.mark.parametrize("count", [5, "loo"])
@pytest.mark.parametrize("terms", ["a + b + g", "a * b + g", "bs(a, df=4) + log(w)"])
def test_gaps_are_filled_from_each_training_part(table, terms, count):
    table = table[:30].copy()
    table.loc[table.index[::4], "a"] = table.loc[table.index[5], ["b", "g", "w"]] = np.nan
    check(fr.Model(f"y ~ {terms}", missing="fill"), table, count)


def test_a_value_beyond_the_bins_of_the_training_part(table):
    found, top = cross_validate("y ~ cut(a, 3)", table, "loo"), table.a.idxmax()
    assert (found.nobs, found.n_unseen) == (83, 2)
    assert found.predictions[top] == pytest.approx(table.y.drop(top).mean())


def test_rare_levels_are_scored_and_counted(table):
    table.loc[table.index[:3], "g"] = ["r1", "r2", "r3"]
    table.loc[table.index[:3], "y"] += 30
    found = check(fr.Model("y ~ a + g"), table, 10)
    assert found.mse > 3 * 25**2 / 83
    assert "83 rows in 10 folds, 3 with an unseen level" in repr(found)


def test_no_fold_is_lost():
    data = pd.read_parquet(Path(__file__).parents[1] / "faults" / "lost_fold.parquet")
    model, folds = fr.Model("y ~ C(id) + g*h"), data.fold.to_numpy()
    expected = refits(model.fit, data, ((folds != k, folds == k) for k in np.unique(folds)))
    assert expected.notna().all()
    assert_allclose(cross_validate(model, data, "fold").predictions, expected, atol=1e-9)


def test_clusters_are_held_out_whole(table):
    by_year = cross_validate("y ~ a", table, 5, groups="year")
    assert cross_validate("y ~ a", table, 5, cluster="year").mse == by_year.mse
    assert cross_validate("y ~ a", table, 5, "year", cluster="g").mse == by_year.mse
    cells = table.assign(cell=table.year.astype(str) + table.g)
    assert cross_validate("y ~ a", cells, 5, cluster=["cell", "year"]).mse == by_year.mse
    by_label = cross_validate("y ~ a", table, "h")
    assert cross_validate("y ~ a", table, "h", cluster="g").mse == by_label.mse
    few = cross_validate("y ~ a", table, cluster="h")
    assert (few.n_folds, few.mse) == (4, by_label.mse)


def test_many_levels_held_out_whole_need_no_refit_and_little_memory(monkeypatch):
    monkeypatch.setattr(held_out, "MAX_REFITS", 0)
    random = np.random.default_rng(3)
    data = pd.DataFrame({"id": np.arange(40_000) // 2, "a": random.normal(size=40_000)})
    data["y"] = data.a + np.sin(data.id) + random.normal(size=len(data))
    tracemalloc.start()
    found = cross_validate("y ~ a + C(id)", data, cluster="id")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.n_unseen == len(data) and peak < 60e6
    assert found.mse == pytest.approx(1.5, rel=0.03)
    assert (
        cross_validate("y ~ a + C(id)", data[:30_001].drop(range(0, 20_000, 2)), "loo").n_unseen
        == 10_001
    )


def test_groups_and_labels(table):
    labels = np.empty(len(table), int)
    for fold, (_, test) in enumerate(
        GroupKFold(4, shuffle=True, random_state=2).split(table, groups=table.year)
    ):
        labels[test] = fold
    parts = [fr.fit("y ~ a", table[labels != k]).predict(table[labels == k]) for k in range(4)]
    for found in (
        cross_validate("y ~ a", table, 4, groups="year", seed=2),
        cross_validate("y ~ a", table, labels),
        cross_validate("y ~ a", table.assign(fold=labels.astype(str)), "fold"),
        cross_validate("y ~ a", table, "loo", groups=pd.Series(labels, table.index).sort_index()),
    ):
        pd.testing.assert_series_equal(found.predictions, pd.concat(parts).loc[table.index])


@pytest.mark.parametrize("count", [5, "loo"])
def test_several_outputs(table, count):
    found = cross_validate("y + y2 ~ a + g", table, count)
    for name in ("y", "y2"):
        alone = cross_validate(f"{name} ~ a + g", table, count)
        assert_allclose(found.predictions[name], alone.predictions)
        assert_allclose([found.mse[name], found.mse_se[name]], [alone.mse, alone.mse_se])
    assert "y2: MSE" in repr(found)


def test_the_callers_names_are_seen(table):
    power, extra = 3, table.b.to_numpy()  # noqa: F841
    found = cross_validate("y ~ I(a**power) + extra", table)
    assert found.mse == pytest.approx(cross_validate("y ~ I(a**3) + b", table).mse)


def test_a_warning_is_not_repeated_for_each_fold(table):
    with pytest.warns(fr.FormularegWarning) as caught:
        cross_validate("y ~ a * b + c", table, method="gd", epochs=1)
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y ~ a", {"folds": 1}, "at least 2"),
        ("y ~ a", {"folds": 2.5}, "whole number"),
        ("y ~ a", {"folds": 84}, "the data have 83"),
        ("y ~ a", {"cluster": ["g", "h"]}, "cannot keep both whole"),
        ("y ~ a", {"folds": "yeer"}, "Did you mean 'year'"),
        ("y ~ a", {"folds": [1, 2]}, "one value for each row"),
        ("y ~ a", {"folds": np.ones(83)}, "same value"),
        ("y ~ a", {"folds": "g", "groups": "h"}, "Leave groups= out"),
        ("y ~ a", {"groups": [None, *range(82)]}, "missing in groups="),
        ("y ~ a", {"seed": -1}, "seed"),
        ("y ~ a.rank()", {}, "depends on other rows"),
        ("y ~ a", {"method": "knn", "k": 80}, "With fold 1 of 10 held out"),
        (3, {}, "A model is a formula"),
    ],
)
def test_bad_input(table, formula, arguments, message):
    with pytest.raises(fr.FormularegError, match=message):
        cross_validate(formula, table, **arguments)


def test_a_misspelt_keyword(table):
    with pytest.raises(TypeError, match="Did you mean 'folds'"):
        cross_validate("y ~ a", table, fold=3)


def test_only_refits_count_towards_their_limit(table, monkeypatch):
    monkeypatch.setattr(held_out, "MAX_REFITS", 50)
    assert cross_validate("y ~ poly(a, 2)", table, "loo").mse == pytest.approx(
        fr.fit("y ~ poly(a, 2)", table).loo_mse
    )
    with pytest.raises(fr.DataError, match="the limit is 50"):
        cross_validate("y ~ bs(a, df=5)", table, "loo")
