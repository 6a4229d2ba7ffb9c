"""Carrying the decision out: making the old side of a pair, and checking what it turned out to run."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...backends.fetch import Wanted, code_digest
from ...backends.indexes import sources_named_in
from ...backends.protocol import Backend, Refusal
from ...host.git import GitError
from ...host.workspace import Workspace
from ...judge.pipeline import Differences, State, shown_by_pair
from ...judge.plan import Change
from ...measure.job import NO_SPINNING, Observed
from ...measure.measurement import Measurement
from ...measure.workers import started
from ...request import Request
from ...results import Check
from ...units import listed
from ..options import spinning_change, spinning_differs
from ..protocol import StandIn, Unavailable
from . import distributions
from .checkout import Furnisher, old_tree
from .explanation import session_changes, sessions_of
from .job import CodeJob
from .past import Code, Past
from .project import Inventory, Project, homes_of

_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)")


@dataclass
class OldSide:
    project: Project
    past: Past
    today: State
    used: Inventory  # by today's run
    found: Differences
    request: Request
    space: Workspace
    began: float  # today's run, by the file system's clock
    _settled: set[str] = field(default_factory=set)  # keys of changes that need no more proof
    _unfetched: dict[str, str] = field(default_factory=dict)  # why, by distribution

    def stand_in(
        self, today: CodeJob, now: Measurement, backend: Backend, recorded_sessions: dict[str, dict[str, str]]
    ) -> StandIn:
        code, job = self.past.code, replace(today, backend=backend).within(threads=self.past.state.threads)
        if isinstance(code, Code):
            try:
                job = job.within(
                    tree=str(old_tree(self.project, code, self.used.sources, self.space)), homes=self._homes(code)
                )
            except GitError as error:
                raise Unavailable(str(error)) from None
        elif self.found.files:
            raise Unavailable(code)
        job = self._with_old_distributions(job, now)
        job = self._furnished(job, code) if isinstance(code, Code) else job
        than = f"at {code.commit[:7]}" if isinstance(code, Code) else "its baseline"
        return StandIn(
            job,
            than,
            today,
            code.offsets if isinstance(code, Code) else {},
            exact=self.past.exact,
            refused=lambda error: self._refused(error, than),
            left=lambda ran: self._left(job, ran, today, now.figures.observed),
            remarks=lambda ran: _other_sessions(recorded_sessions, ran),
        )

    def _homes(self, code: Code) -> dict[str, str]:
        """A package may also have moved, as into a src folder."""
        homes = dict(self.used.homes)
        for name in (name for name in self.used.files if name.endswith("/__init__.py") and name not in code.tree):
            package = name.split("/")[-2]
            if f"{name.removesuffix(f'{package}/__init__.py')}__init__.py" not in self.today.tree:
                homes |= dict(zip([package], homes_of(f"{package}/__init__.py", code.tree)))
        return homes

    def _with_old_distributions(self, job: CodeJob, now: Measurement) -> CodeJob:
        names = [change.key for change in self.found.changes if change.kind == "dependency"]
        if not (names and self.request.fetch) or self.request.reference_python:
            return job
        recorded = self.past.state.distributions
        known = {*self.today.installed, *distributions.declared(Path(job.spec.tree), self.past.state.tree)}
        wanted = {name: self._wanted(name) for name in names if name in recorded}
        stranger = "it is neither installed nor in the old commit's dependency files, so it is not fetched"
        self._unfetched = dict.fromkeys(wanted.keys() - known, stranger)
        self.space.progress(f"fetching {listed(list(wanted))}")
        backend, faults = job.backend.with_distributions({n: v for n, v in wanted.items() if n in known}, now.hello)
        self._unfetched |= faults
        # What has come since must not be found. A name that another distribution had is the fetched one's.
        come = {top for name in names if name not in recorded for top in self.used.packages[name]}
        come -= {top for name in recorded for top in self.used.packages.get(name, ())} | backend.fetched_packages()
        return replace(job, backend=backend).within(hidden=sorted(come))

    def _wanted(self, name: str) -> Wanted:
        version = self.past.state.distributions[name]
        known = {}
        if digest := self.past.state.contents.get(name):
            known[version] = digest
        if (record := self.used.records.get(name)) and (digest := code_digest(record)):
            known[self.used.distributions[name]] = digest
        return Wanted(version, known, sources_named_in(self.project.root, self.project.tree))

    def _furnished(self, job: CodeJob, code: Code) -> CodeJob:
        """An ignored file that the old code makes for itself is a cache, and today's must not stand in for it."""
        tree, recorded = Path(job.spec.tree), self.past.state.unkept
        furnisher = Furnisher(self.project, code, tree, self.began)
        proved = {name for name, blob in self.used.unkept.items() if self.past.recorded and recorded.get(name) == blob}
        held = {name for name in self.used.local if name not in proved}
        furnisher.furnish(held)
        held |= furnisher.written
        given: set[str] = set()
        while (held or job.spec.hidden) and (complaint := self._complaint(job)):
            missing = _MISSING_MODULE.findall(complaint)
            if missing and missing[0] in job.spec.hidden:  # today's test needs it, so no old side is without it
                self._settled |= {name for name, tops in self.used.packages.items() if tops & set(job.spec.hidden)}
                job = job.within(hidden=[])
            elif left := held - given:
                given |= {name for name in left if name.rpartition("/")[2] in complaint} or left
                furnisher.give(given)
            else:
                break
        made = {name for name in held - given if os.path.lexists(tree / name)}
        furnisher.give(held - furnisher.written)
        # A model that it makes is derived from one in git, or else it may be a download that has changed.
        if any(name.endswith((".onnx", ".ort")) for name in code.tree):
            self._settled |= made
        return job

    def _complaint(self, job: CodeJob) -> str:
        self.space.progress("trying the old code")
        try:
            with started(job, self.space):
                return ""
        except Refusal as error:
            return str(error)

    def _refused(self, error: Refusal, than: str) -> Check:
        """Stale, unless the fault may lie with a dependency."""
        first, had = (
            str(error).splitlines()[0],
            {name.removesuffix(".py") for path in self.today.tree for name in path.split("/")},
        )
        changed = [c for c in self.found.changes if c.kind == "dependency" and c.key in self.past.state.distributions]
        if unmet := [c for c in changed if c.key in self._unfetched or not self.request.fetch]:
            why, remedy = self._why_not_old(unmet[0])
            raise Unavailable(
                f"the code {than} does not run ({first}), and {listed([c.text for c in unmet])}: {why}. {remedy}"
            )
        if missing := [name for name in _MISSING_MODULE.findall(first) if name not in had]:
            raise Unavailable(f"the code {than} imports {missing[0]}, which is not installed. Install it")
        return Check("baseline", "stale", f"has a factory that does not run on the code {than}: {error}")

    def _left(self, job: CodeJob, ran: Observed, today: CodeJob, seen_today: Observed) -> list[Change]:
        """A pair of new against new would always pass, so what the old side really ran is checked."""
        assert ran.used
        copy = Path(job.spec.tree)
        used = self.project.inventory(ran.used, copy, self.past.code.tree if isinstance(self.past.code, Code) else None)
        old = State(
            unkept=used.unkept, distributions=used.distributions, installed=distributions.installed(ran.used.paths)
        )
        left = []
        for change in (
            c for c in self.found.changes if c.kind in ("unkept", "dependency") and c.key not in self._settled
        ):
            if not shown_by_pair(change, self.past.state, self.today, old):
                why, remedy = self._why_not_old(change, old)
                left.append(replace(change, why_fixed=why, remedy=remedy))
        changed = set(self.found.files)
        if leaked := [name for name, path in used.sources.items() if name in changed and not path.is_relative_to(copy)]:
            why = f"the old side loaded today's {listed(leaked)}"
            left.append(Change("fixed", listed(leaked), why, remedy="Find files relative to __file__"))
        before, after = sessions_of(ran), sessions_of(seen_today)
        for model in before.keys() & after.keys() if not (seen_today.threads == 1 or today.scenario.spins) else ():
            keys = [key for key in NO_SPINNING if spinning_differs(key, before[model], after[model])]
            left += [spinning_change(f"{key} of {model}") for key in keys]
        return left

    def _why_not_old(self, change: Change, old: State | None = None) -> tuple[str, str]:
        if change.kind == "unkept":
            return "git does not keep it, so the old side did not have the recorded one", change.remedy
        if self.request.reference_python:
            has = f"the reference ran with {old.installed.get(change.key, 'none')}" if old else "the reference lacks it"
            return has, "Give --ortperf-reference-python the recorded environment"
        if change.key in self._unfetched:
            return self._unfetched[change.key], "Give --ortperf-reference-python the recorded environment"
        return "the old side did not have the recorded version", "Pass --ortperf-fetch, list it in ignore_dependencies"


def _other_sessions(recorded: dict[str, dict[str, str]], ran: Observed) -> list[str]:
    changes = session_changes(recorded, sessions_of(ran))
    return [
        f"the machine or the environment gives both sides other options than were recorded: {listed(changes)}"
    ] * bool(changes)
