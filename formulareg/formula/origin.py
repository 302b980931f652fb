"""A place in a formula, and errors that point at it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from formulareg.errors import FormulaError

CONTEXT = 36  # Characters shown on either side of the fault.


@dataclass(frozen=True)
class Origin:
    text: str
    start: int
    end: int

    @property
    def quoted(self) -> str:
        return self.text[self.start : self.end]

    def narrowed(self, word: str) -> Origin:
        """The first whole occurrence of the word within this place, if there is one."""
        found = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)").search(
            self.text, self.start, self.end
        )
        return Origin(self.text, *found.span()) if found else self

    def error(self, message: str) -> FormulaError:
        end = min(self.end, self.start + 2 * CONTEXT)
        before, after = self.text[: self.start], self.text[end:]
        before = before if len(before) <= CONTEXT else "..." + before[-CONTEXT:]
        after = after if len(after) <= CONTEXT else after[:CONTEXT] + "..."
        line = re.sub(r"\s", " ", before + self.text[self.start : end] + after)
        carets = " " * len(before) + "^" * max(end - self.start, 1)
        return FormulaError(f"{message}\n    {line}\n    {carets}")
