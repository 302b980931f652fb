"""Whether one least-squares fit is a special case of another, on the same rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.design.encode import DesignRows, FrameRows
from formulareg.formula.categories import Categories
from formulareg.numerics.arrays import Floats
from formulareg.numerics.blocks import Block
from formulareg.numerics.rows import Rows, YieldedRows
from formulareg.solvers import least_squares

OUTSIDE = 1e-14  # A vector that leaves a larger share of its squared norm is outside the span.


def shares_columns(smaller: DesignRows, larger: DesignRows) -> bool:
    """Whether the larger design plainly has the smaller's rows and columns, as is usual."""
    if not (isinstance(smaller, FrameRows) and isinstance(larger, FrameRows)):
        return False
    ours, theirs = smaller.schema, larger.schema
    if (ours.responses, ours.offsets) != (theirs.responses, theirs.offsets):
        return False
    if not set(ours.design.absorbed) <= set(theirs.design.absorbed):
        return False
    if not set(ours.design.names.tolist()) <= set(theirs.design.names.tolist()):
        return False
    a, b = smaller.frame, larger.frame
    pairs: list[Any] = [(smaller.kept, larger.kept), (a.weights, b.weights), (a.freq, b.freq)]
    pairs += [(each.data, getattr(b.values.get(n), "data", None)) for n, each in a.values.items()]
    return all(_same(*pair) for pair in pairs)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Categories) and isinstance(b, Categories):
        return a.contrast is b.contrast and a.distinct == b.distinct and _same(a.codes, b.codes)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.__array_interface__ == b.__array_interface__ or np.array_equal(a, b, True)
    return a is b


def row_facts(rows: Rows) -> Floats:
    """(4, n): each row's response, weight, frequency and offset."""

    def measure(block: Block) -> Floats:
        return np.array([block.y[0], block.w, block.copies, block.plus_offset(0 * block.w)])

    return rows.gather(measure)


def is_nested(rows: Rows, larger: Rows, offset_gap: Floats) -> bool:
    """Whether the larger design spans a random mixture of these columns, and the offsets' gap."""
    (solution,) = least_squares.solve(rows := rows.less_offset())
    inverse, generator = solution.inverse, np.random.default_rng(0)
    coef = inverse.lift @ (
        generator.normal(size=len(inverse.core)) * inverse.core.diagonal() ** 0.5
    )
    if (part := inverse.absorbed) is not None:
        coef += part.levels @ (part.left @ generator.normal(size=part.left.shape[1]))
    if (effects := solution.effects) is not None:
        drawn = (generator.normal(size=len(each)) / rows.size**0.5 for each in effects.values)
        effects = replace(effects, values=tuple(drawn))
    mixture = replace(solution, coef=coef, coef_remainder=np.zeros(len(coef)), effects=effects)
    targets = np.array([rows.gather(mixture.fitted), offset_gap])
    fits = least_squares.solve(
        YieldedRows(partial(_beside, larger, targets), replace(larger.layout, outputs=2))
    )
    squares = targets**2 @ row_facts(larger)[1]
    return all(
        f.perfect or f.ssr <= OUTSIDE * total for f, total in zip(fits, squares, strict=True)
    )


def _beside(rows: Rows, outputs: Floats) -> Iterator[Block]:
    start = 0
    for block in rows.blocks():
        yield block.with_outputs(outputs[:, start : (start := start + len(block))])
