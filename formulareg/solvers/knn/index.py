"""Searches that go on until every point tied with the k-th row has been found."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from formulareg import progress, threads
from formulareg.errors import DataError
from formulareg.numerics.arrays import EPSILON, Floats, Ints
from formulareg.solvers.knn.distinct import Distinct
from formulareg.solvers.knn.neighbourhood import Neighbourhood
from formulareg.solvers.knn.options import POWERS
from formulareg.solvers.knn.space import ROUNDING, Coordinates
from formulareg.solvers.knn.trees import LightTree, PacketTree, Table, exponent

Result = TypeVar("Result")
Finder = LightTree | Table | PacketTree

LIGHT_WORK = 8e6  # Coordinates that scipy's tree gets through in some tens of milliseconds.
TABLE_WORK = 4e6  # Scores that a table gets through in the same time.
TABLE_WIDTH = 100  # With more columns, measuring a table's ties exactly takes too much memory.
TASK_WORK = 4e9  # Coordinates that brute force gets through while Ctrl-C can be kept waiting.
POWER_COST = 40  # How much slower it is with a power that has to be computed.
THREAD_WORK = 3e5  # Less work than this does not repay starting a thread.
BATCH_CELLS = 60_000  # A neighbourhood and its temporaries then stay in the cache.
FEWEST_IN_TASK = 32  # Fewer queries would not repay fetching each leaf.
FEWEST_TASKS = 8  # Whatever the cores, so that sums over the batches round alike.
SMALLEST_TOTAL = 1e-300  # Below this, a power of a distance underflows.


class Index:
    """The distinct training points, with trees that are built when first needed."""

    def __init__(self, points: Floats, space: Coordinates, power: float) -> None:
        self.space, self.power = space, power
        self.distinct = Distinct.among(points)
        self.resolution = SMALLEST_TOTAL ** (1 / exponent(power))

    @cached_property
    def _light_tree(self) -> LightTree:
        return LightTree(self.distinct.points, self.space, self.power)

    @cached_property
    def _table(self) -> Table:
        return Table(self.distinct.points, self.space)

    @cached_property
    def _packet_tree(self) -> PacketTree:
        return PacketTree(self.distinct.points, self.space, self.power)

    def search(
        self,
        queries: Floats,
        k: int,
        masses: Floats,
        visit: Callable[[Neighbourhood], Result],
        pooling: bool = True,
    ) -> list[Result]:
        """Visit, in batches and perhaps in threads, the k nearest rows to the queries (D, m).

        `masses` (u, s) has sums over each distinct point's rows, the frequencies first. With
        `pooling`, the points tied with the k-th row may come as one.
        """
        wanted, count = queries.shape[1], min(k + 1, len(masses))
        finder, split = self._plan(wanted, count)
        order = np.arange(wanted)

        def visit_all(chosen: Ints) -> list[Result]:
            return list(map(visit, self._settle(finder, queries, k, masses, pooling, chosen)))

        if not split:
            return visit_all(order)
        if isinstance(finder, PacketTree):
            order = finder.visiting_order(queries)
        cost = self.distinct.points.size * (1 if self.power in POWERS.values() else POWER_COST)
        step = min(BATCH_CELLS // count, int(TASK_WORK / cost))
        step = max(min(step, -(-wanted // FEWEST_TASKS)), FEWEST_IN_TASK)
        tasks = [order[at : at + step] for at in range(0, wanted, step)]
        jobs = (partial(visit_all, task) for task in tasks)
        results: list[Result] = []
        bar = progress.bar("Finding neighbours", wanted, "points")
        with bar as advance, threads.shared(jobs) as done:
            for task, visited in zip(tasks, done, strict=True):
                results += visited
                advance(len(task))
        return results

    def _plan(self, wanted: int, count: int) -> tuple[Finder, bool]:
        """The quickest way to find `count` points for each of so many queries; whether in tasks."""
        size, width = len(self.distinct), self.space.width
        # A tree looks at a number of points that doubles with each dimension.
        looked_at = min(size, count * 2 ** min(width, 40))
        work = width * wanted * looked_at
        few_scores = size * (wanted + width) <= TABLE_WORK and width <= TABLE_WIDTH
        if self.power == 2 and looked_at == size and few_scores:
            return self._table, False
        if work + width * (size * size.bit_length() + wanted) <= LIGHT_WORK:
            return self._light_tree, work > THREAD_WORK
        return self._packet_tree, wanted > FEWEST_IN_TASK

    def _settle(
        self, finder: Finder, queries: Floats, k: int, masses: Floats, pooling: bool, chosen: Ints
    ) -> Iterator[Neighbourhood]:
        """Neighbourhoods that hold every tie, from further searches where one is not enough."""
        pending = [(chosen, k + 1)] if len(chosen) else []
        while pending:
            chosen, count = pending.pop()
            count = min(count, len(masses))
            if len(chosen) > 1 and len(chosen) * count > 2 * BATCH_CELLS:
                pending += [(half, count) for half in np.array_split(chosen, 2)]
                continue
            near = self._nearest(finder, queries, masses, chosen, count)
            low, high = near.tied_range(k)
            unsettled = near.distances[-1] <= high
            if count == len(masses) or not unsettled.any():
                yield near
                continue
            if not unsettled.all():
                yield near.select(np.flatnonzero(~unsettled))
            if pooling and isinstance(finder, PacketTree):
                # Exact matches stay apart, since one may be a row that is to be left out.
                tied = np.flatnonzero(unsettled & (low > near.blur))
                if len(tied):
                    pooled = finder.pool(queries[:, chosen[tied]], low[tied], high[tied], masses)
                    yield near.select(tied).with_pool(low[tied], pooled)
                    unsettled[tied] = False
            if unsettled.any():
                pending.append((chosen[unsettled], 4 * count))

    def _nearest(
        self, finder: Finder, queries: Floats, masses: Floats, chosen: Ints, count: int
    ) -> Neighbourhood:
        queries = queries.take(chosen, axis=1)
        distances, points = finder.nearest(queries, count)
        distances = np.ascontiguousarray(distances.T)
        if not distances[-1].max() < np.inf or self._underflows(distances):
            raise DataError(
                f"Distances raised to the power {self.power:g} are beyond the range of floating "
                "point. Rescale the columns, or use a smaller power or metric='chebyshev'."
            )
        blur = ROUNDING * self.space.sizes(queries) + self.space.blur + self.resolution
        masses = np.ascontiguousarray(masses.take(points, axis=0).T)
        return Neighbourhood(chosen, points.T, distances, masses, blur)

    def _underflows(self, distances: Floats) -> bool:
        """Whether different points look like exact matches only because their powers vanish."""
        if len(distances) == 1 or distances[1].min() > self.resolution:
            return False
        return bool(self.resolution > EPSILON * self._extent)

    @cached_property
    def _extent(self) -> float:
        return self.space.sizes(self.distinct.points).max()
