"""Satterthwaite's degrees of freedom, where a covariance rests on estimated variances."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulareg.numerics.arrays import Floats, Matrix, row_forms
from formulareg.numerics.covariance import Covariance


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """df = 2v² / Var(v) for a contrast's variance v, with Var(v) by the delta method."""

    covariance: Covariance
    # (J, r, r) What its core gains as each of J independent parameters moves by a standard error.
    changes: Floats

    def of(self, contrasts: Matrix) -> Floats:
        rows = contrasts @ self.covariance.lift
        variances = row_forms(rows, self.covariance.core, rows)
        variances = np.where(variances > 0, variances, np.nan)
        return 2 / np.sum([(row_forms(rows, c, rows) / variances) ** 2 for c in self.changes], 0)
