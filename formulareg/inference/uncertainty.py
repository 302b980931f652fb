"""A covariance with its degrees of freedom, and the tests and intervals that follow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulareg.errors import check_alpha
from formulareg.numerics.arrays import Floats
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.tails import t_critical, t_two_sided


@dataclass(frozen=True, eq=False)
class Uncertainty:
    covariance: Covariance
    df: int  # Of the t distribution.
    label: str  # For the summary, such as "HC3 standard errors".
    testable: bool = True  # False where the residuals are only rounding.
    notes: tuple[str, ...] = ()

    def statistics(self, estimates: Floats, errors: Floats) -> Floats:
        """estimate / error, or NaN where that would be made of rounding."""
        return estimates / np.where((errors > 0) & self.testable, errors, np.nan)

    def half_widths(self, errors: Floats, alpha: float) -> Floats:
        check_alpha(alpha)
        return t_critical(alpha, self.df) * errors

    def columns(self, estimates: Floats, errors: Floats, alpha: float) -> dict[str, Floats]:
        statistics, half = self.statistics(estimates, errors), self.half_widths(errors, alpha)
        return {
            "estimate": estimates,
            "std_error": errors,
            "statistic": statistics,
            "pvalue": t_two_sided(statistics, self.df),
            "lower": estimates - half,
            "upper": estimates + half,
        }

    def table(
        self, estimates: Floats, errors: Floats, alpha: float, index: pd.Index
    ) -> pd.DataFrame:
        return pd.DataFrame(self.columns(estimates, errors, alpha), index=index)


def standard_errors(variances: Floats) -> Floats:
    """NaN for a negative variance, which two-way clustering can give."""
    return np.sqrt(np.where(variances >= 0, variances, np.nan))
