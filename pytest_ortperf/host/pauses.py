"""Watching from outside for the times at which a whole process tree sleeps.

A process knows only how long each of its threads was awake, and not how far those times overlap. So where threads work
at once, its own figure for its waiting is too low, and on a busy machine it is zero.
"""

import time

from ..worker.messages import Taken
from ..worker.system import SYSTEM

INTERVAL = 0.0005  # seconds between two looks. A pause is read short by about that much.


class PauseWatch:
    """It counts only time that is proved to be a pause, so the machine's load never adds to it."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._pauses: list[tuple[int, int]] = []  # Each has its start and its end, by perf_counter_ns.
        self._looked_at = 0
        self._cpu_ns: list[int] | None = None  # of each process, if all slept at the last look

    def look(self) -> None:
        """A thread that woke between two looks would still be awake, or would have used a CPU."""
        now = time.perf_counter_ns()
        cpu_ns = self._cpu_ns_if_asleep()
        if cpu_ns is not None and cpu_ns == self._cpu_ns:
            self._pauses.append((self._looked_at, now))
        self._looked_at = now
        self._cpu_ns = cpu_ns

    def paused_ms(self, taken: Taken) -> float:
        """Within the calls that took `taken`. Any of their untimed steps may have been a pause."""
        paused_ns = sum(end - start for start, end in self._pauses if end <= taken.ended_at)
        return max(0, paused_ns / 1e6 - taken.untimed_ms)

    def _cpu_ns_if_asleep(self) -> list[int] | None:
        if SYSTEM.running_threads(self._pid):
            return None
        children = SYSTEM.descendants_of(self._pid)
        if any(map(SYSTEM.running_threads, children)):
            return None
        return [SYSTEM.cpu_ns_of(pid) for pid in (self._pid, *children)]
