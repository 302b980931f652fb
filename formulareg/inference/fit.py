"""What the tests and diagnostics of least squares work on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from formulareg.design.coding import code_terms
from formulareg.design.columns import Design
from formulareg.formula.parse import Term
from formulareg.numerics.rows import Rows
from formulareg.solvers import least_squares
from formulareg.solvers.least_squares import LeastSquaresSolution


@dataclass(frozen=True, eq=False)
class Fit:
    """A least-squares solution with its rows, which have one output."""

    design: Design
    rows: Rows
    solution: LeastSquaresSolution
    rows_under: Callable[[Design], Rows]  # The same rows with other columns.

    @classmethod
    def of(cls, design: Design, rows_under: Callable[[Design], Rows]) -> Fit:
        rows = rows_under(design).less_offset()
        return cls(design, rows, least_squares.solve(rows)[0], rows_under)

    def under(self, design: Design) -> Fit:
        return Fit.of(design, self.rows_under)

    @property
    def df_resid(self) -> int:
        return self.rows.nobs - self.solution.span.rank

    def recoded(self, terms: tuple[Term, ...], contrasts: Mapping[str, object] = {}) -> Design:
        """The design of a formula with these terms, of the same variables."""
        widths = {
            coding.variable: coding.width
            for subterm in self.design.subterms
            for coding in subterm.codings
        }
        shapes = widths | self.design.levels
        used = {name: shapes[name] for term in terms for name in term}
        return code_terms(terms, used, contrasts, every_level=False)
