"""Separation, against linear programmes on the whole design and fits to the remaining rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy.optimize import linprog

import formulareg as fr
from tests.chunked import assert_close, in_chunks
from tests.solvers.test_absorbed_glm import outcomes

pytestmark = pytest.mark.filterwarnings("ignore::formulareg.FormularegWarning")
INF = np.inf


@pytest.fixture
def treated():
    y, x = [0, 1, 0, 1, 1, 0, 1, 1, 1, 1], [1, 2, 3, 4, 5, 6, 7, 2, 4, 6]
    return pd.DataFrame({"y": y, "x": x, "t": [0] * 7 + [1] * 3, "firm": [1, 2, 3, 4] * 2 + [5, 5]})


def by_programmes(x, sides):
    """The separated rows and each coefficient's limit, for a design of full rank."""
    signed, n, p = sides[:, None] * x, *x.shape
    inner = x[sides == 0]
    most = linprog(
        np.r_[np.zeros(p), -np.ones(n)],
        np.hstack([-signed, np.eye(n)]),
        np.zeros(n),
        np.hstack([inner, np.zeros((len(inner), n))]),
        np.zeros(len(inner)),
        [(None, None)] * p + [(0, 1)] * n,
    )
    separated, limits = most.x[p:] > 0.5, np.zeros(p)
    for column in range(p if separated.any() else 0):
        for sign in (1, -1):
            goal = -sign * np.eye(p)[column]
            if (
                linprog(goal, -signed, np.zeros(n), inner, np.zeros(len(inner)), (-1, 1)).fun
                < -1e-7
            ):
                limits[column] = np.nan if limits[column] else sign * INF
    return separated, limits


FORMULAS = ["x + g", "x * g", "g + h", "g * h + x", "k + x + g", "0 + g + k:h", "C(g, Sum) + k * x"]
FAMILIES = [
    {"family": "binomial"},
    {"family": "poisson"},
    {"family": "binomial", "link": "probit"},
    {"family": "tweedie"},
    {"family": "binomial", "link": "cloglog"},
    {"family": "negative_binomial", "theta": 2},
]


def check_random_case(seed, origin=0.0, spread=0.0):
    rng = np.random.default_rng(seed)
    n, settings = rng.integers(12, 50), FAMILIES[seed % len(FAMILIES)]
    data = pd.DataFrame({"x": rng.integers(-20, 20, n) / 8, "k": rng.integers(3, size=n)})
    data["g"], data["h"] = rng.choice(list("abcde"), n), rng.choice(list("uvw"), n)
    eta = data.x * rng.choice([0.5, 2]) + data.g.map(dict(zip("abcde", rng.normal(0, 2, 5))))  # noqa: B905
    binary = settings["family"] == "binomial"
    data["y"] = 1 * (eta > rng.logistic(size=n)) if binary else rng.poisson(np.exp(eta / 2 - 1))
    formula = "y ~ " + rng.choice(FORMULAS)
    design = fr.design_matrices(formula, data)[1].drop(columns=fr.fit(formula, data).aliased)
    sides = (binary * (data.y == 1) - 1.0 * (data.y == 0)).to_numpy()
    separated, limits = by_programmes(design.to_numpy(), sides)
    data["x"] += origin
    data["o"], formula = spread * rng.normal(size=n), formula + " + offset(o)"
    if separated.all():
        with pytest.raises(fr.DataError, match=r"separation.*penalty"):
            fr.fit(formula, data, **settings)
        return
    r = fr.fit(formula, data, **settings)
    assert_array_equal(np.isinf(r.predict(data, scale="link")), separated)
    assert r.n_separated == separated.sum() and r.nobs == n
    assert_array_equal(r.predict(data)[separated], data.y[separated])
    if not origin:
        params = r.params[design.columns].to_numpy()
        assert_array_equal(np.where(np.isfinite(params), 0, params), limits)
        assert_array_equal(
            np.isnan(r.bse[design.columns]) & (r.df_resid > 0), (limits != 0) & (r.df_resid > 0)
        )
    # At the maximum, the score of the remaining rows is zero.
    family, eta = r.record.solution.family, r.predict(data, scale="link")[~separated].to_numpy()
    score = family.derivatives(data.y[~separated].to_numpy(float), eta).score
    assert_allclose(score @ design[~separated], 0, atol=1e-8 * max(1, data.y.max(), *abs(score)))


@pytest.mark.parametrize("seed", range(42))
def test_rows_and_signs_are_those_of_linear_programmes(seed):
    check_random_case(seed)


@pytest.mark.parametrize("seed", range(68, 80))
def test_the_rows_do_not_depend_on_the_origin(seed):
    check_random_case(seed, origin=2048.0)


@pytest.mark.parametrize("seed", [24, 48, 190, 196])
@pytest.mark.parametrize("origin", [1e6, 1e8])
def test_a_far_origin_that_is_crossed_with_a_factor(seed, origin):
    check_random_case(seed, origin=origin)


@pytest.mark.parametrize(
    ("seed", "spread"), [(1174, 3), (1000, 3), (1001, 10), (1002, 10), (196, 10), (209, 25)]
)
def test_uneven_offsets_do_not_throw_the_search(seed, spread):
    check_random_case(seed, spread=spread)


