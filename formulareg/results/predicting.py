"""Predictions and their errors on new data, as the tables that users get."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.encode import FrameRows
from formulareg.design.frame import Roles, Tally
from formulareg.design.prediction import Predictor, require_row_wise
from formulareg.design.teaching import skipping_none
from formulareg.errors import DataError, warn
from formulareg.inference.risk import Risk
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.results.record import Record
from formulareg.sources import Table


def predict(predictor: Predictor, new: Any, labels: pd.Index | None) -> Any:
    """A DataFrame with these column labels, or a Series if there are none."""
    source = predictor.schema.source(new)
    columns = predictor.columns_in(source)
    if (table := source.whole(columns)) is not None:
        return _labelled(predictor, labels, table)
    if np.ndim(predictor.weights):
        raise DataError("With data that are read in chunks, weights= must be a column's name.")
    return source.map_rows(columns, partial(_labelled, predictor, labels))


def _labelled(predictor: Predictor, labels: pd.Index | None, table: Table) -> Any:
    values = predictor(table)
    if labels is None:
        return pd.Series(values[0], index=table.index, copy=False)
    return pd.DataFrame(values.T, index=table.index, columns=labels, copy=False)


def evaluate(
    record: Record, predict: Callable[[Block], Floats], block_rows: int | None, test: Any
) -> pd.Series:
    source, schema, output = record.schema.source(test), record.schema, record.output
    require_row_wise(schema)
    named = (record.model.weights, record.model.freq_weights)
    weights, freq = (n if isinstance(n, str) and n in source.names else None for n in named)
    roles = Roles(weights, freq)
    columns = list(dict.fromkeys([*schema.columns, *roles.columns]))
    source.require(columns)
    add_risks = skipping_none(add)

    def fold(tables: Iterator[Table]) -> tuple[Risk | None, Tally, int]:
        risk, tally, undetermined = None, Tally(), 0
        for table in filter(len, tables):
            rows = FrameRows(schema, schema.frame(table, roles))
            tally += rows.tally
            for caution in rows.frame.cautions:
                warn(caution)
            for block in rows.blocks(block_rows):
                residuals = block.y[output] - predict(block)
                known = ~np.isnan(residuals)
                undetermined += round((~known * (1 if block.freq is None else block.freq)).sum())
                risk = add_risks(
                    risk, _risk_of(block.take(known.nonzero()[0]), output, residuals[known])
                )
        return risk, tally, undetermined

    def merge(a: Any, b: Any) -> Any:
        return add_risks(a[0], b[0]), a[1] + b[1], a[2] + b[2]

    risk, tally, undetermined = source.reduce(columns, fold, merge)
    tally.require_rows()
    if risk is None:
        raise DataError(
            "The fit determines no prediction for these rows. Remove its aliased terms."
        )
    if undetermined:
        warn(
            f"The fit determines no prediction for {undetermined:,} of the rows; they are left out."
        )
    nobs = tally.nobs - undetermined
    return pd.Series({"nobs": nobs, "mse": risk.mse, "mae": risk.mae, "rsquared": risk.rsquared})


def _risk_of(block: Block, output: int, residuals: Floats) -> Risk | None:
    y = block.y[output] if block.offset is None else block.y[output] + block.offset
    return Risk.of(y, residuals, block.weights) if len(block) else None
