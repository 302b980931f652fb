"""compare(): the errors of several models on the same rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulareg import progress as bars
from formulareg.design.encode import FrameRows
from formulareg.design.frame import Roles
from formulareg.design.prediction import require_row_wise
from formulareg.errors import DataError, warn
from formulareg.fitting import Model
from formulareg.inference.risk import Risk, share_explained
from formulareg.numerics.arrays import Bools, Floats
from formulareg.results.base import Result
from formulareg.results.several import MultiResult
from formulareg.selection.candidate import Candidate, WarningOnce, as_model, mask_of, needs_memory
from formulareg.selection.folds import Folds, make_folds
from formulareg.selection.held_out import (
    HeldOut,
    cross_predict,
    further_rows,
    ready_to_fold,
    scored_weights,
)
from formulareg.sources import Source, open_source

Columns = dict[str, Any]  # Each is (models, outputs).
ORDER = (
    "rsquared_train mse_train mse_test rsquared_test mse_cv mse_cv_se "
    "mse_test_diff_se mse_cv_diff_se"
).split()


def compare(
    models: Any,
    data: Any,
    *,
    test: Any = None,
    cv: Any = None,
    seed: int | None = 0,
    groups: Any = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """A row for each model, in the order given, all on the rows that every model can use.

    models: formulas, Models or results, in a list or in a dict that names them.
    test: further rows, which give mse_test and rsquared_test as in `evaluate`.
    cv, groups: the folds and groups of `cross_validate`, which give mse_cv and mse_cv_se.

    mse_test_diff_se and mse_cv_diff_se are the standard errors of each model's paired difference
    from the best. With several outputs, each has its own rows of the table.
    """
    labels, recipes = _labelled(models)
    if groups is not None and cv is None:
        raise DataError("groups= belongs to cross-validation. Add cv=, or leave it out.")
    source = open_source(data)
    with bars.showing(progress), WarningOnce():
        candidates = [Candidate.read(recipe, source) for recipe in recipes]
        shared = _shared_rows(candidates, labels)
        folds = None if cv is None else make_folds(candidates[0], shared, cv, groups, seed)
        fits, held = [], []
        with bars.bar("Comparing", len(candidates), "model") as advance:
            for candidate in candidates:
                with bars.showing(candidate.model.progress):
                    fits.append(candidate.fit_without(candidate.usable & ~shared))
                    if folds is not None:
                        held.append(cross_predict(ready_to_fold(candidate, shared), folds))
                advance()
        rows, mse = candidates[0].rows, [[each.mse for each in fit] for fit in fits]
        shares = _rsquared(mse, _responses(rows, shared), _within(rows.frame.weights, shared))
        columns: Columns = {"rsquared_train": shares, "mse_train": mse}
        if test is not None:
            columns |= _test_columns(fits, open_source(test))
        if folds is not None:
            columns |= _errors("mse_cv", held, _shared_weights(rows, shared, held, folds), folds)
    outputs, index = [each.response for each in fits[0]], pd.Index(labels, tupleize_cols=False)
    if len(outputs) > 1:
        index = pd.MultiIndex.from_product([outputs, index], names=["output", None])
    table = {name: np.ravel(columns[name], order="F") for name in ORDER if name in columns}
    return pd.DataFrame(table, index.set_names("model", level=-1 if len(outputs) > 1 else None))


def _labelled(models: Any) -> tuple[list[Any], list[Model]]:
    if isinstance(models, str | Model | Result | MultiResult):
        models = [models]
    if not isinstance(models, Iterable) or isinstance(models, pd.DataFrame):
        raise DataError("compare() takes a list or dict of models first, and then the data.")
    recipes = [as_model(m) for m in (models.values() if isinstance(models, Mapping) else models)]
    if not recipes:
        raise DataError("There are no models to compare. Pass at least one formula.")
    if isinstance(models, Mapping):
        return list(models), recipes
    labels, seen = [], Counter[str]()
    for label in map(_description, recipes):
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return labels, recipes


def _description(model: Model) -> str:
    """The formula, then the method and those of its options that are not the default."""
    options, defaults = vars(model.options), vars(type(model.options)())
    settings = [f"{name}={value}" for name, value in options.items() if value != defaults[name]]
    formula = " ".join(model.formula.split())
    return (
        formula if model.method == "ols" else f"{formula} ({', '.join([model.method, *settings])})"
    )


def _within(values: Any, rows: Bools) -> Any:
    return values if values is None or rows.all() else values[rows]


def _shared_rows(candidates: list[Candidate], labels: list[Any]) -> Bools:
    """The rows that all can use, once it is clear that their errors are on one scale."""
    shared = np.all([candidate.usable for candidate in candidates], axis=0)
    first = candidates[0].rows
    for label, candidate in zip(labels[1:], candidates[1:], strict=True):
        rows, pair = candidate.rows, f"{labels[0]!r} and {label!r}"
        for role in ("weights", "freq"):
            if not _equal(getattr(first.frame, role), getattr(rows.frame, role)):
                raise DataError(
                    f"{pair} have different weights, so their errors are not on one scale. Give "
                    "every model the same weights and freq_weights."
                )
        ours, theirs = (_responses(each, shared) for each in (first, rows))
        if len(ours) != len(theirs) or not all(map(_equal, ours, theirs)):
            names = " and ".join(" + ".join(each.schema.responses) for each in (first, rows))
            raise DataError(
                f"{pair} have different responses, {names}, so their errors are not on one "
                "scale. Give every model the same response."
            )
    if not shared.any():
        raise DataError("No row is complete for every model. Fill in values, or compare fewer.")
    return shared


def _responses(rows: FrameRows, chosen: Bools) -> list[Floats]:
    return [_within(rows.frame.values[name].data, chosen) for name in rows.schema.responses]


def _equal(a: Floats | None, b: Floats | None) -> bool:
    """None stands for ones."""
    a, b = (np.ones(1) if each is None else each for each in (a, b))
    return bool(np.all(a == b) or np.all((a == b) | (np.isnan(a) & np.isnan(b))))


def _errors(name: str, held: list[HeldOut], weights: Floats, folds: Folds) -> Columns:
    """The MSE, its standard error, and that of its difference from the smallest."""
    figures = np.empty((3, len(held), len(held[0].residuals)))
    for output in range(figures.shape[2]):
        losses = [each.residuals[output] ** 2 for each in held]
        figures[:2, :, output] = np.transpose([folds.pooled(each, weights) for each in losses])
        best = losses[figures[0, :, output].argmin()]
        figures[2, :, output] = [folds.pooled(each - best, weights)[1] for each in losses]
    return dict(zip((name, f"{name}_se", f"{name}_diff_se"), figures, strict=True))


def _rsquared(mse: Any, responses: list[Floats], weights: Floats | None) -> list[list[float]]:
    """Against the one best constant. An uncentred R², or one net of an offset, would mislead."""
    risks = (Risk.of(y, y, weights) for y in responses)
    constants = [risk.total / risk.weight for risk in risks]
    return [list(map(share_explained, errors, constants)) for errors in mse]


def _test_columns(fits: list[list[Result]], source: Source) -> Columns:
    def column(role: str) -> str | None:
        named = (getattr(fit[0].model, role) for fit in fits)
        return next((n for n in named if isinstance(n, str) and n in source.names), None)

    roles = Roles(column("weights"), column("freq_weights"))
    for fit in fits:
        source = fit[0]._record.schema.source(source)
    tested = [_tested(fit, source, roles) for fit in fits]
    complete = np.all([mask_of(rows) for rows, _ in tested], axis=0)
    if not complete.any():
        raise DataError("No test row is complete for every model. Fill in the missing values.")
    rows, held = tested[0][0], [each.within(complete) for _, each in tested]
    singles = Folds.leave_one_out(int(complete.sum()), _within(rows.frame.freq, complete))
    weights = _shared_weights(rows, complete, held, singles)
    columns, known = _errors("mse_test", held, weights, singles), weights > 0
    responses = [_within(y, known) for y in _responses(rows, complete)]
    return columns | {"rsquared_test": _rsquared(columns["mse_test"], responses, weights[known])}


def _shared_weights(rows: FrameRows, shared: Bools, held: list[HeldOut], folds: Folds) -> Floats:
    """Each entry's weight, or zero if any of the models could not predict it."""
    weights = folds.weights(_within(rows.frame.weights, shared), _within(rows.frame.freq, shared))
    return scored_weights(weights, np.all([each.known for each in held], axis=0), folds)


def _tested(fit: list[Result], source: Source, roles: Roles) -> tuple[FrameRows, HeldOut]:
    schema = fit[0]._record.schema
    require_row_wise(schema)
    names = list(dict.fromkeys([*schema.columns, *roles.columns]))
    source.require(names)
    if (table := source.whole(names)) is None:
        raise needs_memory("the models are paired on each test row (evaluate() does stream)")
    rows = further_rows(schema, table, roles, skip_unseen=False)
    rows.tally.require_rows()
    for caution in rows.cautions:
        warn(caution)
    held = HeldOut.blank(len(fit), len(table))
    held.predict(0, rows, [each._record.solution for each in fit], fit[0].model.method)
    return rows, held
