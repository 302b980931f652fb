"""The residuals of a generalised linear model, and how much each row moves it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from formulareg.inference.deviance import dispersion
from formulareg.inference.fit import Fit
from formulareg.inference.leverage import leverages, slack
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import Binomial, theta_of
from formulareg.numerics.rows import Rows
from formulareg.solvers.glm import GlmSolution
from formulareg.solvers.glm.newton import working_block
from formulareg.solvers.solution import LinearSolution

SEED = 0x5EED_D1CE  # Not one that simulated data are likely to have been drawn with.


def scaled_residuals(solution: LinearSolution, block: Block) -> Floats:
    """(3, m) The deviance residual, Pearson's, and the working weight, of one copy of each row.

    All are zero for a separated row.
    """
    family, y, eta = solution.family, block.y[0], solution.linear_predictor(block)
    finite = np.isfinite(eta)
    eta = np.where(finite, eta, 1.0)
    working = working_block(block, family.derivatives(y, eta))
    weight = working.precisions * finite
    pearson = working.y[0] * np.sqrt(weight) * (-1 if family.link == "inverse" else 1)
    squares = np.maximum(family.deviance_at(y, eta), 0) * block.precisions * finite
    return np.array([np.copysign(np.sqrt(squares), pearson), pearson, weight])


def influence(rows: Rows, solution: GlmSolution, fit: Fit) -> dict[str, Floats]:
    """Williams's one-step deletion diagnostics, as in R. They are NaN for a separated row.

    `fit` is the working fit.
    """
    deviance, pearson, weight = rows.gather(partial(scaled_residuals, solution))
    levered, df_resid = fit.with_leverages(), fit.df_resid
    columns = rows if solution.within is None else solution.within(rows)
    variances = columns.gather(lambda b: leverages(levered, replace(b, weights=None, freq=None)))
    leverage = np.where(weight > 0, weight * variances, np.nan)
    free, scale = slack(leverage), dispersion(solution, df_resid, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        without = np.maximum(solution.deviance - deviance**2 / free, 0) / (df_resid - 1 or np.nan)
        student = np.copysign(np.sqrt(deviance**2 + leverage * pearson**2 / free), deviance)
        return {
            "leverage": np.clip(leverage, 0, 1),
            "standard_resid": deviance / np.sqrt(scale * free),
            "student_resid": student / np.sqrt(without if solution.family.fits_dispersion else 1),
            "cooks_d": (pearson / free) ** 2 * leverage / (scale * solution.remaining_rank),
            "dffits": deviance * np.sqrt(np.abs(leverage) / without) / free,
        }


def has_tails(solution: GlmSolution) -> bool:
    """Whether the fit gives each response a distribution."""
    spreadless = solution.perfect and solution.family.fits_dispersion
    return solution.family.has_likelihood and not solution.fractional and not spreadless


def has_shares(rows: Rows) -> bool:
    """Whether some row has both outcomes, so that the weights of a binomial are trials."""
    return rows.total(lambda block: bool((block.y % 1).any()), max)


def tail_areas(rows: Rows, solution: LinearSolution, scale: float) -> Floats:
    """(3, n) The chances of a response below, equal to and above each row's, under the fit."""
    grouped = isinstance(solution.family, Binomial) and has_shares(rows)
    return rows.gather(partial(_tail_areas, solution, scale, grouped))


def _tail_areas(solution: LinearSolution, scale: float, grouped: bool, block: Block) -> Floats:
    family, y, mean = solution.family, block.y[0], solution.fitted(block)
    precision = np.broadcast_to(block.precisions, y.shape)
    if family.name == "gaussian":
        z = (y - mean) * np.sqrt(precision / scale)
        return np.array([special.ndtr(z), 0 * z, special.ndtr(-z)])
    if family.name == "gamma":
        shape = precision / scale
        at = shape * y / mean
        return np.array([special.gammainc(shape, at), 0 * y, special.gammaincc(shape, at)])
    theta = theta_of(family)
    if isinstance(family, Binomial):
        trials = np.maximum(np.rint(precision) * grouped, 1)
        y = np.rint(y * trials)
        below = special.betainc(trials - y + 1, y + (y == 0), 1 - mean)
        above = (y < trials) * special.betainc(y + 1, trials - y + (y == trials), mean)
    elif theta < np.inf:
        below = special.betainc(theta, y + (y == 0), theta / (theta + mean))
        above = special.betainc(y + 1, theta, mean / (theta + mean))
    else:
        below, above = special.gammaincc(y + (y == 0), mean), special.gammainc(y + 1, mean)
    below *= y > 0
    return np.array([below, np.maximum(1 - below - above, 0), above])


def quantile_residuals(areas: Floats) -> Floats:
    """Dunn and Smyth's, which are standard normal if the model is right. The seed is fixed."""
    below, equal, above = areas
    share = np.random.default_rng(SEED).random(len(equal))
    below, above = below + share * equal, above + (1 - share) * equal
    nearer = np.maximum(np.minimum(below, above), np.finfo(float).tiny)
    return np.copysign(special.ndtri(nearer), below - above)
