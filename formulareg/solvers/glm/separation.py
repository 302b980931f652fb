"""Separation: directions in which the likelihood rises for ever.

Such a direction v moves some rows towards the bound where their response is, and leaves the
others as they are. If one exists, then at any coefficients some row that it moves has

    working residual² ≤ Newton's decrement × the variance of that row's η,

by Cauchy and Schwarz. So a fit with no such row is proved finite at no cost. Otherwise those
suspects are set aside until the rest are proved finite. Then v must lie in the null space of the
rest, which is small, and the suspects' signs there settle the matter exactly.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from formulareg.errors import ConvergenceError, DataError, SeparationError
from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Bools, Floats, Matrix, scale_rows, sparse
from formulareg.numerics.blocks import Block
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.rows import Rows
from formulareg.solvers.glm import cone
from formulareg.solvers.glm.likelihood import Likelihood, Quadratic, held, recentred
from formulareg.solvers.glm.null_space import null_space

MARGIN = 4.0  # On the inequality above, for rounding.
UNFELT = 1e-16  # Of the mean information.
PARALLEL = 1e-4  # The squared sine of an angle that costs the search two digits.
MOST_ROUNDS = 100
MOST_CONSTRAINT_CELLS = 20_000_000


@dataclass(frozen=True, eq=False)
class Separation:
    directions: Matrix  # (p, k) Any positive mixture of them takes the likelihood to its limit.

    @property
    def mixture(self) -> Floats:
        """(p,) One such mixture, in which nothing cancels by chance."""
        return self.directions @ np.random.default_rng(0).uniform(1, 2, self.directions.shape[1])

    def limits(self, block: Block) -> Floats:
        """(m,) What running away adds to each row's η: 0, ±inf, or NaN if directions disagree."""
        return limits_of(cone.product(block.to_sparse(), self.directions))

    @property
    def coefficient_limits(self) -> Floats:
        """(p,) The same for each coefficient."""
        return limits_of(self.directions)

    def remaining(self, rows: Rows) -> Rows:
        """The rows, with no weight on those that are predicted perfectly."""
        return rows.reweighted(lambda block: block.w * (self.limits(block) == 0))


def limits_of(moves: Matrix) -> Floats:
    rises, falls = (moves > 0).sum(axis=1) > 0, (moves < 0).sum(axis=1) > 0
    return np.array([0, np.inf, -np.inf, np.nan])[rises + 2 * falls]


def complete_separation() -> SeparationError:
    return SeparationError(
        "Complete separation: the terms predict every response perfectly, so no coefficient has "
        "a finite estimate. Check that the response varies and that no term gives it away, or "
        "fit with a penalty, as in method='ridge'."
    )


def too_near_separation() -> ConvergenceError:
    return ConvergenceError(
        "The data are so near separation that rounding decides some coefficient. Look for extreme "
        "offsets or inputs and for near ties, or fit with a penalty, as in method='ridge'."
    )


def _suspects(likelihood: Likelihood, point: Quadratic, inverse: Covariance, block: Block) -> Bools:
    working, reach = likelihood.working(point.coef, block), _reach(point)
    squares, gram = working.y[0] ** 2, point.factorisation.gram
    # A row's variance is at most the reciprocal of its weight, so few need theirs computed.
    found = (squares * working.w <= reach) & (likelihood.family.sides(block.y[0]) * block.w != 0)
    if found.any():
        near = block.take(places := found.nonzero()[0])
        variances = inverse.of_rows(near)
        # Where a row's information counts for nothing, any residual makes the same inequality.
        unfelt = variances * working.w[places] < UNFELT
        least = np.maximum(squares[places], 1e-4 * unfelt)
        found[places] = ~(variances * reach < least)
        if point.factorisation.span.aliased.any():  # Such rows may be why a column was lost.
            found[places] |= working.w[places] < UNFELT * gram.weight / gram.size
    return found


def _reach(point: Quadratic) -> float:
    return MARGIN * (point.decrement + point.noise)


