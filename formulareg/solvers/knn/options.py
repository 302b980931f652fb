"""The settings of k nearest neighbours."""

from __future__ import annotations

import math
from dataclasses import dataclass

from formulareg.errors import DataError, check_choice, did_you_mean, is_number, listing

POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf}


@dataclass(frozen=True)
class KnnOptions:
    k: int | str = 5  # "cv" chooses it by held-out error.
    standardize: bool = True
    metric: str | float = "euclidean"  # A name, or a Minkowski power.
    weighting: str = "uniform"

    def __post_init__(self) -> None:
        k, metric = self.k, self.metric
        if is_number(k, 1) and float(k).is_integer():
            object.__setattr__(self, "k", int(k))
        elif not (isinstance(k, str) and k == "cv"):
            raise DataError(f"k must be a positive whole number or 'cv', not {k!r}.")
        if is_number(metric, 1, math.inf):
            object.__setattr__(self, "metric", "chebyshev" if metric == math.inf else float(metric))
        elif not (isinstance(metric, str) and metric in POWERS):
            raise DataError(
                f"metric must be one of {listing(POWERS)} or a Minkowski power of at least 1, "
                f"not {metric!r}." + did_you_mean(metric, POWERS)
            )
        check_choice("standardize", self.standardize, (True, False))
        check_choice("weighting", self.weighting, ("uniform", "distance"))

    @property
    def power(self) -> float:
        """p in the distance (Σ|a - b|^p)^(1/p)."""
        return POWERS[self.metric] if isinstance(self.metric, str) else self.metric
