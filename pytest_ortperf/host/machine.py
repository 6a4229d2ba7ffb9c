"""All that a measurement reads from the machine, or does to it. Tests put a scripted one in its place."""

import contextlib
import functools
import os
import platform
import random
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import psutil

from ..worker import processes
from .family import descendants_of, family_of
from .resident import RamReader, ram_reader


class Machine:
    pins = hasattr(psutil.Process, "cpu_affinity")

    def now(self) -> float:
        return time.monotonic()

    def kind(self, device: str | None) -> str:
        """The machine class that stored figures are kept by."""
        architecture = platform.machine().lower()
        architecture = {"amd64": "x86_64", "aarch64": "arm64"}.get(architecture, architecture)
        return ", ".join(filter(None, [platform.system(), architecture, _cpu_model(), device]))

    def free_memory(self) -> int:
        """Bytes that can still be had, within a container's limit if there is one."""
        return max(0, min([int(psutil.virtual_memory().available), *room_in_cgroups(Path("/"))]))

    def ram_reader(self, pid: int) -> RamReader:
        return ram_reader(pid)

    def cpus(self) -> list[int]:
        with contextlib.suppress(AttributeError, psutil.Error):  # macOS has no affinity
            return psutil.Process().cpu_affinity()
        return list(range(psutil.cpu_count() or 1))

    def default_threads(self) -> int:
        """The size of the runtime's pool under threads=0. It counts physical cores, whatever this process may use."""
        return _physical_cores()

    def usable_cpus(self) -> int:
        """Within a container's quota, which the runtime does not heed."""
        return max(1, min([len(self.cpus()), *cpu_quotas(Path("/"))]))

    def busy_seconds(self) -> float:
        """CPU time that other processes than this one have used on its CPUs."""
        every = psutil.cpu_times(percpu=True)
        times = [every[cpu] for cpu in self.cpus() if cpu < len(every)]
        busy = sum(getattr(item, kind, 0) for item in times for kind in ("user", "nice", "system", "steal"))
        return float(busy - time.process_time())

    def cpu_ms_of(self, pids: Sequence[int]) -> float:
        """With their descendants."""
        seconds = 0.0
        for process in {member for pid in pids for member in family_of(pid)}:
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
        return 1e3 * seconds

    def pin(self, pids: Sequence[int], cpu: int, several_threads: bool = False) -> None:
        """Every thread of those processes and of their descendants."""
        for member in (member for pid in pids for member in (pid, *descendants_of(pid))):
            # Linux pins a thread by its own number, and other systems pin whole processes.
            for task in [_number_of(thread) for thread in processes.threads_of(member)] or [member]:
                with contextlib.suppress(AttributeError, psutil.Error, ValueError, OSError):
                    psutil.Process(task).cpu_affinity([cpu])
                    if several_threads and sys.platform == "linux":
                        # A thread that is woken then waits for its turn. Otherwise it would interrupt its waker, and
                        # the runtime's threads would spin while they wait for one that was interrupted.
                        os.sched_setscheduler(task, os.SCHED_BATCH, os.sched_param(0))

    def rotate(self, pids: Sequence[int]) -> None:
        """Move each running thread of those process trees on to the next CPU, and leave it free to go anywhere.

        One core can be half as fast as the next for seconds. Pinning would even that out too, but libraries size
        their pools by the CPUs that they may use.
        """
        cpus = self.cpus()
        moved = []
        for member in (member for pid in pids for member in (pid, *descendants_of(pid))):
            for thread in processes.threads_of(member):
                with contextlib.suppress(OSError, ValueError):
                    cpu = processes.cpu_if_runnable(thread)
                    if cpu is not None and os.sched_getaffinity(_number_of(thread)) == set(cpus):
                        moved.append((_number_of(thread), cpus[(cpus.index(cpu) + 1) % len(cpus)]))
        for task, allowed in [(task, [cpu]) for task, cpu in moved] + [(task, cpus) for task, _ in moved]:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(task, allowed)

    def some_cpus(self, count: int) -> list[int]:
        return random.SystemRandom().sample(self.cpus(), count)


def _number_of(thread: str) -> int:
    return int(thread.rpartition("/")[2])


def _cgroups(root: Path, controller: str) -> list[Path]:
    """A limit may stand at any level from the process's own group up. In a container, the top is its own."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return []
    own = next((PurePosixPath(path) for _, names, path in memberships if controller in names.split(",")), None)
    return (
        [root / "sys/fs/cgroup" / controller / level.relative_to("/") for level in (own, *own.parents)] if own else []
    )


def cpu_quotas(root: Path) -> list[int]:
    found = []
    for controller, files in (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
        for group in _cgroups(root, controller):
            with contextlib.suppress(OSError, ValueError):
                quota, period = (int(word) for file in files for word in (group / file).read_text().split())
                found += [quota // period] * (quota > 0)
    return found


def room_in_cgroups(root: Path) -> list[int]:
    found = []
    for controller, limit, held in (("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss")):
        for group in _cgroups(root, controller):
            with contextlib.suppress(OSError, ValueError, KeyError):
                usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                found.append(int((group / limit).read_text()) - int(usage[held]))
    return found


@functools.cache
def _physical_cores() -> int:
    return psutil.cpu_count(logical=False) or psutil.cpu_count() or 1


@functools.cache
def _cpu_model() -> str:
    name = ""
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            text = Path("/proc/cpuinfo").read_text(errors="replace")
            info = dict(reversed(re.findall(r"^(\w[\w ]*?)\s*: *(.*)$", text, re.MULTILINE)))
            # Hypervisors often give one name to several generations, and Arm gives none.
            numbers = [info[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in info]
            name = f"{info.get('model name', 'CPU')} ({'/'.join(numbers)})"
        elif sys.platform == "darwin":
            name = subprocess.run(
                ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], capture_output=True
            ).stdout.decode()
        elif sys.platform == "win32":
            import winreg

            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
                name = winreg.QueryValueEx(key, "ProcessorNameString")[0]
    return " ".join((name or platform.processor() or "unknown CPU").split())


class LoadMeter:
    """Counts the cores that other work occupied since it was made."""

    def __init__(self, machine: Machine, workers: Sequence[int] = ()) -> None:
        self._machine, self._busy, self._start = machine, machine.busy_seconds(), machine.now()
        self._workers, self._own_ms = workers, machine.cpu_ms_of(workers)

    def other_cores(self, timed_cpu_ms: float) -> float:
        """A worker's pool goes on spinning between its timed calls, and that is no other work."""
        own_ms = max(timed_cpu_ms, self._machine.cpu_ms_of(self._workers) - self._own_ms)
        busy = self._machine.busy_seconds() - self._busy - own_ms / 1e3
        return max(0.0, busy / max(self._machine.now() - self._start, 1e-3))
