"""A model bound to rows in memory, so that it can be fitted to any part of them."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from formulareg.design.encode import FrameRows
from formulareg.design.training import ELSEWHERE, Inputs, training_rows
from formulareg.errors import DataError, FormulaError, FormularegWarning, did_you_mean, warn
from formulareg.fitting import Model
from formulareg.formula.parse import Term
from formulareg.methods import METHODS
from formulareg.numerics.arrays import Bools
from formulareg.results.base import Result
from formulareg.results.least_squares import LeastSquaresResult
from formulareg.results.several import MultiResult, singles
from formulareg.sources import Source, Table

_NUMBER = re.compile(r"\b\d[\d,.]*(e[-+]?\d+)?")


def as_model(model: Any) -> Model:
    """The recipe of a formula, a Model or a result."""
    if isinstance(model, str):
        return Model(model)
    recipe = model.model if isinstance(model, Result | MultiResult) else model
    if not isinstance(recipe, Model):
        raise DataError(
            f"A model is a formula, a Model or a result, not a {type(model).__name__}. "
            "The model comes first, then the data."
        )
    return recipe


def with_keywords(model: Any, keywords: dict[str, Any], own: tuple[str, ...]) -> Model:
    """The recipe under these keywords of fit(). `own` are those that may have been meant."""
    try:
        if isinstance(model, str):
            return Model(model, **keywords)
        return as_model(model).replace(**keywords) if keywords else as_model(model)
    except TypeError as error:
        advice = "".join(did_you_mean(name, own) for name in keywords if repr(name) in str(error))
        raise TypeError(f"{error}{advice}") from None


def needs_memory(reason: str) -> DataError:
    return DataError(
        f"This cannot work on data that are read in chunks, because {reason}. Load the columns, "
        "or a sample of the rows, as a table."
    )


def mask_of(rows: FrameRows) -> Bools:
    """Which of their table's rows these are."""
    mask = np.full(len(rows.frame.table), rows.kept is None)
    if rows.kept is not None:
        mask[rows.kept] = True
    return mask


@dataclass(frozen=True, eq=False)
class Candidate:
    model: Model
    inputs: Inputs

    @classmethod
    def read(cls, model: Model, source: Source) -> Candidate:
        inputs = model.inputs(source)
        if inputs.table is None:
            raise needs_memory("folds and shared rows are picked by their position in the table")
        if not inputs.formula.terms:
            raise FormulaError(f"{model.formula!r} has no terms to fit. Add one, or the intercept.")
        return cls(model, inputs)

    @property
    def table(self) -> Table:
        assert self.inputs.table is not None
        return self.inputs.table

    @property
    def is_least_squares(self) -> bool:
        return METHODS[self.model.method].result is LeastSquaresResult

    @cached_property
    def rows(self) -> FrameRows:
        """The usable rows, under a schema that is learned from this table alone."""
        rows = training_rows(self.inputs, METHODS[self.model.method].every_level)
        assert isinstance(rows, FrameRows)
        return rows

    @property
    def usable(self) -> Bools:
        return mask_of(self.rows)

    def missing_beyond(self, smaller: Candidate) -> Bools:
        """The rows that are missing only in variables that the smaller model lacks."""
        ours, theirs = np.zeros((2, len(self.table)), dtype=bool)
        for name, values in self.rows.frame.values.items():
            if values.missing is not None:
                mask = theirs if name in smaller.inputs.formula.expressions else ours
                mask |= values.missing
        return ours & ~theirs

    def on(self, table: Table) -> Candidate:
        return Candidate(self.model, replace(self.inputs, table=table))

    def within(self, chosen: Bools) -> Candidate:
        return self if chosen.all() else self.on(self.table.take(chosen.nonzero()[0]))

    def with_terms(self, terms: tuple[Term, ...]) -> Candidate:
        """Other terms on the same rows: every variable still has a say in which are usable."""
        formula = replace(self.inputs.formula, terms=terms)
        return Candidate(self.model, replace(self.inputs, formula=formula))

    def fit_without(self, incomplete: Bools) -> list[Result]:
        """Each output's fit, as if these rows had a missing value."""
        if not incomplete.any():
            return singles(self.model.fit_inputs(self.inputs))
        marked = self.model.fit_inputs(self.inputs.leaving_out(incomplete))
        return [_unmarked(result) for result in singles(marked)]


def _unmarked(result: Result) -> Result:
    """The result with a schema that does not ask new rows for the marker."""
    record = result._record
    variables = {name: each for name, each in record.schema.variables.items() if name != ELSEWHERE}
    schema = replace(record.schema, variables=variables)
    data = replace(record.training, rows=record.training.rows.under(schema))
    return type(result)(replace(record, schema=schema, data=data))


class WarningOnce(warnings.catch_warnings):
    """Holds back warnings, then gives the first of each set that differ only in their numbers.

    It is a class so that no frame of contextlib stands between a warning and the user's line.
    """

    def __init__(self) -> None:
        super().__init__(record=True, action="always", category=FormularegWarning)

    def __enter__(self) -> None:
        self.caught: Any = super().__enter__()

    def __exit__(self, failure: Any, *details: Any) -> None:
        super().__exit__(failure, *details)
        kinds: dict[str, warnings.WarningMessage] = {}
        for each in () if failure else self.caught:
            kinds.setdefault(_NUMBER.sub("", str(each.message)), each)
        for each in kinds.values():
            if each.category is FormularegWarning:
                warn(str(each.message))
            else:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
