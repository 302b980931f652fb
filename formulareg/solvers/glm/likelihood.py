"""The quadratic approximation of a deviance, and Newton's method on it from any start."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.factorisation import Factorisation, factorise
from formulareg.numerics.families import Derivatives, Family
from formulareg.numerics.gram import Basis, Gram, cross_products
from formulareg.numerics.rows import Rows
from formulareg.solvers.glm.newton import LONGEST_RESIDUAL, Point, iterates, working_block

# The decrement at which to stop, over the mean deviance: the square of a step in standard errors.
# The step is still taken, so this bounds the error of the errors, not of the estimates.
CONVERGED_IF_SMALL, CONVERGED_IF_LARGE = 1e-20, 1e-13
# A decrement this small that keeps this share of itself is not falling as Newton's should.
STALL_BELOW, STALL_SHARE = 1e-2, 0.1
STUCK = 1e-3  # Of the fall that a step promised. Vanished information can spoil it so.
# Where the deviance is flat, a step may go anywhere and be hard to undo. So |η| grows by steps.
GROWTH, FREE_REACH = 2.0, 50.0
DEVIANCE_ROUNDING = 1e-12
MOST_STARTS = 30
MOST_HELD_CELLS = 125_000_000  # 1 GB.


@dataclass(frozen=True, eq=False)
class Quadratic(Point):
    factorisation: Factorisation  # Of the information.
    pearson: float  # Σ score² / information: Pearson's χ² if the information is the expected.
    closest: float  # The least of those terms among the rows whose response is at a bound.
    noise: float  # The decrement that the rounding of the predictor alone may give.
    cancellation: float  # By how much the terms of the predictor exceed its natural scale.
    furthest: float = field(default=0.0, kw_only=True)  # The largest |η|.

    @property
    def converged(self) -> bool:
        tolerance = CONVERGED_IF_SMALL if self.factorisation.small else CONVERGED_IF_LARGE
        return (
            self.decrement <= tolerance * self.objective / self.factorisation.gram.size + self.noise
        )

    @property
    def end(self) -> Floats:
        """The coefficients after the step, with zeros where they are aliased."""
        coef, span = self.coef + self.step, self.factorisation.span
        if span.dependences is not None:
            coef = span.dependences.cleared(coef[:, None])[:, 0]
        return np.where(span.aliased, 0.0, coef)


@dataclass
class Sums:
    deviance: float = 0.0
    weight: float = 0.0
    closest: float = np.inf
    squares: Floats | float = 0.0  # Of each column, where the cross-products do not tell them.
    furthest: float = 0.0

    def __add__(self, other: Sums) -> Sums:
        closest = min(self.closest, other.closest)
        squares, furthest = self.squares + other.squares, max(self.furthest, other.furthest)
        deviance, weight = self.deviance + other.deviance, self.weight + other.weight
        return Sums(deviance, weight, closest, squares, furthest)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Of rows with one output. Those with a weight of zero take no part, whatever their η."""

    rows: Rows
    family: Family
    observed: bool = True  # Whether the information is the observed, or the expected.

    @property
    def longest_residual(self) -> float:
        return LONGEST_RESIDUAL

    def predictor(self, coef: Floats, block: Block) -> Floats:
        eta = block.plus_offset(block.dot(coef))
        return eta if block.weights is None else np.where(block.weights > 0, eta, 1.0)

    def working(self, coef: Floats, block: Block, sums: Sums | None = None) -> Block:
        y, eta = block.y[0], self.predictor(coef, block)
        with np.errstate(all="ignore"):  # A trial may go anywhere. Its deviance then tells.
            derivatives = self.family.derivatives(y, eta, self.observed)
            working = working_block(block, derivatives, longest=self.longest_residual)
            if sums is not None:
                w, squares = block.w, working.y[0] ** 2 * working.w
                sums.deviance += float(w @ self.family.deviance_at(y, eta))
                sums.weight += w.sum()
                sums.furthest = max(sums.furthest, np.abs(eta).max())
                if not squares.min() >= sums.closest:
                    closer = ~(squares >= sums.closest) & (self.family.sides(y) != 0) & (w > 0)
                    sums.closest = squares.compress(closer).min(initial=sums.closest)
        return working

    def _fold(self, coef: Floats, basis: Basis, blocks: Iterator[Block]) -> tuple[Gram, Sums]:
        sums = Sums()

        def working(block: Block) -> Block:
            block = self.working(coef, block, sums)
            if len(basis.replaced):
                values = [None if each is None else each**2 for each in block.values]
                sums.squares += replace(block, table=block.dense**2, values=values).tdot(block.w)
            return block

        return cross_products(basis, map(working, blocks)), sums

    def at(self, coef: Floats, basis: Basis, ceiling: float = np.inf) -> Quadratic | None:
        """One pass, if the basis suits. None unless the deviance is finite and under a ceiling."""
        gram, sums = self.rows.reduce(
            partial(self._fold, coef, basis), lambda a, b: (a[0] + b[0], a[1] + b[1])
        )
        if not (sums.deviance <= ceiling and np.isfinite(sums.deviance + gram.matrix.trace())):
            return None
        working = self.rows.map(partial(self.working, coef))
        norms = np.sqrt(sums.squares) if len(basis.replaced) else None
        factorisation = factorise(working, start=(basis, gram, norms))
        step, decrement = _least_squares(factorisation)
        # On the scale of a log or a probability, one is a large change in η.
        natural = sums.weight if self.family.link == "inverse" else gram.weight
        terms, pearson = (
            float(coef**2 @ factorisation.norms**2) + natural,
            float(factorisation.gram.matrix[-1, -1]),
        )
        deviance = max(float(sums.deviance), 0.0)
        noise = (4 * EPSILON) ** 2 * (terms + len(coef) * factorisation.growth_limit * deviance)
        size = deviance + natural
        rounding = DEVIANCE_ROUNDING * size + 2 * np.sqrt(noise) * np.sqrt(size)
        return Quadratic(
            coef, deviance, step, decrement, rounding, factorisation, pearson, sums.closest, noise,
            float(np.sqrt(terms / natural)), furthest=sums.furthest,
        )  # fmt: skip

    def climb(self, point: Quadratic, patient: bool = False) -> Quadratic:
        """Newton's method, until it converges or, unless it is `patient`, slows as if separated."""

        def evaluate(coef: Floats, last: Quadratic) -> Quadratic | None:
            with np.errstate(over="ignore"):
                trial = self.at(coef, last.factorisation.basis, last.objective + last.rounding)
            wild = trial and trial.furthest > GROWTH * last.furthest + FREE_REACH
            return None if wild else trial

        small, last = STALL_BELOW * point.objective / point.factorisation.gram.size, None
        for point in iterates(point, evaluate):  # noqa: B020
            if point.converged:
                break
            if last and not patient and point.closest < 4 * point.decrement:
                slow = STALL_SHARE * last.decrement < point.decrement < small
                stuck = last.objective - point.objective + last.rounding < STUCK * last.decrement
                if slow or stuck:
                    break
            last = point
        return point

    def start(self, basis: Basis) -> Quadratic:
        """From least squares on means that lie between each response and their average."""
        total, weight = self.rows.total(lambda b: np.array([b.w @ np.abs(b.y[0]), b.w.sum()]))
        average, failed = total / weight or 1.0, ()  # type: float, tuple[Floats, ...]
        for _ in range(MOST_STARTS):
            rows = self.rows.map(partial(self._first_working, average, failed))
            factorisation = factorise(rows, start=(basis, None, None))
            coef = _least_squares(factorisation)[0]
            if (point := self.at(coef, factorisation.basis)) is not None:
                return point
            failed += (coef,)
        raise ConvergenceError(
            f"No coefficients were found that give every row a mean that family="
            f"{self.family.name!r} allows. Keep the intercept, check any offset, or use link='log'."
        )

    def _first_working(self, average: float, failed: tuple[Floats, ...], block: Block) -> Block:
        """Each failure weighs down the rows that it gave an impossible mean."""
        family, y = self.family, block.y[0]
        eta = family.curve.predictor(family.starting_means(y, average))
        score, information = family.derivatives(y, eta)
        for coef in failed:
            with np.errstate(all="ignore"):
                possible = np.isfinite(family.deviance_at(y, block.plus_offset(block.dot(coef))))
            score, information = score * possible, np.where(possible, 1, 4) * information
        base = eta if block.offset is None else eta - block.offset
        return working_block(block, Derivatives(score, information), base)


