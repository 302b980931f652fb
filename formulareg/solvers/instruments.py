"""Two-stage least squares.

X has controls W and k endogenous columns, and Z is W beside the instruments. The first stage
fits the endogenous columns on Z, and the second fits y on X with those fits in their place, X̂.
Residuals are y - Xb. Absorbed factors are taken out of all the columns first.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from formulareg.errors import DataError, listing
from formulareg.numerics.absorbing.effects import FixedEffects
from formulareg.numerics.absorbing.rank import Rank
from formulareg.numerics.absorbing.within import Within, absorb
from formulareg.numerics.arrays import Floats, Ints
from formulareg.numerics.blocks import Block, Layout
from formulareg.numerics.factorisation import ROUNDING, factorise
from formulareg.numerics.gram import Basis, Gram
from formulareg.numerics.rows import Rows
from formulareg.solvers import least_squares
from formulareg.solvers.least_squares import LeastSquaresSolution, solve_factored, with_effects

_IDLE = (
    "Instruments that the controls, the absorbed factors or other instruments determine were left "
    "out: {:,} of {:,} columns. They are the aliased ones in first_stage."
)


class Unidentified(DataError):
    """The instruments cannot give these endogenous columns coefficients.

    A solver has no names, so `named` words the message for whoever has them.
    """

    def __init__(self, template: str, columns: Ints) -> None:
        super().__init__(template.format("an endogenous column"))
        self.template, self.columns = template, columns

    def named(self, names: Sequence[str]) -> DataError:
        return DataError(self.template.format(listing([names[at] for at in self.columns])))

    def __reduce__(self) -> tuple[object, ...]:
        return DataError, self.args


@dataclass(frozen=True, eq=False)
class Stages:
    """The steps from rows to those of either stage. Joint rows have X, then the instruments."""

    width: int  # Of X.
    endogenous: Ints
    within: Within | None  # Of the joint columns and the outputs.
    first: tuple[LeastSquaresSolution, ...] = ()  # For each endogenous column.

    def joint(self, rows: Rows) -> Rows:
        rows = _joint(rows)
        return rows if self.within is None else self.within(rows)

    def exogenous(self, joint: Rows) -> Ints:
        """The columns of Z."""
        return np.delete(np.arange(joint.layout.width), self.endogenous)

    def first_rows(self, joint: Rows) -> Rows:
        """Z, with the endogenous columns as outputs."""
        pick = Columns(joint.layout, self.exogenous(joint), len(self.endogenous))
        places = joint.layout.dense.searchsorted(self.endogenous)
        return joint.map(lambda block: pick(block, block.table[places]), pick.layout)

    def second_rows(self, joint: Rows, coef: Floats | None = None) -> Rows:
        """X̂ and the outputs. Given b, the output becomes X̂b plus the residual."""
        pick = Columns(joint.layout, np.arange(self.width), joint.layout.outputs)
        layout, is_endogenous = pick.layout, np.isin(np.arange(self.width), self.endogenous)
        order = np.arange(self.width) if layout.precedence is None else layout.precedence
        order = order[is_endogenous[order].argsort(kind="stable")]  # No control gives way to them.
        precedence = None if (np.diff(order) > 0).all() else order
        layout = replace(layout, indicator=layout.indicator & ~is_endogenous, precedence=precedence)
        exogenous = Columns(joint.layout, self.exogenous(joint), 0)
        places, first = layout.dense.searchsorted(self.endogenous), self.first
        slopes = None if coef is None else coef[self.endogenous]

        def change(block: Block) -> Block:
            instruments, second = exogenous(block, block.y[:0]), pick(block, block.y)
            fitted = np.array([each.fitted(instruments) for each in first])
            if slopes is not None:
                second.table[-1] -= slopes @ (second.table[places] - fitted)
            second.table[places], second.layout = fitted, layout
            return second

        return joint.map(change, layout)


@dataclass(frozen=True, eq=False, kw_only=True)
class InstrumentedSolution(LeastSquaresSolution):
    """`inverse` is (X̂'WX̂)⁻."""

    stages: Stages | None = field(default=None, metadata={"saved": False})  # With this output.

    def working(self, rows: Rows) -> Rows:
        assert self.stages is not None
        return self.stages.second_rows(self.stages.joint(rows), self.coef)


def solve(rows: Rows, options: object = None) -> list[LeastSquaresSolution]:
    """Least squares, in two stages if the rows have instruments."""
    layout, width = rows.layout, rows.layout.width
    if layout.instruments is None or layout.endogenous is None:
        return least_squares.solve(rows)
    absorbed = absorb(_joint(rows)) if layout.absorbed else None
    within, equations = (absorbed.within, absorbed.equations) if absorbed else (None, None)
    stages = Stages(width, layout.endogenous, within)
    joint = stages.joint(rows)
    norms = np.zeros(joint.layout.width) if within is None else within.norms[: -layout.outputs]
    # Absorbing has found the joint cross-products, and each stage's columns mix the joint ones.
    gram, exogenous = None if absorbed is None else absorbed.gram, stages.exogenous(joint)
    units = np.eye(0 if gram is None else len(gram.matrix))
    first_rows = stages.first_rows(joint)
    order = [*exogenous, *stages.endogenous]
    start = None if gram is None else _start(first_rows, gram, units[order])
    first = factorise(first_rows, start=start, made_of=norms[exogenous])
    stages = replace(stages, first=tuple(solve_factored(first_rows, first)))
    made_of = norms[:width].copy()
    for column, each in zip(stages.endogenous, stages.first, strict=True):
        made_of[column] += np.sqrt(each.ssr + each.coef**2 @ first.norms**2)
    second_rows = stages.second_rows(joint)
    if gram is not None:
        mixtures = np.delete(units, np.s_[width : joint.layout.width], axis=0)
        mixtures[stages.endogenous] = [each.coef @ units[exogenous] for each in stages.first]
        start = _start(second_rows, gram, mixtures)
    second = factorise(second_rows, start=start, made_of=made_of)
    _require_identified(stages, joint, second.span.aliased, made_of)
    solutions = solve_factored(second_rows, second)
    if gram is None:
        regressors = Columns(joint.layout, np.arange(width), 1)
        squares = joint.total(partial(_squares, regressors, solutions))
    else:
        left = units[joint.layout.width :] - [each.coef @ units[:width] for each in solutions]
        squares = np.einsum("ij,ij->i", left @ gram.matrix, left)
    idle = np.count_nonzero(first.span.aliased[width - len(stages.endogenous) :])
    notes = (_IDLE.format(idle, layout.instruments.width),) if idle else ()
    rank, found = None if equations is None else Rank.of(equations), []
    for output, (solution, ssr) in enumerate(zip(solutions, squares.tolist(), strict=True)):
        perfect = bool(ssr <= ROUNDING**2 * (solution.coef**2 @ second.norms**2))
        whole = replace(
            InstrumentedSolution(**vars(solution)), ssr=ssr, perfect=perfect, notes=notes
        )
        if within is None or equations is None or rank is None:
            found.append(replace(whole, stages=stages))
            continue
        own = within.only(np.append(np.arange(joint.layout.width), joint.layout.width + output))
        mixture = np.concatenate([-solution.coef, np.zeros(layout.instruments.width), [1]])
        effects = FixedEffects.of(own, equations, rank, mixture, solution.span)
        own = replace(own, norms=np.concatenate([made_of, own.norms[width:]]))
        whole = replace(whole, stages=replace(stages, within=own))
        total = float(second.gram.matrix[width + output, width + output])
        found.append(with_effects(whole, effects, own, total))
    return list(found)


def _start(rows: Rows, joint: Gram, mixtures: Floats) -> tuple[Basis, Gram, None]:
    matrix = mixtures @ joint.matrix @ mixtures.T
    return Basis(rows.layout, np.zeros(len(matrix))), replace(joint, matrix=matrix), None


def _squares(regressors: Columns, solutions: list[LeastSquaresSolution], block: Block) -> Floats:
    pairs = zip(solutions, block.y, strict=True)
    return (
        np.array([each.residuals(regressors(block, y[None])) for each, y in pairs]) ** 2 @ block.w
    )


def _require_identified(stages: Stages, joint: Rows, aliased: np.ndarray, made_of: Floats) -> None:
    """A column may be aliased in X̂ only if it is in X, and none may be its own instrument."""
    endogenous = stages.endogenous
    if aliased[endogenous].any():
        pick = Columns(joint.layout, np.arange(stages.width), 0)
        actual = joint.map(lambda block: pick(block, block.y[:0]), pick.layout)
        if short := int(aliased.sum()) - int(factorise(actual, made_of=made_of).span.aliased.sum()):
            raise Unidentified(
                "The instruments do not identify {}. Each endogenous column needs an instrument of "
                "its own, which moves it and is no combination of the controls, the absorbed "
                f"factors and the other instruments. Add {short} more.",
                endogenous[aliased[endogenous]],
            )
    squares = np.array([each.ssr for each in stages.first])
    exact = (squares <= (ROUNDING * made_of[endogenous]) ** 2) & ~aliased[endogenous]
    if exact.any():
        raise Unidentified(
            "The instruments and controls fit {} exactly, so it would be its own instrument and "
            "the result plain least squares. Remove the instrument that is made from it.",
            endogenous[exact],
        )


class Columns:
    """Picks some columns of blocks, in which a group stays or goes whole, beside other outputs."""

    def __init__(self, layout: Layout, columns: Ints, outputs: int) -> None:
        places = np.full(layout.width, -1)
        places[columns] = np.arange(len(columns))
        self.dense = (places[layout.dense] >= 0).nonzero()[0]
        self.groups = [at for at, group in enumerate(layout.groups) if places[group[0]] >= 0]
        order = None if layout.precedence is None else places[layout.precedence]
        self.layout = Layout(
            len(columns),
            places[layout.dense[self.dense]],
            tuple(places[layout.groups[at]] for at in self.groups),
            layout.indicator[columns],
            layout.intercept,
            outputs,
            precedence=None if order is None else order[order >= 0],
        )

    def __call__(self, block: Block, y: Floats) -> Block:
        table = np.empty((len(self.dense) + len(y), len(block)))
        block.table.take(self.dense, 0, table[: len(self.dense)], "clip")
        table[len(self.dense) :] = y
        codes = [block.codes[at] for at in self.groups]
        values = [block.values[at] for at in self.groups]
        return replace(block, layout=self.layout, table=table, codes=codes, values=values)


def _joint(rows: Rows) -> Rows:
    own, added, width = rows.layout, rows.layout.instruments, rows.layout.width
    assert added is not None
    later = width + np.arange(added.width)
    layout = replace(
        own,
        width=width + added.width,
        dense=np.concatenate([own.dense, width + added.dense]),
        groups=(*own.groups, *(width + group for group in added.groups)),
        indicator=np.concatenate([own.indicator, added.indicator]),
        precedence=None if own.precedence is None else np.concatenate([own.precedence, later]),
        instruments=None,
    )
    return rows.map(partial(_joined, layout), layout)


def _joined(layout: Layout, block: Block) -> Block:
    added = block.instruments
    assert added is not None
    return replace(
        block,
        layout=layout,
        table=np.concatenate([block.dense, added.dense, block.y]),
        codes=[*block.codes, *added.codes],
        values=[*block.values, *added.values],
        instruments=None,
    )
