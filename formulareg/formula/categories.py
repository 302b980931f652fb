"""Categorical values, and the functions that make them in a formula."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.errors import listing
from formulareg.formula.contrasts import CONTRASTS, Contrast
from formulareg.numerics.arrays import numbered
from formulareg.sources.columns import kind_of

# From here distinct values are found in order, which spares Python a sort and a look-up of each.
MANY_VALUES = 10_000


@dataclass(frozen=True, eq=False)
class Categories:
    """Row i has the value `distinct[codes[i]]`, or none where the code is -1."""

    codes: np.ndarray
    distinct: list[Any]
    in_order: bool = False  # Whether `distinct` is in the order that the levels should take.
    levels: tuple[Any, ...] | None = None  # Given outright, so kept even if no row has them.
    reference: Any = None  # The level to put first.
    contrast: Any = None
    ranks: dict[Any, Any] | None = None  # What to sort each value by, if not by itself.
    other: Any = None  # The level of any value that a fit never saw.

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def of(cls, values: Any) -> Categories:
        if isinstance(values, Categories):
            return values
        if not hasattr(values, "dtype"):
            values = np.array(values, dtype=object)
        if values.ndim != 1:
            raise ValueError("a factor needs one value for each row")
        if isinstance(values.dtype, pd.CategoricalDtype):
            array = getattr(values, "array", values)
            return cls(array.codes, array.categories.tolist(), in_order=True)
        if kind_of(values) == "bool":
            truths = pd.array(values, dtype="boolean") if values.dtype != bool else None
            codes = (
                np.asarray(values, np.int8)
                if truths is None
                else truths.to_numpy(np.int8, na_value=-1)
            )
            return cls(codes, [False, True], levels=(False, True))
        return cls(*_factorised(values))

    def to_series(self, index: pd.Index) -> pd.Series:
        return pd.Series(pd.Categorical.from_codes(self.codes, self.distinct), index=index)


def _factorised(values: Any) -> tuple[np.ndarray, list[Any]]:
    """Each row's code, and the distinct values as Python's own objects."""
    if values.dtype.kind in "MmUS":
        values = pd.Series(values, copy=False).array
    elif isinstance(values, pd.Series):
        # Of a Series, pandas would also build an Index.
        values = values.values if isinstance(values.dtype, np.dtype) else values.array
    in_arrow = isinstance(values, pd.arrays.ArrowExtensionArray)
    if in_arrow and values.dtype.type is str and len(values):
        coded = values.__arrow_array__().dictionary_encode().combine_chunks()
        indices = coded.indices.fill_null(-1) if coded.null_count else coded.indices
        codes, words = indices.to_numpy(), coded.dictionary
        if len(words) >= MANY_VALUES:
            import pyarrow.compute as pc

            order = pc.sort_indices(words)
            places = np.full(len(words) + 1, -1)
            places[order.to_numpy()] = np.arange(len(words))
            codes, words = places.take(codes), words.take(order)
        return codes, words.to_numpy(zero_copy_only=False).tolist()
    if isinstance(values, np.ndarray) and values.dtype.kind == "i" and len(values) >= MANY_VALUES:
        low, high = int(values.min()), int(values.max())
        if high - low < 4 * len(values):
            codes, present = numbered(np.subtract(values, low, dtype=np.intp), high - low + 1)
            return codes, (present + low).tolist()
    codes, distinct = pd.factorize(values, size_hint=1024)  # By default, room for every row.
    if distinct.dtype.kind == "f" and (gaps := np.isnan(np.asarray(distinct, float))).any():
        codes = np.where(np.append(gaps, True)[codes], -1, codes)  # Arrow's NaN is not null.
    return codes, _plain(distinct) if distinct.dtype == object else distinct.tolist()


def _plain(values: Iterable[Any]) -> list[Any]:
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def C(
    values: Any,
    contrast: Any = None,
    levels: Iterable[Any] | None = None,
    *,
    base: int | None = None,
) -> Categories:
    """Treat values as a factor, with a contrast and with levels in a given order."""
    categories = Categories.of(values)
    if isinstance(contrast, str):
        contrast = CONTRASTS.get(contrast.replace(".", "_"), contrast)
    if base is not None:
        if not isinstance(contrast, Contrast | None):
            raise ValueError("base= belongs to contr.treatment")
        contrast = (contrast or CONTRASTS["contr_treatment"])(base=base)
    if contrast is not None:
        categories = replace(categories, contrast=contrast)
    if levels is not None:
        given = tuple(_plain(levels))
        if len(set(given)) < len(given):
            raise ValueError("a level is listed twice")
        categories = replace(categories, levels=given)
    return categories


def factor(
    values: Any, levels: Iterable[Any] | None = None, labels: Iterable[Any] | None = None
) -> Categories:
    categories = C(values, levels=levels)
    if labels is None:
        return categories
    given = _plain(labels)
    if categories.levels is None or len(given) != len(categories.levels):
        levels = listing(categories.levels or ())
        raise ValueError(f"it has {len(given)} labels, and needs one for each level: {levels}")
    named = dict(zip(categories.levels, given, strict=True))
    if strangers := [value for value in _present(categories) if value not in named]:
        raise ValueError(f"{strangers[0]!r} is not among its levels=. Add it, or remove its rows")
    distinct = list(dict.fromkeys(given))  # Levels that share a label merge.
    codes = [distinct.index(named[v]) if v in named else -1 for v in categories.distinct]
    return Categories(np.array([*codes, -1])[categories.codes], distinct, levels=tuple(distinct))


def _present(categories: Categories) -> list[Any]:
    return [categories.distinct[code] for code in pd.unique(categories.codes) if code >= 0]


def label(value: Any) -> str:
    """A value as R's as.character spells it."""
    if isinstance(value, bool):
        return str(value).upper()
    return f"{value + 0:.15g}" if isinstance(value, float) else str(value)


def interaction(*values: Any, sep: str = ".", drop: bool = True) -> Categories:
    """A level for each combination that occurs, the first factor fastest. `drop` is always on."""
    factors = [Categories.of(each) for each in values]
    codes, ranks = np.zeros(len(factors[0]), np.int64), {}
    complete = np.all([each.codes >= 0 for each in factors], axis=0)
    for each in factors:
        codes[complete] = pd.factorize((codes * len(each.distinct) + each.codes)[complete])[0]
    first_rows = complete.nonzero()[0][np.unique(codes[complete], return_index=True)[1]]
    for row in first_rows:
        parts = [(each, int(each.codes[row])) for each in factors]
        name = sep.join(label(each.distinct[code]) for each, code in parts)
        ranks[name] = tuple(_rank(each, code) for each, code in reversed(parts))
    if len(ranks) < len(first_rows):
        raise ValueError("two combinations would have the same name. Give another sep=")
    return Categories(np.where(complete, codes, -1), list(ranks), ranks=ranks)


def _rank(categories: Categories, code: int) -> tuple[bool, Any]:
    value = categories.distinct[code]
    if categories.levels is not None:
        place = categories.levels.index(value)
    elif categories.ranks is not None:
        place = categories.ranks[value]
    else:
        place = code if categories.in_order else value
    return value != categories.reference, place


def relevel(values: Any, ref: Any) -> Categories:
    """Make `ref` the first level, and so the reference. It is a level, or a position from 1."""
    return replace(Categories.of(values), reference=ref)
