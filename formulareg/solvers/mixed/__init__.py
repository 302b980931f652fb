"""Linear mixed models: y = Xβ + Zb + ε, with b ~ N(0, σ²Σ) and ε ~ N(0, σ²/w).

`sums` reads the rows, `elimination` gives the deviance at any Σ, `scoring` and then
`newton` minimise it, and `solver` puts these together.
"""

from formulareg.solvers.mixed.solution import MixedSolution
from formulareg.solvers.mixed.solver import MixedOptions, maximum_likelihood, solve

__all__ = ["MixedOptions", "MixedSolution", "maximum_likelihood", "solve"]
