"""Drafting a model's entry for the baseline, with its twin."""

from typing import Literal

import msgspec

from ...baseline.file import twin_name
from ...baseline.schema import ModelEntry, ModelRecord, OperatorShare
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...measure.measurement import Measurement
from ...notes import Note
from ...samples import Pair
from ...twins.archive import NoTwin
from ...twins.refill import work_depends_on_weights
from ...worker.blobs import own_blob_id
from ...workload.denormals import count_denormals
from ..protocol import Comparison, Draft
from .identity import values_digest
from .job import ModelJob, model_job
from .notes import notes_since
from .old_models import TURNED_OFF, OldModels, holds_for_the_inputs
from .profiling import operator_shares
from .proof import Twin, faithful_twin, narrowed


def draft_entry(
    today: ModelEntry,
    old: ModelEntry | None,
    now: Measurement,
    comparison: Comparison,
    old_models: OldModels,
    space: Workspace,
    is_in_git: bool,
) -> Draft:
    """The entry to store, with a twin or with the reason why there is none.

    An unchanged model keeps its twin, which is measured again only if its cost is not yet known well enough. Any other
    model gets one that pairs have proved to cost the same. `today` has only what identifies the measurement, and
    `comparison` is the one with `old`, if anything changed.
    """
    job = model_job(now.job)
    old_twin = _reusable_twin(old, job, old_models)
    notes: list[Note] = []
    if old and old.fingerprint == today.fingerprint and old.runtime == today.runtime:
        entry = old
    else:
        entry, notes = _described(today, old, now, space)
    is_unchanged = entry is old
    former_reason = entry.no_twin
    entry = msgspec.structs.replace(
        entry, cpu_nodes=now.seen.cpu_nodes, twin=None, no_twin=None, twin_known={}, twin_kind=None, twin_values=None
    )
    if not job.settings.twin:
        return Draft(msgspec.structs.replace(entry, no_twin=TURNED_OFF), notes=notes)
    try:
        if is_unchanged and old_twin:
            twin = narrowed(old_twin, now, space)
        else:
            twin = faithful_twin(now, old_twin, _pairs_with_the_twin(comparison, old_models), space)
    except NoTwin as error:
        note = Note("twin_not_stored", why=error)
        notes.append(Note("git_in_place_of_a_twin", why=note) if is_in_git else note)
        # The same refusal with another figure would only churn the file.
        reason = str(error) if former_reason in (None, TURNED_OFF) else former_reason
        return Draft(msgspec.structs.replace(entry, no_twin=reason), notes=notes)

    name = twin_name(twin.data)
    entry = msgspec.structs.replace(entry, twin=name, twin_known=dict(twin.known), twin_kind=_twin_kind(job))
    if work_depends_on_weights(twin.data, job.model):
        entry = msgspec.structs.replace(entry, twin_values=values_digest(job))
    is_new = not old_twin or twin.data != old_twin.data
    return Draft(entry, {name: twin.data}, twin_is_new=is_new, notes=notes + twin.notes, pairs=twin.pairs)


def _twin_kind(job: ModelJob) -> Literal["coarse", "exact"]:
    return "exact" if job.settings.twin == "exact" else "coarse"


def _reusable_twin(old: ModelEntry | None, job: ModelJob, old_models: OldModels) -> Twin | None:
    if old is None or old.twin_kind != _twin_kind(job):
        return None
    try:
        data = old_models.stored_twin(old)
        return Twin(data, old.twin_known) if data and holds_for_the_inputs(data, old, job) else None
    except OrtPerfError:  # An update replaces a damaged twin.
        return None


def _described(
    entry: ModelEntry, old: ModelEntry | None, now: Measurement, space: Workspace
) -> tuple[ModelEntry, list[Note]]:
    """The entry with what explains a later change: the model's files, and where its time goes. Also notes."""
    space.progress("recording")
    job = model_job(now.job)
    model = ModelRecord(
        sha256=job.model.digest,
        git=[own_blob_id(file) for file in job.model.files],
        weight_bytes=job.model.weight_bytes,
        denormals=count_denormals(job.model),
        file_bytes=job.file_bytes(),
    )
    entry = msgspec.structs.replace(entry, model=model)
    notes = notes_since(old.model, job) if old else []
    try:
        entry = msgspec.structs.replace(entry, operators=_operators(job.only([now.figures.dearest_feed]), space))
    except OrtPerfError as error:
        notes.append(Note("operators_not_recorded", why=error))
    return entry, notes


def _operators(job: ModelJob, space: Workspace) -> dict[str, OperatorShare]:
    return {kind: OperatorShare(nodes, round(share, 3)) for kind, (nodes, share) in operator_shares(job, space).items()}


def _pairs_with_the_twin(comparison: Comparison, old_models: OldModels) -> list[Pair]:
    """Those that the comparison took count towards the twin's proof, if the two sides differed in nothing else."""
    before = comparison.before
    after = comparison.after
    if not (before and after and old_models.is_the_twin(model_job(before).model)):
        return []
    return comparison.pairs if before.setup == after.setup and before.backend == after.backend else []
