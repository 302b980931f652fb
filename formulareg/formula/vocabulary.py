"""The names that every formula may use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import patsy

from formulareg.formula import categories, splines, transforms
from formulareg.sources.advice import not_numbers
from formulareg.sources.columns import kind_of


def _identity(values: Any) -> Any:
    return values


def _log(x: Any, base: float | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _round(x: Any, digits: int = 0) -> Any:
    return np.round(x, int(digits))


def _combine(*values: Any) -> list[Any]:
    return list(values)


def _cbind(*columns: Any) -> Any:
    return np.column_stack(columns)


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    return np.where(test, yes, no)


def _as_numeric(values: Any) -> Any:
    """The numbers that text or a factor's labels spell."""
    series = pd.Series(values)
    if kind_of(series) not in ("text", "category"):
        return values
    numbers = pd.to_numeric(series.astype(object), errors="coerce")
    if (numbers.isna() & series.notna()).any():
        raise not_numbers(str(series.name or "The value"), series.dropna().unique())
    return numbers


TRANSFORMS: dict[str, Callable[..., transforms.Learned]] = {
    "center": transforms.center,
    "standardize": transforms.standardize,
    "scale": transforms.standardize,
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
        "cos tan sinh cosh tanh asin acos atan atan2".split()
    },
    "log": _log,
    "round": _round,
    "ceiling": np.ceil,
    "pmin": np.minimum,
    "pmax": np.maximum,
    "cbind": _cbind,
}
ROW_WISE: dict[str, Callable[..., Any]] = {
    "I": _identity,
    "offset": _identity,
    "C": categories.C,
    "factor": categories.factor,
    "as_factor": categories.factor,
    "relevel": categories.relevel,
    "as_numeric": _as_numeric,
    "ifelse": _ifelse,
    "is_na": pd.isna,
    "isna": pd.isna,
    "notna": pd.notna,
    "c": _combine,
}
SUMMARIES: dict[str, Callable[..., Any]] = {
    "mean": np.nanmean,
    "median": np.nanmedian,
    "sd": lambda x: np.nanstd(x, ddof=1),
    "quantile": np.nanquantile,
}
CONTRASTS: dict[str, Any] = {
    **{name: getattr(patsy, name) for name in ["Treatment", "Sum", "Helmert", "Poly", "Diff"]},
    "ContrastMatrix": patsy.ContrastMatrix,
    "contr_treatment": patsy.Treatment,
    "contr_sum": patsy.Sum,
    "contr_helmert": patsy.Helmert,
    "contr_poly": patsy.Poly,
}
CONSTANTS: dict[str, Any] = {
    "TRUE": True,
    "FALSE": False,
    "T": True,
    "F": False,
    "Inf": np.inf,
    "pi": np.pi,
}
MODULES: dict[str, Any] = {"np": np, "numpy": np, "pd": pd}
BUILTINS: dict[str, Any] = {each.__name__: each for each in (int, float, str, bool, len, min, max)}

VOCABULARY: dict[str, Any] = {
    **TRANSFORMS,
    **MATHEMATICS,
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
