"""How a response depends on its linear predictor η, and what a prediction of it costs."""

from __future__ import annotations

from dataclasses import dataclass

from formulareg.numerics.arrays import Floats


@dataclass(frozen=True)
class Family:
    name: str = "gaussian"
    link: str = "identity"

    @property
    def is_linear(self) -> bool:
        """Whether the mean is η itself, so that the mean at an average row is the average mean."""
        return self.link == "identity"

    def mean(self, predictor: Floats) -> Floats:
        """The inverse of the link."""
        return predictor

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        """Of each row, at weight 1."""
        return (y - mean) ** 2


GAUSSIAN = Family()
