"""The arguments of a fit. `Model` checks them, and what they make knows it only by this class."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Generic, Literal, Self, TypeAlias, TypedDict, TypeVar, Unpack

from numpy.typing import ArrayLike

from formulareg.design.training import Inputs
from formulareg.errors import DataError
from formulareg.numerics.families import GAUSSIAN, Family, family_of
from formulareg.numerics.rows import Rows
from formulareg.solvers.solution import Solution

Fitted = TypeVar("Fitted", covariant=True)
Column: TypeAlias = str | ArrayLike  # A name, an array (by position) or a Series (by index).
CovType = Literal["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "CR2", "HAC", "DK"]
WEIGHTS = ("weights", "freq_weights", "sampling_weights")
CLUSTERED = ("cluster", "CR2")
SERIAL = ("HAC", "DK")  # The errors that follow time.
MethodName = Literal[
    "ols", "wls", "glm", "lad", "quantile", "knn", "gd", "ridge", "lasso", "elastic_net", "mixed"
]
FamilyName = Literal[
    "gaussian", "binomial", "quasibinomial", "poisson", "quasipoisson", "negative_binomial",
    "gamma", "tweedie",
]  # fmt: skip
LinkName = Literal["identity", "log", "inverse", "logit", "probit", "cloglog"]


class Arguments(TypedDict, total=False):
    """Every keyword of a model, for type checkers. A test keeps it complete."""

    weights: Column | None
    freq_weights: Column | None
    sampling_weights: Column | None
    cov_type: CovType | None
    cluster: Column | Sequence[Column] | None
    lags: int | None
    time: str | None
    panel: str | None
    by: str | Sequence[str] | None
    missing: Literal["drop", "raise", "fill"]
    env: Mapping[str, object] | None
    progress: bool | None
    family: FamilyName | None
    link: LinkName | None
    theta: float | None
    power: float | None
    q: float | Sequence[float]
    k: int | Literal["cv"]
    standardize: bool
    metric: Literal["euclidean", "manhattan", "chebyshev"] | float
    weighting: Literal["uniform", "distance"]
    loss: Literal["squared", "absolute", "huber"]
    batch_size: int | None
    learning_rate: float | Literal["auto"]
    epochs: int
    tol: float | None
    seed: int
    penalty: float | Literal["cv", "1se"]
    l1_ratio: float
    reml: bool


class Changes(Arguments, total=False):
    formula: str
    method: MethodName


@dataclass(frozen=True, eq=False, repr=False)
class Recipe(ABC, Generic[Fitted]):
    """The fields with defaults are the settings that every method shares."""

    formula: str
    method: MethodName
    options: object  # The method's own, as a frozen dataclass.
    env: Mapping[str, Any]  # The caller's names that the formula mentions.
    weights: Any = None
    freq_weights: Any = None
    sampling_weights: Any = None
    cov_type: CovType | None = None
    cluster: Any = None
    lags: int | None = None
    time: str | None = None
    panel: str | None = None
    by: str | tuple[str, ...] | None = None
    missing: str = "drop"
    progress: bool | None = None
    family: FamilyName | None = None
    link: LinkName | None = None
    theta: float | None = None
    power: float | None = None

    @cached_property
    def distribution(self) -> Family:
        """The family with its link, as solvers take it."""
        given = (self.family, self.link, self.theta, self.power)
        if all(each is None for each in given):
            return GAUSSIAN
        if self.family is None:
            raise DataError("link=, theta= and power= describe a family. Pass family= too.")
        return family_of(self.family, self.link, self.theta, self.power)

    @property
    def fit_weights(self) -> Any:
        """The precision or sampling weights. Both give the same estimates."""
        return self.sampling_weights if self.weights is None else self.weights

    @property
    def clusters(self) -> tuple[Column, ...]:
        """Each way of clustering."""
        if isinstance(self.cluster, tuple):
            return self.cluster
        return () if self.cluster is None else (self.cluster,)

    @property
    def groups(self) -> tuple[str, ...]:
        """The columns of `by`."""
        return (self.by,) if isinstance(self.by, str) else self.by or ()

    @property
    def quantiles(self) -> tuple[float, ...]:
        """Those of `q`, if it is a list."""
        return q if isinstance(q := getattr(self.options, "q", None), tuple) else ()

    def with_fields(self, **changes: Any) -> Self:
        """As `replace`, for values that need no checking."""
        model = copy.copy(self)
        vars(model).update(changes)
        return model

    def arguments(self) -> dict[str, Any]:
        """The keywords that make this model."""
        names = ("formula", "method", "env", *SETTINGS)
        return {name: getattr(self, name) for name in names} | vars(self.options)

    def changed_options(self) -> dict[str, Any]:
        """The method's options that are not at their defaults."""
        defaults = vars(type(self.options)())
        return {name: v for name, v in vars(self.options).items() if v != defaults[name]}

    @abstractmethod
    def replace(self, **changes: Unpack[Changes]) -> Self: ...

    @abstractmethod
    def fit(self, data: object) -> Fitted: ...

    @abstractmethod
    def inputs(self, data: object) -> Inputs: ...

    @abstractmethod
    def fit_inputs(self, inputs: Inputs) -> Fitted: ...

    @abstractmethod
    def solve(self, rows: Rows) -> Sequence[Solution]: ...


SETTINGS = {field.name: field.default for field in fields(Recipe)[4:]}  # With their defaults.
