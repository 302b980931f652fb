"""The quantile solver against HiGHS and known answers."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from formulareg.errors import DataError
from formulareg.numerics.rows import BlockRows
from formulareg.solvers.quantile import LadOptions, QuantileOptions, band, null_loss, solve
from formulareg.solvers.quantile.columns import columns_of
from formulareg.solvers.quantile.sketch import Plan
from formulareg.solvers.quantile.solver import WHOLE_UP_TO
from tests.arrays import Streamed, make_rows

KINDS = (
    "normal cauchy whole duplicates perfect mostly_perfect zeros rare_levels tied_levels "
    "uneven_levels aliased sorted no_intercept constant leverage"
).split()


def problem(kind, seed, n, k=3, levels=6):
    """Seeded rows of one kind, with weights or frequencies for some seeds, and a quantile."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    x, noise, factors = rng.normal(size=(n, k)), rng.normal(size=n), []
    slopes = rng.integers(-2, 3, k)
    codes = np.unique(rng.integers(0, levels, n), return_inverse=True)[1]
    if kind == "cauchy":
        noise = rng.standard_cauchy(n) ** 3
    elif kind in ("whole", "tied_levels"):
        x, noise = rng.integers(0, 4, (n, k)), rng.integers(-2, 3, n)
    elif kind == "duplicates":
        picks = rng.integers(0, max(n // 8, 1), n)
        x, noise = x[picks], noise[picks]
    elif kind in ("perfect", "mostly_perfect"):
        noise *= (rng.random(n) < 0.3) * (kind != "perfect")
    elif kind == "rare_levels":
        codes = np.unique(rng.geometric(min(0.6, 4 / levels), n), return_inverse=True)[1]
        codes = codes.max() - codes
    elif kind == "uneven_levels":
        noise *= np.array([0, 1, 1000])[codes % 3]
    elif kind == "aliased":
        x = np.column_stack([x, x[:, 0] - 2 * x[:, -1], codes == 1, np.zeros(n)])
        slopes = np.r_[slopes, 0, 0, 0]
    elif kind == "constant":
        x, slopes, noise = x[:, :0], slopes[:0], noise.round(seed % 3)
    elif kind == "leverage":
        x = rng.standard_cauchy((n, k))
    if kind.endswith("levels") or kind == "aliased":
        factors = [codes] if codes.max() else []
    y = x @ slopes + noise
    if kind == "zeros":
        y = np.maximum(y - 1, 0)
    elif kind == "sorted":
        x, y = x[y.argsort()], np.sort(y)
    weights = rng.lognormal(size=n) if seed % 4 == 1 else None
    freq = rng.integers(1, 4, n) if seed % 4 == 2 else None
    rows = make_rows(
        x, y, factors=factors, weights=weights, freq=freq, intercept=kind != "no_intercept"
    )
    return rows, float(rng.choice([0.01, 0.1, 0.25, 0.5, 0.5, 0.5, 0.75, 0.9, 0.99]))


def loss_at(rows, coef, q):
    block = rows.block
    residuals = block.y[0] - block.to_sparse() @ coef
    return np.sum(
        (1 if block.weights is None else block.weights) * residuals * (q - (residuals < 0))
    )


def highs(rows, q):
    """The coefficients, as the multipliers of the dual programme."""
    block = rows.block
    weights = np.ones(len(block)) if block.weights is None else block.weights
    answer = linprog(
        -block.y[0],
        A_eq=block.to_sparse().T,
        b_eq=np.zeros(rows.layout.width),
        bounds=np.outer(weights, [q - 1, q]),
        method="highs-ipm",
        options={"presolve": False},
    )
    return -answer.eqlin.marginals


def assert_optimal(rows, q, solution):
    ours = loss_at(rows, solution.coef, q)
    rounding = 1e-13 * np.abs(rows.block.y).sum() + 1e-13
    assert ours <= loss_at(rows, highs(rows, q), q) * (1 + 1e-12) + rounding
    assert solution.check_loss == pytest.approx(ours, rel=1e-11, abs=rounding)
    assert not solution.coef[solution.span.aliased].any()


def lad(x, y, **settings):
    return solve(make_rows(x, y, **settings), LadOptions())[0]


def shuffled(rows):
    return BlockRows(rows.block.take(np.random.default_rng(0).permutation(rows.size)))


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours.coef, theirs.coef, rtol=1e-8, atol=1e-9)
    assert ours.check_loss == pytest.approx(theirs.check_loss, rel=1e-10, abs=1e-8)
    assert ours.notes == theirs.notes


X, Y = np.arange(1.0, 9), np.array([2.0, 5, 4, 9, 8, 13, 12, 20])


def test_known_lines():
    plain, weighted = lad(X, Y), lad(X, Y, weights=np.array([1.0, 2, 1, 3, 1, 2, 1, 4]))
    assert [*plain.coef, 2 * plain.check_loss] == pytest.approx([-0.2, 2.2, 12.2], rel=1e-13)
    assert [*weighted.coef, 2 * weighted.check_loss] == pytest.approx([-2, 2.75, 18.5], rel=1e-13)
    assert not plain.notes


@pytest.mark.parametrize("kind", ["normal", "whole", "tied_levels"])
@pytest.mark.parametrize(
    ("x_scale", "x_shift", "y_scale", "y_shift"),
    [(1, 1e5, 1, 0), (1, 0, 1e-8, 0), (1, 0, 1e9, 0), (8.64e7, 1.7e12, 1, 0), (1e-9, 0, 1, 1e6)],
)
def test_units_only_move_and_scale_the_fit(kind, x_scale, x_shift, y_scale, y_shift):
    rows, _ = problem(kind, 0, 24)
    table = rows.block.table.copy()
    table[1:-1], table[-1] = table[1:-1] * x_scale + x_shift, table[-1] * y_scale + y_shift
    moved = BlockRows(replace(rows.block, table=table))
    before, after = solve(rows, LadOptions())[0], solve(moved, LadOptions())[0]
    expected = before.residuals(rows.block)
    np.testing.assert_allclose(after.residuals(moved.block) / y_scale, expected, atol=1e-8)
    assert after.notes == before.notes


@pytest.mark.parametrize("n", [20, 30_000])
def test_raw_cubic_in_the_year(n):
    t = np.arange(n) % 20 + 2001.0
    y = (t - 2010) ** 3 + np.random.default_rng(0).normal(size=n)
    rows = make_rows(t[:, None] ** [1, 2, 3], y)
    raw, centred = solve(rows, LadOptions())[0], lad((t[:, None] - 2010) ** [1, 2, 3], y)
    assert raw.coef[3] == pytest.approx(centred.coef[3], rel=1e-11)
    assert np.abs(raw.residuals(rows.block)).sum() / 2 == pytest.approx(centred.check_loss, 1e-11)


def test_the_size_of_an_outlier_is_immaterial():
    rows, _ = problem("normal", 0, 101)
    x, y = rows.block.dense[1:].T, rows.block.y[0]
    near, far = (lad(x, np.r_[outlier, y[1:]]) for outlier in (100, 1e15))
    np.testing.assert_allclose(far.coef, near.coef, atol=1e-13)


@pytest.mark.parametrize("kind", KINDS)
def test_optimum_of_small_problems(kind):
    for seed, n in enumerate([1, 2, 3, 5, 8, 20, 20, 40, 60, 100, 300, 700]):
        rows, q = problem(kind, seed, n, k=1 + seed % 5)
        solution = solve(rows, QuantileOptions(q))[0]
        assert_optimal(rows, q, solution)
        assert_same(solve(shuffled(rows), QuantileOptions(q))[0], solution)


@pytest.mark.parametrize(
    ("kind", "k", "levels"),
    [
        ("cauchy", 30, 1),
        ("whole", 30, 1),
        ("tied_levels", 2, 150),
        ("rare_levels", 2, 60),
        ("uneven_levels", 2, 400),
        ("aliased", 2, 400),
    ],
)
def test_optimum_of_wide_problems(kind, k, levels):
    for seed in range(2):
        rows, q = problem(kind, seed, 1000, k, levels)
        solution = solve(rows, QuantileOptions(q))[0]
        assert_optimal(rows, q, solution)
        assert_same(solve(shuffled(rows), QuantileOptions(q))[0], solution)


@pytest.mark.parametrize("kind", KINDS)
def test_optimum_from_a_band_of_the_rows(kind, monkeypatch):
    monkeypatch.setattr(band, "FEWEST_SAMPLED", 50)
    monkeypatch.setattr(band, "SAMPLED_PER_COLUMN", 10)
    for seed, q in enumerate([0.5, 0.75, 0.4]):
        rows, _ = problem(kind, seed, 4500, k=2, levels=3)
        assert rows.size > WHOLE_UP_TO * band.sample_size(rows, rows.layout.width, q)
        solution = solve(rows, QuantileOptions(q))[0]
        assert_optimal(rows, q, solution)
        assert_same(solve(Streamed(shuffled(rows), 700), QuantileOptions(q))[0], solution)


@pytest.mark.parametrize(("kind", "q"), [("sorted", 0.01), ("zeros", 0.5), ("rare_levels", 0.5)])
def test_streams_take_few_passes_and_hold_few_rows(kind, q, monkeypatch):
    rows, _ = problem(kind, 0, 100_000, k=2)
    stream = Streamed(rows, 9000)
    monkeypatch.setattr(band, "MAX_STREAMED_CELLS", 400_000)
    solution = solve(stream, QuantileOptions(q))[0]
    assert stream.passes <= 6
    monkeypatch.setattr("formulareg.solvers.quantile.solver.WHOLE_UP_TO", np.inf)
    assert_same(solution, solve(rows, QuantileOptions(q))[0])
    with pytest.raises(DataError, match="rows in memory"):
        solve(stream, QuantileOptions(q))


def test_a_row_keeps_its_side_of_the_centre_in_any_block():
    rows, _ = problem("perfect", 0, 203, k=11)
    columns = columns_of(rows)
    block = columns.apply(0, rows.block)
    plan = Plan(columns, 0, 0.5, np.linalg.lstsq(block.dense.T, block.y[0])[0], 1.0)
    in_pieces = np.concatenate([plan.residuals(piece) for piece in block.pieces(3)])
    np.testing.assert_array_equal(plan.residuals(block), in_pieces)


def test_one_far_row_does_not_blur_a_nearly_perfect_fit():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(5000, 2)), rng.normal(size=5000)
    x[0] *= 1e6
    solution = lad(x, x.sum(axis=1) + 1e-9 * noise)
    assert solution.check_loss == pytest.approx(1e-9 * lad(x, noise).check_loss, rel=1e-4)


