"""lump(): a factor whose rare levels are one."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from formulareg.formula.categories import Categories
from formulareg.numerics.arrays import Floats

OTHER = "(other)"


@dataclass(frozen=True, eq=False)
class Lumping:
    """The levels that stay, in order. Every other value has the level `other`, which is last."""

    kept: tuple[Any, ...]
    other: Any

    def apply(self, values: Categories) -> Categories:
        distinct = list(dict.fromkeys([*self.kept, self.other]))
        numbering = {level: number for number, level in enumerate(distinct)}
        numbers = [numbering.get(value, numbering[self.other]) for value in values.distinct]
        codes = np.array([*numbers, -1])[values.codes]
        lumped = {"in_order": True, "levels": None, "ranks": None, "other": self.other}
        return replace(values, codes=codes, distinct=distinct, **lumped)


def counted(values: Categories, freq: Floats | None) -> Counter[Any]:
    """The rows of each value that occurs."""
    weights = None if freq is None else np.nan_to_num(freq)
    counts = np.bincount(values.codes.astype(np.intp) + 1, weights, len(values.distinct) + 1)[1:]
    return Counter({values.distinct[at]: counts[at] for at in counts.nonzero()[0]})


def lump(counts: dict[Any, float], min: Any = 10, other: Any = OTHER) -> Lumping:
    """Levels with fewer than `min` training rows, and unseen ones, become the level `other`."""
    if isinstance(min, bool) or not (isinstance(min, Real) and min % 1 == 0 and float(min) >= 1):
        raise ValueError(f"min must be a whole number of rows, at least 1, not {min!r}")
    if not isinstance(other, str):
        raise ValueError(f"other must be text, the name of the lumped level, not {other!r}")
    return Lumping(tuple(level for level, count in counts.items() if count >= min), other)
