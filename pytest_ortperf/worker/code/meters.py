"""What the sampler reads: the time of each thread, and the memory of the process.

Files of /proc stay open, since each system call lets a thread run on from where it was seen.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import threading
import time
from collections.abc import Callable

from .. import clocks
from ..processes import HAS_SCHEDULER_STATISTICS
from .sampler import Path

# Only Linux tells one thread about another. Elsewhere the main thread stands for all, and is timed by the wall clock.
SEES_THREADS = HAS_SCHEDULER_STATISTICS and clocks.FINE
own_thread_ns = time.thread_time_ns if SEES_THREADS else time.perf_counter_ns

_STATUS_FIELD = re.compile(rb"Vm(HWM|RSS):\s*(\d+)")
_SAME_SIZE = 0.1


class ThreadMeter:
    def __init__(self) -> None:
        self._readings: dict[threading.Thread, int] = {}
        self._states: dict[threading.Thread, int] = {}
        self.lap()

    def lap(self) -> dict[threading.Thread, int]:
        """The nanoseconds that each thread has worked since the last lap."""
        before = self._readings
        self._readings = _read_threads()
        for ended in self._states.keys() - self._readings.keys():
            os.close(self._states.pop(ended))
        return {thread: ns - before.get(thread, 0) for thread, ns in self._readings.items()}

    def is_asleep(self, thread: threading.Thread) -> bool:
        """One that only waits for us is not, since the reading releases the GIL."""
        if not SEES_THREADS:
            return False
        with contextlib.suppress(OSError):  # It has just ended.
            if thread not in self._states:
                self._states[thread] = os.open(f"/proc/self/task/{thread.native_id}/stat", os.O_RDONLY)
            return b") R " not in os.pread(self._states[thread], 64, 0)
        return False


def _read_threads() -> dict[threading.Thread, int]:
    if not SEES_THREADS:
        return {threading.main_thread(): time.perf_counter_ns()}
    readings = {}
    for thread in threading.enumerate():
        with contextlib.suppress(OSError):  # It has just ended.
            if thread.native_id:
                readings[thread] = cpu_ns_of_thread(thread.native_id)
    return readings


def cpu_ns_of_thread(native_id: int) -> int:
    """This is the clock that pthread_getcpuclockid names. That function can crash on a thread that has ended."""
    return time.clock_gettime_ns(~native_id << 3 | 6) if SEES_THREADS else 0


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
            with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as stream:
                stream.write("5")  # This resets the high-water mark.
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


@functools.cache
def _status_file() -> int:
    return os.open("/proc/self/status", os.O_RDONLY)


def read_memory() -> tuple[int, int]:
    """The size that a verdict goes by on this system, and its high-water mark, in bytes. What cannot be read is 0."""
    if sys.platform == "darwin":
        import ctypes

        from ..footprint import read_footprint

        return read_footprint(ctypes.CDLL(None), os.getpid()) or (0, 0)
    if sys.platform == "linux":
        kilobytes = dict(_STATUS_FIELD.findall(os.pread(_status_file(), 2**13, 0)))
        return int(kilobytes[b"RSS"]) * 1024, int(kilobytes.get(b"HWM", 0)) * 1024
    with contextlib.suppress(ImportError):  # Another interpreter than ours may lack it.
        import psutil

        return int(psutil.Process().memory_info().rss), 0
    return 0, 0
