"""Sentences on how the data and the formula were read, for warnings and the summary."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any
from unicodedata import normalize

from formulareg.design.bars import label
from formulareg.design.columns import Design, term_name
from formulareg.design.encode import DesignRows, FrameRows
from formulareg.design.schema import Schema
from formulareg.design.stream import COMPARED_LEVELS, StreamRows
from formulareg.design.timing import described
from formulareg.design.variables import factor_column
from formulareg.errors import listing
from formulareg.formula.parse import Formula
from formulareg.numerics.aliasing import Span

NAMED_COLUMNS = 8
ALIASED = "Aliased"  # How that note starts.
_SEPARATE = "{} has separate levels {}. If they are one, spell it one way."


def cautions(rows: DesignRows, span: Span | None) -> list[str]:
    """What also deserves a warning."""
    design, found = rows.schema.design, sorted(rows.cautions)
    if span is not None and span.probes is not None:
        found += [
            f"{name} has another level in every row, so it leaves nothing to the other terms. If "
            f"it only names the rows, leave it out, as in 'y ~ . - {name}'."
            for name, levels in design.levels.items()
            if len(levels) == rows.nobs and (name,) in design.terms
        ]
        found.append(_aliasing(rows.schema, span))
    lone = {p.variable: None for subterm in design.subterms for p in subterm.codings if not p.width}
    found += [
        f"{name} adds nothing: its only level in the rows used is {design.levels[name][0]!r}."
        for name in lone
    ]
    return found


def _aliasing(schema: Schema, span: Span) -> str:
    design, causes = schema.design, []
    spans = {term: columns for term, columns in design.spans.items() if term and len(columns)}
    lost = [term for term, columns in spans.items() if span.aliased[columns].all()]
    for term in lost[:NAMED_COLUMNS] if span.dependences else ():
        involved = span.dependences.involved(spans[term])  # type: ignore[union-attr]
        others = [each for each in spans if each != term and involved[spans[each]].any()]
        names = [name for each in others for name in each]
        widest = max(others, key=len, default=())
        if design.absorbed and not others:
            causes.append(f"{term_name(term)} {_absorbed_by(design)}.")
        elif others and set(names) == set(design.factors_in(widest)):
            within = (factor_column(schema.variables[name].expression) or name for name in widest)
            causes.append(f"{term_name(term)} does not vary within {':'.join(within)}.")
    if len(causes) < len(lost) or sum(len(spans[term]) for term in lost) < span.aliased.sum():
        others_ = "Other columns and the absorbed factors" if design.absorbed else "Other columns"
        causes.append(f"{others_} determine each, or it is all zero.")
    listed = listing(design.names[span.aliased], NAMED_COLUMNS)
    return f"{ALIASED}, so without a coefficient: {listed}. {' '.join(causes)}"


def _absorbed_by(design: Design) -> str:
    labels = [label(term) for term in design.absorbed]
    if len(labels) == 1:
        return f"does not vary within {labels[0]}"
    return f"does not vary within {' or within '.join(labels)}, or is a sum of their effects"


def notes(formula: Formula, rows: DesignRows) -> Iterator[str]:
    tally, schema = rows.tally, rows.schema
    if tally.dropped:
        yield f"Rows were dropped for missing values in: {tally.missing_text}."
    if gapped := [name for name in schema.variables if name not in formula.expressions]:
        yield f"Gaps were filled with the training median, and are marked by {listing(gapped)}."
    if schema.timeline is not None:
        yield described(schema.timeline)
    if tally.weightless:
        yield f"Rows left out for a weight of zero: {tally.weightless:,}."
    if in_days := [name for name, variable in schema.variables.items() if variable.in_days]:
        yield (
            f"Time in {', '.join(in_days)} is counted in days (dates from 1970-01-01), so a slope "
            "is per day."
        )
    groups = {each.name: each.levels for each in schema.design.random}
    for name, levels in (schema.design.levels | groups).items():
        if twins := _spelled_alike(levels):
            yield _SEPARATE.format(name, listing(twins))
    yield from cluster_notes(rows)
    for outer, text in formula.nestings:
        if not any(name in schema.design.levels for name in outer):
            yield f"{text} nests its terms and does not divide. For a ratio, write I({text})."


def cluster_notes(rows: DesignRows) -> Iterator[str]:
    assert isinstance(rows, FrameRows | StreamRows)
    found = rows.frame if isinstance(rows, FrameRows) else rows.summary
    for names in found.cluster_names.values():
        if twins := _spelled_alike(names):
            yield _SEPARATE.format("cluster=", listing(twins))


def _spelled_alike(levels: Sequence[Any]) -> list[str]:
    """Two words that differ only in case, width, or spaces and stops at their ends."""
    first: dict[str, str] = {}
    for level in levels[:COMPARED_LEVELS]:
        word = normalize("NFKC", level).strip(" .").casefold() if isinstance(level, str) else ""
        if len(word) > 2 and first.setdefault(word, level) != level:
            return [first[word], level]
    return []
