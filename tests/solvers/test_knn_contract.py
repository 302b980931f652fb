"""Settings, refusals, saving and size."""

import dataclasses
import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from formulareg import progress
from formulareg.errors import DataError
from formulareg.solvers.knn import KnnOptions, solve
from formulareg.solvers.knn.index import Index
from tests.arrays import make_rows


def random_rows(n=80, outputs=1):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(n, 2)), rng.normal(size=(n, outputs))
    return make_rows(x, y, factors=[rng.integers(3, size=n)], freq=rng.integers(1, 3, n))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("k", k) for k in (0, -1, 2.5, True, "CV", None, np.nan, np.inf)),
        *(("metric", metric) for metric in (0.5, "cosine", True, np.nan, [2])),
        ("weighting", "distances"),
        ("standardize", "no"),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(DataError, match=f"^{name} must be"):
        KnnOptions(**{name: value})


def test_k_is_limited_by_the_rows_counted_by_frequency():
    rows = make_rows([1, 2], [1, 5], freq=[3, 1])
    (solution,) = solve(rows, KnnOptions(k=4))
    assert_allclose(solution.fitted_values(), [2, 2])
    assert np.isnan(solution.loo_predictions()).all()
    with pytest.raises(DataError, match="k=5 is more than the number of usable rows, 4"):
        solve(rows, KnnOptions(k=5))
    with pytest.raises(DataError, match="at least 2 rows"):
        solve(make_rows([1], [1]), KnnOptions(k="cv"))


def test_queries_may_be_missing_or_absent():
    (solution,) = solve(make_rows([0, 1, 2], [5, 6, 7]), KnnOptions(k=1))
    new = make_rows([np.nan, 2, np.inf], [0, 0, 0]).block
    assert_array_equal(solution.predict(new), [np.nan, 7, np.nan])
    assert [part.tolist() for part in solution.neighbors(new)] == [[1], [2], [0], [1]]
    assert solution.predict(new.take(slice(0))).shape == (0,)
    assert all(len(part) == 0 for part in solution.neighbors(new.take(slice(0))))


def test_each_output_is_fitted_as_if_alone():
    rows = random_rows(outputs=3)
    for output, solution in enumerate(solve(rows, KnnOptions("cv"))):
        (alone,) = solve(rows.output(output), KnnOptions("cv"))
        assert_array_equal(solution.path.mse, alone.path.mse)
        assert_array_equal(solution.fitted_values(), alone.fitted_values())


def test_searches_are_few(monkeypatch):
    searches, search = [], Index.search
    monkeypatch.setattr(Index, "search", lambda *given: searches.append(1) or search(*given))
    (solution,) = solve(random_rows(), KnnOptions())
    assert len(searches) == 0
    solution.fitted_values(), solution.loo_predictions()
    assert len(searches) == 1
    solve(random_rows(outputs=2), KnnOptions("cv"))
    assert len(searches) == 2


def through_json(value):
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return type(value)(**{name: through_json(getattr(value, name)) for name in names})
    if isinstance(value, tuple):
        return tuple(map(through_json, value))
    if isinstance(value, np.ndarray):
        return np.array(through_json(value.tolist()), dtype=value.dtype)
    return json.loads(json.dumps(value, allow_nan=False))


@pytest.mark.parametrize("copy", [through_json, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_predicts_the_same_bits(copy):
    rows = random_rows()
    (solution,) = solve(rows, KnnOptions("cv", metric=np.inf, weighting="distance"))
    new = dataclasses.replace(rows.block, table=rows.block.table + 0.1)
    expected = solution.predict(new)
    rows.block.table[:] = rows.block.weights[:] = 0  # The solution keeps nothing of the caller's.
    assert_array_equal(copy(solution).predict(new), expected)


def test_a_million_rows_on_a_few_points():
    rng = np.random.default_rng(1)
    level, y = rng.integers(4, size=1_000_000), rng.normal(size=1_000_000)
    rows = make_rows(level, y)
    (solution,) = solve(rows, KnnOptions())
    sums, counts = np.bincount(level, y)[level], np.bincount(level)[level]
    assert np.abs(solution.predict(rows.block) - sums / counts).max() < 1e-12
    assert np.abs(solution.loo_predictions() - (sums - y) / (counts - 1)).max() < 1e-12
    with pytest.raises(DataError, match="too many to list"):
        solution.neighbors(rows.block)


def test_thousands_of_levels_take_little_memory(capsys):
    level = np.arange(5000).repeat(8)
    x, y = np.tile(np.arange(8) / 10, 5000), np.random.default_rng(2).normal(size=40_000)
    rows = make_rows(x, y, factors=[level], drop_first=False)
    options = KnnOptions(k=8, standardize=False)
    with progress.showing(True):
        predicted = solve(rows, options)[0].predict(rows.block.take(slice(0, None, 21)))
    assert "Finding neighbours" in capsys.readouterr().err
    assert_allclose(predicted, (np.bincount(level, y) / 8)[level[::21]], atol=1e-12)
    tracemalloc.start()
    solve(rows, options)[0].predict(rows.block.take(slice(1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # The dummies alone would take 1.6 GB.


def test_small_jobs_do_not_load_numba():
    program = """
import sys
import numpy as np
from formulareg.solvers.knn import KnnOptions, solve
from tests.arrays import make_rows
assert "scipy.spatial" not in sys.modules
for shape, k in [((20_000, 3), 5), ((1000, 5), "cv")]:
    x = np.random.default_rng(0).normal(size=shape)
    solve(make_rows(x, x[:, 0]), KnnOptions(k))[0].loo_predictions()
assert "numba" not in sys.modules
"""
    root = __file__.rpartition("tests")[0]
    subprocess.run([sys.executable, "-c", program], check=True, cwd=root)
