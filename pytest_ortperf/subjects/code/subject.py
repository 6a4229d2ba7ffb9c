"""A user's code as the engine sees it: facts are gathered, the judge decides, and the old side is paired."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, cast

import msgspec

from ...backends.fetch import code_digest
from ...backends.protocol import Backend, Refusal
from ...backends.python import PythonBackend
from ...baseline.schema import CodeEntry, RuntimeRecord
from ...errors import LeftOut, OrtPerfError, StartOver
from ...host.workspace import Workspace
from ...judge.agreement import is_same
from ...judge.code_changes import Differences, differences, differing
from ...judge.plan import Change, Source
from ...measure.job import Job, Sharing
from ...measure.measurement import Measurement
from ...measure.pairs import TodayRefused
from ...measure.workers import started
from ...notes import Note
from ...request import Request
from ...results import Agreement, Result
from ...worker import messages as m
from ...worker.greeting import is_a_runtime
from ..options import calling_changes, pin_not_installed
from ..protocol import Comparison, Draft, InPairs
from . import past
from .explanation import explained, sessions_of
from .job import code_job
from .models import UntrackedModels
from .reference import OldCode
from .today import Today

Blob = TypeVar("Blob", str, str | None)


class CodeSubject:
    itself: Source = "same code"
    old_sources: Sequence[Source] = ("commit",)

    def __init__(self, target: m.Target, against: m.Target | None, request: Request, space: Workspace) -> None:
        self._against = against
        self._request = request
        self._space = space
        self._today = Today(target, request, space)
        self._project = self._today.project
        self._models = UntrackedModels(self._today, space)
        self._changed_files: list[str] = []  # since the old side that was paired last
        self.against_name = None
        if against:
            self.against_name = against.factory[-1] if against.factory else f"the other {against.form}"

    def job(self) -> Job:
        job = self._today.job()
        if job.target.may_run_no_model:
            with started(job, self._space, sharing=Sharing.FULL) as (worker,):
                used = worker.ask(m.Usage())
            if not (used.sessions or used.has_a_native_runtime):
                raise LeftOut
            self._today.target = replace(job.target, may_run_no_model=False)
        return job

    def looks_changed(self, job: Job) -> bool:
        if self._today.must_run_alone or self._against:
            return False
        entry = self._request.entry(job.label)
        entry = entry if isinstance(entry, CodeEntry) else None
        try:
            then = self._base(entry) if self._request.base else entry and self._past(entry)
        except OrtPerfError:  # The comparison will say what is wrong.
            return False
        if not then or isinstance(then.code, Note):
            return False
        recorded = {name: blob for name, blob in then.state.untracked.items() if not name.startswith("(")}
        present = self._project.blob_ids({name: (self._project.root / name).resolve() for name in recorded})
        return present == recorded and bool(self._since(then).files)

    def recover(self, error: Refusal) -> None:
        if not isinstance(error, TodayRefused) and self._today.suite.makes_sides_otherwise_after(error):
            raise StartOver
        if self._today.target.is_auto:
            raise LeftOut(str(error).splitlines()[0])

    def against(self, job: Job) -> tuple[Job, Job]:
        assert self._against
        return replace(code_job(job), target=self._against), job

    def changes(self, entry: CodeEntry, now: Measurement) -> list[Change]:
        self._learn_from(now)
        changes = calling_changes(entry.calling, now.job.settings)
        if entry.form not in (None, self._today.target.form):
            changes.append(Change("workload", f"a {entry.form} to a {self._today.target.form}"))
        return changes + self._since(self._past(entry)).changes

    def changes_since(self, ref: str, now: Measurement) -> list[Change] | None:
        self._learn_from(now)
        return self._since(self._base(None)).changes

    def remarks(self, entry: CodeEntry | None, now: Measurement) -> list[Note]:
        self._learn_from(now)
        then = self._past(entry) if entry else self._base(None)
        notes = then.notes + self._since(then).remarks
        if unrecorded := then.unrecorded(self._today):
            notes.append(Note("unrecorded", names=unrecorded))
        return notes

    def values(self, now: Measurement) -> str | None:
        return None

    def paired(
        self, source: Source, entry: CodeEntry | None, now: Measurement, backend: Backend, in_pairs: InPairs
    ) -> Comparison:
        then = self._past(entry) if entry and source != "merge base" else self._base(entry)
        python = cast(PythonBackend, backend).python
        reference = OldCode(then, self._today, lambda: self._since(then), self._models, now, python, self._space)
        comparison = reference.compare(in_pairs)
        self._changed_files = self._since(then).named_files
        return comparison

    def draft(self, old: CodeEntry | None, now: Measurement, comparison: Comparison) -> Draft:
        entry = self.identity(now)
        records = self._today.used.records
        contents = {name: digest for name in entry.distributions if (digest := code_digest(records[name]))}
        draft = self._models.record(msgspec.structs.replace(entry, contents=contents), old, now)
        if old is None or old.tree is None or old.runtime != entry.runtime:
            return draft
        changes = self.changes(old, now)
        if not changes:
            kept = {
                "sessions": old.sessions | entry.sessions,
                "models": old.models | cast(CodeEntry, draft.entry).models,
            }
            return replace(draft, entry=msgspec.structs.replace(old, **kept))
        used = old.files.keys() | entry.files.keys()
        only_unused_files = {change.kind for change in changes} == {"content"} and used.isdisjoint(
            map(self._project.stored_name, self._since(self._past(old)).files)
        )
        is_plain = not (self.remarks(old, now) or draft.twins)
        return replace(draft, needless_if_it_passes=only_unused_files and is_plain)

    def identity(self, now: Measurement) -> CodeEntry:
        self._learn_from(now)
        state = self._today.state
        kept = {name: blob for name, blob in state.tree.items() if name not in state.unused_untracked}
        committed = self._project.tree_at(self._project.head) if self._project.head else {}
        # Files that git does not keep and the run did not use are nobody's business, and are left out.
        edited = {name: kept.get(name) for name in differing(committed, kept) if name not in state.used}
        return CodeEntry(
            test=self._request.test,
            name=self._request.name,
            provider=now.seen.provider,
            runtime=RuntimeRecord(now.hello.package, now.hello.version),
            files=self._for_storing(self._today.used.files),
            untracked=self._for_storing(state.untracked),
            distributions={
                name: version for name, version in sorted(state.distributions.items()) if not is_a_runtime(name)
            },
            sessions=sessions_of(now.figures.observed) if now.own_figures else {},
            calling=now.job.settings.calling,
            on=self._project.head,
            edited=self._for_storing(edited),
            threads=state.threads,
            python=state.python,
            form=self._today.target.form,  # type: ignore[arg-type]
            tree=past.digest_of(kept),
        )

    def agreement_notes(self, found: Mapping[str, Agreement], job: Job) -> list[Note]:
        return [] if is_same(found) else [Note("other_answers", agreement=found)]

    def explained(self, result: Result, now: Measurement, comparison: Comparison) -> tuple[Result, bytes | None]:
        self._learn_from(now)
        if notes := self._models.explanation(result):
            result.unworded.explanation = notes
            return result, None
        job = code_job(comparison.after or now.job)
        return explained(result, now, job, comparison, self._changed_files, self._request, self._space)

    def _learn_from(self, now: Measurement) -> None:
        if now.own_figures and (self._today.ran is None or now.job.needs_its_own_process):
            self._today.has_run(now.figures.observed.used)

    def _for_storing(self, by_name: Mapping[str, Blob]) -> dict[str, Blob]:
        """A file's name may hold bytes that are not UTF-8, which JSON cannot."""
        names = [name for name in sorted(by_name) if name.encode(errors="replace").decode() == name]
        return {self._project.stored_name(name): by_name[name] for name in names}

    def _past(self, entry: CodeEntry) -> past.Past:
        return self._space.once((self, entry.fingerprint), lambda: past.as_recorded(entry, self._today))

    def _base(self, entry: CodeEntry | None) -> past.Past:
        assert self._request.base
        return past.at_merge_base(self._request.base, self._today, self._past(entry) if entry else None)

    def _since(self, then: past.Past) -> Differences:
        today = self._today
        found = differences(then.beside(today), today.state, self._request.settings.ignore_dependencies)
        if today.ran and not any(map(is_a_runtime, today.used.records)):
            found.changes = [change for change in found.changes if not is_a_runtime(change.key)]
        for name, pin in then.pins.not_installed.items():
            if name in today.used.records:
                found.changes.append(pin_not_installed(name, pin, today.state.installed[name]))
        if today.has_an_unseen_model:
            found.changes.append(Change("fixed", "perhaps its model", Note("unseen_model")))
        return found
