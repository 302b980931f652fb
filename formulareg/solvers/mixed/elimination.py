"""The profiled deviance at one Σ, its gradient, and the effects with their variances.

With V = W⁻¹ + ZΣZ', r² the least value of (y - Xβ)'V⁻¹(y - Xβ), and ν = n - rank for REML or n
for ML, the deviance is log|V| + ν(1 + log(2πr²/ν)), plus log|X'V⁻¹X| for REML (Bates, Mächler,
Bolker and Walker 2015). Each grouping's Σ is given by a root Λ, (k, k), with Σ = ΛΛ'.
It may be singular.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from formulareg.numerics import lapack
from formulareg.numerics.arrays import (
    EPSILON,
    SMALL_CELLS,
    Floats,
    Matrix,
    column_products,
    row_forms,
    sparse,
)
from formulareg.solvers.mixed import stacks
from formulareg.solvers.mixed.equations import Equations, Split, squared
from formulareg.solvers.mixed.sums import starts_of


@dataclass(frozen=True, eq=False)
class _Stage:
    """One grouping, eliminated group by group. V covers its effects and those before it."""

    root: Floats  # Λ
    lower: Floats  # (k, k, G) L, as in a `Split`.
    own: Floats  # (k, k, G) Z'V⁻¹Z
    cross: Matrix  # (kG, Q) Z'V⁻¹ times the later columns.

    @cached_property
    def spread(self) -> Floats:
        """(k, k, G) S with SS' = Λ(I + Λ'LL'Λ)⁻¹Λ': the effects' variance, given later ones."""
        inverse, _ = stacks.inverse_root(stacks.product(self.root.T[..., None], self.lower))
        return stacks.product(self.root[..., None], stacks.transposed(inverse))

    @cached_property
    def gain(self) -> Matrix:
        """(kG, Q) How the effects fall as the later coefficients rise."""
        covariance = (self.root @ self.root.T)[..., None]
        return stacks.times(np.broadcast_to(covariance, self.own.shape), self.cross)

    def passed(self, rows: Matrix) -> tuple[Matrix, Matrix]:
        """Sparse rows over these and the later columns, as two independent parts.

        One is over standardised noise, (m, kG), and the other over the later columns, (m, Q).
        """
        size = self.cross.shape[0]
        here = rows[:, :size]
        return here @ stacks.as_sparse(self.spread), rows[:, size:] - here @ self.gain


