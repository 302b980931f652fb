"""A table with a heading and notes, in whichever form the reader needs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from formulareg.report import markup, text
from formulareg.report.content import Content


@dataclass(frozen=True, repr=False)
class Report(Content):
    """`str()` gives plain text, and a notebook shows HTML."""

    def __str__(self) -> str:
        return text.render(self)

    __repr__ = __str__

    def to_markdown(self) -> str:
        return markup.markdown(self)

    def to_latex(self) -> str:
        """A tabular environment. It needs the booktabs package."""
        return markup.latex(self)

    def to_html(self) -> str:
        return markup.html(self)

    def to_frame(self) -> pd.DataFrame:
        """The cells as text, without the heading and the notes."""
        rows = [row for rows in self.sections for row in rows]
        cells = [[*row[1:], *[""] * (len(self.header) - len(row))] for row in rows]
        return pd.DataFrame(cells, [row[0] for row in rows], list(self.header[1:]))

    def _repr_html_(self) -> str:
        return self.to_html()


@dataclass(frozen=True, repr=False)
class Reports(Report):
    """Several reports, one after another."""

    parts: Sequence[Report] = ()

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.parts))

    __repr__ = __str__

    def to_markdown(self) -> str:
        return "\n\n".join(part.to_markdown() for part in self.parts)

    def to_latex(self) -> str:
        return "\n\n\\bigskip\n".join(part.to_latex() for part in self.parts)

    def to_html(self) -> str:
        return "\n".join(part.to_html() for part in self.parts)

    def to_frame(self) -> pd.DataFrame:
        return pd.concat({part.title: part.to_frame() for part in self.parts})


class Summarised(ABC):
    """An object that shows as its summary."""

    @abstractmethod
    def summary(self) -> Report: ...

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()
