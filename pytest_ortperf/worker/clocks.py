"""The timing loops."""

from __future__ import annotations

import itertools
import sys
import time
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from .messages import Taken, Turned

# Windows counts CPU time in steps of 15.6 ms, too coarse for one call.
cpu_ns = time.perf_counter_ns if sys.platform == "win32" else time.process_time_ns
_SHORTEST_BATCH_NS = 200_000


class Stopwatch:
    def __init__(self) -> None:
        self._cpu, self._wall = cpu_ns(), time.perf_counter_ns()

    def read(self) -> Taken:
        return Taken((time.perf_counter_ns() - self._wall) / 1e6, (cpu_ns() - self._cpu) / 1e6)


def time_calls(run: Callable[[Any, Any], Any], feeds: Sequence[Any], most: int, seconds: float) -> array[int]:
    """Wall time of each call, in ns. Only the call lies between the two readings of the clock."""
    samples = array("q")
    clock = time.perf_counter_ns
    deadline = clock() + int(seconds * 1e9)
    for feed in itertools.islice(itertools.cycle(feeds), most):
        start = clock()
        run(None, feed)
        end = clock()
        samples.append(end - start)
        if end >= deadline:
            break
    return samples


def take_turn(run: Callable[[Any, Any], Any], feeds: Sequence[Any], seconds: float, call_ns: float) -> Turned:
    """CPU and wall ms per call, in batches long enough to dwarf the microsecond that reading CPU time costs."""
    batch = list(feeds) * max(1, int(_SHORTEST_BATCH_NS / (call_ns * len(feeds))))
    cpu: list[float] = []
    wall: list[float] = []
    spent = 0.0
    whole = Stopwatch()
    while not cpu or spent < seconds * 1e3:
        watch = Stopwatch()
        for feed in batch:
            run(None, feed)
        taken = watch.read()
        cpu.append(taken.cpu_ms / len(batch))
        wall.append(taken.wall_ms / len(batch))
        # CPU time, where there is any, so that a turn that was descheduled still gets its calls.
        spent += max(min(taken.cpu_ms, taken.wall_ms), taken.wall_ms / 4)
    return Turned(cpu, wall, whole.read().cpu_ms)
