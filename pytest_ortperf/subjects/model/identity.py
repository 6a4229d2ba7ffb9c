"""What tells one measurement of a model from another, and how today's differs from a recorded one."""

from pathlib import Path

from ...baseline import replay
from ...baseline.schema import ModelEntry, ModelRecord, RuntimeRecord
from ...files import sha256_of
from ...judge.differences import changed_values
from ...judge.plan import Change
from ...measure.job import Job
from ...measure.measurement import Measurement
from ...notes import Note
from ...request import Request
from ...settings.runtime import LIBRARIES
from ...workload import sizes
from .job import ModelJob, model_job


def identity_of(now: Measurement, request: Request) -> ModelEntry:
    job = model_job(now.job)
    return ModelEntry(
        test=request.test,
        name=request.name,
        provider=now.seen.provider,
        model=ModelRecord(job.model.digest),
        inputs=job.signatures(),
        setup=replay.portable(job.setup),
        runtime=RuntimeRecord(now.hello.package, now.hello.version, now.hello.browser),
        input_sets=len(job.workload.feeds),
        input_shapes=_list_digest(job),
        calling=job.settings.calling,
        libraries=libraries_of(job),
    )


def other_inputs(entry: ModelEntry, job: ModelJob) -> list[Change]:
    today = job.signatures()
    gone = sorted(signature for name, signature in entry.inputs.items() if name not in today)
    added = sorted(signature for name, signature in today.items() if name not in entry.inputs)
    if gone == added:  # They were only renamed.
        today = {name: today.get(name, signature) for name, signature in entry.inputs.items()}
    texts = changed_values(entry.inputs, today)
    if not texts and entry.input_sets is not None and entry.input_shapes != _list_digest(job):
        texts.append(f"other shapes in its list ({entry.input_sets} sets before, {len(job.workload.feeds)} now)")
    return [Change("workload", text) for text in texts]


def other_libraries(entry: ModelEntry, job: ModelJob) -> list[Change]:
    if entry.input_sets is None:  # Format 1 recorded no libraries.
        return []
    today = libraries_of(job)
    changed = [name for name in sorted({*entry.libraries, *today}) if entry.libraries.get(name) != today.get(name)]
    return [Change("fixed", f"the library {name}", Note("todays_library")) for name in changed]


def values_digest(job: Job) -> str | None:
    """None if the inputs have their default values."""
    is_given = job.settings.inputs or job.settings.seed
    return sizes.values_digest(job.feeds()) if is_given else None


def libraries_of(job: ModelJob) -> dict[str, str]:
    """The digest of each file of native code that it loads, by the file's name."""
    plugins = [given["library"] for given in job.setup.providers.values() if "library" in given]
    operators = job.setup.options.get(LIBRARIES, ())
    found: dict[str, str] = {}
    for path in map(Path, [*operators, *plugins, *job.model.side_files]):
        name = path.name if path.name not in found else f"{path.name} ({len(found) + 1})"
        found[name] = sha256_of(path)
    return found


def _list_digest(job: ModelJob) -> str | None:
    return sizes.shapes_digest(job.workload.feeds) if len(job.workload.feeds) > 1 else None
