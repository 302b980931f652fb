"""Generalised linear models converge to the maximum, at any scale and from any kind of data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import formulareg as fr
from formulareg.numerics.families import FAMILY_LINKS, family_of
from formulareg.solvers.glm import start
from formulareg.validation.glm import peer_family
from tests.chunked import assert_close, assert_same_fit, in_chunks, sample
from tests.random_models import random_formula, random_frame

EVERY = [
    {"family": family, "link": link}
    for family, links in FAMILY_LINKS.items()
    for link in links
    if link != "identity"
]
every_family = pytest.mark.parametrize("settings", EVERY, ids=lambda each: "-".join(each.values()))


def response(rng, family, eta):
    mean = np.exp(eta)
    if family.endswith("binomial") and family != "negative_binomial":
        return 1.0 * (eta > rng.logistic(size=len(eta)))
    if family in ("gamma", "gaussian"):
        return rng.gamma(20, mean / 20)
    counts = rng.negative_binomial(3, 3 / (3 + 3 * mean))
    return counts * rng.uniform(0.5, 2, len(eta)) if family == "tweedie" else counts


@pytest.fixture
def d(d):
    return d.assign(b=[0, 0, 1, 0, 1, 0, 1, 1], c=[1, 0, 3, 2, 7, 5, 9, 14])


@every_family
def test_derivatives_are_those_of_the_deviance(settings):
    theta = 2.0 if settings["family"] == "negative_binomial" else None
    family = family_of(*settings.values(), theta)
    y, eta, h = np.array([0.2, 0.7, 1.0]), np.array([0.3, 1.2, 0.6]), 1e-4
    below, at, above = (family.deviance_at(y, eta + step) / 2 for step in (-h, 0, h))
    score, information = family.derivatives(y, eta, observed=True)
    assert_allclose(score, (below - above) / (2 * h), rtol=1e-6)
    if family.name != "gaussian":  # There it is a bound, since the true one may be negative.
        assert_allclose(information, (below - 2 * at + above) / h**2, rtol=1e-5)
    below, at, above = (family.mean(eta + step) for step in (-h, 0, h))
    slope, bend = family.curve.derivatives(eta)
    assert_allclose(
        [slope, bend], [(above - below) / (2 * h), (below - 2 * at + above) / h**2], 1e-5
    )
    assert_allclose(family.derivatives(y, eta).information, slope**2 / family.variance(at))
    assert_allclose(family.deviance(y, at), family.deviance_at(y, eta))


def check_against_statsmodels(settings, seed):
    rng = np.random.default_rng(seed)
    data, formula = random_frame(rng, 600), random_formula(rng, 3)
    data["y"] = response(rng, settings["family"], (data.x1 + (data.a == "q")).to_numpy() / 4)
    weighted = {"weights": "f"} if seed % 2 else {}
    r = fr.fit(formula + " + offset(w / 50)", data, **settings, **weighted)
    if r.n_separated:
        return
    y, x = fr.design_matrices(formula, data)
    x, family = x.drop(columns=r.aliased), r.record.solution.family
    lengths = np.linalg.norm(x, axis=0)
    given = {"offset": data.w / 50, "var_weights": data.f if weighted else None}
    peer = sm.GLM(y.y, x / lengths, peer_family(family), **given)
    # Its own start may give the inverse link a negative mean.
    first = r.params.dropna() * lengths * 0.999 if family.link == "inverse" else None
    scale = "X2" if family.fits_dispersion else 1.0
    peer = peer.fit(first, scale=scale, tol=1e-11, tol_criterion="params", maxiter=300)
    assert_allclose(r.bse.dropna() * lengths, peer.bse, rtol=1e-8)
    assert_allclose(r.tvalues.dropna(), peer.tvalues, rtol=1e-8, atol=1e-8)
    assert_allclose(r.fittedvalues, peer.fittedvalues, rtol=1e-8)
    assert (r.deviance, r.pearson_chi2) == approx((peer.deviance, peer.pearson_chi2), rel=1e-8)


@pytest.mark.filterwarnings("ignore")
@every_family
def test_random_formulas_agree_with_statsmodels(settings):
    for seed in range(3):
        check_against_statsmodels(settings, 10 * EVERY.index(settings) + seed)


def test_known_answers(d):
    r = fr.fit("b ~ x", d, family="binomial")
    assert [*r.params, r.bse.x, r.llf] == approx(
        [-2.67338, 0.594084, 0.432242, -4.224791], abs=1e-6
    )
    assert r.slopes().estimate.item() == approx(0.103988, abs=1e-6)
    at_8 = r.predict({"x": 8}, "confidence").iloc[0]
    assert list(at_8) == approx([0.888874, 0.211308, 0.99583], abs=1e-6)
    r = fr.fit("b ~ x", d, family="binomial", link="probit")
    assert (r.params.x, r.bse.x) == approx((0.373783, 0.24411), abs=1e-6)
    r = fr.fit("I(c + 1) ~ x", d, family="gamma")
    assert (r.params.x, r.bse.x) == approx((0.314399, 0.055679), abs=1e-6)
    rates = {"y": [2, 30, 5, 70, 4, 90], "x": [0, 0, 1, 1, 2, 2], "e": [10, 100, 10, 100, 5, 100]}
    r = fr.fit("y ~ x + offset(log(e))", rates, family="poisson")
    found = [*r.predict(rates)[:2], r.null_deviance, r.slopes().estimate["x"]]
    assert found == approx([3.451806, 34.518061, 36.877025, 16.994482], abs=1e-6)


@pytest.mark.parametrize("unit", [1, 1e-5, 1e5, 1e-100, 1e100])
@pytest.mark.parametrize("origin", [0, 2010, 1e12])
def test_the_units_of_an_input_change_nothing(d, unit, origin):
    unit = 2.0 ** np.round(np.log2(unit)) if origin > 1e6 else unit  # So that x stays exact.
    r = fr.fit("c ~ x", d.assign(x=(d.x + origin) * unit), family="poisson")
    errors = r.bse.x, r.with_cov("HC3").bse.x
    assert np.array([r.params.x, *errors]) * unit == approx([0.395808, 0.0852, 0.070094], abs=1e-6)
    assert r.llf == approx(-14.32163, abs=1e-6)
    assert_allclose(r.fittedvalues, fr.fit("c ~ x", d, family="poisson").fittedvalues, rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-10, 1e15, 1e-60])
@pytest.mark.parametrize(
    "settings",
    [e for e in EVERY if e["family"] in ("gaussian", "quasipoisson", "gamma", "tweedie")],
    ids=str,
)
def test_the_units_of_the_response_and_the_weights_change_nothing(d, settings, unit):
    expected = fr.fit("y ~ x", d, **settings, weights="w")
    r = fr.fit("y ~ x", d.assign(y=d.y * unit, w=d.w / unit), **settings, weights="w")
    assert r.tvalues.x == approx(expected.tvalues.x, rel=1e-9)
    assert_allclose(r.fittedvalues / unit, expected.fittedvalues, rtol=1e-9)
    quasi = fr.fit("I(c * 1e-10) ~ x", d, family="quasipoisson")
    assert (quasi.params.x, quasi.bse.x) == approx((0.395808, 0.071484), abs=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_a_huge_offset_moves_only_the_intercept(d, family):
    d["y"] = d.b if family == "binomial" else d.y
    expected = fr.fit("y ~ x", d, family=family).params - [900, 0]
    assert_close(fr.fit("y ~ x + offset(o)", d.assign(o=900), family=family).params, expected)


def check_hard_case(settings, seed):
    """Heavy tails in the inputs, the offset and the response. The score must still vanish."""
    rng = np.random.default_rng(seed)
    x, offset = rng.standard_t(1.5, (2, 40)), rng.normal(size=40) * rng.choice([0, 3])
    y = response(rng, settings["family"], np.tanh(x[0]) * rng.choice([1, 5]) + rng.normal(size=40))
    data = {"y": y, "a": x[0], "b": x[1], "o": offset}
    r = fr.fit("y ~ a + b + offset(o)", data, **settings)
    terms = r.record.solution.family.derivatives(1.0 * y, r.predict(data, scale="link").to_numpy())
    design = np.array([np.ones(40), *x])
    assert (np.abs(design @ terms.score) <= 1e-8 * np.abs(design) @ np.abs(terms.score)).all()
    assert (r.fittedvalues >= 0).all()


@every_family
def test_hard_cases_need_no_starting_values(settings):
    for seed in range(6):
        check_hard_case(settings, seed)


def test_no_maximum_is_an_error():
    data = {"y": [3, 4, 5, -2, 1, -3], "g": list("aaabbb"), "x": [-1, 1, 2, 3, 4, 5]}
    with pytest.raises(fr.ConvergenceError, match="no maximum"):
        fr.fit("y ~ g", data, family="gaussian", link="log")
    with pytest.raises(fr.ConvergenceError, match="Keep the intercept"):
        fr.fit("abs(y) ~ 0 + x", data, family="gamma", link="inverse")


def test_theta_is_infinite_without_overdispersion(d):
    r, poisson = (fr.fit("c ~ x", d, family=each) for each in ("negative_binomial", "poisson"))
    assert r.theta == np.inf and "θ is infinite" in str(r) and r.llf == approx(poisson.llf)
    assert_close(r.tidy(), poisson.tidy())


@pytest.mark.parametrize("theta", [0.02, 1, 500])
def test_theta_maximises_the_likelihood(theta):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    data = {"x": x, "y": rng.negative_binomial(theta, theta / (theta + np.exp(5 + x / 2)))}
    r = fr.fit("y ~ x", data, family="negative_binomial")
    chance = r.theta / (r.theta + r.fittedvalues)
    assert r.llf == approx(stats.nbinom.logpmf(data["y"], r.theta, chance).sum(), rel=1e-12)
    for near in (0.9999, 1.0001):
        assert fr.fit("y ~ x", data, family="negative_binomial", theta=r.theta * near).llf < r.llf


@pytest.mark.parametrize("settings", [EVERY[1], EVERY[2], EVERY[9], EVERY[11]], ids=str)
def test_a_start_from_a_sample_changes_nothing(settings, monkeypatch):
    rng = np.random.default_rng(0)
    data = random_frame(rng, 12_000)
    data["y"] = response(rng, settings["family"], data.x1.to_numpy() / 4)
    expected = fr.fit("y ~ x1 + x2 + a", data, **settings, weights="w")
    monkeypatch.setattr(start, "SAMPLE_ROWS", 1000)
    for given in (data, in_chunks(data, 5000)):
        assert_same_fit(fr.fit("y ~ x1 + x2 + a", given, **settings, weights="w"), expected)


@pytest.mark.parametrize(
    ("formula", "settings"),
    [
        ("word ~ x + g", {"family": "binomial", "cluster": "firm"}),
        ("cbind(f, 3 - f) ~ x + lost + y", {"family": "quasibinomial", "cov_type": "HC3"}),
        ("f ~ center(x) + g + offset(log(z))", {"family": "poisson", "cov_type": "HAC"}),
        ("firm ~ late + g", {"family": "negative_binomial", "missing": "fill"}),
        ("z ~ x + g", {"family": "gamma", "weights": "w", "freq_weights": "f"}),
    ],
)
def test_chunks_files_and_dask_give_the_same_fit(formula, settings, tmp_path):
    dd, data = pytest.importorskip("dask.dataframe"), sample()
    data.to_parquet(tmp_path / "rows.parquet")
    expected = fr.fit(formula, data, **settings)
    for given in (in_chunks(data, 250), tmp_path / "rows.parquet", dd.from_pandas(data, 2)):
        r = fr.fit(formula, given, **settings)
        assert_same_fit(r, expected)
        assert_close(r.glance(), expected.glance())
    r = fr.fit(formula, in_chunks(data, 250), **settings)
    for method in ("anova", "slopes", "influence", "vif"):
        assert_close(getattr(r, method)(), getattr(expected, method)(), 1e-8)
    assert_close(r.check().table, expected.check().table, 1e-7)
    assert_close(r.evaluate(in_chunks(data, 250)), expected.evaluate(data))


@every_family
def test_frequencies_are_repeated_rows(settings):
    rng = np.random.default_rng(0)
    data = random_frame(rng, 80)
    data["y"] = response(rng, settings["family"], data.x1.to_numpy() / 4)
    repeated = data.loc[data.index.repeat(data.f)]
    for errors in ({}, {"cov_type": "HC1"}, {"cov_type": "HC3"}, {"cluster": "many"}):
        r = fr.fit("y ~ x1 + a", data, **settings, **errors, freq_weights="f")
        expected = fr.fit("y ~ x1 + a", repeated, **settings, **errors)
        assert_close(r.tidy(), expected.tidy(), 1e-8)
    assert_close(r.glance(), expected.glance(), 1e-8)
    assert_close(r.slopes(), expected.slopes(), 1e-7)


def test_aliased_columns_and_several_outputs(d):
    with pytest.warns(fr.FormularegWarning, match="Aliased"):
        r = fr.fit("c + y ~ x + I(2 * x) + z", d, family="poisson")
    expected = fr.fit("c ~ x + z", d, family="poisson")
    assert r.aliased == ["I(2 * x)"]
    assert_close(r["c"].tidy().dropna(), expected.tidy())
    assert_allclose(r.predict(d, scale="link")["c"], np.log(expected.fittedvalues))
    assert isinstance(r.deviance, pd.Series)


def test_no_exposure_is_not_mended_by_adding_one():
    data = {"y": [0, 2, 3], "e": [0, 4, 5]}
    with pytest.raises(fr.DataError, match="remove those rows: a row with no exposure"):
        fr.fit("y ~ offset(log(e))", data, family="poisson")
