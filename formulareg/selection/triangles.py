"""Rows reduced to a small triangle, from which any subset of the terms can be fitted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from formulareg.design.coding import code_terms
from formulareg.design.columns import Design
from formulareg.design.encode import FrameRows
from formulareg.design.training import with_indicators
from formulareg.formula.parse import Term
from formulareg.numerics import lapack
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.cholesky import invert_upper
from formulareg.numerics.factorisation import ROUNDING

# What the QR of many rows may add to a column, as a share of its norm. Sums of equal values
# round alike, so dummies gather more; and they are either dependent or far from it.
QR_ROUNDING, QR_ROUNDING_OF_DUMMIES = 1e-13, 1e-10


def coder(rows: FrameRows) -> Callable[[tuple[Term, ...]], Design]:
    """The design that any of these rows' terms would have by themselves."""
    variables, levels = rows.schema.variables, rows.schema.design.levels
    shapes = {name: each.width for name, each in variables.items()} | levels
    contrasts = {name: rows.frame.values[name].data.contrast for name in levels}  # type: ignore[union-attr]
    contrasts = {name: each for name, each in contrasts.items() if each is not None}
    return lambda terms: code_terms(with_indicators(terms, variables), shapes, contrasts, False)


def self_contained(rows: FrameRows) -> FrameRows:
    """The rows with each term coded as in the smallest candidate that holds it.

    patsy codes a factor more fully when a term that overlaps it leaves. Coded this way, the
    columns of any candidate's terms span what its own design would, with some to spare.
    """
    schema, design, code, subterms = rows.schema, rows.schema.design, coder(rows), []
    for term in sorted(design.terms, key=bool):
        coded = design
        if any(name in design.levels for name in term):
            coded = code(tuple(other for other in design.terms if set(other) <= set(term)))
        subterms += [subterm for subterm in coded.subterms if subterm.term == term]
    return rows.under(replace(schema, design=Design(design.terms, design.levels, tuple(subterms))))


def upper_factor(blocks: Iterable[Block], shift: Floats) -> Floats:
    """R, (p + 1, p + 1), of the QR of √w ([X y] - shift)."""
    upper = np.zeros((len(shift), len(shift)), order="F")
    for block in blocks:
        for subterm in block.pieces(max(2048, len(shift))):
            table = np.vstack([subterm.to_dense().T, subterm.less_offset().y]) - shift[:, None]
            if subterm.weights is not None:
                table *= np.sqrt(subterm.weights)
            upper = lapack.dtpqrt(0, min(8, len(shift)), upper, table.T, True, True)[0]
    return upper


@dataclass(frozen=True, eq=False)
class Triangle:
    upper: Floats  # (p + 1, p + 1), the response last.
    shift: Floats  # (p + 1,) Taken from the columns. All zero without an intercept.
    noise: Floats  # (p + 1,) The norm of the rounding in each column.
    spans: dict[Term, Ints]  # With the indicators of filled gaps, which terms may share.

    @classmethod
    def of(cls, rows: FrameRows) -> Triangle:
        layout, head = rows.layout, rows.head()
        shift = np.zeros(layout.width + 1)
        if layout.intercept:
            shift[[*layout.dense[1:], -1]] = np.median(head.table[1:], axis=1)
        upper = upper_factor(rows.blocks(), shift)
        shares = np.where(np.append(layout.indicator, False), QR_ROUNDING_OF_DUMMIES, QR_ROUNDING)
        shares[0] = QR_ROUNDING if layout.intercept else shares[0]
        raw, shifted = (np.linalg.norm(m, axis=0) for m in (upper + upper[:, :1] * shift, upper))
        own, variables = rows.schema.design.spans, rows.schema.variables
        spans = {t: np.hstack([own[e] for e in with_indicators((t,), variables)]) for t in own}
        return cls(upper, shift, ROUNDING * raw + shares * shifted, spans)

    @property
    def least_ssr(self) -> float:
        """Any smaller SSR is rounding, so all such fits are equally perfect."""
        return max(float(self.noise[-1] ** 2), np.finfo(float).tiny)

    def columns(self, terms: Sequence[Term]) -> Ints:
        return np.fromiter(dict.fromkeys(c for t in terms for c in self.spans[t].tolist()), np.intp)

    def fit(self, columns: Ints) -> tuple[Ints, Floats, float]:
        """The columns that are not aliased, their coefficients, and the SSR."""
        columns = np.append(columns, len(self.upper) - 1)
        while True:
            rank, noise = len(columns) - 1, self.noise[columns[:-1]]
            upper = np.triu(lapack.dgeqrf(self.upper[:, columns])[0][: rank + 1])
            aliased = np.abs(upper.diagonal()[:rank]) <= noise
            if not aliased.any():
                # As in a fit, a residual is weighed against the columns that cancel in it.
                inverse = invert_upper(upper[:rank, :rank])
                aliased = noise**2 @ inverse**2 >= 1
            if not aliased.any():
                return columns[:-1], inverse @ upper[:rank, rank], float(upper[rank, rank] ** 2)
            columns = np.delete(columns, aliased.argmax())
