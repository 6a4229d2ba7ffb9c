"""A pipeline as the engine sees it."""

import hashlib
import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from ...baseline.schema import PipelineEntry, RuntimeRecord
from ...errors import OrtPerfError
from ...host.git import GitError, Repository, own_blob_id
from ...host.workspace import Workspace
from ...judge.plan import Change, Source
from ...measure.job import NO_SPINNING, Job
from ...measure.measurement import Measurement
from ...request import Request
from ...results import Check, Result
from ...settings.runtime import CPU
from ...settings.setup import Setup
from ...units import listed
from ..options import SPINNING, calling_changes, spinning_differs
from ..protocol import Comparison, Draft, StandIn, Unavailable
from .checkout import old_tree
from .explanation import explained, session_changes, sessions_of
from .job import CodeJob, code_job, prepare
from .project import Inventory, Project

_UNTRACKED = "git does not keep it, so both sides would use today's"
_BY_THE_TEST = "no file of the project changed, and both sides would run today's factory"
_UNSEEN = "code that its child processes may run"


class PipelineSubject:
    itself: Source = "same code"
    stand_ins: Sequence[Source] = ("commit",)
    remedy = "Commit the code together with its baseline, and fetch the history (fetch-depth: 0)"

    def __init__(
        self, factories: tuple[Any, Any], args: Any, environment: Mapping[str, str], request: Request, space: Workspace
    ) -> None:
        (self._factory, self._against), self._args, self._environment = factories, args, environment
        self._request, self._space, self._project = request, space, Project(request)
        self._inventory: Inventory | None = None
        self._changed: list[str] = []  # files, since the reference
        self.rival_name = None if self._against is None else getattr(self._against, "__name__", "the other factory")

    def job(self) -> Job:
        return prepare(self._factory, self._args, self._project.root, self._environment, self._request, self._space)

    def looks_changed(self, job: Job) -> bool:
        if not isinstance(entry := self._request.entry(job.label), PipelineEntry):
            return False
        files = {
            self._project.root / name: blob for name, blob in self._recorded(entry).items() if name.endswith(".py")
        }
        return any(not path.is_file() or own_blob_id(path) != blob for path, blob in files.items())

    def rival(self, job: Job) -> Job:
        return prepare(self._against, self._args, self._project.root, self._environment, self._request, self._space)

    def changes(self, entry: PipelineEntry, now: Measurement) -> list[Change]:
        today, recorded = self._used(now), self._recorded(entry)
        blobs = today.files | today.untracked
        # A file that this run did not use may be another platform's, so it counts only if it was edited.
        unused = {name: self._project.root / name for name in recorded if name not in blobs}
        blobs |= self._project.blob_ids({name: path for name, path in unused.items() if path.is_file()})
        edited = [name for name in recorded if blobs.get(name) != recorded[name] and name not in today.untracked]
        edited = [name for name in edited if name in blobs or not name.startswith("(")]
        added = [name for name in blobs if name not in recorded]
        self._changed = edited + added if edited else []

        changes = calling_changes(entry.calling, now.job.settings)
        changes += [Change("content", listed(self._changed))] if edited else []
        if not edited and self._job(now).used.opaque and self._tree_differs(entry):  # type: ignore[union-attr]
            changes.append(Change("content", _UNSEEN))
        for name, blob in today.untracked.items():
            changes += [Change("fixed", name, _UNTRACKED)] if recorded.get(name, blob) != blob else []
        for name, version in today.distributions.items():
            if entry.distributions.get(name, version) != version:
                changes.append(Change("dependency", f"{name} {entry.distributions[name]} to {version}"))
        if not edited and now.seen.machine in entry.machines:  # elsewhere, the machine may have chosen them
            others = [f"it now uses {name}" for name in added] + session_changes(entry.sessions, sessions_of(now.job))
            changes += [Change("fixed", text, _BY_THE_TEST) for text in others]
        return changes

    def changes_since(self, ref: str, now: Measurement) -> list[Change] | None:
        repository, today = self._repository(), self._used(now)
        self._base = repository.merge_base(ref)
        (then,) = repository.blobs_at([self._base], list(today.files))
        if today.files and not then:
            return None
        self._changed = [name for name, blob in today.files.items() if then.get(name) != blob]
        used = self._job(now).used
        if not self._changed and used and used.opaque and self._differs_from(self._base):
            return [Change("content", _UNSEEN)]
        return [Change("content", listed(self._changed))] if self._changed else []

    def remarks(self, entry: PipelineEntry, now: Measurement) -> list[str]:
        return []

    def values(self, now: Measurement) -> str | None:
        try:
            source = inspect.getsource(self._factory)
        except (OSError, TypeError):
            source = ""
        return hashlib.sha256(f"{source}{self._job(now).spec.args}".encode(errors="replace")).hexdigest()[:12]

    def stand_in(self, source: Source, entry: PipelineEntry | None, now: Measurement) -> StandIn:
        # It is not known to use the threads and providers of today's until it has run.
        job = replace(self._job(now), used=None, setup=Setup({CPU: {}}, 0))
        if source == "same code":
            return StandIn(job, doubts=lambda ran: self._doubts(code_job(ran), entry, now))
        try:
            repository = self._repository()
            commit, missed = (self._base, []) if source == "merge base" or not entry else self._commit_for(entry, now)
            self._space.progress(f"copying {commit[:7]}")
            tree = old_tree(self._project, repository, commit, self._space.new_folder())
        except GitError as error:
            raise Unavailable(str(error)) from None
        job = job.within(tree=str(tree))
        return StandIn(
            job, f"at {commit[:7]}", must_run=True, doubts=lambda ran: missed + self._doubts(code_job(ran), entry, now)
        )

    def draft(self, old: PipelineEntry | None, now: Measurement) -> Draft:
        entry = self.identity(now)
        same = old and (old.work(), old.runtime, old.files) == (entry.work(), entry.runtime, entry.files)
        return Draft(msgspec.structs.replace(old, sessions=entry.sessions) if old and same else entry)

    def identity(self, now: Measurement) -> PipelineEntry:
        today, stored = self._used(now), self._project.stored_name
        return PipelineEntry(
            self._request.test,
            self._request.name,
            now.seen.provider,
            RuntimeRecord(now.hello.package, now.hello.version),
            {stored(name): blob for name, blob in today.files.items()},
            {stored(name): blob for name, blob in today.untracked.items()},
            today.distributions,
            sessions_of(now.job),
            now.job.settings.calling,
        )

    def validate(self, job: Job, rival: Job | None) -> list[Check]:
        return []

    def explained(self, result: Result, now: Measurement, comparison: Comparison) -> tuple[Result, bytes | None]:
        comparison.changes[:0] = [listed(self._changed)] if self._changed else []
        return explained(result, now, lambda: self._job(now), comparison, self._request, self._space)

    def outputs(self) -> dict[str, Any]:
        raise OrtPerfError("a pipeline has no outputs to fetch: call its factory in the test instead")

    def _used(self, now: Measurement) -> Inventory:
        used = code_job(now.job).used
        assert used
        self._inventory = self._inventory or self._project.inventory(used)
        return self._inventory

    def _job(self, now: Measurement) -> CodeJob:
        return code_job(now.job).within(homes=self._used(now).homes)

    def _recorded(self, entry: PipelineEntry) -> dict[str, str]:
        named = ((self._project.own_name(name), blob) for name, blob in (entry.files | entry.untracked).items())
        return {name: blob for name, blob in named if name}

    def _repository(self) -> Repository:
        if self._project.repository is None:
            raise GitError(self._project.why_no_repository)
        return self._project.repository

    def _entry_commit(self, entry: PipelineEntry) -> str | None:
        baseline = self._project.name_of(self._project.baseline)
        return self._repository().last_to_add(entry.fingerprint, baseline) if baseline else None

    def _differs_from(self, commit: str) -> bool:
        names = self._repository().lines("diff-index", "-z", "--name-only", commit, "--", "*.py", "*.onnx", "*.ort")
        files = {name: self._project.root / name for name in names if not self._project.is_test(name)}
        (then,) = self._repository().blobs_at([commit], list(files))
        return then != self._project.blob_ids({name: path for name, path in files.items() if path.is_file()})

    def _tree_differs(self, entry: PipelineEntry) -> bool:
        try:
            commit = self._entry_commit(entry)
            return commit is None or self._differs_from(commit)
        except GitError:
            return True

    def _commit_for(self, entry: PipelineEntry, now: Measurement) -> tuple[str, list[str]]:
        """The commit to compare with, and what it leaves unchecked."""
        repository, today = self._repository(), self._used(now).files
        recorded = {name: blob for name, blob in self._recorded(entry).items() if name not in self._used(now).untracked}
        kept = {name: blob for name, blob in recorded.items() if not name.startswith("(")}
        if not repository.words("rev-parse", "--verify", "--quiet", "HEAD"):
            raise Unavailable("the repository has no commit yet")
        # A model that was never added is linked into the old tree, like an ignored one.
        loose = set(repository.lines("ls-files", "-z", "--others", "--exclude-standard"))
        kept = {name: blob for name, blob in kept.items() if name.endswith(".py") or name not in loose}
        commit = (repository.newest_holding(kept) if self._changed else None) or self._entry_commit(entry)
        (then,) = repository.blobs_at([commit], list(recorded)) if commit else ({},)
        missed = [name for name in self._changed if name in recorded and then.get(name) in (None, today.get(name))]
        absent = any(name.endswith(".py") and name not in then for name in kept)
        if not commit or absent or (missed and len(missed) == len(set(self._changed) & set(recorded))):
            where = "this shallow clone" if repository.shallow else "the history of HEAD"
            raise Unavailable(f"no commit in {where} holds the code that was recorded")
        return commit, [f"{listed(missed)} changed, and {commit[:7]} does not hold the recorded version"] * bool(missed)

    def _doubts(self, ran: CodeJob, entry: PipelineEntry | None, now: Measurement) -> list[str]:
        """A pair of new against new would always pass, so what the old side really ran is checked."""
        assert ran.used
        doubts, today = [], self._used(now)
        if ran.spec.tree != ran.spec.root:
            paths = [*ran.used.modules.values(), *ran.used.opened, *(use.model for use in ran.used.sessions)]
            outside = [Path(path).resolve() for path in paths if path and not path.startswith(ran.spec.tree + os.sep)]
            names = {self._project.name_of(path) or path.as_posix().rpartition("-packages/")[2] for path in outside}
            names |= {Path(home, name).as_posix() for name in names for home in today.homes.values()}
            if leaked := [name for name in self._changed if name in names]:
                doubts.append(f"the old side loaded today's {listed(leaked)}. Find files relative to __file__")
        if entry and self._request.reference_python:
            versions = self._project.inventory(ran.used).distributions
            for name, version in entry.distributions.items():
                if version != today.distributions.get(name, version) and versions.get(name, version) != version:
                    doubts.append(f"{name} changed from {version}, and the reference ran with {versions[name]}")
        before, after = sessions_of(ran), sessions_of(now.job)
        for model in before.keys() & after.keys() if not (now.job.setup.serial or now.job.way.spins) else ():
            keys = [key for key in NO_SPINNING if spinning_differs(key, before[model], after[model])]
            doubts += [f"{key} changed for {model}, and {SPINNING}" for key in keys]
        return doubts
