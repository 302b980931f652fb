"""The headline jobs, each from a table and a formula to the answer, beside its fastest peers.

Every fit that has a peer first checks that the answers agree.
"""

from functools import partial

import numpy as np

import formulareg as fr
from benchmarks import familiar, glm, groups, interfaces, mixed, panels, penalised
from benchmarks.data import errors, formula, names, numeric, with_factor
from benchmarks.timing import Job, agreeing

MILLION = 1_000_000


def least_squares(rows, columns):
    import polars as pl
    import polars_ds

    frame = numeric(rows, columns)
    table, x, text = pl.from_pandas(frame), names(columns), formula(columns)

    def peer():
        return table.select(polars_ds.lin_reg_report(*x, target="y", add_bias=True).alias("fit"))

    theirs = peer().unnest("fit")["beta", "std_err"].to_numpy().T  # Its intercept comes last.
    np.testing.assert_allclose(errors(fr.fit(text, frame)), np.roll(theirs, 1, axis=1), atol=1e-9)
    return {"ours": lambda: errors(fr.fit(text, frame)), "polars-ds": peer}


def beside_fereg(levels, our_terms="", their_terms="", cluster=None):
    import fereg

    frame, text = with_factor(numeric(MILLION, 3), "id", levels, text=False), formula(3)
    vcov = {"CRV1": cluster} if cluster else "iid"

    def ours():
        return [each[names(3)] for each in errors(fr.fit(text + our_terms, frame, cluster=cluster))]

    def peer():
        fit = fereg.feols(text + their_terms, frame, vcov)
        return [each[names(3)] for each in (fit.coef(), fit.se())]

    return agreeing({"ours": ours, "fereg": peer}, 1e-9)


def knn(rows, columns, count, peer):
    frame, queries, x = numeric(rows, columns), numeric(count, columns, 1), names(columns)

    def ours():
        return fr.fit(formula(columns), frame, "knn", standardize=False).predict(queries)

    def pykdtree():
        from pykdtree.kdtree import KDTree

        return KDTree(np.ascontiguousarray(frame[x])).query(np.ascontiguousarray(queries[x]), 5)

    def faiss():
        import faiss

        return faiss.knn(*(np.ascontiguousarray(t[x], np.float32) for t in (queries, frame)), 5)

    def theirs():
        _, nearest = {"pykdtree": pykdtree, "faiss": faiss}[peer]()
        return frame.y.to_numpy()[nearest].mean(axis=1)

    assert np.isclose(ours(), theirs()).mean() > 0.999  # In float32, faiss swaps a few near ties.
    return {"ours": ours, peer: theirs}


def csv_file(rows):
    return agreeing(interfaces.beside_reading("csv", rows), 1e-9)


def lad(rows):
    return agreeing(familiar.lad(numeric(rows, 10)), 1e-3)  # statsmodels approximates.


def stochastic():
    calls = familiar.stochastic(numeric(MILLION, 20), formula(20), familiar.dummies)
    slopes = calls["ours"]().iloc[1:], calls["scikit-learn"]().coef_
    np.testing.assert_allclose(*slopes, atol=0.05)  # Neither has converged.
    return calls


def cross_validation():
    frame = numeric(200_000, 20)
    calls = familiar.cross_validation(frame, 20)
    np.testing.assert_allclose(calls["ours"](), np.mean((calls["scikit-learn"]() - frame.y) ** 2))
    return calls


def jobs():
    panel = [
        Job(f"1M rows, absorbed and clustered: {name}", partial(panels.calls, text), goal)
        for name, (text, goal) in panels.CASES.items()
    ]
    return [
        Job("OLS, 200 × 3", partial(least_squares, 200, 3)),
        Job("OLS, 20k × 5", partial(least_squares, 20_000, 5)),
        Job("OLS, 1M × 20", partial(least_squares, MILLION, 20)),
        Job("Clustered errors, 1M × 3", partial(beside_fereg, 1000, cluster="id")),
        Job("1M rows, a factor of 5,000 levels", partial(beside_fereg, 5000, " + C(id)", " | id")),
        *panel,
        *glm.jobs(),
        *groups.jobs(),
        *(job for job in mixed.jobs() if "nested" not in job.name and "2,000 rows" not in job.name),
        Job("Tuned lasso, 200 × 3,000", partial(penalised.tuned, "lasso", 200, 3000)),
        Job("Tuned lasso, 500 × 20,000", partial(penalised.tuned, "lasso", 500, 20_000)),
        Job("Tuned lasso, 5,000 × 500", partial(penalised.tuned, "lasso", 5000, 500)),
        Job("KNN, 500k × 3, 100k queries", partial(knn, 500_000, 3, 100_000, "pykdtree")),
        Job("KNN, 50k × 20, 10k queries", partial(knn, 50_000, 20, 10_000, "faiss")),
        Job("LAD, 1M × 10", partial(lad, MILLION)),
        Job("Stochastic descent, 1M × 20, 5 epochs", stochastic),
        Job("10-fold cross-validation, OLS, 200k × 20", cross_validation),
        Job("OLS from a CSV file, 20k rows", partial(csv_file, 20_000)),
        Job("OLS from a CSV file, 2M rows", partial(csv_file, 2 * MILLION)),
        Job("Predict one row", lambda: agreeing(familiar.one_row(numeric(200, 3), formula(3)))),
        Job("Import", familiar.importing),
    ]
