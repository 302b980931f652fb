"""Factorise X'WX as accurately as a QR of X would, and decide the rank.

Cross-products lose a column's digits where the earlier columns nearly explain it. Such a weak
column is replaced by its residual on them, computed from the rows in extended precision, and
the cross-products are taken again. A well-conditioned design therefore needs one pass, and a
column is aliased only once its residual is known to be no more than rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from formulareg.errors import DataError
from formulareg.numerics.aliasing import Dependences, Span
from formulareg.numerics.arrays import (
    EPSILON,
    Bools,
    Floats,
    Ints,
    Matrix,
    column_products,
    refuse_overflow,
    scale_rows,
    sparse,
)
from formulareg.numerics.blocks import Block
from formulareg.numerics.cholesky import SMALLEST_PIVOT, UNRELIABLE_GROWTH, ordered_cholesky
from formulareg.numerics.gram import Basis, Gram, cross_products
from formulareg.numerics.rows import Rows

# A residual this small, relative to the columns that cancel in it, is the rounding of the data.
# It allows for numbers that were saved with 15 significant digits.
ROUNDING = 32 * EPSILON
# Up to this many cells a further pass takes about a millisecond, so we go for every digit.
SMALL_JOB_CELLS = 200_000
# The most by which cross-products may magnify rounding before a column counts as weak.
GROWTH_IF_SMALL, GROWTH_IF_LARGE = 1e3, 1e5
# A pass over this many weak dummies would be slow, and their counts settle the matter anyway.
MANY_DUMMIES = 32
DUMMY_GROWTH = 1e7
MOST_PASSES = 50  # Each pass resolves five digits of every weak column; real designs need four.
NEGLIGIBLE_TERM = 2.0**-26  # Below this share of the largest, a term rounds no more than that does.
SPARSE_LIFT_FROM = 100
SMALLEST_VALUE = 1e-140


@dataclass(frozen=True, eq=False)
class Factorisation:
    """(X'WX)⁻ = lift @ root @ root.T @ lift.T + levels @ diag(1 / level_weights) @ levels.T.

    X @ lift has r well-conditioned columns, orthogonal to the L absorbed dummies X @ levels.
    Rows of `lift` and `levels` that belong to aliased columns are zero.
    """

    basis: Basis
    gram: Gram
    kept: Ints  # (r,) Which free columns stand behind those of `lift`.
    lift: Matrix  # (p, r)
    root: Floats  # (r, r) Upper triangular.
    levels: Matrix | None  # (p, L)
    span: Span
    norms: Floats  # (p,) The weighted norm of each column of X.
    output_products: Floats  # (t, r) y'W X lift
    cancellation: float  # The most by which the terms of a replaced column exceed it, or 1.
    small: bool

    @property
    def growth_limit(self) -> float:
        return GROWTH_IF_SMALL if self.small else GROWTH_IF_LARGE

    def solve(self, gradient: Floats) -> Floats:
        """gradient @ (X'WX)⁻ for a gradient (s, p)."""
        step = gradient @ self.lift @ self.root @ self.root.T @ self.lift.T
        if self.levels is not None:
            step += (gradient @ self.levels / self.gram.level_weights) @ self.levels.T
        return step


def factorise(
    rows: Rows,
    absorb: bool = True,
    start: tuple[Basis, Gram | None, Floats | None] | None = None,
    made_of: Floats | float = 0.0,
    products: Callable[[Basis, Iterable[Block]], Gram] = cross_products,
) -> Factorisation:
    """Read the rows, once if they are well conditioned, and factorise their design.

    An iteration may `start` from the last basis, and from cross-products that it took in it.
    If that basis has replaced columns, it must also give the norms of the columns of X.
    Columns that were computed from larger ones have their rounding. `made_of` has those norms.
    `products` may keep further sums of the same pass in its Gram.
    """
    basis, gram, norms = start or (Basis.for_rows(rows, absorb), None, None)
    for _ in range(MOST_PASSES):
        gram = gram or rows.reduce(partial(products, basis), add)
        _check_range(rows, gram)
        norms = np.maximum(column_norms(basis, gram), made_of) if norms is None else norms
        check = RankCheck(basis, gram, norms)
        if not len(check.weak):
            return check.factorisation()
        basis, gram = check.better_basis(), None
    raise DataError("The columns are too nearly dependent to separate. Remove some terms.")


def _check_range(rows: Rows, gram: Gram) -> None:
    squares = gram.matrix.diagonal()
    refuse_overflow(squares)
    if squares.min(initial=1.0) < SMALLEST_VALUE**2:
        largest = np.abs(rows.head().table).max(axis=1)
        if ((largest > 0) & (largest < SMALLEST_VALUE)).any():
            raise DataError("Squares of the data underflow. Rescale columns below 1e-140.")


def column_norms(basis: Basis, gram: Gram) -> Floats:
    layout, free = basis.layout, basis.free
    squares, sums = np.empty(layout.width), np.zeros(layout.width)
    squares[free], sums[free] = gram.matrix.diagonal()[: len(free)], gram.matrix[0, : len(free)]
    shift = basis.shift[: len(layout.dense)]
    squares[layout.dense] += shift * (2 * sums[layout.dense] + shift * gram.weight)
    if basis.absorbed is not None:
        squares[layout.groups[basis.absorbed]] = gram.level_weights
    return np.sqrt(np.abs(squares))


class RankCheck:
    """The Cholesky factor of one pass, and its verdict on each free column."""

    def __init__(self, basis: Basis, gram: Gram, norms: Floats) -> None:
        layout, count = basis.layout, len(basis.free)
        self.basis, self.gram, self.norms = basis, gram, norms
        held = len(layout.dense) + len(layout.groups) + layout.outputs
        self.small = gram.size * held <= SMALL_JOB_CELLS
        self.lift, self.matrix, self.levels_present = _working_columns(basis), gram.matrix, 0
        self.squares = gram.matrix.diagonal()[:count].copy()
        self.levels: Matrix | None = None
        self.empty_levels = basis.free[:0]
        if basis.absorbed is not None:
            self._absorb(layout.groups[basis.absorbed])
        # A column that keeps no more than its rounding must not serve as a pivot.
        rounding = ROUNDING**2 * self._sizes(self.lift)
        self.vanished = self.squares <= rounding
        self.scale = 1 / np.sqrt(np.where(self.vanished, np.inf, self.squares))
        scaled = self.matrix[:count, :count] * self.scale * self.scale[:, None]
        floors = np.maximum(rounding * self.scale**2, SMALLEST_PIVOT)
        self.upper, inverse = ordered_cholesky(scaled, floors)
        self.kept = self.upper.diagonal().nonzero()[0]
        if len(self.kept) < count:
            inverse = inverse[np.ix_(self.kept, self.kept)]
        self.root = inverse * self.scale[self.kept, None]
        self.growth = np.full(count, np.inf)
        self.growth[self.kept] = np.einsum("ij,ij->j", inverse, inverse)
        limit = GROWTH_IF_SMALL if self.small else GROWTH_IF_LARGE
        self.weak = (self.growth > limit).nonzero()[0]
        self.aliased = self.weak[:0]
        if len(self.weak):
            self._judge(self.weak)

    def _absorb(self, columns: Ints) -> None:
        """Take each level's mean out of the free columns: the Schur complement."""
        weights, sums = self.gram.level_weights, self.gram.level_sums
        assert weights is not None and sums is not None
        present = (weights > 0).nonzero()[0]
        self.levels = sparse().csr_array(
            (np.ones(len(present)), (columns[present], present)),
            shape=(self.basis.layout.width, len(columns)),
        )
        self.empty_levels, self.levels_present = columns[weights == 0], len(present)
        self.gram = replace(self.gram, level_weights=np.where(weights > 0, weights, 1.0))
        means = sums.copy()
        means.data /= np.repeat(weights, np.diff(means.indptr))
        self.matrix = self.matrix - column_products(sums, means)
        if self.basis.layout.intercept and 0 not in self.basis.replaced:
            # What is left of the intercept marks the reference level. Its own sums do not cancel.
            self.matrix[0] = self.matrix[:, 0] = self.gram.reference_sums
            self.squares[0] = self.matrix[0, 0]
        self.lift = self.lift - self.levels @ means[:, : len(self.basis.free)]

    def _sizes(self, combinations: Matrix) -> Floats:
        """The sum of squared norms of what is added up in each combination of columns, (p, s)."""
        return self.norms**2 @ (combinations * combinations)

    def _residual_makers(self, columns: Ints) -> Floats:
        """(q, s): each of these working columns less its regression on the kept earlier ones."""
        earlier = self.kept[:, None] < columns
        makers = np.zeros((len(self.squares), len(columns)))
        projections = self.upper[self.kept][:, columns] * earlier * np.sqrt(self.squares[columns])
        makers[self.kept] = -self.root @ projections
        makers[columns, np.arange(len(columns))] = 1
        return makers

    def _judge(self, doubtful: Ints) -> None:
        """Sort the doubtful columns into aliased ones and those that need another pass."""
        skipped = np.isinf(self.growth[doubtful])
        dummies = self.basis.layout.indicator[self.basis.free[doubtful]]
        dummies &= ~np.isin(self.basis.free[doubtful], self.basis.replaced)
        # An independent dummy keeps about the weight of a row. That must be far above the noise.
        clear_cut = self.squares[doubtful] < DUMMY_GROWTH * self.gram.lightest
        dummies &= np.where(skipped, clear_cut, self.growth[doubtful] < DUMMY_GROWTH)
        settled = self.vanished[doubtful] | (dummies & (dummies.sum() > MANY_DUMMIES))
        if len(self.kept) + self.levels_present >= self.gram.size:
            settled |= doubtful > self.kept.max(initial=-1)  # The rank cannot exceed the rows.
        aliased, unsettled = settled & skipped, doubtful[~settled]
        makers = self._residual_makers(unsettled)
        residuals = self.lift @ makers
        # The most that a column can keep, given that its pivot was skipped.
        keeps = (
            SMALLEST_PIVOT * self.squares[unsettled] + self.squares @ makers**2 / UNRELIABLE_GROWTH
        )
        noise = skipped[~settled] & (keeps <= ROUNDING**2 * self._sizes(residuals))
        aliased[~settled] = noise
        self.aliased, self.weak = doubtful[aliased], unsettled[~noise]
        self.residuals = residuals[:, ~noise].T
        self._restore_misled()

    def _restore_misled(self) -> None:
        """Start again with the columns that were regressed on what has proved to be rounding.

        Such a regression has huge coefficients, beside which any residual looks like rounding.
        """
        basis, aliased = self.basis, self.basis.free[self.aliased]
        aliased = aliased[aliased >= basis.layout.intercept]  # Every shift leans on the intercept.
        if not len(basis.replaced):
            return
        leaning = (basis.combinations[:, aliased] != 0) & (basis.replaced[:, None] != aliased)
        if len(misled := basis.replaced[leaning.any(axis=1)]):
            self.weak = basis.free.searchsorted(misled)
            self.residuals = (misled[:, None] == np.arange(basis.layout.width)).astype(float)

    def better_basis(self) -> Basis:
        basis, columns = self.basis, self.basis.free[self.weak]
        staying = ~np.isin(basis.replaced, columns)
        earlier = basis.combinations[staying].reshape(-1, basis.layout.width)
        results = np.sqrt(self.squares[self.weak]) * self.upper.diagonal()[self.weak]
        terms = np.abs(self.residuals) * self.norms
        cancelling = (
            terms > np.maximum(results, NEGLIGIBLE_TERM * terms.max(axis=1))[:, None]
        ).any(axis=0)
        return replace(
            basis,
            cancelling=cancelling | basis.cancelling if len(basis.replaced) else cancelling,
            replaced=np.concatenate([basis.replaced[staying], columns]),
            combinations=np.concatenate([earlier, self.residuals]),
        )

    def factorisation(self) -> Factorisation:
        basis, kept, count = self.basis, self.kept, len(self.squares)
        lift, levels = self.lift if len(kept) == count else self.lift[:, kept], self.levels
        mask: Bools = np.zeros(basis.layout.width, dtype=bool)
        mask[self.empty_levels], dependences = True, None
        if len(self.aliased):
            dependences = Dependences(basis.free[self.aliased], self._null_vectors(), self.norms)
            if levels is not None or basis.layout.precedence is not None:
                dependences = dependences.by_precedence(basis.layout.precedence)
                lift = dependences.cleared(lift)
                levels = None if levels is None else dependences.cleared(levels)
            mask[dependences.aliased] = True
        unevenness = float(self.gram.weight) / float(self.gram.lightest)
        return Factorisation(
            basis=basis,
            gram=self.gram,
            kept=kept,
            lift=lift,
            root=self.root,
            levels=levels,
            span=Span.of(mask, dependences, self.norms, self.gram.weight, unevenness),
            norms=self.norms,
            output_products=self.matrix[count:, kept],
            cancellation=self._cancellation(),
            small=self.small,
        )

    def _cancellation(self) -> float:
        if not len(self.basis.replaced):
            return 1.0
        replaced = np.intersect1d(self.basis.free.searchsorted(self.basis.replaced), self.kept)
        return float(
            np.sqrt(self._sizes(self.lift[:, replaced]) / self.squares[replaced]).max(initial=1)
        )

    def _null_vectors(self) -> Matrix:
        """(p, d): the combinations of columns that vanish."""
        makers = self._residual_makers(self.aliased)
        if isinstance(self.lift, np.ndarray):
            return self.lift @ makers
        # Dummies depend on each other with whole coefficients; rounding would fill the matrix.
        whole = np.rint(makers)
        dummies = self.basis.layout.indicator[self.basis.free[self.aliased]]
        makers = np.where(dummies & (np.abs(makers - whole) < 1e-8), whole, makers)
        return self.lift @ sparse().csr_array(makers)


def _working_columns(basis: Basis) -> Matrix:
    """T, (p, q), such that the free working columns are X @ T."""
    layout, free = basis.layout, basis.free
    shift = basis.shift[: len(layout.dense)]
    if layout.width < SPARSE_LIFT_FROM:
        change = np.eye(layout.width)
        change[:1, layout.dense] -= shift
        if len(basis.replaced):
            change[:, basis.replaced] = basis.combinations.T
        return change
    shape = (layout.width, layout.width)
    shifts = sparse().csr_array((shift, (np.zeros_like(layout.dense), layout.dense)), shape=shape)
    change = sparse().eye_array(layout.width, format="csr") - shifts
    if len(basis.replaced):
        staying = np.ones(layout.width)
        staying[basis.replaced] = 0
        which, rows = basis.combinations.nonzero()
        entries = (basis.combinations[which, rows], (rows, basis.replaced[which]))
        change = scale_rows(change.T, staying).T + sparse().csr_array(entries, shape=shape)
    return change.tocsr()[:, free]
