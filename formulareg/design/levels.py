"""Which levels a factor has, in what order, and which level each value is."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, repeat
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from patsy.util import SortAnythingKey

from formulareg.errors import DataError, did_you_mean, listing
from formulareg.formula.categories import Categories, label
from formulareg.numerics.arrays import Ints

MAX_LEVELS = 5_000_000
FIRST_ROWS = 4096  # These, or 16 for each level, usually show every one.


@dataclass(frozen=True, eq=False)
class Seen:
    """The values of a factor that occur in some rows. Those of several chunks add up."""

    values: dict[Any, None]
    order: list[Any] | None  # Given by the column's own categories.
    declared: Categories  # Its settings, without any rows.

    @classmethod
    def of(cls, categories: Categories, rows: Ints | None) -> Seen:
        codes = categories.codes if rows is None else categories.codes[rows]
        present = np.zeros(len(categories.distinct) + 1, dtype=bool)
        present[codes[: max(FIRST_ROWS, 16 * len(present))]] = True
        if not present[:-1].all():
            present[codes] = True
        distinct = categories.distinct
        values = (
            distinct if present[:-1].all() else [distinct[i] for i in present[:-1].nonzero()[0]]
        )
        declared = replace(categories, codes=codes[:0].copy(), distinct=[], in_order=False)
        return cls(dict.fromkeys(values), distinct if categories.in_order else None, declared)

    def __add__(self, other: Seen) -> Seen:
        if not self.values or not other.values:
            return self if self.values else other
        order = self.order if self.order == other.order else None
        declared = self.declared
        if declared.ranks and other.declared.ranks:
            declared = replace(declared, ranks=declared.ranks | other.declared.ranks)
        return replace(self, values=self.values | other.values, order=order, declared=declared)

    def levels(self, name: str) -> tuple[Any, ...]:
        if len(self.values) > MAX_LEVELS:
            raise DataError(
                f"{name} has {len(self.values):,} levels, and the limit is {MAX_LEVELS:,}. "
                "Merge rare levels."
            )
        if self.declared.levels is not None:
            levels = list(self.declared.levels)
        elif self.order is not None:
            levels = [level for level in self.order if level in self.values]
        elif ranks := self.declared.ranks:
            levels = sorted(self.values, key=lambda level: (level not in ranks, ranks.get(level)))
        else:
            levels = _sorted(self.values)
        reference = self.declared.reference
        if reference is not None:
            levels.insert(0, levels.pop(_referred_to(reference, levels, name)))
        return tuple(levels)


def _sorted(values: Iterable[Any]) -> list[Any]:
    try:
        return sorted(values)
    except TypeError:
        return sorted(values, key=SortAnythingKey)


def _referred_to(ref: Any, levels: list[Any], name: str) -> int:
    """In R, a number in relevel is a position from 1."""
    is_number = isinstance(ref, Real) and not isinstance(ref, bool)
    if not (is_number and ref % 1 == 0 and 1 <= ref <= len(levels)):
        return position_of(ref, levels, name)
    position = int(ref) - 1
    if ref in levels and levels[position] != ref:
        level, placed = label(ref), label(levels[position])
        raise DataError(
            f"In {name}, {level} could be the level {level} or, as in R, the position of the level "
            f"{placed}. Give the level in quotes: ref={level!r} or ref={placed!r}."
        )
    return position


def position_of(level: Any, levels: list[Any] | tuple[Any, ...], name: str) -> int:
    """Text also finds the level that it spells, as "2" does 2."""
    if isinstance(level, str) and level not in levels:
        level = next((each for each in levels if label(each) == level), level)
    if np.ndim(level) or level not in levels:
        raise DataError(
            f"{name} has no level {level!r} in the rows used."
            + (did_you_mean(level, levels) or f" Choose one of {listing(levels)}.")
        )
    return levels.index(level)


def level_numbers(categories: Categories, numbering: dict[Any, int]) -> Ints:
    """For each code of these values, the number of its level, or -1. The last entry serves -1."""
    distinct, example = categories.distinct, next(iter(numbering), None)
    numbers = np.fromiter(chain(map(numbering.get, distinct, repeat(-1)), [-1]), np.intp)
    if isinstance(example, float | pd.Period):
        for code in np.flatnonzero(numbers[:-1] < 0):
            numbers[code] = numbering.get(_as_stored_elsewhere(distinct[code], example), -1)
    if len(strangers := np.flatnonzero(numbers[:-1] < 0)):
        numbers[strangers] = _by_spelling([distinct[code] for code in strangers], numbering)
    if categories.other is not None:
        numbers[:-1][numbers[:-1] < 0] = numbering.get(categories.other, -1)
    return numbers


def _by_spelling(values: list[Any], numbering: dict[Any, int]) -> list[int]:
    """Text finds the number that it spells, and a number the one level that spells it.

    One new id such as "x1" makes text of a whole column, whose other ids are still known.
    """
    if not isinstance(next(iter(numbering), None), str):
        return [numbering.get(_spelled(v), -1) if isinstance(v, str) else -1 for v in values]
    spelling: dict[Any, int] = {}
    if not all(isinstance(value, str) for value in values):
        for level, place in numbering.items():
            if isinstance(level, str) and (number := _spelled(level)) is not None:
                spelling[number] = -1 if number in spelling else place
    return [-1 if isinstance(value, bool) else spelling.get(value, -1) for value in values]


def _spelled(text: str) -> float | None:
    if not re.fullmatch(r"-?\d{1,40}(\.\d+)?", text):
        return None
    return float(text) if "." in text else int(text)


def _as_stored_elsewhere(value: Any, level: float | pd.Period) -> Any:
    """A CSV file holds a float32 by its shortest digits, and a period as its start."""
    if isinstance(level, pd.Period) and isinstance(value, pd.Timestamp) and value.tz is None:
        period = value.to_period(level.freq)
        return period if period.start_time == value else None
    if not isinstance(value, float) or not np.isfinite(value) or value.is_integer():
        return None
    widened, shortest = float(np.float32(value)), float(str(np.float32(value)))
    return {widened: shortest, shortest: widened}.get(value)
