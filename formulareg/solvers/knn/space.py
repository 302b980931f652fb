"""Design rows as points, in the units in which distance is measured.

Points are the columns of a (d + 2g, m) array. The first d rows are plain coordinates. Each of the
g groups of a block then takes two: which of its columns is not zero, and the value there. A factor
therefore costs the same however many levels it has.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formulareg.numerics.arrays import EPSILON, Bools, Floats, Ints
from formulareg.numerics.blocks import BLOCK_CELLS, Block

# Two distances from a query involve four values, each rounded when recorded and again when scaled.
ROUNDING = 4 * EPSILON
LARGEST_EXACT = 2.0**53  # Whole numbers below this carry no rounding.


@dataclass(frozen=True, eq=False)
class Coordinates:
    """What was learned about the columns. A coordinate is (x - origin) * scale."""

    columns: Ints  # (d,) The dense columns that vary, as rows of `block.dense`.
    origin: Floats  # (d,)
    scale: Floats  # (d,)
    level_scales: tuple[Floats, ...]  # For each group, by code; zero where ignored.
    blur: float  # How far the rounding of the data can move a distance near the origin.

    @classmethod
    def learn(cls, block: Block, standardize: bool) -> Coordinates:
        layout, dense = block.layout, block.dense
        low, high = dense.min(axis=1), dense.max(axis=1)
        columns = np.flatnonzero(_varies(low, high))
        low, high = low[columns], high[columns]
        # Unlike the mean, this removes a large offset exactly and never makes a value larger.
        origin = np.minimum(np.maximum(low, 0.0), high)
        scale = np.ones(len(columns))
        if standardize:
            numeric = np.flatnonzero(~layout.indicator[layout.dense[columns]])
            step = max(BLOCK_CELLS // len(block), 1)
            for some in (numeric[at : at + step] for at in range(0, len(numeric), step)):
                values, extent = dense[columns[some]], high[some] - low[some]
                values -= origin[some, None]
                values *= 1 / extent[:, None]  # Squares then stay in range.
                scale[some] = 1 / (extent * _deviations(values, block.freq))
        offsets = (at for at in np.flatnonzero(origin) if not _is_whole(dense[columns[at]]))
        blur = ROUNDING * sum(abs(origin[at]) * scale[at] for at in offsets)
        level_scales = tuple(
            _level_scales(codes, values, block.freq, standardize & ~layout.indicator[group])
            for group, codes, values in zip(layout.groups, block.codes, block.values, strict=True)
        )
        return cls(columns, origin, scale, level_scales, float(blur))

    @property
    def plain(self) -> int:
        """d. Where no dense column varies, one coordinate of zeros stands in."""
        return max(len(self.columns), 1)

    @property
    def width(self) -> int:
        """The number of coordinates once the groups are spelt out."""
        return self.plain + sum(map(len, self.level_scales))

    def locate(self, block: Block) -> Floats:
        """(d + 2g, m) The block's rows as points."""
        points = np.zeros((self.plain + 2 * len(self.level_scales), len(block)))
        plain = points[: len(self.columns)]
        block.dense.take(self.columns, axis=0, out=plain, mode="clip")
        plain -= self.origin[:, None]
        plain *= self.scale[:, None]
        for group, scales in enumerate(self.level_scales):
            codes, values, at = block.codes[group], block.values[group], self.plain + 2 * group
            points[at + 1] = scales[codes] if values is None else scales[codes] * values
            points[at] = np.where(points[at + 1] == 0, len(scales) - 1, codes)
        return points

    def spell_out(self, points: Floats) -> Floats:
        """(m, width) The points with a coordinate for each column of each group."""
        if not self.level_scales:
            return points.T
        full = np.zeros((points.shape[1], self.width))
        full[:, : self.plain] = points[: self.plain].T
        rows, start = np.arange(len(full)), self.plain
        for group, scales in enumerate(self.level_scales):
            at = self.plain + 2 * group
            full[rows, start + points[at].astype(np.intp)] = points[at + 1]
            start += len(scales)
        return full

    def sizes(self, points: Floats) -> Floats:
        """(m,) Each point's Manhattan distance from the origin, which bounds the other metrics."""
        sizes = np.abs(points[: self.plain]).sum(axis=0)
        if self.level_scales:
            sizes += np.abs(points[self.plain + 1 :: 2]).sum(axis=0)
        return sizes


def _varies(low: Floats, high: Floats) -> Bools:
    """Whether a column with these extremes changes by more than rounding."""
    return high - low > ROUNDING * np.maximum(high, -low)


def _is_whole(values: Floats) -> bool:
    return bool((np.rint(values) == values).all() and np.abs(values).max() < LARGEST_EXACT)


def _deviations(values: Floats, freq: Floats | None) -> Floats:
    """√(Σf(x - mean)² / Σf) for each row of the values, which are overwritten."""
    total = values.shape[1] if freq is None else freq.sum()
    values -= (values if freq is None else values * freq).sum(axis=1, keepdims=True) / total
    values *= values
    return np.sqrt((values if freq is None else values * freq).sum(axis=1) / total)


def _level_scales(codes: Ints, values: Floats | None, freq: Floats | None, scaled: Bools) -> Floats:
    """The scale of each column of a group, then a zero for the code that stands for none."""
    count = len(scaled) + 1
    values = np.ones(len(codes)) if values is None else values
    freq = np.ones(len(codes)) if freq is None else freq
    held = np.bincount(codes, freq, count)
    total = held.sum()
    # A column is zero in the rows of other codes, if there are any.
    low, high = np.where(held < total, 0.0, values[0]), np.where(held < total, 0.0, values[0])
    np.minimum.at(low, codes, values)
    np.maximum.at(high, codes, values)
    varies = _varies(low, high)
    varies[-1] = False
    scales, scaled = varies.astype(np.float64), np.append(scaled, False) & varies
    if scaled.any():
        extent = np.where(varies, high - low, np.inf)
        values = values / extent[codes]
        mean = np.bincount(codes, freq * values, count) / total
        squares = np.bincount(codes, freq * (values - mean[codes]) ** 2, count)
        deviation = np.sqrt((squares + (total - held) * mean**2) / total)
        scales[scaled] = 1 / (extent[scaled] * deviation[scaled])
    return scales
