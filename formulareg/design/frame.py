"""A table with its variables evaluated, and the decision on which rows count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.steps import Step, moments
from formulareg.design.variables import Values, Variable
from formulareg.errors import DataError, listing, warn
from formulareg.formula.categories import Categories
from formulareg.formula.gaps import column_gaps, either
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.families import GAUSSIAN, Family
from formulareg.sources.columns import as_numbers, kind_of
from formulareg.sources.table import Table


@dataclass(frozen=True)
class Roles:
    """The columns that say how each row counts."""

    weights: str | None = None
    freq: str | None = None
    clusters: tuple[str, ...] = ()
    missing: str = "drop"  # Or "raise" or "fill".
    family: Family = GAUSSIAN  # It reads the responses.
    sampled: bool = False  # Whether the weights are a survey's, and so count in averages.
    time: str | None = None
    panel: str | None = None
    step: Step | None = None  # Of the time, if it has one.
    forward: bool = False  # Whether folds and resamples follow the time.
    serial: bool = False  # Whether the standard errors do.
    by: tuple[str, ...] = ()  # The columns whose groups are each to have a model.

    @property
    def columns(self) -> tuple[str, ...]:
        names = (self.weights, self.freq, *self.clusters, self.time, self.panel, *self.by)
        return tuple(name for name in names if name is not None)


@dataclass(frozen=True)
class RowCounts:
    """How many rows were used and why the others were not. Frequencies count, except in `size`."""

    size: int = 0
    nobs: int = 0
    dropped: int = 0
    weightless: int = 0
    missing: dict[str, int] = field(default_factory=dict)  # Rows, by column or term.
    log_weights: float = 0.0  # Σ log of the precision weights.

    def __add__(self, other: RowCounts) -> RowCounts:
        return RowCounts(
            self.size + other.size,
            self.nobs + other.nobs,
            self.dropped + other.dropped,
            self.weightless + other.weightless,
            dict(Counter(self.missing) + Counter(other.missing)),
            self.log_weights + other.log_weights,
        )

    @property
    def missing_text(self) -> str:
        worst = Counter(self.missing).most_common(6)
        more = ", ..." if len(self.missing) > len(worst) else ""
        return ", ".join(f"{name} ({count:,})" for name, count in worst) + more

    def warn_if_most_dropped(self) -> None:
        if self.dropped > self.nobs:
            warn(
                f"{self.dropped:,} of {self.dropped + self.nobs:,} rows were dropped for missing "
                f"values in: {self.missing_text}. Leave those columns out, or if they are inputs "
                "fit with missing='fill'."
            )

    def require_rows(self) -> None:
        if self.size:
            return
        if self.dropped:
            raise DataError(
                f"No rows are left to use. Values are missing in: {self.missing_text}. "
                "Leave those columns out, or if they are inputs fit with missing='fill'."
            )
        if self.weightless:
            raise DataError("Every weight is zero. Give at least one row a positive weight.")
        raise DataError("The data have no rows. Check how they were read or filtered.")


def _rows(table: Table, mask: Bools | None) -> str:
    labels = table.index[mask]
    return f"{'row' if len(labels) == 1 else 'rows'} {listing(labels)}"


def read_weights(table: Table, column: str, role: str) -> Floats:
    """Weights as numbers, NaN where missing."""
    if kind_of(table.columns[column]) == "time":
        raise DataError(f"{role} must be numbers, and {column!r} holds times. Convert it first.")
    weights = as_numbers(table.columns[column], column)
    wrong, rule = (weights < 0) | (weights == np.inf), "finite and not negative"
    if role == "freq_weights" and not wrong.any():
        wrong = (weights > np.floor(weights)) | (weights > 2**53)
        rule = "whole numbers (for precisions, use weights=)"
    if wrong.any():
        raise DataError(
            f"{role} must be {rule}, not {listing(weights[wrong].tolist())} as in "
            f"{_rows(table, wrong)}. Correct them, or use 0 to leave a row out."
        )
    return weights


def cluster_keys(
    table: Table, column: str, factor: object = None
) -> tuple[np.ndarray, Bools | None, list[Any]]:
    """Each row's cluster as a number, the same in any chunk; where it is missing; their names.

    `factor` is the column as categories, if a term has found those already.
    """
    values = table.columns[column]
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu":
        return np.asarray(values).astype(np.int64, copy=False).view(np.uint64), None, []
    found = factor if isinstance(factor, Categories) else Categories.of(values)
    keys = pd.util.hash_array(np.array([*map(repr, found.distinct), ""], object), categorize=False)
    for place, label in enumerate(found.distinct if set(map(type, found.distinct)) - {str} else ()):
        if isinstance(label, int | float) and label % 1 == 0:  # As in a column of integers.
            keys[place] = int(label) % 2**64
    missing = found.codes < 0
    return keys[found.codes], missing if missing.any() else None, found.distinct


class Frame:
    """`kept` lists the usable rows, or is None if all are.

    `left_out` has further rows to drop, under the name of what they lack. They stay in the table,
    where a lag reads them.
    """

    def __init__(
        self,
        table: Table,
        variables: Mapping[str, Variable],
        values: dict[str, Values],
        roles: Roles,
        left_out: Mapping[str, Bools] | None = None,
    ) -> None:
        self.table, self.variables, self.values, self.roles = table, variables, values, roles
        gaps = {name: each.missing for name, each in values.items()}
        precision = freq = None
        if roles.weights is not None:
            precision = read_weights(table, roles.weights, "sampling_" * roles.sampled + "weights")
            gaps[roles.weights] = column_gaps(precision)[0]
        if roles.freq is not None:
            freq = read_weights(table, roles.freq, "freq_weights")
            gaps[roles.freq] = column_gaps(freq)[0]
        self.labels, self.cluster_names = [], dict[str, list[Any]]()
        for column in roles.clusters:
            name = f"C({column})"  # As an absorbed factor. One that is filled has lost its gaps.
            factor = (
                values[name].data if name in values and variables[name].medians is None else None
            )
            keys, gaps[column], self.cluster_names[column] = cluster_keys(table, column, factor)
            self.labels.append(keys)
        for trials in (each.trials for each in values.values() if each.trials is not None):
            precision = trials if precision is None else precision * trials
        for column in roles.by if roles.missing != "fill" else ():
            gaps[column] = either(gaps.get(column), column_gaps(table.columns[column])[0])
        self.time: np.ndarray | None = None
        self.panel: np.ndarray | None = None
        if roles.time is not None:
            times = table.columns[roles.time]
            gaps[roles.time] = column_gaps(order := moments(times, roles.time))[0]
            if roles.forward or roles.serial:
                step = roles.step
                self.time = order if step is None else step.ticks(times, roles.time) // step.size
        if roles.panel is not None:
            self.panel, gaps[roles.panel], _ = cluster_keys(table, roles.panel)
        self.freq = freq
        self.weights = (
            precision if freq is None else freq if precision is None else freq * precision
        )
        self.left_out = left_out or {}
        for name, mask in self.left_out.items():
            gaps[name] = either(gaps.get(name), mask)
        self._decide({name: mask for name, mask in gaps.items() if mask is not None}, precision)

    def _decide(self, gaps: dict[str, Bools], precision: Floats | None) -> None:
        missing = None
        for mask in gaps.values():
            missing = either(missing, mask)
        weightless = None if self.weights is None else self.weights == 0
        unused = either(missing, weightless)
        self.kept: Ints | None = (
            None if unused is None or not unused.any() else (~unused).nonzero()[0]
        )
        self._refuse_faults(unused)
        kept = slice(None) if self.kept is None else self.kept
        size = len(self.table) if self.kept is None else len(self.kept)
        freq = None if self.freq is None else self.freq[kept]
        logs = 0.0 if precision is None else np.log(precision[kept])
        dropped, self.gaps = self.count(missing), dict(self._culprits(gaps))
        self.tally = RowCounts(
            size=size,
            nobs=size if freq is None else round(freq.sum()),
            dropped=dropped,
            weightless=self._weightless(weightless, missing),
            missing={name: self.count(mask) for name, mask in self.gaps.items()},
            log_weights=float(np.sum(logs if freq is None else logs * freq))
            if precision is not None
            else 0.0,
        )
        if dropped and self.roles.missing == "raise":
            raise DataError(
                f"Values are missing in: {self.tally.missing_text}, in "
                f"{_rows(self.table, missing)}. Pass missing='drop' or missing='fill'."
            )

    @cached_property
    def usable(self) -> Bools:
        mask = np.full(len(self.table), self.kept is None)
        if self.kept is not None:
            mask[self.kept] = True
        return mask

    @property
    def represented(self) -> Floats | None:
        """How many of the population each row stands for, if not all alike."""
        if not self.roles.sampled or self.roles.weights is None:
            return self.freq
        weights = read_weights(self.table, self.roles.weights, "sampling_weights")
        return weights if self.freq is None else weights * self.freq

    def count(self, mask: Bools | None) -> int:
        """How many rows these stand for."""
        if mask is None:
            return 0
        if self.freq is None:
            return int(np.count_nonzero(mask))
        return round(np.nan_to_num(self.freq[mask], nan=1).sum())

    def _weightless(self, weightless: Bools | None, missing: Bools | None) -> int:
        """A row with a frequency of zero counts once, so that it is not left out unseen."""
        if weightless is None:
            return 0
        rows = weightless if missing is None else weightless & ~missing
        return max(self.count(rows), int(np.count_nonzero(rows)))

    def _culprits(self, gaps: dict[str, Bools]) -> Iterable[tuple[str, Bools]]:
        """The columns behind each variable's missing rows, or else the variable itself."""
        for name, mask in gaps.items():
            syntax = self.variables[name].expression.syntax if name in self.values else None
            for column in syntax.required if syntax and syntax.bare_column is None else ():
                absent = column_gaps(self.table.columns[column])[0]
                if absent is not None and (absent := absent & gaps[name]).any():
                    yield column, absent
                    mask = mask & ~absent
            if self.count(mask):
                yield name, mask

    def _refuse_faults(self, unused: Bools | None) -> None:
        for name, values in self.values.items():
            if values.faulty is None:
                continue
            rows = values.faulty if unused is None else values.faulty & ~unused
            if rows.any():
                columns = self.variables[name].expression.columns[:3]
                first = self.table.take(rows.nonzero()[0][:1]).columns
                inputs = ", ".join(f"{c} = {np.asarray(first[c])[0]}" for c in columns)
                if values.fault is not None:
                    where = f"{_rows(self.table, rows)} (first with {inputs})"
                    raise DataError(f"{name} does not suit the family in {where}. {values.fault}")
                other = ", or change the term: log1p(x), for one, is defined at 0"
                if name.startswith("offset("):  # To add one would change every rate.
                    other = ": a row with no exposure says nothing of a rate"
                raise DataError(
                    f"{name} is infinite or undefined in {_rows(self.table, rows)}"
                    f" (first with {inputs or 'no column'}). Correct or remove those rows{other}."
                )

    @property
    def cautions(self) -> list[str]:
        return [caution for values in self.values.values() for caution in values.cautions]


def lacking(own: Frame, others: Iterable[Frame]) -> dict[str, Bools]:
    """The rows that one model can use and others cannot, under each column to blame."""
    blamed: dict[str, Bools] = {}
    for name, gaps in (pair for frame in others for pair in frame.gaps.items()):
        if (lost := gaps & own.usable).any():
            blamed[name] = blamed.get(name, lost) | lost
    return blamed


def shared_rows(frames: list[Frame], rows: str = "rows") -> Bools:
    """The rows that every model can use, unless that takes most of some model's own."""
    shared = np.all([frame.usable for frame in frames], axis=0)
    own = max(frames, key=lambda frame: frame.tally.nobs)
    if (left := own.count(shared)) < own.tally.nobs:
        blamed = lacking(own, frames)
        loss = (
            f"Only {left:,} of the {own.tally.nobs:,} {rows} that one model could use are complete "
            f"for all, because of gaps in {listing(sorted(blamed, key=lambda n: -blamed[n].sum()))}"
        )
        if 2 * left < own.tally.nobs:
            raise DataError(f"{loss}. Pass missing='fill', or leave out what has the most gaps.")
        warn(f"{loss}. All are judged on those; missing='fill' keeps the others.")
    return shared
