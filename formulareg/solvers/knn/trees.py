"""Exact ways to find the nearest points: two for small jobs, and one built to scale."""

from __future__ import annotations

import numpy as np

from formulareg.numerics.arrays import EPSILON, Floats, Ints
from formulareg.solvers.knn.space import Coordinates

SCREENED_FROM = 8  # In fewer dimensions an exact scan costs no more than a float32 screen.
TABLE_CELLS = 50_000  # A tile of scores then stays in the cache.
PACKET = 128  # Queries that walk the tree together, and share the first-level cache with a leaf.


def exponent(power: float) -> float:
    """The power of a distance that the trees work with."""
    return power if power < np.inf else 1.0


class LightTree:
    """scipy's k-d tree, for jobs that would be over before compiled code had loaded."""

    def __init__(self, points: Floats, space: Coordinates, power: float) -> None:
        from scipy.spatial import cKDTree

        self.space, self.power = space, power
        self.tree = cKDTree(space.spell_out(points), balanced_tree=False, compact_nodes=False)

    def nearest(self, queries: Floats, count: int) -> tuple[Floats, Ints]:
        """The distances and points, each (m, count) and nearest first, for queries (D, m)."""
        distances, found = self.tree.query(self.space.spell_out(queries), count, p=self.power)
        return distances.reshape(-1, count), found.reshape(-1, count)


