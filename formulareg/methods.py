"""The table of methods. A new one is a solver, a result class and a line here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from formulareg.errors import DataError
from formulareg.numerics.families import FAMILY_LINKS
from formulareg.recipe import Recipe
from formulareg.results.base import Result
from formulareg.results.descent import DescentResult
from formulareg.results.glm import GaussianResult, GlmResult
from formulareg.results.knn import KnnResult
from formulareg.results.least_squares import LeastSquaresResult
from formulareg.results.penalised import PenalisedResult
from formulareg.results.quantile import QuantileResult
from formulareg.solvers import descent, glm, knn, least_squares, penalised, quantile
from formulareg.solvers.solution import Solution


@dataclass(frozen=True)
class Method:
    options: type  # A frozen dataclass that checks itself.
    # Gives a solution for each output, from rows, options and, if it has `families`, a family.
    solve: Callable[..., Sequence[Solution]]
    result: type[Result[Any]]
    every_level: bool = False  # Whether factors get a dummy for each level.
    needs_memory: str | None = None  # Why it cannot work on chunks, if it cannot.
    robust: bool = False  # Whether it takes every `cov_type`, and not only clusters.
    has_link: bool = False  # Whether it needs the offset apart from the response.
    iterates: bool = False  # Whether a pass to settle streamed levels costs less than a refit.
    families: Collection[str] = ()
    with_family: Method | None = None  # What serves unless the family is Gaussian with no link.


_LEAST_SQUARES = Method(
    least_squares.LeastSquaresOptions, least_squares.solve, LeastSquaresResult, robust=True
)
_GLM = replace(
    _LEAST_SQUARES, solve=glm.solve, result=GlmResult, has_link=True, iterates=True,
    families=FAMILY_LINKS,
)  # fmt: skip

METHODS: dict[str, Method] = {
    "ols": _LEAST_SQUARES,
    "wls": _LEAST_SQUARES,
    "glm": replace(_LEAST_SQUARES, result=GaussianResult, with_family=_GLM),
    "lad": Method(quantile.LadOptions, quantile.solve, QuantileResult),
    "quantile": Method(quantile.QuantileOptions, quantile.solve, QuantileResult),
    "knn": Method(knn.KnnOptions, knn.solve, KnnResult, True, "its model is the rows themselves"),
    "gd": Method(descent.DescentOptions, descent.solve, DescentResult, iterates=True),
    "ridge": Method(penalised.RidgeOptions, penalised.solve, PenalisedResult, True),
    "lasso": Method(penalised.LassoOptions, penalised.solve, PenalisedResult, True),
    "elastic_net": Method(penalised.ElasticNetOptions, penalised.solve, PenalisedResult, True),
}


def method_of(recipe: Recipe[Any]) -> Method:
    """What fits this recipe, with its family."""
    method, family = METHODS[recipe.method], recipe.distribution
    if family.is_linear:
        return method
    if method.with_family is None or family.name not in method.with_family.families:
        able = (
            repr(name)
            for name, each in METHODS.items()
            if each.with_family and family.name in each.with_family.families
        )
        raise DataError(
            f"method={recipe.method!r} cannot fit family={family.name!r} with link="
            f"{family.link!r}. Leave the method out, or pass method={' or '.join(able)}."
        )
    return method.with_family


class AnyResult(
    GlmResult, GaussianResult, QuantileResult, DescentResult, PenalisedResult, KnnResult
):
    """For type checkers, where the method is not known: it has the names of every result."""
