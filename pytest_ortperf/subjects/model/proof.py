"""Making a twin, and proving that it stands for its model."""

import shutil
from dataclasses import replace
from functools import partial

from ...backends.protocol import Refusal
from ...baseline.twin import NoTwin, has_recipes, make_twin, refill, structure
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge import paired
from ...measure.measurement import Measurement
from ...measure.pairs import OutputsDiffer, take_pairs
from .job import model_job


class Unfaithful(NoTwin):
    """The twin was shown to differ from its model. Any other fault may pass."""


def faithful_twin(now: Measurement, old: bytes | None, space: Workspace) -> tuple[bytes, list[str]]:
    """The twin to store, and notes. Raises NoTwin."""
    new = make_twin(model_job(now.job).model)
    weightless = not has_recipes(new)  # then the twin is the model's very computation
    if weightless and old in (None, new):
        return new, []
    if old and _same_structure(old, new):
        try:
            _prove(old, now, space)
            return old, []
        except Unfaithful:
            if old == new:
                raise
        except NoTwin as fault:
            return old, [f"the old twin was kept, since the graph is the same, though {fault}"]
    if not weightless:
        _prove(new, now, space)
    return new, []


def _same_structure(old: bytes, new: bytes) -> bool:
    try:
        return structure(old) == structure(new)
    except OrtPerfError:
        return False


def _prove(twin: bytes, now: Measurement, space: Workspace) -> None:
    """Raises NoTwin unless the twin is shown to have the model's output shapes, time and memory."""
    job, folder = model_job(now.job), space.new_folder()
    job = replace(job, settings=[job.settings, *job.way.also_paired()][-1])
    try:
        if now.no_room_for_two(space):
            raise NoTwin("two copies of the model did not fit in memory")
        pairing = replace(
            now.pairing(replace(job, model=refill(twin, folder, job.model)), space, job), same_outputs=True
        )
        pairs = take_pairs(pairing, space, partial(paired.twin_judged, settings=job.settings)).pairs
        if (flaw := paired.twin_flaw(pairs, job.settings)) is None:
            raise NoTwin(f"{len(pairs)} pairs were too noisy")
    except (Refusal, OutputsDiffer) as error:
        flaw = _brief(error, space)
    except (OrtPerfError, OSError) as error:
        raise NoTwin(f"it could not be proved faithful ({_brief(error, space)}); the next update tries again") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    if flaw:
        raise Unfaithful(f"the twin was not faithful: {flaw}")


def _brief(error: Exception, space: Workspace) -> str:
    return str(error).splitlines()[0].replace(str(space.folder), "...")[:200]
