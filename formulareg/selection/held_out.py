"""Predict each fold from the other rows, by refitting or by a shortcut that equals it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from formulareg import progress
from formulareg.design.encode import FrameRows
from formulareg.design.frame import Frame
from formulareg.design.prediction import NO_ROLES
from formulareg.design.response import Response
from formulareg.design.schema import Schema
from formulareg.design.training import same_span_in_any_part
from formulareg.design.undoing import with_columns
from formulareg.design.unseen import unseen_rows
from formulareg.errors import DataError, FormularegError, quietly, warn
from formulareg.inference import leverage
from formulareg.numerics.arrays import EPSILON, Bools, Floats
from formulareg.numerics.families import Family
from formulareg.numerics.folds import Folds
from formulareg.results import original
from formulareg.results.scoring import Predictions, score
from formulareg.selection import merged
from formulareg.selection.candidate import Candidate, records
from formulareg.selection.separated import solve_or_limit
from formulareg.solvers import least_squares
from formulareg.solvers.least_squares import LeastSquaresSolution
from formulareg.sources import Table

MAX_REFITS = 20_000
# Dividing by a smaller 1 - leverage would lose more than four digits, so such a row is refitted.
LEAST_SLACK = 1e-4


def ready_to_fold(candidate: Candidate, usable: Bools) -> Candidate:
    """The candidate on the usable rows alone, unless its terms cannot be split by rows."""
    schema = candidate.rows.schema
    for variable in schema.variables.values():
        variable.require_row_wise(schema.names, "in cross-validation")
    for response in map(schema.variables.__getitem__, schema.responses):
        column = response.expression.syntax.bare_column
        if column is not None and isinstance(response, Response) and response.levels:
            # Success is then the same in a training part that has one outcome only.
            both = pd.Categorical(candidate.table.columns[column], response.levels)
            candidate = candidate.with_column(column, both)
    return candidate.within(usable)


def cross_predict(candidate: Candidate, folds: Folds) -> Predictions:
    """The scores of the folds' entries, which number the rows that `ready_to_fold` leaves."""
    rows, model = candidate.rows, candidate.model
    held = Predictions.blank(len(model.quantiles) or rows.layout.outputs, len(folds.rows))
    plain = candidate.is_least_squares and not (
        candidate.search or folds.forward or candidate.undoes
    )
    if plain and same_span_in_any_part(rows.schema):
        if folds.singly:
            _from_leverages(rows, held)
        elif merged.fits_in_memory(rows, folds):
            _from_cross_products(rows, folds, held)
    # Off the span, a prediction depends on how the training part itself would code the columns.
    to_refit = np.logical_or.reduceat(~held.known | held.off_span, folds.bounds[:-1]).nonzero()[0]
    if len(to_refit) > MAX_REFITS:
        raise DataError(
            f"{model!r} must be fitted again for each of {len(to_refit):,} folds, and the limit is "
            f"{MAX_REFITS:,}. Use fewer folds, such as 10."
        )
    if len(to_refit):
        with progress.bar("Cross-validating", len(to_refit), "fold") as advance:
            for fold in to_refit.tolist():
                held[folds.span(fold)] = refitted(candidate, folds, fold)
                advance()
    return held


def refitted(candidate: Candidate, folds: Folds, fold: int) -> Predictions:
    try:
        if candidate.model.by is not None:
            return _refitted_by_group(candidate, folds, fold)
        training, testing = parts(candidate, folds, fold)
        solutions = solve_or_limit(candidate.model, training)
        if candidate.undoes:
            solutions = original.all_undone(training, solutions)
        scores = score(testing, solutions, training.level_counts)
        return _bounded(testing.frame, scores, testing.schema, solutions[0].family)
    except FormularegError as error:
        raise type(error)(f"With fold {fold + 1:,} of {len(folds):,} held out: {error}") from error


def _refitted_by_group(candidate: Candidate, folds: Folds, fold: int) -> Predictions:
    """A row whose group has no fit without this fold is averaged over the other groups."""
    rest, out = _tables(candidate, folds, fold)
    with quietly():
        fit = candidate.changed(table=rest).fit()
        scorer = fit.scorer(NO_ROLES, "average", [])
    frame, scores = replace(scorer, adapted=_for_held_out)(out)
    return _bounded(frame, scores, candidate.rows.schema, records(fit)[0].solution.family)


def _bounded(frame: Frame, scores: Predictions, schema: Schema, family: Family) -> Predictions:
    """A mean that separation sends to infinity is as far from its bound as one sent to zero."""
    for output, name in enumerate(schema.responses):
        if (endless := scores.predictions[output] == np.inf).any():
            y, mean = np.asarray(frame.values[name].data)[endless], np.array(1 / EPSILON)
            scores.predictions[output, endless], scores.residuals[output, endless] = mean, y - mean
            scores.losses[output, endless] = family.deviance(y, mean)
    return scores


