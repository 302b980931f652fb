"""The bootstrap of any linear method: refits with redrawn frequencies, on the encoded rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from formulareg import progress
from formulareg.errors import DataError, FormularegWarning, check_whole
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import BlockRows, Rows
from formulareg.solvers.linear import LinearSolution

MAX_STORED = 200_000_000  # Coefficients over all the draws: 1.6 GB.
INVOLVED = 1e-7  # A column with a smaller share in a dependence is not part of it.


def draws(
    rows: Rows,
    solution: LinearSolution,
    solve: Callable[[Rows], list[LinearSolution]],
    by_cluster: bool,
    reps: int,
    seed: int,
) -> Floats:
    """(reps, p), NaN where a resample does not determine a coefficient."""
    check_whole("reps", reps, 2, MAX_STORED // len(solution.coef))
    check_whole("seed", seed, 0)
    block, generator = rows.take(slice(None)), np.random.default_rng(seed)
    resample = _by_cluster(block) if by_cluster else _by_row(block)
    precision = np.ones(len(block)) if block.weights is None else block.weights
    precision = precision if block.freq is None else precision / block.freq
    samples = np.empty((reps, len(solution.coef)))
    with progress.bar("bootstrap", reps) as advance, progress.showing(False):
        for sample in samples:
            freq = resample(generator).astype(float)
            drawn = (freq > 0).nonzero()[0]
            weights = freq[drawn] * precision[drawn]
            redrawn = replace(block.take(drawn), weights=weights, freq=freq[drawn])
            with warnings.catch_warnings(action="ignore", category=FormularegWarning):
                (refit,) = solve(BlockRows(redrawn))
            sample[:] = np.where(solution.span.aliased, np.nan, refit.coef)
            if refit.span.rank < solution.span.rank and refit.span.probes is not None:
                # Without its reference level, say, a factor's other coefficients change meaning.
                shares = np.abs(refit.span.probes[0]) * np.sqrt(_mean_squares(redrawn))
                sample[refit.span.aliased | (shares > INVOLVED * shares.max())] = np.nan
            advance()
    return samples


def _mean_squares(block: Block) -> Floats:
    values = [None if each is None else each**2 for each in block.values]
    return Block(block.layout, block.dense**2, block.codes, values).tdot(np.ones(len(block)))


def _by_row(block: Block) -> Callable[[np.random.Generator], np.ndarray]:
    count, freq = len(block), block.freq
    if freq is None:
        return lambda generator: np.bincount(generator.integers(count, size=count), None, count)
    return lambda generator: generator.multinomial(round(freq.sum()), freq / freq.sum())


def _by_cluster(block: Block) -> Callable[[np.random.Generator], np.ndarray]:
    if len(block.labels) > 1:
        raise DataError("The bootstrap resamples clusters of one kind. Pass cluster= one name.")
    codes, keys = pd.factorize(block.labels[0], sort=True)
    count, freq = len(keys), 1.0 if block.freq is None else block.freq
    if count < 2:
        raise DataError("All the rows used are in one cluster. Cluster by a column that varies.")
    return lambda rng: np.bincount(rng.integers(count, size=count), None, count)[codes] * freq
