"""What a solver fits: rows that can be read again and again, a block at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, Literal, TypeVar

import numpy as np

from formulareg import threads
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block, Layout, concatenate

State = TypeVar("State")
Fold = Callable[[Iterator[Block]], State]
Merge = Callable[[State, State], State]

THREADED_COLUMNS = 64  # With fewer, numpy's calls are so short that threads queue for the GIL.


class Rows(ABC):
    """The usable rows of a design: finite, with positive weights, always in the same order."""

    layout: Layout
    in_memory: bool = True

    @property
    def size(self) -> int:
        """The number of rows held."""
        return self.total(len)

    @property
    def nobs(self) -> int:
        """The number of rows, each counted as many times as its frequency."""
        return round(self.total(lambda block: block.copies.sum()))

    def take(self, rows: Ints | slice) -> Block:
        """The chosen rows as one block. Only rows in memory offer this."""
        return concatenate(list(self.blocks())).take(rows)

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Every row, in order, in this process. No block is empty."""

    def head(self) -> Block:
        """Some of the first rows. This is cheap wherever the rows live."""
        return self.take(slice(0, 256))

    def reduce(self, fold: Fold[State], merge: Merge[State]) -> State:
        """One pass: fold each partition's blocks to a state, and merge the states in row order.

        Both functions may run in other threads or processes, so they must be free of side effects.
        A partition always has a block.
        """
        return fold(self.blocks())

    def on_worker(self, job: Callable[[], State]) -> State:
        """Run a job that holds rows, or reads them in order, in a process that rows may go to.

        That may be another process, so the job must be free of side effects.
        """
        return job()

    def total(self, measure: Callable[[Block], State], merge: Merge[Any] = add) -> State:
        """One pass: the sum, or another merge, of a measure of each block."""
        return self.reduce(lambda blocks: reduce(merge, map(measure, blocks)), merge)

    def gather(self, measure: Callable[[Block], Floats]) -> Floats:
        """One pass: a measure of each row, joined along the last axis."""
        return np.concatenate(self.total(lambda block: [measure(block)], _extend), axis=-1)

    def map(self, change: Callable[[Block], Block], layout: Layout | None = None) -> Rows:
        """The same rows with each block changed, row for row."""
        return MappedRows(self, change, layout or self.layout)

    def reweighted(self, weights: Callable[[Block], Floats]) -> Rows:
        """The same rows with other weights, some of which may be zero."""
        return _Reweighted(self, lambda block: replace(block, weights=weights(block)), self.layout)

    def less_offset(self) -> Rows:
        """With the offset taken from the outputs, as it may be where there is no link."""
        if not self.layout.offset:
            return self
        return self.map(Block.less_offset, replace(self.layout, offset=False))

    def cached(self, order: Literal["C", "F"] = "C", step: int | None = None) -> Rows:
        """For many passes: rows in memory are encoded once. With "F", each row is contiguous."""
        if not self.in_memory:
            return self
        table = np.empty((len(self.layout.dense) + self.layout.outputs, self.size), order=order)
        rest, at = [], 0
        for block in self.blocks():
            table[:, at : (at := at + len(block))] = block.table
            rest.append(replace(block, table=np.empty((0, len(block)))))
        return BlockRows(replace(concatenate(rest), layout=self.layout, table=table), step)

    def output(self, index: int) -> Rows:
        """The same rows with one of the outputs alone."""
        if self.layout.outputs == 1:
            return self
        return self.map(partial(_one_output, index), replace(self.layout, outputs=1))


def _one_output(index: int, block: Block) -> Block:
    return block.with_outputs(block.y[index : index + 1])


def _extend(earlier: list[Floats], later: list[Floats]) -> list[Floats]:
    earlier.extend(later)
    return earlier


def reduce_in_runs(rows: Rows, step: int, fold: Fold[State], merge: Merge[State]) -> State:
    """A pass over rows in memory, in blocks of `step`. If long and wide, it goes to threads."""
    starts = range(0, rows.size, step)
    if len(starts) < 2 or (count := min(rows.layout.runs(rows.size), len(starts))) < 2:
        return fold(rows.blocks())
    if len(rows.layout.dense) < THREADED_COLUMNS:
        with threads.one_blas_thread():  # Beside a busy process, its threads wait on each block.
            return fold(rows.blocks())

    def run(number: int) -> State:
        own = starts[len(starts) * number // count : len(starts) * (number + 1) // count]
        return fold(rows.take(slice(at, at + step)) for at in own)

    with threads.shared(partial(run, number) for number in range(count)) as states:
        return reduce(merge, states)


class BlockRows(Rows):
    """Rows that are already encoded as one block."""

    def __init__(self, block: Block, step: int | None = None) -> None:
        self.block, self.layout, self.step = block, block.layout, step

    @property
    def size(self) -> int:
        return len(self.block)

    @property
    def nobs(self) -> int:
        return self.size if self.block.freq is None else round(self.block.freq.sum())

    def take(self, rows: Ints | slice) -> Block:
        return self.block.take(rows)

    def blocks(self) -> Iterator[Block]:
        return self.block.pieces(self.step or self.layout.block_rows)

    def reduce(self, fold: Fold[State], merge: Merge[State]) -> State:
        return reduce_in_runs(self, self.step or self.layout.block_rows, fold, merge)


class YieldedRows(Rows):
    """Rows in this process, whose blocks a function yields afresh for each pass."""

    def __init__(self, blocks: Callable[[], Iterator[Block]], layout: Layout) -> None:
        self._blocks, self.layout = blocks, layout

    def blocks(self) -> Iterator[Block]:
        return self._blocks()

    def head(self) -> Block:
        return next(self.blocks())


class MappedRows(Rows):
    """Other rows seen through a function of their blocks."""

    def __init__(self, rows: Rows, change: Callable[[Block], Block], layout: Layout) -> None:
        self.rows, self.change, self.layout = rows, change, layout
        self.in_memory = rows.in_memory

    @property
    def size(self) -> int:
        return self.rows.size

    @property
    def nobs(self) -> int:
        return self.rows.nobs

    def take(self, rows: Ints | slice) -> Block:
        return self.change(self.rows.take(rows))

    def blocks(self) -> Iterator[Block]:
        return map(self.change, self.rows.blocks())

    def head(self) -> Block:
        return self.change(self.rows.head())

    def reduce(self, fold: Fold[State], merge: Merge[State]) -> State:
        change = self.change
        return self.rows.reduce(lambda blocks: fold(map(change, blocks)), merge)

    def on_worker(self, job: Callable[[], State]) -> State:
        return self.rows.on_worker(job)


class _Reweighted(MappedRows):
    def head(self) -> Block:
        """The first rows as they were, since all their new weights may be zero."""
        return self.rows.head()
