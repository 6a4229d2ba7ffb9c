"""Linux, as the gate sees it."""

import contextlib
import os
import platform
import re
from collections import Counter
from pathlib import Path

import psutil

from ...worker.family import descendants_of
from ...worker.system import SYSTEM, fence
from ..resident import RamReader, Reading
from . import cgroups
from .portable import AnyPath, PortableHost

_FICLONE = 0x40049409
_STATUS_LINE = re.compile(rb"^(\w+):\s*(\d+) kB", re.MULTILINE)
_MAPPED_FILE = re.compile(
    rb"^\S+ \S+ \S+ (\S+ [1-9]\d*) .*\n(?:.*\n)*?Rss: +(\d+)(?:.*\n)*?Anonymous: +(\d+)", re.MULTILINE
)
_MAPPED_CODE = re.compile(rb" r-xp \S+ (\S+ [1-9]\d*) .*\n(?:.*\n)*?Rss: +(\d+)(?:.*\n)*?Anonymous: +(\d+)")


class LinuxHost(PortableHost):
    def cpu_name(self) -> str:
        text = Path("/proc/cpuinfo").read_text(errors="replace")
        fields = re.findall(r"^(\w[\w ]*?)\s*: *(.*)$", text, re.MULTILINE)
        first_cpu = dict(reversed(fields))
        # The numbers are added because hypervisors often give one name to several generations, and Arm gives none.
        numbers = [first_cpu[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in first_cpu]
        return f"{first_cpu.get('model name', 'CPU')} ({'/'.join(numbers)})"

    def cpu_quotas(self) -> list[int]:
        return cgroups.cpu_quotas(Path("/"))

    def memory_quotas(self) -> list[int]:
        return cgroups.room_in_cgroups(Path("/"))

    def has_a_fence(self) -> bool:
        return not os.environ.get("ORTPERF_NO_LANDLOCK") and fence.is_in_the_kernel()

    def clone(self, source: AnyPath, target: AnyPath) -> bool:
        import fcntl

        with contextlib.suppress(OSError), open(source, "rb") as original, open(target, "wb") as clone:
            return not fcntl.ioctl(clone, _FICLONE, original.fileno())
        return False

    def ram_reader(self, pid: int) -> RamReader:
        return LinuxReader(pid)

    def lists_processes_on_devices(self) -> bool:
        """Under WSL2 the driver lists none, whatever the container is given."""
        return "microsoft" not in platform.release().lower()


class LinuxReader(RamReader):
    """The kernel keeps each process's high-water mark, and lets us reset it, so no spike is missed."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._marks: dict[int, int] = {}  # Only of processes whose mark could not be reset.
        self._files: tuple[object, int] = None, 0

    def read(self) -> Reading | None:
        statuses: dict[int, dict[str, int]] = {}
        for pid in (self._pid, *descendants_of(self._pid)):
            status = _kilobyte_fields(f"/proc/{pid}/status")
            if "VmRSS" in status and not _borrows_its_parent_s_memory(pid, status, statuses):
                statuses[pid] = status
        if self._pid not in statuses:
            return None
        spikes = sum(self._spike(pid, status) for pid, status in statuses.items())
        self._reset_mark(self._pid, statuses[self._pid])
        # A child that ends takes its mark with it.
        self.needs_sampling |= len(statuses) > 1
        resident = statuses[self._pid]["VmRSS"] if len(statuses) == 1 else self._of_a_tree(statuses)
        return Reading(resident, resident + spikes, statuses[self._pid].get("VmData"))

    def forget_peaks(self) -> None:
        for pid in descendants_of(self._pid):
            self._reset_mark(pid, _kilobyte_fields(f"/proc/{pid}/status"))

    def code_bytes(self) -> int:
        return _mapped_bytes([self._pid, *descendants_of(self._pid)], _MAPPED_CODE)

    def _spike(self, pid: int, status: dict[str, int]) -> int:
        """How far above its present size the process has been since its mark was reset."""
        mark = status.get("VmHWM", 0)
        return max(0, mark - status["VmRSS"]) if mark > self._marks.get(pid, 0) else 0

    def _reset_mark(self, pid: int, status: dict[str, int]) -> None:
        if not SYSTEM.reset_peak(pid):
            self._marks[pid] = status.get("VmHWM", 0)
            self.needs_sampling = True

    def _of_a_tree(self, statuses: dict[int, dict[str, int]]) -> int:
        """Pages that the processes share count once.

        The kernel's proportional size does that for their own memory. For files it also divides by every other
        process that maps them, the other side of a pair included, so each file counts with its largest mapping.
        """
        total = 0
        for pid, status in statuses.items():
            rollup = _kilobyte_fields(f"/proc/{pid}/smaps_rollup")
            total += rollup.get("Pss_Anon", status.get("RssAnon", status["VmRSS"]))
        # Reading every mapping is slow, so it is done again only when some process has gained a megabyte of them.
        state = {pid: (status.get("RssFile", 0) + status.get("RssShmem", 0)) >> 20 for pid, status in statuses.items()}
        if state != self._files[0]:
            self._files = state, _mapped_bytes(list(statuses), _MAPPED_FILE)
        return total + self._files[1]


def _borrows_its_parent_s_memory(pid: int, status: dict[str, int], others: dict[int, dict[str, int]]) -> bool:
    """Between vfork and exec, a child reports its parent's memory as its own.

    A forked child is as large as its parent too, but it has far fewer pages of files mapped.
    """
    alike = [
        other
        for other, of_other in others.items()
        if of_other.get("VmSize") == status.get("VmSize")
        and status.get("RssFile", 0) > 0.9 * of_other.get("RssFile", 0)
    ]
    try:
        return bool(alike) and psutil.Process(pid).ppid() in alike
    except psutil.Error:  # It has ended.
        return True


def _kilobyte_fields(path: str) -> dict[str, int]:
    try:
        return {name.decode(): int(kb) * 1024 for name, kb in _STATUS_LINE.findall(Path(path).read_bytes())}
    except OSError:  # The process has ended.
        return {}


def _mapped_bytes(pids: list[int], mapping: re.Pattern[bytes]) -> int:
    """Each file counts once, with the process that has most of it."""
    largest: Counter[bytes] = Counter()
    for pid in pids:
        own: Counter[bytes] = Counter()
        with contextlib.suppress(OSError):
            for file, resident, copied in mapping.findall(Path(f"/proc/{pid}/smaps").read_bytes()):
                own[file] += (int(resident) - int(copied)) * 1024
        largest |= own
    return largest.total()
