"""Where a baseline that was not found may be instead."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..baseline.file import read_baseline
from ..errors import OrtPerfError
from .handover import relative


def missing_baseline_note(tried: Path, tests: Iterable[str], here: Path) -> str:
    """`tests` are named relative to the folder of `tried`."""
    places = []
    for test in tests:
        file, _, rest = test.partition("::")
        places.append((Path(os.path.abspath(tried.parent / file)), rest))
    folders = [folder for start in [*(file for file, _ in places), tried] for folder in _upwards(start)]
    note = f"no baseline was found at {tried}"
    for folder in dict.fromkeys([*folders, here]):
        for path in sorted(folder.glob("*baseline*.json")):
            if _holds_one_of(path, places):
                return f"{note}, but {path} holds these tests. To use it: --ortperf-baseline={relative(path, here)}"
    return note


def _holds_one_of(baseline: Path, places: list[tuple[Path, str]]) -> bool:
    """Each place is a test's file, and its name in there."""
    try:
        recorded = {test for test, _, _ in read_baseline(baseline).entries}
    except OrtPerfError:
        return False
    return any(f"{relative(file, baseline.parent)}::{rest}" in recorded for file, rest in places)


def _upwards(start: Path) -> Iterable[Path]:
    """Up to the top of the repository."""
    for folder in start.parents:
        yield folder
        if (folder / ".git").exists():
            return
