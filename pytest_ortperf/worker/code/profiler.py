"""Where a call's time goes (cProfile), and where memory does (tracemalloc). Never in a timed process."""

from __future__ import annotations

import contextlib
import cProfile
import linecache
import math
import mmap
import os
import re
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..clocks import Stopwatch
from ..messages import CREATING, CodeSpec, Cost, Costs, SessionUse
from ..processes import HAS_SCHEDULER_STATISTICS, schedule_of
from .tree import Tree

_MB = 2**20
_FRAMES = 16
_OURS = ("watched", "created")  # the wrappers around sessions
_GAP_NS = 100_000  # between two events, in which the thread may have lost its CPU


class Profiler:
    def __init__(self, spec: CodeSpec, tree: Tree) -> None:
        self._tree, self._memory = tree, spec.profile == "memory"
        self._sees_queue = HAS_SCHEDULER_STATISTICS
        self._last = self._queued = self._skipped = self._calls = self._passing = 0
        self._frozen_at: int | None = None
        self._profile = cProfile.Profile(self._clock, 1e-6, builtins=False)
        self._event_ns = 0
        self._event_ns = 0 if self._memory else self._cost_of_an_event()
        self._sessions: dict[str, dict[str, Cost]] = {"startup": {}, "call": {}, "memory": {}, "": {}}
        self._phase, self._whole_ms = "startup", 0.0
        if self._memory:
            tracemalloc.start(_FRAMES)

    def end_startup(self) -> None:
        self._phase = ""

    def run(self, call: Callable[[], Any], calls: int) -> None:
        self._phase, self._calls, self._call = "call", self._calls + calls, call
        for _ in range(calls):
            if self._memory:
                tracemalloc.reset_peak()
                call()
                held, peak = tracemalloc.get_traced_memory()
                self._passing = max(self._passing, peak - held)
            else:
                began = self._clock()
                self._profile.runcall(call)
                self._whole_ms += (self._clock() - began) / 1e6
        self._phase = ""

    @contextlib.contextmanager
    def in_session(self, step: str, use: SessionUse) -> Iterator[None]:
        """The profile's clock stands still meanwhile, so that no function is charged for a model."""
        freezes = threading.current_thread() is threading.main_thread() and self._frozen_at is None
        if freezes:
            self._frozen_at = self._clock()
        resident, watch = _resident(), Stopwatch()
        try:
            yield
        finally:
            taken, label = watch.read(), use.label
            if step == "run":
                _add(self._sessions[self._phase], label, taken.cpu_ms, 1, "")
            elif self._phase == "call":
                _add(self._sessions["call"], CREATING, taken.cpu_ms, 1, use.line)
            else:
                _add(self._sessions[self._phase], f"creating the session of {label}", taken.cpu_ms, None, use.line)
            _add(self._sessions["memory"], label, (_resident() - resident) / _MB, None, use.line)
            if freezes:
                frozen_at, self._frozen_at = self._frozen_at or 0, None
                self._skipped += self._clock() - frozen_at

    def costs(self, traces: dict[str, str]) -> Costs:
        if self._memory:
            return Costs([], [], [*self._sessions["memory"].values(), *self._held()], {})
        functions = self._functions()
        rest = Cost("outside the project's functions", self._whole_ms - sum(cost.amount for cost in functions))
        call = [*self._sessions["call"].values(), *functions, rest]
        for cost in call:
            cost.amount /= max(self._calls, 1)
            cost.count = cost.count and cost.count / self._calls
        return Costs(call, list(self._sessions["startup"].values()), [], traces)

    def _clock(self) -> int:
        """Wall time, less the time in the run queue and in sessions."""
        if self._frozen_at is not None:
            return self._frozen_at
        now = time.perf_counter_ns()
        if self._sees_queue and now - self._last > _GAP_NS:
            self._queued = schedule_of(f"/proc/self/task/{os.getpid()}")[1]
            now = time.perf_counter_ns()
        self._last, self._skipped = now, self._skipped + self._event_ns
        return now - self._queued - self._skipped

    def _cost_of_an_event(self) -> int:
        """Of entering or leaving a function. It is taken off, or code with many small calls would look dear."""

        def nothing() -> None:
            pass

        def many() -> int:
            began = time.thread_time_ns()
            for _ in range(500):
                nothing()
            return time.thread_time_ns() - began

        profiled = min(cProfile.Profile(self._clock, 1e-6).runcall(many) for _ in range(3))
        return max(0, profiled - many()) // 1000

    def _dearest_callees(self) -> dict[Any, str]:
        """From a second profile that includes built-in functions, which are too many to give the first one's clock."""
        profile, found, end = cProfile.Profile(), {}, time.monotonic() + 1
        for _ in range(self._calls // 2 + 1):
            if time.monotonic() < end:
                profile.runcall(self._call)
        for entry in profile.getstats():
            callees: list[Any] = entry.calls or []
            outside = [c for c in callees if not self._file_of(c.code) and getattr(c.code, "co_name", "") not in _OURS]
            dearest = max(outside, key=lambda callee: callee.totaltime, default=None)
            if dearest and dearest.totaltime > entry.inlinetime + sum(c.totaltime for c in outside) / 2:
                name = dearest.code if isinstance(dearest.code, str) else dearest.code.co_name
                found[entry.code] = f", mostly in {re.sub(r'^<built-in method |^<|>$', '', name)}"
        return found

    def _functions(self) -> list[Cost]:
        """Each function of the project, with the libraries that it calls and without the project's other functions."""
        found: dict[str, Cost] = {}
        largest, dearest = dict[str, float](), self._dearest_callees()
        for entry in self._profile.getstats():
            if not (file := self._file_of(entry.code)):
                continue
            code: Any = entry.code
            function = getattr(code, "co_qualname", code.co_name)
            name = f"{file} {re.sub(r'[.]<locals>[.]<(listcomp|dictcomp|setcomp|genexpr)>', '', function)}"
            name = name.replace("<locals>.", "")
            callees: list[Any] = entry.calls or []
            ms = entry.totaltime - sum(callee.totaltime for callee in callees if self._file_of(callee.code))
            _add(found, name, max(ms, 0), None, "")
            if ms > largest.get(name, -math.inf):
                largest[name], found[name].where = ms, f"line {code.co_firstlineno}{dearest.get(code, '')}"
        return list(found.values())

    def _file_of(self, code: Any) -> str | None:
        return None if isinstance(code, str) else self._tree.name_of(code.co_filename)

    def _held(self) -> list[Cost]:
        """By the project's innermost line. Lines move, so each goes by its text."""
        found = {"": Cost("temporary values in a call", self._passing / _MB)}
        snapshot = tracemalloc.take_snapshot()
        tracemalloc.stop()
        for group in snapshot.statistics("traceback"):
            for frame in reversed(group.traceback):
                if file := self._tree.name_of(frame.filename):
                    text = linecache.getline(frame.filename, frame.lineno).strip()
                    _add(found, f"{file}: {text[:50]}", group.size / _MB, None, f"line {frame.lineno}")
                    break
        return list(found.values())


def _add(costs: dict[str, Cost], name: str, amount: float, count: int | None, where: str) -> None:
    cost = costs.setdefault(name, Cost(name, 0, None, where))
    cost.amount += amount
    cost.count = count and (cost.count or 0) + count


def _resident() -> int:
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    with contextlib.suppress(ImportError):  # Another interpreter than ours may lack it.
        import psutil

        return int(psutil.Process().memory_info().rss)
    return 0
