"""The old side of a pair of code: saying what it must have, and checking what it turned out to run."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ...backends.protocol import Backend, Refusal
from ...baseline.schema import PipelineEntry
from ...host.git import GitError
from ...host.inotify import FolderWatch, Opened
from ...host.trees import Tree
from ...host.workspace import Workspace
from ...judge.pipeline import Differences, State, is_a_model, place_of, predecessors, shows_a_dependency
from ...judge.plan import Change
from ...measure.job import NO_SPINNING, Observed
from ...measure.measurement import Measurement
from ...measure.pairs import TodayRefused
from ...measure.workers import started
from ...report import pipelines, unpaired
from ...request import Request
from ...results import Check
from ...sides import distributions
from ...sides.environment import Recipe, environment_for
from ...sides.inventory import Inventory, take_inventory
from ...sides.old import BuildFailed, OldSide, Wanted, copy_of_today, lie_alike
from ...sides.side import Side
from ...worker import fence
from ...worker.code.pickling import moved
from ...worker.messages import NOT_REACHED, Used
from ..options import spinning_differs
from ..protocol import StandIn, Unavailable
from .dependencies import OldDependencies
from .explanation import session_changes, sessions_of
from .job import CodeJob, code_job
from .launch import python_backend
from .models import UntrackedModels
from .past import Code, Past
from .today import Today

_MISSING_MODULE = re.compile(r"No module named '(\w+)")


class Reference:
    def __init__(
        self, past: Past, today: Today, found: Differences, models: UntrackedModels, request: Request, space: Workspace
    ) -> None:
        self._past = past
        self._today = today
        self._found = found
        self._models = models
        self._request = request
        self._space = space
        self._code = past.code if isinstance(past.code, Code) else None
        self._than = f"at {self._code.commit[:7]}" if self._code else "its baseline"
        self._dependencies = OldDependencies(past.state, today, found.changes, request)
        self._uses_todays_test = today.target.form == "factory"
        self._may_copy_today = True
        self._old: OldSide | None = None
        self._watch: FolderWatch | None = None
        self._made: set[str] = set()  # by the old code, for itself

    def stand_in(
        self, now: Measurement, backend: Backend, entry: PipelineEntry | None, with_its_sessions: bool
    ) -> StandIn:
        """`backend` has the runtime, or the interpreter, that the old side is to have."""
        if isinstance(self._past.code, str) and self._found.files:
            raise Unavailable(self._past.code)
        self._now = now
        self._entry = entry
        self._recorded_sessions = entry.sessions if entry and with_its_sessions else {}
        self._todays_job = code_job(now.job).within(homes=self._today.used.homes)
        given = python_backend(backend)
        python = self._today.python if given.python == self._today.side.python else given.python
        fetched = self._dependencies.fetch(self._declared_then, now.hello, self._space)
        self._recipe = Recipe(python, fetched=(*fetched, *given.runtime_folders), left_out=self._dependencies.new)
        return self._made_ready()

    def _made_ready(self) -> StandIn:
        try:
            side = self._new_side()
        except BuildFailed as error:
            raise Unavailable(pipelines.build_failed(self._than, error)) from None
        except GitError as error:
            raise Unavailable(str(error)) from None
        job = self._job_on(side)
        offsets = self._code.offsets if self._code else {}
        twins = self._models.against_their_twins(self._entry, self._today, self._now, lambda: self._try_for_models(job))
        if self._old:
            self._watch = side.watch()
            self._space.cleanup.callback(self._watch.close)
        return StandIn(
            job=job,
            than=self._than,
            today=self._todays_job.on(self._todays_side_beside(side)),
            offsets=twins.added_to(offsets),
            compare_answers=not twins.judged,
            exact=self._past.exact,
            notes=twins.notes,
            instead=self._instead,
            refused=self._refused,
            left=lambda ran: self._left(side, ran, twins.obstacles, twins.judged),
            remarks=self._other_sessions,
        )

    def _new_side(self) -> Side:
        if self._code is None:  # Git lacks the code, but it has not changed.
            environment = environment_for(self._recipe, self._space)
            return replace(self._today.side, python=environment.python, variables=environment.variables(self._recipe))
        today = self._today
        recorded = self._past.state.untracked if self._past.recorded else {}
        older_names = predecessors([*filter(is_a_model, recorded)], today.used.models)
        wanted = Wanted(
            tree=self._code.tree | self._todays_tests(self._code.tree),
            recipe=self._recipe,
            build=self._request.settings.build,
            build_folder=today.project.name_of(self._request.folders[-1].resolve()) or ".",
            untracked_too=not self._code.whole,
            same_as_today={name for name, blob in today.used.untracked.items() if recorded.get(name) == blob},
            renamed={old: name for name, old in older_names.items() if old != name and not old.startswith("(")},
        )
        self._old = OldSide(today.project, wanted, today.used, today.began, self._space)
        self._made = self._old.furnish(self._complaint)
        return self._old.side

    def _todays_tests(self, old_tree: Mapping[str, str]) -> Tree:
        """Today's test files, if the old side is to run those."""
        project = self._today.project
        if not self._uses_todays_test:
            return {}
        own_test = project.name_of(Path(self._request.test_file).resolve())
        names = {name for name in project.tree if project.is_shared(name) or Path(name).name == "conftest.py"}
        if self._today.target.form != "factory":
            names |= {name for name in project.tree if name == own_test}
        new = [name for name in project.tree if name.endswith(".py") and name not in old_tree]
        names |= {name for name in new if project.looks_like_a_test(name)}
        new_folders = {name.rpartition("/")[0] for name in names} - {name.rpartition("/")[0] for name in old_tree}
        names |= {name for name in new if name.removesuffix("/__init__.py") in new_folders}
        return {name: project.tree[name] for name in names}

    def _declared_then(self) -> set[str]:
        tree = self._code.tree if self._code else self._today.project.tree
        return distributions.declared(tree, lambda name: self._today.project.read(name, tree[name]))

    def _job_on(self, side: Side) -> CodeJob:
        return self._todays_job.on(side).within(threads=self._past.state.threads)

    def _todays_side_beside(self, old: Side) -> Side:
        """The time of using a file depends on its place, on a watch and on a fence, so both sides get the same."""
        today = self._today
        if self._may_copy_today and not lie_alike(old.tree, today.side.tree):
            copy = copy_of_today(today.project, Recipe(today.python), today.used, today.began, self._space)
            self._space.cleanup.callback(copy.watch().close)
            return copy
        self._may_copy_today = False
        variables = dict(today.side.variables)
        if fence.VARIABLE in old.variables:
            variables |= fence.variables(protected=[], writable=[os.sep])
        return replace(today.side, variables=variables, homes=today.used.homes)

    def _complaint(self, side: Side) -> str:
        self._space.progress("trying the old code")
        try:
            with started(self._job_on(side), self._space):
                return ""
        except Refusal as error:
            return str(error)

    def _try_for_models(self, job: CodeJob) -> Inventory | None:
        """What the old side uses, or None if it does not run."""
        self._space.progress("trying the old code")
        side = self._old.side if self._old else self._today.side
        with contextlib.closing(side.watch()) as watch:
            try:
                with started(job, self._space) as (worker,):
                    used = job.observe(worker.ask).used
            except Refusal:
                return None
            assert used
            return self._inventory(side, used, watch.opened())

    def _inventory(self, side: Side, used: Used, opened: Opened) -> Inventory:
        today = self._today
        declared = [Path(moved(str(path), str(today.project.root), str(side.tree))) for path in today.declared]
        kept = self._code.tree if self._code else today.project.tree
        return take_inventory(today.project, used, opened, declared, side.tree, kept)

    def _instead(self, error: Refusal) -> StandIn | None:
        """Another try, if today's code runs only in the work tree, or the old side lacks a test or a distribution."""
        if self._watch:
            self._watch.close()
        if isinstance(error, TodayRefused):
            if not self._may_copy_today:
                return None
            self._may_copy_today = False
        elif NOT_REACHED in str(error) and self._code and not self._uses_todays_test:
            self._uses_todays_test = True
        elif self._dependencies.allow_new_ones(_MISSING_MODULE.findall(str(error))):
            self._recipe = replace(self._recipe, left_out=frozenset())
        else:
            return None
        return self._made_ready()

    def _refused(self, error: Refusal) -> Check:
        """It is stale, unless the fault may lie with a dependency."""
        first_line = str(error).splitlines()[0]
        if why := self._dependencies.why_some_are_missing():
            raise Unavailable(pipelines.old_code_lacks_dependencies(self._than, first_line, why))
        own_names = {name.removesuffix(".py") for path in self._today.state.tree for name in path.split("/")}
        missing = [name for name in _MISSING_MODULE.findall(first_line) if name not in own_names]
        if missing:
            raise Unavailable(pipelines.old_code_lacks_a_module(self._than, missing[0]))
        message = pipelines.does_not_run_on_old_code(self._than, error, self._today.target.form == "factory")
        return Check("baseline", "stale", message)

    def _left(self, side: Side, ran: Observed, obstacles: dict[str, str], judged: set[str]) -> list[Change]:
        """A pair of new against new would always pass, so what the old side really ran is checked."""
        assert ran.used
        opened = self._watch.opened() if self._watch else Opened()
        used = self._inventory(side, ran.used, opened)
        installed = distributions.Versions(distributions.installed(ran.used.paths))
        old = State(distributions=used.distributions, installed=installed)
        left = []
        for change in self._found.changes:
            if change.kind == "dependency" and not self._dependencies.is_allowed(change.key):
                if not shows_a_dependency(change.key, self._past.state, self._today.state, old):
                    left.append(self._dependencies.explained(change, old))
            elif change.kind == "untracked" and change.text not in judged and self._had_todays(change.text, used):
                left.append(self._explained(change, obstacles))
        if self._old and (leaked := self._leaked(side, used, opened)):
            left.append(unpaired.todays_files_loaded(leaked))
        return left + self._spinning_changes(ran)

    def _had_todays(self, name: str, old: Inventory) -> bool:
        """Whether the old side ran today's copy of a model or a program that git does not keep."""
        today = self._today.used
        if name not in today.untracked:
            return False
        has_the_same = today.untracked[name] in old.untracked.values()
        if name not in today.programs:
            # A model that it makes is derived from one in git, or else it may be a download that has changed.
            is_derived = name in self._made and self._code is not None and any(map(is_a_model, self._code.tree))
            return has_the_same and not is_derived
        is_borrowed = name.startswith("(") or self._old is None or self._old.ignored.has_given(name)
        return is_borrowed and (has_the_same or place_of(name) in self._past.state.untracked)

    def _explained(self, change: Change, obstacles: dict[str, str]) -> Change:
        if change.text not in self._today.used.programs:
            return unpaired.untracked_model(change, obstacles.get(change.text))
        if change.text.startswith("("):
            return unpaired.outside_program(change)
        return unpaired.unbuilt_program(change, has_a_build=bool(self._request.settings.build))

    def _leaked(self, side: Side, old: Inventory, opened: Opened) -> list[str]:
        """Changed files of which the old side used today's version.

        Python processes tell what they open. For others it is inferred: both sides do the same until they open a
        file that differs, so the old side must open its own version of one that it is known to need.
        """
        changed = set(self._found.files) - self._todays_tests(self._past.state.tree).keys()
        own = {name for name, path in old.sources.items() if path.is_relative_to(side.tree)}
        told = [name for name in old.sources if name in changed - own]
        if told or not opened.is_complete:
            return told
        needed = changed & self._today.used.files.keys() & self._past.state.tree.keys()
        if own & changed:
            needed &= set(self._past.state.used) if self._past.recorded else set()
        return sorted(needed - own)

    def _spinning_changes(self, ran: Observed) -> list[Change]:
        seen_today = self._now.figures.observed
        if seen_today.threads == 1 or self._todays_job.scenario.spins:
            return []
        before = sessions_of(ran)
        after = sessions_of(seen_today)
        return [
            unpaired.spinning(f"{key} of {model}")
            for model in before.keys() & after.keys()
            for key in NO_SPINNING
            if spinning_differs(key, before[model], after[model])
        ]

    def _other_sessions(self, ran: Observed) -> list[str]:
        changes = session_changes(self._recorded_sessions, sessions_of(ran))
        if not changes:
            return []
        return [pipelines.other_session_options(changes)]
