"""Which coefficients a plot shows, and with what intervals."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import DataError, check_alpha, listing
from formulareg.inference.uncertainty import standard_errors
from formulareg.numerics.arrays import Floats, Ints
from formulareg.plots import canvas
from formulareg.plots import coefficients as drawing
from formulareg.plotting.levels import by_level, only_factor, term_named
from formulareg.plotting.subject import Subject, heading

MOST_COEFFICIENTS = 40


def coefficients(
    result: Subject, column_sds: Callable[[], Floats], name: str | None, alpha: float, ax: Any
) -> Any:
    check_alpha(alpha)
    shown, notes = _of_interest(result)
    if name is not None:
        design = result.record.schema.design
        term = term_named(result.record.schema, name)
        if (factor := only_factor(result, term)) is not None:
            return by_level(result, term, factor, alpha, ax)
        shown, notes = design.spans[term], []
    solution, margins = result.record.solution, None
    estimates = solution.estimates
    if len(runaways := shown[~np.isfinite(estimates[shown]) & ~solution.span.aliased[shown]]):
        notes.append(f"infinite by separation: {listing(result.record.names[runaways], 3)}")
        shown = np.setdiff1d(shown, runaways)
    if len(shown) > MOST_COEFFICIENTS:
        notes.append(f"the {MOST_COEFFICIENTS} largest of {len(shown):,}")
        sizes = np.abs(estimates[shown])
        with suppress(DataError):  # A model that was saved in format 1 lacks the SDs.
            sizes *= column_sds()[shown]
            notes[-1] += ", by coefficient × SD"
        shown = np.sort(shown[np.argsort(-sizes)[:MOST_COEFFICIENTS]])
    if (uncertainty := result.uncertainty) is not None:
        errors = standard_errors(uncertainty.covariance.diagonal(shown))
        margins = uncertainty.half_widths(errors, alpha, uncertainty.df_of_columns(shown))
        notes.insert(0, f"{100 * (1 - alpha):g}% intervals, {uncertainty.label}")
    (ax,) = canvas.panels(ax, size=(7, 1.8 + 0.25 * len(shown)))
    canvas.title(ax, heading(result), notes)
    drawing.estimates(ax, list(result.record.names[shown]), estimates[shown], margins)
    return ax


def params_path(result: Subject, path: pd.DataFrame, penalty: float, ax: Any) -> Any:
    """Per SD of each column: in the data's units, the strongest could look like zero."""
    shown, notes = _of_interest(result)
    path = path.iloc[:, shown]
    (ax,) = canvas.panels(ax)
    canvas.title(ax, heading(result), notes)
    drawing.paths(ax, path.index.to_numpy(), path.to_numpy(), list(path.columns), penalty)
    return ax


def _of_interest(result: Subject) -> tuple[Ints, list[str]]:
    """The columns less the intercept and huge factors, which would dwarf or crowd out the rest."""
    shown, left_out = np.arange(len(result.record.names)), []
    intercept = {"Intercept": np.array([0])} if result.record.schema.layout.intercept else {}
    for name, span in (intercept | result.record.folded).items():
        if len(span) < len(shown):
            shown = np.setdiff1d(shown, span, assume_unique=True)
            left_out.append(name)
    return shown, [f"not shown: {listing(left_out)}"] if left_out else []
