"""One test on a side, as the parent sees it: its start-up, its first run and its calls."""

from __future__ import annotations

import contextlib
import inspect
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from .. import messages as m
from ..clocks import Stopwatch, untimed
from ..system import SYSTEM
from .answers import plain
from .commands import UserCommand
from .process import SideProcess
from .unfinished import finish, kind_of_unfinished

_MOST_SETTLING_SECONDS = 10


class CodeProgram:
    """Its start-up begins as it is made. `end_loading` answers Load, and waits for Compile."""

    def __init__(self, process: SideProcess, pace: m.Pace, end_loading: Callable[[], None]) -> None:
        self._process = process
        self._sessions = process.sessions
        self._loop = process.loop
        self._pace = pace
        self._pid = os.getpid()
        self._end_loading: Callable[[], None] | None = end_loading
        self._creating = m.Taken(0, 0)  # sessions, during start-up
        self._call: Any = None
        self._is_async = False
        self._unfinished = ""  # what the call returns with its work still to do
        self._runs_before_timing = 0
        self._shapes: set[str] = set()
        self.calls: list[Callable[[], Any]] = []
        self._is_asked_for_its_answer = False  # An iterator must then not be used up.
        process.begin_a_test()
        process.around_sessions = self._around_sessions
        self._startup = Stopwatch()

    def ready(self, call: Callable[[], Any]) -> m.Compiled:
        """Start-up is over."""
        self._call = call
        self._finish_loading()
        if self._process.profiler:
            self._process.profiler.pause()
        whole = self._startup.read()
        rest = replace(
            whole,
            wall_ms=max(0, whole.wall_ms - self._creating.wall_ms),
            cpu_ms=max(0, whole.cpu_ms - self._creating.cpu_ms),
            waited_ms=max(0, whole.waited_ms - self._creating.waited_ms),
        )
        return m.Compiled(replace(self._creating), None, None, load=rest, runtime=self._process.runtime)

    def first_run(self, feeds: Any) -> m.FirstRan:
        profiler = self._process.profiler
        self._sessions.feeds.clear()
        self._sessions.shapes = self._shapes
        try:
            with profiler.starting_up() if profiler else contextlib.nullcontext():
                first = self._first_run()
        finally:
            self._sessions.shapes = None
            self._process.end_the_first_run()
        self._runs_before_timing = self._sessions.runs
        if (self._is_async or self._unfinished) and (self._pace.callers or 1) > 1:
            self._loop.share()
        self.calls = [self.whole(self._call)]
        return first

    def _first_run(self) -> m.FirstRan:
        watch = Stopwatch()
        if isinstance(self._call, UserCommand):
            peak = self._call.run_and_read_its_peak(self._process.look_for_a_native_runtime)
            return m.FirstRan(watch.read(), {}, [], command_peak=peak)
        returned = self._call()
        self._is_async = inspect.isawaitable(returned)
        returned = self._loop.wait_for(returned)
        self._unfinished = kind_of_unfinished(returned)
        if self._unfinished:
            finish(returned, self._loop.wait_for)
        taken = watch.read()

        settling = Stopwatch()
        _wait_for_children_to_idle()
        taken.cpu_ms += settling.read().children_ms
        return m.FirstRan(taken, {}, [])

    def whole(self, call: Callable[[], Any]) -> Callable[..., Any]:
        """A function that makes the call, and does what work that leaves undone."""
        if not (self._is_async or self._unfinished):
            return call
        blocking = self._loop.blocking(call) if self._is_async else call

        def finished() -> Any:
            returned = blocking()
            if self._unfinished and not self._is_asked_for_its_answer:
                finish(returned, self._loop.wait_for)
            return returned

        return finished

    def output_shapes(self) -> dict[str, Any]:
        return {}

    def outputs(self, feed: int) -> dict[str, Any]:
        self._is_asked_for_its_answer = True
        try:
            returned = self.calls[0]()
        finally:
            self._is_asked_for_its_answer = False
        answer = plain(returned)
        if self._unfinished:
            finish(returned, self._loop.wait_for)
        return {} if answer is None else {"output" if isinstance(self._call, UserCommand) else "answer": answer}

    def usage(self) -> m.Used:
        used = self._process.usage()
        used.finished = self._unfinished
        used.shapes = sorted(self._shapes)
        all_are_own = bool(used.sessions) and not any(use.in_a_child for use in used.sessions)
        used.idle_sessions = all_are_own and self._sessions.runs == self._runs_before_timing
        return used

    def profile_calls(self, calls: int) -> None:
        assert self._process.profiler
        self._sessions.end_profiles()
        self._process.profiler.run(self.calls[0], calls)

    def breakdown(self) -> Any:
        assert self._process.profiler
        costs = self._process.profiler.costs()
        self._sessions.end_profiles(also_the_users=True)
        costs.feeds |= self._sessions.feeds
        return costs

    def _finish_loading(self) -> None:
        """Memory up to the first session counts as loading, and from there on as compiling."""
        is_main = os.getpid() == self._pid and threading.current_thread() is threading.main_thread()
        if self._end_loading and is_main:
            end_loading = self._end_loading
            self._end_loading = None
            with untimed():
                end_loading()

    @contextlib.contextmanager
    def _around_sessions(self, step: str) -> Iterator[None]:
        self._finish_loading()
        if step != "create" or self._call is not None:
            yield
            return
        watch = Stopwatch()
        yield
        taken = watch.read()
        self._creating.wall_ms += taken.wall_ms
        self._creating.cpu_ms += taken.cpu_ms
        self._creating.waited_ms += taken.waited_ms


def _wait_for_children_to_idle() -> None:
    """A pool answers as soon as one of its workers is up, and the others go on starting."""
    deadline = time.monotonic() + _MOST_SETTLING_SECONDS
    idle_looks = 0
    while idle_looks < 2 and time.monotonic() < deadline and (children := SYSTEM.descendants_of(os.getpid())):
        idle_looks = 0 if any(map(SYSTEM.running_threads, children)) else idle_looks + 1
        time.sleep(0.01)
