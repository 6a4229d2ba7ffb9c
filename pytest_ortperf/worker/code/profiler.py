"""Where the time or the memory of a user's code goes. None of this ever runs in a timed process.

A Python child that ends, such as a command, profiles itself and leaves a report in the worker's folder.
"""

from __future__ import annotations

import atexit
import contextlib
import glob
import marshal
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..clocks import Stopwatch
from ..messages import Costs, Sample, SessionUse, Site, Taken
from .meters import MemoryMeter, TimeMeter, charge_garbage_collection_to, read_memory
from .tracer import WRAPPER, Node, Tracer, stop_tracing
from .tree import Tree

Path = tuple[Site, ...]
Feeds = dict[str, dict[str, list[str]]]

_MB = 2**20
_LEAK_FRAMES = 16
_CALIBRATION_STEPS = 300


@dataclass
class _Spent:
    cpu_ms: float = 0
    waited_ms: float = 0
    helped_ms: float = 0
    count: float = 0
    steps: float = 0


class _Report(NamedTuple):
    """A child's profile. Each entry is a path with its figures, in a form that marshal can write."""

    entries: list[tuple[Any, ...]]
    files: list[str]
    feeds: Feeds
    pid: int
    wall_ms: float = 0


class Profiler:
    """It profiles from its making until `pause`, and then only within `starting_up` and `run`."""

    def __init__(self, tree: Tree, folder: str) -> None:
        self._tree = tree
        self._folder = folder
        self._files: set[str] = set()
        self.feeds: Feeds = {}  # that children gave their models

    def pause(self) -> None:
        """Start-up is over, but for the first call."""

    @contextlib.contextmanager
    def starting_up(self) -> Iterator[None]:
        yield

    def run(self, call: Callable[[], Any], calls: int) -> None:
        """Make one round of calls."""
        raise NotImplementedError

    def in_session(self, step: str, use: SessionUse) -> AbstractContextManager[None]:
        raise NotImplementedError

    def costs(self) -> Costs:
        raise NotImplementedError

    def report(self) -> _Report:
        raise NotImplementedError

    def _read_reports(self) -> list[_Report]:
        """Those of the children that have ended since the last look."""
        reports = []
        for file in glob.glob(os.path.join(glob.escape(self._folder), "*.profile")):
            with open(file, "rb") as stream:
                reports.append(_Report(*marshal.load(stream)))
            os.remove(file)
            self._files.update(reports[-1].files)
            self.feeds |= reports[-1].feeds
        return reports

    def _files_run(self, tracer: Tracer) -> list[str]:
        return sorted(self._files.union(filter(None, list(tracer.names.values()))))


def profiler_for(kind: str, tree: Tree, folder: str) -> Profiler:
    return {"time": TimeProfiler, "memory": MemoryProfiler, "leak": LeakProfiler}[kind](tree, folder)


def profile_a_child(kind: str, tree: Tree, folder: str) -> Profiler | None:
    """A child that ends cannot leak."""
    if kind == "leak":
        return None
    profiler = profiler_for(kind, tree, folder)
    pid = os.getpid()

    def leave_a_report() -> None:
        if os.getpid() == pid:  # A forked process inherits this handler.
            file = os.path.join(folder, str(pid))
            with contextlib.suppress(OSError):
                with open(file, "wb") as stream:
                    marshal.dump(tuple(profiler.report()), stream)
                os.replace(file, f"{file}.profile")

    atexit.register(leave_a_report)
    return profiler


