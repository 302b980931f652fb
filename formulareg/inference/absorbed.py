"""What errors and diagnostics need to know of a fit's absorbed factors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

from formulareg.errors import DataError
from formulareg.numerics.absorbing.crossing import Crossing
from formulareg.numerics.absorbing.equations import Equations
from formulareg.numerics.absorbing.numbering import renumbered
from formulareg.numerics.absorbing.within import Within
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.gram import MAX_DIRECT_COLUMNS
from formulareg.numerics.rows import Rows
from formulareg.solvers.least_squares import LeastSquaresSolution


class NoLeverages(DataError):
    """There are too many absorbed levels to find every row's leverage."""


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The rows as they are encoded, and the solution that predicts them."""

    rows: Rows
    solution: LeastSquaresSolution

    @property
    def within(self) -> Within:
        assert self.solution.within is not None
        return self.solution.within

    def numbered(self, rows: Rows) -> Rows:
        return renumbered(rows, self.within.cells)

    @cached_property
    def crossing(self) -> Crossing:
        return Crossing.of(self.numbered(self.rows))

    def variances(self, every_row: bool) -> Callable[[Block], Floats]:
        """Gives d'(D'WD)⁻d for working rows: all of them, or else a few."""
        equations = Equations(self.crossing)
        if every_row and equations.size > MAX_DIRECT_COLUMNS:
            raise NoLeverages(
                f"This needs each row's leverage, which takes at most {MAX_DIRECT_COLUMNS:,} "
                f"absorbed levels besides those of the largest factor, and there are "
                f"{equations.size:,}. For robust errors, use cov_type='HC1' or cluster=."
            )
        if every_row and equations.others:
            _ = equations.inverse  # Once, and not again on each worker.
        return partial(_variances, equations)


def _variances(equations: Equations, block: Block) -> Floats:
    return equations.variances(block.cells)
