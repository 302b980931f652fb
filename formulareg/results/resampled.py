"""What the bootstrap gives."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import check_alpha, listing
from formulareg.numerics.arrays import Floats
from formulareg.record import Record
from formulareg.report import coefficients
from formulareg.report.document import Report, Summarised


class Bootstrap(Summarised):
    """Coefficients refitted on resamples. A resample that does not determine one gives it NaN."""

    def __init__(self, params: pd.Series, samples: Floats, unit: str, record: Record[Any]) -> None:
        self._params, self._samples, self._unit = params, samples, unit
        self._listed, self._folded = record.listed, record.folded
        self._why = "each rests on one row or cluster"
        if not record.solution.family.is_linear:
            self._why += ", or runs away by separation in too many resamples"

    @property
    def params(self) -> pd.Series:
        """The coefficients of the original fit."""
        return self._params.copy()

    @property
    def samples(self) -> pd.DataFrame:
        """A row for each resample."""
        return pd.DataFrame(self._samples, columns=self._params.index, copy=True)

    @property
    def bse(self) -> pd.Series:
        return self.samples.std()

    def cov_params(self) -> pd.DataFrame:
        return self.samples.cov()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals, in the columns 0 and 1."""
        check_alpha(alpha)
        return self.samples.quantile([alpha / 2, 1 - alpha / 2]).T.set_axis(range(2), axis=1)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        bounds = self.conf_int(alpha)
        columns = {
            "estimate": self.params,
            "std_error": self.bse,
            "lower": bounds[0],
            "upper": bounds[1],
        }
        return pd.DataFrame(columns).rename_axis("term")

    def summary(self) -> Report:
        columns = {
            str(name): column.to_numpy()[self._listed] for name, column in self.tidy().items()
        }
        lacking = np.isnan(self._samples[:, self._params.notna()])
        short, notes = lacking[:, ~lacking.all(axis=0)].any(axis=1).sum(), []
        if len(lost := self._params.dropna().index[lacking.all(axis=0)]):
            notes.append(f"No error for {listing(lost, 4)}: {self._why}.")
        if short:
            notes.append(f"{short:,} resamples lacked a coefficient; each uses those that had it.")
        return Report(
            title=f"Bootstrap: {len(self._samples):,} resamples of {self._unit}",
            about=["percentile intervals"],
            header=["", "Estimate", "Std. error", "2.5%", "97.5%"],
            sections=[coefficients.rows(self._params.index, self._listed, columns, self._folded)],
            notes=notes,
        )
