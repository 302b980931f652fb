"""How many effects the absorbed factors determine, and which sums of effects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulareg.numerics.absorbing.crossing import Crossing
from formulareg.numerics.absorbing.equations import DENSE_LEVELS, Equations
from formulareg.numerics.arrays import Floats

SOLVED_TO = 1e-11  # Of random effects of size one, in the fit to them.
UNDETERMINED = 1e-6  # What is left of those effects, above which it is no error of that fit.


@dataclass(frozen=True, eq=False)
class Rank:
    """Of D. It does not depend on the weights."""

    value: int
    exact: bool  # If not, the value is too high.
    # Effects whose sum is zero in every row. A sum that is not marks levels that are not connected.
    null: tuple[Floats, ...]

    @classmethod
    def of(cls, equations: Equations) -> Rank:
        crossing, largest, others = equations.crossing, equations.largest, equations.others
        present = int(np.count_nonzero(crossing.totals[largest]))
        value, exact = present + equations.size - int(equations.references.sum()), True
        generator, null = np.random.default_rng(0), [np.zeros(size) for size in crossing.sizes]
        if len(others) > 1:
            if crossing.weights is not None:
                equations = Equations(Crossing(crossing.sizes, crossing.codes))
            null = beyond_pairs(equations, generator)
            if max(np.abs(each).max() for each in null) > UNDETERMINED:
                exact = equations.size <= DENSE_LEVELS
                value = present + equations.inverse[1] if exact else _bound(crossing)
        for factor, (outer, inner) in zip(others, equations.components, strict=True):
            shifts = generator.normal(size=inner.max() + 1)
            shifts -= shifts[outer[crossing.codes[largest][:1]]].sum()
            null[largest] += shifts[outer]
            null[factor] -= shifts[inner]
        connected = max(np.abs(each).max() for each in null) <= UNDETERMINED
        return cls(value, exact, () if connected else tuple(null))


def beyond_pairs(equations: Equations, generator: np.random.Generator) -> list[Floats]:
    """Random effects less the fit to their sums: zero, unless there are further dependences."""
    drawn = generator.normal(size=(equations.size, 1))
    left = equations.null_part(drawn, np.array([SOLVED_TO**2 * len(equations.crossing)]))
    return from_references(equations, [each[:, 0] for each in left], equations.largest)


def _bound(crossing: Crossing) -> int:
    """A singleton adds one. A factor adds its levels, less the sets that it forms with another."""
    rest = crossing.without(crossing.lone)
    order = sorted(range(len(rest.sizes)), key=lambda f: -rest.sizes[f])
    total = len(crossing) - len(rest) + int(np.count_nonzero(rest.totals[order[0]]))
    for at, factor in enumerate(order[1:], 1):
        sets = max(rest.components(earlier, factor)[1].max() + 1 for earlier in order[:at])
        total += rest.sizes[factor] - int(sets)
    return total


def from_references(equations: Equations, effects: Sequence[Floats], holder: int) -> list[Floats]:
    """The same sums, with the constant of each connected set in the factor `holder`.

    In the other factors the first level of each set is zero, as a dummy's reference level is.
    """
    effects, largest, totals = list(effects), equations.largest, equations.crossing.totals
    pairs = zip(equations.others, equations.components, strict=True)
    for factor, (outer, inner) in sorted(pairs, key=lambda pair: pair[0] == holder):
        giver, taker = (largest, factor) if factor == holder else (factor, largest)
        sets = {largest: outer, factor: inner}
        backwards, shifts = totals[giver].nonzero()[0][::-1], np.zeros(inner.max() + 1)
        shifts[sets[giver][backwards]] = effects[giver][backwards]
        effects[giver] = effects[giver] - shifts[sets[giver]]
        effects[taker] = effects[taker] + shifts[sets[taker]]
    return [each * (total > 0) for each, total in zip(effects, totals, strict=True)]
