"""A model bound to rows in memory, so that it can be fitted to any part of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from formulareg.design.encode import FrameRows
from formulareg.design.fitted import TrainingData
from formulareg.design.frame import Frame
from formulareg.design.training import Inputs, training_rows
from formulareg.design.undoing import required_transform, with_columns
from formulareg.errors import DataError, FormulaError, did_you_mean
from formulareg.fitting import Model
from formulareg.formula.parse import Term
from formulareg.methods import METHODS, method_of
from formulareg.numerics.arrays import Bools
from formulareg.record import Record
from formulareg.results.base import Result
from formulareg.results.least_squares import LeastSquaresResult
from formulareg.results.several import Several, singles
from formulareg.solvers.penalised.options import TUNED
from formulareg.sources import Source, Table

Terms = tuple[Term, ...]

GROUPS = "groups="  # The column that holds them.
TIMES = "time="


@dataclass(frozen=True, eq=False)
class Forward:
    """In place of groups: each row's time, for folds that are predicted from the past alone."""

    times: Any


def as_model(model: Any, keywords: dict[str, Any], own: tuple[str, ...] = ()) -> Model:
    """The recipe of a formula, a Model or a result, under these keywords of fit().

    `own` are other keywords that may have been meant.
    """
    recipe = model.model if isinstance(model, Result | Several) else model
    if not isinstance(recipe, Model | str):
        raise DataError(
            f"A model is a formula, a Model or a result, not a {type(model).__name__}. "
            "The model comes first, then the data."
        )
    try:
        if isinstance(recipe, str):
            return Model(recipe, **keywords)
        return recipe.replace(**keywords) if keywords else recipe
    except TypeError as error:
        advice = "".join(did_you_mean(name, own) for name in keywords if repr(name) in str(error))
        raise TypeError(f"{error}{advice}") from None


def records(result: Result | Several) -> list[Record]:
    return [each.record for each in singles(result)]


def needs_memory(reason: str) -> DataError:
    return DataError(
        f"This cannot work on data that are read in chunks, because {reason}. Load the columns, "
        "or a sample of the rows, as a table."
    )


@dataclass(frozen=True, eq=False)
class Candidate:
    model: Model
    inputs: Inputs
    search: Callable[[Candidate], Terms] | None = None  # Chooses among the terms before a fit.
    scale: str = "response"  # On which its errors are measured.

    @classmethod
    def read(cls, model: Model, source: Source) -> Candidate:
        inputs = model.inputs(source)
        if inputs.table is None:
            raise needs_memory("folds and shared rows are picked by their position in the table")
        if not (inputs.formula.terms or inputs.formula.absorbed):
            raise FormulaError(f"{model.formula!r} has no terms to fit. Add one, or the intercept.")
        return cls(model, inputs)

    @property
    def table(self) -> Table:
        assert self.inputs.table is not None
        return self.inputs.table

    @property
    def is_least_squares(self) -> bool:
        formula = self.inputs.formula
        plain = not (formula.absorbed or formula.endogenous or self.model.by)
        return plain and issubclass(method_of(self.model).result, LeastSquaresResult)

    @cached_property
    def rows(self) -> FrameRows:
        """The usable rows, under a schema that is learned from this table alone."""
        rows = training_rows(self.inputs, METHODS[self.model.method].every_level)
        assert isinstance(rows, FrameRows)
        return rows

    @cached_property
    def frame(self) -> Frame:
        """With the responses on the scale of the errors."""
        frame, schema = self.rows.frame, self.rows.schema
        if not self.undoes:
            return frame
        frame, variables = copy(frame), with_columns(schema, schema.responses).variables
        frame.values = frame.values | {
            name: variables[name].on(frame.table, schema.names) for name in schema.responses
        }
        return frame

    @property
    def undoes(self) -> bool:
        """Whether any response is mapped back before it is scored."""
        schema = self.rows.schema
        return self.scale == "original" and any(
            required_transform(schema, name) for name in schema.responses
        )

    def column(self, given: Any, role: str) -> Any:
        """A column's name or a vector, as values for every row of the table."""
        return TrainingData(self.rows, self.inputs.source).column(given, role)

    def changed(self, **inputs: Any) -> Candidate:
        return replace(self, inputs=replace(self.inputs, **inputs))

    def with_column(self, name: str, values: Any) -> Candidate:
        return self.changed(table=Table(self.table.columns | {name: values}, self.table.index))

    def with_terms(self, terms: Terms) -> Candidate:
        """Other terms on the same rows: every variable still has a say in which are usable."""
        formula = replace(self.inputs.formula, terms=terms)
        return replace(self.changed(formula=formula), search=None)

    def within(self, chosen: Bools) -> Candidate:
        return self if chosen.all() else self.changed(table=self.table.take(chosen.nonzero()[0]))

    def grouped(self, groups: Any) -> Candidate:
        """With these as the clusters that any search or tuning keeps whole, or the times."""
        tunes = any(value in TUNED for value in vars(self.model.options).values())
        if groups is None or not (self.search or tunes):
            return self
        roles = replace(self.inputs.roles, forward=isinstance(groups, Forward), serial=False)
        if roles.forward:
            roles = replace(roles, time=TIMES, step=None)
            return self.with_column(TIMES, groups.times).changed(roles=roles)
        roles = replace(roles, clusters=(GROUPS,))
        return self.with_column(GROUPS, groups).changed(roles=roles)

    def leaving_out(self, rows: Mapping[str, Bools]) -> Candidate:
        """Without the rows that lack these columns, which only other models need."""
        roles = self.inputs.roles
        roles = replace(roles, missing="drop") if roles.missing == "raise" else roles
        return self.changed(left_out=rows, roles=roles) if rows else self

    def chosen(self) -> Candidate:
        """With the terms that its search finds on its usable rows, if it has one."""
        if self.search is None:
            return self
        searched = self.changed(left_out={}).within(self.frame.usable)
        return self.with_terms(self.search(searched if self.inputs.left_out else self))

    def fit(self) -> Any:
        """With plain standard errors: robust ones take a pass, and change no criterion."""
        plain = self.model.replace(cov_type=None, cluster=None, lags=None)
        if self.model.family == "poisson" and self.model.cov_type and METHODS[plain.method].robust:
            plain = self.model  # Its errors decide whether the response may have fractions.
        return plain.fit_inputs(self.chosen().inputs).on_scale(self.scale)
