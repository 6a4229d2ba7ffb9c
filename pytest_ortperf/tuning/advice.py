"""What to do with a confirmed result: the file to keep, and the code to paste."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..measure.job import Job
from ..notes import Note
from ..request import Request
from ..subjects.model.job import ModelJob
from ..worker.messages import ModelSpec
from .code import call_code, literal, option_code, session_code
from .rewriting import copy_files


def stem_for(request: Request) -> str:
    """A name for the rewritten model that no file in the folder for such models has, so that none is overwritten."""
    words = [*request.id.split("::")[1:], request.name]
    plain = re.sub(r"[^\w.-]+", "-", "-".join(words)).strip("-.")[-100:] or "model"
    folder = request.tuning.write if request.tuning else None
    stems = itertools.chain([plain], (f"{plain}-{number}" for number in itertools.count(2)))
    return next(stem for stem in stems if folder is None or not any(folder.glob(f"{stem}.onnx*")))


def keep(job: ModelJob, folder: Path) -> str:
    """Copy a rewritten model out of the workspace. Returns its path, as the user would write it."""
    return _as_written(copy_files(job.model, folder), job.folders)


def code_for(job: Job, keywords: Mapping[str, Any], written: str | None = None) -> list[Note]:
    """`job` is the one that was measured, and `keywords` are those in which it differs from the user's own."""
    if not isinstance(job, ModelJob):
        lines = option_code(keywords.get("threads"), keywords.get("options", {}))
        return [Note("in_each_session"), Note("code", lines=lines)] if lines else []
    spec = job.load().spec
    assert isinstance(spec, ModelSpec)
    if written:
        model = literal(written)
    elif job.model.path.is_relative_to(job.scratch):  # It was passed in memory.
        model = "model"
    else:
        model = literal(_as_written(job.model.path, job.folders))
    notes = [Note("in_your_code"), Note("code", lines=session_code(spec, model))]
    if spec.io_binding:
        notes.append(Note("io_binding"))
    return [*notes, Note("in_the_test"), Note("code", lines=[call_code(model, keywords)])]


def _as_written(path: Path, folders: Sequence[Path]) -> str:
    """Relative to the last folder, where code runs, unless a test would find another file of that name first."""
    if not path.is_relative_to(folders[-1]):
        return path.as_posix()
    relative = path.relative_to(folders[-1])
    is_hidden = any((folder / relative).exists() and folder / relative != path for folder in folders)
    return (path if is_hidden else relative).as_posix()
