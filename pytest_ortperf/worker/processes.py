"""What Linux tells about a process and its descendants. Elsewhere these functions find nothing."""

from __future__ import annotations

import contextlib
import os
import time

HAS_SCHEDULER_STATISTICS = os.path.exists("/proc/self/schedstat")
LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def threads_of(pid: int) -> list[str]:
    """Their folders in /proc."""
    try:
        return [f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]
    except OSError:  # It has ended.
        return []


def descendants_of(pid: int) -> list[int]:
    found = [pid]
    for parent in found:
        for thread in threads_of(parent):
            with contextlib.suppress(OSError):
                found += map(int, _read(f"{thread}/children").split())
    return found[1:]


def schedule_of(thread: str) -> tuple[int, int]:
    """The nanoseconds that a thread has run, and that it has waited for a CPU."""
    ran, queued, _ = _read(f"{thread}/schedstat").split()
    return int(ran), int(queued)


def schedules(pids: list[int]) -> dict[str, tuple[int, int]]:
    """For each living thread of those processes."""
    found = {}
    for pid in pids:
        for thread in threads_of(pid):
            with contextlib.suppress(OSError, ValueError):
                found[thread] = schedule_of(thread)
    return found


def cpu_if_runnable(thread: str) -> int | None:
    """The CPU that it runs on or waits for, or None if it sleeps."""
    try:
        fields = _read(f"{thread}/stat").rpartition(b")")[2].split()
    except OSError:
        return None
    return int(fields[36]) if fields[0] == b"R" else None


def wait_for_children_to_idle(most_seconds: float) -> None:
    """A pool answers as soon as one of its workers is up, and the others go on starting."""
    deadline = time.monotonic() + most_seconds
    idle_looks = 0
    while idle_looks < 2 and time.monotonic() < deadline and (children := descendants_of(os.getpid())):
        is_working = any(cpu_if_runnable(thread) is not None for pid in children for thread in threads_of(pid))
        idle_looks = 0 if is_working else idle_looks + 1
        time.sleep(0.01)


def cpu_ns_of(pid: int) -> int:
    """Of all its threads, and of the children that it has waited for."""
    try:
        own = time.clock_gettime_ns(~pid << 3 | 2)  # This is the clock that clock_getcpuclockid names.
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    except OSError:
        return 0
    ticks_of_children = int(fields[13]) + int(fields[14])
    return own + ticks_of_children * 10**9 // os.sysconf("SC_CLK_TCK")


def resident_bytes() -> int:
    """Of this process, or 0 if that cannot be told."""
    with contextlib.suppress(OSError):
        return int(_read("/proc/self/statm").split()[1]) * os.sysconf("SC_PAGESIZE")
    with contextlib.suppress(ImportError):  # Another interpreter than ours may lack it.
        import psutil

        return int(psutil.Process().memory_info().rss)
    return 0


def _read(path: str) -> bytes:
    """This runs around every turn, and open() would take three times as long."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 2**16)
    finally:
        os.close(descriptor)