@pytest.mark.parametrize("seed", [230, 538])
def test_a_fit_that_lost_sight_of_some_rows_is_not_reported(seed):
    with pytest.raises(fr.ConvergenceError, match="offsets"):
        check_random_case(seed, spread=10)


def test_a_tiny_working_residual_does_not_clear_a_separated_row():
    data = {
        "x": [-1, 1, -2, 2, -2, -1, 1, -2, 0, -2, 2, -1, 2],
        "z": [-1, 2, -2, -2, -1, 0, -2, 1, 0, -2, -1, 0, 2],
        "t": [0, 0, 0, 0, 1, 0, 0, 1, 0, 1, 0, 1, 1],
        "y": [0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1],
        "o": [14.2, -23.2, 13.5, -2.1, -10.8, -5.4, 5.6, 3.7, 4.3, -7.2, 12.8, 15, 18.3],
    }
    with pytest.raises(fr.DataError, match="Complete separation"):
        fr.fit("y ~ x + z + t + offset(o)", data, family="binomial", link="cloglog")


def test_a_far_out_row_does_not_hide_what_is_off_the_span(d):
    data = {"b": [0, 0, 1, 0, 1, 0, 1, 1, 1], "x": [*d.x, 900], "twice": [*2 * d.x, 1800]}
    r = fr.fit("b ~ x + twice", data, family="binomial")
    assert list(r.predict({"x": [8, 8], "twice": [16, 17]})) == approx(
        [0.888874, np.nan], nan_ok=True
    )


def test_the_limit_is_the_fit_to_the_other_rows(treated):
    with pytest.warns(fr.FormularegWarning, match=r"Separation: 3 rows.*'t': \+inf"):
        r = fr.fit("y ~ x + t", treated, family="binomial")
    assert list(r.params) == approx([-0.915972, 0.307561, INF], abs=1e-6)
    assert r.tidy().loc["t"].drop("estimate").isna().all() and r.cov_params()["t"].isna().all()
    rest = fr.fit("y ~ x", treated[:7], family="binomial")
    assert (r.nobs, r.df_resid, r.llf, r.aic) == approx((10, 5, rest.llf, rest.aic + 2))
    assert r.null_deviance == approx(-2 * (7 * np.log(0.7) + 3 * np.log(0.3)))
    assert "+inf, by separation" in str(r) and "Separation: 3 rows" in str(fr.table([r]))
    assert_close(r.influence()[:7], rest.influence())
    assert r.influence()[7:].isna().all().all() and not r.resid_deviance[7:].any()
    assert r.check().table.flagged["separation"] and fr.validate(r, treated).ok


@pytest.mark.parametrize(
    "errors",
    [{"cov_type": "HC1"}, {"cov_type": "HC3"}, {"cluster": "firm"}, {"cov_type": "HAC", "lags": 1}],
    ids=str,
)
@pytest.mark.parametrize("family", ["binomial", "quasibinomial"])
def test_robust_errors_are_those_of_the_other_rows(treated, family, errors):
    rest = fr.fit("y ~ x", treated[:7], family=family, **errors)
    for data in (treated, in_chunks(treated, 1)):
        r = fr.fit("y ~ x + t", data, family=family, **errors)
        assert_close(r.tidy()[:2], rest.tidy())
        assert np.isnan(r.pvalues["t"]) and np.isnan(r.anova().iloc[-1, -1])


def test_predictions_tests_and_slopes(treated, tmp_path):
    r = fr.fit("y ~ x + t", treated, family="binomial")
    rest, new = fr.fit("y ~ x", treated[:7], family="binomial"), {"x": [3] * 3, "t": [0, 1, -1]}
    r.save(tmp_path / "model.json")
    for each in (r, fr.load(tmp_path / "model.json")):
        found = each.predict(new, "confidence")
        assert_close(found[:1], rest.predict(new, "confidence")[:1])
        assert list(found.fit[1:]) == [1, 0] and found[1:][["lower", "upper"]].isna().all().all()
        assert each.params.equals(r.params) and str(each) == str(r)
        assert each.test("x = 0").pvalue == approx(rest.pvalues["x"])
        with pytest.raises(fr.DataError, match=r"no Wald test.*fr\.anova"):
            each.test("t = 0")
    without = fr.fit("y ~ x", treated, family="binomial")
    gain = without.deviance - rest.deviance
    assert r.anova().deviance["t"] == approx(gain) == fr.anova(without, r).deviance_diff.iloc[1]
    slopes = r.slopes()
    assert_allclose(slopes.loc["x"][:2], 0.7 * rest.slopes().loc["x"][:2])
    assert slopes.estimate["t"] == INF and np.isnan(slopes.std_error["t"])
    (change,) = fr.fit("y ~ x + C(t)", treated, family="binomial").slopes("t").itertuples()
    assert change.estimate == approx(1 - rest.predict(treated).mean()) and np.isnan(change.pvalue)
    with pytest.warns(fr.FormularegWarning, match="certain of 1 of these rows"):
        assert np.isfinite(r.evaluate({"y": [0, 1], "x": [1, 1], "t": [1, 0]}).deviance)
    assert r.bootstrap(20).samples["t"].isna().all()


