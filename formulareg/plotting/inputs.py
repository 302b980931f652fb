"""A model's input columns as a plot sees them: where to move each, and where to hold it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.levels import Seen, level_numbers, position_of
from formulareg.design.variables import factor_column
from formulareg.errors import DataError, did_you_mean, listing
from formulareg.formula.categories import Categories
from formulareg.numerics.arrays import Floats, Ints
from formulareg.plots.canvas import Scale
from formulareg.plots.residuals import ranked
from formulareg.plotting.shown import Shown
from formulareg.plotting.subject import Subject
from formulareg.sources.columns import as_numbers
from formulareg.sources.table import Table

MOST_LEVELS = 30  # Along an axis.
MOST_GROUPS = 10  # The colours in matplotlib's cycle.
FEW_VALUES = 6  # A numeric column with no more than these has a curve for each.
GROUP_QUANTILES = (0.1, 0.5, 0.9)
MOST_HELD_NAMED = 8


@dataclass(frozen=True, eq=False)
class Sweep:
    """An input that moves along an axis."""

    scale: Scale
    values: pd.Series  # At which to predict.
    grid: Floats  # Their places on the axis.
    rows: Floats  # Each row's place, or NaN.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Groups:
    """An input that has a curve for each of some values."""

    values: list[Any]
    rows: Ints  # The number of each row's value, or of the nearest one, or -1.
    exact: bool  # Whether rows have their group's very value.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    shown: Shown

    @cached_property
    def values(self) -> pd.Series:
        return self.shown.column(self.name)

    @property
    def is_factor(self) -> bool:
        return self._kind not in ("number", "time") or any(
            factor_column(each.expression) == self.name for each in self._factors
        )

    def typical(self) -> Any:
        """The commonest level, or the median, with rows repeated by their frequencies."""
        if self.is_factor:
            return next(iter(self._commonest(1)[0]), np.nan)
        return self._quantiles([0.5])[0]

    def checked(self, value: Any) -> Any:
        """A value that the caller chose, unless the fit cannot know it."""
        if np.ndim(value) or pd.isna(value):
            raise DataError(
                f"at must give {self.name!r} one value, not {value!r}. "
                f"For a curve at each of several, add by={self.name!r}."
            )
        if self.is_factor:
            position_of(value, self._levels[0], self.name)
        return value

    def sweep(self, steps: int) -> Sweep:
        if self.is_factor:
            levels, rows, notes = self._commonest(MOST_LEVELS)
            scale, grid = Scale(self.name, list(map(written, levels))), np.arange(len(levels))
            places = np.where(rows < 0, np.nan, rows)
            return Sweep(scale, pd.Series(levels), grid.astype(float), places, notes)
        numbers = self._numbers
        values = self._at(np.linspace(np.nanmin(numbers), np.nanmax(numbers), steps))
        scale, first = Scale(self.name), values.iloc[0]
        if self._kind == "time":
            scale = replace(scale, dates=True, zone=getattr(first, "tzinfo", None))
            if hasattr(first, "total_seconds"):
                scale = Scale(f"{self.name} (days)")
        values = values.drop_duplicates()
        return Sweep(scale, values, as_numbers(values, self.name), numbers)

    def groups(self, given: Any) -> Groups:
        """At the values given, or else at the levels, or else at low, middling and high values."""
        chosen = None
        if given is not None:
            chosen = list(dict.fromkeys(map(self.checked, pd.Series(given, dtype=object))))
            if not 0 < len(chosen) <= MOST_GROUPS:
                raise DataError(f"at must give {self.name!r} from 1 to {MOST_GROUPS} values.")
        if self.is_factor and chosen:
            return Groups(chosen, self._numbered(chosen), True)
        if self.is_factor or (not chosen and self.values.nunique() <= FEW_VALUES):
            levels, rows, notes = self._commonest(MOST_GROUPS)
            return Groups(levels, rows, True, notes)
        chosen = chosen or list(dict.fromkeys(self._quantiles(GROUP_QUANTILES)))
        centres = pd.Series(chosen)
        if self._kind == "time" and isinstance(chosen[0], str):
            centres = pd.to_datetime(centres)
        nearest = np.abs(self._numbers - as_numbers(centres, self.name)[:, None]).argmin(axis=0)
        note = f"dots coloured by the nearest {self.name}"
        return Groups(chosen, np.where(np.isnan(self._numbers), -1, nearest), False, (note,))

    @property
    def _kind(self) -> str:
        return self.shown.rows.schema.forms[self.name].kind

    @property
    def _factors(self) -> list[Any]:
        """The model's factors that read this column."""
        variables = self.shown.rows.schema.variables.values()
        return [v for v in variables if v.categorical and self.name in v.expression.columns]

    @cached_property
    def _numbers(self) -> Floats:
        return as_numbers(self.values, self.name)

    @cached_property
    def _levels(self) -> tuple[tuple[Any, ...], Categories]:
        categories = Categories.of(self.values)
        return Seen.of(categories, None).levels(self.name), categories

    def _numbered(self, levels: Sequence[Any]) -> Ints:
        categories = self._levels[1]
        numbering = {level: number for number, level in enumerate(levels)}
        return level_numbers(categories, numbering)[categories.codes]

    def _commonest(self, most: int) -> tuple[list[Any], Ints, tuple[str, ...]]:
        """Those levels, in their own order; the number of each row's; a note if there are more."""
        levels = self._levels[0]
        sizes = np.bincount(self._numbered(levels) + 1, self.shown.counts, len(levels) + 1)[1:]
        kept = [levels[at] for at in np.sort(np.argsort(-sizes, kind="stable")[:most])]
        note = f"the {most} commonest of {len(levels):,} levels of {self.name}"
        return kept, self._numbered(kept), (note,) * (len(levels) > most)

    def _quantiles(self, shares: Sequence[float]) -> list[Any]:
        """R's type 7."""
        known = ~np.isnan(self._numbers)
        if not known.any():
            return [np.nan]
        numbers, counts = self._numbers[known], self.shown.counts[known]
        if np.all(counts == 1):
            return self._at(np.quantile(numbers, shares)).tolist()
        places = 1 + np.array(shares) * (counts.sum() - 1)
        below, above = ranked(numbers, counts, np.array([np.floor(places), np.ceil(places)]))
        return self._at(below + places % 1 * (above - below)).tolist()

    def _at(self, numbers: Floats) -> pd.Series:
        """Values of the column at these numbers, or the next that occur if others mean nothing."""
        values, dtype = self.values, self.values.dtype
        if not self._factors and self._kind == "number":
            return pd.Series(numbers)
        if not self._factors and dtype.kind in "Mm" and not isinstance(dtype, pd.ArrowDtype):
            low, high = values.min(), values.max()
            days = pd.to_timedelta(pd.Series(numbers - np.nanmin(self._numbers)), unit="D")
            return (low + days.dt.round("us")).clip(low, high)
        order = np.argsort(self._numbers)[: values.count()]
        found = self._numbers[order].searchsorted(numbers).clip(max=len(order) - 1)
        return values.iloc[order[found]]


