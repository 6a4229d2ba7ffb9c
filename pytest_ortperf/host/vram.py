"""Reading a worker's device memory: NVML on Linux, the PDH counters on Windows."""

import contextlib
import ctypes
import functools
import os
import platform
import sys
from typing import Any, NamedTuple


class VramReading(NamedTuple):
    dedicated: int
    shared: int | None


def read_vram(pid: int) -> VramReading | None:
    """None where the process is not listed: it may have nothing on a device yet, or be hidden in a container."""
    if sys.platform == "win32":
        return read_pdh(ctypes.WinDLL("pdh"), pid)
    return read_nvml(pid)


def can_list_processes() -> bool:
    """Under WSL2 the driver lists none, whatever the container is given."""
    return "microsoft" not in platform.release().lower()


@functools.cache
def _nvml() -> tuple[Any, list[Any]]:
    import pynvml

    try:
        pynvml.nvmlInit()
        return pynvml, [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return pynvml, []


def device_name(device_id: int) -> str | None:
    with contextlib.suppress(_nvml()[0].NVMLError, LookupError):
        return str(_nvml()[0].nvmlDeviceGetName(_visible(device_id)))
    return None


def free_bytes(device_id: int) -> int | None:
    with contextlib.suppress(_nvml()[0].NVMLError, LookupError):
        return int(_nvml()[0].nvmlDeviceGetMemoryInfo(_visible(device_id)).free)
    return None


def _visible(device_id: int) -> Any:
    """CUDA numbers the devices that CUDA_VISIBLE_DEVICES lists, by index or by the start of a UUID. NVML has all."""
    nvml, devices = _nvml()
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return devices[device_id]
    if (name := listed.split(",")[device_id].strip()).isdecimal():
        return devices[int(name)]
    if name.startswith("MIG-"):
        return nvml.nvmlDeviceGetHandleByUUID(name)
    return [device for device in devices if name and nvml.nvmlDeviceGetUUID(device).startswith(name)][0]  # noqa: RUF015


def read_nvml(pid: int) -> VramReading | None:
    nvml, devices = _nvml()
    total = 0
    for device in devices:
        used = [0]
        # A process with both kinds of context is in both lists, with the same figure.
        for processes in (nvml.nvmlDeviceGetComputeRunningProcesses, nvml.nvmlDeviceGetGraphicsRunningProcesses):
            with contextlib.suppress(nvml.NVMLError):
                used += [item.usedGpuMemory or 0 for item in processes(device) if item.pid == pid]
        total += max(used)
    return VramReading(total, None) if total else None


class _CounterValue(ctypes.Structure):  # PDH_FMT_COUNTERVALUE, with the 64-bit member of its union
    _fields_ = (("status", ctypes.c_uint32), ("value", ctypes.c_int64))


class CounterItem(ctypes.Structure):  # PDH_FMT_COUNTERVALUE_ITEM_W
    _fields_ = (("name", ctypes.c_wchar_p), ("formatted", _CounterValue))


_PDH_FMT_LARGE = 0x400
_PDH_MORE_DATA = 0x800007D2
_PDH_VALID = (0, 1)  # valid data, new data


def read_pdh(pdh: Any, pid: int) -> VramReading | None:
    query = ctypes.c_void_p()
    if pdh.PdhOpenQueryW(None, None, ctypes.pointer(query)):
        return None
    try:
        counters = [ctypes.c_void_p(), ctypes.c_void_p()]
        for kind, counter in zip(("Dedicated", "Shared"), counters):
            path = rf"\GPU Process Memory(pid_{pid}_*)\{kind} Usage"
            if pdh.PdhAddEnglishCounterW(query, path, None, ctypes.pointer(counter)):
                return None
        if pdh.PdhCollectQueryData(query):
            return None
        dedicated, shared = (_sum_of_adapters(pdh, counter) for counter in counters)
        return VramReading(dedicated or 0, shared) if dedicated or shared else None
    finally:
        pdh.PdhCloseQuery(query)


def _sum_of_adapters(pdh: Any, counter: ctypes.c_void_p) -> int | None:
    size, count = ctypes.c_uint32(), ctypes.c_uint32()
    arguments = (counter, _PDH_FMT_LARGE, ctypes.pointer(size), ctypes.pointer(count))
    if pdh.PdhGetFormattedCounterArrayW(*arguments, None) & 0xFFFFFFFF != _PDH_MORE_DATA:
        return None
    buffer = ctypes.create_string_buffer(size.value)
    if pdh.PdhGetFormattedCounterArrayW(*arguments, buffer):
        return None
    items = (CounterItem * count.value).from_buffer(buffer)
    values = [int(item.formatted.value) for item in items if item.formatted.status in _PDH_VALID]
    return sum(values) if values else None
