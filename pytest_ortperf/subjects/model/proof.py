"""Making a twin, and measuring how well it stands for its model."""

import shutil
from dataclasses import dataclass, field, replace
from functools import partial

from ...backends.protocol import Refusal
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge import twins
from ...judge.profiles import operator_changes, totals
from ...measure.measurement import Measurement
from ...measure.pairs import take_pairs
from ...measure.session import started
from ...twins.archive import NoTwin
from ...twins.making import has_recipes, make_twin, structure
from ...twins.refill import refill
from ...units import listed
from .features import feature_reader
from .job import ModelJob, model_job
from .profiling import take_profiles

# For the first run of a twin, whose random weights may ask for any amount of work.
_GRACE_SECONDS, _GRACE_FACTOR = 15, 4


class Unfaithful(NoTwin):
    """The twin was shown to differ from its model. Any other fault may pass."""


@dataclass(frozen=True)
class Twin:
    data: bytes
    known: twins.Known = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def faithful_twin(now: Measurement, old: Twin | None, space: Workspace) -> Twin:
    """The twin to store for a model that is new, or has changed. Raises NoTwin."""
    job = model_job(now.job)
    try:
        new = make_twin(job.model, feature_reader(job, space), exact=job.settings.twin == "exact")
    except Refusal as error:
        raise NoTwin(f"the inputs of its trees could not be read ({_brief(error, space)})") from None
    weightless = not has_recipes(new, job.model)  # then the twin is the model's very computation
    if weightless and (old is None or old.data == new):
        return Twin(new)
    if old and _same_structure(old.data, new, now):
        try:
            return _noted(old.data, _prove(old.data, now, space), now)
        except Unfaithful:
            if old.data == new:
                raise
        except NoTwin as fault:
            return replace(old, notes=[f"the old twin was kept, since the graph is the same, though {fault}"])
    return Twin(new) if weightless else _noted(new, _prove(new, now, space), now)


def narrowed(twin: Twin, now: Measurement, space: Workspace) -> Twin:
    """The twin of an unchanged model, known better if its margin was too wide. Raises Unfaithful."""
    if twins.is_narrow(twin.known, now.job.settings):
        return twin
    try:
        return _noted(twin.data, twins.combined(twin.known, _prove(twin.data, now, space)), now)
    except Unfaithful:
        raise
    except NoTwin as fault:
        return replace(twin, notes=[f"its twin's margin was not narrowed: {fault}"])


def _noted(data: bytes, known: twins.Known, now: Measurement) -> Twin:
    note = (
        f"its twin's time is known only to {twins.time_margin(known):.1%}, so a small change may be inconclusive. "
        "Each update narrows that"
    )
    return Twin(data, known, [] if twins.is_narrow(known, now.job.settings) else [note])


def _same_structure(old: bytes, new: bytes, now: Measurement) -> bool:
    model = model_job(now.job).model
    try:
        return structure(old, model) == structure(new, model)
    except OrtPerfError:
        return False


def _prove(twin: bytes, now: Measurement, space: Workspace) -> twins.Known:
    job, folder = model_job(now.job), space.new_folder()
    job = replace(job, settings=[job.settings, *job.way.also_paired()][-1])
    try:
        if now.no_room_for_two(space):
            raise NoTwin("two copies of the model did not fit in memory")
        stand_in = replace(job, model=refill(twin, folder, job.model, feature_reader(job, space)))
        if _gives_other_shapes(stand_in, now, space):
            flaw = "its outputs have other shapes, so the work depends on the weights' values"
        else:
            enough = partial(twins.judged, settings=job.settings)
            pairs = take_pairs(now.pairing(stand_in, space, job), space, enough).pairs
            if not (shown := twins.flaw(pairs, job.settings)):
                return twins.known(pairs)
            flaw = shown + _optimised_otherwise(stand_in, job, space)
    except Refusal as error:
        flaw = _brief(error, space)
    except (OrtPerfError, OSError) as error:
        raise NoTwin(f"it could not be proved faithful ({_brief(error, space)}); the next update tries again") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    raise Unfaithful(f"the twin was not faithful: {flaw}")


def _gives_other_shapes(twin: ModelJob, now: Measurement, space: Workspace) -> bool:
    own = now.solo.session
    grace = _GRACE_SECONDS + _GRACE_FACTOR * max(taken.wall_ms for taken in own.taken.values()) / 1e3
    hurried = replace(twin.settings, timeout=min(twin.settings.timeout, round(grace)))
    with started(replace(twin.only([0]), settings=hurried).for_comparing({}), space) as (session,):
        return session.output_shapes != own.output_shapes


def _optimised_otherwise(twin: ModelJob, model: ModelJob, space: Workspace) -> str:
    """Some of the runtime's fusions read the values of weights."""
    own, twins_own = take_profiles([job.only([0]) for job in (model, twin)], space, peak=False)
    changes = operator_changes(totals(own.profile.operators), totals(twins_own.profile.operators))
    unfused = [change.type for change in changes if change.nodes_after > change.nodes_before]
    fused = [change.type for change in changes[::-1] if change.nodes_after < change.nodes_before]
    if not (unfused and fused):
        return ""
    return f", since the runtime does not fuse its {unfused[0]} into {listed(fused, 2)}, as it does the model's"


def _brief(error: Exception, space: Workspace) -> str:
    return str(error).splitlines()[0].partition(" If it is that slow")[0].replace(str(space.folder), "...")[:200]
