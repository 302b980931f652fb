"""A factor of hundreds of levels is absorbed. Everything must equal the dense answer."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import formulareg as fr


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.repeat(np.arange(320), 5))
    frame = pd.DataFrame({"id": ids, "state": ids // 40, "year": rng.integers(0, 15, len(ids))})
    frame["x"], frame["w"] = rng.normal(size=len(ids)) + ids / 100, rng.uniform(0.5, 2, len(ids))
    frame["batch"] = np.arange(len(ids)) // 2
    frame["size"] = np.sqrt(ids)
    return frame.assign(y=frame.x + np.sin(ids) + rng.normal(size=len(ids)))


COVARIANCES = [{}, {"cov_type": "HC1"}, {"cov_type": "HC3"}, {"cov_type": "HAC", "lags": 3}]
COVARIANCES += [{"cluster": "batch"}]


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize(
    "formula, aliased",
    [
        ("y ~ x + C(id) + C(year)", []),
        ("y ~ 0 + x + C(id)", []),
        ("y ~ C(state) + C(id) + x + size", [*(f"C(state)[T.{s}]" for s in range(1, 8)), "size"]),
    ],
)
def test_equals_the_dense_answer(panel, formula, aliased, covariance):
    r = fr.fit(formula, panel, weights="w", **covariance)
    assert r.aliased == aliased
    x = fr.design_matrices(formula, panel)[1].drop(columns=aliased)
    settings = {"cov_type": covariance.get("cov_type", "nonrobust"), "cov_kwds": {}}
    if "cluster" in covariance:
        settings = {"cov_type": "cluster", "cov_kwds": {"groups": panel[covariance["cluster"]]}}
    if "lags" in covariance:
        settings["cov_kwds"] = {"maxlags": 3}
    peer = sm.WLS(panel.y, x, panel.w).fit(use_t=True, **settings)
    assert_allclose(r.params.dropna(), peer.params, atol=1e-9)
    assert_allclose(r.bse.dropna(), peer.bse, rtol=1e-8)
    assert_allclose(r.cov_params().loc[x.columns, x.columns], peer.cov_params(), atol=1e-10)
    assert_allclose([r.rsquared, r.llf], [peer.rsquared, peer.llf], rtol=1e-10)
    band = r.predict(panel.iloc[:50], "confidence")
    assert_allclose(band.fit, peer.fittedvalues[:50], atol=1e-9)
    critical = stats.t.ppf(0.975, getattr(peer, "df_resid_inference", peer.df_resid))
    assert_allclose(
        band.upper - band.fit, critical * peer.get_prediction(x.iloc[:50]).se_mean, atol=1e-7
    )
    hypothesis = "C(id)[T.5] = C(id)[T.77] + x".replace("T.", "T." if "Intercept" in x else "")
    assert_allclose(r.test(hypothesis).pvalue, peer.f_test(hypothesis).pvalue, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:Aliased")
def test_an_id_in_another_state_cannot_be_predicted(panel):
    r = fr.fit("y ~ C(state) + C(id) + x", panel)
    assert r.predict({"id": 45, "state": [1, 2], "x": 0.0}).isna().tolist() == [False, True]


def test_anova_and_the_summary(panel):
    r, without = fr.fit("y ~ x + C(id)", panel), fr.fit("y ~ x", panel)
    assert r.anova().loc["C(id)", "sum_sq"] == pytest.approx(without.ssr - r.ssr)
    assert "319 coefficients" in str(r) and len(str(r).splitlines()) < 14 and len(r.params) == 321


def test_a_covariance_too_large_is_refused():
    rng = np.random.default_rng(0)
    data = {"id": np.repeat(np.arange(50_000), 2), "x": rng.normal(size=100_000)}
    data["y"] = data["x"] + rng.normal(size=100_000)
    r = fr.fit("y ~ x + C(id)", data)
    dx, dy = (data[name][1::2] - data[name][::2] for name in "xy")
    assert r.params["x"] == pytest.approx(dx @ dy / (dx @ dx), rel=1e-11) and r.bse.notna().all()
    with pytest.raises(fr.DataError, match="GB"):
        r.cov_params()
