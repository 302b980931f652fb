"""Generalised linear models beside glum, scikit-learn and statsmodels: pip install glum.

python -m benchmarks Generalised    # the table
python -m benchmarks.glm 20         # the memory for 20M rows from Parquet; needs 1 GB of disk

Ours includes the standard errors. The peers' estimates are checked against ours.
"""

import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import formulareg as fr
from benchmarks.data import count, errors, formula, names, numeric
from benchmarks.timing import Job

LEVELS = {"a": 6, "b": 12, "c": 25, "d": 60}
AGREEMENT = 2e-3  # The peers stop early by default.


def agreeing(ours, peers):
    """The calls, once each peer's last coefficient is seen to be ours."""
    expected = ours()[0].iloc[-1]
    for name, call in peers.items():
        assert abs(np.ravel(call())[-1] - expected) < AGREEMENT, name
    return {"ours": ours, **peers}


def yes_or_no(rows, columns, seed=0):
    frame, rng = numeric(rows, columns, seed), np.random.default_rng(seed + 1)
    eta = frame[names(columns)] @ np.linspace(-0.5, 0.5, columns)
    return frame.assign(y=1.0 * (eta > rng.logistic(size=rows)))


def logistic(rows, columns):
    import statsmodels.api as sm
    from glum import GeneralizedLinearRegressor as Glum
    from sklearn.linear_model import LogisticRegression

    frame, x = yes_or_no(rows, columns), names(columns)
    peers = {
        "glum": lambda: Glum(family="binomial", alpha=0).fit(frame[x], frame.y).coef_,
        "scikit-learn": lambda: LogisticRegression(C=np.inf).fit(frame[x], frame.y).coef_,
        "statsmodels": lambda: sm.Logit(frame.y, sm.add_constant(frame[x])).fit(disp=0).params,
    }
    return agreeing(lambda: errors(fr.fit(formula(columns), frame, family="binomial")), peers)


def poisson(rows):
    from glum import GeneralizedLinearRegressor as Glum

    rng = np.random.default_rng(0)
    frame = pd.DataFrame({n: pd.Categorical(rng.integers(k, size=rows)) for n, k in LEVELS.items()})
    frame["x"] = rng.normal(size=rows)
    eta = sum(rng.normal(0, 0.3, k)[frame[n].cat.codes] for n, k in LEVELS.items()) + frame.x / 5
    y, model = rng.poisson(np.exp(eta - 1)), Glum(family="poisson", alpha=0, drop_first=True)
    ours = partial(fr.fit, "y ~ a + b + c + d + x", frame.assign(y=y), family="poisson")
    return agreeing(lambda: errors(ours()), {"glum": lambda: model.fit(frame, y).coef_})


def jobs():
    for rows, columns, goal in ((500, 4, 2), (1_000_000, 20, 3)):
        yield Job(f"Logistic, {count(rows)} × {columns}", partial(logistic, rows, columns), goal)
    yield Job("Poisson, 700k, four factors of 6 to 60 levels", partial(poisson, 700_000))


def from_parquet(path):
    start = time.perf_counter()
    result = fr.fit(formula(5), path, family="binomial")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # Linux counts kilobytes.
    print(f"{result.nobs:,} rows: {time.perf_counter() - start:.1f} s, at most {peak:,.0f} MB")


if __name__ == "__main__":
    if not sys.argv[1].isdigit():
        sys.exit(from_parquet(sys.argv[1]))
    with tempfile.TemporaryDirectory() as folder:
        for part in range(int(sys.argv[1])):
            yes_or_no(1_000_000, 5, 2 * part).to_parquet(Path(folder, f"{part:03}.parquet"))
        subprocess.run([sys.executable, "-m", "benchmarks.glm", folder], check=True)
