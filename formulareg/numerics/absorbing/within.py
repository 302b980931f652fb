"""The rows less their fit by the absorbed factors, on which least squares gives the slopes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from formulareg.errors import DataError
from formulareg.numerics.absorbing.crossing import Crossing, Entries, sizes_of
from formulareg.numerics.absorbing.equations import Equations
from formulareg.numerics.absorbing.numbering import Cells, numbered, renumbered
from formulareg.numerics.arrays import (
    EPSILON,
    Floats,
    Ints,
    refuse_overflow,
    self_products,
)
from formulareg.numerics.blocks import Block, Layout
from formulareg.numerics.cholesky import ordered_cholesky
from formulareg.numerics.factorisation import (
    ROUNDING,
    SMALL_JOB_CELLS,
    SMALLEST_VALUE,
    Factorisation,
    factorise,
)
from formulareg.numerics.gram import MAX_DIRECT_COLUMNS, Basis, Gram
from formulareg.numerics.rows import Rows

SOLVED_TO = 1e-11  # Of a column's spread, as the error in its fit by the factors.
# A column that the factors and the earlier columns leave less of, as a share of its squared
# spread, has lost digits to that error. It is fitted again, to REFINED_TO of what is left.
WEAK, REFINED_TO = 1e-4, 1e-13
MOST_ROUNDS = 5  # Each resolves thirteen digits.
MAX_EFFECTS = 400_000_000  # Levels times columns. They and their sums take 6.4 GB.


@dataclass(frozen=True, eq=False)
class Within:
    """For s columns, those of X and then the outputs: column = shift + D @ effects + the rest."""

    cells: Cells
    shift: Floats  # (s,)
    effects: Sequence[Floats]  # (levels, s) for each factor.
    spreads: Floats  # (s,) Each column's sum of squares about its mean.
    norms: Floats  # (s,) Of what cancels in each column, so that its rounding can be told.

    def __call__(self, rows: Rows) -> Rows:
        """What is left of these rows. Their cells stay, as `renumbered` gives them."""
        layout = _all_dense(rows.layout)
        change = partial(_within, layout, self.shift, self.effects)
        return renumbered(rows, self.cells).map(change, layout)

    def effects_in(self, mixture: Floats) -> list[Floats]:
        """Those of a mixture, (s,), of the columns. The first factor's take in the shift."""
        effects = [each @ mixture for each in self.effects]
        effects[0] += self.shift @ mixture
        return effects

    def only(self, columns: Ints) -> Within:
        effects = [each.take(columns, axis=1) for each in self.effects]
        return Within(
            self.cells,
            self.shift[columns],
            effects,
            *(a[columns] for a in (self.spreads, self.norms)),
        )


@dataclass(frozen=True, eq=False)
class Absorption:
    """A `Within`, and what finding it has shown on the way."""

    within: Within
    equations: Equations
    explained: Floats  # (s,) Each shifted column's sum of squares that the factors fit.
    gram: Gram | None  # Of what is left, if the difference of two has kept enough digits.

    def factorise(self, rows: Rows, made_of: Floats | float = 0.0) -> Factorisation:
        """Of what is left of the rows that were absorbed."""
        left = self.within(rows)
        start = Basis(left.layout, np.zeros(len(self.explained))), self.gram, None
        return factorise(left, False, start, made_of + self.within.norms[: left.layout.width])


