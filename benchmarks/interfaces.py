"""Five columns and a text factor through each way in but pandas: OLS, then the other solvers."""

import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import statsmodels.formula.api as smf
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LassoCV, LinearRegression, SGDRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import formulareg as fr
from benchmarks.data import count, errors, formula, names, numeric, with_factor
from benchmarks.sizes import SIZES
from benchmarks.timing import Job
from formulareg.sklearn import FormulaRegressor

FORMULA = formula(5) + " + g"
ESTIMATORS = {
    "knn": partial(KNeighborsRegressor, n_jobs=-1),
    "gd": SGDRegressor,
    "lasso": partial(LassoCV, cv=10),
}
FOLDER = tempfile.TemporaryDirectory()


@cache
def frame_of(rows):
    return with_factor(numeric(rows, 5), "g", 6)


@cache
def file_of(rows, kind):
    path = Path(FOLDER.name, f"{rows}.{kind}")
    getattr(pl.from_pandas(frame_of(rows)), f"write_{kind}")(path)
    return path


def pipeline(estimator=LinearRegression):
    coder = make_column_transformer((OneHotEncoder(drop="first"), ["g"]), ("passthrough", names(5)))
    return make_pipeline(coder, estimator())


def fitting(data, read):
    def sklearn():
        frame = read(data)
        pipeline().fit(frame, frame["y"])

    return {
        "ours": lambda: errors(fr.fit(FORMULA, data)),
        "scikit-learn": sklearn,
        "statsmodels": lambda: errors(smf.ols(FORMULA, read(data)).fit()),
    }


def adapter(rows):
    frame = frame_of(rows)
    return {
        "ours": lambda: FormulaRegressor(FORMULA).fit(frame).predict(frame),
        "scikit-learn": lambda: pipeline().fit(frame, frame.y).predict(frame),
    }


def command_line(rows, method="ols"):
    path, run = str(file_of(rows, "csv")), partial(subprocess.run, check=True, capture_output=True)
    command = [sys.executable, "-m", "formulareg", "fit", FORMULA, path, "--method", method]
    calls = {"ours": lambda: run(command)}
    if peer := {"ols": "ols", "lad": "quantreg"}.get(method):
        script = (
            "import pandas, statsmodels.formula.api as smf\n"
            f"print(smf.{peer}({FORMULA!r}, pandas.read_csv({path!r})).fit().summary())"
        )
        calls["a statsmodels script"] = lambda: run([sys.executable, "-c", script])
    return calls


def other_method(method, way):
    """Fit 20,000 rows and predict a tenth as many."""
    frame = frame_of(SIZES[1])
    new = frame.iloc[::10]
    data, read = {
        "Polars": (pl.from_pandas(frame), pl.DataFrame.to_pandas),
        "a CSV file": (file_of(len(frame), "csv"), pd.read_csv),
        "`FormulaRegressor`": (frame, lambda given: given),
    }[way]

    def ours():
        if data is frame:
            return FormulaRegressor(FORMULA, method).fit(frame).predict(new)
        return fr.fit(FORMULA, data, method).predict(new)

    def sklearn():
        rows = read(data)
        return pipeline(ESTIMATORS[method]).fit(rows, rows.y).predict(new)

    if method == "lad":
        return {
            "ours": ours,
            "statsmodels": lambda: smf.quantreg(FORMULA, read(data)).fit().predict(new),
        }
    return {"ours": ours, "scikit-learn": sklearn}


PREPARERS = {
    "Polars": lambda rows: fitting(pl.from_pandas(frame_of(rows)), pl.DataFrame.to_pandas),
    "Arrow": lambda rows: fitting(pa.Table.from_pandas(frame_of(rows)), pa.Table.to_pandas),
    "A CSV file": lambda rows: fitting(file_of(rows, "csv"), pd.read_csv),
    "A Parquet file": lambda rows: fitting(file_of(rows, "parquet"), pd.read_parquet),
    "`FormulaRegressor`, fit and predict": adapter,
    "The command line": command_line,
}


def jobs():
    found = [
        Job(f"{name}, {count(rows)} rows", partial(prepare, rows))
        for name, prepare in PREPARERS.items()
        for rows in SIZES
    ]
    for method in ("lad", *ESTIMATORS):
        found += [
            Job(f"`{method}` through {way}, 20k rows", partial(other_method, method, way))
            for way in ("Polars", "a CSV file", "`FormulaRegressor`")
        ]
        name = f"`{method}` through the command line, 20k rows"
        found.append(Job(name, partial(command_line, SIZES[1], method)))
    return found
