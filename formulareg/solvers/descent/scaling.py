"""The working columns on which descent runs, and the way back to the data's units.

Dense columns are standardised, and also decorrelated if they are collinear. Groups stay sparse,
and are scaled through the size of their steps.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block, Layout
from formulareg.numerics.factorisation import ROUNDING, Factorisation, factorise
from formulareg.numerics.gram import ABSORB_FROM
from formulareg.numerics.moments import Moments
from formulareg.numerics.rows import Rows

MOST_CHECKED_COLUMNS = 500  # Up to here, factorising costs no more than a few epochs.
HELD_BLOCK_CELLS = 1_000_000  # A pass only streams memory, and BLAS shares out a long block.
COLLINEAR = 10  # The variance inflation from which scaling alone leaves descent slow.


def group_squares(block: Block, weights: Floats | None) -> Floats:
    """(p,) Σ weights·x² for the columns of the groups, and zero for the dense ones."""
    squares = np.zeros(block.layout.width)
    for columns, codes, values in zip(block.layout.groups, block.codes, block.values, strict=True):
        if values is not None:
            values = values**2 if weights is None else values**2 * weights
        sums = np.bincount(codes, weights if values is None else values, len(columns) + 1)
        squares[columns] = sums[:-1]
    return squares


@dataclass(frozen=True, eq=False)
class Scaling:
    """The working table is `change` applied to the table less `shift`."""

    layout: Layout
    shift: Floats  # (k + t,)
    change: Floats  # (k + t,) to scale each row of the table, or (k + t, k + t) to mix them.
    recode: tuple[Ints | None, ...]  # For each group, codes that leave out its aliased columns.
    squares: Floats  # (p,) The weighted mean square of each working column; zero if left out.
    weight: float  # Σw
    span: Span
    checked: bool  # Whether every dependence among the columns is known.

    def apply(self, block: Block) -> Block:
        centred = block.table - self.shift[:, None]
        if self.change.ndim == 1:
            centred *= self.change[:, None]
        else:
            centred = self.change @ centred
        pairs = zip(self.recode, block.codes, strict=True)
        codes = [codes if recode is None else recode[codes] for recode, codes in pairs]
        return Block(
            block.layout, centred, codes, block.values, block.weights, block.freq, block.offset
        )

    def restore(self, working: Floats, output: int) -> Floats:
        """(p,) Coefficients in the data's units."""
        dense, coef = self.layout.dense, working.copy()
        count = len(dense)
        if self.change.ndim == 1:
            coef[dense] *= self.change[:count]
        else:
            coef[dense] = coef[dense] @ self.change[:count, :count]
        if self.layout.intercept:
            coef[0] += self.shift[count + output] - self.shift[:count] @ coef[dense]
        return coef


class Working:
    """The rows in working columns. Rows in memory are converted once, and others in each pass."""

    def __init__(self, rows: Rows, row_major: bool, linear: bool = True) -> None:
        self.scaling = scaling = _learn_scaling(rows)
        self.source, self.nobs = rows, rows.nobs
        if not linear:  # Through a link, the intercept cannot take up a shift of the response.
            shift = scaling.shift * (np.arange(len(scaling.shift)) < len(rows.layout.dense))
            self.scaling = scaling = replace(scaling, shift=shift)
        step = max(HELD_BLOCK_CELLS // len(scaling.shift), rows.layout.block_rows)
        self.rows = rows.map(scaling.apply).cached("F" if row_major else "C", step)

    @cached_property
    def factorisation(self) -> Factorisation:
        return factorise(self.rows)


def _learn_scaling(rows: Rows) -> Scaling:
    layout, count = rows.layout, len(rows.layout.dense)
    largest = max((len(g) for g in layout.groups if layout.indicator[g[0]]), default=0)
    checked = layout.width - largest * (largest >= ABSORB_FROM) <= MOST_CHECKED_COLUMNS
    factorisation = factorise(rows) if checked else None
    known = factorisation is not None and not len(factorisation.basis.replaced)
    weight, shift, variance, squares = (
        _moments_in(factorisation) if factorisation and known else _moments(rows)
    )
    varies = variance[:count] > (ROUNDING * shift[:count]) ** 2
    if factorisation is not None:
        span = factorisation.span
        varies &= ~span.aliased[layout.dense]
    else:
        squares[layout.dense] = variance[:count] + shift[:count] ** 2
        span = Span.of(squares == 0, None, np.sqrt(squares), weight)
    change: Floats = np.ones(len(shift))
    change[:count] = varies / np.sqrt(np.where(varies, variance[:count], 1.0))
    if 1 < varies.sum() <= MOST_CHECKED_COLUMNS:
        if factorisation is None or layout.groups:
            factorisation = _factorise_dense(rows, varies)
        whitening = (factorisation.lift @ factorisation.root) * np.sqrt(weight)
        inflation = ((whitening * np.sqrt(variance[:count, None])) ** 2).sum(axis=1)
        if inflation[int(layout.intercept) :].max() > COLLINEAR:
            change = np.diag(change)
            change[:count] = 0
            change[factorisation.kept, :count] = whitening.T
            if layout.intercept:
                change[1:, 0] = 0  # The shift has centred the columns already.
            varies = np.isin(np.arange(count), factorisation.kept)
    squares[span.aliased] = 0
    squares[layout.dense] = varies
    recode = tuple(
        np.where(np.append(span.aliased[group], True), len(group), np.arange(len(group) + 1))
        if span.aliased[group].any()
        else None
        for group in layout.groups
    )
    return Scaling(layout, shift, change, recode, squares, weight, span, checked)


def _moments(rows: Rows) -> tuple[float, Floats, Floats, Floats]:
    """Σw; the table's shift and mean squares about it, (k + t,); the groups' mean squares, (p,)."""
    layout, moments = rows.layout, Moments.of(rows)
    held = np.append(layout.dense, layout.width + np.arange(layout.outputs))
    centred = (held > 0) & layout.intercept
    shift = moments.means[held] * centred
    variance = moments.variances[held] + (moments.means[held] - shift) ** 2
    return moments.weight, shift, variance, (moments.variances + moments.means**2)[: layout.width]


def _moments_in(factorisation: Factorisation) -> tuple[float, Floats, Floats, Floats]:
    """The same, read from the cross-products of columns that were only shifted."""
    basis, gram, layout = factorisation.basis, factorisation.gram, factorisation.basis.layout
    outputs = len(basis.free) + np.arange(layout.outputs)
    places = np.concatenate([basis.free.searchsorted(layout.dense), outputs])
    mean = gram.matrix[0, places] / gram.weight * layout.intercept
    mean[:1] = 0
    variance = np.maximum(gram.matrix[places, places] / gram.weight - mean**2, 0)
    return gram.weight, basis.shift + mean, variance, factorisation.norms**2 / gram.weight


def _factorise_dense(rows: Rows, used: np.ndarray) -> Factorisation:
    """The factor of the dense columns alone, with those not used set to zero."""
    whole, count = rows.layout, len(used)
    layout = Layout(count, np.arange(count), (), whole.indicator[whole.dense], whole.intercept, 0)

    def dense_part(block: Block) -> Block:
        table = block.dense if used.all() else block.dense * used[:, None]
        return Block(layout, table, weights=block.weights)

    return factorise(rows.map(dense_part, layout))
