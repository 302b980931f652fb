"""Rows with a level that the fit never saw, averaged over the training shares of the levels.

The general rule is `mean_of`: predict the row at every level, and average. A prediction that is
linear in the design row needs only the averaged row, `block` times `mixing`, at any number of
levels. Factors that are unseen in one row vary independently, unless they are one column.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import prod

import numpy as np

from formulareg.design.columns import Coding
from formulareg.design.encode import FIRST_COLUMN, FrameRows
from formulareg.design.variables import factor_column
from formulareg.errors import DataError, listing
from formulareg.numerics.arrays import Bools, Floats, Ints, Matrix, row_forms, sparse
from formulareg.numerics.blocks import Block

LevelCounts = Mapping[str, Floats]  # For each factor, the training rows that have each level.

MOST_PREDICTIONS = 20_000_000  # For one average. KNN takes minutes over as many.
AT_ONCE = 50_000


@dataclass(frozen=True, eq=False)
class Unseen:
    """m rows that have unseen levels of the same factors."""

    rows: FrameRows
    places: Ints  # (m,) In the table.
    shares: dict[str, Floats]  # Of the levels of each of those factors.

    @cached_property
    def _leaders(self) -> dict[str, tuple[str, Ints]]:
        """For each factor, the first that has its column, and its own numbers for those levels."""
        schema, firsts, leaders = self.rows.schema, dict[str, str](), {}
        for name, shares in self.shares.items():
            first = firsts.setdefault(
                factor_column(schema.variables[name].expression) or name, name
            )
            numbering, levels = schema.design.numbering[name], schema.design.levels[first]
            if first != name and set(levels) == set(numbering):
                leaders[name] = first, np.array([numbering[level] for level in levels])
            else:
                leaders[name] = name, np.arange(len(shares))
        return leaders

    def mean_of(self, predict: Callable[[Block], Floats]) -> Floats:
        """(m,) Each row's prediction at every combination of levels, averaged by its share."""
        size = len(self.places)
        means = np.zeros(size)
        for row, shares, block in self._combinations():
            means += np.bincount(row, shares * predict(block), size)
        return means

    def mean_rows(self, scale: Callable[[Block], Floats]) -> Block:
        """The same for the rows of the design, each times its scale."""
        shape = (len(self.places), self.rows.layout.width)
        if prod(shape) > MOST_PREDICTIONS:
            raise DataError(
                f"Intervals that average over the levels of {listing(self.shares)} would hold "
                f"{prod(shape):,} values, and the limit is {MOST_PREDICTIONS:,}. Pass fewer rows."
            )
        means = np.zeros(shape)
        for row, shares, block in self._combinations():
            members = (shares * scale(block), row, np.arange(len(row) + 1))
            means += (
                sparse().csc_array(members, (shape[0], len(row))) @ block.to_sparse()
            ).toarray()
        return Block.of_matrix(means)

    def _combinations(self) -> Iterator[tuple[Ints, Floats, Block]]:
        """Batches of rows at other levels: which row each is, its share, and the block."""
        free = {first: self.shares[first] for first, _ in self._leaders.values()}
        sizes, size = [len(each) for each in free.values()], len(self.places)
        if (count := size * prod(sizes)) > MOST_PREDICTIONS:
            raise DataError(
                f"Averaging over the levels of {listing(self.shares)} takes {count:,} predictions "
                f"with this method, and the limit is {MOST_PREDICTIONS:,}. Leave that factor out, "
                "merge its levels, or use a linear method."
            )
        for at in range(0, count, AT_ONCE):
            cells = np.arange(at, min(at + AT_ONCE, count))
            row, *numbers = np.unravel_index(cells, (size, *sizes))
            chosen = dict(zip(free, numbers, strict=True))
            shares = prod(free[name][each] for name, each in chosen.items())
            levels = {name: own[chosen[first]] for name, (first, own) in self._leaders.items()}
            yield (
                row,
                np.broadcast_to(shares, row.shape),
                self.rows.at_levels(self.places[row], levels),
            )

    @cached_property
    def block(self) -> Block:
        """The rows, with a one in the first column of each of these factors."""
        first = np.full(len(self.places), FIRST_COLUMN)
        return self.rows.at_levels(self.places, dict.fromkeys(self.shares, first))

    @cached_property
    def mixing(self) -> Matrix:
        """(p, p), sparse: `block`'s rows times this are the averaged rows."""
        columns = np.arange(self.rows.layout.width)
        sources, weights = columns.copy(), np.ones(len(columns))
        for grid, codings in self._grids():
            for axis, coding in codings.items():
                sources[grid] = sources[grid].take([0], axis)
                shape = [-1 if each == axis else 1 for each in range(grid.ndim)]
                weights[grid] *= _mean_code(coding, self.shares[coding.variable]).reshape(shape)
        return sparse().csr_array((weights, (sources, columns)), shape=(len(columns),) * 2)

    def variance_between_levels(self, coef: Floats) -> Floats:
        """(m,) The variance of each row's X @ coef over the levels.

        It is the sum, over each set of the factors, of the variance of their interaction.
        """
        effects, columns = defaultdict(list), defaultdict(list)
        for grid, codings in self._grids():
            axes = sorted(codings, key=lambda axis: self._leaders[codings[axis].variable][0])
            first = grid[tuple(0 if axis in codings else slice(None) for axis in range(grid.ndim))]
            for varying in (c for n in range(len(axes)) for c in combinations(axes, n + 1)):
                values = coef[grid]
                for axis, coding in codings.items():
                    order = self._leaders[coding.variable][1]
                    shares = self.shares[coding.variable][order]
                    by_level = _by_level(coding, np.moveaxis(values, axis, -1))[..., order]
                    mean = (by_level @ shares)[..., None]
                    moved = (by_level - mean) * np.sqrt(shares) if axis in varying else mean
                    values = np.moveaxis(moved, -1, axis)
                names = tuple(self._leaders[codings[axis].variable][0] for axis in varying)
                values = np.moveaxis(values, varying, range(len(varying)))
                effects[names].append(values.reshape(-1, np.size(first)))
                columns[names].append(np.ravel(first))
        design, variances = self.block.to_sparse(), np.zeros(len(self.places))
        for names, each in effects.items():
            effect, rows = np.hstack(each), design[:, np.concatenate(columns[names])]
            variances += row_forms(rows, effect.T @ effect, rows)
        return variances

    def _grids(self) -> Iterator[tuple[Ints, dict[int, Coding]]]:
        """The columns of each subterm with such a factor, an axis a coding, and those codings."""
        start = 0
        for subterm in self.rows.schema.design.subterms:
            backwards, end = subterm.codings[::-1], start + subterm.width
            codings = {axis: p for axis, p in enumerate(backwards) if p.variable in self.shares}
            if codings and end > start:
                yield np.arange(start, end).reshape([coding.width for coding in backwards]), codings
            start = end


