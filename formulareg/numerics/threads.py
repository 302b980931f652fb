"""Independent jobs on every core. Their results keep their order, so cores change no answer."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from formulareg import progress
from formulareg.numerics import lapack

Result = TypeVar("Result")

CELLS_AT_ONCE = 200_000_000  # 1.6 GB between the jobs that are running.


def cores() -> int:
    """Those that this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def in_threads(jobs: Sequence[Callable[[], Result]], cells: int | None, label: str) -> list[Result]:
    """`cells` is about how many numbers a job holds, or None if it is too small for a thread."""
    results: list[Result] = []
    with progress.bar(label, len(jobs), "fit") as advance, ExitStack() as stack:
        done = (job() for job in jobs)
        if cells is not None:
            stack.enter_context(lapack.one_thread())
            pool = ThreadPoolExecutor(max(min(cores(), CELLS_AT_ONCE // cells), 1))
            stack.callback(pool.shutdown, cancel_futures=True)
            done = (future.result() for future in [pool.submit(job) for job in jobs])
        for result in done:
            results.append(result)
            advance()
    return results
