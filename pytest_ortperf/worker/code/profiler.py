"""What the profilers of time and of memory share. None of this ever runs in a timed process.

A Python child samples itself as the worker does, and appends what it finds to a file in the worker's folder.
"""

from __future__ import annotations

import contextlib
import glob
import marshal
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from .. import clocks
from ..messages import Costs, Sample, SessionUse, Site
from .meters import ThreadMeter
from .sampler import OURS, Path, Stacks
from .tree import OwnFiles

FedShapes = dict[str, dict[str, list[str]]]


class _Report(NamedTuple):
    """What a child has spent since its last report."""

    pid: int
    amounts: dict[Path, int]  # ns or bytes
    waited: dict[Path, int]
    counts: dict[Path, int]
    feeds: FedShapes

    def beneath(self, path: Path, amounts: Mapping[Path, int]) -> dict[Path, int]:
        return {(*path, ("process", "", self.pid), *inner): amount for inner, amount in amounts.items()}


class Profiler:
    """Start-up lasts from its making until `pause`, and goes on within `starting_up`."""

    def __init__(self, tree: OwnFiles, folder: str, in_a_child: bool) -> None:
        self._tree = tree
        self._folder = folder
        self._worker = None if in_a_child else os.getpid()
        self._stacks = Stacks(tree)
        self._threads = ThreadMeter()
        self._inside: dict[int | None, Path] = {}  # by thread: the session or the collection that it is in
        self._counts = Counter[Path]()  # of sessions and their runs
        self._outer: Path = ()  # where the calls are made from
        self._bytes_read = Counter[str]()  # of each child's file
        self.feeds: FedShapes = {}  # that children gave their models

    def pause(self) -> None:
        self._outer = self._stacks.of_this_thread()

    @contextlib.contextmanager
    def starting_up(self) -> Iterator[None]:
        yield

    def run(self, call: Callable[[], Any], calls: int) -> None:
        """Make one round of calls."""
        raise NotImplementedError

    @contextlib.contextmanager
    def in_session(self, step: str, use: SessionUse) -> Iterator[None]:
        path = (*self._stacks.of_this_thread(), (step, use.label, 0))
        with self._within(path):
            yield
        if not clocks.UNTIMED.is_entered:
            self._counts[path] += 1

    def costs(self) -> Costs:
        raise NotImplementedError

    def report_the_end(self) -> None:
        raise NotImplementedError

    def _within(self, path: Path) -> AbstractContextManager[None]:
        """Read the meter before and after, which is more exact than samples."""
        raise NotImplementedError

    def _path_of(self, thread: threading.Thread) -> Path:
        return self._inside.get(thread.ident) or self._stacks.of_another(thread)

    def _report(self, amounts: Mapping[Path, int], waited: Mapping[Path, int]) -> None:
        counts, self._counts = self._counts, Counter()
        report = marshal.dumps((os.getpid(), dict(amounts), dict(waited), dict(counts), self.feeds))
        with contextlib.suppress(OSError), open(os.path.join(self._folder, f"{os.getpid()}.profile"), "ab") as stream:
            stream.write(report)

    def _read_reports(self) -> Iterator[_Report]:
        """Those that are new since the last look. One that is still being written is left for the next."""
        for file in glob.glob(os.path.join(glob.escape(self._folder), "*.profile")):
            with open(file, "rb") as stream, contextlib.suppress(EOFError):
                stream.seek(self._bytes_read[file])
                while True:
                    report = _Report(*marshal.load(stream))
                    self._bytes_read[file] = stream.tell()
                    self.feeds |= report.feeds
                    yield report


def samples_of(rounds: list[Counter[Path]], counts: Counter[Path], unit: float, calls: int = 1) -> list[Sample]:
    """Each of the rounds had that many calls."""
    samples = []
    for path in dict.fromkeys(path for spent in rounds for path in spent):
        if path[-1:] != (OURS,):
            amounts = [spent[path] / unit / calls for spent in rounds]
            samples.append(Sample([Site(*step) for step in path], amounts, counts[path] / len(rounds) / calls))
    return samples
