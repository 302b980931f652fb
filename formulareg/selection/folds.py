"""Which rows are held out together: from labels, groups, times, clusters or a shuffle."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.levels import Seen, level_numbers
from formulareg.design.steps import moments
from formulareg.errors import DataError, check_whole, listing
from formulareg.formula.categories import Categories
from formulareg.numerics.arrays import Bools, Ints
from formulareg.numerics.folds import Folds, dealt, shuffled, spread_copies
from formulareg.selection.candidate import Candidate, Forward

FEWEST_KEPT = 2  # Of a rare outcome in a training part, so that its own folds can keep one.


def are_labels(folds: Any) -> bool:
    return folds != "loo" if isinstance(folds, str) else hasattr(folds, "__len__")


def groups_of(candidates: Sequence[Candidate], usable: Bools, folds: Any, groups: Any) -> Any:
    """Each row's group as given, or else its time, or else its cluster. None with fold labels."""
    if are_labels(folds):
        if groups is not None:
            raise DataError("Fold labels already say which rows go together. Leave groups= out.")
        return None
    if groups is not None:
        return candidates[0].column(groups, "groups=")
    if (forward := _times(candidates, usable)) is not None:
        return forward
    found = []
    for each in candidates:
        ways = [each.table.columns[name] for name in each.inputs.roles.clusters]
        ranked = [(_ranks(each, usable, way, "cluster="), way) for way in ways]
        coarsest = sorted(ranked, key=lambda pair: pair[0].max())
        if ranked[1:] and not _nested(coarsest[1][0], coarsest[0][0]):
            raise DataError(
                "The two kinds of clusters cross, so folds cannot keep both whole. Pass groups= "
                "the one whose new members you want to predict."
            )
        found += coarsest[:1]
    if not all(_nested(a, found[0][0]) and _nested(found[0][0], a) for a, _ in found[1:]):
        raise DataError(
            "The models have different clusters, and all must have the same folds. Give them the "
            "same cluster=, or pass groups=."
        )
    return found[0][1] if found else None


def _times(candidates: Sequence[Candidate], usable: Bools) -> Forward | None:
    """None if no model has times, or if the rows have only one: they are a cross-section."""
    timed = [each for each in candidates if each.inputs.roles.forward]
    if not timed:
        return None
    columns = [each.table.columns[str(each.inputs.roles.time)] for each in timed]
    first, *others = (_time_ranks(usable, column) for column in columns)
    clustered = any(each.inputs.roles.clusters for each in candidates if each not in timed)
    if clustered or not all(np.array_equal(first, each) for each in others):
        raise DataError(
            "The models ask for different folds, by their time= or cluster=, and all must have "
            "the same. Give them the same time=, or pass groups= or fold labels."
        )
    return Forward(columns[0]) if first.any() else None


def _time_ranks(usable: Bools, times: Any) -> Ints:
    return np.unique(moments(times, "time=")[usable], return_inverse=True)[1]


def _nested(inner: Ints, outer: Ints) -> bool:
    outer_of = np.empty(inner.max() + 1, outer.dtype)
    outer_of[inner] = outer
    return np.array_equal(outer_of[inner], outer)


def make_folds(
    candidate: Candidate, usable: Bools, folds: Any, groups: Any, seed: int | None
) -> Folds:
    """The folds over the usable rows of the candidate's table. `groups` come from `groups_of`."""
    size, freq = int(np.count_nonzero(usable)), candidate.frame.freq
    freq, one_out = None if freq is None else freq[usable], isinstance(folds, str)
    if are_labels(folds):
        role = "the fold labels"
        return Folds.labelled(_ranks(candidate, usable, candidate.column(folds, role), role), freq)
    if not one_out:
        check_whole("The number of folds", folds, 2)
    if isinstance(groups, Forward):
        return Folds.in_time(_time_ranks(usable, groups.times), size if one_out else folds, freq)
    if groups is not None:
        labels = _ranks(candidate, usable, groups, "groups=")
        if not one_out and folds < (count := int(labels.max()) + 1):
            order = shuffled(count, seed)
            of_group = dealt(order, folds)
            for outcome in _outcomes(candidate, usable):
                has = np.bincount(labels, outcome) > 0
                if _starved(np.bincount(of_group, has)):
                    of_group[_with_first(order, has)] = np.arange(count) % folds
            labels = of_group[labels]
        return Folds.labelled(labels, freq)
    nobs = size if freq is None else round(freq.sum())
    if (wanted := 2 if one_out else folds) > nobs:
        raise DataError(
            f"{wanted:,} folds need as many usable rows, and the data have {nobs:,}. Ask for fewer "
            "folds, or give more data."
        )
    if one_out or folds == nobs:
        return Folds.leave_one_out(size, freq)
    if freq is None:
        plan = Folds.labelled(dealt(shuffled(size, seed), folds), None)
    else:
        plan = spread_copies(freq.astype(np.int64), folds, seed)
    for has in _outcomes(candidate, usable):
        held = has[plan.rows] * (1.0 if plan.copies is None else plan.copies)
        if _starved(np.add.reduceat(held, plan.bounds[:-1])):
            return Folds.in_turn(_with_first(shuffled(size, seed), has), folds, freq)
    return plan


def _outcomes(candidate: Candidate, usable: Bools) -> Iterator[Bools]:
    """The rows above the response's lower bound, and those below its upper, for each output."""
    if not (family := candidate.model.distribution).is_linear:
        for name in candidate.rows.schema.responses:
            sides = family.sides(np.asarray(candidate.frame.values[name].data)[usable])
            yield from (sides > -1, sides < 1)


def _starved(held: np.ndarray) -> bool:
    """Whether a training part has too few of an outcome to tune on, and other folds would help."""
    total = held.sum()
    return bool(total - held.max() < min(FEWEST_KEPT, total - np.ceil(total / len(held))))


def _with_first(order: Ints, has: Bools) -> Ints:
    return order[np.argsort(~has[order], kind="stable")]


def _ranks(candidate: Candidate, usable: Bools, values: Any, role: str) -> Ints:
    """The rank of each usable row's label."""
    found = Categories.of(pd.Series(values, copy=False)[usable])
    if (absent := found.codes < 0).any():
        raise DataError(
            f"Values are missing in {role}, in the rows "
            f"{listing(candidate.table.index[usable][absent])}. Fill them in, or drop those rows."
        )
    present = Seen.of(Categories(found.codes, found.distinct), None).levels(role)
    if len(present) < 2:
        raise DataError(f"Every row has the same value in {role}. Give at least two.")
    return level_numbers(found, {label: rank for rank, label in enumerate(present)})[found.codes]
