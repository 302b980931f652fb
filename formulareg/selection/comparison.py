"""compare(): the errors of several models on the same rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulareg import progress as bars
from formulareg.design.frame import Frame, lacking, shared_rows
from formulareg.errors import DataError, check_choice, listing, warn, warning_once
from formulareg.fitting import Model
from formulareg.inference.risk import Risk, share_explained
from formulareg.numerics.arrays import Bools, Floats
from formulareg.numerics.families import Family
from formulareg.numerics.folds import FOLDS, Folds
from formulareg.record import Record
from formulareg.results.base import Result, ScoredScale
from formulareg.results.grouped import Grouped
from formulareg.results.original import Undone
from formulareg.results.predicting import TestSet
from formulareg.results.scoring import Predictions, loss_name
from formulareg.results.several import Several, singles
from formulareg.selection.candidate import (
    Candidate,
    as_model,
    needs_memory,
    records,
)
from formulareg.selection.folds import groups_of, make_folds
from formulareg.selection.held_out import cross_predict, ready_to_fold, scored_weights
from formulareg.selection.scale import (
    at_bound,
    classification,
    common_family,
    require_one_scale,
    rescored,
    responses,
    within,
)
from formulareg.selection.selecting import candidate_for
from formulareg.sources import Source, open_source

Columns = dict[str, Any]  # Each is (models, outputs).
COUNTS = "nobs nobs_test n_unseen_test n_off_span_test n_unseen_cv n_off_span_cv"
ORDER = {  # By the loss.
    "mse": "rsquared_train mse_train mse_test rsquared_test mse_cv mse_cv_se mse_test_diff_se "
    f"mse_cv_diff_se {COUNTS}",
    "deviance": "deviance_train deviance_test deviance_cv deviance_cv_se deviance_test_diff_se "
    "deviance_cv_diff_se log_loss_test auc_test accuracy_test log_loss_cv auc_cv accuracy_cv "
    f"mse_test mse_cv {COUNTS} n_at_bound_test n_at_bound_cv",
}


def compare(
    models: Any,
    data: Any,
    *,
    test: Any = None,
    cv: Any = None,
    seed: int | None = 0,
    groups: Any = None,
    missing: str | None = None,
    unseen: str = "raise",
    scale: ScoredScale = "response",
    progress: bool | None = None,
) -> pd.DataFrame:
    """A row for each model, in the order given, all on the rows that every model can use.

    models: formulas, Models or results, in a list or in a dict that names them.
    test: further rows, which give mse_test and rsquared_test as in `evaluate` with `unseen`.
    cv, groups: the folds and groups of `cross_validate`, which give mse_cv and mse_cv_se.
        Without `test` the default is 10 folds, and cv=False leaves them out.
    missing: for every model in place of its own, as in `fit`.
    scale: "original" scores y where the left side is log(y) or the like, as in `predict`.

    mse_test_diff_se and mse_cv_diff_se are the standard errors of each model's paired difference
    from the best. With several outputs, each has its own rows of the table.

    Models with a family are judged by their mean deviance, in columns named likewise. A binomial
    adds log_loss, auc and accuracy. Negative binomials are all judged at their largest theta.
    """
    labels, given = _labelled(models)
    check_choice("unseen", unseen, ("raise", "average"))
    if groups is not None and cv is False:
        raise DataError("groups= belongs to cross-validation. Leave it out, or cv=False.")
    source, keywords = open_source(data), {} if missing is None else {"missing": missing}
    with bars.showing(progress), warning_once():
        candidates = [
            candidate_for(each, as_model(each, keywords), source, scale) for each in given
        ]
        first, frames = candidates[0], [each.frame for each in candidates]
        shared = shared_rows(frames)
        require_one_scale(candidates, labels, shared)
        if cv is None:
            wanted = test is None or groups is not None
            cv = wanted and _default_folds(candidates, first.frame.count(shared))
        groups = None if cv is False else groups_of(candidates, shared, cv, groups)
        folds = None if cv is False else make_folds(first, shared, cv, groups, seed)
        fits, held = [], []
        with bars.bar("Comparing", len(candidates), "model") as advance:
            for each in candidates:
                with bars.showing(each.model.progress):
                    candidate = each.grouped(groups)
                    fits.append(candidate.leaving_out(lacking(each.frame, frames)).fit())
                    if folds is not None:
                        held.append(cross_predict(ready_to_fold(candidate, shared), folds))
                advance()
        outputs = list(first.rows.schema.responses)
        fitted = [record for fit in fits for record in records(fit)]
        families = [
            common_family(r for r in fitted if r.output == at) for at in range(len(outputs))
        ]
        errors = np.array([_training_errors(fit, families) for fit in fits])
        columns: Columns = {
            "rsquared_train": _rsquared(errors, first.frame, outputs, shared),
            f"{loss_name(families[0])}_train": errors,
            "nobs": first.frame.count(shared),
        }
        if test is not None:
            columns |= _test_columns(fits, open_source(test), unseen, families)
        if folds is not None:
            columns |= _errors("cv", held, first.frame, outputs, shared, folds, families)
    index, shape = pd.Index(labels, tupleize_cols=False), (len(labels), len(outputs))
    if len(outputs) > 1:
        index = pd.MultiIndex.from_product([outputs, index], names=["output", None])
    order = (name for name in ORDER[loss_name(families[0])].split() if name in columns)
    table = {name: np.broadcast_to(columns[name], shape).ravel("F") for name in order}
    return pd.DataFrame(table, index.set_names("model", level=-1 if len(outputs) > 1 else None))


def _labelled(models: Any) -> tuple[list[Any], list[Any]]:
    """The labels, and the models as they were given."""
    if isinstance(models, str | Model | Result | Several):
        models = [models]
    if not isinstance(models, Iterable) or isinstance(models, pd.DataFrame):
        raise DataError("compare() takes a list or dict of models first, and then the data.")
    given = list(models.values() if isinstance(models, Mapping) else models)
    if not given:
        raise DataError("There are no models to compare. Pass at least one formula.")
    if any(as_model(each, {}).quantiles for each in given):
        raise DataError("compare() takes one quantile in each model. Pass result[0.5], say.")
    if isinstance(models, Mapping):
        return list(models), given
    labels, seen = [], Counter[str]()
    for label in (_description(as_model(each, {})) for each in given):
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return labels, given


def _description(model: Model) -> str:
    """The formula, then the method and those of its options that are not the default."""
    family = {name: getattr(model, name) for name in ("family", "link", "theta", "power")}
    given = {name: value for name, value in family.items() if value} | model.changed_options()
    settings = [f"{name}={value}" for name, value in given.items()]
    formula = " ".join(model.formula.split())
    formula += f" by {', '.join(model.groups)}" * bool(model.groups)
    return (
        formula if model.method == "ols" else f"{formula} ({', '.join([model.method, *settings])})"
    )


def _training_errors(fit: Any, families: list[Family]) -> list[float]:
    """For each output. Those of groups are pooled."""
    if not isinstance(fit, Grouped):
        if families[0].is_linear and not any(isinstance(r.solution, Undone) for r in records(fit)):
            return [each.mse for each in singles(fit)]
        return list(map(_training_deviance, records(fit), families))
    if fit.failed:
        raise DataError(
            f"{fit.model!r} has no fit for {listing(fit.failed)}, so the models cannot be judged "
            "on the same rows. Leave those groups out of the data, or merge them."
        )
    ((frame, scores),) = fit.training_scores()
    losses = rescored(scores, families).losses[:, frame.usable]
    return list(np.average(losses, 1, within(frame.weights, frame.usable)))


def _default_folds(candidates: list[Candidate], nobs: int) -> int | bool:
    for name, variable in (v for each in candidates for v in each.frame.variables.items()):
        if not variable.row_wise:
            warn(
                f"{name} depends on other rows, so there is no cross-validation, and training "
                "errors favour the largest model. Compute it as a column first, or pass cv=False."
            )
            return False
    return max(min(FOLDS, nobs), 2)


def _errors(
    part: str,
    held: list[Predictions],
    frame: Frame,
    names: list[str],
    shared: Bools,
    folds: Folds,
    families: list[Family],
) -> Columns:
    """The mean loss, its standard error and that of its difference from the smallest, any further
    figures of the outputs' families, and any counts."""
    weights = folds.weights(within(frame.weights, shared), within(frame.freq, shared))
    weights = scored_weights(weights, np.all([each.known for each in held], axis=0), folds)
    held, loss = [rescored(each, families) for each in held], f"{loss_name(families[0])}_{part}"
    columns: Columns = defaultdict(lambda: np.empty((len(held), len(names))))
    for output, (family, y) in enumerate(
        zip(families, responses(frame, names, shared), strict=True)
    ):
        pooled = [folds.pooled(each.losses[output], weights) for each in held]
        columns[loss][:, output], columns[f"{loss}_se"][:, output] = np.transpose(pooled)
        best = held[columns[loss][:, output].argmin()].losses[output]
        for model, each in enumerate(held):
            difference = folds.pooled(each.losses[output] - best, weights)[1]
            columns[f"{loss}_diff_se"][model, output] = difference
            if not family.is_linear:
                figures = classification(family, y[folds.rows], each, output, weights)
                figures["mse"] = folds.pooled(each.residuals[output] ** 2, weights)[0]
                for name, value in figures.items():
                    columns[f"{name}_{part}"][model, output] = value
    counts = {
        f"n_unseen_{part}": [[folds.count(each.unseen)] for each in held],
        f"n_off_span_{part}": [[folds.count(each.off_span)] for each in held],
        f"n_at_bound_{part}": [[folds.count(at_bound(families[0], each))] for each in held],
    }
    return dict(columns) | {name: each for name, each in counts.items() if np.any(each)}


