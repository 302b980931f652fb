"""Predictions in the units of y, from a fit to log(y) or sqrt(y)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np

from formulareg.design.encode import DesignRows
from formulareg.design.prediction import Measure
from formulareg.design.schema import Schema
from formulareg.design.undoing import Transform, required_transform, transform_of, with_columns
from formulareg.design.unseen import Unseen
from formulareg.errors import DataError
from formulareg.numerics.arrays import Bools, Floats, Matrix
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.record import Record
from formulareg.results.predicting import prediction
from formulareg.solvers.descent import DescentSolution
from formulareg.solvers.knn import KnnSolution
from formulareg.solvers.mixed.solution import MixedSolution
from formulareg.solvers.quantile import QuantileSolution
from formulareg.solvers.solution import Solution


@dataclass(frozen=True, eq=False, kw_only=True)
class Undone(Solution):
    """A solution's predictions, mapped back. A mean is averaged over the training residuals."""

    inner: Solution
    transform: Transform
    smearing: Floats | None  # None for a quantile.

    def fitted(self, block: Block) -> Floats:
        return self._mapped(self.inner.fitted(block), block)

    def predict(self, block: Block) -> Floats:
        return self._mapped(self.inner.predict(block), block)

    def off_span(self, block: Block) -> Bools:
        return self.inner.off_span(block)

    def mixed(self, mixing: Matrix) -> Undone | None:
        """Means are averaged once they are mapped back, and quantiles before."""
        inner = self.inner.mixed(mixing) if self.smearing is None else None
        return None if inner is None else replace(self, inner=inner)

    @property
    def block_rows(self) -> int | None:  # type: ignore[override]
        return self.inner.block_rows

    def _mapped(self, values: Floats, block: Block) -> Floats:
        undo, rate, inner = self.transform.undo, self.transform.rate, self.inner
        if self.smearing is None:
            return undo(values)
        # The residuals leave out the effects of the groups, which a new group has all the same.
        extra = inner.new_group_variances(block) if isinstance(inner, MixedSolution) else 0.0
        if rate is not None:
            return undo(values + np.log(self.smearing[0]) / rate + rate * extra / 2)
        mean, square = self.smearing
        return undo(values + mean) + (square - mean**2 + extra)


def smearing(schema: Schema, output: int, solution: Solution, rows: Rows) -> Floats | None:
    """Duan's: the weighted mean of exp(r) for a logarithm, or of r and r² for a root.

    `rows` have this output alone. None, without a pass, where there is no mean to correct.
    """
    transform = transform_of(schema, schema.responses[output])
    if transform is None or _is_quantile(solution) or solution.family.name != "gaussian":
        return None
    rate = transform.rate

    def sums(residuals: Floats, weights: Floats) -> Floats:
        with np.errstate(over="ignore"):
            terms = [residuals, residuals**2] if rate is None else [np.exp(rate * residuals)]
        return np.array([weights.sum(), *(weights @ each for each in terms)])

    if isinstance(solution, KnnSolution):
        weights, training = rows.gather(lambda block: block.w), solution.training
        if training.options.weighting == "distance" and solution.k < training.nobs:
            offset = rows.gather(lambda block: block.plus_offset(np.zeros(len(block))))
            return _matching(
                rate, solution.y + offset, solution.loo_predictions() + offset, weights
            )
        total = sums(solution.y - solution.fitted_values(), weights)
    else:
        total = rows.total(lambda block: sums(block.y[0] - solution.fitted(block), block.w))
    return total[1:] / total[0]


def _matching(rate: float | None, y: Floats, held_out: Floats, weights: Floats) -> Floats:
    """For a fit without residuals: what gives its held-out predictions the right total.

    Smearing their errors would count the noise in the predictions twice.
    """
    if rate is None:
        return np.array([0, max(np.average(y**2 - held_out**2, weights=weights), 0)])
    return np.array([weights @ np.exp(rate * y) / (weights @ np.exp(rate * held_out))])


def undone(schema: Schema, output: int, solution: Solution, smear: Floats | None) -> Solution:
    response = schema.responses[output]
    if (transform := required_transform(schema, response)) is None:
        return solution
    if solution.family.name != "gaussian":
        raise DataError(
            f"scale='original' cannot undo {response} with family={solution.family.name!r}, whose "
            f"errors depend on the mean. Put {transform.column} itself on the left, or leave the "
            "family out."
        )
    if smear is None and not _is_quantile(solution):
        raise DataError(
            "scale='original' needs a correction from the training residuals, which this older "
            "file lacks. Fit again with result.model.fit(data), and save that."
        )
    return Undone(inner=solution, transform=transform, smearing=smear)


def all_undone(rows: DesignRows, solutions: Sequence[Solution]) -> list[Solution]:
    """Those of each output of these training rows, or of each quantile of their one output."""
    schema, outputs = rows.schema, cycle(range(rows.layout.outputs))
    return [
        undone(schema, at, each, smearing(schema, at, each, rows.output(at)))
        for at, each in zip(outputs, solutions, strict=False)
    ]


def on_original_scale(record: Record[Any], smear: Floats | None) -> Record[Any]:
    """A record that predicts and scores the column behind the response, and serves for no more."""
    solution = undone(record.schema, record.output, record.solution, smear)
    if solution is record.solution:
        return record
    schema = with_columns(record.schema, record.schema.responses)
    return replace(record, schema=schema, solution=solution)


def mapped_back(solution: Undone, band: Measure, of_mean: bool) -> Measure:
    """An interval for the mean takes the mean's correction, or with many rows it would miss it."""
    undo, rate, shift = solution.transform.undo, solution.transform.rate, solution.transform.shift

    def measure(rows: Block | Unseen, weights: Floats | None) -> Floats:
        fit, *ends = band(rows, weights)
        mean = np.where(np.isnan(fit), np.nan, prediction(solution, rows))
        if of_mean and solution.smearing is not None:
            if rate is None:
                return np.array([mean, *(undo(end) + mean - undo(fit) for end in ends)])
            ends = [end + np.log(mean + shift) / rate - fit for end in ends]
        return np.array([mean, *map(undo, ends)])

    return measure


def _is_quantile(solution: Solution) -> bool:
    median = isinstance(solution, DescentSolution) and solution.loss_name == "absolute"
    return median or isinstance(solution, QuantileSolution)
