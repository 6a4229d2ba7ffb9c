"""Watching a worker's descendants while it is profiled, so that the one that grew can be named."""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import psutil

from ...units import MB
from ...worker.family import descendants_of

_INTERVAL = 0.01  # seconds
_LONGEST_NAME = 40
_FORKED = "python (forked)"
# Until it has started its own program, a new process looks like a fork. On a busy machine that can take a while.
_LOOKS_AT_A_FORK = 20


class ChildWatch:
    """Processes that run the same program count together, under its name."""

    def __init__(self, pid: int, reads_memory: bool) -> None:
        self._pid = pid
        self._reads_memory = reads_memory
        self._looks = Counter[tuple[int, str]]()
        self.names: dict[int, str] = {}
        self.most_at_once = Counter[str]()
        self.seconds: Any = Counter()  # of CPU time, by process id
        self.last_mb: Any = Counter()  # by name
        self.peak_mb: Any = Counter()

    def begin_the_calls(self) -> None:
        self.startup_seconds = self.seconds.copy()
        self.startup_mb = self.last_mb

    def look(self) -> None:
        counts = Counter[str]()
        sizes: Any = Counter()
        for pid in descendants_of(self._pid):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                words = process.cmdline()
                if not words:  # It has ended.
                    continue
                name = name_of(words, psutil.Process(self._pid).cmdline())
                self._looks[pid, name] += 1
                self.names[pid] = name
                times = process.cpu_times()
                if seconds := times.user + times.system:
                    self.seconds[pid] = seconds
                if self._looks[pid, name] > (_LOOKS_AT_A_FORK if name == _FORKED else 1):
                    counts[name] += 1
                    sizes[name] += _own_bytes(process) / MB if self._reads_memory else 0
        self.most_at_once |= counts
        self.peak_mb |= sizes
        self.last_mb = sizes


@contextlib.contextmanager
def watching(watches: Sequence[ChildWatch]) -> Iterator[None]:
    is_over = threading.Event()

    def keep_looking() -> None:
        while not is_over.wait(_INTERVAL):
            for watch in watches:
                watch.look()

    thread = threading.Thread(target=keep_looking, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def name_of(words: Sequence[str], workers_words: Sequence[str]) -> str:
    """The program, and the script or module that it runs. Other arguments may differ from one start to the next."""
    if words == workers_words:
        return _FORKED
    if any("multiprocessing.resource_tracker" in word for word in words):
        return "multiprocessing's tracker"
    if any("from multiprocessing" in word for word in words):
        return "multiprocessing worker"
    program = os.path.basename(words[0])
    if "-m" in words[:-1]:
        return f"{program} -m {words[words.index('-m') + 1]}"
    operands = [word for word in words[1:] if not word.startswith("-")]
    if operands and "." in os.path.basename(operands[0]) and " " not in operands[0]:
        return f"{program} {os.path.basename(operands[0])}"[:_LONGEST_NAME]
    return program


def _own_bytes(process: psutil.Process) -> int:
    """Pages that it shares count in part where the system tells how widely they are shared."""
    with contextlib.suppress(psutil.AccessDenied):
        info = process.memory_full_info()
        return int(getattr(info, "pss", info.uss))
    return int(process.memory_info().rss)
