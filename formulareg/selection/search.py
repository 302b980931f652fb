"""Searches among the subsets of the terms in which every term has those that it contains."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulareg import progress
from formulareg.formula.parse import Term
from formulareg.selection.candidate import Terms
from formulareg.selection.criteria import Criterion

Subset = frozenset[int]  # Places among the terms that may move.

# A cost for each term, above rounding and below any real difference, which grows with its
# place. Of subsets that score alike, the one with fewer and earlier terms then wins.
TIE_BREAK = 1e-10


@dataclass(frozen=True, order=True)
class Scored:
    key: float  # What the search minimises: the relative score and the tie-break.
    score: float
    subset: Subset


@dataclass(frozen=True, eq=False)
class Subsets:
    terms: Terms  # Those that may move, in the written order.
    fixed: Terms  # The intercept, if there is one.
    criterion: Criterion

    @cached_property
    def needs(self) -> list[Subset]:
        """For each term, the others that it contains."""
        sets = [frozenset(term) for term in self.terms]
        return [frozenset(at for at, part in enumerate(sets) if part < whole) for whole in sets]

    def tie_break(self, place: int) -> float:
        return TIE_BREAK * (1 + place / len(self.terms))

    def chosen(self, subset: Subset) -> tuple[Term, ...]:
        return (*self.fixed, *(self.terms[place] for place in sorted(subset)))

    def scored(self, subset: Subset) -> Scored:
        """A model without any term cannot be fitted, and so never wins."""
        score = self.criterion(terms) if (terms := self.chosen(subset)) else np.inf
        key = self.criterion.relative(score) + sum(map(self.tie_break, subset))
        return Scored(key, score, subset)

    def moves(self, subset: Subset, forward: bool) -> list[Subset]:
        if forward:
            outside = (place for place in range(len(self.terms)) if place not in subset)
            return [subset | {place} for place in outside if self.needs[place] <= subset]
        needed = frozenset().union(*(self.needs[place] for place in subset))
        return [subset - {place} for place in subset - needed]

    def steps(self, forward: bool) -> Iterator[Scored]:
        """From no term or from all, the best move each time, to the other end."""
        step = self.scored(frozenset(() if forward else range(len(self.terms))))
        with progress.bar("Selecting", unit="model") as advance:
            while True:
                yield step
                moves = []
                for subset in self.moves(step.subset, forward):
                    moves.append(self.scored(subset))
                    advance()
                if not moves:
                    return
                step = min(moves)


def stepwise(space: Subsets, forward: bool) -> list[Scored]:
    """The steps up to the last that improves the score, as in R's step()."""
    path: list[Scored] = []
    for step in space.steps(forward):
        if path and step.key >= path[-1].key:
            break
        path.append(step)
    return path


def best_by_size(scores: Iterable[Scored]) -> dict[int, Scored]:
    return {len(each.subset): each for each in sorted(scores, reverse=True)}


def enumerated(space: Subsets) -> list[Scored]:
    """The best subset of each size, the best first, by scoring each."""
    subsets: list[Subset] = [frozenset()]
    for place in sorted(range(len(space.terms)), key=lambda place: len(space.terms[place])):
        subsets += [subset | {place} for subset in subsets if space.needs[place] <= subset]
    scores = []
    with progress.bar("Selecting", len(subsets), "model") as advance:
        for subset in subsets:
            scores.append(space.scored(subset))
            advance()
    return sorted(best_by_size(scores).values())
