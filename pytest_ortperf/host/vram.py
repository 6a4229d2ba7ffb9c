"""NVIDIA's devices, and the memory that a worker holds on them, as NVML tells."""

import contextlib
import functools
import os
from typing import Any, NamedTuple


class VramReading(NamedTuple):
    """Both figures are in bytes. Shared memory is RAM that the device uses, and only Windows tells it."""

    dedicated: int
    shared: int | None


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
