"""The prediction interval of a method that has no formula for one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from formulareg.design.prediction import Measure
from formulareg.design.unseen import Unseen
from formulareg.errors import DataError, check_alpha
from formulareg.inference.conformal import Calibration, calibrate, spread
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import Binomial
from formulareg.recipe import Recipe
from formulareg.record import UNSAVED_VALUES, Record
from formulareg.results.predicting import prediction
from formulareg.solvers.solution import LinearSolution, Solution

_YES_OR_NO = (
    "A yes/no response has no prediction interval: the predicted probability says all there is "
    "about a new row. For that probability's own uncertainty, pass interval='confidence'."
)
_OLDER_FILE = (
    "This model's prediction interval comes from held-out rows, whose errors this older file "
    "lacks. Fit again with result.model.fit(data), and save that."
)


def calibration(record: Record[Any], settled: Recipe[Any]) -> Calibration:
    """`settled` is the model with what it tuned fixed."""
    rows, sampled = record.rows, record.model.sampling_weights is not None
    binomial = isinstance(record.solution.family, Binomial)
    if binomial and not rows.total(lambda block: np.count_nonzero(block.y * (1 - block.y))):
        return Calibration(refusal=_YES_OR_NO)
    return calibrate(rows, record.solution, settled.solve, sampled)


def new_weights(record: Record[Any], weights: Any) -> Any:
    """The precisions of further rows: those given, or else the name of the fit's."""
    own = record.model.weights
    if weights is not None:
        return weights
    if record.schema.variables[record.response].width > 1:
        raise DataError(
            "The prediction interval of a share needs each new row's trials. Pass them as weights=."
        )
    if own is not None and (not isinstance(own, str) or own == UNSAVED_VALUES):
        raise DataError(
            "A weighted fit's prediction interval needs new rows' weights. Pass weights=."
        )
    return own


def conformal(
    record: Record[Any], held_out: Callable[[], Calibration | None], alpha: float
) -> Measure:
    check_alpha(alpha)
    solution = record.solution
    if solution.family.link != record.model.distribution.link:
        raise DataError("A prediction interval is for the response. Leave scale='link' out.")
    if (found := held_out()) is None:
        raise DataError(_OLDER_FILE)
    limits, family = np.array(found.limits(alpha))[:, None], solution.family

    def measure(rows: Block | Unseen, weights: Floats | None) -> Floats:
        fit = prediction(solution, rows)
        scale = spread(family, fit, 1.0 if weights is None else weights)
        if isinstance(rows, Unseen) and rows.shares and found.variance:
            # A new level has an effect of its own.
            scale = np.sqrt(scale**2 + _between_levels(solution, rows, fit) / found.variance)
        with np.errstate(invalid="ignore"):
            return np.vstack([fit, np.clip(fit + limits * scale, *family.bounds)])

    return measure


def _between_levels(solution: Solution, rows: Unseen, fit: Floats) -> Floats:
    """(m,) The variance of each row's prediction over the levels that it is averaged over."""
    if isinstance(solution, LinearSolution) and solution.family.is_linear and not solution.effects:
        return rows.variance_between_levels(solution.coef)
    centre = np.nanmean(fit)
    squares = rows.mean_of(lambda block: (solution.fitted(block) - centre) ** 2)
    return np.maximum(squares - (fit - centre) ** 2, 0)
