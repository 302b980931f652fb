"""Fitted models side by side, as in a paper."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

from formulareg.design.bars import label
from formulareg.design.columns import term_name
from formulareg.errors import DataError, did_you_mean, listed, listing
from formulareg.formula.parse import Term
from formulareg.inference.hypotheses import columns_of_terms
from formulareg.report.document import Report
from formulareg.report.numbers import number
from formulareg.results.base import Result
from formulareg.results.linear import listed_columns
from formulareg.results.mixed import MixedResult
from formulareg.results.several import Several, named_singles

Named = list[tuple[str, Result[Any]]]
Names = str | Sequence[str]
Written = Callable[..., str]  # Writes a number, as `number` does.
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))
MOST_DIGITS = 17


def table(
    results: Sequence[Any] | Mapping[Any, Any],
    stars: bool = True,
    *,
    keep: Names | None = None,
    drop: Names = (),
    labels: Mapping[str, str] | None = None,
    stats: Names | None = None,
    digits: int | None = None,
) -> Report:
    """Results side by side. Print it, or call .to_markdown(), .to_latex(), .to_html(), .to_frame().

    A dict names the columns. `keep` and `drop` take coefficients, terms or regular expressions,
    `labels` renames, `stats` takes names from `glance()`, and `digits` fixes the decimals.
    """
    named, written, labels = _named(results), _writer(digits), labels or {}
    if not isinstance(labels, Mapping):
        raise DataError("labels= takes a dict, as in {'educ': 'Years of schooling'}.")
    everything = [result for _, result in named]
    cells = [_coefficient_cells(result, stars, written) for result in everything]
    names = list(dict.fromkeys(name for each in cells for name in each))
    dropped = _matches("drop", drop, names, everything)
    kept = names if keep is None else _matches("keep", keep, names, everything)
    shown = dict.fromkeys(name for name in kept if name not in dropped)
    estimates = []
    for name in shown:
        values, errors = zip(*(each.get(name, ("", "")) for each in cells), strict=True)
        estimates += [[_labelled(name, labels), *values]] + [["", *errors]] * any(errors)
    effects = _fixed_effects(everything, shown, labels)
    variances = _random_effects(everything, written, labels)
    facts = _facts(everything, stats, written, labels)
    return Report(
        header=["", *(name for name, _ in named)],
        sections=[rows for rows in (estimates, variances, effects, facts) if rows],
        notes=_notes(named, stars),
    )


def _named(results: Any) -> Named:
    if isinstance(results, Several) and results.model.by is not None:
        results = named_singles(results)
    if isinstance(results, Result | Several):
        results = [results]
    if not isinstance(results, Mapping):
        results = {f"({place})": result for place, result in enumerate(results, 1)}
    named = []
    for name, result in results.items():
        if isinstance(result, Several):
            named += [(f"{name} {key}", each) for key, each in named_singles(result).items()]
        elif isinstance(result, Result):
            named.append((str(name), result))
        else:
            raise DataError(f"table() takes results, not a {type(result).__name__}. Fit it first.")
    if not named:
        raise DataError("table() needs at least one result.")
    return named


def _writer(digits: int | None) -> Written:
    if digits is None:
        return number
    if not isinstance(digits, Integral) or not 0 <= digits <= MOST_DIGITS:
        raise DataError(f"digits= takes a whole number from 0 to {MOST_DIGITS}, not {digits!r}.")
    return lambda value, _=0: f"{value:z.{digits}f}" if math.isfinite(value) else number(value)


def _coefficient_cells(
    result: Result[Any], stars: bool, written: Written
) -> dict[str, tuple[str, str]]:
    """For each row of the table, the estimate and the error under it."""
    if not hasattr(type(result), "params"):
        return {}
    record, cells = result.record, {}
    columns = listed_columns(record, result.uncertainty)
    for place, name in enumerate(record.names[record.listed]):
        estimate, error = written(columns["estimate"][place]), ""
        if estimate == "NaN":
            aliased = record.solution.span.aliased[record.listed[place]]
            estimate = "aliased" if aliased else "undetermined"
        elif "std_error" in columns:
            marks = (mark for level, mark in _STARS if stars and columns["pvalue"][place] < level)
            estimate += next(marks, "")
            error = f"({written(columns['std_error'][place])})"
        cells[name] = estimate, error
    return cells | {name: (f"{len(span):,} columns", "") for name, span in record.folded.items()}


def _rows_of(result: Result[Any], term: str) -> set[str]:
    """The names under which a term shows."""
    record = result.record
    columns = columns_of_terms(term, record.schema)
    folded = {name for name, span in record.folded.items() if span[0] in columns}
    return folded or set(record.names[columns])


def _matches(option: str, wanted: Names, names: list[str], results: list[Result[Any]]) -> list[str]:
    """The rows that each entry stands for: as a coefficient, else a term, else a pattern."""
    matches = []
    for entry in map(str, listed(wanted)):
        rows = {entry} if entry in names else set().union(*(_rows_of(r, entry) for r in results))
        found = [name for name in names if name in rows]
        with suppress(re.error):
            found = found or list(filter(re.compile(entry).search, names))
        absorbed = (label(term) for r in results for term in r.record.schema.design.absorbed)
        if not found and entry not in absorbed:
            raise DataError(
                f"{option}= has {entry!r}, which is no coefficient or term of these results."
                + (did_you_mean(entry, names) or f" They have {listing(names, 8)}.")
            )
        matches += found
    return matches


def _labelled(name: str, labels: Mapping[str, str]) -> str:
    """A name's label, or else those of the inputs in an interaction or a dummy."""
    parts = re.split(r":(?![^()]*\))(?![^\[\]]*\])", name)
    if name not in labels and parts[1:]:
        renamed = [_labelled(part, labels) for part in parts]
        return name if renamed == parts else " × ".join(renamed)
    if name not in labels and (dummy := re.fullmatch(r"(.+?)\[(?:T\.)?(.*)\]", name)):
        known = [each for each in (dummy[1], label((dummy[1],))) if each in labels]
        return f"{labels[known[0]]}: {dummy[2]}" if known else name
    return str(labels.get(name, name))