def _mean_code(coding: Coding, shares: Floats) -> Floats:
    if coding.matrix is not None:
        return shares @ coding.matrix
    return shares if coding.reference is None else np.delete(shares, coding.reference)


def _by_level(coding: Coding, coef: Floats) -> Floats:
    """(..., width) to (..., levels): each level's effect."""
    if coding.matrix is not None:
        return coef @ coding.matrix.T
    return coef if coding.reference is None else np.insert(coef, coding.reference, 0, axis=-1)


def unseen_rows(
    rows: FrameRows, places: Ints, unseen: Mapping[str, Bools], counts: LevelCounts
) -> Iterator[tuple[Ints, Unseen]]:
    """Group the rows at these places, given for each factor which have an unseen level of it.

    Each group comes after its positions among the places. Rows with no such level are in none.
    """
    chosen = np.flatnonzero(np.any(list(unseen.values()), axis=0))
    if not len(chosen):
        return
    chosen = chosen[np.lexsort([flags[chosen] for flags in unseen.values()])]
    changes = np.any([np.diff(flags[chosen]) for flags in unseen.values()], axis=0)
    for group in np.split(chosen, changes.nonzero()[0] + 1):
        shares = {n: counts[n] / counts[n].sum() for n, flags in unseen.items() if flags[group[0]]}
        for some in np.split(group, range(AT_ONCE, len(group), AT_ONCE)):
            yield some, Unseen(rows, places[some], shares)
