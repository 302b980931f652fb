"""Tuning folds that depend on what the rows hold, and not on their order, units or chunks.

A row's key is a hash of a mixture of its columns. With few distinct keys, the rows are dealt
out in the order of their keys, so the folds are even and identical rows are spread over them.
With many, the key alone picks the fold, and identical rows stay together. Where rows have
clusters, those are the keys, and always stay whole. Where they have times, folds are runs of them.
The keys of a rare outcome are dealt out apart, so that every training part has some.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import Family
from formulareg.numerics.folds import (
    FOLDS,
    MOST_DEALT,
    KeyFolds,
    TimeFolds,
    dealt_in_turn,
    scrambled,
)
from formulareg.numerics.gram import Basis
from formulareg.numerics.rows import Rows

# Keys and summaries are rounded so coarsely that the order of a sum almost never shows.
KEY_STEPS, SUMMARY_STEPS = 2.0**28 / math.e, 2.0**16 / math.e
RARE = 20  # Chance does not put an outcome in one fold if more keys than this have it.

KeyCounts = tuple[np.ndarray, Floats] | None  # Ascending keys and their counts, unless too many.
ByRow = Callable[[Block], np.ndarray]


@dataclass(frozen=True, eq=False)
class Folding:
    held: ByRow  # (k, m) The share of each row that each fold holds.
    forward: bool = False  # Whether a fold is predicted from those before it alone.

    @classmethod
    def of(cls, rows: Rows, basis: Basis, family: Family) -> Folding:
        """For rows with one output. Two passes, of which the second may end early."""
        if (in_time := TimeFolds.of(rows)) is not None:
            return cls(partial(_by_time, in_time), forward=True)
        keys: ByRow
        if clustered := bool(rows.head().labels):
            folds, keys = KeyFolds.of_clusters(rows), _cluster_keys
            held = partial(_by_cluster, folds)
            count = np.inf if folds.hashes is None else len(folds.hashes)
        else:
            keys = _Keys.for_rows(rows, basis).of
            tally = rows.reduce(partial(_tally, keys), _merge_tallies)
            held = partial(_by_key, keys, None if tally is None else (tally[0], _deal(tally[1])))
            count = np.inf if tally is None else tally[1].sum()
        if family.is_linear or count <= FOLDS:  # Then each is a fold.
            return cls(held)
        both = rows.total(partial(_outcomes, keys, family), _merge_outcomes)
        rare = min(filter(None, both), key=lambda each: len(each[0]), default=None)
        if rare is None or not len(rare[0]):
            return cls(held)
        counts = np.ones(len(rare[0])) if clustered else rare[1]
        return cls(partial(_with_rare, held, keys, rare[0], _deal(counts)))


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


def _tally(keys: ByRow, blocks: Iterator[Block]) -> KeyCounts:
    tally: KeyCounts = np.empty(0, dtype=np.uint64), np.empty(0)
    for block in blocks:
        if (tally := _merge_tallies(tally, (keys(block), block.copies))) is None:
            break
    return tally


def _merge_tallies(a: KeyCounts, b: KeyCounts, most: int = MOST_DEALT) -> KeyCounts:
    if a is None or b is None:
        return None
    keys, places = np.unique(np.concatenate([a[0], b[0]]), return_inverse=True)
    if len(keys) > most:
        return None
    return keys, np.bincount(places, np.concatenate([a[1], b[1]])).astype(float)


def _outcomes(keys: ByRow, family: Family, block: Block) -> list[KeyCounts]:
    """The rows above the response's lower bound, and those below its upper, if they are rare."""
    hashes, sides, none = (
        keys(block),
        family.sides(block.y[0]),
        (np.empty(0, np.uint64), np.empty(0)),
    )
    outcomes = [(hashes[rows], block.copies[rows]) for rows in (sides > -1, sides < 1)]
    return [_merge_tallies(none, each, RARE) for each in outcomes]


def _merge_outcomes(a: list[KeyCounts], b: list[KeyCounts]) -> list[KeyCounts]:
    return [_merge_tallies(*pair, RARE) for pair in zip(a, b, strict=True)]


def _deal(counts: Floats) -> Floats:
    """(FOLDS, d) The share of each key's rows that each fold gets."""
    return dealt_in_turn(counts) / counts


def _cluster_keys(block: Block) -> np.ndarray:
    return scrambled(block.labels[0])


def _by_time(folds: TimeFolds, block: Block) -> np.ndarray:
    return folds(block) == np.arange(FOLDS + 1)[:, None]


def _by_cluster(folds: KeyFolds, block: Block) -> np.ndarray:
    return folds(block.labels[0]) == np.arange(FOLDS)[:, None]


def _by_key(keys: ByRow, dealt: KeyCounts, block: Block) -> np.ndarray:
    """`dealt` has every key and its share in each fold, unless there are too many."""
    hashes = keys(block)
    if dealt is None:
        return (hashes % np.uint64(FOLDS)).astype(np.uint8) == np.arange(FOLDS, dtype=np.uint8)[
            :, None
        ]
    return dealt[1].take(dealt[0].searchsorted(hashes), axis=1, mode="clip")


def _with_rare(held: ByRow, keys: ByRow, rare: np.ndarray, shares: Floats, block: Block) -> Floats:
    hashes = keys(block)
    places = np.minimum(rare.searchsorted(hashes), len(rare) - 1)
    return np.where(rare[places] == hashes, shares[:, places], held(block))
