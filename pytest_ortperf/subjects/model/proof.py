"""Making a twin, and measuring how well it stands for its model."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...backends.protocol import Refusal
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge import twins
from ...judge.profiles import operator_changes, totals
from ...judge.stats import Need
from ...measure.measurement import Measurement
from ...measure.pairs import take_pairs
from ...measure.workers import WorkerGroup
from ...report.comparisons import twin_flaw
from ...samples import Pair
from ...twins.archive import NoTwin
from ...twins.making import has_made_up_values, make_twin, structure
from ...twins.refill import refill
from ...units import listed
from .features import feature_reader
from .job import ModelJob, model_job
from .profiling import take_profiles

# A twin may take this many seconds for a step, and this many times its model's slowest. The two share a CPU.
_GRACE_SECONDS, _GRACE_FACTOR = 15, 8


class Unfaithful(NoTwin):
    """The twin was shown to differ from its model. Any other fault may pass."""


@dataclass(frozen=True)
class Twin:
    data: bytes
    known: twins.Known = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    pairs: Sequence[Pair] = ()  # of its proof


def faithful_twin(now: Measurement, old: Twin | None, pairs_with_old: Sequence[Pair], space: Workspace) -> Twin:
    """The twin to store for a model that is new, or has changed. Raises NoTwin."""
    job = model_job(now.job)
    try:
        new = make_twin(job.model, feature_reader(job, space), exact=job.settings.twin == "exact")
    except Refusal as error:
        raise NoTwin(f"the inputs of its trees could not be read ({_brief(error, space)})") from None
    weightless = not has_made_up_values(new, job.model)  # then the twin is the model's very computation
    if weightless and (old is None or old.data == new):
        return Twin(new)
    if old and _same_structure(old.data, new, now):
        try:
            return _noted(_prove(old.data, now, space, pairs_with_old), now)
        except Unfaithful:
            if old.data == new:
                raise
        except NoTwin as fault:
            return replace(old, notes=[f"the old twin was kept, since the graph is the same, though {fault}"])
    return Twin(new) if weightless else _noted(_prove(new, now, space), now)


def narrowed(twin: Twin, now: Measurement, space: Workspace) -> Twin:
    """The twin of an unchanged model, known better if its margin was too wide. Raises Unfaithful."""
    if twins.is_narrow(twin.known, now.job.settings):
        return twin
    try:
        proved = _prove(twin.data, now, space)
        return _noted(replace(proved, known=twins.combined(twin.known, proved.known)), now)
    except Unfaithful:
        raise
    except NoTwin as fault:
        return replace(twin, notes=[f"its twin's margin was not narrowed: {fault}"])


def _noted(twin: Twin, now: Measurement) -> Twin:
    note = (
        f"its twin's time is known only to {twins.time_margin(twin.known):.1%}, so a small change may be inconclusive. "
        "Each update narrows that"
    )
    return twin if twins.is_narrow(twin.known, now.job.settings) else replace(twin, notes=[note])


def _same_structure(old: bytes, new: bytes, now: Measurement) -> bool:
    model = model_job(now.job).model
    try:
        return structure(old, model) == structure(new, model)
    except OrtPerfError:
        return False


def _prove(twin: bytes, now: Measurement, space: Workspace, earlier: Sequence[Pair] = ()) -> Twin:
    """`earlier` has pairs of this twin and this model that were taken already."""
    job = model_job(now.job)
    job = replace(job, settings=[job.settings, *job.scenario.also_paired()][-1])

    def need(pairs: Sequence[Pair]) -> Need:
        return twins.need_for_a_proof([*earlier, *pairs], job.settings)

    folder = space.new_folder()
    try:
        if now.no_room_for_two(space):
            raise NoTwin("two copies of the model did not fit in memory")
        if earlier and not need([]) and not twins.flaw(earlier, job.settings):
            _require_same_shapes(earlier[0].before.output_shapes, earlier[0].after.output_shapes)
            return Twin(twin, twins.known(earlier), pairs=earlier)
        stand_in = replace(job, model=refill(twin, folder, job.model, feature_reader(job, space)))
        pairing = replace(now.pairing(_hurried(stand_in, now), job), check_start=_check_start)
        pairs = [*earlier, *take_pairs(pairing, space, need).pairs]
        flaw = twins.flaw(pairs, job.settings)
        if flaw is None:
            return Twin(twin, twins.known(pairs), pairs=pairs)
        raise _unfaithful(twin_flaw(flaw) + _optimised_otherwise(stand_in, job, space))
    except Unfaithful:
        raise
    except Refusal as error:
        raise _unfaithful(_brief(error, space)) from None
    except (OrtPerfError, OSError) as error:
        raise NoTwin(f"it could not be proved faithful ({_brief(error, space)}); the next update tries again") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _unfaithful(flaw: str) -> Unfaithful:
    return Unfaithful(f"the twin was not faithful: {flaw}")


def _hurried(twin: ModelJob, now: Measurement) -> ModelJob:
    """Random weights may ask for any amount of work, so a twin is not waited for as long as a model is."""
    slowest_ms = max(taken.wall_ms for taken in now.figures.worker.taken.values())
    grace = _GRACE_SECONDS + _GRACE_FACTOR * max(slowest_ms, sum(now.figures.feed_ms)) / 1e3
    return replace(twin, settings=replace(twin.settings, timeout=min(twin.settings.timeout, round(grace))))


def _check_start(pair: WorkerGroup) -> None:
    _require_same_shapes(pair[0].output_shapes, pair[1].output_shapes)


def _require_same_shapes(of_twin: Mapping[str, Any], of_model: Mapping[str, Any]) -> None:
    if of_twin != of_model:
        raise _unfaithful("its outputs have other shapes, so the work depends on the weights' values")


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
