"""cross_validate(): a model's error on rows that it was not fitted to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulareg import progress as bars
from formulareg.fitting import Model
from formulareg.report.numbers import counted, number
from formulareg.selection.candidate import Candidate, WarningOnce, with_keywords
from formulareg.selection.folds import make_folds
from formulareg.selection.held_out import cross_predict, ready_to_fold, scored_weights
from formulareg.sources import open_source


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """With several outputs the errors are Series, and the predictions a DataFrame."""

    model: Model
    mse: Any  # Σwr² / Σw over the rows that were predicted.
    mse_se: Any  # From the spread between the folds.
    mae: Any
    predictions: Any  # Of each usable row, by the model that was fitted without it.
    n_folds: int
    nobs: int  # The rows behind the errors.
    n_dropped: int  # The rows with a missing value, which are in no fold.
    n_unpredicted: int  # The held-out rows that their fold's model could not predict.

    def __repr__(self) -> str:
        about = f"{counted(self.nobs, 'row')} in {counted(self.n_folds, 'fold')}"
        for count, fate in ((self.n_dropped, "dropped"), (self.n_unpredicted, "not predicted")):
            about += f", {count:,} {fate}" if count else ""
        names = [f"{n}: " for n in self.mse.index] if isinstance(self.mse, pd.Series) else [""]
        figures = zip(names, *map(np.atleast_1d, (self.mse, self.mse_se, self.mae)), strict=True)
        lines = (
            f"{name}MSE {number(mse)} (standard error {number(se)})    MAE {number(mae)}"
            for name, mse, se, mae in figures
        )
        return "\n".join([f"Cross-validation of {self.model!r}", about, *lines])


def cross_validate(
    model: Any,
    data: Any,
    folds: Any = 10,
    groups: Any = None,
    seed: int | None = 0,
    **keywords: Any,
) -> CrossValidation:
    """Predict each row from a fit to the other folds, which learns and tunes everything anew.

    model: a formula, a Model or a result. `keywords` are those of fit(), such as method or weights.
    folds: a number, for the folds of scikit-learn's KFold(folds, shuffle=True, random_state=seed)
        on the usable rows; "loo", to leave one out; or a column's name or vector of fold labels.
    groups: a column's name or a vector. Rows of one group are held out together.

    A held-out row that its fold's model cannot predict, such as one with an unseen level, is NaN
    in `.predictions`, counts in `.n_unpredicted`, and is left out of the errors with a warning.
    """
    model = with_keywords(model, keywords, ("folds", "groups", "seed"))
    with bars.showing(model.progress), WarningOnce():
        whole = Candidate.read(model, open_source(data))
        usable = whole.usable
        candidate = ready_to_fold(whole, usable)
        plan = make_folds(whole, usable, folds, groups, seed)
        held, rows = cross_predict(candidate, plan), candidate.rows
        known = held.known
        weights = scored_weights(plan.weights(rows.frame.weights, rows.frame.freq), known, plan)
    names, index = list(rows.schema.responses), candidate.table.index.view()

    def by_output(figures: Any) -> Any:
        return figures[0] if len(names) == 1 else pd.Series(figures, names)

    mse, mse_se = zip(*(plan.pooled(each**2, weights) for each in held.residuals), strict=True)
    mae = np.abs(np.where(known, held.residuals, 0.0)) @ weights / weights.sum()
    columns = [plan.by_row(each, len(index)) for each in held.predictions]
    return CrossValidation(
        model,
        by_output(mse),
        by_output(mse_se),
        by_output(mae.tolist()),
        pd.Series(columns[0], index, copy=False)
        if len(names) == 1
        else pd.DataFrame(dict(zip(names, columns, strict=True)), index),
        n_folds=whole.rows.nobs if plan.singly else len(plan),
        nobs=plan.count(known),
        n_dropped=whole.rows.tally.dropped,
        n_unpredicted=plan.count(~known),
    )
