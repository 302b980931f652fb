"""Predict each fold from the other rows, by refitting or by a shortcut that equals it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg import progress
from formulareg.design.encode import FrameRows
from formulareg.design.frame import Roles
from formulareg.design.prediction import NO_ROLES
from formulareg.design.schema import Schema
from formulareg.errors import DataError, FormularegError, warn
from formulareg.formula.categories import Categories
from formulareg.formula.evaluate import any_in_row
from formulareg.formula.transforms import Affine, Polynomial
from formulareg.inference import leverage
from formulareg.methods import METHODS
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.selection import merged
from formulareg.selection.candidate import Candidate
from formulareg.selection.folds import Folds
from formulareg.solvers import least_squares
from formulareg.solvers.least_squares import LeastSquaresSolution
from formulareg.sources import Table

MAX_REFITS = 20_000
# Dividing by a smaller 1 - leverage would lose more than four digits, so such a row is refitted.
LEAST_SLACK = 1e-4


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Each is (t, E), and NaN where the model cannot predict the entry."""

    predictions: Floats
    residuals: Floats

    @classmethod
    def blank(cls, outputs: int, entries: int) -> HeldOut:
        return cls(*np.full((2, outputs, entries), np.nan))

    @property
    def known(self) -> Bools:
        return ~any_in_row(np.isnan(self.residuals).T)

    def within(self, entries: Bools) -> HeldOut:
        if entries.all():
            return self
        return HeldOut(self.predictions[:, entries], self.residuals[:, entries])

    def put(self, entries: Ints | slice, block: Block, fitted: Floats) -> None:
        self.residuals[:, entries] = block.y - fitted
        self.predictions[:, entries] = fitted if block.offset is None else fitted + block.offset

    def predict(self, start: int, rows: FrameRows, solutions: Sequence[Any], method: str) -> None:
        """Fill in the rows of a table whose first row is the entry `start`."""
        at = 0
        for block in rows.blocks(METHODS[method].result._block_rows):
            places = np.arange(at, at := at + len(block))
            places = places if rows.kept is None else rows.kept[places]
            self.put(start + places, block, _fitted(solutions, block))


def _fitted(solutions: Sequence[Any], block: Block) -> Floats:
    return np.array([solution.predict(block) for solution in solutions])


def further_rows(
    schema: Schema, table: Table, roles: Roles = NO_ROLES, skip_unseen: bool = True
) -> FrameRows:
    return FrameRows(schema, schema.frame(table, roles), skip_unseen)


def ready_to_fold(candidate: Candidate, usable: Bools) -> Candidate:
    """The candidate on the usable rows alone, unless its terms cannot be split by rows."""
    schema = candidate.rows.schema
    for variable in schema.variables.values():
        variable.require_row_wise(schema.names, "in cross-validation")
    return candidate.within(usable)


def cross_predict(candidate: Candidate, folds: Folds) -> HeldOut:
    """The folds number the rows of the candidate's table, as `ready_to_fold` leaves it."""
    rows = candidate.rows
    held = HeldOut.blank(rows.layout.outputs, len(folds.rows))
    to_refit = np.arange(len(folds))
    if candidate.is_least_squares and _same_span_in_any_part(rows.schema):
        unseen = _unseen(rows, folds)
        if folds.singly:
            to_refit = (_from_leverages(rows, held) & ~unseen).nonzero()[0]
        elif merged.fits_in_memory(rows, folds):
            for entries, block, solutions in merged.fold_fits(rows, folds):
                held.put(entries, block, _fitted(solutions, block))
            to_refit = to_refit[:0]
        held.predictions[:, unseen] = held.residuals[:, unseen] = np.nan
    if len(to_refit):
        _refit(candidate, folds, to_refit, held)
    return held


def _refit(candidate: Candidate, folds: Folds, chosen: Ints, held: HeldOut) -> None:
    model = candidate.model
    if len(chosen) > MAX_REFITS:
        raise DataError(
            f"{model!r} must be fitted again for each of {len(chosen):,} folds, and the limit is "
            f"{MAX_REFITS:,}. Use fewer folds, such as 10."
        )
    with progress.bar("Cross-validating", len(chosen), "fold") as advance:
        for fold in chosen:
            with _naming(fold, folds):
                training, testing = parts(candidate, folds, fold)
                held.predict(folds.bounds[fold], testing, model.solve(training), model.method)
            advance()


