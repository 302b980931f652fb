"""Two-stage least squares, and R's values for it and for absorbed factors."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import formulareg as fr
from tests.panels import assert_like_dummies, panel, quiet_fit

R = json.loads((Path(__file__).parents[1] / "reference/panels.json").read_text())
DATA = panel()
SMALL = {"z": [0] * 4 + [1] * 4, "x": [1, 2, 4, 5, 4, 5, 7, 8], "y": [2, 5, 8, 11, 9, 10, 15, 16]}


@pytest.mark.parametrize(
    "case", R["fits"], ids=lambda case: f"{case['formula']} {case['settings']}"
)
def test_fixest_aer_and_estimatr(case):
    r = fr.fit(case["formula"], R["data"], **case["settings"])
    assert r.params.to_dict() == pytest.approx(case["params"], rel=1e-8)
    assert r.bse.to_dict() == pytest.approx(case["bse"], rel=1e-7)
    if "rsquared" in case:
        assert r.rsquared == pytest.approx(case["rsquared"])
    if "tests" in case:
        tests = r.instrument_tests()["statistic"]
        found = [*tests.filter(like="First"), tests["Endogeneity"], tests["Overidentification"]]
        known = [each for each in case["tests"] if each is not None]
        assert found[: len(known)] == pytest.approx(known, rel=1e-7)


def test_a_case_in_exact_arithmetic():
    r = fr.fit("y ~ 1 | x ~ z", SMALL)
    assert r.params.to_dict() == pytest.approx({"Intercept": 0.5, "x": 2})
    assert (r.bse["x"], r.ssr) == pytest.approx((0.136083, 2), abs=1e-6)
    assert r.first_stage["x"].fvalue == pytest.approx(5.4)
    assert r.instrument_tests().loc["First-stage F of x", "statistic"] == pytest.approx(5.4)
    assert r.predict({"x": [0, 10]}).tolist() == pytest.approx([0.5, 20.5])
    assert r.evaluate({"x": [0], "y": [1.5]})["mse"] == pytest.approx(1)
    np.testing.assert_allclose(r.resid, np.subtract(SMALL["y"], 0.5) - 2 * np.array(SMALL["x"]))
    assert "weak" in r.notes[0]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | p ~ I(3 * p)", "fit 'p' exactly"),
        ("y ~ x | a | p ~ I(3 * p + a) + z1", "fit 'p' exactly"),
        ("y ~ x | p ~ I(2 * x)", "do not identify 'p'"),
        ("y ~ x | p + q ~ z1", "do not identify 'q'.*Add 1 more"),
        ("y ~ x | p + q ~ z1 + I(z1 - x)", "do not identify 'q'"),
        ("y ~ x | a + b | p ~ I(sin(a) + b)", "do not identify 'p'"),
        ("y ~ 0 | p ~ I(0 * z1)", "do not identify 'p'"),
    ],
)
def test_unidentified_models_are_refused(formula, message):
    with pytest.raises(fr.DataError, match=message):
        fr.fit(formula, DATA)


def test_an_instrument_that_is_exactly_irrelevant_is_refused():
    with pytest.raises(fr.DataError, match="do not identify"):
        fr.fit("y ~ 1 | x ~ z", SMALL | {"x": [0.1, -0.3, 0.2, 0, 0.7, -0.1, -0.6, 0]})


def test_an_endogenous_column_that_the_factors_absorb_is_aliased():
    r = quiet_fit("y ~ x | a | p + sin(a) ~ z1", DATA)
    assert r.aliased == ["sin(a)"]
    assert r.bse["p"] == pytest.approx(fr.fit("y ~ x | a | p ~ z1", DATA).bse["p"])


def test_columns_that_share_one_combination_of_instruments_are_weak():
    data = panel(900).assign(p=lambda d: d.z1 + d.z2 + d.v, q=lambda d: d.z1 + d.z2 + d.z3)
    r = fr.fit("y ~ x | p + q ~ z1 + z2", data)
    tests = r.instrument_tests()["statistic"]
    assert (tests.filter(like="First") > 300).all()
    assert sum("are weak" in note for note in r.notes) == 2
    # Sanderson and Windmeijer's steps.
    data["left"] = fr.fit("p ~ x | q ~ z1 + z2", data).resid
    expected = 2 * fr.fit("left ~ x + z1 + z2", data).test("z1 = 0, z2 = 0").statistic
    assert tests["Conditional F of p"] == pytest.approx(expected)


def test_instruments_that_vary_only_between_clusters_are_weak():
    rng, g = np.random.default_rng(3), np.arange(2000) // 100
    z, shared = rng.normal(size=(2, 20))[:, g]
    shared -= np.polyval(np.polyfit(z, shared, 1), z)
    x = 0.2 * z + shared + rng.normal(size=2000)
    data = {"g": g, "z": z, "x": x, "y": x + rng.normal(size=2000)}
    assert not fr.fit("y ~ 1 | x ~ z", data).notes
    assert "are weak" in fr.fit("y ~ 1 | x ~ z", data, cluster="g").notes[0]


def test_hansens_j_is_that_of_two_step_gmm():
    r = fr.fit("y ~ x | p ~ z1 + z2 + z3", DATA, cluster="a")
    x, z = (
        DATA.assign(one=1)[["one", "x", *rest]].to_numpy() for rest in (["p"], ["z1", "z2", "z3"])
    )
    scores = pd.DataFrame(z * r.resid.to_numpy()[:, None]).groupby(DATA["a"]).sum().to_numpy()
    root = np.linalg.inv(np.linalg.cholesky(scores.T @ scores))
    (expected,) = np.linalg.lstsq(root @ z.T @ x, root @ z.T @ DATA["y"])[1]
    assert r.instrument_tests().loc["Overidentification", "statistic"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"cov_type": "HC3"},
        {"cluster": "a", "weights": "w"},
        {"cov_type": "HAC"},
        {"cluster": "c"},
    ],
)
@pytest.mark.parametrize("units", [60, 400])
def test_absorbed_factors_equal_their_dummies(settings, units):
    data, ending = panel(4 * units, units=units), "p + q ~ z1 + z2 + z3"
    r = fr.fit(f"y ~ x | a + b | {ending}", data, **settings)
    dummies = fr.fit(f"y ~ x + C(a) + C(b) | {ending}", data, **settings)
    assert_like_dummies(r, dummies)
    ours, theirs = (each.instrument_tests().drop("Overidentification") for each in (r, dummies))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-7)


def test_a_large_fit_takes_its_stages_from_one_pass():
    data, ending = panel(40_000, units=500), "p + q ~ z1 + z2 + z3"
    r = fr.fit(f"y + y2 ~ x | a + b | {ending}", data, weights="w")["y2"]
    assert_like_dummies(r, fr.fit(f"y2 ~ x + C(a) + C(b) | {ending}", data, weights="w"), 1e-10)
    with pytest.raises(fr.DataError, match="do not identify 'q'"):
        fr.fit("y ~ x + v + z2 | a + b | p + q ~ z1", data)


@pytest.mark.parametrize("errors", [{}, {"cov_type": "HC1"}, {"cluster": "state"}])
def test_frequencies_are_repeated_rows(errors):
    formula = "y ~ x | a | p ~ z1 + z2"
    r = fr.fit(formula, DATA, freq_weights="f", **errors)
    repeated = fr.fit(formula, DATA.loc[DATA.index.repeat(DATA["f"])], **errors)
    pd.testing.assert_frame_equal(r.tidy(), repeated.tidy(), rtol=1e-9)
    pd.testing.assert_frame_equal(r.instrument_tests(), repeated.instrument_tests(), rtol=1e-9)


def test_factors_and_products_may_be_endogenous(tmp_path):
    data = DATA.assign(kind=np.where(DATA["p"] > 0, "on", "off"), on=1.0 * (DATA["p"] > 0))
    data.loc[3, "y"] = data.loc[5, "z1"] = np.nan
    r = fr.fit("y ~ x | kind + q:x ~ z1 + z3:x + C(c)", data, cluster="a")
    plain = fr.fit("y ~ x | on + I(q * x) ~ z1 + z3:x + C(c)", data, cluster="a")
    np.testing.assert_allclose(r.bse.iloc[[0, 2, 1, 3]], plain.bse)
    stage = r.first_stage["kind[T.on]"]
    expected = fr.fit("on ~ x + z1 + z3:x + C(c)", data.dropna(), cluster="a")
    pd.testing.assert_series_equal(stage.bse, expected.bse[stage.bse.index])
    stage.save(tmp_path / "stage.json")
    new = data[["x", "z1", "z3", "c"]]
    np.testing.assert_allclose(fr.load(tmp_path / "stage.json").predict(new), expected.predict(new))


def test_the_rest_of_a_result():
    r = fr.fit("y + y2 ~ x + g | p ~ z1 + z2", DATA, cov_type="HC1")["y2"]
    alone = fr.fit("y2 ~ x + g | p ~ z1 + z2", DATA).with_cov("HC1")
    pd.testing.assert_frame_equal(r.instrument_tests(), alone.instrument_tests())
    assert r.anova().loc["p", "F"] == pytest.approx(r.tvalues["p"] ** 2)
    assert r.slopes("p").loc["p", "std_error"] == pytest.approx(r.bse["p"])
    assert r.bootstrap(100).bse["p"] == pytest.approx(r.bse["p"], rel=0.3)
    band = r.predict({"x": [0], "g": ["r"], "p": [0]}, "confidence").iloc[0]
    assert [band["lower"], band["upper"]] == pytest.approx(r.conf_int().iloc[0].tolist())
    folds = DATA.index % 2
    held = alone.model.fit(DATA[folds == 0]).predict(DATA[folds == 1])
    np.testing.assert_allclose(fr.cross_validate(alone, DATA, folds).predictions[held.index], held)
    with pytest.raises(AttributeError, match="likelihood"):
        _ = r.aic
    assert "aic" not in r.glance()


def test_a_spare_instrument_that_adds_nothing_is_noted():
    r = fr.fit("y ~ x | p ~ z1 + I(2 * x)", DATA)
    assert "1 of 2 columns" in r.notes[0] and r.first_stage["p"].aliased == ["I(2 * x)"]
    pd.testing.assert_frame_equal(r.tidy(), fr.fit("y ~ x | p ~ z1", DATA).tidy())


def test_resamples_that_lose_the_instrument_are_left_out():
    with fr.errors.quietly():
        assert np.isfinite(fr.fit("y ~ 1 | x ~ z", SMALL).bootstrap(300).bse).all()
        assert fr.fit("y ~ 1 | a", DATA).bootstrap(5).bse.empty
