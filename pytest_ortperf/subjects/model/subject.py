"""A model as the engine sees it."""

import contextlib
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from ...backends.protocol import Backend, Refusal
from ...baseline import git, replay
from ...baseline.file import Baseline, twin_name
from ...baseline.schema import ModelEntry, ModelRecord, OperatorShare, RuntimeRecord
from ...errors import OrtPerfError
from ...files import default_name
from ...host.git import own_blob_id
from ...host.workspace import Workspace, workspace
from ...judge import twins
from ...judge.agreement import in_brief, is_same, validation_check
from ...judge.comparator import compare
from ...judge.plan import THE_MODEL, Change, Source
from ...judge.profiles import totals
from ...measure.job import NO_SPINNING, Job
from ...measure.measurement import Measurement
from ...measure.workers import fetch_outputs
from ...request import Request
from ...results import Agreement, Check, Result
from ...samples import Pair
from ...settings.runtime import CPU, LIBRARIES
from ...twins.archive import NoTwin
from ...twins.refill import refill, work_depends_on_weights
from ...workload import sizes
from ...workload.denormals import count_denormals
from ...workload.model import Model, hash_file
from ..options import calling_changes, option_changes, spinning_differs
from ..protocol import Comparison, Draft, StandIn, Unavailable
from .base import model_at_base
from .explanation import explained
from .features import feature_reader
from .job import ModelJob, model_job, on_the_same_work, prepare, unfed
from .notes import growth_notes, notes_since
from .profiling import take_profiles
from .proof import Twin, faithful_twin, narrowed

_TURNED_OFF = "twin=False"
_NATIVE = "both sides would load today's file"


