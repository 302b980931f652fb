"""Several fits in one figure: the curves of groups, and coefficients across groups or quantiles."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import check_alpha, listing
from formulareg.plots import canvas, coefficients, fits
from formulareg.plots.canvas import Scale
from formulareg.plots.points import Points
from formulareg.plotting.fits import CURVE_STEPS, curve, predictions
from formulareg.plotting.inputs import PlotInputs, written
from formulareg.plotting.subject import Subject, heading
from formulareg.sources.columns import kind_of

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
    """Each group's curve over its own rows. Other inputs are held alike, so that curves compare."""
    curves, rows, levels, first = [], [], dict[str, int](), next(iter(results.values()))
    everything = [PlotInputs([result], at) for result in results.values()]
    x = everything[0].moving(first.record.schema.input_named(x), "x").name
    common = {name: _common(everything, name) for name in everything[0].held(x)[0]}
    common = {name: value for name, value in common.items() if value is not None}
    for number, (label, result) in enumerate(results.items()):
        inputs = everything[number]
        inputs.at, along = common | inputs.at, inputs.moving(x, "x")
        sweep, held = along.sweep(CURVE_STEPS), inputs.held(x)[0]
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
        notes = [*notes, *remarks, *sweep.notes, *shown.notes]
    if own_values := [name for name in held if name not in inputs.at]:
        notes.insert(0, f"{listing(own_values, 3)} at each group's median or commonest level")
    if inputs.at:
        notes.insert(0, "at " + ", ".join(f"{n} = {written(v)}" for n, v in inputs.at.items()))
    places, response, weights, groups = np.hstack(rows)
    points = replace(Points(places, response, weights), groups=groups.astype(int))
    (ax,), scale = canvas.panels(ax), replace(sweep.scale, levels=list(levels) or None)
    canvas.title(
        ax, f"{first.title} by {by}: {first.record.model.formula}", [*dict.fromkeys(notes)]
    )
    fits.curves(ax, points, curves, scale, Scale(first.record.response), by)
    return ax


def _common(groups: list[PlotInputs], name: str) -> Any:
    """A typical value of an input that lies within every group's own, if there is one."""
    inputs = [each.named(name, "at") for each in groups]
    columns, typical = [i.shown.column(name) for i in inputs], [i.typical() for i in inputs]
    if inputs[0].is_factor:
        commonest = (level for level, _ in Counter(typical).most_common())
        return next((v for v in commonest if all((c == v).any() for c in columns)), None)
    middle = sorted(typical)[len(typical) // 2]
    numeric = all(kind_of(each) == "number" for each in columns)
    return middle if numeric and all(c.min() <= middle <= c.max() for c in columns) else None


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
            places = (
                fitted[order].to_numpy()
                if quantiles
                else np.arange(1, len(order) + 1, dtype=np.float64)
            )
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
