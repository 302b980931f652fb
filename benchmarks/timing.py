"""Run a job and its peers, and print a row of a Markdown table."""

import gc
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass

SECONDS_EACH = 0.6
MOST_RUNS = 300


@dataclass(frozen=True)
class Job:
    name: str
    # Makes the data and returns the calls to time by name, ours first. Those that are pairs
    # are a set-up, which is not timed, and a call that takes what it gave.
    prepare: Callable[[], dict]
    goal: float = 2.0  # Times the fastest peer.


def stages(call):
    return call if isinstance(call, tuple) else (lambda: None, lambda _: call())


def best_time(call, least_runs=3):
    """The best of several runs. A call of over three seconds runs once."""
    setup, timed = stages(call)
    times = []
    gc.collect()
    time.sleep(0.15)  # Another library's idle threads spin for a while.
    deadline = time.perf_counter() + SECONDS_EACH
    while len(times) < MOST_RUNS and (len(times) < least_runs or time.perf_counter() < deadline):
        given = setup()
        start = time.perf_counter()
        timed(given)
        times.append(time.perf_counter() - start)
        if times[0] > 3 and least_runs == 3:
            break
    return min(times)


def peak_megabytes(call):
    """What Python and numpy allocate at most, beyond the data."""
    setup, timed = stages(call)
    given = setup()
    tracemalloc.start()
    timed(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def milliseconds(seconds):
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def report(title, jobs):
    if not jobs:
        return
    print(
        f"\n### {title}\n\n| Job | Ours, ms | Peak, MB | Fastest peer | Peer, ms | Ratio | Goal |"
    )
    print("|---|--:|--:|---|--:|--:|--:|", flush=True)
    for job in jobs:
        (_, call), *peers = job.prepare().items()
        ours, peak = best_time(call, least_runs=4), peak_megabytes(call)
        cells = ["none", "", "", ""]
        if peers:
            theirs, peer = min((best_time(each), name) for name, each in peers)
            missed = "" if theirs / ours >= job.goal else " **missed**"
            cells = [peer, milliseconds(theirs), f"{theirs / ours:.1f}", f"{job.goal:g}{missed}"]
        print(
            f"| {job.name} | {milliseconds(ours)} | {peak:,.1f} | {' | '.join(cells)} |", flush=True
        )
