"""Ridge, lasso and elastic net, with the penalty given or chosen by cross-validation."""

from formulareg.solvers.penalised.options import ElasticNetOptions, LassoOptions, RidgeOptions
from formulareg.solvers.penalised.solver import PenalisedSolution, solve

__all__ = ["ElasticNetOptions", "LassoOptions", "PenalisedSolution", "RidgeOptions", "solve"]
