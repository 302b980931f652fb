"""The fit along one input or over two, with the other inputs held still."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from formulareg.design.prediction import require_row_wise
from formulareg.design.response import Response
from formulareg.design.schema import Schema
from formulareg.errors import DataError, check_alpha, listing
from formulareg.numerics.arrays import Floats, Ints
from formulareg.plots import canvas, fits
from formulareg.plots.canvas import Scale
from formulareg.plots.fits import Curve
from formulareg.plots.points import Points
from formulareg.plotting.inputs import PlotInputs, Sweep, written
from formulareg.plotting.shown import Shown
from formulareg.plotting.subject import Subject, heading, named
from formulareg.sources.columns import kind_of
from formulareg.sources.table import Table

CURVE_STEPS, SURFACE_STEPS = 400, 80


def fit(
    result: Subject,
    x: str | None,
    by: str | None,
    at: Mapping[str, Any] | None,
    interval: str | None,
    alpha: float,
    ax: Any,
) -> Any:
    inputs, (x, by) = PlotInputs([result], at), map(result.record.schema.input_named, (x, by))
    groups = None if by is None else inputs.named(by, "by").groups(inputs.at.get(by))
    along = inputs.moving(x, "x", by)
    sweep, (held, notes) = along.sweep(CURVE_STEPS), inputs.held(along.name, by)
    grids = [held | {along.name: sweep.values}]
    if by is not None and groups is not None:
        grids = [grids[0] | {by: value} for value in groups.values]
        notes += groups.notes
    values, remarks = predictions(result, inputs.table(grids), sweep, interval, alpha, along.shown)
    curves = [curve("fit", sweep, each) for each in values]
    if groups is not None:
        for number, value in enumerate(groups.values):
            own = sweep.rows[groups.rows == number] if groups.exact else sweep.rows
            curves[number] = curve(written(value), sweep, values[number], own)
    shown, (ax,) = along.shown, canvas.panels(ax)
    points = Points(sweep.rows, shown.response(result.record.response), shown.weights)
    points = replace(points, groups=None if groups is None else groups.rows)
    canvas.title(ax, heading(result), [*shown.notes, *notes, *sweep.notes, *remarks])
    fits.curves(ax, points, curves, sweep.scale, _response_scale(result), by)
    return ax


def plot_fits(
    results: Sequence[Subject] | Mapping[Any, Subject],
    x: str | None = None,
    at: Mapping[str, Any] | None = None,
    interval: str | None = None,
    alpha: float = 0.05,
    ax: Any = None,
) -> Any:
    """Several fits of one response along one column, over the rows of the first that reads it.

    `results` is a list, or a dict that names them. Other inputs stay at the values in `at`, or
    else at their median or commonest level. Returns the axes.
    """
    labelled = named(results)
    responses = list(dict.fromkeys(result.record.response for _, result in labelled))
    if len(responses) > 1:
        raise DataError(f"The responses differ: {listing(responses)}. Plot each on its own axes.")
    inputs = PlotInputs([result for _, result in labelled], at)
    along = inputs.moving(x, "x")
    sweep, (held, notes) = along.sweep(CURVE_STEPS), inputs.held(along.name)
    grids, shown, curves = [held | {along.name: sweep.values}], along.shown, []
    for label, result in labelled:
        values, remarks = predictions(result, inputs.table(grids), sweep, interval, alpha, shown)
        curves.append(curve(label, sweep, values[0]))
        notes += [remark for remark in remarks if remark not in notes]
    (ax,) = canvas.panels(ax)
    points = Points(sweep.rows, shown.response(responses[0]), shown.weights)
    canvas.title(ax, f"{responses[0]} against {along.name}", [*shown.notes, *notes, *sweep.notes])
    fits.curves(ax, points, curves, sweep.scale, _response_scale(labelled[0][1]), "")
    return ax


def surface(
    result: Subject, x: str | None, y: str | None, at: Mapping[str, Any] | None, ax: Any
) -> Any:
    inputs, (x, y) = PlotInputs([result], at), map(result.record.schema.input_named, (x, y))
    first = inputs.moving(x, "x", y)
    second, shown = inputs.moving(y, "y", first.name), first.shown
    across, up = first.sweep(SURFACE_STEPS), second.sweep(SURFACE_STEPS)
    held, notes = inputs.held(first.name, second.name)
    grids = [held | {first.name: across.values, second.name: value} for value in up.values]
    heights, remarks = predictions(result, inputs.table(grids), across, None, 0.05, shown)
    rows = np.array([across.rows, up.rows, shown.response(result.record.response), shown.weights])
    scales, (ax,) = (across.scale, up.scale, _response_scale(result)), canvas.panels(ax)
    drawn = fits.surface(ax, (across.grid, up.grid), heights[:, 0], rows, scales)
    if drawn < (size := result.record.tally.size):
        remarks.append(f"{drawn:,} of {size:,} rows")
    canvas.title(ax, heading(result), [*notes, *across.notes, *up.notes, *remarks])
    return ax


def _response_scale(result: Subject) -> Scale:
    name = result.record.response
    response = result.record.schema.variables[name]
    if isinstance(response, Response) and response.levels:
        return Scale(f"probability that {name} is {response.levels[1]}")
    return Scale(f"share of successes, {name}" if response.width == 2 else name)


def curve(label: str, sweep: Sweep, values: Floats, own_rows: Floats | None = None) -> Curve:
    """A group's curve ends where its own rows do, unless too little of it would be left."""
    span = slice(None)
    if own_rows is not None and sweep.scale.levels is None and np.isfinite(own_rows).any():
        start, stop = sweep.grid.searchsorted([np.nanmin(own_rows), np.nanmax(own_rows)])
        span = slice(start, stop + 1) if stop - start > 1 else span
    band = values[1:, span] if len(values) > 1 else None
    return Curve(label, sweep.grid[span], values[0, span], band)


