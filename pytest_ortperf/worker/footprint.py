"""What macOS charges a process with. Its resident size keeps freed pages, and leaves out compressed ones."""

from __future__ import annotations

import ctypes
import struct
from typing import Any


def read_footprint(library: Any, pid: int) -> tuple[int, int] | None:
    """The bytes now, and the most in the life of the process."""
    version, size = 4, 296  # of struct rusage_info_v4
    buffer = ctypes.create_string_buffer(size)
    if library.proc_pid_rusage(pid, version, buffer):
        return None
    (footprint,) = struct.unpack_from("Q", buffer, 72)
    (lifetime_peak,) = struct.unpack_from("Q", buffer, 240)
    return footprint, lifetime_peak
