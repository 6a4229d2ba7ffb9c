"""Watching a worker's descendants while it is profiled, so that the one that grew can be named."""

import contextlib
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import psutil

from ...units import MB
from ...worker.family import descendants_of

_INTERVAL = 0.01  # seconds
_LONGEST_NAME = 40


class ChildWatch:
    """Processes that run the same program count together, under its name."""

    def __init__(self, pid: int, reads_memory: bool) -> None:
        self._pid = pid
        self._reads_memory = reads_memory
        self._seen: dict[int, tuple[str, float]] = {}  # the name and the CPU seconds of each, at the last look
        self._sizes: dict[str, float] = {}
        self._lock = threading.Lock()
        self.most_at_once = Counter[str]()
        self.peak_mb: dict[str, float] = defaultdict(float)

    def cpu_seconds(self) -> dict[str, float]:
        """So far, by name."""
        self.look()
        totals: dict[str, float] = defaultdict(float)
        with self._lock:
            for name, seconds in self._seen.values():
                totals[name] += seconds + _INTERVAL / 2  # It may have run on after the last look.
        return totals

    def name_of(self, pid: int) -> str | None:
        return self._seen[pid][0] if pid in self._seen else None

    def present_mb(self) -> dict[str, float]:
        """As of the last look."""
        with self._lock:
            return dict(self._sizes)

    def look(self) -> None:
        counts = Counter[str]()
        sizes: dict[str, float] = defaultdict(float)
        with self._lock:
            for pid in descendants_of(self._pid):
                with contextlib.suppress(psutil.Error):
                    process = psutil.Process(pid)
                    words = process.cmdline()
                    if not words:  # It has ended.
                        continue
                    name = name_of(words, psutil.Process(self._pid).cmdline())
                    # Until it has started its own program, a new process looks like a copy of its parent.
                    has_settled = self.name_of(pid) == name
                    times = process.cpu_times()
                    self._seen[pid] = name, times.user + times.system
                    if has_settled:
                        counts[name] += 1
                        sizes[name] += _own_bytes(process) / MB if self._reads_memory else 0
            self.most_at_once |= counts
            self._sizes = sizes
            for name, mb in sizes.items():
                self.peak_mb[name] = max(self.peak_mb[name], mb)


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
        return "forked worker"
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
