"""The one place where a column of any source becomes ours, so that its source makes no difference.

Text is trimmed, decimals are numbers, times have pandas' types, and a dictionary is a Categorical.
"""

from __future__ import annotations

import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from formulareg.sources.columns import as_times, kind_of
from formulareg.sources.text import Spelling, is_tidy, respelled

TRIMMED = Spelling()


def converted(values: Any, spelling: Spelling = TRIMMED) -> Any:
    """A Series, or an array of numpy or pandas. What needs no change is not copied."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind not in "OUT":
        return values
    array = values.array if isinstance(values, pd.Series) else values
    if isinstance(array, pd.Categorical):
        ours = _from_categories(array, spelling)
    elif isinstance(array, pd.arrays.ArrowStringArray):
        text = _tidied(stored := array.__arrow_array__(), spelling)
        ours = array if text is stored else dtype.__from_arrow__(text)
    elif isinstance(dtype, pd.ArrowDtype):
        ours = from_arrow(array.__arrow_array__(), spelling)
    elif isinstance(dtype, np.dtype | pd.StringDtype):
        ours = _from_objects(array, spelling)
    else:
        return values
    if ours is array or not isinstance(values, pd.Series):
        return values if ours is array else ours
    return pd.Series(ours, values.index, ours.dtype, values.name, copy=False)


def from_arrow(column: Any, spelling: Spelling = TRIMMED) -> Any:
    """A chunked Arrow array as an array of numpy or pandas."""
    kind, types = column.type, pa.types
    whole = types.is_integer(kind) or types.is_boolean(kind)
    if types.is_floating(kind) or (whole and not column.null_count):
        return column.to_numpy()
    if types.is_decimal(kind):
        # Arrow's own cast is not correctly rounded: it makes 19.99 into 19.990000000000002.
        if kind.scale > 0:
            return column.cast(pa.string()).cast(pa.float64()).to_numpy()
        return _from_objects(column.to_numpy(), spelling)
    if types.is_dictionary(kind):
        values = pa.large_string() if types.is_string_view(kind.value_type) else kind.value_type
        factor = column.cast(pa.dictionary(pa.int32(), values, kind.ordered)).to_pandas().array
        # Unless ordered, it is in order of appearance, which must not choose the reference level.
        order = factor.categories if kind.ordered else factor.categories.sort_values()
        return _from_categories(factor.reorder_categories(order), spelling)
    if isinstance(kind, pa.BaseExtensionType):  # Such as periods and UUIDs.
        own = isinstance(kind, pa.ExtensionType)
        return converted(column.to_pandas() if own else pd.Series(column.to_pylist())).array
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return column.to_pandas(date_as_object=False).array
    if types.is_string_view(kind):
        column = column.cast(pa.large_string())
    if column.type in (pa.string(), pa.large_string()):
        column = _tidied(column, spelling)
    return pd.arrays.ArrowExtensionArray(column)


def as_labels(value: Any, spelling: Spelling = TRIMMED) -> Any:
    """What a user names levels with, converted as the column that it is to meet."""
    if isinstance(value, str | Decimal | UUID):
        return "" if (label := _plain(value, spelling)) is None else label
    if isinstance(value, dict):
        return {as_labels(key, spelling): each for key, each in value.items()}
    if isinstance(value, list | tuple | set):
        labels = [as_labels(each, spelling) for each in value]
        if spelling.exact or not any(
            isinstance(a, str) and (a != b or not b) for a, b in zip(value, labels, strict=True)
        ):
            return type(value)(labels)
        return [label for label in dict.fromkeys(labels) if label != ""]
    if type(value) is datetime.date:
        return pd.Timestamp(value)
    return converted(value, spelling) if getattr(value, "ndim", 0) == 1 else value


def _tidied(text: Any, spelling: Spelling) -> Any:
    tidy = not spelling.kept and all(map(is_tidy, text.chunks))
    return text if tidy else respelled(text, spelling)


def _from_objects(array: Any, spelling: Spelling) -> Any:
    objects = np.asarray(array, dtype=object)
    inferred = pd.Series(objects, copy=False)
    if isinstance(inferred.array, pd.arrays.ArrowStringArray):  # Arrow finds levels far sooner.
        return converted(inferred.array, spelling)
    if (kind := kind_of(objects)) == "time":
        return (as_times(inferred) if inferred.dtype == object else inferred).array
    try:
        distinct = set(objects.tolist())
    except TypeError:  # Lists and the like, which are refused if a term uses them.
        return array
    rare = (cell for cell in distinct if isinstance(cell, str | Decimal | UUID))
    plain = {cell: new for cell in rare if (new := _plain(cell, spelling)) is not cell}
    if not plain:
        return array
    objects = np.frompyfunc(plain.get, 2, 1)(objects, objects)
    if isinstance(array.dtype, pd.StringDtype):
        return pd.array(objects, array.dtype)
    gaps = kind != "number" or pd.isna(objects).any()  # As floats, long ids would merge.
    return objects if gaps else pd.Series(objects).infer_objects().to_numpy()


def _plain(cell: str | Decimal | UUID, spelling: Spelling) -> Any:
    if isinstance(cell, Decimal):
        return int(cell) if cell.is_finite() and "." not in f"{cell:f}" else float(cell)
    text = spelling(str(cell))
    return cell if text == cell else text


def _from_categories(factor: pd.Categorical, spelling: Spelling) -> pd.Categorical:
    """Categories that differ only in spaces become one, and those that were sorted stay so."""
    before = factor.categories.values
    if (levels := converted(before, spelling)) is before:
        return factor
    in_sorted_order = not factor.ordered and factor.categories.is_monotonic_increasing
    places, distinct = pd.factorize(levels, sort=in_sorted_order)
    return pd.Categorical.from_codes(np.append(places, -1)[factor.codes], distinct, factor.ordered)
