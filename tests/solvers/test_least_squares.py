import json
from fractions import Fraction

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
import threadpoolctl
from pytest import approx

import formulareg as fr
from tests.random_models import random_formula, random_frame

SLOPE = 2.226190


def close(value):
    return approx(value, abs=1e-6)


def test_real_advertising(advertising):
    assert list(fr.fit("sales ~ TV", advertising).params) == approx([7.0325935, 0.04753664], 1e-7)
    r = fr.fit("sales ~ TV * radio", advertising)
    figures = r.rsquared, r.llf, r.sigma2_mle, r.loo_mse
    assert figures == approx((0.96779055, -270.13892, 0.87241691, 0.92676679), rel=2e-8)


def digits(got, certified):
    certified = np.array(certified, dtype=float)
    error = np.abs(got - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(error.max(), 1e-15))


NIST = "Norris Pontius NoInt1 NoInt2 Filip Longley SiRstv AtmWtAg".split()
NIST += [f"Wampler{n}" for n in range(1, 6)] + [f"SmLs0{n}" for n in range(1, 10)]


@pytest.mark.parametrize("name", NIST)
def test_nist(reference, name):
    facts = json.loads((reference / "nist/certified.json").read_text())[name]
    data = pd.read_csv(reference / "nist" / facts["file"], dtype=str).map(float)
    r = fr.fit(facts["formula"], data.astype({"group": int} if "group" in data else {}))
    assert list(r.params.index) == facts["columns"] and not r.aliased
    assert digits(r.params, facts["coef"]) >= facts["float64_digits"]["coef"] - 0.5
    assert digits(r.bse, facts["se"]) >= facts["float64_digits"]["se"] - 2.5


@pytest.mark.filterwarnings("ignore::formulareg.FormularegWarning")
@pytest.mark.parametrize("seed", range(150))
def test_design_equals_patsys(seed):
    rng = np.random.default_rng(seed)
    frame, formula = random_frame(rng, 120), random_formula(rng)
    frame.loc[rng.integers(120, size=5), ["y", "k", "a"][seed % 3]] = np.nan
    ours, theirs = (
        fr.design_matrices(formula, frame),
        patsy.dmatrices(formula, frame, 0, "drop", "dataframe"),
    )
    for our, their in zip(ours, theirs, strict=True):
        assert list(our.columns) == list(their.columns) and our.index.equals(their.index)
        np.testing.assert_allclose(our, their, rtol=1e-10, atol=1e-11)


@pytest.mark.filterwarnings("ignore::formulareg.FormularegWarning")
@pytest.mark.parametrize("seed", range(60))
def test_agrees_with_statsmodels(seed):
    rng = np.random.default_rng(seed)
    frame, weights = random_frame(rng), [None, "w"][seed % 2]
    while True:  # statsmodels is a sound oracle only at full rank and a modest condition.
        formula = random_formula(rng, terms=3)
        peer = smf.wls(formula, frame, weights=frame.w if weights else 1.0).fit()
        if peer.condition_number < 1e4 and peer.df_resid > 200:
            break
    r = fr.fit(formula, frame, weights=weights)
    names = "params bse tvalues pvalues rsquared rsquared_adj fvalue f_pvalue llf aic bic ssr scale"
    for name in [*names.split(), "df_model", "df_resid", "nobs", "fittedvalues", "resid"]:
        np.testing.assert_allclose(getattr(r, name), getattr(peer, name), 1e-9, 1e-11, err_msg=name)
    np.testing.assert_allclose(r.conf_int(0.1), peer.conf_int(0.1), 1e-9, 1e-11)
    np.testing.assert_allclose(r.cov_params(), peer.cov_params(), 1e-9, 1e-11)
    w, new = peer.model.weights, frame.iloc[:250]
    hat = np.einsum("ij,ji->i", peer.model.wexog, peer.model.pinv_wexog)
    assert r.sigma2_mle == approx(peer.ssr / peer.nobs, rel=1e-9)
    assert r.mse == approx(np.average(peer.resid**2, weights=w), rel=1e-9)
    assert r.mae == approx(np.average(abs(peer.resid), weights=w), rel=1e-9)
    if hat.max() < 0.999:
        assert r.loo_mse == approx(np.average((peer.resid / (1 - hat)) ** 2, weights=w), rel=1e-9)
    bands = peer.get_prediction(peer.model.exog[:250], False, weights=w[:250]).summary_frame()
    for interval, kind in (("confidence", "mean"), ("prediction", "obs")):
        expected = bands[["mean", f"{kind}_ci_lower", f"{kind}_ci_upper"]]
        np.testing.assert_allclose(r.predict(new, interval), expected, 1e-9, 1e-11)


@pytest.mark.parametrize("shift, scale", [(1.7e12, 86_400_000), (0, 1e9), (0, 1e-9)])
def test_units_change_neither_fit_nor_rank(d, shift, scale):
    r = fr.fit("y ~ x", d.assign(x=shift + scale * d.x))
    assert r.rsquared == close(0.878728) and r.params["x"] * scale == close(SLOPE)


