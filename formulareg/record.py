"""What a result is made of: plain data, and the training rows if it has them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from formulareg.design.columns import MANY_COLUMNS, Design, term_name
from formulareg.design.fitted import TrainingData
from formulareg.design.frame import RowCounts
from formulareg.design.schema import Schema
from formulareg.design.unseen import LevelCounts
from formulareg.errors import DataError
from formulareg.numerics.arrays import Ints
from formulareg.numerics.rows import Rows
from formulareg.recipe import Recipe
from formulareg.solvers.solution import Solution

Solved = TypeVar("Solved", bound=Solution, covariant=True)

# Stands for weights or clusters that were given as values, which a saved model does not hold.
UNSAVED_VALUES = "(values that were not saved)"


@dataclass(frozen=True, eq=False)
class Search:
    """How `select` chose a model's terms, so that the choice can be made again on other rows."""

    formula: str  # With every term that was on offer.
    names: dict[str, Any]  # The caller's constants and functions in that formula.
    direction: str
    by: str
    folds: Any
    groups: Any
    seed: int | None


@dataclass(frozen=True, eq=False)
class Record(Generic[Solved]):
    """One output's fit. `data` is None for a model that was loaded from a file."""

    model: Recipe[Any]
    schema: Schema
    output: int
    solution: Solved
    tally: RowCounts
    notes: tuple[str, ...]
    data: TrainingData | None
    facts: dict[str, Any] = field(default_factory=dict)  # What has been computed from the rows.
    search: Search | None = None

    @property
    def response(self) -> str:
        return self.schema.responses[self.output]

    @property
    def training(self) -> TrainingData:
        if self.data is None:
            raise DataError(
                "This needs the training rows, which a saved model does not hold. "
                "Fit again with result.model.fit(data)."
            )
        return self.data

    @property
    def rows(self) -> Rows:
        """The training rows, with this output alone."""
        return self.training.rows.output(self.output)

    def rows_under(self, design: Design) -> Rows:
        """The same with other columns."""
        rows = self.training.rows
        return rows.under(replace(rows.schema, design=design)).output(self.output)

    @property
    def names(self) -> pd.Index:
        return self.schema.design.names

    @cached_property
    def folded(self) -> dict[str, Ints]:
        """The columns of each term that is too long to list."""
        design = self.schema.design
        wide = {term: span for term, span in design.spans.items() if len(span) >= MANY_COLUMNS}
        return {term_name(term): span for term, span in wide.items() if design.factors_in(term)}

    @property
    def listed(self) -> Ints:
        """The other columns."""
        folded = np.concatenate([np.empty(0, int), *self.folded.values()])
        return np.delete(np.arange(self.schema.layout.width), folded)

    def level_counts(self, unseen: str = "average") -> LevelCounts:
        """The training rows of each level, if any row may have to be averaged. Counted once."""
        schema = self.schema
        if not (schema.design.levels and (unseen == "average" or schema.fills or schema.lumps)):
            return {}
        if "level_counts" not in self.facts:
            if self.data is None:
                raise DataError(
                    "unseen='average' needs the share of each level in the training rows, which "
                    "this older file lacks. Fit again with result.model.fit(data), and save that."
                )
            self.facts["level_counts"] = self.data.rows.level_counts()
        return self.facts["level_counts"]

    def with_note(self, note: str) -> Record[Solved]:
        return replace(self, notes=(*self.notes, note))
