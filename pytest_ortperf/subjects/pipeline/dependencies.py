"""Giving the old side the distributions that were recorded, and saying why it lacks one."""

from collections.abc import Callable, Sequence

from ...backends import fetch
from ...backends.indexes import sources_named_in
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge.pipeline import State
from ...judge.plan import Change
from ...report import unpaired
from ...request import Request
from ...sides import distributions
from ...units import listed
from ...worker.messages import Hello
from .today import Today


class OldDependencies:
    def __init__(self, then: State, today: Today, changes: Sequence[Change], request: Request) -> None:
        self._then = then
        self._today = today
        self._request = request
        changed = [change for change in changes if change.kind == "dependency"]
        self._older = [change for change in changed if change.key in then.distributions]
        self._unfetched: dict[str, str] = {}  # why, by name
        self._are_new_ones_allowed = False
        come = {change.key for change in changed} - then.distributions.keys()
        # The old code may use one of these if it finds it, so it must not.
        self.new = frozenset() if request.reference_python else frozenset(come)

    def fetch(self, declared: Callable[[], set[str]], hello: Hello, space: Workspace) -> list[str]:
        """Returns the folders that hold them. `declared` gives the words of the old commit's dependency files."""
        if not (self._older and self._request.fetch) or self._request.reference_python:
            return []
        space.progress(f"fetching {listed([change.key for change in self._older])}")
        words = declared()
        folders = []
        for change in self._older:
            try:
                folders.append(self._fetch_one(change.key, words, hello))
            except OrtPerfError as error:
                self._unfetched[change.key] = str(error).splitlines()[0]
        return folders

    def allow_new_ones(self, missing_modules: Sequence[str]) -> bool:
        """Whether the old side failed for want of a new one. Today's test needs it then, so no side is without it."""
        modules = {top for name in self.new for top in self._today.used.packages.get(name, ())}
        if self._are_new_ones_allowed or modules.isdisjoint(missing_modules):
            return False
        self._are_new_ones_allowed = True
        return True

    def is_allowed(self, name: str) -> bool:
        return self._are_new_ones_allowed and name in self.new

    def why_some_are_missing(self) -> str:
        unmet = [change for change in self._older if change.key in self._unfetched or not self._request.fetch]
        if not unmet:
            return ""
        return unpaired.missing_dependencies([self.explained(change, None) for change in unmet])

    def explained(self, change: Change, old: State | None) -> Change:
        """The change, with why the pair does not show it. `old` is what the old side had, if it ran."""
        if self._request.reference_python:
            if old is None:
                return unpaired.reference_lacks(change)
            return unpaired.reference_ran_with(change, old.installed.get(change.key))
        if not self._request.fetch:
            return unpaired.not_fetched(change)
        if change.key in self._unfetched:
            return unpaired.fetch_failed(change, self._unfetched[change.key])
        return unpaired.fetched_in_vain(change)

    def _fetch_one(self, name: str, declared: set[str], hello: Hello) -> str:
        """A baseline may come from a stranger, so the project's own files must vouch for what it names."""
        today = self._today
        if name not in declared and name not in today.records:
            raise OrtPerfError(unpaired.NOT_DECLARED)
        version, _, mark = self._then.distributions[name].partition(" @ ")
        record = today.used.records.get(name) or today.records.get(name)
        if mark:
            origin = distributions.origin_of(record) if record else {}
            if origin.get("vcs_info", {}).get("vcs") != "git":
                raise OrtPerfError(unpaired.FROM_NO_INDEX)
            if not any(len(word) >= 7 and mark.startswith(word) for word in declared):
                raise OrtPerfError(unpaired.commit_not_declared(mark))
            return str(fetch.fetch_commit(name, origin["url"], mark, origin.get("subdirectory"), today.python, hello))
        known = {}
        if name in self._then.contents:
            known[version] = self._then.contents[name]
        if record and (digest := fetch.code_digest(record)):
            known[distributions.version_of(record)] = digest
        wanted = fetch.Wanted(version, known, sources_named_in(today.project.root, today.project.tree))
        return str(fetch.fetch_distribution(name, wanted, today.python, hello))
