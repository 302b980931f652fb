"""What a generalised linear model reports, beside R's glm, MASS, sandwich and car."""

import json
import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats
from sklearn import metrics

import formulareg as fr
from formulareg.cli import main
from formulareg.inference import classification
from tests.chunked import assert_close, in_chunks

R = json.loads((Path(__file__).parents[1] / "reference/glm.json").read_text())
DATA = pd.DataFrame(R["data"])


@pytest.fixture(params=R["cases"], ids=lambda case: "-".join(map(str, case["arguments"].values())))
def case(request):
    return request.param


def fitted(case, **more):
    return fr.fit(case["formula"], DATA, **case["arguments"], **more)


def in_rs_order(values):
    """R lists numbers before factors."""
    return values.sort_index(
        key=lambda names: [(":" in n, n[0] == "g", n[0] != "I") for n in names]
    )


def test_figures_equal_rs(case):
    r = fitted(case)
    for name in ("params", "bse", "pvalues"):
        assert_allclose(in_rs_order(getattr(r, name)), case[name], rtol=1e-7)
    for name in "llf aic deviance null_deviance pearson_chi2 scale df_resid theta".split():
        expected = np.nan if case[name] is None else case[name]
        assert getattr(r, name) == approx(expected, rel=1e-8, nan_ok=True), name
    assert (r.record.solution.theta_error or 0) == approx(case["theta_error"] or 0, rel=1e-5)
    found = r.influence().assign(resid_deviance=r.resid_deviance, resid_pearson=r.resid_pearson)
    for name, expected in case["rows"].items():
        # R studentises a negative binomial as if its dispersion were fitted.
        if not (name == "student_resid" and case["theta"]):
            assert_allclose(found[name][:5], expected, rtol=1e-6, err_msg=name)


def test_robust_errors_equal_sandwichs(case):
    r = fitted(case)
    for name, expected in case["robust"].items():
        assert_allclose(in_rs_order(r.with_cov(name).bse), expected, rtol=1e-7)
    assert_allclose(in_rs_order(r.with_cov("HAC", lags=3).bse), case["hac"], rtol=1e-7)
    two_way = fitted(case, cluster=["firm", "year"]).bse
    assert_allclose(in_rs_order(two_way), np.array(case["two_way"], float), rtol=1e-7)
    clustered = fitted(case, cluster="firm")
    assert_allclose(in_rs_order(clustered.bse), case["firm"], rtol=1e-7)
    assert_allclose(clustered.pvalues, 2 * stats.t(11).sf(abs(clustered.tvalues)))


def test_intervals_are_made_on_the_links_scale(case):
    r, eta, error = fitted(case), np.array(case["link"]), np.array(case["link_error"])
    half = stats.t(np.inf if case["scale"] == 1 else r.df_resid).isf(0.05) * error
    expected = np.array([eta, eta - half, eta + half]).T
    assert_allclose(r.predict(DATA[:3], "confidence", 0.1, scale="link"), expected, rtol=1e-6)
    means = r.record.solution.family.mean(expected)
    means[:, 1:].sort()
    assert_allclose(r.predict(DATA[:3], "confidence", 0.1), means, rtol=1e-6)


def test_tests_equal_rs(case):
    r, robust = fitted(case), fitted(case, cov_type="HC1")
    smaller = fr.fit(case["formula"] + " - x:g", DATA, **case["arguments"])
    assert fr.anova(smaller, r).iloc[-1, -1] == approx(case["nested"], rel=1e-6)
    wald = robust.anova()
    assert fr.anova(smaller, robust).iloc[-1, -1] == approx(wald.iloc[-1, -1])
    names = [name for name in r.params.index if ":" in name]
    assert robust.test([f"{name} = 0" for name in names]).pvalue == approx(wald.iloc[-1, -1])
    if "0 +" not in case["formula"]:  # Without an intercept, R codes the smaller models anew.
        assert_allclose(r.anova(1).iloc[:, -1], case["type1"], rtol=1e-6)
        assert_allclose(r.anova().iloc[:, -1], case["type2"], rtol=1e-6)
        assert_allclose(wald["chi2"] if "chi2" in wald else wald.F * wald.df, case["wald"], 1e-6)
        assert r.anova(3).iloc[-1, -1] == approx(case["type2"][-1], rel=1e-6)


