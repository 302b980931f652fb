"""Tuning folds that depend on what the rows hold, and not on their order, units or chunks.

A row's key is a hash of a mixture of its columns. With few distinct keys, the rows are dealt
out in the order of their keys, so the folds are even and identical rows are spread over them.
With many, the key alone picks the fold, and identical rows stay together. Where rows have
clusters, those are the keys, and always stay whole. Where they have times, folds are runs of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block, concatenate
from formulareg.numerics.folds import FOLDS, MOST_DEALT, KeyFolds, TimeFolds, scrambled
from formulareg.numerics.gram import Basis
from formulareg.numerics.rows import Rows
from formulareg.solvers.penalised.sums import Summer, summer

# Keys and summaries are rounded so coarsely that the order of a sum almost never shows.
KEY_STEPS, SUMMARY_STEPS = 2.0**28 / math.e, 2.0**16 / math.e

KeyCounts = tuple[np.ndarray, Floats] | None  # Ascending keys and their counts, unless too many.
Split = Callable[[Block], Iterator[Block]]  # A block's rows in each fold.


def fold_sums(rows: Rows, basis: Basis, in_time: TimeFolds | None) -> list[Any]:
    """The sums of each fold that has rows, for rows with one output.

    Three passes, of which the second ends early where there are many distinct rows.
    """
    split: Split
    if in_time is not None:
        split = partial(_by_time, in_time)
    elif rows.head().labels:
        split = partial(_by_cluster, KeyFolds.of_clusters(rows))
    else:
        keys = _Keys.for_rows(rows, basis)
        tally = rows.reduce(partial(_tally, keys), _merge_tallies)
        split = partial(_by_key, keys, None if tally is None else (tally[0], _deal(tally[1])))
    sums = rows.reduce(partial(_fold_sums, summer(rows, basis), split), _merge_sums)
    return [sums[fold] for fold in sorted(sums)]


@dataclass(frozen=True, eq=False)
class _Keys:
    lowest: Floats  # (k + 1,) Of the dense columns and the output.
    mixture: Floats  # (p + 1,)

    @classmethod
    def for_rows(cls, rows: Rows, basis: Basis) -> _Keys:
        """Columns are scaled to their range, then told apart by their means and the output's."""
        layout = rows.layout
        lowest, highest, sums = rows.total(partial(_summary, basis.shift), _merge_summaries)
        ranges = np.where(highest > lowest, highest - lowest, np.inf)
        weight, above = sums[0, 0], basis.shift - lowest
        numeric = ~layout.indicator[layout.dense]
        # A level is known by its share of the rows and of the output, never by its position.
        marks = (sums[0] + np.pi * (sums[1] + above[-1] * sums[0]) / ranges[-1]) / weight
        means = (sums[0, layout.dense] / weight + above[:-1]) / ranges[:-1]
        marks[layout.dense[numeric]] = means[numeric]
        mixture = 1 + _scramble(marks * SUMMARY_STEPS) / 2.0**64
        mixture[~layout.indicator] *= np.isin(np.flatnonzero(~layout.indicator), layout.dense)
        mixture[layout.dense[numeric]] /= ranges[:-1][numeric]
        lowest[:-1][~numeric] = 0
        return cls(lowest, np.append(mixture, np.pi / ranges[-1]) * KEY_STEPS)

    def of(self, block: Block) -> np.ndarray:
        raised = replace(block, table=block.table - self.lowest[:, None])
        return _scramble(raised.dot(self.mixture[:-1]) + self.mixture[-1] * raised.y[0])


def _scramble(values: Floats) -> np.ndarray:
    """A hash of each value's nearest whole number."""
    return scrambled(np.rint(values).astype(np.int64).view(np.uint64))


def _summary(shift: Floats, block: Block) -> tuple[Floats, Floats, Floats]:
    """The table's extremes, and Σwx and Σwxy, (2, p), with y and numeric columns shifted."""
    layout = block.layout
    weights = block.w
    shifted = replace(block, table=block.table - shift[:, None])
    vectors = np.array([weights, weights * shifted.y[0]])
    sums = shifted.tdot(vectors)
    sums[:, layout.dense] += np.outer(sums[:, 0], shift[:-1] * layout.indicator[layout.dense])
    return block.table.min(axis=1), block.table.max(axis=1), sums


def _merge_summaries(a: tuple[Floats, ...], b: tuple[Floats, ...]) -> tuple[Floats, ...]:
    return np.minimum(a[0], b[0]), np.maximum(a[1], b[1]), a[2] + b[2]


def _tally(keys: _Keys, blocks: Iterator[Block]) -> KeyCounts:
    tally: KeyCounts = np.empty(0, dtype=np.uint64), np.empty(0)
    for block in blocks:
        counts = block.copies
        tally = _merge_tallies(tally, (keys.of(block), counts))
        if tally is None:
            break
    return tally


def _merge_tallies(a: KeyCounts, b: KeyCounts) -> KeyCounts:
    if a is None or b is None:
        return None
    keys, places = np.unique(np.concatenate([a[0], b[0]]), return_inverse=True)
    if len(keys) > MOST_DEALT:
        return None
    return keys, np.bincount(places, np.concatenate([a[1], b[1]])).astype(float)


def _deal(counts: Floats) -> Floats:
    """(FOLDS, d) The share of each key's rows that each fold gets when they are dealt in turn."""
    ends = np.append(0, np.cumsum(counts))
    return np.diff(np.ceil((ends - np.arange(FOLDS)[:, None]) / FOLDS), axis=1) / counts


def _fold_sums(sum_up: Summer, split: Split, blocks: Iterator[Block]) -> dict[int, Any]:
    sums: dict[int, Any] = {}
    waiting: list[list[Block]] = [[] for _ in range(FOLDS + 1)]

    def flush(fold: int) -> None:
        _merge_sums(sums, {fold: sum_up([concatenate(waiting[fold])])})
        waiting[fold].clear()

    for block in blocks:
        for fold, part in enumerate(split(block)):
            if len(part):
                waiting[fold].append(part)
            # Products of a tenth of a block would cost more to add up than to compute.
            if sum(map(len, waiting[fold])) >= block.layout.block_rows // 2:
                flush(fold)
    for fold in range(FOLDS + 1):
        if waiting[fold]:
            flush(fold)
    return sums


def _by_time(folds: TimeFolds, block: Block) -> Iterator[Block]:
    return _split(block, folds(block))


def _by_cluster(folds: KeyFolds, block: Block) -> Iterator[Block]:
    return _split(block, folds(block.labels[0]))


def _by_key(keys: _Keys, dealt: KeyCounts, block: Block) -> Iterator[Block]:
    """`dealt` has every key and its share in each fold, unless there are too many."""
    hashes = keys.of(block)
    if dealt is None:
        return _split(block, (hashes % np.uint64(FOLDS)).astype(np.uint8))
    return _spread(block, dealt[1].take(dealt[0].searchsorted(hashes), axis=1, mode="clip"))


def _split(block: Block, folds: np.ndarray) -> Iterator[Block]:
    return (block.take((folds == fold).nonzero()[0]) for fold in range(folds.max() + 1))


def _spread(block: Block, shares: Floats) -> Iterator[Block]:
    for share in shares:
        rows = share.nonzero()[0]
        part = block.take(rows)
        part.weights = share[rows] if part.weights is None else share[rows] * part.weights
        yield part


def _merge_sums(earlier: dict[int, Any], later: dict[int, Any]) -> dict[int, Any]:
    for fold, more in later.items():
        earlier[fold] = earlier[fold] + more if fold in earlier else more
    return earlier
