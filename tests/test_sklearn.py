import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import formulareg as fr
from formulareg.methods import METHODS
from formulareg.sklearn import FormulaClassifier, FormulaRegressor
from tests.random_models import for_method

BUDGETS = ["TV", "radio", "newspaper"]


@pytest.mark.filterwarnings("ignore::formulareg.FormularegWarning")
@parametrize_with_checks(
    [
        FormulaRegressor(),
        FormulaRegressor(method="ridge", penalty=0.01),
        FormulaClassifier(),
        FormulaClassifier(method="lasso", penalty=0.01),
        FormulaClassifier(method="knn", k=1),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_clones_and_cross_validates(simulated, method):
    formula = for_method("sales ~ TV * radio + diet", method, "I(radio // 10)")
    estimator = FormulaRegressor(formula, method, weights="newspaper")
    scores = cross_val_score(clone(estimator), simulated, cv=KFold(2))
    halves = simulated.iloc[100:], simulated.iloc[:100]
    model = fr.Model(estimator.formula, method, weights="newspaper")
    assert_allclose(scores[0], model.fit(halves[0]).evaluate(halves[1]).rsquared)


@pytest.mark.parametrize("formula", ["~ TV + radio + newspaper", ".", "sales ~ ."])
def test_the_response_may_come_from_y(simulated, formula):
    x, y, w = simulated[BUDGETS], simulated.sales.to_numpy(), simulated.TV
    pipeline = make_pipeline(
        StandardScaler().set_output(transform="pandas"), FormulaRegressor(formula)
    )
    peer = LinearRegression().fit(x, y, sample_weight=w)
    pipeline.fit(x, y, formularegressor__sample_weight=w)
    assert_allclose(pipeline.predict(x), peer.predict(x))
    assert_allclose(
        [pipeline.score(x, y), pipeline.score(x, y, w)], [peer.score(x, y), peer.score(x, y, w)]
    )


def test_a_search_over_formulas_and_options(simulated):
    grid = [
        {"formula": ["~ TV", "~ sqrt(TV) + TV * radio + diet"]},
        {"method": ["knn"], "k": [1, 9]},
    ]
    search = GridSearchCV(FormulaRegressor("~ TV"), grid, cv=3, n_jobs=2, error_score="raise")
    scores = search.fit(simulated.drop(columns="sales"), simulated.sales).cv_results_[
        "mean_test_score"
    ]
    assert search.best_params_ == {"formula": grid[0]["formula"][1]} and scores[3] > scores[2]


def test_y_on_another_scale_than_the_response(simulated):
    estimator = FormulaRegressor("log(sales) ~ TV")
    with pytest.warns(fr.FormularegWarning, match="y is not log"):
        estimator.fit(simulated, simulated.sales)
    assert estimator.score(simulated, simulated.sales) == pytest.approx(estimator.result_.rsquared)
    estimator.fit(simulated, np.log(simulated.sales))


def test_an_unknown_option(simulated):
    with pytest.raises(TypeError, match="Did you mean 'penalty'"):
        clone(FormulaRegressor("sales ~ TV", "ridge", penalti=1)).fit(simulated)


def test_the_classifier_is_logistic_regression(simulated):
    x, y = (
        simulated[BUDGETS[:2]],
        np.where(simulated.sales + simulated.newspaper > 40, "up", "down"),
    )
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(x, y)
    backwards = pd.Categorical(y, ["up", "down"])
    for ours in (
        FormulaClassifier().fit(x, y),
        FormulaClassifier("trend ~ TV + radio").fit(x, y),
        FormulaClassifier("trend ~ .").fit(x.assign(trend=backwards)),
        FormulaClassifier("trend ~ .").fit(x.assign(trend=backwards), y),
    ):
        assert_allclose(ours.predict_proba(x), peer.predict_proba(x), atol=1e-8)
        assert list(ours.classes_) == ["down", "up"] and ours.score(x, y) == peer.score(x, y)
    with pytest.raises(fr.DataError, match="no class"):
        ours.predict(x.assign(TV=np.nan))
    with pytest.raises(fr.DataError, match="has the classes"):
        ours.fit(x.assign(trend=y), y == "up")


def test_separated_classes_get_a_slight_ridge_unless_a_method_is_named():
    x, y = np.arange(6.0)[:, None], [0, 0, 0, 1, 1, 1]
    with pytest.warns(fr.FormularegWarning, match="separate the classes"):
        assert FormulaClassifier().fit(x, y).score(x, y) == 1
    with pytest.raises(fr.DataError, match="separation"):
        FormulaClassifier(method="glm").fit(x, y)


def test_the_regressor_takes_a_family(simulated):
    x, y = simulated[BUDGETS], simulated.sales.abs()
    x = (x - x.mean()) / x.std(ddof=0)
    ours = FormulaRegressor(method="ridge", penalty=0.3, family="quasipoisson").fit(x, y)
    peer = PoissonRegressor(alpha=0.3, solver="newton-cholesky", tol=1e-12).fit(x, y)
    assert_allclose(ours.predict(x), peer.predict(x), rtol=1e-8)
