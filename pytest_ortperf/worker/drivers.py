"""Making the calls that a Run asks for: in a loop, from several threads at once, or on a schedule."""

from __future__ import annotations

import itertools
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .clocks import CPU_TICK_NS, FINE, UNTIMED, Stopwatch, cpu_ns
from .messages import Pace, Ran, Run

Callables = Sequence[Callable[[], Any]]  # one for each feed
Returned = TypeVar("Returned")

_LONGEST_IDLE = 0.5  # A pool has stopped spinning this many seconds after a call.


class LoopDriver:
    def __init__(self, calls: Callables) -> None:
        self.calls = list(calls)

    def run(self, request: Run) -> Ran:
        order = itertools.cycle([self.calls[feed] for feed in request.feeds])
        clock = time.perf_counter_ns
        wall = array("q")
        watch = Stopwatch()
        deadline = clock() + request.seconds * 1e9
        cpu = array("q", [_timed_cpu_ns()])
        while len(wall) < request.calls:
            for call in itertools.islice(order, request.batch):
                untimed = UNTIMED.wall
                began = clock()
                call()
                ended = clock()
                wall.append(ended - began - (UNTIMED.wall - untimed))
            cpu.append(_timed_cpu_ns())
            if ended > deadline:
                break
        return Ran(watch.read(), wall, array("q", (after - before for before, after in itertools.pairwise(cpu))))


class CallersDriver:
    """Each of several threads makes one call after another."""

    def __init__(self, calls: Callables, callers: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self.calls = list(calls)
        self._callers = callers
        self._pool = ThreadPoolExecutor(callers)
        # The pool makes its threads when they are first needed, and that time would count against the first calls.
        self._in_every_caller(threading.Barrier(callers).wait)

    def run(self, request: Run) -> Ran:
        order = itertools.cycle([self.calls[feed] for feed in request.feeds])
        share = -(-request.calls // self._callers)

        def caller() -> tuple[list[int], float]:
            wall: list[int] = []
            ended = start
            while not wall or (len(wall) < share and ended < start + request.seconds * 1e9):
                call = next(order)
                began = time.perf_counter_ns()
                call()
                ended = time.perf_counter_ns()
                wall.append(ended - began)
            return wall, len(wall) / max(ended - start, 1) * 1e9

        watch = Stopwatch()
        start = time.perf_counter_ns()
        found = self._in_every_caller(caller)
        latencies = array("q", (ns for wall, _ in found for ns in wall))
        return Ran(watch.read(), latencies, per_second=sum(speed for _, speed in found))

    def _in_every_caller(self, work: Callable[[], Returned]) -> list[Returned]:
        if self._callers == 1:
            return [work()]
        futures = [self._pool.submit(work) for _ in range(self._callers)]
        return [future.result() for future in futures]


class RateDriver(CallersDriver):
    """Calls are due at fixed times. A call's latency counts from then, so that a backlog shows."""

    def __init__(self, calls: Callables, callers: int, rate: float) -> None:
        super().__init__(calls, callers)
        self._period = 1 / rate

    def run(self, request: Run) -> Ran:
        numbers = itertools.count()
        latencies: list[float] = []
        durations: list[float] = []

        def caller() -> None:
            for number in numbers:
                due = start + number * self._period
                if number and (number >= request.calls or max(due, time.perf_counter()) > start + request.seconds):
                    return
                _sleep_until(due)
                began = time.perf_counter()
                self.calls[request.feeds[number % len(request.feeds)]]()
                ended = time.perf_counter()
                latencies.append(ended - due)
                durations.append(ended - began)

        watch = Stopwatch()
        start = time.perf_counter()
        self._in_every_caller(caller)
        # What a pool burns after the last call is part of its cost.
        _sleep_until(min(start + len(latencies) * self._period, time.perf_counter() + _LONGEST_IDLE))
        taken = watch.read()
        taken.waited_ms = 0  # It waits for its schedule.
        if not FINE:
            taken.cpu_ms = _despite_a_coarse_clock(
                watch.ticked_ms, sorted(durations)[len(durations) // 2] * len(durations) * 1e3
            )
        seconds = max(taken.wall_ms / 1e3, len(latencies) * self._period)
        return Ran(taken, array("q", (int(each * 1e9) for each in latencies)), per_second=len(latencies) / seconds)


def driver_for(calls: Callables, pace: Pace) -> CallersDriver:
    if pace.rate:
        return RateDriver(calls, pace.callers or 1, pace.rate)
    return CallersDriver(calls, pace.callers or 1)


def _timed_cpu_ns() -> int:
    return cpu_ns() - (UNTIMED.own if FINE else UNTIMED.wall)


def _despite_a_coarse_clock(cpu_ms: float, in_calls_ms: float) -> float:
    """A coarse clock misses short calls. Their own time stands in, unless it saw clearly more, such as spinning."""
    by_chance = 1.5 * in_calls_ms + 2.5 * CPU_TICK_NS / 1e6
    return in_calls_ms if cpu_ms < by_chance else cpu_ms


def _sleep_until(moment: float) -> None:
    left = moment - time.perf_counter()
    if left > 0:
        time.sleep(left)
