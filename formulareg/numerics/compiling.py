"""The one way to declare a compiled loop. Importing this module loads numba."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from formulareg import progress

Function = TypeVar("Function", bound=Callable[..., object])

COMPILING = "Compiling for large data. This takes a few seconds, and is saved for next time."


class _Announcer(event.Listener):
    """Says why we wait. numba compiles in one thread at a time, and loading a cache is no event."""

    def __init__(self) -> None:
        self.open: list[ExitStack] = []

    def on_start(self, happening: event.Event) -> None:
        self.open.append(stack := ExitStack())
        module = happening.data["dispatcher"].py_func.__module__ or ""
        if len(self.open) == 1 and module.startswith("formulareg."):
            stack.enter_context(progress.notice(COMPILING))
            if gc.isenabled():  # Collecting would add a tenth to the wait.
                gc.disable()
                stack.callback(gc.enable)

    def on_end(self, happening: event.Event) -> None:
        if self.open:  # Another thread may have been compiling when this module was imported.
            self.open.pop().close()


event.register("numba:compile", _Announcer())


def kernel(*fastmath: str) -> Callable[[Function], Function]:
    """`fastmath` names the liberties that LLVM may take, such as "reassoc" to reorder sums."""

    def declare(function: Function) -> Function:
        compiled = numba.njit(nogil=True, **_options(fastmath))(function)
        with suppress(RuntimeError):  # No folder may be writable. Each process then compiles.
            compiled.enable_caching()
        return cast(Function, compiled)

    return declare


def inner(*fastmath: str) -> Callable[[Function], Function]:
    """For what only kernels call. It compiles sooner, since Python needs no way in."""
    return register_jitable(**_options(fastmath))


def _options(fastmath: tuple[str, ...]) -> dict[str, Any]:
    return {"error_model": "numpy", "fastmath": set(fastmath), "no_cfunc_wrapper": True}
