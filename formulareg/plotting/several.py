"""Several fits in one figure: the curves of groups, and coefficients across groups or quantiles."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import check_alpha
from formulareg.plots import canvas, coefficients, fits
from formulareg.plots.canvas import Scale
from formulareg.plots.points import Points
from formulareg.plotting.fits import CURVE_STEPS, curve, predictions
from formulareg.plotting.inputs import PlotInputs
from formulareg.plotting.subject import Subject, heading

MOST_PANELS = 12
NAMED_GROUPS = 25  # Beyond this, groups are sorted by their estimates and not named.


def group_fits(
    results: Mapping[str, Subject],
    by: str,
    notes: list[str],
    x: str | None,
    at: Mapping[str, Any] | None,
    interval: str | None,
    alpha: float,
    ax: Any,
) -> Any:
    """Each group's curve over its own rows, with its other inputs at its own typical values."""
    curves, rows, levels, first = [], [], dict[str, int](), next(iter(results.values()))
    for number, (label, result) in enumerate(results.items()):
        inputs = PlotInputs([result], at)
        along = inputs.moving(result.record.schema.input_named(x), "x")
        x, sweep, (held, still) = along.name, along.sweep(CURVE_STEPS), inputs.held(along.name)
        table, shown = inputs.table([held | {x: sweep.values}]), along.shown
        values, remarks = predictions(result, table, sweep, interval, alpha, shown)
        own, places = curve(label, sweep, values[0]), sweep.rows
        if sweep.scale.levels is not None:  # Each group numbers its own levels.
            ours = np.array([levels.setdefault(name, len(levels)) for name in sweep.scale.levels])
            own = replace(own, x=ours[own.x.astype(int)])
            places = np.append(ours, np.nan)[np.nan_to_num(places, nan=-1).astype(int)]
        response = shown.response(result.record.response)
        curves.append(own)
        rows.append([places, response, shown.weights, np.full(len(places), number)])
        typical = ["other inputs at each group's median or commonest"] * bool(
            held.keys() - inputs.at
        )
        notes = [*notes, *(typical or still), *remarks, *sweep.notes, *shown.notes]
    places, response, weights, groups = np.hstack(rows)
    points = replace(Points(places, response, weights), groups=groups.astype(int))
    (ax,), scale = canvas.panels(ax), replace(sweep.scale, levels=list(levels) or None)
    canvas.title(
        ax, f"{first.title} by {by}: {first.record.model.formula}", [*dict.fromkeys(notes)]
    )
    fits.curves(ax, points, curves, scale, Scale(first.record.response), by)
    return ax


def coefficients_across(
    first: Subject,
    params: pd.DataFrame,
    bounds: pd.DataFrame | None,
    quantiles: bool,
    alpha: float,
    axes: Any,
) -> Any:
    """`params` has a column for each fit, and `bounds` two."""
    check_alpha(alpha)
    folded = {name for span in first.record.folded.values() for name in first.record.names[span]}
    terms = [name for name in params.index if name not in folded] or list(params.index)
    notes = [f"the first {MOST_PANELS} of {len(terms):,} terms"] * (len(terms) > MOST_PANELS)
    if bounds is not None and first.uncertainty is not None:
        notes.insert(0, f"{100 * (1 - alpha):g}% intervals")
    by, fitted = ", ".join(map(str, params.columns.names)), params.columns
    names = [", ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in fitted]
    count = len(terms := terms[:MOST_PANELS])
    across = 2 if count == 4 else min(count, 3)
    down = -(-count // across)
    panels = canvas.panels(axes, (down, across), (max(3.4 * across, 6), 0.8 + 2.7 * down), count)
    for ax, term in zip(panels, terms, strict=True):
        values = params.loc[term].to_numpy()
        band = None if bounds is None else bounds.loc[term].to_numpy().reshape(-1, 2).T
        if quantiles or len(names) > NAMED_GROUPS:
            order = np.argsort(fitted if quantiles else values)
            places = fitted[order].to_numpy() if quantiles else np.arange(len(order)) + 1.0
            scale = Scale("quantile" if quantiles else f"{by}, ranked by estimate")
            values, band = values[order], None if band is None else band[:, order]
        else:
            places, scale = np.arange(len(names), dtype=float), Scale(by, names)
        coefficients.across(ax, places, values, band, scale, joined=quantiles)
        canvas.title(ax, term)
    model = first.record.model
    title = (
        f"Quantiles: {model.formula}" if quantiles else heading(first).replace(":", f" by {by}:", 1)
    )
    if axes is None:
        canvas.figure_title(panels[0].figure, title, notes)
    return panels[0].figure
