"""All that a measurement reads from the machine, or does to it. Tests put a scripted one in its place."""

import contextlib
import functools
import platform
import random
import time
from collections.abc import Sequence

import psutil

from ..worker.family import Family, family_of, rotate
from ..worker.system import SYSTEM
from .resident import RamReader
from .system import HOST

_ARCHITECTURES = {"amd64": "x86_64", "aarch64": "arm64"}  # Systems have different names for the same one.
_BUSY_STATES = ("user", "nice", "system", "steal")


class Machine:
    pins = SYSTEM.pins

    def now(self) -> float:
        return time.monotonic()

    def kind(self, device: str | None) -> str:
        """Return the machine class, by which stored figures are kept."""
        architecture = platform.machine().lower()
        parts = [platform.system(), _ARCHITECTURES.get(architecture, architecture), _cpu_name(), device]
        return ", ".join(part for part in parts if part)

    def free_memory(self) -> int:
        """Return the bytes that can still be had, within a container's limit if there is one."""
        available = int(psutil.virtual_memory().available)
        return max(0, min([available, *HOST.memory_quotas()]))

    def ram_reader(self, pid: int) -> RamReader:
        return HOST.ram_reader(pid)

    def cpus(self) -> list[int]:
        """Return the numbers of the CPUs that this process may run on."""
        if SYSTEM.pins:
            return psutil.Process().cpu_affinity()
        return list(range(psutil.cpu_count() or 1))

    def some_cpus(self, count: int) -> list[int]:
        """Pick them at random, but not with the global generator, which the user's test may have seeded."""
        return random.SystemRandom().sample(self.cpus(), count)

    def default_threads(self) -> int:
        """Return the size of the runtime's pool under threads=0: all physical cores, whichever this process may use."""
        return _physical_cores()

    def usable_cpus(self) -> int:
        """Count the CPUs within a container's quota, which the runtime does not heed."""
        return max(1, min([len(self.cpus()), *HOST.cpu_quotas()]))

    def busy_seconds(self) -> float:
        """Return the CPU time that processes other than this one have used on its CPUs."""
        times_by_cpu = psutil.cpu_times(percpu=True)
        busy = 0.0
        for cpu in self.cpus():
            if cpu < len(times_by_cpu):
                busy += sum(getattr(times_by_cpu[cpu], state, 0) for state in _BUSY_STATES)
        return busy - time.process_time()

    def cpu_ms_of(self, pids: Sequence[int]) -> float:
        """Return the CPU time of those processes and of their descendants, living or ended."""
        seconds = 0.0
        for process in {member for pid in pids for member in family_of(pid)}:
            with contextlib.suppress(psutil.Error):
                times = process.cpu_times()
                seconds += times.user + times.system + times.children_user + times.children_system
        return 1e3 * seconds

    def pin(self, families: Sequence[Family], cpu: int, several_threads: bool = False) -> None:
        for family in families:
            family.pin(cpu, several_threads)

    def unpin(self, families: Sequence[Family]) -> None:
        for family in families:
            family.unpin()

    def rotate(self, families: Sequence[Family]) -> None:
        rotate(families, self.cpus())


@functools.cache
def _cpu_name() -> str:
    """It is part of the machine class, so a change to it orphans stored figures."""
    name = ""
    with contextlib.suppress(OSError):
        name = HOST.cpu_name()
    return " ".join((name or platform.processor() or "unknown CPU").split())


@functools.cache
def _physical_cores() -> int:
    return psutil.cpu_count(logical=False) or psutil.cpu_count() or 1


class LoadMeter:
    """Tells how many cores other work has occupied since it was made. The `workers` are not other work."""

    def __init__(self, machine: Machine, workers: Sequence[int] = ()) -> None:
        self._machine = machine
        self._workers = workers
        self._busy_seconds_before = machine.busy_seconds()
        self._began = machine.now()
        self._workers_ms_before = machine.cpu_ms_of(workers)

    def other_cores(self, timed_cpu_ms: float) -> float:
        """`timed_cpu_ms` is what the workers' timed calls took. Their pools may have spun for longer, between calls."""
        workers_ms = max(timed_cpu_ms, self._machine.cpu_ms_of(self._workers) - self._workers_ms_before)
        other_seconds = self._machine.busy_seconds() - self._busy_seconds_before - workers_ms / 1e3
        elapsed = max(self._machine.now() - self._began, 1e-3)
        return max(0.0, other_seconds / elapsed)
