"""Random effects beside lme-python and statsmodels: pip install lme-python polars.

python -m benchmarks "Random effects"    # the table
python -m benchmarks.mixed               # the memory for 5M rows in 500,000 groups

Ours includes the errors and their degrees of freedom. The peers' estimates are checked against it.
"""

import resource
import time
from functools import partial

import numpy as np
import pandas as pd

import formulareg as fr
from benchmarks.timing import Job

AGREEMENT = 0.02  # In standard errors. The peers stop early.


def grouped(rows, groups, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows))
    g, effects = rng.integers(groups, size=rows), rng.normal(size=(3, groups))
    y = x - z + effects[0, g] + effects[1, g] * x / 2 + effects[2, g // 10] + rng.normal(size=rows)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "outer": g // 10})


def ratings(rows=73_421, seed=0):
    """Shaped as lme4's InstEval: students rate teachers, who belong to departments."""
    rng = np.random.default_rng(seed)
    student, teacher = rng.integers(2972, size=rows), rng.integers(1128, size=rows)
    x, effects = rng.normal(size=rows), rng.normal(size=(3, 2972))
    y = x + effects[0, student] / 3 + effects[1, teacher] / 2 + effects[2, teacher % 14] / 10
    columns = {"x": x, "student": student, "teacher": teacher, "department": teacher % 14}
    return pd.DataFrame(columns).assign(y=y + rng.normal(size=rows))


def beside_peers(formula, make, statsmodels=None):
    import lme_python
    import polars as pl

    frame = make()
    labels = [name for name in frame if frame[name].dtype.kind == "i"]
    table = pl.from_pandas(frame).with_columns(pl.col(labels).cast(pl.String))
    peers = {"lme-python": lambda: lme_python.lmer(formula, table).coefficients[1]}
    if statsmodels:
        from statsmodels.formula.api import mixedlm

        peers["statsmodels"] = lambda: mixedlm(data=frame, **statsmodels).fit().params["x"]

    def ours():
        return fr.fit(formula, frame).tidy()

    expected = ours().loc["x"]
    for name, call in peers.items():
        assert abs(call() - expected.estimate) < AGREEMENT * expected.std_error, name
    return {"ours": ours, **peers}


def crossed():
    """Alone: lme-python takes too long to time, and lme4 needs R."""
    formula, frame = "y ~ x + (1 | student) + (1 | teacher) + (1 | department)", ratings()
    return {"ours": lambda: fr.fit(formula, frame).tidy()}


def jobs():
    large, small = partial(grouped, 200_000, 20_000), partial(grouped, 2000, 100)
    slopes = {"formula": "y ~ x + z", "groups": "g", "re_formula": "~x"}
    named = {
        "Random intercepts, 200k rows, 20,000 groups": ("y ~ x + z + (1 | g)", large),
        "The same with random slopes": ("y ~ x + z + (x | g)", large),
        "The same groups nested in 2,000": ("y ~ x + z + (1 | g) + (1 | outer)", large),
        "Random slopes, 2,000 rows, 100 groups": ("y ~ x + z + (x | g)", small, slopes),
    }
    paired = [Job(name, partial(beside_peers, *arguments)) for name, arguments in named.items()]
    return [*paired, Job("Crossed: 73k rows, 2,972 by 1,128 by 14 levels", crossed)]


if __name__ == "__main__":
    frame, start = grouped(5_000_000, 500_000), time.perf_counter()
    fr.fit("y ~ x + z + (x | g)", frame).tidy()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{time.perf_counter() - start:.1f} s, and {peak:.2f} GB at most with the data")
