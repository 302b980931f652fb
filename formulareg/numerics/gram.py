"""The mergeable state of least squares: weighted cross-products of the columns and outputs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from formulareg.errors import DataError
from formulareg.numerics.arrays import (
    SMALL_CELLS,
    Bools,
    Floats,
    Ints,
    Matrix,
    self_products,
    sparse,
)
from formulareg.numerics.blocks import Block, Layout
from formulareg.numerics.exact import SplitBlock
from formulareg.numerics.rows import Rows

MAX_DIRECT_COLUMNS = 10_000  # Their cross-products take 800 MB.
ABSORB_FROM = 300  # From this many levels, eliminating a factor beats factorising it.


@dataclass(frozen=True, eq=False)
class Basis:
    """The working columns Z = X T, which span what X spans but are better conditioned.

    Each dense column and output loses its `shift`, and column `replaced[i]` becomes
    X @ combinations[i]. The `absorbed` group, if any, is kept apart from the `free` columns.
    """

    layout: Layout
    shift: Floats  # (k + t,) All zero without an intercept.
    absorbed: int | None = None
    replaced: Ints = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    combinations: Floats = field(default_factory=lambda: np.empty((0, 0)))
    # (p,) The columns whose term in some combination is larger than its result.
    cancelling: Bools = field(default_factory=lambda: np.empty(0, dtype=bool))

    @classmethod
    def of_first_rows(cls, rows: Rows) -> Basis:
        """Shift by their means."""
        layout, head = rows.layout, rows.head()
        shift = np.zeros(len(head.table))
        if layout.intercept:
            weights = head.table[0] if head.weights is None else head.weights
            shift[1:] = head.table[1:] @ weights / weights.sum()
        return cls(layout, shift)

    @classmethod
    def for_rows(cls, rows: Rows, absorb: bool = True) -> Basis:
        """Shift by the means of the first rows, and set the largest factor apart."""
        layout, shift = rows.layout, cls.of_first_rows(rows).shift
        sizes = [len(g) if absorb and layout.indicator[g[0]] else 0 for g in layout.groups]
        largest = max(sizes, default=0)
        basis = cls(layout, shift, sizes.index(largest) if largest >= ABSORB_FROM else None)
        if len(basis.free) > MAX_DIRECT_COLUMNS:
            besides = "" if basis.absorbed is None else " besides its largest factor"
            raise DataError(
                f"The design has {len(basis.free):,} columns{besides}, and this method takes at "
                f"most {MAX_DIRECT_COLUMNS:,}. Merge rare levels, or use method='gd'."
            )
        return basis

    @cached_property
    def free(self) -> Ints:
        """The positions of the q columns that are not absorbed."""
        columns = np.arange(self.layout.width)
        if self.absorbed is None:
            return columns
        return np.delete(columns, self.layout.groups[self.absorbed])

    def apply(self, block: Block) -> Floats:
        """The block's shifted table, with a further row for each replaced column."""
        if not len(self.replaced):
            return block.table - self.shift[:, None]
        table = np.empty((len(self.shift) + len(self.replaced), len(block)))
        np.subtract(block.table, self.shift[:, None], out=table[: len(self.shift)])
        layout, places, large, small = self._by_size
        cancelling = Block(layout, block.table[places], block.codes, block.values)
        high, low = SplitBlock(cancelling).dot(large)
        table[len(self.shift) :] = high + (low + small @ block.dense)
        return table

    @cached_property
    def _by_size(self) -> tuple[Layout, Ints, Floats, Floats]:
        """The combinations in two parts. Only the columns that cancel need extended precision."""
        dense = self.layout.dense
        places = self.cancelling[dense].nonzero()[0]
        small = self.combinations[:, dense] * ~self.cancelling[dense]
        large = self.combinations.copy()
        large[:, dense] -= small
        return replace(self.layout, dense=dense[places]), places, large, small


@dataclass(eq=False)
class Gram:
    """[Z y]' W [Z y] for the q free working columns, then the t outputs."""

    size: int
    weight: float  # Σw
    lightest: float  # The smallest weight.
    matrix: Floats  # (q + t, q + t)
    level_weights: Floats | None = None  # (L,) The absorbed factor's diagonal block.
    level_sums: Matrix | None = None  # (L, q + t) Its products with the rest.
    reference_sums: Floats | None = None  # (q + t,) The same for the rows with none of its dummies.

    def __add__(self, other: Gram) -> Gram:
        lightest = min(self.lightest, other.lightest)
        merged = Gram(
            self.size + other.size, self.weight + other.weight, lightest, self.matrix + other.matrix
        )
        if self.level_weights is not None and other.level_weights is not None:
            merged.level_weights = self.level_weights + other.level_weights
            merged.level_sums = self.level_sums + other.level_sums  # type: ignore[operator]
            merged.reference_sums = self.reference_sums + other.reference_sums  # type: ignore[operator]
        return merged


