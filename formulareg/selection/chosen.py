"""What select() returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from formulareg import plotting
from formulareg.methods import AnyResult
from formulareg.report.document import Report, Summarised
from formulareg.report.numbers import number

_SCORES = {
    "aic": "AIC",
    "bic": "BIC",
    "mse_cv": "cross-validated MSE",
    "deviance_cv": "cross-validated deviance",
}


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Summarised):
    best: AnyResult  # The chosen model, fitted to the rows that every candidate used.
    _path: Callable[[], pd.DataFrame]

    @cached_property
    def path(self) -> pd.DataFrame:
        """The steps of a stepwise search, or else the best model of each size, the best first."""
        return self._path()

    def summary(self) -> Report:
        """The path by size, with every formula in full."""
        path, chosen = self.path.sort_values("n_terms"), self.best.model.formula
        rows = [
            [formula, str(size), number(score), "*" * (formula == chosen)]
            for formula, size, score, *_ in path.itertuples(index=False)
        ]
        header = ["", "terms", _SCORES[path.columns[2]], ""]
        return Report(title=f"Chosen: {chosen}", header=header, sections=[rows])

    def plot(self, ax: Any = None) -> Any:
        """The score against the number of terms. Returns the axes."""
        return plotting.sizes(self.path.iloc[:, 1:3], _SCORES[self.path.columns[2]], ax)
