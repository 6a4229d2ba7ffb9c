"""Pairing a user's code with its old self, and checking what the old side turns out to run."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...backends.protocol import Refusal
from ...errors import StartOver
from ...files import sha256_of
from ...host.git import GitError
from ...host.workspace import Workspace
from ...judge.code_changes import Differences, differing, is_a_model, predecessors
from ...judge.plan import Change
from ...judge.shared import is_prose, pins_of
from ...judge.verdict import any_fails, without_gains
from ...measure.job import NO_SPINNING, Observed
from ...measure.measurement import Measurement
from ...measure.pairs import TodayRefused
from ...measure.workers import WorkerGroup
from ...notes import Note
from ...results import Check
from ...samples import joined
from ...sides.blueprints import BuildFailed
from ...sides.inventory import Inventory, UntrackedModel, take_inventory
from ...sides.pins import is_a_dependency_file
from ...units import listed
from ...worker import messages as m
from ..options import spinning_differs
from ..protocol import Comparison, InPairs, OldSide, Unavailable, name_of_an_old_side
from . import caches
from .dependencies import OldDependencies
from .explanation import session_changes, sessions_of
from .job import CodeJob, code_job
from .models import UntrackedModels
from .past import Code, Past, is_a_test, is_the_projects_own
from .today import Today
from .versions import Version, versions_of_the_test

_MISSING_MODULE = re.compile(r"No module named '(\w+)")
# These are not what two sides that get in each other's way fail with.
_LACKS_SOMETHING = re.compile(rf"{m.NOT_REACHED}|{m.NOT_IMPORTED}|(Import|ModuleNotFound|Attribute|Type)Error")


class _OldSideChanged(Exception):
    """Its first run has shown that it must be made otherwise."""


class OldCode:
    """`differences` gives those that are known so far, and `python` is the old side's interpreter."""

    def __init__(
        self,
        past: Past,
        today: Today,
        differences: Callable[[], Differences],
        models: UntrackedModels,
        now: Measurement,
        python: str,
        space: Workspace,
    ) -> None:
        self._past = past
        self._today = today
        self._project = today.project
        self._differences = differences
        self._models = models
        self._now = now
        self._python = python
        self._space = space
        self._code = past.code if isinstance(past.code, Code) else Code(today.project.tree, "")
        self._than = name_of_an_old_side(self._code.commit)
        self._dependencies = OldDependencies(past, today)

    def compare(self, in_pairs: InPairs) -> Comparison:
        if isinstance(self._past.code, Note) and self._differences().files:
            raise Unavailable(self._past.code)
        self._in_pairs = in_pairs
        versions = versions_of_the_test(self._past, self._code.tree, self._today)
        if versions.own and versions.has_changed and not self._today.target.is_auto:
            return self._with_both(versions.own, versions.todays)
        try:
            return self._with(versions.todays)
        except _DoesNotRun as failure:
            if versions.own is None or versions.own == versions.todays:
                return self._not_compared(failure.error, is_new=versions.own is None)
        return self._with_its_own_alone(versions.own, versions.has_changed)

    def _with_both(self, own: Version, todays: Version) -> Comparison:
        """A test that was made dearer is red, and one that was made smaller must not hide slower code."""
        try:
            first = self._with(own)
        except _DoesNotRun as failure:
            try:
                return self._with(todays)
            except _DoesNotRun:
                return self._not_compared(failure.error, is_new=m.NOT_REACHED in str(failure.error))
        only_the_tests_differ = todays.tree == self._project.tree and len(first.all_changes or ()) == 1
        if any_fails(first.checks) or only_the_tests_differ:
            return first
        try:
            second = self._with(todays)
        except _DoesNotRun:
            return _of_other_tests(first)
        return replace(second, notes=[*second.notes, Note("todays_test")], left=first.left + second.left)

    def _with_its_own_alone(self, own: Version, has_changed: bool) -> Comparison:
        try:
            found = self._with(own)
        except _DoesNotRun as failure:
            return self._not_compared(failure.error, is_new=m.NOT_REACHED in str(failure.error))
        return _of_other_tests(found) if has_changed else found

    def _with(self, version: Version) -> Comparison:
        suite = self._today.suite
        while True:
            job = self._old_job(version)
            if known := suite.unimportable.get((job.origin, version.target.file)):
                raise _DoesNotRun(known)
            try:
                return self._pair(job, version)
            except _OldSideChanged:
                continue
            except BuildFailed as error:
                raise Unavailable(Note("build_failed", than=self._than, why=error)) from None
            except GitError as error:
                raise Unavailable(str(error)) from None
            except Refusal as error:
                if self._recovers_from(error):
                    continue
                if isinstance(error, TodayRefused):
                    raise
                if m.NOT_IMPORTED in str(error):
                    suite.unimportable[job.origin, version.target.file] = error
                raise _DoesNotRun(error) from None

    def _recovers_from(self, error: Refusal) -> bool:
        today = self._today
        if not isinstance(error, TodayRefused) and self._dependencies.gives_back_the_new_ones():
            return True
        if not (today.runs_apart or _LACKS_SOMETHING.search(str(error))):  # They may share a file outside.
            today.runs_apart = True
            return True
        may_be_our_doing = isinstance(error, TodayRefused) or not _LACKS_SOMETHING.search(str(error))
        return may_be_our_doing and today.suite.makes_sides_otherwise_after(error)

    def _old_job(self, version: Version) -> CodeJob:
        today = self._today
        todays = code_job(self._now.job)
        origin = replace(
            todays.origin,
            files=frozenset(version.tree.items()),
            commit=self._code.commit or todays.origin.commit,
            python=self._python,
            fetched=self._dependencies.fetch(self._differences().changes),
            left_out=self._dependencies.left_out,
            build=today.request.settings.build if self._code.commit else None,
            build_folder=self._project.name_of(today.request.folders[-1].resolve()) or ".",
            own_versions=tuple(sorted(self._own_versions(version).items())),
        )
        invocation = todays.spec.invocation
        files = list(dict.fromkeys([*invocation.files, version.target.file]))
        job = replace(todays, origin=origin, target=version.target, runs_apart=today.runs_apart)
        return job.within(threads=self._past.state.threads, invocation=replace(invocation, files=files))

    def _tried(self, version: Version) -> dict[str, str | None]:
        return self._today.suite.own_versions.setdefault(frozenset(version.tree.items()), {})

    def _own_versions(self, version: Version) -> dict[str, str]:
        """A model that has been renamed is today's under its old name."""
        found = {name: file for name, file in self._tried(version).items() if file}
        for name, old in predecessors(self._past.state.untracked, self._today.used.models).items():
            if not (old.startswith("(") or name.startswith("(") or (self._project.root / old).exists()):
                found[old] = str(self._project.root / name)
        return found

    def _pair(self, job: CodeJob, version: Version) -> Comparison:
        findings = Comparison()
        old_side = OldSide(
            job=job,
            commit=self._code.commit,
            today=replace(self._now.job, runs_apart=job.runs_apart),
            offsets=dict(self._code.offsets),
            compare_answers=not self._models.changed(self._past.entry),
        )

        def check_start(pair: WorkerGroup, observed: Sequence[Observed]) -> None:
            if findings.all_changes is None:  # Later series of pairs, as on one thread, run the same code.
                self._check(job, version, observed, old_side, findings)

        old_side.check_start = check_start
        comparison = self._in_pairs(old_side)
        notes = comparison.notes + findings.notes + self._dependencies.notes
        return replace(
            comparison, notes=notes, left=findings.left, all_changes=findings.all_changes, exact=self._past.exact
        )

    def _check(
        self, job: CodeJob, version: Version, observed: Sequence[Observed], old_side: OldSide, findings: Comparison
    ) -> None:
        """Both have made their first run. A pair of new against new would always pass, so what they ran is checked."""
        today = self._today
        ran = observed[0].used
        assert ran
        if today.ran is None:
            today.has_run(observed[1].used)
        needs_figures = observed[1].provider != self._now.job.setup.provider or self._models.changed(self._past.entry)
        if needs_figures and not (today.must_run_alone and self._now.own_figures):
            today.must_run_alone = True
            raise StartOver
        old = take_inventory(self._project, ran, version.tree, today.declared)
        found = self._differences()
        if self._dependencies.leaves_out_more(found.changes, old) or self._makes_its_own(job, version, old, found):
            raise _OldSideChanged

        twins = self._models.against_their_twins(self._past.entry, old, self._now)
        old_side.offsets = joined(old_side.offsets, twins.offsets)
        findings.notes += twins.notes
        findings.all_changes = [
            c for c in found.changes if c.kind != "dependency" or self._dependencies.matters(c, old, ran)
        ]
        for change in findings.all_changes:
            if change.kind == "fixed":
                findings.left.append(change)
            elif change.kind == "dependency" and (uncovered := self._dependencies.uncovered(change, old, ran)):
                findings.left.append(uncovered)
            elif (
                change.kind == "untracked" and change.key not in twins.judged and self._had_todays(change.key, old, job)
            ):
                findings.left.append(replace(change, why_fixed=self._why_todays(change.key, twins.obstacles)))
        self._check_what_they_share(version, old, ran, findings)
        findings.left += self._spinning_changes(*observed)
        recorded = self._past.entry.sessions if self._past.entry and not today.request.base else {}
        if changes := session_changes(recorded, sessions_of(observed[0])):
            findings.notes.append(Note("other_session_options", changes=changes))

    def _shared_files(self, old: Inventory) -> list[str]:
        """The models and data that git does not keep, and of which nothing tells the old content."""
        recorded = self._past.state.untracked.values()
        models = [
            name for model in old.models.values() for name in model.names if old.untracked.get(name) not in recorded
        ]
        return sorted(
            name for name in (*old.data, *models) if name.startswith("(") or (self._project.root / name).is_file()
        )

    def _makes_its_own(self, job: CodeJob, version: Version, old: Inventory, found: Differences) -> bool:
        tried = self._tried(version)
        names = [name for name in self._shared_files(old) if name not in tried and not name.startswith("(")]
        names = [name for name in names if not caches.is_a_database(self._project.root / name)]
        has_only_new_prose = all(map(is_prose, found.files)) and all(
            change.kind == "content" for change in found.changes
        )
        if has_only_new_prose or not names:
            return False
        tried |= caches.own_versions(job, names, self._space)
        return any(tried[name] for name in names)

    def _check_what_they_share(self, version: Version, old: Inventory, ran: m.Used, findings: Comparison) -> None:
        today = self._today
        changed = differing(version.tree, self._project.tree)
        leaked = [
            name
            for name in changed
            if name in old.from_the_work_tree or (ran.points_at_the_work_tree and not is_prose(name))
        ]
        if leaked:
            findings.left.append(Change("fixed", listed(leaked), Note("todays_files_loaded", files=leaked)))
        shared = [
            name
            for name in self._shared_files(old)
            if not self._tried(version).get(name) and self._is_todays(name, old)
        ]
        is_of_the_tests = is_a_test(today)
        may_pin = [
            name
            for name in changed
            if not (is_a_dependency_file(name) or (name.endswith(".py") and is_of_the_tests(name)))
        ]

        def versions(name: str) -> tuple[bytes, bytes]:
            return self._project.read(name, version.tree.get(name)), self._project.read(
                name, self._project.tree.get(name)
            )

        for name in shared:
            title = name.rpartition(": ")[2].removesuffix(")")
            if pins := pins_of(title, may_pin, versions, partial(self._sha256_of, name, old)):
                findings.left.append(Change("fixed", name, Note("pinned_file", pins=pins)))
        models = [model for model in old.models.values() if self._reads(model, ran)]
        # Each model has a note to itself, so that the tests which share it share that too.
        for names in (*(model.names for model in models), old.data):
            if read := [name for name in shared if name in names]:
                findings.notes.append(Note("both_read", names=read))

    def _sha256_of(self, name: str, old: Inventory) -> str:
        model = old.models.get(name)
        path = model.path if model and model.path and name.startswith("(") else self._project.root / name
        return self._today.suite.space.once((sha256_of, path), lambda: sha256_of(path) if path.is_file() else "")

    def _reads(self, model: UntrackedModel, ran: m.Used) -> bool:
        """Files that earlier tests opened stay on a shared process's list. Only its sessions are this test's own."""
        test = self._today.request.id
        first_reader = self._today.suite.space.once((UntrackedModel, *model.names), lambda: test)
        return first_reader == test or bool(model.sessions) or model.is_declared or ran.has_a_native_runtime

    def _is_todays(self, name: str, old: Inventory) -> bool:
        """Under a baseline a model is known by its content, and so needs no word."""
        if name in old.data:
            return name in self._today.used.data
        is_made_by_the_code = "made in" in name or any(
            use.digest for model in old.models.values() if name in model.names for use in model.sessions
        )
        return (
            self._past.entry is None
            and not is_made_by_the_code
            and old.untracked[name] in self._today.used.untracked.values()
        )

    def _had_todays(self, name: str, old: Inventory, job: CodeJob) -> bool:
        """Whether the old side ran today's copy of a model or a program that git does not keep."""
        today = self._today.used
        has_the_same = today.untracked[name] in old.untracked.values()
        if name not in today.programs or not job.origin.build:
            return has_the_same
        return has_the_same and not job.suite.blueprints.has_built(job.origin, name)

    def _why_todays(self, name: str, obstacles: dict[str, Note]) -> Note:
        """`obstacles` say why a model was not compared with its twin, if that was tried."""
        if is_a_model(name) or name not in self._today.used.programs:
            return Note("untracked_model", why=obstacles.get(name, Note("recorded_model_missing")))
        if not is_the_projects_own(name):
            return Note("program_outside")
        return Note("program_not_built" if self._today.request.settings.build else "program_without_a_build")

    def _spinning_changes(self, old: Observed, new: Observed) -> list[Change]:
        if new.threads == 1 or self._now.job.scenario.spins:
            return []
        before = sessions_of(old)
        after = sessions_of(new)
        return [
            Change("fixed", f"{key} of {model}", Note("pairs_do_not_spin"))
            for model in before.keys() & after.keys()
            for key in NO_SPINNING
            if spinning_differs(key, before[model], after[model])
        ]

    def _not_compared(self, error: Refusal, is_new: bool) -> Comparison:
        """The old code runs no version of the test. That is stale, unless the fault may lie with a dependency."""
        first_line = str(error).splitlines()[0]
        if is_new and self._today.request.base:
            return Comparison(verdict="new", notes=[Note("new_test", than=self._than)], all_changes=[])
        if missing := self._dependencies.missing(self._differences().changes):
            texts = [change.text for change in missing]
            raise Unavailable(
                Note("lacks_dependencies", than=self._than, error=error, missing=texts, why=missing[0].why_fixed)
            )
        own_names = {Path(part).stem for path in self._project.tree for part in path.split("/")}
        if modules := [name for name in _MISSING_MODULE.findall(first_line) if name not in own_names]:
            raise Unavailable(Note("lacks_a_module", than=self._than, module=modules[0]))
        what = "factory" if self._today.target.form == "factory" else "test"
        note = Note("test_does_not_run", what=what, than=self._than, why=error)
        return Comparison(checks=[Check("baseline", "stale", note=note)])


def _of_other_tests(comparison: Comparison) -> Comparison:
    return replace(comparison, checks=without_gains(comparison.checks), notes=[*comparison.notes, Note("other_tests")])


class _DoesNotRun(Exception):
    def __init__(self, error: Refusal) -> None:
        self.error = error
