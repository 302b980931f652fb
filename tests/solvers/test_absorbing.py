"""Absorbed factors: the fit, its rank, and data that are badly connected."""

import numpy as np
import pandas as pd
import pytest

import formulareg as fr
from formulareg.numerics.absorbing import crossing, equations, rank
from tests.panels import assert_like_dummies, panel, quiet_fit, with_dummies

ERRORS = [
    {},
    *({"cov_type": f"HC{n}"} for n in range(4)),
    {"cov_type": "HAC", "lags": 2},
    {"cluster": "a"},
    {"cluster": "state"},
    {"cluster": "c"},
    {"cluster": ["state", "c"]},
]
WEIGHTS = [{}, {"weights": "w"}, {"freq_weights": "f"}, {"weights": "w", "freq_weights": "f"}]


@pytest.mark.parametrize("seed", range(60))
def test_absorbed_factors_equal_their_dummies(seed):
    """Few rows a level bring singletons, chains of them, and sets that are not connected."""
    rng = np.random.default_rng(seed)
    data = panel(rng.integers(110, 240), seed, rng.choice([12, 30, 70]), rng.choice([5, 9, 40]))
    data.loc[rng.integers(len(data), size=3), "x"] = np.nan
    factors = rng.choice(["a", "a + b", "c + a", "a + b + c", "a + state:b", "b + a + state"])
    terms = rng.choice(["y ~ x + v", "y ~ x * g", "y ~ poly(v, 2) + x + offset(p)"])
    settings = ERRORS[seed % len(ERRORS)] | WEIGHTS[rng.integers(4)]
    absorbed = quiet_fit(f"{terms} | {factors}", data, **settings)
    dummies = with_dummies(terms, factors, data, **settings)
    assert_like_dummies(absorbed, dummies)
    new = data.dropna().assign(b=lambda rows: rng.permutation(rows["b"]), x=1.5)
    np.testing.assert_allclose(absorbed.predict(new), dummies.predict(new), rtol=1e-7)


def test_grunfeld():
    data = fr.load_dataset("grunfeld")
    r = fr.fit("invest ~ value + capital | firm + year", data, cluster="firm")
    assert r.params.tolist() == pytest.approx([0.116681, 0.351436], abs=1e-6)
    assert r.bse.tolist() == pytest.approx([0.011475, 0.047884], abs=1e-6)
    assert r.rsquared_within == pytest.approx(0.725267, abs=1e-6)


