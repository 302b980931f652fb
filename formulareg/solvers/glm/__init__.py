"""Generalised linear models, by Newton's method on the cross-products of least squares."""

from formulareg.solvers.glm.separation import Separation
from formulareg.solvers.glm.solver import GlmSolution, solve

__all__ = ["GlmSolution", "Separation", "solve"]
