"""All that a fit learned about its columns: enough to encode any further rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.columns import Design
from formulareg.design.frame import Frame, Roles
from formulareg.design.variables import Variable
from formulareg.errors import DataError
from formulareg.numerics.blocks import Layout
from formulareg.sources import Source, Table, open_source
from formulareg.sources.columns import Kind, kind_of
from formulareg.sources.frames import MemorySource

_EMPTY_DTYPES = {
    "time": "datetime64[us]",
    "text": "string",
    "category": "string",
    "bool": "boolean",
}


@dataclass(frozen=True, eq=False)
class Schema:
    responses: tuple[str, ...]
    offsets: tuple[str, ...]
    variables: dict[str, Variable]
    design: Design
    names: dict[str, Any]  # The caller's constants and functions.
    kinds: dict[str, Kind]  # What each column held.

    @cached_property
    def layout(self) -> Layout:
        layout, outputs = self.design.layout, len(self.responses)
        return layout if layout.outputs == outputs else replace(layout, outputs=outputs)

    @cached_property
    def columns(self) -> list[str]:
        """The columns that the variables read."""
        read = (name for each in self.variables.values() for name in each.expression.columns)
        return list(dict.fromkeys(read))

    @cached_property
    def for_prediction(self) -> Schema:
        return self.with_responses(())

    def with_responses(self, responses: Iterable[str]) -> Schema:
        staying = tuple(responses)
        leaving = set(self.responses) - set(staying)
        variables = {name: each for name, each in self.variables.items() if name not in leaving}
        return replace(self, responses=staying, variables=variables)

    def source(self, data: Any) -> Source:
        """Further rows. In a file, the level "01" must stay text even if no other is there."""
        source = open_source(data)
        if isinstance(source, MemorySource):
            return source
        return source.as_text([n for n in self.columns if self.kinds[n] == "text"])

    def frame(self, table: Table, roles: Roles) -> Frame:
        """Evaluate the variables on further rows, learning nothing."""
        for name in self.columns:
            if (found := kind_of(table.columns[name])) != self.kinds[name]:
                column = _conformed(name, table, found, self.kinds[name])
                table = Table({**table.columns, name: column}, table.index)
        values = {name: each.on(table, self.names) for name, each in self.variables.items()}
        return Frame(table, self.variables, values, roles)


def _conformed(name: str, table: Table, found: Kind, expected: Kind) -> Any:
    """A column of another kind than in the fit, as that kind where the meaning is clear."""
    column = table.columns[name]
    if np.all(pd.isna(column)):
        return pd.Series(index=table.index, dtype=_EMPTY_DTYPES.get(expected, "float64"))
    if expected == "time" and found == "text":
        try:
            return pd.to_datetime(pd.Series(column, table.index), format="ISO8601")
        except ValueError:
            pass
    if (expected == "time") != (found == "time") and not {found, expected} & {"empty", "category"}:
        held = {"time": "dates or durations", "number": "numbers", "bool": "truth values"}
        raise DataError(
            f"The column {name!r} held {held.get(expected, expected)} in the fit and holds "
            f"{held.get(found, found)} here. Convert it, for instance with pandas.to_datetime."
        )
    return column