def cross_products(basis: Basis, blocks: Iterable[Block]) -> Gram:
    """Fold blocks into their Gram."""
    sums = _Sums(basis)
    most_rows = max(basis.layout.block_rows // (1 + len(basis.replaced) // 16), 256)
    with np.errstate(over="ignore", invalid="ignore"):  # The factorisation reports an overflow.
        for block in blocks:
            for piece in block.pieces(most_rows):
                sums.add(piece)
        return sums.gram()


def _lightest(weights: Floats | None) -> float:
    return 1.0 if weights is None else weights.min() or weights[weights > 0].min(initial=np.inf)


def _product(a: Floats | None, b: Floats | None) -> Floats | None:
    return b if a is None else a if b is None else a * b


class _Sums:
    """Running sums, ordered as the rows of `Basis.apply` and then the free groups."""

    def __init__(self, basis: Basis) -> None:
        layout = basis.layout
        self.basis, self.size, self.weight, self.lightest = basis, 0, 0.0, np.inf
        self.held = len(basis.shift) + len(basis.replaced)
        self.spans: dict[int, slice] = {}  # Each has a last place for rows in no column.
        end = self.held
        for group, columns in enumerate(layout.groups):
            if group != basis.absorbed:
                self.spans[group] = slice(end, end + len(columns) + 1)
                end = self.spans[group].stop
        self.dense = np.zeros((self.held, end))
        self.pairs = np.zeros((end - self.held, end - self.held))
        if basis.absorbed is not None:
            levels = len(layout.groups[basis.absorbed]) + 1
            self.level_dense = np.zeros((self.held + 1, levels))
            self.level_pairs = PairSums(levels, end - self.held)

    def add(self, block: Block) -> None:
        self.size += len(block)
        self.weight += len(block) if block.weights is None else block.weights.sum()
        self.lightest = min(self.lightest, _lightest(block.weights))
        table = self.basis.apply(block)
        root = None if block.weights is None else np.sqrt(block.weights)
        if root is not None:
            table *= root
        self.dense[:, : self.held] += self_products(table)
        if block.codes:
            self._add_groups(block, table, [_product(v, root) for v in block.values])

    def _add_groups(self, block: Block, table: Floats, values: list[Floats | None]) -> None:
        places = {g: block.codes[g] + (span.start - self.held) for g, span in self.spans.items()}
        flat, width = self.pairs.reshape(-1), len(self.pairs)
        for group, span in self.spans.items():
            _add_by_code(self.dense[:, span], block.codes[group], table, values[group])
            starts = places[group] * width
            for other in (other for other in self.spans if other >= group):
                _add_at(flat, starts + places[other], _product(values[group], values[other]))
        absorbed = self.basis.absorbed
        if absorbed is not None:
            codes, root = block.codes[absorbed], values[absorbed]
            _add_by_code(self.level_dense[:-1], codes, table, root)
            if not self.basis.layout.intercept:  # Its sums are the levels' weights.
                _add_at(self.level_dense[-1], codes, block.weights)
            for group in self.spans:
                self.level_pairs.add(codes, places[group], _product(root, values[group]))

    def gram(self) -> Gram:
        basis, layout = self.basis, self.basis.layout
        if not layout.groups and not len(basis.replaced):
            return Gram(self.size, self.weight, self.lightest, self.dense)
        place = np.empty(layout.width + layout.outputs, dtype=np.intp)
        outputs = np.arange(layout.width, len(place))
        place[np.concatenate([layout.dense, outputs])] = np.arange(len(basis.shift))
        for group, span in self.spans.items():
            place[layout.groups[group]] = np.arange(span.start, span.stop - 1)
        place[basis.replaced] = np.arange(len(basis.shift), self.held)
        order = place[np.concatenate([basis.free, outputs])]
        pairs = self.pairs + np.triu(self.pairs, 1).T
        full = np.block([[self.dense], [self.dense[:, self.held :].T, pairs]])
        gram = Gram(self.size, self.weight, self.lightest, full[np.ix_(order, order)])
        if basis.absorbed is not None:
            gram.level_weights = self.level_dense[0 if layout.intercept else -1, :-1]
            parts = [sparse().csr_array(self.level_dense[:-1].T), self.level_pairs.total()]
            sums = sparse().hstack(parts, format="csr")[:, order]
            gram.level_sums, gram.reference_sums = sums[:-1], sums[-1:].toarray()[0]
        return gram


def _add_at(totals: Floats, places: Ints, values: Floats | None) -> None:
    np.add.at(totals, places, 1.0 if values is None else values)


def _add_by_code(totals: Floats, codes: Ints, table: Floats, values: Floats | None) -> None:
    for total, column in zip(totals, table, strict=True):
        np.add.at(total, codes, _product(column, values))  # type: ignore[arg-type]


class PairSums:
    """A sparse table of sums. Entries wait until merging them in is worth its cost."""

    def __init__(self, rows: int, columns: int) -> None:
        self.table = sparse().csr_array((rows, columns))
        self.waiting: list[tuple[np.ndarray, np.ndarray, Floats]] = []
        self.count = 0

    def add(self, rows: Ints, columns: Ints, values: Floats | None) -> None:
        values = np.ones(len(rows)) if values is None else values
        self.waiting.append((rows.astype(np.int32), columns.astype(np.int32), values))
        self.count += len(rows)
        if self.count > max(self.table.nnz, SMALL_CELLS):
            self.total()

    def total(self) -> Matrix:
        if self.waiting:
            rows, columns, values = map(np.concatenate, zip(*self.waiting, strict=True))
            self.table += sparse().csr_array((values, (rows, columns)), shape=self.table.shape)
            self.waiting, self.count = [], 0
        return self.table
