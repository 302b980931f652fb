"""What a penalised fit keeps of its rows: their cross-products, or the rows if they are fewer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block, concatenate
from formulareg.numerics.gram import Basis, cross_products
from formulareg.numerics.rows import Rows

COLUMNS_A_ROW = 4  # From here, keeping the rows costs less than their cross-products.


@dataclass(frozen=True, eq=False)
class Products:
    """Z'WZ, for Z the shifted columns, of which the first is ones, and then the outputs."""

    weight: float
    matrix: Floats

    @classmethod
    def of(cls, basis: Basis, blocks: Iterable[Block]) -> Products:
        gram = cross_products(basis, blocks)
        return cls(gram.weight, gram.matrix)

    def __add__(self, other: Products) -> Products:
        return Products(self.weight + other.weight, self.matrix + other.matrix)

    @property
    def first_row(self) -> Floats:
        return self.matrix[0]

    @property
    def diagonal(self) -> Floats:
        return self.matrix.diagonal()

    def squares(self, combinations: Floats) -> Floats:
        """(s,) The weighted sum of squares of each combination of the columns."""
        return np.maximum(np.einsum("ij,ij->i", combinations @ self.matrix, combinations), 0)

    def moments(
        self, columns: Ints, means: Floats, varies: Bools, centre: Floats | None, scale: Floats
    ) -> Floats:
        """The mean products of these columns, moved from their means to `centre` and scaled."""
        moments = self.matrix.take(columns, axis=0).take(columns, axis=1)
        moments /= self.weight
        moments -= means * means[:, None]
        if not varies.all():
            moments *= varies & varies[:, None]
        if centre is not None:
            moments += centre * centre[:, None]
        moments /= scale
        moments /= scale[:, None]
        return moments


@dataclass(frozen=True, eq=False)
class FewRows:
    """The same, as W½Z."""

    weight: float
    root: Floats

    @classmethod
    def of(cls, basis: Basis, blocks: Iterable[Block]) -> FewRows:
        block = concatenate(list(blocks))
        shifted = Block(block.layout, basis.apply(block), block.codes, block.values)
        weights = block.w
        columns = np.hstack([shifted.to_dense(), shifted.y.T])
        return cls(weights.sum(), columns * np.sqrt(weights)[:, None])

    def __add__(self, other: FewRows) -> FewRows:
        return FewRows(self.weight + other.weight, np.vstack([self.root, other.root]))

    @property
    def first_row(self) -> Floats:
        return self.root[:, 0] @ self.root

    @property
    def diagonal(self) -> Floats:
        return np.einsum("ij,ij->j", self.root, self.root)

    def squares(self, combinations: Floats) -> Floats:
        return np.square(combinations @ self.root.T).sum(axis=1)

    def moments(
        self, columns: Ints, means: Floats, varies: Bools, centre: Floats | None, scale: Floats
    ) -> Floats:
        """A root of the moments: they are its cross-products."""
        ones = self.root[:, :1]
        root = (self.root[:, columns] - ones * means) * varies
        if centre is not None:
            root += ones * centre
        return root / (scale * np.sqrt(self.weight))


Sums = Products | FewRows
Summer = Callable[[Iterable[Block]], Any]


def summer(rows: Rows, basis: Basis) -> Summer:
    """The fold from blocks of these rows to their sums."""
    few = rows.in_memory and COLUMNS_A_ROW * rows.size <= rows.layout.width
    return partial(FewRows.of if few else Products.of, basis)
