"""The mixed model's optimum and its errors, against lme4, lmerTest and the dense normal."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import formulareg as fr
from formulareg.solvers.mixed import equations, solver
from tests.mixed_designs import SEEDS, dense_covariance, dense_fit, design

LMER = json.loads((Path(__file__).parent.parent / "reference/lmer.json").read_text())


def by_r_names(table, names):
    """R writes f[T.q] as fq, and orders the variables of an interaction in its own way."""

    def key(name):
        return frozenset(re.sub(r"\[(T\.)?|[]()]", "", name).split(":"))

    places = {key(name): place for place, name in enumerate(table.index)}
    return table.iloc[[places[key(name)] for name in names]]


def assert_dense(result, data, weights=1.0):
    """The coefficients, errors, likelihood and fitted values at the result's own variances."""
    x = fr.design_matrices(result.model.formula, data)[1].loc[:, result.params.notna()].to_numpy()
    shared, y = dense_covariance(result, data), data.y.to_numpy()
    variance = shared + np.diag(result.scale / weights * np.ones(len(y)))
    coef, covariance, llf = dense_fit(x, y, variance, result.model.options.reml)
    assert result.llf == approx(llf, abs=1e-7)
    assert_allclose(result.params.dropna(), coef, atol=1e-8)
    assert_allclose(result.bse.dropna(), np.sqrt(covariance.diagonal()), rtol=1e-8)
    fitted = x @ coef + shared @ np.linalg.solve(variance, y - x @ coef)
    assert_allclose(result.fittedvalues, fitted, atol=1e-7)


def sds(result):
    variances = np.concatenate([np.diag(each) for each in result.cov_re.values()])
    return [*np.sqrt(variances), result.scale**0.5]


def grouped(rows=400, groups=25, seed=1):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "z"])
    data = data.assign(a=rng.integers(groups, size=rows), b=rng.integers(6, size=rows))
    effects = rng.normal(size=(3, max(groups, 6)))
    y = data.x + effects[0, data.a] + effects[1, data.a] * data.x / 2 + effects[2, data.b]
    return data.assign(y=y + rng.normal(size=rows))


def test_grunfeld():
    firms, formula = fr.load_dataset("grunfeld"), "invest ~ value + capital + (1 | firm)"
    r = fr.fit(formula, firms)
    value = r.tidy().loc["value"]
    assert [value.estimate, value.std_error, value.df] == approx(
        [0.109352, 0.0099867, 129.35], 5e-5
    )
    assert sds(r) == approx([82.103, 50.275], abs=5e-4) and r.llf == approx(-1197.3081, abs=5e-5)
    assert fr.fit(formula, firms, reml=False).llf == approx(-1194.4499, abs=5e-5)
    crossed = fr.fit(f"{formula} + (1 | year)", firms)
    assert [sds(crossed)[1], crossed.llf] == approx([5.3666, -1197.2629], abs=5e-5)


def test_chickweight(reference):
    r = fr.fit("weight ~ Time + (Time | Chick)", reference / "chickweight.csv")
    assert [*r.params, r.bse.Time] == approx([29.17800, 8.45305, 0.54083], abs=5e-6)
    assert r.tidy().df.Time == approx(48.66, abs=5e-3) and r.llf == approx(-2413.7497, abs=5e-5)
    assert sds(r) == approx([11.855, 3.7608, 12.787], rel=5e-5) and "-0.9508" in str(r)


@pytest.mark.parametrize(("seed", "lmer"), list(zip(SEEDS, LMER, strict=True)), ids=map(str, SEEDS))
def test_random_designs(seed, lmer):
    formula, data, settings = design(seed)
    r = fr.fit(formula, data, **settings)
    assert_dense(r, data, data.w.to_numpy() if "weights" in settings else 1.0)
    assert r.llf >= lmer["llf"][0] - 1e-7
    if r.llf > lmer["llf"][0] + 1e-7:  # lme4 stopped short, so its other figures are off.
        return
    # lme4 finds its optimum without derivatives, to about half the digits of the likelihood.
    table, close = by_r_names(r.tidy(), lmer["names"]), {"rtol": 2e-4, "atol": 2e-5}
    for ours, theirs in [
        (table.estimate, lmer["params"]),
        (table.std_error, lmer["bse"]),
        (table.df, lmer["df"]),
        (r.scale, lmer["scale"][0]),
        (r.fittedvalues[:3], lmer["fitted"]),
        (r.random_effects["a"].iloc[0], lmer["effects"]),
        (r.random_effects_sd["a"].iloc[0], lmer["effects_sd"]),
    ]:
        assert_allclose(ours, theirs, **close)
    for kind, theirs in enumerate(lmer["anova"], 1):
        ours = by_r_names(r.anova(kind), theirs["terms"])
        assert_allclose([ours.F, ours.df_resid], [theirs["F"], theirs["df_resid"]], **close)


