"""The settings of the penalised methods."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from formulareg.errors import DataError, check_choice, is_number

TUNED = (
    "cv",
    "1se",
)  # The least held-out error, or the largest penalty within its error.


@dataclass(frozen=True)
class _PenaltyOptions:
    penalty: float | str = "cv"
    standardize: bool = True

    def __post_init__(self) -> None:
        check_choice("standardize", self.standardize, (True, False))
        if is_number(self.penalty, 0):
            object.__setattr__(self, "penalty", float(self.penalty))
        elif not (isinstance(self.penalty, str) and self.penalty in TUNED):
            raise DataError(
                f"penalty must be 'cv', '1se' or a number of 0 or more, not {self.penalty!r}."
            )


@dataclass(frozen=True)
class RidgeOptions(_PenaltyOptions):
    """The penalty multiplies ‖b‖²/2."""

    l1_ratio: ClassVar[float] = 0.0


@dataclass(frozen=True)
class LassoOptions(_PenaltyOptions):
    """The penalty multiplies ‖b‖₁."""

    l1_ratio: ClassVar[float] = 1.0


@dataclass(frozen=True)
class ElasticNetOptions(_PenaltyOptions):
    """The penalty multiplies l1_ratio·‖b‖₁ + (1 - l1_ratio)·‖b‖²/2."""

    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_number(self.l1_ratio, 0, 1):
            raise DataError(f"l1_ratio must be a number from 0 to 1, not {self.l1_ratio!r}.")
        object.__setattr__(self, "l1_ratio", float(self.l1_ratio))


Options = RidgeOptions | LassoOptions | ElasticNetOptions
