"""Ridge, lasso and elastic net against scikit-learn, the KKT conditions and plain refitting."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Ridge

import formulareg as fr
from formulareg.errors import DataError
from formulareg.numerics.families import GAUSSIAN
from formulareg.numerics.gram import Basis
from formulareg.solvers.penalised import ElasticNetOptions, LassoOptions, RidgeOptions, solve
from formulareg.solvers.penalised.folds import Folding
from tests.arrays import Streamed, make_rows

METHODS = [RidgeOptions, LassoOptions, ElasticNetOptions]


def sample(n=120, p=6, shared=0.5, seed=0):
    generator = np.random.default_rng(seed)
    z = generator.normal(size=(n, p)) + shared * generator.normal(size=(n, 1))
    y = z[:, :3] @ [2, -1, 0.5] + generator.normal(size=n) + 7
    return z * generator.uniform(0.1, 30, p) + generator.normal(size=p), y, generator


def scales(x, weights=None):
    mean = np.average(x, axis=0, weights=weights)
    return np.sqrt(np.average((x - mean) ** 2, axis=0, weights=weights))


def reference(x, y, penalty, l1_ratio, scale, weights=None, intercept=True):
    model = ElasticNet(penalty, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
    if l1_ratio == 0:
        model = Ridge(penalty * (len(y) if weights is None else weights.sum()), solver="svd")
    model.set_params(fit_intercept=intercept).fit(x / scale, y, sample_weight=weights)
    return np.r_[[model.intercept_] * intercept, model.coef_ / scale]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(120, 6, 0.5), (120, 6, 20), (20, 50, 0.5), (300, 130, 0.5)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_equals_scikit_learn(method, shape, intercept, standardize):
    x, y, generator = sample(*shape)
    weights, options = generator.uniform(0.2, 3, len(y)), method(0.05, standardize)
    scale = scales(x, weights) if standardize else 1
    found = solve(make_rows(x, y, weights=weights, intercept=intercept), options)[0]
    expected = reference(x, y, 0.05, options.l1_ratio, scale, weights, intercept)
    assert_allclose(found.coef, expected, rtol=1e-7, atol=1e-9)
    assert found.penalties is None


@pytest.mark.parametrize("seed", range(30))
def test_kkt_conditions_hold_on_degenerate_designs(seed):
    n, p = [(12, 40), (60, 8), (40, 120)][seed % 3]
    x, y, generator = sample(n, p, shared=10.0 ** (seed % 5), seed=seed)
    x[:, 4], codes = x[:, 0], np.arange(n) % 5
    penalty, l1_ratio = 10 ** generator.uniform(-5, 0), [1, 0.9][seed % 2]
    rows = make_rows(x, y, factors=[codes], drop_first=False)
    found = solve(rows, ElasticNetOptions(penalty, l1_ratio=l1_ratio))[0]
    scale = np.r_[np.ones(5), scales(x)]
    coef = found.coef[1:] * scale
    gradient = rows.block.tdot(found.residuals(rows.block))[1:] / scale / n
    gradient -= penalty * (1 - l1_ratio) * coef
    allowed = np.where(coef, np.sign(coef), np.clip(gradient / (penalty * l1_ratio), -1, 1))
    assert_allclose(gradient, penalty * l1_ratio * allowed, rtol=0, atol=2e-9 * y.std())


@pytest.mark.parametrize("method", METHODS)
def test_dummies_are_not_scaled_and_effective_parameters_are_a_trace(method):
    x, y, _ = sample()
    codes, options = np.arange(120) % 3, method(0.03)
    y = y + codes**2
    found = solve(make_rows(x, y, factors=[codes], drop_first=False), options)[0]
    full, scale = np.c_[np.eye(3)[codes], x], np.r_[np.ones(3), scales(x)]
    expected = reference(full, y, 0.03, options.l1_ratio, scale)
    assert_allclose(found.coef, expected, rtol=1e-7, atol=1e-8)
    z = ((full - full.mean(axis=0)) / scale)[:, expected[1:] != 0]
    ridge = 120 * 0.03 * (1 - options.l1_ratio) * np.eye(z.shape[1])
    assert found.effective_params == pytest.approx(
        np.trace(z @ np.linalg.pinv(z.T @ z + ridge) @ z.T)
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("penalty", [0.02, "cv"])
@pytest.mark.parametrize("levels", [2, 6, 110])
def test_order_of_rows_levels_and_chunks_does_not_matter(method, penalty, levels):
    x, y, generator = sample(330)
    codes, relabel = np.arange(330) % levels, generator.permutation(levels)
    y, order = y + 5 * np.sin(codes), generator.permutation(330)
    first = solve(make_rows(x, y, factors=[codes], drop_first=False), method(penalty))[0]
    rows = make_rows(x[order], y[order], factors=[relabel[codes][order]], drop_first=False)
    second = solve(Streamed(rows, 70), method(penalty))[0]
    places = np.r_[0, 1 + relabel, 1 + levels + np.arange(6)]
    assert second.penalty == pytest.approx(first.penalty)
    assert_allclose(second.coef[places], first.coef, atol=1e-6)


def test_two_levels_share_their_difference():
    _, y, _ = sample()
    codes = np.arange(120) % 2
    rows = make_rows(np.empty((120, 0)), y + 9 * codes, factors=[codes], drop_first=False)
    found = solve(rows, LassoOptions(0.1))[0]
    half = (9 + y[1::2].mean() - y[::2].mean() - 4 * 0.1) / 2
    assert_allclose(found.coef[1:], [-half, half], rtol=1e-6)
    assert found.effective_params == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(10, 4), (8, 12)])
def test_cross_validation_equals_refitting(method, intercept, shape):
    x, y, _ = sample(*shape)  # With so few rows, each is a fold.
    l1_ratio, n = method().l1_ratio, len(y)
    found = solve(make_rows(x, y, intercept=intercept), method())[0]
    assert found.penalty == found.penalties[np.argmin(found.cv_mse)]
    assert_allclose(found.coef, found.path_coef[np.argmin(found.cv_mse)], rtol=1e-4, atol=1e-8)
    for at in (5, 25, 45):
        penalty, errors = found.penalties[at], []
        for row in range(n):
            train = np.arange(n) != row
            coef = reference(
                x[train], y[train], penalty, l1_ratio, scales(x[train]), None, intercept
            )
            errors.append((y[row] - np.r_[[1] * intercept, x[row]] @ coef) ** 2)
        assert found.cv_mse[at] == pytest.approx(np.mean(errors), rel=1e-5)
        assert found.cv_mse_se[at] == pytest.approx(np.std(errors, ddof=1) / n**0.5, rel=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_wide_path_equals_single_fits(method):
    x, y, _ = sample(300, 110)
    found = solve(make_rows(x, y), method())[0]
    for at in (10, 60, 99):
        expected = reference(x, y, found.penalties[at], method().l1_ratio, scales(x))
        assert_allclose(found.path_coef[at], expected, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [40, 12_000])
def test_frequencies_units_and_other_outputs_leave_tuning_alone(method, n):
    x, y, generator = sample(n)
    freq = generator.integers(1, 5, n)
    order = generator.permutation(np.repeat(np.arange(n), freq))
    counted = solve(make_rows(x, y, freq=freq), method())[0]
    rows = make_rows(x[order] * 1e6 + 1e7, np.c_[y**2, y][order])
    repeated = solve(Streamed(rows, 5000), method())[1]
    assert_allclose(repeated.cv_mse, counted.cv_mse, rtol=1e-7)
    assert_allclose(repeated.coef[1:] * 1e6, counted.coef[1:], rtol=1e-7)


@pytest.mark.parametrize("n", [1000, 30_000])
def test_folds_are_even(n):
    x, y, generator = sample(n)
    few_distinct = make_rows(x[:, 0] > 0, y > 7)
    binary = make_rows(generator.integers(2, size=(n, 30)), y > 7)
    for rows in (make_rows(x, y), few_distinct, binary, make_rows([0, 1], [1, 3], freq=[n, n])):
        weights = Folding.of(rows, Basis.for_rows(rows), GAUSSIAN).held(rows.block) @ rows.block.w
        assert_allclose(weights, np.full(10, rows.nobs / 10), rtol=0.07 if n > 1000 else 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_tuning_does_not_shrink_a_precise_fit(method):
    x, _, generator = sample()
    y = x @ np.arange(1.0, 7) + 1e-3 * generator.normal(size=120)
    assert_allclose(solve(make_rows(x, y), method())[0].coef[1:], np.arange(1.0, 7), rtol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_constants_and_no_penalty(method):
    x, y, _ = sample()
    for penalty in (0.1, "cv"):
        plain = solve(make_rows(x, y), method(penalty))[0].coef
        padded = solve(make_rows(np.c_[x, np.full(120, 0.1)], y), method(penalty))[0].coef
        assert_allclose(padded, np.append(plain, 0))
        flat = solve(make_rows(x, np.full(120, 0.3)), method(penalty))[0].coef
        assert_allclose(flat, np.append(0.3, np.zeros(6)))
        assert_allclose(solve(make_rows(x[:, :0], y), method(penalty))[0].coef, [y.mean()])
    exact = np.linalg.lstsq(np.c_[np.ones(120), x], y)[0]
    assert_allclose(solve(make_rows(x, y), method(0))[0].coef, exact)


@pytest.mark.parametrize(("penalty", "passes"), [(0.1, 1), ("cv", 3)])
def test_passes(penalty, passes):
    rows = Streamed(make_rows(*sample()[:2]), 50)
    solve(rows, LassoOptions(penalty))
    assert rows.passes == passes


def test_refusals():
    for name, value in [("penalty", -1), ("penalty", "auto"), ("l1_ratio", 2), ("standardize", 1)]:
        with pytest.raises(DataError, match=name):
            ElasticNetOptions(**{name: value})
    with pytest.raises(DataError, match="at least 2 rows"):
        solve(make_rows([1], [1]), RidgeOptions())
    with pytest.raises(DataError, match="at most 4,000"):
        solve(make_rows(np.ones((4002, 4001)), np.arange(4002)), RidgeOptions())
    for penalty in (0.1, "cv"):
        with pytest.raises(DataError, match="overflow"):
            solve(make_rows([1e200, -1e200, 0], [1, 2, 3]), RidgeOptions(penalty))


@pytest.mark.parametrize("penalty", [0.05, "cv"])
@pytest.mark.parametrize("method", ["ridge", "lasso", "elastic_net"])
@pytest.mark.parametrize("formula", ["y ~ .", "y ~ 0 + . + g:x0"])
def test_a_few_rows_give_what_their_cross_products_give(formula, method, penalty, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(3, 2, (24, 90))).add_prefix("x")
    frame = frame.assign(y=frame.x0 + rng.normal(size=24), g=list("abcdefghijkl") * 2, flat=7.0)
    settings = {"penalty": penalty, "weights": rng.uniform(1, 3, 24)}
    found = fr.fit(formula, frame, method, **settings)
    monkeypatch.setattr("formulareg.solvers.penalised.solver.MOST_WIDE_CELLS", 0)
    expected = fr.fit(formula, frame, method, **settings)
    assert found.penalty == pytest.approx(expected.penalty, rel=1e-9)
    np.testing.assert_allclose(found.params, expected.params, atol=1e-8)
    assert found.record.solution.effective_params == pytest.approx(
        expected.record.solution.effective_params
    )
