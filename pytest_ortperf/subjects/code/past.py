"""The facts of the past: what an entry was recorded on, as far as git can bring that back."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from ...baseline.file import MOST_BYTES, parse
from ...baseline.schema import CodeEntry, Trend
from ...errors import OrtPerfError
from ...host.trees import Tree
from ...judge.code_changes import UNKNOWN, Rebuilt, State, differing, predecessors, rebuilt
from ...judge.shared import may_change_a_build
from ...judge.tests import is_part_of_the_tests
from ...notes import Note
from ...samples import Offset, joined
from ...sides.distributions import canonical, name_of
from ...sides.inventory import TEST_RUNNER
from ...sides.pins import MovedPins
from ...sides.project import Project
from .today import Today

_MOST_STEPS_BACK = 8


@dataclass(frozen=True)
class Code:
    """What the old side runs."""

    tree: Tree
    commit: str  # that it is named by
    offsets: dict[str, Offset] = field(default_factory=dict)


@dataclass(frozen=True)
class Past:
    state: State
    code: Code | Note  # or why there is none
    exact: bool = True  # else a file that the run was not seen to use may have been another
    notes: list[Note] = field(default_factory=list)
    entry: CodeEntry | None = None  # Without one, only its tree and its pins are known.
    pins: MovedPins = field(default_factory=MovedPins)

    def beside(self, today: Today) -> State:
        """Its state, with what is not known of it taken to be as it is today."""
        state = self.state
        used = today.used
        if today.project.head is None:  # Only the recorded files are compared, and its tree has those that differ.
            state = replace(state, tree={**today.state.tree, **state.tree})
        if self.entry is None:
            untracked = dict(used.untracked)
            changed = differing(state.tree, today.project.tree)
            if may_change_a_build(changed, used.ran, is_a_test(today)):  # Nothing tells what it made of that tree.
                built = [name for name in used.programs if is_the_projects_own(name) and "node_modules" not in name]
                untracked |= dict.fromkeys(built, UNKNOWN)
            return replace(state, untracked=untracked)
        if self.entry.tree is None:
            return replace(state, lacked=(), known_elsewhere=set(used.untracked.values()))
        return state

    def unrecorded(self, today: Today) -> list[str]:
        """What today's run uses and an earlier release did not see."""
        if self.entry is None or self.entry.tree:
            return []
        known = predecessors(self.state.untracked, today.used.untracked)
        files = [
            name
            for name, blob in today.used.untracked.items()
            if name not in known and blob not in self.state.untracked.values()
        ]
        return files + [name for name in today.used.distributions if name not in self.state.distributions]


def is_a_test(today: Today) -> Callable[[str], bool]:
    assert today.request.invocation
    test_files = {today.name_of(file) for file in (*today.request.invocation.files, today.target.file)}
    return lambda name: is_part_of_the_tests(name, test_files)


def digest_of(tree: Mapping[str, str]) -> str:
    return hashlib.sha256(ascii(sorted(tree.items())).encode()).hexdigest()[:16]


def at_merge_base(ref: str, today: Today, recorded: Past | None) -> Past:
    """What a baseline has `recorded` tells the rest. The commit's own pins win over that."""
    project = today.project
    commit = today.suite.space.once((project, ref), lambda: project.trees.repository.merge_base(ref))
    tree = project.tree_at(commit)
    pins = _moved_pins(tree, today)
    state = recorded.state if recorded else replace(today.state, distributions={}, untracked={})
    state = replace(
        state, tree=tree, distributions={**state.distributions, **pins.older}, lacked={*state.lacked, *pins.added}
    )
    return Past(state, Code(tree, commit), entry=recorded.entry if recorded else None, pins=pins)


def as_recorded(entry: CodeEntry, today: Today, steps: int = _MOST_STEPS_BACK) -> Past:
    past = _with_its_tree(_state(entry, today), entry, today, steps)
    pins = _moved_pins(past.state.tree, today) if today.project.head else MovedPins()
    return replace(past, entry=entry, pins=pins)


def _moved_pins(tree: Mapping[str, str], today: Today) -> MovedPins:
    installed = today.state.installed
    key = (MovedPins, frozenset(tree.items()), today.installation, today.request.folders[0])
    moved = today.suite.space.once(key, lambda: today.project.moved_pins(tree, installed, today.request.folders[0]))
    own = set(map(name_of, today.installation.own_records(today.project.root)))
    return replace(moved, older={name: pin for name, pin in moved.older.items() if name not in (*own, *TEST_RUNNER)})


def is_the_projects_own(program: str) -> bool:
    """One in brackets lies outside, and is the project's only if its install has put it there."""
    return not program.startswith("(") or program.endswith((".so)", ".pyd)")) or "/" in program