def is_unique(rows, q, loss):
    """Whether HiGHS finds no range, in a random direction, among the points with this loss."""
    design, (n, p) = rows.block.to_sparse(), (rows.size, rows.layout.width)
    costs = np.r_[np.zeros(p), np.full(n, q), np.full(n, 1 - q)]
    direction = np.r_[np.random.default_rng(1).normal(size=p), np.zeros(2 * n)]
    equations = sparse.hstack([design, sparse.eye_array(n), -sparse.eye_array(n)])
    bounds = [(None, None)] * p + [(0, None)] * 2 * n
    ends = [
        linprog(sign * direction, [costs], [loss + 1e-9], equations, rows.block.y[0], bounds).fun
        for sign in (1, -1)
    ]
    return -sum(ends) < 1e-5


def test_the_note_appears_exactly_where_the_optimum_is_not_unique():
    verdicts = []
    for seed in range(0, 320, 4):
        rows, _ = problem("whole", seed, 12, k=1 + seed % 3)
        solution = solve(rows, LadOptions())[0]
        verdicts.append(is_unique(rows, 0.5, solution.check_loss))
        assert verdicts[-1] == (not solution.notes)
    assert 10 < sum(verdicts) < 70


def test_a_factor_alone_gives_the_usual_medians():
    rng = np.random.default_rng(0)
    codes, y = np.arange(2000) % 500, rng.normal(size=2000)
    solution = lad(np.empty((2000, 0)), y, factors=[codes], intercept=False, drop_first=False)
    np.testing.assert_allclose(solution.coef, np.median(y.reshape(4, 500), axis=0), atol=1e-13)


