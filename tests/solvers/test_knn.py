"""Predictions against scikit-learn, and against the definition applied to every pair of rows."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from formulareg.errors import DataError
from formulareg.numerics.rows import BlockRows
from formulareg.solvers.knn import KnnOptions, solve
from formulareg.solvers.knn.index import Index
from tests.arrays import make_rows

METRICS = ["euclidean", "manhattan", "chebyshev", 3.5]
TREES = ["_light_tree", "_packet_tree"]
WEIGHTINGS = ["uniform", "distance"]


def pytest_generate_tests(metafunc):
    """Run every test on each way of searching, with each metric that it serves."""
    if "metric" in metafunc.fixturenames:
        pairs = [(tree, metric) for tree in TREES for metric in METRICS]
        metafunc.parametrize(("finder", "metric"), [*pairs, ("_table", "euclidean")])
    else:
        metafunc.parametrize("finder", [*TREES, "_table"])


@pytest.fixture(autouse=True)
def chosen_finder(finder, monkeypatch):
    monkeypatch.setattr(Index, "_plan", lambda self, *job: (getattr(self, finder), 2))


def fit(x, y, *, factors=(), weights=None, freq=None, **options):
    rows = make_rows(x, y, factors=factors, weights=weights, freq=freq, drop_first=False)
    return solve(rows, KnnOptions(**options))[0]


def at(x):
    return make_rows(x, np.zeros(len(x))).block


def distances_by_definition(rows, queries, options):
    """(m, n) from the full design, after repeating rows to standardise."""
    x, q = rows.block.to_dense(), queries.to_dense()
    repeated = x if rows.block.freq is None else x.repeat(rows.block.freq.astype(int), axis=0)
    scale = np.where(options.standardize & ~rows.layout.indicator, repeated.std(axis=0), 1.0)
    scale[np.ptp(x, axis=0) == 0] = np.inf
    return cdist(q / scale, x / scale, "minkowski", p=options.power)


def weights_by_definition(distances, precisions, options):
    """The weight of each of n single rows in one prediction."""
    kth = np.sort(distances)[options.k - 1]
    tied = np.abs(distances - kth) < 1e-11
    shares = ((distances < kth) & ~tied) * 1.0
    shares[tied] = (options.k - shares.sum()) / tied.sum()
    if options.weighting == "distance":
        shares = shares * (distances == 0) if (distances == 0).any() else shares / distances
    return shares * precisions / (shares @ precisions)


def predictions_by_definition(rows, queries, options, leave_out=False):
    block = rows.block
    freq = np.ones(len(block)) if block.freq is None else block.freq
    precisions = (freq if block.weights is None else block.weights) / freq
    copies = np.arange(len(block)).repeat(freq.astype(int))
    predictions = []
    for row, distances in enumerate(distances_by_definition(rows, queries, options)):
        used = np.delete(copies, np.searchsorted(copies, row)) if leave_out else copies
        weights = weights_by_definition(distances[used], precisions[used], options)
        predictions.append(weights @ block.y[0, used])
    return np.array(predictions)


def mixed_rows(seed, n, columns, levels, slopes=False):
    """Training rows with ties, both kinds of weights and perhaps level slopes, then queries."""
    rng = np.random.default_rng(seed)
    x = rng.integers(4, size=(n + 40, columns)) * 0.1
    x[n::2] += 0.05
    factors = [rng.integers(count, size=n + 40) for count in levels]
    weights, freq = rng.uniform(0.2, 3, n + 40), rng.integers(1, 4, n + 40)
    y = rng.normal(size=n + 40)
    block = make_rows(x, y, factors=factors, weights=weights, freq=freq, drop_first=slopes).block
    if slopes:
        indicator = block.layout.indicator.copy()
        indicator[block.layout.groups[0]] = False
        block.layout = replace(block.layout, indicator=indicator)
        block.values[0] = rng.integers(-2, 4, n + 40) * 1.5
    return BlockRows(block.take(slice(n))), block.take(slice(n, None))


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("columns", [1, 3, 12])
def test_equals_scikit_learn(columns, metric, weighting):
    peer = pytest.importorskip("sklearn.neighbors").KNeighborsRegressor
    rng = np.random.default_rng(columns)
    x, y = rng.normal(size=(900, columns)), rng.normal(size=900)
    new = np.vstack([rng.normal(size=(550, columns)), x[:5]])
    how = {"metric": metric} if isinstance(metric, str) else {"p": metric}
    expected = peer(7, weights=weighting, algorithm="kd_tree", **how).fit(x, y).predict(new)
    solution = fit(x, y, k=7, standardize=False, metric=metric, weighting=weighting)
    assert_allclose(solution.predict(at(new)), expected, atol=1e-10)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(
    ("k", "shape"),
    [
        (1, (60, 2, ())),
        (9, (300, 3, (3,))),
        (4, (300, 0, (5, 150))),
        (6, (300, 1, (4, 3), True)),
        (3, (350, 9, (6,))),
    ],
)
def test_ties_weights_and_factors_follow_the_definition(k, shape, metric, weighting):
    rows, new = mixed_rows(k, *shape)
    options = KnnOptions(k, k != 9, metric, weighting)
    (solution,) = solve(rows, options)
    assert_allclose(solution.predict(new), predictions_by_definition(rows, new, options), atol=1e-9)
    for leave_out, ours in enumerate([solution.fitted_values(), solution.loo_predictions()]):
        expected = predictions_by_definition(rows, rows.block, options, leave_out)
        assert_allclose(ours, expected, atol=1e-9)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_neighbours_follow_the_definition(weighting):
    rows, new = mixed_rows(0, 200, 2, (3,))
    rows.block.freq = None
    options = KnnOptions(6, weighting=weighting)
    asking, found, distances, weights = solve(rows, options)[0].neighbors(new)
    every = distances_by_definition(rows, new, options)
    listed = np.zeros(every.shape)
    np.add.at(listed, (asking, found), weights)
    expected = [weights_by_definition(row, rows.block.weights, options) for row in every]
    assert_allclose(listed, expected, atol=1e-12)
    assert_allclose(distances, every[asking, found], atol=1e-12)
    assert len(found) == (every <= np.sort(every)[:, [5]] + 1e-11).sum()
    assert (np.diff(asking + distances / 100) >= 0).all()


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_path_is_the_leave_one_out_error_of_repeated_rows(weighting):
    rows, _ = mixed_rows(1, 70, 3, ())
    (solution,) = solve(rows, KnnOptions("cv", weighting=weighting))
    block, path = rows.block, solution.path
    freq = block.freq.astype(int)
    w = (block.weights / freq).repeat(freq)
    for place in [0, 1, 7, 30, -1]:
        options = KnnOptions(path.k[place], weighting=weighting)
        left_out = predictions_by_definition(rows, block, options, leave_out=True)
        squares = ((block.y[0] - left_out) ** 2).repeat(freq)
        mse = np.average(squares, weights=w)
        se = (w / w.mean() * (squares - mse)).std(ddof=1) / np.sqrt(len(w))
        assert_allclose([path.mse[place], path.se[place]], [mse, se], rtol=1e-9)
    assert solution.k == path.k[path.mse.argmin()]


def test_six_rows_at_one_distance_share_three_places():
    y = [0, 0, 0, 10, 10, 10]
    for x in ([1] * 6, [1, 1, 1, -1, -1, -1], np.vstack([np.eye(3), -np.eye(3)])):
        origin = np.zeros((1, np.size(x) // 6))
        assert fit(x, y, k=3).predict(at(origin)) == pytest.approx(5)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    ("offset", "step"), [(0, 0.1), (-3, 0.1), (1.7e9, 0.1), (1.7e15, 1), (1.7e18, 1e6), (0, 1e-30)]
)
def test_even_steps_tie_whatever_their_rounding(offset, step, standardize):
    y = np.random.default_rng(0).normal(size=200)
    solution = fit(offset + step * np.arange(200), y, k=2, standardize=standardize)
    assert_allclose(solution.fitted_values()[1:-1], np.convolve(y, [0.25, 0.5, 0.25], "valid"))


def test_units_offsets_constants_and_order_change_nothing():
    rng = np.random.default_rng(2)
    x, y = rng.integers(9, size=(700, 3)), rng.normal(size=700)
    level, shuffled = rng.integers(4, size=700), rng.permutation(700)
    expected = fit(x, y, factors=[level]).loo_predictions()[shuffled]
    almost_constant = np.where(level == 0, 0.3, 0.1 + 0.2)
    changed = np.c_[x[:, 2] * 1e-200, almost_constant, x[:, 0] * 1000, 1.7e9 + 86400 * x[:, 1]]
    solution = fit(changed[shuffled], y[shuffled], factors=[3 - level[shuffled]])
    assert_allclose(solution.loo_predictions(), expected, atol=1e-12)


def test_outliers_and_tight_clusters_blur_no_distances():
    rng = np.random.default_rng(3)
    centres = rng.normal(size=(12, 10))
    x = centres[rng.integers(12, size=1500)] + 1e-6 * rng.normal(size=(1500, 10))
    x[0], y = -1e25, rng.normal(size=1500)
    nearest = cdist(x, x).argsort(axis=1)[1:, :5]
    assert_allclose(fit(x, y, standardize=False).fitted_values()[1:], y[nearest].mean(axis=1))


def test_values_of_every_magnitude():
    x, y = 3.0 ** np.arange(-200, 200), np.arange(400.0)
    solution = fit(x, y, k=1, standardize=False)
    assert_array_equal(solution.predict(at(x * 1.1)), y)


def test_a_dominant_weight_leaves_its_companions_their_digits():
    solution = fit([0, 0, 0, 5], [1, 2, 4, 9], weights=np.array([1e20, 1, 1, 1]), k=2)
    assert_allclose(solution.loo_predictions()[:3], [3, 1, 1])


def test_no_columns_give_the_mean():
    solution = fit(np.empty((4, 0)), [1, 2, 3, 6], k=2)
    assert_allclose(solution.predict(at(np.empty((2, 0)))), [3, 3])


@pytest.mark.parametrize(("scale", "power"), [(1e200, 2), (1e-200, 2), (1e-3, 400)])
def test_powers_out_of_range_are_refused(scale, power, monkeypatch):
    if power != 2:
        monkeypatch.undo()  # A table is Euclidean.
    solution = fit(np.arange(20) * scale, np.arange(20), standardize=False, metric=power)
    with pytest.raises(DataError, match="beyond the range"):
        solution.fitted_values()
