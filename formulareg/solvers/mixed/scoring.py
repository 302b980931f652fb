"""Fisher scoring, which comes near the minimum in few steps: in one, for a balanced design.

Its expected information is rough, since it leaves out what the groups have in common. So it stops
once its steps no longer shrink quickly.
"""

from __future__ import annotations

from functools import cache, partial

import numpy as np

from formulareg.errors import DataError
from formulareg.numerics.arrays import Floats
from formulareg.solvers.mixed.elimination import Elimination
from formulareg.solvers.mixed.objective import SETTLED, Objective, Point, Roots

MOST_STEPS, FIRST_STEPS = 30, 3
LEAST_SHRINKAGE = 1e-3  # Of σ² in one step, which must leave it positive.
DIFFERENCE, SINGULAR = 1e-4, 1e-6  # Such central differences give about eight digits.
HARDLY_ANY = 1e-8  # Of the information in one group.


def approach(objective: Objective, roots: Roots) -> Point:
    at, previous = objective.eliminate(roots), np.inf
    point = objective.point(roots, at)
    _require_variation(objective, at)
    for count in range(MOST_STEPS):
        roots, size = _step(objective, point, at)
        if size < SETTLED / 4 or (count >= FIRST_STEPS and size > previous / 2):
            break
        del at  # Two large ones need not fit in memory together.
        at, previous = objective.eliminate(roots), size
        if at.deviance > point.deviance + point.rounding:
            break
        point = objective.point(roots, at)
    return point


def _require_variation(objective: Objective, at: Elimination) -> None:
    """Refuse a random effect that the fixed terms reproduce in every group."""
    for term, trace in zip(objective.terms, objective.by_term(at.traces(reml=True)), strict=True):
        if np.linalg.eigvalsh(trace)[0] < HARDLY_ANY:
            name = objective.equations.groupings[term.grouping].name
            raise DataError(
                f"The fixed terms already give each level of {name} an effect of its own, so "
                "nothing is left for its random term. Remove one of the two."
            )


def undetermined(objective: Objective) -> list[int]:
    """The groupings whose covariances can change together and leave V as it is.

    The expected information is then singular. Here it is exact, as differences of its integral.
    """

    def traces(step: Floats) -> Floats:
        bases = list(map(_symmetric_basis, objective.widths))
        changes = map(partial(np.tensordot, axes=1), objective.split(step), bases)
        at = objective.eliminate([np.linalg.cholesky(np.eye(len(c)) + c) for c in changes])
        return np.concatenate(list(map(np.tensordot, bases, objective.by_term(at.traces(True)))))

    steps = DIFFERENCE * np.eye(len(objective.owners))
    information = np.array([traces(-step) - traces(step) for step in steps])
    scale = np.abs(information.diagonal()) ** -0.5
    values, vectors = np.linalg.eigh(information * scale * scale[:, None])
    moving = (vectors[:, values < SINGULAR] ** 2).sum(axis=1) > SINGULAR**0.5
    return sorted({objective.terms[term].grouping for term in objective.owners[moving]})


def _step(objective: Objective, point: Point, at: Elimination) -> tuple[Roots, float]:
    """The next roots, and the relative size of the step."""
    covariances = [root @ root.T for root in point.roots]
    units = [np.linalg.cholesky(each + np.eye(len(each))) for each in covariances]
    changes = [unit @ _symmetric_basis(len(unit)) @ unit.T for unit in units]

    def along_changes(derivatives: list[Floats]) -> Floats:
        pairs = zip(changes, derivatives, strict=True)
        return np.concatenate([np.einsum("aij,ij->a", *pair) for pair in pairs])

    slopes = along_changes(point.gradient)
    traces = along_changes(objective.by_term(at.traces(at.reml)))
    information = _information(objective, at, changes) - np.outer(traces, traces) / at.df
    leaving_zero = [
        root.any() or np.linalg.eigvalsh(gradient)[0] < 0
        for root, gradient in zip(point.roots, point.gradient, strict=True)
    ]
    free, step = np.array(leaving_zero)[objective.owners], np.zeros(len(slopes))
    step[free] = -np.linalg.lstsq(information[free][:, free], slopes[free])[0]
    # The covariances are in units of σ², which the same step changes by this factor.
    step /= max(float(1 - traces @ step / at.df), LEAST_SHRINKAGE)
    roots = []
    for covariance, own, change in zip(covariances, objective.split(step), changes, strict=True):
        values, vectors = np.linalg.eigh(covariance + np.einsum("a,aij->ij", own, change))
        roots.append(vectors * np.sqrt(np.maximum(values, 0)))
    return roots, float(np.abs(step).max())


def _information(objective: Objective, at: Elimination, changes: list[Floats]) -> Floats:
    """For each two changes A and B of a grouping's Σ, the sum over its blocks M of tr(MAMB)."""
    information, terms = np.zeros((len(objective.owners),) * 2), objective.terms
    for grouping, blocks in enumerate(at.information_blocks):
        own = [t for t, term in enumerate(terms) if term.grouping == grouping]
        full = np.concatenate([terms[t].basis @ changes[t] @ terms[t].basis.T for t in own])
        flat = blocks.reshape(-1, blocks.shape[-1])
        half = np.einsum("ijkl,ajk->ali", (flat @ flat.T).reshape(blocks.shape[:2] * 2), full)
        places = np.flatnonzero([terms[t].grouping == grouping for t in objective.owners])
        information[places[:, None], places] = np.einsum("ali,bli->ab", half, full)
    return information


@cache
def _symmetric_basis(width: int) -> Floats:
    """(k(k + 1)/2, k, k) A one in each place on or below the diagonal, and in its mirror image."""
    rows, columns = np.tril_indices(width)
    basis, count = np.zeros((len(rows), width, width)), np.arange(len(rows))
    basis[count, rows, columns] = basis[count, columns, rows] = 1
    return basis
