"""R's functions of numbers and columns, where numpy has none that means the same."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from formulareg.formula import arithmetic
from formulareg.formula.categories import Categories, label
from formulareg.sources.advice import not_numbers
from formulareg.sources.columns import kind_of

MAX_SEQUENCE = 10_000_000
DOUBLE_DIGITS = 15  # A number that has no more digits than were asked for is left as it is.
STEP_SLACK = 1e-10  # R's allowance for rounding in the count of a sequence's steps.


def identity(values: Any) -> Any:
    return values


def requiring(value: Any, *required: Any) -> Any:
    """The evaluator counts a row as missing only where the value or one of `required` is."""
    return value


def log(x: Any, base: float | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def round_(x: Any, digits: Any = 0) -> Any:
    """The nearer of the two candidates as they are stored, or else the even one, as in R 4."""
    digits = np.floor(np.asarray(digits) + 0.5)
    if not digits.any():
        return np.rint(x)
    size, power = np.abs(x), np.where(digits < 0, 1 / 10.0**-digits, 10.0**digits)
    whole = np.floor(size * power)
    down, up = whole / power, np.ceil(size * power) / power
    nearer = (size - down < up - size) | ((size - down == up - size) & (whole % 2 == 0))
    exact = digits + (np.frexp(size)[1] - 0.5) * np.log10(2) > DOUBLE_DIGITS
    return np.where(exact, x, np.copysign(np.where(nearer, down, up), x))[()]


def signif(x: Any, digits: Any = 6) -> Any:
    """Rounded to significant digits. As in R, a tie in the scaled value goes to the even one."""
    digits = np.maximum(np.floor(np.asarray(digits) + 0.5), 1)
    places = digits - 1 - np.floor(np.log10(np.where(x == 0, 1, np.abs(x))))
    power = 10.0 ** np.abs(places)
    rounded = np.where(places < 0, np.rint(x / power) * power, np.rint(x * power) / power)
    return np.where(np.isfinite(rounded) & (digits <= DOUBLE_DIGITS), rounded, x)[()]


def parallel(strict: np.ufunc, skipping: np.ufunc) -> Callable[..., Any]:
    """pmin or pmax."""
    return lambda *columns, na_rm=False: reduce(skipping if na_rm else strict, columns)


def combine(*values: Any) -> list[Any]:
    """R's c, which flattens."""
    return [item for value in values for item in (value if np.ndim(value) else [value])]


def seq(from_: Any, to: Any = None, by: Any = None, length_out: Any = None) -> list[Any]:
    """R's seq, and its from:to. Both ends count."""
    if any(np.ndim(each) for each in (from_, to, by, length_out)):
        raise ValueError("a sequence, as in 1:3, runs between single numbers")
    if to is None and length_out is None:
        from_, to = 1, from_
    if to is not None and length_out is not None:
        by = (to - from_) / max(length_out - 1, 1)
    elif by is None:
        by = -1 if to is not None and to < from_ else 1
    count = (to - from_) / by + STEP_SLACK + 1 if length_out is None else length_out
    if not 1 <= count <= MAX_SEQUENCE:
        raise ValueError(f"a sequence must have from 1 to {MAX_SEQUENCE:,} values")
    values = from_ + np.arange(int(count)) * by
    if to is not None:
        values = np.clip(values, *sorted([from_, to]))
        values[-1] = to if length_out is not None and count > 1 else values[-1]
    return (values if (values % 1).any() else values.astype(np.int64)).tolist()


def cbind(*columns: Any) -> Any:
    return np.column_stack(columns)


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    return np.where(test, yes, no)


def xor(a: Any, b: Any) -> Any:
    return arithmetic.truth(a) ^ arithmetic.truth(b)


def as_logical(values: Any) -> Any:
    return np.nan_to_num(arithmetic.numbers(values)) != 0


def as_numeric(values: Any) -> Any:
    """The numbers that text or a factor's labels spell."""
    if not np.ndim(values):
        return float(values)
    series = pd.Series(values)
    if kind_of(series) == "bool":
        return arithmetic.numbers(values)
    if kind_of(series) not in ("text", "category"):
        return values
    numbers = pd.to_numeric(series.astype(object), errors="coerce")
    if (numbers.isna() & series.notna()).any():
        raise not_numbers(str(series.name or "The value"), series.dropna().unique())
    return numbers


def as_integer(values: Any) -> Any:
    whole = np.trunc(arithmetic.numbers(as_numeric(values)))
    if np.isinf(whole).any():
        raise ValueError("an infinite value is no integer. Correct or remove those rows")
    return pd.array(whole, dtype="Int64") if np.ndim(whole) else int(whole)


def as_character(values: Any) -> Any:
    found = Categories.of(values)
    return pd.array([*map(label, found.distinct), None], dtype="string")[found.codes]


def is_finite(values: Any) -> Any:
    return np.isfinite(arithmetic.numbers(values))


def summary(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with R's na.rm, which is always on."""

    def summarise(*values: Any, na_rm: bool = True, **settings: Any) -> Any:
        if not na_rm:
            raise ValueError("a summary always skips missing values. Remove na.rm")
        return function(*values, **settings)

    return summarise


def extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    """min or max, of one column or of several single values."""

    def find(*values: Any) -> Any:
        if not any(map(np.ndim, values)):
            return function(values)
        if len(values) > 1:
            raise ValueError(f"it takes one column. For each row's own, write p{function.__name__}")
        is_column = isinstance(values[0], pd.Series)
        return getattr(values[0], function.__name__)() if is_column else function(values[0])

    return summary(find)


def total(values: Any, *start: Any) -> Any:
    """The sum of a column, or as in Python of the items of a list."""
    return sum(values, *start) if isinstance(values, list | tuple) else np.nansum(values, *start)


def quantile(x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), **settings: Any) -> Any:
    return np.nanquantile(x, settings.pop("q", probs), **settings)
