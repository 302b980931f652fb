"""Names that differ from a column's only in letter case, or in the spaces around them."""

from __future__ import annotations

import keyword
import re
from functools import lru_cache

from formulareg.formula.spelling import R_NAMES, TOKEN
from formulareg.formula.vocabulary import VOCABULARY
from formulareg.sources.text import Header


@lru_cache(maxsize=256)
def with_columns_spelled(text: str, columns: tuple[str, ...], variables: tuple[str, ...]) -> str:
    """The formula with each such name as its column has it, unless it is a variable or function."""
    header, taken = Header(columns), {*variables, *VOCABULARY, *R_NAMES, *keyword.kwlist}

    def spelled(token: re.Match[str]) -> str:
        word, after = token[0], text[token.end() : token.end() + 20].lstrip()
        if token.lastgroup == "quoted":
            return f"`{header.find(word[1:-1]) or word[1:-1]}`"
        is_attribute, is_keyword = text.endswith(".", 0, token.start()), re.match("=(?!=)", after)
        if token.lastgroup != "name" or is_attribute or is_keyword or word in taken:
            return word
        # A name may have dots in it, and attributes or a method after it.
        parts = word.split(".")[: -1 if after.startswith("(") else None]
        names = [".".join(parts[:count]) for count in range(len(parts), 0, -1)]
        found = {name: column for name in names if (column := header.find(name))}
        if not found or not taken.isdisjoint(names) or any(n == c for n, c in found.items()):
            return word
        name, column = next(iter(found.items()))
        return column + word[len(name) :]

    return TOKEN.sub(spelled, text)
