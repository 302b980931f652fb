"""Run a job and its peers, and print a row of a Markdown table."""

import gc
import sys
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import formulareg as fr

ROUNDS = 3  # The rivals take turns, so that a slow spell of the machine hits them all.
ROUND_SECONDS = 0.12
SLOW_SECONDS = 1.5  # A peer that takes longer, and four times as long as we do, runs once.


@dataclass(frozen=True)
class Job:
    name: str
    # Makes the data and returns the calls to time by name, ours first. Those that are pairs
    # are a set-up, which is not timed, and a call that takes what it gave.
    prepare: Callable[[], dict]
    goal: float = 2.0  # The ratio to aim for.


def stages(call):
    return call if isinstance(call, tuple) else (lambda: None, lambda _: call())


def one_round(call):
    setup, timed = stages(call)
    time.sleep(0.1)  # Another library's idle threads spin for a while.
    times, deadline = [], time.perf_counter() + ROUND_SECONDS
    while not times or time.perf_counter() < deadline:
        given = setup()
        start = time.perf_counter()
        timed(given)
        times.append(time.perf_counter() - start)
    return min(times)


def best_times(calls):
    """The best time of each call, in seconds."""
    gc.collect()
    best = [one_round(call) for call in calls]
    for _ in range(ROUNDS - 1):
        for place, call in enumerate(calls):
            if place == 0 or best[place] < max(SLOW_SECONDS, 4 * best[0]):
                best[place] = min(best[place], one_round(call))
    return best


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


def agreeing(calls, tolerance=1e-12):
    """The calls, once each peer is seen to give our answer."""
    expected = calls["ours"]()
    for name, call in list(calls.items())[1:]:
        np.testing.assert_allclose(call(), expected, rtol=0, atol=tolerance, err_msg=name)
    return calls


def measured(job):
    """The cells of its row, after the name."""
    calls = job.prepare()
    ours, *others = best_times(list(calls.values()))
    cells = [milliseconds(ours), f"{peak_megabytes(calls['ours']):,.1f}"]
    if not others:
        return [*cells, "none", "", ""]
    theirs, peer = min(zip(others, list(calls)[1:], strict=True))
    return [*cells, peer, milliseconds(theirs), f"{theirs / ours:.1f}"]


def report(title, jobs):
    """Print the table, and return how many jobs could not be timed."""
    if jobs:
        print(f"\n### {title}\n\n| Job | Ours, ms | Peak, MB | Fastest peer | Peer, ms | Ratio |")
        print("|---|--:|--:|---|--:|--:|", flush=True)
    failures = 0
    for job in jobs:
        try:
            cells = measured(job)
        except (ModuleNotFoundError, AssertionError, fr.FormularegError) as error:
            cells, failures = ["", "", f"**{_trouble(error)}**", "", ""], failures + 1
            print(f"{job.name}: {error}", file=sys.stderr)
        print(f"| {job.name} | {' | '.join(cells)} |", flush=True)
    return failures


def _trouble(error):
    if isinstance(error, ModuleNotFoundError):
        return f"{error.name} is missing"
    return "The answers differ" if isinstance(error, AssertionError) else "We refuse it"
