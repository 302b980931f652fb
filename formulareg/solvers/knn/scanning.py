"""Compiled search of a k-d tree by packets of nearby queries. Importing this module loads numba.

A packet walks the tree together, so a leaf is fetched once for all the queries that need it.
Where the boxes rule nothing out, as in many dimensions, the walk is a tiled brute-force search.
A "total" is Σ|gap|^power, or the largest gap where the power is infinite.

Compiling is the longest part of a first search, so these loops allocate nothing, and the power is
None where it is 2: numba leaves out the branches that a None rules out.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from formulareg.numerics.arrays import Floats, Ints
from formulareg.solvers.knn.building import AXIS, CHILD, START, STOP, inner, kernel

SINGLE_EPSILON = float(np.finfo(np.float32).eps)
# OpenBLAS shares a product of more multiplications among threads, which would fight with ours.
LARGEST_PRODUCT = 2**18
SINGLE_RANGE = 1e30  # Larger squares come too near the end of float32 to be screened.


class Screen(NamedTuple):
    """A tree's sketches of its leaves, and room to screen a packet of P queries."""

    sketches: np.ndarray
    units: Floats
    sketched: np.ndarray  # (P, d + 1) In float32, as are the next two.
    scores: np.ndarray  # (P * the largest leaf,)
    limits: np.ndarray  # (P,)
    spans: Ints  # (P, 2)


@kernel
def search(
    queries: Floats,
    homes: Ints,
    points: Floats,
    plain: int,
    power: float | None,
    nodes: Ints,
    boxes: Floats,
    cuts: Floats,
    screen: Screen | None,
    active: Ints,
    stack: Ints,
    scratch: Floats,
    totals: Floats,
    found: Ints,
    floors: Floats,
    order: Ints,
    masses: Floats,
    pooled: Floats,
) -> None:
    """Find each query's nearest points or, given `floors`, add up those in a shell around it.

    To find, `totals` (m, count) starts infinite, and it and `found` end nearest first. Until then
    each of their rows is a heap with the largest total on top.
    To add up, `totals` (m, 1) holds ceilings, and `pooled` (m, s) gains `masses[order[i]]` for
    every point i from the floor to the ceiling.
    `homes` is each query's own leaf. `active` (depth + 2, packet) is room for the queries still
    interested at each depth, `stack` (depth + 2, 3) for the nodes to come, and `scratch` for the
    largest leaf.
    """
    packet = active.shape[1]
    if screen is not None:
        spans = screen.spans  # Once, since each look into the tuple counts references.
    for first in range(0, len(queries), packet):
        kept = packet if first + packet < len(queries) else len(queries) - first
        for at in range(kept):
            active[0, at] = first + at
        stack[0, 0], stack[0, 1], stack[0, 2] = 0, 0, kept
        height, node, depth = 1, 0, 0  # At depth 0, each query scans its own leaf.
        while kept:
            if screen is not None and depth:
                _screen(queries, active[depth, :kept], totals, nodes, boxes, node, screen)
            for at in range(kept):
                query = active[depth, at]
                leaf = node if depth else homes[query]
                start, stop, worst = nodes[leaf, START], nodes[leaf, STOP], totals[query, 0]
                if screen is not None and depth:
                    start, stop = start + spans[at, 0], start + spans[at, 1]
                if start == stop or not _measure(
                    queries, query, points, start, stop, plain, power, scratch, worst
                ):
                    continue
                for i in range(stop - start):
                    total = scratch[i]
                    if total >= worst:
                        continue
                    if not len(floors):
                        _replace_largest(totals, found, query, totals.shape[1], total, start + i)
                        worst = totals[query, 0]
                    elif total >= floors[query]:
                        for s in range(masses.shape[1]):
                            pooled[query, s] += masses[order[start + i], s]
            kept = 0
            while height and not kept:  # On to the next leaf that some query needs.
                height -= 1
                node, depth, votes = stack[height, 0], stack[height, 1] + 1, 0
                for at in range(stack[height, 2]):
                    query = active[depth - 1, at]
                    nearest = _box_total(queries, query, boxes, node, plain, power)
                    wanted = (nearest < totals[query, 0]) & (homes[query] != node)
                    active[depth, kept] = query
                    kept += wanted
                    votes += wanted & (queries[query, nodes[node, AXIS]] > cuts[node])
                if kept and nodes[node, CHILD]:
                    for side in range(2):  # The side that most of them are on comes off first.
                        stack[height, 0] = nodes[node, CHILD] + (side != (2 * votes <= kept))
                        stack[height, 1], stack[height, 2] = depth, kept
                        height += 1
                    kept = 0
    for query in range(len(queries)):
        for end in range(totals.shape[1] - 1, 0, -1):
            total, point = totals[query, end], found[query, end]
            totals[query, end], found[query, end] = totals[query, 0], found[query, 0]
            _replace_largest(totals, found, query, end, total, point)


