"""A model as the engine sees it."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from ...baseline import git, replay
from ...baseline.file import twin_name
from ...baseline.schema import Entry, ModelEntry, ModelRecord, OperatorShare, RuntimeRecord
from ...baseline.twin import NoTwin, refill
from ...errors import OrtPerfError
from ...files import default_name
from ...host.workspace import Workspace, workspace
from ...judge.outputs import validation_check
from ...judge.plan import Change, Source
from ...judge.profiles import totals
from ...measure.job import Job
from ...measure.measurement import Measurement
from ...measure.session import fetch_outputs
from ...request import Request
from ...results import Check, Result
from ...settings.runtime import CPU, LIBRARIES
from ...workload.model import Model
from ..protocol import Comparison, Draft, Unavailable
from .explanation import explained
from .job import ModelJob, model_job, prepare, prepare_like
from .profiling import take_profiles
from .proof import faithful_twin

_TURNED_OFF = "twin=False"


class ModelSubject:
    stand_ins: Sequence[Source] = ("twin", "old model from git")

    def __init__(self, source: Any, against: Any, request: Request, space: Workspace) -> None:
        self._source, self._against, self._request, self._space = source, against, request, space
        self.rival_name = None if against is None else default_name(against)
        if self.rival_name in ("model", request.name):
            self.rival_name = "the other model"

    def job(self) -> Job:
        return prepare(self._source, self._request, self._space)

    def rival(self, like: Job) -> Job:
        return prepare_like(self._against, model_job(like), self._request, self._space)

    def own(self, entry: Entry | None) -> ModelEntry | None:
        return entry if isinstance(entry, ModelEntry) else None

    def changes(self, entry: ModelEntry, now: Measurement) -> list[Change]:
        today, changes = self._identity(now), []
        for name in {**today.inputs, **entry.inputs}:
            if (before := entry.inputs.get(name, "none")) != (after := today.inputs.get(name, "none")):
                changes.append(Change("workload", f"{name} {before} to {after}"))
        if not changes and self._request.settings.twin:
            self._stored_twin(entry)  # a damaged one is an error at once, not when it is needed
        if entry.model.sha256 != today.model.sha256:
            changes.append(Change("content", "the model"))
        return changes + [Change("options", text) for text in replay.differences(entry.setup, today.setup)]

    def stand_in(self, source: Source, entry: ModelEntry, now: Measurement) -> tuple[Job, list[str]]:
        job = model_job(now.job)
        model: Model | None = job.model
        if source == "twin":
            model = self._refilled(entry, job.model)
        elif source == "old model from git":
            model = git.old_model(entry.model, (job.model.path.parent, *job.folders), self._space.new_folder())
        if model is None:
            raise Unavailable("git does not have the old model")
        setup, skipped = replay.replay(entry.setup, job.setup)
        note = f"the recorded {', '.join(skipped)} might name a file, so the reference ran with today's"
        return replace(job, model=model, setup=setup), [note] if skipped else []

    def draft(self, old: ModelEntry | None, now: Measurement) -> Draft:
        job, entry, old_twin, twin = model_job(now.job), self._identity(now), None, None
        with contextlib.suppress(OrtPerfError):  # an update replaces a damaged twin
            old_twin = self._stored_twin(old) if old else None
        rejected_before = False
        if old and (old.fingerprint, old.runtime) == (entry.fingerprint, entry.runtime):
            entry, twin, rejected_before = old, old_twin, old.no_twin not in (None, _TURNED_OFF)
        else:
            self._space.progress("recording")
            model = ModelRecord(job.model.digest, git.blob_ids(job.model), job.model.weight_bytes)
            entry = msgspec.structs.replace(entry, model=model, operators=self._operators(job))

        no_twin = entry.no_twin
        if not job.settings.twin:
            twin, no_twin = None, _TURNED_OFF
        elif twin is None and not rejected_before:
            try:
                twin, no_twin = faithful_twin(now, old_twin, self._space), None
            except NoTwin as error:
                no_twin = str(error)
        name = twin_name(twin) if twin else None
        entry = msgspec.structs.replace(entry, twin=name, no_twin=no_twin, cpu_nodes=now.seen.cpu_nodes)
        note = f"no twin was stored: {no_twin}. A change will be compared with git's old model"
        return Draft(entry, twin, twin != old_twin, [note] if no_twin and job.settings.twin else [])

    def validate(self, job: Job, rival: Job | None) -> list[Check]:
        if job.settings.validate is None:
            return []
        self._space.progress("validation")
        than = "the model it is compared with"
        if rival is None:
            options = {key: value for key, value in job.setup.options.items() if key == LIBRARIES}
            options["graph_optimization_level"] = "ORT_DISABLE_ALL"
            plain = replace(job.setup, providers={CPU: {}}, options=options, io_binding=False)
            rival, than = replace(job, setup=plain), "the CPU provider without optimisation"
        actual, expected = fetch_outputs(job, self._space), fetch_outputs(rival, self._space)
        return [validation_check(actual, expected, job.settings.validate, than)]

    def explained(self, result: Result, now: Measurement, comparison: Comparison) -> tuple[Result, bytes | None]:
        return explained(result, now, comparison, self._request, self._space)

    def outputs(self) -> dict[str, Any]:
        with workspace() as space:
            return fetch_outputs(prepare(self._source, self._request, space), space)

    def _identity(self, now: Measurement) -> ModelEntry:
        job = model_job(now.job)
        return ModelEntry(
            self._request.test,
            self._request.name,
            now.seen.provider,
            ModelRecord(job.model.digest),
            {name: info.signature for name, info in job.inputs().items()},
            replay.portable(job.setup),
            RuntimeRecord(now.hello.package, now.hello.version),
        )

    def _stored_twin(self, entry: ModelEntry) -> bytes | None:
        return self._request.baseline.twin(entry.twin) if entry.twin and self._request.baseline else None

    def _refilled(self, entry: ModelEntry, beside: Model) -> Model:
        try:
            if not self._request.settings.twin:
                raise NoTwin(_TURNED_OFF)
            if (twin := self._stored_twin(entry)) is None:
                raise NoTwin(
                    f"the file {entry.twin} is missing" if entry.twin else entry.no_twin or "none was recorded"
                )
            self._space.progress("refilling the twin")
            return refill(twin, self._space.new_folder(), beside)
        except NoTwin as error:
            raise Unavailable(f"there is no twin ({error})") from None

    def _operators(self, job: ModelJob) -> dict[str, OperatorShare]:
        (profiled,) = take_profiles([job], self._space, peak=False)
        by_type = totals(profiled.profile.operators)
        whole = sum(ms for _, ms in by_type.values()) or 1
        return {kind: OperatorShare(nodes, round(ms / whole, 3)) for kind, (nodes, ms) in by_type.items()}
