"""The name of this machine's CPU. It is part of the machine class, so a change to it orphans stored figures."""

import contextlib
import functools
import platform
import re
import subprocess
import sys
from pathlib import Path


@functools.cache
def cpu_model() -> str:
    name = ""
    with contextlib.suppress(OSError):
        name = _ask_the_system()
    name = name or platform.processor() or "unknown CPU"
    return " ".join(name.split())


def _ask_the_system() -> str:
    name = ""
    if sys.platform == "linux":
        name = _from_cpuinfo(Path("/proc/cpuinfo").read_text(errors="replace"))
    elif sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        name = subprocess.run(command, capture_output=True).stdout.decode()
    elif sys.platform == "win32":
        import winreg

        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
            name, _ = winreg.QueryValueEx(key, "ProcessorNameString")
    return name


def _from_cpuinfo(text: str) -> str:
    first_cpu: dict[str, str] = {}
    for key, value in re.findall(r"^(\w[\w ]*?)\s*: *(.*)$", text, re.MULTILINE):
        first_cpu.setdefault(key, value)
    # The numbers are added because hypervisors often give one name to several generations, and Arm gives none.
    numbers = [first_cpu[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in first_cpu]
    return f"{first_cpu.get('model name', 'CPU')} ({'/'.join(numbers)})"
