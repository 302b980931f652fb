"""A covariance with its degrees of freedom, and the tests and intervals that follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from formulareg.errors import check_alpha
from formulareg.numerics.arrays import Floats, Ints, Matrix, sparse
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.tails import t_critical, t_two_sided

Df = Floats | float  # For each estimate, or for all alike.


class ContrastDf(Protocol):
    """Degrees of freedom that depend on what is estimated, such as Satterthwaite's."""

    def of(self, contrasts: Matrix) -> Floats:
        """(c,) For each row of the contrasts, (c, p). NaN for a row of zeros."""
        ...


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Ask a `df_of` method for an estimate's degrees of freedom, and pass them on with it."""

    covariance: Covariance
    df: float  # Of the t distribution, unless they vary. It is infinite for z.
    label: str  # For the summary, such as "HC3 standard errors".
    testable: bool = True  # False where the residuals are only rounding.
    notes: tuple[str, ...] = ()
    varying_df: ContrastDf | None = None

    def df_of(self, contrasts: Matrix) -> Df:
        return self.df if self.varying_df is None else self.varying_df.of(contrasts)

    def df_of_rows(self, block: Block, mixing: Matrix | None = None) -> Df:
        """Of each row of X, or of X @ mixing."""
        if self.varying_df is None:
            return self.df
        rows = block.to_sparse() if block.codes else block.to_dense()
        return self.df_of(rows if mixing is None else rows @ mixing)

    def df_of_columns(self, columns: Ints | None = None) -> Df:
        """Of each coefficient, or of the chosen ones."""
        if self.varying_df is None:
            return self.df
        width = self.covariance.lift.shape[0]
        return self.df_of(selector(np.arange(width) if columns is None else columns, width))

    def df_of_all(self, contrasts: Matrix) -> float:
        """The denominator's, in the F test that all these contrasts are zero.

        Where they vary, F's mean is matched to that of the squared t statistics of the contrasts'
        principal components (Fai and Cornelius 1996), as in lmerTest.
        """
        if self.varying_df is None:
            return self.df
        matrix = self.covariance.of_contrasts(contrasts)
        if not (len(matrix) and np.isfinite(matrix).all()):
            return np.nan
        each = self.varying_df.of(np.linalg.eigh(matrix)[1].T @ contrasts)
        if np.allclose(each, each[0], rtol=1e-6):
            return float(each.mean())
        return 2.0 if each.min() <= 2 else float(2 + 1 / np.mean(1 / (each - 2)))

    def _given(self, df: Df | None) -> Df:
        assert df is not None or self.varying_df is None, "These degrees of freedom vary."
        return self.df if df is None else df

    def statistics(self, estimates: Floats, errors: Floats) -> Floats:
        """estimate / error, or NaN where that would be made of rounding."""
        return estimates / np.where((errors > 0) & self.testable, errors, np.nan)

    def half_widths(self, errors: Floats, alpha: float, df: Df | None = None) -> Floats:
        check_alpha(alpha)
        half = t_critical(alpha, self._given(df)) * errors
        return half if self.varying_df is None else np.where(errors == 0, 0.0, half)

    def columns(
        self, estimates: Floats, errors: Floats, alpha: float, df: Df | None = None
    ) -> dict[str, Floats]:
        """With a column `df` where they vary."""
        df, statistics = self._given(df), self.statistics(estimates, errors)
        half = self.half_widths(errors, alpha, df)
        return {
            "estimate": estimates,
            "std_error": errors,
            "statistic": statistics,
            **({"df": np.where(np.isnan(errors), np.nan, df)} if self.varying_df else {}),
            "pvalue": t_two_sided(statistics, df),
            "lower": estimates - half,
            "upper": estimates + half,
        }

    def table(
        self, estimates: Floats, errors: Floats, alpha: float, index: pd.Index, df: Df | None = None
    ) -> pd.DataFrame:
        return pd.DataFrame(self.columns(estimates, errors, alpha, df), index=index)


def selector(columns: Ints, width: int) -> Matrix:
    """(c, p): the contrasts that pick these coefficients."""
    if width > 500:
        return sparse().eye_array(width, format="csr")[columns]
    return np.eye(width)[columns]


def standard_errors(variances: Floats) -> Floats:
    """NaN for a negative variance, which two-way clustering can give."""
    return np.sqrt(np.where(variances >= 0, variances, np.nan))
