"""Format 1 took text, dates and decimals as each source gave them. Its models keep that."""

from __future__ import annotations

import ast
import datetime
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any
from uuid import UUID

import pandas as pd

from formulareg.design.columns import Coding, Design, spelled
from formulareg.design.forms import Form
from formulareg.design.schema import Schema
from formulareg.sources.text import trimmed


def upgraded(schema: Schema) -> Schema:
    forms = {name: _form(schema, name) for name in schema.forms}
    variables = {
        name: replace(each, expression=replace(each.expression, exact_text=True))
        for name, each in schema.variables.items()
    }
    return replace(schema, forms=forms, variables=variables, design=_design(schema.design))


def _form(schema: Schema, column: str) -> Form:
    """Spaces count in the text that the model names, and in all that a term computes with."""
    form = schema.forms[column]
    form = replace(form, order=form.order and tuple(map(_level, form.order)))
    if form.content != "text":
        return form
    named = dict.fromkeys(text for text in _named(schema, column) if isinstance(text, str))
    odd = [text for text in named if not text or text != trimmed(text)]
    kept = (*odd, *(word for word in map(trimmed, odd) if word in named))
    return replace(form, kept=tuple(dict.fromkeys(kept)), exact=column in schema.computed)


def _named(schema: Schema, column: str) -> Iterator[Any]:
    """The levels and constants of the terms that read a column."""
    yield from schema.forms[column].order or ()
    for name, variable in schema.variables.items():
        if column in variable.expression.columns:
            yield from schema.design.levels.get(name, ())
            for node in ast.walk(variable.expression.syntax.tree):
                value = getattr(node, "value", schema.names.get(getattr(node, "id", "")))
                yield from value if isinstance(value, list | tuple | set | dict) else [value]


def _design(design: Design) -> Design:
    """The levels take the types that columns have, and the coefficients keep their names."""
    levels = {name: tuple(map(_level, each)) for name, each in design.levels.items()}

    def named(coding: Coding) -> Coding:
        old = design.levels.get(coding.variable, ())
        if coding.suffixes or list(map(type, old)) == list(
            map(type, levels.get(coding.variable, ()))
        ):
            return coding
        prefix = "" if coding.reference is None else "T."
        shown = (level for at, level in enumerate(old) if at != coding.reference)
        return replace(coding, suffixes=tuple(f"[{prefix}{spelled(level)}]" for level in shown))

    subterms = tuple(
        replace(subterm, codings=tuple(map(named, subterm.codings))) for subterm in design.subterms
    )
    return replace(design, levels=levels, subterms=subterms)


def _level(level: Any) -> Any:
    if type(level) is datetime.date:
        return pd.Timestamp(level)
    if isinstance(level, Decimal) and "." in f"{level:f}":
        return float(level)
    return str(level) if isinstance(level, UUID) else level
