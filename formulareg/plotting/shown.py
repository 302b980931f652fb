"""The training rows that a plot shows: all of them, or a sample of a long stream."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.encode import FrameRows
from formulareg.design.stream import StreamRows
from formulareg.numerics.arrays import Floats
from formulareg.plots.points import extremes
from formulareg.plotting.subject import Subject
from formulareg.sources.columns import as_numbers
from formulareg.sources.table import Table

MOST_STREAMED_CELLS = 10_000_000  # So that plotting a stream takes bounded memory.
EXTREMES = 5  # Kept at each end of each chunk's residuals and numeric columns.


@dataclass(frozen=True, eq=False)
class Shown:
    rows: FrameRows
    stands_for: Floats  # How many rows of the data each represents: 1, unless they are sampled.
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, result: Subject) -> Shown:
        rows = result.record.training.rows
        if isinstance(rows, StreamRows):
            return _sampled(result, rows)
        assert isinstance(rows, FrameRows)
        return cls(rows, np.ones(rows.size))

    def column(self, name: str) -> pd.Series:
        values = self.rows.frame.table.columns[name]
        return pd.Series(self._used(getattr(values, "array", values)), copy=False)

    def response(self, name: str) -> Floats:
        return self._used(self.rows.frame.values[name].data)

    @property
    def counts(self) -> Floats:
        """How many times each row counts."""
        freq = self.rows.frame.freq
        return self.stands_for if freq is None else self.stands_for * self._used(freq)

    @property
    def weights(self) -> Floats:
        """Each row's count times its precision."""
        weights = self.rows.frame.weights
        return self.stands_for if weights is None else self.stands_for * self._used(weights)

    def _used(self, values: Any) -> Any:
        return values[slice(None) if self.rows.kept is None else self.rows.kept]


def _sampled(result: Subject, stream: StreamRows) -> Shown:
    """One pass: each chunk's extreme rows, and a random share of the others."""
    record, random = result.record, np.random.default_rng(0)
    share = min(1.0, MOST_STREAMED_CELLS / (stream.size * len(stream.columns)))
    numeric = [
        name for name, form in stream.schema.forms.items() if form.kind in ("number", "time")
    ]
    parts, stands_for = [], []
    for chunk in (each for each in stream.chunks() if each.size):
        used = np.arange(chunk.size) if chunk.kept is None else chunk.kept
        chance = np.full(chunk.size, share)
        if share < 1:
            columns = (as_numbers(chunk.frame.table.columns[name], name)[used] for name in numeric)
            for values in (chunk.output(record.output).gather(record.solution.residuals), *columns):
                chance[extremes(values, EXTREMES)] = 1
        chosen = random.random(chunk.size) < chance
        parts.append(chunk.frame.table.take(used[chosen]).to_frame())
        stands_for.append(1 / chance[chosen])
    joined = pd.concat(parts)
    table = Table({name: joined[name] for name in stream.columns}, joined.index)
    rows = FrameRows(stream.schema, stream.schema.frame(table, stream.roles))
    rows.tally = stream.tally  # Degrees of freedom are those of the whole fit.
    notes = (f"a sample of {rows.size:,} rows, with the extremes",) if share < 1 else ()
    return Shown(rows, np.concatenate(stands_for), notes)
