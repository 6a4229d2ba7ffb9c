"""A model as the engine sees it."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...backends.protocol import Backend, Refusal
from ...baseline import replay
from ...baseline.file import Baseline
from ...baseline.schema import ModelEntry, RuntimeRecord
from ...errors import OrtPerfError
from ...files import default_name
from ...host.workspace import Workspace
from ...judge import twins
from ...judge.agreement import is_same, limits_on_answers, validation_check
from ...judge.comparator import compare
from ...judge.plan import Change, Source
from ...measure.job import NO_SPINNING, Job
from ...measure.measurement import Measurement
from ...measure.pairs import TodayRefused
from ...measure.workers import fetch_outputs
from ...notes import Note
from ...request import Request
from ...results import Agreement, Check, Result
from ...settings.runtime import CPU, LIBRARIES
from ...sides.project import project_of
from ...worker.greeting import is_a_runtime
from ...worker.messages import Hello
from ..options import calling_changes, option_changes, pin_not_installed, spinning_differs
from ..protocol import Comparison, Draft, InPairs, OldSide, Unavailable
from .base import model_at_base
from .drafting import draft_entry
from .explanation import explained
from .identity import identity_of, libraries_of, other_inputs, other_libraries, values_digest
from .job import ModelJob, model_job, on_the_same_work, prepare, unfed
from .notes import growth_notes, notes_since
from .old_models import OldModels


class ModelSubject:
    itself: Source = "same model"
    old_sources: Sequence[Source] = ("twin", "old model from git")

    def __init__(self, source: Any, against: Any, request: Request, space: Workspace) -> None:
        self._source = source
        self._against = against
        self._request = request
        self._space = space
        self._notes: list[Note] = []
        self._old_models = OldModels(request, space)
        self.against_name = None if against is None else default_name(against)
        if self.against_name == request.name or (self.against_name == "model" and not request.against_settings):
            self.against_name = "the other model"

    def job(self) -> Job:
        request = self._request
        job = prepare(self._source, request, self._space)
        if not job.settings.browser or job.settings.web_bundle:
            return job
        if request.baseline and not self.against_name and self._predates_bundles(job, request.baseline):
            self._notes.append(Note("recorded_bundle"))
            return replace(job, setup=replace(job.setup, web_bundle=None))
        self._notes.append(Note("default_bundle", bundle=job.setup.web_bundle))
        return job

    def _predates_bundles(self, job: Job, baseline: Baseline) -> bool:
        """Whether its entry, or one that it may inherit from a renamed test, names no bundle."""
        if own := self._request.entry(job.label):
            entries = [own]
        else:
            alike = [entry for entry in baseline.entries.values() if entry.provider == job.label]
            entries = [entry for entry in alike if self._request.is_gone(entry.test)]
        return any(isinstance(entry, ModelEntry) and not entry.setup.web_bundle for entry in entries)

    def looks_changed(self, job: Job) -> bool:
        entry = self._request.entry(job.label)
        is_another = isinstance(entry, ModelEntry) and entry.model.sha256 != model_job(job).model.digest
        return bool(is_another or self.against_name or self._request.base)

    def recover(self, error: Refusal) -> None:
        """A model has only one way to be run."""

    def against(self, job: Job) -> tuple[Job, Job]:
        other = unfed(self._against, self._request, self._space).model
        old, today, notes = on_the_same_work(other, model_job(job), self._space)
        self._notes += notes + growth_notes(old.file_bytes(), today.file_bytes(), today.settings)
        if settings := self._request.against_settings:
            own = unfed(self._against, replace(self._request, settings=settings), self._space)
            spins = any(spinning_differs(key, own.setup.options, today.setup.options) for key in NO_SPINNING)
            old = replace(old, setup=own.setup, backend=own.backend, keeps_spinning=spins)
            today = replace(today, keeps_spinning=spins)
        return old, today

    def changes(self, entry: ModelEntry, now: Measurement) -> list[Change]:
        job = model_job(now.job)
        changes = calling_changes(entry.calling, job.settings)
        if not changes:  # Another way of calling brings other inputs along.
            inputs = other_inputs(entry, job)
            if inputs and not self._only_the_model_asks_for_them(entry, job):
                changes += inputs
        if entry.model.sha256 != job.model.digest:
            changes.append(Change("content", "the model"))
        changes += other_libraries(entry, job) + option_changes(entry.setup, job.setup, job.settings)
        return _runtime_changes(entry.runtime, now.hello) + changes

    def remarks(self, entry: ModelEntry | None, now: Measurement) -> list[Note]:
        if entry is None:
            return []
        job = model_job(now.job)
        baseline = self._request.baseline
        notes = []
        if job.settings.twin and entry.twin and baseline:
            found = baseline.twin(entry.twin)  # A damaged twin is an error at once, not when it is needed.
            if baseline.raw_twin(entry.twin) is None:
                notes.append(Note("twin_only_in_git" if found else "twin_missing", name=entry.twin))
            if entry.twin_kind is None:
                notes.append(Note("early_twin"))
        notes += notes_since(entry.model, job)
        if entry.input_sets is None and (len(job.feeds()) > 1 or libraries_of(job)):
            notes.append(Note("entry_predates_libraries"))
        return notes

    def values(self, now: Measurement) -> str | None:
        return values_digest(now.job)

    def changes_since(self, ref: str, now: Measurement) -> list[Change] | None:
        if not isinstance(self._source, str | os.PathLike):
            raise Unavailable(Note("model_without_a_path"))
        found = model_at_base(ref, model_job(now.job).model, self._request)
        if found is None:
            return None
        self._old_models.at_base = found
        self._notes += found.notes
        changes = [] if found.same else [Change("content", "the model")]
        if found.has_another_setup and not self._request.entry(now.job.label):  # An entry knows the old setup itself.
            changes.append(Change("fixed", "how the test sets the runtime up", Note("setup_not_recorded")))
        return self._moved_runtime(found.commit, now.hello) + changes

    def _moved_runtime(self, commit: str, hello: Hello) -> list[Change]:
        """By the pins of that commit."""
        project = project_of(self._request, self._space)
        if not project.has_other_pins_than(commit):
            return []
        installed = {hello.package: hello.version}
        moved = project.moved_pins(project.tree_at(commit), installed, self._request.folders[0])
        if hello.package in moved.not_installed:
            return [pin_not_installed(hello.package, moved.not_installed[hello.package], hello.version)]
        older = [RuntimeRecord(name, pin) for name, pin in moved.older.items() if is_a_runtime(name)]
        return _runtime_changes(older[0], hello) if older and not hello.browser else []

    def paired(
        self, source: Source, entry: ModelEntry | None, now: Measurement, backend: Backend, in_pairs: InPairs
    ) -> Comparison:
        try:
            return in_pairs(self.old_side(source, entry, now, backend))
        except TodayRefused:
            raise
        except Refusal as error:
            raise Unavailable(Note("did_not_run", source=source, why=error)) from None

    def old_side(self, source: Source, entry: ModelEntry | None, now: Measurement, backend: Backend) -> OldSide:
        old = today = model_job(now.job)
        notes: list[Note] = []
        if source != self.itself:
            model = self._old_models.get(source, entry, today)
            try:
                old, today, notes = on_the_same_work(model, today, self._space)
            except OrtPerfError as error:
                raise Unavailable(Note("refuses_the_inputs", source=source, why=error)) from None
            if entry is None:  # Otherwise the entry tells how the files grew.
                notes += growth_notes(old.file_bytes(), today.file_bytes(), today.settings)
        setup = replay.replay(entry.setup, today.setup) if entry else today.setup
        at_base = self._old_models.at_base
        is_twin = source == "twin"
        return OldSide(
            job=replace(old, backend=backend, setup=setup),
            commit=at_base.commit if at_base and source == "merge base" else "",
            today=today,
            offsets=twins.offsets(entry.twin_known if entry and is_twin else {}),
            compare_answers=source == self.itself or (bool(limits_on_answers(today.settings)) and not is_twin),
            notes=notes,
        )

    def draft(self, old: ModelEntry | None, now: Measurement, comparison: Comparison, is_in_git: bool = True) -> Draft:
        pairs = self._old_models.pairs_with_the_twin(comparison)
        return draft_entry(old, now, pairs, self._request, self._space, is_in_git)

    def validate(self, now: Measurement, comparison: Comparison) -> list[Check]:
        job = now.job
        if job.settings.validate is None:
            return []
        self._space.progress("validation")
        today, other, than = job, _unoptimised_on_the_cpu(job), "the CPU provider without optimisation"
        if comparison.against and comparison.after:
            today, other, than = comparison.after, comparison.against, "the model it is compared with"
        actual = fetch_outputs(today, self._space)
        expected = fetch_outputs(other, self._space)
        return [validation_check(compare([(expected, actual)], job.settings.validate), than)]

    def with_real_weights(self, paired: Job | None, entry: ModelEntry | None, now: Measurement) -> tuple[Job, Job]:
        source: Source = "merge base" if self._old_models.at_base else "old model from git"
        found = self.old_side(source, entry, now, paired.backend if paired else now.job.backend)
        return found.job, found.today or now.job

    def agreement_notes(self, found: Mapping[str, Agreement], job: Job) -> list[Note]:
        note = Note("same_outputs") if is_same(found) else Note("other_outputs", agreement=found)
        return [Note("on_guessed_inputs", finding=note) if model_job(job).workload.generated else note]

    def explained(self, result: Result, now: Measurement, comparison: Comparison) -> tuple[Result, bytes | None]:
        result.unworded.remarks += self._notes
        return explained(result, now, comparison, self._request, self._space)

    def identity(self, now: Measurement) -> ModelEntry:
        return identity_of(now, self._request)

    def _only_the_model_asks_for_them(self, entry: ModelEntry, job: ModelJob) -> bool:
        """Whether today's settings give the old model the inputs that were recorded."""
        if entry.model.sha256 == job.model.digest:
            return False
        for source in self.old_sources:
            with contextlib.suppress(OrtPerfError):
                old = replace(job, model=self._old_models.get(source, entry, job))
                return bool(old.model.signature) and not other_inputs(entry, old.fed(job.settings, self._space))
        return False


def _runtime_changes(then: RuntimeRecord, hello: Hello) -> list[Change]:
    changes = []
    if then.release != hello.release:
        changes.append(Change("runtime", f"{then.release} to {hello.release}", key=then.release))
    if then.browser != hello.browser:
        changes.append(Change("fixed", f"{then.browser} to {hello.browser}", Note("todays_browser")))
    return changes


def _unoptimised_on_the_cpu(job: Job) -> Job:
    options = {key: value for key, value in job.setup.options.items() if key == LIBRARIES}
    options["graph_optimization_level"] = "ORT_DISABLE_ALL"
    return replace(job, setup=replace(job.setup, providers={CPU: {}}, options=options, io_binding=False))
