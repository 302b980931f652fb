"""The table of methods. A new one is a solver, a result class and a line here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from formulareg.design.columns import Design
from formulareg.errors import DataError
from formulareg.formula.parse import Formula
from formulareg.numerics.families import FAMILY_LINKS
from formulareg.recipe import Recipe
from formulareg.results.absorbed import AbsorbedGaussianResult, AbsorbedGlmResult, AbsorbedResult
from formulareg.results.base import Result
from formulareg.results.descent import DescentResult, FamilyDescentResult
from formulareg.results.glm import GaussianResult, GlmResult
from formulareg.results.instruments import AbsorbedInstrumentedResult, InstrumentedResult
from formulareg.results.knn import KnnResult, KnnShareResult
from formulareg.results.least_squares import LeastSquaresResult
from formulareg.results.mixed import MixedResult
from formulareg.results.penalised import FamilyPenalisedResult, PenalisedResult
from formulareg.results.quantile import QuantileResult
from formulareg.solvers import (
    descent,
    glm,
    instruments,
    knn,
    least_squares,
    mixed,
    penalised,
    quantile,
)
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
    # The results of formulas with bars, by whether they have absorbed factors and instruments.
    with_bars: Mapping[tuple[bool, bool], type[Result[Any]]] = field(default_factory=dict)

    def result_for(self, parts: Design | Formula) -> type[Result[Any]] | None:
        kind = bool(parts.absorbed), bool(parts.endogenous)
        return self.with_bars.get(kind) if any(kind) else self.result


_LEAST_SQUARES = Method(
    least_squares.LeastSquaresOptions,
    instruments.solve,
    LeastSquaresResult,
    robust=True,
    with_bars={
        (True, False): AbsorbedResult,
        (False, True): InstrumentedResult,
        (True, True): AbsorbedInstrumentedResult,
    },
)
_GLM = replace(
    _LEAST_SQUARES, solve=glm.solve, result=GlmResult, has_link=True, iterates=True,
    families=FAMILY_LINKS, with_bars={(True, False): AbsorbedGlmResult},
)  # fmt: skip


def _or_family(
    method: Method, result: type[Result[Any]], families: Collection[str] = FAMILY_LINKS
) -> Method:
    """The method, whose solver also takes these families."""
    linked = replace(method, result=result, has_link=True, iterates=True, families=families)
    return replace(method, with_family=linked)


def _penalised(options: type) -> Method:
    return _or_family(
        Method(options, penalised.solve, PenalisedResult, True), FamilyPenalisedResult
    )


METHODS: dict[str, Method] = {
    "ols": _LEAST_SQUARES,
    "wls": _LEAST_SQUARES,
    "glm": replace(
        _LEAST_SQUARES,
        result=GaussianResult,
        with_family=_GLM,
        with_bars={**_LEAST_SQUARES.with_bars, (True, False): AbsorbedGaussianResult},
    ),
    "lad": Method(quantile.LadOptions, quantile.solve, QuantileResult),
    "quantile": Method(quantile.QuantileOptions, quantile.solve, QuantileResult),
    "knn": _or_family(
        Method(knn.KnnOptions, knn.solve, KnnResult, True, "its model is the rows themselves"),
        KnnShareResult,
        ("binomial",),
    ),
    "gd": _or_family(
        Method(descent.DescentOptions, descent.solve, DescentResult, iterates=True),
        FamilyDescentResult,
    ),
    "ridge": _penalised(penalised.RidgeOptions),
    "lasso": _penalised(penalised.LassoOptions),
    "elastic_net": _penalised(penalised.ElasticNetOptions),
    "mixed": Method(mixed.MixedOptions, mixed.solve, MixedResult),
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
    GlmResult,
    GaussianResult,
    QuantileResult,
    MixedResult,
    DescentResult,
    PenalisedResult,
    KnnShareResult,
):
    """For type checkers, where the method is not known: it has the names of every result."""

    if TYPE_CHECKING:
        fixed_effects = AbsorbedResult.fixed_effects
        rsquared_within = AbsorbedResult.rsquared_within
        first_stage = InstrumentedResult.first_stage
        failed: dict[Any, str]  # Of a fit by group.

        def __iter__(self) -> Iterator[Any]: ...

        def instrument_tests(self) -> pd.DataFrame: ...
