"""Categorical values, and the functions that make them in a formula."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.sources.columns import kind_of


@dataclass(frozen=True, eq=False)
class Categories:
    """Row i has the value `distinct[codes[i]]`, or none where the code is -1."""

    codes: np.ndarray
    distinct: list[Any]
    in_order: bool = False  # Whether `distinct` is in the order that the levels should take.
    levels: tuple[Any, ...] | None = None  # Given outright, so kept even if no row has them.
    reference: Any = None  # The level to put first.
    contrast: Any = None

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
    if isinstance(values, pd.arrays.ArrowStringArray) and len(values):
        coded = values.__arrow_array__().dictionary_encode().combine_chunks()
        indices = coded.indices.fill_null(-1) if coded.null_count else coded.indices
        return indices.to_numpy(), coded.dictionary.to_numpy(zero_copy_only=False).tolist()
    codes, distinct = pd.factorize(values, size_hint=1024)  # By default, room for every row.
    if distinct.dtype.kind == "f" and (gaps := np.isnan(np.asarray(distinct, float))).any():
        codes = np.where(np.append(gaps, True)[codes], -1, codes)  # Arrow's NaN is not null.
    return codes, _plain(distinct) if distinct.dtype == object else distinct.tolist()


def _plain(values: Iterable[Any]) -> list[Any]:
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def C(values: Any, contrast: Any = None, levels: Iterable[Any] | None = None) -> Categories:
    """Treat values as a factor, with one of patsy's contrasts and levels in a given order."""
    categories = Categories.of(values)
    if contrast is not None:
        categories = replace(categories, contrast=contrast)
    if levels is not None:
        given = tuple(_plain(levels))
        if len(set(given)) < len(given):
            raise ValueError("a level is listed twice")
        categories = replace(categories, levels=given)
    return categories


def factor(values: Any, levels: Iterable[Any] | None = None) -> Categories:
    return C(values, levels=levels)


def relevel(values: Any, ref: Any) -> Categories:
    """Make `ref` the first level, and so the reference."""
    return replace(Categories.of(values), reference=ref)