class Table:
    """Euclidean brute force by matrix products, for small jobs with too many columns for a tree.

    |z|² - 2z·q ranks the points z, to within (d + 4)·ε·(|z| + |q|)². Those that this leaves in
    doubt are measured exactly.
    """

    def __init__(self, points: Floats, space: Coordinates) -> None:
        self.space, self.points = space, np.ascontiguousarray(space.spell_out(points))
        self.centre = self.points.mean(axis=0)
        centred = self.points - self.centre
        self.squares, self.doubled = (
            np.einsum("ij,ij->i", centred, centred),
            np.multiply(centred.T, -2, order="C"),
        )

    @np.errstate(over="ignore", invalid="ignore")  # Overflow shows as an infinite distance.
    def nearest(self, queries: Floats, count: int) -> tuple[Floats, Ints]:
        """The distances and points, each (m, count) and nearest first, for queries (D, m)."""
        queries = np.ascontiguousarray(self.space.spell_out(queries))
        step = max(TABLE_CELLS // len(self.points), 1)
        tiles = [self._rank(queries[at : at + step], count) for at in range(0, len(queries), step)]
        distances, found = zip(*tiles, strict=True)
        return np.concatenate(distances), np.concatenate(found)

    def _rank(self, queries: Floats, count: int) -> tuple[Floats, Ints]:
        centred = queries - self.centre
        scores = centred @ self.doubled
        scores += self.squares
        sizes = np.einsum("ij,ij->i", centred, centred) + self.squares.max()
        margins = 4 * (self.space.width + 4) * EPSILON * sizes
        limits = np.partition(scores, count - 1)[:, count - 1] + margins
        asking, found = np.divmod(np.flatnonzero(~(scores > limits[:, None])), len(self.points))
        gaps = self.points.take(found, axis=0) - queries.take(asking, axis=0)
        totals = np.einsum("ij,ij->i", gaps, gaps)
        firsts = asking.searchsorted(np.arange(len(queries)))
        nearest = np.lexsort((totals, asking))[firsts[:, None] + np.arange(count)]
        return np.sqrt(totals[nearest]), found[nearest]


class PacketTree:
    """A k-d tree with large leaves that knows factors, and becomes brute force where it must."""

    def __init__(self, points: Floats, space: Coordinates, power: float) -> None:
        from formulareg.solvers.knn import building

        height, size = points.shape
        self.plain, self.power, self.exponent = space.plain, power, exponent(power)
        self.points, self.order = np.array(points, order="C"), np.arange(size)
        leaf_size = 64 if height < SCREENED_FROM - 2 else 256
        room, count = 4 * size // leaf_size + 4, 1
        nodes, pending = np.zeros((room, 5), dtype=np.intp), np.zeros(room, dtype=np.intp)
        boxes, cuts = np.zeros((room, 2, height)), np.zeros(room)
        nodes[0, building.STOP], pending[0] = size, 1
        given, strays = (self.points, self.order, self.plain), np.empty((2, size), dtype=np.uintp)
        while True:
            count = building.grow(*given, leaf_size, nodes, boxes, cuts, pending, strays, count)
            if not pending[0]:
                break
            nodes, boxes, cuts, pending = map(_doubled, (nodes, boxes, cuts, pending))
        self.nodes, self.boxes, self.cuts = nodes[:count], boxes[:count], cuts[:count]
        leaves = self.nodes[self.nodes[:, building.CHILD] == 0]
        self.depth = leaves[:, building.DEPTH].max()
        self.largest_leaf = (leaves[:, building.STOP] - leaves[:, building.START]).max()
        self.sketches = self._sketched() if power == 2 and self.plain >= SCREENED_FROM else None

    def _sketched(self) -> tuple[np.ndarray, Floats]:
        """Each leaf's points in float32, relative to its box, and each node's unit.

        A leaf's run of the first, (n, d + 1), is read as (d + 1, size): -2z, then |z|², where
        z = (point - centre of the box) * unit and |z| ≤ 1.
        """
        from formulareg.solvers.knn.building import CHILD, START, STOP

        plain, leaves = self.plain, (self.nodes[:, CHILD] == 0).nonzero()[0]
        low, high = self.boxes[:, 0, :plain], self.boxes[:, 1, :plain]
        with np.errstate(over="ignore"):  # The search reports an overflow.
            centres, diagonals = (low + high)[..., None] / 2, np.linalg.norm(high - low, axis=1)
        units = 1 / np.where(diagonals > 0, diagonals, 1.0)
        sketches = np.empty((len(self.order), plain + 1), dtype=np.float32)
        for leaf, run in zip(leaves, map(slice, *self.nodes[leaves].T[[START, STOP]]), strict=True):
            z = (self.points[:plain, run] - centres[leaf]) * units[leaf]
            sketch = sketches[run].reshape(plain + 1, -1)
            sketch[:plain], sketch[plain] = -2 * z, np.einsum("ij,ij->j", z, z)
        return sketches, units

    def visiting_order(self, queries: Floats) -> Ints:
        """The queries leaf by leaf, so that those in a packet need the same points."""
        from formulareg.solvers.knn.building import START

        return self.nodes[self._leaves(np.ascontiguousarray(queries.T)), START].argsort()

    def _leaves(self, queries: Floats) -> Ints:
        from formulareg.solvers.knn.building import find_leaves

        leaves = np.empty(len(queries), dtype=np.intp)
        find_leaves(queries, self.nodes, self.cuts, leaves)
        return leaves

    def nearest(self, queries: Floats, count: int) -> tuple[Floats, Ints]:
        """The distances and points, each (m, count) and nearest first, for queries (D, m)."""
        totals = np.full((queries.shape[1], count), np.inf)
        found, _ = self._search(queries, totals, np.empty(0), np.empty((0, 0)))
        return totals ** (1 / self.exponent), self.order[found]

    def pool(self, queries: Floats, low: Floats, high: Floats, masses: Floats) -> Floats:
        """(m, s) The sum of `masses` (u, s) over the points from `low` to `high` away."""
        return self._search(queries, high[:, None] ** self.exponent, low**self.exponent, masses)[1]

    def _search(
        self, queries: Floats, totals: Floats, floors: Floats, masses: Floats
    ) -> tuple[Ints, Floats]:
        from formulareg.solvers.knn.scanning import Screen, search

        queries = np.ascontiguousarray(queries.T)
        found = np.zeros(totals.shape, dtype=np.intp)
        pooled = np.zeros((len(queries), masses.shape[1]))
        screen = None
        if self.sketches is not None:
            shapes = (PACKET, self.plain + 1), PACKET * self.largest_leaf, PACKET
            sketched, scores, limits = (np.empty(shape, dtype=np.float32) for shape in shapes)
            spans = np.empty((PACKET, 2), dtype=np.intp)
            screen = Screen(*self.sketches, sketched, scores, limits, spans)
        search(
            queries,
            self._leaves(queries),
            self.points,
            self.plain,
            None if self.power == 2 else self.power,
            self.nodes,
            self.boxes,
            self.cuts,
            screen,
            np.empty((self.depth + 2, PACKET), dtype=np.intp),
            np.empty((self.depth + 2, 3), dtype=np.intp),
            np.empty(self.largest_leaf),
            totals,
            found,
            floors,
            self.order,
            masses,
            pooled,
        )
        return found, pooled


def _doubled(array: np.ndarray) -> np.ndarray:
    return np.concatenate([array, np.zeros_like(array)])
