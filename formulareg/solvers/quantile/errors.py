"""The covariance of quantile coefficients: q (1 - q) H⁻¹ J H⁻¹, with J = X'X and H = X'FX.

F holds the density of each row's noise at the quantile. As in R's quantreg, a precision weight
multiplies its row of X and y.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np
from scipy.special import ndtri

from formulareg.numerics.arrays import (
    EPSILON,
    Floats,
    column_products,
    scale_rows,
    sparse,
)
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance, sandwich
from formulareg.numerics.factorisation import Factorisation, factorise
from formulareg.numerics.gram import cross_products
from formulareg.numerics.rows import MappedRows, Rows
from formulareg.solvers.quantile.columns import Columns, columns_of, typical_size
from formulareg.solvers.quantile.programme import TIE, rounding
from formulareg.solvers.quantile.solver import QuantileSolution, minimise

NID_EPSILON = np.sqrt(EPSILON)  # R's, but as a share of the noise and not in the data's units.
DATA_ROUNDING = 8 * EPSILON  # What storing a number, and a few sums of it, may have cost.
MOST_TIED = 0.5  # If the two nid fits meet at a larger share of rows, the rest say little.
NORMAL_GEOMETRIC_MEAN = 0.5298  # Of |z|, for a standard normal z.
LEAST_KERNEL = 1e-6  # Of its peak. Far rows then still hold up a column that rests on them.

Density = Callable[[Block], Floats]


def covariance(
    rows: Rows, solution: QuantileSolution, bread_only: bool = False
) -> tuple[Covariance, str]:
    """The covariance for rows with one output, and a label that says how it was estimated.

    The density comes from the gap between the fits at q ± h (Hendricks and Koenker, 1992), or,
    where ties close that gap, from a normal kernel on the residuals (Powell, 1991).
    A perfect fit has a covariance whose `scale` is zero. `bread_only` gives H⁻¹ instead.
    """
    columns, q = columns_of(rows), solution.q
    centre = columns.shift[-1]
    spread = float(typical_size(rows.head().y[0] - centre))
    sizes = partial(_residual_sizes, solution, centre, spread)
    count, logs, smallest = rows.total(sizes, _merge_sizes)
    if not count or not columns.rank:
        return Covariance.inverse_of(columns.factorisation).scaled(0.0), "nid standard errors"
    # A geometric mean can be merged across blocks, and outliers hardly move it.
    scale = np.exp(logs / count) / NORMAL_GEOMETRIC_MEAN
    h = _bandwidth(q, rows.nobs)
    factorisation, label = _nid_factor(rows, columns, q, h, scale), "nid standard errors"
    if factorisation is None:
        # Whole numbers have no density on a finer scale than their spacing.
        width = max(scale * (ndtri(q + h) - ndtri(q - h)), smallest)
        factorisation = factorise(
            _Reweighted(rows, columns, partial(_kernel_density, solution, width))
        )
        label = "kernel standard errors"
    levels = None if factorisation.levels is None else columns.restore_matrix(factorisation.levels)
    restored = replace(
        factorisation, lift=columns.restore_matrix(factorisation.lift), levels=levels
    )
    bread = Covariance.inverse_of(restored)
    if bread_only:
        return bread, label
    return sandwich(bread, *_meat(rows, columns, factorisation)).scaled(q * (1 - q)), label


def score_factors(solution: QuantileSolution, block: Block) -> Floats:
    """w (q - [r < 0]), and zero for the rows that the fit passes through."""
    residuals = solution.residuals(block)
    clear = np.abs(residuals) > TIE * block.magnitudes().dot(np.abs(solution.coef))
    return block.w * (solution.q - (residuals < 0)) * clear


def _bandwidth(q: float, nobs: int) -> float:
    """Hall and Sheather's (1988) h, halved until q ± h are quantiles."""
    z = ndtri(q)
    h = (ndtri(0.975) ** 2 * 1.5 * np.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1) / nobs) ** (1 / 3)
    while h >= min(q, 1 - q):
        h /= 2
    return float(h)


