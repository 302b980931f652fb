"""Best subset by branch and bound, after Furnival and Wilson (1974), many nodes at a time.

A node has decided the first few terms. It holds the triangle of the undecided columns and the
response, less what the terms taken explain. Taking the next column strikes out the first row and
column; leaving it needs rotations. The last diagonal entry gives the SSR with every undecided
term in, and with the penalty of the terms taken that bounds the score of all that lies below.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from formulareg import progress
from formulareg.numerics.arrays import Floats, Ints
from formulareg.selection.criteria import Information
from formulareg.selection.search import TIE_BREAK, Scored, Subsets, best_by_size

BATCH_CELLS = 200_000  # Nodes are handled in batches that stay in the cache.


class _Nodes(NamedTuple):
    uppers: Floats  # (m, m, B)
    taken: np.ndarray  # (B,) A bit for each term.
    sizes: np.ndarray  # (B,) The terms taken.
    ranks: np.ndarray  # (B,)
    ties: Floats  # (B,) The sum of the tie-breaks.

    def pick(self, chosen: Ints) -> _Nodes:
        return _Nodes(*(each.take(chosen, axis=-1) for each in self))


def branch_and_bound(space: Subsets, criterion: Information, each_size: bool) -> list[Scored]:
    """The best of all subsets, or of each size with the best first, as scoring each would find."""
    found = _Search(space, criterion, each_size).run()
    return found if each_size else found[:1]


class _Search:
    def __init__(self, space: Subsets, criterion: Information, each_size: bool) -> None:
        self.space, self.criterion, self.each_size = space, criterion, each_size
        steps = list(space.steps(forward=False))
        self.leaders = best_by_size(steps)
        # The terms that matter most come first, so that leaving one out ends a branch early.
        # A term then also follows those that it needs.
        self.order = [min(a.subset - b.subset) for a, b in pairwise(steps)][::-1]
        # The models below a node have a further term, and so a further column unless it is aliased.
        spans, terms = criterion.triangle.spans, space.chosen(steps[0].subset)
        rank, widths = (
            len(criterion.triangle.fit(criterion.triangle.columns(terms))[0]),
            [len(spans[t]) for t in terms],
        )
        self.least_added = int(rank == sum(widths) and all(widths))

    def run(self) -> list[Scored]:
        triangle, terms = self.criterion.triangle, self.space.terms
        ordered = [*self.space.fixed, *(terms[place] for place in self.order)]
        columns = np.concatenate([*(triangle.spans[term] for term in ordered), [-1]])
        fixed = len(self.space.fixed)
        # Terms may share a column, and the triangle must still be square.
        padded = np.vstack([triangle.upper[:, columns], np.zeros((len(columns),) * 2)])
        upper = np.asarray(np.linalg.qr(padded, mode="r"))[fixed:, fixed:, None]
        none = np.zeros(1, np.int64)
        pending = [(0, _Nodes(upper, none, none, none + fixed, np.zeros(1)))]
        with progress.bar("Selecting", unit="model") as advance:
            while pending:
                depth, nodes = pending.pop()
                if depth < len(terms):
                    advance(len(nodes.taken))
                    children = self._children(nodes, self.order[depth])
                    batches = self._promising(children, len(terms) - depth - 1)
                    pending += [(depth + 1, batch) for batch in batches]
        return sorted(self.leaders.values())

    def _children(self, nodes: _Nodes, place: int) -> _Nodes:
        triangle = self.criterion.triangle
        columns = triangle.spans[self.space.terms[place]]
        needs = sum(1 << other for other in self.space.needs[place])
        uppers, taken, sizes, ranks, ties = nodes.pick(np.flatnonzero(nodes.taken & needs == needs))
        leaving = nodes
        for noise in triangle.noise[columns]:
            aliased, rest = np.abs(uppers[0, 0]) <= noise, uppers[1:, 1:]
            if aliased.any():
                rest[..., aliased] = _without_first(uppers[..., aliased])
            uppers, ranks = rest, ranks + ~aliased
            leaving = leaving._replace(uppers=_without_first(leaving.uppers))
        ties = ties + self.space.tie_break(place)
        taking = _Nodes(uppers, taken | 1 << place, sizes + 1, ranks, ties)
        self._enter(taking)
        return _Nodes(
            *(np.concatenate(pair, axis=-1) for pair in zip(taking, leaving, strict=True))
        )

    def _keys(self, nodes: _Nodes, ssr: Floats) -> Floats:
        return self.criterion.of(ssr, nodes.ranks) / self.criterion.nobs + nodes.ties

    @property
    def _to_beat(self) -> Floats:
        """The key that a model of each size must be under."""
        keys = np.array([self.leaders[size].key for size in range(len(self.leaders))])
        return keys if self.each_size else np.full(len(keys), keys.min())

    def _enter(self, nodes: _Nodes) -> None:
        """Let the models that stop at these nodes compete. Those that may lead are scored anew."""
        keys = self._keys(nodes, np.sum(nodes.uppers[:, -1] ** 2, axis=0))
        keys[nodes.ranks >= self.criterion.nobs] = np.inf
        hopeful = (keys < self._to_beat[nodes.sizes]).nonzero()[0]
        for node in hopeful[keys[hopeful].argsort()]:
            if keys[node] < self.leaders[size := int(nodes.sizes[node])].key:
                subset = frozenset(at for at in self.order if nodes.taken[node] >> at & 1)
                self.leaders[size] = min(self.leaders[size], self.space.scored(subset))

    def _promising(self, nodes: _Nodes, undecided: int) -> list[_Nodes]:
        """Batches of the nodes that may hold a leader, the likeliest last."""
        to_beat = self._to_beat
        cost = self.least_added * self.criterion.penalty / self.criterion.nobs + TIE_BREAK
        limits = np.full(len(to_beat), -np.inf)  # By size, before the cost of further terms.
        for more in range(1, undecided + 1):
            limits[:-more] = np.maximum(limits[:-more], to_beat[more:] - more * cost)
        bounds = self._keys(nodes, nodes.uppers[-1, -1] ** 2)
        hopeful = (bounds < limits[nodes.sizes]).nonzero()[0]
        hopeful = hopeful[np.argsort(-bounds[hopeful])]
        step = max(BATCH_CELLS // len(nodes.uppers) ** 2, 1)
        batches = np.array_split(hopeful, -(-len(hopeful) // step)) if len(hopeful) else []
        return [nodes.pick(batch) for batch in batches]


def _without_first(uppers: Floats) -> Floats:
    """The triangles, (m, m, B), without their first column: a Givens rotation for each row."""
    size = len(uppers) - 1
    rest, carried = np.zeros((size, size, uppers.shape[2])), uppers[0, 1:]
    for row in range(size):
        below = uppers[row + 1, row + 1 :]
        norm = np.hypot(carried[0], below[0])
        empty = norm == 0  # Such a pair is left as it is.
        cos, sin = (carried[0] + empty) / (norm + empty), below[0] / (norm + empty)
        rest[row, row:] = cos * carried + sin * below
        carried = cos * below[1:] - sin * carried[1:]
    return rest
