"""Fit a model to each group: together where that is exact, and otherwise one by one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from formulareg import progress
from formulareg.design.fitted import TrainingData
from formulareg.design.groups import Groups, GroupSource, rows_by_group
from formulareg.design.learning import CHUNKED
from formulareg.design.stream import StreamRows
from formulareg.design.timing import stepped
from formulareg.design.training import Inputs
from formulareg.errors import DataError, FormularegError, listing, quietly, warn
from formulareg.formula.spelling import STRING, written
from formulareg.numerics.arrays import Floats, Ints
from formulareg.recipe import Recipe
from formulareg.results.base import Result
from formulareg.results.batch import Batch
from formulareg.results.several import Several, singles
from formulareg.sources import Table
from formulareg.sources.frames import DictSource

MOST_HELD_CELLS = 10_000_000  # Streamed groups are read this much at a time, in a pass for each.
MOST_REMARKS = 6  # Different messages of the groups, in notes or warnings.

_DOT = re.compile(rf"{STRING}|`[^`]*`|(?<![\w.)\]`])\.(?![\w.])")  # Or what may hide one.

Member = Result[Any] | Several
Outcome = tuple[Member | FormularegError, list[str]]  # With its warnings.


@dataclass(eq=False)
class GroupFits(Mapping[Any, Member]):
    """The groups that could be fitted. Those of the batch get their own results on demand."""

    model: Recipe[Any]
    groups: Groups
    inputs: Inputs | None  # A loaded model has none.
    batch: Batch | None = None
    made: dict[int, Member] = field(default_factory=dict)
    failed: dict[int, str] = field(default_factory=dict)  # With the reason.

    @classmethod
    def of(cls, model: Recipe[Any], inputs: Inputs, least_squares: bool) -> GroupFits:
        source, missing = inputs.source.snapshot(), inputs.roles.missing
        groups = Groups.of(model.groups, source, inputs.table, missing == "fill")
        if groups.n_absent and missing == "raise":
            raise DataError(
                f"Values are missing in: {' or '.join(groups.columns)} ({groups.n_absent:,}). "
                "Pass missing='drop' or missing='fill'."
            )
        batch = Batch.of(inputs, groups) if least_squares else None
        fits = cls(model, groups, replace(inputs, source=source), batch)
        warnings = fits._make(np.flatnonzero(~fits.batched).tolist())
        for message in (*fits.failures(), *fits.remarks(warnings)):
            warn(message)
        return fits

    def __getstate__(self) -> dict[str, Any]:
        """Without the columns that the fit did not use."""
        inputs = self.inputs
        if inputs is not None and inputs.table is not None:
            inputs = replace(inputs, source=DictSource({}))
        return vars(self) | {"inputs": inputs}

    @cached_property
    def numbers(self) -> dict[Any, int]:
        return {key: at for at, key in enumerate(self.groups.keys) if at not in self.failed}

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numbers)

    def __len__(self) -> int:
        return len(self.groups) - len(self.failed)

    def __contains__(self, key: object) -> bool:
        return key in self.numbers

    def __getitem__(self, key: Any) -> Member:
        return self.members([self.numbers[key]])[0]

    def members(self, numbers: Iterable[int]) -> list[Member]:
        numbers = list(numbers)
        if lacking := [number for number in numbers if number not in self.made]:
            self._make(lacking)
        return [self.made[number] for number in numbers]

    @property
    def batched(self) -> np.ndarray:
        return np.zeros(len(self.groups), bool) if self.batch is None else self.batch.solved.sound

    @property
    def apart(self) -> dict[int, Any]:
        """The groups that were fitted one by one."""
        batched = self.batched
        return {at: self.made[at] for at in sorted(self.made) if not batched[at]}

    @cached_property
    def shares(self) -> Floats:
        """Of the rows that were fitted."""
        nobs = np.zeros(len(self.groups))
        if self.batch is not None:
            nobs[self.batched] = self.batch.solved.nobs[self.batched]
        for number, member in self.apart.items():
            nobs[number] = member.nobs
        return nobs / nobs.sum()

    @property
    def training(self) -> Inputs:
        if self.inputs is None:
            _ = singles(next(iter(self.made.values())))[0].record.training  # It says why not.
        assert self.inputs is not None
        return self.inputs

    def mapped(self, change: Callable[[Any], Member]) -> GroupFits:
        numbers = list(self.numbers.values())
        made = dict(zip(numbers, map(change, self.members(numbers)), strict=True))
        model = made[numbers[0]].model.with_fields(formula=self.model.formula, by=self.model.by)
        return replace(self, model=model, batch=None, made=made)

    def failures(self) -> list[str]:
        reasons = self.remarks({at: why.splitlines()[:1] for at, why in self.failed.items()})
        count = f"{len(self.failed):,} of {len(self.groups):,} groups"
        return [f"{count} could not be fitted, and are NaN. {' '.join(reasons)}"] * bool(reasons)

    def remarks(self, messages: Mapping[int, Iterable[str]]) -> list[str]:
        """Each of the groups' messages once, after the groups that have it unless all do."""
        owners: dict[str, list[Any]] = {}
        for number, own in messages.items():
            for message in dict.fromkeys(own):
                owners.setdefault(message, []).append(self.groups.keys[number])
        commonest = sorted(owners.items(), key=lambda pair: -len(pair[1]))
        remarks = [
            message if len(keys) == len(self.groups) else f"In {listing(keys)}: {message}"
            for message, keys in commonest[:MOST_REMARKS]
        ]
        others = dict.fromkeys(key for _, keys in commonest[MOST_REMARKS:] for key in keys)
        return remarks + [f"There is more to say of {listing(others)}."] * bool(others)

    def _make(self, numbers: list[int]) -> dict[int, list[str]]:
        """Fit these groups, and return their warnings."""
        warnings, errors = {}, {}
        with progress.bar("Fitting groups", len(numbers), "group") as advance:
            for number, (outcome, warnings[number]) in self._outcomes(numbers):
                if not isinstance(outcome, FormularegError):
                    self.made[number] = outcome
                elif self.batched[number] or str(outcome).startswith("Values are missing in"):
                    raise outcome
                else:
                    errors[number] = outcome
                advance()
        if len(errors) == len(self.groups):
            error = errors[min(errors)]
            raise type(error)(f"No group can be fitted. In {self.groups.keys[0]!r}: {error}")
        self.failed |= {number: str(errors[number]) for number in sorted(errors)}
        return warnings

    @cached_property
    def _rows(self) -> dict[int, Ints]:
        assert self.training.table is not None
        return rows_by_group(self.groups.numbers(self.training.table))

    def _outcomes(self, numbers: list[int]) -> Iterator[tuple[int, Outcome]]:
        inputs, groups, model = self.training, self.groups, _for_one_group(self.model)
        if inputs.table is not None:
            for number in numbers:
                yield number, _outcome(model, inputs, groups, number, self._rows[number])
            return
        room = MOST_HELD_CELLS // len(columns_of(inputs))
        for pack in _packs(numbers, groups.sizes, room):
            if groups.sizes[pack[0]] > room:
                yield pack[0], _outcome(model, inputs, groups, pack[0], None)
                continue
            found = inputs.source.on_worker(partial(_held_outcomes, model, inputs, groups, pack))
            for number, (outcome, warnings) in found.items():
                if not isinstance(outcome, FormularegError):
                    outcome = _with_data(outcome, _streamed(outcome, inputs, groups, number))
                yield number, (outcome, warnings)


