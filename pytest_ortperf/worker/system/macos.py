"""macOS. It charges a process with its footprint: the resident size keeps freed pages, and lacks compressed ones."""

from __future__ import annotations

import ctypes
import os
import struct
from typing import Any

from .portable import Portable


class MacOS(Portable):
    def own_memory(self) -> tuple[int, int]:
        return read_footprint(ctypes.CDLL(None), os.getpid()) or (0, 0)


def read_footprint(library: Any, pid: int) -> tuple[int, int] | None:
    """The bytes now, and the most in the life of the process."""
    version, size = 4, 296  # of struct rusage_info_v4
    buffer = ctypes.create_string_buffer(size)
    if library.proc_pid_rusage(pid, version, buffer):
        return None
    (footprint,) = struct.unpack_from("Q", buffer, 72)
    (lifetime_peak,) = struct.unpack_from("Q", buffer, 240)
    return footprint, lifetime_peak
