"""Newton's method in the Cholesky factors of the covariances.

There the parameters have no bounds, and a variance of zero is an ordinary minimum. Each step turns
the factors to their principal axes, largest first, so that no zero can block the way to a better
fit. The Hessian comes from differences of the exact gradient. It proves the end to be a minimum,
and gives the errors of the variances that Satterthwaite's degrees of freedom need.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics.arrays import Bools, Floats
from formulareg.solvers.mixed.objective import SETTLED, Objective, Point, Roots, lost_digits

MOST_STEPS, MOST_HALVINGS = 300, 12
# Central differences err by the square of their step, and by the noise over it.
SHORTEST_DIFFERENCE, LONGEST_DIFFERENCE = 1e-4, 2e-2
ZERO_SD, SMALL_SD = 1e-6, 1e-2  # Zero outright, and zero if the deviance is then no worse.
FLAT = 1e-6  # A curvature for each group that differences cannot tell from none.
MOST_ASYMMETRY = 1e-2  # Beyond this, degrees of freedom would not have two digits.
NEAR = 0.05  # A gain that the quadratic model predicts well.
NEGLIGIBLE_GAIN = 1e-14  # In the deviance: a step of 1e-7 standard errors.
NOISY_GAIN = 1e-6  # What is accepted where rounding keeps the steps from shrinking.


class Curvature:
    """The quadratic model of the deviance at a point.

    A step has an entry for each place on or below the diagonals of the factors, relative to the
    SD of that row with the noise added.
    """

    def __init__(self, objective: Objective, point: Point) -> None:
        self.objective, self.point = objective, point
        spectra = [np.linalg.svd(root)[:2] for root in point.roots]
        self.roots = [axes * sds for axes, sds in spectra]
        self._units = [axes * np.sqrt(1 + sds**2) for axes, sds in spectra]
        self.gradient = self._pulled_back(self.roots, point.gradient)
        length = min(max(point.noise ** (1 / 3), SHORTEST_DIFFERENCE), LONGEST_DIFFERENCE)
        differences = [
            [(a - b) / (2 * length) for a, b in zip(self._at(step), self._at(-step), strict=True)]
            for step in length * np.eye(len(self.gradient))
        ]
        # (parameters, r, r) The derivatives of the coefficients' covariance.
        hessian, self.covariance_slopes = map(np.array, zip(*differences, strict=True))
        # A term's curvature grows with its groups. On the `axes`, the Hessian is diag(values).
        scale = np.array([term.groups for term in objective.terms])[objective.owners] ** -0.5
        hessian *= scale * scale[:, None]
        self.asymmetry = np.abs(hessian - hessian.T).max()  # It can only be rounding.
        self.values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        self.axes = vectors.T * scale
        along = self.axes @ self.gradient
        lengths = along / np.maximum(np.abs(self.values), FLAT)
        self.step, self.gain = -lengths @ self.axes, float(lengths @ along / 2)

    def _at(self, step: Floats) -> tuple[Floats, Floats]:
        roots = self.moved(step)
        at = self.objective.eliminate(roots)
        gradient = self.objective.point(roots, at).gradient
        return self._pulled_back(roots, gradient), at.scale * at.core

    def _pulled_back(self, roots: Roots, gradient: list[Floats]) -> Floats:
        terms = zip(self._units, gradient, roots, strict=True)
        return np.concatenate([2 * (unit.T @ g @ root)[_lower(len(g))] for unit, g, root in terms])

    def change(self, step: Floats) -> Roots:
        changes = []
        for unit, entries in zip(self._units, self.objective.split(step), strict=True):
            lower = np.zeros(unit.shape)
            lower[_lower(len(unit))] = entries
            changes.append(unit @ lower)
        return changes

    def moved(self, step: Floats) -> Roots:
        return [root + change for root, change in zip(self.roots, self.change(step), strict=True)]

    def stepped(self, step: Floats) -> Roots:
        return _without_small(self.moved(step), ZERO_SD)

    def standard_steps(self) -> Floats:
        """(J, parameters) Independent steps of one standard error, where the deviance curves."""
        curved = self.values > FLAT
        return self.axes[curved] * np.sqrt(2 / self.values[curved, None])


def minimise(objective: Objective, point: Point, known: Curvature | None = None) -> Curvature:
    """The model at a local minimum. It is the `known` one, if the search is bound for that."""
    previous = np.inf
    for _ in range(MOST_STEPS):
        model = Curvature(objective, point)
        if known and _bound_for(known, model):
            return known
        size, moved = np.abs(model.step).max(), None
        stalled = previous <= model.gain < min(NOISY_GAIN, point.rounding + point.noise)
        if size > SETTLED and model.gain > NEGLIGIBLE_GAIN and not stalled:
            moved = _descend(model, model.step / max(size, 1), point.rounding)
            if moved is None and model.gain > NOISY_GAIN + point.rounding:
                raise lost_digits()
        if (moved := moved or _off_saddle(model) or _onto_boundary(model)) is None:
            if model.asymmetry > MOST_ASYMMETRY:
                raise lost_digits()
            return model
        point, previous = moved, model.gain
    raise ConvergenceError(
        f"The variances did not settle in {MOST_STEPS} steps. The residual's may be zero, or the "
        "data may not support so many random slopes. Simplify the random terms."
    )


def _bound_for(known: Curvature, model: Curvature) -> bool:
    """Whether the model is near a minimum, and puts the known deviance there."""
    miss = abs(model.point.deviance - model.gain - known.point.deviance)
    return model.gain < NEAR and miss < NOISY_GAIN + model.gain / 10


def _descend(model: Curvature, step: Floats, slack: float) -> Point | None:
    steps = (model.stepped(step / 2**halvings) for halvings in range(MOST_HALVINGS))
    return next(filter(None, (_if_no_worse(model, roots, slack) for roots in steps)), None)


def _if_no_worse(model: Curvature, roots: Roots, slack: float) -> Point | None:
    at = model.objective.eliminate(roots)
    return model.objective.point(roots, at) if at.deviance <= model.point.deviance + slack else None


def _off_saddle(model: Curvature) -> Point | None:
    if model.values[0] > -FLAT:
        return None
    axis = model.axes[0] / np.abs(model.axes[0]).max()
    return _descend(
        model, axis * (-1 if axis @ model.gradient > 0 else 1), -2 * model.point.rounding
    )


def _onto_boundary(model: Curvature) -> Point | None:
    """Where the deviance is level at zero, the steps only approach it."""
    near, present = _without_small(model.roots, SMALL_SD), _without_small(model.roots, ZERO_SD)
    if all(map(np.array_equal, near, present)):
        return None
    return _if_no_worse(model, near, model.point.rounding)


def _without_small(roots: Roots, least: float) -> Roots:
    return [root * ((root**2).sum(axis=0) > least**2) for root in roots]


@cache
def _lower(width: int) -> Bools:
    return np.tri(width, dtype=bool)
