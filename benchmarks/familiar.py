"""Jobs beside statsmodels, scikit-learn and pyfixest, each from a DataFrame to the answer."""

import itertools
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from sklearn.linear_model import LassoCV, LinearRegression, SGDRegressor
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

import formulareg as fr
from benchmarks.data import errors, formula, names, numeric, with_factor
from benchmarks.timing import Job

MILLION = 1_000_000


def least_squares(frame, text):
    return {
        "ours": lambda: errors(fr.fit(text, frame)),
        "statsmodels": lambda: errors(smf.ols(text, frame).fit()),
    }


def unseen_formula():
    frame, numbers = numeric(200, 3), itertools.count()

    def fresh():
        name = f"v{next(numbers)}"
        return f"y ~ {name} + x1 + x2", frame.rename(columns={"x0": name})

    return {
        "ours": (fresh, lambda given: errors(fr.fit(*given))),
        "statsmodels": (fresh, lambda given: errors(smf.ols(*given).fit())),
    }


def one_row(frame, text):
    ours, theirs, row = fr.fit(text, frame), smf.ols(text, frame).fit(), frame.iloc[:1]
    return {"ours": lambda: ours.predict(row), "statsmodels": lambda: theirs.predict(row)}


def tall(frame, weights=None, columns=20):
    sample_weight = None if weights is None else frame[weights]
    return {
        "ours": lambda: errors(fr.fit(formula(columns), frame, weights=weights)),
        "scikit-learn": lambda: LinearRegression().fit(
            frame[names(columns)], frame.y, sample_weight
        ),
    }


def collinear(gap):
    frame = numeric(MILLION, 20)
    return tall(frame.assign(x5=frame.x4 + gap * frame.x5))


def fixest(frame, ours, theirs, settings=None, vcov="iid"):
    import pyfixest

    return {
        "ours": lambda: errors(fr.fit(ours, frame, **settings or {})),
        "pyfixest": lambda: pyfixest.feols(theirs, frame, vcov=vcov).se(),
    }


def text_factors():
    frame = with_factor(with_factor(numeric(MILLION, 3), "a", 50), "b", 10)
    return fixest(frame, "y ~ x0 * b + x1 * x2 + a", "y ~ x0 * b + x1 * x2 | a")


def many_levels():
    frame = with_factor(numeric(MILLION, 3), "id", 5000, text=False)
    return fixest(frame, formula(3) + " + C(id)", formula(3) + " | id")


def lad(frame, text=None):
    text = text or formula(10)
    return {
        "ours": lambda: fr.fit(text, frame, "lad").params,
        "statsmodels": lambda: smf.quantreg(text, frame).fit().params,
    }


def knn_peer(rows):
    """On all cores, except where starting them would cost more than the job."""
    return KNeighborsRegressor(n_jobs=-1 if rows > 5000 else None)


def knn(frame, queries, columns):
    text, x, peer = formula(columns), names(columns), knn_peer(len(frame))
    return {
        "ours": lambda: fr.fit(text, frame, "knn", standardize=False).predict(queries),
        "scikit-learn": lambda: peer.fit(frame[x], frame.y).predict(queries[x]),
    }


def stochastic(frame, text, encode):
    return {
        "ours": lambda: fr.fit(text, frame, "gd", batch_size=1, epochs=5, tol=None).params,
        "scikit-learn": lambda: SGDRegressor(max_iter=5, tol=None).fit(encode(frame), frame.y),
    }


def robust(frame, cluster):
    text = formula(10)
    ours = {"cluster": "id"} if cluster else {"cov_type": "HC3"}
    theirs = {"cov_type": "cluster", "cov_kwds": {"groups": frame.id}} if cluster else ours
    return fixest(frame, text, text, ours, {"CRV1": "id"} if cluster else "HC3") | {
        "statsmodels": lambda: smf.ols(text, frame).fit(**theirs).bse
    }


def cross_validation(frame, columns):
    folds = KFold(10, shuffle=True, random_state=0)
    return {
        "ours": lambda: fr.cross_validate(formula(columns), frame).mse,
        "scikit-learn": lambda: cross_val_predict(
            LinearRegression(), frame[names(columns)], frame.y, cv=folds
        ),
    }


def tuned_lasso(frame, columns):
    return {
        "ours": lambda: fr.fit(formula(columns), frame, "lasso").params,
        "scikit-learn": lambda: LassoCV(cv=10).fit(frame[names(columns)], frame.y),
    }


