"""Several fitted models at once: nested tests, and a table of them side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from formulareg.design.bars import label
from formulareg.errors import DataError
from formulareg.formula.parse import Term
from formulareg.report.document import Report
from formulareg.report.numbers import number
from formulareg.results.base import Result
from formulareg.results.linear import listed_columns
from formulareg.results.several import Several

Named = list[tuple[str, Result[Any]]]
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))


def anova(*results: Result[Any]) -> pd.DataFrame:
    """Tests of fits of one kind, each against the one before, which it must contain.

    Where the larger of a pair has robust errors, the test is a Wald test with those.
    """
    are_results = len(results) > 1 and all(isinstance(each, Result) for each in results)
    if not (are_results and all(map(results[-1].tests_against, results))):
        raise DataError(
            "anova() compares two or more results of one method, with one output each, smallest "
            "first. For the terms of one result, call result.anova()."
        )
    return results[-1].nested_tests(results)


def table(results: Sequence[Any] | Mapping[Any, Any], stars: bool = True) -> Report:
    """Results side by side. Print it, or call .to_markdown(), .to_latex() or .to_html().

    A dict names the columns.
    """
    named = _named(results)
    everything = [result for _, result in named]
    cells = [_coefficient_cells(result, stars) for result in everything]
    estimates = []
    for name in dict.fromkeys(name for each in cells for name in each):
        estimates.append([name, *(each.get(name, ("", ""))[0] for each in cells)])
        if any(errors := [each.get(name, ("", ""))[1] for each in cells]):
            estimates.append(["", *errors])
    facts = [
        ["Response", *(result.response for result in everything)],
        ["Method", *(result.title for result in everything)],
        ["Rows", *(f"{result.nobs:,}" for result in everything)],
    ]
    figures = [
        {(each.row, each.label): each.shown(r) for each in r.figures().values() if each.row}
        for r in everything
    ]
    for key in sorted(set().union(*figures)):
        facts.append([key[1], *(each.get(key, "") for each in figures)])
    return Report(
        header=["", *(name for name, _ in named)],
        sections=[rows for rows in (estimates, _absorbed(everything), facts) if rows],
        notes=_notes(named, stars),
    )


def _absorbed(results: list[Result[Any]]) -> list[list[str]]:
    """For each factor that is absorbed somewhere, whether each result has its effects."""
    designs = [result.record.schema.design for result in results]

    def key(term: Term) -> frozenset[str]:
        return frozenset(label((name,)) for name in term)

    labels = {key(term): label(term) for design in designs for term in design.absorbed}
    held = [{key(t) for t in d.absorbed + d.terms if d.levels.keys() >= set(t)} for d in designs]
    return [
        [f"{name} fixed effects", *("Yes" if factor in each else "No" for each in held)]
        for factor, name in labels.items()
    ]


def _named(results: Any) -> Named:
    if isinstance(results, Result | Several):
        results = [results]
    if not isinstance(results, Mapping):
        results = {f"({place})": result for place, result in enumerate(results, 1)}
    named = []
    for name, result in results.items():
        if isinstance(result, Several):
            named += [(f"{name} {key}", result[key]) for key in result]
        elif isinstance(result, Result):
            named.append((str(name), result))
        else:
            raise DataError(f"table() takes results, not a {type(result).__name__}. Fit it first.")
    if not named:
        raise DataError("table() needs at least one result.")
    return named


def _coefficient_cells(result: Result[Any], stars: bool) -> dict[str, tuple[str, str]]:
    """For each row of the table, the estimate and the error under it."""
    if not hasattr(type(result), "params"):
        return {}
    record, cells = result.record, {}
    columns = listed_columns(record, result.uncertainty)
    for place, name in enumerate(record.names[record.listed]):
        estimate, error = number(columns["estimate"][place]), ""
        if estimate == "NaN":
            aliased = record.solution.span.aliased[record.listed[place]]
            estimate = "aliased" if aliased else "undetermined"
        elif "std_error" in columns:
            marks = (mark for level, mark in _STARS if stars and columns["pvalue"][place] < level)
            estimate, error = estimate + next(marks, ""), f"({number(columns['std_error'][place])})"
        cells[name] = estimate, error
    return cells | {name: (f"{len(span):,} columns", "") for name, span in record.folded.items()}


def _notes(named: Named, stars: bool) -> list[str]:
    by_errors: dict[str, list[str]] = {}
    by_caveat: dict[str, list[str]] = {}
    for name, result in named:
        if result.uncertainty is not None:
            by_errors.setdefault(result.uncertainty.label, []).append(name)
        for caveat in result.caveats:
            by_caveat.setdefault(caveat, []).append(name)
    kinds = [f"{label} for {', '.join(names)}" for label, names in by_errors.items()]
    notes = [f"In parentheses: {'; '.join(kinds if kinds[1:] else by_errors)}."] if kinds else []
    if kinds and stars:
        notes.append(", ".join(f"{mark} p < {level:g}" for level, mark in reversed(_STARS)))
    return notes + [f"In {', '.join(names)}: {caveat}" for caveat, names in by_caveat.items()]
