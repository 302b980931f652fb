import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.stattools import jarque_bera

import formulareg as fr
from tests.random_models import random_frame

R = json.loads((Path(__file__).parents[1] / "reference/lm.json").read_text())
PENGUINS = "body_mass_g ~ species * sex + flipper_length_mm"


@pytest.fixture
def weighted(penguins):
    return fr.fit(PENGUINS, penguins, weights="bill_depth_mm")


@pytest.fixture
def panel():
    grunfeld = fr.load_dataset("grunfeld")
    return fr.fit("invest ~ value + capital", grunfeld, weights=np.sqrt(grunfeld.capital))


@pytest.fixture
def frame():
    return random_frame(np.random.default_rng(1), 300)


def same_numbers(ours, theirs):
    assert_allclose(
        np.array(ours, dtype=float), np.array(theirs, dtype=float), rtol=1e-8, atol=1e-300
    )


def test_known_small_cases(d):
    hc3, clustered = fr.fit("y ~ x", d, cov_type="HC3"), fr.fit("y ~ x", d, cluster="g")
    assert (hc3.bse["x"], hc3.pvalues["x"]) == approx((0.522836, 0.005333), abs=1e-6)
    assert (clustered.bse["x"], clustered.pvalues["x"]) == approx((0.571109, 0.059955), abs=1e-6)
    table = fr.fit("y ~ x + g", d).anova(type=1)
    assert list(table.index) == ["x", "g", "Residual"] and list(table) == [
        "df",
        "sum_sq",
        "F",
        "PR(>F)",
    ]
    assert list(table.sum_sq) == approx([208.148810, 3.304390, 25.421801])


def test_a_leverage_of_one(d):
    r = fr.fit("y ~ x + I(x == 8)", d, cov_type="HC3")
    same_numbers(r.bse.dropna(), smf.ols("y ~ x", d[:7]).fit(cov_type="HC3").bse)
    assert np.isnan(r.loo_mse) and "rests on one row" in " ".join(r.notes)
    assert r.influence().loc[7].isna().tolist() == [False, True, True, True, True]


def test_robust_errors_equal_sandwichs(weighted, panel):
    for kind, errors in R["hc"].items():
        same_numbers(sorted(weighted.with_cov(kind).bse), sorted(errors.values()))
    same_numbers(panel.with_cov(cluster="firm").bse, list(R["firm"].values()))
    same_numbers(panel.with_cov(cluster=["firm", "year"]).bse, list(R["firm_year"].values()))
    same_numbers(panel.with_cov("HAC", lags=4).bse, list(R["hac"].values()))


COVARIANCES = [{"cov_type": f"HC{n}"} for n in range(4)] + [{"cov_type": "HAC", "lags": 5}]
COVARIANCES += [{"cov_type": "HAC", "lags": 0}, {"cluster": "k"}, {"cluster": ["k", "month"]}]


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_everything_follows_the_covariance(covariance):
    rng = np.random.default_rng(0)
    frame = random_frame(rng, 20_000).assign(month=rng.integers(40, size=20_000))  # Several blocks.
    frame.loc[::50, "x1"] = np.nan
    r, used = fr.fit("y ~ x1 * a + x3", frame, weights="w", **covariance), frame.dropna()
    kind, settings = covariance.get("cov_type", "cluster"), {}
    if "cluster" in covariance:
        settings = {"groups": used[covariance["cluster"]].to_numpy()}
    if "lags" in covariance:
        settings = {"maxlags": covariance["lags"]}
    peer = smf.wls("y ~ x1 * a + x3", used, weights=used.w).fit(
        cov_type=kind, cov_kwds=settings, use_t=True
    )
    for name in ("bse", "pvalues", "fvalue", "f_pvalue"):
        same_numbers(getattr(r, name), getattr(peer, name))
    same_numbers(r.conf_int(), peer.conf_int())
    ours, theirs = (
        r.test("x3 = 0, a[T.q] = 1 + x1:a[T.r]"),
        peer.f_test("x3 = 0, a[T.q] = 1 + x1:a[T.r]"),
    )
    same_numbers(
        [ours.statistic, ours.pvalue, *ours.df], [theirs.fvalue, theirs.pvalue, 2, theirs.df_denom]
    )
    same_numbers(fr.fit("y ~ x1 * a + x3", frame, weights="w").with_cov(**covariance).bse, r.bse)


