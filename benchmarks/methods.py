"""Every method but OLS through each way in but pandas, on five columns and a text factor.

A job fits, then predicts a tenth of the rows. The command line fits and prints instead.
"""

import pickle
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl
import statsmodels.formula.api as smf
from sklearn import linear_model

import formulareg as fr
from benchmarks.data import count
from benchmarks.familiar import knn_peer
from benchmarks.interfaces import FOLDER, FORMULA, file_of, frame_of, pipeline, python
from benchmarks.sizes import SIZES
from benchmarks.timing import Job
from formulareg.sklearn import FormulaRegressor

OPTIONS = {
    "wls": {"weights": "w"},
    "lad": {},
    "quantile": {"q": 0.9},
    "knn": {},
    "gd": {},
    "ridge": {"penalty": 0.1},
    "lasso": {},
    "elastic_net": {},
}
QUANTILES = {"lad": 0.5, "quantile": 0.9}  # statsmodels is the peer for these.
WEIGHTS = "linearregression__sample_weight"


def sklearn_peer(method, rows):
    estimators = {
        "wls": linear_model.LinearRegression(),
        "knn": knn_peer(rows),
        "gd": linear_model.SGDRegressor(),
        "ridge": linear_model.Ridge(),
        "lasso": linear_model.LassoCV(cv=10),
        "elastic_net": linear_model.ElasticNetCV(cv=10),
    }
    return pipeline(estimators[method])


def in_python(method, rows, ours, read):
    new = frame_of(rows).iloc[::10]
    calls = {"ours": lambda: ours(method, **OPTIONS[method]).predict(new)}
    if q := QUANTILES.get(method):
        return calls | {"statsmodels": lambda: smf.quantreg(FORMULA, read()).fit(q).predict(new)}
    peer = sklearn_peer(method, rows)

    def sklearn():
        frame = read()
        peer.fit(frame, frame.y, **{WEIGHTS: frame.w} if method == "wls" else {}).predict(new)

    return calls | {"scikit-learn": sklearn}


def polars(method, rows):
    data = pl.from_pandas(frame_of(rows))
    return in_python(method, rows, partial(fr.fit, FORMULA, data), data.to_pandas)


def csv_file(method, rows):
    path = file_of(rows, "csv")
    return in_python(method, rows, partial(fr.fit, FORMULA, path), partial(pd.read_csv, path))


def adapter(method, rows):
    def ours(method, **options):
        return FormulaRegressor(FORMULA, method, **options).fit(frame_of(rows))

    return in_python(method, rows, ours, partial(frame_of, rows))


def command_line(method, rows):
    path = str(file_of(rows, "csv"))
    flags = [f"--{name}={value}" for name, value in {"method": method, **OPTIONS[method]}.items()]
    script = f"import pandas; frame = pandas.read_csv({path!r})\n"
    if q := QUANTILES.get(method):
        peer = "a statsmodels script"
        script += "import statsmodels.formula.api as smf\n"
        script += f"print(smf.quantreg({FORMULA!r}, frame).fit({q}).summary())"
    else:
        peer, saved = "a scikit-learn script", Path(FOLDER.name, "unfitted.pickle")
        saved.write_bytes(pickle.dumps(sklearn_peer(method, rows)))
        weights = f"{WEIGHTS}=frame.w" if method == "wls" else ""
        script += f"model = pandas.read_pickle({str(saved)!r}).fit(frame, frame.y, {weights})\n"
        script += "print(model.score(frame, frame.y))"  # Our summary gives R² too.
    return {
        "ours": partial(python, "-m", "formulareg", "fit", FORMULA, path, *flags),
        peer: partial(python, "-c", script),
    }


WAYS = {
    "Polars": polars,
    "a CSV file": csv_file,
    "`FormulaRegressor`": adapter,
    "the command line": command_line,
}


def jobs():
    return [
        Job(f"`{method}` through {way}, {count(rows)} rows", partial(prepare, method, rows))
        for method in OPTIONS
        for way, prepare in WAYS.items()
        for rows in SIZES
    ]
