"""The values from which a transform learns, in memory or a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np

from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import MOST_BLOCK_ROWS

Measure = Callable[[Floats, Floats | None], Any]
Counts = tuple[Floats, Floats]  # Distinct values, ascending, and how often each occurs.

MOST_DISTINCT_STREAMED = 10_000_000
EDGES = 4096  # Bins that narrow the search for a quantile of streamed values.


@dataclass(frozen=True)
class Sample:
    """`scan(measure, merge)` makes one pass, measuring each chunk's complete rows.

    A measure takes the values, (m, k), and the rows' frequencies, (m,) or None.
    """

    scan: Callable[[Measure, Callable[[Any, Any], Any]], Any]
    widths: tuple[int, ...]  # The columns of each input. They add up to k.
    in_memory: bool

    def sum(self, values: Callable[[Floats], Floats]) -> Floats:
        """The sum over the rows of values(x), which has a row for each."""

        def measure(x: Floats, freq: Floats | None) -> Floats:
            runs = (slice(at, at + MOST_BLOCK_ROWS) for at in range(0, len(x), MOST_BLOCK_ROWS))
            return sum(  # type: ignore[return-value]
                values(x[run]).sum(axis=0) if freq is None else freq[run] @ values(x[run])
                for run in runs
            )

        return self.scan(measure, add)

    def mean(self, values: Callable[[Floats], Floats]) -> tuple[Floats, float]:
        """The mean of values(x), (m, s), and the number of rows."""
        sums = self.sum(lambda x: np.vstack([np.ones(len(x)), values(x).T]).T)
        return sums[1:] / sums[0], sums[0]

    def extremes(self) -> tuple[float, float]:
        return self.scan(
            lambda x, _: (float(x.min()), float(x.max())),
            lambda a, b: (min(a[0], b[0]), max(a[1], b[1])),
        )

    def distinct(self) -> Floats:
        return self.scan(lambda x, freq: _count(x[:, 0], freq), _merge_counts)[0]

    def quantiles(self, shares: Floats, low: float = -np.inf, high: float = np.inf) -> Floats:
        """Exact quantiles, R's type 7, of the values between the bounds."""
        if not len(shares):
            return shares

        def scan(measure: Measure, merge: Callable[[Any, Any], Any]) -> Any:
            def within(x: Floats, freq: Floats | None) -> Any:
                inside = (x[:, 0] >= low) & (x[:, 0] <= high)
                return measure(x[inside, 0], None if freq is None else freq[inside])

            return self.scan(within, merge)

        if self.in_memory:
            values, freq = scan(lambda *copied: copied, _merge_counts)
            if freq is None:
                values.sort()
                return np.quantile(values, shares, overwrite_input=True)
            values, counts = _count(values, freq)
            ends = np.cumsum(counts)
            places = shares * (ends[-1] - 1)
        else:
            values, ends, places = _near_quantiles(scan, shares)
        below, above = (
            values[np.searchsorted(ends, f(places), "right")] for f in (np.floor, np.ceil)
        )
        return below + (places - np.floor(places)) * (above - below)


def _near_quantiles(scan: Callable[..., Any], shares: Floats) -> tuple[Floats, Floats, Floats]:
    """In three passes, the few values around each quantile, their last ranks, and its own."""
    edges = scan(_sketch, lambda a, b: _thin(*_merge_counts(a, b)))[0]
    totals = scan(lambda x, freq: np.bincount(edges.searchsorted(x), freq, len(edges) + 1), add)
    bin_ends = np.cumsum(totals)
    places = shares * (bin_ends[-1] - 1)
    wanted = np.zeros(len(totals), dtype=bool)
    wanted[bin_ends.searchsorted([np.floor(places), np.ceil(places)], "right")] = True

    def in_wanted_bins(x: Floats, freq: Floats | None) -> Counts:
        chosen = wanted[edges.searchsorted(x)]
        return _count(x[chosen], None if freq is None else freq[chosen])

    values, counts = scan(in_wanted_bins, _merge_counts)
    passed_over = np.cumsum(totals * ~wanted)[edges.searchsorted(values)]
    return values, np.cumsum(counts) + passed_over, places


def _count(x: Floats, freq: Floats | None) -> Counts:
    if freq is None:
        values, counts = np.unique(x, return_counts=True)
        return values, counts.astype(float)
    values, places = np.unique(x, return_inverse=True)
    return values, np.asarray(np.bincount(places, freq, len(values)), float)


def _merge_counts(a: Counts, b: Counts) -> Counts:
    if len(a[0]) + len(b[0]) > MOST_DISTINCT_STREAMED:
        raise ValueError(
            f"its knots would need more than {MOST_DISTINCT_STREAMED:,} distinct values in "
            "memory. Give knots=, or use bs or ns"
        )
    return _count(np.concatenate([a[0], b[0]]), np.concatenate([a[1], b[1]]))


def _sketch(x: Floats, freq: Floats | None) -> Counts:
    return _thin(*_count(x, freq))


def _thin(values: Floats, counts: Floats) -> Counts:
    """At most EDGES values that split the counts about evenly."""
    if len(values) <= EDGES:
        return values, counts
    ends = np.cumsum(counts)
    chosen = np.unique(ends.searchsorted(np.linspace(0, ends[-1], EDGES + 1)[1:]))
    return values[chosen], np.diff(ends[chosen], prepend=0)
