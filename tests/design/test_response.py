"""How a family reads its response, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import formulareg as fr
from tests.chunked import assert_close, in_chunks

B = np.array([0, 0, 1, 0, 1, 0, 1, 1])
WORDS = np.where(B, "yes", "no")
GROUPS = pd.DataFrame({"x": range(4), "s": [1, 4, 6, 9], "n": [10, 12, 10, 11]})


@pytest.mark.parametrize(
    ("b", "success"),
    [
        (B, "1"),
        (B == 1, "True"),
        (pd.array(B == 1, "boolean"), "True"),
        (WORDS, "'yes'"),
        (pd.Categorical(np.where(B, "a", "z"), ["z", "unused", "a"]), "'a'"),
        (pd.Categorical(B + 1), "2"),
    ],
)
def test_the_second_level_is_success(d, b, success):
    for data in (d.assign(b=b), in_chunks(d.assign(b=b), 1)):
        r = fr.fit("b ~ x", data, family="binomial")
        assert r.params.x == approx(0.594084, abs=1e-6) and f"success is {success}" in str(r)
    assert r.evaluate(d.assign(b=b)[2:3]).mae == approx(1 - r.predict(d)[2])


def test_the_levels_can_be_chosen_and_gaps_are_dropped(d):
    d["b"] = WORDS
    assert fr.fit("relevel(b, 'yes') ~ x", d, family="binomial").params.x == approx(-0.594084)
    r = fr.fit("b ~ .", pd.concat([d[["b", "x"]], pd.DataFrame({"x": [3]})]), family="binomial")
    assert (r.n_dropped, r.params.x) == approx((1, 0.594084))
    with pytest.raises(fr.DataError, match="'maybe'|maybe"):
        r.evaluate({"b": ["maybe"], "x": [1]})


def test_successes_and_failures_are_shares_with_weights():
    empty = pd.concat([GROUPS, pd.DataFrame({"x": [9, 9], "s": [0, np.nan], "n": [0, 3]})])
    pair = fr.fit("cbind(s, n - s) ~ x", empty, family="binomial")
    shares = fr.fit("I(s / n) ~ x", GROUPS, family="binomial", weights="n")
    for r in (pair, shares):
        assert [*r.params, r.llf] == approx([-1.991216, 1.190189, -5.013451], abs=1e-6)
    assert (pair.nobs, pair.n_dropped, pair.df_resid) == (4, 1, 2)
    assert_close(pair.evaluate(GROUPS), shares.evaluate(GROUPS))
    assert_close(pair.with_cov(cluster="x").bse, shares.with_cov(cluster="x").bse)


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("I(b + 1) ~ x", {"family": "binomial"}, r"rows 2, 4, 6, 7.*between 0 and 1"),
        ("g ~ x", {"family": "binomial"}, "two levels, and g has 3"),
        ("I(x / 9) ~ z", {"family": "binomial"}, "quasibinomial"),
        ("cbind(x, 4 - x) ~ z", {"family": "binomial"}, "neither of which is negative"),
        ("cbind(x, -x) ~ z", {"family": "binomial"}, "neither of which is negative"),
        ("I(x - 2) ~ z", {"family": "poisson"}, "row 0.*cannot be negative"),
        ("I(x / 3) ~ z", {"family": "poisson"}, "quasipoisson"),
        ("I(x / 3) ~ z", {"family": "negative_binomial"}, "takes counts"),
        ("b ~ x", {"family": "gamma"}, "tweedie"),
        ("word ~ x", {}, r"yes/no response.*family='binomial'"),
        ("word ~ x", {"family": "poisson"}, "family='binomial'"),
        ("b ~ x", {"method": "logit"}, "family='binomial'"),
        ("b ~ x", {"method": "logistic"}, "family='binomial'"),
        ("b ~ x", {"method": "probit"}, "link='probit'"),
        ("b ~ x", {"method": "poisson"}, "family='poisson'"),
        ("b ~ x", {"family": "logistic"}, "family='binomial'"),
        ("b ~ x", {"family": "Poisson"}, "Did you mean 'poisson'"),
        ("b ~ x", {"family": "poisson", "link": "logit"}, "link must be one of 'log'"),
        ("b ~ x", {"link": "logit"}, "Pass family="),
        ("b ~ x", {"family": "poisson", "theta": 1}, "negative_binomial"),
        ("b ~ x", {"family": "negative_binomial", "theta": 0}, "positive number"),
        ("b ~ x", {"family": "tweedie", "power": 2}, "between 1 and 2"),
        ("b ~ x", {"family": "binomial", "method": "lad"}, "method='glm'"),
        ("b ~ x", {"family": "binomial", "method": "ols"}, "method='glm'"),
    ],
)
def test_errors_give_the_remedy(d, formula, settings, message):
    with pytest.raises(fr.DataError, match=message):
        fr.fit(formula, d.assign(b=B, word=WORDS), **settings)


def test_fractions_need_robust_errors(d):
    r = fr.fit("I(y / 3) ~ x", d, family="poisson", cov_type="HC0")
    assert r.bse.x == approx(fr.fit("y ~ x", d, family="poisson", cov_type="HC0").bse.x)
    with pytest.raises(fr.DataError, match="fractions"):
        r.with_cov("nonrobust")
    with pytest.warns(fr.FormularegWarning, match="not whole"):
        fr.fit("I(x / 9) ~ z", d, family="binomial", weights="w")


def test_without_a_family_truth_values_stay_a_linear_fit(d):
    assert fr.fit("b ~ x", d.assign(b=B == 1)).params.x == approx(np.polyfit(d.x, B, 1)[0])
    model = fr.Model("b ~ x").replace(family="binomial")
    assert repr(model) == "Model('b ~ x', family='binomial')"
