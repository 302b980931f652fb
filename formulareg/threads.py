"""Jobs on every core. Their results keep their order, so the number of cores changes no answer.

No thread outlives the call that started it, so a forked process inherits no dead pool.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, TypeVar

from formulareg import progress

Result = TypeVar("Result")
Job = Callable[[], Result]

LIMIT = "OMP_NUM_THREADS"  # BLAS and Arrow obey it too, and joblib and Dask set it in workers.
CELLS_AT_ONCE = 200_000_000  # 1.6 GB between the jobs that are running.

_sharing = ContextVar("sharing the cores", default=False)
_blas_limits: list[list[int]] = []  # Those to put back, once for each open `one_blas_thread`.
_BLAS_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child would never see another thread release it.
    os.register_at_fork(
        before=_BLAS_LOCK.acquire,
        after_in_parent=_BLAS_LOCK.release,
        after_in_child=_BLAS_LOCK.release,
    )


def cores() -> int:
    """Those that we may use here. A job that is `shared` has one."""
    if _sharing.get():
        return 1
    affinity = getattr(os, "sched_getaffinity", None)
    count = len(affinity(0)) if affinity else os.cpu_count() or 1
    limit = os.environ.get(LIMIT, "").partition(",")[0].strip()  # OpenMP allows a list.
    return min(count, int(limit) or count) if limit.isdecimal() else count


def ahead(jobs: Iterable[Job[Result]], most: int) -> Generator[Result]:
    """The results in order, from at most so many threads, which take on a few jobs at a time."""
    if (count := cores()) == 1:
        yield from (job() for job in jobs)
        return
    pool = ThreadPoolExecutor(count := min(count, most))
    coming: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            coming.append(pool.submit(copy_context().run, job))
            if len(coming) >= 2 * count:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def shared(jobs: Iterable[Job[Result]], cells: int = 1) -> Iterator[Iterator[Result]]:
    """`ahead`, for jobs that compute, each on one core and holding about so many numbers."""
    alone = (partial(_on_one_core, job) for job in jobs)
    with one_blas_thread(), closing(ahead(alone, CELLS_AT_ONCE // cells or 1)) as results:
        yield results


def _on_one_core(job: Job[Result]) -> Result:
    token = _sharing.set(True)
    try:
        return job()
    finally:
        _sharing.reset(token)


def in_threads(jobs: Sequence[Job[Result]], cells: int | None, label: str) -> list[Result]:
    """Fits that are `shared`, under a bar. `cells` is None if they are too small for a thread."""
    results: list[Result] = []
    running = nullcontext(job() for job in jobs) if cells is None else shared(jobs, cells)
    with progress.bar(label, len(jobs), "fit") as advance, running as done:
        for result in done:
            results.append(result)
            advance()
    return results


@cache
def _blas_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the last of any overlapping blocks puts it back."""
    pools = _blas_pools()
    with _BLAS_LOCK:
        limits = _blas_limits[0] if _blas_limits else [pool.get_num_threads() for pool in pools]
        _blas_limits.append(limits)
        for pool in pools:
            pool.set_num_threads(1)
    try:
        yield
    finally:
        with _BLAS_LOCK:
            _blas_limits.pop()
            for pool, threads in zip(pools, limits, strict=True):
                pool.set_num_threads(1 if _blas_limits else threads)
