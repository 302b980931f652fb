"""A block of design rows, with the dummies of large factors held as codes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from formulareg.numerics.arrays import LONGEST_DOT, Bools, Floats, Ints, Matrix, sparse

BLOCK_CELLS = 100_000  # A block and its temporaries then stay in the second-level cache.
FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 2048, LONGEST_DOT
RUN_CELLS, MOST_RUNS = 1_000_000, 8  # Fewer cells would not repay a thread.
STATE_SHARE = 16  # A run has this many cells for each that its sums may hold.


@dataclass(frozen=True)
class Grouping:
    """A factor whose G levels each have random effects for the same k columns."""

    name: str
    levels: int
    columns: tuple[str, ...]
    widths: tuple[int, ...]  # Of its terms, in order. Only the effects of one term are correlated.
    intercept: int | None  # The column of ones, which begins its term.

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def size(self) -> int:
        return self.width * self.levels

    @property
    def parameters(self) -> int:
        """Its variances and covariances."""
        return sum(width * (width + 1) // 2 for width in self.widths)

    @property
    def terms(self) -> list[slice]:
        ends = list(accumulate(self.widths))
        return list(map(slice, [0, *ends], ends))


class RandomRows(NamedTuple):
    """m rows of one `Grouping`."""

    groups: Ints  # (m,) Each row's level, or G for a new one.
    columns: Floats  # (k, m)


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each of a design's p columns is held in a block."""

    width: int
    dense: Ints  # The positions, ascending, of the columns held as numbers.
    groups: tuple[Ints, ...]  # The positions of each set with at most one non-zero in a row.
    indicator: Bools  # (p,) The 0/1 columns that come from factors alone, and the intercept.
    intercept: bool  # Whether column 0 is all ones. It is then dense.
    outputs: int = 1
    offset: bool = False
    # (p,) The order in which dependent columns keep their coefficients, if not their own.
    precedence: Ints | None = None
    # For each absorbed factor, the numbers of levels of the factors that it crosses.
    absorbed: tuple[tuple[int, ...], ...] = ()
    endogenous: Ints | None = None  # The positions of such columns, which are dense.
    instruments: Layout | None = None  # Of their instruments, which are not among the columns.
    random: tuple[Grouping, ...] = ()

    @property
    def block_rows(self) -> int:
        """Rows in a block: enough that work done once for each column is a small share."""
        fitting_cache = BLOCK_CELLS // max(len(self.dense) + self.outputs, 1)
        rows = min(max(fitting_cache, FEWEST_BLOCK_ROWS), MOST_BLOCK_ROWS)
        return max([rows, *(len(group) // 4 for group in self.groups)])

    def runs(self, size: int) -> int:
        """Into how many runs to cut a pass, whatever the cores. Each keeps sums of its own."""
        columns = len(self.dense) + self.outputs + len(self.groups)
        largest = max(map(len, self.groups), default=0)
        levels = largest + sum(map(prod, self.absorbed)) + sum(each.size for each in self.random)
        state = (self.width - (0 if self.random else largest)) ** 2 + levels * columns
        most = min(size * columns // max(RUN_CELLS, STATE_SHARE * state), MOST_RUNS)
        return 2 ** max(int(most).bit_length() - 1, 0)


@dataclass(eq=False, slots=True)
class Block:
    """m rows of the design X and of the t outputs. Never write into its arrays.

    Row i has `values[g][i]` (1 where `values[g]` is None) in column
    `layout.groups[g][codes[g][i]]`. The code `len(layout.groups[g])` stands for no column.
    """

    layout: Layout
    table: Floats  # (k + t, m): the dense columns, then the outputs.
    codes: Sequence[Ints] = ()
    values: Sequence[Floats | None] = ()
    weights: Floats | None = None  # Precision weight times frequency; all positive.
    freq: Floats | None = None  # How many times each row appears.
    offset: Floats | None = None  # The part of the linear predictor that has no coefficient.
    labels: Sequence[np.ndarray] = ()  # Cluster labels, an array for each way of clustering.
    cells: Sequence[Ints] = ()  # Each row's cell in each absorbed factor, then in each grouping.
    time: np.ndarray | None = None  # Whole steps, or else floats that only put the rows in order.
    panel: np.ndarray | None = None  # The key of each row's series.
    instruments: Block | None = None
    random: Sequence[RandomRows] = ()  # For each of `layout.random`.

    @classmethod
    def of_matrix(cls, x: Floats) -> Block:
        """Any combinations of the coefficients, (m, p), as rows without outputs."""
        width = x.shape[1]
        return cls(Layout(width, np.arange(width), (), np.zeros(width, bool), False, 0), x.T)

    def __len__(self) -> int:
        return self.table.shape[1]

    @property
    def dense(self) -> Floats:
        return self.table[: len(self.layout.dense)]

    @property
    def y(self) -> Floats:
        return self.table[len(self.layout.dense) :]

    @property
    def w(self) -> Floats:
        """The weights, or ones."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def copies(self) -> Floats:
        """The frequencies, or ones."""
        return np.ones(len(self)) if self.freq is None else self.freq

    @property
    def precisions(self) -> Floats | float:
        """The weight of one copy of each row."""
        if self.weights is None:
            return 1.0
        return self.weights if self.freq is None else self.weights / self.freq

    def plus_offset(self, values: Floats) -> Floats:
        return values if self.offset is None else values + self.offset

    def less_offset(self) -> Block:
        if self.offset is None:
            return self
        return replace(self.with_outputs(self.y - self.offset), offset=None)

    def magnitudes(self) -> Block:
        """The block with every entry of X and y made positive."""
        values = [None if each is None else np.abs(each) for each in self.values]
        return replace(self, table=np.abs(self.table), values=values)

    def dot(self, coef: Floats) -> Floats:
        """coef @ X.T: (p,) gives (m,), and (s, p) gives (s, m)."""
        layout = self.layout
        if len(layout.dense) == layout.width:
            return coef @ self.dense
        total = coef[..., layout.dense] @ self.dense
        for columns, codes, values in zip(layout.groups, self.codes, self.values, strict=True):
            padded = np.zeros((*coef.shape[:-1], len(columns) + 1))
            padded[..., :-1] = coef[..., columns]
            picked = padded.take(codes, axis=-1)
            total += picked if values is None else picked * values
        return total

    def tdot(self, vectors: Floats) -> Floats:
        """vectors @ X: (m,) gives (p,), and (s, m) gives (s, p)."""
        layout = self.layout
        if not layout.groups:
            return vectors @ self.dense.T
        total = np.empty((*vectors.shape[:-1], layout.width))
        total[..., layout.dense] = vectors @ self.dense.T
        for columns, codes, values in zip(layout.groups, self.codes, self.values, strict=True):
            for out, vector in zip(np.atleast_2d(total), np.atleast_2d(vectors), strict=True):
                scaled = vector if values is None else vector * values
                out[columns] = np.bincount(codes, scaled, len(columns) + 1)[:-1]
        return total

    def times(self, matrix: Matrix) -> Matrix:
        """X @ matrix, (m, s). Sparse only if both X and the matrix are."""
        if isinstance(matrix, np.ndarray):
            return self.dot(matrix.T).T
        return self.to_sparse() @ matrix if self.layout.groups else (matrix.T @ self.dense).T

    def to_dense(self) -> Floats:
        """X, (m, p), column-major."""
        layout = self.layout
        if not layout.groups:
            return self.dense.T
        full = np.zeros((layout.width + 1, len(self)))
        full[layout.dense] = self.dense
        rows = np.arange(len(self))
        for columns, codes, values in zip(layout.groups, self.codes, self.values, strict=True):
            full[np.append(columns, layout.width)[codes], rows] = 1 if values is None else values
        return full[:-1].T

    def to_sparse(self) -> Matrix:
        """X, (m, p), as a CSR array."""
        layout, held = self.layout, len(self.layout.dense)
        shape = (len(self), held + len(layout.groups))
        data, indices = np.empty(shape), np.empty(shape, dtype=np.int32)
        data[:, :held], indices[:, :held] = self.dense.T, layout.dense
        groups = zip(layout.groups, self.codes, self.values, strict=True)
        for place, (columns, codes, values) in enumerate(groups, held):
            indices[:, place] = columns.take(codes, mode="clip")
            data[:, place] = (codes < len(columns)) * (1.0 if values is None else values)
        starts = np.arange(len(self) + 1, dtype=np.int32) * shape[1]
        matrix = sparse().csr_array(
            (data.ravel(), indices.ravel(), starts), shape=(len(self), layout.width)
        )
        matrix.eliminate_zeros()
        return matrix

    def take(self, rows: Ints | slice) -> Block:
        """The chosen rows."""

        def pick(array: Floats | None) -> Floats | None:
            return None if array is None else array[rows]

        return Block(
            self.layout,
            self.table[:, rows] if isinstance(rows, slice) else self.table.take(rows, axis=1),
            [codes[rows] for codes in self.codes],
            [pick(values) for values in self.values],
            pick(self.weights),
            pick(self.freq),
            pick(self.offset),
            [labels[rows] for labels in self.labels],
            [cells[rows] for cells in self.cells],
            pick(self.time),
            pick(self.panel),
            None if self.instruments is None else self.instruments.take(rows),
            [RandomRows(groups[rows], columns[:, rows]) for groups, columns in self.random],
        )

    def pieces(self, rows: int) -> Iterator[Block]:
        """Consecutive blocks of at most this many rows."""
        if len(self) <= rows:
            yield self
        else:
            yield from (self.take(slice(at, at + rows)) for at in range(0, len(self), rows))

    def with_outputs(self, y: Floats) -> Block:
        """The same design rows beside other outputs, (t, m)."""
        layout = replace(self.layout, outputs=len(y))
        return replace(self, layout=layout, table=np.concatenate([self.dense, y]))


def concatenate(blocks: Sequence[Block]) -> Block:
    """One block with the rows of all, which must share a layout."""
    if len(blocks) == 1:
        return blocks[0]

    def join(arrays: Sequence[Floats | None]) -> Floats | None:
        if all(array is None for array in arrays):
            return None
        pairs = zip(blocks, arrays, strict=True)
        return np.concatenate([np.ones(len(b)) if a is None else a for b, a in pairs])

    instruments = [block.instruments for block in blocks if block.instruments is not None]
    return Block(
        blocks[0].layout,
        np.concatenate([block.table for block in blocks], axis=1),
        [np.concatenate(codes) for codes in zip(*(b.codes for b in blocks), strict=True)],
        [join(values) for values in zip(*(b.values for b in blocks), strict=True)],
        join([block.weights for block in blocks]),
        join([block.freq for block in blocks]),
        join([block.offset for block in blocks]),
        [np.concatenate(labels) for labels in zip(*(b.labels for b in blocks), strict=True)],
        [np.concatenate(cells) for cells in zip(*(b.cells for b in blocks), strict=True)],
        join([block.time for block in blocks]),
        join([block.panel for block in blocks]),
        concatenate(instruments) if instruments else None,
        [
            RandomRows(*map(np.hstack, zip(*each, strict=True)))
            for each in zip(*(b.random for b in blocks), strict=True)
        ],
    )
