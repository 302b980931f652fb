"""Text where numbers or dates were meant: noticing it, and naming the option that reads it."""

from __future__ import annotations

import re
from collections.abc import Sequence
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


def _notation(point: str, group: str) -> tuple[str, str]:
    """The options that read numbers with these marks, and what they then read."""
    options = [f"decimal={point!r}"] * (point != ".") + [f"thousands={group!r}"] * bool(group)
    whole = rf"\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+" if group else r"\d*"
    return ", ".join(options), rf"[-+]?(?=.?\d)({whole})([{point}]\d*)?([eE][-+]?\d+)?"


_GROUPS = ("", *",.' ’\xa0\u202f")
_NOTATIONS = dict(_notation(point, group) for point in ".," for group in _GROUPS if group != point)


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
    values = pd.Series(np.asarray(distinct, dtype=object), dtype=object).astype(str)
    odd = values[pd.to_numeric(values, errors="coerce").isna()].tolist()
    sample = [*odd[:SAMPLED], *values[:SAMPLED].tolist()]
    as_factor = f"If its values are categories, write C({name}) among the predictors."
    dates = [text for text in sample if _DATE.fullmatch(text)]
    readers = _date_readers(dates) if 2 * len(dates) > len(sample) else {}
    readers = {
        way: [*unread, *(t for t in sample if t not in dates)] for way, unread in readers.items()
    }
    remedy = "If they are dates, read the file with {}, or use pandas.to_datetime. "
    if not readers:
        readers = {
            way: [t for t in sample if not re.fullmatch(form, t)]
            for way, form in _NOTATIONS.items()
        }
        remedy = "If they are numbers, read the file with {}. "
    fewest = min(map(len, readers.values()))
    ways = [way for way, strays in readers.items() if len(strays) == fewest]
    strays = list(dict.fromkeys(readers[ways[0]]))
    if not odd:
        remedy = f"For one slope, write as.numeric({name}) or convert the column."
        if (way := "decimal=',', thousands='.'") in ways and any("." in text for text in sample):
            remedy = f"If the points group thousands, use csv_file(path, {way}); else convert it."
        shown = listing(values, 3)
        return DataError(f"{name} holds numbers stored as text: {shown}. {remedy} {as_factor}")
    # A way that only adds a mark to another which reads as much is no further choice.
    ways = [
        way for way in ways if not any(way != other and way.startswith(other) for other in ways)
    ]
    remedy = remedy.format(" or ".join(f"csv_file(path, {way})" for way in ways)) if ways[0] else ""
    if "decimal=','" in ways:
        remedy += "Add thousands='.' where points group the digits. "
    if strays:
        remedy += (
            f"Correct {listing(strays, 3) if remedy else 'those values'}, or if they mean missing "
            f"use csv_file(path, na_values={strays[:8]}) or pandas.to_numeric. "
        )
    shown = listing(strays if strays and ways[0] else odd)
    return DataError(f"{name} holds text that is not a number: {shown}. {remedy}{as_factor}")


def _date_readers(dates: list[str]) -> dict[str, list[str]]:
    """For each likely format, the dates that it does not read."""
    # Asked of an unambiguous date, pandas warns if it is told the other order.
    first = re.sub(r"^\d\d?([-/.])\d\d?(?=\1\d{4})", r"01\g<1>02", dates[0])
    orders = (False, True) if re.match(r"01[-/.]02", first) else (False,)
    guesses = [guess_datetime_format(first, dayfirst=order) for order in orders]
    readers = {}
    for form in dict.fromkeys(filter(None, [*guesses, *_DATE_FORMATS])):
        unread = pd.to_datetime(dates, format=form, errors="coerce", utc=True).isna()
        readers[f"date_format={form!r}"] = np.array(dates)[unread].tolist()
    return readers if min(map(len, readers.values())) < len(dates) else {"date_format=...": []}
