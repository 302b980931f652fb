"""Products through Bartlett's kernel, K[s, t] = max(1 - |s - t| / (lags + 1), 0).

a'Kb is the sum of the products of their sums over every window of lags + 1 places, over
lags + 1. So K is never formed, and the cost does not grow with the lags. Values lie at
consecutive places, or at the ascending `places` given.
"""

from __future__ import annotations

import numpy as np

from formulareg.numerics.arrays import Floats, Ints, Matrix, sparse, to_dense


def window_sums(series: Floats, lags: int) -> Floats:
    """(n, s) to (n + lags, s): the sum over each window that overlaps the series."""
    running = np.zeros((series.shape[1], len(series) + 2 * lags + 1))
    running[:, lags + 1 : lags + 1 + len(series)] = series.T
    running.cumsum(axis=1, out=running)
    return (running[:, lags + 1 :] - running[:, : -lags - 1]).T


def smoothed(series: Floats, lags: int, places: Ints | None = None) -> Floats:
    """K @ series, for series (n, s). A window's sum changes only where a value enters or leaves."""
    size = len(series)
    places = np.arange(size) if places is None else places
    events = np.concatenate([places, places + lags + 1])
    order = events.argsort(kind="stable")
    lengths, result = np.diff(events[order]) / (lags + 1), np.empty(series.shape)
    areas = np.zeros(2 * size)  # Under the windows' sums, up to each event.
    for values, out in zip(series.T, result.T, strict=True):
        sums = np.concatenate([values, -values])[order].cumsum()
        areas[order[1:]] = (sums[:-1] * lengths).cumsum()
        out[:] = areas[size:] - areas[:size]
    return result


def products(left: Matrix, right: Matrix, lags: int, places: Ints | None = None) -> Floats:
    """left @ K @ right.T, for sparse rows (c, n)."""
    if not lags:
        return to_dense(left @ right.T)
    total = np.zeros((left.shape[0], right.shape[0]))
    for row in np.diff(right.tocsr().indptr).nonzero()[0]:
        total[:, [row]] = left @ smoothed(right[[row]].toarray().T, lags, places)
    return total


def row_forms(left: Matrix, right: Matrix, lags: int, places: Ints | None = None) -> Floats:
    """The diagonal of `products`. With lags, the two sides must be equal."""
    if not lags:
        return (left * right).sum(axis=1)
    if places is not None:
        left = left.tocsr()
        spread = (left.data, places[left.indices], left.indptr)
        left = sparse().csr_array(spread, shape=(left.shape[0], places[-1] + 1))
    gap = sparse().csr_array((left.shape[0], lags + 1))
    changes = (sparse().hstack([left, gap]) - sparse().hstack([gap, left])).tocsr()
    changes.sort_indices()
    lengths = np.diff(changes.indices, append=0)
    lengths[changes.indptr[1:][np.diff(changes.indptr) > 0] - 1] = 0
    changes.data = changes.data.cumsum() ** 2 * lengths
    return changes.sum(axis=1) / (lags + 1)
