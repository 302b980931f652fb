"""What one step of time is, and each row's place in such steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import DataError, listing
from formulareg.numerics.arrays import Floats, Ints
from formulareg.sources.columns import as_numbers, as_times, kind_of

YEARS = (1800, 2200)  # Those that a number such as 202401 is taken to start with.
MONTH_EDGE = 4  # Days from either end of a month within which its first or last working day falls.
_DURATIONS = {
    "day": 86_400 * 10**9,
    "hour": 3_600 * 10**9,
    "minute": 60 * 10**9,
    "second": 10**9,
    "microsecond": 10**3,
    "nanosecond": 1,
}


@dataclass(frozen=True)
class Step:
    unit: str  # "number", "month", "business day", "day", or "us" or "ns" of elapsed time.
    size: int

    @classmethod
    def of(cls, column: Any, name: str) -> Step:
        """The greatest common divisor of the gaps, in the coarsest unit that fits every time."""
        times = _plain(column, name).dropna().drop_duplicates()
        if times.dtype.kind in "Mm":
            unit = _coarsest_unit(times)
        else:
            unit = "number"
            _refuse_coded_dates(cls(unit, 1).ticks(times, name), name)
        return cls(unit, int(np.gcd.reduce(np.diff(cls(unit, 1).ticks(times, name)))) or 1)

    def ticks(self, column: Any, name: str) -> Ints:
        """Each time as a whole number of units. Where it is missing the number means nothing."""
        times = _plain(column, name)
        if (known := times.dropna()).empty:
            return np.zeros(len(times), np.int64)
        times = times.fillna(known.iloc[0])
        if (self.unit == "number") == (times.dtype.kind in "Mm"):
            held = "numbers" if self.unit == "number" else "dates"
            raise DataError(f"The time {name!r} held {held} in the fit. Convert it to {held}.")
        if self.unit == "number":
            return _whole(times, name)
        if self.unit in ("us", "ns"):
            return times.dt.as_unit(self.unit).astype(np.int64).to_numpy()
        clock = times.dt.tz_localize(None).to_numpy()
        if self.unit == "month":
            return clock.astype("datetime64[M]").astype(np.int64)
        days = clock.astype("datetime64[D]")
        if self.unit == "day":
            return days.astype(np.int64)
        if (weekend := ~np.is_busday(days)).any():
            raise DataError(
                f"The fit counts {name!r} in business days, and {days[weekend][0]} is on a "
                "weekend. Leave those rows out, or fit again with some of them."
            )
        return np.busday_count(np.datetime64(0, "D"), days)

    def __str__(self) -> str:
        unit, size = self.unit, self.size
        if unit == "number":
            return f"{size:,}"
        if unit in ("us", "ns"):
            size *= 1000 if unit == "us" else 1
            unit = next(name for name, length in _DURATIONS.items() if not size % length)
            size //= _DURATIONS[unit]
        return f"{size:,} {unit}{'s' * (size != 1)}"


def moments(column: Any, name: str) -> Floats:
    """Numbers in the order of the times, NaN where missing. They need no step."""
    numbers = as_numbers(_plain(column, name), name)
    if np.isinf(numbers).any():
        raise DataError(f"The time {name!r} is infinite in some rows. Correct or remove them.")
    return numbers


def _plain(column: Any, name: str) -> pd.Series:
    """Numbers, or pandas' own dates or durations."""
    times = pd.Series(getattr(column, "array", column), copy=False)
    if kind_of(times) == "category":
        times = times.astype(object).infer_objects()
    if (kind := kind_of(times)) in ("text", "bool") and times.notna().any():
        raise DataError(
            f"The time {name!r} must hold numbers or dates, not {listing(times.dropna()[:1])}. "
            "Convert it, for instance with pandas.to_datetime."
        )
    if kind == "time":
        times = as_times(times)
        return pd.Series(times.tolist()) if isinstance(times.dtype, pd.ArrowDtype) else times
    return times if times.dtype.kind in "iu" else pd.Series(as_numbers(times, name))


def _whole(times: pd.Series, name: str) -> Ints:
    if times.dtype.kind == "f" and (odd := (times % 1 != 0) | (times.abs() > 2**53)).any():
        raise DataError(
            f"The time {name!r} has {listing(times[odd].tolist()[:2])}, so a step of it is not "
            "defined. Give dates (see pandas.to_datetime), or whole numbers that count the periods."
        )
    return times.to_numpy(np.int64)


def _refuse_coded_dates(times: Ints, name: str) -> None:
    """From 202412 to 202501 is one month, and would pass for a gap of 89."""

    def is_coded(digits: int, most: int) -> bool:
        years, rest = np.divmod(times, 10**digits)
        in_years = (YEARS[0] <= years) & (years <= YEARS[1])
        return bool(len(times) and (in_years & (rest >= 1) & (rest <= most)).all())

    quarters = is_coded(1, 4) and np.ptp(times) > 4
    days = is_coded(4, 1231) and np.all((times > 0) & (times % 100 >= 1) & (times % 100 <= 31))
    if quarters or is_coded(2, 53) or days:
        raise DataError(
            f"The time {name!r} has numbers like {times[0]}, which look like dates and would jump "
            "at each new year. Give dates, as from pandas.to_datetime(..., format='%Y%m'), or "
            "whole numbers that count the periods."
        )


def _coarsest_unit(times: pd.Series) -> str:
    """For distinct times. Calendar units go by the local clock, so summer time is no gap."""
    elapsed = "ns" if times.dt.unit == "ns" and (times.astype(np.int64) % 1000).any() else "us"
    if times.dtype.kind == "m":
        return elapsed
    clock = times.dt.tz_localize(None)
    if (clock - clock.dt.normalize()).nunique() > 1:
        return elapsed
    day, last = clock.dt.day, clock.dt.days_in_month
    alike = day == np.minimum(day.max(), last), day <= MONTH_EDGE, last - day < MONTH_EDGE
    if any(each.all() for each in alike) and (clock.dt.year * 12 + clock.dt.month).is_unique:
        return "month"
    weekdays = clock.dt.day_of_week
    return "business day" if weekdays.max() < 5 and weekdays.nunique() > 1 else "day"
