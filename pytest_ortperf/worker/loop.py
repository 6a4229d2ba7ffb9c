"""The plain way of calling: one call after another."""

from __future__ import annotations

import itertools
import os
import time
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .clocks import QueueWatch, Stopwatch, cpu_ns
from .messages import Batches, Timed, Turned

# Long enough to dwarf the microsecond that reading CPU time costs, and the tens that a waiting clock does.
_SHORTEST_BATCH_MS, _SHORTEST_WAITING_BATCH_MS = 0.2, 2


def spent_seconds() -> float:
    """CPU time of this process and of the children that it has waited for."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


class Loop:
    def __init__(self, calls: Sequence[Callable[[], Any]], own_ns: Callable[[], int] = cpu_ns) -> None:
        self.calls, self._own_ns = list(calls), own_ns
        self._shortest_ms = _SHORTEST_BATCH_MS if own_ns is cpu_ns else _SHORTEST_WAITING_BATCH_MS
        self._runs = 0
        self._best_ms: dict[tuple[int, ...], float] = {}  # of one call, by the feeds that it is the mean of

    def time(self, most: int, seconds: float) -> Timed:
        """Only the call lies between the two readings of the clock."""
        start = self._runs % len(self.calls)
        with_cpu = len(self.calls) > 1 or self._best_ms.get((0,), np.inf) > _SHORTEST_BATCH_MS
        wall, cpu, clock = array("q"), array("q", [self._own_ns()]), time.perf_counter_ns
        watch, deadline = Stopwatch(self._own_ns), clock() + int(seconds * 1e9)
        for call in itertools.islice(itertools.cycle(self.calls), start, start + most):
            began = clock()
            call()
            ended = clock()
            wall.append(ended - began)
            if with_cpu:
                cpu.append(self._own_ns())
            if ended >= deadline:
                break
        taken = watch.read()
        self._runs += len(wall)
        if len(self.calls) == 1:
            self._best_ms[0,] = min(wall) / 1e6
        return Timed(taken, np.frombuffer(wall, np.int64), np.diff(cpu) if with_cpu else None)

    def turn(self, parts: list[list[int]], seconds: float, calls: int) -> Turned:
        began = spent_seconds()
        batches = [self._batches(tuple(feeds), seconds, calls) for feeds in parts]
        return Turned(batches, (spent_seconds() - began) * 1e3)

    def _batches(self, feeds: tuple[int, ...], seconds: float, calls: int) -> Batches:
        best = self._best_ms.get(feeds, np.inf)
        batch = [self.calls[feed] for feed in feeds] * max(1, int(self._shortest_ms / (best * len(feeds))))
        found, spent, queue = Batches([], [], len(batch)), 0.0, QueueWatch()
        while not found.cpu_ms or spent < seconds * 1e3 or len(found.cpu_ms) * len(batch) < calls:
            watch = Stopwatch(self._own_ns)
            for call in batch:
                call()
            taken = watch.read()
            found.cpu_ms.append(taken.cpu_ms / len(batch))
            found.wall_ms.append(taken.wall_ms / len(batch))
            # CPU time, where there is any, so that a turn that was descheduled still gets its calls.
            spent += max(min(taken.cpu_ms, taken.wall_ms), taken.wall_ms / 4)
        found.served = queue.served()
        self._best_ms[feeds] = max(1e-6, min(best, *found.wall_ms))
        return found