@pytest.mark.parametrize("covariance", [{}, *COVARIANCES[1:5], {"cluster": "k"}])
def test_frequencies_are_repeated_rows(frame, covariance):
    formula, settings = "y ~ poly(x1, 2) * a + log(pos)", {"weights": "w", **covariance}
    r = fr.fit(formula, frame, freq_weights="f", **settings)
    repeated = fr.fit(formula, frame.loc[frame.index.repeat(frame.f)], **settings)
    same_numbers([*r.bse, r.fvalue, r.loo_mse], [*repeated.bse, repeated.fvalue, repeated.loo_mse])
    same_numbers(r.influence(), repeated.influence().groupby(level=0).first())
    for table in (
        lambda f: f.anova(),
        lambda f: f.vif(),
        lambda f: f.check().table.statistic,
        lambda f: f.slopes(),
    ):
        assert_allclose(table(r), table(repeated), rtol=1e-7)


def test_the_robust_f_does_not_depend_on_how_the_constant_is_coded(frame):
    cells, contrasts = (fr.fit(f"y ~ {n} + a + x1", frame, cov_type="HC1") for n in (0, 1))
    assert cells.fvalue == approx(contrasts.fvalue, rel=1e-10)


def test_bad_clusters(d):
    r = fr.fit("y ~ x", d)
    with pytest.raises(fr.DataError, match="one cluster"):
        r.with_cov(cluster=[1] * 8)
    with pytest.raises(fr.DataError, match="missing in 1"):
        r.with_cov(cluster=d.g.mask(d.x == 1))
    few = fr.fit("y ~ x + z + w", d, cluster="g")
    assert np.isnan(few.fvalue) and "no overall F" in str(few)
    with pytest.raises(fr.DataError, match="singular"):
        few.test("x = 0, z = 0, w = 0")


def test_hypotheses(weighted, d):
    text = ["sex[T.male] = 500", "species[T.Gentoo] = 2 * species[T.Chinstrap]"]
    same_numbers(weighted.with_cov("HC1").test(text).statistic, R["hypothesis"])
    r = fr.fit("y ~ x + I(x^2) + `unit price`", d.assign(**{"unit price": d.z}))
    assert r.test("I(x^2)").pvalue == approx(r.pvalues["I(x ** 2)"])
    assert r.test("`unit price` = 0, 2*unit price = 0").statistic == approx(
        r.tvalues["unit price"] ** 2
    )
    for text, message in [
        ("X = 1", "Did you mean 'x'"),
        ("x * x = 1", "linear"),
        ("x = 0, x = 1", "contradict"),
        ("", "linear"),
    ]:
        with pytest.raises(fr.FormulaError, match=message):
            r.test(text)


def test_tests_of_raw_powers_keep_their_digits():
    t = np.arange(2001.0, 2031)
    data = {"t": t, "y": np.sin(t) + (t - 2010) ** 2 / 50}
    raw, centred = (
        fr.fit(f"y ~ {x} + I({x}**2) + I({x}**3)", data, cov_type="HC1") for x in ("t", "center(t)")
    )
    assert raw.fvalue == approx(centred.fvalue, rel=1e-6)
    assert_allclose(raw.anova(1).sum_sq, centred.anova(1).sum_sq, rtol=1e-6)
    assert_allclose(raw.slopes(), centred.slopes(), rtol=1e-5)


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_anova_equals_cars(weighted, penguins, kind):
    table, expected = weighted.anova(kind), R["anova"][f"type{kind}"]
    same_numbers(table.T, [expected[name] for name in ("Df", "Sum Sq", "F value", "Pr(>F)")])
    recoded = PENGUINS.replace("species", "C(species, Helmert)")
    same_numbers(fr.fit(recoded, penguins, weights="bill_depth_mm").anova(kind), table)
    if kind > 1:
        same_numbers(weighted.with_cov("HC3").anova(kind).F, R["anova"][f"robust{kind}"]["F"])


