"""The clocks of a worker. They cover its whole process tree."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .messages import Taken
from .system import SYSTEM

if TYPE_CHECKING:
    from subprocess import Popen

_COARSE_NS = 50_000
# A thread may wait for a CPU this many times as long as the busiest one, for each moment of work, and still count.
_PLAUSIBLE_WAIT = 8
# Threads may end unnoticed, and their statistics go with them. Beyond this share of the work, too much is missing.
_MOST_UNSEEN = 0.1
# They are short, and so may have waited this many times as long as the others for each moment of work.
_UNSEEN_WAIT = 3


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
    queued: int = 0
    is_entered: bool = False


UNTIMED = Untimed()
_stopped_at: list[int] = []
_last_seen: dict[int, tuple[int, int]] = {}  # by thread, how long it has run and has waited for a CPU
_ended = [0, 0]  # The same of all threads that have ended, as they were last seen.
_ENDED = 0  # They count as one thread, with this number.


@dataclass
class _Reading:
    wall: int
    own: int  # CPU time of this process
    calling_thread: int
    descendants: int
    blocks: int  # how often a thread of this process has given up its CPU to wait
    faults: int
    threads: dict[int, tuple[int, int]]
    untimed_wall: int
    untimed_queued: int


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
        )
        if not FINE:
            self.ticked_ms = taken.cpu_ms
            return Taken(taken.wall_ms, taken.wall_ms, untimed_ms=taken.untimed_ms)
        spent = spent_between(start.threads, end.threads)
        queued = sum(queued for _, queued in spent) - (end.untimed_queued - start.untimed_queued)
        has_blocked = end.blocks > start.blocks  # Otherwise the time that is missing went to the hypervisor.
        waited, taken.served = waiting_of(spent, cpu, wall - cpu - queued if has_blocked else 0)
        taken.waited_ms = waited / 1e6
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
    wall, own, calling_thread, descendants, queued = _stopped_at
    descendants_now, queued_now = _read_totals()
    UNTIMED.descendants += descendants_now - descendants
    UNTIMED.queued += max(0, queued_now - queued)
    UNTIMED.calling_thread += time.thread_time_ns() - calling_thread
    UNTIMED.own += time.process_time_ns() - own
    UNTIMED.wall += time.perf_counter_ns() - wall


def wait_for_child(child: Popen[bytes]) -> int:
    """Its exit code. A child's wait for a CPU can be read only between its end and its reaping."""
    if not SYSTEM.sees_threads:
        return child.wait()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    ran, queued = SYSTEM.schedule_of(child.pid, child.pid)
    reaped_before = SYSTEM.own_usage()[1]
    code = child.wait()
    spent = SYSTEM.own_usage()[1] - reaped_before
    if ran > spent / 2:  # Its main thread then stands for the others.
        _last_seen[child.pid] = spent, queued * spent // max(ran, 1)
    return code


def note_before_they_end(threads: Iterable[int]) -> None:
    """The scheduler's statistics of a thread go with it. These threads are of this process."""
    _last_seen.update(_schedules_of(os.getpid(), threads))


def watch_python_s_threads() -> None:
    """Each notes its own statistics as the last thing that it does."""
    run = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def run_and_note(thread: threading.Thread) -> None:
        run(thread)
        note_before_they_end([threading.get_native_id()])

    threading.Thread._bootstrap_inner = run_and_note  # type: ignore[attr-defined]


def spent_between(start: dict[int, tuple[int, int]], end: dict[int, tuple[int, int]]) -> list[tuple[int, int]]:
    """What each thread ran and queued. One that has ended meanwhile has added all of its life to those that ended."""
    spent = {thread: list(times) for thread, times in end.items()}
    for thread, (ran, queued) in start.items():
        times = spent[thread if thread in spent else _ENDED]
        times[0] -= ran
        times[1] -= queued
    return [(ran, queued) for ran, queued in spent.values()]


def waiting_of(threads: list[tuple[int, int]], cpu: int, missing: int) -> tuple[float, float | None]:
    """How long the code waited, and its share_served() if that is known.

    `missing` is the wall time in which none of `threads` ran or wanted to. Threads that have ended waited for a CPU in
    some of it, which is the machine's load and not the code's cost.
    """
    unseen = max(0, cpu - sum(ran for ran, _ in threads))
    served = share_served(threads)
    if served is None or unseen > _MOST_UNSEEN * cpu:
        return 0, None
    unseen_queued = _UNSEEN_WAIT * unseen * (1 / served - 1)
    waited = max(0, missing - unseen_queued)
    return waited, served if unseen_queued <= _MOST_UNSEEN * (cpu + waited) else None


def share_served(threads: list[tuple[int, int]]) -> float | None:
    """Of the time in which threads wanted a CPU, the share in which they had one. Each is given as (ran, queued).

    An idle thread that yields in a loop, as OpenCV's do, waits all the time on a busy machine and has no work. So a
    wait counts the less, the further it is out of proportion to the busiest thread's.
    """
    busiest_ran, busiest_queued = max(threads, default=(0, 0))
    if busiest_ran <= 0:
        return None
    waited = 0.0
    for ran, queued in threads:
        plausible = _PLAUSIBLE_WAIT * ran * (busiest_ran + busiest_queued) / busiest_ran
        waited += queued if queued <= plausible else plausible**2 / queued
    total = sum(ran for ran, _ in threads)
    return total / (total + waited)


def _read(starting: bool) -> _Reading:
    """The slow readings lie outside the quick ones, so that they do not count as the subject's time."""
    if starting:
        descendants, threads = _read_the_tree()
    blocks, reaped, faults = SYSTEM.own_usage()
    wall, own, calling_thread = _read_quickly()
    if not starting:
        descendants, threads = _read_the_tree()
    return _Reading(
        wall=wall - UNTIMED.wall,
        own=own - UNTIMED.own,
        calling_thread=calling_thread - UNTIMED.calling_thread,
        descendants=descendants + reaped - UNTIMED.descendants,
        blocks=blocks,
        faults=faults,
        threads=threads,
        untimed_wall=UNTIMED.wall,
        untimed_queued=UNTIMED.queued,
    )


def _read_quickly() -> tuple[int, int, int]:
    return time.perf_counter_ns(), time.process_time_ns(), time.thread_time_ns()


def _read_totals() -> tuple[int, int]:
    """The CPU time of all descendants, and the time in which threads have waited for a CPU."""
    living, threads = _read_the_tree()
    return living + SYSTEM.own_usage()[1], sum(queued for _, queued in threads.values())


def _read_the_tree() -> tuple[int, dict[int, tuple[int, int]]]:
    if not SYSTEM.sees_threads:
        return 0, {}
    descendants = SYSTEM.descendants_of(os.getpid())
    threads: dict[int, tuple[int, int]] = {}
    for pid in (os.getpid(), *descendants):
        threads |= _schedules_of(pid, SYSTEM.threads_of(pid))
    for thread in _last_seen.copy().keys() - threads.keys():
        ran, queued = _last_seen.pop(thread, (0, 0))
        _ended[0] += ran
        _ended[1] += queued
    _last_seen.update(threads)
    threads[_ENDED] = _ended[0], _ended[1]
    return sum(map(SYSTEM.cpu_ns_of, descendants)), threads


def _schedules_of(pid: int, threads: Iterable[int]) -> dict[int, tuple[int, int]]:
    found = {}
    for thread in threads:
        with contextlib.suppress(OSError, ValueError):  # It has ended meanwhile.
            found[thread] = SYSTEM.schedule_of(pid, thread)
    return found
