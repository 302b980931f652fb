"""The LAPACK routines that we take from scipy, on one thread unless the matrix is large.

The wheels of numpy and scipy each bring their own BLAS, whose idle threads spin for a tenth of a
second. A threaded call into one just after a call into the other can stall for that long.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from formulareg.numerics.arrays import Floats
from formulareg.threads import one_blas_thread

THREADED_FROM = 1500**2  # The cells from which threads save more than a stall costs.


def _unthreaded(routine: Callable[..., Any], least: int = 900) -> Callable[..., Any]:
    """With fewer than `least` cells in any argument, BLAS starts no threads."""

    def call(*arguments: Any, **settings: Any) -> Any:
        cells = max([getattr(each, "size", 0) for each in arguments])
        if not least <= cells < THREADED_FROM:
            return routine(*arguments, **settings)
        with one_blas_thread():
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
