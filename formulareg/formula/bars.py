"""The parts of a formula between its bars: y ~ controls | absorbed | endogenous ~ instruments."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from formulareg.formula.origin import Origin
from formulareg.formula.spelling import STRING

SPELLING = (
    "Instruments are written 'y ~ controls | endogenous ~ instruments', as in 'y ~ w | x ~ z'"
)
_MARK = re.compile(rf"{STRING}|`[^`]*`|(\|\|?|[~(\[{{)\]}}])")


@dataclass(frozen=True)
class Parts:
    """Where each part is. The first is the response with the terms, and starts the formula."""

    main: Origin
    absorbed: Origin | None = None
    endogenous: Origin | None = None
    instruments: Origin | None = None


def outer_marks(text: str) -> Iterator[re.Match[str]]:
    """Each "~" and bar that is outside all brackets and quotes."""
    depth = 0
    for found in _MARK.finditer(text):
        if found[1] and found[1] in "([{)]}":
            depth += 1 if found[1] in "([{" else -1
        elif found[1] and not depth:
            yield found


def split_parts(text: str) -> Parts:
    marks = list(outer_marks(text)) if "|" in text or text.count("~") > 1 else []
    if len(marks) < 2 or marks[0][0] != "~":
        return Parts(Origin(text, 0, len(text)))
    shape = " ".join(mark[0] for mark in marks[1:])
    if shape not in ("|", "| ~", "| | ~"):
        raise Origin(text, *marks[-1].span()).error(
            f"{marks[-1][0]!r} cannot stand here. Absorbed factors follow one bar, as in "
            f"'y ~ x | a + b'. {SPELLING}, or with both, 'y ~ w | a + b | x ~ z'."
        )
    starts, ends = [0, *(mark.end() for mark in marks[1:])], [m.start() for m in marks[1:]]
    main, *others = map(Origin, [text] * len(starts), starts, [*ends, len(text)])
    for before, part in zip(marks, [Origin(text, marks[0].end(), main.end), *others], strict=True):
        if not part.quoted.strip():
            advice = "Write 1 if there is none." if before is marks[0] else "Add one."
            raise Origin(text, *before.span()).error(f"A term is missing after this. {advice}")
    return Parts(main, None, *others) if shape == "| ~" else Parts(main, *others)
