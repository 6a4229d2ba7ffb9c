"""All that a measurement reads from the machine, or does to it. Tests put a scripted one in its place."""

import contextlib
import functools
import platform
import random
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import psutil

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
        try:
            return 1e3 * sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)
        except psutil.Error:
            return 0

    def pin(self, pids: list[int], cpu: int) -> None:
        for pid in pids:
            with contextlib.suppress(AttributeError, psutil.Error, ValueError, OSError):
                psutil.Process(pid).cpu_affinity([cpu])

    def some_cpus(self, count: int) -> list[int]:
        return random.SystemRandom().sample(self.cpus(), count)

    def pin_calling_threads(self, pids: list[int]) -> None:
        """Pools that have started stay free. The first CPU is the one that the runtime's default pool leaves alone."""
        if sys.platform == "linux":  # elsewhere the whole process would be pinned
            self.pin(pids, self.cpus()[0])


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
