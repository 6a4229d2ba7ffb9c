"""Where the time of a user's code goes."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from .. import clocks
from ..messages import Costs
from ..system import SYSTEM
from .meters import SEES_THREADS, ThreadMeter, own_thread_ns
from .profiler import Profiler, samples_of
from .sampler import OURS, Path, keep_sampling
from .tree import OwnFiles

_NS_IN_A_MS = 1e6
_REPORT_INTERVAL = 0.01  # seconds


class TimeProfiler(Profiler):
    """A thread's CPU time goes to the line at which it is next seen awake.

    Only the main thread's waiting counts, since only that holds a call up for certain.
    """

    def __init__(self, tree: OwnFiles, folder: str, in_a_child: bool) -> None:
        super().__init__(tree, folder, in_a_child)
        self._startup = Counter[Path]()
        self._startup_counts = Counter[Path]()
        self._rounds: list[Counter[Path]] = []
        self._call_counts = Counter[Path]()
        self._calls = 0  # in a round
        self._watch = clocks.Stopwatch()
        self._collection = contextlib.ExitStack()
        gc.callbacks.append(self._note_a_collection)
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def pause(self) -> None:
        super().pause()
        self._startup.update(self._collect(self._startup_counts))

    @contextlib.contextmanager
    def starting_up(self) -> Iterator[None]:
        self._resume()
        yield
        self._startup.update(self._collect(self._startup_counts))

    def run(self, call: Callable[[], Any], calls: int) -> None:
        self._calls = calls
        self._resume()
        for _ in range(calls):
            call()
        self._rounds.append(self._collect(self._call_counts))

    def costs(self) -> Costs:
        return Costs(
            startup=samples_of([self._startup], self._startup_counts, _NS_IN_A_MS),
            call=samples_of(self._rounds, self._call_counts, _NS_IN_A_MS, self._calls),
            feeds=self.feeds,
        )

    def report_the_end(self) -> None:
        """A child's waiting counts only now. One that lives on is waiting for work."""
        self._report(self._take_the_work(), self._waited)

    def _start(self) -> None:
        self._threads = ThreadMeter()
        self._inside = {}
        self._owed = Counter[int | None]()  # by thread: its time that no path has been charged with yet
        self._worked = Counter[Path]()
        self._waited = Counter[Path]()
        self._paused = Counter[Path]()  # the part of that in which no other thread or process worked
        self._counts = Counter()
        self._sampled_at = time.perf_counter_ns()
        self._reported_at = self._sampled_at
        self._sampler_ns = 0
        self._pools_ns = 0  # what other threads worked while the main one was in a session
        self._sampler = 0  # To the sampler, which may report before it has been named, this means itself.
        self._sampler = keep_sampling(self._sample)

    def _sample(self) -> dict[threading.Thread, int]:
        now = time.perf_counter_ns()
        laps = self._threads.lap()
        for thread, ns in laps.items():
            self._owed[thread.ident] += ns
            is_main = thread is threading.main_thread()
            if ns or is_main:
                self._charge(thread, wall_ns=now - self._sampled_at if is_main else 0)
        self._sampled_at = now
        if os.getpid() != self._worker and now - self._reported_at > _REPORT_INTERVAL * 1e9:
            self._reported_at = now
            self._report(self._take_the_work(), {})
        return laps

    def _charge(self, thread: threading.Thread, wall_ns: int) -> None:
        owed = 0 if thread.ident in self._inside else self._owed[thread.ident]
        # The thread may enter or leave an untimed stretch while its stack is read.
        path = (OURS,) if clocks.UNTIMED.is_entered else _unless_untimed(self._path_of(thread))
        if SEES_THREADS and SYSTEM.is_asleep(thread.native_id or 0):
            self._waited[path] += wall_ns
            if wall_ns and _is_alone():
                self._paused[path] += wall_ns
            return
        self._owed[thread.ident] -= owed
        spent = self._worked if SEES_THREADS else self._waited  # Wall time may be either.
        spent[path] += owed

    @contextlib.contextmanager
    def _within(self, path: Path) -> Iterator[None]:
        """The clock is that of the process, so a model is charged with its pool. Runs at the same time share it."""
        thread = threading.get_ident()
        self._inside[thread] = path
        own_ns = own_thread_ns()
        all_ns = clocks.cpu_ns()
        try:
            yield
        finally:
            all_ns = clocks.cpu_ns() - all_ns
            own_ns = own_thread_ns() - own_ns
            self._worked[_unless_untimed(path)] += all_ns // max(1, len(self._inside))
            self._owed[thread] -= own_ns
            if thread == threading.main_thread().ident:
                self._pools_ns += all_ns - own_ns
            self._inside.pop(thread, None)

    def _note_a_collection(self, phase: str, info: Any) -> None:
        """A full collection halts whichever line happens to run, and can take longer than many calls."""
        if phase == "stop":
            self._collection.close()
        elif info["generation"] == 2 and threading.get_ident() not in self._inside:
            self._collection.enter_context(self._within((("gc", "", 0),)))

    def _take_the_work(self) -> Counter[Path]:
        """What was charged since it was last taken, and the sampler's own time."""
        worked = self._worked.copy()
        self._worked = Counter()
        sampler_ns = SYSTEM.cpu_ns_of_thread(self._sampler) if SEES_THREADS else 0
        worked[(OURS,)] += sampler_ns - self._sampler_ns
        self._sampler_ns = sampler_ns
        return worked

    def _resume(self) -> None:
        """Forget what was spent between the rounds."""
        list(self._read_reports())
        self._watch = clocks.Stopwatch()
        self._take_the_work()
        self._pools_ns = 0
        self._waited = Counter()
        self._paused = Counter()
        self._counts = Counter()

    def _collect(self, counts: Counter[Path]) -> Counter[Path]:
        """What the process tree has spent since it was resumed. Its sessions and runs are added to `counts`."""
        spent = self._take_the_work()
        waited = self._waited.copy()
        del waited[(OURS,)]
        paused = self._paused.copy()
        counts.update(self._counts.copy())
        taken = self._watch.read()
        by_others = 0.0  # the time that other threads and processes took, with their wait for a CPU
        if SEES_THREADS:
            own_ms = taken.cpu_ms - taken.children_ms
            spent[(("threads", "", 0),)] = int(own_ms * _NS_IN_A_MS) - spent.total()
            by_others = ((taken.cpu_ms - taken.calling_thread_ms) * _NS_IN_A_MS - spent[(OURS,)]) / (taken.served or 1)
            # A session's pool explains only the waiting within sessions.
            in_sessions = sum(ns for path, ns in waited.items() if path and path[-1][0] in ("create", "run"))
            by_others -= max(0, self._pools_ns / (taken.served or 1) - in_sessions)
        if taken.children_ms:
            time.sleep(2 * _REPORT_INTERVAL)

        # The children's time goes beneath the line that waited for them.
        waiting = next((path for path, ns in waited.items() if ns > waited.total() / 2), self._outer)
        unknown_child = (*waiting, ("process", "", 0))
        spent[unknown_child] = int(taken.children_ms * _NS_IN_A_MS)
        for report in self._read_reports():
            spent.update(report.beneath(waiting, report.amounts))
            spent.update(report.beneath(waiting, report.waited))
            counts.update(report.beneath(waiting, report.counts))
            spent[unknown_child] -= sum(report.amounts.values())
            by_others += sum(report.waited.values())
            del paused[waiting]  # The child tells of its own pauses.
        if taken.children_ms and waiting == self._outer:  # No line of the project waited, so the call is a command.
            waited[unknown_child] = waited.pop(waiting, 0)

        # Waiting for others to finish their work is not a cost beside that work.
        true_share = max(0, 1 - max(0, by_others) / (waited.total() or 1))
        spent.update({path: max(int(ns * true_share), paused[path]) for path, ns in waited.items()})
        return +spent


def _is_alone() -> bool:
    """Whether the calling thread is the only one of the process tree that is awake."""
    meter = ThreadMeter()  # Threads that pass the GIL around can each be missed while it is awake.
    if len(SYSTEM.running_threads(os.getpid())) > 1:
        return False
    children = SYSTEM.descendants_of(os.getpid())
    return not any(map(SYSTEM.running_threads, children)) and not any(meter.lap().values())


def _unless_untimed(path: Path) -> Path:
    return (OURS,) if clocks.UNTIMED.is_entered else path
