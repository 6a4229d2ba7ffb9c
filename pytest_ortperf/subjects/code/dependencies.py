"""Giving the old side the distributions that it had, and saying why it lacks one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...backends import fetch
from ...backends.indexes import sources_named_in
from ...errors import OrtPerfError
from ...judge.code_changes import is_from_elsewhere
from ...judge.plan import Change
from ...notes import Note
from ...sides import distributions
from ...sides.inventory import Inventory
from ...sides.pins import admits, pins_in
from ...worker import messages as m
from ...worker.greeting import is_a_runtime
from .past import Code, Past
from .today import Today


class OldDependencies:
    def __init__(self, past: Past, today: Today) -> None:
        self._past = past
        self._wanted = past.state.distributions
        self._today = today
        self._request = today.request
        self._unfetched: dict[str, OrtPerfError] = {}
        self.left_out: frozenset[str] = frozenset()
        self._needs_the_new_ones = False
        self.notes: list[Note] = []

    def fetch(self, changes: Sequence[Change]) -> tuple[str, ...]:
        """Returns the folders that hold them."""
        if not self._request.fetch or self._request.reference_python:
            return ()
        folders = []
        # The runtime comes last, since an old one brings a numpy along, and the project's own pin wins over that.
        for name in sorted((change.key for change in self._older(changes)), key=is_a_runtime):
            self._request.progress(f"fetching {name}")
            key = (OldDependencies, name, self._wanted[name], self._today.installation)
            found = self._today.suite.space.once(key, partial(self._try_to_fetch, name))
            if isinstance(found, str):
                folders.append(found)
            else:
                self._unfetched[name] = found
        return tuple(folders)

    def leaves_out_more(self, changes: Sequence[Change], old: Inventory) -> bool:
        """The old code may use a distribution that has come since, if it finds it. So it must not."""
        new = {change.key for change in changes if change.kind == "dependency" and change.key not in self._wanted}
        used = (new & old.records.keys()) - self.left_out
        if not used or self._needs_the_new_ones or self._request.reference_python:
            return False
        self.left_out |= used
        return True

    def gives_back_the_new_ones(self) -> bool:
        """The old side has failed without them, so it had them after all, or today's test needs them."""
        was_without = bool(self.left_out)
        self._needs_the_new_ones |= was_without
        self.left_out = frozenset()
        return was_without

    def matters(self, change: Change, old: Inventory, ran: m.Used) -> bool:
        """A pin may be of something that neither side imports, and so may the runtime."""
        recorded = self._past.entry.distributions if self._past.entry else ()
        names = [*recorded, *old.records, *self._today.used.records, *ran.missed]
        return change.key in map(distributions.canonical, names)

    def uncovered(self, change: Change, old: Inventory, ran: m.Used) -> Change | None:
        """The change with why the pair does not show it, or None if it does."""
        name = change.key
        version = distributions.InstalledVersions(distributions.installed(ran.paths) | old.records).get(name)
        if name not in self._wanted:
            is_covered = name not in old.records or self._needs_the_new_ones
        else:
            is_covered = admits(self._wanted[name], version) or (
                name not in old.records and name in self._today.used.records
            )
        if is_covered:
            return None
        is_elsewhere = is_from_elsewhere(self._past.state, self._today.state) and name not in self._past.pins.older
        if is_elsewhere and isinstance(self._unfetched.get(name), fetch.NotForThisMachine):
            self.notes.append(Note("not_for_this_machine", release=self._unfetched[name]))
            return None
        if self._request.reference_python:
            return replace(change, why_fixed=Note("reference_ran_with", version=version or "none"))
        return self._explained(change)

    def missing(self, changes: Sequence[Change]) -> list[Change]:
        """Those that the old side has been without, each with the reason."""
        unmet = [change for change in self._older(changes) if change.key in self._unfetched or not self._request.fetch]
        return list(map(self._explained, unmet))

    def _older(self, changes: Sequence[Change]) -> list[Change]:
        return [change for change in changes if change.kind == "dependency" and change.key in self._wanted]

    def _explained(self, change: Change) -> Change:
        why = Note("fetched_in_vain")
        if self._request.reference_python:
            why = Note("reference_lacks")
        elif not self._request.fetch:
            why = Note("not_fetched")
        elif error := self._unfetched.get(change.key):
            why = Note("fetch_failed", why=str(error.__cause__ or error).splitlines()[0])
        return replace(change, why_fixed=why)

    def _try_to_fetch(self, name: str) -> str | OrtPerfError:
        try:
            return str(self._fetch_one(name))
        except OrtPerfError as error:
            return error

    def _fetch_one(self, name: str) -> object:
        """A baseline may come from a stranger, so the project's own files must vouch for what it names."""
        today = self._today
        python = today.installation.python
        hello = today.job().hello()
        version, at, commit = self._wanted[name].partition("@ ")
        if is_a_runtime(name) and not at:
            return fetch.fetch_runtime(name, version, python, hello)
        tree = self._past.code.tree if isinstance(self._past.code, Code) else today.project.tree
        files = today.project.dependency_files(tree)
        pins = [pin for file, content in files.items() for pin in pins_in(file, content).get(name, ())]
        record = today.installation.records.get(name)
        if not (pins or record):
            raise OrtPerfError("it is neither installed nor in the old commit's dependency files, so it is not fetched")
        if at:
            origin = distributions.origin_of(record) if record else {}
            if origin.get("vcs_info", {}).get("vcs") != "git":
                raise OrtPerfError("it came from no index, so it is not fetched")
            if not any("@ " in pin and admits(pin, f"0 @ {commit}") for pin in pins):
                raise OrtPerfError(f"the old commit's dependency files do not name {commit[:7]}, so it is not fetched")
            return fetch.fetch_commit(name, origin["url"], commit, origin.get("subdirectory"), python, hello)
        recorded = self._past.entry.contents if self._past.entry else {}
        has_a_moved_pin = name in self._past.pins.older
        known: dict[str, str | None] = {}
        if name in recorded and not has_a_moved_pin:
            known[version] = recorded[name]
        if record and (digest := fetch.code_digest(record)):
            known[distributions.version_of(record)] = digest
        if has_a_moved_pin and not known:  # The old commit's own files would have it installed.
            known[version] = recorded.get(name)
        wanted = fetch.Wanted(version, known, sources_named_in(today.project.root, today.project.tree))
        return fetch.fetch_distribution(name, wanted, python, hello)
