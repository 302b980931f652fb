"""Dealing things to folds, and the mean loss that the folds give between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from formulareg.errors import DataError, check_whole
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows

FOLDS = 10
MOST_DEALT = 10_000  # From this many distinct keys, chance leaves the folds even enough.
# Up to this many copies are shuffled one by one. Past it each picks its fold independently,
# which leaves the folds even to about one part in a thousand.
MOST_SHUFFLED_COPIES = 10_000_000
MAX_ENTRIES = 200_000_000  # Counts of copies by row and fold: 1.6 GB.


def shuffled(count: int, seed: int | None) -> Ints:
    """The order that scikit-learn gives `count` rows for random_state=seed."""
    if seed is not None:
        check_whole("seed", seed, 0, 2**32 - 1)
    return np.random.RandomState(seed).permutation(count)


def dealt(order: Ints, folds: int) -> np.ndarray:
    """The fold of each thing, when this order of them is cut into even runs, as KFold does."""
    numbers = np.arange(folds, dtype=np.min_scalar_type(folds))
    labels = np.empty(len(order), numbers.dtype)
    labels[order] = numbers.repeat((numbers < len(order) % folds) + len(order) // folds)
    return labels


def dealt_in_turn(counts: Floats, folds: int = FOLDS) -> Floats:
    """(folds, d) How many of each thing's copies each fold gets, when they are dealt like cards."""
    ends = np.append(0, np.cumsum(counts))
    return np.diff(np.ceil((ends - np.arange(folds)[:, None]) / folds), axis=1)


