"""The bootstrap of any linear method: refits with redrawn frequencies, on the encoded rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from formulareg import progress
from formulareg.errors import DataError, SeparationError, check_whole, quietly
from formulareg.inference.serial import TimeOrder, newey_west_lags
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import BlockRows, Rows
from formulareg.solvers.instruments import Unidentified
from formulareg.solvers.solution import LinearSolution

MAX_STORED = 200_000_000  # Coefficients over all the draws: 1.6 GB.
# A quarter or more of the resamples lack any one row or cluster, and under a seventh any two. The
# resamples that have it all repeat its one draw, so they understate the error that rests on it.
MOST_UNDETERMINED = 0.2


Solver = Callable[[Rows], list[LinearSolution]]
Resampler = Callable[[np.random.Generator], np.ndarray]  # Draws each row's frequency.


class Scheme(NamedTuple):
    name: str
    resampler: Callable[[Block], Resampler]


def draws(
    rows: Rows,
    solution: LinearSolution,
    solve: Solver,
    scheme: Scheme,
    reps: int,
    seed: int,
) -> Floats:
    """(reps, p), NaN where a resample does not determine a coefficient."""
    check_whole("reps", reps, 2, MAX_STORED // max(len(solution.coef), 1))
    check_whole("seed", seed, 0)
    block, generator = rows.take(slice(None)), np.random.default_rng(seed)
    resample, precision = scheme.resampler(block), block.w / block.copies
    samples = np.empty((reps, len(solution.coef)))
    with progress.bar("bootstrap", reps) as advance, progress.showing(False):
        for sample in samples:
            freq = resample(generator).astype(float)
            drawn = (freq > 0).nonzero()[0]
            weights = freq[drawn] * precision[drawn]
            redrawn = replace(block.take(drawn), weights=weights, freq=freq[drawn])
            advance()
            try:
                with quietly():
                    (refit,) = solve(BlockRows(redrawn))
            except (SeparationError, Unidentified):
                sample[:] = np.nan
                continue
            finite = np.isfinite(solution.estimates) & np.isfinite(refit.estimates)
            sample[:] = np.where(finite, refit.coef, np.nan)
            # Without its reference level, say, a factor's other coefficients change meaning.
            if len(lost := (refit.span.aliased & ~solution.span.aliased).nonzero()[0]):
                sample[lost] = np.nan
                if refit.span.dependences is not None:
                    sample[refit.span.dependences.involved(lost)] = np.nan
    samples[:, np.isnan(samples).mean(axis=0) > MOST_UNDETERMINED] = np.nan
    return samples


def _by_row(block: Block) -> Resampler:
    count, freq = len(block), block.freq
    if freq is None:
        return lambda generator: np.bincount(generator.integers(count, size=count), None, count)
    return lambda generator: generator.multinomial(round(freq.sum()), freq / freq.sum())


def _by_cluster(block: Block) -> Resampler:
    if len(block.labels) > 1:
        raise DataError("The bootstrap resamples clusters of one kind. Pass cluster= one name.")
    codes, keys = pd.factorize(block.labels[0], sort=True)
    count, freq = len(keys), 1.0 if block.freq is None else block.freq
    if count < 2:
        raise DataError("All the rows used are in one cluster. Cluster by a column that varies.")
    return lambda rng: np.bincount(rng.integers(count, size=count), None, count)[codes] * freq


def _by_run(length: int, members: Ints, sizes: Ints, owners: Ints, block: Block) -> Resampler:
    """Politis and Romano's circular blocks, so that the ends are drawn as often as the middle.

    Places are numbered series after series, of these `sizes`, and a run stays within its series.
    Copy i of the rows, which is of row `owners[i]`, lies at the place `members[i]`.
    """
    count = int(sizes.sum())
    firsts, spans = (sizes.cumsum() - sizes).repeat(sizes), sizes.repeat(sizes)
    # A series that is shorter than a run is drawn whole, and so more often.
    rates, steps = 1 / np.minimum(spans, length), np.arange(length)
    chances = rates / rates.sum() if sizes.min() < length else None
    shape = (int(np.ceil(rates.sum().round(6))), 1)

    def resample(generator: np.random.Generator) -> np.ndarray:
        starts = generator.choice(count, shape, p=chances)
        drawn = firsts[starts] + (starts - firsts[starts] + steps) % spans[starts]
        times = np.bincount(drawn[steps < spans[starts]][:count], None, count)
        return np.bincount(owners, times[members], len(block))

    return resample


def runs(rows: Rows, lags: int | None, whole_periods: bool) -> Scheme:
    """Runs of each series' rows, or of periods where asked or where rows share a time."""
    block = rows.take(slice(None))
    owners = np.arange(len(block)).repeat(block.copies.astype(np.intp))
    order = TimeOrder.of(
        len(owners), *(a if a is None else a[owners] for a in (block.time, block.panel))
    )
    length = newey_west_lags(order.periods, lags) + 1
    if whole_periods or order.repeats:
        members, sizes, unit = order.ranks, np.array([order.periods]), "periods"
    else:
        members, sizes = order.rows.argsort(), order.sizes
        unit = "rows" if block.panel is None else "rows within a unit"
    if sizes.sum() <= length:
        raise DataError(
            f"There are only {sizes.sum():,} {unit} for runs of {length:,}, so every resample "
            "would be the same. Pass cluster=, or fit with fewer lags."
        )
    return Scheme(f"runs of {length:,} {unit}", partial(_by_run, length, members, sizes, owners))


ROWS, CLUSTERS = Scheme("rows", _by_row), Scheme("clusters", _by_cluster)
