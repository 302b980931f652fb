"""A factor such as c:d has a cell for each pair of levels, of which few may occur."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from formulareg.numerics.absorbing.crossing import FEWEST_MERGED
from formulareg.numerics.arrays import SMALL_CELLS, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows

Cells = tuple[Ints | None, ...]  # Those that occur, ascending. None for a plain factor.


def numbered(rows: Rows) -> tuple[Rows, Cells]:
    """The rows with only the cells that occur numbered, in factors that cross several."""
    shapes = rows.layout.absorbed
    if all(len(shape) == 1 for shape in shapes):
        return rows, (None,) * len(shapes)

    def occurring(blocks: Iterator[Block]) -> list[Ints]:
        found = [[np.empty(0, np.intp)] for _ in shapes]
        for block in blocks:
            for pile, cells, shape in zip(found, block.cells, shapes, strict=False):
                pile += [np.unique(cells)] if shape[1:] else []
                if sum(map(len, pile[1:])) > max(len(pile[0]), FEWEST_MERGED):
                    pile[:] = [np.unique(np.concatenate(pile))]
        return [np.unique(np.concatenate(pile)) for pile in found]

    found = rows.reduce(occurring, lambda a, b: list(map(np.union1d, a, b)))
    cells = tuple(each if shape[1:] else None for each, shape in zip(found, shapes, strict=True))
    return renumbered(rows, cells), cells


def renumbered(rows: Rows, cells: Cells) -> Rows:
    """The rows with each factor's cells numbered by their place among these."""
    if all(known is None for known in cells):
        return rows
    shapes, tables = list(rows.layout.absorbed), dict[int, Ints]()
    for at, known in enumerate(cells):
        if known is not None:
            if (size := prod(shapes[at])) <= SMALL_CELLS:  # Looking up beats searching.
                tables[at] = np.zeros(size, dtype=np.intp)
                tables[at][known] = np.arange(len(known))
            shapes[at] = (len(known),)

    def change(block: Block) -> Block:
        numbers = list(block.cells)
        for at, known in enumerate(cells if numbers else ()):
            if known is not None:
                own = numbers[at]
                numbers[at] = tables[at].take(own) if at in tables else known.searchsorted(own)
        return replace(block, cells=numbers)

    return rows.map(change, replace(rows.layout, absorbed=tuple(shapes)))