class ModelSubject:
    itself: Source = "same model"
    stand_ins: Sequence[Source] = ("twin", "old model from git")
    remedy = "Restore the twin, or fetch the commit that has the old model"

    def __init__(self, source: Any, against: Any, request: Request, space: Workspace) -> None:
        self._source, self._against, self._request, self._space = source, against, request, space
        self._notes: list[str] = []
        self._old_models: dict[Source, Model] = {}
        self.rival_name = None if against is None else default_name(against)
        if self.rival_name == request.name or (self.rival_name == "model" and not request.rival_settings):
            self.rival_name = "the other model"

    def job(self) -> Job:
        job, request = prepare(self._source, self._request, self._space), self._request
        if not job.settings.browser or job.settings.web_bundle:
            return job
        if request.baseline and not self.rival_name and self._predates_bundles(job, request.baseline):
            self._notes.append("it runs the bundle that its entry was recorded with. To choose one, set web_bundle")
            return replace(job, setup=replace(job.setup, web_bundle=None))
        self._notes.append(f"it ran the bundle {job.setup.web_bundle}. If your page imports another, set web_bundle")
        return job

    def _predates_bundles(self, job: Job, baseline: Baseline) -> bool:
        own = self._request.entry(job.label)
        former = (e for e in baseline.entries.values() if e.provider == job.label and self._request.is_gone(e.test))
        return any(isinstance(entry, ModelEntry) and not entry.setup.web_bundle for entry in ([own] if own else former))

    def looks_changed(self, job: Job) -> bool:
        entry = self._request.entry(job.label)
        return isinstance(entry, ModelEntry) and entry.model.sha256 != model_job(job).model.digest

    def start_a_pair_ahead(self, job: Job) -> None:
        for _ in range(2):
            job.backend.start_ahead(job.for_a_pair().start, self._space)

    def rival(self, job: Job) -> tuple[Job, Job]:
        other = unfed(self._against, self._request, self._space).model
        old, today, notes = on_the_same_work(other, model_job(job), self._space)
        self._notes += notes + growth_notes(old.file_bytes(), today.file_bytes(), today.settings)
        if settings := self._request.rival_settings:
            own = unfed(self._against, replace(self._request, settings=settings), self._space)
            spins = any(spinning_differs(key, own.setup.options, today.setup.options) for key in NO_SPINNING)
            old = replace(old, setup=own.setup, backend=own.backend, keeps_spinning=spins)
            today = replace(today, keeps_spinning=spins)
        return old, today

    def changes(self, entry: ModelEntry, now: Measurement) -> list[Change]:
        today, changes = self.identity(now), calling_changes(entry.calling, now.job.settings)
        known = entry.input_sets is not None
        if not changes and (other := _other_inputs(entry, model_job(now.job))):
            changes += [] if self._only_the_model_asks_for_them(entry, now) else other
        if entry.model.sha256 != today.model.sha256:
            changes.append(Change("content", THE_MODEL))
        for name in sorted({*entry.libraries, *today.libraries}) if known else ():
            if entry.libraries.get(name) != today.libraries.get(name):
                changes.append(Change("fixed", f"the library {name}", _NATIVE))
        return changes + option_changes(entry.setup, now.job.setup, now.job.settings)

    def remarks(self, entry: ModelEntry | None, now: Measurement) -> list[str]:
        if entry is None:
            return []
        job, notes = model_job(now.job), []
        # A damaged twin is an error at once, not when it is needed.
        if job.settings.twin and entry.twin and self._request.baseline:
            found = self._stored_twin(entry)
            if self._request.baseline.raw_twin(entry.twin) is None:
                remedy = "Git still has it; restore it" if found else "Commit the twins folder, or restore it"
                notes.append(f"its twin {entry.twin} is missing. {remedy} with --ortperf-update")
            if entry.twin_kind is None:
                notes.append("an earlier release stored its twin, which may hold learned values. An update replaces it")
        notes += notes_since(entry.model, job)
        if entry.input_sets is None and (len(job.feeds()) > 1 or _libraries(job)):
            notes.append("its entry predates the tracking of libraries and of a list's shapes; an update adds them")
        return notes

    def values(self, now: Measurement) -> str | None:
        return _values_digest(now.job)

    def changes_since(self, ref: str, now: Measurement) -> list[Change] | None:
        if not isinstance(self._source, str | os.PathLike):
            raise Unavailable("the model is not given by its path, so git has no old version of it. Pass its path")
        if (found := model_at_base(ref, model_job(now.job).model, self._request)) is None:
            return None
        self._base = found
        self._notes += found.notes
        return [] if found.same else [Change("content", THE_MODEL)]

    def stand_in(self, source: Source, entry: ModelEntry | None, now: Measurement, backend: Backend) -> StandIn:
        old = today = model_job(now.job)
        notes: list[str] = []
        if source != self.itself:
            model = self._old_model(source, entry, today)
            try:
                old, today, notes = on_the_same_work(model, today, self._space)
            except OrtPerfError as error:
                raise Unavailable(f"the {source} does not take today's inputs ({str(error).splitlines()[0]})") from None
            notes += [] if entry else growth_notes(old.file_bytes(), today.file_bytes(), today.settings)
        old = replace(old, backend=backend, setup=replay.replay(entry.setup, today.setup) if entry else today.setup)
        than = f"at {self._base.commit[:7]}" if source == "merge base" else "its baseline"
        offsets = twins.offsets(entry.twin_known if entry and source == "twin" else {})
        has_limits = today.settings.min_cosine is not None or today.settings.min_top1 is not None
        compare_answers = source == self.itself or (has_limits and source != "twin")
        return StandIn(old, than, today, offsets, compare_answers, notes=notes)

    def draft(self, old: ModelEntry | None, now: Measurement, comparison: Comparison) -> Draft:
        job, entry, old_twin = model_job(now.job), self.identity(now), None
        kind: Literal["coarse", "exact"] = "exact" if job.settings.twin == "exact" else "coarse"
        remarks: list[str] = []
        with contextlib.suppress(OrtPerfError):  # an update replaces a damaged twin
            if old and old.twin_kind == kind and (data := self._stored_twin(old)):
                old_twin = Twin(data, old.twin_known) if _holds_for_the_inputs(data, old, job) else None
        if old and (old.fingerprint, old.runtime) == (entry.fingerprint, entry.runtime):
            entry = old
        else:
            self._space.progress("recording")
            blobs = list(map(own_blob_id, job.model.files))
            counts = job.model.weight_bytes, count_denormals(job.model), job.file_bytes()
            model = ModelRecord(job.model.digest, blobs, *counts)
            entry, remarks = msgspec.structs.replace(entry, model=model), notes_since(old.model, job) if old else []
            try:
                entry = msgspec.structs.replace(entry, operators=self._operators(now))
            except OrtPerfError as error:
                remarks.append(f"its operators were not recorded: {error}")

        twin, no_twin = None, None if job.settings.twin else _TURNED_OFF
        try:
            if job.settings.twin and entry is old and old_twin:
                twin = narrowed(old_twin, now, self._space)
            elif job.settings.twin:
                twin = faithful_twin(now, old_twin, self._pairs_with_the_twin(comparison), self._space)
        except NoTwin as error:
            remarks.append(f"no twin was stored: {error}. A change will be compared with git's old model")
            # The same refusal with another figure would only churn the file.
            no_twin = str(error) if entry.no_twin in (None, _TURNED_OFF) else entry.no_twin
        entry = msgspec.structs.replace(entry, twin=None, twin_known={}, no_twin=no_twin, cpu_nodes=now.seen.cpu_nodes)
        entry = msgspec.structs.replace(entry, twin_kind=None, twin_values=None)
        if twin is None:
            return Draft(entry, notes=remarks)
        entry = msgspec.structs.replace(entry, twin=twin_name(twin.data), twin_known=dict(twin.known), twin_kind=kind)
        if work_depends_on_weights(twin.data, job.model):
            entry = msgspec.structs.replace(entry, twin_values=_values_digest(job))
        is_new = not old_twin or twin.data != old_twin.data
        return Draft(entry, {twin_name(twin.data): twin.data}, is_new, remarks + twin.notes, pairs=twin.pairs)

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
        return [validation_check(compare([(expected, actual)], job.settings.validate), than)]

    def with_real_weights(self, paired: Job | None, entry: ModelEntry | None, now: Measurement) -> tuple[Job, Job]:
        source: Source = "merge base" if hasattr(self, "_base") else "old model from git"
        found = self.stand_in(source, entry, now, paired.backend if paired else now.job.backend)
        return found.job, found.today or now.job

    def agreement_notes(self, found: Mapping[str, Agreement], job: Job) -> list[str]:
        note = "its outputs are the same" if is_same(found) else f"its outputs differ: {in_brief(found)}"
        if model_job(job).workload.generated:
            note += ". Its inputs were guessed, and real ones would tell more"
        return [note]

    def explained(self, result: Result, now: Measurement, comparison: Comparison) -> tuple[Result, bytes | None]:
        result.notes.extend(self._notes)
        return explained(result, now, comparison, self._request, self._space)

    def outputs(self) -> dict[str, Any]:
        with workspace() as space:
            return fetch_outputs(prepare(self._source, self._request, space), space)

    def identity(self, now: Measurement) -> ModelEntry:
        job = model_job(now.job)
        feeds = job.workload.feeds
        return ModelEntry(
            self._request.test,
            self._request.name,
            now.seen.provider,
            ModelRecord(job.model.digest),
            {name: info.signature for name, info in job.inputs().items()},
            replay.portable(job.setup),
            RuntimeRecord(now.hello.package, now.hello.version, now.hello.browser),
            input_sets=len(feeds),
            input_shapes=_list_digest(job),
            calling=job.settings.calling,
            libraries=_libraries(job),
        )

    def _pairs_with_the_twin(self, comparison: Comparison) -> list[Pair]:
        """Those that the comparison took count towards the twin's proof, if the two sides differed in nothing else."""
        before, after = comparison.before, comparison.after
        if not (before and after) or model_job(before).model.path != getattr(
            self._old_models.get("twin"), "path", None
        ):
            return []
        return comparison.pairs if (before.setup, before.backend) == (after.setup, after.backend) else []

    def _only_the_model_asks_for_them(self, entry: ModelEntry, now: Measurement) -> bool:
        """Whether today's settings give the old model the inputs that were recorded."""
        job = model_job(now.job)
        for source in self.stand_ins if entry.model.sha256 != job.model.digest else ():
            with contextlib.suppress(OrtPerfError):
                old = replace(job, model=self._old_model(source, entry, job))
                return bool(old.model.signature) and not _other_inputs(entry, old.fed(job.settings, self._space))
        return False

    def _old_model(self, source: Source, entry: ModelEntry | None, job: ModelJob) -> Model:
        if source not in self._old_models:
            self._old_models[source] = (
                self._refilled(entry, job) if entry and source == "twin" else self._from_git(source, entry, job)
            )
        return self._old_models[source]

    def _from_git(self, source: Source, entry: ModelEntry | None, job: ModelJob) -> Model:
        try:
            if entry and source == "old model from git":
                places = job.model.path, self._request.baseline_path, job.folders
                return git.old_model(entry.model, *places, self._space.new_folder())
            return self._base.model(self._space.new_folder())
        except OrtPerfError as error:
            raise Unavailable(str(error)) from None

    def _stored_twin(self, entry: ModelEntry) -> bytes | None:
        return self._request.baseline.twin(entry.twin) if entry.twin and self._request.baseline else None

    def _refilled(self, entry: ModelEntry, job: ModelJob) -> Model:
        try:
            if not self._request.settings.twin:
                raise NoTwin(_TURNED_OFF)
            if (twin := self._stored_twin(entry)) is None:
                raise NoTwin(
                    f"the file {entry.twin} is missing" if entry.twin else entry.no_twin or "none was recorded"
                )
            if not _holds_for_the_inputs(twin, entry, job):
                raise NoTwin("its work depends on its values, and it was proved on other inputs; seed random ones")
            self._space.progress("refilling the twin")
            return refill(twin, self._space.new_folder(), job.model, feature_reader(job, self._space))
        except Refusal as error:
            raise Unavailable(f"the twin did not run ({str(error).splitlines()[0]})") from None
        except NoTwin as error:
            raise Unavailable(f"there is no twin ({error})") from None

    def _operators(self, now: Measurement) -> dict[str, OperatorShare]:
        job = model_job(now.job).only([now.figures.dearest_feed])
        (profiled,) = take_profiles([job], self._space, peak=False)
        by_type = totals(profiled.profile.operators)
        whole = sum(ms for _, ms in by_type.values()) or 1
        return {kind: OperatorShare(nodes, round(ms / whole, 3)) for kind, (nodes, ms) in by_type.items()}