def _with_its_tree(state: State, entry: CodeEntry, today: Today, steps: int) -> Past:
    project = today.project
    head = project.head
    if head is None:
        return _without_history(state, project)
    if entry.tree == today.suite.space.once((digest_of, project), lambda: digest_of(project.tree)):
        return Past(replace(state, tree=project.tree), Code(project.tree, head))

    repository = project.trees.repository
    baseline = project.name_of(project.baseline)
    landed = repository.first_to_add(entry.fingerprint, baseline) if baseline else None
    on = entry.on if entry.on and (entry.on == head or repository.is_ancestor(entry.on)) else None
    from_nothing = entry.names_its_commit and entry.on is None  # The repository had no commit yet.
    start = {} if from_nothing else project.tree_at(on or landed or head)
    found = _rebuilt(start, landed, head, state, entry, today)
    past = Past(replace(state, tree=found.tree), Code(found.tree, landed or on or head))
    if found.lost:
        return _despite_lost_files(past, found.lost, entry, f"{landed}^" if landed else head, today, steps)

    is_cut_off = not on and landed and repository.shallow and not repository.commit(f"{landed}^")
    if is_cut_off and entry.tree != digest_of(found.tree):
        return Past(
            replace(state, tree={**found.tree, "a file that its run did not use": UNKNOWN}), Note("commit_not_fetched")
        )
    guessed = [path for path in found.guessed if not _looks_like_a_test(path, today)]
    notes = [Note("unused_files_lost", files=guessed)] if guessed else []
    return replace(past, exact=bool(on or from_nothing or is_cut_off) and not guessed, notes=notes)


def _looks_like_a_test(path: str, today: Today) -> bool:
    return any(PurePosixPath(path).match(pattern) for pattern in today.request.test_files)


def _rebuilt(start: Tree, landed: str | None, head: str, state: State, entry: CodeEntry, today: Today) -> Rebuilt:
    """`landed` is the commit that brought the entry."""
    project = today.project
    landing = project.tree_at(landed or head)
    if landed is None:  # The entry is not committed yet, and neither are the files that will come with it.
        landing = {path: project.tree[path] for path in project.untracked} | landing
    edited = today.by_own_names(entry.edited)
    recorded = {name: blob for name, blob in {**edited, **state.tree}.items() if not project.is_excluded(name)}

    def is_code(path: str) -> bool:
        return path.endswith(".py") and not _looks_like_a_test(path, today)

    others = {path: blob for path, blob in recorded.items() if blob and blob != project.tree.get(path)}
    unread = [path for path, blob in others.items() if not project.trees.held(path, blob)]
    if unread:
        project.trees.search_history(unread)
    missing = [path for path in unread if not project.trees.held(path, others[path])]
    return rebuilt(start, recorded, landing, missing, is_code, state.used)


def _despite_lost_files(past: Past, lost: list[str], entry: CodeEntry, before: str, today: Today, steps: int) -> Past:
    """A squash may have dropped the recorded code. The entry at the commit `before` may still lead to its own."""
    earlier = _earlier(entry, before, today.project) if steps else None
    code = as_recorded(earlier, today, steps - 1).code if earlier else None
    if earlier and isinstance(code, Code):
        accepted = (entry.trend or Trend()).since(earlier.trend or Trend())
        later = {name: Offset(math.log(ratio), margin) for name, (ratio, margin) in accepted.items()}
        offsets = joined(code.offsets, later)
        note = Note("earlier_commit", files=lost, commit=code.commit)
        return replace(past, code=replace(code, offsets=offsets), notes=[note])
    is_shallow = today.project.trees.repository.shallow
    return replace(past, code=Note("files_not_fetched" if is_shallow else "files_lost", files=lost))


def _without_history(state: State, project: Project) -> Past:
    """The list of used files stands in for the tree."""
    present = project.blob_ids({name: project.root / name for name in state.tree})
    changed = {name: blob for name, blob in state.tree.items() if present.get(name) != blob}
    return Past(replace(state, tree=changed), Note("no_history"), exact=False, notes=[Note("only_used_files")])


def _state(entry: CodeEntry, today: Today) -> State:
    """Its tree is only the list of used files."""
    project = today.project

    files = today.by_own_names(entry.files)
    untracked = today.by_own_names(entry.untracked)
    for name in files.keys() - project.tree.keys() if project.head else ():
        if (project.root / name).is_file():  # It was recorded before git was told to ignore it.
            untracked[name] = files.pop(name)
    if not entry.names_its_commit:  # Format 2 had the files of submodules among the untracked ones.
        files |= {name: blob for name, blob in untracked.items() if name in project.tree}
    installed = today.state.installed
    versions = {entry.runtime.package: entry.runtime.version}
    for name, version in entry.distributions.items():
        has_lost_its_mark = entry.form is None and installed.get(canonical(name), "").startswith(f"{version} @ ")
        versions[canonical(name)] = installed[canonical(name)] if has_lost_its_mark else version
    current = [name for name, figures in entry.machines.items() if figures.of == entry.fingerprint]
    entries = today.request.baseline.entries.values() if today.request.baseline else ()
    others = [each for each in entries if isinstance(each, CodeEntry)]
    return State(
        tree=files,
        used=set(files),
        untracked=untracked,
        distributions=versions,
        threads=entry.threads,
        python=entry.python,
        systems={name.partition(", ")[0] for name in current if ", " in name},
        lacked=installed.keys() - versions.keys() - {canonical(name) for each in others for name in each.distributions},
        known_elsewhere={blob for each in others for blob in each.untracked.values()},
    )


def _earlier(entry: CodeEntry, commit: str, project: Project) -> CodeEntry | None:
    """The entry that it replaced, if all steps since were wholly compared and changed only the project's files."""
    try:
        data = project.trees.repository.read(f"{commit}:{project.name_of(project.baseline)}", MOST_BYTES)
        found = parse(data, "the baseline").get(entry.key)
    except OrtPerfError:
        return None
    if not isinstance(found, CodeEntry) or entry.trend is None or found.trend == entry.trend:
        return None
    rest = [(e.runtime, e.distributions, e.untracked, e.threads, (e.trend or Trend()).gaps) for e in (found, entry)]
    return found if rest[0] == rest[1] else None
