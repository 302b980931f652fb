"""Bell and McCaffrey's CR2, with Satterthwaite's degrees of freedom, as in R's estimatr.

A cluster's residuals have the covariance B = (I - H)(I - H)' if the errors are alike and
independent, and are multiplied by A = B^(-1/2). For columns F with F'WF = I and Ω = F'W²F,

    B = I + FΩF' - F(WF)' - (WF)F'

differs from I only on the span of F and WF. So a cluster costs its rows times the columns squared.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from formulareg.errors import DataError
from formulareg.inference.fit import Fit
from formulareg.inference.leverage import ALONE
from formulareg.inference.scores import Scores, sum_by_key
from formulareg.numerics.arrays import Floats, Ints, Matrix, sparse, to_dense
from formulareg.numerics.blocks import Block, concatenate
from formulareg.numerics.covariance import Covariance

MAX_CELLS = 100_000_000
MAX_OWN_LEVELS = 1000  # Of one cluster, where each has unequal weights. The cost is their cube.
AT_ONCE = 2_000_000  # Values in the clusters, or the contrasts, that are worked on together.


@dataclass(frozen=True, eq=False)
class BellMcCaffrey:
    """A contrast's variance is Σ(p'ε)² over G clusters, and df = (Σ p'p)² / ΣΣ (p'q)².

    For a contrast c of the first k of the m columns F, p'p = c'(own)c, and between two clusters
    p'q = (left c)'(right c) + (right c)'(left c), with one factor from each.
    """

    basis: Floats  # (p, k) Those columns are X @ basis.
    own: Floats  # (G, k, k)
    left: Floats  # (G, m, k)
    right: Floats

    def of(self, contrasts: Matrix) -> Floats:
        rows, step = contrasts @ self.basis, max(AT_ONCE // max(self.left[..., :1].size, 1), 1)
        return np.concatenate(list(map(self._of, np.split(rows, range(step, len(rows), step)))))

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

    basis: Floats  # (p, k) Of the first k. The others come from absorbed factors.
    dense: Floats  # (n, m)
    own: Ints  # (n,) The row's own level, numbered within its cluster, or -1.
    values: Floats  # (n,) Its entry there.

    @classmethod
    def of(cls, inverse: Covariance, rows: Scores, block: Block, cells: Sequence[Ints]) -> _Columns:
        """`block` has the rows' weights, and their clusters numbered from 0."""
        size, clusters = len(block), block.labels[0]
        values, vectors = np.linalg.eigh(inverse.core)
        root, own, entries = vectors * np.sqrt(np.abs(values)), np.full(size, -1), np.zeros(size)
        basis, dense, levels, part = inverse.lift @ root, [rows.free @ root], None, inverse.absorbed
        if part is not None and rows.levels is not None:
            levels = rows.levels @ part.left
        elif cells:
            levels, others = _of_absorbed(cells, block)
            dense.append(others)
        if levels is not None:
            levels, w = levels.tocoo(), block.w / block.copies
            at, level = levels.row, levels.col
            crossing, uneven = (_varies(a[at], level, levels.shape[1]) for a in (clusters, w))
            _require_room(size, clusters.max() + 1, sum(a.shape[1] for a in dense) + crossing.sum())
            dense.append(to_dense(levels.tocsc()[:, crossing]))
            if part is not None:
                basis = np.hstack([basis, to_dense((part.levels @ part.left)[:, crossing])])
            chosen = (uneven & ~crossing)[level]
            ranks = pd.Series(level[chosen]).groupby(clusters[at[chosen]]).rank(method="dense")
            own[at[chosen]], entries[at[chosen]] = ranks - 1, levels.data[chosen]
        if own.max() >= MAX_OWN_LEVELS:
            raise DataError(
                f"CR2 takes at most {MAX_OWN_LEVELS:,} levels in one cluster where the weights "
                f"vary within them, and there are {own.max() + 1:,}. Pass cluster= alone."
            )
        roots = np.sqrt(block.copies)
        return cls(basis, np.hstack(dense) * roots[:, None], own, entries * roots)


