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
    wanted = _absolute(tests, tried)
    files = [Path(test.partition("::")[0]) for test in sorted(wanted)]
    folders = [folder for start in [*files, tried] for folder in _upwards(start)]
    note = f"no baseline was found at {tried}"
    for folder in dict.fromkeys([*folders, here]):
        for path in sorted(folder.glob("*baseline*.json")):
            with contextlib.suppress(OrtPerfError):
                if wanted & _absolute([test for test, _, _ in read_baseline(path).entries], path):
                    return f"{note}, but {path} holds these tests. To use it: --ortperf-baseline={relative(path, here)}"
    return note


def _absolute(tests: Iterable[str], baseline: Path) -> set[str]:
    """A test's name starts with its file, relative to the baseline."""
    return {os.path.normpath(baseline.parent / test) for test in tests}


def _upwards(start: Path) -> Iterable[Path]:
    """Up to the top of the repository."""
    for folder in start.parents:
        yield folder
        if (folder / ".git").exists():
            return
