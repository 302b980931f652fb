"""All that a fit learned about its columns: enough to encode any further rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from formulareg.design.columns import Design
from formulareg.design.forms import Form
from formulareg.design.frame import Frame, Roles
from formulareg.design.lags import LaggedSource, Timeline, operands
from formulareg.design.variables import Variable, computed_columns, factor_column
from formulareg.formula.gaps import either
from formulareg.formula.lumping import Lumping
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Layout
from formulareg.sources import Source, Table, open_source
from formulareg.sources.cells import MISSING
from formulareg.sources.convert import as_labels
from formulareg.sources.text import Header, Spelling


@dataclass(frozen=True, eq=False)
class Schema:
    responses: tuple[str, ...]
    offsets: tuple[str, ...]
    variables: dict[str, Variable]
    design: Design
    names: dict[str, Any]  # The caller's constants and functions.
    forms: dict[str, Form]  # What each column held.
    twins: tuple[str, ...] = ()  # The data's names that only their letter case told apart.
    timeline: Timeline | None = None
    fitting_only: tuple[str, ...] = ()  # Variables that only decide which rows a fit uses.

    @cached_property
    def layout(self) -> Layout:
        layout, outputs, offset = self.design.layout, len(self.responses), bool(self.offsets)
        return replace(layout, outputs=outputs, offset=offset) if outputs != 1 or offset else layout

    @cached_property
    def columns(self) -> list[str]:
        """The columns that the variables read."""
        read = (name for each in self.variables.values() for name in each.expression.columns)
        return list(dict.fromkeys(read))

    @cached_property
    def computed(self) -> set[str]:
        return computed_columns(self.variables) | computed_columns(operands(self.timeline))

    @cached_property
    def fills(self) -> bool:
        """Whether gaps in the inputs are filled."""
        return any(each.medians is not None for each in self.variables.values())

    @cached_property
    def lumps(self) -> bool:
        learned = (
            each for variable in self.variables.values() for each in variable.learned.values()
        )
        return any(isinstance(each, Lumping) for each in learned)

    @cached_property
    def for_prediction(self) -> Schema:
        return self.with_responses(())

    @cached_property
    def only_responses(self) -> Schema:
        return replace(
            self,
            variables={name: self.variables[name] for name in self.responses},
            design=Design((), {}, ()),
        )

    def observed(self, table: Table) -> Floats:
        """(t, n) The responses of further rows, NaN where one is missing or undefined."""
        columns = {
            name: self.forms[name].conformed(
                name, table.columns[name], table.index, name in self.computed
            )
            for name in self.only_responses.columns
        }
        found = np.empty((len(self.responses), len(table)))
        for row, name in zip(found, self.responses, strict=True):
            values = self.variables[name].on(Table(columns, table.index), self.names)
            row[:] = values.data[:]  # type: ignore[index]
            if (undefined := either(values.missing, values.faulty)) is not None:
                row[undefined] = np.nan
        return found

    def with_responses(self, responses: Iterable[str]) -> Schema:
        """For further rows, which need no instruments."""
        staying, design = tuple(responses), self.design
        leaving = {*self.responses, *self.fitting_only} - set(staying)
        if design.instruments is not None:
            design = design.without(instruments=None)
        variables = {name: each for name, each in self.variables.items() if name not in leaving}
        return replace(self, responses=staying, variables=variables, design=design)

    def source(self, data: Any) -> Source:
        """Further rows. In a file, the level "01" must stay text even if no other is there."""
        source = open_source(data).expecting(self.spellings, (*self.forms, *self.twins))
        if self.timeline is None or not self.timeline.lags:
            return source
        return LaggedSource(source, self.timeline, self.names, self.forms, self.computed)

    @cached_property
    def spellings(self) -> dict[str, Spelling]:
        """For each column of text. A level such as "NA" is no missing value to this model."""
        forms = {name: form for name, form in self.forms.items() if form.content == "text"}
        words: dict[str | None, list[str]] = {}
        groups = {each.variable: each.numbering for each in self.design.random}
        for name, levels in (self.design.numbering | groups).items() if forms else ():
            column = factor_column(self.variables[name].expression)
            while column in (lagged := operands(self.timeline)):
                column = factor_column(lagged[column].expression)
            words[column] = [word for word in MISSING if word in levels]
        return {n: Spelling((*f.kept, *words.get(n, ())), f.exact) for n, f in forms.items()}

    def input_named(self, name: Any) -> Any:
        """The column that a user's name means, or else the name as it is."""
        places = Header(self.columns).matches(name, self.twins) if isinstance(name, str) else []
        return self.columns[places[0]] if len(places) == 1 and name not in self.columns else name

    def fixed(self, at: Mapping[str, Any]) -> dict[str, Any]:
        """Values given for some inputs, with names and text as this model has them."""
        named = {self.input_named(name): value for name, value in at.items()}
        return {
            n: as_labels(value, self.spellings.get(n, Spelling())) for n, value in named.items()
        }

    def frame(self, table: Table, roles: Roles) -> Frame:
        """Evaluate the variables on further rows, learning nothing."""
        columns, index = table.columns, table.index
        conformed = {
            name: self.forms[name].conformed(name, columns[name], index, name in self.computed)
            for name in self.columns
        }
        table = Table(columns | conformed, index)
        values = {name: each.on(table, self.names) for name, each in self.variables.items()}
        return Frame(table, self.variables, values, roles)
