"""What is worth saying of a changed model, whatever its verdict."""

from ...baseline.schema import ModelRecord
from ...notes import Note
from ...settings import Settings
from ...workload.denormals import count_denormals
from .job import ModelJob

FLUSH = "session.set_denormal_as_zero"
_DENORMALS_THAT_MATTER = 1e-4  # of the weights
_GROWTH_THAT_MATTERS = 2**16  # bytes


def notes_since(recorded: ModelRecord, job: ModelJob) -> list[Note]:
    if recorded.sha256 == job.model.digest:
        return []
    if recorded.file_bytes is None:
        grown = growth_notes(recorded.weight_bytes, job.model.weight_bytes, job.settings, "weights")
    else:
        grown = growth_notes(recorded.file_bytes, job.file_bytes(), job.settings)
    return _gained_denormals(recorded.denormals, job) + grown


def growth_notes(before: int | None, after: int | None, settings: Settings, what: str = "files") -> list[Note]:
    if not (before and after) or after - before <= max(before * settings.memory_tolerance, _GROWTH_THAT_MATTERS):
        return []
    return [Note("grew", what=what, before=before, after=after)]


def _gained_denormals(before: int, job: ModelJob) -> list[Note]:
    """This machine's CPU may not mind them, and the users' may."""
    count = 0 if job.setup.options.get(FLUSH) == "1" else count_denormals(job.model)
    if count <= max(2 * before, _DENORMALS_THAT_MATTER * (job.model.weight_bytes or 0) / 4):
        return []
    return [Note("denormals", count=count, before=before, option=FLUSH)]