def predictions(
    result: Subject,
    table: Table,
    sweep: Sweep,
    interval: str | None,
    alpha: float,
    shown: Shown,
) -> tuple[Floats, list[str]]:
    """(sweeps, 1 or 3, steps): the fit and any band along each sweep in the table, and notes."""
    check_alpha(alpha)
    if interval == "confidence" and (
        result.uncertainty is None or result.record.schema.design.absorbed
    ):
        interval = None
    notes, weight = [f"{100 * (1 - alpha):g}% {interval} interval"] if interval else [], None
    if interval == "prediction" and result.record.model.weights is not None:
        weight = float(np.average(shown.weights / shown.counts, weights=shown.counts))
        notes[0] += f" for a row of weight {written(weight)}"

    def predicted(by: Subject) -> Floats:
        predictor = replace(by.predictor(interval, alpha, weight, "nan"), silent=True)
        schema, values = predictor.schema, np.full((predictor.width, len(table)), np.nan)
        require_row_wise(schema)
        defined = _defined(schema, table)
        values[:, defined] = predictor(table.take(defined))
        return values.reshape(predictor.width, -1, len(sweep.grid)).swapaxes(0, 1)

    values, enough = predicted(result), 2 if sweep.scale.levels is None else 1
    if np.isfinite(values[:, 0]).sum(axis=1).max() < enough and getattr(result, "aliased", None):
        # An input that others determine cannot stay still while they move.
        values = predicted(_without_aliased(result))
        notes.append(f"without the aliased {listing(result.aliased, 3)}")  # type: ignore[attr-defined]
    if interval and np.isnan(values[:, 1]).all():
        notes[0] = f"no {interval} interval: these errors do not determine it"
    if np.isnan(values[:, 0]).any():
        notes.append("blank where the fit is undefined")
    return values, notes


def _defined(schema: Schema, table: Table) -> Ints:
    """The rows where every term has a value: with z held still, log(x - z) has none for some x."""
    faulty = np.zeros(len(table), dtype=bool)
    for variable in schema.variables.values():
        if all(kind_of(table.columns[c]) == "number" for c in variable.expression.columns):
            faults = variable.on(table, schema.names).faulty
            faulty |= False if faults is None else faults
    return np.flatnonzero(~faulty)


def _without_aliased(result: Subject) -> Subject:
    """The fit as if its aliased columns were not in the model, so that it predicts anywhere."""
    record = result.record
    solution = replace(record.solution, span=replace(record.solution.span, probes=None))
    twin = copy.copy(result)
    vars(twin)["record"] = replace(record, solution=solution, facts=dict(record.facts))
    return twin