def test_it_validates_saves_and_plots(case, tmp_path):
    r = fitted(case, cluster="firm")
    for each in (r, fitted(case), r.with_cov("HC3"), r.with_cov("HAC")):
        assert set(fr.validate(each, DATA).table.status.filter(regex="params|bse")) == {"agrees"}
    assert fr.validate(r, DATA).ok and not fr.validate(r, DATA.assign(x=DATA.x * 1.001)).ok
    r.save(tmp_path / "model.json")
    for twin in (fr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(r))):
        assert str(twin) == str(r) and twin.model == r.model and twin.glance().equals(r.glance())
        assert twin.predict(DATA, "confidence").equals(r.predict(DATA, "confidence"))
        assert twin.evaluate(DATA).equals(r.evaluate(DATA))
    assert max(map(len, str(r).splitlines())) <= 80
    titles = [ax.get_title("left") + ax.get_title() for ax in r.plot().axes]
    assert any("ROC" in title for title in titles) == ("yes" in r.response or "won" in r.response)
    curve = r.plot_fit(
        "x", at={"g": "a", "z": 2} if "z" in case["formula"][4:] else {"g": "a"}
    ).lines[0]
    assert_allclose(
        curve.get_ydata(), r.predict(pd.DataFrame({"x": curve.get_xdata(), "g": "a", "z": 2}))
    )
    plt.close("all")


def test_slopes_are_on_the_responses_scale():
    for formula, peer, family in [
        ("yes", smf.logit, "binomial"),
        ("count", smf.poisson, "poisson"),
    ]:
        data = DATA.assign(t=1 * (DATA.g == "b"))
        theirs = peer(f"{formula} ~ x + z + t", data).fit(disp=0, tol=1e-12)
        ours = fr.fit(f"{formula} ~ x + z + C(t)", data, family=family).slopes(["x", "z", "t"])
        effects = theirs.get_margeff(dummy=True)
        assert_allclose(ours.iloc[:, :2].T, [effects.margeff, effects.margeff_se], rtol=1e-7)


def test_slopes_go_through_every_term_and_the_offset():
    r = fr.fit("count ~ poly(x, 2) * g + log(z) + offset(log(z))", DATA, family="poisson")
    for name in ("x", "z"):
        up, down = (r.predict(DATA.assign(**{name: DATA[name] + h})) for h in (1e-5, -1e-5))
        expected = ((up - down) / 2e-5).groupby(DATA.g).mean()
        assert_allclose(r.slopes(name, by="g").estimate, expected, rtol=1e-7)


def test_an_unseen_level_averages_the_means():
    r, new = fr.fit("yes ~ x + g", DATA, family="binomial"), pd.DataFrame({"x": [1.0], "g": "new"})
    shares = DATA.g.value_counts(normalize=True).sort_index()
    means = r.predict(pd.DataFrame({"x": 1.0, "g": shares.index})).to_numpy()
    rows = pd.DataFrame({"Intercept": 1, "g[T.b]": [0, 1, 0], "g[T.c]": [0, 0, 1], "x": 1})
    mean, gradient = shares @ means, (shares.to_numpy() * means * (1 - means)) @ rows
    half = 1.959964 * (gradient @ r.cov_params() @ gradient) ** 0.5 / (mean * (1 - mean))
    expected = stats.logistic.cdf(stats.logistic.ppf(mean) + np.array([0, -half, half]))
    assert_allclose(r.predict(new, "confidence", unseen="average").iloc[0], expected, rtol=1e-6)


def test_ratios_and_mcfadden():
    r = fr.fit("yes ~ x + g", DATA, family="binomial")
    assert_allclose(r.tidy(exp=True)[["lower", "upper"]], np.exp(r.conf_int()))
    assert r.tidy(exp=True).pvalue.equals(r.tidy().pvalue)
    expected = smf.logit("yes ~ x + g", DATA).fit(disp=0).prsquared
    assert (
        r.prsquared
        == approx(expected)
        == r.model.replace(formula="yes ~ 0 + g + x").fit(DATA).prsquared
    )
    with pytest.raises(fr.DataError, match="slopes"):
        fr.fit("yes ~ x", DATA, family="binomial", link="probit").tidy(exp=True)


