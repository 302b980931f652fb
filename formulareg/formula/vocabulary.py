"""The names that every formula may use."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy

from formulareg.formula import categories, contrasts, functions, lumping, splines, transforms

TRANSFORMS: dict[str, Callable[..., transforms.Learned]] = {
    "center": transforms.center,
    "standardize": transforms.standardize,
    "scale": transforms.scale,
    "poly": transforms.poly,
    "cut": transforms.cut,
    "bs": splines.bs,
    "ns": splines.ns,
    "cr": splines.cr,
    "cc": splines.cc,
    "te": splines.te,
}
# These take and give numbers, so NaN or inf that they make from present values is an error.
MATHEMATICS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in "exp expm1 log2 log10 log1p sqrt abs sign floor ceil trunc sin "
        "cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh".split()
    },
    "log": functions.log,
    "round": functions.round_,
    "signif": functions.signif,
    "ceiling": np.ceil,
    "pmin": functions.parallel(np.minimum, np.fmin),
    "pmax": functions.parallel(np.maximum, np.fmax),
    "cbind": functions.cbind,
}
# These take factors as they are.
FACTORS: dict[str, Callable[..., Any]] = {
    "I": functions.identity,
    "offset": functions.identity,
    "C": categories.C,
    "factor": categories.factor,
    "as_factor": categories.factor,
    "relevel": categories.relevel,
    "interaction": categories.interaction,
}
# These give True or False, even for a missing value.
TESTS: dict[str, Callable[..., Any]] = {"xor": functions.xor, "as_logical": functions.as_logical}
ROW_WISE: dict[str, Callable[..., Any]] = {
    **TESTS,
    "as_numeric": functions.as_numeric,
    "as_double": functions.as_numeric,
    "as_integer": functions.as_integer,
    "as_character": functions.as_character,
    "ifelse": functions.ifelse,
    "requiring": functions.requiring,
    "is_na": pd.isna,
    "isna": pd.isna,
    "notna": pd.notna,
    "is_finite": functions.is_finite,
    "c": functions.combine,
    "seq": functions.seq,
}
SUMMARIES: dict[str, Callable[..., Any]] = {
    "mean": functions.summary(np.nanmean),
    "median": functions.summary(np.nanmedian),
    "sd": functions.summary(partial(np.nanstd, ddof=1)),
    "var": functions.summary(partial(np.nanvar, ddof=1)),
    "quantile": functions.summary(functions.quantile),
    "IQR": functions.summary(lambda x: np.ptp(np.nanquantile(x, [0.25, 0.75]))),
    "sum": functions.summary(functions.total),
    "min": functions.extreme(min),
    "max": functions.extreme(max),
}
CONTRASTS: dict[str, Any] = {
    **{name: getattr(patsy, name) for name in ["Treatment", "Sum", "Helmert", "Poly", "Diff"]},
    "ContrastMatrix": patsy.ContrastMatrix,
    **contrasts.CONTRASTS,
}
CONSTANTS: dict[str, Any] = {
    "TRUE": True,
    "FALSE": False,
    "T": True,
    "F": False,
    "Inf": np.inf,
    "NA": np.nan,
    "NaN": np.nan,
    "pi": np.pi,
}
MODULES: dict[str, Any] = {"np": np, "numpy": np, "pd": pd}
BUILTINS: dict[str, Any] = {each.__name__: each for each in (int, float, str, bool, len)}


def _lag(*_: Any, **__: Any) -> None:
    """`design/lags` makes a column of each call that it can see."""
    raise ValueError("lag, lead and diff cannot stand within a lambda or a comprehension")


VOCABULARY: dict[str, Any] = {
    **TRANSFORMS,
    "lump": lumping.lump,
    **MATHEMATICS,
    **dict.fromkeys(["lag", "lead", "diff"], _lag),
    **FACTORS,
    **ROW_WISE,
    **SUMMARIES,
    **CONTRASTS,
    **CONSTANTS,
    **MODULES,
    **BUILTINS,
}

# Attributes of numpy, pandas and a column that act on each row alone and run no other code.
ROW_WISE_ATTRIBUTES = frozenset(
    "where select clip round around abs isin nan_to_num sinc column_stack heaviside "
    "fillna isna notna isnull notnull between astype values to_numpy dt year month "
    "day hour minute second quarter dayofweek weekday dayofyear days total_seconds "
    "day_name month_name str lower upper strip len startswith endswith".split()
)
# These look at other rows. What gives a single number is learned; the rest cannot predict.
SUMMARY_ATTRIBUTES = frozenset(
    "mean median std var min max sum quantile percentile nanmean nanmedian nanstd".split()
)
ACROSS_ROWS_ATTRIBUTES = frozenset(
    "shift diff pct_change rank cumsum cumprod cummax cummin cumcount rolling "
    "expanding ewm groupby qcut ffill bfill interpolate roll duplicated factorize "
    "codes".split()
)
