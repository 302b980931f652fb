"""Scores for subsets of a model's terms, all on the same rows. Smaller is better."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from formulareg.design.columns import Design
from formulareg.design.encode import FrameRows
from formulareg.design.prediction import batches
from formulareg.design.unseen import LevelCounts
from formulareg.errors import quietly
from formulareg.inference.risk import gaussian
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import NegativeBinomial
from formulareg.numerics.folds import Folds
from formulareg.numerics.gram import ABSORB_FROM
from formulareg.selection.candidate import Candidate, Terms
from formulareg.selection.held_out import cross_predict, parts, refitted, scored_weights
from formulareg.selection.scale import rescored
from formulareg.selection.triangles import Triangle, coder, self_contained, upper_factor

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
        self.candidate, self.by, self.nobs = candidate, by, candidate.rows.nobs

    def __call__(self, terms: Terms) -> float:
        with quietly():
            result = self.candidate.with_terms(terms).fit()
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
        columns, _, ssr = self.triangle.fit(self.triangle.columns(terms))
        return float(self.of(ssr, len(columns))) if len(columns) < self.nobs else np.inf

    def of(self, ssr: Floats | float, rank: Floats | int) -> Floats:
        at_unit_ssr = -2 * gaussian(1.0, self.nobs, self.log_weights).log
        logs = np.log(np.maximum(ssr, self.triangle.least_ssr))
        return at_unit_ssr + self.nobs * logs + self.penalty * rank


class RefittedError(Criterion):
    """The cross-validated MSE, or mean deviance, of each subset."""

    most_terms = 12

    def __init__(self, candidate: Candidate, folds: Folds) -> None:
        self.candidate, self.folds, frame = candidate, folds, candidate.rows.frame
        held = cross_predict(candidate, folds)
        self.weights = scored_weights(folds.weights(frame.weights, frame.freq), held.known, folds)
        self.off_span, self.family = held.off_span, candidate.model.distribution
        if isinstance(self.family, NegativeBinomial):  # Every subset is judged at one theta.
            with quietly():
                self.family = candidate.fit().record.solution.family

    def __call__(self, terms: Terms) -> float:
        held = cross_predict(self.candidate.with_terms(terms), self.folds)
        (losses,) = rescored(held, [self.family]).losses
        mse = self.folds.pooled(losses, self.weights)[0]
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
            testing = FrameRows(
                replace(testing.schema, design=training.schema.design), testing.frame, "average"
            )
            held = upper_factor(
                _weighted(testing, training.level_counts(), weights), triangle.shift
            )
            code = coder(training) if self.off_span[folds.span(fold)].any() else None
            self.pairs.append((triangle, held, code, training.schema.design))

    def __call__(self, terms: Terms) -> float:
        total = 0.0
        for fold, (triangle, held, code, whole) in enumerate(self.pairs):
            offered = triangle.columns(terms)
            fit: Any = triangle.fit(offered)
            if code is not None and len(fit[0]) < len(offered):
                ordered = _as_fitted(code(terms), whole)
                fit = None if ordered is None else triangle.fit(ordered)
            if fit is not None:
                losses = np.square(held[:, -1] - held[:, fit[0]] @ fit[1]).sum()
            else:
                scores = refitted(self.candidate.with_terms(terms), self.folds, fold)
                weights = self.weights[self.folds.span(fold)]
                losses = scores.losses[0, weights > 0] @ weights[weights > 0]
            total += max(float(losses), triangle.least_ssr)
        return float(total / self.total)


def _as_fitted(design: Design, whole: Design) -> Ints | None:
    """A design's columns among the whole's, if it has them, in the order that decides aliasing.

    Off the span a prediction depends on which columns are aliased.
    """
    columns, order = whole.names.get_indexer_for(design.names), design.layout.precedence
    if len(columns) != len(design.names) or (columns < 0).any():
        return None
    return columns if order is None else columns[order]


def _weighted(rows: FrameRows, counts: LevelCounts, weights: Floats) -> Iterator[Block]:
    """The held-out rows with their weights, averaged where they have an unseen level."""
    width = rows.layout.width
    dense = replace(rows.layout, dense=np.arange(width), groups=())
    for places, batch in batches(rows, counts):
        if isinstance(batch, Block):
            yield replace(batch, weights=weights[places])
            continue
        for block in replace(batch.block, weights=weights[places]).pieces(dense.block_rows):
            table = np.vstack([(block.to_dense() @ batch.mixing).T, block.y])
            yield Block(dense, table, weights=block.weights)
