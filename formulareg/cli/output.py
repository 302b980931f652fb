"""What the commands write: reports, JSON and CSV."""

from __future__ import annotations

import csv
import io
import json
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from formulareg.errors import DataError
from formulareg.numerics.arrays import Floats
from formulareg.report.document import Report, Reports
from formulareg.report.numbers import number
from formulareg.results.several import Several, spelled
from formulareg.sources.convert import from_arrow


def _write(data: bytes) -> None:
    """Unbuffered output may take only a part, and fails only when it is given the rest."""
    if not hasattr(sys.stdout, "buffer"):  # A notebook's, or a StringIO.
        sys.stdout.write(data.decode())
        return
    rest = memoryview(data)
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]


def show(reports: Sequence[Report], form: str) -> None:
    both = Reports(parts=reports)
    if form == "text":
        _write(f"{both}\n".encode(sys.stdout.encoding or "utf-8", "backslashreplace"))
    else:  # These are files for other programs, whatever the terminal can show.
        _write(f"{getattr(both, f'to_{form}')()}\n".encode())


def frame_report(frame: pd.DataFrame) -> Report:
    def cell(value: Any) -> str:
        return number(value) if isinstance(value, float) else str(value)

    def label(key: Any) -> str:
        return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)

    rows = [[label(key), *map(cell, values)] for key, *values in frame.itertuples()]
    return Report(header=["", *map(str, frame.columns)], sections=[rows])


def figures(result: Any) -> dict[str, Any]:
    """Every figure that the result offers, under its own name."""
    about = {"formula": result.model.formula, "method": result.model.method}
    if isinstance(result, Several):
        model, _ = result.model, result.leaves()  # Groups are fitted together.
        own = {spelled(key): figures(result[key]) for key in result}
        if model.by is None:
            return about | {"quantiles" if model.quantiles else "outputs": own}
        failed = {spelled(key): reason for key, reason in result.failed.items()}
        return about | {"by": model.groups, "groups": own, "failed": failed, "notes": result.notes}
    names = (*result.glance().index, "params", "bse", "tvalues", "pvalues", "aliased", "cov_type")
    found = {name: getattr(result, name) for name in (*names, "notes") if hasattr(result, name)}
    if hasattr(result, "cov_re"):
        found |= {"ngroups": result.ngroups, "df": result.tidy()["df"]}
        found["cov_re"] = {name: each.to_dict() for name, each in result.cov_re.items()}
    if hasattr(result, "conf_int"):
        bounds = result.conf_int()
        found |= {"lower": bounds[0], "upper": bounds[1]}
    return about | {"response": result.response} | found


def show_json(value: Any) -> None:
    _write(f"{json.dumps(_plain(value), indent=2, allow_nan=False)}\n".encode())


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, pd.DataFrame):
        value = value.reset_index(names=[n or "name" for n in value.index.names]).to_dict("records")
    if isinstance(value, dict | pd.Series):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_csv(names: list[str], chunks: Iterator[tuple[list[Any], Floats]]) -> None:
    """Copied columns, then numbers with every digit. If the first chunk fails, nothing."""
    from pyarrow.csv import WriteOptions
    from pyarrow.csv import write_csv as write_rows

    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(names)
    header = line.getvalue().encode()
    for copied, values in chunks:
        columns, text = [*map(_writable, names, copied), *map(pa.array, values)], io.BytesIO()
        write_rows(pa.table(columns, names), text, WriteOptions(include_header=False))
        _write(header + text.getvalue())
        header = b""
    _write(header)


def _writable(name: str, column: Any) -> Any:
    """Arrow would write a period or a duration as a bare count."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_duration(kind):
        return pa.array(pd.Series(from_arrow(column)).astype("string"))
    if pa.types.is_nested(kind) or "binary" in str(kind):
        raise DataError(f"--keep {name} holds {kind}, which CSV cannot. Leave it out.")
    return column