def test_zeros_that_only_a_difference_of_columns_explains():
    rng = np.random.default_rng(0)
    x, b, t = rng.normal(size=60), rng.normal(size=60), np.arange(60) < 9
    data = pd.DataFrame({"y": rng.poisson(np.exp(1 + x / 2)) * ~t, "x": x, "b": b, "a": b + t})
    peer = sm.GLM(data.y[~t], sm.add_constant(data[["x", "b"]][~t]), sm.families.Poisson()).fit(
        tol=1e-14
    )
    r = fr.fit("y ~ x + a + b", data, family="poisson")
    assert list(r.params) == approx([*peer.params[:2], -INF, INF])
    assert r.bse["x"] == approx(peer.bse["x"]) and r.n_separated == 9
    assert r.test("a + b = 0").pvalue == approx(peer.pvalues["b"])
    assert fr.fit("y ~ x + I(a - b)", data, family="poisson").params.iloc[-1] == -INF


def test_a_direction_that_is_not_determined():
    data = {"y": [1, 2, 4, 0, 0], "t": [0, 0, 0, 1, 1], "z": [0, 0, 0, -1, 1]}
    r = fr.fit("y ~ t + z", data, family="poisson")
    assert_array_equal(r.params[1:], [-INF, np.nan])
    assert r.aliased == [] and "undetermined" in str(r) and "undetermined" in str(fr.table([r]))
    assert_array_equal(r.predict({"t": [1, 1], "z": [0.5, 3]}), [0, np.nan])


@pytest.mark.parametrize("y", [[0, 0, 0, 1, 1, 1], [0] * 6, [1] * 6])
def test_complete_separation_is_an_error(y):
    with pytest.raises(fr.DataError, match=r"separation.*penalty"):
        fr.fit("y ~ x", {"y": y, "x": range(6)}, family="binomial")


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_a_tie_at_the_threshold(origin):
    data = {"y": [0, 0, 0, 1, 1, 1, 1], "x": origin + np.array([1, 2, 3, 3, 3, 4, 5])}
    r = fr.fit("y ~ x", data, family="binomial")
    assert list(r.params) == [-INF, INF] and r.n_separated == 4
    assert list(r.fittedvalues) == approx([0, 0, 2 / 3, 2 / 3, 2 / 3, 1, 1])


def test_no_false_alarm(d):
    r = fr.fit("y ~ g", {"y": [3, 7, 12], "g": list("abc")}, family="poisson")
    assert list(np.exp(r.params)) == approx([3, 7 / 3, 4]) and r.bse.iloc[0] == approx(3**-0.5)
    d["b"] = [0, 0, 1, 0, 1, 0, 1, 1]
    near = fr.fit("b ~ x", d, family="binomial")
    for far in (1e2, 1e6, 1e12):
        r = fr.fit("b ~ x", {"b": [*d.b, 1], "x": [*d.x, far]}, family="binomial")
        assert r.n_separated == 0
        assert_close(r.tidy(), near.tidy())
    overlap = {"y": [0, 0, 1, 0, 1, 1], "x": [-2, -1, -1e-6, 1e-6, 1, 2]}
    r = fr.fit("y ~ x", overlap, family="binomial")
    assert r.n_separated == 0 and r.resid @ overlap["x"] == approx(0, abs=1e-14)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_beside_a_huge_factor_and_from_chunks(family):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"id": np.arange(6000) // 4, "x": rng.normal(size=6000)})
    data["y"] = 1 * (data.x > rng.logistic(size=6000))
    data.loc[:3, "y"] = 0  # The reference level runs away, and the intercept with it.
    means = data.groupby("id").y.transform("mean")
    varied = (means > 0) & ((means < 1) | (family == "poisson"))
    rest = fr.fit("y ~ x + C(id)", data[varied], family=family, cluster="id")
    for given in (data, in_chunks(data, 2500)):
        r = fr.fit("y ~ x + C(id)", given, family=family, cluster="id")
        assert r.n_separated == (~varied).sum() and r.params["Intercept"] == -INF
        assert_allclose(r.tidy().loc["x"], rest.tidy().loc["x"], rtol=1e-8)
        assert_array_equal(r.params.filter(like="id").isna(), means[4::4] == 0)
        assert_allclose(r.predict(data)[varied], rest.fittedvalues, rtol=1e-8)


@pytest.mark.parametrize("seed", [114, 136, 144, 177, 180])
def test_separation_among_three_crossed_factors(seed):
    data = outcomes(64, seed, 17).assign(t=lambda d: 1.0 * (d["z1"] > 1.4))
    formula = "yes ~ x + t + C(a) + C(b) + C(c)"
    y, x = (each.to_numpy() for each in fr.design_matrices(formula, data))
    separated, _ = by_programmes(x, 2 * y[:, 0] - 1)
    assert fr.fit(formula, data, family="binomial").n_separated == separated.sum()
