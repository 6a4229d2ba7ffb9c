"""Reading a worker's device memory: NVML on Linux, the PDH counters on Windows."""

import contextlib
import ctypes
import functools
import os
import platform
import sys
from typing import Any, NamedTuple


class VramReading(NamedTuple):
    """Both figures are in bytes. Shared memory is RAM that the device uses, and only Windows tells it."""

    dedicated: int
    shared: int | None


def read_vram(pid: int) -> VramReading | None:
    """Return None if the process is not listed. It may have nothing on a device yet, or be hidden in a container."""
    if sys.platform == "win32":
        return read_pdh(ctypes.WinDLL("pdh"), pid)
    return read_nvml(pid)


def can_list_processes() -> bool:
    """Under WSL2 the driver lists none, whatever the container is given."""
    return "microsoft" not in platform.release().lower()


@functools.cache
def _nvml() -> tuple[Any, list[Any]]:
    """Return the library and its devices. Without an NVIDIA driver there are no devices."""
    import pynvml

    try:
        pynvml.nvmlInit()
        return pynvml, [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return pynvml, []


def device_name(device_id: int) -> str | None:
    nvml, _ = _nvml()
    with contextlib.suppress(nvml.NVMLError, LookupError):
        return str(nvml.nvmlDeviceGetName(_cuda_device(device_id)))
    return None


def free_bytes(device_id: int) -> int | None:
    nvml, _ = _nvml()
    with contextlib.suppress(nvml.NVMLError, LookupError):
        return int(nvml.nvmlDeviceGetMemoryInfo(_cuda_device(device_id)).free)
    return None


def _cuda_device(device_id: int) -> Any:
    """Return NVML's handle for the device that CUDA gives this number, or raise LookupError.

    NVML numbers all devices. CUDA numbers those that CUDA_VISIBLE_DEVICES lists, by index or by the start of a UUID.
    """
    nvml, devices = _nvml()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return devices[device_id]
    name = visible.split(",")[device_id].strip()
    if name.isdecimal():
        return devices[int(name)]
    if name.startswith("MIG-"):
        return nvml.nvmlDeviceGetHandleByUUID(name)
    for device in devices:
        if name and nvml.nvmlDeviceGetUUID(device).startswith(name):
            return device
    raise LookupError(name)


def read_nvml(pid: int) -> VramReading | None:
    """Add up what the process holds on all devices."""
    nvml, devices = _nvml()
    total = 0
    for device in devices:
        # A process with both kinds of context is in both lists, with the same figure.
        figures = []
        for list_processes in (nvml.nvmlDeviceGetComputeRunningProcesses, nvml.nvmlDeviceGetGraphicsRunningProcesses):
            with contextlib.suppress(nvml.NVMLError):
                figures += [process.usedGpuMemory or 0 for process in list_processes(device) if process.pid == pid]
        total += max(figures, default=0)
    return VramReading(dedicated=total, shared=None) if total else None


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
