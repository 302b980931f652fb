"""How much each row pulls a least-squares fit towards itself."""

from __future__ import annotations

import numpy as np

from formulareg.numerics.arrays import Floats, Matrix
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.solvers.least_squares import LeastSquaresSolution

ALONE = 1e-9  # A leverage this near 1 belongs to a row that has a coefficient to itself.


def leverages(
    solution: LeastSquaresSolution, block: Block, coordinates: tuple[Matrix, Matrix] | None = None
) -> Floats:
    """A caller that has the block's coordinates already may pass them."""
    inverse = solution.inverse
    variances = inverse.variances(*coordinates or inverse.coordinates(block))
    if solution.effects is not None:
        assert solution.level_variances is not None  # See `Fit.with_leverages`.
        variances += solution.level_variances(block)
    return variances * block.precisions


def slack(leverage: Floats, alone: float = np.nan) -> Floats:
    """1 - leverage, or `alone` where the other rows cannot predict the row."""
    return np.where(leverage < 1 - ALONE, 1 - leverage, alone)


def loo_residuals(solution: LeastSquaresSolution, block: Block) -> Floats:
    """Each row's error when predicted by the fit without one copy of it."""
    return solution.residuals(block) / slack(leverages(solution, block))


def loo_mse(rows: Rows, solution: LeastSquaresSolution) -> float:
    def sums(block: Block) -> Floats:
        return np.array([block.w @ loo_residuals(solution, block) ** 2, block.w.sum()])

    squared, weight = rows.total(sums)
    return float(squared / weight)


def influence(rows: Rows, solution: LeastSquaresSolution) -> dict[str, Floats]:
    """The deletion diagnostics of Belsley, Kuh and Welsch, for one copy of each row."""

    def measures(block: Block) -> Floats:
        pearson = solution.residuals(block) * np.sqrt(block.precisions)
        return np.array([leverages(solution, block), pearson])

    leverage, pearson = rows.gather(measures)
    rank = solution.rank
    df, free = rows.nobs - rank, slack(leverage)
    scale = np.nan if solution.perfect or not df else solution.ssr / df
    standard = pearson / np.sqrt(scale * free)
    with np.errstate(divide="ignore", invalid="ignore"):
        student = standard * np.sqrt((df - 1 or np.nan) / np.maximum(df - standard**2, 0))
        return {
            "leverage": np.clip(leverage, 0, 1),
            "standard_resid": standard,
            "student_resid": student,
            "cooks_d": standard**2 * leverage / (free * rank),
            "dffits": student * np.sqrt(np.abs(leverage) / free),
        }
