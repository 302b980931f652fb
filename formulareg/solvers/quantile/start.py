"""A vertex near the optimum, for the simplex to start from."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from formulareg.numerics import lapack
from formulareg.numerics.arrays import EPSILON, Floats, Ints
from formulareg.solvers.quantile.columns import typical_size
from formulareg.solvers.quantile.interior import interior_point, normal_solver
from formulareg.solvers.quantile.programme import NoVertex, Programme, scatter

WIDE_FROM = 25  # From this many columns, the interior point saves more pivots than it costs.
# The interior point is given a programme without ties, so that it ends beside a single vertex.
# None of these affects the answer: the outputs move by JITTER of a typical residual, the scores
# by LEAN of a typical weight, and both are resolved once the gap is GAP of a typical residual.
JITTER, LEAN, GAP = 1e-5, 1e-2, 1e-10
NEWTON_STEPS = 4
ROWS_PER_NEWTON_STEP = 300  # With fewer rows than this, a step saves no pivots.
PRIORITY_RANGE = 1e4  # Narrowed if the rounding of a near row outbids a far one.
INDEPENDENT = 1e-8  # The share of its column that a pivot must keep.


def approach(programme: Programme, start: Floats | None, end: int) -> Floats:
    """(m,) The residuals of a fit near the optimum that has the least end * tilt'b."""
    block, weights = programme.block, programme.weights
    solve = normal_solver(programme, weights)
    if start is None:
        # Outliers can take least squares further from the optimum than the median is.
        fits = programme.residuals(solve(block.tdot(weights * block.y[0]))), block.y[0]
        residuals = min(fits, key=lambda each: weights @ np.abs(each))
    else:
        residuals = programme.residuals(start)
    if block.layout.width >= WIDE_FROM:
        scale = float(typical_size(residuals[:: 1 + len(block) // 4096])) or 1.0
        residuals = residuals + JITTER * scale * scatter(len(block))
        column_weight = programme.columns.factorisation.gram.weight / block.layout.width
        lean = end * LEAN * np.median(weights) / np.sqrt(column_weight) * programme.tilt
        leaning = replace(programme, pull=programme.pull - lean * min(programme.q, 1 - programme.q))
        try:
            with np.errstate(all="ignore"):
                return residuals - block.dot(interior_point(leaning, residuals, scale, GAP * scale))
        except NoVertex:
            if np.any(programme.pull):
                raise
            return residuals
    for _ in range(min(NEWTON_STEPS, len(block) // ROWS_PER_NEWTON_STEP)):
        gradient = block.tdot(weights * (programme.q - (residuals <= 0))) + programme.pull
        step = solve(gradient)
        change = block.dot(step)
        with np.errstate(all="ignore"):
            closeness = np.nan_to_num(change / residuals, copy=False)
        passed = breakpoints(
            closeness, weights * np.abs(change), float(gradient @ step), len(block) // 8
        )
        if passed is None:
            break
        residuals = residuals - change / closeness[passed[-1]]
    return residuals


def breakpoints(closeness: Floats, rises: Floats, descent: float, guess: int) -> Ints | None:
    """The rows that a line crosses, in order, up to the one at which the loss stops falling.

    The line meets row i after 1 / closeness[i], and its slope, at first -descent, then rises by
    rises[i]. Only about `guess` rows are sorted, if that is enough. None if it never stops.
    """
    while True:
        if 4 * guess < len(closeness):
            rows = closeness.argpartition(-guess)[-guess:]
            rows = rows[closeness[rows].argsort()[::-1]]
        else:
            rows = closeness.argsort()[::-1]
        last = rises[rows].cumsum().searchsorted(max(descent, 0.0), "right")
        if last < len(rows) or len(rows) == len(closeness):
            return rows[: last + 1] if last < len(rows) and closeness[rows[last]] > 0 else None
        guess *= 8


def nearest_vertex(programme: Programme, residuals: Floats) -> Ints:
    """(r,) Independent rows with small residuals, chosen by Gaussian elimination."""
    block, basis = programme.block, programme.basis
    distances, width = np.abs(residuals), block.layout.width
    order = distances.argsort()
    firsts = [order[np.unique(codes[order], return_index=True)[1]] for codes in block.codes]
    leaders = np.empty(0, dtype=np.intp)
    if basis.absorbed is not None:
        levels = len(block.layout.groups[basis.absorbed])
        leaders = firsts[basis.absorbed]
        leaders = leaders[block.codes[basis.absorbed][leaders] < levels]
        if len(leaders) < levels:
            raise NoVertex
        led = np.vstack([_free_part(programme, leaders), np.zeros(len(basis.free))])
    if not len(basis.free):
        return leaders
    count, priority = width + 3 * len(basis.free), PRIORITY_RANGE
    while True:
        rows = np.unique(np.concatenate([order[:count], *firsts])) if firsts else order[:count]
        design = _free_part(programme, rows)
        sizes = np.abs(design).max(axis=0)
        if basis.absorbed is not None:
            design = design - led[block.codes[basis.absorbed][rows]]
        near = distances[rows]
        farness = near + (near.max() / priority or 1.0)
        factorisation, swaps, _ = lapack.dgetrf(design / (farness / farness.max())[:, None])
        places = np.arange(len(rows))
        for at, other in enumerate(swaps.tolist()):
            places[at], places[other] = places[other], places[at]
        chosen = places[: len(swaps)]
        pivots = np.abs(factorisation.diagonal()) * farness[chosen] / farness.max()
        least = INDEPENDENT if priority > 1 else EPSILON
        if len(chosen) == len(sizes) and (pivots > least * sizes).all():
            return np.concatenate([leaders, rows[chosen]])
        if count < len(block):
            count *= 4
        elif priority > 1:
            priority /= 100
        else:
            raise NoVertex


def _free_part(programme: Programme, rows: Ints) -> Floats:
    block = programme.block.take(rows)
    if programme.basis.absorbed is None:
        return block.to_dense()
    return block.to_sparse()[:, programme.basis.free].toarray()
