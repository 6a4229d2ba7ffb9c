"""What passes between the controller and the processes that run tests. They need share no disk."""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..baseline.file import Baseline, dump, parse
from ..baseline.schema import Update
from ..request import Outcome
from ..results import from_json, to_json


@dataclass(frozen=True)
class Briefing:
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


def pack_briefing(briefing: Briefing, root: Path, remote: bool) -> dict[str, Any]:
    baseline = briefing.baseline
    twins: str | dict[str, bytes] = str(baseline.twins)
    if remote:
        found = {name: baseline.raw_twin(name) or baseline.twin_from_git(name) for name in baseline.twin_names}
        twins = {name: data for name, data in found.items() if data is not None}
    return {
        "entries": dump(baseline.entries.values()),
        "contested": dump(baseline.contested.values()),
        "exists": baseline.exists,
        "twins": twins,
        "home": relative(briefing.home, root),
        "run_id": briefing.run_id,
    }


def unpack_briefing(packed: dict[str, Any], root: Path) -> Briefing:
    twins = Path(packed["twins"]) if isinstance(packed["twins"], str) else packed["twins"]
    entries, contested = (parse(packed[key], "the baseline") for key in ("entries", "contested"))
    baseline = Baseline(entries, packed["exists"], twins, contested)
    return Briefing(baseline, Path(os.path.abspath(root / packed["home"])), packed["run_id"])


def pack_outcomes(test: str, outcomes: list[Outcome]) -> str:
    """A string, since a report attribute must be plain data to cross xdist."""
    return json.dumps([test, [[to_json(o.result), *msgspec.to_builtins([o.update, o.trace])] for o in outcomes]])


def unpack_outcomes(packed: str) -> tuple[str, list[Outcome]]:
    test, listed = json.loads(packed)
    rest = tuple[Update | None, bytes | None]
    return test, [Outcome(from_json(result), *msgspec.convert(others, rest)) for result, *others in listed]
