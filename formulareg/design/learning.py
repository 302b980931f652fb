"""Show a transform the training values of its inputs, wherever the rows live."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.filling import filled
from formulareg.design.frame import read_weights
from formulareg.design.levels import Seen
from formulareg.design.variables import depends_on_rows
from formulareg.errors import DataError
from formulareg.formula.evaluate import Evaluation, count_inputs, side_by_side
from formulareg.formula.expression import reads_columns
from formulareg.formula.lumping import counted, lump
from formulareg.formula.sample import Measure, Sample
from formulareg.formula.transforms import Learned
from formulareg.numerics.arrays import Floats
from formulareg.sources.columns import has_gaps, kind_of
from formulareg.sources.table import Source, Table

Chunk = tuple[Floats, Floats | None]

CHUNKED = "on data that are read in chunks"


@dataclass(frozen=True)
class Learner:
    freq: str | None  # The column of frequencies.
    stream: Source | None = None  # The rows, if the table at hand is only their first chunk.
    medians: dict[str, float] | None = None  # What fills the gaps of the stream.

    @property
    def partial_view(self) -> str | None:
        """Why code that sees the table at hand does not see the training rows one for one."""
        if self.stream:
            return CHUNKED
        return "with freq_weights" if self.freq else None

    def __call__(
        self,
        evaluation: Evaluation,
        call: ast.Call,
        transform: Callable[..., Learned],
        given: list[Any],
        settings: dict[str, Any],
    ) -> Any:
        expression = evaluation.expression
        setting_nodes = [*call.args[count_inputs(call) :], *call.keywords]
        if self.partial_view and any(map(reads_columns, setting_nodes)):
            raise depends_on_rows(expression, self.partial_view)
        if transform is lump:
            return transform(self._level_counts(evaluation, call), *given, **settings)
        inputs = evaluation.inputs(call)
        here = _complete_rows(inputs, evaluation.table, self.freq)

        def scan(measure: Measure, merge: Callable[[Any, Any], Any]) -> Any:
            if self.stream:
                of_chunk = partial(_measured, measure, self.freq)
                state = self._scan_stream(evaluation, call, of_chunk, merge)
            else:
                state = measure(*here) if len(here[0]) else None
            if state is None:
                raise DataError(
                    f"{expression.name} has nothing to learn from: its input is missing or not "
                    "finite in every row. Check that column, or remove the term."
                )
            return state

        sample = Sample(scan, tuple(each.shape[1] for each in inputs), self.stream is None)
        return transform(sample, *given, **settings)

    def _level_counts(self, evaluation: Evaluation, call: ast.Call) -> dict[Any, float]:
        """The rows of each level of the first argument, in the order of the levels."""
        count = partial(_counted, self.freq)
        if self.stream:
            seen, counts = self._scan_stream(
                evaluation, call, count, lambda a, b: (a[0] + b[0], a[1] + b[1])
            )
        else:
            seen, counts = count(evaluation, call)
        return {level: counts[level] for level in seen.levels(evaluation.expression.name)}

    def _scan_stream(
        self,
        first: Evaluation,
        call: ast.Call,
        measure: Callable[[Evaluation, ast.Call], Any],
        merge: Callable[[Any, Any], Any],
    ) -> Any:
        assert self.stream is not None
        expression, names, learned, freq = first.expression, first.names, first.learned, self.freq
        # The expression may be parsed again in another process, where only its text holds.
        text = expression.syntax.texts[call]
        either_state, medians = skipping_none(merge), self.medians

        columns = list(dict.fromkeys([*expression.columns, *filter(None, [freq])]))
        example = first.table.select(columns)

        def measured(rows: Table) -> Any:
            table = filled(typed_like(example, rows), medians)
            evaluation = Evaluation(expression, table, names, dict(learned))
            return measure(evaluation, expression.syntax.call(text))

        def fold(tables: Iterator[Table]) -> Any:
            return reduce(either_state, map(measured, filter(len, tables)), None)

        return self.stream.reduce(columns, fold, either_state)


def _measured(measure: Measure, freq: str | None, evaluation: Evaluation, call: ast.Call) -> Any:
    chunk = _complete_rows(evaluation.run(lambda: evaluation.inputs(call)), evaluation.table, freq)
    return measure(*chunk) if len(chunk[0]) else None


def _counted(freq: str | None, evaluation: Evaluation, call: ast.Call) -> tuple[Seen, Counter[Any]]:
    values = evaluation.run(lambda: evaluation.factor(call))
    copies = None if freq is None else read_weights(evaluation.table, freq, "freq_weights")
    return Seen.of(values, None), counted(values, copies)


def is_blank(column: Any) -> bool:
    values = getattr(column, "array", column)
    return bool(np.all(pd.isna(values[:1])) and np.all(pd.isna(values)))


def typed_like(example: Table, chunk: Table) -> Table:
    """The chunk, with the example's types for the columns that are blank in it."""
    columns = dict(chunk.columns)
    for name, model in example.columns.items():
        if is_blank(columns[name]) and kind_of(columns[name]) != kind_of(model):
            empty = pd.Series(model).iloc[:0].reset_index(drop=True)
            empty = empty.astype("string") if kind_of(model) == "text" else empty
            columns[name] = empty.reindex(range(len(chunk))).set_axis(chunk.index)
    return Table(columns, chunk.index)


def skipping_none(merge: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The merge, extended to the None that stands for a chunk without rows."""
    return lambda a, b: a if b is None else b if a is None else merge(a, b)


def _complete_rows(inputs: list[Floats], table: Table, freq_column: str | None) -> Chunk:
    x = side_by_side(inputs)
    freq = None if freq_column is None else read_weights(table, freq_column, "freq_weights")
    if freq is None and not has_gaps(x):
        return x, None
    complete = np.isfinite(x).all(axis=1)
    if freq is None:
        return x[complete], None
    complete &= freq > 0
    return x[complete], freq[complete]
