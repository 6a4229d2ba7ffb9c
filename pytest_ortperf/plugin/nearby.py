"""Where a baseline that was not found may be instead."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from ..baseline.file import read_baseline
from ..errors import OrtPerfError
from .handover import relative


def missing_baseline_note(tried: Path, tests: Iterable[str], here: Path) -> str:
    """`tests` are named relative to the folder of `tried`."""
    places = [
        (Path(os.path.abspath(tried.parent / file)), rest) for file, _, rest in (t.partition("::") for t in tests)
    ]
    folders = dict.fromkeys(folder for start in [*(file for file, _ in places), tried] for folder in _upwards(start))
    note = f"no baseline was found at {tried}"
    for path in (path for folder in {**folders, here: None} for path in sorted(folder.glob("*baseline*.json"))):
        with contextlib.suppress(OrtPerfError):
            recorded = {test for test, _, _ in read_baseline(path).entries}
            if any(f"{relative(file, path.parent)}::{rest}" in recorded for file, rest in places):
                return f"{note}, but {path} holds these tests. To use it: --ortperf-baseline={relative(path, here)}"
    return note


def _upwards(start: Path) -> Iterable[Path]:
    """Up to the top of the repository."""
    for folder in start.parents:
        yield folder
        if (folder / ".git").exists():
            return