def _training_deviance(record: Record, family: Family) -> float:
    solution = record.solution
    fitted = solution.fitted
    observed = solution.transform.undo if isinstance(solution, Undone) else np.asarray
    total, weight = record.rows.total(
        lambda block: np.array(
            [block.w @ family.deviance(observed(block.y[0]), fitted(block)), block.w.sum()]
        )
    )
    return float(total / weight)


def _rsquared(mse: Floats, frame: Frame, outputs: list[str], rows: Bools) -> list[list[float]]:
    """Against the one best constant. An uncentred R², or one net of an offset, would mislead."""
    risks = (Risk.of(y, y, within(frame.weights, rows)) for y in responses(frame, outputs, rows))
    constants = [risk.total / risk.weight for risk in risks]
    return [list(map(share_explained, errors, constants)) for errors in mse]


def _test_columns(fits: list[Any], source: Source, unseen: str, families: list[Family]) -> Columns:
    frames, held = [], []
    for fit in fits:
        grouped = isinstance(fit, Grouped)
        own = (fit if grouped else singles(fit)[0].record.schema).source(source)
        test = fit.test_set(own, unseen) if grouped else TestSet(records(fit), own, unseen)
        if (table := own.whole(test.columns)) is None:
            raise needs_memory("the models are paired on each test row (evaluate() does stream)")
        frame, scores = test(table)
        frame.tally.require_rows()
        frames.append(frame)
        held.append(scores)
    shared = shared_rows(frames, "test rows")
    # Where one model has the weights as a column and another as values, the column serves both.
    frame = max(frames, key=lambda each: len(each.roles.columns))
    rows = Folds.leave_one_out(int(shared.sum()), within(frame.freq, shared))
    fit = fits[frames.index(frame)]
    names = list(fit.responses) if isinstance(fit, Several) else [fit.response]
    columns = _errors("test", [each[shared] for each in held], frame, names, shared, rows, families)
    shares = _rsquared(columns["mse_test"], frame, names, shared)
    return columns | {"rsquared_test": shares, "nobs_test": frame.count(shared)}
