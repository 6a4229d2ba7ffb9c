"""Where the memory of a user's code goes."""

from __future__ import annotations

import contextlib
import threading
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from ..messages import Costs
from ..system import SYSTEM
from .meters import MemoryMeter
from .profiler import Profiler, samples_of
from .sampler import OURS, Path, keep_sampling
from .tree import OwnFiles

_MB = 2**20
_TRACED_FRAMES = 16
_TRACED_SECONDS = 0.1  # of CPU time in a round. Calls that make many objects get a hundred times slower.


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
            startup=samples_of([self._starting], self._counts, _MB),
            call=samples_of([self._serving], self._counts, _MB),
            kept=samples_of([kept], Counter(), _MB, self._traced_calls),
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
