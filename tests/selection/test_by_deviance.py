"""Cross-validation, compare and select with a family, against statsmodels and scikit-learn."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from sklearn import metrics
from sklearn.model_selection import KFold

import formulareg as fr


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(1)
    frame = pd.DataFrame(random.normal(size=(120, 3)), columns=["a", "b", "c"])
    return frame.assign(
        y=(random.logistic(size=120) < frame.a - frame.b) * 1,
        n=random.negative_binomial(3, 3 / (3 + 3 * np.exp(frame.a))),
        w=random.integers(1, 4, 120),
    )


def logistic(formula, **settings):
    return fr.Model(formula, family="binomial", **settings)


def test_a_binomial_has_scikit_learns_scores(frame):
    expected = pd.Series(np.nan, frame.index)
    for train, test in KFold(5, shuffle=True, random_state=0).split(frame):
        part = frame.iloc[train]
        peer = smf.glm("y ~ a + b", part, family=sm.families.Binomial(), var_weights=part.w)
        expected.iloc[test] = peer.fit(tol=1e-12).predict(frame.iloc[test])
    model, weights = logistic("y ~ a + b", weights="w"), {"sample_weight": frame.w}
    found = fr.cross_validate(model, frame, 5)
    figures = {
        "log_loss": metrics.log_loss(frame.y, expected, **weights),
        "auc": metrics.roc_auc_score(frame.y, expected, **weights),
        "accuracy": metrics.accuracy_score(frame.y, expected > 0.5, **weights),
        "mse": metrics.brier_score_loss(frame.y, expected, **weights),
    }
    figures["deviance"] = 2 * figures["log_loss"]
    table = fr.compare([model, model.replace(link="probit")], frame, cv=5, test=frame[:50])
    r = model.fit(frame)
    for name, value in figures.items():
        assert getattr(found, name) == approx(value) == table[f"{name}_cv"].iloc[0]
        assert table[f"{name}_test"].iloc[0] == approx(r.evaluate(frame[:50])[name])
    assert table.deviance_train.iloc[0] == approx(r.deviance / frame.w.sum())
    assert "AUC" in repr(found) and "link=probit" in table.index[1]
    assert fr.plot_errors(table).get_ylabel() == "mean deviance"


@pytest.mark.parametrize("by", ["aic", "bic", "cv"])
def test_select_finds_the_best_subset(frame, by):
    subsets = [terms for size in range(4) for terms in combinations("abc", size)]
    formulas = [f"y ~ {' + '.join(terms) or 1}" for terms in subsets]
    if by == "cv":
        scores = [fr.cross_validate(logistic(each), frame).deviance for each in formulas]
    else:
        scores = [getattr(smf.logit(each, frame).fit(disp=0), by) for each in formulas]
    chosen = fr.select("y ~ a + b + c", frame, by=by, family="binomial")
    assert chosen.best.model.formula == formulas[np.argmin(scores)]
    assert chosen.path["deviance_cv" if by == "cv" else by].iloc[0] == approx(min(scores))
    assert np.isfinite(fr.cross_validate(chosen.best, frame, 2).deviance)


def test_negative_binomials_are_judged_at_one_theta(frame):
    models = [fr.Model(each, family="negative_binomial") for each in ("n ~ 1", "n ~ a")]
    table, theta = fr.compare(models, frame), models[1].fit(frame).theta
    peer = sm.families.NegativeBinomial(alpha=1 / theta)
    held = [fr.cross_validate(each, frame).predictions for each in models]
    assert_allclose(table.deviance_cv, [peer.deviance(frame.n, each) / 120 for each in held])
    path = fr.select(models[1], frame, by="cv").path
    assert_allclose(path.deviance_cv, table.deviance_cv[::-1])


def test_errors_on_different_scales_are_refused(frame):
    poisson = fr.Model("n ~ a", family="poisson")
    for other in ("n ~ a", poisson.replace(family="negative_binomial")):
        with pytest.raises(fr.DataError, match="different families"):
            fr.compare([poisson, other], frame)
    with pytest.raises(fr.DataError, match="different responses"):
        fr.compare([poisson, poisson.replace(formula="y ~ a")], frame)
    with pytest.raises(fr.DataError, match="has no BIC"):
        fr.select("n ~ a", frame, family="quasipoisson")
    table = fr.compare([poisson, poisson.replace(family="quasipoisson")], frame)
    assert table.deviance_cv.iloc[0] == approx(table.deviance_cv.iloc[1])
    rates = fr.Model("I(n / 2) ~ a", family="poisson", cov_type="HC1")
    assert fr.compare([rates], frame).deviance_cv.item() == approx(table.deviance_cv.iloc[0] / 2)


@pytest.mark.parametrize("settings", [{}, {"freq_weights": "one"}, {"cluster": "unit"}])
def test_every_training_part_keeps_a_rare_outcome(frame, settings):
    data = frame.assign(rare=frame.index < 3, one=1, unit=frame.index % 40)
    for seed in range(12):
        found = fr.cross_validate(logistic("rare ~ 1", **settings), data, 3, seed=seed)
        assert_allclose(found.predictions, 2 / 80, rtol=0.03)


@pytest.mark.parametrize("settings", [{}, {"method": "gd"}, {"method": "ridge", "penalty": 0}])
def test_a_separated_training_part_does_not_abort(settings):
    # Without either of the two middle rows, x separates the rest completely.
    data = pd.DataFrame({"x": np.arange(8.0), "y": [0, 0, 0, 1, 0, 1, 1, 1]})
    found = fr.cross_validate(logistic("y ~ x", **settings), data, "loo")
    assert list(found.predictions[3:5]) == [0, 1] and found.n_at_bound == 2
    assert np.isfinite(found.deviance) and "2 with a mean at its bound" in repr(found)
    # Without the last row, t separates two others.
    data = data.assign(n=[1, 2, 0, 3, 1, 0, 0, 4], t=data.x > 4)
    found = fr.cross_validate("n ~ t", data, "loo", family="poisson", **settings)
    assert found.predictions[7] == 0 and found.n_at_bound == 1 and np.isfinite(found.deviance)


def test_a_mean_that_runs_to_infinity_is_bounded():
    data = pd.DataFrame({"n": [1, 2, 3, 0, 0, 4], "t": [0, 0, 0, 1, 1, -1]})
    found = fr.cross_validate("n ~ t", data, "loo", family="poisson")
    assert found.n_at_bound == 1 and np.isfinite(found.deviance)


@pytest.mark.parametrize("settings", [{}, {"method": "lasso", "penalty": 0.1}, {"method": "knn"}])
def test_a_training_part_may_have_one_outcome(frame, settings):
    data = frame.assign(word=np.where(frame.index == 5, "event", "none"))
    found = fr.cross_validate(logistic("word ~ a", **settings), data, 4)
    assert found.predictions[5] == 1 and found.nobs == 120 and np.isfinite(found.deviance)
