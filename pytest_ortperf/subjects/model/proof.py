"""Making a twin, and proving it: measuring in pairs how well it stands for its model."""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...backends.protocol import Refusal
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge import twins
from ...judge.profiles import operator_changes, totals
from ...judge.series import Series
from ...judge.stats import Need
from ...measure.measurement import Measurement
from ...measure.pairs import take_pairs
from ...measure.workers import WorkerGroup
from ...metrics import STARTUP
from ...notes import Note
from ...samples import Pair
from ...twins.archive import NoTwin
from ...twins.making import has_made_up_values, make_twin, structure
from ...twins.refill import refill
from ...units import listed
from .features import feature_reader
from .job import ModelJob, model_job
from .profiling import take_profiles

# For one step, a twin may take this many seconds plus this many times its model's slowest step. The two share a CPU.
_TIMEOUT_SECONDS = 15
_TIMEOUT_FACTOR = 8
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "Transpose", "ReorderInput", "ReorderOutput")


class Unfaithful(NoTwin):
    """The twin was shown to differ from its model. Any other fault may be gone at the next update."""

    def __str__(self) -> str:
        return f"the twin was not faithful: {self.args[0]}"


@dataclass(frozen=True)
class Twin:
    data: bytes
    known: twins.Known = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    pairs: Sequence[Pair] = ()  # These are the pairs of its proof.


def faithful_twin(now: Measurement, old: Twin | None, pairs_with_old: Sequence[Pair], space: Workspace) -> Twin:
    """Return the twin to store for a model that is new or has changed, or raise NoTwin.

    The old twin is kept if it still stands for the model, so that retraining adds no file to the repository.
    `pairs_with_old` has the pairs of the old twin and this model that the update has taken already.
    """
    job = model_job(now.job)
    try:
        new = make_twin(job.model, feature_reader(job, space), exact=job.settings.twin == "exact")
    except Refusal as error:
        raise NoTwin(f"the inputs of its trees could not be read ({_brief(error, space)})") from None
    needs_no_proof = not has_made_up_values(new, job.model)  # It then computes just what the model does.
    if needs_no_proof and (old is None or old.data == new):
        return Twin(new)

    if old and _have_same_structure(old.data, new, job):
        try:
            return _prove(old.data, now, space, pairs_with_old)
        except Unfaithful:
            if old.data == new:  # Otherwise the new twin gets its chance below.
                raise
        except NoTwin as fault:
            return replace(old, notes=[Note("old_twin_kept", why=fault)])
    return Twin(new) if needs_no_proof else _prove(new, now, space)


def narrowed(twin: Twin, now: Measurement, space: Workspace) -> Twin:
    """Prove the twin of an unchanged model again if its margin is too wide, and join the proofs. Raises Unfaithful."""
    if twins.is_narrow(twin.known, now.job.settings):
        return twin
    try:
        proved = _prove(twin.data, now, space)
    except Unfaithful:
        raise
    except NoTwin as fault:
        return replace(twin, notes=[Note("margin_not_narrowed", why=fault)])
    return replace(proved, known=twins.combined(twin.known, proved.known))


def _have_same_structure(old: bytes, new: bytes, job: ModelJob) -> bool:
    try:
        return structure(old, job.model) == structure(new, job.model)
    except OrtPerfError:  # The old twin is not valid.
        return False


