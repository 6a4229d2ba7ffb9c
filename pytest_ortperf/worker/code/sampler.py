"""A thread that looks at the stacks of the others about once a millisecond.

A timer's signal would reach only the main thread, would interrupt its system calls, and does not exist on Windows.
"""

from __future__ import annotations

import _thread
import functools
import gc
import math
import queue
import sys
import threading
from collections.abc import Callable, Mapping
from time import perf_counter, sleep
from types import FrameType

from ..system import SYSTEM
from .tree import OwnFiles

# Each step has the fields of a Site. They are plain tuples, which are quick to make and which marshal can write.
Path = tuple[tuple[str, str, int], ...]

OURS = ("ours", "", 0)  # What is spent on a path that ends here is not the user's.

_INTERVAL = 0.001  # seconds
_IDLE_INTERVAL = 0.005  # A pool may have many idle processes.
_HELD_UP = 0.003
# A thread usually waits 5 ms before it asks for the GIL, so samples would fall on the next call that releases it.
_SHORT_WAIT = 2e-5
# Other threads wait as long as ours does, and would spin. Windows can wait only for whole milliseconds.
_LONG_WAIT = 1e-3
_CROWDED = 0.1  # seconds after another thread than the main one was seen to work
_FIRST_BYTES = 8  # of a function's bytecode
_NOT_LIBRARIES = ("__main__", "ortperf_worker", "pytest_ortperf")
_WRAPPERS = f"{__package__}.sessions"


def keep_sampling(sample: Callable[[], Mapping[threading.Thread, int]]) -> int:
    """`sample` tells how long each thread has worked. Returns the native id of a thread unknown to `threading`."""
    started = queue.SimpleQueue[int]()

    def start() -> None:
        SYSTEM.sharpen_waits()  # Otherwise no short stretch of Python would ever be seen.
        started.put(threading.get_native_id())
        _repeat(sample)

    _thread.start_new_thread(start, ())
    return started.get()


def _repeat(sample: Callable[[], Mapping[threading.Thread, int]]) -> None:
    crowded_until = 0 if SYSTEM.has_short_waits else math.inf
    while True:
        sys.setswitchinterval(_LONG_WAIT)  # The threads then stand still while they are looked at.
        now = perf_counter()
        busy = {thread for thread, ns in sample().items() if ns}
        if perf_counter() - now > _HELD_UP:  # A call has kept the GIL meanwhile, and its thread is still there.
            sample()
        if busy - {threading.main_thread()}:
            crowded_until = now + _CROWDED
        if now > crowded_until:
            sys.setswitchinterval(_SHORT_WAIT)
        # At an even pace the samples would fall into step with the calls. The clock's last digits serve as dice.
        sleep((_INTERVAL if busy else _IDLE_INTERVAL) * (0.5 + now * 1e5 % 1))


class Stacks:
    """Reads a stack as a path through the project's lines, and the libraries that those import."""

    def __init__(self, tree: OwnFiles) -> None:
        self._name_of = functools.cache(tree.name_of)

    def of_this_thread(self) -> Path:
        return tuple(step for step in self._path_to(sys._getframe()) if step != OURS)

    def of_another(self, thread: threading.Thread) -> Path:
        """On Python 3.11 a garbage collection in the middle of this can deadlock."""
        collects = gc.isenabled()
        gc.disable()
        frame = sys._current_frames().get(thread.ident or 0)
        # A thread stops as it enters a function, where it has spent nothing yet.
        if frame and frame.f_lineno == frame.f_code.co_firstlineno and frame.f_lasti < _FIRST_BYTES:
            frame = frame.f_back
        path = self._path_to(frame)
        if collects:
            gc.enable()
        return path

    def _path_to(self, frame: FrameType | None) -> Path:
        steps: list[tuple[str, str, int]] = []  # innermost first
        while frame:
            code = frame.f_code
            module = frame.f_globals.get("__name__") or ""
            if file := self._name_of(code.co_filename):
                steps.append(("line", file, frame.f_lineno or code.co_firstlineno))
            elif module == _WRAPPERS:
                steps.append(OURS)
            elif code.co_name == "<module>" and frame.f_globals.get("__file__") == code.co_filename:
                _add_import(steps, module.partition(".")[0])
            frame = frame.f_back
        return tuple(reversed(steps))


def _add_import(steps: list[tuple[str, str, int]], library: str) -> None:
    """The outer import stands for those that it brings about."""
    if library in _NOT_LIBRARIES:
        return
    if steps and steps[-1][0] == "import":
        steps.pop()
    steps.append(("import", library, 0))
