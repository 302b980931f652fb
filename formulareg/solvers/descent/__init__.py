"""Gradient descent: batch, mini-batch and stochastic, for squared, absolute and Huber loss."""

from formulareg.solvers.descent.likelihood import huber_likelihood
from formulareg.solvers.descent.options import DescentOptions
from formulareg.solvers.descent.solver import DescentSolution, solve

__all__ = ["DescentOptions", "DescentSolution", "huber_likelihood", "solve"]
