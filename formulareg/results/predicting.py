"""Predictions and their errors on new data, as the tables that users get."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from operator import add
from typing import Any, Protocol

import numpy as np
import pandas as pd

from formulareg.design.encode import FrameRows
from formulareg.design.frame import Frame, Roles, RowCounts
from formulareg.design.learning import skipping_none
from formulareg.design.prediction import Measure, Predictor, require_row_wise
from formulareg.design.unseen import Unseen
from formulareg.errors import DataError, check_choice, warn
from formulareg.inference.classification import Outcomes, log_losses
from formulareg.inference.risk import Risk
from formulareg.inference.uncertainty import Uncertainty, standard_errors
from formulareg.numerics.arrays import Bools, Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import Binomial
from formulareg.recipe import Recipe
from formulareg.record import Record
from formulareg.results.scoring import Predictions, predicted, score
from formulareg.solvers.solution import LinearSolution, Solution
from formulareg.sources import Source, Table
from formulareg.sources.frames import DictSource


def predict(predictor: Predictor, new: Any, labels: pd.Index | None) -> Any:
    """A DataFrame with these column labels, or a Series if there are none."""
    source = predictor.source(new)
    columns = predictor.columns_in(source)
    if (table := source.whole(columns)) is not None:
        return _labelled(predictor, labels, table)
    if np.ndim(predictor.weights):
        raise DataError("With data that are read in chunks, weights= must be a column's name.")
    return source.map_rows(columns, partial(_labelled, predictor, labels))


def predict_tables(predictor: Predictor, tables: Iterator[Table], labels: pd.Index | None) -> Any:
    """The same for the training rows."""
    predictor.columns_in(DictSource((first := next(tables)).columns))
    return pd.concat([_labelled(predictor, labels, each) for each in chain([first], tables)])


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


def through_link(
    solution: LinearSolution, uncertainty: Uncertainty, on_link: Measure, alpha: float
) -> Measure:
    """The confidence interval of a mean: that of its linear predictor, mapped back."""
    link = solution.family.curve

    def slopes(block: Block) -> Floats:
        eta = solution.linear_predictor(block)
        return np.where(
            np.isinf(eta), 0, link.derivatives(np.nan_to_num(eta, posinf=0, neginf=0))[0]
        )

    def measure(rows: Block | Unseen, weights: Floats | None) -> Floats:
        fit = prediction(solution, rows)
        with np.errstate(all="ignore"):
            if isinstance(rows, Block):
                low, high = on_link(rows, weights)[1:]
            else:  # An average of means is no mean at an average row, so by the delta method.
                eta, gradients = link.predictor(fit), rows.mean_rows(slopes)
                errors = standard_errors(uncertainty.covariance.of_rows(gradients))
                half = uncertainty.half_widths(errors / np.abs(link.derivatives(eta)[0]), alpha)
                low, high = eta - half, eta + half
            if link.name == "inverse":  # It falls, and has no mean below zero.
                return np.array([fit, *(fit * 0 + 1 / np.maximum([high, low], 0))])
            return np.array([fit, link.mean(low), link.mean(high)])

    return measure


def weights_in(source: Source, model: Recipe[Any]) -> Roles:
    """Those of the model's weights that are columns of these further rows."""
    named = (model.fit_weights, model.freq_weights)
    weights, freq = (n if isinstance(n, str) and source.find(n) else None for n in named)
    return Roles(weights, freq)


class Scorer(Protocol):
    @property
    def columns(self) -> list[str]: ...
    def __call__(self, table: Table) -> tuple[Frame, Predictions]: ...


class TestSet:
    """The scoring of further rows by one output of a fit or by all, a table at a time."""

    def __init__(self, records: Sequence[Record], source: Source, unseen: str) -> None:
        check_choice("unseen", unseen, ("raise", "average"))
        self.schema = records[0].schema.with_responses(records[0].schema.responses)
        require_row_wise(self.schema)
        self.roles = weights_in(source, records[0].model)
        self.solutions = [each.solution for each in records]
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


@dataclass(frozen=True, eq=False)
class _FamilyScores:
    """Weighted sums of what a family adds to the scores of some rows."""

    sums: Floats  # The deviance, the log loss, and the rows that a mean at its bound misses.
    outcomes: Outcomes | None

    @classmethod
    def of(cls, record: Record, frame: Frame, scores: Predictions) -> _FamilyScores:
        family, used = record.solution.family, frame.usable
        y = np.asarray(frame.values[record.response].data)[used]
        w = np.ones(len(y)) if frame.weights is None else frame.weights[used]
        means = scores.predictions[record.output, used]
        lost = scores.losses[record.output, used]  # Groups may differ in their family's parameter.
        missed = (family.at_bound(means) & (means != y)).sum()
        if not isinstance(family, Binomial):
            return cls(np.array([w @ lost, 0, missed]), None)
        return cls(np.array([w @ lost, w @ log_losses(y, lost), missed]), Outcomes.of(y, means, w))

    def __add__(self, other: _FamilyScores) -> _FamilyScores:
        return _FamilyScores(
            self.sums + other.sums, skipping_none(add)(self.outcomes, other.outcomes)
        )

    def figures(self, weight: float) -> dict[str, float]:
        deviance, log_loss, missed = self.sums
        if missed:
            warn(
                f"The fit is certain of {missed:,.0f} of these rows, and wrong. Their means are "
                "moved just inside the bound, so that the deviance is finite."
            )
        figures = {"deviance": deviance / weight}
        if (outcomes := self.outcomes) is None:
            return figures
        return figures | {
            "log_loss": log_loss / weight,
            "auc": outcomes.auc,
            "accuracy": outcomes.accuracy,
        }


def evaluate(record: Record, data: Any, unseen: str) -> pd.Series:
    source = record.schema.source(data)
    return evaluated(TestSet([record], source, unseen), record, source)


def evaluated(test: Scorer, record: Record, source: Source) -> pd.Series:
    """The record says which response is scored, and under what family."""
    response, output, add_risks = record.response, record.output, skipping_none(add)

    def measure(table: Table) -> tuple[Any, ...]:
        frame, scores = test(table)
        squares = replace(scores, losses=scores.residuals**2)
        risk = risk_of(frame, response, squares, output, frame.usable) if frame.tally.size else None
        fit = None
        if frame.tally.size and record.model.family is not None:
            fit = _FamilyScores.of(record, frame, scores)
        return risk, frame.tally, frame.count(scores.off_span), fit

    def merge(a: Any, b: Any) -> Any:
        return add_risks(a[0], b[0]), a[1] + b[1], a[2] + b[2], add_risks(a[3], b[3])

    def fold(tables: Iterator[Table]) -> Any:
        return reduce(merge, map(measure, filter(len, tables)), (None, RowCounts(), 0, None))

    risk, tally, off_span, fit = source.reduce(test.columns, fold, merge)
    tally.require_rows()
    if off_span:
        warn(
            f"The training rows determine no prediction for {off_span:,} of these rows, which are "
            "scored by the fit without its aliased columns."
        )
    figures = {"nobs": tally.nobs, "mse": risk.mse, "mae": risk.mae, "rsquared": risk.rsquared}
    figures |= {} if fit is None else fit.figures(risk.weight)
    return pd.Series(figures | {"rmse": risk.mse**0.5})
