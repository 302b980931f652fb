"""What every method promises with every family that it takes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from sklearn.neighbors import KNeighborsClassifier

import formulareg as fr
from formulareg.methods import METHODS
from formulareg.numerics.families import FAMILY_LINKS
from tests.chunked import in_chunks

PAIRS = [
    (name, family, link)
    for name, method in METHODS.items()
    if method.with_family
    for family in method.with_family.families
    for link in FAMILY_LINKS[family][: 1 if family.startswith("quasi") else None]
    if link != "identity" and (name != "knn" or link == "logit")
]
RESPONSES = {"binomial": "yes", "quasibinomial": "yes", "gamma": "size", "gaussian": "size"}
PENALISED = {name: {"penalty": 0.02} for name in ("ridge", "lasso", "elastic_net")}
SETTINGS = {"gd": {"tol": 1e-9}, "knn": {"k": 9}, **PENALISED}


@pytest.fixture(scope="module")
def frame():
    random, size = np.random.default_rng(0), 150
    frame = pd.DataFrame(random.normal(size=(size, 2)), columns=["x", "z"])
    frame = frame.assign(g=random.choice(list("abc"), size), off=random.uniform(0, 0.2, size))
    eta = 0.4 * frame.x + 0.3 * (frame.g == "b") + frame.off
    return frame.assign(
        z=frame.z * 50 + 2000,
        yes=np.where(random.logistic(size=size) < 2 * eta, "yes", "no"),
        count=random.negative_binomial(2, 2 / (2 + 2 * np.exp(eta))),
        size=random.gamma(5, np.exp(eta / 2) / 5),
        w=random.uniform(0.5, 2, size),
        f=random.integers(1, 4, size),
    )


@pytest.fixture(params=PAIRS, ids="-".join)
def model(request):
    method, family, link = request.param
    formula = f"{RESPONSES.get(family, 'count')} ~ x + z + g" + " + offset(off)" * (method != "knn")
    return fr.Model(formula, method, family=family, link=link, **SETTINGS.get(method, {}))


def assert_same(result, expected, frame):
    assert_allclose(result.predict(frame), expected.predict(frame), rtol=1e-6, atol=1e-9)
    assert_allclose(result.glance(), expected.glance(), rtol=1e-5, atol=1e-9)


def test_its_figures_agree_with_one_another_and_with_its_peer(model, frame, tmp_path):
    r = model.replace(weights="w").fit(frame)
    scores = r.evaluate(frame)
    assert_allclose(r.predict(frame), r.fittedvalues)
    assert scores.mse == approx(r.mse) == approx(np.average(r.resid**2, weights=frame.w))
    if model.method != "knn":
        assert scores.deviance * frame.w.sum() == approx(r.deviance)
        assert (r.resid_deviance**2).sum() == approx(r.deviance) and r.deviance < r.null_deviance
        assert_allclose(
            r.record.solution.family.mean(r.predict(frame, scale="link")), r.fittedvalues
        )
        assert_allclose(r.tidy().estimate, r.params)
        step = (r.predict(frame.assign(x=frame.x + 1e-6)) - r.fittedvalues) / 1e-6
        assert r.slopes("x").estimate.item() == approx(step.mean(), rel=1e-4)
    assert fr.validate(r, frame).ok and not fr.validate(r, frame.assign(x=frame.x[::-1].values)).ok
    assert max(map(len, str(r).splitlines())) <= 80
    r.save(tmp_path / "model.json")
    for twin in (fr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(r))):
        assert twin.predict(frame).equals(r.predict(frame)) and str(twin) == str(r)


def test_frequencies_order_and_chunks_change_nothing(model, frame):
    counted = model.replace(freq_weights="f").fit(frame)
    repeated = frame.loc[frame.index.repeat(frame.f)].sample(frac=1, random_state=0)
    given = repeated if METHODS[model.method].needs_memory else in_chunks(repeated, 200)
    assert_same(model.fit(given), counted, frame)


def test_cross_validation_is_a_loop_of_refits(model, frame):
    halves = np.arange(len(frame)) % 2
    found = fr.cross_validate(model, frame, halves)
    fits = [model.fit(frame[halves != half]) for half in (0, 1)]
    with fr.errors.quietly():
        scores = [fit.evaluate(frame[halves == half]) for half, fit in enumerate(fits)]
    assert (found.deviance, found.mse) == approx(
        tuple(np.mean([s[["deviance", "mse"]] for s in scores], 0))
    )


@pytest.mark.parametrize("batch_size", [None, 1, 16])
@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
def test_descent_reaches_the_maximum_likelihood(frame, family, batch_size):
    frame = frame.assign(many=np.arange(len(frame)) % 9, twice=2 * frame.x)
    formula = f"{RESPONSES.get(family, 'count')} ~ x + z + twice + C(many) + offset(off)"
    with pytest.warns(fr.FormularegWarning, match="twice"):
        exact = fr.fit(formula, frame, family=family)
        r = fr.fit(formula, frame, "gd", family=family, batch_size=batch_size)
    assert r.converged and ((r.params - exact.params) / exact.bse).abs().max() < 1e-4
    assert r.history.iloc[-1] * r.nobs == approx(r.deviance) and r.aliased == ["twice"]


@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize("tol", [1e-5, 0.1])
@pytest.mark.parametrize("term", ["I(yes == 'yes')", "I((yes == 'yes') & (x > 1))"])
def test_descent_reports_no_runaway_coefficient(frame, term, tol, batch_size):
    frame = frame.assign(y=frame.yes)
    with pytest.raises(fr.DataError, match="separation"):
        fr.fit(f"y ~ x + {term}", frame, "gd", family="binomial", tol=tol, batch_size=batch_size)


def test_knn_gives_the_neighbours_share_and_is_tuned_by_deviance(frame):
    r = fr.fit("yes ~ x + off", frame, "knn", family="binomial", k="cv", standardize=False)
    peer = KNeighborsClassifier(r.k).fit(frame[["x", "off"]], frame.yes)
    assert_allclose(r.predict(frame), peer.predict_proba(frame[["x", "off"]])[:, 1])
    left_out = fr.cross_validate(r.model.replace(k=r.k), frame, "loo")
    assert r.path.deviance_cv.min() == approx(left_out.deviance) == approx(r.loo_deviance)
    assert (r.loo_auc, r.loo_accuracy) == approx((left_out.auc, left_out.accuracy))


@pytest.mark.parametrize("settings", [{"method": "lasso"}, {"method": "knn", "k": "cv"}])
def test_plots_suit_a_yes_or_no(frame, settings):
    r = fr.fit("yes ~ x + g", frame, family="binomial", **settings)
    assert r.plot_path().get_ylabel() == "mean deviance"
    panels = r.plot().axes
    assert panels[1].get_ylabel() == "quantile residual" and "ROC" in panels[3].get_title()


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("count ~ x", {"method": "knn", "family": "poisson"}, "cannot fit"),
        ("yes ~ x + offset(off)", {"method": "knn", "family": "binomial"}, "no offset"),
        ("count ~ x", {"method": "gd", "family": "poisson", "loss": "huber"}, "its deviance"),
    ],
)
def test_what_makes_no_sense_is_refused(frame, formula, settings, message):
    with pytest.raises(fr.DataError, match=message):
        fr.fit(formula, frame, **settings)