@pytest.mark.filterwarnings("ignore:Aliased")
def test_anova_with_empty_cells(penguins):
    r = fr.fit("body_mass_g ~ species * island + sex", penguins)
    same_numbers(
        r.anova(2)[["df", "F"]].T, [R["anova"]["empty"][name] for name in ("Df", "F value")]
    )
    same_numbers(r.anova(1).sum_sq.drop("species:island"), R["anova"]["empty1"]["Sum Sq"])
    with pytest.raises(fr.DataError, match="type=2"):
        r.anova(3)


def test_nested_anova(frame):
    formulas = ["y ~ x1", "y ~ poly(x1, 2) + a", "y ~ x1 * a + I(x1**2) + x3"]
    table = fr.anova(*(fr.fit(formula, frame, weights="w") for formula in formulas))
    plain = [formula.replace("poly(x1, 2)", "x1 + I(x1**2)") for formula in formulas]
    peer = anova_lm(*(smf.wls(formula, frame, weights=frame.w).fit() for formula in plain))
    same_numbers(table.iloc[1:, :5], peer.iloc[1:, :5])
    assert table["PR(>F)"].iloc[2] == approx(peer["Pr(>F)"].iloc[2])
    small, large = fr.fit("y ~ x1", frame), fr.fit("y ~ x1 + x3 + pos", frame, cov_type="HC3")
    assert fr.anova(small, large).F.iloc[1] == approx(large.test("x3, pos").statistic)


@pytest.mark.parametrize(
    "formula, settings, message",
    [
        ("y ~ x + gap", {}, "different rows"),
        ("log(y) ~ x + z", {}, "different responses"),
        ("y ~ x + z", {"weights": "w"}, "different weights"),
        ("y ~ z + w", {}, "not nested"),
        ("y ~ x + z + offset(w)", {}, "not nested"),
        ("y ~ 1", {}, "smaller model first"),
    ],
)
def test_nested_anova_says_what_is_wrong(d, formula, settings, message):
    d["gap"] = d.z.mask(d.x == 1)
    with pytest.raises(fr.DataError, match=message):
        fr.anova(fr.fit("y ~ x", d), fr.fit(formula, d, **settings))


@pytest.mark.parametrize(("column", "message"), [("x", "not nested"), ("y", "responses")])
def test_nested_anova_is_not_fooled_by_equal_names(d, column, message):
    other = d.assign(**{column: d[column] ** 2})
    with pytest.raises(fr.DataError, match=message):
        fr.anova(fr.fit("y ~ x", d), fr.fit("y ~ x + z", other))


def test_influence_and_vif_equal_rs(weighted, penguins):
    for name, values in R["influence"].items():
        same_numbers(weighted.influence()[name].iloc[:12], values)
    additive = "body_mass_g ~ species + poly(flipper_length_mm, 2) + sex"
    same_numbers(fr.fit(additive, penguins, weights="bill_depth_mm").vif().vif, R["vif"])


def test_checks_equal_rs(penguins, panel):
    r = fr.fit(PENGUINS, penguins)
    expected = [R["reset"], R["breusch_pagan"], jarque_bera(r.resid)[0], R["ljung_box"]]
    same_numbers(r.check().table.statistic.iloc[:4], expected)
    same_numbers(panel.check().table.pvalue["outliers"], R["outlier"])


