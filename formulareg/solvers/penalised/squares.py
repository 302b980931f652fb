"""Penalised least squares from cross-products: one pass gives those of every fold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block, concatenate
from formulareg.numerics.gram import Basis, cross_products
from formulareg.numerics.rows import Rows
from formulareg.solvers.penalised.fits import CHOOSING, Fits, Trial
from formulareg.solvers.penalised.folds import Folding
from formulareg.solvers.penalised.problem import Scaling, Standardiser
from formulareg.solvers.penalised.quadratic import COMPILED_FROM, Quadratic
from formulareg.solvers.penalised.wide import on_products
from formulareg.threads import in_threads


@dataclass(frozen=True, eq=False)
class Products:
    """Z'WZ, for Z the shifted columns, of which the first is ones, and then the outputs."""

    weight: float
    matrix: Floats

    @classmethod
    def of(cls, basis: Basis, blocks: Iterable[Block]) -> Products:
        gram = cross_products(basis, blocks)
        return cls(gram.weight, gram.matrix)

    def __add__(self, other: Products) -> Products:
        return Products(self.weight + other.weight, self.matrix + other.matrix)


class ProductFits(Fits):
    """`folds` has the sums of each fold that has rows, or just those of all the rows."""

    def __init__(
        self, folds: list[Products], forward: bool, standardiser: Standardiser, l1_ratio: float
    ) -> None:
        self.folds, self.forward = folds, forward
        self.standardiser, self.l1_ratio = standardiser, l1_ratio
        self.scaling, self.whole = self._posed(folds)

    def at_null(self) -> tuple[Floats, Floats]:
        return self.whole.target, self.whole.variances

    def fit(self, penalty: float, start: Floats | None) -> tuple[Floats, float]:
        slopes = self.whole.solve(penalty, None if start is None else start[1:])
        scaled = self.standardiser.with_constant(self.scaling, slopes[None])[0]
        return scaled, self.whole.effective(slopes, penalty)

    def trial(self, penalties: Floats, enough: float) -> Trial:
        held = range(self.forward or len(self.folds) == 1, len(self.folds))
        jobs = [partial(self._losses, penalties, fold) for fold in held]
        cells = self.folds[0].matrix.size if len(self.scaling.used) >= COMPILED_FROM else None
        *losses, path = in_threads([*jobs, partial(self.whole.path, penalties)], cells, CHOOSING)
        weights = np.array([self.folds[fold].weight for fold in held])
        return Trial(self.standardiser.with_constant(self.scaling, path), np.array(losses), weights)

    def _losses(self, penalties: Floats, fold: int) -> Floats:
        # Subtracting the fold from the whole would leave rounding where a column is absent.
        later = [] if self.forward else self.folds[fold + 1 :]
        scaling, quadratic = self._posed(self.folds[:fold] + later)
        slopes = quadratic.path(penalties)
        scaled = np.hstack([np.full((len(slopes), 1), scaling.centre[-1]), slopes])
        residual = np.hstack(
            [self.standardiser.shifted(scaling, scaled), -np.ones_like(scaled[:, :1])]
        )
        return np.maximum(np.einsum("ij,ij->i", residual @ self.folds[fold].matrix, residual), 0)

    def _posed(self, folds: list[Products]) -> tuple[Scaling, Quadratic]:
        sums, standardiser = reduce(add, folds), self.standardiser
        matrix, weight = sums.matrix, sums.weight
        scaling = standardiser.scaling(matrix[0] / weight, matrix.diagonal() / weight)
        both, scale = np.append(scaling.used, standardiser.output), np.append(scaling.scale, 1.0)
        moments = matrix.take(both, axis=0).take(both, axis=1)
        moments /= weight
        moments -= scaling.means * scaling.means[:, None]
        if not scaling.varies.all():
            moments *= scaling.varies & scaling.varies[:, None]
        if not standardiser.intercept:
            levels = scaling.means - scaling.centre
            moments += levels * levels[:, None]
        moments /= scale
        moments /= scale[:, None]
        matrix, target = np.ascontiguousarray(moments[:-1, :-1]), moments[-1, :-1].copy()
        return scaling, on_products(matrix, target, self.l1_ratio)


def fold_sums(rows: Rows, basis: Basis, folding: Folding) -> list[Products]:
    """One pass: the sums of each fold that has rows."""
    sums = rows.reduce(partial(_fold_sums, basis, folding), _merge_sums)
    return [sums[fold] for fold in sorted(sums)]


def _fold_sums(basis: Basis, folding: Folding, blocks: Iterator[Block]) -> dict[int, Products]:
    sums: dict[int, Products] = {}
    waiting: dict[int, list[Block]] = {}

    def flush(fold: int) -> None:
        _merge_sums(sums, {fold: Products.of(basis, [concatenate(waiting.pop(fold))])})

    for block in blocks:
        for fold, shares in enumerate(folding.held(block)):
            if len(places := shares.nonzero()[0]):
                part = block.take(places)
                if shares.dtype != bool:
                    part.weights = part.w * shares[places]
                waiting.setdefault(fold, []).append(part)
                # Products of a tenth of a block would cost more to add up than to compute.
                if sum(map(len, waiting[fold])) >= block.layout.block_rows // 2:
                    flush(fold)
    for fold in list(waiting):
        flush(fold)
    return sums


def _merge_sums(earlier: dict[int, Products], later: dict[int, Products]) -> dict[int, Products]:
    for fold, more in later.items():
        earlier[fold] = earlier[fold] + more if fold in earlier else more
    return earlier
