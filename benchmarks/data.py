"""Seeded, simulated data for the benchmarks."""

import numpy as np
import pandas as pd


def numeric(rows, columns, seed=0):
    """x0, x1, ..., a linear response y with heavy-tailed noise, and weights w."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"x{n}": rng.normal(size=rows) for n in range(columns)})
    y = frame.to_numpy() @ rng.normal(size=columns) + rng.standard_t(5, size=rows)
    return pd.concat([frame, pd.DataFrame({"y": y, "w": rng.uniform(0.5, 2, rows)})], axis=1)


def with_factor(frame, name, levels, text=True):
    rng = np.random.default_rng([levels, len(frame.columns)])
    codes = rng.integers(levels, size=len(frame))
    labels = np.array([f"level{n}" for n in range(levels)], dtype=object)[codes] if text else codes
    return frame.assign(**{name: labels}, y=frame.y + rng.normal(size=levels)[codes])


def names(columns):
    return [f"x{n}" for n in range(columns)]


def formula(columns):
    return "y ~ " + " + ".join(names(columns))


def count(rows):
    return (
        f"{rows // 10**6}M"
        if rows >= 10**6
        else f"{rows // 1000}k"
        if rows >= 10**4
        else f"{rows:,}"
    )


def errors(result):
    return result.params, result.bse
