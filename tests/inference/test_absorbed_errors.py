"""Beside absorbed factors, what has no robust error is what has none beside their dummies."""

import numpy as np
import pandas as pd
import pytest

import formulareg as fr
from formulareg.inference import absorbed
from formulareg.numerics.absorbing import equations
from tests.panels import assert_like_dummies, panel, quiet_fit, with_dummies


def balanced(units=12, years=6, seed=0):
    rng = np.random.default_rng(seed)
    a, b = np.divmod(np.arange(units * years), years)
    x, noise = rng.normal(size=(2, len(a)))
    return pd.DataFrame({"a": a, "b": b, "x": x, "y": x + np.sin(a) + b + noise, "state": a // 2})


@pytest.mark.parametrize(
    ("treated", "rests"),
    [("a == 3", True), ("a != 3", True), ("a < 2", False), ("a > 1", False), ("a == 0", True)],
)
@pytest.mark.parametrize("units", [12, 6000])
def test_a_treatment_or_a_control_in_one_cluster(treated, rests, units):
    data = balanced(units).assign(d=lambda d: 1.0 * (d.eval(treated) & (d["b"] > 2)))
    r = fr.fit("y ~ d + x | a + b", data, cluster="a")
    assert r.bse.isna().tolist() == [rests, False]
    assert any("rests on one cluster" in note for note in r.notes) == rests
    assert_like_dummies(r, with_dummies("y ~ d + x", "a + b", data, cluster="a"))


@pytest.mark.parametrize("factors", ["a", "a + b"])
def test_trends_of_each_unit_have_no_clustered_error(factors):
    data = balanced(40)
    r = quiet_fit(f"y ~ x + C(a):b | {factors}", data, cluster="a")
    assert r.bse.notna().tolist() == [True] + [False] * 40
    dummies = with_dummies("y ~ x + C(a):b", factors, data, cluster="a")
    assert r.bse["x"] == pytest.approx(dummies.bse["x"], rel=1e-9)


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC3", "HAC"])
def test_a_dummy_for_one_row_has_no_robust_error(cov_type, monkeypatch):
    data = balanced().assign(d=lambda d: 1.0 * (d.index == 7))
    dummies = with_dummies("y ~ d + x", "a + b", data, cov_type=cov_type)
    for limit in (2000, 0):  # By the inverse, and by solving for that row alone.
        monkeypatch.setattr(equations, "DENSE_LEVELS", limit)
        r = fr.fit("y ~ d + x | a + b", data, cov_type=cov_type)
        assert r.bse.isna().tolist() == [True, False]
        assert_like_dummies(r, dummies)


@pytest.mark.parametrize("errors", [{"cluster": "a"}, {"cov_type": "HC1"}, {"cov_type": "HC2"}])
def test_singletons_stay_in_nobs_and_change_no_error(errors):
    data = balanced()
    tail = pd.DataFrame(
        {"a": [0, 50, 50, 51], "b": [9, 9, 10, 10], "x": [1, 4, 2, 8], "y": [3, 1, 4, 1]}
    )
    r, longer = (fr.fit("y ~ x | a + b", d, **errors) for d in (data, pd.concat([data, tail])))
    assert longer.nobs == r.nobs + 4
    pd.testing.assert_frame_equal(longer.tidy(), r.tidy(), rtol=1e-9)


def test_an_aliased_column_counts_as_beside_dummies():
    data = balanced().assign(sex=lambda d: d["a"] % 2)
    r = quiet_fit("y ~ sex + x | a + b", data, cluster="a")
    dummies = with_dummies("y ~ sex + x", "a + b", data, cluster="a")
    assert r.aliased == ["sex"]
    assert r.bse["x"] == pytest.approx(dummies.bse["x"], rel=1e-10)


def test_leverages_past_their_limit_are_refused(monkeypatch):
    monkeypatch.setattr(absorbed, "MAX_DIRECT_COLUMNS", 3)
    with pytest.raises(fr.DataError, match="leverage.*HC1"):
        fr.fit("y ~ x | a + b", panel(), cov_type="HC3")
    assert fr.fit("y ~ x | a + b", panel(), cov_type="HC1").bse["x"] > 0


def test_diagnostics_equal_those_of_the_dummies():
    data, terms = panel(), "y ~ x * g + v"
    r = fr.fit(f"{terms} | a + b", data, weights="w")
    dummies = with_dummies(terms, "a + b", data, weights="w")
    pd.testing.assert_frame_equal(r.influence(), dummies.influence(), rtol=1e-8)
    assert r.loo_mse == pytest.approx(dummies.loo_mse)
    pd.testing.assert_frame_equal(r.check().table[:5], dummies.check().table[:5], rtol=1e-7)
    pd.testing.assert_frame_equal(r.slopes(), dummies.slopes(["g", "x", "v"]).loc[r.slopes().index])
    assert r.test("x = v").statistic == pytest.approx(dummies.test("x = v").statistic)
    assert fr.fit("y ~ x | a + b", data).vif()["vif"].tolist() == pytest.approx([1])


@pytest.mark.parametrize("errors", [{}, {"cluster": "state"}])
@pytest.mark.parametrize("kind", [1, 2, 3])
def test_anova_is_after_the_absorbed_factors(errors, kind):
    found = fr.fit("y ~ g * x | a + b", panel(), **errors).anova(kind)
    expected = fr.fit("y ~ C(a) + C(b) + g * x", panel(), **errors)
    with np.errstate(all="ignore"), fr.errors.quietly():
        expected = expected.anova(kind).loc[found.index]
    if errors and kind == 1:  # The dummies' own tests are NaN, and later terms' differences not.
        found, expected = found[1:], expected[1:]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7)


def test_nested_models():
    data = panel()
    formulas = ["y ~ x", "y ~ x | a", "y ~ x + v | a + b"]
    found = fr.anova(*(fr.fit(formula, data) for formula in formulas))
    dummies = ["y ~ x", "y ~ x + C(a)", "y ~ x + v + C(a) + C(b)"]
    np.testing.assert_allclose(found, fr.anova(*(fr.fit(each, data) for each in dummies)))
    assert (
        fr.anova(fr.fit("y ~ x | state", data), fr.fit("y ~ x | a", data))["df_diff"].iloc[1] == 20
    )
    with pytest.raises(fr.DataError, match="not nested"):
        fr.anova(fr.fit("y ~ x | b", data), fr.fit("y ~ x + v | a", data))


def test_clusters_from_dask_beside_an_aliased_term():
    dd = pytest.importorskip("dask.dataframe")
    firms = fr.load_dataset("grunfeld")
    firms["size"] = firms.groupby("firm").capital.transform("mean")
    whole, parts = (
        quiet_fit("invest ~ value + size | firm + year", data, cluster="firm").bse["value"]
        for data in (firms, dd.from_pandas(firms, npartitions=2))
    )
    assert parts == pytest.approx(whole)
