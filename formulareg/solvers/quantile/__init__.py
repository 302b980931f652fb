"""Exact least absolute deviations and quantile regression.

solver      options, solutions, and the choice between the two regimes below
columns     the design as independent, well-conditioned columns
programme   the linear programme of rows that are held at once, and `simplex`, which solves it
start       a first vertex for the simplex; `interior` finds it for wide designs
band        many rows, in a few passes: `sketch` keeps only those near the fit
errors      the covariance of the coefficients
"""

from formulareg.solvers.quantile.errors import covariance, score_factors
from formulareg.solvers.quantile.solver import (
    LadOptions,
    QuantileOptions,
    QuantileSolution,
    null_loss,
    solve,
)

__all__ = [
    "LadOptions",
    "QuantileOptions",
    "QuantileSolution",
    "covariance",
    "null_loss",
    "score_factors",
    "solve",
]
