"""Compiled construction of a k-d tree. Importing this module loads numba."""

from __future__ import annotations

import numpy as np

from formulareg.numerics import compiling
from formulareg.numerics.arrays import Floats, Ints

# Sums may be reordered, and so vectorised. Infinity keeps its meaning.
LIBERTIES = ("reassoc", "contract", "nsz", "nnan")
kernel, inner = compiling.kernel(*LIBERTIES), compiling.inner(*LIBERTIES)

# The fields of a node. Its children are CHILD and CHILD + 1; a leaf has CHILD 0.
START, STOP, CHILD, AXIS, DEPTH = range(5)


@kernel
def grow(
    points: Floats,
    order: Ints,
    plain: int,
    leaf_size: int,
    nodes: Ints,
    boxes: Floats,
    cuts: Floats,
    pending: Ints,
    strays: np.ndarray,
    count: int,
) -> int:
    """Split the nodes on the stack `pending` at the mean of their widest coordinate.

    `points` (D, n) and `order` (n,) are rearranged so that each node holds a run of them.
    `boxes` (room, 2, D) receives each node's bounds. `pending[0]` is the height of the stack.
    `strays` (2, n) is room for unsigned positions.
    Returns the new count of nodes, early if the room runs out.
    """
    while pending[0] and count + 2 <= len(nodes):
        node = pending[pending[0]]
        pending[0] -= 1
        start, stop = nodes[node, START], nodes[node, STOP]
        axis, widest, cut = -1, 0.0, 0.0
        for j in range(len(points)):
            boxes[node, 0, j], boxes[node, 1, j], mean = _summarise(points[j, start:stop])
            extent = boxes[node, 1, j] - boxes[node, 0, j]
            if j >= plain and (j - plain) % 2 == 0 and extent > 0:
                # Any two codes are as far apart as their values are large.
                low, high, _ = _summarise(points[j + 1, start:stop])
                extent = 2 * (high if high > -low else -low)
            if extent > widest:
                axis, widest = j, extent
                cut = mean if boxes[node, 0, j] < mean < boxes[node, 1, j] else boxes[node, 0, j]
        if stop - start <= leaf_size or axis < 0:
            continue
        middle, swaps = _find_strays(points[axis, start:stop], cut, strays)
        for j in range(len(points)):
            _swap(points[j, start:stop], strays, swaps)
        _swap(order[start:stop], strays, swaps)
        nodes[node, CHILD], nodes[node, AXIS], cuts[node] = count, axis, cut
        nodes[count, START], nodes[count, STOP] = start, start + middle
        nodes[count + 1, START], nodes[count + 1, STOP] = start + middle, stop
        for child in (count + 1, count):
            nodes[child, DEPTH] = nodes[node, DEPTH] + 1
            pending[0] += 1
            pending[pending[0]] = child
        count += 2
    return count


@inner
def _summarise(values: Floats) -> tuple[float, float, float]:
    low, high, total = values[0], values[0], 0.0
    for i in range(len(values)):
        value = values[i]
        low = value if value < low else low
        high = value if value > high else high
        total += value
    return low, high, total / len(values)


@inner
def _find_strays(values: Floats, cut: float, strays: np.ndarray) -> tuple[int, int]:
    """Count the values up to the cut, and list the pairs to swap. No branch depends on them."""
    middle = 0
    for i in range(len(values)):
        middle += values[i] <= cut
    found = 0
    for i in range(middle):
        strays[0, found] = i
        found += values[i] > cut
    found = 0
    for i in range(middle, len(values)):
        strays[1, found] = i
        found += values[i] <= cut
    return middle, found


@inner
def _swap(values: np.ndarray, strays: np.ndarray, swaps: int) -> None:
    for i in range(swaps):
        left, right = strays[0, i], strays[1, i]
        values[left], values[right] = values[right], values[left]


@kernel
def find_leaves(queries: Floats, nodes: Ints, cuts: Floats, leaves: Ints) -> None:
    """Put in `leaves` (m,) the one in which each of the queries (m, D) falls."""
    for query in range(len(queries)):
        node = 0
        while nodes[node, CHILD]:
            node = nodes[node, CHILD] + (queries[query, nodes[node, AXIS]] > cuts[node])
        leaves[query] = node
