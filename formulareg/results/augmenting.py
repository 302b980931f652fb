"""A caller's table with each row's prediction and residual added."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.design.lags import LaggedSource, needs_memory
from formulareg.design.prediction import Predictor
from formulareg.design.schema import Schema
from formulareg.errors import DataError, listing
from formulareg.numerics.arrays import Floats
from formulareg.sources import Source, Table
from formulareg.sources.extending import extended, is_chunked

Observed = Callable[[Table], Floats]  # (t, n) The responses, NaN where there is none.


@dataclass(frozen=True, eq=False)
class _NewColumns:
    predictor: Predictor
    observed: Observed | None
    columns: list[str]  # Those to read.
    names: list[str]

    def __call__(self, data: object) -> dict[str, Floats]:
        source = self.predictor.source(data)
        table = source.whole(self.columns)
        tables = source.tables(self.columns) if table is None else [table]
        parts = [np.empty((len(self.names), 0)), *map(self._values, filter(len, tables))]
        return dict(zip(self.names, np.hstack(parts), strict=True))

    def _values(self, table: Table) -> Floats:
        fit = self.predictor(table)
        return fit if self.observed is None else np.vstack([fit, self.observed(table) - fit])


def augment(
    data: Any, predictor: Predictor, responses: Schema, observed: Observed, keys: Sequence[Any]
) -> Any:
    """`keys` tell a row's predictions apart, if it has several."""
    source = predictor.source(data)
    if isinstance(source, LaggedSource) and is_chunked(data):
        raise needs_memory()
    columns, known = predictor.columns_in(source), _has(source, responses)
    kinds = ["fit", "resid"] if known else ["fit"]
    names = [f"{kind}_{key}" for kind in kinds for key in keys] or kinds
    if clashes := [name for name in names if name in source.names]:
        raise DataError(
            f"The data already have the column {listing(clashes)}, which augment() would add. "
            "Rename or drop it first."
        )
    for variable in responses.variables.values() if known else ():
        variable.require_row_wise(responses.names, "for the residuals of other rows")
    columns = list(dict.fromkeys([*columns, *(responses.columns if known else ())]))
    added = _NewColumns(predictor, observed if known else None, columns, names)
    return extended(data, added, getattr(source, "source", source))


def _has(source: Source, responses: Schema) -> bool:
    try:
        source.require(responses.columns)
    except DataError:
        return False
    return True
