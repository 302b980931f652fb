"""What missing="fill" learns of the numeric inputs, from the rows that the fit uses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from formulareg.design.learning import skipping_none
from formulareg.design.variables import Variable
from formulareg.formula.expression import Expression
from formulareg.formula.sample import Measure, Sample
from formulareg.formula.spelling import written
from formulareg.numerics.arrays import Floats
from formulareg.sources.columns import as_numbers, kind_of
from formulareg.sources.table import Table

Merge = Callable[[Any, Any], Any]
# One pass over the training rows: it folds each chunk's usable rows and their frequencies.
Pass = Callable[[Callable[[Iterator[tuple[Table, Floats | None]]], Any], Merge], Any]

# For a column without a value. It is then a constant, and logs and ratios of this one exist.
NO_MEDIAN = 1.0


def fillable(variable: Variable, example: Table) -> list[str]:
    """The columns whose medians a variable takes. One whose gaps it asks about keeps them."""
    columns = () if variable.categorical else variable.expression.syntax.required
    return [name for name in columns if kind_of(example.columns[name]) not in ("text", "category")]


def indicator(column: str) -> Expression:
    return Expression(f"is.na({written(column)})", (column,))


def learn_medians(
    columns: list[str], one_pass: Pass, in_memory: bool
) -> tuple[dict[str, float], set[str]]:
    """Each column's median, and the columns with gaps. All share each pass over the rows."""

    def scan(steps: Mapping[str, tuple[Measure, Merge]]) -> dict[str, Any]:
        def measure(rows: tuple[Table, Floats | None]) -> dict[str, Any]:
            table, freq = rows
            return {
                name: step(as_numbers(table.columns[name], name), freq)
                for name, (step, _) in steps.items()
            }

        def merge(a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
            return {n: skipping_none(step)(a.get(n), b.get(n)) for n, (_, step) in steps.items()}

        return one_pass(lambda chunks: reduce(merge, map(measure, chunks), merge({}, {})), merge)

    counts = scan(dict.fromkeys(columns, (_count, add)))
    counted = {name: each for name, each in counts.items() if each is not None}
    searches = {name: _Median(in_memory) for name, (present, _) in counted.items() if present}
    while steps := {n: step for n, each in searches.items() if (step := each.next_step())}:
        for name, state in scan(steps).items():
            searches[name].states.append(state)
    medians = dict.fromkeys(columns, NO_MEDIAN) | {n: each.value for n, each in searches.items()}
    return medians, {name for name, (_, gaps) in counted.items() if gaps}


def _count(x: Floats, _: Floats | None) -> np.ndarray:
    return np.array([np.isfinite(x).sum(), np.isnan(x).sum()])


class _PassNeeded(Exception):
    pass


@dataclass
class _Median:
    """The search of `Sample.quantiles`, replayed as far as the passes made so far take it."""

    in_memory: bool
    states: list[Any] = field(default_factory=list)
    value: float = np.nan

    def next_step(self) -> tuple[Measure, Merge] | None:
        states = iter(self.states)

        def scan(measure: Measure, merge: Merge) -> Any:
            def of_finite(x: Floats, freq: Floats | None) -> Any:
                known = np.isfinite(x)
                freq = None if freq is None else freq[known]
                return measure(x[known, None], freq) if known.any() else None

            for state in states:
                return state
            raise _PassNeeded(of_finite, merge)

        try:
            self.value = float(Sample(scan, (1,), self.in_memory).quantiles(np.array([0.5]))[0])
        except _PassNeeded as needed:
            return needed.args[0], needed.args[1]
        return None
