"""The LAPACK routines that we take from scipy, on one thread unless the matrix is large.

The wheels of numpy and scipy each bring their own BLAS, whose idle threads spin for a tenth of a
second. A threaded call into one just after a call into the other can stall for that long.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import lapack

from formulareg.numerics.arrays import Floats

THREADED_FROM = 1500**2  # The cells from which threads save more than a stall costs.
_ONE_AT_A_TIME = threading.Lock()  # The limit is the whole process's, and must be put back.
_limits: list[list[int]] = []  # Those to put back, once for each open block of `one_thread`.


@cache
def _pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_thread() -> Iterator[None]:
    """BLAS starts no threads within. The last of any overlapping blocks puts the limits back."""
    with _ONE_AT_A_TIME:
        limits = _limits[0] if _limits else [pool.get_num_threads() for pool in _pools()]
        _limits.append(limits)
        for pool in _pools():
            pool.set_num_threads(1)
    try:
        yield
    finally:
        with _ONE_AT_A_TIME:
            _limits.pop()
            for pool, threads in zip(_pools(), limits, strict=True):
                pool.set_num_threads(1 if _limits else threads)


def _unthreaded(routine: Callable[..., Any], least: int = 900) -> Callable[..., Any]:
    """With fewer than `least` cells in any argument, BLAS starts no threads."""

    def call(*arguments: Any, **settings: Any) -> Any:
        cells = max([getattr(each, "size", 0) for each in arguments])
        if not least <= cells < THREADED_FROM:
            return routine(*arguments, **settings)
        with one_thread():
            return routine(*arguments, **settings)

    return call


dgeqrf = _unthreaded(lapack.dgeqrf)
dgetrf = _unthreaded(lapack.dgetrf)
dgtsv = lapack.dgtsv
dormqr = _unthreaded(lapack.dormqr, least=400)
dposv = _unthreaded(lapack.dposv)
dpotrf = _unthreaded(lapack.dpotrf, least=10_000)
dpotri = _unthreaded(lapack.dpotri, least=10_000)
dsytrd = _unthreaded(lapack.dsytrd)
dtpqrt = _unthreaded(lapack.dtpqrt)
dtrtri = _unthreaded(lapack.dtrtri, least=10_000)
dtrtrs = _unthreaded(lapack.dtrtrs, least=2)
_dgetrs_of_several = _unthreaded(lapack.dgetrs, least=2)


def cholesky(matrix: Floats) -> Floats:
    """The upper factor. Unlike scipy's, numpy's lets other threads run meanwhile."""
    return np.asarray(np.linalg.cholesky(matrix).T, float)


def solve_positive(matrix: Floats, side: Floats) -> Floats:
    upper = cholesky(matrix)
    return lapack.dtrtrs(upper, lapack.dtrtrs(upper, side, trans=1)[0])[0]


def dgetrs(factor: Any, order: Any, sides: Any, transposed: bool = False) -> Any:
    """Only several right sides are shared out, and those at any size."""
    routine = _dgetrs_of_several if sides.ndim > 1 else lapack.dgetrs
    return routine(factor, order, sides, transposed)
