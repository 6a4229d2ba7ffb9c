"""macOS, as the gate sees it."""

import ctypes
import os
import subprocess

from ...worker.system.macos import read_footprint
from ..resident import Reading
from .portable import AnyPath, PortableHost


class MacOSHost(PortableHost):
    def cpu_name(self) -> str:
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True).stdout.decode()

    def clone(self, source: AnyPath, target: AnyPath) -> bool:
        return not ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), 0)

    def read_process(self, pid: int) -> Reading:
        footprint = read_footprint(ctypes.CDLL(None), pid)
        return Reading(*footprint) if footprint else super().read_process(pid)
