"""Gradient descent reaches the optimum of each loss with no tuning, and says when it has not."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, sparse, stats
from scipy.sparse.linalg import lsqr

from formulareg.errors import ConvergenceError, DataError, FormularegWarning
from formulareg.numerics.blocks import Block, Layout
from formulareg.numerics.rows import BlockRows
from formulareg.solvers import least_squares
from formulareg.solvers.descent import DescentOptions, huber_likelihood, solve
from tests.arrays import Streamed, make_rows

LOSSES = ["squared", "absolute", "huber"]
X8, Y8 = np.arange(1.0, 9), np.array([2.0, 5, 4, 9, 8, 13, 12, 20])


def fit(rows, *args, **options):
    return solve(rows, DescentOptions(*args, **options))[0]


def bundled(name, y, x, factors=()):
    table = pd.read_csv(Path(__file__).parents[2] / "data" / f"{name}.csv").dropna()
    return make_rows(table[x], table[y], factors=[pd.factorize(table[f])[0] for f in factors])


def advertising():
    folder = os.environ.get("FORMULAREG_REFERENCE_DATA") or pytest.skip("no reference data")
    table = pd.read_csv(Path(folder) / "advertising.csv")
    return make_rows(np.c_[table.TV, table.radio, table.TV * table.radio], table.sales)


def noisy(n=400, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(n, 3)) * [1, 30, 0.01] + [0, 500, 1]
    return x, x @ [1, 0.1, 50] + generator.standard_t(3, n), generator


def skewed():
    _, y, generator = noisy()
    x = np.exp(2.5 * generator.normal(size=(len(y), 3)))
    return make_rows(x, y + x.sum(axis=1))


def rare_levels():
    x, y, generator = noisy()
    codes = pd.factorize(generator.zipf(1.6, len(y)))[0]
    return make_rows(x, y + 20 * generator.normal(size=len(y))[codes], factors=[codes])


def slopes_by_level():
    x, y, generator = noisy()
    layout = Layout(6, np.array([0]), (np.arange(1, 6),), np.arange(6) < 1, True)
    codes = generator.integers(5, size=len(y))
    table = np.array([np.ones(len(y)), y + codes * x[:, 1]])
    return BlockRows(Block(layout, table, [codes], [x[:, 1].copy()]))


YEARS = np.arange(2001.0, 2021)
DESIGNS = {
    "advertising": advertising,
    "penguins": lambda: bundled("penguins", "body_mass_g", ["bill_length_mm"], ["species", "sex"]),
    "grunfeld": lambda: bundled("grunfeld", "invest", ["value", "capital"], ["firm", "year"]),
    "engel": lambda: bundled("engel", "foodexp", ["income"]),
    "cubic": lambda: make_rows(YEARS[:, None] ** [1, 2, 3], (YEARS - 2010) ** 3 + YEARS % 3),
    "timestamps": lambda: make_rows(1.7e12 + 86_400_000 * X8, Y8),
    "no intercept": lambda: make_rows(np.c_[X8, X8**2], Y8, intercept=False),
    "weights": lambda: make_rows(*noisy()[:2], weights=np.exp(3 * noisy()[2].normal(size=400))),
    "skewed": skewed,
    "rare levels": rare_levels,
    "slopes by level": slopes_by_level,
}


@cache
def design(name):
    """The rows, an orthonormal basis of their columns, y, the weights and the least Σw|r|."""
    rows = DESIGNS[name]()
    x, y, weights = rows.block.to_dense().copy(), rows.block.y[0], rows.block.weights
    weights = np.ones(len(y)) if weights is None else weights
    if rows.layout.intercept:
        x[:, 1:] -= x[:, 1:].mean(axis=0)
    basis = np.linalg.qr(x)[0]
    zeros, bounds = np.zeros(x.shape[1]), np.c_[-weights, weights]
    return (
        rows,
        basis,
        y,
        weights,
        -optimize.linprog(-y, A_eq=basis.T, b_eq=zeros, bounds=bounds).fun,
    )


def huber_loss(residuals, threshold):
    sizes = np.abs(residuals)
    return np.where(sizes <= threshold, sizes**2 / 2, threshold * (sizes - threshold / 2))


@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.parametrize("loss", LOSSES)
def test_defaults_reach_the_optimum_at_every_batch_size(name, loss):
    rows, basis, y, weights, least_absolute = design(name)

    def weighted_residuals(w):
        root = np.sqrt(w)
        return y - basis @ np.linalg.lstsq(basis * root[:, None], y * root)[0]

    for batch_size in [None, 1, 2, 7, 32, len(y), len(y) + 1]:
        found = fit(rows, loss, batch_size)
        residuals = found.residuals(rows.block)
        if loss == "squared":
            reached, least = weights @ residuals**2, weights @ weighted_residuals(weights) ** 2
        elif loss == "absolute":
            reached, least = weights @ np.abs(residuals), least_absolute
        else:
            best = residuals
            for _ in range(30):
                best = weighted_residuals(weights / np.maximum(np.abs(best), found.threshold))
            reached, least = (weights @ huber_loss(r, found.threshold) for r in (residuals, best))
        assert found.converged
        assert reached == pytest.approx(least, rel=2e-4 if loss == "absolute" else 1e-5)
        assert found.history[-1] == pytest.approx(reached / weights.sum(), rel=1e-5)


@pytest.mark.parametrize("batch_size", [1, 32])
def test_small_batches_finish_least_squares_by_themselves(batch_size):
    assert fit(make_rows(*noisy()[:2]), batch_size=batch_size).notes == ()


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_the_size_of_an_outlier_does_not_matter(loss):
    x, y, _ = noisy()
    mild, wild = (fit(make_rows(x, np.append(size, y[1:])), loss) for size in (1e3, 1e9))
    block = make_rows(x, y).block
    assert_allclose(wild.fitted(block), mild.fitted(block), atol=0.02)


def test_huber_threshold_solves_proposal_two():
    rows = make_rows(*noisy()[:2])
    found = fit(rows, "huber")
    clipped = np.clip(found.residuals(rows.block) / found.threshold, -1, 1)
    expected = stats.norm.expect(lambda z: min(z**2 / 1.345**2, 1))
    assert clipped @ clipped == pytest.approx((400 - 4) * expected, rel=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_units_order_chunks_and_frequencies_do_not_matter(loss):
    x, y, generator = noisy()
    freq, codes = generator.integers(1, 4, 400), generator.integers(4, size=400)
    order = generator.permutation(np.repeat(np.arange(400), freq))
    counted = make_rows(x, y, factors=[codes], freq=freq)
    expected = fit(counted, loss)
    repeated = make_rows(x[order], y[order], factors=[codes[order]])
    for rows in (repeated, Streamed(repeated, 150)):
        assert_allclose(fit(rows, loss).coef, expected.coef, rtol=1e-6)
    rescaled = fit(make_rows(x * 1e9, y * 1e-8, factors=[codes], freq=freq), loss)
    assert_allclose(rescaled.coef[4:] * 1e17, expected.coef[4:], rtol=1e-6)
    for rows in (counted, Streamed(counted, 30)):
        assert_allclose(fit(rows, loss, 50).coef, expected.coef, rtol=1e-3, atol=1e-3)


def test_a_batch_may_span_blocks():
    x, y, generator = noisy()
    rows = make_rows(x, y, factors=[generator.integers(3, size=400)])
    options = {"learning_rate": 0.1, "epochs": 1, "tol": None}
    assert_allclose(
        fit(Streamed(rows, 30), batch_size=399, **options).history,
        fit(rows, **options).history,
        rtol=1e-2,
    )


def test_sorted_streams_converge():
    x, y, _ = noisy(20_000)
    order = np.argsort(x[:, 0])
    rows = make_rows(x[order], y[order])
    found = fit(Streamed(rows, 1000), batch_size=1)
    assert_allclose(found.coef, least_squares.solve(rows)[0].coef, rtol=1e-5)


def test_a_fixed_rate_is_plain_descent_on_standardised_columns():
    x, y, _ = noisy()
    z, coef, history = stats.zscore(x), np.zeros(3), []
    for _ in range(5):
        coef += 0.1 * z.T @ (y - y.mean() - z @ coef) / len(y)
        history.append(np.mean((y - y.mean() - z @ coef) ** 2))
    found = fit(make_rows(x, y), learning_rate=0.1, epochs=5, tol=None)
    assert_allclose(found.history, history)
    assert_allclose(found.coef[1:], coef / x.std(axis=0))
    assert not found.converged


def test_without_a_tolerance_every_epoch_runs():
    found = fit(make_rows(X8, Y8), batch_size=2, epochs=300, tol=None)
    assert len(found.history) == 300 and found.converged


def test_seeded_runs_repeat():
    rows = make_rows(*noisy()[:2])
    a, b, c = (fit(rows, batch_size=1, epochs=2, tol=None, seed=seed).coef for seed in (1, 1, 2))
    assert_array_equal(a, b)
    assert not np.array_equal(a, c)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("batch_size", [None, 1, 32])
def test_divergence_is_an_error_and_stopping_short_a_warning(loss, batch_size):
    rows = make_rows(*noisy()[:2])
    with pytest.raises(ConvergenceError, match="learning_rate=50"):
        fit(rows, loss, batch_size, learning_rate=50)
    with pytest.warns(FormularegWarning, match="not converged"):
        assert not fit(rows, loss, batch_size, learning_rate=1e-12, epochs=30).converged


@pytest.mark.parametrize("batch_size", [None, 4])
def test_aliased_columns_and_several_outputs_match_least_squares(batch_size):
    x, y, generator = noisy()
    codes = generator.integers(6, size=400)
    columns = np.c_[x, 2 * x[:, 0], np.full(400, 0.1)]
    rows = make_rows(columns, np.c_[y, y**2], factors=[codes, codes // 2])
    fits = zip(
        solve(rows, DescentOptions(batch_size=batch_size)), least_squares.solve(rows), strict=True
    )
    for found, exact in fits:
        assert_array_equal(found.span.aliased, exact.span.aliased)
        assert_allclose(found.coef, exact.coef, rtol=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("y", [3 * X8 + 0.1, np.full(8, 0.1)])
def test_perfect_fits_converge(loss, y):
    rows = make_rows(X8, y)
    assert_allclose(fit(rows, loss).fitted(rows.block), y, rtol=1e-9)


@pytest.mark.parametrize("batch_size", [None, 1])
def test_two_huge_factors(batch_size):
    x, y, generator = noisy(20_000)
    factors = [generator.permutation(20_000) % levels for levels in (2_000, 1_900)]
    rows = make_rows(x, y + np.sin(factors[0]) + np.cos(factors[1]), factors=factors)
    found = fit(rows, batch_size=batch_size)
    matrix = make_rows(stats.zscore(x), y, factors=factors).block.to_sparse()
    matrix = matrix @ sparse.diags_array((matrix * matrix).sum(axis=0) ** -0.5)
    least = lsqr(matrix, rows.block.y[0], atol=1e-12, btol=1e-12)[3] ** 2
    assert found.converged and "too wide" in found.notes[0]
    assert np.sum(found.residuals(rows.block) ** 2) == pytest.approx(least, rel=1e-8)


def test_huber_likelihood_matches_quadrature():
    precision, freq = np.tile([1.0, 3], 4), np.array([1, 2, 1, 3, 1, 2, 1, 4])
    rows = make_rows(X8, Y8, weights=precision, freq=freq)
    found = fit(rows, "huber")

    def moment(power, rate):
        def density(r):
            return r**power * np.exp(-rate * huber_loss(r, found.threshold))

        edges = [(0, found.threshold), (found.threshold, np.inf)]
        return 2 * sum(integrate.quad(density, *ends)[0] for ends in edges)

    def negative_llf(rate):
        logs = np.tile(np.log([moment(0, rate), moment(0, 3 * rate)]), 4)
        losses = huber_loss(found.residuals(rows.block), found.threshold)
        return freq @ (rate * precision * losses + logs)

    best = optimize.minimize_scalar(negative_llf, bounds=(0.01, 5), options={"xatol": 1e-9})
    expected = -best.fun, moment(2, best.x) / moment(0, best.x)
    assert_allclose(huber_likelihood(Streamed(rows, 3), found), expected, rtol=1e-6)
    plain, ones = make_rows(X8, Y8), make_rows(X8, Y8, weights=np.ones(8))
    assert_allclose(huber_likelihood(plain, found), huber_likelihood(ones, found))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loss", "hubber"),
        ("batch_size", 0),
        ("batch_size", 2.5),
        ("epochs", True),
        ("learning_rate", "fast"),
        ("learning_rate", np.nan),
        ("tol", -1.0),
        ("seed", -1),
    ],
)
def test_bad_options_are_named(name, value):
    with pytest.raises(DataError, match=name):
        DescentOptions(**{name: value})
