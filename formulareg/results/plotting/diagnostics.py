"""The residuals that each method's residual plots show."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from formulareg.inference.leverage import influence
from formulareg.numerics.arrays import EPSILON
from formulareg.plots import canvas
from formulareg.plots.residuals import Residuals, draw
from formulareg.results.plotting.naming import heading
from formulareg.results.plotting.shown import Shown
from formulareg.solvers.knn import KnnSolution
from formulareg.solvers.least_squares import LeastSquaresSolution

if TYPE_CHECKING:
    from formulareg.results.base import Result

ROUNDING = 64 * EPSILON  # Residuals this small beside the response say nothing about the noise.


def residuals(result: Result, axes: Any) -> Any:
    shown = Shown.of(result)
    rows, panels = _residuals(result, shown), canvas.panels(axes, 2, (9, 7))
    draw(panels, rows)
    if axes is None:
        text = "\n".join([canvas.short(heading(result), 100), *shown.notes])
        panels[0].figure.suptitle(text, color=canvas.INK, **canvas.PLAIN)
    return panels[0].figure


def _residuals(result: Result, shown: Shown) -> Residuals:
    """Weighted to one spread, and standardised as least squares does, or else by their RMS."""
    solution, rows = result._record.solution, shown.rows.output(result._record.output)
    observed, counts, name = shown.response(result.response), shown.counts, "residual"
    if not isinstance(solution, KnnSolution):
        raw = rows.gather(solution.residuals)
    elif solution.k < result.nobs:  # A row is its own neighbour, which would flatter the fit.
        raw, name = solution.y - solution.loo_predictions(), "leave-one-out residual"
    else:
        raw = result._fitted_and_residuals[1]
    pearson = raw
    if result.model.weights is not None:  # A weight divides a variance, or a Laplace law's scale.
        power, factor = (1, "weight") if "Laplace" in result._likelihood.law else (0.5, "√weight")
        pearson, name = raw * (shown.weights / counts) ** power, f"{name} × {factor}"
    common = (result.response, name, shown.rows.index, counts, observed, observed - raw, pearson)
    if isinstance(solution, LeastSquaresSolution):
        found, rank = influence(rows, solution), solution.span.rank
        return Residuals(
            *common, found["standard_resid"], found["leverage"], found["cooks_d"], rank
        )
    perfect = np.abs(raw).max() <= ROUNDING * np.abs(observed).max()
    scale = np.nan if perfect else np.sqrt(np.average(pearson**2, weights=counts))
    return Residuals(*common, pearson / scale)