def test_a_balanced_design_gives_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(7, 1)) * 2 + rng.normal(size=(7, 4))
    r = fr.fit("y ~ (1 | a)", {"y": y.ravel(), "a": np.repeat(range(7), 4)})
    within, between = y.var(axis=1, ddof=1).mean(), 4 * y.mean(axis=1).var(ddof=1)
    assert np.square(sds(r)) == approx([(between - within) / 4, within], rel=1e-11)
    assert r.tidy().df.item() == approx(6, rel=1e-6)


@pytest.mark.parametrize("term", ["(1 | a)", "(x | a)", "(x || a)", "(1 | a) + (1 | b)"])
def test_a_variance_of_zero_is_least_squares(term):
    data = grouped()
    data["y"] = 1 + data.x + fr.fit("y ~ C(a) * x + C(b)", data).resid
    r, plain = fr.fit(f"y ~ x + {term}", data), fr.fit("y ~ x", data)
    assert not any(sds(r)[:-1]) and "estimated as zero" in r.notes[0]
    pd.testing.assert_frame_equal(r.tidy().drop(columns="df"), plain.tidy(), rtol=1e-9)
    assert list(r.tidy().df) == approx([398, 398])


def test_a_variance_is_zero_where_the_deviance_is_level_there():
    """The two mean squares are equal."""
    r = fr.fit("y ~ (1 | a)", {"y": [-2, 0, -1, 1, 0, 2], "a": [0, 0, 1, 1, 2, 2]})
    assert sds(r) == [0, approx(2**0.5)]


def test_a_correlation_of_one_is_exact():
    data = grouped()
    effects = np.random.default_rng(0).normal(size=25)[data.a]
    data["y"] = effects * (1 + data.x) + fr.fit("y ~ C(a) * x", data).resid
    r = fr.fit("y ~ x + (x | a)", data)
    assert np.linalg.matrix_rank(r.cov_re["a"]) == 1 and "singular" in r.notes[0]


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e7), (1e-2, 2010)])
def test_units_and_origins_change_nothing(unit, origin):
    data, formula = grouped(), "y ~ x + (x | a) + (1 | b)"
    r = fr.fit(formula, data)
    moved = fr.fit(formula, data.assign(x=data.x * unit + origin, y=data.y / unit + origin / unit))
    found, expected = moved.tidy().loc["x"], r.tidy().loc["x"]
    assert [found.statistic, found.df] == approx([expected.statistic, expected.df], rel=1e-6)
    assert np.multiply(sds(moved)[1:], [unit**2, unit, unit]) == approx(sds(r)[1:], rel=1e-6)
    assert_allclose(moved.resid * unit, r.resid, atol=1e-6)


def test_uncorrelated_slopes_far_from_zero():
    data = grouped().assign(x=lambda d: d.x + 300)
    assert_dense(fr.fit("y ~ z + (x || a)", data), data)


@pytest.mark.parametrize(("term", "groups"), [("(x || a)", 200), ("(1 | a)", 399)])
def test_groups_that_leave_no_rows_to_spare(term, groups):
    data = grouped().assign(a=np.arange(400) % groups)
    assert_dense(fr.fit(f"y ~ x + z + {term}", data), data)


@pytest.mark.parametrize("size", [1e5, 1e9])
def test_groups_or_terms_that_dwarf_the_noise(size):
    """Huge effects are as good as fixed, and a huge slope is just added."""
    data = grouped()
    huge = data.assign(y=data.y + size * np.random.default_rng(0).normal(size=25)[data.a])
    r, fixed = fr.fit("y ~ x + (1 | a)", huge), fr.fit("y ~ x + C(a)", data)
    assert [r.params.x, r.bse.x, r.scale] == approx([fixed.params.x, fixed.bse.x, fixed.scale])
    steep, r = (fr.fit("y ~ x + (1 | a)", data.assign(y=data.y + k * data.x)) for k in (size, 0))
    assert sds(steep) == approx(sds(r))


