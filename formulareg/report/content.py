"""What a report says, before any form is chosen. Every string is plain text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

Row = Sequence[str]


@dataclass(frozen=True, repr=False)
class Content:
    title: str = ""
    about: Row = ()  # Short facts for the line under the title.
    header: Row = ()
    # Groups of rows, with a rule between them. A row of two cells, if that is fewer than the
    # header has, is a name and a remark that spans the other columns.
    sections: Sequence[Sequence[Row]] = ()
    figures: Sequence[Row] = ()  # Lines of labelled figures under the table.
    notes: Row = ()
    widths: Sequence[int] = ()  # The least width of each column after the first, in text.

    def is_remark(self, row: Row) -> bool:
        return len(row) < len(self.header)
