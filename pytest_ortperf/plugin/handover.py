"""What passes between the controller and the processes that run tests. They need share no disk."""

import os
import tempfile
from dataclasses import dataclass
from json import dumps, loads
from pathlib import Path
from typing import Any

import msgspec

from ..baseline.file import Baseline, dump, parse
from ..request import Outcome


@dataclass(frozen=True)
class RunFacts:
    """What all processes of a run must know."""

    baseline: Baseline
    home: Path  # the baseline's folder, which test names are relative to
    run_id: str

    @property
    def lock_folder(self) -> Path:
        return Path(tempfile.gettempdir(), f"ortperf-locks-{self.run_id}")


def relative(path: Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # on another drive
        return path.as_posix()


def pack_run(run: RunFacts, root: Path, remote: bool) -> dict[str, Any]:
    baseline = run.baseline
    twins: str | dict[str, bytes] = str(baseline.twins)
    if remote:
        found = {name: baseline.raw_twin(name) or baseline.twin_from_git(name) for name in baseline.twin_names}
        twins = {name: data for name, data in found.items() if data is not None}
    return {
        "entries": dump(baseline.entries.values()),
        "contested": dump(baseline.contested.values()),
        "exists": baseline.exists,
        "twins": twins,
        "home": relative(run.home, root),
        "run_id": run.run_id,
    }


def unpack_run(packed: dict[str, Any], root: Path) -> RunFacts:
    twins = Path(packed["twins"]) if isinstance(packed["twins"], str) else packed["twins"]
    entries, contested = (parse(packed[key], "the baseline") for key in ("entries", "contested"))
    baseline = Baseline(entries, packed["exists"], twins, contested)
    return RunFacts(baseline, Path(os.path.abspath(root / packed["home"])), packed["run_id"])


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
