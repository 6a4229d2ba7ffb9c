"""Where the time or the memory of a user's code goes. None of this ever runs in a timed process.

A Python child samples itself as the worker does, and appends what it finds to a file in the worker's folder.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import glob
import marshal
import os
import threading
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from .. import clocks
from ..messages import Costs, Sample, SessionUse, Site
from ..system import SYSTEM
from .meters import SEES_THREADS, MemoryMeter, ThreadMeter, own_thread_ns
from .sampler import OURS, Path, Stacks, keep_sampling
from .tree import OwnFiles

FedShapes = dict[str, dict[str, list[str]]]

_MB = 2**20
_NS_IN_A_MS = 1e6
_TRACED_FRAMES = 16
_TRACED_SECONDS = 0.1  # of CPU time in a round. Calls that make many objects get a hundred times slower.
_REPORT_INTERVAL = 0.01  # seconds


class _Report(NamedTuple):
    """What a child has spent since its last report."""

    pid: int
    amounts: dict[Path, int]  # ns or bytes
    waited: dict[Path, int]
    counts: dict[Path, int]
    feeds: FedShapes

    def beneath(self, path: Path, amounts: Mapping[Path, int]) -> dict[Path, int]:
        return {(*path, ("process", "", self.pid), *inner): amount for inner, amount in amounts.items()}


class Profiler:
    """Start-up lasts from its making until `pause`, and goes on within `starting_up`."""

    def __init__(self, tree: OwnFiles, folder: str, in_a_child: bool) -> None:
        self._tree = tree
        self._folder = folder
        self._worker = None if in_a_child else os.getpid()
        self._stacks = Stacks(tree)
        self._threads = ThreadMeter()
        self._inside: dict[int | None, Path] = {}  # by thread: the session or the collection that it is in
        self._counts = Counter[Path]()  # of sessions and their runs
        self._outer: Path = ()  # where the calls are made from
        self._bytes_read = Counter[str]()  # of each child's file
        self.feeds: FedShapes = {}  # that children gave their models

    def pause(self) -> None:
        self._outer = self._stacks.of_this_thread()

    @contextlib.contextmanager
    def starting_up(self) -> Iterator[None]:
        yield

    def run(self, call: Callable[[], Any], calls: int) -> None:
        """Make one round of calls."""
        raise NotImplementedError

    @contextlib.contextmanager
    def in_session(self, step: str, use: SessionUse) -> Iterator[None]:
        path = (*self._stacks.of_this_thread(), (step, use.label, 0))
        with self._within(path):
            yield
        if not clocks.UNTIMED.is_entered:
            self._counts[path] += 1

    def costs(self) -> Costs:
        raise NotImplementedError

    def report_the_end(self) -> None:
        raise NotImplementedError

    def _within(self, path: Path) -> AbstractContextManager[None]:
        """Read the meter before and after, which is more exact than samples."""
        raise NotImplementedError

    def _path_of(self, thread: threading.Thread) -> Path:
        return self._inside.get(thread.ident) or self._stacks.of_another(thread)

    def _report(self, amounts: Mapping[Path, int], waited: Mapping[Path, int]) -> None:
        counts, self._counts = self._counts, Counter()
        report = marshal.dumps((os.getpid(), dict(amounts), dict(waited), dict(counts), self.feeds))
        with contextlib.suppress(OSError), open(os.path.join(self._folder, f"{os.getpid()}.profile"), "ab") as stream:
            stream.write(report)

    def _read_reports(self) -> Iterator[_Report]:
        """Those that are new since the last look. One that is still being written is left for the next."""
        for file in glob.glob(os.path.join(glob.escape(self._folder), "*.profile")):
            with open(file, "rb") as stream, contextlib.suppress(EOFError):
                stream.seek(self._bytes_read[file])
                while True:
                    report = _Report(*marshal.load(stream))
                    self._bytes_read[file] = stream.tell()
                    self.feeds |= report.feeds
                    yield report


def profiler_for(kind: str, tree: OwnFiles, folder: str, in_a_child: bool = False) -> Profiler:
    return {"time": TimeProfiler, "memory": MemoryProfiler}[kind](tree, folder, in_a_child)


def profile_a_child(kind: str, tree: OwnFiles, folder: str) -> Profiler:
    profiler = profiler_for(kind, tree, folder, in_a_child=True)
    atexit.register(profiler.report_the_end)
    return profiler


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
            startup=_samples([self._startup], self._startup_counts, _NS_IN_A_MS),
            call=_samples(self._rounds, self._call_counts, _NS_IN_A_MS, self._calls),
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
        self._counts = Counter()

    def _collect(self, counts: Counter[Path]) -> Counter[Path]:
        """What the process tree has spent since it was resumed. Its sessions and runs are added to `counts`."""
        spent = self._take_the_work()
        waited = self._waited.copy()
        del waited[(OURS,)]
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
        if taken.children_ms and waiting == self._outer:  # No line of the project waited, so the call is a command.
            waited[unknown_child] = waited.pop(waiting, 0)

        # Waiting for others to finish their work is not a cost beside that work.
        true_share = max(0, 1 - max(0, by_others) / (waited.total() or 1))
        spent.update({path: int(ns * true_share) for path, ns in waited.items()})
        return +spent


def _unless_untimed(path: Path) -> Path:
    return (OURS,) if clocks.UNTIMED.is_entered else path


class MemoryProfiler(Profiler):
    """Samples find the peaks of start-up and of the first round.

    What each later call keeps is too little for a sample to place. So tracemalloc follows those calls, which would make
    start-up crawl, and the meter is left with what the runtime keeps.
    """

    def __init__(self, tree: OwnFiles, folder: str, in_a_child: bool) -> None:
        super().__init__(tree, folder, in_a_child)
        self._meter = MemoryMeter(SYSTEM.own_memory)
        self._rounds = 0
        self._traced_calls = 0
        keep_sampling(self._sample)

    def pause(self) -> None:
        """What no sample has seen of start-up must not go to the first line of a call."""
        super().pause()
        self._charge(self._outer)

    def run(self, call: Callable[[], Any], calls: int) -> None:
        self._rounds += 1
        if self._rounds == 1:
            self._starting = Counter(self._meter.at_the_peak)
            self._meter.forget_the_peak()
            for _ in range(calls):
                call()
            self._charge(self._outer)
            self._serving = Counter(self._meter.at_the_peak)
            return
        tracemalloc.start(_TRACED_FRAMES)
        enough_at = time.process_time() + _TRACED_SECONDS
        for _ in range(calls):
            call()
            self._traced_calls += 1
            if time.process_time() > enough_at:
                break
        if self._rounds == 2:  # By now a small cache is full, and tracemalloc has made its own tables.
            self._traced_at_first = self._traced()
            self._traced_calls = 0
            self._meter = MemoryMeter(_read_native_memory)

    def costs(self) -> Costs:
        kept = Counter[Path]()
        if self._traced_calls:
            kept = Counter(self._meter.holders) + (self._traced() - self._traced_at_first)
        tracemalloc.stop()
        # Children that ended may have run one after the other, so only the largest counts.
        if child := max(self._read_reports(), key=lambda report: sum(report.amounts.values()), default=None):
            self._starting.update(child.beneath(self._outer, child.amounts))
            self._serving.update(child.beneath(self._outer, child.amounts))
            self._counts.update(child.beneath(self._outer, child.counts))
        return Costs(
            startup=_samples([self._starting], self._counts, _MB),
            call=_samples([self._serving], self._counts, _MB),
            kept=_samples([kept], Counter(), _MB, self._traced_calls),
            feeds=self.feeds,
        )

    def report_the_end(self) -> None:
        self._report(self._meter.at_the_peak, {})

    def _sample(self) -> dict[threading.Thread, int]:
        laps = self._threads.lap()
        busiest = max(laps, key=laps.__getitem__)
        if self._rounds > 1:  # Reading a stack keeps its variables alive, and tracemalloc would count them as kept.
            self._charge(self._inside.get(busiest.ident, (OURS,)))
        else:
            self._charge(self._path_of(busiest))
        return laps

    @contextlib.contextmanager
    def _within(self, path: Path) -> Iterator[None]:
        self._charge(path[:-1])
        self._inside[threading.get_ident()] = path
        try:
            yield
        finally:
            self._charge(path)
            del self._inside[threading.get_ident()]

    def _charge(self, path: Path) -> None:
        is_left_to_tracemalloc = self._rounds > 1 and path not in self._inside.values()
        self._meter.charge((OURS,) if is_left_to_tracemalloc else path)

    def _traced(self) -> Counter[Path]:
        traced = Counter[Path]()
        for group in tracemalloc.take_snapshot().statistics("traceback"):
            frames = [(self._tree.name_of(frame.filename), frame.lineno) for frame in group.traceback]
            if path := tuple(("line", file, line) for file, line in frames if file):
                traced[path] += group.size
        return traced


def _read_native_memory() -> tuple[int, int]:
    traced = tracemalloc.get_traced_memory()[0] + tracemalloc.get_tracemalloc_memory()
    return SYSTEM.own_memory()[0] - traced, 0


def _samples(rounds: list[Counter[Path]], counts: Counter[Path], unit: float, calls: int = 1) -> list[Sample]:
    """Each of the rounds had that many calls."""
    samples = []
    for path in dict.fromkeys(path for spent in rounds for path in spent):
        if path[-1:] != (OURS,):
            amounts = [spent[path] / unit / calls for spent in rounds]
            samples.append(Sample([Site(*step) for step in path], amounts, counts[path] / len(rounds) / calls))
    return samples
