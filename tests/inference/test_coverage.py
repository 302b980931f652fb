"""Simulated size of tests, and so coverage of intervals, on clustered and unbalanced designs."""

import numpy as np
import pytest

import formulareg as fr

REPS = 400
SIZES = {
    "two periods": np.full(80, 2),
    "unbalanced": np.resize([1, 1, 2, 3, 5, 8], 120),
    "many singletons": np.resize([1, 1, 3], 150),
}


def panel(rng, sizes):
    """The slope of x is 1. Errors and x are related within units, and units differ in noise."""
    ids = np.repeat(np.arange(len(sizes)), sizes)
    t = np.concatenate([np.arange(size) for size in sizes])
    x, noise = (
        rng.normal(size=len(ids)) + rng.normal(size=len(sizes))[ids] * (1 + t / 4) for _ in "xe"
    )
    return {"id": ids, "t": t, "x": x, "y": x + noise * (0.75 + ids % 2 / 2)}


def assert_size(rejected):
    assert abs(np.mean(rejected) - 0.05) < 3 * np.sqrt(0.05 * 0.95 / len(rejected))


@pytest.mark.parametrize("design", SIZES)
@pytest.mark.parametrize(
    "formula, method",
    [("y ~ x", "ols"), ("y ~ x + C(id) + t", "ols"), ("y ~ x", "lad")],
)
def test_clustered_intervals(design, formula, method):
    rng, model = np.random.default_rng(0), fr.Model(formula, method, cluster="id")
    bounds = [model.fit(panel(rng, SIZES[design])).conf_int().loc["x"] for _ in range(REPS)]
    assert_size([not low < 1 < high for low, high in bounds])


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3"])
def test_tests_of_terms_and_prediction_intervals(cov_type):
    rng, g = np.random.default_rng(0), np.repeat(list("abc"), [60, 120, 220])
    model, found = fr.Model("y ~ x * g", cov_type=cov_type), []
    for _ in range(REPS):
        x, y = rng.normal(size=(2, 400))
        r = model.fit({"x": x, "y": y, "g": g})
        _, low, high = r.predict({"x": 1.0, "g": "a"}, "prediction").iloc[0]
        tests = r.anova()["PR(>F)"]["x:g"], r.f_pvalue
        found.append([*np.less(tests, 0.05), not low < rng.normal() < high])
    for rejected in np.transpose(found):
        assert_size(rejected)
