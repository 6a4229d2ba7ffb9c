"""Telling a program's own waiting from its wait for a CPU, by the scheduler's statistics of its threads."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .system import SYSTEM

if TYPE_CHECKING:
    from subprocess import Popen

# A thread may wait for a CPU this many times as long as the busiest one, for each moment of work, and still count.
_PLAUSIBLE_WAIT = 8
# Threads may end unnoticed, and their statistics go with them. Beyond this share of the work, too much is missing.
_MOST_UNSEEN = 0.1
# They are short, and so may have waited this many times as long as the others for each moment of work.
_UNSEEN_WAIT = 3

_last_seen: dict[int, tuple[int, int]] = {}  # by thread, how long it has run and has waited for a CPU
_ended = [0, 0]  # The same of all threads that have ended, as they were last seen.
_ENDED = 0  # They count as one thread, with this number.
# These threads of sessions work only while their caller is awake, so their time hides none of its waiting.
_helpers: set[int] = set()
_helped = [0]  # how long they have run and have waited for a CPU


def read_the_tree() -> tuple[int, dict[int, tuple[int, int]]]:
    """The CPU time of the living descendants, and what each thread of the process tree has run and queued."""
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
    _note(threads)
    threads[_ENDED] = _ended[0], _ended[1]
    return sum(map(SYSTEM.cpu_ns_of, descendants)), threads


def held_up_ns(threads: dict[int, tuple[int, int]]) -> int:
    """The wall time that the wait for a CPU has added so far, less what helpers have saved by working in parallel."""
    return sum(queued for _, queued in threads.values()) - _helped[0]


def _note(threads: dict[int, tuple[int, int]]) -> None:
    for thread in _helpers & threads.keys():
        _helped[0] += sum(threads[thread]) - sum(_last_seen.get(thread, ()))
    _last_seen.update(threads)


def _schedules_of(pid: int, threads: Iterable[int]) -> dict[int, tuple[int, int]]:
    found = {}
    for thread in threads:
        with contextlib.suppress(OSError, ValueError):  # It has ended meanwhile.
            found[thread] = SYSTEM.schedule_of(pid, thread)
    return found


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


def _note_before_they_end(threads: Iterable[int]) -> None:
    """The scheduler's statistics of a thread go with it. These threads are of this process."""
    _note(_schedules_of(os.getpid(), threads))


class PoolWatch:
    """A session holds it as its last attribute, so it goes just after the session's threads do."""

    def __init__(self, session: object, older_threads: Iterable[int]) -> None:
        self._threads = set(SYSTEM.threads_of(os.getpid())).difference(older_threads)
        self._idle_before: int | None = None
        weakref.finalize(session, self._before_the_end).atexit = False

    def count_as_helpers(self) -> None:
        """On the CPU provider, the thread that calls a session spins until its pools have done their work."""
        of_python = {thread.native_id for thread in threading.enumerate()}
        if None not in of_python:  # One that is just starting could be taken for the session's.
            _helpers.update(self._threads - of_python)

    def count_as_workers(self) -> None:
        """Their caller may sleep while they work."""
        _helpers.difference_update(self._threads)

    def _before_the_end(self) -> None:
        _note_before_they_end(self._threads)
        self.count_as_workers()
        self._idle_before = _idle_ns()

    def __del__(self) -> None:
        """The session has waited for its threads to end, and those only for a CPU."""
        if self._idle_before is not None:
            _ended[1] += max(0, _idle_ns() - self._idle_before)


def _idle_ns() -> int:
    return time.perf_counter_ns() - time.process_time_ns()


def watch_python_s_threads() -> None:
    """Each notes its own statistics as the last thing that it does."""
    run = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def run_and_note(thread: threading.Thread) -> None:
        run(thread)
        _note_before_they_end([threading.get_native_id()])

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
