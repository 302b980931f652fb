"""Separation beside absorbed factors.

Most of it is in levels whose responses are all at one bound, and these are found by counting. The
rest is found as without absorbed factors: suspects are set aside until the other rows are proved
finite, and linear programmes look in the null space of those for directions that move suspects.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from formulareg.errors import ConvergenceError
from formulareg.numerics.absorbing.crossing import Crossing, sizes_of
from formulareg.numerics.absorbing.effects import places_of
from formulareg.numerics.absorbing.equations import Equations
from formulareg.numerics.absorbing.numbering import Cells
from formulareg.numerics.absorbing.rank import UNDETERMINED, beyond_pairs
from formulareg.numerics.absorbing.within import Absorption
from formulareg.numerics.aliasing import Span
from formulareg.numerics.arrays import Floats, Ints, Matrix, scale_rows, sparse, to_dense
from formulareg.numerics.blocks import Block
from formulareg.numerics.families import Family
from formulareg.numerics.rows import Rows
from formulareg.solvers.glm import cone
from formulareg.solvers.glm.separation import Separation, limits_of

# Null vectors come from iterations. Of terms of size one, this much of their sum is error,
NOISE = 1e-8
MOVED = 1e-6  # and with this much a row has moved.
MOST_DRAWS = 200  # Of null vectors that no pair of factors explains.
WITNESSES = 4  # Random extreme directions, which show where the limit of a new row is open.


@dataclass(frozen=True, eq=False)
class LevelSeparation(Separation):
    """Each factor's arrays have an entry for each cell, and last a zero for their average."""

    cells: Cells
    # ± the precedence of a level whose responses are all at one bound, once the rows of levels
    # with a higher one are gone. Its effect outruns theirs, and every direction.
    orders: tuple[Ints, ...]
    moves: tuple[Floats, ...]  # (cells + 1, k) The effects' part in the directions.
    rank: int  # Of the absorbed factors, in all the rows.

    def limits(self, block: Block) -> Floats:
        if not block.cells:
            return super().limits(block)
        places = places_of(self.cells, block)
        orders = [order.take(own) for order, own in zip(self.orders, places, strict=True)]
        limits, some = np.zeros(len(block)), np.flatnonzero(reduce(np.bitwise_or, orders) != 0)
        rivals = np.array([each[some] for each in orders])
        balance = np.sign(rivals.max(axis=0) + rivals.min(axis=0))
        limits[some] = np.array([np.nan, np.inf, -np.inf])[balance]
        if not self.directions.shape[1]:
            return limits
        directions = to_dense(self.directions).T
        moves, sizes = block.dot(directions).T, block.magnitudes().dot(np.abs(directions)).T
        for effects, own in zip(self.moves, places, strict=True):
            moves, sizes = moves + effects[own], sizes + np.abs(effects[own])
        moved = np.abs(moves) > MOVED * np.maximum(sizes / 100, 1)
        return np.where(limits == 0, limits_of(moves * moved), limits)

    def level_limits(self, factor: int) -> Floats:
        """(cells,) What running away makes of each effect."""
        order, moves = self.orders[factor], self.moves[factor]
        bounds = np.where(order > 0, np.inf, -np.inf)
        return np.where(order != 0, bounds, limits_of(moves * (np.abs(moves) > MOVED)))[:-1]


def levels_at_bounds(rows: Rows, family: Family) -> tuple[Ints, ...]:
    """The `orders`, by a pass for each round."""
    found = [np.zeros(size + 1, dtype=np.intp) for size in sizes_of(rows)]
    for round_ in range(1, sum(map(len, found))):
        sides = rows.reduce(
            partial(_sides, family, found), lambda a, b: list(map(np.maximum, a, b))
        )
        new = [(upper - lower).astype(np.intp) * (1 - inner) for lower, inner, upper in sides]
        found = [old + round_ * each for old, each in zip(found, new, strict=True)]
        # Rows at the only bound are no other level's reason to stay, so one round finds them all.
        if not any(map(np.any, new)) or not any(each[2].any() for each in sides):
            break
    return tuple(np.sign(each) * (round_ + 1) - each for each in found)


def _sides(family: Family, found: Sequence[Ints], blocks: Iterator[Block]) -> list[np.ndarray]:
    """(3, cells + 1) Whether each level has rows at the lower bound, at none, and at the upper."""
    seen = [np.zeros((3, len(each)), dtype=np.int8) for each in found]
    gone = [(at, each != 0) for at, each in enumerate(found) if each.any()]
    for block in blocks:
        sides = family.sides(block.y[0]).astype(np.intp) + 1
        staying = ~np.any([flags.take(block.cells[at]) for at, flags in gone], axis=0)
        some = staying.nonzero()[0] if gone else slice(None)
        for flags, cells in zip(seen, block.cells, strict=False):
            flags.reshape(-1)[(sides * flags.shape[1] + cells)[some]] = 1
    return seen


