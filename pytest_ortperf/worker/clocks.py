"""The clocks of a worker. They cover its whole process tree."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from .messages import Taken
from .scheduling import held_up_ns, read_the_tree, spent_between, waiting_of
from .system import SYSTEM

_COARSE_NS = 50_000


def _measure_cpu_tick_ns() -> int:
    """Systems claim 1 ns, and tick every 10 ms (gVisor) or 15.6 ms (Windows)."""
    steps: list[int] = []
    last = time.process_time_ns()
    deadline = time.monotonic() + 0.2
    while len(steps) < 3 and time.monotonic() < deadline:
        now = time.process_time_ns()
        if now != last:
            steps.append(now - last)
            last = now
    return min(steps, default=10**9)


CPU_TICK_NS = _measure_cpu_tick_ns()
FINE = CPU_TICK_NS < _COARSE_NS
# Where CPU time ticks too coarsely to time a call, wall time stands in for it.
cpu_ns = time.process_time_ns if FINE else time.perf_counter_ns


@dataclass
class Untimed:
    """The nanoseconds that untimed() has taken off each clock so far."""

    wall: int = 0
    own: int = 0
    calling_thread: int = 0
    descendants: int = 0
    held_up: int = 0
    is_entered: bool = False


UNTIMED = Untimed()
_stopped_at: list[int] = []


@dataclass
class _Reading:
    wall: int
    own: int  # CPU time of this process
    calling_thread: int
    descendants: int
    blocks: int  # how often the calling thread has given up its CPU to wait
    faults: int
    threads: dict[int, tuple[int, int]]
    untimed_wall: int
    held_up: int  # by the wait for a CPU


class Stopwatch:
    """Reads what this process and its descendants have spent since it was made."""

    def __init__(self) -> None:
        self.ticked_ms = 0.0  # what a coarse CPU clock showed at the last reading
        self._start = _read(starting=True)

    def read(self) -> Taken:
        start = self._start
        end = _read(starting=False)
        wall = end.wall - start.wall
        in_children = max(0, end.descendants - start.descendants)
        cpu = end.own - start.own + in_children
        taken = Taken(
            wall_ms=wall / 1e6,
            cpu_ms=cpu / 1e6,
            children_ms=in_children / 1e6,
            calling_thread_ms=(end.calling_thread - start.calling_thread) / 1e6,
            untimed_ms=(end.untimed_wall - start.untimed_wall) / 1e6,
            faults=end.faults - start.faults,
            ended_at=end.wall + end.untimed_wall,
        )
        if not FINE:
            self.ticked_ms = taken.cpu_ms
            return Taken(taken.wall_ms, taken.wall_ms, untimed_ms=taken.untimed_ms)
        spent = spent_between(start.threads, end.threads)
        held_up = end.held_up - start.held_up
        has_blocked = end.blocks > start.blocks  # Otherwise the time that is missing went to the hypervisor.
        waited, taken.served = waiting_of(spent, cpu, wall - cpu - held_up if has_blocked else 0)
        taken.waited_ms = waited / 1e6
        taken.has_blocked = SYSTEM.sees_threads and has_blocked
        return taken


def untimed() -> AbstractContextManager[None]:
    """The clocks stand still meanwhile. Only the main thread can stop them."""
    return _clocks(stopped=True)


def timed() -> AbstractContextManager[None]:
    """They run meanwhile, even within untimed()."""
    return _clocks(stopped=False)


@contextlib.contextmanager
def _clocks(stopped: bool) -> Iterator[None]:
    if UNTIMED.is_entered == stopped or threading.current_thread() is not threading.main_thread():
        yield
        return
    _switch_the_clocks()
    try:
        yield
    finally:
        _switch_the_clocks()


def _switch_the_clocks() -> None:
    UNTIMED.is_entered = not UNTIMED.is_entered
    if UNTIMED.is_entered:
        _stopped_at[:] = *_read_quickly(), *_read_totals()
        return
    wall, own, calling_thread, descendants, held_up = _stopped_at
    descendants_now, held_up_now = _read_totals()
    UNTIMED.descendants += descendants_now - descendants
    UNTIMED.held_up += held_up_now - held_up
    UNTIMED.calling_thread += time.thread_time_ns() - calling_thread
    UNTIMED.own += time.process_time_ns() - own
    UNTIMED.wall += time.perf_counter_ns() - wall


def _read(starting: bool) -> _Reading:
    """The slow readings lie outside the quick ones, so that they do not count as the subject's time."""
    if starting:
        descendants, threads = read_the_tree()
    blocks, reaped, faults = SYSTEM.own_usage()
    wall, own, calling_thread = _read_quickly()
    if not starting:
        descendants, threads = read_the_tree()
    return _Reading(
        wall=wall - UNTIMED.wall,
        own=own - UNTIMED.own,
        calling_thread=calling_thread - UNTIMED.calling_thread,
        descendants=descendants + reaped - UNTIMED.descendants,
        blocks=blocks,
        faults=faults,
        threads=threads,
        untimed_wall=UNTIMED.wall,
        held_up=held_up_ns(threads) - UNTIMED.held_up,
    )


def _read_quickly() -> tuple[int, int, int]:
    return time.perf_counter_ns(), time.process_time_ns(), time.thread_time_ns()


def _read_totals() -> tuple[int, int]:
    """The CPU time of all descendants, and the wall time that the wait for a CPU has added."""
    living, threads = read_the_tree()
    return living + SYSTEM.own_usage()[1], held_up_ns(threads)