def exact_fit(x, y):
    """Gaussian elimination of the normal equations in rational arithmetic."""
    table = np.array([[Fraction(v) for v in row] for row in np.column_stack([x, y]).tolist()])
    system = (table.T @ table)[:-1]
    for pivot in range(len(system)):
        system[pivot] /= system[pivot, pivot]
        for other in set(range(len(system))) - {pivot}:
            system[other] -= system[other, pivot] * system[pivot]
    return system[:, -1].astype(float)


def test_raw_powers_of_the_year():
    t = np.arange(2001, 2021)
    data = {"t": t, "y": (t - 2010) ** 3 + t % 3}
    cubic = fr.fit("y ~ t + I(t**2) + I(t**3)", data)
    assert cubic.params.iloc[3] == approx(1.000385467, abs=1e-9)
    assert cubic.ssr == approx(12.63993441, abs=1e-8)
    assert (cubic.resid**2).sum() == approx(cubic.ssr, rel=1e-11)
    quartic = fr.fit("y ~ poly(t, 4, raw=True)", data)
    assert list(quartic.params) == approx(exact_fit(np.vander(t * 1.0, 5, True), data["y"]), 1e-11)
    assert quartic.loo_mse == approx(fr.fit("y ~ poly(t, 4)", data).loo_mse, rel=1e-4)


# Refinement works with 26 extra bits, so past a condition of 2**26 digits begin to go.
@pytest.mark.parametrize("gap, tolerance", [(1e-6, 1e-14), (1e-8, 1e-13)])
def test_many_nearly_collinear_rows_keep_their_digits(gap, tolerance):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 3))
    x[:, 2] = x[:, 0] + gap * x[:, 2]
    small = pd.DataFrame(x, columns=list("abc")).assign(y=rng.normal(size=50))
    r = fr.fit("y ~ a + b + c", small.loc[np.tile(np.arange(50), 2000)])
    assert list(r.params) == approx(exact_fit(np.c_[np.ones(50), x], small.y), rel=tolerance)


def test_the_later_of_dependent_columns_is_aliased(d):
    with pytest.warns(fr.FormularegWarning, match=r"I\(2 \* x\)"):
        r = fr.fit("y ~ x + I(2*x)", d)
    assert r.params["x"] == close(SLOPE) and r.aliased == ["I(2 * x)"] and r.df_resid == 6
    assert np.isnan(r.params["I(2 * x)"]) and np.isnan(r.bse["I(2 * x)"])
    assert "I(2 * x)" in " ".join(r.notes) and "aliased" in str(r)


@pytest.mark.filterwarnings("ignore:Aliased")
def test_a_prediction_off_the_span_is_nan(d):
    twin = fr.fit("y ~ x + v", d.assign(v=d.x / 3))
    assert twin.predict({"x": [30, 3, 0], "v": [10, 2, 0]}).isna().tolist() == [False, True, False]
    d["h"] = list("uvuvuuuv")
    cells = fr.fit("y ~ g * h", d)
    assert cells.aliased == ["g[T.c]:h[T.v]"]
    assert list(cells.predict({"g": ["c", "c"], "h": ["u", "v"]})) == approx(
        [10.5, np.nan], nan_ok=True
    )
    wide = fr.fit("y ~ x + z + w + I(x*z)", d.iloc[:3])
    assert wide.aliased == ["w", "I(x * z)"]
    assert wide.predict(d).notna().tolist() == [True] * 3 + [False] * 5


def test_a_level_without_rows_goes(d):
    unused = d[d.g != "a"].assign(g=lambda f: pd.Categorical(f.g, categories=list("abc")))
    for data in (d.assign(y=d.y.where(d.g != "a")), unused):
        assert fr.fit("y ~ g", data).params.to_dict() == {
            "Intercept": close(11),
            "g[T.c]": close(-0.5),
        }


def test_a_factor_with_one_level_is_named(d):
    with pytest.warns(fr.FormularegWarning, match="g adds nothing"):
        assert fr.fit("y ~ x + g", d.assign(g="a")).params["x"] == close(SLOPE)


@pytest.mark.parametrize("rows", [8, 2])
def test_a_perfect_fit_has_no_p_values(d, rows):
    r = fr.fit("y ~ x", d.assign(y=0.1 + 0.3 * d.x).iloc[:rows])
    assert list(r.params) == approx([0.1, 0.3]) and "perfect" in str(r)
    assert r.pvalues.isna().all() and r.tvalues.isna().all() and np.isnan(r.f_pvalue)
    assert rows == 2 or (r.bse < 1e-14).all()


@pytest.mark.parametrize("value", [0.1, 0.0, 7e15])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + g"])
def test_a_constant_response_has_no_rsquared(d, formula, value):
    r = fr.fit(formula, d.assign(y=value), weights="w")
    assert np.isnan(r.rsquared) and "constant" in str(r)


def test_rsquared_is_uncentred_only_without_a_constant(d):
    cells, line = fr.fit("y ~ 0 + g", d), fr.fit("y ~ 0 + x", d)
    assert cells.rsquared == close(0.159191) and "ncentred" not in str(cells)
    assert line.rsquared == close(0.966734) and "Uncentred" in str(line)


