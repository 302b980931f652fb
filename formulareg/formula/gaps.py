"""The rows for which part of a term has no value, and R's three-valued logic on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from formulareg.numerics.arrays import Bools, Floats
from formulareg.sources.columns import as_numbers, has_gaps, kind_of


def either(a: Bools | None, b: Bools | None) -> Bools | None:
    """The union of two masks, where None marks no row."""
    return a if b is None else b if a is None else a | b


def any_in_row(flags: Bools) -> Bools:
    return flags if flags.ndim == 1 else flags.any(axis=1)  # type: ignore[return-value]


def column_gaps(column: Any) -> tuple[Bools | None, Bools | None]:
    """Where a column is missing, and where it is infinite."""
    if kind_of(column) == "number" and column.dtype.kind not in "iu":
        return number_gaps(as_numbers(column, ""))
    return _marked(np.asarray(pd.isna(column))), None


def number_gaps(numbers: Floats) -> tuple[Bools | None, Bools | None]:
    if not has_gaps(numbers):
        return None, None
    return _marked(any_in_row(np.isnan(numbers))), _marked(any_in_row(np.isinf(numbers)))


def _marked(mask: Bools) -> Bools | None:
    return mask if mask.any() else None


@dataclass(eq=False, slots=True)
class Gaps:
    """They travel beside a value, so that its type is the same with or without missing rows."""

    columns: set[str] = field(default_factory=set)  # Read: the value is missing where they are.
    absent: Bools | None = None  # Rows where any other column that was read is missing.
    unknown: Bools | None = None  # Rows where the value is a filler, as False is for NaN > 0.
    invalid: Bools | None = None  # Rows where mathematics made NaN or inf.

    def add(self, other: Gaps, rows: Any = None) -> None:
        """Take on the other's gaps, in the given rows if not in all."""
        self.columns |= other.columns
        for name in ("absent", "unknown", "invalid"):
            if (mask := getattr(other, name)) is not None:
                setattr(
                    self, name, either(getattr(self, name), mask if rows is None else mask & rows)
                )

    def settled(self, columns: dict[str, Any]) -> Gaps:
        """The same gaps with the columns looked up, so that they can count in some rows only."""
        masks = (column_gaps(columns[name])[0] for name in self.columns)
        return Gaps(set(), reduce(either, masks, self.absent), self.unknown, self.invalid)

    @property
    def missing(self) -> Bools | None:
        return either(self.absent, self.unknown)


# Truth values, which are False where they are missing, and their settled gaps.
Logical = tuple[Any, Gaps]


def joined(operands: Sequence[Logical], decisive: bool) -> Logical:
    """`|`, for which True is decisive, or `&`. A decisive operand makes up for a missing one."""
    decided, gaps = np.False_, Gaps()
    for truths, each in operands:
        decides = truths if decisive else ~truths
        decided = decided | (decides if each.missing is None else decides & ~each.missing)
    for _, each in operands:
        gaps.add(each, ~decided)
    if (missing := gaps.missing) is None:
        return decided if decisive else ~decided, gaps
    gaps.unknown = missing
    return decided if decisive else ~decided & ~missing, gaps


def chosen(tests: Sequence[Logical], branches: Sequence[Gaps]) -> Gaps:
    """A row has the gaps of each test up to its first true one, and of that test's branch."""
    gaps = Gaps()
    undecided: Any = np.True_
    for (truths, test), branch in zip(tests, branches, strict=False):
        gaps.add(Gaps(set(), test.absent, test.missing, test.invalid), undecided)
        if test.missing is not None:
            undecided = undecided & ~test.missing
        gaps.add(branch, undecided & truths)
        undecided = undecided & ~truths
    gaps.add(branches[-1], undecided)
    return gaps


def blanked(value: Any, rows: Bools | None, index: pd.Index) -> Any:
    """The value, showing these rows as missing."""
    if rows is None or not rows.any() or np.shape(value)[:1] != rows.shape:
        return value
    if np.ndim(value) > 1 or (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        return np.where(rows, np.nan, np.transpose(value)).T
    series = value if isinstance(value, pd.Series) else pd.Series(value, index)
    return (series.astype("boolean") if series.dtype == bool else series).mask(rows)
