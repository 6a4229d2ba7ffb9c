"""Ties whatever a worker starts to the worker, so that all of it can be ended together."""

from __future__ import annotations

import ctypes
import os
import struct
import sys

_EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000


def lead_family() -> None:
    if sys.platform != "win32":
        os.setpgid(0, 0)
        return
    # This process holds the job's only handle, so Windows ends the job's members however this one goes.
    kernel = ctypes.WinDLL("kernel32")
    kernel.CreateJobObjectW.restype = ctypes.c_void_p
    job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
    limits = struct.pack("qqINNINII0q6Q4N", 0, 0, _KILL_ON_CLOSE, *[0] * 16)  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits))
    kernel.AssignProcessToJobObject(job, ctypes.c_void_p(-1))  # the current process
