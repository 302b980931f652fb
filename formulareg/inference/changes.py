"""How the predictions of some rows change with some variables, and the gradient of that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from formulareg.design.encode import FrameRows
from formulareg.design.frame import Frame, Roles
from formulareg.design.schema import Schema
from formulareg.design.variables import Values
from formulareg.errors import DataError
from formulareg.numerics.arrays import Floats, Ints, Matrix, sparse, to_dense
from formulareg.numerics.blocks import Block
from formulareg.solvers.solution import LinearSolution
from formulareg.sources.table import Table

Moved = dict[str, Values]


@dataclass(frozen=True, eq=False)
class Sample:
    """Some usable training rows, with the group and the frequency of each."""

    table: Table
    original: Table  # Before any input was fixed.
    groups: Ints
    freq: Floats


class Change:
    """Gives sums by group, (groups, p + 2): the gradient in the coefficients, the change in the
    mean, and how many rows separation takes to a bound or from one.

    Without a link, only the columns that the moving variables enter are made. With a link
    and absorbed factors, the gradient would take in every level. What stands for it then tells
    only which coefficients the change depends on.
    """

    def __init__(
        self, schema: Schema, solution: LinearSolution, moving: set[str], sample: Sample, count: int
    ) -> None:
        self.solution, self.moving, self.sample = solution, moving, sample
        self.shape, self.schema = (count, schema.layout.width + 2), schema
        if solution.family.is_linear:
            design = schema.design.only({t for t in schema.design.terms if moving & set(t)})
            design = design.without(absorbed=())
            offsets = tuple(name for name in schema.offsets if name in moving)
            self.schema = replace(schema, design=design, offsets=offsets)
        terms = self.schema.design.terms
        self.places = np.sort(
            np.concatenate([np.empty(0, int), *map(schema.design.spans.get, terms)])
        )
        terms += self.schema.design.absorbed
        staying = {*self.schema.offsets, *(name for term in terms for name in term)} - moving
        self.fixed = {n: schema.variables[n].on(sample.table, schema.names) for n in staying}

    def values(self, table: Table) -> Moved:
        return {n: self.schema.variables[n].on(table, self.schema.names) for n in self.moving}

    def differences(self, after: Moved, before: Moved) -> Floats:
        """Of each row's mean at one set of values, less that at the other."""
        if self.solution.family.is_linear:
            return self.slopes(after, before, 1.0, None)
        total, solution = np.zeros(self.shape), self.solution
        for rows, (new, old) in self._blocks(after, before):
            ends = solution.linear_predictor(new), solution.linear_predictor(old)
            for sign, block, eta in zip((1, -1), (new, old), ends, strict=True):
                slope = self._derivatives(eta)[0]
                slope = slope if solution.effects is None else 1.0
                total[:, :-2] += to_dense(self._adder(rows, sign * slope) @ _matrix(block))
            with np.errstate(invalid="ignore"):
                change = solution.predict(new) - solution.predict(old)
            crossing = np.isinf(ends).any(axis=0) & (ends[0] != ends[1])
            total[:, -2:] += self._adder(rows, 1.0) @ np.column_stack([change, crossing])
        return total

    def slopes(
        self, after: Moved, before: Moved, scale: Floats | float, here: Moved | None
    ) -> Floats:
        """Of each row's change in η times its scale, and times dμ/dη `here` if there is a link."""
        total, scales = np.zeros(self.shape), np.broadcast_to(scale, len(self.sample.freq))
        for rows, (new, old, *at) in self._blocks(after, before, *([here] if here else [])):
            change, slope = _matrix(new) - _matrix(old), scales[rows]
            moved = change @ self.solution.coef[self.places]
            if new.offset is not None and old.offset is not None:
                moved += new.offset - old.offset
            for block in at:
                first, second = self._derivatives(self.solution.linear_predictor(block))
                if self.solution.effects is None:
                    bend = self._adder(rows, slope * second * moved)
                    total[:, :-2] += to_dense(bend @ _matrix(block))
                slope = slope * first
            adder = self._adder(rows, slope)
            total[:, self.places] += to_dense(adder @ change)
            total[:, -2] += adder @ moved
        return total

    def _derivatives(self, eta: Floats) -> Floats:
        """(2, m) A mean at its bound does not move, unless that bound is infinite."""
        family, finite = self.solution.family, np.isfinite(eta)
        at_bound = np.where(np.isfinite(family.mean(eta)), 0, np.nan)
        return np.where(finite, family.curve.derivatives(np.where(finite, eta, 1)), at_bound)

    def _adder(self, rows: slice, factors: Floats | float) -> Matrix:
        """(groups, m) What sums these rows by group, each times its factor and its frequency."""
        groups = self.sample.groups[rows]
        members = (self.sample.freq[rows] * factors, groups, np.arange(len(groups) + 1))
        return sparse().csc_array(members, shape=(self.shape[0], len(groups)))

    def _blocks(self, *each: Moved) -> Iterator[tuple[slice, tuple[Block, ...]]]:
        start = 0
        for blocks in zip(*(self._rows(values).blocks() for values in each), strict=True):
            yield slice(start, start := start + len(blocks[0])), blocks

    def _rows(self, values: Moved) -> FrameRows:
        frame = Frame(self.sample.table, self.schema.variables, self.fixed | values, Roles())
        if frame.kept is not None:
            raise DataError(
                f"At those values, {frame.tally.missing_text} is missing. Choose others."
            )
        return FrameRows(self.schema, frame)


def _matrix(block: Block) -> Matrix:
    return block.to_sparse() if block.codes else block.dense.T
