import numpy as np
import pandas as pd
import pytest

import formulareg as fr
from formulareg.inference.conformal import Calibration


def simulated(size, seed):
    rng = np.random.default_rng(seed)
    x, g, w = rng.normal(size=size), rng.integers(12, size=size), rng.choice([1, 9], size)
    mean = 3 + 0.5 * x + g / 6
    columns = {
        "y": mean + rng.exponential(size=size) - 1,
        "uneven": mean + rng.normal(size=size) / np.sqrt(w),
        "count": rng.poisson(np.exp(mean)),
        "amount": rng.gamma(3, np.exp(mean) / 3),
        "hits": rng.binomial(40 * w, 1 / (1 + np.exp(4 - mean))),
    }
    return pd.DataFrame(
        columns | {"x": x, "g": np.array(list("abcdefghijkl"))[g], "w": w, "t": np.arange(size)}
    )


TRAIN, TEST = simulated(2000, 0), simulated(5000, 1)


def covered(band, y):
    return ((band.lower <= y) & (y <= band.upper)).mean()


@pytest.mark.parametrize(
    ("formula", "settings"),
    [
        ("y ~ x + g", {"method": "lasso"}),
        ("y ~ x + g", {"method": "knn", "k": 1}),
        ("y ~ x + g", {"method": "gd"}),
        ("y ~ x + g", {"method": "quantile", "q": 0.9}),
        ("y ~ x + g", {"method": "ridge", "time": "t"}),
        ("y ~ x | g", {"cluster": "g"}),
        ("uneven ~ x + g", {"method": "lad", "weights": "w"}),
        ("count ~ x | g", {"family": "poisson"}),
        ("amount ~ x + g", {"family": "gamma"}),
        ("amount ~ x + g", {"family": "gamma", "sampling_weights": "w"}),
    ],
)
def test_coverage_at_any_alpha_after_loading(formula, settings, tmp_path):
    r, y = fr.fit(formula, TRAIN, **settings), TEST[formula.split()[0]]
    r.save(tmp_path / "m.json")
    loaded = fr.load(tmp_path / "m.json")
    for alpha in (0.02, 0.1, 0.5):
        band = loaded.predict(TEST, "prediction", alpha)
        pd.testing.assert_frame_equal(band, r.predict(TEST, "prediction", alpha))
        error = np.sqrt(alpha * (1 - alpha) * (1 / len(TRAIN) + 1 / len(TEST)))
        assert covered(band, y) == pytest.approx(1 - alpha, abs=4 * error)
    # The width follows the family's spread and the weights, so each half is covered too.
    band = r.predict(TEST, "prediction", 0.1)
    for half in (TEST.x > 0, TEST.w > 1):
        assert covered(band[half], y[half]) == pytest.approx(0.9, abs=0.04)


def test_the_ends_are_order_statistics_of_the_cross_validated_errors():
    data, model = TRAIN[:199], fr.Model("y ~ x", "ridge", penalty=0.1)
    errors = np.sort(data.y - fr.cross_validate(model, data).predictions)
    band = model.fit(data).predict(TEST[:1], "prediction", 0.1).iloc[0]
    np.testing.assert_allclose([band.lower, band.upper] - band.fit, errors[[9, 189]])


def test_frequencies_and_chunks_change_nothing():
    data = TRAIN[:300]
    repeated = data.loc[data.index.repeat(data.w)].reset_index(drop=True)
    model = fr.Model("count ~ x", family="poisson")
    expected = model.fit(repeated).predict(TEST[:5], "prediction")
    for r in (
        model.replace(freq_weights="w").fit(data),
        model.fit(lambda: (repeated[at : at + 700] for at in range(0, len(repeated), 700))),
    ):
        np.testing.assert_allclose(r.predict(TEST[:5], "prediction"), expected, rtol=1e-6)


def test_dask_gives_the_same():
    import dask.dataframe as dd

    model, data = fr.Model("log(amount) ~ x", "ridge", penalty=0.1), TRAIN[["amount", "x"]]
    fits = model.fit(data), model.fit(dd.from_pandas(data, 3))
    np.testing.assert_allclose(*(r.predict(TEST[:5], "prediction", scale="original") for r in fits))


def test_many_rows_leave_a_small_record():
    r = fr.fit("y ~ x + g", simulated(120_000, 2), "ridge", penalty=0.01)
    assert covered(r.predict(TEST, "prediction", 0.1), TEST.y) == pytest.approx(0.9, abs=0.015)
    assert r.completed().facts["_calibration"].ends.size <= 500


def test_thinning_only_widens():
    errors = np.random.default_rng(0).normal(size=19_999)
    low, high = Calibration.of(errors, np.ones(19_999), 19_999).limits(0.123)
    assert 1230 / 1.04 < (errors <= low).sum() <= 1230
    assert 1230 / 1.04 < (errors >= high).sum() <= 1230


def test_the_family_keeps_its_range():
    r = fr.fit("count ~ x", TRAIN, family="poisson")
    assert r.predict({"x": [-9]}, "prediction").lower[0] == 0
    with pytest.raises(fr.DataError, match="scale='link'"):
        r.predict(TEST, "prediction", scale="link")
    r = fr.fit("cbind(hits, 40 * w - hits) ~ x + g", TRAIN, family="binomial")
    band = r.predict(TEST, "prediction", 0.1, weights=40 * TEST.w)
    assert covered(band, TEST.hits / (40 * TEST.w)) == pytest.approx(0.9, abs=0.03)
    assert r.predict({"x": [9], "g": ["a"]}, "prediction", weights=1).upper[0] == 1
    with pytest.raises(fr.DataError, match="trials"):
        r.predict(TEST, "prediction")
    with pytest.raises(fr.DataError, match="yes/no"):
        fr.fit("I(y > 4) ~ x", TRAIN, family="binomial").predict(TEST, "prediction")


@pytest.mark.parametrize(("right", "method"), [("x + g", "ridge"), ("x | g", "ols")])
def test_a_new_level_widens_the_interval(right, method):
    r = fr.fit(f"uneven ~ {right}", TRAIN[TRAIN.w > 1], method)
    test = TEST[TEST.w > 1]
    band = r.predict(test.assign(g="new"), "prediction", 0.1, unseen="average")
    assert 0.87 < covered(band, test.uneven) < 0.95


def test_too_few_rows(tmp_path):
    with pytest.warns(fr.FormularegWarning, match="cannot bound"):
        band = fr.fit("y ~ x", TRAIN[:8], "lad").predict(TEST[:1], "prediction")
    assert band.upper[0] == np.inf
    fr.fit("y ~ x", TRAIN[:5], "knn", k=5).save(tmp_path / "m.json")
    with pytest.raises(fr.DataError, match="cannot be fitted without them"):
        fr.load(tmp_path / "m.json").predict(TEST, "prediction")