def _of_absorbed(cells: Sequence[Ints], block: Block) -> tuple[Matrix, Floats]:
    """Orthonormal columns that span the factors: the largest one's dummies, and the rest."""
    size, clusters, w = len(block), block.labels[0], block.w
    codes = sorted((pd.factorize(each)[0] for each in cells), key=np.max, reverse=True)
    nested = not any(_varies(clusters, each, each.max() + 1).any() for each in codes)
    if nested and not _varies(w / block.copies, clusters, size).any():
        codes = codes[:1]  # None of them changes anything.
    largest, *others = (
        sparse().csr_array((np.bincount(each, w)[each] ** -0.5, each, np.arange(size + 1)))
        for each in codes
    )
    _require_room(size, clusters.max() + 1, sum(each.shape[1] for each in others))
    rest = np.hstack([np.empty((size, 0)), *map(to_dense, others)])
    rest -= largest @ (largest.T @ (rest * w[:, None]))
    values, vectors = np.linalg.eigh(rest.T @ (rest * w[:, None]))
    return largest, rest @ (vectors[:, values > ALONE] / np.sqrt(values[values > ALONE]))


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


def adjusted(fit: Fit, count: int) -> tuple[Scores, BellMcCaffrey]:
    """The scores of about `count` clusters, from their adjusted residuals, and their df."""
    inverse = fit.solution.inverse
    _require_room(fit.rows.size, count, len(inverse.core))
    block = concatenate(list(fit.rows.blocks()))
    block = replace(block, labels=[clusters := pd.factorize(block.labels[0])[0]])
    coordinates, roots = Scores(*inverse.coordinates(block)), np.sqrt(block.copies)
    columns = _Columns.of(inverse, coordinates, block, block.cells if fit.absorbed else ())
    w, errors = block.w / block.copies, fit.solution.residuals(block) * roots
    unit = w.mean()  # Weights of about 1 keep F and WF on one scale.
    dense, values, shares = columns.dense * unit**0.5, columns.values * unit**0.5, w / unit
    omega, k = (weighted := dense * shares[:, None]).T @ weighted, columns.basis.shape[1]
    own, left, right = (np.empty((clusters.max() + 1, m, k)) for m in (k, len(omega), len(omega)))
    for chosen, places in _batches(clusters, columns.own, len(omega)):
        levels = columns.own[places][..., None] == np.arange(columns.own[places].max() + 1)
        both = np.concatenate([dense[places], levels * values[places][..., None]], axis=2)
        errors[places], own[chosen], left[chosen], right[chosen] = _adjust(
            both, shares[places], omega, errors[places], k
        )
    scores = sum_by_key(clusters, coordinates.times(errors * w * roots))[1]
    return scores, BellMcCaffrey(columns.basis, own, left, right)


def _batches(clusters: Ints, own: Ints, width: int) -> Iterator[tuple[Ints, Ints]]:
    """Some clusters of one size, (b,), and their rows, (b, size)."""
    order, sizes = clusters.argsort(kind="stable"), np.bincount(clusters)
    starts, width = sizes.cumsum() - sizes, width + own.max() + 2
    for size in np.unique(sizes):
        alike, step = (sizes == size).nonzero()[0], max(AT_ONCE // (max(size, width) * width), 1)
        for chosen in np.split(alike, range(step, len(alike), step)):
            yield chosen, order[starts[chosen, None] + np.arange(size)]


def _adjust(f: Floats, w: Floats, shared: Floats, errors: Floats, k: int) -> tuple[Floats, ...]:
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
    turned = vectors.mT @ wf[..., :k] * kept[..., None]
    pulls = vectors @ (roots * turned)  # AWF
    y = f.mT @ pulls
    right = shared @ y[:, :m] / 2 + omega[:, :m, m:] @ y[:, m:] - wf[..., :m].mT @ pulls
    return errors + change[..., 0], turned.mT @ turned, y[:, :m], right
