"""Our figures beside a peer's, with a verdict on each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulareg.report.document import Report, Summarised

TOLERANCE = 1e-6
AGREES, DIFFERS, BY_DESIGN = "agrees", "DIFFERS", "by design"
SHOWN = 80  # Rows that agree are printed only up to this many.


class Comparison:
    def __init__(self, peer: str) -> None:
        self.peer = peer
        self.rows: dict[str, tuple[float, float, float, str, str]] = {}
        self.notes: list[str] = []

    def judge(self, name: str, ours: float, theirs: float, agrees: bool, reason: str = "") -> None:
        """A disagreement with a `reason` is by design."""
        status = AGREES if agrees else BY_DESIGN if reason else DIFFERS
        ours, theirs = float(ours), float(theirs)
        self.rows[name] = ours, theirs, ours - theirs, status, "" if agrees else reason

    def equal(
        self, name: str, ours: float, theirs: float, floor: float = 0.0, reason: str = ""
    ) -> None:
        """`floor` is the size below which the figure is rounding."""
        agrees = np.isclose(ours, theirs, rtol=TOLERANCE, atol=floor, equal_nan=True)
        self.judge(name, ours, theirs, bool(agrees), reason)


class Validation(Summarised):
    """`table` has a row for each figure: ours, the peer's, their difference, status and reason."""

    def __init__(self, model: Any, comparisons: Mapping[str, Comparison], source: str) -> None:
        several, first = len(comparisons) > 1, next(iter(comparisons.values()))
        rows = {
            f"{response}: {name}" if several else name: row
            for response, comparison in comparisons.items()
            for name, row in comparison.rows.items()
        }
        columns = ["formulareg", first.peer, "difference", "status", "reason"]
        self.table = pd.DataFrame(list(rows.values()), index=list(rows), columns=columns)
        self._formula, self._peer, self._notes = model.formula, first.peer, [source, *first.notes]

    @property
    def ok(self) -> bool:
        """Whether every figure agrees, or differs only by design."""
        return not (self.table["status"] == DIFFERS).any()

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> Report:
        table, status = self.table, self.table["status"]
        shown = table if len(table) <= SHOWN else table[status == DIFFERS].iloc[:SHOWN]
        # Numeric columns come after a factor's dummies, so the last of each figure say most.
        others = table.drop(shown.index).groupby(lambda name: name.split(" ")[0]).tail(SHOWN // 8)
        shown = pd.concat([shown, others.tail(SHOWN - len(shown))])
        rows = [
            [str(name), f"{ours:.9g}", f"{theirs:.9g}", f"{difference:.1e}", verdict]
            for name, (ours, theirs, difference, verdict, _) in shown.iterrows()
        ]
        counts = [f"{count:,} {verdict}" for verdict, count in status.value_counts().items()]
        hidden = [f"{len(table) - len(shown):,} more rows are in .table."] * (
            len(shown) < len(table)
        )
        reasons = [f"By design: {reason}." for reason in table["reason"].unique() if reason]
        return Report(
            f"Validation against {self._peer}: {self._formula[:200]}",
            ["OK" if self.ok else "FAILED", *counts],
            ["", *table.columns[:4]],
            [rows],
            notes=[*hidden, *self._notes, *reasons],
        )
