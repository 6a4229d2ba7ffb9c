"""The clocks of a worker."""

from __future__ import annotations

import time

from .messages import Taken

_COARSE_NS = 50_000


def cpu_clock_step_ns() -> int:
    """Measured, since systems claim 1 ns and tick every 10 ms (gVisor) or 15.6 ms (Windows)."""
    steps: list[int] = []
    last, deadline = time.process_time_ns(), time.monotonic() + 0.2
    while len(steps) < 2 and time.monotonic() < deadline:
        if (now := time.process_time_ns()) != last:
            steps.append(now - last)
            last = now
    return min(steps, default=10**9)


FINE = any(cpu_clock_step_ns() < _COARSE_NS for _ in range(2))
cpu_ns = time.process_time_ns if FINE else time.perf_counter_ns


class Stopwatch:
    def __init__(self) -> None:
        self._cpu, self._wall = cpu_ns(), time.perf_counter_ns()

    def read(self) -> Taken:
        return Taken((time.perf_counter_ns() - self._wall) / 1e6, (cpu_ns() - self._cpu) / 1e6)
