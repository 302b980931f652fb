"""The checks of a fit, as sentences."""

from __future__ import annotations

import math

import pandas as pd

from formulareg.report.document import Report, Summarised
from formulareg.report.numbers import number, p_clause


class Checks(Summarised):
    """`table` has a row for each check: test, statistic, pvalue, flagged and message."""

    def __init__(self, formula: str, table: pd.DataFrame) -> None:
        self.formula, self.table = formula, table

    @property
    def ok(self) -> bool:
        """Whether no check was flagged."""
        return not self.table["flagged"].any()

    def summary(self) -> Report:
        sentences = []
        for check, (test, statistic, pvalue, flagged, message) in self.table.iterrows():
            evidence = test if math.isnan(statistic) else f"{test}: {number(statistic)}"
            evidence += "" if math.isnan(pvalue) else f", {p_clause(pvalue)}"
            mark = "FLAGGED" if flagged else "untested" if math.isnan(statistic) else "ok"
            sentences.append(f"{str(check).capitalize()}, {mark}. {message} ({evidence})")
        return Report(f"Checks: {self.formula[:200]}", ["each at the 5% level"], notes=sentences)
