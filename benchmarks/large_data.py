"""Time and peak memory of a fit from a file, beside those of just reading its columns.

python benchmarks/large_data.py                   # 5M and 50M rows; needs 3 GB of disk
python benchmarks/large_data.py --rows 2 20       # in millions
python benchmarks/large_data.py --format csv      # needs 8 GB

Each run is a process of its own, timed after its imports. Reading is pyarrow's, a batch at a time.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

FORMULA = "y ~ x1 + x2 + x3 + x4 + region + product"
COLUMNS = ["y", "x1", "x2", "x3", "x4", "region", "product"]
SLOPES = np.array([1.0, -2.0, 0.5, 3.0])
MILLION = 1_000_000


def write(path, millions):
    """Four numbers, text factors of 50 and 10 levels, and a column that the fit does not use."""
    rng = np.random.default_rng(0)
    regions, products = (pa.array([f"level {n:02}" for n in range(count)]) for count in (50, 10))

    def row_group():
        x = rng.normal(size=(4, MILLION))
        region, product = rng.integers(50, size=MILLION), rng.integers(10, size=MILLION)
        y = SLOPES @ x + region / 50 - product / 10 + rng.normal(size=MILLION)
        columns = [y, *x, regions.take(region), products.take(product), np.arange(MILLION)]
        return pa.table(columns, [*COLUMNS, "unused"])

    first = row_group()
    with (csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter)(
        path, first.schema
    ) as writer:
        for number in range(millions):
            writer.write_table(row_group() if number else first)


def read(path):
    start = time.perf_counter()
    if path.suffix == ".csv":
        batches = csv.open_csv(path, convert_options=csv.ConvertOptions(include_columns=COLUMNS))
    else:
        batches = pq.ParquetFile(path, pre_buffer=False).iter_batches(2**19, columns=COLUMNS)
    for _ in batches:
        pass
    return time.perf_counter() - start


def fit(path):
    import formulareg as fr

    start = time.perf_counter()
    result = fr.fit(FORMULA, path, progress=False)
    slopes, errors = result.params.iloc[-4:], result.bse.iloc[-4:]
    seconds = time.perf_counter() - start
    assert (abs(slopes - SLOPES) < 5 * errors).all()
    return seconds


def with_peak(job, path):
    seconds, peak = job(path), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def apart(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[5, 50], help="in millions")
    parser.add_argument("--format", choices=("parquet", "csv"), default="parquet")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    print(
        "| Rows | Reading | Fit | Fit / reading | Fit per million rows | Peak memory of the fit |"
    )
    print("|---|---|---|---|---|---|")
    for millions in given.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"rows.{given.format}")
            apart(write, path, millions)  # A child inherits its parent's peak on Linux.
            runs = [[apart(with_peak, j, path) for j in (read, fit)] for _ in range(given.repeats)]
        (reading, _), (fitting, _) = np.min(runs, axis=0)
        print(
            f"| {millions}M | {reading:.2f} s | {fitting:.2f} s | {fitting / reading:.1f} "
            f"| {1000 * fitting / millions:.0f} ms | {np.max(runs, axis=0)[1, 1]:.0f} MB |"
        )


if __name__ == "__main__":
    main()