def test_evaluate(monkeypatch):
    r, test = fr.fit("yes ~ x + g", DATA[:50], family="binomial", weights="w"), DATA[50:]
    scores, p, w = r.evaluate(test), r.predict(test), {"sample_weight": test.w}
    assert scores.log_loss == approx(metrics.log_loss(test.yes, p, **w)) == scores.deviance / 2
    assert scores.auc == approx(metrics.roc_auc_score(test.yes, p, **w))
    assert scores.accuracy == approx(metrics.accuracy_score(test.yes, p > 0.5, **w))
    assert scores.mse == approx(metrics.brier_score_loss(test.yes, p, **w))
    monkeypatch.setattr(classification, "MOST_DISTINCT", 30)
    pooled = r.evaluate(in_chunks(test, 20))
    assert (pooled.accuracy, pooled.auc) == (approx(scores.accuracy), approx(scores.auc, abs=0.03))
    r = fr.fit("claim ~ x", DATA[:50], family="tweedie")
    expected = metrics.mean_tweedie_deviance(test.claim, r.predict(test), power=1.5)
    assert r.evaluate(test).deviance == approx(expected) and "auc" not in r.evaluate(test)


def test_the_bootstrap_is_near_the_robust_errors():
    r = fr.fit("count ~ x + offset(log(z))", DATA, family="poisson", cov_type="HC0")
    assert_allclose(r.bootstrap(200).bse, r.bse, rtol=0.25)


def test_the_gaussian_with_no_link_is_least_squares():
    r, ols = (
        fr.fit("size ~ x + g", DATA, cluster="firm", **more)
        for more in ({"family": "gaussian"}, {})
    )
    assert r.tidy().equals(ols.tidy()) and r.anova().equals(ols.anova())
    assert r.predict(DATA, "prediction").equals(ols.predict(DATA, "prediction"))
    assert (r.deviance, r.null_deviance) == approx((ols.ssr, DATA["size"].var() * 89))
    assert r.evaluate(DATA).deviance == approx(ols.mse)


def test_checks_find_what_is_wrong_and_nothing_else():
    rng = np.random.default_rng(2)  # Each check flags one sound fit in twenty.
    x = rng.normal(size=1500)
    mean = np.exp(0.5 + x / 2)

    def flagged(y, family):
        r = fr.fit("y ~ x", {"y": y, "x": x}, family=family)
        table = r.check().table
        return set(table.index[table.flagged]), str(r)

    for family, y in {
        "poisson": rng.poisson(mean),
        "binomial": 1 * (x > rng.logistic(size=1500)),
        "gamma": rng.gamma(2, mean),
        "negative_binomial": rng.poisson(rng.gamma(2, mean)),
    }.items():
        found, text = flagged(y, family)
        assert not found and "overdispersed" not in text, family
    found, text = flagged(y, "poisson")
    assert "overdispersion" in found and "overdispersed" in text and "negative_binomial" in text
    assert "excess zeros" in flagged(rng.poisson(mean) * (rng.random(1500) < 0.8), "poisson")[0]
    assert {"curvature", "calibration"} <= flagged(x + x**2 > rng.logistic(size=1500), "binomial")[
        0
    ]
    assert "outliers" in flagged(np.r_[40, rng.poisson(mean[1:])], "poisson")[0]
    assert "quasibinomial" in str(fr.fit("cbind(won, trials - won) ~ 1", DATA, family="binomial"))


def test_the_command_line(tmp_path, capsys):
    data, model = tmp_path / "rows.csv", str(tmp_path / "model.json")
    DATA.assign(yes=np.where(DATA.yes, "yes", "no")).to_csv(data)
    family = ["--family", "binomial", "--link", "probit"]
    assert (
        main(["fit", "yes ~ x", str(data), *family, "--save", model, "--check", "--validate"]) == 0
    )
    assert "success is 'yes'" in capsys.readouterr().out
    assert main(["predict", model, str(data), "--scale", "link"]) == 0
    expected = fr.fit("yes ~ x", DATA, family="binomial", link="probit").predict(DATA, scale="link")
    assert_allclose(np.array(capsys.readouterr().out.split()[1:], float), expected)
    assert main(["fit", "count ~ x", str(data), "--family", "poisson", "--format", "json"]) == 0
    assert "null_deviance" in capsys.readouterr().out


def test_fits_of_other_families_are_not_nested():
    a, b = (
        fr.fit("count ~ x", DATA, family="poisson"),
        fr.fit("count ~ x + g", DATA, family="tweedie"),
    )
    with pytest.raises(fr.DataError, match="differ in family"):
        fr.anova(a, b)
    assert_close(
        a.vif(), pd.DataFrame({"vif": 1.0, "df": 1, "se_factor": 1.0}, pd.Index(["x"], name="term"))
    )
