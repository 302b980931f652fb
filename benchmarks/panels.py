"""Absorbed factors and instruments beside fereg, each checked to give its answers.

python -m benchmarks.panels fits 10M rows with 1M by 100,000 levels, and prints the peak memory.
"""

import resource
import time
from functools import partial

import numpy as np
import pandas as pd

import formulareg as fr
from benchmarks.timing import Job

FIRMS = 4347
CASES = {  # The formula, and the goal.
    "units and years": ("y ~ x1 + x2 + x3 | unit + year", 2),
    "units, years and firms at random": ("y ~ x1 + x2 + x3 | unit + year + firm", 2),
    "units, years and firms in a chain": ("y ~ x1 + x2 + x3 | unit + year + chain", 1),
    "instruments, units and years": ("y ~ x2 + x3 | unit + year | x1 ~ z", 1.5),
    "Poisson, units and years": ("count ~ x1 + x2 + x3 | unit + year", 1.5),
}


def panel(rows=1_000_000, shuffled=False, text=False, firms=FIRMS):
    """Ten years of each unit."""
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(rows), 10)
    firm, effect = rng.integers(firms, size=rows), rng.normal(size=rows // 10)[unit] + year / 10
    z, x2, x3, noise = rng.normal(size=(4, rows))
    x1 = z + effect + (noise + rng.normal(size=rows)) / 2
    columns = {"unit": unit, "year": year, "firm": firm, "chain": np.arange(rows) % firms}
    data = pd.DataFrame(columns | {"z": z, "x1": x1, "x2": x2, "x3": x3})
    data["y"] = x1 - x2 + x3 / 2 + effect + np.sin(firm) + noise
    data["count"] = rng.poisson(np.exp((x1 - x2 + effect) / 4))
    for name in ("unit", "firm", "chain") if text else ():
        data[name] = name + data[name].astype(str)
    return data.sample(frac=1, random_state=0, ignore_index=True) if shuffled else data


def calls(formula, **kind):
    import fereg

    data, poisson = panel(**kind), formula.startswith("count")
    settings = {"cluster": "unit"} | ({"family": "poisson"} if poisson else {})
    peer = partial(fereg.fepois if poisson else fereg.feols, formula, data, {"CRV1": "unit"})
    ours, theirs = fr.fit(formula, data, **settings), peer()
    np.testing.assert_allclose(ours.params, theirs.coef()[ours.params.index], rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(ours.bse, theirs.se()[ours.params.index], rtol=1e-4)
    return {"ours": lambda: fr.fit(formula, data, **settings).bse, "fereg": lambda: peer().se()}


def jobs():
    for name, (formula, goal) in CASES.items():
        for shuffled in (False, True):
            for text in (False, True):
                kind = f"{'shuffled' if shuffled else 'sorted'}, {'text' if text else 'whole'} ids"
                prepare = partial(calls, formula, shuffled=shuffled, text=text)
                yield Job(f"1M rows, {name}, clustered; {kind}", prepare, goal)


if __name__ == "__main__":
    table, start = panel(10_000_000, firms=100_000), time.perf_counter()
    print(fr.fit("y ~ x1 + x2 + x3 | unit + firm", table, cluster="unit").tidy())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{time.perf_counter() - start:.1f} s, and {peak:.2f} GB at the peak, with the data")
