"""The coefficients that rest on one cluster, beside absorbed factors that cross the clusters.

Taking out such a factor spreads a column over every cluster, so the scores no longer tell. Instead
sets of clusters are left out, and a set is halved while some coefficient is lost with it. Usually
neither half of the clusters is missed, and a sample of the rows shows that.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from formulareg.inference.fit import Fit
from formulareg.inference.scores import Scores
from formulareg.inference.support import MIXTURES, NEGLIGIBLE
from formulareg.numerics.absorbing.crossing import sizes_of
from formulareg.numerics.absorbing.within import absorb
from formulareg.numerics.arrays import Bools, Floats, to_dense
from formulareg.numerics.blocks import Block, concatenate
from formulareg.numerics.folds import scrambled
from formulareg.numerics.rows import BlockRows, Rows
from formulareg.solvers.instruments import Columns

SAMPLED_ROWS, ROWS_A_LEVEL = 4000, 5  # And so many for each level beyond the largest factor's.
# If no cluster has this leverage, none is looked for. One that a coefficient rested on would have
# to hold 99.9% of some level's weight, with the rest of it in a thousand other clusters.
SPREAD_THIN = 1e-3


def on_one_cluster(fit: Fit, scores: Scores, way: int) -> Floats:
    """(p, 2) Random mixtures of the directions that rest on one cluster of this way."""
    assert fit.absorbed is not None
    mixtures, generator = np.zeros((fit.rows.layout.width, MIXTURES)), np.random.default_rng(way)
    if scores.leverages is not None and scores.leverages.max() < SPREAD_THIN:
        return mixtures
    if not fit.solution.span.rank or fit.rows.on_worker(partial(_sample_suffices, fit, way)):
        return mixtures
    sizes = sizes_of(fit.absorbed.numbered(fit.absorbed.rows))
    rows = _estimated(fit, fit.rows, sizes)
    keys = rows.total(lambda block: np.unique(_keys(way, block)), np.union1d)
    errors, pending = np.sqrt(fit.solution.inverse.diagonal()), np.array_split(keys, 2)
    searched = False
    while pending:
        lost = _lost(fit, rows, way, (some := pending.pop())[0], some[-1])
        if lost.size and not searched:  # These would take two fits each to find.
            searched, alone = True, _in_one_cluster(fit.absorbed.rows, way)
            mixtures += generator.normal(size=mixtures.shape) * (errors * alone)[:, None]
        if len(some) == 1:
            mixtures += lost @ generator.normal(size=(lost.shape[1], MIXTURES))
        elif lost[~mixtures.any(axis=1)].any():
            pending += np.array_split(some, 2)
    return mixtures


def _keys(way: int, block: Block) -> np.ndarray:
    return scrambled(block.labels[way])


def _estimated(fit: Fit, working: Rows, sizes: tuple[int, ...]) -> Rows:
    """The columns that have coefficients, ready to be absorbed again."""
    pick = Columns(working.layout, (~fit.solution.span.aliased).nonzero()[0], 0)
    layout = replace(pick.layout, absorbed=tuple((size,) for size in sizes), precedence=None)
    return working.map(lambda block: pick(block, block.y[:0]), layout)


def _lost(fit: Fit, rows: Rows, way: int, first: np.uint64, last: np.uint64) -> Floats:
    """(p, d) The directions that cannot be estimated without the clusters from first to last."""
    assert fit.absorbed is not None

    def weights(block: Block) -> Floats:
        keys = _keys(way, block)
        return block.w * ((keys < first) | (keys > last))

    kept, rest = (~fit.solution.span.aliased).nonzero()[0], rows.reweighted(weights)
    dependences = absorb(rest).factorise(rest, fit.absorbed.within.norms[kept]).span.dependences
    vectors = np.empty((len(kept), 0)) if dependences is None else to_dense(dependences.vectors)
    shares = np.abs(vectors) / np.sqrt(fit.solution.inverse.diagonal(kept))[:, None]
    largest = shares.max(axis=0)
    lost = np.zeros((fit.rows.layout.width, len(largest)))
    lost[kept] = vectors / largest * (shares > NEGLIGIBLE * largest)
    return lost


def _sample_suffices(fit: Fit, way: int) -> bool:
    """Whether the rows of some levels of the largest factor estimate all, without either half."""
    assert fit.absorbed is not None
    encoded, absorbed = fit.absorbed.rows, fit.absorbed
    sizes = [len(each) for each in absorbed.within.effects]
    largest = int(np.argmax(sizes))
    wanted = SAMPLED_ROWS + ROWS_A_LEVEL * (sum(sizes) - max(sizes) + encoded.layout.width)
    if (share := wanted / encoded.size) > 0.25:
        return False
    below = np.uint32(share * 2**32)

    def some(block: Block) -> list[Block]:
        spread = block.cells[largest].astype(np.uint32) * np.uint32(0x9E3779B1)
        return [block.take((spread < below).nonzero()[0])]

    sample = concatenate(encoded.total(some))
    if len(keys := np.unique(_keys(way, sample))) < 2:
        return False
    working = absorbed.solution.working(BlockRows(sample))
    sample = working.take(slice(None))
    levels, cells = zip(*(np.unique(c, return_inverse=True) for c in sample.cells), strict=True)
    rows = _estimated(fit, BlockRows(replace(sample, cells=cells)), tuple(map(len, levels)))
    return not any(_lost(fit, rows, way, k[0], k[-1]).size for k in np.array_split(keys, 2))


def _in_one_cluster(rows: Rows, way: int) -> Bools:
    """(p,) The columns that are zero in every cluster but one."""

    def extremes(block: Block) -> np.ndarray:
        found, entries = np.zeros((2, block.layout.width), np.uint64), block.to_sparse().tocoo()
        keys = block.labels[way][entries.row]
        np.maximum.at(found[0], entries.col, keys)
        np.maximum.at(found[1], entries.col, ~keys)
        return found

    highest, flipped = rows.total(extremes, np.maximum)
    return highest == ~flipped
