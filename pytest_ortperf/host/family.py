"""A worker's descendants, on any system."""

import contextlib

import psutil

from ..worker import processes


def descendants_of(pid: int) -> list[int]:
    if processes.LISTS_CHILDREN:  # psutil would read every process on the machine.
        return processes.descendants_of(pid)
    with contextlib.suppress(psutil.Error):
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    return []


def family_of(pid: int) -> list[psutil.Process]:
    """The process and its descendants, as far as they are alive."""
    found = []
    for member in (pid, *descendants_of(pid)):
        with contextlib.suppress(psutil.Error):
            found.append(psutil.Process(member))
    return found