@contextmanager
def _naming(fold: int, folds: Folds) -> Iterator[None]:
    try:
        yield
    except FormularegError as error:
        raise type(error)(f"With fold {fold + 1:,} of {len(folds):,} held out: {error}") from error


def parts(candidate: Candidate, folds: Folds, fold: int) -> tuple[FrameRows, FrameRows]:
    """The rows outside a fold, and the fold's own under the schema that those teach."""
    table, span, freq = candidate.table, folds.span(fold), candidate.rows.frame.freq
    out = folds.rows[span]
    left = np.ones(len(table)) if freq is None else freq.copy()
    left[out] -= 1 if folds.singly or folds.copies is None else folds.copies[span]
    staying = left.nonzero()[0]
    rest = table.take(staying)
    if (column := candidate.inputs.roles.freq) is not None:
        if column in candidate.inputs.formula.columns:
            raise DataError(
                f"{column!r} is both the freq_weights and a variable, and a fold changes the "
                "frequencies. Pass freq_weights a copy of the column."
            )
        rest = Table(rest.columns | {column: left[staying]}, rest.index)
    training = candidate.on(rest).rows
    return training, further_rows(training.schema, table.take(out))


def _same_span_in_any_part(schema: Schema) -> bool:
    """Whether what the variables learn leaves the span of the design as it is.

    Centring, scaling or orthogonalising a variable only mixes into its term the same term
    without it, so nothing changes if that is in the model too.
    """
    terms = {frozenset(term) for term in schema.design.terms}
    if any(schema.variables[name].learned for name in (*schema.responses, *schema.offsets)):
        return False
    for term in terms:
        for name in term:
            variable = schema.variables[name]
            syntax = variable.expression.syntax
            for call, learned in variable.learned.items():
                if isinstance(learned, Polynomial) and learned.mean is None:
                    continue  # Raw powers learn nothing.
                outermost = syntax.texts.get(syntax.tree) == call
                mixes = isinstance(learned, Affine | Polynomial)
                if not (outermost and mixes and term - {name} in terms):
                    return False
    return True


def _unseen(rows: FrameRows, folds: Folds) -> Bools:
    """(E,) The entries with a level that occurs in no other fold."""
    unseen = np.zeros(len(folds.rows), dtype=bool)
    for name in rows.schema.design.levels:
        values = rows.frame.values[name].data
        assert isinstance(values, Categories)
        if values.levels is not None:
            continue  # Every fit knows the levels that are given outright.
        codes, count = values.codes[folds.rows], len(values.distinct)
        spread = np.zeros(count)  # How many folds have each level.
        if folds.singly:
            spread += np.bincount(codes, folds.copies, count)
        else:
            for fold in range(len(folds)):
                spread[codes[folds.span(fold)]] += 1  # Repeated codes add only once.
        if (spread == 1).any():
            unseen |= (spread == 1)[codes]
    return unseen


def _from_leverages(rows: FrameRows, held: HeldOut) -> Bools:
    """Fill in y - r / (1 - leverage), and tell the rows for which that is not accurate."""
    solutions, doubtful, at = least_squares.solve(rows), np.empty(rows.size, dtype=bool), 0
    for block in rows.blocks():
        span = slice(at, at := at + len(block))
        slack = 1 - leverage.leverages(solutions[0], block)
        doubtful[span] = slack < LEAST_SLACK
        slack[doubtful[span]] = np.nan
        alone = [block.with_outputs(y[None]) for y in block.y] if solutions[1:] else [block]
        residuals = np.array(list(map(LeastSquaresSolution.residuals, solutions, alone))) / slack
        held.put(span, block, block.y - residuals)
        held.residuals[:, span] = residuals
    return doubtful


def scored_weights(weights: Floats, known: Bools, folds: Folds) -> Floats:
    """The entries' weights, with zero and a warning for those that were not predicted."""
    if known.all():
        return weights
    reason = "a level, or a value of a term, that the training rows say nothing about"
    if not known.any():
        raise DataError(
            f"No held-out row can be predicted: each has {reason}. Remove the term that tells "
            "them apart, such as a factor of the groups, or use fewer terms."
        )
    warn(
        f"No prediction for {folds.count(~known):,} of the held-out rows, which have {reason}. "
        "They are left out of every error."
    )
    return weights * known
