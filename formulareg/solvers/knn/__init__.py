"""k nearest neighbours: exact, and fair to rows at the same distance."""

from formulareg.solvers.knn.options import KnnOptions
from formulareg.solvers.knn.selection import KnnPath
from formulareg.solvers.knn.solution import KnnSolution, solve

__all__ = ["KnnOptions", "KnnPath", "KnnSolution", "solve"]
