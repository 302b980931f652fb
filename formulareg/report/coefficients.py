"""The rows of a table of coefficients."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from formulareg.numerics.arrays import Floats, Ints
from formulareg.report.numbers import number, p_value, statistic

HEADER = ("", "Estimate", "Std. error", "t", "p", "2.5%", "97.5%")
WIDTHS = (11, 12, 8, 8, 11, 11)
_FORMATS = {"statistic": statistic, "pvalue": p_value}


def unfolded(width: int, folded: Mapping[str, Ints]) -> Ints:
    """The columns that are listed one by one."""
    return np.delete(np.arange(width), np.concatenate([np.empty(0, int), *folded.values()]))


def rows(
    names: pd.Index, columns: Mapping[str, Floats], folded: Mapping[str, Ints]
) -> list[list[str]]:
    """`columns` starts with the estimates, which are NaN where aliased."""
    shown = unfolded(len(names), folded)
    cells = [map(_FORMATS.get(key, number), each[shown].tolist()) for key, each in columns.items()]
    lines = {}
    for place, name, *row in zip(shown.tolist(), names[shown].tolist(), *cells, strict=True):
        aliased = row[0] == "NaN"
        lines[place] = [name, "aliased", *[""] * (len(row) - 1)] if aliased else [name, *row]
    for name, span in folded.items():
        lines[int(span[0])] = [name, f"{len(span):,} coefficients, in params"]
    return [lines[place] for place in sorted(lines)]
