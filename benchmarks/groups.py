"""A fit for each of many groups, beside polars-ds."""

import numpy as np

import formulareg as fr
from benchmarks.data import errors, formula, names, numeric
from benchmarks.timing import Job


def by_group(rows=500_000, groups=5000):
    import polars as pl
    import polars_ds

    frame = numeric(rows, 3).assign(g=np.random.default_rng(0).integers(groups, size=rows))
    table, report = pl.from_pandas(frame), polars_ds.lin_reg_report
    fits = report(*names(3), target="y", add_bias=True).alias("fit")

    def ours():
        return errors(fr.fit(formula(3), frame, by="g"))

    def peer():
        return table.group_by("g").agg(fits)

    theirs = peer().sort("g").explode("fit").unnest("fit")
    for found, column in zip(ours(), ("beta", "std_err"), strict=True):
        expected = theirs[column].to_numpy().reshape(groups, 4)  # Its intercept comes last.
        np.testing.assert_allclose(found.T, np.roll(expected, 1, axis=1), atol=1e-9)
    return {"ours": ours, "polars-ds": peer}


def jobs():
    return [Job("5,000 fits by group, 500k × 3", by_group, 5)]
