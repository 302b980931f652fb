"""Scores for subsets of a model's terms, all on the same rows. Smaller is better."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from formulareg.design.encode import FrameRows
from formulareg.errors import FormularegWarning
from formulareg.formula.parse import Term
from formulareg.inference.risk import gaussian
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.gram import ABSORB_FROM
from formulareg.selection.candidate import Candidate
from formulareg.selection.folds import Folds
from formulareg.selection.held_out import cross_predict, parts, scored_weights
from formulareg.selection.triangles import Triangle, self_contained, upper_factor

Terms = tuple[Term, ...]

MOST_TRIANGLE_COLUMNS = 2500  # Its QR costs the square of this for each row.
MOST_TRIANGLE_FOLDS = 50  # Each fold holds two triangles, and each candidate visits them all.
_TINY = float(np.finfo(float).tiny)


class Criterion(ABC):
    most_terms: int  # For an exhaustive search.

    @abstractmethod
    def __call__(self, terms: Terms) -> float:
        """The figure to report for these terms, which include any intercept."""

    @abstractmethod
    def relative(self, score: float) -> float:
        """The score on the scale of the log of a squared error, where rounding has a known size."""


def reduces_to_triangles(candidate: Candidate, folds: Folds | None) -> bool:
    """Otherwise each subset is fitted to the rows, where a large factor is absorbed."""
    layout = candidate.rows.layout
    narrow = layout.width <= MOST_TRIANGLE_COLUMNS and all(
        len(group) < ABSORB_FROM for group in layout.groups
    )
    few_folds = folds is None or len(folds) <= MOST_TRIANGLE_FOLDS
    return candidate.is_least_squares and narrow and few_folds


class RefittedInformation(Criterion):
    """The AIC or BIC of a fit to each subset."""

    most_terms = 12

    def __init__(self, candidate: Candidate, by: str) -> None:
        # Robust errors would be computed at each fit, and change neither criterion.
        model = candidate.model.replace(cov_type=None, cluster=None, lags=None)
        self.candidate, self.by = Candidate(model, candidate.inputs), by
        self.nobs = candidate.rows.nobs

    def __call__(self, terms: Terms) -> float:
        with warnings.catch_warnings(action="ignore", category=FormularegWarning):
            result = self.candidate.model.fit_inputs(self.candidate.with_terms(terms).inputs)
        return getattr(result, self.by) if result.df_resid else np.inf

    def relative(self, score: float) -> float:
        return max(score / self.nobs, 2 * np.log(_TINY))


class Information(RefittedInformation):
    """The AIC or BIC of least squares, from one pass over the rows."""

    most_terms = 32  # Nearly dependent terms then take seconds, and each further one doubles that.

    def __init__(self, candidate: Candidate, by: str) -> None:
        self.nobs, self.log_weights = candidate.rows.nobs, candidate.rows.tally.log_weights
        self.penalty = 2.0 if by == "aic" else float(np.log(self.nobs))
        self.triangle = Triangle.of(self_contained(candidate.rows))

    def __call__(self, terms: Terms) -> float:
        columns, _, ssr = self.triangle.fit(terms)
        return float(self.of(ssr, len(columns))) if len(columns) < self.nobs else np.inf

    def of(self, ssr: Floats | float, rank: Floats | int) -> Floats:
        at_unit_ssr = -2 * gaussian(1.0, self.nobs, self.log_weights).log
        logs = np.log(np.maximum(ssr, self.triangle.least_ssr))
        return at_unit_ssr + self.nobs * logs + self.penalty * rank


class RefittedError(Criterion):
    """The cross-validated MSE of each subset, on the rows that the whole model can predict."""

    most_terms = 12

    def __init__(self, candidate: Candidate, folds: Folds) -> None:
        self.candidate, self.folds, frame = candidate, folds, candidate.rows.frame
        known = cross_predict(candidate, folds).known
        self.weights = scored_weights(folds.weights(frame.weights, frame.freq), known, folds)

    def __call__(self, terms: Terms) -> float:
        (residuals,) = cross_predict(self.candidate.with_terms(terms), self.folds).residuals
        mse = self.folds.pooled(residuals**2, self.weights)[0]
        return np.inf if np.isnan(mse) else mse

    def relative(self, score: float) -> float:
        return float(np.log(max(score, _TINY)))


class Error(RefittedError):
    """The same for least squares, from the triangles of each fold and of the rows outside it."""

    most_terms = 15

    def __init__(self, candidate: Candidate, folds: Folds) -> None:
        super().__init__(candidate, folds)
        self.total, self.pairs = self.weights.sum(), []
        for fold in range(len(folds)):
            training, testing = parts(candidate, folds, fold)
            training, weights = self_contained(training), self.weights[folds.span(fold)]
            triangle = Triangle.of(training)
            testing = FrameRows(training.schema, testing.frame, skip_unseen=True)
            self.pairs.append((triangle, upper_factor(_weighted(testing, weights), triangle.shift)))

    def __call__(self, terms: Terms) -> float:
        squares = 0.0
        for triangle, held in self.pairs:
            columns, coef, _ = triangle.fit(terms)
            residuals = held[:, -1] - held[:, columns] @ coef
            squares += max(float(residuals @ residuals), triangle.least_ssr)
        return float(squares / self.total)


def _weighted(rows: FrameRows, weights: Floats) -> Iterator[Block]:
    weights, at = weights if rows.kept is None else weights[rows.kept], 0
    for block in rows.blocks():
        yield replace(block, weights=weights[at : (at := at + len(block))])