@pytest.mark.parametrize("kind", ["whole", "tied_levels", "constant"])
def test_frequencies_equal_repeated_rows(kind):
    for seed in range(2, 60, 4):
        rows, q = problem(kind, seed, 15)
        repeats = np.repeat(np.arange(rows.size), rows.block.freq.astype(int))
        repeated = BlockRows(replace(rows.block.take(repeats), weights=None, freq=None))
        assert_same(solve(rows, QuantileOptions(q))[0], solve(repeated, QuantileOptions(q))[0])
        assert null_loss(rows, q) == pytest.approx(null_loss(repeated, q))


def test_each_output_gets_its_own_fit():
    outputs = np.column_stack([Y, Y[::-1] ** 2])
    for solution, y in zip(solve(make_rows(X, outputs), LadOptions()), outputs.T, strict=True):
        assert_same(solution, lad(X, y))


def test_a_design_of_zeros_fits_nothing():
    solution = lad(np.zeros(8), Y, intercept=False)
    assert (solution.coef[0], solution.check_loss) == (0, Y.sum() / 2)


@pytest.mark.parametrize("q", [0, 1.0, -0.1, 50, "0.5", None, float("nan")])
def test_q_must_be_a_fraction(q):
    with pytest.raises(DataError, match="q must be"):
        QuantileOptions(q)


def test_too_many_levels_are_refused():
    with pytest.raises(DataError, match="20,000 levels"):
        lad(np.empty((30_000, 0)), np.zeros(30_000), factors=[np.arange(30_000)])
