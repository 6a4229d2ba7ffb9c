"""Telling the ignored files that code makes for itself from those that it is given.

A file that the old code makes when it is missing is a cache, and today's must not take its place.
"""

import filecmp
import os
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ...backends.protocol import Refusal
from ...host.workspace import Workspace
from ...judge.code_changes import is_a_model
from ...measure.workers import started
from ...worker import messages as m
from .job import CodeJob


def own_versions(job: CodeJob, names: Collection[str], space: Workspace) -> dict[str, str | None]:
    """Try the old side without those files. For each: where its own is kept, or None if it makes no other."""
    space.progress("trying the old code without the files that git ignores")
    made = _made_without(job, names, space)
    if made is None:  # It needs some of them, which must not hide that it makes others.
        kinds: dict[str, list[str]] = {}
        for name in names:
            kinds.setdefault(
                name if is_a_model(name) else os.path.dirname(name) + os.path.splitext(name)[1], []
            ).append(name)
        made = {}
        for alike in kinds.values() if len(kinds) > 1 else ():
            made |= _made_without(job, alike, space) or {}
    return {name: made.get(name) for name in names}


def is_a_database(path: Path) -> bool:
    """It holds the user's data, though the code would make an empty one if it were missing."""
    with path.open("rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"


def _made_without(job: CodeJob, names: Collection[str], space: Workspace) -> dict[str, str] | None:
    """None if it does not run."""
    origin = replace(job.origin, own_versions=(*job.origin.own_versions, *((name, "") for name in names)))
    made = {}
    try:
        with started(replace(job, origin=origin), space) as (worker,):
            tree = Path(worker.ask(m.Usage()).tree)
            for name in names:
                if (tree / name).is_file() and not filecmp.cmp(
                    tree / name, job.suite.project.root / name, shallow=False
                ):
                    made[name] = str(shutil.copy2(tree / name, job.suite.space.new_folder()))
    except Refusal:
        return None
    return made