def forward(periods: int, folds: int) -> Ints:
    """The run of each period, as in TimeSeriesSplit. Run 0 only trains, and takes the remainder."""
    folds = min(folds, periods - 1)
    return np.maximum(folds - np.arange(periods)[::-1] // (periods // (folds + 1)), 0)


@dataclass(frozen=True, eq=False)
class TimeFolds:
    """Tuning folds, each of which is predicted from those before it."""

    starts: np.ndarray  # The first time of each but the first.

    @classmethod
    def of(cls, rows: Rows) -> TimeFolds | None:
        """One pass. None for rows without times, or with one: they are a cross-section."""
        if rows.head().time is None:
            return None
        times = rows.total(lambda block: np.unique(np.asarray(block.time)), np.union1d)
        if len(times) < 2:
            return None
        return cls(times[1:][np.diff(forward(len(times), FOLDS)) > 0])

    def __call__(self, block: Block) -> Ints:
        return self.starts.searchsorted(np.asarray(block.time), "right")


def scrambled(bits: np.ndarray) -> np.ndarray:
    """A hash of each uint64 that no other has (the mixer of SplitMix64)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


@dataclass(frozen=True, eq=False)
class KeyFolds:
    """Tuning folds that keep the rows of a key whole, whatever their order or chunks."""

    hashes: np.ndarray | None = None  # Of every key, ascending, unless there are too many.

    @classmethod
    def of_clusters(cls, rows: Rows) -> KeyFolds:
        """One pass, which ends early where there are many clusters."""
        if len(rows.head().labels) > 1:
            raise DataError(
                "Tuning holds out clusters of one kind, and this model has two. Pass cluster= the "
                "one whose new members you want to predict."
            )
        hashes = rows.reduce(_cluster_hashes, _union)
        if hashes is not None and len(hashes) < 2:
            raise DataError(
                "Tuning holds out whole clusters, and all the rows used are in one. Cluster by a "
                "column that varies, or give the penalty or k as a number."
            )
        return cls(hashes)

    def __call__(self, keys: np.ndarray) -> np.ndarray:
        """(m,) The fold of each key. With fewer keys than folds, each has its own."""
        hashes = scrambled(keys)
        if self.hashes is None:
            return (hashes % np.uint64(FOLDS)).astype(np.uint8)
        folds = dealt(np.arange(len(self.hashes)), FOLDS)
        return folds.take(self.hashes.searchsorted(hashes), mode="clip")


def _cluster_hashes(blocks: Iterator[Block]) -> np.ndarray | None:
    hashes: np.ndarray | None = np.empty(0, np.uint64)
    for block in blocks:
        if (hashes := _union(hashes, scrambled(block.labels[0]))) is None:
            break
    return hashes


def _union(a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray | None:
    both = None if a is None or b is None else np.union1d(a, b)
    return None if both is None or len(both) > MOST_DEALT else both


@dataclass(frozen=True, eq=False)
class PooledLoss:
    """m = Σ s·l over k folds with the mean losses l and the shares s of all the weight.

    Its standard error is √(k / (k - 1) · Σ s²(l - m)²): for equal shares, the SD of l over √k.
    """

    count: float
    mean: Floats
    squared_shares: float  # Σs²
    centre: Floats  # Σs²l / Σs²
    spread: Floats  # Σs²(l - centre)²

    @classmethod
    def of(cls, losses: Floats, shares: Floats, copies: Floats | None = None) -> PooledLoss:
        """For losses (..., k). A fold with `copies` is that many, which divide its share."""
        squares = shares**2 if copies is None else shares**2 / copies
        count, total = len(shares) if copies is None else copies.sum(), squares.sum()
        centre = (losses * squares).sum(axis=-1) / total
        spread = ((losses - centre[..., None]) ** 2 * squares).sum(axis=-1)
        return cls(count, (losses * shares).sum(axis=-1), total, centre, spread)

    def __add__(self, other: PooledLoss) -> PooledLoss:
        total, gap = self.squared_shares + other.squared_shares, other.centre - self.centre
        part = other.squared_shares / total
        spread = self.spread + other.spread + gap**2 * self.squared_shares * part
        count, mean = self.count + other.count, self.mean + other.mean
        return PooledLoss(count, mean, total, self.centre + gap * part, spread)

    @classmethod
    def stacked(cls, each: Sequence[PooledLoss]) -> PooledLoss:
        """The losses of several models on the same folds, along a new last axis."""
        mean, centre, spread = np.stack([(p.mean, p.centre, p.spread) for p in each], axis=-1)
        return cls(each[0].count, mean, each[0].squared_shares, centre, spread)

    @property
    def standard_error(self) -> Floats:
        spread = self.spread + self.squared_shares * (self.centre - self.mean) ** 2
        return np.sqrt(spread * self.count / (self.count - 1 or np.nan))


@dataclass(frozen=True, eq=False)
class Folds:
    """E entries, fold after fold. A row has several only if its copies fall in several folds."""

    rows: Ints  # (E,) Ascending within each fold.
    bounds: Ints  # (k + 1,) Where each fold's entries begin.
    copies: Floats | None = None  # (E,) With freq_weights, the copies that an entry stands for.
    singly: bool = False  # Whether each copy is a fold to itself.
    forward: bool = False  # Whether a fold is predicted from earlier rows only. Some are in none.

    @classmethod
    def leave_one_out(cls, size: int, freq: Floats | None) -> Folds:
        return cls(np.arange(size), np.arange(size + 1), freq, singly=True)

    @classmethod
    def labelled(cls, labels: np.ndarray, freq: Floats | None) -> Folds:
        """From each row's fold, numbered from 0 without gaps."""
        sizes = np.bincount(labels)
        if freq is None and len(sizes) == len(labels):
            return cls.leave_one_out(len(labels), None)
        # Narrow labels get a radix sort.
        rows = labels.astype(np.min_scalar_type(len(sizes)), copy=False).argsort(kind="stable")
        return cls(rows, np.append(0, sizes.cumsum()), None if freq is None else freq[rows])

    @classmethod
    def in_turn(cls, order: Ints, folds: int, freq: Floats | None) -> Folds:
        """Rows and their copies are dealt like cards, so any run of this order is spread evenly."""
        if freq is None:
            return cls.labelled(np.argsort(order) % folds, None)
        counts = dealt_in_turn(freq[order], folds)[:, np.argsort(order)]
        labels, rows = counts.nonzero()
        return cls(rows, labels.searchsorted(np.arange(folds + 1)), counts[labels, rows])

    @classmethod
    def in_time(cls, ranks: Ints, folds: int, freq: Floats | None) -> Folds:
        """From the rank of each row's time."""
        runs = forward(int(ranks.max()) + 1, folds)[ranks]
        ends = np.bincount(runs).cumsum()
        rows = runs.argsort(kind="stable")[ends[0] :]
        return cls(rows, ends - ends[0], None if freq is None else freq[rows], forward=True)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def span(self, fold: int) -> slice:
        return slice(self.bounds[fold], self.bounds[fold + 1])

    def count(self, entries: Bools) -> int:
        """How many rows these entries stand for."""
        return int(entries.sum() if self.copies is None else self.copies[entries].sum())

    def weights(self, weights: Floats | None, freq: Floats | None) -> Floats:
        """(E,) Each entry's share of its row's weight, which includes the frequency."""
        if weights is None:
            return np.ones(len(self.rows))
        if freq is None or self.copies is None:
            return weights[self.rows]
        return (weights / freq)[self.rows] * self.copies

    def pooled(self, losses: Floats, weights: Floats) -> tuple[float, float]:
        """Σwl / Σw and its standard error. Entries of weight zero may have any loss."""
        starts = self.bounds[:-1]
        sums = np.add.reduceat(np.where(weights > 0, weights * losses, 0.0), starts)
        totals = np.add.reduceat(weights, starts)
        scored = totals > 0
        copies = self.copies[scored] if self.singly and self.copies is not None else None
        pooled = PooledLoss.of(sums[scored] / totals[scored], totals[scored] / totals.sum(), copies)
        return float(pooled.mean), float(pooled.standard_error)

    def by_row(self, values: Floats, size: int) -> Floats:
        """(E,) to (n,): the mean over a row's copies, of those that are not NaN."""
        if self.forward or len(self.rows) == size:
            placed = np.full(size, np.nan)
            placed[self.rows] = values
            return placed
        copies = self.copies * ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            sums = np.bincount(self.rows, copies * np.nan_to_num(values))
            return sums / np.bincount(self.rows, copies)


def spread_copies(freq: np.ndarray, folds: int, seed: int | None) -> Folds:
    """Deal the copies of each row as repeated rows would be dealt."""
    size, nobs = len(freq), int(freq.sum())
    if nobs <= MOST_SHUFFLED_COPIES:
        labels = dealt(shuffled(nobs, seed), folds).astype(np.intp)
        cells, copies = np.unique(labels * size + np.arange(size).repeat(freq), return_counts=True)
    elif size * folds <= MAX_ENTRIES:
        counts = np.random.default_rng(seed).multinomial(freq, np.full(folds, 1 / folds)).T.ravel()
        cells = counts.nonzero()[0]
        copies = counts[cells]
    else:
        raise DataError(
            f"With freq_weights, rows times folds may be at most {MAX_ENTRIES:,}. Use fewer folds."
        )
    bounds = np.unique(cells.searchsorted(np.arange(folds + 1) * size))
    return Folds(cells % size, bounds, copies.astype(float))
