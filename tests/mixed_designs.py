"""Seeded, simulated designs with random effects, and their dense normal likelihood.

`python -m tests.mixed_designs FOLDER [COUNT]` writes them out for tests/reference/lmer.R.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

SEEDS = [*range(36), 354, 1223]  # The last two have a second, worse minimum.
RANDOM = [
    "(1 | a)",
    "(x | a)",
    "(x || a)",
    "(0 + x | a)",
    "(1 | a) + (1 | b)",
    "(1 | a/c)",
    "(x | a) + (1 | b)",
    "(x + z | a)",
    "(x | a) + (z | b)",
    "(f | a)",
    "(1 | a) + (1 | b) + (1 | a:b)",
    "(x | a/c)",
]
FIXED = ["x + z", "x * f", "f * h", "x + f * h + z:f", "1"]


def design(seed):
    """A formula, its data and its settings. Groups are unbalanced, and SDs often zero or small."""
    rng = np.random.default_rng(seed)
    groups = int(rng.choice([5, 8, 15, 30]))
    rows = groups * int(rng.choice([8, 12, 20]))
    data = pd.DataFrame(
        {
            "a": rng.choice(groups, rows, p=rng.dirichlet(np.full(groups, rng.choice([1, 20])))),
            "b": rng.integers(rng.integers(4, 9), size=rows),
            "c": rng.integers(3, size=rows),
            "f": rng.permutation(np.resize(list("ppqqr"), rows)),
            "h": rng.permutation(np.resize(list("uuv"), rows)),
            "x": rng.normal(rng.choice([0, 2]), size=rows).round(4),
            "z": rng.normal(size=rows).round(4),
            "w": rng.uniform(0.3, 3, rows).round(2),
        }
    )
    y = 1 + data.x - (data.f == "q") + rng.normal(size=rows)
    for codes in (data.a, data.b, 3 * data.a + data.c):
        for column in (1, data.x, data.z, data.f == "q"):
            sd = rng.choice([0, 0, 0.1, 0.4, 2], p=[0.3, 0.2, 0.2, 0.2, 0.1])
            y += sd * rng.normal(size=100)[codes] * column
    formula = f"y ~ {FIXED[seed % len(FIXED)]} + {RANDOM[seed % len(RANDOM)]}"
    settings = {"reml": bool(rng.random() < 0.7)} | ({"weights": "w"} if rng.random() < 0.3 else {})
    return formula, data.assign(y=y.round(4)), settings


def dense_covariance(result, data):
    """Of the groups' part of the response, from `cov_re`. Plain columns and dummies only."""
    total = np.zeros((len(data), len(data)))
    columns = pd.get_dummies(data.filter(["x", "z", "f"]), prefix_sep="[T.", dtype=float)
    columns = columns.rename(columns=lambda name: name + "]" * ("[" in name)).assign(Intercept=1.0)
    for name, covariance in result.cov_re.items():
        codes, z = data.groupby(name.split(":")).ngroup().to_numpy(), columns[covariance.columns]
        total += (codes[:, None] == codes) * (z @ covariance @ z.T).to_numpy()
    return total


def dense_fit(x, y, variance, reml):
    """Generalised least squares: the coefficients, their covariance and the log-likelihood."""
    inverse = np.linalg.inv(variance)
    covariance = np.linalg.inv(x.T @ inverse @ x)
    coef = covariance @ x.T @ inverse @ y
    deviance = np.linalg.slogdet(2 * np.pi * variance)[1] + (y - x @ coef) @ inverse @ (
        y - x @ coef
    )
    return coef, covariance, -(deviance - reml * np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2


if __name__ == "__main__":
    folder, cases = Path(sys.argv[1]), []
    for place, seed in enumerate(range(int(sys.argv[2])) if sys.argv[2:] else SEEDS):
        formula, data, settings = design(seed)
        data.to_csv(folder / f"{place}.csv", index=False)
        cases.append({"formula": formula, **settings})
    (folder / "cases.json").write_text(json.dumps(cases))
