"""The cross-products of [Z X y], arranged in the order in which the effects are eliminated.

The largest grouping comes first, and then any large ones that it is nested in. The effects of
these form block-diagonal matrices, which cost time in proportion to their groups. All the others
are factorised as one dense matrix, with X and y.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulareg.errors import DataError, listing
from formulareg.numerics.arrays import (
    Bools,
    Floats,
    Ints,
    Matrix,
    column_products,
    compact,
    self_products,
    sparse,
    to_dense,
)
from formulareg.numerics.blocks import Block, Grouping
from formulareg.numerics.factorisation import Factorisation
from formulareg.numerics.gram import Basis
from formulareg.numerics.rows import Rows
from formulareg.solvers.mixed import stacks
from formulareg.solvers.mixed.sums import GroupSums, MixedGram, shifted_columns, starts_of

MAX_CROSSED_EFFECTS = 12_000  # A matrix of them takes 1.2 GB, and a step needs five.
NESTED_FROM = 200  # Fewer effects are quicker as a dense matrix than as sparse blocks.
DENSE_CELLS = 30_000  # Up to this size, a sparse matrix costs more in calls than it saves.


@dataclass(frozen=True, eq=False)
class Split:
    """Cross-products, split at a grouping with Z'WZ = LL' and products C with the later columns.

    Everything that depends on Σ is then a sum of positive terms, so no digits cancel.
    """

    lower: Floats  # (k, k, G) L
    between: Matrix  # (kG, Q) L⁻¹C
    within: Matrix  # (Q, Q) The later columns' products, less between' between.

    @classmethod
    def of(cls, own: Floats, cross: Matrix, rest: Matrix, stays_sparse: bool) -> Split:
        lower = stacks.cholesky(own)
        between = stacks.times(stacks.inverse(lower), cross)
        rest = rest if stays_sparse else to_dense(rest)
        return cls(lower, between, rest - squared(between, rest))


def squared(matrix: Matrix, like: Matrix) -> Matrix:
    """matrix' matrix, dense or sparse as `like` is."""
    if isinstance(like, np.ndarray):
        return column_products(matrix, matrix)
    return (matrix.T @ matrix).tocsr()


@dataclass(frozen=True, eq=False)
class Equations:
    """Q counts the effects of all groupings but the first, then r columns of X, and y."""

    groupings: tuple[Grouping, ...]  # As in a block.
    shifts: tuple[Floats, ...]  # (k,) What was taken from the columns of each.
    order: tuple[int, ...]  # Of their elimination.
    nested: int  # How many, from the first, are eliminated group by group.
    own: Floats  # (k, k, G) The first one's Z'WZ.
    cross: Matrix  # (kG, Q)
    rest: Matrix  # (Q, Q)
    nobs: float
    log_weights: float
    # Some of the Q columns, and their part of `first.within`, where a pass gave it more digits.
    exact_columns: Ints | None = None
    exact_within: Floats | None = None

    @cached_property
    def first(self) -> Split:
        split = Split.of(self.own, self.cross, self.rest, self.nested > 1)
        if self.exact_columns is not None:
            split.within[np.ix_(self.exact_columns, self.exact_columns)] = self.exact_within
        return split

    @cached_property
    def ordered(self) -> list[Grouping]:
        return [self.groupings[at] for at in self.order]

    @cached_property
    def rank(self) -> int:
        return self.rest.shape[0] - starts_of(self.ordered[1:])[-1] - 1

    @cached_property
    def groups(self) -> list[int]:
        """For each grouping, how many of its levels have rows."""
        return [int(self.has_rows(at).sum()) for at in range(len(self.groupings))]

    def has_rows(self, at: int) -> Bools:
        """(G,) A level whose columns are zero in all its rows counts as having none."""
        return self.own_products(at).trace() > 0

    def own_products(self, at: int) -> Floats:
        """(k, k, G) Z'WZ of a grouping."""
        if not (place := self.order.index(at)):
            return self.own
        start, each = starts_of(self.ordered[1:])[place - 1], self.groupings[at]
        return stacks.diagonal_blocks(self.rest, start, each.width, each.levels)

    def unshifting(self, at: int) -> Floats:
        """(k, k) From a grouping's effects to those of its columns as they stand."""
        matrix = np.eye(self.groupings[at].width)
        if (intercept := self.groupings[at].intercept) is not None:
            matrix[intercept] -= self.shifts[at]
        return matrix

    def with_exact_within(self, rows: Rows, factorisation: Factorisation) -> Equations:
        """One more pass, over what the first grouping leaves of the dense columns and y."""
        basis, at = factorisation.basis, self.order[0]
        sources = _table_rows(basis)[_used(factorisation)]
        held = (sources >= 0).nonzero()[0]
        columns = self.rest.shape[0] - len(sources) + held
        inverse = stacks.inverse(self.first.lower)
        slopes = stacks.times(stacks.transposed(inverse), to_dense(self.first.between[:, columns]))
        slopes = slopes.T.reshape(len(columns), *self.own.shape[1:])

        def measure(block: Block) -> Floats:
            design = shifted_columns(block, self.shifts)[at]
            explained = np.einsum("qim,im->qm", slopes[..., block.random[at].groups], design)
            return self_products((basis.apply(block)[sources[held]] - explained) * block.w**0.5)

        return replace(self, exact_columns=columns, exact_within=rows.total(measure))


