"""The clocks of a worker."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable

from .messages import Taken

_COARSE_NS = 50_000
_PLAUSIBLE_WAIT = 8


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
    def __init__(self, own_ns: Callable[[], int] = cpu_ns) -> None:
        self._own_ns, self._own, self._wall = own_ns, own_ns(), time.perf_counter_ns()

    def read(self) -> Taken:
        return Taken((time.perf_counter_ns() - self._wall) / 1e6, (self._own_ns() - self._own) / 1e6)


def schedule_of(task: str) -> tuple[int, int]:
    """The ns that a thread has run, and has waited for a CPU. Linux only."""
    descriptor = os.open(f"/proc/{task}/schedstat", os.O_RDONLY)
    try:
        ran, queued, _ = os.read(descriptor, 128).split()
    finally:
        os.close(descriptor)
    return int(ran), int(queued)


def schedules() -> dict[str, tuple[int, int]]:
    """By thread. Empty where the system does not tell."""
    found = {}
    for thread in os.listdir("/proc/self/task") if os.path.exists("/proc/self/schedstat") else ():
        with contextlib.suppress(OSError, ValueError):  # it has ended
            found[thread] = schedule_of(f"self/task/{thread}")
    return found


class QueueWatch:
    """How far other work kept this process's threads from a CPU. Threads that end take their counters with them."""

    def __init__(self) -> None:
        self._then = schedules()

    def served(self) -> float | None:
        then = self._then
        spent = [
            (ran - then.get(t, (0, 0))[0], queued - then.get(t, (0, 0))[1]) for t, (ran, queued) in schedules().items()
        ]
        return share_served(spent) if FINE else None


def share_served(threads: list[tuple[int, int]]) -> float | None:
    """From the ns that each thread has run, and has waited for a CPU.

    An idle thread that yields in a loop, as OpenCV's do, waits all the time on a busy machine and has no work. So a
    wait counts the less, the further it is out of all proportion to the busiest thread's.
    """
    if not threads or (busiest := max(threads))[0] <= 0:
        return None
    plausible = [(_PLAUSIBLE_WAIT * ran * sum(busiest) / busiest[0], queued) for ran, queued in threads]
    waited = sum(queued if queued <= most else most**2 / queued for most, queued in plausible)
    total = sum(ran for ran, _ in threads)
    return total / (total + waited)


class WaitingClock:
    """CPU time, plus the time in which no thread wanted a CPU: a sleep, a lock, a disk, a child process.

    Time in the run queue is the fault of other work, and does not count.
    """

    def __init__(self) -> None:
        self._last, self._waited = self._reading(), 0

    def __call__(self) -> int:
        (wall, cpu, blocks, queued), self._last = self._last, self._reading()
        now_wall, now_cpu, now_blocks, now_queued = self._last
        if now_blocks > blocks:  # else what is missing went to the hypervisor
            delay = sum(ns - queued.get(thread, 0) for thread, ns in now_queued.items())
            self._waited += max(0, now_wall - wall - (now_cpu - cpu) - delay)
        return now_cpu + self._waited

    @staticmethod
    def _reading() -> tuple[int, int, int, dict[str, int]]:
        import resource

        for _ in range(5):  # a thread that loses its CPU between the readings would book the gap as waiting
            wall = time.perf_counter_ns()
            queued = {thread: ns for thread, (_, ns) in schedules().items()}
            found = (wall, cpu_ns(), resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw, queued)
            if time.perf_counter_ns() - wall < 200_000 + 50_000 * len(queued):
                break
        return found


def clock_for_code() -> tuple[Callable[[], int], str]:
    if FINE and any(ran for ran, _ in schedules().values()):
        return WaitingClock(), "CPU time and waiting"
    return time.perf_counter_ns, "wall time"
