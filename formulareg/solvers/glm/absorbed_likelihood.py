"""A likelihood with absorbed factors. Its coefficients are those of X, then each level's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics.absorbing.crossing import sizes_of
from formulareg.numerics.absorbing.within import SOLVED_TO, Absorption, absorb, central_values
from formulareg.numerics.arrays import EPSILON, Bools, Floats, Ints
from formulareg.numerics.blocks import Block, concatenate
from formulareg.numerics.factorisation import Factorisation
from formulareg.numerics.families import Derivatives
from formulareg.numerics.gram import Basis
from formulareg.numerics.rows import BlockRows, Rows
from formulareg.solvers.glm.likelihood import DEVIANCE_ROUNDING, Likelihood, Quadratic, Sums
from formulareg.solvers.glm.newton import LONGEST_RESIDUAL, working_block

# Absorbing is exact to a share of the working residuals' size, so a row that the fit all but rules
# out would drown the rest. To cap its residual adds no more than 1e-8 of its score to its weight.
LONGEST_ABSORBED_RESIDUAL = 1e8

# Most of a start's error is in the effects of small levels. A sweep of those does as much as an
# early step of Newton's method, for a fifth of the work.
SWEEPS = 2


@dataclass(frozen=True, eq=False)
class AbsorbedQuadratic(Quadratic):
    """Its factorisation is of the working rows, less their fit by the absorbed factors."""

    absorption: Absorption

    @property
    def end(self) -> Floats:
        return self.coef + self.step


@dataclass(frozen=True, eq=False)
class AbsorbedLikelihood(Likelihood):
    """The cells of its rows are numbered. It has no use for a basis."""

    @cached_property
    def starts(self) -> list[int]:
        """Where each factor's effects start."""
        return list(accumulate(sizes_of(self.rows)[:-1], initial=self.rows.layout.width))

    @cached_property
    def _shift(self) -> Floats:
        """Working residuals need none."""
        return np.append(central_values(self.rows)[:-1], 0.0)

    @property
    def longest_residual(self) -> float:
        """With the inverse link, a residual has the units of the response."""
        return LONGEST_RESIDUAL if self.family.link == "inverse" else LONGEST_ABSORBED_RESIDUAL

    def pearson(self, coef: Floats, block: Block) -> float:
        """Pearson's χ², with no cap on the residuals."""
        derivatives = self.family.derivatives(block.y[0], self.predictor(coef, block))
        working = working_block(block, derivatives)
        return float(working.y[0] ** 2 @ working.w)

    def predictor(self, coef: Floats, block: Block) -> Floats:
        eta = block.plus_offset(block.dot(coef[: block.layout.width]))
        for start, cells in zip(self.starts, block.cells, strict=False):
            eta += coef[start:].take(cells)
        return eta if block.weights is None else np.where(block.weights > 0, eta, 1.0)

    def at(self, coef: Floats, basis: Basis | None, ceiling: float = np.inf) -> Quadratic | None:
        if self.rows.in_memory:  # The deviance is then found on the way.
            sums = Sums()
            blocks = [self.working(coef, block, sums) for block in self.rows.blocks()]
            working: Rows = _Held(blocks)
        else:
            working = self.rows.map(partial(self.working, coef))
            sums = self.rows.total(partial(self._sums, coef))
        if not (sums.deviance <= ceiling and np.isfinite(sums.deviance)):
            return None
        found, factorisation, step, decrement = self._least_squares(working)
        gram, totals = factorisation.gram, found.equations.crossing.totals
        natural = sums.weight if self.family.link == "inverse" else gram.weight
        terms = float(coef**2 @ np.concatenate([factorisation.norms**2, *totals])) + natural
        deviance, pearson = (
            max(sums.deviance, 0.0),
            float(gram.matrix[-1, -1] + found.explained[-1]),
        )
        noise = (4 * EPSILON) ** 2 * terms + (4 * SOLVED_TO) ** 2 * pearson
        rounding = DEVIANCE_ROUNDING * (deviance + natural) + EPSILON * terms
        return AbsorbedQuadratic(
            coef, deviance, step, decrement, rounding, factorisation, pearson, sums.closest, noise,
            1.0, found,
        )  # fmt: skip

    def _sums(self, coef: Floats, block: Block) -> Sums:
        self.working(coef, block, sums := Sums())
        return sums

    def _least_squares(self, working: Rows) -> tuple[Absorption, Factorisation, Floats, float]:
        """Also the coefficients, and the sum of squares that they explain."""
        found = absorb(working, self._shift)
        factorisation = found.factorise(working)
        whitened = factorisation.output_products[0] @ factorisation.root
        slopes = factorisation.lift @ (factorisation.root @ whitened)
        effects = found.within.effects_in(np.append(-slopes, 1))
        explained = float(whitened @ whitened + found.explained[-1])
        return found, factorisation, np.concatenate([slopes, *effects]), max(explained, 0.0)

    def start(self, basis: Basis | None = None) -> Quadratic:
        """From means between each response and the average in its level of the largest factor."""
        family, sizes = self.family, sizes_of(self.rows)
        largest = int(np.argmax(sizes))
        totals, weights = self._by_level(largest, lambda block: (np.abs(block.y[0]), 1.0))
        average = totals.sum() / weights.sum() or 1.0
        means = np.where(totals > 0, totals / np.where(weights > 0, weights, 1), average)

        def first_working(block: Block) -> Block:
            y = block.y[0]  # The head of rows on a cluster has no cells.
            own = means.take(block.cells[largest]) if block.cells else average
            eta = family.curve.predictor(family.starting_means(y, own))
            base = eta if block.offset is None else eta - block.offset
            return working_block(block, family.derivatives(y, eta), base)

        constant = np.zeros(self.starts[0] + sum(sizes))  # Where a regression gives no valid mean.
        constant[self.starts[-1] :] = family.curve.predictor(
            family.starting_means(np.array([average]), average)
        )
        regressed = self._least_squares(self.rows.map(first_working))[2]
        for _ in range(0 if family.link == "inverse" else SWEEPS):
            regressed = self._swept(regressed, largest)
        for coef in (regressed, constant):
            if (point := self.at(coef, None)) is not None:
                return point
        raise ConvergenceError(
            f"No coefficients were found that give every row a mean that family={family.name!r} "
            "allows. Check any offset, or use link='log'."
        )

    def _swept(self, coef: Floats, factor: int) -> Floats:
        """After a step of scoring, of at most one, in each of this factor's effects alone."""

        def derivatives(block: Block) -> Derivatives:
            return self.family.derivatives(block.y[0], self.predictor(coef, block))

        scores, information = self._by_level(factor, derivatives)
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(scores / information).clip(-1, 1)
        swept = coef.copy()
        swept[self.starts[factor] :][: len(steps)] += steps
        return swept

    def _by_level(
        self, factor: int, measure: Callable[[Block], tuple[Floats, Floats | float]]
    ) -> Floats:
        """(2, levels) The weighted sums of two measures of each row."""
        size = sizes_of(self.rows)[factor]

        def fold(blocks: Iterator[Block]) -> Floats:
            sums = np.zeros((2, size))
            with np.errstate(all="ignore"):  # A start may be wild. Its deviance then tells.
                for block in blocks:
                    for total, values in zip(sums, measure(block), strict=True):
                        weighted = values if block.weights is None else values * block.weights
                        np.add.at(total, block.cells[factor], weighted)
            return sums

        return self.rows.reduce(fold, np.add)

    def only(self, staying: Callable[[Block], Bools]) -> AbsorbedLikelihood:
        """The other rows lose their weight. In memory they go, so that no pass pays for them."""
        rows = self.rows.reweighted(lambda block: block.w * staying(block))
        if rows.in_memory:
            kept = rows.gather(lambda block: block.w).nonzero()[0]
            rows = BlockRows(self.rows.take(kept)) if len(kept) else rows
        return replace(self, rows=rows)


class _Held(Rows):
    """Blocks as they were made, which joining them would copy."""

    def __init__(self, blocks: list[Block]) -> None:
        self.held, self.layout = blocks, blocks[0].layout

    @property
    def size(self) -> int:
        return sum(map(len, self.held))

    @property
    def nobs(self) -> int:
        return round(sum(block.copies.sum() for block in self.held))

    def take(self, rows: Ints | slice) -> Block:
        return concatenate(self.held).take(rows)

    def blocks(self) -> Iterator[Block]:
        return iter(self.held)