class PlotInputs:
    """The inputs of some results, each as it was in the first result that read it."""

    def __init__(self, results: Sequence[Subject], at: Mapping[str, Any] | None) -> None:
        self._inputs: dict[str, Input] = {}
        for result in results:
            columns = result.record.schema.for_prediction.columns
            if new := [name for name in columns if name not in self._inputs]:
                shown = Shown.of(result)
                self._inputs |= {name: Input(name, shown) for name in new}
        if not isinstance(at, Mapping | None):
            raise DataError(f"at must map inputs to values, as in {{'x': 1}}, not {at!r}.")
        for result in results:
            at = result.record.schema.fixed(at or {})
        self.at = {self.named(name, "at").name: value for name, value in (at or {}).items()}

    def named(self, name: str, argument: str) -> Input:
        if not isinstance(name, str) or name not in self._inputs:
            raise DataError(
                f"{argument} names {name!r}, which is not an input of the model."
                + (did_you_mean(name, self._inputs) or f" It has {listing(self._inputs, 8)}.")
            )
        return self._inputs[name]

    def moving(self, name: str | None, argument: str, *taken: str | None) -> Input:
        """The input for an axis. By default the first free one, and numeric if there is one."""
        if name is None:
            free = [i for i in self._inputs.values() if i.name not in (*taken, *self.at)]
            if not free:
                raise DataError(
                    f"The model has no input left for the {argument} axis. Free one from at or by, "
                    "or use plot(), which needs none."
                )
            return min(free, key=lambda each: each.is_factor)
        chosen = self.named(name, argument)
        if name in (*taken, *self.at):
            raise DataError(f"{name!r} is on the {argument} axis. Name it nowhere else.")
        return chosen

    def held(self, *moving: str | None) -> tuple[dict[str, Any], list[str]]:
        """The value of each other input, and a note that gives them, the caller's first."""
        held = {
            name: each.checked(self.at[name]) if name in self.at else each.typical()
            for name, each in (self.at | self._inputs).items()
            if name not in moving
        }
        named = [f"{name} = {written(value)}" for name, value in held.items()]
        if len(named) > (most := max(MOST_HELD_NAMED, len(self.at))):
            named[most:] = [f"and {len(named) - most:,} more at the median or commonest level"]
        return held, [f"at {', '.join(named)}"] if named else []

    def table(self, grids: Sequence[Mapping[str, Any]]) -> Table:
        """Rows at which to predict. In each grid some inputs have a Series, and others a value."""
        frame = pd.concat(map(pd.DataFrame, grids), ignore_index=True)
        columns = {name: frame[name] for name in self._inputs}
        for name, each in self._inputs.items():
            if isinstance(each.values.dtype, pd.CategoricalDtype):  # A term may use their order.
                columns[name] = columns[name].astype(each.values.dtype)
        return Table(columns, frame.index)


def written(value: Any) -> str:
    """A value of an input, briefly."""
    if isinstance(value, pd.Timestamp):
        return str(value.date() if value == value.normalize() else value.replace(microsecond=0))
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e16 else f"{value:.5g}"
    return str(value)
