"""Predictions and their errors on new data, as the tables that users get."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.encode import FrameRows
from formulareg.design.frame import Frame, Roles, RowCounts
from formulareg.design.learning import skipping_none
from formulareg.design.prediction import Predictor, require_row_wise
from formulareg.design.unseen import Unseen
from formulareg.errors import DataError, check_choice, warn
from formulareg.inference.risk import Risk
from formulareg.numerics.arrays import Bools, Floats
from formulareg.numerics.blocks import Block
from formulareg.record import Record
from formulareg.results.scoring import Predictions, predicted, score
from formulareg.solvers.solution import Solution
from formulareg.sources import Source, Table


def predict(predictor: Predictor, new: Any, labels: pd.Index | None) -> Any:
    """A DataFrame with these column labels, or a Series if there are none."""
    source = predictor.schema.source(new)
    columns = predictor.columns_in(source)
    if (table := source.whole(columns)) is not None:
        return _labelled(predictor, labels, table)
    if np.ndim(predictor.weights):
        raise DataError("With data that are read in chunks, weights= must be a column's name.")
    return source.map_rows(columns, partial(_labelled, predictor, labels))


def _labelled(predictor: Predictor, labels: pd.Index | None, table: Table) -> Any:
    values = predictor(table)
    if labels is None:
        return pd.Series(values[0], index=table.index, copy=False)
    return pd.DataFrame(values.T, index=table.index, columns=labels, copy=False)


def prediction(solution: Solution, rows: Block | Unseen) -> Floats:
    """(m,) NaN off the span, unless the row is averaged or filled."""
    if isinstance(rows, Block):
        return solution.predict(rows)
    values, off_span = predicted(solution, rows)
    if off_span.any():
        warn(
            "Averaging over levels or filling gaps gives some rows a combination that the training "
            "rows say nothing about. They are predicted by the fit without its aliased columns."
        )
    return values


class TestSet:
    """The scoring of further rows by one output of a fit or by all, a table at a time."""

    def __init__(self, records: Sequence[Record], source: Source, unseen: str) -> None:
        check_choice("unseen", unseen, ("raise", "average"))
        self.schema = records[0].schema
        require_row_wise(self.schema)
        named = (records[0].model.weights, records[0].model.freq_weights)
        weights, freq = (n if isinstance(n, str) and source.find(n) else None for n in named)
        self.roles, self.solutions = Roles(weights, freq), [each.solution for each in records]
        self.unseen, self.counts = unseen, records[0].level_counts(unseen)
        self.columns = list(dict.fromkeys([*self.schema.columns, *self.roles.columns]))
        source.require(self.columns)

    def __call__(self, table: Table) -> tuple[Frame, Predictions]:
        rows = FrameRows(self.schema, self.schema.frame(table, self.roles), self.unseen)
        for caution in rows.cautions:
            warn(caution)
        return rows.frame, score(rows, self.solutions, lambda: self.counts)


def risk_of(frame: Frame, response: str, scores: Predictions, output: int, rows: Bools) -> Risk:
    """Of these rows of the table, all of which were predicted."""
    weights = np.ones(rows.sum()) if frame.weights is None else frame.weights[rows]
    risk = Risk.of(frame.values[response].data[rows], scores.residuals[output, rows], weights)  # type: ignore[index]
    return replace(risk, squared=float(weights @ scores.losses[output, rows]))


def evaluate(record: Record, data: Any, unseen: str) -> pd.Series:
    source = record.schema.source(data)
    test, response, output = TestSet([record], source, unseen), record.response, record.output
    add_risks = skipping_none(add)

    def measure(table: Table) -> tuple[Risk | None, RowCounts, int]:
        frame, scores = test(table)
        risk = risk_of(frame, response, scores, output, frame.usable) if frame.tally.size else None
        return risk, frame.tally, frame.count(scores.off_span)

    def merge(a: Any, b: Any) -> Any:
        return add_risks(a[0], b[0]), a[1] + b[1], a[2] + b[2]

    def fold(tables: Iterator[Table]) -> Any:
        return reduce(merge, map(measure, filter(len, tables)), (None, RowCounts(), 0))

    risk, tally, off_span = source.reduce(test.columns, fold, merge)
    tally.require_rows()
    if off_span:
        warn(
            f"The training rows determine no prediction for {off_span:,} of these rows, which are "
            "scored by the fit without its aliased columns."
        )
    figures = {"nobs": tally.nobs, "mse": risk.mse, "mae": risk.mae, "rsquared": risk.rsquared}
    return pd.Series(figures)