def _residual_sizes(
    solution: QuantileSolution, centre: float, spread: float, block: Block
) -> Floats:
    """The count, the sum of logs and the least of the weighted residuals that are not zero."""
    sizes = np.abs(solution.residuals(block))
    y = block.y[0]
    noise = TIE * (np.abs(y - centre) + spread) + DATA_ROUNDING * np.abs(y)
    if solution.coef_remainder is None:
        noise += DATA_ROUNDING * block.magnitudes().dot(np.abs(solution.coef))
    clear = sizes > noise
    counts, sizes = block.copies[clear], (sizes * block.precisions)[clear]
    return np.array([counts.sum(), counts @ np.log(sizes), sizes.min(initial=np.inf)])


def _merge_sizes(a: Floats, b: Floats) -> Floats:
    return np.append(a[:2] + b[:2], min(a[2], b[2]))


def _nid_factor(
    rows: Rows, columns: Columns, q: float, h: float, scale: float
) -> Factorisation | None:
    """The factor of H, or None if ties leave it singular or resting on a minority of rows."""
    lower, _ = minimise(rows, columns, 0, q - h)
    upper, _ = minimise(rows, columns, 0, q + h, lower.coef)
    epsilon = NID_EPSILON * scale

    def gaps(block: Block) -> Floats:
        working = columns.apply(0, block)
        gap = working.dot(upper.coef - lower.coef)
        clear = np.abs(gap) > rounding(working.magnitudes(), upper.coef, upper.level)
        return gap * clear * block.precisions

    def density(block: Block) -> Floats:
        gap = gaps(block) - epsilon
        return 2 * h / np.where(gap > 0, gap, np.inf)

    if rows.total(lambda block: block.copies @ (np.abs(gaps(block)) <= epsilon)) > (
        MOST_TIED * rows.nobs
    ):
        return None
    factorisation = factorise(_Reweighted(rows, columns, density))
    return factorisation if factorisation.span.rank == columns.rank else None


def _kernel_density(solution: QuantileSolution, width: float, block: Block) -> Floats:
    z = np.minimum(np.abs(solution.residuals(block)) * block.precisions / width, 10)
    return np.maximum(np.exp(-(z**2) / 2), LEAST_KERNEL) / (width * np.sqrt(2 * np.pi))


class _Reweighted(MappedRows):
    """The working columns, with weights such that their cross-products are Z'FZ."""

    def __init__(self, rows: Rows, columns: Columns, density: Density) -> None:
        super().__init__(rows, partial(_reweight, columns, density), columns.layout)
        self.columns = columns

    def head(self) -> Block:
        """The first rows as they were, since all their densities may be zero."""
        return self.columns.apply(0, self.rows.head())


def _reweight(columns: Columns, density: Density, block: Block) -> Block:
    weights = block.w * block.precisions * density(block)
    return replace(columns.apply(0, block), weights=weights)


def _meat(rows: Rows, columns: Columns, factorisation: Factorisation) -> tuple[Floats, Any]:
    """J, in the coordinates of the factor of H."""
    squared = _Reweighted(rows, columns, lambda block: np.ones(len(block)))
    gram, kept = (
        squared.reduce(partial(cross_products, factorisation.basis), add),
        factorisation.kept,
    )
    meat, level_meat = gram.matrix[np.ix_(kept, kept)], None
    if gram.level_weights is not None and gram.level_sums is not None:
        # Move to the factor's coordinates, in which each level's mean under F is taken out.
        assert (
            factorisation.gram.level_sums is not None
            and factorisation.gram.level_weights is not None
        )
        means = scale_rows(
            factorisation.gram.level_sums[:, kept], 1 / factorisation.gram.level_weights
        )
        sums = gram.level_sums[:, kept]
        cross = sums - scale_rows(means, gram.level_weights)
        meat = meat - column_products(means, cross) - column_products(sums, means)
        identity = sparse().eye_array(len(gram.level_weights), format="csr")
        level_meat = identity, scale_rows(identity, gram.level_weights), cross
    return meat, level_meat