@pytest.mark.parametrize(("apart", "error", "df"), [(False, 0.083993, 5), (True, 0.135191, 2)])
def test_degrees_of_freedom_count_the_connected_sets(apart, error, df):
    a = np.arange(12) // 2
    x, y = [1, 3, 2, 7, 4, 5, 9, 2, 3, 8, 6, 1], [2, 5, 1, 9, 6, 6, 12, 3, 4, 11, 9, 1]
    b = 2 * (a // 2) + np.arange(12) % 2 if apart else a // 2
    r = fr.fit("y ~ x | a + b", {"y": y, "x": x, "a": a, "b": b})
    assert (r.bse["x"], r.df_resid) == (pytest.approx(error, abs=1e-6), df)


def chain(firms, seed=0):
    """Each unit has three rows in one firm and three in the next. y is made of known parts."""
    rng = np.random.default_rng(seed)
    a = np.arange(6 * (firms - 1)) // 6
    b = a + np.arange(len(a)) // 3 % 2
    parts = rng.normal(size=(2, len(a) // 3, 3))
    inner, noise = (parts - parts.mean(axis=2, keepdims=True)).reshape(2, -1)
    effects = rng.normal(size=firms).cumsum()[b] + 50 * np.sin(a / 100)
    data = pd.DataFrame({"a": a, "b": b, "inner": inner, "noise": noise, "effects": effects})
    data["b"] = rng.permutation(firms)[b]
    return data.assign(x=inner + effects, y=2 * inner + noise - 3 * effects + b)


@pytest.mark.parametrize("firms", [60, 600, 6000])
def test_a_long_chain_keeps_its_digits(firms):
    data = chain(firms).sample(frac=1, random_state=0)
    r, exact = fr.fit("y ~ x | a + b", data), fr.fit("I(2 * inner + noise) ~ 0 + inner", data)
    assert r.params["x"] == pytest.approx(exact.params["inner"], rel=1e-10)
    np.testing.assert_allclose(r.resid, exact.resid, atol=1e-8)
    assert r.df_resid == len(data) - (2 * firms - 2) - 1


@pytest.mark.parametrize("firms", [600, 6000])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_function_of_the_factors_is_aliased_at_any_scale(firms, scale):
    data = chain(firms).assign(f=lambda d: scale * (d["effects"] + 1000))
    data["mixed"] = data["f"] + scale * data["inner"] / 7
    with pytest.warns(fr.FormularegWarning, match="f does not vary within a or within b"):
        r = fr.fit("y ~ f + x + mixed | a + b", data)
    assert r.aliased == ["f", "mixed"]
    assert r.params["x"] == pytest.approx(fr.fit("y ~ x | a + b", data).params["x"], rel=1e-10)
    new = data[:4].assign(f=data["f"][:4] * [1, 1, 1.001, 1])
    assert r.predict(new).isna().tolist() == [False, False, True, False]
    assert r.predict(data).notna().all()


def test_a_column_that_the_factors_nearly_absorb_keeps_its_coefficient():
    data = chain(600).assign(x=lambda d: d["effects"] + 1e-7 * d["inner"])
    exact = fr.fit("I(2 * inner + noise) ~ 0 + inner", data).params["inner"]
    assert fr.fit("y ~ x | a + b", data).params["x"] == pytest.approx(1e7 * exact, rel=1e-6)


@pytest.mark.parametrize("firms", [300, 3000])
def test_a_chain_with_very_uneven_weights(firms):
    data = chain(firms)
    data["w"] = 10 ** np.random.default_rng(0).uniform(-6, 6, len(data) // 3).repeat(3)
    exact = fr.fit("I(2 * inner + noise) ~ 0 + inner", data, weights="w").params["inner"]
    assert fr.fit("y ~ x | a + b", data, weights="w").params["x"] == pytest.approx(exact, rel=1e-9)


def test_a_chain_between_two_smaller_factors():
    data = pd.concat([chain(1100)] * 3, ignore_index=True)
    data["c"] = np.random.default_rng(0).integers(1500, size=len(data) // 3).repeat(3)
    exact = fr.fit("I(2 * inner + noise) ~ 0 + inner", data).params["inner"]
    assert fr.fit("y ~ x | a + b + c", data).params["x"] == pytest.approx(exact, rel=1e-9)


@pytest.mark.parametrize("kind", [int, str, lambda a: 7 * a - 500])
def test_many_ids_are_numbered_as_few_are(kind):
    data = chain(11_000 if kind is str else 2000)
    r = fr.fit("y ~ x | a", data.assign(a=data["a"].map(kind))[::-1], cluster="a")
    means = (data["y"] - r.params["x"] * data["x"]).groupby(data["a"].map(kind)).mean()
    pd.testing.assert_series_equal(r.fixed_effects["a"], means, atol=1e-9)
    assert r.bse["x"] == pytest.approx(fr.fit("y ~ x + C(a)", data, cluster="a").bse["x"])


def test_steps_that_run_out_are_an_error(monkeypatch):
    monkeypatch.setattr(equations, "BAND_CELLS", 0)
    monkeypatch.setattr(equations, "MOST_STEPS", 50)
    with pytest.raises(fr.ConvergenceError, match="too few rows tie their levels"):
        fr.fit("y ~ x | a + b", chain(3000))


def test_the_rank_of_three_factors_is_exact_or_said_to_be_conservative(monkeypatch):
    data = panel(400).assign(age=lambda d: d["b"] + d["a"])  # A cohort, a period and an age.
    dummies = with_dummies("y ~ x", "a + b + age", data)
    exact = fr.fit("y ~ x | a + b + age", data)
    assert_like_dummies(exact, dummies)
    assert not exact.notes
    for module in (rank, equations):
        monkeypatch.setattr(module, "DENSE_LEVELS", 0)
    monkeypatch.setattr(equations, "FEW_LEVELS", 0)
    bounded = fr.fit("y ~ x | a + b + age", data)
    assert bounded.df_resid == dummies.df_resid - 1
    assert bounded.params["x"] == pytest.approx(dummies.params["x"], rel=1e-10)
    assert "degrees of freedom may be too few" in bounded.notes[0]
    assert not fr.fit("y ~ x | a + b + c", data).notes
    assert bounded.predict(data[:2].assign(age=data["age"][:2] + np.arange(2))).isna().tolist() == [
        0,
        1,
    ]


def test_a_perfect_fit_and_a_constant_response():
    data = panel().assign(exact=lambda d: 2 * d["x"] + np.sin(d["a"]) + 1e3 * d["b"], one=0.1)
    assert fr.fit("exact ~ x | a + b", data).tvalues.isna().all()
    assert np.isnan(fr.fit("one ~ x | a + b", data).rsquared)
    assert np.isnan(fr.fit("sin(a) ~ x | a + b", data).rsquared_within)


def test_several_outputs():
    both = fr.fit("y + y2 ~ x + g | a + b", panel(), cluster="state")
    for name in ("y", "y2"):
        dummies = with_dummies(f"{name} ~ x + g", "a + b", panel(), cluster="state")
        assert_like_dummies(both[name], dummies)


@pytest.mark.parametrize("seed", range(5))
def test_singletons_and_connected_sets_equal_a_plain_search(seed):
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rng = np.random.default_rng(seed)
    a, b = rng.integers(300, size=(2, 500)) if seed % 2 else rng.integers(20, size=(2, 9000))
    b = b if seed % 2 else b % 4 + a // 5 * 4
    graph = crossing.Crossing((300, 300), [a, b])
    labels = connected_components(coo_array((np.ones(len(a)), (a, b + 300)), (600, 600)), False)[1]
    assert (pd.factorize(graph.components(0, 1)[1])[0] == pd.factorize(labels[300:])[0]).all()
    staying = pd.DataFrame({"a": a, "b": b})
    while not (kept := staying.apply(lambda c: c.duplicated(keep=False)).all(axis=1)).all():
        staying = staying[kept]
    assert graph.without(graph.lone).codes[0].tolist() == staying["a"].tolist()
    merged = graph.merged()
    assert len(merged) == len(set(zip(a, b, strict=True)))
    np.testing.assert_array_equal(merged.counts, graph.counts)


def test_a_caret_between_factors_offers_the_colon():
    with pytest.raises(fr.FormulaError, match="write ':' between them"):
        fr.fit("y ~ x | a^b", {"y": [1, 2, 4], "x": [1, 3, 2], "a": [0, 0, 1], "b": [0, 1, 1]})
