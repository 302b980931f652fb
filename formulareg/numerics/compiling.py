"""The one way to declare a compiled loop. Importing this module loads numba."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(*fastmath: str) -> Callable[[Function], Function]:
    """`fastmath` names the liberties that LLVM may take, such as "reassoc" to reorder sums."""

    def declare(function: Function) -> Function:
        compiled = numba.njit(nogil=True, error_model="numpy", fastmath=set(fastmath))(function)
        with suppress(RuntimeError):  # No folder may be writable. Each process then compiles.
            compiled.enable_caching()
        return cast(Function, compiled)

    return declare