@inner
def _add(total: float, gap: float, power: float | None) -> float:
    if power is None:
        return total + gap * gap
    if power == 1:
        return total + abs(gap)
    if power == np.inf:
        return total if total > abs(gap) else abs(gap)
    return total + abs(gap) ** power


@inner
def _outside(value: float, low: float, high: float) -> float:
    inside = value if value > low else low
    return value - (inside if inside < high else high)


@inner
def _box_total(
    queries: Floats, query: int, boxes: Floats, node: int, plain: int, power: float | None
) -> float:
    """A total that no point in the node's box is below."""
    total = 0.0
    for j in range(plain):
        total = _add(
            total, _outside(queries[query, j], boxes[node, 0, j], boxes[node, 1, j]), power
        )
    for j in range(plain, queries.shape[1], 2):
        value, low, high = queries[query, j + 1], boxes[node, 0, j + 1], boxes[node, 1, j + 1]
        if not boxes[node, 0, j] <= queries[query, j] <= boxes[node, 1, j]:
            total = _add(_add(total, value, power), _outside(0.0, low, high), power)
        elif boxes[node, 0, j] == boxes[node, 1, j]:
            total = _add(total, _outside(value, low, high), power)
    return total


@inner
def _measure(
    queries: Floats,
    query: int,
    points: Floats,
    start: int,
    stop: int,
    plain: int,
    power: float | None,
    scratch: Floats,
    worst: float,
) -> int:
    """Put one query's totals to a run of points in `scratch`, and count those below `worst`."""
    # Unsigned positions need no test for counting from the end, which would stop vectorisation.
    first, size = np.uintp(start), np.uintp(stop - start)
    for i in range(size):
        scratch[i] = 0.0
    for j in range(plain):
        value = queries[query, j]
        for i in range(size):
            scratch[i] = _add(scratch[i], points[j, first + i] - value, power)
    for j in range(plain, len(points), 2):
        code, value = queries[query, j], queries[query, j + 1]
        for i in range(size):
            shared = value if points[j, first + i] == code else 0.0
            total = _add(scratch[i], points[j + 1, first + i] - shared, power)
            scratch[i] = _add(total, value - shared, power)
    nearer = 0
    for i in range(size):
        nearer += scratch[i] < worst
    return nearer


@inner
def _screen(
    queries: Floats,
    chosen: Ints,
    totals: Floats,
    nodes: Ints,
    boxes: Floats,
    node: int,
    screen: Screen,
) -> None:
    """For each chosen query, put in `spans` the run of a leaf's points that may be near enough.

    One float32 product gives |z|² - 2z·q for every pair, which is the squared Euclidean distance
    less |q|². With |z| ≤ 1 its error is below (d + 4)·ε·(1 + |q|)², and the limit allows for that.
    """
    sketches, units, sketched, scores, limits, spans = screen
    start, stop, unit = nodes[node, START], nodes[node, STOP], units[node]
    count, size, plain = len(chosen), stop - start, sketches.shape[1] - 1
    sketch = sketches[start:stop].reshape((plain + 1, size))
    for at in range(count):
        query, square = chosen[at], 0.0
        for j in range(plain):
            q = (queries[query, j] - (boxes[node, 0, j] + boxes[node, 1, j]) / 2) * unit
            sketched[at, j] = q
            square += q * q
        sketched[at, plain] = 1
        margin = 2 * (plain + 4) * SINGLE_EPSILON * (1 + square)
        limits[at] = totals[query, 0] * unit * unit - square + margin
        if square > SINGLE_RANGE:
            limits[at] = np.inf
            for j in range(plain):
                sketched[at, j] = 0
    products = scores[: count * size].reshape((count, size))
    step = LARGEST_PRODUCT // sketch.size or 1
    step -= step % 4 if step > 4 else 0  # BLAS kernels take rows four at a time.
    for at in range(0, count, step):
        end = at + step if at + step < count else count
        np.dot(sketched[at:end], sketch, products[at:end])
    for at in range(count):
        limit, hit = limits[at], False
        for i in range(size):
            hit |= products[at, i] <= limit
        first, last = 0, size if hit else 0
        while first < last and products[at, first] > limit:
            first += 1
        while first < last and products[at, last - 1] > limit:
            last -= 1
        spans[at, 0], spans[at, 1] = first, last


@inner
def _replace_largest(
    totals: Floats, found: Ints, query: int, size: int, total: float, point: int
) -> None:
    """Put a point in place of the top of a query's heap, which has `size` entries."""
    at, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += totals[query, child + 1] > totals[query, child]
        if totals[query, child] <= total:
            break
        totals[query, at], found[query, at] = totals[query, child], found[query, child]
        at, child = child, 2 * child + 1
    totals[query, at], found[query, at] = total, point
