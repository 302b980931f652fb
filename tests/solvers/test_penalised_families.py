"""Penalised deviances and wide designs, against glmnet, the KKT conditions and plain refitting."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from threadpoolctl import threadpool_info

import formulareg as fr
from formulareg.numerics.families import family_of
from formulareg.numerics.gram import Basis
from formulareg.numerics.rows import BlockRows
from formulareg.solvers.penalised import ElasticNetOptions, solve
from formulareg.solvers.penalised.folds import Folding
from tests.arrays import Streamed, make_rows
from tests.chunked import in_chunks

GLMNET = json.loads((Path(__file__).parents[1] / "reference" / "glmnet.json").read_text())
SOLVER = "formulareg.solvers.penalised.solver"


def simulated(shape):
    data = dict(GLMNET["data"][shape])
    return pd.DataFrame(data.pop("x")).add_prefix("x").assign(**data)


def formula(frame, response):
    return f"{response} ~ {' + '.join(frame.filter(regex='^x'))} + offset(off)"


@pytest.mark.parametrize(
    "case", GLMNET["fits"], ids=lambda c: "{shape}-{family}-{link}-{l1_ratio}".format(**c)
)
def test_equals_glmnet(case):
    frame, theta = simulated(case["shape"]), 3 if case["family"] == "negative_binomial" else None
    given = {name: case[name] for name in ("family", "link", "penalty", "l1_ratio")}
    r = fr.fit(formula(frame, case["y"]), frame, "elastic_net", weights="w", theta=theta, **given)
    # Off the canonical links glmnet stops on the objective, which leaves half its digits.
    exact = r.record.solution.family.canonical
    assert_allclose(r.params, case["params"], atol=1e-7 if exact else 2e-6)
    assert ((r.params == 0) == (np.array(case["params"]) == 0)).all()


@pytest.mark.parametrize("seed", range(48))
def test_kkt_conditions_hold_on_awkward_designs(seed):
    random, (n, p) = np.random.default_rng(seed), [(25, 130), (70, 8), (12, 60)][seed % 3]
    name = ["gaussian", "binomial", "poisson", "gamma"][seed % 4]
    family = family_of(name, "inverse" if name == "gamma" and seed % 8 > 3 else None)
    x = random.normal(size=(n, p)) + 3.0 ** (seed % 5 - 2) * random.normal(size=(n, 1))
    x[:, 4], signal = x[:, 0], x[:, 0] - x[:, 1]
    y = {
        "gaussian": 10.0 ** (seed % 7 - 3) * (signal + random.normal(size=n)),
        "binomial": signal > np.median(signal),  # It is separated.
        "poisson": random.poisson(10.0 ** (seed % 5) * np.exp(signal / 2)),
        "gamma": random.gamma(2, np.exp(signal / 3)),
    }[name].astype(float)
    x, weights = x * random.uniform(0.01, 100, p) + 1000, random.uniform(0.2, 3, n)
    rows = make_rows(x, y, weights=weights, factors=[np.arange(n) % 4], drop_first=False)
    penalty, ratio = 10 ** random.uniform(-4, -1), random.choice([0, 0.05, 0.5, 1])
    (found,) = solve(rows, ElasticNetOptions(penalty, l1_ratio=ratio), family)
    columns = rows.block.to_dense()[:, 1:]
    columns = columns - np.average(columns, axis=0, weights=weights)
    scale = np.r_[np.ones(4), np.sqrt(np.average(columns[:, 4:] ** 2, axis=0, weights=weights))]
    scores = weights * family.derivatives(y, found.linear_predictor(rows.block))[0] / weights.sum()
    coef = found.coef[1:] * scale
    gradient = scores @ columns / scale - penalty * (1 - ratio) * coef
    l1 = penalty * ratio
    allowed = np.where(coef, l1 * np.sign(coef), np.clip(gradient, -l1, l1))
    assert_allclose(np.r_[scores.sum(), gradient - allowed], 0, atol=1e-8 * np.abs(y).max())
    assert coef[4] == pytest.approx(coef[8], rel=1e-4, abs=1e-7)  # Copies share their effect.


@pytest.mark.parametrize(("response", "family"), [("size", None), ("yes", "binomial")])
@pytest.mark.parametrize(
    ("method", "start"), [("ridge", ""), ("lasso", ""), ("elastic_net", "0 + ")]
)
def test_wide_rows_give_what_their_cross_products_give(
    method, response, family, start, monkeypatch
):
    frame = simulated("wide").assign(g=list("abc") * 10, third=np.arange(30) // 10)
    text = formula(frame, response).replace("~ ", f"~ {start}g + ")
    model = fr.Model(text, method, family=family, freq_weights=frame.w * 2, cluster="third")
    found = model.fit(frame)
    monkeypatch.setattr(f"{SOLVER}.MOST_WIDE_CELLS", 0)
    expected = model.fit(frame)
    assert_allclose(found.path.iloc[:50], expected.path.iloc[:50], rtol=1e-4)
    assert_allclose(found.params, expected.params, atol=1e-7)
    assert found.df_model == pytest.approx(expected.df_model)


def test_a_wide_path_ends_once_it_saturates_unless_the_fit_is_that_good():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(40, 150)), random.normal(size=40)
    limits = [each["num_threads"] for each in threadpool_info()]
    (rough,) = solve(make_rows(x, x[:, 0] + noise), ElasticNetOptions(l1_ratio=1))
    residuals = x[:, 0] + noise - rough.path_coef[-2:] @ np.c_[np.ones(40), x].T
    assert list(residuals.var(axis=1) < 1e-3 * np.var(x[:, 0] + noise)) == [False, True]
    (fine,) = solve(make_rows(x, x[:, 0] + 1e-4 * noise), ElasticNetOptions(l1_ratio=1))
    assert fine.coef[1] == pytest.approx(1, abs=2e-3)
    assert [each["num_threads"] for each in threadpool_info()][: len(limits)] == limits


def test_streamed_rows_past_the_limit_of_columns_are_held(monkeypatch):
    frame = simulated("wide")
    model = fr.Model(formula(frame, "size"), "lasso")
    monkeypatch.setattr(f"{SOLVER}.MOST_TUNED_COLUMNS", 50)
    assert_allclose(model.fit(in_chunks(frame, 7)).params, model.fit(frame).params, atol=1e-9)
    with pytest.raises(fr.DataError, match="120 rows and 106 columns.*at most 50"):
        model.fit(pd.concat([frame] * 4))


@pytest.mark.parametrize("method", ["ridge", "lasso"])
@pytest.mark.parametrize(("response", "family"), [("yes", "binomial"), ("count", "poisson")])
@pytest.mark.parametrize("folding", ["cluster", "time"])
def test_tuning_equals_refitting(method, response, family, folding):
    frame = simulated("tall").assign(part=np.arange(80) // 20)
    model = fr.Model(
        formula(frame, response), method, family=family, weights="w", **{folding: "part"}
    )
    path = model.fit(in_chunks(frame, 50) if folding == "cluster" else frame).path
    for penalty in path.index[[3, 40]]:
        found = fr.cross_validate(model.replace(penalty=penalty), frame)
        expected = path.loc[penalty, ["deviance_cv", "deviance_cv_se"]]
        assert_allclose(expected, [found.deviance, found.deviance_se], rtol=1e-5)


@pytest.mark.parametrize(("response", "family"), [("size", None), ("yes", "binomial")])
def test_the_rule_of_one_standard_error(response, family):
    frame = simulated("tall")
    r = fr.fit(formula(frame, response), frame, "lasso", family=family, penalty="1se")
    error, spread = (r.path[name] for name in r.path)
    assert r.penalty == error.index[error <= error.min() + spread[error.idxmin()]].max()
    assert r.penalty > error.idxmin() and "within one standard error" in " ".join(str(r).split())
    assert_allclose(r.params, r.model.replace(penalty=r.penalty).fit(frame).params, atol=1e-10)
    shown = [name for name in r.params.index if f"\n{name} " in str(r)]
    assert shown == list(r.params.index[r.params != 0]) and "zero, in params" in str(r)


@pytest.mark.parametrize("size", [60, 11_000])
@pytest.mark.parametrize("clusters", [None, 30])
@pytest.mark.parametrize("common", [0, 1])
def test_every_tuning_part_keeps_a_rare_outcome(size, clusters, common):
    for seed in range(25):
        random, y = np.random.default_rng(seed), np.full(size, float(common))
        y[:2] = 1 - common
        block = make_rows(random.normal(size=size), y).block
        if clusters:
            keys = random.integers(2**62, size=clusters).astype(np.uint64)
            block = replace(block, labels=[keys[np.arange(size) % clusters]])
        rows = BlockRows(block)
        held = Folding.of(rows, Basis.for_rows(rows), family_of("binomial")).held(block)
        assert (held.sum(axis=0) == 1).all() and held[:, :2].sum(axis=1).max() == 1


def test_one_event_can_be_tuned_and_none_cannot_be_fitted():
    x, family = np.arange(30.0), family_of("binomial")
    assert np.isfinite(solve(make_rows(x, x == 7), ElasticNetOptions(), family)[0].cv_mse).all()
    with pytest.raises(fr.DataError, match="separation"):
        solve(Streamed(make_rows(x, x < 0), 7), ElasticNetOptions(0.1), family)
    with pytest.raises(fr.DataError, match="separation"):
        solve(make_rows(np.c_[x, x > 25], (x % 2 > 0) | (x > 25)), ElasticNetOptions(0), family)


@pytest.mark.parametrize("penalty", [0.05, "cv"])
def test_theta_is_the_likeliest_at_the_penalised_means(penalty):
    frame = simulated("tall")
    r = fr.fit(formula(frame, "count"), frame, "lasso", family="negative_binomial", penalty=penalty)

    def lost(theta):
        return -stats.nbinom.logpmf(frame["count"], theta, theta / (theta + r.fittedvalues)).sum()

    best = optimize.minimize_scalar(lost, bounds=(0.1, 100), options={"xatol": 1e-9})
    assert (r.theta, r.llf) == pytest.approx((best.x, -best.fun), rel=1e-5)
    fixed = r.model.replace(theta=r.theta, penalty=r.penalty).fit(frame)
    assert_allclose(r.params, fixed.params, atol=1e-9)
