"""Making a twin, and proving that it stands for its model."""

import contextlib
from dataclasses import replace
from functools import partial

from ...baseline.twin import NoTwin, has_recipes, make_twin, refill, structure
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge import paired
from ...measure.measurement import Measurement
from ...measure.pairs import take_pairs
from .job import ModelJob, model_job


def prove(twin: bytes, job: ModelJob, space: Workspace) -> None:
    """Raises NoTwin unless the twin has the model's output shapes, time and memory."""
    clocks = paired.Clocks(cpu=not job.setup.on_device, wall=job.setup.on_device, any_load=True)
    stand_in = replace(job, model=refill(twin, space.new_folder(), job.model))
    flaw_in = partial(paired.twin_flaw, clocks=clocks, settings=job.settings)
    try:
        taken = take_pairs(stand_in, job, space, lambda *so_far: flaw_in(*so_far) is not None, same_outputs=True)
    except OrtPerfError as error:
        flaw = str(error).splitlines()[0].replace(str(space.folder), "...")[:200]
    else:
        flaw = flaw_in(*taken) or ""
    finally:
        for file in stand_in.model.path.parent.iterdir():
            file.unlink()
    if flaw:
        raise NoTwin(f"the twin was not faithful: {flaw}")


def faithful_twin(now: Measurement, old: bytes | None, space: Workspace) -> bytes:
    job = model_job(now.job)
    new = make_twin(job.model)
    weightless = not has_recipes(new)  # then the twin is the model's very computation
    if weightless and old in (None, new):
        return new
    if now.no_room_for_two(space):
        raise NoTwin("two copies of the model did not fit in memory, so it could not be proved faithful")
    with contextlib.suppress(OrtPerfError):
        if old and old != new and structure(old) == structure(new):
            prove(old, job, space)
            return old
    if not weightless:
        prove(new, job, space)
    return new
