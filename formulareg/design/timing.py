"""Settle a fit's time: which column it is, its step, and the lags that follow from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from formulareg.design import lags
from formulareg.design.frame import Roles
from formulareg.design.lags import INDEX, Timeline
from formulareg.design.steps import Step
from formulareg.errors import DataError
from formulareg.formula.parse import Formula
from formulareg.sources.table import Source, Table

_TIME_IS = "Time is "


def stepped(roles: Roles, source: Source | None, table: Table | None) -> tuple[Roles, Table | None]:
    """With the step of the time. Only errors that are `serial` insist on one, or use the index."""
    if roles.time is None and roles.serial and table is not None and lags.has_dated_index(table):
        roles, table = replace(roles, time=INDEX), lags.with_index(table)
    if roles.time is None:
        return roles, table
    if table is None:
        assert source is not None
        times = source.reduce([roles.time], partial(_distinct, roles.time), _joined)
    else:
        times = table.columns[roles.time]
    try:
        return replace(roles, step=Step.of(times, roles.time)), table
    except DataError:
        if roles.serial:
            raise
        return replace(roles, step=None), table


def _distinct(name: str, tables: Iterator[Table]) -> pd.Series:
    return _joined(*(pd.Series(each.columns[name]).drop_duplicates() for each in tables))


def _joined(*times: pd.Series) -> pd.Series:
    present = [known for each in times if len(known := each.dropna())]
    return pd.concat(present).drop_duplicates() if present else pd.Series(dtype=float)


def with_lags(
    formula: Formula, table: Table | None, names: Mapping[str, Any], roles: Roles
) -> tuple[Formula, Table | None, Timeline | None]:
    """The formula and table with a column for each lag, and the timeline if there is a step."""
    timeline = _timeline(roles)
    lagged = [each for each in formula.expressions.values() if lags.lag_calls(each, names)]
    if not lagged:
        return formula, table, timeline
    if table is None:
        raise lags.needs_memory()
    if roles.time is None and not lags.has_dated_index(table):
        raise lagged[0].origin.error(
            f"{lagged[0].name} needs to know the time. Pass time= the column that holds it, and "
            "panel= the column of units if there are several series."
        )
    time, table = roles.time or INDEX, table if roles.time else lags.with_index(table)
    timeline = timeline or Timeline(time, roles.panel, Step.of(table.columns[time], time))
    return lags.learn_lags(formula, table, names, roles, timeline)


def _timeline(roles: Roles) -> Timeline | None:
    return Timeline(roles.time, roles.panel, roles.step) if roles.time and roles.step else None


def retimed(notes: tuple[str, ...], roles: Roles) -> tuple[str, ...]:
    """The notes of a fit whose errors follow the time of these roles."""
    others, timeline = (note for note in notes if not note.startswith(_TIME_IS)), _timeline(roles)
    return (*others, described(timeline)) if timeline else notes


def described(timeline: Timeline) -> str:
    time = "the index" if timeline.time == INDEX else timeline.time
    within = f", within each {timeline.panel}" if timeline.panel else ""
    return f"{_TIME_IS}{time}, in steps of {timeline.step}{within}."
