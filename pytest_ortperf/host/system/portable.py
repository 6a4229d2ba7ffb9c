"""The gate's interface to the system, with what can be done on any POSIX one."""

import contextlib
import os
from collections.abc import Callable

import psutil

from ...worker.family import descendants_of
from ..resident import RamReader, Reading
from ..vram import VramReading, read_nvml

AnyPath = str | os.PathLike[str]


class PortableHost:
    def cpu_name(self) -> str:
        """It is empty if the system does not tell."""
        return ""

    def cpu_quotas(self) -> list[int]:
        """How many whole CPUs each limit of a container allows."""
        return []

    def memory_quotas(self) -> list[int]:
        """How many more bytes each limit of a container allows."""
        return []

    def has_a_fence(self) -> bool:
        """Whether worker/system/fence.py works."""
        return False

    def link(self, target: AnyPath, place: AnyPath) -> None:
        os.symlink(target, place)

    def read_link(self, place: AnyPath) -> str:
        return os.readlink(place)

    def clone(self, source: AnyPath, target: AnyPath) -> bool:
        """Make a copy that shares its blocks with the file. Returns whether the file system could."""
        return False

    def ram_reader(self, pid: int) -> RamReader:
        return PortableReader(pid, self.read_process)

    def read_process(self, pid: int) -> Reading:
        """Here `peak` is over the process's lifetime, or 0 if that is not kept."""
        return Reading(psutil.Process(pid).memory_info().rss, 0)

    def read_vram(self, pid: int) -> VramReading | None:
        """None if the process is not listed. It may have nothing on a device yet, or be hidden in a container."""
        return read_nvml(pid)

    def lists_processes_on_devices(self) -> bool:
        return True


class PortableReader(RamReader):
    """Where the high-water mark cannot be reset, it gives a peak only when it rises."""

    needs_sampling = True

    def __init__(self, pid: int, read_process: Callable[[int], Reading]) -> None:
        self._pid = pid
        self._read_process = read_process
        self._marks: dict[int, int] = {}

    def read(self) -> Reading | None:
        readings = {}
        for pid in (self._pid, *descendants_of(self._pid)):
            with contextlib.suppress(psutil.Error):
                readings[pid] = self._read_process(pid)
        if self._pid not in readings:
            return None
        resident = sum(reading.resident for reading in readings.values())
        spikes = sum(each.peak - each.resident for pid, each in readings.items() if each.peak > self._marks.get(pid, 0))
        self._marks = {pid: reading.peak for pid, reading in readings.items()}
        return Reading(resident, resident + max(0, spikes), readings[self._pid].committed)