def parts(candidate: Candidate, folds: Folds, fold: int) -> tuple[FrameRows, FrameRows]:
    """The rows outside or before a fold, and the fold's own under the schema that those teach."""
    rest, out = _tables(candidate, folds, fold)
    training = candidate.changed(table=rest).chosen().rows
    schema = _for_held_out(training.schema)
    schema = with_columns(schema, schema.responses) if candidate.undoes else schema
    return training, FrameRows(schema, schema.frame(out, NO_ROLES), "average")


def _tables(candidate: Candidate, folds: Folds, fold: int) -> tuple[Table, Table]:
    table, span, freq = candidate.table, folds.span(fold), candidate.rows.frame.freq
    out = folds.rows[span]
    left = np.ones(len(table)) if freq is None else freq.copy()
    left[out] -= 1 if folds.singly or folds.copies is None else folds.copies[span]
    if folds.forward:
        left[folds.rows[span.start :]] = 0
    staying = left.nonzero()[0]
    rest = table.take(staying)
    if (column := candidate.inputs.roles.freq) is not None:
        if column in candidate.inputs.formula.columns:
            raise DataError(
                f"{column!r} is both the freq_weights and a variable, and a fold changes the "
                "frequencies. Pass freq_weights a copy of the column."
            )
        rest = Table(rest.columns | {column: left[staying]}, rest.index)
    return rest, table.take(out)


def _for_held_out(schema: Schema) -> Schema:
    """A value beyond the bins that the training part gave cut() is one more unseen level."""
    schema = schema.with_responses(schema.responses)
    variables = schema.variables.items()
    return replace(
        schema, variables={n: replace(v, medians={}) if v.categorical else v for n, v in variables}
    )


def _from_cross_products(rows: FrameRows, folds: Folds, held: Predictions) -> None:
    counts = rows.level_counts()
    for fold, (blocks, solutions) in enumerate(merged.fold_fits(rows, folds)):
        span, left, unseen = folds.span(fold), {}, {}
        at, places = span.start, folds.rows[span]
        for block in blocks if solutions else ():
            held[at : (at := at + len(block))] = Predictions.of(solutions, block)
        if held.off_span[span].any():
            copies = None if folds.copies is None else folds.copies[span]
            for name, total in counts.items():
                levels = rows.levels_of(name, places)
                left[name] = total - np.bincount(levels, copies, len(total))
                unseen[name] = (left[name][levels] == 0) & _learns_levels(rows, name)
            for positions, batch in unseen_rows(rows, places, unseen, left):
                held[span.start + positions] = Predictions.of(solutions, batch)


def _learns_levels(rows: FrameRows, name: str) -> bool:
    """Every fit knows the levels that are given outright."""
    return rows.frame.values[name].data.levels is None  # type: ignore[union-attr]


def _from_leverages(rows: FrameRows, held: Predictions) -> None:
    """Fill in y - r / (1 - leverage) for the rows where that is accurate, and lone levels."""
    solutions, at = least_squares.solve(rows.less_offset()), 0
    for block in rows.blocks():
        span = slice(at, at := at + len(block))
        slack = 1 - leverage.leverages(solutions[0], block)
        slack[slack < LEAST_SLACK] = np.nan
        alone = [block.with_outputs(y[None]) for y in block.y] if solutions[1:] else [block]
        residuals = np.array(list(map(LeastSquaresSolution.residuals, solutions, alone))) / slack
        held.residuals[:, span], held.predictions[:, span] = residuals, block.y - residuals
    # A row with a level to itself is fitted exactly and moves no other level's prediction. The
    # mean over the other rows' levels is then the mean over all, less the row's own share.
    counts, places = rows.level_counts(), np.arange(rows.size)
    lone = {
        name: (total[rows.levels_of(name, places)] == 1) & _learns_levels(rows, name)
        for name, total in counts.items()
    }
    for positions, batch in unseen_rows(rows, places, lone, counts):
        scores = Predictions.of(solutions, batch)
        shift = scores.residuals / (rows.nobs - 1)
        scores = replace(
            scores, predictions=scores.predictions - shift, residuals=scores.residuals + shift
        )
        scores.residuals[:, held[positions].known | (len(batch.shares) > 1)] = np.nan
        held[positions] = scores
    np.square(held.residuals, out=held.losses)


def scored_weights(weights: Floats, known: Bools, folds: Folds) -> Floats:
    """The entries' weights, with zero and a warning for those that were not predicted."""
    if known.all():
        return weights
    reason = "a term that is missing under what the training part taught it"
    reason += ", or a mean that its link cannot give"
    if not known.any():
        raise DataError(f"No held-out row can be predicted: each has {reason}. Change that term.")
    warn(
        f"No prediction for {folds.count(~known):,} of the held-out rows, which have {reason}. "
        "They are left out of every error."
    )
    return weights * known
