"""Splits, folds and tuning that go forward in time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

import formulareg as fr
from tests.chunked import in_chunks
from tests.timed import GAPPED

rng = np.random.default_rng(0)
SERIES = pd.DataFrame(
    {"t": rng.permutation(120) // 2 / 7, "x": rng.normal(size=120), "w": rng.uniform(1, 2, 120)}
)
SERIES = SERIES.assign(y=SERIES.x + np.sin(SERIES.t) + rng.normal(size=120), g=np.arange(120) % 5)


def by_loop(model, rows, folds):
    """Each later row's prediction from the earlier periods."""
    times, found = np.unique(rows.t), []
    for past, held in TimeSeriesSplit(folds).split(times):
        found.append(
            model.fit(rows[rows.t.isin(times[past])]).predict(rows[rows.t.isin(times[held])])
        )
    return pd.concat(found).reindex(rows.index)


def mse(predictions):
    known = predictions.notna()
    return np.average((SERIES.y - predictions)[known] ** 2, weights=SERIES.w[known])


@pytest.mark.parametrize("method", ["ols", "lasso", "knn"])
def test_cross_validation_goes_forward(method):
    model = fr.Model("y ~ x", method, time="t", cluster="g", weights="w")
    found, expected = fr.cross_validate(model, SERIES, 4), by_loop(model, SERIES, 4)
    assert_allclose(found.predictions, expected)
    assert (found.mse, found.nobs, found.n_folds) == (pytest.approx(mse(expected)), 96, 4)


def test_with_few_periods_each_is_a_fold():
    for folds in (10, "loo"):
        found = fr.cross_validate("y ~ x", GAPPED, folds, time="t", method="ridge")
        assert_allclose(found.predictions, by_loop(found.model, GAPPED, 7))


def test_a_single_period_is_a_cross_section():
    timed = fr.cross_validate("y ~ x", SERIES.assign(t=1), time="t", method="lasso")
    assert timed.mse == fr.cross_validate("y ~ x", SERIES, method="lasso").mse
    chosen = fr.select("y ~ x + z", GAPPED, by="cv", time="t").best
    assert fr.cross_validate(chosen, GAPPED).nobs == (GAPPED.t > 1).sum()


def test_the_penalty_and_k_are_tuned_forward():
    for data in (SERIES, in_chunks(SERIES, 50)):
        lasso = fr.fit("y ~ x + g", data, "lasso", time="t", cluster="g", weights="w")
        fixed = lasso.model.replace(penalty=lasso.penalty)
        assert lasso.record.solution.cv_mse.min() == pytest.approx(mse(by_loop(fixed, SERIES, 10)))
    knn = fr.fit("y ~ x", SERIES, "knn", k="cv", time="t", weights="w")
    errors = [mse(by_loop(knn.model.replace(k=k), SERIES, 10)) for k in (1, 2, 3)]
    assert_allclose(knn.record.solution.path.mse[:3], errors)


def test_labels_and_groups_win_over_time():
    timed, plain = fr.Model("y ~ x", "lasso", time="t"), fr.Model("y ~ x", "lasso")
    assert_allclose(*(fr.cross_validate(m, SERIES, groups="g").predictions for m in (timed, plain)))
    assert fr.cross_validate(timed, SERIES, folds="g").nobs == 120


def test_compare_has_one_scheme():
    timed, tuned = fr.Model("y ~ x", time="t"), fr.Model("y ~ x", "lasso")
    expected = [fr.cross_validate(m, SERIES, 3, time="t").mse for m in (timed, tuned)]
    assert_allclose(fr.compare([timed, tuned], SERIES, cv=3).mse_cv, expected)
    for other in (fr.Model("y ~ x", cluster="g"), fr.Model("y ~ x", time="w")):
        with pytest.raises(fr.DataError, match="different folds"):
            fr.compare([timed, other], SERIES)
        assert fr.compare([timed, other], SERIES, groups="g").mse_cv.nunique() == 1


def test_split_holds_out_the_latest_whole_periods():
    train, test = fr.split(GAPPED, time="t")
    pd.testing.assert_frame_equal(test, GAPPED[GAPPED.t >= 7])
    pd.testing.assert_frame_equal(train, GAPPED[GAPPED.t < 7])
    days = {"day": pd.date_range("2024-01-01", periods=5)[::-1].to_numpy(), "y": list("abcde")}
    assert fr.split(days, 2, time="day")[1]["y"] == ["a", "b"]
    for times, message in ((1, "same"), (GAPPED.t.mask(GAPPED.id == 1), "missing")):
        with pytest.raises(fr.DataError, match=message):
            fr.split(GAPPED.assign(t=times), time="t")