class TimeProfiler(Profiler):
    def __init__(self, tree: Tree, folder: str) -> None:
        super().__init__(tree, folder)
        self._tracer = Tracer(tree.name_of, TimeMeter)
        self._startup: list[dict[Path, _Spent]] = []
        self._rounds: list[dict[Path, _Spent]] = []
        self._outer: Path = ()
        self._watch = Stopwatch()
        charge_garbage_collection_to(self._tracer.root.child("gc", ""))
        self._tracer.start()

    def pause(self) -> None:
        self._outer = self._tracer.current_path()
        self._startup.append(self._collect())

    @contextlib.contextmanager
    def starting_up(self) -> Iterator[None]:
        self._resume()
        yield
        self._startup.append(self._collect())

    def run(self, call: Callable[[], Any], calls: int) -> None:
        self._resume()
        for _ in range(calls):
            call()
        spent = self._collect()
        for each in spent.values():
            each.cpu_ms /= calls
            each.waited_ms /= calls
            each.count /= calls
            each.steps /= calls
        self._rounds.append(spent)

    @contextlib.contextmanager
    def in_session(self, step: str, use: SessionUse) -> Iterator[None]:
        with self._tracer.within(step, use.label) as node:
            by_others = time.process_time_ns() - time.thread_time_ns()
            try:
                yield
            finally:
                node.helped_ns += max(0, time.process_time_ns() - time.thread_time_ns() - by_others)
                node.count += 1

    def costs(self) -> Costs:
        stop_tracing()
        startup = _samples(self._startup)
        for sample in startup:  # Its two parts add up, and are not rounds.
            sample.count *= len(sample.amounts)
            sample.steps *= len(sample.amounts)
            sample.amounts = [sum(sample.amounts)]
        return Costs(
            startup=startup,
            call=_samples(self._rounds),
            step_ms=_time_a_step(),
            files=self._files_run(self._tracer),
            feeds=self.feeds,
        )

    def report(self) -> _Report:
        self._tracer.flush()
        stop_tracing()
        entries = []
        for path, spent in self._traced().items():
            entries.append((_plain(path), spent.cpu_ms + spent.helped_ms, spent.waited_ms, spent.count, spent.steps))
        return _Report(entries, self._files_run(self._tracer), self.feeds, os.getpid(), self._watch.read().wall_ms)

    def _resume(self) -> None:
        """Forget what was spent between the rounds."""
        self._read_reports()
        nodes = self._tracer.root.descendants()
        self._watch = Stopwatch()
        self._tracer.flush()
        for node in nodes:
            node.clear()

    def _traced(self) -> dict[Path, _Spent]:
        spent: dict[Path, _Spent] = defaultdict(_Spent)
        for node in self._tracer.root.descendants():
            if node.cpu_ns or node.waited_ns:
                spent[node.path] = _Spent(
                    cpu_ms=node.cpu_ns / 1e6,
                    waited_ms=node.waited_ns / 1e6,
                    helped_ms=node.helped_ns / 1e6,
                    count=node.count,
                    steps=node.steps,
                )
        return spent

    def _collect(self) -> dict[Path, _Spent]:
        """Add to the traced threads' time that of the others and of the children, so that none counts twice."""
        self._tracer.flush()
        taken = self._watch.read()
        spent = self._traced()
        traced_ms = sum(each.cpu_ms for each in spent.values())
        _add_other_threads(spent, taken.cpu_ms - taken.children_ms - traced_ms)
        _add_children(spent, taken.children_ms, self._read_reports(), self._outer)
        _keep_true_waiting(spent, taken)
        return spent


def _add_other_threads(spent: dict[Path, _Spent], untraced_ms: float) -> None:
    """Those that worked while a model ran are its pool."""
    helped_ms = sum(each.helped_ms for each in spent.values())
    for_models = max(0, min(helped_ms, untraced_ms))
    for each in spent.values():
        each.cpu_ms += for_models * each.helped_ms / (helped_ms or 1)
    spent[(Site("threads", ""),)].cpu_ms += max(0, untraced_ms - for_models)


def _add_children(spent: dict[Path, _Spent], children_ms: float, reports: list[_Report], outer: Path) -> None:
    """Their time goes beneath the line that waited for them. The parent knows the processes' names."""
    waiting = max(spent, key=lambda path: spent[path].waited_ms)
    if spent[waiting].waited_ms < sum(each.waited_ms for each in spent.values()) / 2:
        waiting = outer
    for report in reports:
        spent[waiting].waited_ms = max(0, spent[waiting].waited_ms - report.wall_ms)
        for path, cpu_ms, waited_ms, count, steps in report.entries:
            each = spent[(*waiting, *_sites(path))]
            each.cpu_ms += cpu_ms
            each.waited_ms += waited_ms
            each.count += count
            each.steps += steps
            children_ms -= cpu_ms
    if children_ms > 0:
        process = spent[(*waiting, Site("process", ""))]
        process.cpu_ms += children_ms
        if waiting == outer:  # No line of the project waited, so the call is a command.
            process.waited_ms += spent[waiting].waited_ms
            spent[waiting].waited_ms = 0


def _keep_true_waiting(spent: dict[Path, _Spent], taken: Taken) -> None:
    """Waiting for another thread or process to finish its work is not a cost beside that work."""
    true_ms = max(0, taken.wall_ms - taken.cpu_ms) if taken.served is None else taken.waited_ms
    seen_ms = sum(each.waited_ms for each in spent.values())
    if seen_ms > true_ms:
        for each in spent.values():
            each.waited_ms *= true_ms / seen_ms