def _fixed_effects(
    results: list[Result[Any]], shown: Mapping[str, None], labels: Mapping[str, str]
) -> list[list[str]]:
    """For each factor that is absorbed or hidden somewhere, whether each result has its effects."""

    def key(term: Term) -> frozenset[str]:
        return frozenset(label((name,)) for name in term)

    names: dict[frozenset[str], str] = {}
    held = []
    for result in results:
        design = result.record.schema.design
        factors = [term for term in design.terms if term and design.levels.keys() >= set(term)]
        hidden = [t for t in factors if shown.keys().isdisjoint(_rows_of(result, term_name(t)))]
        if not hasattr(type(result), "params"):  # It shows no coefficients, so it hides none.
            hidden = []
        names |= {key(term): label(term) for term in (*design.absorbed, *hidden)}
        held.append({key(term) for term in (*design.absorbed, *factors)})
    return [
        [
            f"{_labelled(name, labels)} fixed effects",
            *("Yes" if factor in h else "No" for h in held),
        ]
        for factor, name in names.items()
    ]


def _random_effects(
    results: list[Result[Any]], written: Written, labels: Mapping[str, str]
) -> list[list[str]]:
    """The SDs, correlations and numbers of groups of any mixed models."""
    cells = [
        dict(r.random_rows(written))
        | {f"Levels of {name}": f"{count:,}" for name, count in r.ngroups.items()}
        if isinstance(r, MixedResult)
        else {}
        for r in results
    ]
    names = dict.fromkeys(name for each in cells for name in each)
    in_order = sorted(names, key=lambda name: (name.startswith("Levels"), name == "SD residual"))
    return [[str(labels.get(n, n)), *(each.get(n, "") for each in cells)] for n in in_order]


def _facts(
    results: list[Result[Any]], stats: Names | None, written: Written, labels: Mapping[str, str]
) -> list[list[str]]:
    """The rows under the coefficients. Responses that differ are always told apart."""
    named = [{n: f for n, f in result.figures().items() if f.label} for result in results]
    usual = [{f.label: f for f in each.values() if f.row} for each in named]
    offered = usual if stats is None else named
    figures = {name: figure for each in offered for name, figure in each.items()}
    rows = {
        "response": ["Response", *(str(labels.get(r.response, r.response)) for r in results)],
        "method": ["Method", *(result.title for result in results)],
        "nobs": ["Rows", *(f"{result.nobs:,}" for result in results)],
    }
    in_order = sorted(figures, key=lambda name: (figures[name].row, name))
    wanted = [*rows, *in_order] if stats is None else listed(stats)
    if len(set(rows["response"][1:])) > 1:
        wanted = ["response", *wanted]
    for name in (name for name in wanted if name not in rows):
        if name not in figures:
            raise DataError(
                f"stats= has {name!r}. These results have {listing([*{**rows, **figures}], 30)}."
            )
        rows[name] = [figures[name].label] + [
            each[name].shown(result, written) if name in each else ""
            for result, each in zip(results, offered, strict=True)
        ]
    return [
        [str(labels.get(name, rows[name][0])), *rows[name][1:]] for name in dict.fromkeys(wanted)
    ]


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
