"""Progress bars: on a terminal, for work that lasts, unless the caller decides."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

QUIET_SECONDS = 1.0  # Work that ends sooner needs no bar.

_wanted: ContextVar[bool | None] = ContextVar("progress", default=None)


@contextmanager
def showing(progress: bool | None) -> Iterator[None]:
    """Within the block, show bars always (True), never (False) or as already set (None)."""
    token = _wanted.set(_wanted.get() if progress is None else progress)
    try:
        yield
    finally:
        _wanted.reset(token)


def _shown() -> bool:
    wanted = _wanted.get()
    return sys.stderr is not None and sys.stderr.isatty() if wanted is None else wanted


def notice(text: str) -> AbstractContextManager[object]:
    """A line that stands while the block runs, wherever a bar would."""
    if not _shown():
        return nullcontext()
    from tqdm import tqdm

    return tqdm(desc=text, bar_format="{desc}", leave=False)


@contextmanager
def bar(label: str, total: int | None = None, unit: str = "it") -> Iterator[Callable[..., object]]:
    """Yield a function that advances the bar by its argument, or by one."""
    if not _shown():
        yield lambda count=1: None
        return
    from tqdm import tqdm

    delay = 0.0 if _wanted.get() else QUIET_SECONDS
    large = total is None or total > 10_000
    with tqdm(
        desc=label, total=total, unit=unit, unit_scale=large, delay=delay, leave=False
    ) as meter:
        yield meter.update
