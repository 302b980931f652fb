"""cross_validate(): a model's error on rows that it was not fitted to."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulareg import progress as bars
from formulareg.errors import warning_once
from formulareg.fitting import Model
from formulareg.numerics.arrays import Floats
from formulareg.numerics.families import Binomial
from formulareg.report.numbers import counted, number
from formulareg.results.base import ScoredScale
from formulareg.selection.candidate import as_model
from formulareg.selection.folds import groups_of, make_folds
from formulareg.selection.held_out import cross_predict, ready_to_fold, scored_weights
from formulareg.selection.scale import at_bound, classification
from formulareg.selection.selecting import candidate_for
from formulareg.sources import open_source


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """With several outputs or quantiles the errors are Series, and the predictions a DataFrame."""

    model: Model
    mse: Any  # Σwr² / Σw over the rows that were predicted.
    mse_se: Any  # From the spread between the folds.
    mae: Any
    predictions: Any  # Of each usable row, by the model that was fitted without it.
    n_folds: int
    nobs: int  # The rows behind the errors.
    n_dropped: int  # The rows with a missing value, which are in no fold.
    n_unseen: int  # With a level that their training part lacks, and averaged over its levels.
    n_off_span: int  # Off the span of their training part, and predicted without aliased columns.
    n_unpredicted: int  # With a term that is missing under what their training part taught it.
    deviance: Any  # The mean. Without a family it is the MSE.
    deviance_se: Any
    n_at_bound: int  # With a mean at a bound of its range, which the deviance takes as just inside.
    # These are a binomial's, from the predictions of all the folds together.
    log_loss: Any = np.nan
    auc: Any = np.nan
    accuracy: Any = np.nan

    def __repr__(self) -> str:
        about = f"{counted(self.nobs, 'row')} in {counted(self.n_folds, 'fold')}"
        for count, fate in (
            (self.n_dropped, "dropped"),
            (self.n_unseen, "with an unseen level"),
            (self.n_off_span, "off the span"),
            (self.n_at_bound, "with a mean at its bound"),
            (self.n_unpredicted, "not predicted"),
        ):
            about += f", {count:,} {fate}" if count else ""
        names = [f"{n}: " for n in self.mse.index] if isinstance(self.mse, pd.Series) else [""]
        family = self.model.distribution
        form = "MSE {mse} (standard error {mse_se})    MAE {mae}"
        if not family.is_linear:
            form = "Mean deviance {deviance} (standard error {deviance_se})    MSE {mse}"
        if isinstance(family, Binomial):
            form += "\nLog loss {log_loss}    AUC {auc}    Accuracy {accuracy}"
        figures = {name: np.atleast_1d(getattr(self, name)) for name in re.findall(r"{(\w+)", form)}
        lines = (
            name + form.format(**{key: number(each[at]) for key, each in figures.items()})
            for at, name in enumerate(names)
        )
        return "\n".join([f"Cross-validation of {self.model!r}", about, *lines])


def cross_validate(
    model: Any,
    data: Any,
    folds: Any = 10,
    groups: Any = None,
    seed: int | None = 0,
    *,
    scale: ScoredScale = "response",
    **keywords: Any,
) -> CrossValidation:
    """Predict each row from a fit to the other folds, which learns and tunes everything anew.

    model: a formula, a Model or a result. `keywords` are those of fit(), such as method or weights.
    folds: a number, for the folds of scikit-learn's KFold(folds, shuffle=True, random_state=seed)
        on the usable rows; "loo", to leave one out; or a column's name or vector of fold labels.
    groups: a column's name or a vector. Rows of one group are held out together, also in any
        tuning or search. By default they are the model's clusters.
    scale: "original" scores y where the left side is log(y) or the like, as in `predict`.

    Without labels or groups, a model with `time` is judged forward in time: the folds are those of
    TimeSeriesSplit(folds) on the distinct times, and the earliest rows are never predicted.

    With a family the error is the deviance. Where those folds would leave a training part short of
    a rare outcome, its rows or groups are dealt out evenly instead.

    A row with a level that its training part lacks is predicted as with unseen="average", and one
    off the span of that part by the fit without its aliased columns. The search behind
    `select(...).best` is made again in each training part.
    """
    recipe = as_model(model, keywords, ("folds", "groups", "seed", "scale"))
    with bars.showing(recipe.progress), warning_once():
        whole = candidate_for(model, recipe, open_source(data), scale)
        whole.frame.tally.warn_if_most_dropped()
        usable = whole.frame.usable
        groups = groups_of([whole], usable, folds, groups)
        candidate = ready_to_fold(whole.grouped(groups), usable)
        plan = make_folds(whole, usable, folds, groups, seed)
        held, rows = cross_predict(candidate, plan), candidate.rows
        known = held.known
        weights = scored_weights(plan.weights(rows.frame.weights, rows.frame.freq), known, plan)
    names, index = list(recipe.quantiles or rows.schema.responses), candidate.table.index.view()

    def by_output(figures: Any) -> Any:
        return figures[0] if len(names) == 1 else pd.Series(figures, names)

    def pooled(losses: Floats) -> list[Any]:
        pairs = (plan.pooled(each, weights) for each in losses)
        return [by_output(each) for each in zip(*pairs, strict=True)]

    family = recipe.distribution
    deviance, deviance_se = pooled(held.losses)
    mse, mse_se = (deviance, deviance_se) if family.is_linear else pooled(held.residuals**2)
    classified = [
        classification(
            family, np.asarray(rows.frame.values[name].data)[plan.rows], held, at, weights
        )
        for at, name in enumerate(rows.schema.responses)
        if isinstance(family, Binomial)
    ] or [{}]
    mae = np.abs(np.where(known, held.residuals, 0.0)) @ weights / weights.sum()
    columns = [plan.by_row(each, len(index)) for each in held.predictions]
    return CrossValidation(
        whole.model,
        mse,
        mse_se,
        by_output(mae.tolist()),
        pd.Series(columns[0], index, copy=False)
        if len(names) == 1
        else pd.DataFrame(dict(zip(names, columns, strict=True)), index),
        n_folds=whole.rows.nobs if plan.singly else len(plan),
        nobs=plan.count(known),
        n_dropped=whole.rows.tally.dropped,
        n_unseen=plan.count(held.unseen),
        n_off_span=plan.count(held.off_span),
        n_unpredicted=plan.count(~known),
        deviance=deviance,
        deviance_se=deviance_se,
        n_at_bound=plan.count(at_bound(family, held)),
        **{name: by_output([each[name] for each in classified]) for name in classified[0]},
    )