def arrange(factorisation: Factorisation, shifts: tuple[Floats, ...]) -> Equations:
    """The equations of the columns that are not aliased."""
    gram, groupings = factorisation.gram, factorisation.basis.layout.random
    assert isinstance(gram, MixedGram)
    sums, used = gram.groups, _used(factorisation)
    order, nested = _order(groupings, sums)
    own = [
        each + stacks.transposed(each * np.tri(len(each), k=-1).T[..., None]) for each in sums.own
    ]
    sources, fixed = _table_rows(factorisation.basis)[used], gram.matrix[np.ix_(used, used)]
    dense = np.hstack([each.reshape(len(each), -1) for each in sums.dense])
    if sums.pairs is None:
        cross, rest = dense[sources].T, fixed
    else:
        starts = starts_of(groupings)
        size, first = starts[-1], groupings[order[0]].size
        places = np.concatenate([np.arange(starts[at], starts[at + 1]) for at in order])
        # Each column of X and y comes from the dense sums, or else from the pairs.
        both = sparse().hstack([sparse().csr_array(dense.T), sums.pairs[:, size:]], format="csr")
        with_fixed = both[:, np.where(sources >= 0, sources, len(dense) + used)][places]
        crossing = sums.pairs[:, :size]
        among = crossing + crossing.T + sparse().block_diag(list(map(stacks.as_sparse, own)))
        among = among.tocsr()[places][:, places[first:]]
        cross = sparse().hstack([among[:first], with_fixed[:first]], format="csr")
        later = with_fixed[first:]
        rest = sparse().block_array([[among[first:], later], [later.T, fixed]], format="csr")
        if nested == 1:
            cross = cross.toarray() if first * len(rest.indptr) < DENSE_CELLS else compact(cross)
            cross = np.asfortranarray(cross) if isinstance(cross, np.ndarray) else cross
    return Equations(
        groupings, shifts, order, nested, own[order[0]], cross, rest, gram.nobs, gram.log_weights
    )


def _used(factorisation: Factorisation) -> Ints:
    """The columns of X that are not aliased, and then y."""
    return np.append(factorisation.kept, factorisation.basis.layout.width)


def _table_rows(basis: Basis) -> Ints:
    """For each column of X, and y, its row in `Basis.apply`, or -1 if it is held as codes."""
    layout = basis.layout
    rows = np.full(layout.width + 1, -1)
    rows[np.append(layout.dense, layout.width)] = np.arange(len(basis.shift))
    rows[basis.replaced] = len(basis.shift) + np.arange(len(basis.replaced))
    return rows


def _order(groupings: tuple[Grouping, ...], sums: GroupSums) -> tuple[tuple[int, ...], int]:
    """The nested chain with the most effects, and then the other groupings."""
    by_size = sorted(range(len(groupings)), key=lambda at: -groupings[at].size)

    def chain_from(inner: int) -> list[int]:
        chain = [inner]
        for at in sorted(by_size, key=lambda at: -groupings[at].levels):
            if at not in chain and groupings[at].size >= NESTED_FROM and sums.nested(chain[-1], at):
                chain.append(at)
        return chain

    chain = max(map(chain_from, by_size), key=lambda c: sum(groupings[at].size for at in c))
    crossed = [at for at in by_size if at not in chain]
    if (count := sum(groupings[at].size for at in crossed)) > MAX_CROSSED_EFFECTS:
        raise DataError(
            f"{groupings[chain[0]].name} is crossed with {count:,} random effects, of "
            f"{listing([groupings[at].name for at in crossed])}, and the limit is "
            f"{MAX_CROSSED_EFFECTS:,}. Merge rare levels, drop random slopes, or absorb the "
            "factors as fixed effects: 'y ~ x | a + b'."
        )
    return (*chain, *crossed), len(chain)
