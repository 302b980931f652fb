"""The deviance as a function of each random term's covariance.

A covariance is taken in units where an average group has Z'WZ = I. Nothing then depends on the
units of the data, and a variance of 1 is that of the noise in a group's own estimate.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from formulareg.errors import ConvergenceError, DataError
from formulareg.numerics.arrays import EPSILON, Floats
from formulareg.numerics.cholesky import ordered_cholesky
from formulareg.solvers.mixed.elimination import Elimination
from formulareg.solvers.mixed.equations import Equations

Roots = list[Floats]  # For each term, a square root of its covariance.

# Steps are relative to an SD with the noise added. Newton's method leaves the square of its last.
SETTLED = 1e-6
LEAST_SD = 1e-12  # Its square is lost beside the noise.


@dataclass(frozen=True, eq=False)
class Term:
    grouping: int
    groups: int
    basis: Floats  # (the grouping's k, the term's k) From these units to those of the columns.


@dataclass(frozen=True, eq=False)
class Point:
    """What a search keeps of an elimination, which may be large."""

    roots: Roots
    deviance: float
    rounding: float  # How far off the deviance may be.
    noise: float  # The share by which the gradient may be off.
    gradient: list[Floats]  # By each term's covariance.


class Objective:
    def __init__(self, equations: Equations, reml: bool) -> None:
        self.equations, self.reml, self.terms = equations, reml, list(_terms(equations))
        self.widths = [term.basis.shape[1] for term in self.terms]
        counts = [width * (width + 1) // 2 for width in self.widths]
        self.owners = np.repeat(np.arange(len(counts)), counts)  # Each parameter's term.
        self._spans = [
            slice(end - n, end) for n, end in zip(counts, np.cumsum(counts), strict=True)
        ]

    def start(self, sd: float = 1.0) -> Roots:
        return [sd * np.eye(width) for width in self.widths]

    def split(self, parameters: Floats) -> list[Floats]:
        return [parameters[span] for span in self._spans]

    def by_grouping(self, roots: Roots) -> list[Floats]:
        """(k, k) Each grouping's Λ, with the columns of each of its terms in turn."""
        parts: list[list[Floats]] = [[] for _ in self.equations.groupings]
        for term, root in zip(self.terms, roots, strict=True):
            parts[term.grouping].append(term.basis @ root)
        return [each[0] if len(each) == 1 else np.hstack(each) for each in parts]

    def by_term(self, derivatives: list[Floats]) -> list[Floats]:
        """Derivatives by each grouping's Σ, as derivatives by each term's covariance."""
        return [term.basis.T @ derivatives[term.grouping] @ term.basis for term in self.terms]

    def eliminate(self, roots: Roots) -> Elimination:
        crossed = self.equations.order[self.equations.nested :]
        pairs = zip(self.terms, roots, strict=True)
        roots = [_invertible(root) if term.grouping in crossed else root for term, root in pairs]
        return Elimination(self.equations, self.by_grouping(roots), self.reml)

    def point(self, roots: Roots, at: Elimination) -> Point:
        if not np.isfinite(at.deviance):
            raise lost_digits()
        # A huge variance leaves its rounding in the other effects of its term.
        growth = max([at.growth.max(), *(np.vdot(root, root) for root in roots if len(root) > 1)])
        return Point(roots, at.deviance, at.rounding, EPSILON * growth, self.by_term(at.gradient))


def _invertible(root: Floats) -> Floats:
    """A root of the same covariance, to within rounding, whose inverse is accurate."""
    axes, sds, _ = np.linalg.svd(root)
    return axes * np.maximum(sds, LEAST_SD)


def _terms(equations: Equations) -> Iterator[Term]:
    for at, grouping in enumerate(equations.groupings):
        own, groups = equations.own_products(at), equations.groups[at]
        if groups < 2:
            raise DataError(
                f"{grouping.name} has one level in the rows used, and a random effect needs at "
                "least two. Remove its term."
            )
        for span in grouping.terms:
            if (effects := groups * (span.stop - span.start)) >= equations.nobs:
                raise DataError(
                    f"A term has {effects:,} random effects for the {groups:,} levels of "
                    f"{grouping.name}, and there are {equations.nobs:,.0f} rows, so its variance "
                    "cannot be told from the residual's. It needs more rows than effects: group "
                    "by something coarser, or drop random slopes."
                )
            # Beside its intercept, a shift changes no term. Otherwise the term must undo it.
            undoing = np.eye(grouping.width) - equations.unshifting(at)
            columns = (np.eye(grouping.width) + undoing * (span.start != grouping.intercept))[
                :, span
            ]
            average = columns.T @ own.sum(axis=-1) @ columns / groups
            scale = np.where(average.diagonal() > 0, average.diagonal(), np.inf) ** -0.5
            upper, inverse = ordered_cholesky(average * scale * scale[:, None])
            if not upper.diagonal().all():
                column = grouping.columns[span.start + int(upper.diagonal().argmin())]
                raise DataError(
                    f"In the random term for {grouping.name}, {column} is constant, or follows "
                    "from the columns before it. Remove it."
                )
            yield Term(at, groups, columns @ (inverse * scale[:, None]))


def lost_digits() -> ConvergenceError:
    return ConvergenceError(
        "The variances cannot be found: the residual's is zero, or so small beside the groups' "
        "that rounding hides it. Check that the response varies within the groups, or make the "
        "groups fixed effects."
    )
