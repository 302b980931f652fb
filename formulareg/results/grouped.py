"""The results of `by=`: several, of which each row has just one."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
import pandas as pd

from formulareg import plotting, saved
from formulareg.design.frame import Frame, Roles
from formulareg.design.prediction import Predictor, require_row_wise
from formulareg.design.schema import Schema
from formulareg.errors import DataError, check_choice, listing, warn
from formulareg.numerics.arrays import Floats
from formulareg.recipe import Recipe
from formulareg.report.document import Report
from formulareg.results import predicting
from formulareg.results.base import Result, ScoredScale
from formulareg.results.batch_tables import BatchTables
from formulareg.results.group_fits import GroupFits, columns_of
from formulareg.results.group_summary import summary
from formulareg.results.routing import Responses, RoutedPredictor, RoutedScores, Router, for_scoring
from formulareg.results.scoring import Predictions
from formulareg.results.several import Several, key_parts, labelled, singles, spelled
from formulareg.sources import Source, Table

MOST_CURVES = 10  # The colours in matplotlib's cycle.


class Grouped(Several):
    """Figures are joined over the groups. What has a value for each row takes its own group's."""

    _results: GroupFits
    _shared = ("cov_type",)

    def __init__(self, fits: GroupFits, notes: tuple[str, ...] | None = None) -> None:
        super().__init__(fits, "group")
        vars(self).update({} if notes is None else {"notes": notes})

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and self._tables and self._tables.has(name):
            return self._tables.figure(name)
        return super().__getattr__(name)

    def __getitem__(self, key: Any) -> Any:
        if key not in self and key in self.failed:
            raise DataError(f"The group {key!r} could not be fitted. {self.failed[key]}")
        return super().__getitem__(key)

    @property
    def model(self) -> Recipe[Any]:
        return self._results.model

    @property
    def failed(self) -> dict[Any, str]:
        """The groups that could not be fitted, each with the reason."""
        return {self._results.groups.keys[at]: why for at, why in self._results.failed.items()}

    @property
    def response(self) -> str:
        return " + ".join(self._schema.responses)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know, with the groups that it concerns."""
        fits, groups = self._results, self._results.groups
        absent = f"Rows in no group, for a missing {' or '.join(groups.columns)}: "
        own = fits.remarks({at: member.notes for at, member in fits.apart.items()})
        return (
            *fits.failures(),
            *[f"{absent}{groups.n_absent:,}."] * bool(groups.n_absent and not fits.batch),
            *(fits.batch.notes if fits.batch else ()),
            *self._references(),
            *own,
        )

    @property
    def fittedvalues(self) -> Any:
        return self._by_row(lambda scores: scores.predictions)

    @property
    def resid(self) -> Any:
        """The response less the fitted values, unweighted."""
        return self._by_row(lambda scores: scores.residuals)

    def summary(self) -> Report:
        """A few groups side by side, or else how the coefficients spread over the groups."""
        return summary(self, self._results.groups)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each group's lower and upper bounds, in the columns 0 and 1 under its name."""
        return (self._tables.conf_int if self._tables else super().__getattr__("conf_int"))(alpha)

    def tidy(self, alpha: float = 0.05, **others: Any) -> pd.DataFrame:
        """Each group's table, one under the other."""
        if self._tables and not others:
            return self._tables.tidy(alpha)
        return super().__getattr__("tidy")(alpha, **others)

    def evaluate(self, test: Any, unseen: str = "raise", scale: str = "response") -> Any:
        """The errors of `predict` over all these rows. A group's own result gives its own."""
        check_choice("scale", scale, get_args(ScoredScale))
        if scale != "response":
            return self.mapped(lambda each: each.on_scale(scale)).evaluate(test, unseen)
        source, tables = self.source(test), {}
        for place, record in enumerate(self._records(self._first_number)):
            scorer = self.test_set(source, unseen, place)
            tables[place] = predicting.evaluated(scorer, record, source)
        return (
            pd.concat(tables, axis=1).set_axis(keys, axis=1)
            if (keys := self.predicted)
            else tables[0]
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON for formulareg.load. A failure leaves an old file whole."""
        fits = self._results
        numbers = list(fits.numbers.values())
        members = zip(numbers, fits.members(numbers), strict=True)
        own = {at: saved.Fit(m.model, [r.completed() for r in singles(m)]) for at, m in members}
        saved.save(
            saved.ByGroup(
                fits.model.formula, fits.model.by, fits.groups, own, fits.failed, self.notes
            ),
            path,
        )

    # For the rest of the package.

    @cached_property
    def labels(self) -> pd.Index:
        groups = self._results.groups
        if not self.predicted:
            return labelled(groups.keys, groups.columns)
        inner = self[next(iter(self))].labels
        keys = ((*key_parts(key), each) for key in groups.keys for each in inner)
        return labelled(keys, [*groups.columns, inner.name])

    @property
    def predicted(self) -> Any:
        responses = self._schema.responses
        return list(self.model.quantiles or (responses if responses[1:] else ()))

    def leaves(self) -> dict[Any, Result[Any]]:
        fits = self._results
        members: dict[Any, Any] = dict(zip(fits, fits.members(fits.numbers.values()), strict=True))
        if not self.predicted:
            return members
        return {(*key_parts(key), each): m[each] for key, m in members.items() for each in m}

    def mapped(self, change: Callable[[Any], Any]) -> Grouped:
        return Grouped(self._results.mapped(change))

    def source(self, data: object) -> Source:
        return self._schema.source(self._results.groups.source(data))

    def predictor(self, *settings: Any) -> Predictor:
        interval, *_, unseen = settings
        fits, router = self._results, self._router(unseen)
        router = replace(router, batch=None) if interval else router
        if interval and fits.inputs is not None and fits.inputs.table is None:
            fits.members(fits.numbers.values())  # In one pass, rather than one for each.
        made: dict[int, Predictor] = {}

        def of_group(number: int) -> Predictor:
            if number not in made:
                made[number] = fits.members([number])[0].predictor(*settings)
            return made[number]

        first = of_group(self._first_number)
        own: dict[str, Any] = vars(first) | {"schema": self._schema.for_prediction}
        return RoutedPredictor(**own, router=router, of_group=of_group, interval=bool(interval))

    def test_set(self, source: Source, unseen: str, place: int | None = None) -> RoutedScores:
        """What scores further rows, by every output or quantile or by the one at this place."""
        check_choice("unseen", unseen, ("raise", "average"))
        require_row_wise(schema := for_scoring(self._schema))
        roles = predicting.weights_in(source, self.model)
        columns = [*schema.columns, *roles.columns, *self._results.groups.columns]
        source.require(columns := list(dict.fromkeys(columns)))
        if self.failed and unseen == "raise":
            warn(f"Any rows of {listing(self.failed)} are left out, as those groups have no fit.")
        return self.scorer(roles, unseen, columns, place)

    def scorer(
        self, roles: Roles, unseen: str, columns: list[str], place: int | None = None
    ) -> RoutedScores:
        def records(number: int) -> list[Any]:
            return self._records(number)[slice(None) if place is None else slice(place, place + 1)]

        router, example = self._router(unseen), records(self._first_number)
        responses = self.observed
        return RoutedScores(router, responses, records, example, roles, columns)

    def training_scores(self) -> Iterator[tuple[Frame, Predictions]]:
        inputs = self._results.training
        roles, columns = replace(inputs.roles, by=(), missing="drop"), columns_of(inputs)
        tables = inputs.source.tables(columns) if inputs.table is None else [inputs.table]
        if inputs.table is not None and inputs.left_out:
            lost = np.any(list(inputs.left_out.values()), axis=0)
            tables = [inputs.table.take((~lost).nonzero()[0])]
        return map(
            replace(self.scorer(roles, "nan", columns), adapted=_as_it_is), filter(len, tables)
        )

    def training_tables(self) -> Iterator[Table]:
        return (f.table.take(f.usable.nonzero()[0]) for f, _ in self.training_scores())

    @property
    def observed(self) -> Responses:
        common = self._schema.only_responses
        own = self._schemas if any(each.learned for each in common.variables.values()) else {}
        return Responses(
            common, self._router("average"), {n: s.only_responses for n, s in own.items()}
        )

    @property
    def _first_number(self) -> int:
        return next(iter(self._results.numbers.values()))

    def _records(self, number: int) -> list[Any]:
        return [each.record for each in singles(self._results.members([number])[0])]

    def _router(self, unseen: str) -> Router:
        return Router(self._results.groups, self._results.shares, self._results.batch, unseen)

    @cached_property
    def _schemas(self) -> dict[int, Schema]:
        return {at: singles(each)[0].record.schema for at, each in self._results.apart.items()}

    @cached_property
    def _schema(self) -> Schema:
        """What reads further rows: any group's, with the levels of all."""
        if self._results.batch is not None:
            return self._results.batch.schema
        first, *_ = schemas = self._schemas.values()
        levels = {
            name: tuple({level: None for s in schemas for level in s.design.levels.get(name, ())})
            for name in first.design.levels
        }
        return replace(first, design=replace(first.design, levels=levels))

    def _references(self) -> Iterator[str]:
        """A group that lacks the first level has coefficients of the same names as the others'."""
        schemas, batch = self._schemas, self._results.batch
        codings = (c for subterm in self._schema.design.subterms for c in subterm.codings)
        for name in dict.fromkeys(c.variable for c in codings if c.reference is not None):
            firsts = {at: each.design.levels[name][0] for at, each in schemas.items()}
            usual = batch.schema.design.levels[name][0] if batch else None
            usual = usual if batch else Counter(firsts.values()).most_common(1)[0][0]
            if odd := [self._results.groups.keys[at] for at in firsts if firsts[at] != usual]:
                yield (
                    f"In {listing(odd)}: the first level of {name} is not {usual!r}, so the "
                    "coefficients have another reference."
                )

    @property
    def _tables(self) -> BatchTables | None:
        fits = self._results
        return None if fits.batch is None else BatchTables(fits, fits.batch, self.labels)

    def _by_row(self, chosen: Callable[[Predictions], Floats]) -> Any:
        parts = [
            pd.DataFrame(chosen(scores)[:, frame.usable].T, frame.table.index[frame.usable])
            for frame, scores in self.training_scores()
        ]
        table = pd.concat(parts)
        return table.set_axis(keys, axis=1) if (keys := self.predicted) else table[0].rename(None)

    def _plot_curves(self, *settings: Any) -> Any:
        fits = self._results
        if self.predicted:
            raise DataError(f"Choose one group to plot, as in result[{next(iter(self))!r}].")
        largest = np.sort(np.argsort(-fits.shares, kind="stable")[: min(MOST_CURVES, len(self))])
        members = zip(largest, fits.members(largest.tolist()), strict=True)
        curves: dict[str, Any] = {spelled(fits.groups.keys[at]): each for at, each in members}
        notes = [f"the {len(curves)} largest of {len(self):,} groups"] * (len(curves) < len(self))
        return plotting.group_fits(curves, ", ".join(fits.groups.columns), notes, *settings)


def _as_it_is(schema: Schema) -> Schema:
    return schema
