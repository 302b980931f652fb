"""The rows of a first stage, whose response is one endogenous column of a design."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulareg.design.columns import Design
from formulareg.design.encode import DesignRows, FrameRows
from formulareg.design.frame import Frame
from formulareg.design.prediction import Predictor
from formulareg.design.schema import Schema
from formulareg.design.variables import Values, Variable
from formulareg.formula.expression import Expression
from formulareg.formula.spelling import written
from formulareg.numerics.arrays import Floats
from formulareg.sources.table import Table


@dataclass(frozen=True, eq=False, kw_only=True)
class TermColumn(Variable):
    """One column of a term, such as a dummy or a product, as a variable."""

    schema: Schema  # Of that term alone.
    place: int

    def on(self, table: Table, names: Mapping[str, Any]) -> Values:
        def column(rows: Any, _: object) -> Floats:
            return rows.to_dense().T[self.place]

        schema = replace(self.schema, names=dict(names))
        (values,) = Predictor(schema, column, 1, "nan", silent=True)(table)
        return Values(values, np.isnan(values) if np.isnan(values).any() else None)


def first_stage_rows(rows: DesignRows, design: Design, column: int) -> DesignRows:
    """The same rows with this design, and the original's column as their response."""
    schema, name = rows.schema, rows.schema.design.names[column]
    variables = dict(schema.variables)
    if name not in variables:
        term, span = next((t, span) for t, span in schema.design.spans.items() if column in span)
        alone = schema.design.only([term]).without(absorbed=(), instruments=None)
        own = {each: variables[each] for each in term}
        inner = Schema((), (), own, alone, {}, schema.forms)
        code = " + ".join(map(written, inner.columns))
        expression, place = Expression(name, tuple(inner.columns), code=code), column - int(span[0])
        variables[name] = TermColumn(expression, {}, False, 1, schema=inner, place=place)
    needed = {name, *(each for term in design.terms + design.absorbed for each in term)}
    others = tuple(each for each in variables if each not in needed)
    schema = replace(
        schema,
        responses=(name,),
        offsets=(),
        variables=variables,
        design=design,
        fitting_only=others,
    )
    if isinstance(rows, FrameRows) and name not in (frame := rows.frame).values:
        values = frame.values | {name: variables[name].on(frame.table, schema.names)}
        return FrameRows(schema, Frame(frame.table, variables, values, frame.roles, frame.left_out))
    return rows.under(schema)
