"""The residuals that each method's residual plots show."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.inference.classification import Outcomes
from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.numerics.rows import Rows
from formulareg.plots import canvas
from formulareg.plots.probabilities import draw as draw_probabilities
from formulareg.plots.residuals import Residuals, draw
from formulareg.plotting.shown import Shown
from formulareg.plotting.subject import Subject, heading
from formulareg.record import Record

ROUNDING = 64 * EPSILON  # Residuals this small beside the response say nothing about the noise.


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What a method says of some of its training rows."""

    residuals: Floats
    laplace: bool = False  # Whether a weight divides a scale, and not a variance.
    name: str = "residual"
    influence: Mapping[str, Floats] | None = None  # As from `influence()`.
    rank: int = 0
    scaled: Floats | None = None  # Where the spread follows the mean: residuals of one spread.


def probabilities(
    result: Subject, diagnose: Callable[[Rows], Diagnosis], axes: Any, shares: Floats | None = None
) -> Any:
    """`shares` stand in for the fitted values, where those would flatter the fit."""

    def drawn(panels: Sequence[Any], rows: Residuals, shown: Shown) -> None:
        fitted = shown.rows.gather(result.record.solution.fitted) if shares is None else shares
        draw_probabilities(panels, rows, Outcomes.of(rows.observed, fitted, shown.weights))

    return residuals(result, diagnose, axes, drawn)


def residuals(
    result: Subject,
    diagnose: Callable[[Rows], Diagnosis],
    axes: Any,
    drawn: Callable[[Sequence[Any], Residuals, Shown], None] = lambda axes, rows, _: draw(
        axes, rows
    ),
) -> Any:
    shown = Shown.of(result)
    diagnosis = diagnose(shown.rows.output(result.record.output))
    rows, panels = _residuals(result.record, diagnosis, shown), canvas.panels(axes, (2, 2), (9, 7))
    drawn(panels, rows, shown)
    if axes is None:
        canvas.figure_title(panels[0].figure, heading(result), shown.notes)
    return panels[0].figure


def _residuals(record: Record[Any], diagnosis: Diagnosis, shown: Shown) -> Residuals:
    """Weighted to one spread, and standardised as the method does, or else by their RMS."""
    observed, counts, name = shown.response(record.response), shown.counts, diagnosis.name
    pearson = raw = diagnosis.residuals
    if diagnosis.scaled is not None:
        pearson = diagnosis.scaled
    elif record.model.fit_weights is not None:
        power, factor = (1, "weight") if diagnosis.laplace else (0.5, "√weight")
        pearson, name = raw * (shown.weights / counts) ** power, f"{name} × {factor}"
    common = (record.response, name, shown.rows.index, counts, observed, observed - raw, pearson)
    if (found := diagnosis.influence) is not None:
        standardised = found["standard_resid"] if diagnosis.scaled is None else pearson
        measures = standardised, found["leverage"], found["cooks_d"]
        return Residuals(*common, *measures, diagnosis.rank)
    perfect = np.abs(raw).max() <= ROUNDING * np.abs(observed).max()
    scale = np.nan if perfect else np.sqrt(np.average(pearson**2, weights=counts))
    return Residuals(*common, pearson / scale)
