"""The loss by epoch, and the error by setting."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import DataError, did_you_mean, listing
from formulareg.numerics.arrays import Bools
from formulareg.plots import canvas
from formulareg.plots.canvas import Scale
from formulareg.plots.losses import Losses, draw
from formulareg.plotting.subject import Subject, heading, method

_LOSSES = {"squared": "squared error", "absolute": "absolute error", "huber": "Huber loss"}
_PARTS = {"train": "training", "test": "test", "cv": "cross-validated"}
_SCALES = {"deviance": Scale("mean deviance"), "mse": Scale("mean squared error")}


def history(result: Subject, losses: pd.Series, loss: str, ax: Any) -> Any:
    (ax,) = canvas.panels(ax)
    label = method(result).partition(", ")[2] or "batch"
    canvas.title(ax, f"Gradient descent: {result.record.model.formula}")
    scale = Scale(f"mean {_LOSSES.get(loss, loss)} of {result.record.response}")
    draw(
        ax, losses.index.to_numpy(float), [Losses(label, losses.to_numpy())], Scale("epoch"), scale
    )
    return ax


def path(
    result: Subject, table: pd.DataFrame, label: str, others: list[tuple[str, float]], ax: Any
) -> Any:
    """The held-out error by setting, beside that of any other models."""
    setting, baselines = table.index.name, [each for each in others if np.isfinite(each[1])]
    (mean, se), loss = table.to_numpy().T, table.columns[0].removesuffix("_cv")
    errors = Losses(f"{label} ± 1 SE", mean, se, baselines)
    chosen, (ax,) = getattr(result, setting), canvas.panels(ax)
    canvas.title(ax, heading(result))
    mark = f"{setting} = {chosen:.3g}", chosen
    draw(ax, table.index.to_numpy(float), [errors], Scale(setting), _SCALES[loss], mark)
    return ax


def sizes(table: pd.DataFrame, label: str, ax: Any) -> Any:
    """A search's score by the number of terms. The table's columns are those two."""
    (sizes, scores), (ax,) = table.sort_values("n_terms").to_numpy(float).T, canvas.panels(ax)
    canvas.title(ax, "The best model found of each size")
    best = sizes[scores.argmin()]
    mark = f"chosen: {best:g}", best
    draw(ax, sizes, [Losses(label, scores)], Scale("terms"), Scale(label), mark)
    return ax


def plot_errors(
    table: pd.DataFrame,
    baseline: Hashable | Mapping[str, float] = None,
    xlabel: str | None = None,
    ax: Any = None,
) -> Any:
    """The errors in a table from `compare` against its index, such as K, a degree or a penalty.

    A baseline is a level line. It is the label of a row, or a dict such as {"linear": 2.9} of
    names and errors. In an index of numbers, rows that are named by text are baselines too.
    Models with a family are shown by their deviance. Returns the axes.
    """
    present = list(getattr(table, "columns", ()))
    loss = "deviance" if any(f"deviance_{part}" in present for part in _PARTS) else "mse"
    labels = {f"{loss}_{part}": label for part, label in _PARTS.items()}
    columns = [name for name in labels if name in present]
    if not columns or table.empty:
        raise DataError(f"Pass a table from compare(), with rows and one of {listing(labels)}.")
    if table.index.nlevels > 1:
        raise DataError(f"Plot one output at a time, as in table.loc[{table.index[0][0]!r}].")
    numeric = np.array([isinstance(label, Real) for label in table.index])
    x, level = Scale(xlabel or str(table.index.name or "")), ~numeric & numeric.any()
    if baseline is not None and not isinstance(baseline, Mapping):
        level |= _is_row(table, baseline)
    if numeric.any():
        rows = table[numeric].set_axis(table.index[numeric].astype(float)).sort_index()
        settings = rows.index.to_numpy()
    else:
        rows = table[~level]
        x, settings = Scale(x.name, list(rows.index)), np.arange(len(rows), dtype=float)
    baselines = table[level].rename(lambda n: f"{x.name} {n}".strip() if isinstance(n, Real) else n)
    measures = []
    for column in columns:
        label, last = labels[column], column == columns[-1]
        lines = [(f"{name}, {label}", error) for name, error in baselines[column].items()]
        lines = lines if last or column != f"{loss}_train" else []
        lines += list(baseline.items()) if last and isinstance(baseline, Mapping) else []
        errors = rows[f"{column}_se"].to_numpy(float) if f"{column}_se" in rows else None
        label += " ± 1 SE" * (errors is not None)
        measures.append(Losses(label, rows[column].to_numpy(float), errors, lines))
    (ax,) = canvas.panels(ax)
    draw(ax, settings, measures, x, _SCALES[loss])
    return ax


def _is_row(table: pd.DataFrame, label: Hashable) -> Bools:
    if not isinstance(label, Hashable) or label not in table.index.tolist():
        raise DataError(
            f"The table has no row {label!r}.{did_you_mean(label, table.index)} "
            "For an error from elsewhere, pass baseline={'linear': error}."
        )
    return np.array([each == label for each in table.index])
