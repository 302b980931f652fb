"""Least squares without each fold in turn, from cross-products that are taken once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from operator import add

import numpy as np

from formulareg import progress
from formulareg.numerics.blocks import Block, concatenate
from formulareg.numerics.factorisation import RankCheck, column_norms, factorise
from formulareg.numerics.folds import Folds
from formulareg.numerics.gram import Basis, Gram, cross_products
from formulareg.numerics.rows import Rows, YieldedRows
from formulareg.solvers.least_squares import LeastSquaresSolution, solve_factored

MOST_CELLS = 250_000_000  # 2 GB for the blocks and the Grams in use. Past it, folds are refitted.
KEPT_CELLS = 5_000_000  # If the folds' Grams take more than this and the rows, none is kept.


def _cells(rows: Rows) -> tuple[int, int]:
    """The numbers in a row, and in a Gram."""
    layout, free = rows.layout, len(Basis.for_rows(rows).free) + rows.layout.outputs
    held = len(layout.dense) + 2 * len(layout.groups) + layout.outputs
    return held, free**2 + (layout.width + layout.outputs - free) * held


def fits_in_memory(rows: Rows, folds: Folds) -> bool:
    row, gram = _cells(rows)
    return len(folds.rows) * row + 4 * len(folds).bit_length() * gram <= MOST_CELLS


def fold_fits(rows: Rows, folds: Folds) -> Iterator[tuple[list[Block], list[LeastSquaresSolution]]]:
    """Each fold's blocks, with the solutions from the other folds, or none if they need a refit."""
    blocks, basis = _blocks_by_fold(rows, folds), Basis.for_rows(rows.less_offset())
    (row, cells), every = _cells(rows), range(len(folds))

    def summer(basis: Basis) -> Callable[[range], Gram]:
        if len(folds) * cells > max(KEPT_CELLS, 4 * len(folds.rows) * row):
            return lambda run: cross_products(basis, _joined(blocks[run.start : run.stop]))
        grams = [cross_products(basis, map(Block.less_offset, each)) for each in blocks]
        return lambda run: reduce(add, grams[run.start : run.stop])

    gram_of = first_gram_of = summer(basis)
    whole, first_basis = gram_of(every), basis
    overflows = not np.isfinite(whole.matrix.trace())  # factorise() reports that.
    if overflows or len(RankCheck(basis, whole, column_norms(basis, whole)).weak):
        # Columns that are well conditioned in all the rows are nearly always so in most of them.
        basis = factorise(rows.less_offset()).basis
        gram_of = summer(basis)
    others = _all_but_each(gram_of, every)
    first_others = None if gram_of is first_gram_of else _all_but_each(first_gram_of, every)
    with progress.bar("Cross-validating", len(folds), "fold") as advance:
        for fold, gram in enumerate(others):
            training = YieldedRows(
                partial(_joined, blocks[:fold] + blocks[fold + 1 :]), rows.layout
            )
            norms = column_norms(first_basis, next(first_others) if first_others else gram)
            check = RankCheck(basis, gram, norms)
            if len(check.weak):
                solutions = []
            else:
                # A prediction has no use for the last digit, which a small fit goes back for.
                solutions = solve_factored(training, replace(check.factorisation(), small=False))
            yield blocks[fold], solutions
            advance()


def _blocks_by_fold(rows: Rows, folds: Folds) -> list[list[Block]]:
    """The folds take turns, so that all draw on a stretch of the table while it is in the cache."""
    blocks: list[list[Block]] = [[] for _ in range(len(folds))]
    step, bounds = rows.layout.block_rows, folds.bounds
    turns = sorted(
        (at - bounds[fold], fold, slice(at, min(at + step, bounds[fold + 1])))
        for fold in range(len(folds))
        for at in range(bounds[fold], bounds[fold + 1], step)
    )
    for _, fold, span in turns:
        block = rows.take(folds.rows[span])
        if folds.copies is not None:
            copies = folds.copies[span]
            block = replace(block, weights=block.weights / block.freq * copies, freq=copies)  # type: ignore[operator]
        blocks[fold].append(block)
    return blocks


def _all_but_each(
    gram_of: Callable[[range], Gram], folds: range, outside: Gram | None = None
) -> Iterator[Gram]:
    """Each sum of all but one, by halves. Subtracting from the total would lose digits."""
    if len(folds) == 1:
        assert outside is not None
        yield outside
        return
    halves = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    for half, other in (halves, halves[::-1]):
        total = gram_of(other)
        yield from _all_but_each(gram_of, half, total if outside is None else outside + total)


def _joined(by_fold: list[list[Block]]) -> Iterator[Block]:
    """Small folds are joined, since a pass costs much for each block."""
    waiting: list[Block] = []
    count = 0
    for block in map(Block.less_offset, chain(*by_fold)):
        waiting.append(block)
        if (count := count + len(block)) >= block.layout.block_rows // 2:
            yield concatenate(waiting)
            waiting, count = [], 0
    if waiting:
        yield concatenate(waiting)
