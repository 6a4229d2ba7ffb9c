"""What passes between the controller and the processes that run tests. They need share no disk."""

import os
import pickle
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from json import dumps, loads
from pathlib import Path

import msgspec

from ..baseline.file import Baseline
from ..request import Outcome


@dataclass(frozen=True)
class RunFacts:
    """What all processes of a run must know."""

    baseline: Baseline
    home: Path  # the baseline's folder, which test names are relative to
    run_id: str

    @cached_property
    def recorded_tests(self) -> set[str]:
        return {test for test, _, _ in self.baseline.entries}

    @property
    def lock_folder(self) -> Path:
        return Path(tempfile.gettempdir(), f"ortperf-locks-{self.run_id}")


def relative(path: Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # on another drive
        return path.as_posix()


def pack_run(run: RunFacts, root: Path, remote: bool) -> bytes:
    """It is pickled, since a worker runs whatever its controller sends in any case. A remote one gets no path."""
    baseline = run.baseline
    if remote:
        found = {name: baseline.raw_twin(name) or baseline.twin_from_git(name) for name in baseline.twin_names}
        baseline = replace(baseline, twins={name: data for name, data in found.items() if data is not None})
    return pickle.dumps((baseline, relative(run.home, root), run.run_id))


def unpack_run(packed: bytes, root: Path) -> RunFacts:
    baseline, home, run_id = pickle.loads(packed)
    return RunFacts(baseline, Path(os.path.abspath(root / home)), run_id)


class TestNews(msgspec.Struct):
    """What one report of a test has to tell the controller."""

    test: str  # the baseline's name for it
    label: str
    outcomes: list[Outcome]
    is_gated: bool = False
    left_out: str = ""  # why a test that nobody has marked could not be gated


def pack_news(news: TestNews) -> str:
    """A string, since a report attribute must be plain data to cross xdist."""
    return dumps(msgspec.to_builtins(news))


def unpack_news(packed: str) -> TestNews:
    return msgspec.convert(loads(packed), TestNews)
