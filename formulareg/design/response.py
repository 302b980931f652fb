"""How a family reads its response: numbers in its range, two levels, or successes and failures."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.design.learning import Learner
from formulareg.design.levels import Seen, level_numbers
from formulareg.design.survey import survey
from formulareg.design.variables import Values, Variable, learn
from formulareg.errors import DataError, listing
from formulareg.formula.categories import Categories
from formulareg.formula.expression import Expression
from formulareg.formula.gaps import either
from formulareg.numerics.arrays import Bools
from formulareg.numerics.families import Binomial, Family
from formulareg.sources.table import Table


@dataclass(frozen=True, eq=False, kw_only=True)
class Response(Variable):
    """Its values are one number for each row, however they were given."""

    family: Family
    levels: tuple[Any, ...] = ()  # Failure and success, if it is a factor.

    def on(self, table: Table, names: Mapping[str, Any]) -> Values:
        return self.read(super().on(table, names))

    def read(self, values: Values) -> Values:
        data = values.data
        if isinstance(data, Categories):
            numbering = {level: number for number, level in enumerate(self.levels)}
            y = level_numbers(data, numbering)[data.codes].astype(float)
            strange = (y < 0) & (data.codes >= 0)
            y[y < 0] = np.nan
            fault = f"Its levels are {listing(self.levels)}. Correct or remove those rows."
            return _with_fault(replace(values, data=y), strange, fault)
        y = data[:]
        if self.width == 2:
            trials = y[:, 0] + y[:, 1]
            wrong = np.minimum(y[:, 0], y[:, 1]) < 0
            trials[wrong] = 1  # Such a row must not pass for one without trials.
            shares = y[:, 0] / np.where((trials > 0) & (trials < np.inf), trials, 1)
            fault = "Write cbind(successes, failures), neither of which is negative."
            return _with_fault(replace(values, data=shares, trials=trials), wrong, fault)
        low, high = self.family.bounds
        wrong = y <= 0 if self.family.name == "gamma" else (y < low) | (y > high)
        return _with_fault(values, wrong, self._rule)

    @property
    def _rule(self) -> str:
        name, family = self.expression.name, self.family.name
        if isinstance(self.family, Binomial):
            return (
                f"With family={family!r} it must lie between 0 and 1. For other codes, name the "
                f"success, as in I({name} == 2). For counts, write cbind(successes, failures)."
            )
        if family == "gamma":
            return "With family='gamma' it must be positive. With zeros, use family='tweedie'."
        return f"With family={family!r} it cannot be negative. Correct or remove those rows."


def _with_fault(values: Values, wrong: Bools, fault: str) -> Values:
    if not wrong.any():
        return values
    fault += "" if values.faulty is None else " It must also be finite."
    return replace(values, faulty=either(values.faulty, wrong), fault=fault)


def learn_response(
    expression: Expression, table: Table, names: Mapping[str, Any], learner: Learner, family: Family
) -> tuple[Variable, Values]:
    def learned(numeric: bool) -> tuple[Variable, Values]:
        return learn(expression, table, names, learner, numeric, learner.partial_view)

    name, binomial = expression.name, isinstance(family, Binomial)
    try:
        variable, values = learned(numeric=not binomial)
    except DataError as error:
        if not binomial and (levels := _two_words(partial(learned, numeric=False))):
            raise DataError(
                f"{name} is a yes/no response, with the levels {listing(levels)}. For logistic "
                "regression, pass family='binomial'. For a linear fit, write "
                f"I({name} == {levels[1]!r})."
            ) from error
        raise
    if variable.width > 1 + binomial:
        pair = ", or cbind(successes, failures)" * binomial
        raise expression.origin.error(f"{name} must be one column{pair}. Join several with +.")
    if family.name == "gaussian":
        return variable, values
    levels = ()
    if isinstance(values.data, Categories):
        seen = Seen.of(values.data, None)
        if learner.stream is not None:
            seen = survey(learner.stream, table, {name: variable}, names)[name]
        levels = _failure_and_success(name, seen)
    response = Response(**vars(replace(variable, spot_check=None)), family=family, levels=levels)
    return response, response.read(values)


def _two_words(as_factor: Callable[[], tuple[Variable, Values]]) -> tuple[Any, ...]:
    with suppress(DataError):
        if isinstance(data := as_factor()[1].data, Categories):
            levels = Seen.of(data, None).levels("")
            return levels if len(levels) == 2 else ()
    return ()


def _failure_and_success(name: str, seen: Seen) -> tuple[Any, ...]:
    levels = seen.levels(name)
    if len(levels) < 2 and len(seen.order or ()) == 2:
        levels = replace(seen, values=dict.fromkeys(seen.order or ())).levels(name)
    if len(levels) == 1:
        raise DataError(
            f"{name} is {levels[0]!r} in every row, which is complete separation. A binomial "
            "response needs both outcomes."
        )
    if len(levels) > 2:
        raise DataError(
            f"A binomial response has two levels, and {name} has {len(levels):,}: "
            f"{listing(levels)}. Name the success, as in I({name} == {levels[-1]!r})."
        )
    return levels
