"""Reading the RAM of a worker and its descendants, from outside them."""

import contextlib
import ctypes
import re
import sys
from pathlib import Path
from typing import NamedTuple, Protocol

import psutil

from ..worker.family import descendants_of
from ..worker.footprint import read_footprint

_STATUS_LINE = re.compile(rb"^(\w+):\s*(\d+) kB", re.MULTILINE)
_MAPPED_FILE = re.compile(
    rb"^\S+ \S+ \S+ (\S+ [1-9]\d*) .*\n(?:.*\n)*?Rss: +(\d+)(?:.*\n)*?Anonymous: +(\d+)", re.MULTILINE
)
_MAPPED_CODE = re.compile(rb" r-xp \S+ (\S+ [1-9]\d*) .*\n(?:.*\n)*?Rss: +(\d+)(?:.*\n)*?Anonymous: +(\d+)")


class Reading(NamedTuple):
    """In bytes."""

    resident: int
    peak: int  # since the reading before, as far as the system tells
    committed: int | None = None


class RamReader(Protocol):
    @property
    def needs_sampling(self) -> bool:
        """Whether a peak can be missed unless it is read often."""

    def read(self) -> Reading | None:
        """None if the process has ended."""

    def forget_peaks(self) -> None:
        """Until now a child has counted with its highest size, since it is luck whether children's peaks coincide."""

    def code_bytes(self) -> int:
        """How much of its size is the machine code of programs and libraries, or 0 if that cannot be told."""


class LinuxReader:
    """The kernel keeps each process's high-water mark, and lets us reset it, so no spike is missed."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._marks: dict[int, int] = {}  # Only of processes whose mark could not be reset.
        self._files: tuple[object, int] = None, 0
        self.needs_sampling = False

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
        try:
            Path(f"/proc/{pid}/clear_refs").write_text("5")
        except OSError:  # Some sandboxes forbid it.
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


class PortableReader:
    """For macOS and Windows. Their high-water mark cannot be reset, so it gives a peak only when it rises."""

    needs_sampling = True

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._marks: dict[int, int] = {}

    def read(self) -> Reading | None:
        readings = {}
        for pid in (self._pid, *descendants_of(self._pid)):
            with contextlib.suppress(psutil.Error):
                readings[pid] = _read_process(pid)
        if self._pid not in readings:
            return None
        resident = sum(reading.resident for reading in readings.values())
        spikes = sum(each.peak - each.resident for pid, each in readings.items() if each.peak > self._marks.get(pid, 0))
        self._marks = {pid: reading.peak for pid, reading in readings.items()}
        return Reading(resident, resident + max(0, spikes), readings[self._pid].committed)

    def forget_peaks(self) -> None:
        """Each reading does that."""

    def code_bytes(self) -> int:
        return 0


def ram_reader(pid: int) -> RamReader:
    return LinuxReader(pid) if sys.platform == "linux" else PortableReader(pid)


def _read_process(pid: int) -> Reading:
    """Here `peak` is over the process's lifetime."""
    if sys.platform == "darwin" and (footprint := read_footprint(ctypes.CDLL(None), pid)):
        return Reading(*footprint)
    info = psutil.Process(pid).memory_info()
    fields = info._asdict()
    peak = fields.get("peak_rss") or fields.get("peak_wset") or 0  # psutil 8 renames it.
    return Reading(info.rss, peak, info.vms if sys.platform == "win32" else None)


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
    largest: dict[bytes, int] = {}
    for pid in pids:
        own: dict[bytes, int] = {}
        with contextlib.suppress(OSError):
            for file, resident, copied in mapping.findall(Path(f"/proc/{pid}/smaps").read_bytes()):
                own[file] = own.get(file, 0) + (int(resident) - int(copied)) * 1024
        for file, count in own.items():
            largest[file] = max(largest.get(file, 0), count)
    return sum(largest.values())
