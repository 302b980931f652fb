"""How a result declares what it computes. Everything that lists figures reads these."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Self, TypeVar, overload

from formulareg.report.numbers import number

Value = TypeVar("Value", covariant=True)


class Figure(Generic[Value]):
    """A read-only attribute. One with a label is a scalar, and is in `glance()`."""

    def __init__(
        self,
        compute: Callable[[Any], Value],
        label: str = "",
        decimals: int = 0,
        row: int = 0,  # Its place in `table`, if it has one.
        saved: bool = False,  # Whether it needs the rows, and so is computed once and saved.
    ) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__
        self.label, self.decimals, self.row, self.saved = label, decimals, row, saved

    @overload
    def __get__(self, result: None, owner: type) -> Self: ...
    @overload
    def __get__(self, result: object, owner: type | None = None) -> Value: ...
    def __get__(self, result: Any, owner: type | None = None) -> Any:
        if result is None or not self.saved:
            return self if result is None else self.compute(result)
        facts = result.record.facts
        if self.name not in facts:
            facts[self.name] = self.compute(result)
        return facts[self.name]

    def shown(self, result: object, written: Callable[[float, int], str] = number) -> str:
        return written(float(getattr(result, self.name)), self.decimals)


def figure(
    label: str, decimals: int = 0, row: int = 0, saved: bool = False
) -> Callable[[Callable[[Any], Value]], Figure[Value]]:
    return partial(Figure, label=label, decimals=decimals, row=row, saved=saved)


def fact(compute: Callable[[Any], Value]) -> Figure[Value]:
    """Something other than a figure that needs the rows, such as a covariance."""
    return Figure(compute, saved=True)
