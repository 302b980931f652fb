"""Tail areas and quantiles, from scipy.special because scipy.stats is slow to import."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special


def t_two_sided(statistic: Any, df: Any) -> Any:
    return 2 * special.stdtr(df, -np.abs(statistic))


def t_critical(alpha: float, df: Any) -> Any:
    """The half-width, in standard errors, of an interval that misses a share alpha."""
    return -special.stdtrit(df, alpha / 2)


def f_tail(statistic: Any, df_between: Any, df_within: Any) -> Any:
    """With infinite `df_within` this is the χ² test of df_between × statistic."""
    statistic = np.maximum(statistic, 0)
    limit = special.chdtrc(df_between, df_between * statistic)
    return np.where(df_within == np.inf, limit, special.fdtrc(df_between, df_within, statistic))[()]


def chi2_tail(statistic: float, df: float) -> float:
    return float(special.chdtrc(df, statistic))
