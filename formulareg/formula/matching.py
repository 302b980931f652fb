"""Where a term's constants meet a column's values, and must be read as those are."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np

from formulareg.formula.expression import MAKES_LEVELS, function_name
from formulareg.formula.vocabulary import CONTRASTS
from formulareg.numerics.arrays import Floats

MATCHING_METHODS = frozenset("isin eq ne lt le gt ge between map replace".split())
MOST_CONSTANTS = 100  # Of one list, that a float32 column is searched for.
_NAMES_LEVELS = MATCHING_METHODS | MAKES_LEVELS | {"Categorical", *CONTRASTS}


def takes_labels(call: ast.Call) -> bool:
    """Whether its arguments are whole values, unlike those of x.str.replace(" ", "")."""
    of_text = getattr(getattr(call.func, "value", None), "attr", None) == "str"
    return function_name(call) in _NAMES_LEVELS and not of_text


def as_written(
    widened: Floats, tree: ast.expr, names: Mapping[str, Any], breaks: list[Floats]
) -> Floats:
    """In a term that tests them, a float32 that is the nearest to its 0.1 becomes that 0.1."""
    nodes = list(ast.walk(tree))
    calls = {function_name(node) for node in nodes if isinstance(node, ast.Call)}
    if breaks or calls & MATCHING_METHODS or any(isinstance(node, ast.Compare) for node in nodes):
        given = [getattr(node, "value", names.get(getattr(node, "id", ""))) for node in nodes]
        for each in (*given, *breaks):
            listed = each if isinstance(each, list | tuple | np.ndarray) else [each]
            for constant in listed[:MOST_CONSTANTS]:
                if (
                    isinstance(constant, float)
                    and (near := float(np.float32(constant))) != constant
                ):
                    widened[widened == near], widened[widened == -near] = constant, -constant
    return widened
