"""Names and text. Spaces around them never count, and empty text is missing."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPACE = 32  # Every ASCII character that str.strip removes is at most this.
_INDEX = re.compile(r"|Unnamed: [\d.]+|__index_level_\d+__")


def trimmed(text: str) -> str:
    """An accent may also be typed as a character of its own, and it is the same text."""
    return normalize("NFC", text.strip())


class Header:
    """The names of a table's columns, duplicates included."""

    def __init__(self, stored: Sequence[str]) -> None:
        self.stored, self.names = stored, tuple(map(trimmed, stored))
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            self._places.setdefault(name.casefold(), []).append(place)
        self.only = {self.names[at]: at for at, *others in self._places.values() if not others}

    def matches(self, name: str, apart: Collection[str] = ()) -> list[int]:
        """The columns that a name may mean. Those that are `apart` stand for no other."""
        if name in self.only:
            return [self.only[name]]
        word = trimmed(name)
        alike = self._places.get(word.casefold(), [])
        same = [at for at in alike if self.names[at] == word]
        if len(same) > 1 and name in apart:
            return [at for at in same if self.stored[at] == name] or same
        return same or [at for at in alike if len(alike) == 1 and self.names[at] not in apart]

    def find(self, name: str, apart: Collection[str] = ()) -> str | None:
        """The column that a name means, whatever the spaces around it and its letter case."""
        return next((self.names[at] for at in self.matches(name, apart)), None)

    @cached_property
    def indexes(self) -> tuple[str, ...]:
        """The columns that are only the saved index of a frame."""
        return tuple(filter(_INDEX.fullmatch, self.names))

    @cached_property
    def twins(self) -> tuple[str, ...]:
        """The names that only their letter case tells apart."""
        return tuple(self.names[at] for alike in self._places.values() if alike[1:] for at in alike)


@dataclass(frozen=True)
class Spelling:
    """How a column's text is read. A model's own levels are `kept`, even if empty or "NA"."""

    kept: tuple[str, ...] = ()
    exact: bool = False  # Whether spaces count, as they did when some saved models were fitted.

    @cached_property
    def _levels(self) -> dict[str, str]:
        alike = {word: level for level in self.kept if (word := trimmed(level))}
        return alike | {level: level for level in self.kept}

    def __call__(self, cell: str) -> str | None:
        if self.exact or cell in self._levels:
            return cell if self.exact else self._levels[cell]
        return self._levels.get(word := trimmed(cell), word or None)


def respelled(text: Any, spell: Callable[[str], str | None]) -> Any:
    """Arrow text with a function applied, once for each distinct value."""
    distinct = text.unique().drop_null()
    spelled = pa.array(map(spell, distinct.to_numpy(zero_copy_only=False)), text.type)
    return text if spelled.equals(distinct) else pc.take(spelled, pc.index_in(text, distinct))


def bytes_of(text: Any) -> tuple[np.ndarray, np.ndarray]:
    """Where the cells of an Arrow array start and end, and its bytes: negative unless ASCII."""
    _, offsets, data = text.buffers()
    width = "int32" if text.type == pa.string() else "int64"
    ends = np.frombuffer(offsets, width, text.offset + len(text) + 1)[text.offset :]
    return ends, np.frombuffer(data or b"", np.int8)[: ends[-1]]


def is_tidy(text: Any) -> bool:
    """Whether an Arrow array's bytes show that trimming changes nothing. Hashing is far slower."""
    if text.null_count == len(text):
        return True
    ends, codes = bytes_of(text)
    if (ends[1:] == ends[:-1]).any() and not pc.min(pc.binary_length(text)).as_py():
        return False
    if not 0 <= (lowest := codes[ends[0] :].min()) <= SPACE:
        return lowest > SPACE
    return all(codes.take(at, mode="clip").min() > SPACE for at in (ends[:-1], ends[1:] - 1))
