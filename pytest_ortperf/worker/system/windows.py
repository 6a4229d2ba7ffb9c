"""Windows, which has jobs in place of process groups, and no signals between processes."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import importlib
import re
import struct

from .portable import Portable

_EXTENDED_LIMITS = 9
_KILL_ON_CLOSE = 0x2000


class Windows(Portable):
    is_posix = False
    pins = True
    has_short_waits = False

    def lead_family(self) -> None:
        """This process holds the job's only handle, so Windows ends the job's members however this one goes."""
        kernel = ctypes.WinDLL("kernel32")  # type: ignore[attr-defined]
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        # This is a JOBOBJECT_EXTENDED_LIMIT_INFORMATION.
        limits = struct.pack("qqINNINII0q6Q4N", 0, 0, _KILL_ON_CLOSE, *[0] * 16)
        kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(-1))  # the current process

    def find_openvino(self) -> None:
        with contextlib.suppress(ImportError, OSError, SystemExit):  # The provider then fails to start, and says why.
            importlib.import_module("onnxruntime.tools.add_openvino_win_libs").add_openvino_libs_to_path()

    def interrupt_the_main_thread(self) -> None:
        _thread.interrupt_main()

    def address_to_listen_at(self, name: str) -> str:
        return rf"\\.\pipe\{name}"

    def command_line(self, words: list[str]) -> str:
        """cmd.exe knows only double quotes, which PowerShell takes too."""
        return " ".join(
            word if re.fullmatch(r"[\w:=./\\-]+", word) else '"{}"'.format(word.replace('"', '""')) for word in words
        )

    def own_usage(self) -> tuple[int, int, int]:
        return 0, 0, 0
