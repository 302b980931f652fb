"""Generalised linear models with absorbed factors, beside their dummies."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import formulareg as fr
from tests.chunked import in_chunks
from tests.panels import panel, quiet_fit, with_dummies

FAMILIES = [
    ("yes", {"family": "binomial"}),
    ("yes", {"family": "binomial", "link": "probit"}),
    ("yes", {"family": "quasibinomial", "link": "cloglog"}),
    ("count", {"family": "poisson"}),
    ("count", {"family": "quasipoisson"}),
    ("count", {"family": "negative_binomial"}),
    ("count", {"family": "tweedie"}),
    ("size", {"family": "gamma"}),
    ("size", {"family": "gamma", "link": "inverse"}),
    ("size", {"family": "gaussian", "link": "log"}),
    ("size", {"family": "gaussian"}),
]
ERRORS = [{}, {"cluster": "a"}, {"cov_type": "HC1", "freq_weights": "f"}, {"cov_type": "HC3"}]


def outcomes(rows=300, seed=0, units=40):
    data, rng = panel(rows, seed, units), np.random.default_rng(seed)
    eta = 0.5 * data["x"] - 0.3 * data["v"] + np.sin(data["a"]) + 0.1 * data["b"] - 0.7
    return data.assign(
        yes=1 * (rng.logistic(size=rows) < eta),
        count=rng.poisson(np.exp(eta) * rng.gamma(1, size=rows)),
        size=rng.gamma(8, np.exp(eta / 3) / 8),
    )


def assert_same(r, dummies, data):
    names = r.params.index
    np.testing.assert_allclose(r.params, dummies.params[names], rtol=1e-7)
    np.testing.assert_allclose(r.bse, dummies.bse[names], rtol=1e-6)
    figures = r.glance().drop(["fvalue", "f_pvalue", "rsquared_within"], errors="ignore")
    pd.testing.assert_series_equal(figures, dummies.glance()[figures.index], rtol=1e-7)
    np.testing.assert_allclose(r.predict(data), dummies.predict(data), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("seed", range(44))
def test_every_family_equals_its_dummies(seed):
    (response, family), errors = FAMILIES[seed % 11], ERRORS[seed % 4]
    data, factors = outcomes(seed=seed), ["a", "a + b", "b + a + c", "a + g:b"][seed // 11]
    terms = f"{response} ~ x + v + offset(p / 50)"
    r = quiet_fit(f"{terms} | {factors}", data, **family, **errors)
    assert_same(r, with_dummies(terms, factors, data, **family, **errors), data)


def test_a_poisson_fit_predicts_the_groups_means():
    data = outcomes().assign(count=lambda d: d["count"] * (d["a"] != 3))
    with pytest.warns(fr.FormularegWarning, match="absorbed factors predict"):
        r = fr.fit("count ~ 1 | a", data, family="poisson")
    means = data.groupby("a")["count"].mean()
    np.testing.assert_allclose(r.predict(data), data["a"].map(means))
    np.testing.assert_allclose(np.exp(r.fixed_effects["a"]), means)
    assert r.n_separated == data["a"].map(means).eq(0).sum() > 0


@pytest.mark.parametrize("seed", range(30))
def test_separation_in_sparse_tables_is_that_of_the_dummies(seed):
    """Levels at a bound, and combinations of levels and columns."""
    data = outcomes(110, seed, 22).assign(t=lambda d: 1.0 * (d["z1"] > 1.7))
    response, family = FAMILIES[seed % 2 * 3]
    factors, terms = ["a + b", "a + b + c"][seed // 2 % 2], f"{response} ~ x + t"
    try:
        dummies = with_dummies(terms, factors, data, **family)
    except fr.DataError:
        with pytest.raises(fr.DataError, match="separation"):
            quiet_fit(f"{terms} | {factors}", data, **family)
        return
    assert_same(quiet_fit(f"{terms} | {factors}", data, **family), dummies, data)


def test_separation_by_a_column_and_by_two_factors_together():
    data = outcomes(400, 1, 10)
    data["t"] = 1.0 * ((data["count"] == 0) & (data["v"] > 1)) + np.sin(data["a"])
    r = quiet_fit("count ~ x + t | a + b", data, family="poisson")
    assert r.params["t"] == -np.inf
    assert_same(r, with_dummies("count ~ x + t", "a + b", data, family="poisson"), data)
    # Two sets of levels that only zeros connect, all in one direction.
    data["b"] += 10 * ((data["a"] > 4) | ((data["count"] == 0) & (data["v"] > 1)))
    r = quiet_fit("count ~ x | a + b", data, family="poisson")
    assert r.n_separated > 0
    assert_same(r, with_dummies("count ~ x", "a + b", data, family="poisson"), data)


@pytest.mark.parametrize(
    ("rows", "seed", "units", "factors", "link"),
    [
        (81, 150, 8, "a + b + c", "probit"),
        (64, 180, 17, "a + b + c", "logit"),
        (85, 218, 24, "a + gb", "probit"),
    ],
)
def test_separated_rows_are_those_of_a_linear_programme(rows, seed, units, factors, link):
    """In these the weights of some rows vanish long before the others settle."""
    data = outcomes(rows, seed, units).assign(t=lambda d: 1.0 * (d["z1"] > 1.4))
    data["gb"] = data["g"] + data["b"].astype(str)
    dummies = (pd.get_dummies(data[name], dtype=float) for name in factors.split(" + "))
    signed = np.hstack([data[["x", "t"]], *dummies]) * (2 * data[["yes"]].to_numpy() - 1)
    bounds = [(None, None)] * signed.shape[1] + [(0, 1)] * rows
    goal = np.r_[np.zeros(signed.shape[1]), -np.ones(rows)]
    moved = -linprog(goal, np.hstack([-signed, np.eye(rows)]), np.zeros(rows), bounds=bounds).fun
    r = quiet_fit(f"yes ~ x + t | {factors}", data, family="binomial", link=link)
    assert r.n_separated == round(moved)


def test_a_far_out_row_is_no_separation():
    data = outcomes(300, 2, 5)
    data.loc[0, ["x", "yes"]] = 90, 1
    r = fr.fit("yes ~ x | a + b", data, family="binomial")
    assert_same(r, with_dummies("yes ~ x", "a + b", data, family="binomial"), data)


def test_a_binomial_fit_with_few_rows_a_level_says_that_it_is_biased():
    few, many = (quiet_fit("yes ~ x | a", outcomes(units=n), family="binomial") for n in (60, 4))
    assert any("biased" in note for note in few.notes) and "biased" in str(fr.table([few]))
    assert not many.notes


@pytest.mark.parametrize("case", [0, 3, 5])
def test_the_rest_of_a_result(case, tmp_path):
    import matplotlib.pyplot as plt

    (response, family), data = FAMILIES[case], outcomes().assign(sex=lambda d: d["a"] % 2)
    formula, terms = f"{response} ~ x + g | a + b", f"{response} ~ x + g"
    r, dummies = quiet_fit(formula, data, **family), with_dummies(terms, "a + b", data, **family)
    assert r.n_separated
    pd.testing.assert_frame_equal(r.influence(), dummies.influence(), rtol=1e-5)
    with fr.errors.quietly():
        pd.testing.assert_frame_equal(r.anova(), dummies.anova().loc[["x", "g"]], rtol=1e-6)
        new = data[:5].assign(a=99)
        np.testing.assert_allclose(*(e.predict(new, unseen="average") for e in (r, dummies)), 1e-6)
        ours, theirs = (fr.cross_validate(each, data, 3, "state") for each in (r, dummies))
        assert ours.n_unseen == len(data)
        np.testing.assert_allclose(ours.predictions, theirs.predictions, rtol=1e-6)
        assert r.bootstrap(10).bse.notna().all()
    aliased = quiet_fit(f"{terms} + sex | a + b", data, **family)
    with pytest.warns(fr.FormularegWarning, match="every level's error"):
        slopes = aliased.slopes()["estimate"]
    np.testing.assert_allclose(slopes[:3], dummies.slopes(["x", "g"])["estimate"][slopes.index[:3]])
    assert np.isnan(slopes["sex"])
    assert len(r.check().table) > 3 and len(r.plot().axes) >= 4 and r.plot_fit("x").lines
    plt.close("all")
    r.save(tmp_path / "model.json")
    loaded = fr.load(tmp_path / "model.json")
    assert str(loaded) == str(r) == str(quiet_fit(formula, in_chunks(data, 200), **family))
    pd.testing.assert_series_equal(
        loaded.predict(data, scale="link"), r.predict(data, scale="link")
    )
    assert fr.validate(r, data).ok


def test_a_separating_column_from_dask():
    dd = pytest.importorskip("dask.dataframe")
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=60), "a": np.arange(60) % 5, "t": np.arange(60) < 7})
    data["y"] = rng.poisson(2, 60) * ~data.t
    data["t"] *= 1.0
    r = quiet_fit("y ~ x + t | a", dd.from_pandas(data, npartitions=2), family="poisson")
    rest = quiet_fit("y ~ x + C(a)", data[7:], family="poisson")
    np.testing.assert_allclose(r.params[["x", "t"]], [rest.params["x"], -np.inf])


@pytest.mark.parametrize("errors", [{}, {"cluster": "a"}, {"cov_type": "HC3"}])
@pytest.mark.parametrize(("family", "far"), [("binomial", -70), ("poisson", -60)])
def test_a_row_that_the_fit_all_but_rules_out(family, far, errors):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=4000), "a": rng.integers(20, size=4000)})
    data["b"], counts = rng.integers(5, size=4000), rng.poisson(np.exp(data.x))
    data["y"] = counts if family == "poisson" else 1 * (counts > 0)
    data.loc[0, ["x", "y"]] = far, 1
    r = quiet_fit("y ~ x | a + b", data, family=family, **errors)
    dummies = quiet_fit("y ~ x + C(a) + C(b)", data, family=family, **errors)
    np.testing.assert_allclose(r.params["x"], dummies.params["x"], rtol=1e-8)
    np.testing.assert_allclose(r.bse["x"], dummies.bse["x"], rtol=1e-6)
    np.testing.assert_allclose(r.pearson_chi2, dummies.pearson_chi2, rtol=1e-5)


def test_checks_from_dask_with_crossed_factors():
    dd = pytest.importorskip("dask.dataframe")
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=90), "a": np.arange(90) % 3, "b": np.arange(90) % 2})
    data["y"] = rng.poisson(3, 90)
    whole, parts = (
        quiet_fit("y ~ x | a:b", each, family="poisson").check()
        for each in (data, dd.from_pandas(data, npartitions=2))
    )
    np.testing.assert_allclose(parts.table.pvalue[:3], whole.table.pvalue[:3], rtol=1e-6)
