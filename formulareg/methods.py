"""The table of methods. A new one is a solver, a result class and a line here."""

from __future__ import annotations

from collections.abc import Callable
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


@dataclass(frozen=True)
class Method:
    options: type  # A frozen dataclass that checks itself.
    solve: Callable[[Rows, Any], list[Any]]  # Gives a solution for each output.
    result: type[Result]
    every_level: bool = False  # Whether factors get a dummy for each level.
    needs_memory: str | None = None  # Why it cannot work on chunks, if it cannot.


_LEAST_SQUARES = Method(least_squares.LeastSquaresOptions, least_squares.solve, LeastSquaresResult)

METHODS: dict[str, Method] = {
    "ols": _LEAST_SQUARES,
    "wls": _LEAST_SQUARES,
    "lad": Method(quantile.LadOptions, quantile.solve, QuantileResult),
    "quantile": Method(quantile.QuantileOptions, quantile.solve, QuantileResult),
    "knn": Method(knn.KnnOptions, knn.solve, KnnResult, True, "its model is the rows themselves"),
    "gd": Method(descent.DescentOptions, descent.solve, DescentResult),
    "ridge": Method(penalised.RidgeOptions, penalised.solve, PenalisedResult, True),
    "lasso": Method(penalised.LassoOptions, penalised.solve, PenalisedResult, True),
    "elastic_net": Method(penalised.ElasticNetOptions, penalised.solve, PenalisedResult, True),
}
