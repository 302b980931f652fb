"""The coefficients that rest on one cluster, or one row, and so have no robust error.

If X @ v is zero outside one cluster, then v cannot be estimated without that cluster, and the
residuals say nothing of its error. Random mixtures of all such v, as (p, 2), mark them.
"""

from __future__ import annotations

import zlib
from functools import partial

import numpy as np

from formulareg.inference.fit import Fit
from formulareg.inference.leverage import ALONE, leverages
from formulareg.inference.scores import Scores, by_cluster
from formulareg.numerics.arrays import Floats, column_products, scale_rows
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.folds import scrambled
from formulareg.solvers.least_squares import LeastSquaresSolution

MIXTURES = 2  # By chance, one alone would miss about a coefficient in ten million.
NEGLIGIBLE = 1e-7  # Of a coefficient's classical error: the rounding in a mixture.
QUIET = 1e-6  # Beside the typical one: a residual, or a variance of scores, that may be zero.
# The columns' share in a leverage of 1, from which the row is checked. With less, it would take a
# cycle of 10,000 levels that no other row supports to tie a coefficient to that row.
SUSPECT = 1e-4


def cleaned(inverse: Covariance, mixtures: Floats) -> Floats | None:
    """(p,) One mixture, which is exactly zero for every coefficient that has support."""
    if not mixtures.any():
        return None
    marked = (mixtures**2).sum(axis=1) > NEGLIGIBLE**2 * inverse.diagonal()
    return mixtures[:, 0] * marked if marked.any() else None


def pull_of_lone_rows(
    solution: LeastSquaresSolution, typical: float, block: Block, residuals: Floats
) -> Floats | float:
    """(p, 2) X'Wu, for a random u on the rows of leverage 1. `typical` is a squared residual.

    Until absorbed factors can tell their part of a leverage, any row that may be lone counts.
    """
    quiet = (residuals**2 * block.precisions <= QUIET**2 * typical).nonzero()[0]
    if not len(quiet) or solution.perfect:
        return 0.0
    block = block.take(quiet)
    if solution.effects is None:
        lone = leverages(solution, block) >= 1 - ALONE
    else:
        lone = solution.inverse.of_rows(block) * block.precisions > SUSPECT
        if solution.level_variances is not None and lone.any():
            lone[lone] = leverages(solution, block.take(lone.nonzero()[0])) >= 1 - ALONE
    generator = np.random.default_rng(zlib.crc32(block.table.tobytes()))  # Blocks must differ.
    draws = generator.normal(size=(MIXTURES, len(block))) * lone
    return block.tdot(draws * np.sqrt(block.w)).T if lone.any() else 0.0


def on_one_row(fit: Fit, pull: Floats | float) -> Floats | None:
    """(p,) The mixture for the rows of leverage 1, given the sum of their pulls."""
    if fit.absorbed and not np.isscalar(pull):
        solution, typical = fit.with_leverages(False), fit.solution.ssr / fit.rows.nobs
        pull = fit.rows.total(
            lambda b: pull_of_lone_rows(solution, typical, b, solution.residuals(b))
        )
    inverse = fit.solution.inverse
    return None if isinstance(pull, float) else cleaned(inverse, inverse @ pull)


def scoreless(fit: Fit, scores: Scores) -> Floats:
    """(r, k) Orthonormal directions in which no cluster has a score, as none has in those."""
    values, vectors = np.linalg.eigh(fit.solution.inverse.core)
    root = vectors * np.sqrt(np.abs(values))
    values, vectors = np.linalg.eigh(root.T @ column_products(scores.free, scores.free) @ root)
    typical = values.max(initial=fit.solution.ssr / fit.rows.nobs)
    return root @ vectors[:, (values <= QUIET * typical) | fit.solution.perfect]


def on_one_cluster(fit: Fit, scores: Scores, way: int, known: int = 0) -> Floats:
    """The mixtures for one way of clustering. At least `known` directions rest on one cluster."""
    inverse, generator = fit.solution.inverse, np.random.default_rng(way)
    mixtures = np.zeros((inverse.lift.shape[0], MIXTURES))
    if (part := inverse.absorbed) is not None and scores.levels is not None:
        within = np.bincount(scores.levels.tocsr().indices, minlength=part.left.shape[0]) <= 1
        draws = generator.normal(size=(len(within), MIXTURES)) * within[:, None]
        mixtures += part.levels @ (part.left @ draws)
        known = known - len(within) if within.all() else 0
        if not within.all():
            mixtures += _without_absorbed(fit, way)
    directions = scoreless(fit, scores)
    if directions.shape[1] > max(known, 0):
        directions = _within_clusters(fit, directions, way)
    draws = generator.normal(size=(directions.shape[1], MIXTURES))
    return mixtures + inverse.lift @ (directions @ draws)


def _without_absorbed(fit: Fit, way: int) -> Floats:
    """Taking out the means of levels that cross clusters spreads a column over other clusters."""
    layout, spans = fit.rows.layout, fit.design.spans
    absorbed = max((group for group in layout.groups if layout.indicator[group[0]]), key=len)[0]
    terms = [term for term, span in spans.items() if absorbed not in span]
    mixtures = np.zeros((layout.width, MIXTURES))
    if any(terms):
        rest = fit.under(fit.design.only(terms))
        solution = rest.solution
        scores = by_cluster(rest.rows, solution.inverse, lambda b: solution.residuals(b) * b.w)
        columns = np.sort(np.concatenate([spans[term] for term in terms]))
        mixtures[columns] = on_one_cluster(rest, scores[way], way)
    dependences = fit.solution.span.dependences
    return mixtures if dependences is None else dependences.cleared(mixtures)


def _within_clusters(fit: Fit, directions: Floats, way: int) -> Floats:
    """Those of the directions whose fitted values stay in the span when each cluster is rescaled.

    With a random scale for each cluster, they are eigenvectors of the rescaled cross-products.
    A second set of scales keeps two clusters from passing for one by chance.
    """
    inverse = fit.solution.inverse
    first, second, squares = fit.rows.total(partial(_rescaled_products, inverse, way))
    directions = directions @ np.linalg.eigh(directions.T @ first @ directions)[1]
    outside = squares - first @ inverse.core @ first - second @ inverse.core @ second
    return directions[:, np.einsum("ij,ij->j", directions, outside @ directions) <= ALONE]


def _rescaled_products(inverse: Covariance, way: int, block: Block) -> Floats:
    """(3, r, r) Z'WDZ for two sets of scales D, and for the sum of their squares."""
    free, keys = inverse.coordinates(block)[0], scrambled(block.labels[way] + np.uint64(1))
    first, second = (each / 2.0**63 - 1 for each in (keys, scrambled(keys)))
    scales = (first, second, first**2 + second**2)
    return np.array([column_products(free, scale_rows(free, block.w * each)) for each in scales])
