"""Quantile standard errors against R's quantreg, the formula written out, and simulation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import formulareg as fr
from formulareg.solvers.quantile import QuantileOptions, covariance, null_loss, solve
from tests.arrays import Streamed, make_rows

ROOT = Path(__file__).parents[2]
CASES = json.loads((ROOT / "tests/reference/quantreg.json").read_text())


def errors(rows, q=0.5):
    matrix, label = covariance(rows, solve(rows, QuantileOptions(q))[0])
    return matrix.of_contrasts(np.eye(rows.layout.width)), label


def assert_close(ours, theirs, tolerance):
    sizes = np.sqrt(np.outer(np.diag(theirs), np.diag(theirs)))
    np.testing.assert_allclose(ours / sizes, theirs / sizes, atol=tolerance, rtol=0)


@pytest.mark.parametrize("unit", [1, 1e-12, 1e9])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['data']}-{case['q']}")
def test_equal_to_r_in_any_units(case, unit):
    data, q = pd.read_csv(ROOT / f"data/{case['data']}.csv"), case["q"]
    weights = case["weights"] and data[case["weights"]].to_numpy()
    rows = make_rows(data[case["x"]], data[case["y"]] * unit, weights=weights)
    solution = solve(rows, QuantileOptions(q))[0]
    np.testing.assert_allclose(solution.coef / unit, case["coef"], rtol=1e-9)
    assert solution.check_loss / unit == pytest.approx(case["loss"], rel=1e-11)
    assert null_loss(rows, q) / unit == pytest.approx(case["null_loss"], rel=1e-11)
    matrix, label = errors(rows, q)
    assert label == "nid standard errors"
    assert_close(matrix / unit**2, np.array(case["cov"]), 1e-5)


def test_a_large_factor_follows_the_dense_formula():
    rng, n = np.random.default_rng(0), 6000
    x, weights = rng.normal(size=(n, 2)), rng.uniform(1, 2, n)
    rows = make_rows(x, x[:, 0] + rng.normal(size=n), factors=[np.arange(n) % 310], weights=weights)
    h = (norm.ppf(0.975) ** 2 * 1.5 * norm.pdf(0) ** 2 / n) ** (1 / 3)
    lower, upper = (solve(rows, QuantileOptions(0.5 + side * h))[0].coef for side in (-1, 1))
    design = rows.block.to_dense() * weights[:, None]
    gaps = design @ (upper - lower)
    bread = np.linalg.inv(design.T * (2 * h / np.where(gaps > 1e-9, gaps, np.inf)) @ design)
    matrix, label = errors(rows)
    assert label == "nid standard errors"
    assert_close(matrix, bread @ design.T @ design @ bread / 4, 1e-3)


@pytest.mark.parametrize("label", ["nid standard errors", "kernel standard errors"])
def test_frequencies_and_streams_equal_repeated_rows(label):
    rng, n = np.random.default_rng(1), 300
    x, freq = rng.integers(0, 3, (n, 2)), rng.integers(1, 4, n)
    y, weights = x[:, 0] + rng.normal(size=n), rng.uniform(1, 2, n)
    y = y if label.startswith("nid") else y.round()
    each = np.repeat(np.arange(n), freq)
    expected, _ = errors(make_rows(x[each], y[each], weights=weights[each]))
    rows = make_rows(x, y, weights=weights, freq=freq)
    for matrix, given in (errors(rows), errors(Streamed(rows, 70))):
        assert given == label
        assert_close(matrix, expected, 1e-9)


def test_kernel_errors_match_theory_where_a_lone_level_defeats_nid():
    rng, n = np.random.default_rng(2), 5000
    rows = make_rows(rng.normal(size=n), rng.normal(size=n), factors=[(np.arange(n) == 7) * 1])
    matrix, label = errors(rows)
    assert label == "kernel standard errors"
    assert np.sqrt(matrix[2, 2]) == pytest.approx(np.sqrt(np.pi / 2 / n), rel=0.1)


def test_aliased_columns_leave_the_others_alone():
    x, y = np.random.default_rng(3).normal(size=(2, 200))
    matrix, _ = errors(make_rows(np.column_stack([x, 2 * x]), y))
    assert_close(matrix[:2, :2], errors(make_rows(x, y))[0], 1e-9)
    assert not matrix[2].any()


def test_a_perfect_fit_has_no_error():
    x = np.random.default_rng(4).normal(size=30)
    assert not errors(make_rows(x, 0.1 + 0.3 * x))[0].any()


def test_engel_and_stackloss_through_fit():
    """The figures are R's, from rq and logLik."""
    engel = fr.load_dataset("engel")
    median = fr.fit("foodexp ~ income", engel, "lad")
    upper = fr.fit("foodexp ~ income", engel, "quantile", q=0.9)
    stack = fr.fit("stackloss ~ .", fr.load_dataset("stackloss"), "lad")
    for ours, theirs in [
        ([*median.params, median.bse["income"]], [81.482247, 0.560181, 0.028277]),
        ([median.llf, upper.llf], [-1411.630124, -1428.219618]),
        (upper.params, [67.350872, 0.686299]),
        (stack.params, [-39.689855, 0.831884, 0.573913, -0.060870]),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-7)
