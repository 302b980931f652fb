"""Least squares in each of many groups: one pass for their moments, then all solves at once.

Groups run along the last axis. A block's first `cells` are its rows' groups.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from formulareg.numerics.arrays import Bools, Floats
from formulareg.numerics.blocks import Block, Layout

MOST_COLUMNS = 32  # Beyond this, a sum for each pair of columns takes longer than separate fits.
MOST_CELLS = 20_000_000  # Of all the groups' cross-products: 160 MB.
BLOCK_CELLS = 300_000
# Where cross-products magnify rounding by more, fewer than ten digits are sure.
MOST_GROWTH = 1e6
# Squares outside this range, or their products, leave the normal floats.
SMALLEST_SQUARES, LARGEST_SQUARES = 1e-140, 1e140


def suits(layout: Layout, groups: int) -> bool:
    narrow = 0 < layout.width <= MOST_COLUMNS and groups * (layout.width + 1) ** 2 <= MOST_CELLS
    return narrow and layout.outputs == 1


def block_rows(layout: Layout, groups: int) -> int:
    """Enough that the work done once for each group is a small share."""
    return max(BLOCK_CELLS // (layout.width + 1), 4 * groups)


@dataclass(frozen=True, eq=False)
class GroupMoments:
    """Of the k columns that are X without its intercept, and then y."""

    nobs: Floats  # (G,)
    weight: Floats  # (G,)
    means: Floats  # (k, G)
    products: Floats  # (k, k, G) About the means.

    @classmethod
    def of(cls, groups: int, block: Block) -> GroupMoments:
        block, group = block.less_offset(), block.cells[0]
        columns = np.vstack([block.to_dense().T[int(block.layout.intercept) :], block.y])

        def sums(values: Floats | None) -> Floats:
            return np.bincount(group, values, groups).astype(float, copy=False)

        def weighted(values: Floats) -> Floats:
            return values if block.weights is None else values * block.weights

        weight, products = sums(block.weights), np.empty((len(columns), len(columns), groups))
        with np.errstate(all="ignore"):
            means = np.array([sums(each) for each in weighted(columns)]) / _or_one(weight)
            columns -= means.take(group, axis=1)
            scaled = weighted(columns)
            for i, j in combinations_with_replacement(range(len(columns)), 2):
                products[i, j] = products[j, i] = sums(scaled[i] * columns[j])
        return cls(weight if block.weights is None else sums(block.freq), weight, means, products)

    def __add__(self, other: GroupMoments) -> GroupMoments:
        """As in Chan, Golub and LeVeque (1983)."""
        weight = self.weight + other.weight
        with np.errstate(all="ignore"):
            share, gap = other.weight / _or_one(weight), other.means - self.means
            products = self.products + other.products + gap[:, None] * (gap * self.weight * share)
            return GroupMoments(self.nobs + other.nobs, weight, self.means + gap * share, products)


def _or_one(weight: Floats) -> Floats:
    return np.where(weight > 0, weight, 1)


@dataclass(frozen=True, eq=False)
class GroupSolutions:
    """Only the groups that are `sound` have meaningful numbers. The others need their own fit."""

    sound: Bools  # (G,)
    coef: Floats  # (p, G)
    inverse_diagonal: Floats  # (p, G) Of X'WX.
    nobs: Floats
    weight: Floats
    ssr: Floats
    tss: Floats  # Centred if there is an intercept.


@np.errstate(all="ignore")
def solve(moments: GroupMoments, intercept: bool) -> GroupSolutions:
    """Sweep X out of each group's correlation matrix (Goodnight 1979)."""
    weight, means, products = moments.weight, moments.means, moments.products
    if not intercept:
        products = products + means[:, None] * (means * weight)
    squares = products.diagonal().T
    norms = np.sqrt(squares)
    swept = products / norms / norms[:, None]
    sound = ((squares > SMALLEST_SQUARES) & (squares < LARGEST_SQUARES)).all(axis=0)
    for at in range(len(swept) - 1):
        pivot, column = swept[at, at].copy(), swept[at].copy()
        sound &= pivot * MOST_GROWTH > 1
        swept -= column[:, None] * (column / pivot)
        swept[at] = swept[:, at] = column / pivot
        swept[at, at] = -1 / pivot
    inverse, slopes, unexplained = -swept[:-1, :-1], swept[-1, :-1], swept[-1, -1]
    # The variance inflation of each of X and y by all the others, times what centring cancels.
    inflation = np.vstack([inverse.diagonal().T + slopes**2 / unexplained, 1 / unexplained])
    growth = inflation.max(axis=0) * (1 + (np.abs(means) * np.sqrt(weight) / norms).max(axis=0))
    coef, diagonal = slopes * norms[-1] / norms[:-1], inverse.diagonal().T / squares[:-1]
    if intercept:
        centre = means[:-1] / norms[:-1]
        at_origin = 1 / weight + np.einsum("ig,ijg,jg->g", centre, inverse, centre)
        coef = np.vstack([means[-1] - (coef * means[:-1]).sum(axis=0), coef])
        diagonal = np.vstack([at_origin, diagonal])
    sound &= (unexplained > 0) & (growth < MOST_GROWTH) & (moments.nobs > len(coef))
    ssr = unexplained * squares[-1]
    return GroupSolutions(sound, coef, diagonal, moments.nobs, weight, ssr, squares[-1])
