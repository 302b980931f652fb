"""Model and fit(): check the arguments, and connect the stages."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Literal, Self, Unpack, cast, get_args

import numpy as np
import pandas as pd

from formulareg import progress as bars
from formulareg import saved
from formulareg.design import remarks
from formulareg.design.bars import offer_absorbing
from formulareg.design.columns import term_name
from formulareg.design.encode import DesignRows
from formulareg.design.fitted import TrainingData
from formulareg.design.frame import Roles
from formulareg.design.training import Inputs, gather, training_rows, without_empty_levels
from formulareg.errors import DataError, FormulaError, check_choice, check_whole, our_name, warn
from formulareg.formula import scope
from formulareg.formula.random_terms import brackets
from formulareg.methods import METHODS, AnyResult, method_of
from formulareg.numerics.families import FAMILY_LINKS, OTHERS_NAMES
from formulareg.numerics.rows import Rows
from formulareg.recipe import (
    CLUSTERED,
    SERIAL,
    SETTINGS,
    WEIGHTS,
    Arguments,
    Changes,
    CovType,
    MethodName,
    Recipe,
)
from formulareg.record import Record
from formulareg.results.base import Result
from formulareg.results.group_fits import GroupFits
from formulareg.results.grouped import Grouped
from formulareg.results.several import several
from formulareg.solvers.instruments import Unidentified
from formulareg.solvers.solution import Solution
from formulareg.sources import open_source
from formulareg.sources.frames import own_vector

MAX_MATRIX_CELLS = 1_000_000_000  # 8 GB.
_PEERS_KEYWORDS = {"cov_kwds": "Use cluster= or lags=.", "subset": "Filter the data first."}


class Model(Recipe[AnyResult]):
    """A recipe: everything that `fit` takes but the data. It never changes."""

    def __init__(
        self, formula: str, method: MethodName | None = None, **arguments: Unpack[Arguments]
    ) -> None:
        if not isinstance(formula, str):
            raise FormulaError(
                f"The formula must be text, as in fit('y ~ x', df), not {type(formula).__name__}."
            )
        given: dict[str, Any] = dict(arguments)
        method, env = method or implied_method(formula, given), given.pop("env", None)
        _refuse_family_as_method(method)
        check_choice("method", method, METHODS)
        if env is not None and not isinstance(env, Mapping):
            raise DataError(f"env must be a mapping of names, not a {type(env).__name__}.")
        settings = {name: given.pop(name, default) for name, default in SETTINGS.items()}
        for role in WEIGHTS:
            settings[role] = _own(role, settings[role])
        if settings["cluster"] is not None:
            settings["cluster"] = _own_clusters(settings["cluster"])
            settings["cov_type"] = settings["cov_type"] or "cluster"
        settings["by"] = _own_groups(settings["by"])
        options, names = _options(method, given), scope.capture(formula, env)
        vars(self).update(settings, formula=formula, method=method, options=options, env=names)
        if self.sampling_weights is not None and self.cov_type is None and method_of(self).robust:
            vars(self)["cov_type"] = "HC1"
        self._check()

    def _check(self) -> None:
        check_choice("missing", self.missing, ("drop", "raise", "fill"))
        _check_random_terms(self)
        method = method_of(self)
        if self.method == "wls" and self.fit_weights is None and self.freq_weights is None:
            raise DataError("method='wls' needs weights= or freq_weights=. Without them use 'ols'.")
        if self.weights is not None and self.sampling_weights is not None:
            raise DataError("Pass weights= or sampling_weights=, not both. Multiply them into one.")
        if self.cov_type is not None:
            check_choice("cov_type", self.cov_type, get_args(CovType))
            if self.cov_type != "cluster" and not method.robust:
                raise DataError(
                    f"method={self.method!r} takes no cov_type. For a linear method, use "
                    "result.bootstrap()."
                )
        if self.cov_type == "CR2" and (len(self.clusters) != 1 or method.has_link):
            raise DataError(
                "cov_type='CR2' is for least squares with cluster= one column. Pass that, or leave "
                "cov_type out."
            )
        if (self.cov_type in CLUSTERED) != (self.cluster is not None):
            raise DataError(
                "cov_type='cluster' and cluster= go together. Pass cluster= alone, or leave it out."
            )
        if self.lags is not None:
            check_whole("lags", self.lags, 0)
            if self.cov_type not in SERIAL:
                raise DataError(
                    "lags= belongs to cov_type='HAC' or 'DK'. Add that, or leave lags out."
                )
        for role, name in (("time", self.time), ("panel", self.panel)):
            if not isinstance(name, str | None):
                raise DataError(f"{role}= takes one column's name. Add it to the data as a column.")
        if self.time is not None and self.time == self.panel:
            raise DataError("time= and panel= name the same column. panel= names the units.")

    def replace(self, **changes: Unpack[Changes]) -> Self:
        """A model with these arguments changed. A new method starts from its own defaults."""
        arguments = self.arguments()
        if self.sampling_weights is not None and self.cov_type == "HC1":
            arguments["cov_type"] = None  # The default, which the changes may make another.
        if changes.get("method", self.method) != self.method:
            arguments = {n: v for n, v in arguments.items() if n not in vars(self.options)}
        if "formula" in changes and not isinstance(self.env, scope.Restricted):
            arguments["env"] = scope.capture(changes["formula"], None) | dict(self.env)
        if self.method in ("ols", "wls") and changes.get("family"):
            del arguments["method"]
        arguments.update(changes)
        return type(self)(**arguments)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model) or self.method != other.method:
            return False
        ours, theirs = self.arguments(), other.arguments()
        return all(_same(ours[name], theirs[name]) for name in ours if name != "env")

    def __hash__(self) -> int:
        return hash((self.formula, self.method))

    def __repr__(self) -> str:
        defaults = SETTINGS | {"method": implied_method(self.formula, vars(self))}
        defaults |= _option_defaults(self.method)
        shown = [repr(self.formula)]
        for name, value in self.arguments().items():
            if name not in ("formula", "env") and not _same(value, defaults.get(name)):
                shown.append(f"{name}={'<values>' if hasattr(value, 'dtype') else repr(value)}")
        return f"Model({', '.join(shown)})"

    def fit(self, data: object) -> AnyResult:
        """Fit the recipe to data. See `formulareg.fit`."""
        with bars.showing(self.progress):
            return self.fit_inputs(self.inputs(data))

    def inputs(self, data: Any) -> Inputs:
        """The parsed formula, with the columns that it and the weights need."""
        vectors: dict[str, Any] = {}

        def column(role: str, given: Any) -> Any:
            if given is not None and not isinstance(given, str):
                vectors[role] = given
                return role
            return given

        roles = Roles(
            column("weights=", self.fit_weights),
            column("freq_weights=", self.freq_weights),
            tuple(column("cluster=" + "'" * way, each) for way, each in enumerate(self.clusters)),
            self.missing,
            family=self.distribution,
            sampled=self.sampling_weights is not None,
            time=self.time,
            panel=self.panel,
            forward=self.time is not None,
            serial=self.cov_type in SERIAL,
            by=self.groups,
        )
        inputs = gather(self.formula, open_source(data), self.env, roles, vectors)
        if method_of(self).result_for(formula := inputs.formula) is None:
            if formula.endogenous:
                raise DataError(
                    "Only least squares takes instruments. Leave out method= and family=."
                )
            raise DataError(
                f"method={self.method!r} cannot absorb factors. Write them among the terms: "
                f"+ {' + '.join(map(term_name, formula.absorbed))}."
            )
        return inputs

    def solve(self, rows: Rows) -> Sequence[Solution]:
        """A solution for each output of rows that are already encoded."""
        method = method_of(self)
        given = rows if method.has_link else rows.less_offset()
        try:
            return method.solve(given, self.options, *[self.distribution] * bool(method.families))
        except Unidentified as error:
            raise (
                error.named(rows.schema.design.names) if isinstance(rows, DesignRows) else error
            ) from None

    def fit_inputs(self, inputs: Inputs) -> AnyResult:
        method = method_of(self)
        if inputs.table is None and method.needs_memory:
            raise DataError(
                f"method={self.method!r} cannot work on data that are read in chunks, because "
                f"{method.needs_memory}. Load the columns, or a sample of the rows, as a table."
            )
        if self.by is not None:
            plain = method.solve is METHODS["ols"].solve and self.cov_type in (None, "nonrobust")
            return cast(AnyResult, Grouped(GroupFits.of(self._holding(inputs), inputs, plain)))
        rows = training_rows(inputs, method.every_level)
        if not (rows.layout.width or rows.layout.absorbed):
            raise FormulaError(f"{self.formula!r} has no terms to fit. Add one, or the intercept.")
        if (method.iterates or rows.layout.instruments) and rows.schema.design.levels:
            rows = without_empty_levels(rows) or rows
        if method.with_bars:
            offer_absorbing(rows.schema.design)
        solutions = self.solve(rows)
        if (narrower := without_empty_levels(rows)) is not None:
            rows, solutions = narrower, self.solve(narrower)
        rows.tally.warn_if_most_dropped()
        cautions = remarks.cautions(rows, getattr(solutions[0], "span", None))
        for caution in cautions:
            warn(caution)
        notes = (*remarks.notes(inputs.formula, rows), *cautions)
        model, data = self._holding(inputs), TrainingData(rows, inputs.source.snapshot())
        records = (
            Record(own, rows.schema, output, solution, rows.tally, notes, data)
            for (own, output), solution in zip(_parts(model, solutions), solutions, strict=True)
        )
        return several(self, [_result(record).checked() for record in records])

    def _holding(self, inputs: Inputs) -> Model:
        """This model with only the names that the fit used, fixed at their values."""
        if not self.env:
            return self
        vectors = {
            n: v
            for n, v in self.env.items()
            if n in inputs.formula.columns and n not in inputs.source.names
        }
        return self.with_fields(env=type(self.env)(inputs.names | vectors))  # type: ignore[call-arg]


def _parts(model: Recipe[Any], solutions: Sequence[Solution]) -> list[tuple[Recipe[Any], int]]:
    """The model and the output of each solution."""
    own = (model.with_fields(options=replace(model.options, q=q)) for q in model.quantiles)  # type: ignore[type-var]
    return [(each, 0) for each in own] or [(model, at) for at in range(len(solutions))]


def implied_method(formula: str, settings: Mapping[str, Any]) -> MethodName:
    """The method, where none is named."""
    return "mixed" if brackets(formula) else "ols" if settings.get("family") is None else "glm"


def _check_random_terms(model: Model) -> None:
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


def _refuse_family_as_method(method: object) -> None:
    if isinstance(method, str) and method not in METHODS:
        name = method.casefold()
        if call := f"family={name!r}" if name in FAMILY_LINKS else OTHERS_NAMES.get(name):
            raise DataError(f"{method!r} is no method. Leave it out, and pass {call}.")


def _result(record: Record[Any]) -> Result[Any]:
    kind = method_of(record.model).result_for(record.schema.design)
    assert kind is not None
    return kind(record)


def _own_groups(by: Any) -> str | tuple[str, ...] | None:
    if isinstance(by, str | None):
        return by
    names = tuple(by) if isinstance(by, list | tuple) else ()
    if not names or not all(isinstance(n, str) for n in names) or len(set(names)) < len(names):
        raise DataError(
            "by= takes a column's name, or a list of different ones. If the groups are not in the "
            "data, add them as a column."
        )
    return names if names[1:] else names[0]


def _own_clusters(cluster: Any) -> Any:
    """A list of one or two names or vectors becomes a tuple. A longer list is a vector itself."""
    if isinstance(cluster, pd.DataFrame):
        cluster = [column for _, column in cluster.items()]
    if isinstance(cluster, list | tuple) and 0 < len(cluster) <= 2:
        return tuple(_own("cluster", each) for each in cluster)
    return _own("cluster", cluster)


def _own(role: str, given: Any) -> Any:
    return given if given is None or isinstance(given, str) else own_vector(role, given)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if hasattr(a, "__len__") and not isinstance(a, str | tuple):
        return type(a) is type(b) and pd.Series(a).equals(pd.Series(b))
    return np.ndim(b) == 0 and bool(a == b)


@cache
def _option_defaults(method: str) -> dict[str, Any]:
    return vars(METHODS[method].options())


def _options(method: str, given: dict[str, Any]) -> object:
    for name in given.keys() - _option_defaults(method).keys():
        owners = " or ".join(repr(other) for other in METHODS if name in _option_defaults(other))
        nearest = our_name(name, (*SETTINGS, "env", "method", *_option_defaults(method)))
        nearest = f" {_PEERS_KEYWORDS[name]}" if name in _PEERS_KEYWORDS else nearest
        advice = f" It belongs to method={owners}." if owners else nearest
        raise TypeError(f"Unknown keyword {name!r} for method={method!r}.{advice}")
    return METHODS[method].options(**given)


def fit(
    formula: str,
    data: object,
    method: MethodName | None = None,
    *,
    decimal: str | None = None,
    sheet: str | int | None = None,
    **arguments: Unpack[Arguments],
) -> AnyResult:
    """Fit a regression, as in fit("sales ~ TV * radio + C(diet)", df).

    data: a pandas, Polars or Arrow table, a dict of columns, a Dask DataFrame, a function that
        returns a fresh iterator of tables, or the path or glob of CSV, Parquet, Feather, Excel,
        Stata, SPSS or SAS files.
    method: one of those below, each shown with its own options. By default "ols", "glm"
        with a family, or "mixed" with random terms such as (1 | g).
    family, link: "binomial" (link "logit", "probit" or "cloglog"), "poisson", "quasibinomial",
        "quasipoisson", "negative_binomial" (with `theta`, or else it is fitted), "gamma" ("log" or
        "inverse"), "tweedie" (with `power`) or "gaussian" ("identity" or "log").
    weights, freq_weights: precision weights, and how many times each row appears. Each is a
        column's name, an array (matched by position) or a Series (matched by index).
    cov_type: "HC0" to "HC3", or "HAC" or "DK" with `lags`. `cluster`, one column or two,
        clusters them, and with one cov_type="CR2" corrects for few clusters.
    sampling_weights: survey weights. As `weights`, with HC1 errors by default and weighted slopes.
    time, panel: the columns of times and of units, which lag(), lead(), diff(), HAC and DK errors,
        resamples and folds follow.
    by: a column, or a list of them. Each group gets a model of its own, as result["north"].
    missing: "drop", "raise", or "fill" with medians, indicators and a level for missing.
    env: further names for the formula. By default, the caller's.
    progress: whether to show progress bars. By default, for long work on a terminal.
    decimal: "," for a CSV file with decimal commas. `csv_file` has this and further options.
    sheet: the name or number of a workbook's sheet. `excel_file` has this and further options.
    """
    model = Model(formula, method, **arguments)
    return model.fit(open_source(data, decimal=decimal, sheet=sheet))


for _method in METHODS:
    _defaults = ", ".join(f"{name}={value!r}" for name, value in _option_defaults(_method).items())
    fit.__doc__ = f"{fit.__doc__}\n    {_method!r}: {_defaults or 'none'}"


def load(path: str | os.PathLike[str], env: Mapping[str, Any] | None = None) -> AnyResult:
    """Read a model that `result.save` wrote. `env` supplies your functions that it calls.

    Its formula may run only formulareg's vocabulary and what `env` holds.
    """
    found = saved.load(path, env or {}, Model)
    if not isinstance(found, saved.ByGroup):
        return _joined(found)
    made = {number: _joined(each) for number, each in found.fits.items()}
    model = next(iter(made.values())).model.with_fields(formula=found.formula, by=found.by)
    fits = GroupFits(model, found.groups, None, None, made, found.failed)
    return cast(AnyResult, Grouped(fits, found.notes))


def _joined(fit: saved.Fit) -> Any:
    models = _parts(fit.model, [each.solution for each in fit.records])
    pairs = zip(fit.records, models, strict=True)
    return several(fit.model, [_result(replace(each, model=own)) for each, (own, _) in pairs])


def design_matrices(
    formula: str,
    data: Any,
    *,
    missing: Literal["drop", "raise", "fill"] = "drop",
    env: Mapping[str, Any] | None = None,
    time: str | None = None,
    panel: str | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The responses and the design as DataFrames, with patsy's names and values."""
    rows: DesignRows = training_rows(
        Model(formula, missing=missing, env=env, time=time, panel=panel).inputs(data)
    )
    rows = without_empty_levels(rows) or rows
    schema, start = rows.schema, 0
    if schema.design.absorbed or schema.design.endogenous:
        raise FormulaError(
            "A design matrix has no place for what follows a bar. Write those among the terms."
        )
    if rows.size * schema.layout.width > MAX_MATRIX_CELLS:
        raise DataError(
            f"The design has {rows.size:,} rows and {schema.layout.width:,} columns, past the "
            f"limit of {MAX_MATRIX_CELLS:,} cells. fit() never builds it. Pass fewer rows."
        )
    y, x = (np.empty((width, rows.size)) for width in (schema.layout.outputs, schema.layout.width))
    for block in rows.blocks():
        span = slice(start, start := start + len(block))
        x[:, span] = block.to_dense().T
        y[:, span] = block.y
    return (
        pd.DataFrame(y.T, rows.index, list(schema.responses), copy=False),
        pd.DataFrame(x.T, rows.index, schema.design.names.view(), copy=False),
    )
