"""The rows of a table of coefficients."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd

from formulareg.numerics.arrays import Floats, Ints
from formulareg.report.numbers import degrees_of_freedom, number, p_value, statistic

COLUMNS = {  # The heading and the least width of each.
    "estimate": ("Estimate", 11),
    "std_error": ("Std. error", 12),
    "statistic": ("t", 8),
    "df": ("df", 7),
    "pvalue": ("p", 8),
    "lower": ("2.5%", 11),
    "upper": ("97.5%", 11),
}
_FORMATS = {"statistic": statistic, "pvalue": p_value, "df": degrees_of_freedom}


def rows(
    names: pd.Index, listed: Ints, columns: Mapping[str, Floats], folded: Mapping[str, Ints]
) -> list[list[str]]:
    """`columns` has values for the listed coefficients: first the estimates, NaN where aliased."""
    cells = [map(_FORMATS.get(key, number), each.tolist()) for key, each in columns.items()]
    lines = {}
    for place, name, *row in zip(listed.tolist(), names[listed].tolist(), *cells, strict=True):
        aliased = row[0] == "NaN"
        lines[place] = [name, "aliased", *[""] * (len(row) - 1)] if aliased else [name, *row]
    for name, span in folded.items():
        lines[int(span[0])] = [name, f"{len(span):,} coefficients, in params"]
    return [lines[place] for place in sorted(lines)]
