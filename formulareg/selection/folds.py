"""Which rows are held out together, and the error that the folds give between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.levels import Seen, level_numbers
from formulareg.errors import DataError, check_whole, listing
from formulareg.formula.categories import Categories
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.folds import PooledLoss, dealt, shuffled
from formulareg.selection.candidate import Candidate

# Up to this many copies are shuffled one by one. Past it each picks its fold independently,
# which leaves the folds even to about one part in a thousand.
MOST_SHUFFLED_COPIES = 10_000_000
MAX_ENTRIES = 200_000_000  # Counts of copies by row and fold: 1.6 GB.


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
        if len(self.rows) == size:
            placed = np.empty(size)
            placed[self.rows] = values
            return placed
        copies = self.copies * ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            sums = np.bincount(self.rows, copies * np.nan_to_num(values))
            return sums / np.bincount(self.rows, copies)


def are_labels(folds: Any) -> bool:
    return folds != "loo" if isinstance(folds, str) else hasattr(folds, "__len__")


def groups_of(candidates: Sequence[Candidate], usable: Bools, folds: Any, groups: Any) -> Any:
    """Each row's group: as given, or else its cluster, unless there are fold labels or neither."""
    if are_labels(folds):
        if groups is not None:
            raise DataError("Fold labels already say which rows go together. Leave groups= out.")
        return None
    if groups is not None:
        return candidates[0].column(groups, "groups=")
    found = []
    for each in candidates:
        ways = [each.table.columns[name] for name in each.inputs.roles.clusters]
        ranked = [(_ranks(each, usable, way, "cluster="), way) for way in ways]
        coarsest = sorted(ranked, key=lambda pair: pair[0].max())
        if ranked[1:] and not _nested(coarsest[1][0], coarsest[0][0]):
            raise DataError(
                "The two kinds of clusters cross, so folds cannot keep both whole. Pass groups= "
                "the one whose new members you want to predict."
            )
        found += coarsest[:1]
    if not all(_nested(a, found[0][0]) and _nested(found[0][0], a) for a, _ in found[1:]):
        raise DataError(
            "The models have different clusters, and all must have the same folds. Give them the "
            "same cluster=, or pass groups=."
        )
    return found[0][1] if found else None


def _nested(inner: Ints, outer: Ints) -> bool:
    outer_of = np.empty(inner.max() + 1, outer.dtype)
    outer_of[inner] = outer
    return np.array_equal(outer_of[inner], outer)


def make_folds(
    candidate: Candidate, usable: Bools, folds: Any, groups: Any, seed: int | None
) -> Folds:
    """The folds over the usable rows of the candidate's table. `groups` come from `groups_of`."""
    size, freq = int(np.count_nonzero(usable)), candidate.frame.freq
    freq, one_out = None if freq is None else freq[usable], isinstance(folds, str)
    if are_labels(folds):
        role = "the fold labels"
        return Folds.labelled(_ranks(candidate, usable, candidate.column(folds, role), role), freq)
    if not one_out:
        check_whole("The number of folds", folds, 2)
    if groups is not None:
        labels = _ranks(candidate, usable, groups, "groups=")
        if not one_out and folds < (count := int(labels.max()) + 1):
            labels = dealt(shuffled(count, seed), folds)[labels]
        return Folds.labelled(labels, freq)
    nobs = size if freq is None else round(freq.sum())
    if (wanted := 2 if one_out else folds) > nobs:
        raise DataError(
            f"{wanted:,} folds need as many usable rows, and the data have {nobs:,}. Ask for fewer "
            "folds, or give more data."
        )
    if one_out or folds == nobs:
        return Folds.leave_one_out(size, freq)
    if freq is None:
        return Folds.labelled(dealt(shuffled(size, seed), folds), None)
    return _spread_copies(freq.astype(np.int64), folds, seed)


def _spread_copies(freq: np.ndarray, folds: int, seed: int | None) -> Folds:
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


def _ranks(candidate: Candidate, usable: Bools, values: Any, role: str) -> Ints:
    """The rank of each usable row's label."""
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
