"""A pipeline as the engine sees it: the facts are gathered, judge/pipeline.py decides, and the old side is made."""

import hashlib
import inspect
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from ...backends.fetch import code_digest
from ...backends.protocol import Backend
from ...baseline.schema import PipelineEntry, RuntimeRecord
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge.pipeline import Differences, State, differences
from ...judge.plan import Change, Source
from ...measure.job import Job
from ...measure.measurement import Measurement
from ...request import Request
from ...results import Agreement, Check, Result
from ..options import calling_changes
from ..protocol import Comparison, Draft, StandIn
from . import distributions, past
from .digests import args_digest, factory_digest
from .explanation import explained, sessions_of
from .job import CodeJob, code_job, prepare
from .old_side import OldSide
from .project import Inventory, Project


class PipelineSubject:
    itself: Source = "same code"
    stand_ins: Sequence[Source] = ("commit",)
    remedy = ""  # each obstacle names its own

    def __init__(
        self, factories: tuple[Any, Any], args: Any, environment: Mapping[str, str], request: Request, space: Workspace
    ) -> None:
        (self._factory, self._against), self._args, self._environment = factories, args, environment
        self._request, self._space, self._began = request, space, time.time()
        self._project = Project(request, getattr(self._factory, "__globals__", {}).get("__file__", ""))
        self._facts: tuple[Inventory, State] | None = None
        self._pasts: dict[str, past.Past] = {}  # by an entry's fingerprint
        self.rival_name = None if self._against is None else getattr(self._against, "__name__", "the other factory")

    def job(self) -> Job:
        return prepare(self._factory, self._args, self._project.root, self._environment, self._request, self._space)

    def looks_changed(self, job: Job) -> bool:
        entry, tree = self._request.entry(job.label), self._project.tree
        files = entry.files.items() if isinstance(entry, PipelineEntry) and tree else ()
        return any(tree.get(self._project.own_name(name) or "") != blob for name, blob in files)

    def rival(self, job: Job) -> tuple[Job, Job]:
        return prepare(
            self._against, self._args, self._project.root, self._environment, self._request, self._space
        ), job

    def changes(self, entry: PipelineEntry, now: Measurement) -> list[Change]:
        return calling_changes(entry.calling, now.job.settings) + self._since(self._past(entry, now), now).changes

    def changes_since(self, ref: str, now: Measurement) -> list[Change] | None:
        used, today = self._today(now)
        self._base = past.at_merge_base(ref, self._project, today)
        names = {path.rpartition("/")[2] for path in self._base.state.tree}
        if used.files and names.isdisjoint(path.rpartition("/")[2] for path in used.files):
            return None
        return self._since(self._base, now).changes

    def remarks(self, entry: PipelineEntry | None, now: Measurement) -> list[str]:
        if entry is None:
            return ["both sides get today's args, so a change in those is not seen"] * bool(self._args)
        return self._past(entry, now).notes + self._since(self._past(entry, now), now).notes

    def values(self, now: Measurement) -> str | None:
        try:
            source = inspect.getsource(self._factory)
        except (OSError, TypeError):
            source = ""
        return hashlib.sha256(f"{source}{code_job(now.job).spec.args}".encode(errors="replace")).hexdigest()[:12]

    def stand_in(self, source: Source, entry: PipelineEntry | None, now: Measurement, backend: Backend) -> StandIn:
        (used, today), then = self._today(now), self._past(entry, now) if entry else self._base
        if source == "merge base":
            then = replace(self._base, state=replace(then.state, tree=self._base.state.tree), recorded=then.recorded)
        old = OldSide(self._project, then, today, used, self._since(then, now), self._request, self._space, self._began)
        return old.stand_in(self._job(now), now, backend, entry.sessions if entry and source != "merge base" else {})

    def draft(self, old: PipelineEntry | None, now: Measurement, comparison: Comparison) -> Draft:
        entry = msgspec.structs.replace(self.identity(now), contents=self._contents(now))
        if old is None or old.runtime != entry.runtime:
            return Draft(entry)
        found = self._since(self._past(old, now), now)
        if not self.changes(old, now):
            return Draft(msgspec.structs.replace(old, sessions=entry.sessions, contents=old.contents or entry.contents))
        only_unused = {change.kind for change in self.changes(old, now)} == {"content"} and old.files == entry.files
        return Draft(entry, needless_if_it_passes=only_unused and not found.notes and not self._past(old, now).notes)

    def identity(self, now: Measurement) -> PipelineEntry:
        (used, today), project = self._today(now), self._project
        on = project.trees.repository.commit("HEAD") if project.in_git else None
        committed = project.tree_at(on) if on else {}
        edited = {
            name: today.tree.get(name) for name, _ in committed.items() ^ today.tree.items() if name not in used.files
        }
        # Files that git does not keep and the run did not use are nobody's business.
        strays = project.trees.untracked if project.in_git else set()
        return PipelineEntry(
            self._request.test,
            self._request.name,
            now.seen.provider,
            RuntimeRecord(now.hello.package, now.hello.version),
            {project.stored_name(name): blob for name, blob in used.files.items() if _is_text(name)},
            {project.stored_name(name): blob for name, blob in used.unkept.items()},
            used.distributions,
            sessions_of(now.figures.observed),
            now.job.settings.calling,
            on,
            {project.stored_name(name): edited[name] for name in edited.keys() - strays if _is_text(name)},
            today.factory,
            today.args,
            today.threads,
            today.python,
        )

    def validate(self, job: Job, rival: Job | None) -> list[Check]:
        return []

    def with_real_weights(self, paired: Job | None, entry: Any, now: Measurement) -> tuple[Job, Job]:
        return paired or now.job, now.job

    def agreement_notes(self, found: Mapping[str, Agreement], job: Job) -> list[str]:
        return []

    def explained(self, result: Result, now: Measurement, comparison: Comparison) -> tuple[Result, bytes | None]:
        return explained(result, now, lambda: self._job(now), comparison, self._request, self._space)

    def outputs(self) -> dict[str, Any]:
        raise OrtPerfError("a pipeline has no outputs to fetch: call its factory in the test instead")

    def _today(self, now: Measurement) -> tuple[Inventory, State]:
        if self._facts is None:
            job, project = code_job(now.job), self._project
            usage = now.figures.observed.used
            assert usage
            used = project.inventory(usage)
            installed = distributions.installed(usage.paths) | used.distributions
            in_a_test = project.is_shared(project.name_of(Path(job.spec.file)) or "")
            call = factory_digest(self._factory, in_a_test), args_digest(self._args, project.root), job.spec.threads
            where = ".".join(map(str, now.hello.python)), [now.seen.machine.partition(", ")[0]]
            state = State(
                project.tree | used.files, used.files, used.unkept, used.distributions, installed, *call, *where
            )
            strays = project.trees.untracked - used.files.keys() if project.in_git else set()
            self._facts = used, replace(state, strays=strays)
        return self._facts

    def _contents(self, now: Measurement) -> dict[str, str]:
        records = self._today(now)[0].records
        return {name: digest for name, record in records.items() if (digest := code_digest(record))}

    def _past(self, entry: PipelineEntry, now: Measurement) -> past.Past:
        if entry.fingerprint not in self._pasts:
            self._pasts[entry.fingerprint] = past.as_recorded(entry, self._project, *self._today(now))
        return self._pasts[entry.fingerprint]

    def _since(self, then: past.Past, now: Measurement) -> Differences:
        return differences(then.state, self._today(now)[1], now.job.settings.ignore_dependencies)

    def _job(self, now: Measurement) -> CodeJob:
        return code_job(now.job).within(homes=self._today(now)[0].homes)


def _is_text(name: str) -> bool:
    """A file's name may hold bytes that are not UTF-8, which JSON cannot."""
    return name.encode(errors="replace").decode() == name
