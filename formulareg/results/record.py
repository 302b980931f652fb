"""What a result is made of, and the figures that it computes once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from formulareg.design.fitted import TrainingData
from formulareg.design.frame import Tally
from formulareg.design.schema import Schema
from formulareg.errors import DataError

if TYPE_CHECKING:
    from formulareg.fitting import Model

Value = TypeVar("Value")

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
class Record:
    """One output's fit. `data` is None for a model that was loaded from a file."""

    model: Model
    schema: Schema
    output: int
    solution: Any
    tally: Tally
    notes: tuple[str, ...]
    data: TrainingData | None
    facts: dict[str, Any] = field(default_factory=dict)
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

    def with_note(self, note: str) -> Record:
        return replace(self, notes=(*self.notes, note))


class fact(Generic[Value]):
    """A figure that needs the training rows: computed on first use, and saved with the model."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.name, self.__doc__ = (
            compute,
            compute.__name__.lstrip("_"),
            compute.__doc__,
        )

    @overload
    def __get__(self, result: None, owner: type) -> fact[Value]: ...
    @overload
    def __get__(self, result: object, owner: type) -> Value: ...
    def __get__(self, result: Any, owner: type) -> Any:
        if result is None:
            return self
        facts = result._record.facts
        if self.name not in facts:
            facts[self.name] = self.compute(result)
        return facts[self.name]
