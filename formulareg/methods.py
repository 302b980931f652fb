"""The table of methods. A new one is a solver, a result class and a line here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from formulareg.numerics.rows import Rows
from formulareg.results.base import Result
from formulareg.results.descent import DescentResult
from formulareg.results.knn import KnnResult
from formulareg.results.least_squares import LeastSquaresResult
from formulareg.results.penalised import PenalisedResult
from formulareg.results.quantile import QuantileResult
from formulareg.solvers import descent, knn, least_squares, penalised, quantile
from formulareg.solvers.solution import Solution


@dataclass(frozen=True)
class Method:
    options: type  # A frozen dataclass that checks itself.
    solve: Callable[[Rows, Any], Sequence[Solution]]  # Gives a solution for each output.
    result: type[Result[Any]]
    every_level: bool = False  # Whether factors get a dummy for each level.
    needs_memory: str | None = None  # Why it cannot work on chunks, if it cannot.
    robust: bool = False  # Whether it takes every `cov_type`, and not only clusters.
    has_link: bool = False  # Whether it needs the offset apart from the response.
    iterates: bool = False  # Whether a pass to settle streamed levels costs less than a refit.


_LEAST_SQUARES = Method(
    least_squares.LeastSquaresOptions, least_squares.solve, LeastSquaresResult, robust=True
)

METHODS: dict[str, Method] = {
    "ols": _LEAST_SQUARES,
    "wls": _LEAST_SQUARES,
    "lad": Method(quantile.LadOptions, quantile.solve, QuantileResult),
    "quantile": Method(quantile.QuantileOptions, quantile.solve, QuantileResult),
    "knn": Method(knn.KnnOptions, knn.solve, KnnResult, True, "its model is the rows themselves"),
    "gd": Method(descent.DescentOptions, descent.solve, DescentResult, iterates=True),
    "ridge": Method(penalised.RidgeOptions, penalised.solve, PenalisedResult, True),
    "lasso": Method(penalised.LassoOptions, penalised.solve, PenalisedResult, True),
    "elastic_net": Method(penalised.ElasticNetOptions, penalised.solve, PenalisedResult, True),
}


class AnyResult(LeastSquaresResult, QuantileResult, DescentResult, PenalisedResult, KnnResult):
    """For type checkers, where the method is not known: it has the names of every result."""
