"""The least-squares fits of all groups at once, where every group has the same columns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np

from formulareg.design import remarks
from formulareg.design.encode import DesignRows, FrameRows
from formulareg.design.frame import Roles
from formulareg.design.groups import Groups
from formulareg.design.prediction import NO_ROLES, batches
from formulareg.design.schema import Schema
from formulareg.design.training import Inputs, training_rows, without_empty_levels
from formulareg.errors import FormularegError, quietly, warn
from formulareg.formula.transforms import Polynomial
from formulareg.inference.uncertainty import standard_errors
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block
from formulareg.numerics.tails import t_critical, t_two_sided
from formulareg.solvers import by_group
from formulareg.solvers.by_group import GroupMoments, GroupSolutions, suits
from formulareg.sources import Table


@dataclass(frozen=True, eq=False)
class Batch:
    """A group that lacks a level has a singular design here, and so is not among the sound."""

    schema: Schema
    solved: GroupSolutions
    notes: tuple[str, ...]

    @classmethod
    def of(cls, inputs: Inputs, groups: Groups) -> Batch | None:
        """None unless some group's own fit would be the same. Its own fit also words any fault."""
        held = quietly()
        try:
            with held:
                rows = training_rows(inputs)
                if not (_alike_in_any_group(rows.schema) and suits(rows.layout, len(groups))):
                    return None
                moments = _moments(rows, groups)
                if (narrower := without_empty_levels(rows)) is not None:
                    rows, moments = narrower, _moments(narrower, groups)
        except FormularegError:
            return None
        solved = by_group.solve(moments, rows.layout.intercept)
        if not solved.sound.any() or remarks.cautions(rows, None):
            return None
        rows.tally.warn_if_most_dropped()
        for message in held.messages:
            warn(message)
        return cls(rows.schema, solved, tuple(remarks.notes(inputs.formula, rows)))

    @cached_property
    def figures(self) -> dict[str, Floats]:
        """Those that follow from the moments, (G,) or (p, G), under the names of a result."""
        solved, width = self.solved, self.schema.layout.width
        with np.errstate(all="ignore"):
            nobs = np.rint(solved.nobs).astype(int)
            df, mse = nobs - width, solved.ssr / solved.weight
            errors = standard_errors(solved.inverse_diagonal * (solved.ssr / df))
            figures = {"params": solved.coef, "bse": errors, "tvalues": solved.coef / errors}
            figures |= {"nobs": nobs, "df_resid": df, "ssr": solved.ssr}
            figures |= {"scale": solved.ssr / df, "mse": mse, "rmse": np.sqrt(mse)}
            if self.schema.layout.intercept:
                figures["rsquared"] = 1 - solved.ssr / solved.tss
                figures["rsquared_adj"] = 1 - solved.ssr / solved.tss * (nobs - 1) / df
        return {name: values[..., solved.sound] for name, values in figures.items()}

    @property
    def pvalues(self) -> Floats:
        return t_two_sided(self.figures["tvalues"], self.figures["df_resid"])

    def bounds(self, alpha: float) -> Floats:
        """(2, p, G)"""
        half = t_critical(alpha, self.figures["df_resid"]) * self.figures["bse"]
        return self.figures["params"] + np.array([-half, half])

    def predict(
        self, table: Table, coef: Floats, numbers: Ints, roles: Roles | None
    ) -> tuple[Floats, Bools]:
        """Each row by its column of `coef`, and which rows have a level that the batch lacks.

        With `roles`, only the rows that a fit could use are predicted.
        """
        schema = self.schema.for_prediction if roles is None else self.schema
        rows = FrameRows(schema, schema.frame(table, roles or NO_ROLES), "average")
        strange, rows.unseen = np.any([np.zeros(len(table), bool), *rows.unseen.values()], 0), {}
        values = np.full(len(table), np.nan)
        for places, block in batches(rows, {}):
            assert isinstance(block, Block)
            own = coef.take(numbers[places], axis=1)
            values[places] = block.plus_offset(np.einsum("ji,ij->i", own, block.to_dense()))
        return values, strange


def _alike_in_any_group(schema: Schema) -> bool:
    """Whether nothing was learned but levels, and the lack of one makes the design singular."""
    design, variables = schema.design, schema.variables.values()
    learned = (each for variable in variables for each in variable.learned.values())
    contrasts = (c.matrix for s in design.subterms for c in s.codings if c.matrix is not None)
    return (
        not (schema.fills or design.groupings or design.absorbed or design.endogenous)
        and all(each.row_wise for each in variables)
        and all(isinstance(each, Polynomial) and each.mean is None for each in learned)
        and all(matrix.shape[1] >= len(matrix) - 1 for matrix in contrasts)
    )


def _moments(rows: DesignRows, groups: Groups) -> GroupMoments:
    measure = partial(GroupMoments.of, len(groups))
    return rows.reduce_chunks(
        partial(_blocks, groups), lambda blocks: reduce(add, map(measure, blocks)), add
    )


def _blocks(groups: Groups, rows: FrameRows) -> Iterator[Block]:
    numbers, at = groups.numbers(rows.frame.table), 0
    numbers = numbers if rows.kept is None else numbers[rows.kept]
    for block in rows.blocks(by_group.block_rows(rows.layout, len(groups))):
        own = numbers[at : (at := at + len(block))]
        if own.min() < 0:
            raise FormularegError("The data have changed since their groups were found.")
        yield replace(block, cells=[own])
