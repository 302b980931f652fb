"""Model and fit(): check the arguments, and connect the stages."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, Unpack, cast

import numpy as np
import pandas as pd

from formulareg import progress as bars
from formulareg import saved
from formulareg.arguments import (
    check,
    implied_method,
    option_defaults,
    options_of,
    own,
    own_clusters,
    own_groups,
    refuse_family_as_method,
    same,
)
from formulareg.design import remarks
from formulareg.design.bars import offer_absorbing
from formulareg.design.columns import term_name
from formulareg.design.encode import DesignRows
from formulareg.design.fitted import TrainingData
from formulareg.design.frame import Roles
from formulareg.design.training import Inputs, gather, training_rows, without_empty_levels
from formulareg.errors import DataError, FormulaError, check_choice, warn
from formulareg.formula import scope
from formulareg.methods import METHODS, AnyResult, method_of
from formulareg.numerics.rows import Rows
from formulareg.recipe import (
    SERIAL,
    SETTINGS,
    WEIGHTS,
    Arguments,
    Changes,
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

MAX_MATRIX_CELLS = 1_000_000_000  # 8 GB.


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
        refuse_family_as_method(method)
        check_choice("method", method, METHODS)
        if env is not None and not isinstance(env, Mapping):
            raise DataError(f"env must be a mapping of names, not a {type(env).__name__}.")
        settings = {name: given.pop(name, default) for name, default in SETTINGS.items()}
        for role in WEIGHTS:
            settings[role] = own(role, settings[role])
        if settings["cluster"] is not None:
            settings["cluster"] = own_clusters(settings["cluster"])
            settings["cov_type"] = settings["cov_type"] or "cluster"
        settings["by"] = own_groups(settings["by"])
        options, names = options_of(method, given), scope.capture(formula, env)
        vars(self).update(settings, formula=formula, method=method, options=options, env=names)
        if self.sampling_weights is not None and self.cov_type is None and method_of(self).robust:
            vars(self)["cov_type"] = "HC1"
        check(self)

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
        return all(same(ours[name], theirs[name]) for name in ours if name != "env")

    def __hash__(self) -> int:
        return hash((self.formula, self.method))

    def __repr__(self) -> str:
        defaults = SETTINGS | {"method": implied_method(self.formula, vars(self))}
        defaults |= option_defaults(self.method)
        shown = [repr(self.formula)]
        for name, value in self.arguments().items():
            if name not in ("formula", "env") and not same(value, defaults.get(name)):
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
            Record(part, rows.schema, output, solution, rows.tally, notes, data)
            for (part, output), solution in zip(_parts(model, solutions), solutions, strict=True)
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
    parts = (model.with_fields(options=replace(model.options, q=q)) for q in model.quantiles)  # type: ignore[type-var]
    return [(each, 0) for each in parts] or [(model, at) for at in range(len(solutions))]


def _result(record: Record[Any]) -> Result[Any]:
    kind = method_of(record.model).result_for(record.schema.design)
    assert kind is not None
    return kind(record)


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
    _defaults = ", ".join(f"{name}={value!r}" for name, value in option_defaults(_method).items())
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
    return several(fit.model, [_result(replace(each, model=part)) for each, (part, _) in pairs])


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