def _other_inputs(entry: ModelEntry, job: ModelJob) -> list[Change]:
    today, feeds = {name: info.signature for name, info in job.inputs().items()}, job.workload.feeds
    gone = sorted(signature for name, signature in entry.inputs.items() if name not in today)
    come = sorted(signature for name, signature in today.items() if name not in entry.inputs)
    if gone == come:  # They were only renamed.
        today = {name: today.get(name, signature) for name, signature in entry.inputs.items()}
    texts = [
        f"{name} {entry.inputs.get(name, 'none')} to {today.get(name, 'none')}"
        for name in {**today, **entry.inputs}
        if entry.inputs.get(name) != today.get(name)
    ]
    if not texts and entry.input_sets is not None and entry.input_shapes != _list_digest(job):
        texts.append(f"other shapes in its list ({entry.input_sets} sets before, {len(feeds)} now)")
    return [Change("workload", text) for text in texts]


def _values_digest(job: Job) -> str | None:
    given = job.settings.inputs or job.settings.seed
    return sizes.values_digest(job.feeds()) if given else None


def _holds_for_the_inputs(twin: bytes, entry: ModelEntry, job: ModelJob) -> bool:
    """Whether the twin is known to do its model's work on today's input values."""
    proved_on = {entry.twin_values}
    if entry.twin_kind is None and entry.knows_values:  # Earlier formats have the digest only among their figures.
        proved_on = {figures.values for figures in entry.machines.values()}
    return _values_digest(job) in proved_on or not work_depends_on_weights(twin, job.model)


def _list_digest(job: ModelJob) -> str | None:
    return sizes.shapes_digest(job.workload.feeds) if len(job.workload.feeds) > 1 else None


def _libraries(job: ModelJob) -> dict[str, str]:
    plugins = [given["library"] for given in job.setup.providers.values() if "library" in given]
    found: dict[str, str] = {}
    for path in [*map(Path, [*job.setup.options.get(LIBRARIES, ()), *plugins]), *job.model.side_files]:
        name = path.name if path.name not in found else f"{path.name} ({len(found) + 1})"
        found[name] = hash_file(path, hashlib.sha256())
    return found
