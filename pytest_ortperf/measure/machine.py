"""The machine: its class, its free memory, and how busy others keep it."""

import contextlib
import functools
import platform
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil


def machine_class(device: str | None) -> str:
    architecture = {"amd64": "x86_64", "aarch64": "arm64"}.get(platform.machine().lower(), platform.machine().lower())
    return ", ".join(filter(None, [platform.system(), architecture, _cpu_model(), device]))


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


def free_memory() -> int:
    """Bytes that can still be had, within a container's limit if there is one."""
    free = int(psutil.virtual_memory().available)
    for folder, limit, held in (("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss")):
        with contextlib.suppress(OSError, ValueError, KeyError):
            group = Path("/sys/fs/cgroup", folder)
            usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
            free = min(free, int((group / limit).read_text()) - int(usage[held]))
    return max(free, 0)


def usable_cpus() -> list[int]:
    with contextlib.suppress(AttributeError, psutil.Error):  # macOS has no affinity
        return psutil.Process().cpu_affinity()
    return list(range(psutil.cpu_count() or 1))


def pin_together(pids: list[int]) -> None:
    _pin(pids, random.SystemRandom().choice(usable_cpus()))


def pin_calling_threads(pids: list[int]) -> None:
    """Pools that have started stay free. The first CPU is the one that the runtime's default pool leaves alone."""
    if sys.platform == "linux":  # elsewhere the whole process would be pinned
        _pin(pids, usable_cpus()[0])


def _pin(pids: list[int], cpu: int) -> None:
    for pid in pids:
        with contextlib.suppress(AttributeError, psutil.Error, ValueError, OSError):
            psutil.Process(pid).cpu_affinity([cpu])


class LoadMeter:
    """Counts the cores that other work occupied since it was made."""

    def __init__(self) -> None:
        self.cpus = usable_cpus()
        self._busy, self._own, self._start = self._busy_seconds(), time.process_time(), time.monotonic()

    def other_cores(self, worker_cpu_ms: float) -> float:
        ours = worker_cpu_ms / 1e3 + time.process_time() - self._own
        return max(0.0, (self._busy_seconds() - self._busy - ours) / max(time.monotonic() - self._start, 1e-3))

    def _busy_seconds(self) -> float:
        every = psutil.cpu_times(percpu=True)
        times = [every[cpu] for cpu in self.cpus if cpu < len(every)]
        return float(sum(getattr(item, kind, 0) for item in times for kind in ("user", "nice", "system", "steal")))
