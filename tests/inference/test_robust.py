"""Robust errors beside singletons, nested factors and lone clusters. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats
from scipy.linalg import null_space

import formulareg as fr
from formulareg.numerics import bartlett

pytestmark = pytest.mark.filterwarnings("ignore:Aliased", "ignore:Two-way")


@pytest.fixture
def p():
    return pd.DataFrame(
        {
            "id": list("aaaabbbbcccc"),
            "x": [1, 3, 2, 5, 20, 22, 21, 25, 9, 8, 12, 10],
            "y": [4, 2.1, 5.9, 4.2, 30, 40.1, 50, 42.2, 20, 17.8, 16.1, 24],
        }
    )


def test_nested_factors_and_singletons_do_not_count(p):
    more = pd.concat([p, pd.DataFrame({"id": ["d", "A"], "x": [3, 4], "y": [7, 1]})])
    for data in (p, more):
        r = fr.fit("y ~ x + id", data, cluster="id")
        assert (r.bse["x"], r.pvalues["x"]) == approx((0.584272, 0.603991), abs=1e-6)
        assert r.nobs == len(data) and r.bse.drop("x").isna().all() and fr.validate(r, data).ok
    for kind in ("HC0", "HC1", "HC2", "HC3"):
        r, without = (fr.fit("y ~ x + id", data, cov_type=kind) for data in (more, p))
        assert r.tidy().loc["x"].tolist() == approx(without.tidy().loc["x"].tolist())
        assert fr.validate(r, more).ok


def random_panel(seed):
    rng = np.random.default_rng(seed)
    units = int(rng.choice([12, 40, 40, 330]))
    ids = np.repeat(np.arange(units), rng.choice([1, 2, 3, 5], units))
    f = pd.DataFrame({"id": ids, "state": ids * 7 // units, "year": rng.integers(0, 6, len(ids))})
    f["firm"], f["x"] = rng.integers(0, 25, len(f)), rng.normal(size=len(f))
    f["treated"] = ((f.state == 1) & (f.year > 2) | (f.state == 4)) * 1.0
    f["twice"] = (f.state.isin([2, 3]) & (f.year > 1)) * 1.0
    f["w"], f["f"] = rng.uniform(0.5, 2, len(f)), rng.choice([1, 1, 1, 2], len(f))
    f["y"] = f.x + rng.normal(size=len(f))
    factors = [n for n in ("id", "state", "year", "firm") if rng.random() < 0.5]
    numbers = ["x", *(n for n in ("treated", "twice") if rng.random() < 0.6)]
    return f.sample(frac=1, random_state=seed), factors, numbers


def by_the_definition(f, factors, numbers, x, ways):
    """Clustered errors and their degrees of freedom, one cluster at a time."""
    staying = f
    while (lone := sum((~staying[n].duplicated(keep=False) for n in factors), staying.x * 0)).any():
        staying = staying[lone == 0]
    free = [n for n in factors if all(staying.groupby(n)[w].nunique().max() > 1 for w in ways)]
    rest = pd.get_dummies(staying[[*free, *numbers]], columns=free, dtype=float).assign(one=1)
    x, y = x * np.sqrt(f.w.to_numpy())[:, None], (f.y * np.sqrt(f.w)).to_numpy()
    influence = np.linalg.pinv(x)
    influence = pd.DataFrame((influence * (y - x @ (influence @ y))).T)
    variance, unknown = 0, np.zeros(x.shape[1], bool)
    for sign, keys in [(1, [way]) for way in ways] + [(-1, ways)] * (len(ways) - 1):
        count, labels = staying.groupby(keys).ngroups, f.groupby(keys).ngroup().to_numpy()
        variance += sign * count / (count - 1) * (influence.groupby(labels).sum() ** 2).sum()
        for label in np.unique(labels) if sign > 0 else ():
            rows = x[labels != label]
            unknown |= np.abs(null_space(rows.T @ rows, 1e-11)).max(axis=1, initial=0) > 1e-7
    variance *= (len(staying) - 1) / (len(staying) - np.linalg.matrix_rank(rest))
    return np.sqrt(variance.where(~unknown & (variance > 0))), staying[ways].nunique().min() - 1


@pytest.mark.parametrize("seed", range(40))
def test_clustered_errors_follow_their_definition(seed):
    f, factors, numbers = random_panel(seed)
    ways = [["state"], ["year"], ["state", "year"], ["firm"]][seed % 4]
    formula = "y ~ " + " + ".join([*(f"C({name})" for name in factors), *numbers])
    data = f if seed % 3 else lambda: (f[at : at + 150] for at in range(0, len(f), 150))
    r = fr.fit(formula, data, weights="w", freq_weights="f", cluster=ways)
    repeated = f.loc[f.index.repeat(f.f)].reset_index(drop=True)
    x = fr.design_matrices(formula, repeated)[1].drop(columns=r.aliased)
    errors, df = by_the_definition(repeated, factors, numbers, x.to_numpy(), ways)
    assert_allclose(r.bse[x.columns], errors, rtol=1e-6, atol=1e-7)
    assert_allclose(r.pvalues["x"], 2 * stats.t.sf(abs(r.tvalues["x"]), df))


@pytest.mark.parametrize("method", ["ols", "lad"])
def test_a_treatment_in_one_cluster_has_no_error(method, tmp_path):
    rng = np.random.default_rng(0)
    f = pd.DataFrame({"id": np.arange(260) // 10, "t": np.arange(260) % 10})
    f = f.assign(d=(f.id == 3) * (f.t > 4) * 1.0, x=rng.normal(size=260), y=rng.normal(size=260))
    r = fr.fit("y ~ d + x + C(id) + C(t)", f, method, cluster="id")
    r.save(tmp_path / "model.json")
    for each in (r, fr.load(tmp_path / "model.json")):
        assert each.tidy().loc["d"].isna().tolist() == [False, *[True] * 5]
        assert each.bse[["x", "C(t)[T.3]"]].gt(0).all() and np.isnan(each.test("d = x").pvalue)
        assert "rests on one cluster" in " ".join(fr.table([each]).notes)
    assert r.slopes(["d", "x"]).std_error.isna().tolist() == [True, False]
    assert r.bootstrap(60).bse[["d", "x"]].isna().tolist() == [True, False]
    assert r.predict(f, "confidence").lower.isna().all()
    if method == "ols":
        ours, classical = (each.predict(f, "prediction") for each in (r, r.with_cov()))
        widths = (ours.upper - ours.fit) / (classical.upper - classical.fit)
        assert_allclose(widths, stats.t.ppf(0.975, 25) / stats.t.ppf(0.975, 223))


@pytest.mark.parametrize("cov_type", ["HC1", "HC3"])
def test_a_quiet_group_keeps_its_own_error(cov_type):
    noise = np.random.default_rng(0).normal(size=(2, 50))
    data = {"g": np.repeat(["a", "b"], 50), "y": np.r_[1 + 1e-7 * noise[0], noise[1]]}
    expected = (
        1e-7 * noise[0].std() / 50**0.5 * {"HC1": (100 / 98) ** 0.5, "HC3": 50 / 49}[cov_type]
    )
    assert fr.fit("y ~ 0 + g", data, cov_type=cov_type).bse["g[a]"] == approx(expected, rel=1e-6)
    data["y"][:50] = 0.1
    r = fr.fit("y ~ g", data, cov_type=cov_type)
    assert r.bse["Intercept"] == 0 and np.isnan(r.pvalues["Intercept"]) and "no sign" in str(r)


def test_the_bootstrap_of_a_series_draws_runs():
    rng = np.random.default_rng(0)
    x, y = (np.convolve(rng.normal(size=2000), np.ones(6), "same") for _ in "xy")
    r = fr.fit("y ~ x", {"x": x, "y": y}, cov_type="HAC", lags=12)
    assert_allclose(r.bootstrap(400).bse, r.bse, rtol=0.1)
    assert (r.with_cov().bse < 0.6 * r.bse).all() and "runs of 13 rows" in str(r.bootstrap(5))


@pytest.mark.parametrize("lags", [1, 7, 39])
def test_products_through_the_kernel(lags):
    from scipy import sparse

    rng, places = np.random.default_rng(0), np.arange(40)
    kernel = np.maximum(1 - abs(places - places[:, None]) / (lags + 1), 0)
    rows = rng.normal(size=(6, 40)) * (rng.random((6, 40)) < 0.2) * (np.arange(6) % 3 > 0)[:, None]
    expected, held = rows @ kernel @ rows.T, sparse.csr_array(rows)
    assert_allclose(bartlett.products(held, held, lags), expected, atol=1e-12)
    assert_allclose(bartlett.row_forms(held, held, lags), expected.diagonal(), atol=1e-12)


def test_an_aliased_column_is_not_taken_for_an_error_of_zero(p):
    fitted = fr.fit("y ~ x + I(2 * x)", p, cov_type="HC1")
    assert "standard error of 0" not in str(fitted.summary())


def test_a_treatment_without_an_error_is_named_before_the_dummies_of_units():
    rng = np.random.default_rng(0)
    rows = np.arange(40)
    data = {"y": rng.normal(size=40), "state": rows // 4, "treated": 1.0 * (rows < 2)}
    assert "'treated'" in str(fr.fit("y ~ treated + C(state)", data, cluster="state").summary())


def test_a_term_is_tested_beside_a_column_that_takes_over_part_of_it():
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(400), 5)
    data = {"id": unit, "year": year, "age": 1e3 * (year + unit % 7), "y": rng.normal(size=400)}
    with pytest.warns(fr.FormularegWarning):
        r = fr.fit("y ~ C(year) + age | id", data, cluster="id")
    expected = r.test([f"C(year)[T.{t}] = {t} * C(year)[T.1]" for t in (2, 3, 4)])  # A line.
    assert r.anova().loc["C(year)", ["df", "F"]].tolist() == pytest.approx([3, expected.statistic])