def test_a_huge_slope_that_follows_its_intercept():
    data = grouped()
    effects = 1e4 * np.random.default_rng(0).normal(size=25)
    r = fr.fit("y ~ x + (x | a)", data.assign(y=data.y + effects[data.a] * (1 + data.x)))
    assert sds(r)[:2] == approx([effects.std(ddof=1)] * 2, rel=1e-3)
    assert r.tidy().df.x == approx(24, rel=1e-3)


@pytest.mark.parametrize("y", ["0 * x", "2 * x", "x + a % 7", "y + 1e9 * (b % 4)"])
def test_no_noise_to_speak_of_is_an_error(y):
    with pytest.raises(fr.ConvergenceError, match="residual's"):
        fr.fit(f"I({y}) ~ x + (1 | a) + (1 | b)", grouped())


@pytest.mark.parametrize(
    "terms",
    [
        "(1 | a/b/c)",
        "(x | a/b)",
        "(x | a) + (1 | a:b) + (z | c)",
        "C(z > 0) * C(a % 9) + (x || a/b)",
        "C(b) + C(b % 2) + C(a % 10) + (x | a:b) + (1 | a)",
    ],
)
@pytest.mark.filterwarnings("ignore:Aliased")
def test_nested_elimination_equals_the_dense_one(terms, monkeypatch):
    data = grouped(500, 14).assign(c=np.arange(500) % 3)
    data["y"] += np.sin(data.a * 7 + data.b) + np.cos(data.a * 5 + data.b * 3 + data.c * 11)
    new = data[:20].assign(b=data.b[::-1][:20].to_numpy(), c=[0, 9] * 10)
    monkeypatch.setattr(solver, "FEW_GROUPS", 0)
    dense = fr.fit(f"y ~ x + {terms}", data)
    monkeypatch.setattr(equations, "NESTED_FROM", 0)
    nested = fr.fit(f"y ~ x + {terms}", data)
    assert nested.record.solution.equations.nested > dense.record.solution.equations.nested
    assert_dense(nested, data)
    pd.testing.assert_frame_equal(nested.tidy(), dense.tidy(), rtol=1e-5)
    assert_allclose(nested.predict(new, "confidence"), dense.predict(new, "confidence"), atol=1e-5)
    assert_allclose(nested.random_effects_sd["a"], dense.random_effects_sd["a"], atol=1e-6)


def test_crossed_levels_have_a_limit_and_nested_ones_none():
    rng, count = np.random.default_rng(0), equations.MAX_CROSSED_EFFECTS + 1
    data = pd.DataFrame({"a": np.arange(4 * count) // 4, "inner": np.arange(4 * count) // 2})
    effects = rng.normal(size=(2, 2 * count))
    data["y"] = effects[0, data.a] + effects[1, data.inner] / 2 + rng.normal(size=len(data))
    assert sds(fr.fit("y ~ (1 | a) + (1 | inner)", data)) == approx([1, 0.5, 1], abs=0.04)
    with pytest.raises(fr.DataError, match=r"crossed with 12,001 .* limit is 12,000"):
        fr.fit("y ~ (1 | a) + (1 | inner)", data.assign(a=rng.permutation(data.a)))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("(1 | row)", "400 random effects for the 400 levels of row"),
        ("(x | I(row // 2))", "400 random effects for the 200 levels"),
        ("C(row) + (1 | a)", "rank 400 in 400 rows"),
        ("(1 | I(0 * a))", "has one level"),
        ("C(a) + (1 | a)", "already give each level of a an effect"),
        ("(x + I(2 * x) | a)", r"I\(2 \* x\) is constant, or follows"),
        ("(C(a) | b)", "325 variances and covariances, and the limit is 120"),
    ],
)
@pytest.mark.parametrize("reml", [True, False])
def test_what_the_data_cannot_estimate_is_refused(terms, message, reml):
    with pytest.raises(fr.DataError, match=message):
        fr.fit(f"y ~ x + {terms}", grouped().assign(row=range(400)), reml=reml)


def test_variances_that_cannot_be_told_apart_are_named():
    data = grouped().assign(twin=lambda d: -d.a)
    with pytest.warns(fr.FormularegWarning, match="do not determine the variances of 'a', 'twin'"):
        r = fr.fit("y ~ x + (1 | a) + (1 | twin)", data)
    pd.testing.assert_frame_equal(r.tidy(), fr.fit("y ~ x + (1 | a)", data).tidy(), rtol=1e-5)
