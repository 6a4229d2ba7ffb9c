"""Reading a worker's RAM from outside it."""

import contextlib
import re
import sys
from pathlib import Path
from typing import NamedTuple, Protocol

import psutil


class Reading(NamedTuple):
    resident: int
    peak: int  # the kernel's high-water mark, or 0 where it keeps none that another process can read
    committed: int | None


class RamReader(Protocol):
    exact: bool  # it tracks the peak, and can reset it

    def read(self) -> Reading | None: ...

    def reset_peak(self) -> None: ...


class PortableReader:
    """For macOS and Windows, where the high-water mark cannot be reset."""

    exact = False

    def __init__(self, pid: int) -> None:
        self._pid = pid

    def read(self) -> Reading | None:
        try:
            info = psutil.Process(self._pid).memory_info()
        except psutil.Error:
            return None
        # psutil 8 renames the peak. On Windows, vms is what the process has committed.
        fields = info._asdict()
        peak = fields.get("peak_rss") or fields.get("peak_wset") or 0
        return Reading(info.rss, peak, info.vms if sys.platform == "win32" else None)

    def reset_peak(self) -> None:
        """Only Linux can."""


class LinuxReader(PortableReader):
    def read(self) -> Reading | None:
        with contextlib.suppress(OSError, KeyError):
            text = Path(f"/proc/{self._pid}/status").read_text(errors="replace")
            found = {key: int(kb) * 1024 for key, kb in re.findall(r"^Vm(RSS|HWM|Data):\s*(\d+)", text, re.MULTILINE)}
            self.exact &= "HWM" in found
            return Reading(found["RSS"], found.get("HWM", 0), found.get("Data"))
        return None

    def reset_peak(self) -> None:
        try:
            Path(f"/proc/{self._pid}/clear_refs").write_text("5")
            self.exact = True
        except OSError:  # some sandboxes forbid it
            self.exact = False


def ram_reader(pid: int) -> RamReader:
    return LinuxReader(pid) if sys.platform == "linux" else PortableReader(pid)
