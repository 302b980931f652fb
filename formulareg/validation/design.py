"""The dense design that a peer fits: plain patsy's wherever it reads the formula as we do."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import patsy

from formulareg.design.encode import FrameRows
from formulareg.design.lags import operands
from formulareg.design.training import Inputs, training_rows
from formulareg.design.variables import Variable
from formulareg.errors import DataError
from formulareg.formula.expression import MAKES_LEVELS
from formulareg.formula.splines import BSpline
from formulareg.formula.transforms import Affine
from formulareg.methods import METHODS
from formulareg.numerics.arrays import Bools, Floats
from formulareg.record import Record
from formulareg.sources import Table
from formulareg.sources.columns import kind_of

MAX_CELLS = 200_000_000  # The peers hold several copies of the dense design.


@dataclass(frozen=True, eq=False)
class PeerDesign:
    """Rows are physically repeated as their frequencies say."""

    x: pd.DataFrame
    y: Floats  # Less any offset, unless there is a link.
    weights: Floats
    clusters: list[np.ndarray]
    indicator: np.ndarray  # Which columns are 0/1 codes of factors, or the intercept.
    ours: FrameRows  # The same rows, once each.
    repeats: np.ndarray  # For each row of x, its place in `ours`.


def peer_designs(record: Record, inputs: Inputs) -> tuple[dict[str, PeerDesign], str]:
    """A design for each response, and a sentence on who built it."""
    model = record.model
    if inputs.table is None:
        raise DataError(
            "statsmodels needs every row in memory, and these data are read in chunks. "
            "Fit and validate a sample of them as a table."
        )
    inputs = replace(inputs, left_out=_left_out_by_selection(record, inputs.table))
    every_level = METHODS[model.method].every_level
    rows = training_rows(inputs, every_level)
    assert isinstance(rows, FrameRows)
    if rows.nobs * rows.layout.width > MAX_CELLS:
        raise DataError(
            f"statsmodels would need a dense design of {rows.nobs:,} by {rows.layout.width:,}, "
            f"past the limit of {MAX_CELLS:,} cells. Fit and validate a sample of the rows."
        )
    block = (rows.less_offset() if model.distribution.is_linear else rows).take(slice(None))
    repeats = np.repeat(np.arange(len(block)), 1 if block.freq is None else block.freq.astype(int))
    built = "this method codes every level of a factor" if every_level else _by_patsy(inputs, rows)
    if isinstance(built, str):
        y, x = block.y[:, repeats], block.to_dense()[repeats]
        source = f"The peer was given formulareg's design matrix, because {built}."
    else:
        y, x = built
        source = "statsmodels built its own design matrix with plain patsy."
    weights = block.w
    weights = (weights if block.freq is None else weights / block.freq)[repeats]
    clusters = [pd.factorize(labels[repeats])[0] for labels in block.labels]
    frame, indicator = pd.DataFrame(x, columns=rows.schema.design.names), rows.layout.indicator
    return {
        name: PeerDesign(frame, response, weights, clusters, indicator, rows, repeats)
        for name, response in zip(rows.schema.responses, y, strict=True)
    }, source


def _left_out_by_selection(record: Record, table: Table) -> Mapping[str, Bools]:
    """The rows that a chosen model lacks because another candidate could not use them."""
    rows = record.data and record.data.rows
    same = isinstance(rows, FrameRows) and len(rows.frame.table) == len(table)
    return rows.frame.left_out if same else {}  # type: ignore[union-attr]


def _by_patsy(inputs: Inputs, rows: FrameRows) -> tuple[Floats, Floats] | str:
    """patsy's responses and design, or the reason why it cannot give them."""
    table, schema, frame = inputs.table, rows.schema, rows.frame
    assert table is not None
    if operands(schema.timeline):
        return "plain patsy has no lags"
    if schema.fills:
        return "plain patsy does not fill missing values"
    if any(mark in inputs.formula.text for mark in "^&|!"):
        return "plain patsy reads ^, &, | and ! as Python does, not as R does"
    if any(map(_is_rs_own, schema.variables.values())):
        return "round, scale without centring and knots on a boundary follow R here, and not patsy"
    data = _plain(table.to_frame().reset_index(drop=True), inputs)
    times = 1 if frame.freq is None else np.nan_to_num(frame.freq).astype(int)
    places = np.repeat(np.arange(len(data)), times)
    used = np.ones(len(places), bool) if rows.kept is None else np.isin(places, rows.kept)
    # A row may lack a weight or a cluster, which patsy knows nothing of.
    weighed = np.ones(len(data), bool) if frame.weights is None else frame.weights > 0
    weighed &= data[list(frame.roles.columns)].notna().all(axis=1).to_numpy()
    for lacking in frame.left_out.values():
        weighed &= ~lacking
    env = patsy.EvalEnvironment([dict(inputs.names), {"np": np, "numpy": np, "pd": pd}])
    try:
        repeated = data.iloc[places].reset_index(drop=True)
        y, x = patsy.dmatrices(inputs.formula.text, repeated, env, return_type="dataframe")
    except Exception:  # A formula is Python code, and may raise anything.
        return "plain patsy cannot read this formula on these data"
    counted = weighed[places[x.index]]
    if not np.array_equal(x.index[counted], used.nonzero()[0]):
        return "patsy treats these missing values differently, keeping or losing other rows"
    if list(x.columns) != list(schema.design.names) or y.shape[1] != len(schema.responses):
        return "patsy makes other columns here, as it does of dates and of levels without rows"
    return y.to_numpy()[counted].T, x.to_numpy()[counted]


def _is_rs_own(variable: Variable) -> bool:
    """Whether patsy would read the variable without complaint, but otherwise."""
    for learned in variable.learned.values():
        if (
            isinstance(learned, Affine)
            and not learned.shift.any()
            and "scale(" in variable.expression.name
        ):
            return True
        if isinstance(learned, BSpline) and len(knots := np.unique(learned.knots)) > 3:
            first, second = np.diff(knots)[[0, -1]], np.diff(knots)[[1, -2]]
            if np.isclose(second / first, 7).any():  # A knot was moved an eighth off a bound.
                return True
    return bool(re.search(r"(?<![\w.])round\(.*,", variable.expression.name))


def _plain(data: pd.DataFrame, inputs: Inputs) -> pd.DataFrame:
    """Numbers in float64, since patsy lets integers overflow, unless they name levels."""
    makers = tuple(f"{name}(" for name in MAKES_LEVELS)
    expressions = inputs.formula.expressions.values()
    labels = {
        column for each in expressions if each.name.startswith(makers) for column in each.columns
    }
    for name in inputs.formula.columns:
        kind = kind_of(data[name])
        if kind == "number" and not (name in labels and data[name].dtype.kind in "iu"):
            data[name] = data[name].to_numpy(dtype=float, na_value=np.nan)
        elif kind == "text":
            data[name] = data[name].to_numpy(dtype=object, na_value=None)
    return data
