"""What the tracer reads at each step: a thread's time, or the process's memory."""

from __future__ import annotations

import contextlib
import gc
import os
import re
import threading
import time
from typing import Any

from .. import clocks
from ..processes import HAS_SCHEDULER_STATISTICS, schedule_of
from .tracer import Node

_GAP_NS = 100_000  # A thread that has not run for this long has waited for something.
_MEMORY_INTERVAL_NS = 200_000  # Reading memory takes a tenth of this.
_STATUS_FIELD = re.compile(rb"Vm(HWM|RSS):\s*(\d+)")
_SAME_SIZE = 0.1
_STEPS_IN_A_LIBRARY_CALL = 0.2  # The tracer only looks at such a call, and reads no clock.


class _Collecting(threading.local):
    began_ns = 0
    total_ns = 0


_COLLECTING = _Collecting()


def charge_garbage_collection_to(node: Node) -> None:
    """A collection halts whichever line happens to run, and can take longer than many calls."""

    def note(phase: str, info: Any) -> None:
        now = time.thread_time_ns() if clocks.FINE else time.perf_counter_ns()
        if phase == "start":
            _COLLECTING.began_ns = now
        else:
            _COLLECTING.total_ns += now - _COLLECTING.began_ns
            node.cpu_ns += now - _COLLECTING.began_ns

    gc.callbacks.append(note)


class TimeMeter:
    """It is made in the thread that it measures. Only the main thread's waiting holds a call up for certain."""

    def __init__(self) -> None:
        self._is_main = threading.current_thread() is threading.main_thread()
        self._cpu, self._wall = self._read()
        self._queued = self._read_queued()

    def charge(self, node: Node, library_calls: int) -> None:
        cpu, wall = self._read()
        spent = cpu - self._cpu
        away = wall - self._wall - spent
        self._cpu = cpu
        self._wall = wall
        node.cpu_ns += spent
        node.steps += 1 + library_calls * _STEPS_IN_A_LIBRARY_CALL
        if away > _GAP_NS and self._is_main:
            queued = self._read_queued()
            node.waited_ns += max(0, away - (queued - self._queued))
            self._queued = queued

    def _read(self) -> tuple[int, int]:
        """CPU time and wall time. Where the first ticks too coarsely, the main thread has wall time for both."""
        if not self._is_main:
            return (time.thread_time_ns() - _COLLECTING.total_ns if clocks.FINE else 0), 0
        wall = time.perf_counter_ns() - clocks.UNTIMED.wall
        cpu = time.thread_time_ns() - clocks.UNTIMED.calling_thread if clocks.FINE else wall
        collecting = _COLLECTING.total_ns
        return cpu - collecting, wall - collecting

    def _read_queued(self) -> int:
        if not (HAS_SCHEDULER_STATISTICS and self._is_main):
            return 0
        return schedule_of(f"/proc/self/task/{os.getpid()}")[1]


class Peak:
    def __init__(self) -> None:
        self.bytes = 0
        self.holders: dict[Node, int] = {}


class MemoryMeter:
    """Charges each rise of the resident size to the line that was running, so native memory counts like Python's.

    All threads share it.
    """

    def __init__(self) -> None:
        self.overall = Peak()
        self.lately = Peak()
        self._holders: dict[Node, int] = {}  # The one that grew last comes last.
        self._resident, self._high_water = read_memory()
        self._read_at = 0
        self._lock = threading.Lock()

    def charge(self, node: Node, library_calls: int) -> None:
        now = time.perf_counter_ns()
        if now - self._read_at > _MEMORY_INTERVAL_NS and self._lock.acquire(blocking=False):
            self._read_at = now
            try:
                self._update(node)
            finally:
                self._lock.release()

    def forget_lately(self) -> None:
        with self._lock:
            with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as stream:
                stream.write("5")  # This resets the high-water mark.
            self._high_water = read_memory()[1]
            self.lately = Peak()

    def _update(self, node: Node) -> None:
        resident, high_water = read_memory()
        highest = high_water if high_water > self._high_water else resident
        for peak in (self.overall, self.lately):
            if highest > peak.bytes:
                peak.bytes = highest
                peak.holders = dict(self._holders)
                peak.holders[node] = peak.holders.get(node, 0) + max(0, highest - self._resident)
        if resident > self._resident:
            self._holders[node] = self._holders.pop(node, 0) + resident - self._resident
        elif resident < self._resident:
            release(self._holders, self._resident - resident)
        self._resident = resident
        self._high_water = high_water


def release(holders: dict[Node, int], freed: int) -> None:
    """Nothing tells whose memory was freed. It is taken from a holder of just that much, or else from the latest."""
    latest_first = list(reversed(holders))
    of_that_size = [node for node in latest_first if abs(holders[node] - freed) <= _SAME_SIZE * freed]
    for node in dict.fromkeys(of_that_size[:1] + latest_first):
        taken = min(freed, holders[node])
        holders[node] -= taken
        freed -= taken
        if not holders[node]:
            del holders[node]
        if not freed:
            return


def read_memory() -> tuple[int, int]:
    """The resident size and its high-water mark, in bytes. What cannot be read is 0."""
    with contextlib.suppress(OSError, KeyError), open("/proc/self/status", "rb", buffering=0) as stream:
        kilobytes = dict(_STATUS_FIELD.findall(stream.read(2**13)))
        return int(kilobytes[b"RSS"]) * 1024, int(kilobytes.get(b"HWM", 0)) * 1024
    with contextlib.suppress(ImportError):  # Another interpreter than ours may lack it.
        import psutil

        return int(psutil.Process().memory_info().rss), 0
    return 0, 0