class Elimination:
    """Lists have an entry for each grouping, in a block's order. Variances are in units of σ².

    The deviance is infinite where rounding has left the equations without a solution.
    """

    def __init__(self, equations: Equations, roots: Sequence[Floats], reml: bool) -> None:
        self.equations, self.reml = equations, reml
        self.roots = [roots[at] for at in equations.order]
        self.df = equations.nobs - equations.rank * reml
        self.stages: list[_Stage] = []
        self.matrix, log_determinant = self._eliminate_nested()
        self.crossed = equations.ordered[equations.nested :]
        self.starts = starts_of(self.crossed)
        size = self.starts[-1]
        scaled = self._mixed(self._mixed(self.matrix.copy(), True).T, True)
        scaled[np.arange(size), np.arange(size)] += 1
        squares = scaled.diagonal().copy()
        self.upper, failed = lapack.dpotrf(scaled, overwrite_a=True)
        self.deviance, self.rounding = np.inf, 0.0
        if not failed:
            pivots = self.upper.diagonal() ** 2
            self.scale = float(pivots[-1] / self.df)  # σ²
            log_determinant += np.log(pivots[: -1 if reml else size]).sum() - equations.log_weights
            self.deviance = log_determinant + self.df * (1 + np.log(2 * np.pi * self.scale))
            # By how much each pivot magnifies rounding. The last is r².
            self.growth = np.maximum(squares, self._cancelled) / pivots
            sizes = self.growth.sum() + self.df * self.growth[-1] + abs(log_determinant)
            self.rounding = 16 * EPSILON * (sizes + abs(self.deviance))

    def _eliminate_nested(self) -> tuple[Floats, float]:
        """The products of the remaining columns under V⁻¹, and log|V|."""
        equations, split, total = self.equations, self.equations.first, 0.0
        self._cancelled = np.zeros(equations.rest.shape[0])
        for place, root in enumerate(self.roots[: equations.nested], 1):
            upper = stacks.transposed(split.lower)
            inverse, log_determinant = stacks.inverse_root(stacks.product(upper, root[..., None]))
            design, between = stacks.product(inverse, upper), stacks.times(inverse, split.between)
            back = stacks.transposed(design)
            own, cross = stacks.product(back, design), stacks.times(back, between)
            self.stages.append(_Stage(root, split.lower, own, cross))
            matrix, total = split.within + squared(between, split.within), total + log_determinant
            if place < equations.nested:
                outer = equations.ordered[place]
                own, size = stacks.diagonal_blocks(matrix, 0, outer.width, outer.levels), outer.size
                cross, rest = matrix[:size, size:], matrix[size:, size:]
                split = Split.of(own, cross, rest, place + 1 < equations.nested)
                self._cancelled = np.maximum(self._cancelled[size:], rest.diagonal())
        self._cancelled[: len(matrix) - equations.rank - 1] = 0
        return matrix, total

    def _spans(self) -> Iterator[tuple[slice, Floats]]:
        """Each crossed grouping's place in the dense matrix, and its Λ."""
        spans = map(slice, self.starts, self.starts[1:])
        return zip(spans, self.roots[self.equations.nested :], strict=True)

    def _mixed(self, matrix: Floats, transpose: bool = False) -> Floats:
        """Overwrite a matrix with Λ or Λ' times it, for the Λ of all crossed effects."""
        for span, root in self._spans():
            if len(root) == 1:
                matrix[span] *= root[0, 0]
            else:
                rows = matrix[span].reshape(len(root), -1)
                matrix[span] = ((root.T if transpose else root) @ rows).reshape(-1, matrix.shape[1])
        return matrix

    def _inverse(self) -> Floats:
        """(Q, Q) ΛA⁻¹, for the crossed effects' part A of the matrix that was factorised."""
        size, inverse = self.starts[-1], np.zeros(self.upper.shape)
        if size:
            half = lapack.dpotri(self.upper[:size, :size])[0]
            np.add(half, half.T, out=inverse[:size, :size])
            inverse[np.arange(size), np.arange(size)] /= 2
        return self._mixed(inverse)

    @cached_property
    def _variance(self) -> Floats:
        """(Q, Q) That of the crossed effects, given β."""
        return self._mixed(self._inverse().T)

    @cached_property
    def _last_columns(self) -> Floats:
        """(Q, r + 1) Of ΛR⁻¹. With S the first r, the error in β adds SS' to the variance."""
        count = self.equations.rank + 1
        picks = np.eye(len(self.upper), count, count - len(self.upper))
        return self._mixed(lapack.dtrtrs(self.upper, picks)[0])

    @cached_property
    def core(self) -> Floats:
        """(r, r) (X'V⁻¹X)⁻¹."""
        inverse = self._last_columns[self.starts[-1] : -1, :-1]
        return inverse @ inverse.T

    @cached_property
    def _solved(self) -> tuple[Floats, list[Floats]]:
        """β, and in the order of elimination Z'V⁻¹(y - Xβ), (k, G), under the whole V."""
        residual = self._last_columns[:, -1] * self.upper[-1, -1]  # (-b, -β, 1)
        coef, products = -residual[self.starts[-1] : -1], self.matrix @ residual
        scores = [products[span].reshape(len(root), -1) for span, root in self._spans()]
        for stage in reversed(self.stages):
            scores.insert(0, (stage.cross @ residual).reshape(len(stage.root), -1))
            residual = np.concatenate([-(stage.root @ stage.root.T @ scores[0]).ravel(), residual])
        return coef, scores

    @property
    def coef(self) -> Floats:
        return self._solved[0]

    @property
    def effects(self) -> list[Floats]:
        """(k, G) The conditional means of b."""
        pairs = zip(self.roots, self._solved[1], strict=True)
        return self._in_block_order([root @ (root.T @ scores) for root, scores in pairs])

    def _in_block_order(self, values: list[Floats]) -> list[Floats]:
        return [values[self.equations.order.index(at)] for at in range(len(values))]

    @cached_property
    def _traces(self) -> tuple[list[Floats], list[Floats], list[Floats]]:
        """The groups' blocks of Z'V⁻¹Z, roughly; their sum; and what the projection on X takes.

        The blocks of a nested grouping leave out the later effects. Those of a crossed one come
        from Z'V⁻¹ZΛ, so its Λ must have an inverse.
        """
        inverse, fixed = self._inverse(), self._last_columns[:, :-1]
        nested, crossed = [], []
        for span, root in self._spans():
            shape = (len(root), -1, len(inverse))
            rows, columns = self.matrix[span].reshape(shape), inverse.T[span].reshape(shape)
            products = np.einsum("igq,jgq->ijg", rows, columns)
            blocks = stacks.product(products, np.linalg.inv(root).astype(float)[..., None])
            total, taken = blocks.sum(axis=-1), _summed_squares(self.matrix[span], fixed, len(root))
            crossed.append((blocks, (total + total.T) / 2, taken))
        variance = self._mixed(inverse.T).T
        for place, stage in enumerate(self.stages, 1):
            total, rows = stage.own.sum(axis=-1), stage.cross
            for later in self.stages[place:]:
                noise, rows = later.passed(rows)
                total -= _summed_forms(noise, None, len(total))
            if self.crossed:
                total -= _summed_forms(rows, variance, len(total))
            nested.append((stage.own, total, _summed_squares(rows, fixed, len(total))))
        first, second, third = (
            self._in_block_order(list(e)) for e in zip(*nested, *crossed, strict=True)
        )
        return first, second, third

    @property
    def information_blocks(self) -> list[Floats]:
        """(k, k, G)"""
        return self._traces[0]

    def traces(self, reml: bool) -> list[Floats]:
        """(k, k) The derivative by Σ of log|V|, and for REML of log|X'V⁻¹X| too."""
        return [total - reml * taken for total, taken in zip(*self._traces[1:], strict=True)]

    @cached_property
    def gradient(self) -> list[Floats]:
        """(k, k) The derivative of the deviance by Σ."""
        pairs = zip(self.traces(self.reml), self._in_block_order(self._solved[1]), strict=True)
        return [trace - scores @ scores.T / self.scale for trace, scores in pairs]

    def variances(self, effects: Sequence[Matrix], fixed: Matrix | None) -> Floats:
        """(m,) The variance of the error in each row's combination of b and β.

        `effects` has sparse rows (m, kG) for each grouping. Without `fixed`, (m, r), β is known.
        """
        count, rank = effects[0].shape[0], self.equations.rank
        known = sparse().csr_array((count, rank) if fixed is None else fixed)
        ordered = [effects[at] for at in self.equations.order]
        rows = sparse().hstack([*ordered, known, sparse().csr_array((count, 1))], format="csr")
        total = np.zeros(count)
        for stage in self.stages:
            noise, rows = stage.passed(rows)
            total += (noise * noise).sum(axis=1)
        if self.crossed:
            total += row_forms(rows, self._variance, rows)
        if fixed is not None:
            total += ((rows @ self._last_columns[:, :-1]) ** 2).sum(axis=1)
        return total


def _summed_squares(rows: Matrix, root: Floats, width: int) -> Floats:
    """As `_summed_forms`, for the core root @ root.T, which loses digits if it has to be formed."""
    if rows.shape[0] * root.shape[1] > SMALL_CELLS and not isinstance(rows, np.ndarray):
        return _summed_forms(rows, root @ root.T, width)
    effects = (root.T @ rows.T).reshape(root.shape[1], width, -1)
    return np.einsum("qig,qjg->ij", effects, effects)


def _summed_forms(rows: Matrix, core: Floats | None, width: int) -> Floats:
    """(k, k) The sum over the groups of their rows @ core @ rows.T. No core means the identity."""
    effects, total = stacks.by_effect(rows, width), np.empty((width, width))
    for i, j in combinations_with_replacement(range(width), 2):
        if core is None:
            total[i, j] = total[j, i] = (effects[i] * effects[j]).sum()
        else:
            total[i, j] = total[j, i] = np.vdot(column_products(effects[i], effects[j]), core)
    return total
