"""A Dask DataFrame: each partition is folded where it lives, and the states merge in a tree."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import pandas as pd

from formulareg import progress
from formulareg.sources.frames import PandasSource
from formulareg.sources.table import Source, State, Table
from formulareg.sources.text import Header, Spelling

Reader = Callable[[pd.DataFrame], Table]

FAN_IN = 8  # States in one merge: a shallow tree, and no worker holds many at once.


class DaskSource(Source):
    remote = True

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.header = Header(tuple(map(str, frame.columns)))

    def whole(self, names: Sequence[str]) -> None:
        return None

    def tables(self, names: Sequence[str]) -> Iterator[Table]:
        """The one way in which rows come to this process: a partition at a time."""
        read = self._reader(names)
        return (read(part.compute()) for part in self._select(names).to_delayed())

    def each(self, names: Sequence[str], function: Callable[[Table], State]) -> Iterator[State]:
        for task in self._folds(names, lambda tables: [function(t) for t in tables if len(t)]):
            yield from task.compute()

    def reduce(
        self,
        names: Sequence[str],
        fold: Callable[[Iterator[Table]], State],
        merge: Callable[[State, State], State],
    ) -> State:
        from dask import delayed

        states, join = self._folds(names, fold), delayed(partial(_merge, merge), pure=False)
        while len(states) > 1:
            states = [join(*states[at : at + FAN_IN]) for at in range(0, len(states), FAN_IN)]
        return states[0].compute()

    def on_worker(self, job: Callable[[], State]) -> State:
        from dask.base import get_scheduler

        client = getattr(get_scheduler(), "__self__", None)
        if client is None:  # A local scheduler has no cluster to keep the rows on.
            return job()
        future = client.submit(_on_worker, job, pure=False)
        with progress.bar("On a worker", unit="s") as tick:
            while True:
                try:
                    future.exception(timeout=1)
                except TimeoutError:
                    tick()
                else:
                    return future.result()

    def map_rows(self, names: Sequence[str], function: Callable[[Table], Any]) -> Any:
        """A lazy Dask series or frame, partitioned as the data are."""
        frame, apply = self._select(names), partial(_apply, function, self._reader(names))
        return frame.map_partitions(apply, meta=apply(frame._meta))

    def _select(self, names: Sequence[str]) -> Any:
        return self.frame[list(self.frame.columns[list(dict.fromkeys(self.require(names))) or [0]])]

    def _reader(self, names: Sequence[str]) -> Reader:
        return partial(_table, tuple(names), self.spellings, self.apart)

    def _folds(self, names: Sequence[str], fold: Callable[[Iterator[Table]], Any]) -> list[Any]:
        from dask import delayed

        # As a node of its own the fold, which may hold a million levels, is in the graph once.
        shared = delayed(_Shared(fold), pure=False, traverse=False)
        parts, read = self._select(names).to_delayed(), self._reader(names)
        return [delayed(_fold, pure=False)(shared, read, part) for part in parts]


@dataclass(frozen=True, eq=False)
class _Shared:
    """A fold that a worker passes on as the bytes that it came in.

    Pickling it again, while a task fills its caches, can fail; Dask then waits for it for ever.
    """

    fold: Callable[[Iterator[Table]], Any]
    pickled: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _unpickled, (self.pickled or cloudpickle.dumps(self.fold),)


def _unpickled(pickled: bytes) -> _Shared:
    return _Shared(pickle.loads(pickled), pickled)


def _on_worker(job: Callable[[], State]) -> State:
    from distributed import worker_client

    # This gives up the task's thread, which the job's own passes may need.
    with worker_client(), progress.showing(False):
        return job()


def _table(
    names: Sequence[str], spellings: Mapping[str, Spelling], apart: Collection[str], part: Any
) -> Table:
    return PandasSource(part).expecting(spellings, apart).whole(names)


def _apply(function: Callable[[Table], Any], read: Reader, partition: pd.DataFrame) -> Any:
    return function(read(partition))


def _fold(shared: _Shared, read: Reader, partition: pd.DataFrame) -> Any:
    return shared.fold(iter([read(partition)]))


def _merge(merge: Callable[[State, State], State], first: State, *others: State) -> State:
    # A merge may add to its first state, and a task that is run again must find that unchanged.
    return reduce(merge, others, copy.deepcopy(first))