@pytest.mark.parametrize(
    "check, spoil",
    [
        ("curvature", lambda f: f.assign(y=f.y + f.x**2)),
        ("unequal variance", lambda f: f.assign(y=f.x + f.e * np.exp(f.x / 2))),
        ("non-normal errors", lambda f: f.assign(y=f.x + f.e**2)),
        ("autocorrelation", lambda f: f.assign(y=f.y + np.roll(f.e, 1))),
        ("outliers", lambda f: f.assign(y=f.y + 9 * (f.index == f.index[5]))),
        ("collinearity", lambda f: f.assign(z=f.x + f.z / 10)),
    ],
)
def test_each_check_finds_its_fault(check, spoil):
    clean = pd.DataFrame(np.random.default_rng(3).normal(size=(300, 3)), columns=list("xze"))
    clean = clean.assign(y=clean.x + clean.e).set_axis(pd.date_range("2020", periods=300))
    assert fr.fit("y ~ x + z", clean).check().ok
    checks = fr.fit("y ~ x + z", spoil(clean)).check()
    assert checks.table.flagged[check] and f"{check.capitalize()}, FLAGGED" in str(checks)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ g", "y ~ 0 + x", "I(2 * x) ~ x", "y ~ C(x)"])
def test_checks_of_degenerate_fits(d, formula):
    assert len(fr.fit(formula, d).check().table) == 6


def test_slopes_equal_the_calculus(frame):
    r = fr.fit("y ~ x1 * a + I(x1**2):x2 + log(pos) + offset(2 * x2)", frame, cov_type="HC1")
    gradient = pd.DataFrame(0.0, ["x1", "pos", "x2", "a[T.q]"], r.params.index)
    gradient.loc["x1", ["x1", "x1:a[T.q]", "x1:a[T.r]"]] = (
        1,
        (frame.a == "q").mean(),
        (frame.a == "r").mean(),
    )
    gradient.loc[["x1", "x2"], "I(x1 ** 2):x2"] = (
        (2 * frame.x1 * frame.x2).mean(),
        (frame.x1**2).mean(),
    )
    gradient.loc["pos", "log(pos)"] = (1 / frame.pos).mean()
    gradient.loc["a[T.q]", ["a[T.q]", "x1:a[T.q]"]] = 1, frame.x1.mean()
    slopes = r.slopes().loc[gradient.index]
    same_numbers(slopes.estimate, gradient @ r.params + [0, 0, 2, 0])
    same_numbers(slopes.std_error**2, np.diag(gradient @ r.cov_params() @ gradient.T))
    b = r.params
    by_group = r.slopes("x1", at={"x1": [0, 1], "x2": 3}, by="a").estimate
    same_numbers(by_group["x1", 1, 3, "q"], b["x1"] + b["x1:a[T.q]"] + 6 * b["I(x1 ** 2):x2"])


@pytest.mark.parametrize("method", ["ols", "lad", "ridge"])
def test_slopes_through_a_spline_are_those_of_the_predictions(frame, method):
    r = fr.fit("y ~ ns(x1, df=4) * b + x2:many", frame, method)
    change = (
        r.predict(frame.assign(x1=frame.x1 + 1e-6)) - r.predict(frame.assign(x1=frame.x1 - 1e-6))
    ) / 2e-6
    assert_allclose(
        r.slopes("x1", by="number").estimate, change.groupby(frame.number).mean(), rtol=1e-7
    )


def test_slopes_refuse_what_has_none(d):
    with pytest.raises(fr.DataError, match="jumps"):
        fr.fit("y ~ ifelse(x > 4, 1, 0)", d).slopes()
    with pytest.raises(fr.DataError, match="Did you mean 'x'"):
        fr.fit("y ~ x", d).slopes("xx")
    days = d.assign(x=pd.date_range("2020-01-01", periods=8))
    assert fr.fit("y ~ x", days).slopes().estimate.item() == approx(2.226190)
    with pytest.warns(fr.FormularegWarning):
        assert fr.fit("y ~ x + v + z", d.assign(v=2 * d.x)).slopes().estimate.isna().tolist() == [
            True,
            True,
            False,
        ]