def held(rows: Rows) -> Rows:
    """Encoded once, if they are in memory and there is room."""
    fits = rows.in_memory and rows.size * len(rows.layout.dense) <= MOST_HELD_CELLS
    return rows.cached() if fits else rows


def basis_for(rows: Rows) -> Basis:
    """Working residuals need no shift."""
    basis = Basis.for_rows(rows)
    return replace(basis, shift=np.append(basis.shift[:-1], 0.0))


def recentred(basis: Basis, rows: Rows) -> Basis:
    """For rows that have lost weight. A column that is zero in the rest must not be shifted."""
    shift = np.zeros(len(basis.shift))
    if rows.layout.intercept:
        sums = rows.total(lambda block: block.dense @ block.w)
        shift[1:-1] = sums[1:] / sums[0]
    return Basis(basis.layout, shift, basis.absorbed)


def _least_squares(factorisation: Factorisation) -> tuple[Floats, float]:
    """The coefficients of the one output, and the sum of squares that they explain."""
    whitened = factorisation.output_products[0] @ factorisation.root
    coef, explained, gram = (
        factorisation.lift @ (factorisation.root @ whitened),
        whitened @ whitened,
        factorisation.gram,
    )
    if gram.level_sums is not None:
        sums = gram.level_sums[:, -1:].toarray()[:, 0]
        coef += factorisation.levels @ (sums / gram.level_weights)
        explained += sums @ (sums / gram.level_weights)
    return coef, float(explained)
