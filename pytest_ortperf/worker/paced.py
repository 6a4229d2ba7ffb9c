"""Calling as a service is called: by several threads at once, or on a schedule."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from .clocks import FINE, QueueWatch, Stopwatch, cpu_clock_step_ns
from .loop import Loop, spent_seconds
from .messages import Batches, Pace, Taken, Timed, Turned

_Result = TypeVar("_Result")
_CALLERS_TURN, _RATE_TURN = 0.04, 0.1  # seconds, at least
_TICKS_IN_A_TURN = 12  # of a coarse CPU clock
_LONGEST_IDLE = 0.5  # seconds after a call that a turn waits; a pool has stopped spinning by then


class Callers:
    """Each thread makes one call after another."""

    def __init__(self, calls: Sequence[Callable[[], Any]], own_ns: Callable[[], int], pace: Pace) -> None:
        self.calls, self._own_ns, self._count = list(calls), own_ns, pace.callers or 1
        self._pool = ThreadPoolExecutor(self._count)
        self._order = itertools.cycle(self.calls)
        # The pool makes its threads when they are first needed, and that time would count against the first calls.
        self._in_each(threading.Barrier(self._count).wait)

    def time(self, most: int, seconds: float) -> Timed:
        return self._serve(self._order, math.ceil(most / self._count), seconds, 1)

    def turn(self, parts: list[list[int]], seconds: float, calls: int) -> Turned:
        began, chosen, queue = spent_seconds(), [self.calls[feed] for feed in parts[0]], QueueWatch()
        timed = self._serve(itertools.cycle(chosen), 10**6, max(seconds, _CALLERS_TURN), max(2, len(chosen)))
        count = len(timed.ns)
        batches = Batches([timed.taken.cpu_ms / count], [1e3 / (timed.per_second or 1)], count, queue.served())
        return Turned([batches], (spent_seconds() - began) * 1e3)

    def _serve(self, order: Any, most: int, seconds: float, least: int) -> Timed:
        def caller() -> tuple[list[int], float]:
            taken: list[int] = []
            ended = start
            while len(taken) < least or (len(taken) < most and ended < start + seconds * 1e9):
                call, began = next(order), time.perf_counter_ns()
                call()
                ended = time.perf_counter_ns()
                taken.append(ended - began)
            return taken, len(taken) / max(ended - start, 1) * 1e9

        watch, start = Stopwatch(self._own_ns), time.perf_counter_ns()
        found = self._in_each(caller)
        ns = np.array([each for taken, _ in found for each in taken])
        return Timed(watch.read(), ns, per_second=sum(speed for _, speed in found))

    def _in_each(self, work: Callable[[], _Result]) -> list[_Result]:
        if self._count == 1:
            return [work()]
        return [future.result() for future in [self._pool.submit(work) for _ in range(self._count)]]


class Rate(Callers):
    """A call's latency counts from its scheduled start, so that a backlog shows."""

    def __init__(self, calls: Sequence[Callable[[], Any]], own_ns: Callable[[], int], pace: Pace) -> None:
        super().__init__(calls, own_ns, pace)
        self._period, self._lock = 1 / (pace.rate or 1), threading.Lock()
        self._due: float | None = None
        self._tick = 0 if FINE else cpu_clock_step_ns() / 1e9
        self._in_calls: list[float] = []  # seconds, of the schedule that was last kept

    def time(self, most: int, seconds: float) -> Timed:
        began, cpu = time.perf_counter(), spent_seconds()
        self._due = began if self._due is None else self._due
        latencies = self._keep_schedule(self._order, most, began + seconds)
        _sleep_until(min(self._due, began + seconds))
        taken = Taken((time.perf_counter() - began) * 1e3, self._resolved(spent_seconds() - cpu) * 1e3)
        return Timed(taken, (np.array(latencies) * 1e9).astype(np.int64))

    def turn(self, parts: list[list[int]], seconds: float, calls: int) -> Turned:
        """Its figure is the percent of a core that the schedule takes."""
        chosen = [self.calls[feed] for feed in parts[0]]
        count = max(len(chosen), math.ceil(max(_RATE_TURN, _TICKS_IN_A_TURN * self._tick) / self._period))
        began, cpu = time.perf_counter(), spent_seconds()
        self._due = began
        # A rate that cannot be kept must not make the turn endless.
        latencies = self._keep_schedule(itertools.cycle(chosen), count, began + count * self._period)
        _sleep_until(min(self._due, time.perf_counter() + _LONGEST_IDLE))
        cpu = self._resolved(spent_seconds() - cpu)
        percent = cpu / (len(latencies) * self._period) * 100
        return Turned([Batches([percent], [percent], 1)], cpu * 1e3)

    def _resolved(self, cpu: float) -> float:
        """A coarse clock misses short calls. Their own time stands in, unless it saw clearly more, such as spinning."""
        in_calls = float(np.median(self._in_calls)) * len(self._in_calls) if self._tick and self._in_calls else 0
        return in_calls if self._tick and cpu < 1.5 * in_calls + 2.5 * self._tick else cpu

    def _keep_schedule(self, order: Any, most: int, end: float) -> list[float]:
        latencies: list[float] = []
        self._in_calls = []
        taken = itertools.count()

        def caller() -> None:
            while True:
                with self._lock:
                    due, number = self._due or 0, next(taken)
                    if number >= most or due > end or (number and time.perf_counter() > end):
                        return
                    self._due, call = due + self._period, next(order)
                _sleep_until(due)
                began = time.perf_counter()
                call()
                latencies.append((ended := time.perf_counter()) - due)
                self._in_calls.append(ended - began)

        self._in_each(caller)
        return latencies


def driver_for(calls: Sequence[Callable[[], Any]], own_ns: Callable[[], int], pace: Pace) -> Loop | Callers:
    if pace.rate or pace.callers:
        return (Rate if pace.rate else Callers)(calls, own_ns, pace)
    return Loop(calls, own_ns)


def _sleep_until(moment: float) -> None:
    if (left := moment - time.perf_counter()) > 0:
        time.sleep(left)
