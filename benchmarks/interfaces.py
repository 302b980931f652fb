"""OLS on five columns and a text factor, through each way in but pandas."""

import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import formulareg as fr
from benchmarks.data import count, errors, formula, names, numeric, with_factor
from benchmarks.sizes import SIZES
from benchmarks.timing import Job
from formulareg.sklearn import FormulaRegressor

FORMULA = formula(5) + " + g"
FOLDER = tempfile.TemporaryDirectory()


@cache
def frame_of(rows):
    return with_factor(numeric(rows, 5), "g", 6)


@cache
def file_of(rows, kind):
    path = Path(FOLDER.name, f"{rows}.{kind}")
    getattr(pl.from_pandas(frame_of(rows)), f"write_{kind}")(path)
    return path


def pipeline(estimator=None):
    coder = make_column_transformer((OneHotEncoder(drop="first"), ["g"]), ("passthrough", names(5)))
    return make_pipeline(coder, LinearRegression() if estimator is None else estimator)


def fitting(data, read):
    def sklearn():
        frame = read(data)
        pipeline().fit(frame, frame["y"])

    return {
        "ours": lambda: errors(fr.fit(FORMULA, data)),
        "scikit-learn": sklearn,
        "statsmodels": lambda: errors(smf.ols(FORMULA, read(data)).fit()),
    }


def decimal_commas(rows):
    path = Path(FOLDER.name, "commas.csv")
    pl.from_pandas(frame_of(rows)).write_csv(path, separator=";", decimal_comma=True)
    return fitting(path, partial(pd.read_csv, sep=";", decimal=",")) | {
        "ours": lambda: errors(fr.fit(FORMULA, fr.csv_file(path, decimal=",")))
    }


def beside_reading(kind, rows):
    path = file_of(rows, kind)
    return {
        "ours": lambda: errors(fr.fit(FORMULA, path)),
        "pandas, then ours": lambda: errors(fr.fit(FORMULA, getattr(pd, f"read_{kind}")(path))),
    }


def bundled():
    return {
        "ours": lambda: fr.load_dataset("engel"),
        "statsmodels": lambda: sm.datasets.engel.load_pandas().data,
    }


def adapter(rows):
    frame = frame_of(rows)
    return {
        "ours": lambda: FormulaRegressor(FORMULA).fit(frame).predict(frame),
        "scikit-learn": lambda: pipeline().fit(frame, frame.y).predict(frame),
    }


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def command_line(rows):
    path = str(file_of(rows, "csv"))
    script = (
        "import pandas, statsmodels.formula.api as smf\n"
        f"print(smf.ols({FORMULA!r}, pandas.read_csv({path!r})).fit().summary())"
    )
    return {
        "ours": partial(python, "-m", "formulareg", "fit", FORMULA, path),
        "a statsmodels script": partial(python, "-c", script),
    }


PREPARERS = {
    "Polars": lambda rows: fitting(pl.from_pandas(frame_of(rows)), pl.DataFrame.to_pandas),
    "Arrow": lambda rows: fitting(pa.Table.from_pandas(frame_of(rows)), pa.Table.to_pandas),
    "A CSV file": lambda rows: fitting(file_of(rows, "csv"), pd.read_csv),
    "`csv_file` with decimal commas": decimal_commas,
    "A Parquet file": lambda rows: fitting(file_of(rows, "parquet"), pd.read_parquet),
    "`FormulaRegressor`, fit and predict": adapter,
    "The command line": command_line,
}


def jobs():
    return [
        Job(f"{name}, {count(rows)} rows", partial(prepare, rows))
        for name, prepare in PREPARERS.items()
        for rows in SIZES
    ] + [
        *(
            Job(
                f"A path beside `pd.read_{kind}` and then `fit`, {count(rows)} rows",
                partial(beside_reading, kind, rows),
                1.0,
            )
            for kind in ("csv", "parquet")
            for rows in (20_000, 2_000_000)
        ),
        Job("`load_dataset`", bundled),
    ]
