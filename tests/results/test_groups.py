"""A fit by group is each group's own fit, whichever way it is computed."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from pytest import approx
from sklearn.model_selection import KFold

import formulareg as fr
from formulareg.errors import quietly
from formulareg.fitting import Model
from formulareg.results import group_fits
from tests.chunked import in_chunks


def table(rows=240, seed=0):
    random = np.random.default_rng(seed)
    d = pd.DataFrame(random.normal(size=(rows, 3)), columns=["x", "z", "noise"])
    d["g"] = random.choice(["north", "south", "east"], rows)
    d["f"], d["unit"] = random.choice(list("abc"), rows), random.integers(8, size=rows)
    d["w"], d["n"] = random.uniform(0.5, 2, rows), random.integers(1, 4, rows)
    d["y"] = d.x * d.g.map({"north": 1, "south": -2, "east": 0.5}) + d.unit / 4 + d.pop("noise")
    d["count"], d["t"] = random.poisson(np.exp(d.x / 2)), d.groupby("g").cumcount()
    d["iv"] = d.x + random.normal(size=rows) / 2
    d.loc[[3, 50], "x"] = d.loc[7, "g"] = np.nan
    return d.set_axis(np.arange(rows)[::-1] * 2)


DATA, NEW = table(), table(90, 1)
MODELS = {
    "plain": ("y ~ x + z + f", {}),
    "weighted": ("y ~ x * f + offset(z)", {"weights": "w", "freq_weights": "n"}),
    "no intercept": ("y ~ 0 + x + z", {}),
    "learned": ("scale(y) ~ poly(x, 2) + scale(z)", {}),
    "clustered": ("y ~ x", {"cluster": "unit"}),
    "quantile": ("y ~ x", {"method": "quantile", "q": 0.3}),
    "knn": ("y ~ x + z", {"method": "knn"}),
    "lasso": ("y ~ x + z + f", {"method": "lasso", "penalty": 0.05}),
    "poisson": ("count ~ x", {"family": "poisson"}),
    "absorbed": ("y ~ x | unit", {}),
    "instruments": ("y ~ z | x ~ iv", {}),
    "mixed": ("y ~ x + (1 | unit)", {}),
    "lags": ("y ~ lag(x)", {"time": "t", "cov_type": "HAC", "lags": 2}),
}


def assert_own_fits(r, formula, data, **settings):
    for key, rows in data.groupby("g"):
        with quietly():
            own = fr.fit(formula, rows, **settings)
        for name in ("params", "bse", "tvalues", "pvalues"):
            if hasattr(own, name):
                assert_allclose(getattr(r, name)[key][own.params.index], getattr(own, name), 1e-8)
        for name in ("nobs", "rsquared", "rsquared_adj", "mse", "rmse", "scale", "df_resid", "ssr"):
            if hasattr(own, name):
                assert getattr(r, name)[key] == approx(getattr(own, name), nan_ok=True), name
        if hasattr(own, "bse"):
            assert_frame_equal(r.tidy(0.1).loc[key], own.tidy(0.1), rtol=1e-8)
            assert_allclose(r.conf_int(0.1)[key].loc[own.params.index], own.conf_int(0.1), 1e-8)
        assert_series_equal(r.glance().loc[key], own.glance(), check_names=False)
        assert_allclose(r.fittedvalues[own.resid.index], own.fittedvalues, 1e-8, 1e-10)
        assert_allclose(r.resid[own.resid.index], own.resid, 1e-8, 1e-10)


@pytest.mark.parametrize(("formula", "settings"), MODELS.values(), ids=MODELS)
def test_each_group_has_its_own_fit(formula, settings, tmp_path):
    r = fr.fit(formula, DATA, by="g", **settings)
    assert list(r) == ["east", "north", "south"] and r.model == Model(formula, by="g", **settings)
    assert_own_fits(r, formula, DATA, **settings)
    assert r.predict().index.equals(DATA.index[DATA.index.isin(r.resid.index)])
    predicted, added, squares, weight = r.predict(NEW), r.augment(NEW), 0, 0
    for key, rows in NEW.groupby("g"):
        own = fr.fit(formula, DATA[DATA.g == key], **settings)
        assert_allclose(predicted[rows.index], own.predict(rows), 1e-8)
        assert_frame_equal(added.loc[rows.index], own.augment(rows))
        share = (rows.w * rows.n if "weights" in settings else rows.w * 0 + 1)[
            own.predict(rows).notna()
        ].sum()
        squares, weight = squares + own.evaluate(rows).mse * share, weight + share
    assert r.evaluate(NEW).mse == approx(squares / weight) and predicted[NEW.g.isna()].isna().all()
    r.save(tmp_path / "model.json")
    for twin in (fr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(r))):
        assert_allclose(twin.predict(NEW), predicted, 1e-10)
        assert str(twin) == str(r) and twin.model == r.model
    assert fr.validate(r, DATA).ok
    assert fr.cross_validate(r, DATA, 3).n_unpredicted == 0


def test_against_statsmodels():
    r = fr.fit("y ~ x + f", DATA, by="g", weights="w")
    for key, rows in DATA.dropna().groupby("g"):
        peer = smf.wls("y ~ x + f", rows, weights=rows.w).fit()
        assert_allclose(r.params[key], peer.params, 1e-12)
        assert_allclose(r.bse[key], peer.bse, 1e-12)


@pytest.fixture
def own_fits(monkeypatch):
    """The groups that have been fitted one by one."""
    numbers, outcome = [], group_fits._outcome
    monkeypatch.setattr(group_fits, "_outcome", lambda *a: numbers.append(a[3]) or outcome(*a))
    return numbers


def test_least_squares_is_one_pass_and_no_loop(own_fits):
    data, calls = DATA.assign(g=np.arange(len(DATA)) % 20), []
    chunks = in_chunks(data, 50)
    r = fr.fit("y ~ x + z", lambda: calls.append(1) or chunks(), by="g")
    few, _ = len(calls), (r.params, r.bse, r.tidy(), r.rsquared)
    assert not own_fits and len(calls) == few
    calls.clear()
    fr.fit("y ~ x + z + C(g)", lambda: calls.append(1) or chunks())
    assert few <= len(calls)
    assert r[7].nobs == (data.dropna().g == 7).sum() and own_fits == [7]


def test_awkward_groups_get_what_their_own_fit_gives(own_fits):
    d = table(700).dropna()
    d["g"] = np.resize(["aliased", "close", "exact", "far", "fine", "lacks", "tiny"], len(d))
    d.loc[d.g == "aliased", "z"] = 2 * d.x
    d.loc[d.g == "close", "z"] = d.x + d.z * 1e-7
    d.loc[d.g == "exact", "y"] = 1 + d.x
    d.loc[d.g == "far", "x"] += 1e9
    d = d[(d.g != "lacks") | (d.f != "a")].drop(d.index[d.g == "tiny"][2:])
    with pytest.warns(fr.FormularegWarning, match="In '(aliased|tiny)'"):
        r = fr.fit("y ~ x + z + f", d, by="g")
    assert own_fits == [0, 1, 2, 3, 5, 6]
    assert_own_fits(r, "y ~ x + z + f", d)
    assert "'lacks'" in next(note for note in r.notes if "another reference" in note)
    with pytest.raises(fr.DataError, match="level 'a'"):
        r.predict({"x": 0, "z": 0, "f": "a", "g": "lacks"})


@pytest.mark.parametrize("name", ["weighted", "learned", "poisson", "absorbed"])
@pytest.mark.parametrize("kind", ["chunks", "dask", "large groups"])
def test_streams(name, kind, monkeypatch):
    (formula, settings), data = MODELS[name], DATA.reset_index(drop=True)
    if kind == "large groups":
        monkeypatch.setattr(group_fits, "MOST_HELD_CELLS", 10)
    stream = dd.from_pandas(data, 2) if kind == "dask" else in_chunks(data, 130)
    r, expected = (fr.fit(formula, each, by="g", **settings) for each in (stream, data))
    assert_frame_equal(r.tidy(), expected.tidy(), rtol=1e-7)
    assert_allclose(r.resid, expected.resid, atol=1e-8)
    assert_allclose(r["north"].resid, expected["north"].resid, atol=1e-8)
    predicted = r.predict(stream)
    assert_allclose(predicted.compute() if kind == "dask" else predicted, r.predict(data))
    assert_allclose(r.evaluate(stream), expected.evaluate(data))


def test_a_group_that_cannot_be_fitted_is_nan_and_named(tmp_path):
    d = DATA.assign(x=DATA.x.where(DATA.g != "north"))
    with pytest.warns(fr.FormularegWarning, match="1 of 3 groups.*'north': No rows"):
        r = fr.fit("y ~ x", d, by="g")
    r.save(tmp_path / "model.json")
    for each in (r, fr.load(tmp_path / "model.json")):
        assert list(each.failed) == ["north"] and "'north'" in str(each)
        assert list(each.params.isna().all()) == list(each.aic.isna()) == [False, True, False]
        assert each.conf_int()["north"].isna().all(axis=None) and len(each.glance()) == 3
        assert each.predict(NEW)[NEW.g == "north"].isna().all()
        with pytest.raises(fr.DataError, match="'north' could not be fitted"):
            each["north"]
    with pytest.raises(fr.DataError, match="No group can be fitted"):
        fr.fit("y ~ x", DATA.assign(x=np.nan), by="g")


@pytest.mark.parametrize("formula", ["y ~ x + f", "y ~ scale(x) + f"])
@pytest.mark.filterwarnings("ignore:The prediction is NaN")
def test_unseen_groups(formula):
    r = fr.fit(formula, DATA, by="g")
    new = pd.DataFrame({"x": 1.0, "f": [*"aaa", "new"], "g": ["North", None, "east", "west"]})
    with pytest.raises(fr.DataError, match="'North', 'west'.*Did you mean 'north'"):
        r.predict(new)
    assert list(r.predict(new, unseen="nan").isna()) == [True, True, False, True]
    each = pd.DataFrame({key: r[key].predict(new, unseen="average") for key in r})
    expected = (each @ r.nobs / r.nobs.sum()).mask(new.g == "east", each.east)
    assert_allclose(r.predict(new, unseen="average"), expected)
    with pytest.raises(fr.DataError, match="no interval"):
        r.predict(new, "confidence", unseen="average")


def test_intervals_weights_and_other_errors():
    r = fr.fit("y ~ x", DATA, by="g", weights=DATA.w.to_numpy())
    own, rows = fr.fit("y ~ x", DATA[DATA.g == "east"], weights="w"), NEW.g == "east"
    found = r.predict(NEW, "prediction", weights=NEW.w.to_numpy())
    assert_frame_equal(found[rows], own.predict(NEW[rows], "prediction"))
    assert_allclose(r.predict(interval="confidence").fit, r.fittedvalues)
    clustered = r.with_cov(cluster="unit")
    assert_allclose(clustered.bse["east"], own.with_cov(cluster="unit").bse)
    assert clustered.model.by == "g" and clustered.cov_type == "cluster"


def test_several_columns_and_the_dot():
    d = DATA[["y", "x", "g", "f"]]
    r, own = fr.fit("y ~ .", pl.from_pandas(d), by=["g", "f"]), d[(d.g == "east") & (d.f == "b")]
    assert r.params.columns.names == ["g", "f"] and list(r.params.index) == ["Intercept", "x"]
    assert_allclose(r["east", "b"].params, r.params["east", "b"])
    assert_allclose(r.predict(d)[own.index], fr.fit("y ~ x", own).predict(own))
    assert r.tidy().index.names == ["g", "f", "term"] and len(str(r).splitlines()) < 20
    numbered = DATA[["y", "x", "n"]]
    assert fr.validate(fr.fit("y ~ .", numbered, by="n")[2], numbered[numbered.n == 2]).ok
    assert b"do not keep" not in pickle.dumps(fr.fit("y ~ x", d.assign(s="do not keep"), by="g"))


def test_groups_of_outputs_and_of_quantiles(tmp_path):
    north = DATA[DATA.g == "north"]
    for formula, settings in [
        ("y + z ~ x", {}),
        ("y ~ x", {"method": "quantile", "q": [0.2, 0.7]}),
    ]:
        r, own = fr.fit(formula, DATA, by="g", **settings), fr.fit(formula, north, **settings)
        r.save(tmp_path / "model.json")
        for each in (r, fr.load(tmp_path / "model.json")):
            assert_frame_equal(each.params["north"], own.params)
            assert_frame_equal(each.predict(north), own.predict(north))
            assert_allclose(each.evaluate(north), own.evaluate(north))
            assert_frame_equal(each.augment(north), own.augment(north))
        assert_allclose(r.resid.loc[own.resid.index], own.resid, atol=1e-12)
        assert "3 groups | 237 rows" in str(r) and fr.validate(r, DATA).ok


def test_missing_groups():
    assert "g (1)" in str(fr.fit("y ~ z", DATA, by="g"))
    with pytest.raises(fr.DataError, match="missing in: g"):
        fr.fit("y ~ z", DATA, by="g", missing="raise")
    with pytest.raises(fr.DataError, match="missing in: x"):
        fr.fit("y ~ x", DATA.dropna(subset="g"), by="g", missing="raise")
    d = DATA.assign(g=DATA.g.where(DATA.g != "east"))
    r = fr.fit("y ~ x", d, by="g", missing="fill")
    assert list(r) == ["north", "south", "(missing)"] and r.predict(d).notna().all()


def test_cross_validation_and_compare_refit_every_group():
    d, expected = DATA.dropna(), pd.Series(np.nan, DATA.dropna().index)
    for train, test in KFold(4, shuffle=True, random_state=0).split(d):
        for key, rows in d.iloc[test].groupby("g"):
            own = d.iloc[train][lambda part, key=key: part.g == key]
            expected[rows.index] = smf.ols("y ~ x", own).fit().predict(rows)
    found = fr.cross_validate("y ~ x", DATA, 4, by="g")
    assert_allclose(found.predictions, expected)
    both = fr.compare([Model("y ~ x", by="g"), "y ~ x * g"], DATA, test=NEW, cv=4)
    assert both.index[0] == "y ~ x by g"
    assert_allclose(both.iloc[0], both.iloc[1], atol=1e-12)
    assert fr.cross_validate("y ~ x", DATA, groups="g", by="g").n_unseen == len(d)


def test_families_are_compared_by_group():
    models = [
        Model("count ~ x", by="g", family="poisson"),
        Model("count ~ x * g", family="poisson"),
    ]
    both = fr.compare(models, DATA, test=NEW, cv=3)
    assert_allclose(both.iloc[0], both.iloc[1], atol=1e-7)


def test_reports_and_plots():
    import matplotlib.pyplot as plt

    r = fr.fit("y ~ x + f", DATA, by="g")
    assert fr.table(r).header == ["", "east", "north", "south"]
    for key, line in zip(r, r.plot_fit("x", at={"f": "b"}).lines, strict=True):
        assert_allclose(line.get_ydata(), r[key].predict({"x": line.get_xdata(), "f": "b"}))
    held = r.plot_fit("x")
    level = held.get_title().partition("f = ")[2][0]
    for key, line in zip(r, held.lines, strict=True):
        assert_allclose(line.get_ydata(), r[key].predict({"x": line.get_xdata(), "f": level}))
    assert_allclose(r.plot_coefficients().axes[-1].lines[0].get_ydata(), r.params.loc["x"])
    many = fr.fit("y ~ z", table(3000).assign(g=np.arange(3000) % 300), by="g")
    assert len(str(many).splitlines()) < 20 and len(many.plot_fit().lines) == 10
    with pytest.raises(fr.DataError, match="300 figures"):
        many.plot()
    plt.close("all")


def test_each_group_is_scored_under_its_own_dispersion():
    d = DATA.dropna().assign(count=lambda d: d["count"] * np.where(d.g == "east", 9, 4))
    r = fr.fit("count ~ x", d, by="g", family="negative_binomial")
    assert r.evaluate(d).deviance == approx(r.deviance.sum() / len(d))


@pytest.mark.parametrize("settings", [{}, {"method": "ridge", "penalty": 0.1}])
def test_the_original_scale_and_prediction_intervals(settings):
    r, rows = fr.fit("log(w) ~ x", DATA, by="g", **settings), NEW[NEW.g == "east"]
    own = fr.fit("log(w) ~ x", DATA[DATA.g == "east"], **settings)
    asked = {"interval": "prediction", "scale": "original"}
    assert_frame_equal(r.predict(rows, **asked), own.predict(rows, **asked))
    assert_allclose(r.evaluate(rows, scale="original"), own.evaluate(rows, scale="original"))


def test_clear_errors():
    for by in (DATA.g, [], ["g", "g"], 3):
        with pytest.raises(fr.DataError, match="by= takes a column's name"):
            fr.fit("y ~ x", DATA, by=by)
    with pytest.raises(fr.DataError, match="lack the column 'region'"):
        fr.fit("y ~ x", DATA, by="region")
    with pytest.raises(fr.DataError, match="does not group"):
        fr.select("y ~ x", DATA, by="g")
    with pytest.raises(fr.DataError, match="takes no groups"):
        fr.select(Model("y ~ x", by="g"), DATA)
    with pytest.raises(KeyError, match="Did you mean 'north'"):
        fr.fit("y ~ x", DATA, by="g")["nort"]


def test_a_group_that_cannot_answer_is_named(penguins):
    with pytest.warns(fr.FormularegWarning, match="only level"):
        r = fr.fit("body_mass_g ~ island + sex", penguins, by="species")
    with pytest.raises(fr.FormulaError, match="In 'Chinstrap': .* named 'island'"):
        r.test("island")


def test_each_groups_noise_follows_its_own_sampling_weights(penguins):
    data = penguins.assign(w=np.where(penguins.species == "Gentoo", 100.0, 1.0))
    formula, gentoo = "body_mass_g ~ flipper_length_mm", data[data.species == "Gentoo"]
    r = fr.fit(formula, data, by="species", sampling_weights="w")
    alone = fr.fit(formula, gentoo, sampling_weights="w")
    assert_allclose(r.predict(gentoo, "prediction"), alone.predict(gentoo, "prediction"))
