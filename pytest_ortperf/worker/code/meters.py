"""What the sampler reads: the time of each thread, and the memory of the process."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable

from .. import clocks
from ..system import SYSTEM
from .sampler import Path

# Only Linux tells one thread about another. Elsewhere the main thread stands for all, and is timed by the wall clock.
SEES_THREADS = SYSTEM.sees_threads and clocks.FINE
own_thread_ns = time.thread_time_ns if SEES_THREADS else time.perf_counter_ns

_SAME_SIZE = 0.1


class ThreadMeter:
    def __init__(self) -> None:
        self._readings: dict[threading.Thread, int] = {}
        self.lap()

    def lap(self) -> dict[threading.Thread, int]:
        """The nanoseconds that each thread has worked since the last lap."""
        before = self._readings
        self._readings = _read_threads()
        return {thread: ns - before.get(thread, 0) for thread, ns in self._readings.items()}


def _read_threads() -> dict[threading.Thread, int]:
    if not SEES_THREADS:
        return {threading.main_thread(): time.perf_counter_ns()}
    readings = {}
    for thread in threading.enumerate():
        with contextlib.suppress(OSError):  # It has just ended.
            if thread.native_id:
                readings[thread] = SYSTEM.cpu_ns_of_thread(thread.native_id)
    return readings


class MemoryMeter:
    """Charges each rise to a path, so native memory counts like Python's. `read` gives the size and its record."""

    def __init__(self, read: Callable[[], tuple[int, int]]) -> None:
        self.holders: dict[Path, int] = {}  # The one that grew last comes last.
        self.at_the_peak: dict[Path, int] = {}
        self._read = read
        self._size, self._high_water = read()
        self._peak = 0
        self._lock = threading.Lock()

    def charge(self, path: Path) -> None:
        # Nobody waits for the lock, since a forked process may have inherited it closed.
        if self._lock.acquire(blocking=False):
            self._update(path)
            self._lock.release()

    def forget_the_peak(self) -> None:
        with self._lock:
            SYSTEM.reset_peak(os.getpid())
            self._high_water = self._read()[1]
            self._peak = 0

    def _update(self, path: Path) -> None:
        size, high_water = self._read()
        highest = high_water if high_water > self._high_water else size
        if highest > self._peak:
            self._peak = highest
            self.at_the_peak = self.holders | {path: self.holders.get(path, 0) + max(0, highest - self._size)}
        if size > self._size:
            self.holders[path] = self.holders.pop(path, 0) + size - self._size
        elif size < self._size:
            release(self.holders, self._size - size)
        self._size = size
        self._high_water = high_water


def release(holders: dict[Path, int], freed: int) -> None:
    """Nothing tells whose memory was freed. It is taken from a holder of just that much, or else from the latest."""
    latest_first = list(reversed(holders))
    of_that_size = [path for path in latest_first if abs(holders[path] - freed) <= _SAME_SIZE * freed]
    for path in dict.fromkeys(of_that_size[:1] + latest_first):
        taken = min(freed, holders[path])
        holders[path] -= taken
        freed -= taken
        if not holders[path]:
            del holders[path]
        if not freed:
            return
