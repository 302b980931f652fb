"""The weighted mean and spread of each column."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from formulareg.numerics.arrays import Floats, refuse_overflow
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class Moments:
    """Each array is (p + t,): the columns, then the outputs."""

    weight: float
    means: Floats
    variances: Floats

    @classmethod
    def of(cls, rows: Rows) -> Moments:
        """One pass."""
        layout, first = rows.layout, rows.head().table[:, 0]
        origin = np.zeros(layout.width + layout.outputs)
        origin[layout.dense], origin[layout.width :] = np.split(first, [len(layout.dense)])
        with np.errstate(over="ignore", invalid="ignore"):
            sums = rows.total(partial(_sums, first))
        refuse_overflow(sums)
        means, squares = sums[1:].reshape(2, -1) / sums[0]
        return cls(sums[0], origin + means, np.maximum(squares - means**2, 0))


def _sums(origin: Floats, block: Block) -> Floats:
    """Large, close values would lose their spread when squared, so they lose the origin first."""
    moved = replace(block, table=block.table - origin[:, None])
    values = [None if each is None else each**2 for each in block.values]
    squared, w = replace(moved, table=moved.table**2, values=values), block.w
    return np.concatenate([[w.sum()], moved.tdot(w), moved.y @ w, squared.tdot(w), squared.y @ w])
