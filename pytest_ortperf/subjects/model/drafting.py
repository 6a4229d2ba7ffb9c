"""Drafting a model's entry for the baseline, with its twin."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import msgspec

from ...baseline.file import twin_name
from ...baseline.schema import ModelEntry, ModelRecord, OperatorShare
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge import twins
from ...measure.measurement import Measurement
from ...notes import Note
from ...request import Request
from ...samples import Pair
from ...twins.archive import NoTwin
from ...twins.refill import work_depends_on_weights
from ...worker.blobs import own_blob_id
from ...workload.denormals import count_denormals
from ..protocol import Draft, is_the_same_work
from .identity import identity_of, values_digest
from .job import ModelJob, model_job
from .notes import notes_since
from .old_models import TURNED_OFF, holds_for_the_inputs, stored_twin
from .profiling import operator_shares
from .proof import Twin, faithful_twin, narrowed


def draft_entry(
    old: ModelEntry | None,
    now: Measurement,
    pairs_with_old_twin: Sequence[Pair],
    request: Request,
    space: Workspace,
    is_in_git: bool,
) -> Draft:
    """The entry to store, with a twin or with the reason why there is none.

    An unchanged model keeps its twin, which is measured again only if its cost is not yet known well enough. Any other
    model gets one that pairs have proved to cost the same.
    """
    job = model_job(now.job)
    entry = identity_of(now, request)
    old_twin = _reusable_twin(old, job, request)
    notes: list[Note] = []
    if old and is_the_same_work(old, entry):
        entry = old
    else:
        entry, notes = _described(entry, old, now, space)
    is_unchanged = entry is old
    former_reason = entry.no_twin
    entry = msgspec.structs.replace(
        entry, cpu_nodes=now.seen.cpu_nodes, twin=None, no_twin=None, twin_known={}, twin_kind=None, twin_values=None
    )
    if not job.settings.twin:
        return Draft(msgspec.structs.replace(entry, no_twin=TURNED_OFF), notes=notes)

    def twin_or_why_not() -> Twin | str:
        try:
            if is_unchanged and old_twin:
                return narrowed(old_twin, now, space)
            return faithful_twin(now, old_twin, pairs_with_old_twin, space)
        except NoTwin as error:
            return str(error)

    # Tests that do the same work share one proof. Their limits and scores have no part in it.
    values = values_digest(job)
    settings = replace(job.settings, inputs=None, limits={}, score=None)
    work = (entry.fingerprint, values, settings, job.setup, job.backend, request.variables)
    past = old_twin and (old_twin.data, repr(old_twin.known), is_unchanged)
    twin = space.of_the_run.once((Twin, repr(work), past), twin_or_why_not)
    if isinstance(twin, str):
        note = Note("twin_not_stored", why=twin)
        notes.append(Note("git_in_place_of_a_twin", why=note) if is_in_git else note)
        # The same refusal with another figure would only churn the file.
        reason = twin if former_reason in (None, TURNED_OFF) else former_reason
        return Draft(msgspec.structs.replace(entry, no_twin=reason), notes=notes)

    if not (twin.notes or twins.is_narrow(twin.known, job.settings)):
        notes.append(Note("wide_margin", margin=twins.time_margin(twin.known)))
    name = twin_name(twin.data)
    entry = msgspec.structs.replace(entry, twin=name, twin_known=dict(twin.known), twin_kind=_twin_kind(job))
    if work_depends_on_weights(twin.data, job.model):
        entry = msgspec.structs.replace(entry, twin_values=values)
    is_new = not old_twin or twin.data != old_twin.data
    return Draft(entry, {name: twin.data}, twin_is_new=is_new, notes=notes + twin.notes, pairs=twin.pairs)


def _twin_kind(job: ModelJob) -> Literal["coarse", "exact"]:
    return "exact" if job.settings.twin == "exact" else "coarse"


def _reusable_twin(old: ModelEntry | None, job: ModelJob, request: Request) -> Twin | None:
    if old is None or old.twin_kind != _twin_kind(job):
        return None
    try:
        data = stored_twin(old, request)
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
    notes = notes_since(old.model, job) if old else []
    shares = {}
    try:
        shares = operator_shares(job.only([now.figures.dearest_feed]), space)
    except OrtPerfError as error:
        notes.append(Note("operators_not_recorded", why=error))
    operators = {kind: OperatorShare(nodes, round(share, 3)) for kind, (nodes, share) in shares.items()}
    return msgspec.structs.replace(entry, model=model, operators=operators), notes
