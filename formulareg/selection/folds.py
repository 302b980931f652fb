"""Which rows are held out together, and the error that the folds give between them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.fitted import TrainingData
from formulareg.design.levels import Seen, level_numbers
from formulareg.errors import DataError, check_whole, listing
from formulareg.formula.categories import Categories
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.selection.candidate import Candidate

# Up to this many copies are shuffled one by one. Past it each picks its fold independently,
# which leaves the folds even to about one part in a thousand.
MOST_SHUFFLED_COPIES = 10_000_000
MAX_ENTRIES = 200_000_000  # Counts of copies by row and fold: 1.6 GB.


def shuffled(count: int, seed: int | None) -> Ints:
    """The order that scikit-learn gives `count` rows for random_state=seed."""
    if seed is not None:
        check_whole("seed", seed, 0, 2**32 - 1)
    return np.random.RandomState(seed).permutation(count)


@dataclass(frozen=True, eq=False)
class Folds:
    """E entries, fold after fold. A row has several only if its copies fall in several folds."""

    rows: Ints  # (E,) Ascending within each fold.
    bounds: Ints  # (k + 1,) Where each fold's entries begin.
    copies: Floats | None = None  # (E,) With freq_weights, the copies that an entry stands for.
    singly: bool = False  # Whether each copy is a fold to itself.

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
        """m = Σwl / Σw and its standard error. Entries of weight zero may have any loss.

        With W_f and m_f for each of k folds, se² = k / (k - 1) · Σ (W_f / W)² (m_f - m)².
        For folds of equal weight that is the variance of the m_f over k.
        """
        starts, total = self.bounds[:-1], weights.sum()
        sums = np.add.reduceat(np.where(weights > 0, weights * losses, 0.0), starts) / total
        shares, mean = np.add.reduceat(weights, starts) / total, float(sums.sum())
        repeats = self.copies if self.singly and self.copies is not None else 1.0
        count = np.sum(repeats * (shares > 0))
        spread = np.sum((sums - mean * shares) ** 2 / repeats)
        return mean, float(np.sqrt(spread * count / (count - 1))) if count > 1 else np.nan

    def by_row(self, values: Floats, size: int) -> Floats:
        """(E,) to (n,): the mean over a row's copies, of those that are not NaN."""
        if len(self.rows) == size:
            placed = np.empty(size)
            placed[self.rows] = values
            return placed
        copies = self.copies * ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            sums = np.bincount(self.rows, copies * np.nan_to_num(values))
            return sums / np.bincount(self.rows, copies)


def make_folds(
    candidate: Candidate, usable: Bools, folds: Any, groups: Any, seed: int | None
) -> Folds:
    """The folds that the user asks for, over the usable rows of the candidate's table."""
    size, freq = int(np.count_nonzero(usable)), candidate.rows.frame.freq
    freq = None if freq is None else freq[usable]
    one_out = isinstance(folds, str) and folds == "loo"
    if not one_out and (isinstance(folds, str) or hasattr(folds, "__len__")):
        if groups is not None:
            raise DataError("Fold labels already say which rows go together. Leave groups= out.")
        return Folds.labelled(_labels(candidate, usable, folds, "the fold labels"), freq)
    if groups is not None:
        labels = _labels(candidate, usable, groups, "groups=")
        if not one_out:
            labels = _dealt(int(labels.max()) + 1, "groups", folds, seed)[labels]
        return Folds.labelled(labels, freq)
    nobs = size if freq is None else round(freq.sum())
    if one_out or (isinstance(folds, int) and folds == nobs):
        _check_count(2, nobs, "usable rows")
        return Folds.leave_one_out(size, freq)
    if freq is None:
        return Folds.labelled(_dealt(size, "usable rows", folds, seed), None)
    return _spread_copies(freq.astype(np.int64), folds, seed)


def _check_count(folds: Any, count: int, things: str) -> None:
    check_whole("The number of folds", folds, 2)
    if folds > count:
        raise DataError(
            f"{folds:,} folds need as many {things}, and the data have {count:,}. Ask for fewer "
            "folds, or give more data."
        )


def _dealt(count: int, things: str, folds: int, seed: int | None) -> np.ndarray:
    """The fold of each thing, as in scikit-learn's KFold(folds, shuffle=True)."""
    _check_count(folds, count, things)
    numbers = np.arange(folds, dtype=np.min_scalar_type(folds))
    labels = np.empty(count, numbers.dtype)
    labels[shuffled(count, seed)] = numbers.repeat((numbers < count % folds) + count // folds)
    return labels


def _spread_copies(freq: np.ndarray, folds: int, seed: int | None) -> Folds:
    size, nobs = len(freq), int(freq.sum())
    _check_count(folds, nobs, "usable rows")
    if nobs <= MOST_SHUFFLED_COPIES:
        labels = _dealt(nobs, "usable rows", folds, seed).astype(np.intp)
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


def _labels(candidate: Candidate, usable: Bools, given: Any, role: str) -> Ints:
    """A column's name or a vector, as the rank of each usable row's label."""
    values = TrainingData(candidate.rows, candidate.inputs.source).column(given, role)
    found = Categories.of(pd.Series(values, copy=False)[usable])
    if (absent := found.codes < 0).any():
        raise DataError(
            f"Values are missing in {role}, in the rows "
            f"{listing(candidate.table.index[usable][absent])}. Fill them in, or drop those rows."
        )
    present = Seen.of(Categories(found.codes, found.distinct), None).levels(role)
    if len(present) < 2:
        raise DataError(f"Every row has the same value in {role}. Give at least two.")
    return level_numbers(found, {label: rank for rank, label in enumerate(present)})[found.codes]
