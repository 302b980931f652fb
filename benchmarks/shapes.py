"""Shapes of data that a solver tuned to tall, clean columns tends to be slow on."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from sklearn.linear_model import Lasso, LassoCV, LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import formulareg as fr
from benchmarks import familiar
from benchmarks.data import errors, formula, names, numeric, with_factor
from benchmarks.timing import Job


def missing_values():
    frame = numeric(1_000_000, 20)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.01)

    def sklearn():
        complete = frame[[*names(20), "y"]].dropna()
        LinearRegression().fit(complete[names(20)], complete.y)

    return {"ours": lambda: errors(fr.fit(formula(20), frame)), "scikit-learn": sklearn}


def row_major():
    frame = numeric(1_000_000, 20)
    return familiar.tall(
        pd.DataFrame(np.ascontiguousarray(frame), columns=frame.columns, copy=False)
    )


def crossed_factors():
    frame = with_factor(with_factor(numeric(100_000, 1), "a", 20), "b", 15)
    return familiar.fixest(frame, "y ~ a * b + x0", "y ~ x0 | a^b")


def many_outputs():
    frame = numeric(200_000, 60)
    x, y = names(60)[:10], names(60)[10:]
    text = " + ".join(y) + " ~ " + " + ".join(x)
    return {
        "ours": lambda: errors(fr.fit(text, frame)),
        "scikit-learn": lambda: LinearRegression().fit(frame[x], frame[y]),
    }


def knn_on(change, columns):
    return familiar.knn(
        *(change(numeric(rows, columns, rows)) for rows in (200_000, 20_000)), columns
    )


def in_clusters(frame):
    centres = np.random.default_rng(0).normal(size=(30, frame.shape[1])) * 30
    return frame + centres[np.arange(len(frame)) % 30]


def knn_with_a_factor():
    frame, queries = (with_factor(numeric(rows, 3, rows), "g", 8) for rows in (200_000, 20_000))

    def encoded(rows):
        return pd.get_dummies(rows[[*names(3), "g"]], dtype=float)

    peer = KNeighborsRegressor(n_jobs=-1)
    return {
        "ours": lambda: fr.fit(formula(3) + " + g", frame, "knn").predict(queries),
        "scikit-learn": lambda: peer.fit(encoded(frame), frame.y).predict(encoded(queries)),
    }


def by_group():
    groups = [rows for _, rows in with_factor(numeric(100_000, 3), "g", 1000).groupby("g")]
    return {
        "ours": lambda: [fr.fit(formula(3), rows).params for rows in groups],
        "statsmodels": lambda: [smf.ols(formula(3), rows).fit().params for rows in groups],
        "scikit-learn": lambda: [LinearRegression().fit(rows[names(3)], rows.y) for rows in groups],
    }


def two_large_factors(rows, levels):
    frame = with_factor(with_factor(numeric(rows, 3), "id", levels, False), "firm", 2000, False)
    return familiar.fixest(frame, formula(3) + " + C(id) + C(firm)", formula(3) + " | id + firm")


def half_a_million_levels():
    frame = with_factor(numeric(5_000_000, 3), "id", 500_000, text=False)
    return familiar.fixest(frame, formula(3) + " + C(id)", formula(3) + " | id")


def wide(rows, columns, method, options, estimator):
    frame = numeric(rows, columns)
    return {
        "ours": lambda: fr.fit(formula(columns), frame, method, **options).params,
        "scikit-learn": lambda: estimator.fit(frame[names(columns)], frame.y),
    }


def best_subset():
    frame = numeric(100_000, 30)
    frame["y"] = frame.x0 + frame.x1 / 50 + frame.w
    return {"ours": lambda: fr.select(formula(30), frame)}


def jobs():
    splines = "y ~ bs(x0, df=8) + cr(x1, df=5, constraints='center')"
    return [
        Job("OLS, 20k × 1,000", lambda: familiar.tall(numeric(20_000, 1000), columns=1000)),
        Job("OLS, 10k × 150", lambda: familiar.tall(numeric(10_000, 150), columns=150)),
        Job("OLS, 1M × 20, 1% of cells missing", missing_values),
        Job("OLS, 1M × 20, one row-major array", row_major),
        Job("OLS, 500k, two splines", lambda: familiar.least_squares(numeric(500_000, 2), splines)),
        Job("OLS, 100k, 20 levels crossed with 15", crossed_factors),
        Job("OLS, 200k × 10, 50 outputs", many_outputs),
        Job("OLS, 5M, 500,000 levels", half_a_million_levels),
        Job("OLS, 2M, 200,000 levels beside 2,000", lambda: two_large_factors(2_000_000, 200_000)),
        Job(
            "LAD, 20k, 200 dummies",
            lambda: familiar.lad(with_factor(numeric(20_000, 2), "g", 201), formula(2) + " + g"),
        ),
        Job("KNN, 200k × 8 in clusters", lambda: knn_on(in_clusters, 8)),
        Job("KNN, 200k × 4 whole numbers", lambda: knn_on(np.round, 4)),
        Job("KNN, 200k × 3 and a factor", knn_with_a_factor),
        Job("KNN, 2,000 × 20", lambda: familiar.knn(numeric(2000, 20), numeric(500, 20, 1), 20)),
        Job("Ridge, 20k × 1,000", lambda: wide(20_000, 1000, "ridge", {"penalty": 0.1}, Ridge())),
        Job(
            "Lasso, 20k × 1,000", lambda: wide(20_000, 1000, "lasso", {"penalty": 0.1}, Lasso(0.1))
        ),
        Job("Lasso, tuned, 5,000 × 500", lambda: wide(5000, 500, "lasso", {}, LassoCV(cv=10))),
        Job("Lasso, tuned, 100 × 1,000", lambda: wide(100, 1000, "lasso", {}, LassoCV(cv=10))),
        Job("Ridge, 100 × 3,000", lambda: wide(100, 3000, "ridge", {"penalty": 0.1}, Ridge())),
        Job("1,000 fits of 100 rows, by group", by_group),
        Job("Best subset of 30 terms, 100k rows", best_subset),
    ]