def spline_by_factor():
    frame = with_factor(numeric(300_000, 2), "g", 5)
    return least_squares(
        frame.assign(x1=frame.x1.mask(frame.index % 20 == 0)), "y ~ bs(x0, df=6) * g + x1"
    )


def summary(frame, text):
    return {
        "ours": lambda: str(fr.fit(text, frame).summary()),
        "statsmodels": lambda: str(smf.ols(text, frame).fit().summary()),
    }


def importing():
    def importer(module):
        return partial(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True)

    return {"ours": importer("formulareg"), "statsmodels": importer("statsmodels.formula.api")}


def dummies(frame):
    return pd.get_dummies(frame.drop(columns=["y", "w"]), dtype=float)


def _clustered():
    return with_factor(numeric(MILLION, 10), "id", 1000, text=False)


def jobs():
    mixed = with_factor(numeric(200, 2), "g", 3), "y ~ x0 * x1 + C(g)"
    return [
        Job(
            "OLS, 200 × 3, `params` and `bse`",
            lambda: least_squares(numeric(200, 3), formula(3)),
            10,
        ),
        Job("The same, a formula not seen before", unseen_formula, 3),
        Job("OLS, 200 rows, an interaction and a text factor", partial(least_squares, *mixed), 10),
        Job("Predict one row", lambda: one_row(numeric(200, 3), formula(3)), 15),
        Job("Predict one row, an interaction and a text factor", partial(one_row, *mixed), 15),
        Job("OLS, 1M × 20 (168 MB), with errors", lambda: tall(numeric(MILLION, 20)), 5),
        Job("WLS, 1M × 20 (176 MB), with errors", lambda: tall(numeric(MILLION, 20), "w"), 5),
        Job("OLS, 1M × 20, two columns 1e-6 apart", partial(collinear, 1e-6), 1),
        Job("OLS, 1M × 20, two columns 1e-9 apart", partial(collinear, 1e-9), 1),
        Job("OLS, 1M, text factors of 50 and 10 levels, interactions (61 MB)", text_factors, 10),
        Job("OLS, 1M, `C(id)` of 5,000 levels (40 MB)", many_levels, 4),
        Job("LAD, 1M × 10", lambda: lad(numeric(MILLION, 10)), 20),
        Job("LAD, 5,000 × 10", lambda: lad(numeric(5000, 10)), 4),
        Job("LAD, 200k × 10, whole numbers with ties", lambda: lad(np.round(numeric(200_000, 10)))),
        Job(
            "LAD, 200k, a factor of 20 levels",
            lambda: lad(with_factor(numeric(200_000, 3), "g", 20), formula(3) + " + g"),
        ),
        Job(
            "KNN, 500k × 3, fit and 100k queries",
            lambda: knn(numeric(500_000, 3), numeric(100_000, 3, 1), 3),
            3,
        ),
        Job(
            "KNN, 50k × 20, fit and 10k queries",
            lambda: knn(numeric(50_000, 20), numeric(10_000, 20, 1), 20),
        ),
        Job(
            "Stochastic descent, 1M × 20, 5 epochs",
            lambda: stochastic(numeric(MILLION, 20), formula(20), dummies),
            3,
        ),
        Job(
            "Stochastic descent, 1M, a factor of 50 levels",
            lambda: stochastic(
                with_factor(numeric(MILLION, 5), "g", 50), formula(5) + " + g", dummies
            ),
        ),
        Job(
            "Stochastic descent, 1M × 20, whole numbers",
            lambda: stochastic(np.round(numeric(MILLION, 20)), formula(20), dummies),
        ),
        Job("Clustered errors, 1M × 10", lambda: robust(_clustered(), cluster=True), 4),
        Job("HC3 errors, 1M × 10", lambda: robust(_clustered(), cluster=False), 4),
        Job(
            "10-fold cross-validation, OLS, 200k × 20",
            lambda: cross_validation(numeric(200_000, 20), 20),
            10,
        ),
        Job("Cross-validated lasso, 200k × 50", lambda: tuned_lasso(numeric(200_000, 50), 50), 3),
        Job("OLS, 300k, a spline by a factor, missing rows", spline_by_factor, 10),
        Job("Fit and print the summary, 500 × 3", lambda: summary(numeric(500, 3), formula(3)), 5),
        Job("Import", importing, 1.7),
    ]