@pytest.mark.parametrize("method", ["ols", "lad", "gd", "lasso"])
def test_the_bootstrap_equals_refitting_resampled_rows(frame, method):
    r = fr.fit("y ~ x1 + x2", frame, method, weights="w")
    model = r.model.replace(penalty=r.penalty) if method == "lasso" else r.model
    rng = np.random.default_rng(5)
    refits = [model.fit(frame.iloc[rng.integers(300, size=300)]).params for _ in range(3)]
    assert_allclose(r.bootstrap(3, seed=5).samples, refits, atol=1e-4 if method == "gd" else 1e-9)


def test_the_bootstrap_approaches_the_sandwich(frame):
    frame["y"] += 2 * np.sin(frame.k)
    r = fr.fit("y ~ x1 + I(k > 25)", frame)
    assert_allclose(r.bootstrap(600).bse, r.with_cov("HC0").bse, rtol=0.1)
    by_cluster = r.bootstrap(600, cluster="k")
    assert_allclose(by_cluster.bse, r.with_cov(cluster="k").bse, rtol=0.1)
    assert by_cluster.samples.equals(r.with_cov(cluster="k").bootstrap(600).samples)
    assert "600 resamples of clusters" in str(by_cluster)


def test_a_resample_without_the_reference_level_gives_no_contrast(frame):
    frame.loc[:1, "a"] = "first"
    samples = fr.fit("y ~ a + x1", frame).bootstrap(40).samples
    lacking = samples["a[T.p]"].isna()
    assert 0 < lacking.sum() < 40 and samples.x1.notna().all()
    assert samples[lacking].drop(columns="x1").isna().all(axis=None)


@pytest.mark.parametrize("kind", ["classical", "HC3", "cluster", "lad"])
def test_intervals_cover_95_percent(kind):
    rng, reps, group = np.random.default_rng(0), 600, np.arange(300) // 5
    settings = {"HC3": {"cov_type": "HC3"}, "cluster": {"cluster": group}, "lad": {"method": "lad"}}
    model, hits = fr.Model("y ~ x", **settings.get(kind, {})), 0
    for _ in range(reps):
        x, noise = rng.normal(size=(2, 300))
        if kind == "cluster":
            x, noise = x + rng.normal(size=60)[group], noise + rng.normal(size=60)[group]
        y = 1 + 2 * x + noise * (0.2 + abs(x) if kind == "HC3" else 1)
        low, high = model.fit({"x": x, "y": y}).conf_int().loc["x"]
        hits += low < 2 < high
    assert abs(hits / reps - 0.95) < 3 * np.sqrt(0.95 * 0.05 / reps)


@pytest.mark.parametrize("formula", ["y ~ a * b", "y ~ C(id)"])
def test_coefficients_that_fit_whole_clusters_are_not_tested(formula):
    rng = np.random.default_rng(0)
    ids = np.arange(1600) % 400
    data = pd.DataFrame({"id": ids, "a": ids % 2, "b": ids // 200, "y": rng.normal(9, 1, 1600)})
    r = fr.fit(formula, data, cluster="a" if "a" in formula else "id")
    assert r.bse.isna().all() and r.pvalues.isna().all() and np.isnan(r.fvalue)
    assert (
        "rests on one cluster" in " ".join(r.notes)
        and "*" not in str(fr.table([r], stars=True))[:400]
    )
    assert fr.validate(r, data).ok
    with pytest.warns(fr.FormularegWarning, match="cannot be tested"):
        assert r.anova()["F"].isna().all()


def test_checks_do_not_advise_the_errors_already_chosen():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 9, 500)
    data = {"x": x, "y": x + x * rng.normal(size=500)}
    plain, robust = (fr.fit("y ~ x", data, cov_type=kind).check() for kind in (None, "HC3"))
    assert "Use cov_type='HC3'" in str(plain) and "Use cov_type='HC3'" not in str(robust)


def test_the_bootstrap_of_several_outputs_joins_as_a_result_does(d):
    r = fr.fit("y + z ~ x", d)
    assert r.bootstrap(50).bse["z"].equals(r["z"].bootstrap(50).bse)
    assert r.test("x = 0").pvalue.tolist() == approx(r.pvalues.loc["x"].tolist())
