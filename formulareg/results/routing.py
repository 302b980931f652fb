"""Send each row to its group's fit, to predict it or to score it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from formulareg.design.encode import FrameRows
from formulareg.design.frame import Frame, Roles
from formulareg.design.groups import ABSENT, UNSEEN, Groups, rows_by_group
from formulareg.design.prediction import Predictor, warn_of_blanks
from formulareg.design.schema import Schema
from formulareg.errors import DataError, did_you_mean, listing, warn, warning_once
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.record import Record
from formulareg.results.batch import Batch
from formulareg.results.scoring import Predictions, score
from formulareg.sources import Source, Table

Measure = Callable[[int, Ints], Floats]  # (width, m) For a group, at these places in the table.


@dataclass(frozen=True, eq=False)
class Router:
    groups: Groups
    shares: Floats  # (G,) Of the training rows: zero for a group that could not be fitted.
    batch: Batch | None
    unseen: str

    def numbers(self, table: Table) -> tuple[Ints, Bools]:
        """Each row's group, or ABSENT if it has none with a fit; and the rows to average."""
        numbers = self.groups.numbers(table)
        if self.unseen == "raise" and (numbers == UNSEEN).any():
            found = table.select(self.groups.columns).take((numbers == UNSEEN).nonzero()[0])
            keys = found.to_frame().drop_duplicates().itertuples(index=False, name=None)
            strangers, known = [key if key[1:] else key[0] for key in keys], self.groups.keys
            raise DataError(
                f"{', '.join(self.groups.columns)} has the group {listing(strangers)}, which is "
                f"not among the model's: {listing(known)}.{did_you_mean(strangers[0], known)} "
                "Correct those rows, or pass unseen='average' to average over the model's groups. "
                "predict(..., unseen='nan') gives NaN for them."
            )
        lost = np.append(self.shares, [0, 0])[numbers] == 0
        averaged = lost if self.unseen == "average" else (numbers == ABSENT) & self.groups.fills
        return np.where(lost, ABSENT, numbers), averaged

    def __call__(
        self, table: Table, width: int, measure: Measure, roles: Roles | None = None
    ) -> tuple[Floats, Bools]:
        """(width, n), and the rows that were averaged. The batch fills in the first row alone."""
        (numbers, averaged), values = self.numbers(table), np.full((width, len(table)), np.nan)
        values[:, averaged], pending = 0, averaged.copy()
        others = self.shares > 0  # The groups that every averaged row still needs.
        if (batch := self.batch) is not None:
            sound, coef = batch.solved.sound, batch.solved.coef
            coef = np.column_stack([coef, coef[:, sound] @ self.shares[sound]])  # ABSENT's is last.
            if len(places := (np.append(sound, False)[numbers] | averaged).nonzero()[0]):
                part = table if len(places) == len(table) else table.take(places)
                fit, strange = batch.predict(part, coef, numbers[places], roles)
                done = places[~strange]
                values[0, done], numbers[done], pending[done] = fit[~strange], ABSENT, False
            others &= ~sound
        with warning_once():
            own = (numbers >= 0).nonzero()[0]
            for number, rows in rows_by_group(numbers[own]).items():
                values[:, own[rows]] = measure(number, own[rows])
            for number in self.shares.nonzero()[0].tolist() if averaged.any() else ():
                if len(rows := (averaged if others[number] else pending).nonzero()[0]):
                    values[:, rows] += self.shares[number] * measure(number, rows)
        return values, averaged


@dataclass(frozen=True, eq=False, kw_only=True)
class RoutedPredictor(Predictor):
    """Its schema serves only to read the columns."""

    router: Router
    of_group: Callable[[int], Predictor]
    interval: bool

    def source(self, data: Any) -> Source:
        return super().source(self.router.groups.source(data))

    def columns_in(self, source: Source) -> list[str]:
        source.require(by := self.router.groups.columns)
        return list(dict.fromkeys([*super().columns_in(source), *by]))

    def __call__(self, table: Table) -> Floats:
        if not len(table):
            return np.empty((self.width, 0))
        if self.interval and self.router.numbers(table)[1].any():
            raise DataError(
                "An average over groups has no interval. Leave the interval out, or pass "
                "unseen='nan' to give NaN for the rows whose group has no fit."
            )
        weights, groups = self._weights(table), self.router.groups
        if self.unseen == "nan" and (strange := groups.numbers(table) == UNSEEN).any():
            warn_of_blanks({", ".join(groups.columns): strange})

        def measure(number: int, rows: Ints) -> Floats:
            own = self.of_group(number)
            # A single number may be the group's own, as the mean of its sampling weights is.
            if weights is not None and not isinstance(own.weights, Real):
                own = replace(own, weights=weights[rows])
            return own(table.take(rows))

        return self.router(table, self.width, measure)[0]


@dataclass(frozen=True, eq=False)
class Responses:
    """(t, n) The responses of a table, each row's under what its own group learned."""

    common: Schema
    router: Router
    own: dict[int, Schema]  # Empty if they learned nothing.

    def __call__(self, table: Table) -> Floats:
        if not self.own:
            return self.common.observed(table)
        router, width = replace(self.router, batch=None), len(self.common.responses)
        return router(table, width, lambda at, rows: self.own[at].observed(table.take(rows)))[0]


def for_scoring(schema: Schema) -> Schema:
    """Without the variables that only a fit needs."""
    return schema.with_responses(schema.responses)


@dataclass(frozen=True, eq=False)
class RoutedScores:
    """As a `TestSet`: a table's frame of responses, and the scores of its rows."""

    router: Router
    responses: Responses
    records: Callable[[int], list[Record[Any]]]  # Of a group.
    example: list[Record[Any]]
    roles: Roles
    columns: list[str]
    adapted: Callable[[Schema], Schema] = for_scoring

    def __call__(self, table: Table) -> tuple[Frame, Predictions]:
        common, unseen, y = self.responses.common, self.router.unseen, self.responses(table)
        width = max(len(y), len(self.example))

        def measure(number: int, rows: Ints) -> Floats:
            records = self.records(number)
            schema, solutions = self.adapted(records[0].schema), [r.solution for r in records]
            own = FrameRows(schema, schema.frame(table.take(rows), self.roles), unseen)
            for caution in own.cautions:
                warn(caution)
            scores = score(own, solutions, records[0].level_counts)
            return np.vstack([scores.predictions, scores.losses, scores.unseen, scores.off_span])

        values, averaged = self.router(table, 2 * width + 2, measure, self.roles)
        fit, losses = values[:width], values[width:-2]
        if (left := (averaged | np.isnan(losses[0])) & ~np.isnan(fit[0] + y[0])).any():
            losses[:, left] = self.example[0].solution.loss(y[:, left], fit[:, left])
        scores = Predictions(fit, y - fit, losses, averaged | (values[-2] > 0), values[-1] > 0)
        frame = common.frame(table, self.roles)
        own = {n: replace(frame.values[n], data=y[at]) for at, n in enumerate(common.responses)}
        left_out = {"an input or a fitted group": frame.usable & ~scores.known}
        return Frame(frame.table, common.variables, own, self.roles, left_out), scores
