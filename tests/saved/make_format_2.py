"""Writes the files of format-2 that are not there yet, from simulated data. It changes none."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import formulareg as fr

FOLDER = Path(__file__).parent / "format-2"
PANEL = {"panel": "id", "time": "year"}
MODELS = {
    "transforms": ("y ~ poly(x, 2) + scale(z) + cut(w, 3) + C(g, Sum) + offset(w)", {}),
    "splines": ("y ~ bs(x, df=4) + te(cr(z, df=3), cr(w, df=3), constraints='center')", {}),
    "outputs": ("y + z ~ x * g + I(2 * x)", {"method": "wls", "weights": "w", "cov_type": "HC3"}),
    "filled": ("log(positive) ~ gappy + lump(many, min=3)", {"missing": "fill"}),
    "huge_factor": ("y ~ x + C(many)", {"cluster": "id"}),
    "cr2": ("y ~ x + g", {"cluster": "id", "cov_type": "CR2"}),
    "lags": ("y ~ lag(x) + diff(z) | id", {**PANEL, "cov_type": "DK"}),
    "absorbed": ("y ~ x | id + g:year", {"cluster": "id"}),
    "instruments": ("y ~ w | year | x ~ z + g", {"cov_type": "HC1"}),
    "logistic": ("answer ~ x + g", {"family": "binomial"}),
    "separated": ("never ~ x + g", {"family": "binomial", "link": "probit"}),
    "absorbed_poisson": ("I(count * never) ~ x | g + year", {"family": "poisson"}),
    "negative_binomial": ("count ~ x + offset(log(w))", {"family": "negative_binomial"}),
    "tweedie": ("count ~ x", {"family": "tweedie", "power": 1.5}),
    "random_slopes": ("y ~ x + (x | id)", {}),
    "crossed": ("y ~ x + (1 | id) + (1 | year)", {"reml": False}),
    "quantiles": ("y ~ x + g", {"method": "quantile", "q": [0.25, 0.75]}),
    "lad": ("y ~ x", {"method": "lad", "cluster": "id"}),
    "by_group": ("y ~ scale(x) + z", {"by": "g"}),
    "knn": ("y ~ x + g", {"method": "knn", "k": "cv"}),
    "gd": ("y ~ x + g", {"method": "gd"}),
    "ridge": ("y ~ x + g", {"method": "ridge", "penalty": 0.1}),
    "lasso": ("y ~ x + z + g", {"method": "lasso"}),
    "logistic_net": ("answer ~ x + z", {"method": "elastic_net", "family": "binomial"}),
    "logistic_gd": ("answer ~ x + z", {"method": "gd", "family": "binomial"}),
    "logistic_knn": ("answer ~ x + z", {"method": "knn", "family": "binomial"}),
}


def results(data):
    yield "selected", fr.select("y ~ x + z + w", data).best
    yield "first_stage", fr.fit("y ~ 1 | x:w ~ z", data).first_stage["x:w"]
    for name, (formula, options) in MODELS.items():
        yield name, fr.fit(formula, data, **options)


def simulated(rows=640):
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(rows), 16)
    z, g = rng.normal(size=rows), rng.choice(["a", "b", "c"], rows)
    x = z + rng.normal(size=rows)
    y = x * rng.normal(1, 0.3, rows)[unit] + rng.normal(size=rows)[unit] + rng.normal(size=rows)
    data = pd.DataFrame({"id": unit, "year": 2000 + year, "g": g, "x": x, "z": z, "y": y})
    return data.assign(
        y=y + rng.normal(size=rows)[year],
        w=rng.uniform(1, 2, rows),
        many=rng.permutation(rows) % 310,
        gappy=np.where(year % 5, x, np.nan),
        positive=np.exp(y / 4),
        answer=np.where(y > 0, "yes", "no"),
        never=((y > 0) & (g != "c")).astype(int),
        count=rng.poisson(np.exp(y / 3)),
    ).round(6)


def reported(result, new):
    """What users read of a model, as flat lists. A model has only some of these."""
    asks = {
        "predicted": lambda: result.predict(new),
        "confidence": lambda: result.predict(new, "confidence"),
        "prediction": lambda: result.predict(new, "prediction"),
        "original": lambda: result.predict(new, scale="original"),
        "params": lambda: result.params[:8],
        "bse": lambda: result.bse[:8],
        "pvalues": lambda: result.pvalues[:8],
        "llf": lambda: result.llf,
    }
    found = {}
    for name, ask in asks.items():
        try:
            found[name] = [str(value) for value in np.ravel(ask()).astype(float)]
        except (AttributeError, fr.DataError):
            continue
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", fr.FormularegWarning)
    data, path = simulated(), FOLDER / "expected.json"
    FOLDER.mkdir(exist_ok=True)
    fresh = {"new": data.head(6).to_dict("list"), "models": {}}
    expected = json.loads(path.read_text()) if path.exists() else fresh
    for name, result in results(data):
        if name not in expected["models"]:
            expected["models"][name] = reported(result, pd.DataFrame(expected["new"]))
            result.save(FOLDER / f"{name}.json")
    path.write_text(json.dumps(expected) + "\n")