@pytest.mark.parametrize(
    "setting, expected",
    [
        ({"weights": "w"}, (2.480707, 0.299279, 6, -16.286308, 5.571141)),
        ({"freq_weights": "w"}, (2.480707, 0.203320, 13, -29.451513, 2.971275)),
        ({"weights": [1, 0, 1, 0, 1, 0, 1, 4]}, (2.730769, 0.478585, 3, -11.317981)),
    ],
)
def test_weights_as_in_r(d, setting, expected):
    r = fr.fit("y ~ x", d, "wls", **setting)
    assert (r.params["x"], r.bse["x"], r.df_resid, r.llf, r.sigma2_mle)[: len(expected)] == close(
        expected
    )


def test_series_are_aligned_by_index_and_dropped_with_their_rows(d):
    d.loc[2, "x"] = np.nan
    r = fr.fit("y ~ x", d, weights=d.w[::-1], cluster=d.g[::-1])
    expected = fr.fit("y ~ x", d.dropna(), weights="w", cluster="g")
    assert list(r.bse) == approx(list(expected.bse)) and r.n_dropped == 1


@pytest.mark.parametrize("role", ["weights", "freq_weights"])
@pytest.mark.parametrize(
    "weights",
    [[-1] + [1] * 7, [np.inf] + [1] * 7, [0] * 8, [1] * 7, pd.Series([1] * 8, range(1, 9)), 2],
)
def test_bad_weights(d, role, weights):
    with pytest.raises(fr.DataError, match="eight"):
        fr.fit("y ~ x", d, **{role: weights})


def test_bad_arguments(d):
    with pytest.raises(TypeError, match="cov_type"):
        fr.fit("y ~ x", d, covtype="HC3")
    with pytest.raises(TypeError, match="belongs to method='knn'"):
        fr.fit("y ~ x", d, k=3)
    for setting, message in [
        ({"method": "wls"}, "needs weights"),
        ({"method": "OLS"}, "Did you mean 'ols'"),
        ({"freq_weights": d.w / 2}, "whole numbers"),
        ({"weights": "ww"}, "Did you mean 'w'"),
        ({"cov_type": "HC1", "cluster": "g"}, "go together"),
        ({"lags": 2}, "HAC"),
        ({"method": "lad", "cov_type": "HC1"}, "bootstrap"),
    ]:
        with pytest.raises(fr.DataError, match=message):
            fr.fit("y ~ x", d, **setting)


def test_a_weighted_prediction_interval_needs_weights(d):
    by_name, by_value = fr.fit("y ~ x", d, weights="w"), fr.fit("y ~ x", d, weights=d.w.to_numpy())
    for result, new in ((by_name, d[["x"]]), (by_value, d)):
        with pytest.raises(fr.DataError, match="weights="):
            result.predict(new, "prediction")
    expected = by_name.predict(d, "prediction")
    pd.testing.assert_frame_equal(by_value.predict(d, "prediction", weights=d.w[::-1]), expected)


def test_loo_mse_equals_refitting(d):
    errors = [
        d.y[i] - fr.fit("y ~ x + g", d.drop(i), weights="w").predict(d.loc[i])[i] for i in d.index
    ]
    assert fr.fit("y ~ x + g", d, weights="w").loo_mse == approx(
        np.average(np.square(errors), weights=d.w)
    )


def test_a_model_is_an_immutable_recipe(d):
    weights = d.w.to_numpy().copy()
    model = fr.Model("y ~ x", weights=weights)
    weights[:] = 1
    result = model.fit(d)
    assert result.params["x"] == close(2.480707) and result.model == model
    assert (
        model != fr.Model("y ~ x")
        and repr(fr.Model("y ~ x", "knn", k=3)) == "Model('y ~ x', method='knn', k=3)"
    )
    with pytest.raises(AttributeError):
        model.formula = "y ~ z"


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("seed", range(6))
def test_the_rank_of_hundreds_of_tangled_dummies(seed):
    rng = np.random.default_rng(seed)
    flags = pd.DataFrame(rng.random((100, 8)) < 0.5).add_prefix("v").assign(y=rng.normal(size=100))
    r = fr.fit("y ~ " + "*".join(flags.columns[:8]), flags)
    assert r.df_model + 1 == len(flags.iloc[:, :8].drop_duplicates())
    ids = rng.integers(350, size=400)
    nested = {"id": ids, "state": ids // 7, "y": rng.normal(size=400)}
    r = fr.fit("y ~ C(state) + C(id)", nested, weights=10 ** rng.uniform(-3, 3, 400))
    assert r.df_model + 1 == len(set(ids))


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_values_that_cannot_be_squared(d, scale):
    with pytest.raises(fr.DataError, match="Rescale"):
        fr.fit("y ~ x", d.assign(y=d.y * scale))


def test_a_fit_leaves_the_callers_thread_counts_alone():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 120))).add_prefix("x")
    with threadpoolctl.threadpool_limits(2):
        before = threadpoolctl.threadpool_info()
        fr.fit("x0 ~ .", frame), fr.fit("x0 ~ x1 + x2", frame, "lad")
        assert threadpoolctl.threadpool_info() == before
