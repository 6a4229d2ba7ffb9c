"""A user's code as the engine sees it: the facts are gathered, judge/pipeline.py decides, and the old side is made."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import msgspec

from ...backends import backend_for
from ...backends.fetch import code_digest
from ...backends.protocol import Backend
from ...baseline.schema import PipelineEntry, RuntimeRecord
from ...host.workspace import Workspace
from ...judge.agreement import is_same
from ...judge.pipeline import Differences, differences
from ...judge.plan import Change, Source
from ...measure.job import Job
from ...measure.measurement import Measurement
from ...report import pipelines, unpaired
from ...request import Request
from ...results import Agreement, Result
from ...sides.project import Project
from ..options import calling_changes
from ..protocol import Comparison, Draft, StandIn
from . import past
from .explanation import explained, sessions_of
from .job import code_job, prepare
from .launch import todays_side
from .models import UntrackedModels
from .reference import Reference
from .targets import Target
from .today import Today, TodaysRun

Blob = TypeVar("Blob", str, str | None)


class CodeSubject:
    itself: Source = "same code"
    stand_ins: Sequence[Source] = ("commit",)
    remedy = ""  # Each obstacle names its own.

    def __init__(self, target: Target, rival: Target | None, request: Request, space: Workspace) -> None:
        self._target = target
        self._rival = rival
        self._request = request
        self._space = space
        self._project = Project(request, target.shared_tests(request.test_file))
        self._backend = backend_for(request.settings, request.folders)
        self._side = todays_side(self._backend, self._project.root, space)
        self._run = TodaysRun(target, self._project, self._side, self._backend, request, space)
        self._models = UntrackedModels(request, space)
        self._pasts: dict[str, past.Past] = {}  # by an entry's fingerprint
        self._changed_files: list[str] = []  # since the old side that was made last
        self.rival_name = rival.title if rival else None

    def job(self) -> Job:
        return prepare(self._target, self._side, self._backend, self._request, self._space)

    def rival(self, job: Job) -> tuple[Job, Job]:
        assert self._rival
        return prepare(self._rival, self._side, self._backend, self._request, self._space), job

    def changes(self, entry: PipelineEntry, now: Measurement) -> list[Change]:
        changes = calling_changes(entry.calling, now.job.settings)
        if entry.form not in (None, self._target.form):
            changes.append(Change("workload", f"a {entry.form} to a {self._target.form}"))
        return changes + self._since(self._past(entry, now), now).changes

    def changes_since(self, ref: str, now: Measurement) -> list[Change] | None:
        today = self._run.facts(now)
        self._base = past.at_merge_base(ref, today)
        names = {path.rpartition("/")[2] for path in self._base.state.tree}
        if today.used.files and names.isdisjoint(path.rpartition("/")[2] for path in today.used.files):
            return None
        return self._since(self._base, now).changes

    def remarks(self, entry: PipelineEntry | None, now: Measurement) -> list[str]:
        if entry:
            then = self._past(entry, now)
            return then.notes + [pipelines.describe(remark) for remark in self._since(then, now).remarks]
        if getattr(self._target, "args", None):
            return [pipelines.TODAYS_ARGS]
        return []

    def values(self, now: Measurement) -> str | None:
        return self._target.values_digest()

    def stand_in(self, source: Source, entry: PipelineEntry | None, now: Measurement, backend: Backend) -> StandIn:
        then = self._past(entry, now) if entry else self._base
        if source == "merge base":
            then = replace(self._base, state=replace(then.state, tree=self._base.state.tree), recorded=then.recorded)
        today = self._run.facts(now)
        found = self._since(then, now)
        self._changed_files = found.named_files
        reference = Reference(then, today, found, self._models, self._request, self._space)
        return reference.stand_in(now, backend, entry, with_its_sessions=source != "merge base")

    def draft(self, old: PipelineEntry | None, now: Measurement, comparison: Comparison) -> Draft:
        today = self._run.facts(now)
        contents = {name: digest for name, record in today.used.records.items() if (digest := code_digest(record))}
        recorded = self._models.record(old, today, now)
        entry = msgspec.structs.replace(self.identity(now), contents=contents, models=recorded.entries)
        draft = Draft(entry, recorded.twins, bool(recorded.twins), recorded.notes)
        if old is None or old.runtime != entry.runtime or self._past(old, now).has_gaps:
            return draft
        changes = self.changes(old, now)
        if not changes:
            kept = {"sessions": entry.sessions, "contents": old.contents or contents, "models": entry.models}
            return replace(draft, entry=msgspec.structs.replace(old, **kept))
        only_unused_files = {change.kind for change in changes} == {"content"} and old.files == entry.files
        is_plain = not (self.remarks(old, now) or recorded.twins)
        return replace(draft, needless_if_it_passes=only_unused_files and is_plain)

    def identity(self, now: Measurement) -> PipelineEntry:
        today = self._run.facts(now)
        project = self._project
        on = project.trees.repository.commit("HEAD") if project.in_git else None
        return PipelineEntry(
            test=self._request.test,
            name=self._request.name,
            provider=now.seen.provider,
            runtime=RuntimeRecord(now.hello.package, now.hello.version),
            files=self._for_storing(today.used.files),
            untracked=self._for_storing(today.used.untracked),
            distributions=today.used.distributions,
            sessions=sessions_of(now.figures.observed),
            calling=now.job.settings.calling,
            on=on,
            edited=self._for_storing(self._edited_since(on, today)),
            factory=today.state.factory,
            args=today.state.args,
            threads=today.state.threads,
            python=today.state.python,
            form=self._target.form,
        )

    def agreement_notes(self, found: Mapping[str, Agreement], job: Job) -> list[str]:
        if is_same(found):
            return []
        return [pipelines.other_answers(found)]

    def explained(self, result: Result, now: Measurement, comparison: Comparison) -> tuple[Result, bytes | None]:
        today = self._run.facts(now)
        if lines := self._models.explanation(result):
            return msgspec.structs.replace(result, explanation=lines), None
        job = code_job(now.job).within(homes=today.used.homes)
        return explained(result, now, job, comparison, self._changed_files, self._request, self._space)

    def _edited_since(self, commit: str | None, today: Today) -> dict[str, str | None]:
        """Files that git does not keep and the run did not use are nobody's business, and are left out."""
        committed = self._project.tree_at(commit) if commit else {}
        names = {name for name, _ in committed.items() ^ today.state.tree.items()}
        return {name: today.state.tree.get(name) for name in names - today.used.files.keys() - set(today.state.strays)}

    def _for_storing(self, by_name: Mapping[str, Blob]) -> dict[str, Blob]:
        """A file's name may hold bytes that are not UTF-8, which JSON cannot."""
        names = [name for name in by_name if name.encode(errors="replace").decode() == name]
        return {self._project.stored_name(name): by_name[name] for name in names}

    def _past(self, entry: PipelineEntry, now: Measurement) -> past.Past:
        if entry.fingerprint not in self._pasts:
            self._pasts[entry.fingerprint] = past.as_recorded(entry, self._run.facts(now))
        return self._pasts[entry.fingerprint]

    def _since(self, then: past.Past, now: Measurement) -> Differences:
        today = self._run.facts(now)
        found = differences(then.state, today.state, now.job.settings.ignore_dependencies)
        found.changes = [unpaired.explained_if_in_the_test(change) for change in found.changes]
        if today.has_an_unseen_model:
            found.changes.append(unpaired.UNSEEN_MODEL)
        return found
