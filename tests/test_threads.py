"""Long passes give one answer on any number of cores, in threads and after a fork."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

import formulareg as fr
from formulareg import threads
from formulareg.numerics import blocks, rows

ROWS = 45_000
FITS = {
    "weighted": ("y ~ x + z + C(g)", {"weights": "w", "cov_type": "HC3"}),
    "clustered": ("y ~ x + z", {"cluster": ["g", "h"]}),
    "large factor": ("y ~ x + C(h)", {}),
    "absorbed": ("y ~ x + z | g + h", {"cluster": "h"}),
    "logistic": ("I(y > 0) ~ x + z", {"family": "binomial"}),
    "mixed": ("y ~ x + (1 | h)", {}),
}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, ROWS))
    g, h = rng.integers(20, size=ROWS), rng.integers(400, size=ROWS)
    y = np.where(rng.random(ROWS) < 0.01, np.nan, x - z + np.sin(h) + noise)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": h, "w": rng.uniform(1, 2, ROWS)})


@pytest.fixture(autouse=True)
def short_runs_on_four_cores(monkeypatch):
    monkeypatch.setattr(blocks, "RUN_CELLS", 1000)
    monkeypatch.setattr(rows, "THREADED_COLUMNS", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.delenv(threads.LIMIT, raising=False)


def estimates(frame, name="weighted"):
    formula, settings = FITS[name]
    result = fr.fit(formula, frame, **settings)
    return np.array([result.params, result.bse])


@pytest.mark.parametrize("name", FITS)
def test_cores_change_no_digit_and_runs_only_the_last(frame, name, monkeypatch):
    on_four = estimates(frame, name)
    monkeypatch.setenv(threads.LIMIT, "1")
    assert_array_equal(estimates(frame, name), on_four)
    monkeypatch.setattr(blocks, "MOST_RUNS", 1)
    assert_allclose(estimates(frame, name), on_four, rtol=1e-7, atol=1e-11)


@pytest.mark.parametrize(("limit", "count"), [("1", 1), ("3,1", 3), ("64", 4), ("0", 4), ("x", 4)])
def test_the_limit(limit, count, monkeypatch):
    monkeypatch.setenv(threads.LIMIT, limit)
    assert threads.cores() == count


@pytest.mark.parametrize("limit", ["1", "2"])
def test_a_limit_of_one_starts_no_thread(frame, limit, monkeypatch, tmp_path):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: started.append(1) or start(self))
    monkeypatch.setenv(threads.LIMIT, limit)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    for job in (
        partial(estimates, frame),
        partial(estimates, path),
        lambda: fr.fit("y ~ x + z", frame[:5000], "knn").predict(frame[:10_000]),
    ):
        started.clear()
        job()
        assert bool(started) == (limit != "1")


def test_fits_in_threads_agree_and_leave_blas_as_it_was(frame):
    expected, before = estimates(frame), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(estimates, [frame] * 8):
            assert_array_equal(found, expected)
    assert threadpool_info() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_fits_too(frame):
    expected = estimates(frame)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(estimates, [frame]).get(timeout=60), expected)


def test_a_failure_reaches_the_caller_and_stops_the_rest():
    done, alive = [], threading.active_count()

    def job(number):
        done.append(1 / number)

    jobs = (partial(job, number) for number in range(100))
    with pytest.raises(ZeroDivisionError), threads.shared(jobs) as results:
        list(results)
    assert len(done) < 8
    assert threading.active_count() <= alive


def test_a_job_starts_no_threads_of_its_own():
    with threads.shared([threads.cores] * 3) as counts:
        assert (list(counts), threads.cores()) == ([1, 1, 1], 4)
