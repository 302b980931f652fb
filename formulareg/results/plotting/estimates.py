"""Which coefficients a plot shows, and with what intervals."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from formulareg.errors import DataError, check_alpha, listing
from formulareg.inference.uncertainty import standard_errors
from formulareg.numerics.arrays import Ints
from formulareg.plots import canvas
from formulareg.plots import coefficients as drawing
from formulareg.results.plotting.naming import heading

if TYPE_CHECKING:
    from formulareg.results.linear import LinearResult
    from formulareg.results.penalised import PenalisedResult

MOST_COEFFICIENTS = 40


def coefficients(result: LinearResult, alpha: float, ax: Any) -> Any:
    check_alpha(alpha)
    shown, notes = _of_interest(result)
    estimates, margins = result._estimates, None
    if len(shown) > MOST_COEFFICIENTS:
        notes.append(f"the {MOST_COEFFICIENTS} largest of {len(shown):,}")
        sizes = np.abs(estimates[shown])
        with suppress(DataError):  # A model that was saved in format 1 lacks the SDs.
            sizes *= result._column_spreads[shown]
            notes[-1] += ", by coefficient × SD"
        shown = np.sort(shown[np.argsort(-sizes)[:MOST_COEFFICIENTS]])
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
    path = (result.params_path * result._column_spreads).iloc[:, shown]
    (ax,) = canvas.panels(ax)
    canvas.title(ax, heading(result), notes)
    drawing.paths(ax, path.index.to_numpy(), path.to_numpy(), list(path.columns), result.penalty)
    return ax


def _of_interest(result: LinearResult) -> tuple[Ints, list[str]]:
    """The columns less the intercept and huge factors, which would dwarf or crowd out the rest."""
    shown, left_out = np.arange(len(result._names)), []
    intercept = {"Intercept": np.array([0])} if result._record.schema.layout.intercept else {}
    for name, span in (intercept | result._folded).items():
        if len(span) < len(shown):
            shown = np.setdiff1d(shown, span, assume_unique=True)
            left_out.append(name)
    return shown, [f"not shown: {listing(left_out)}"] if left_out else []
