"""The settings of gradient descent."""

from __future__ import annotations

from dataclasses import dataclass

from formulareg.errors import DataError, check_choice, check_whole, is_number

DEFAULT_TOL = 1e-5  # In standard errors: below the last digit that a summary prints.


@dataclass(frozen=True)
class DescentOptions:
    """How to descend.

    `batch_size` is the rows in a step; None takes them all. A numeric `learning_rate` applies to
    the mean gradient on standardised columns, so units do not matter. `epochs` is the most
    that are run. Descent stops once the gradient puts the coefficients within about `tol`
    standard errors of the optimum; None runs every epoch.
    """

    loss: str = "squared"
    batch_size: int | None = None
    learning_rate: float | str = "auto"
    epochs: int = 5000
    tol: float | None = DEFAULT_TOL
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("loss", self.loss, ("squared", "absolute", "huber"))
        self._check_whole("epochs", 1)
        self._check_whole("seed", 0)
        if self.batch_size is not None:
            self._check_whole("batch_size", 1)
        if not (isinstance(self.learning_rate, str) and self.learning_rate == "auto"):
            self._check_positive("learning_rate", "'auto'")
        if self.tol is not None:
            self._check_positive("tol", "None")

    def _check_whole(self, name: str, least: int) -> None:
        check_whole(name, getattr(self, name), least)
        object.__setattr__(self, name, int(getattr(self, name)))

    def _check_positive(self, name: str, otherwise: str) -> None:
        value = getattr(self, name)
        if not (is_number(value, 0) and value > 0):
            raise DataError(f"{name} must be a positive number or {otherwise}, not {value!r}.")
        object.__setattr__(self, name, float(value))