def _samples(rounds: list[dict[Path, _Spent]]) -> list[Sample]:
    samples = []
    for path in dict.fromkeys(path for spent in rounds for path in spent):
        if path[-1:] == (WRAPPER,):
            continue
        by_round = [spent.get(path, _Spent()) for spent in rounds]
        sample = Sample(
            path=list(path),
            amounts=[each.cpu_ms + each.waited_ms for each in by_round],
            count=sum(each.count for each in by_round) / len(rounds),
            steps=sum(each.steps for each in by_round) / len(rounds),
        )
        samples.append(sample)
    return samples


def _time_a_step() -> float:
    """What the tracer costs for each step, in ms, from a loop that does nothing."""

    def loop() -> None:
        for _ in range(_CALIBRATION_STEPS):
            pass

    times = []
    for _ in range(5):
        tracer = Tracer(lambda file: "the loop", TimeMeter)
        tracer.follow_this_thread()
        began = time.perf_counter_ns()
        loop()
        times.append((time.perf_counter_ns() - began) / 1e6)
        sys.settrace(None)
    return min(times) / sum(node.steps for node in tracer.root.descendants())


class MemoryProfiler(Profiler):
    def __init__(self, tree: Tree, folder: str) -> None:
        super().__init__(tree, folder)
        self._meter = MemoryMeter()
        self._tracer = Tracer(tree.name_of, lambda: self._meter)
        self._is_serving = False
        self._outer: Path = ()
        self._tracer.start()

    def pause(self) -> None:
        self._outer = self._tracer.current_path()

    def run(self, call: Callable[[], Any], calls: int) -> None:
        if not self._is_serving:
            self._is_serving = True
            self._meter.forget_lately()
        for _ in range(calls):
            call()
        time.sleep(0.001)  # The meter is then due for a reading.
        self._tracer.flush()

    @contextlib.contextmanager
    def in_session(self, step: str, use: SessionUse) -> Iterator[None]:
        with self._tracer.within(step, use.label) as node:
            node.count += 1
            yield

    def costs(self) -> Costs:
        stop_tracing()
        reports = self._read_reports()
        largest = max(
            reports, key=lambda report: sum(mb for _, mb, _ in report.entries), default=_Report([], [], {}, 0)
        )
        of_a_child = [Sample([*self._outer, *_sites(path)], [mb], count) for path, mb, count in largest.entries]
        return Costs(
            peak=_held(self._meter.overall.holders) + of_a_child,
            serving=_held(self._meter.lately.holders) + of_a_child,
            child_pid=largest.pid,
            child_mb=sum(mb for _, mb, _ in largest.entries),
            files=self._files_run(self._tracer),
            feeds=self.feeds,
        )

    def report(self) -> _Report:
        self._tracer.flush()
        stop_tracing()
        entries = [(_plain(node.path), held / _MB, node.count) for node, held in self._meter.overall.holders.items()]
        return _Report(entries, self._files_run(self._tracer), self.feeds, os.getpid())


def _held(holders: dict[Node, int]) -> list[Sample]:
    return [
        Sample(list(node.path), [held / _MB], node.count)
        for node, held in holders.items()
        if node.path[-1:] != (WRAPPER,)
    ]


class LeakProfiler(Profiler):
    """A leak is too slow for the resident size to place, so tracemalloc follows the calls. Start-up runs untraced."""

    def __init__(self, tree: Tree, folder: str) -> None:
        import tracemalloc

        super().__init__(tree, folder)
        self._tracemalloc = tracemalloc
        self._kept: dict[Path, int] = defaultdict(int)

    def run(self, call: Callable[[], Any], calls: int) -> None:
        if not self._tracemalloc.is_tracing():
            self._tracemalloc.start(_LEAK_FRAMES)
        for _ in range(calls):
            call()

    @contextlib.contextmanager
    def in_session(self, step: str, use: SessionUse) -> Iterator[None]:
        """tracemalloc does not see what the runtime keeps."""
        before = self._native_bytes()
        yield
        if self._tracemalloc.is_tracing():
            self._kept[(Site(step, use.label),)] += self._native_bytes() - before

    def costs(self) -> Costs:
        snapshot = self._tracemalloc.take_snapshot()
        self._tracemalloc.stop()
        for group in snapshot.statistics("traceback"):
            frames = [(self._tree.name_of(frame.filename), frame.lineno) for frame in group.traceback]
            if path := tuple(Site("line", file, line) for file, line in frames if file):
                self._kept[path] += group.size
        return Costs(serving=[Sample(list(path), [kept / _MB]) for path, kept in self._kept.items()])

    def _native_bytes(self) -> int:
        return read_memory()[0] - self._tracemalloc.get_traced_memory()[0]


def _plain(path: Path) -> list[tuple[str, str, int]]:
    return [(site.kind, site.name, site.line) for site in path]


def _sites(plain: list[tuple[str, str, int]]) -> Path:
    return tuple(Site(*fields) for fields in plain)
