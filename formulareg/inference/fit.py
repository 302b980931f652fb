"""What the tests and diagnostics of least squares work on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from formulareg.design.coding import recoded
from formulareg.design.columns import Design
from formulareg.formula.parse import Term
from formulareg.inference.absorbed import Absorbed
from formulareg.numerics.absorbing.effects import FixedEffects
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.solvers import instruments
from formulareg.solvers.least_squares import LeastSquaresSolution


@dataclass(frozen=True, eq=False)
class Fit:
    """A least-squares solution with its rows, which have one output.

    They are working rows: any absorbed factors are taken out, and instruments have done their part.
    """

    design: Design
    rows: Rows
    solution: LeastSquaresSolution
    rows_under: Callable[[Design], Rows]  # The same rows with other columns, as they are encoded.
    absorbed: Absorbed | None = None

    @classmethod
    def of(cls, design: Design, rows_under: Callable[[Design], Rows]) -> Fit:
        rows = rows_under(design).less_offset()
        return cls.solved(design, rows, instruments.solve(rows)[0], rows_under)

    @classmethod
    def solved(
        cls,
        design: Design,
        rows: Rows,
        solution: LeastSquaresSolution,
        rows_under: Callable[[Design], Rows],
    ) -> Fit:
        """From rows as they are encoded, less any offset."""
        if (effects := solution.effects) is None:
            return cls(design, solution.working(rows), solution, rows_under)
        plain = replace(solution, effects=FixedEffects(effects.rank, effects.exact), within=None)
        return cls(design, solution.working(rows), plain, rows_under, Absorbed(rows, solution))

    def with_leverages(self, every_row: bool = True) -> LeastSquaresSolution:
        """The solution, able to tell the leverage of rows, which the absorbed factors share in."""
        if self.absorbed is None:
            return self.solution
        return replace(self.solution, level_variances=self.absorbed.variances(every_row))

    def relabelled(self, change: Callable[[Block], Block]) -> Fit:
        """With other clusters."""
        absorbed = self.absorbed and replace(self.absorbed, rows=self.absorbed.rows.map(change))
        rows_under = lambda design: self.rows_under(design).map(change)  # noqa: E731
        return replace(self, rows=self.rows.map(change), rows_under=rows_under, absorbed=absorbed)

    def under(self, design: Design) -> Fit:
        return Fit.of(design, self.rows_under)

    @property
    def df_resid(self) -> int:
        return self.rows.nobs - self.solution.rank

    def recoded(self, terms: tuple[Term, ...], contrasts: Mapping[str, object] = {}) -> Design:
        """The design of a formula with these terms, of the same variables."""
        return recoded(self.design, terms, contrasts)