def directions(
    rest: Absorption, span: Span, whole: Span, suspects: Block | None, family: Family
) -> Floats:
    """(p + cells, k) Directions that leave the rest, with this span, and move suspects aright.

    Between them they move every suspect that any does, and each coefficient each way that it goes.
    """
    width, crossing = len(span.aliased), rest.equations.crossing
    lost = np.empty(0, np.intp) if span.dependences is None else span.dependences.aliased
    new = np.flatnonzero(~whole.aliased[lost])
    if suspects is None and not len(new):
        return np.zeros((width + sum(crossing.sizes), 0))
    design = sparse().csr_array((0, width + sum(crossing.sizes)))
    if suspects is not None:
        design = scale_rows(_with_dummies(suspects, crossing.sizes), family.sides(suspects.y[0]))
    of_columns = _of_columns(rest, span, new)
    of_levels = _of_levels(rest.equations, design[:, width:])
    of_levels = sparse().vstack([sparse().csr_array((width, of_levels.shape[1])), of_levels])
    null = sparse().hstack([sparse().csr_array(of_columns), of_levels], format="csr")
    constraints = (design @ null).tocsr()
    constraints.data[np.abs(constraints.data) < NOISE] = 0
    constraints.eliminate_zeros()
    used = np.union1d(np.arange(len(new)), constraints.indices)
    null, constraints = null[:, used], cone.distinct_rows(constraints[:, used])
    found, tight = list[Floats](), np.ones(constraints.shape[0], dtype=bool)
    while tight.any():
        ray = _furthest(constraints, tight @ constraints)
        if not (loosened := tight & (constraints @ ray > MOVED)).any():
            break
        found.append(ray)
        tight &= ~loosened
    goals = to_dense(null[np.flatnonzero(of_columns[:width].any(axis=1))])
    drawn = np.random.default_rng(0).normal(size=(WITNESSES * bool(found), len(used)))
    for goal in (*goals, *-goals, *drawn):
        goal = goal / np.abs(goal).max()
        if (ray := _furthest(constraints, goal)) @ goal > 100 * MOVED:
            found.append(ray)
    return np.asarray(null @ np.reshape(found, (len(found), len(used))).T)


def _with_dummies(block: Block, sizes: Sequence[int]) -> Matrix:
    ones, starts = np.ones(len(block)), np.arange(len(block) + 1)
    dummies = (
        sparse().csr_array((ones, cells, starts), shape=(len(block), size))
        for cells, size in zip(block.cells, sizes, strict=False)
    )
    return sparse().hstack([block.to_sparse(), *dummies], format="csr")


def _of_columns(rest: Absorption, span: Span, chosen: Ints) -> Floats:
    """(p + cells, d) The dependences among the columns and the factors, with terms of size one."""
    within, crossing = rest.within, rest.equations.crossing
    null = np.zeros((len(span.aliased) + sum(crossing.sizes), len(chosen)))
    for place, vector in enumerate(chosen):
        assert span.dependences is not None
        own = to_dense(span.dependences.vectors[:, [vector]])[:, 0]
        terms = np.abs(own) * within.norms[:-1]
        own = own * ((terms > NOISE * terms.max()) | (own == 1))
        size = terms.max() / np.sqrt(crossing.totals[0].sum()) or 1.0
        null[:, place] = np.concatenate([own, *within.effects_in(np.append(-own, 0))]) / size
    return null


def _of_levels(equations: Equations, suspects: Matrix) -> Matrix:
    """(cells, d) Effects that sum to zero in the rest: enough to span what any does to suspects."""
    crossing, largest = equations.crossing, equations.largest
    starts, parts = np.cumsum([0, *crossing.sizes]), []
    units = sparse().eye_array(starts[-1], format="csc")
    occupied = np.concatenate(crossing.totals) > 0
    for factor, (outer, inner) in zip(equations.others, equations.components, strict=True):
        places = np.r_[starts[largest] : starts[largest + 1], starts[factor] : starts[factor + 1]]
        signs = np.repeat([1.0, -1.0], [len(outer), len(inner)]) * occupied[places]
        entries = signs, (places, np.concatenate([outer, inner]))
        parts.append(sparse().csc_array(entries, shape=(starts[-1], inner.max() + 1)))
    parts.append(units[:, (~occupied).nonzero()[0]])
    if len(equations.others) > 1 and suspects.shape[0]:
        unweighted, generator = (
            Equations(Crossing(crossing.sizes, crossing.codes)),
            np.random.default_rng(0),
        )
        drawn = list[Floats]()
        while len(drawn) < MOST_DRAWS:
            drawn.append(np.concatenate(beyond_pairs(unweighted, generator)))
            if np.linalg.matrix_rank(suspects @ np.transpose(drawn), UNDETERMINED) < len(drawn):
                break
        else:
            raise ConvergenceError(
                f"The absorbed factors may separate the responses in over {MOST_DRAWS} ways at "
                "once, too many to resolve. Absorb fewer factors, or merge rare levels."
            )
        parts.append(sparse().csc_array(np.transpose(drawn)[:, :-1]))
    return sparse().hstack(parts, format="csr")


def _furthest(constraints: Matrix, goal: Floats) -> Floats:
    """The direction in the unit box that goes furthest towards the goal."""
    from scipy.optimize import linprog

    slack = np.full(constraints.shape[0], NOISE)
    answer = linprog(-goal, -constraints, slack, bounds=(-1, 1), options=_EXACTLY)
    if answer.x is None:
        raise ConvergenceError("The search for separation did not end. Remove some terms.")
    return np.asarray(answer.x * (np.abs(answer.x) > 10 * NOISE))


_EXACTLY = {"primal_feasibility_tolerance": NOISE / 10}
