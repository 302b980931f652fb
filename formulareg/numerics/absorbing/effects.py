"""The fitted effects of absorbed factors, as plain data that predicts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulareg.numerics.absorbing.equations import Equations
from formulareg.numerics.absorbing.numbering import Cells
from formulareg.numerics.absorbing.rank import UNDETERMINED, Rank, from_references
from formulareg.numerics.absorbing.within import Within
from formulareg.numerics.aliasing import OFF_SPAN, Span
from formulareg.numerics.arrays import Bools, Floats, Ints
from formulareg.numerics.blocks import Block

AVERAGE = -1  # As the number of a cell, it stands for the average over the training rows.


@dataclass(frozen=True, eq=False)
class FixedEffects:
    """Each factor has an array with an entry for each cell, and last their average.

    A cell that had no rows holds the average too.
    """

    rank: int  # Of the dummies, with the constant.
    exact: bool  # If not, the rank is too high.
    cells: Cells = ()
    values: tuple[Floats, ...] = ()
    known: tuple[Bools, ...] = ()  # Whether the cell had rows.
    null: tuple[Floats, ...] = ()  # Effects that sum to zero for levels that are connected.
    # The effects that make up the span's mixture of aliased columns.
    probes: tuple[Floats, ...] = ()

    @classmethod
    def of(
        cls, within: Within, equations: Equations, rank: Rank, mixture: Floats, span: Span
    ) -> FixedEffects:
        """The effects in a mixture, (s,), of the columns that were absorbed."""
        counts, mixed = equations.crossing.counts, within.effects_in

        def padded(effects: Sequence[Floats]) -> tuple[Floats, ...]:
            means = (a @ b / b.sum() for a, b in zip(effects, counts, strict=True))
            each = zip(effects, counts, means, strict=True)
            return tuple(np.append(np.where(n > 0, e, mean), mean) for e, n, mean in each)

        null, probes = padded(rank.null) if rank.null else (), tuple[Floats, ...]()
        if span.probes is not None:
            probes = padded(mixed(np.pad(span.probes[0], (0, len(mixture) - len(span.aliased)))))
        values = padded(from_references(equations, mixed(mixture), 0))
        known = tuple(np.append(count > 0, True) for count in counts)
        return cls(rank.value, rank.exact, within.cells, values, known, null, probes)

    def __call__(self, block: Block) -> Floats:
        """(m,) The sum of each row's effects."""
        return np.asarray(_sums(self.values, places_of(self.cells, block)))

    def off_span(self, block: Block, span: Span) -> Bools:
        """(m,) The rows with an empty cell, levels that are not connected, or aliased columns that
        differ from what the other columns and the factors make them."""
        places, off = places_of(self.cells, block), np.zeros(len(block), dtype=bool)
        for known, own, cells in zip(self.known, places, block.cells, strict=False):
            off |= ~known.take(own) | ((own == AVERAGE) & (cells != AVERAGE))
        off |= np.abs(_sums(self.null, places)) > UNDETERMINED
        if span.probes is not None:
            terms, on_empty_columns = block.magnitudes().dot(np.abs(span.probes))
            broken = np.abs(block.dot(span.probes[0]) - _sums(self.probes, places))
            terms += _sums([np.abs(each) for each in self.probes], places)
            off |= (broken > OFF_SPAN * (terms + 1)) | (on_empty_columns > 0)
        return off


def places_of(cells: Cells, block: Block) -> list[Ints]:
    """Each row's entry in the arrays of each factor."""
    places = list(block.cells[: len(cells)])
    for at, known in enumerate(cells if places else ()):  # A head from a cluster has no cells.
        if known is not None:
            found = known.searchsorted(places[at])
            places[at] = np.where(known.take(found, mode="clip") == places[at], found, AVERAGE)
    return places


def _sums(effects: Sequence[Floats], places: Sequence[Ints]) -> Floats | float:
    return sum((each.take(own) for each, own in zip(effects, places, strict=False)), 0.0)
