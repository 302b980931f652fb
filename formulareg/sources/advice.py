"""Text where numbers or dates were meant: noticing it, and naming the option that reads it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import compress, product
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from formulareg.errors import DataError, listing

FEW_LEVELS = 20  # "10 mg" and "20 mg" are levels; hundreds of such values are measurements.
SAMPLED = 1000

# A number as people type it: with separators, a currency, a bound or a per cent sign.
_NUMBER_LIKE = re.compile(r"[(<>~$€£¥ ]*[-+−]?[$€£¥]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[%$€£) ]*")
_MEASURE = re.compile(r"[-+]?\d[\d.,]*\s*[^\W\d][^\d]{0,7}")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?i)(\d{{1,4}}([-/.]\d{{1,4}}){{2}}|(\w+, )?(\d+\W*{_MONTH}|{_MONTH}\W+\d+)\W*\d\d+)\b.*"
)
_DATE_FORMATS = ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d%b%Y")  # pandas guesses others.
_EUROPEAN = "decimal=',', thousands='.'"


def refuse_numbers_as_text(name: str, distinct: Sequence[Any], codes: np.ndarray) -> None:
    """Stop text that is mostly numbers or dates from becoming a factor with a level for each."""
    sample = [str(value) for value in distinct[:SAMPLED]]
    numeric = np.array([bool(_NUMBER_LIKE.fullmatch(text)) for text in sample])
    if len(distinct) > FEW_LEVELS:
        numeric |= [bool(_MEASURE.fullmatch(text)) for text in sample]
    if len(distinct) > min(FEW_LEVELS, len(codes) / 2):
        numeric |= [bool(_DATE.fullmatch(text)) for text in sample]
    if numeric.any():
        first = codes[:SAMPLED]
        of_rows = numeric[first[(first >= 0) & (first < len(sample))]]
        if 2 * numeric.sum() > len(numeric) or 2 * of_rows.sum() > len(of_rows):
            raise not_numbers(name, distinct)


def not_numbers(name: str, distinct: Sequence[Any]) -> DataError:
    """The error, with the options under which the fewest of the values stay unread."""
    values = pd.Series(np.asarray(distinct, dtype=object), dtype=object).astype(str)
    odd = values[pd.to_numeric(values, errors="coerce").isna()].tolist()
    sample = list(dict.fromkeys([*odd[:SAMPLED], *values[:SAMPLED]]))
    dated = 2 * sum(map(bool, map(_DATE.fullmatch, sample))) > len(sample)
    unread = _dates_unread(sample) if dated else _numbers_unread(sample)
    strays = min(unread.values(), key=len)
    ways = [way for way, left in unread.items() if left == strays]
    problem = f"text that is not a number: {listing(strays or odd)}"
    if not odd:
        problem = f"numbers stored as text, such as {listing(values, 3)}"
        remedy = f"For one slope, write as.numeric({name}) or convert the column."
        if _EUROPEAN in ways and "." in "".join(sample):
            remedy = (
                f"If points group the digits, use csv_file(path, {_EUROPEAN}), else convert it."
            )
    elif len(strays) == len(sample):
        remedy = "Convert it to numbers, or use another column."
    else:
        missing = f"na_values={strays[:8]}" * bool(strays)
        # A way that only adds a mark to another is no further choice.
        ways = [way for way in ways if sum(map(way.startswith, ways)) == 1]
        calls = (f"csv_file(path, {', '.join(filter(None, (way, missing)))})" for way in ways)
        unless = "Correct those, or if they mean missing" if strays else "If they are numbers,"
        unless = "If they are dates," if dated and not strays else unless
        remedy = f"{unless} use {' or '.join(calls)}"
        remedy += " (with thousands='.' if points group digits)" * (ways == ["decimal=','"])
        remedy += f"; for other data, pandas.to_{'datetime' if dated else 'numeric'}."
    return DataError(
        f"{name} holds {problem}. {remedy} If its values are categories, write C({name}) among the "
        "predictors."
    )


def _numbers_unread(sample: list[str]) -> dict[str, list[str]]:
    """By the options for each way to write numbers."""
    unread = {}
    for point, group in product(".,", ("", *",.' ’\xa0\u202f")):
        options = [f"decimal={point!r}"] * (point != ".") + [f"thousands={group!r}"] * bool(group)
        whole = rf"\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+" if group else r"\d*"
        number = re.compile(rf"[-+]?(?=.?\d)({whole})([{point}]\d*)?([eE][-+]?\d+)?")
        if group != point:
            unread[", ".join(options)] = [text for text in sample if not number.fullmatch(text)]
    return unread


def _dates_unread(sample: list[str]) -> dict[str, list[str]]:
    """By the option for each likely format."""
    first = next(filter(_DATE.fullmatch, sample))
    # Asked of a date that can be read in only one order, pandas warns of the other.
    first = re.sub(r"^\d\d?([-/.])\d\d?(?=\1\d{4})", r"01\g<1>02", first)
    orders = (False, True) if re.match(r"01[-/.]02", first) else (False,)
    unread = {}
    for form in filter(None, [*(guess_datetime_format(first, o) for o in orders), *_DATE_FORMATS]):
        failed = pd.to_datetime(sample, format=form, errors="coerce", utc=True).isna()
        if not failed.all():
            unread[f"date_format={form!r}"] = list(compress(sample, failed))
    return unread or {"date_format='...'": []}
