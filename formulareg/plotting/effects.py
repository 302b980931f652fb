"""What each input does to the fit: its curve with partial residuals, and marginal means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import DataError, listed
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.plots import canvas, fits
from formulareg.plots.canvas import Scale
from formulareg.plots.fits import Curve
from formulareg.plots.points import Points
from formulareg.plots.residuals import smooth_line
from formulareg.plotting.fits import CURVE_STEPS, curve, predictions
from formulareg.plotting.inputs import MOST_GROUPS, PlotInputs, written
from formulareg.plotting.subject import Subject, heading

MOST_PANELS, ACROSS = 12, 3


def terms(
    result: Subject, on_link: Subject, names: str | Sequence[str] | None, alpha: float, axes: Any
) -> Any:
    """A row's partial residual is its residual, plus the curve at the row's own value."""
    record, inputs = result.record, PlotInputs([result], None)
    every = record.schema.for_prediction.columns
    chosen = (
        every[:MOST_PANELS]
        if names is None
        else list(map(record.schema.input_named, listed(names)))
    )
    if not chosen:
        raise DataError("The model has no input to plot. Use plot(), which needs none.")
    shape = -(-len(chosen) // ACROSS), min(len(chosen), ACROSS)
    panels = canvas.panels(axes, shape, (1.5 + 3 * shape[1], 0.8 + 2.9 * shape[0]), len(chosen))
    solution, shown = record.solution, inputs.named(chosen[0], "terms").shown

    def working_residuals(block: Block) -> Floats:
        slopes = solution.family.curve.derivatives(solution.linear_predictor(block))[0]
        return solution.residuals(block) / np.where(slopes == 0, np.nan, slopes)

    residuals = shown.rows.output(record.output).gather(working_residuals)
    notes: dict[str, None] = {}
    family = solution.family
    height = Scale(
        record.response if family.is_linear else f"{record.response}, {family.link} scale"
    )
    for ax, name in zip(panels, chosen, strict=True):
        sweep = inputs.named(name, "terms").sweep(CURVE_STEPS)
        table = inputs.table([inputs.held(name)[0] | {name: sweep.values}])
        (values,), remarks = predictions(on_link, table, sweep, "confidence", alpha, shown)
        partial = residuals + np.interp(sweep.rows, sweep.grid, values[0])
        points = Points(sweep.rows, partial, shown.weights)
        fits.curves(ax, points, [curve("fit", sweep, values)], sweep.scale, height, None)
        if sweep.scale.levels is None:
            smooth_line(ax, sweep.scale.place(sweep.rows), partial, shown.weights, linestyle="--")
        notes |= dict.fromkeys([*remarks, *sweep.notes])
    if axes is None:
        some = [f"{len(chosen)} of {len(every)} inputs"] * (names is None and every != chosen)
        about = ["partial residuals", *notes, *some, *shown.notes]
        canvas.figure_title(panels[0].figure, heading(result), about)
    return panels[0].figure


def means(result: Subject, table: pd.DataFrame, alpha: float, ax: Any) -> Any:
    """The table's first index runs along the axis, and each cell of the others has a line."""
    factor, *others = map(str, table.index.names)
    lines = table.groupby(level=others, sort=False) if others else [(("fit",), table)]
    if len(lines) > MOST_GROUPS:
        raise DataError(f"That is over {MOST_GROUPS} lines. Choose some levels in at=.")
    levels = list(map(written, table.index.unique(0)))
    places, curves, (ax,) = np.arange(len(levels), dtype=float), [], canvas.panels(ax)
    for key, rows in lines:
        band = rows[["lower", "upper"]].to_numpy().T if "lower" in rows else None
        curves.append(Curve(", ".join(map(written, key)), places, rows.estimate.to_numpy(), band))
    interval = [f"{100 * (1 - alpha):g}% intervals"] if "lower" in table else []
    canvas.title(ax, heading(result), ["marginal means", *interval])
    scales = Scale(factor, levels), Scale(result.record.response)
    fits.means(ax, curves, *scales, ", ".join(others) or None)
    return ax
