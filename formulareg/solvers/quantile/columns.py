"""The design as independent columns whose offsets and near-dependences are taken out."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from formulareg.errors import DataError
from formulareg.numerics.arrays import Floats, Matrix, sparse, to_dense
from formulareg.numerics.blocks import Block, Layout
from formulareg.numerics.covariance import Covariance
from formulareg.numerics.exact import Pair, SplitBlock, two_sum
from formulareg.numerics.factorisation import Factorisation, factorise
from formulareg.numerics.gram import Basis
from formulareg.numerics.rows import Rows

# A fit factorises these columns some hundreds of times, which takes minutes at either limit.
MAX_LEVELS, MAX_OTHER_COLUMNS = 20_000, 2_000
LEVERAGE_PROBES = 8  # An estimate of leverage from this many is seldom a tenth of the truth.


def columns_of(rows: Rows) -> Columns:
    """Check the size of the design, and factorise it."""
    others = len(Basis.for_rows(rows).free) if rows.layout.width > MAX_OTHER_COLUMNS else 0
    if others > MAX_OTHER_COLUMNS or rows.layout.width - others > MAX_LEVELS:
        raise DataError(
            f"The design has {rows.layout.width:,} columns. An exact quantile fit takes one factor "
            f"of up to {MAX_LEVELS:,} levels and {MAX_OTHER_COLUMNS:,} other columns. "
            "Merge rare levels, or use method='gd' with loss='absolute'."
        )
    return Columns(factorise(rows), rows.head())


def typical_size(values: Floats) -> Floats:
    """The median of the non-zero magnitudes along the last axis, or 0 if there are none."""
    sizes = np.sort(np.abs(values), axis=-1)
    middle = -1 - (sizes > 0).sum(axis=-1, keepdims=True) // 2
    return np.take_along_axis(sizes, middle, axis=-1)[..., 0]


class Columns:
    """The r working columns Z = X T: plain dense ones, replaced ones, then the groups.

    Dense columns and outputs are shifted by a median, since one outlier in a mean would cost
    every other row its digits. Columns that the factor found weak are replaced as it says.
    """

    def __init__(self, factorisation: Factorisation, head: Block) -> None:
        source, basis = head.layout, factorisation.basis
        self.factorisation, self.source, self.rank = factorisation, source, factorisation.span.rank
        plain = ~factorisation.span.aliased
        behind = basis.free[factorisation.kept]
        weak = np.zeros(source.width, dtype=bool)
        weak[basis.replaced] = plain[basis.replaced]
        self.combinations = to_dense(factorisation.lift[:, weak[behind].nonzero()[0]]).T
        plain[behind[weak[behind]]] = False

        self.shift = np.zeros(len(head.table))
        if source.intercept:
            self.shift[1:] = np.sort(head.table[1:], axis=1)[:, len(head) // 2]
        self.staying = plain[source.dense].nonzero()[0]
        end = self.held = len(self.staying) + len(self.combinations)
        self.grouped = np.empty(0, dtype=np.intp)  # Where the grouped columns stand in X.
        self.recodings: dict[int, np.ndarray | None] = {}
        groups = []
        for index, group in enumerate(source.groups):
            stays = plain[group]
            if count := int(stays.sum()):
                recoding = np.append(np.where(stays, stays.cumsum() - 1, count), count)
                self.recodings[index] = None if stays.all() else recoding
                self.grouped = np.append(self.grouped, group[stays])
                groups.append(np.arange(end, end + count))
                end += count
        indicator = np.concatenate([np.zeros(self.held, bool), source.indicator[self.grouped]])
        self.layout = Layout(end, np.arange(self.held), tuple(groups), indicator, False)

        # (held, p) The rows of T' that belong to dense working columns.
        picks = np.zeros((len(self.staying), source.width))
        picks[:, :1] = -self.shift[self.staying, None]
        picks[np.arange(len(picks)), source.dense[self.staying]] = 1
        self.mixing = np.concatenate([picks, self.combinations])

    def apply(self, output: int, block: Block) -> Block:
        """The block's working columns, beside one shifted output."""
        count, y_row = len(self.staying), len(self.source.dense) + output
        table = np.empty((self.held + 1, len(block)))
        dense = block.dense if count == len(block.dense) else block.dense[self.staying]
        np.subtract(dense, self.shift[self.staying, None], out=table[:count])
        np.subtract(block.table[y_row], self.shift[y_row], out=table[-1])
        if len(self.combinations):
            np.add(*SplitBlock(block).dot(self.combinations), out=table[count:-1])
        codes = [
            block.codes[index] if recoding is None else recoding[block.codes[index]]
            for index, recoding in self.recodings.items()
        ]
        values = [block.values[index] for index in self.recodings]
        return Block(self.layout, table, codes, values, block.weights)

    def restore(self, output: int, coef: Floats) -> Floats:
        """(p,) The coefficients of X, given those of Z."""
        return coef[: self.held] @ self.mixing + self._unmixed(output, coef)

    def restore_exactly(self, output: int, coef: Floats) -> Pair:
        """The same, and what rounding took from them."""
        layout = replace(self.layout, width=self.held, groups=())
        # Powers of two put the entries of T on one scale, and round nothing.
        units = np.ldexp(1.0, np.frexp(self.factorisation.norms)[1])
        scaled = SplitBlock(Block(layout, self.mixing * units)).dot(coef[None, : self.held])
        high, low = scaled[0] / units, scaled[1] / units
        total, error = two_sum(high[0], self._unmixed(output, coef))
        return two_sum(total, error + low[0])

    def restore_matrix(self, matrix: Matrix) -> Matrix:
        """T @ matrix, for a matrix (r, s). It is sparse if the matrix is."""
        if isinstance(matrix, np.ndarray):
            product = self.mixing.T @ matrix[: self.held]
            product[self.grouped] += matrix[self.held :]
            return product
        picks = sparse().eye_array(self.source.width, format="csr")[self.grouped]
        return sparse().vstack([sparse().csr_array(self.mixing), picks]).T.tocsr() @ matrix

    def _unmixed(self, output: int, coef: Floats) -> Floats:
        part = np.zeros(self.source.width)
        part[:1] = self.shift[len(self.source.dense) + output]
        part[self.grouped] = coef[self.held :]
        return part

    @cached_property
    def preference(self) -> Floats:
        """(r,) A fixed, generic linear function of the slopes, whatever their units."""
        generator = np.random.default_rng(0)
        mixture = generator.uniform(-1, 1, self.source.width)
        variances = Covariance.inverse_of(self.factorisation).diagonal()
        slopes = (mixture + np.sign(mixture)) / np.sqrt(np.where(variances > 0, variances, np.inf))
        slopes[: int(self.source.intercept)] = 0
        return np.concatenate([self.mixing @ slopes, slopes[self.grouped]])

    @cached_property
    def probes(self) -> Floats:
        """(s, p) Vectors such that Σ(probes @ x)² averages 1 and estimates x's leverage."""
        factorisation, generator = self.factorisation, np.random.default_rng(0)
        draws = generator.standard_normal((LEVERAGE_PROBES, len(factorisation.root)))
        probes = draws @ factorisation.root.T @ factorisation.lift.T
        squares = (draws**2).sum()
        if factorisation.levels is not None and factorisation.gram.level_weights is not None:
            draws = generator.standard_normal((LEVERAGE_PROBES, factorisation.levels.shape[1]))
            probes += (draws / np.sqrt(factorisation.gram.level_weights)) @ factorisation.levels.T
            squares = LEVERAGE_PROBES * self.rank
        return probes * np.sqrt(factorisation.gram.weight / squares)