def without_suspects(likelihood: Likelihood, point: Quadratic) -> Likelihood | None:
    """The likelihood of the rows above suspicion, or None if that is all of them."""
    if point.closest > _reach(point):
        return None
    suspects = partial(_suspects, likelihood, point, Covariance.inverse_of(point.factorisation))
    if not likelihood.rows.total(lambda block: int(suspects(block).sum())):
        return None
    rows = likelihood.rows.reweighted(lambda block: block.w * ~suspects(block))
    return replace(likelihood, rows=held(rows))


def search(
    whole: Likelihood, span: Span, rest: Likelihood, point: Quadratic
) -> tuple[Separation | None, Floats]:
    """Any separation of rows with this span, and coefficients that suit the rows in no doubt."""
    if whole.rows.total(partial(_misplaced, whole, point.coef)) == 0:
        raise complete_separation()
    for _ in range(MOST_ROUNDS):
        if not rest.rows.total(lambda block: block.w.sum()):
            null = sparse().eye_array(len(span.aliased), format="csr")[:, ~span.aliased]
            break
        start = rest.at(point.coef, recentred(point.factorisation.basis, rest.rows))
        assert start is not None  # Its deviance is part of a finite one.
        point = rest.climb(start)
        if (fewer := without_suspects(rest, point)) is None:
            working = rest.rows.map(partial(rest.working, point.coef))
            null = null_space(working, point.factorisation, span)
            break
        rest = fewer
    else:
        raise too_near_separation()
    if not null.shape[1]:
        return None, point.end
    directions = whole.rows.on_worker(partial(_directions, whole, null))
    if not directions.nnz:
        return None, point.end
    separation = Separation(directions)
    if whole.rows.total(partial(misled, whole, separation)):
        raise too_near_separation()
    return separation, point.end


def misled(likelihood: Likelihood, separation: Separation, block: Block) -> int:
    """How many rows would run away from their response, as where rounding decided a tie."""
    signs = np.sign(separation.limits(block))
    return int(((signs != 0) & (signs != likelihood.family.sides(block.y[0]))).sum())


def _misplaced(likelihood: Likelihood, coef: Floats, block: Block) -> int:
    """How many rows these coefficients do not move towards their bound."""
    margins = likelihood.family.sides(block.y[0]) * block.dot(coef)
    return int((margins <= cone.CANCELLED * block.magnitudes().dot(np.abs(coef))).sum())


def _centred(rows: Rows, null: Matrix) -> Matrix:
    """The same space, with each vector less any smaller one that moves the rows almost as it does.

    So a column far from zero loses its origin, within each level that it is crossed with.
    """

    def products(block: Block) -> Matrix:
        moves = cone.product(block.to_sparse(), null)
        return moves.T @ moves

    gram = rows.total(products).tocoo()
    squares, (small, large) = gram.diagonal(), gram.coords
    parallel = gram.data**2 > (1 - PARALLEL) * squares[small] * squares[large]
    pairs = (parallel & (squares[small] < squares[large])).nonzero()[0]
    pairs = pairs[squares[small[pairs]].argsort()]
    pairs = pairs[np.unique(large[pairs], return_index=True)[1]]
    # With few digits in a multiple, subtracting it is exact and ties stay ties.
    digits, exponents = np.frexp(gram.data[pairs] / squares[small[pairs]])
    multiples = np.ldexp(digits.astype(np.float32).astype(float), exponents)
    return null - null @ sparse().csr_array((multiples, (small[pairs], large[pairs])), gram.shape)


def _directions(likelihood: Likelihood, null: Matrix) -> Matrix:
    null = _centred(likelihood.rows, null)

    def constraints(block: Block) -> Matrix:
        sides = likelihood.family.sides(block.y[0])
        return cone.distinct_rows(cone.product(scale_rows(block.to_sparse(), sides), null))

    parts, cells = [], 0
    for block in likelihood.rows.blocks():
        parts.append(constraints(block))
        if (cells := cells + parts[-1].nnz) > MOST_CONSTRAINT_CELLS:
            raise DataError(
                "The data are at or near separation in too many rows to resolve: over "
                f"{MOST_CONSTRAINT_CELLS:,} values. Fit with a penalty, as in method='ridge'."
            )
    return cone.product(null, cone.rays(cone.distinct_rows(sparse().vstack(parts, "csr")), null))
