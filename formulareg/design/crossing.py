"""Refuse x.shift(1) and its kin where they run from one unit's rows into another's."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.frame import Roles, cluster_keys
from formulareg.design.variables import Values, Variable, agrees, comparable
from formulareg.sources.table import Table

IN_ROW_ORDER = frozenset(
    "shift diff ediff1d gradient pct_change cumsum cumprod cummax cummin rolling expanding ewm "
    "ffill bfill interpolate roll".split()
)
TRIED_UNITS = 12


def refuse_crossing(
    variables: Mapping[str, Variable],
    values: Mapping[str, Values],
    table: Table,
    names: Mapping[str, Any],
    roles: Roles,
    barred: Sequence[str] = (),
) -> None:
    """A term crosses the units if a unit's rows alone would give it other values.

    Without a panel, the clusters stand for the units, and so do the variables after a bar.
    """
    for name, variable in variables.items():
        if variable.row_wise:
            continue
        methods = {getattr(node, "attr", "") for node in ast.walk(variable.expression.syntax.tree)}
        if not methods & IN_ROW_ORDER:
            continue
        if roles.panel:
            ways = {roles.panel: "panel="}
        elif "groupby" in methods:  # It names its own groups, and may rightly cross other kinds.
            continue
        else:
            ways = dict.fromkeys(roles.clusters, "cluster=")
            ways |= {c: repr(c) for each in barred for c in variables[each].expression.columns}
        for way in ways:
            if _crosses(variable, values[name], table, names, cluster_keys(table, way)[0]):
                raise variable.expression.origin.error(
                    f"{variable.expression.name} follows the order of the rows from one unit of "
                    f"{ways[way]} into the next. Write lag(x), lead(x) or diff(x), with time= and "
                    "panel=, or compute the column first."
                )


def _crosses(
    variable: Variable, values: Values, table: Table, names: Mapping[str, Any], keys: np.ndarray
) -> bool:
    used, units = table.select(variable.expression.columns), pd.unique(keys)
    tried = units[np.linspace(0, len(units) - 1, TRIED_UNITS).astype(int)]
    # Filling from a neighbour crosses only where a run of a unit's rows starts or ends with a gap.
    changes = keys[1:] != keys[:-1]
    edges = np.append(False, changes) | np.append(changes, False)
    gapped = keys[edges][used.take(edges.nonzero()[0]).to_frame().isna().any(axis=1).to_numpy()]
    for unit in np.union1d(tried, pd.unique(gapped)[: 10 * TRIED_UNITS]):
        rows = (keys == unit).nonzero()[0]
        if not agrees(variable, names, used.take(rows), comparable(values, rows)):
            return True
    return False
