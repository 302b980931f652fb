"""Bell and McCaffrey's CR2, with Satterthwaite's degrees of freedom, as in R's estimatr.

A cluster's residuals have the covariance B = (I - H)(I - H)' if the errors are alike and
independent, and are multiplied by A = B^(-1/2). For columns F with F'WF = I and Ω = F'W²F,

    B = I + FΩF' - F(WF)' - (WF)F'

differs from I only on the span of F and WF. So a cluster costs its rows times the columns squared.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulareg.errors import DataError
from formulareg.inference.leverage import ALONE
from formulareg.inference.scores import Scores, stacked, sum_by_key
from formulareg.numerics.arrays import Floats, Ints, Matrix, to_dense
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows
from formulareg.solvers.least_squares import LeastSquaresSolution

MAX_CELLS = 100_000_000
MAX_OWN_LEVELS = 1000  # Of one cluster, where each has unequal weights. The cost is their cube.
AT_ONCE = 2_000_000  # Values in the clusters, or the contrasts, that are worked on together.


@dataclass(frozen=True, eq=False)
class BellMcCaffrey:
    """A contrast's variance is Σ(p'ε)² over G clusters, and df = (Σ p'p)² / ΣΣ (p'q)².

    For a contrast c of the m columns F, p'p = c'(own)c, and between two clusters
    p'q = (left c)'(right c) + (right c)'(left c), with one factor from each.
    """

    basis: Floats  # (p, m) F = X @ basis.
    own: Floats  # (G, m, m)
    left: Floats
    right: Floats

    def of(self, contrasts: Matrix) -> Floats:
        rows, step = (
            contrasts @ self.basis,
            max(AT_ONCE // max(self.own[0].size, self.own[..., 0].size, 1), 1),
        )
        return np.concatenate(
            [self._of(each) for each in np.split(rows, range(step, len(rows), step))]
        )

    def _of(self, rows: Floats) -> Floats:
        own, y, z = (np.tensordot(rows, each, (1, 2)) for each in (self.own, self.left, self.right))
        own = np.einsum("cgi,ci->cg", own, rows)
        if y.shape[1] < y.shape[2]:  # The products of few clusters are the smaller matrix.
            products = y @ z.mT
            between = (np.triu(products + products.mT, 1) ** 2).sum(axis=(1, 2)) * 2
        else:
            mixed = y.mT @ z
            between = 2 * ((y.mT @ y) * (z.mT @ z) + mixed * mixed.mT).sum(axis=(1, 2))
            between -= (np.einsum("cgi,cgi->cg", y, 2 * z) ** 2).sum(axis=1)
        total = (own**2).sum(axis=1) + np.maximum(between, 0)
        return own.sum(axis=1) ** 2 / np.where(total > 0, total, np.nan)


@dataclass(frozen=True, eq=False)
class _Columns:
    """The n rows of F, each times the root of its frequency.

    An eliminated level within one cluster is among its `own`, and has no dense column. If its
    weights are equal, it is orthogonal to all else and changes nothing, so it is not there either.
    """

    basis: Floats  # (p, m)
    dense: Floats  # (n, m)
    own: Ints  # (n,) The row's own level, numbered within its cluster, or -1.
    values: Floats  # (n,) Its entry there.

    @classmethod
    def of(
        cls, solution: LeastSquaresSolution, rows: Scores, clusters: Ints, w: Floats, freq: Floats
    ) -> _Columns:
        inverse, size = solution.inverse, len(w)
        values, vectors = np.linalg.eigh(inverse.core)
        root, own, entries = vectors * np.sqrt(np.abs(values)), np.full(size, -1), np.zeros(size)
        basis, dense = inverse.lift @ root, rows.free @ root
        if (part := inverse.absorbed) is not None and rows.levels is not None:
            levels, count = (rows.levels @ part.left).tocoo(), part.left.shape[0]
            at, level = levels.row, levels.col
            crossing, uneven = (_varies(each[at], level, count) for each in (clusters, w))
            _require_room(size, clusters.max() + 1, dense.shape[1] + crossing.sum())
            basis = np.hstack([basis, to_dense((part.levels @ part.left)[:, crossing])])
            dense = np.hstack([dense, to_dense(levels.tocsc()[:, crossing])])
            chosen = (uneven & ~crossing)[level]
            ranks = pd.Series(level[chosen]).groupby(clusters[at[chosen]]).rank(method="dense")
            own[at[chosen]], entries[at[chosen]] = ranks - 1, levels.data[chosen]
        if own.max() >= MAX_OWN_LEVELS:
            raise DataError(
                f"CR2 takes at most {MAX_OWN_LEVELS:,} levels in one cluster where the weights "
                f"vary within them, and there are {own.max() + 1:,}. Pass cluster= alone."
            )
        return cls(basis, dense * np.sqrt(freq)[:, None], own, entries * np.sqrt(freq))


def _varies(values: np.ndarray, levels: Ints, count: int) -> np.ndarray:
    example = np.zeros(count, values.dtype)
    example[levels] = values
    return np.bincount(levels, values != example[levels], count) > 0


def _require_room(size: int, clusters: int, width: int) -> None:
    if (cells := max(size, 3 * clusters * width) * int(width)) > MAX_CELLS:
        raise DataError(
            f"CR2 would hold {cells:,} values for {size:,} rows in {clusters:,} clusters and "
            f"{width:,} columns or levels that cross them, past the limit of {MAX_CELLS:,}. Pass "
            "cluster= alone, which differs little where clusters are many."
        )


def adjusted(
    rows: Rows, solution: LeastSquaresSolution, count: int
) -> tuple[Scores, BellMcCaffrey]:
    """The scores of about `count` clusters, from their adjusted residuals, and their df."""
    _require_room(rows.size, count, len(solution.inverse.core))

    def measures(block: Block) -> tuple[Scores, np.ndarray, Floats]:
        numbers = np.array([solution.residuals(block), block.w / block.copies, block.copies])
        return Scores(*solution.inverse.coordinates(block)), block.labels[0], numbers

    parts, keys, numbers = zip(*map(measures, rows.blocks()), strict=True)
    coordinates, clusters = stacked(parts), pd.factorize(np.concatenate(keys))[0]
    residuals, w, freq = np.hstack(numbers)
    columns, unit = _Columns.of(solution, coordinates, clusters, w, freq), w.mean()
    # Weights of about 1 keep F and WF on one scale.
    dense, values, width = (
        columns.dense * unit**0.5,
        columns.values * unit**0.5,
        columns.dense.shape[1],
    )
    shares, errors = w / unit, residuals * np.sqrt(freq)
    omega = (weighted := dense * shares[:, None]).T @ weighted
    tensors = np.empty((3, clusters.max() + 1, width, width))
    for chosen, places in _batches(clusters, columns.own, width):
        levels = columns.own[places][..., None] == np.arange(columns.own[places].max() + 1)
        both = np.concatenate([dense[places], levels * values[places][..., None]], axis=2)
        errors[places], tensors[:, chosen] = _adjust(both, shares[places], omega, errors[places])
    scores = sum_by_key(clusters, coordinates, errors * w * np.sqrt(freq))[1]
    return scores, BellMcCaffrey(columns.basis, *tensors)


def _batches(clusters: Ints, own: Ints, width: int) -> Iterator[tuple[Ints, Ints]]:
    """Some clusters of one size, (b,), and their rows, (b, size)."""
    order, sizes = clusters.argsort(kind="stable"), np.bincount(clusters)
    starts, width = sizes.cumsum() - sizes, width + own.max() + 2
    for size in np.unique(sizes):
        alike, step = (sizes == size).nonzero()[0], max(AT_ONCE // (max(size, width) * width), 1)
        for chosen in np.split(alike, range(step, len(alike), step)):
            yield chosen, order[starts[chosen, None] + np.arange(size)]


def _adjust(f: Floats, w: Floats, shared: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Ae, (b, n), and the three matrices of `BellMcCaffrey`, for b clusters' F, (b, n, m + own).

    `shared` is Ω among the m columns. The rest is of the cluster's own levels, and its own rows.
    """
    m, wf = len(shared), f * w[..., None]
    omega = wf.mT @ wf
    omega[:, :m, :m] = shared
    q = np.linalg.qr(f if (w == w[:, :1]).all() else np.concatenate([f, wf], axis=2))[0]
    f, wf = q.mT @ f, q.mT @ wf
    mixed = f @ wf.mT
    values, vectors = np.linalg.eigh(np.eye(q.shape[2]) + f @ omega @ f.mT - mixed - mixed.mT)
    kept = values > ALONE  # Elsewhere the cluster fits its own rows exactly.
    roots = np.where(kept, values, np.inf)[..., None] ** -0.5
    change = q @ (vectors @ ((roots - 1) * (vectors.mT @ (q.mT @ errors[..., None]))))
    turned = vectors.mT @ wf[..., :m] * kept[..., None]
    pulls = vectors @ (roots * turned)  # AWF
    y = f.mT @ pulls
    right = shared @ y[:, :m] / 2 + omega[:, :m, m:] @ y[:, m:] - wf[..., :m].mT @ pulls
    return errors + change[..., 0], np.array([turned.mT @ turned, y[:, :m], right])
