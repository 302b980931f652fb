"""Equal points merged, so that a search meets each once however often it is repeated."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulareg.numerics.arrays import Floats, Ints

MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, as in Fibonacci hashing.
HASHED_AT_ONCE = 32_768  # The hashes then stay in the cache.


@dataclass(frozen=True, eq=False)
class Distinct:
    """The u distinct points among n rows. If there are n of them, they keep their order."""

    points: Floats  # (d, u)
    point_of_row: Ints  # (n,)
    rows: Ints  # (n,) The rows, listed point by point.
    starts: Ints  # (u + 1,) Where each point's rows begin in that list.

    @classmethod
    def among(cls, points: Floats) -> Distinct:
        """Sort by hash and merge equal neighbours. A collision at worst leaves a point twice."""
        size = points.shape[1]
        counting, merged = np.arange(size + 1), None
        if size > 1:
            # With the row in the low bits, a plain sort does the work of a far slower argsort.
            low_bits = np.uint64(2 ** size.bit_length() - 1)
            keys = _hashes(points) & ~low_bits
            keys |= counting[:-1].view(np.uint64)
            keys.sort()
            if (keys[1:] ^ keys[:-1]).min() <= low_bits:
                merged = cls._merged(points, (keys & low_bits).view(np.intp))
        return cls(points, counting[:-1], counting[:-1], counting) if merged is None else merged

    @classmethod
    def _merged(cls, points: Floats, rows: Ints) -> Distinct | None:
        is_start = np.zeros(len(rows) + 1, dtype=bool)
        is_start[[0, -1]] = True
        for coordinate in points:
            listed = coordinate.take(rows)
            is_start[1:-1] |= listed[1:] != listed[:-1]
        if is_start.all():
            return None
        starts = np.flatnonzero(is_start)
        point_of_row = np.empty_like(rows)
        point_of_row[rows] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        return cls(points.take(rows[starts[:-1]], axis=1), point_of_row, rows, starts)

    def __len__(self) -> int:
        return self.points.shape[1]

    def totals(self, columns: list[Floats | None]) -> Floats:
        """(u, s) The sum of each column over each point's rows. None is a column of ones."""
        totals = np.empty((len(self), len(columns)))
        for total, column in zip(totals.T, columns, strict=True):
            if len(self) < len(self.rows):
                total[:] = np.bincount(self.point_of_row, column)
            else:
                total[:] = 1 if column is None else column
        return totals

    def count_rows(self, points: Ints) -> Ints:
        return self.starts[points + 1] - self.starts[points]

    def rows_of(self, points: Ints) -> tuple[Ints, Ints]:
        """Every row at these points, and the position in `points` that it belongs to."""
        counts = self.count_rows(points)
        owners = np.repeat(np.arange(len(points)), counts)
        shifts = self.starts[points] - (counts.cumsum() - counts)
        return self.rows[np.arange(len(owners)) + shifts[owners]], owners


def _hashes(points: Floats) -> np.ndarray:
    hashes = np.empty(points.shape[1], dtype=np.uint64)
    mixers = np.full((len(points), 1), MIXER).cumprod(axis=0)
    step = max(HASHED_AT_ONCE // len(points), 1024)
    for at in range(0, len(hashes), step):
        bits = (points[:, at : at + step] + 0.0).view(np.uint64)  # Adding zero turns -0 into 0.
        # Round numbers differ in their high bits alone, which a product would lose.
        bits ^= bits >> np.uint64(32)
        bits *= mixers
        bits ^= bits >> np.uint64(29)
        hashes[at : at + step] = bits.sum(axis=0) * MIXER
    return hashes
