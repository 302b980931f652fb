"""The arguments of a fit: their defaults, our own copies of them, and what cannot go together."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, get_args

import numpy as np
import pandas as pd

from formulareg.errors import DataError, FormulaError, check_choice, check_whole, our_name
from formulareg.formula.random_terms import brackets
from formulareg.methods import METHODS, method_of
from formulareg.numerics.families import FAMILY_LINKS, OTHERS_NAMES
from formulareg.recipe import (
    CLUSTERED,
    SERIAL,
    SETTINGS,
    CovType,
    MethodName,
    Recipe,
)
from formulareg.sources.frames import own_vector

_PEERS_KEYWORDS = {"cov_kwds": "Use cluster= or lags=.", "subset": "Filter the data first."}


def check(model: Recipe[Any]) -> None:
    check_choice("missing", model.missing, ("drop", "raise", "fill"))
    _check_random_terms(model)
    method = method_of(model)
    if model.method == "wls" and model.fit_weights is None and model.freq_weights is None:
        raise DataError("method='wls' needs weights= or freq_weights=. Without them use 'ols'.")
    if model.weights is not None and model.sampling_weights is not None:
        raise DataError("Pass weights= or sampling_weights=, not both. Multiply them into one.")
    if model.cov_type is not None:
        check_choice("cov_type", model.cov_type, get_args(CovType))
        if model.cov_type != "cluster" and not method.robust:
            raise DataError(
                f"method={model.method!r} takes no cov_type. For a linear method, use "
                "result.bootstrap()."
            )
    if model.cov_type == "CR2" and (len(model.clusters) != 1 or method.has_link):
        raise DataError(
            "cov_type='CR2' is for least squares with cluster= one column. Pass that, or leave "
            "cov_type out."
        )
    if (model.cov_type in CLUSTERED) != (model.cluster is not None):
        raise DataError(
            "cov_type='cluster' and cluster= go together. Pass cluster= alone, or leave it out."
        )
    if model.lags is not None:
        check_whole("lags", model.lags, 0)
        if model.cov_type not in SERIAL:
            raise DataError("lags= belongs to cov_type='HAC' or 'DK'. Add that, or leave lags out.")
    for role, name in (("time", model.time), ("panel", model.panel)):
        if not isinstance(name, str | None):
            raise DataError(f"{role}= takes one column's name. Add it to the data as a column.")
    if model.time is not None and model.time == model.panel:
        raise DataError("time= and panel= name the same column. panel= names the units.")


def implied_method(formula: str, settings: Mapping[str, Any]) -> MethodName:
    """The method, where none is named."""
    return "mixed" if brackets(formula) else "ols" if settings.get("family") is None else "glm"


def _check_random_terms(model: Recipe[Any]) -> None:
    found = brackets(model.formula)
    if model.method == "mixed" and not found:
        raise FormulaError("method='mixed' needs a random term, as in 'y ~ x + (1 | group)'.")
    if found and model.family is not None:
        raise found[0].whole.error(
            "Random terms take no family=: they are fitted to Gaussian responses only. Leave it "
            "out, or use fixed effects or cluster= for the groups."
        )
    if found and model.method != "mixed":
        raise found[0].whole.error(
            f"method={model.method!r} takes no random terms. Leave the method out, or make the "
            "groups a factor with C(group)."
        )
    if found and model.sampling_weights is not None:
        raise DataError(
            "Random terms take no sampling_weights=, which would need a weight at each level. "
            "Use fixed effects or cluster= for the groups."
        )
    if found and model.cov_type not in (None, "nonrobust"):
        raise DataError(
            "Random terms take no robust errors or cluster=: their errors already allow for the "
            "groups. Leave it out, or remove the random terms. To keep groups whole in "
            "cross-validation, pass it groups=."
        )


def refuse_family_as_method(method: object) -> None:
    if isinstance(method, str) and method not in METHODS:
        name = method.casefold()
        if call := f"family={name!r}" if name in FAMILY_LINKS else OTHERS_NAMES.get(name):
            raise DataError(f"{method!r} is no method. Leave it out, and pass {call}.")


def own_groups(by: Any) -> str | tuple[str, ...] | None:
    if isinstance(by, str | None):
        return by
    names = tuple(by) if isinstance(by, list | tuple) else ()
    if not names or not all(isinstance(n, str) for n in names) or len(set(names)) < len(names):
        raise DataError(
            "by= takes a column's name, or a list of different ones. If the groups are not in the "
            "data, add them as a column."
        )
    return names if names[1:] else names[0]


def own_clusters(cluster: Any) -> Any:
    """A list of one or two names or vectors becomes a tuple. A longer list is a vector itself."""
    if isinstance(cluster, pd.DataFrame):
        cluster = [column for _, column in cluster.items()]
    if isinstance(cluster, list | tuple) and 0 < len(cluster) <= 2:
        return tuple(own("cluster", each) for each in cluster)
    return own("cluster", cluster)


def own(role: str, given: Any) -> Any:
    return given if given is None or isinstance(given, str) else own_vector(role, given)


def same(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if hasattr(a, "__len__") and not isinstance(a, str | tuple):
        return type(a) is type(b) and pd.Series(a).equals(pd.Series(b))
    return np.ndim(b) == 0 and bool(a == b)


@cache
def option_defaults(method: str) -> dict[str, Any]:
    return vars(METHODS[method].options())


def options_of(method: str, given: dict[str, Any]) -> object:
    for name in given.keys() - option_defaults(method).keys():
        owners = " or ".join(repr(other) for other in METHODS if name in option_defaults(other))
        nearest = our_name(name, (*SETTINGS, "env", "method", *option_defaults(method)))
        nearest = f" {_PEERS_KEYWORDS[name]}" if name in _PEERS_KEYWORDS else nearest
        advice = f" It belongs to method={owners}." if owners else nearest
        raise TypeError(f"Unknown keyword {name!r} for method={method!r}.{advice}")
    return METHODS[method].options(**given)