def central_values(rows: Rows) -> Floats:
    """(s,) A middling value of each column, so that a constant one becomes exactly zero."""
    layout, head = rows.layout, rows.head()
    shift = np.zeros(layout.width + layout.outputs)
    held = [*layout.dense, *range(layout.width, len(shift))]
    shift[held] = np.sort(head.table)[:, len(head) // 2]
    return shift


def absorb(rows: Rows, shift: Floats | None = None) -> Absorption:
    """Fit each column by the absorbed factors. One pass, unless a column is nearly lost."""
    shift = central_values(rows) if shift is None else shift
    rows, cells = numbered(rows)
    _check_size(rows.layout, sum(sizes_of(rows)))
    sums = _Sums.of(rows, shift, ())
    equations = Equations(Crossing.joined(sums.entries.parts))
    squares, total = sums.products.diagonal(), sums.by_level[equations.smallest].sum(axis=1)
    refuse_overflow(squares)
    if (tiny := squares < SMALLEST_VALUE**2).any() and sums.by_level[0][tiny].any():
        raise DataError("Squares of the data underflow. Rescale columns below 1e-140.")
    weight = float(equations.crossing.totals[0].sum())
    spreads = np.maximum(squares - total**2 / weight, 0)
    norms = np.sqrt(spreads + weight * (shift + total / weight) ** 2)
    effects = equations.solve([each.T for each in sums.by_level], SOLVED_TO**2 * squares)
    found = Within(cells, shift, effects, spreads, norms)
    explained = np.sum([a @ b for a, b in zip(sums.by_level, effects, strict=True)], axis=0)
    left = sums.products - (explained + explained.T) / 2
    scale = np.where(squares > 0, squares, np.inf) ** -0.5
    inverse = ordered_cholesky(left * scale * scale[:, None])[1]
    growth = np.einsum("ij,ij->j", inverse, inverse)[squares > 0]
    if not ((growth > 0) & (growth < 1 / WEAK)).all():
        return Absorption(_refined(found, rows, equations), equations, explained.diagonal(), None)
    # A second pass would give every digit, and so a small job takes it.
    trusted = sums.size * len(shift) > SMALL_JOB_CELLS
    gram = Gram(sums.size, weight, 1.0, left) if trusted else None
    return Absorption(found, equations, explained.diagonal(), gram)


def _refined(found: Within, rows: Rows, equations: Equations) -> Within:
    """Fit what is left of each column, until that is settled or is no more than rounding."""
    crossing, effects = equations.crossing, found.effects
    for _ in range(MOST_ROUNDS):
        sums = _Sums.of(rows, found.shift, effects)
        squares = sums.products.diagonal()
        sizes = found.norms**2 + sum(
            t @ e**2 for t, e in zip(crossing.totals, effects, strict=True)
        )
        errors = REFINED_TO**2 * squares + (EPSILON / 1e3) ** 2 * sizes
        steps = equations.solve([each.T for each in sums.by_level], errors)
        effects = [effect + step for effect, step in zip(effects, steps, strict=True)]
        gains = sum(np.einsum("ij,ji->i", a, b) for a, b in zip(sums.by_level, steps, strict=True))
        if (gains <= squares / 2 + ROUNDING**2 * sizes).all():
            break
    # A dependence among the columns holds only as closely as they were solved.
    norms = np.sqrt(sizes + (100 * REFINED_TO / ROUNDING) ** 2 * np.abs(squares - gains))
    return replace(found, effects=effects, norms=norms)


def _check_size(layout: Layout, levels: int) -> None:
    if layout.width > MAX_DIRECT_COLUMNS or levels * (layout.width + layout.outputs) > MAX_EFFECTS:
        raise DataError(
            f"There are {layout.width:,} columns beside {levels:,} absorbed levels. The limits are "
            f"{MAX_DIRECT_COLUMNS:,} columns, and {MAX_EFFECTS:,} for columns times levels. Move "
            "large factors behind the bar, or use fewer terms."
        )


def _all_dense(layout: Layout) -> Layout:
    dense, indicator = np.arange(layout.width), np.zeros(layout.width, dtype=bool)
    return replace(
        layout, dense=dense, groups=(), indicator=indicator, intercept=False, absorbed=()
    )


def _within(layout: Layout, shift: Floats, effects: Sequence[Floats], block: Block) -> Block:
    return replace(block, layout=layout, table=_left(shift, effects, block), codes=(), values=())


def _left(shift: Floats, effects: Sequence[Floats], block: Block) -> Floats:
    """(s, m) What the shift and the effects leave of each column."""
    table = np.concatenate([block.to_dense().T, block.y]) if block.codes else block.table
    table = table - shift[:, None]
    # The head of rows on a cluster has no cells, and serves only for its sizes.
    for effect, codes in zip(effects, block.cells, strict=False):
        table -= effect.take(codes, axis=0).T
    return table


class _Sums:
    """What a pass finds of the columns."""

    def __init__(self, count: int, sizes: tuple[int, ...], merging: bool) -> None:
        self.size, self.products = 0, np.zeros((count, count))
        self.by_level = [np.zeros((count, size)) for size in sizes]
        self.entries = Entries(sizes, merging)  # Only before there are effects.

    @classmethod
    def of(cls, rows: Rows, shift: Floats, effects: Sequence[Floats]) -> _Sums:
        empty = partial(cls, len(shift), sizes_of(rows), not rows.in_memory)

        def fold(blocks: Iterator[Block]) -> _Sums:
            sums = empty()
            with np.errstate(over="ignore", invalid="ignore"):  # The caller reports an overflow.
                for block in blocks:
                    sums.add(block, _left(shift, effects, block))
                    if not effects:
                        sums.entries.add(block)
            return sums

        return rows.reduce(fold, cls.merge)

    def add(self, block: Block, table: Floats) -> None:
        weighted = table if block.weights is None else table * block.weights
        self.size += len(block)
        self.products += self_products(table) if weighted is table else weighted @ table.T
        for totals, codes in zip(self.by_level, block.cells, strict=False):
            for total, column in zip(totals, weighted, strict=True):
                np.add.at(total, codes, column)

    def merge(self, other: _Sums) -> _Sums:
        self.size += other.size
        self.products += other.products
        for ours, theirs in zip(self.by_level, other.by_level, strict=True):
            ours += theirs
        self.entries.merge(other.entries)
        return self
