"""A covariance of the coefficients, in a factored form that stays accurate and small."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from formulareg.numerics import bartlett
from formulareg.numerics.arrays import (
    SMALL_CELLS,
    Bools,
    Floats,
    Ints,
    Matrix,
    compact,
    row_forms,
    scale_rows,
    sparse,
    to_dense,
)
from formulareg.numerics.blocks import Block
from formulareg.numerics.cholesky import invert_upper, ordered_cholesky
from formulareg.numerics.factorisation import Factorisation

AT_ONCE = 50_000
CANCELLED = 1e-8  # A sum that is a smaller share of its terms is their rounding.


@dataclass(frozen=True, eq=False)
class LevelCovariance:
    """The part of a covariance that involves the L absorbed level means.

    Among themselves it is left @ right.T, and with the r other coordinates it is
    left @ cross @ bread. Factors of width G keep clustered errors linear in L.
    """

    levels: Matrix  # (p, L)
    left: Matrix  # (L, G)
    right: Matrix  # (L, G)
    cross: Matrix | None = None  # (G, r)
    bread: Floats | None = None  # (r, r)
    lags: int = 0  # Among themselves it is then left @ K @ right.T, for Bartlett's kernel K.
    places: Ints | None = None  # (G,) Where they lie under that kernel, if not one after another.


@dataclass(frozen=True, eq=False)
class Covariance:
    """scale * (lift @ core @ lift.T + the absorbed part). `core` is well conditioned."""

    lift: Matrix  # (p, r)
    core: Floats  # (r, r)
    absorbed: LevelCovariance | None = None
    scale: float = 1.0
    rounding: Covariance | None = None  # On the same lift. A variance below its own is zero.
    # (p,) A random mixture of the directions in which the variance is unknown, and so NaN.
    unsupported: Floats | None = None

    @classmethod
    def inverse_of(cls, factorisation: Factorisation) -> Covariance:
        """(X'WX)⁻, zero for aliased columns."""
        absorbed = None
        if factorisation.gram.level_weights is not None:
            root = sparse().diags_array(factorisation.gram.level_weights**-0.5).tocsr()
            absorbed = LevelCovariance(factorisation.levels, root, root)
        lift = factorisation.lift if absorbed is None else compact(factorisation.lift)
        return cls(lift, factorisation.root @ factorisation.root.T, absorbed)

    def scaled(self, scale: float) -> Covariance:
        return replace(self, scale=scale)

    def __matmul__(self, vectors: Floats) -> Floats:
        """(p, s) An inverse of cross-products times these vectors."""
        total = self.lift @ (self.core @ (self.lift.T @ vectors))
        if (part := self.absorbed) is not None:
            total += part.levels @ (part.left @ (part.right.T @ (part.levels.T @ vectors)))
        return self.scale * total

    def diagonal(self, columns: Ints | None = None) -> Floats:
        """The variance of each coefficient, or of the chosen ones."""
        chosen = slice(None) if columns is None else columns
        if self.absorbed is None:
            variances = self.variances(self.lift[chosen], None)
        else:
            columns, levels = np.arange(self.lift.shape[0])[chosen], self.absorbed.levels
            runs = np.split(columns, range(AT_ONCE, len(columns), AT_ONCE))
            variances = np.concatenate([self.variances(self.lift[r], levels[r]) for r in runs])
        if self.unsupported is not None:
            variances[self.unsupported[chosen] != 0] = np.nan
        return variances

    def coordinates(self, block: Block) -> tuple[Matrix, Matrix | None]:
        """The rows on the free coordinates, (m, r), and on any absorbed levels, (m, L)."""
        if self.absorbed is None:
            return block.times(self.lift), None
        design = block.to_sparse()
        return design @ self.lift, design @ self.absorbed.levels

    def of_rows(self, block: Block) -> Floats:
        """(m,) The variance of each row's fitted value."""
        variances, mixture = self.variances(*self.coordinates(block)), self.unsupported
        if mixture is not None:
            variances[_remains(block.dot(mixture), block.magnitudes().dot(abs(mixture)))] = np.nan
        return variances

    def of_mixtures(self, mixing: Matrix) -> Covariance:
        """The covariance of mixing @ coefficients, for a sparse mixing (p, p)."""
        part = self.absorbed
        if part is not None:
            levels = mixing @ part.levels
            part, used = replace(part, levels=levels), np.unique(levels.nonzero()[0])
            if len(used) ** 2 <= max(levels.nnz, SMALL_CELLS):
                # Summed once here, a mixture of L levels does not cost L for every row.
                left, right = levels[used] @ part.left, levels[used] @ part.right
                picks = sparse().eye_array(levels.shape[0], format="csr")[:, used]
                cross = None if part.cross is None else left @ part.cross
                products = sparse().csr_array(
                    bartlett.products(right, left, part.lags, part.places)
                )
                part = LevelCovariance(picks, picks[used], products, cross, part.bread)
        rounding = None if self.rounding is None else self.rounding.of_mixtures(mixing)
        unsupported = None if self.unsupported is None else mixing @ self.unsupported
        return Covariance(mixing @ self.lift, self.core, part, self.scale, rounding, unsupported)

    def of_contrasts(self, contrasts: Matrix) -> Floats:
        """(c, c) The covariance of contrasts @ coefficients, for contrasts (c, p)."""
        part, on_levels = self.absorbed, None
        if part is not None:
            contrasts = sparse().csr_array(contrasts)
        free = to_dense(contrasts @ self.lift)
        total = free @ self.core @ free.T
        if part is not None:
            on_levels = contrasts @ part.levels
            left = on_levels @ part.left
            total += bartlett.products(left, on_levels @ part.right, part.lags, part.places)
            if part.cross is not None and part.bread is not None:
                mixed = to_dense(left @ part.cross) @ part.bread @ free.T
                total += mixed + mixed.T
        total = self.scale * (total + total.T) / 2
        if self.rounding is not None:
            vanishing = np.abs(total.diagonal()) <= self.rounding.variances(free, on_levels)
            total[vanishing] = total[:, vanishing] = 0
        if (mixture := self.unsupported) is not None:
            unknown = _remains(contrasts @ mixture, abs(contrasts) @ abs(mixture))
            total[unknown] = total[:, unknown] = np.nan
        return total

    def wald(self, contrasts: Matrix, differences: Floats) -> float:
        """d' Cov(contrasts @ coefficients)⁻¹ d, or NaN if that covariance is singular."""
        if not np.isfinite(self.core).all() or not self.scale > 0:
            return np.nan
        if self.absorbed is None and len(differences) > 1:
            # Contrasts among raw powers are nearly parallel; an orthogonal set tests the same.
            spread = to_dense(contrasts @ self.lift) * np.sqrt(np.abs(self.core.diagonal()))
            upper = np.asarray(np.linalg.qr(spread.T, mode="r"))
            if len(upper) < len(differences) or not upper.diagonal().all():
                return np.nan
            mixture = invert_upper(upper).T
            contrasts, differences = mixture @ contrasts, mixture @ differences
        matrix = self.of_contrasts(contrasts)
        if not (matrix.diagonal() > 0).all():
            return np.nan
        scale = matrix.diagonal() ** -0.5
        upper, inverse = ordered_cholesky(matrix * scale * scale[:, None])
        if not upper.diagonal().all():
            return np.nan
        return float(np.sum(((differences * scale) @ inverse) ** 2))

    def variances(self, free: Matrix, on_levels: Matrix | None) -> Floats:
        """(m,) The variance at each row of these coordinates."""
        total = row_forms(free, self.core, free)
        part = self.absorbed
        if part is not None and on_levels is not None:
            left = on_levels @ part.left
            total += bartlett.row_forms(left, on_levels @ part.right, part.lags, part.places)
            if part.cross is not None and part.bread is not None:
                total += 2 * row_forms(left @ part.cross, part.bread, free)
        total *= self.scale
        if self.rounding is not None:
            total[np.abs(total) <= self.rounding.variances(free, on_levels)] = 0
        return total


def _remains(sums: Floats, magnitudes: Floats) -> Bools:
    return np.abs(sums) > CANCELLED * magnitudes


def sandwich(
    inverse: Covariance,
    meat: Floats,
    level_meat: tuple[Matrix, Matrix, Matrix] | None = None,
    lags: int = 0,
    places: Ints | None = None,
) -> Covariance:
    """inverse @ M @ inverse, for M given in the coordinates X @ lift and X @ levels.

    `meat` is M's (r, r) block. `level_meat` is (U, V, Y), of shapes (G, L), (G, L) and (G, r):
    the (L, L) block is U'KV, for Bartlett's kernel K of these lags, and the (L, r) block is U'Y.
    """
    bread, part = inverse.core, inverse.absorbed
    if part is not None and level_meat is not None:
        reciprocal = part.left.diagonal() ** 2
        left, right = (scale_rows(side.T, reciprocal) for side in level_meat[:2])
        part = LevelCovariance(part.levels, left, right, level_meat[2], bread, lags, places)
    return Covariance(inverse.lift, bread @ meat @ bread, part)