def _for_one_group(model: Recipe[Any]) -> Recipe[Any]:
    """The model without `by`, whose columns stay out of any "."."""
    others = f"(. - {' - '.join(map(written, model.groups))})"
    formula = _DOT.sub(lambda found: others if found[0] == "." else found[0], model.formula)
    return model.with_fields(formula=formula, by=None)


def columns_of(inputs: Inputs) -> list[str]:
    return list(dict.fromkeys([*inputs.formula.columns, *inputs.roles.columns]))


def inputs_of(inputs: Inputs, groups: Groups, number: int, rows: Ints | None) -> Inputs:
    """One group's: these rows of the table, or else its rows of the stream."""
    source = GroupSource(inputs.source, groups, [number], held=rows is not None)
    table = None if rows is None or inputs.table is None else inputs.table.take(rows)
    roles, timeline = replace(inputs.roles, by=()), inputs.timeline
    if timeline is not None and not timeline.lags:
        roles, table = stepped(roles, source, table)
        timeline = replace(timeline, step=roles.step) if roles.step else None
    left_out = {name: mask[rows] for name, mask in inputs.left_out.items()}
    return replace(
        inputs, source=source, table=table, roles=roles, left_out=left_out, timeline=timeline
    )


def _outcome(
    model: Recipe[Any], inputs: Inputs, groups: Groups, number: int, rows: Ints | None
) -> Outcome:
    held = quietly()
    try:
        with held, progress.showing(False):
            return model.fit_inputs(inputs_of(inputs, groups, number, rows)), held.messages
    except FormularegError as error:
        return error, []


def _packs(numbers: Sequence[int], sizes: Ints, room: int) -> Iterator[list[int]]:
    """Runs of groups that have no more rows than this together, or else are alone."""
    pack, rows = list[int](), 0
    for number in numbers:
        if pack and rows + sizes[number] > room:
            yield pack
            pack, rows = [], 0
        pack.append(number)
        rows += sizes[number]
    yield from [pack] * bool(pack)


def _held_outcomes(
    model: Recipe[Any], inputs: Inputs, groups: Groups, pack: list[int]
) -> dict[int, Outcome]:
    """Read these groups of a stream, fit each, compute all that needs its rows, and let them go."""
    table = GroupSource(inputs.source, groups, pack, held=True).whole(columns_of(inputs))
    assert isinstance(table, Table)
    outcomes, inputs = {}, replace(inputs, table=table)
    for number, rows in rows_by_group(groups.numbers(table)).items():
        outcome, warnings = _outcome(model, inputs, groups, number, rows)
        if not isinstance(outcome, FormularegError):
            for each in singles(outcome):
                for variable in (schema := each.record.schema).variables.values():
                    variable.require_row_wise(schema.names, CHUNKED)
                with suppress(FormularegError), quietly():  # It is raised again when asked for.
                    each.record.level_counts()
                    each.completed()
            outcome = _with_data(outcome, None)
        outcomes[number] = outcome, warnings
    return outcomes


def _streamed(member: Member, inputs: Inputs, groups: Groups, number: int) -> TrainingData:
    schema, source = (
        singles(member)[0].record.schema,
        GroupSource(inputs.source, groups, [number], False),
    )
    roles = replace(inputs.roles, by=(), step=schema.timeline.step if schema.timeline else None)
    return TrainingData(StreamRows(schema, source, roles), source)


def _with_data(member: Member, data: TrainingData | None) -> Member:
    if isinstance(member, Several):
        return member.mapped(partial(_with_data, data=data))
    return type(member)(replace(member.record, data=data))
