"""Which coefficients a plot shows, and with what intervals."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from formulareg.errors import check_fraction, listing
from formulareg.inference.uncertainty import standard_errors
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.plots import canvas
from formulareg.plots import coefficients as drawing
from formulareg.results.plotting.naming import heading

if TYPE_CHECKING:
    from formulareg.results.linear import LinearResult
    from formulareg.results.penalised import PenalisedResult

MOST_COEFFICIENTS = 40


def coefficients(result: LinearResult, alpha: float, ax: Any) -> Any:
    check_fraction("alpha", alpha)
    shown, notes = _of_interest(result)
    estimates, margins = result._estimates, None
    if len(shown) > MOST_COEFFICIENTS:
        notes.append(f"the {MOST_COEFFICIENTS} largest of {len(shown):,}")
        shown = np.sort(shown[np.argsort(-np.abs(estimates[shown]))[:MOST_COEFFICIENTS]])
    if (uncertainty := result._slope_uncertainty()) is not None:
        errors = standard_errors(uncertainty.covariance.diagonal(shown))
        margins = uncertainty.half_widths(errors, alpha)
        notes.insert(0, f"{100 * (1 - alpha):g}% intervals, {uncertainty.label}")
    (ax,) = canvas.panels(ax, size=(7, 1.8 + 0.25 * len(shown)))
    canvas.title(ax, heading(result), notes)
    drawing.estimates(ax, list(result._names[shown]), estimates[shown], margins)
    return ax


def params_path(result: PenalisedResult, ax: Any) -> Any:
    """Per SD of each column: in the data's units, the strongest could look like zero."""
    shown, notes = _of_interest(result)
    path = (result.params_path * _column_spreads(result._rows)).iloc[:, shown]
    (ax,) = canvas.panels(ax)
    canvas.title(ax, heading(result), notes)
    drawing.paths(ax, path.index.to_numpy(), path.to_numpy(), list(path.columns), result.penalty)
    return ax


def _column_spreads(rows: Rows) -> Floats:
    """(p,) The weighted standard deviation of each column."""
    origin = rows.head().dense[:, :1]  # Large, close values would lose their spread when squared.

    def sums(block: Block) -> Floats:
        weights = np.ones(len(block)) if block.weights is None else block.weights
        powers = (
            replace(
                block,
                table=(block.dense - origin) ** power,
                values=[None if each is None else each**power for each in block.values],
            ).tdot(weights)
            for power in (1, 2)
        )
        return np.array([np.full(rows.layout.width, weights.sum()), *powers])

    weight, first, second = rows.total(sums)
    return np.sqrt(np.maximum(second / weight - (first / weight) ** 2, 0))


def _of_interest(result: LinearResult) -> tuple[Ints, list[str]]:
    """The columns less the intercept and huge factors, which would dwarf or crowd out the rest."""
    shown, left_out = np.arange(len(result._names)), []
    intercept = {"Intercept": np.array([0])} if result._record.schema.layout.intercept else {}
    for name, span in (intercept | result._folded).items():
        if len(span) < len(shown):
            shown = np.setdiff1d(shown, span, assume_unique=True)
            left_out.append(name)
    return shown, [f"not shown: {listing(left_out)}"] if left_out else []