def _prove(twin: bytes, now: Measurement, space: Workspace, earlier: Sequence[Pair] = ()) -> Twin:
    """Raises Unfaithful if the twin differs from the model or fails to run, and NoTwin if that could not be told."""
    folder = space.new_folder()
    try:
        pairs = _pairs_of_a_proof(twin, now, earlier, folder, space)
        return Twin(twin, known=twins.known(pairs), pairs=pairs)
    except Unfaithful:
        raise
    except Refusal as error:
        raise Unfaithful(_brief(error, space)) from None
    except (OrtPerfError, OSError) as error:
        raise NoTwin(f"it could not be proved faithful ({_brief(error, space)}); the next update tries again") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _pairs_of_a_proof(
    twin: bytes, now: Measurement, earlier: Sequence[Pair], folder: Path, space: Workspace
) -> Sequence[Pair]:
    """Add pairs to the `earlier` ones until they are enough. The twin is refilled into `folder`."""
    job = model_job(now.job)
    # Calls on a schedule hide how long each takes, so such a model is proved in a plain loop.
    if other_scenarios := job.scenario.also_paired():
        job = replace(job, settings=other_scenarios[-1])
    if now.no_room_for_two(space):
        raise NoTwin("two copies of the model did not fit in memory")

    def need(new_pairs: Sequence[Pair]) -> Need:
        return twins.need_for_a_proof([*earlier, *new_pairs], job.settings)

    if earlier and need([]) is Need.NONE and not twins.flaw(earlier, job.settings):
        _require_same_shapes(earlier[0].before.output_shapes, earlier[0].after.output_shapes)
        return earlier

    twin_job = replace(job, model=refill(twin, folder, job.model, feature_reader(job, space)))
    pairing = replace(now.pairing(_with_short_timeout(twin_job, now), job), check_start=_check_start)
    pairs = [*earlier, *take_pairs(pairing, space, need).pairs]
    if flaw := twins.flaw(pairs, job.settings):
        raise Unfaithful(_how_it_differs(flaw) + _optimised_otherwise(twin_job, job, space))
    return pairs


def _how_it_differs(series: Series) -> str:
    what = "memory"
    if series.part:
        what = "inference time"
    elif series.quantity is STARTUP:
        what = "start-up time"
    return f"its {what} is {math.exp(-series.estimate.log):.2f} times the model's"


def _with_short_timeout(twin: ModelJob, now: Measurement) -> ModelJob:
    """Random weights may ask for any amount of work, so a twin is not waited for as long as a model is."""
    slowest_phase_ms = max(taken.wall_ms for taken in now.figures.worker.taken.values())
    slowest_step_ms = max(slowest_phase_ms, sum(now.figures.feed_ms))
    timeout = round(_TIMEOUT_SECONDS + _TIMEOUT_FACTOR * slowest_step_ms / 1e3)
    return replace(twin, settings=replace(twin.settings, timeout=min(twin.settings.timeout, timeout)))


def _check_start(pair: WorkerGroup, observed: object) -> None:
    _require_same_shapes(pair[0].output_shapes, pair[1].output_shapes)


def _require_same_shapes(of_twin: Mapping[str, Any], of_model: Mapping[str, Any]) -> None:
    if of_twin != of_model:
        raise Unfaithful("its outputs have other shapes, so the work depends on the weights' values")


def _optimised_otherwise(twin: ModelJob, model: ModelJob, space: Workspace) -> str:
    """Return a clause that names a fusion which the twin misses, or nothing. Some fusions read the weights' values."""
    of_model, of_twin = take_profiles([model.only([0]), twin.only([0])], space, peak=False)
    changes = operator_changes(totals(of_model.profile.operators), totals(of_twin.profile.operators))
    more_in_the_twin = [change.type for change in changes if change.nodes_after > change.nodes_before]
    fewer_in_the_twin = [change.type for change in reversed(changes) if change.nodes_after < change.nodes_before]
    # A conversion only surrounds the operator that was not fused, though on a busy machine it can seem to take longer.
    for kinds in (more_in_the_twin, fewer_in_the_twin):
        kinds.sort(key=lambda kind: kind in _CONVERSIONS)
    if not (more_in_the_twin and fewer_in_the_twin):
        return ""
    fusion = f"its {more_in_the_twin[0]} into {listed(fewer_in_the_twin, 2)}"
    return f", since the runtime does not fuse {fusion}, as it does the model's"


def _brief(error: Exception, space: Workspace) -> str:
    """Shorten an error for the baseline, which must hold no path. Its advice to raise the timeout does not apply."""
    first_line = str(error).splitlines()[0]
    without_advice = first_line.partition(" If it is that slow")[0]
    return without_advice.replace(str(space.folder), "...")[:200]
