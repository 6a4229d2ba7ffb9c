"""Windows, as the gate sees it."""

import ctypes
import os
import shutil
from typing import Any

import psutil

from ..resident import Reading
from ..vram import VramReading
from .portable import AnyPath, PortableHost


class WindowsHost(PortableHost):
    def cpu_name(self) -> str:
        import winreg

        registry: Any = winreg
        with registry.OpenKey(registry.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
            return str(registry.QueryValueEx(key, "ProcessorNameString")[0])

    def link(self, target: AnyPath, place: AnyPath) -> None:
        """A symbolic link takes a privilege, so a folder gets a junction, and a file a copy."""
        import _winapi

        if os.path.isdir(target):
            _winapi.CreateJunction(os.fspath(target), os.fspath(place))  # type: ignore[attr-defined]
        elif os.path.exists(target):
            shutil.copy2(target, place)

    def read_link(self, place: AnyPath) -> str:
        """The system gives the target with a prefix, which no other path has and a new junction cannot take."""
        return os.readlink(place).replace("\\\\?\\UNC\\", "\\\\").removeprefix("\\\\?\\")

    def read_process(self, pid: int) -> Reading:
        info = psutil.Process(pid).memory_info()
        fields = info._asdict()
        peak = fields.get("peak_rss") or fields.get("peak_wset") or 0  # psutil 8 renames it.
        return Reading(info.rss, peak, committed=info.vms)

    def read_vram(self, pid: int) -> VramReading | None:
        return read_pdh(ctypes.WinDLL("pdh"), pid)  # type: ignore[attr-defined]


class _CounterValue(ctypes.Structure):  # PDH_FMT_COUNTERVALUE, with the 64-bit member of its union
    _fields_ = (("status", ctypes.c_uint32), ("value", ctypes.c_int64))


class CounterItem(ctypes.Structure):  # PDH_FMT_COUNTERVALUE_ITEM_W
    _fields_ = (("name", ctypes.c_wchar_p), ("formatted", _CounterValue))


_PDH_FMT_LARGE = 0x400
_PDH_MORE_DATA = 0x800007D2
_PDH_VALID_STATUSES = (0, 1)  # These mean valid data and new data.


def read_pdh(pdh: Any, pid: int) -> VramReading | None:
    """Read Windows' performance counters through pdh.dll, whose functions return 0 on success."""
    query = ctypes.c_void_p()
    if pdh.PdhOpenQueryW(None, None, ctypes.pointer(query)):
        return None
    try:
        counters = {"Dedicated": ctypes.c_void_p(), "Shared": ctypes.c_void_p()}
        for kind, counter in counters.items():
            path = rf"\GPU Process Memory(pid_{pid}_*)\{kind} Usage"
            if pdh.PdhAddEnglishCounterW(query, path, None, ctypes.pointer(counter)):
                return None
        if pdh.PdhCollectQueryData(query):
            return None
        dedicated = _sum_of_adapters(pdh, counters["Dedicated"])
        shared = _sum_of_adapters(pdh, counters["Shared"])
        if not dedicated and not shared:
            return None
        return VramReading(dedicated=dedicated or 0, shared=shared)
    finally:
        pdh.PdhCloseQuery(query)


def _sum_of_adapters(pdh: Any, counter: ctypes.c_void_p) -> int | None:
    size = ctypes.c_uint32()
    count = ctypes.c_uint32()
    arguments = (counter, _PDH_FMT_LARGE, ctypes.pointer(size), ctypes.pointer(count))
    # The first call only tells how large the buffer must be. ctypes reads its status as a signed number.
    status = pdh.PdhGetFormattedCounterArrayW(*arguments, None) & 0xFFFFFFFF
    if status != _PDH_MORE_DATA:
        return None
    buffer = ctypes.create_string_buffer(size.value)
    if pdh.PdhGetFormattedCounterArrayW(*arguments, buffer):
        return None
    items = (CounterItem * count.value).from_buffer(buffer)
    values = [int(item.formatted.value) for item in items if item.formatted.status in _PDH_VALID_STATUSES]
    return sum(values) if values else None
