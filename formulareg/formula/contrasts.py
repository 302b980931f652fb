"""R's contr.* functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import patsy


@dataclass(frozen=True, eq=False)
class Contrast:
    """One of patsy's contrasts, under R's rules. A term that codes every level gets dummies."""

    kind: type
    size: float | None = None  # The number of levels, which R's functions are told.
    base: float | None = None  # The reference level's position, from 1. Zero is the last.
    settings: dict[str, Any] = field(default_factory=dict)

    def __call__(self, n: Any = None, base: float | None = None, **settings: Any) -> Contrast:
        if isinstance(n, str):  # A level, as patsy takes it.
            n, settings = None, {"reference" if self.kind is patsy.Treatment else "omit": n}
        if base is not None and not (self.kind is patsy.Treatment and isinstance(base, Real)):
            raise ValueError("base= is a level's position, and belongs to contr.treatment")
        if base is not None and (base < 1 or base % 1):
            raise ValueError(f"base= counts the levels from 1, so it cannot be {base}")
        if np.ndim(n) and self.kind is patsy.Poly and not isinstance(n[0], str):
            raise ValueError("it takes the number of levels. For their spacing, write scores=")
        size = self.size if n is None else len(n) if np.ndim(n) else n
        return replace(self, size=size, base=base or self.base, settings=settings)

    def for_levels(self, levels: Sequence[Any]) -> Any:
        """patsy's contrast."""
        if self.size not in (None, len(levels)):
            raise ValueError(
                f"its contrast is for {self.size:g} levels, and the rows used have {len(levels)}"
            )
        if self.base is None:
            return self.kind(**self.settings)
        if self.base > len(levels):
            raise ValueError(f"base={self.base:g} is past the last of its {len(levels)} levels")
        return self.kind(levels[int(self.base) - 1])


CONTRASTS = {
    "contr_treatment": Contrast(patsy.Treatment),
    "contr_SAS": Contrast(patsy.Treatment, base=0),
    "contr_sum": Contrast(patsy.Sum),
    "contr_helmert": Contrast(patsy.Helmert),
    "contr_poly": Contrast(patsy.Poly),
}
