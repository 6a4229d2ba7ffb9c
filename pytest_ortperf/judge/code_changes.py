"""When a user's code is paired: always, unless it is proved the same. Paths are relative to the project's root."""

import fnmatch
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from ..notes import Note
from ..units import listed
from .plan import Change

UNKNOWN = "unknown"  # in place of a blob id


@dataclass(frozen=True)
class State:
    """All that decides what the code runs, as it was recorded or as it is. None is unknown."""

    tree: Mapping[str, str] = field(default_factory=dict)  # blob ids of what git keeps
    used: Collection[str] = ()  # those of its files that the run was seen to use
    untracked: Mapping[str, str] = field(default_factory=dict)  # blob ids of other models and programs
    distributions: Mapping[str, str] = field(default_factory=dict)  # the versions that it imported, or asked for
    threads: int | None = None
    python: str | None = None
    systems: Collection[str] = ()
    # These are of today alone:
    installed: Mapping[str, str] = field(default_factory=dict)
    unused_untracked: Collection[str] = ()  # untracked files that the run did not use, which no baseline may name
    # And these of the past. Tests share a process, so one may be seen to use what another test's entry records.
    lacked: Collection[str] = ()  # installed distributions that it is known to have been without
    known_elsewhere: Collection[str] = ()  # the blob ids of other tests' models and programs


@dataclass
class Differences:
    changes: list[Change] = field(default_factory=list)
    remarks: list[Note] = field(default_factory=list)  # on differences that are no reason for a pair
    files: list[str] = field(default_factory=list)  # of the tree
    named_files: list[str] = field(default_factory=list)  # those of them that a message may name


def differences(then: State, today: State, ignored: Sequence[str] = ()) -> Differences:
    found = Differences(files=differing(then.tree, today.tree))
    if found.files:
        used = [path for path in found.files if path in then.used or path in today.used]
        may_be_named = [path for path in found.files if path not in today.unused_untracked]
        found.named_files = used or may_be_named or ["untracked files"]
        found.changes.append(Change("content", listed(found.named_files)))
    if then.threads != today.threads:
        counts = ("as the code sets them" if side.threads is None else side.threads for side in (then, today))
        found.changes.append(Change("options", "threads {} to {}".format(*counts)))

    if _known_to_differ(then.python, today.python):
        found.remarks.append(Note("other_python", recorded=then.python, today=today.python))
    elsewhere = is_from_elsewhere(then, today)
    for change in [*_untracked_changes(then, today), *_dependency_changes(then, today)]:
        comes_or_goes = change.kind == "dependency" and not (
            change.key in then.distributions and change.key in today.installed
        )
        if any(fnmatch.fnmatchcase(canonicalize_name(change.key), pattern) for pattern in ignored):
            found.remarks.append(Note("ignored_change", change=change))
        elif elsewhere and comes_or_goes:
            found.remarks.append(Note("other_system", change=change))
        else:
            found.changes.append(change)
    return found


def differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """The files that two trees do not have alike."""
    return sorted({name for name, _ in before.items() ^ after.items()})


def is_from_elsewhere(then: State, today: State) -> bool:
    is_another_system = bool(then.systems) and set(then.systems).isdisjoint(today.systems)
    return is_another_system or _known_to_differ(then.python, today.python)


def is_a_model(name: str) -> bool:
    return name.startswith("(model ") or name.endswith((".onnx", ".ort"))


def predecessors(recorded: Collection[str], todays: Collection[str]) -> dict[str, str]:
    """For each of today's files, the recorded one in its place. Models that were renamed are matched in order."""
    found = {name: name for name in todays if name in recorded}
    for key in (_title_of, is_a_model):
        come = sorted(name for name in todays if name not in found and is_a_model(name))
        gone = sorted(name for name in recorded if name not in found.values() and is_a_model(name))
        for name in come:
            alike = [[each for each in names if key(each) == key(name)] for names in (come, gone)]
            if len(alike[0]) == len(alike[1]):
                found[name] = alike[1][alike[0].index(name)]
    return found


@dataclass(frozen=True)
class Rebuilt:
    tree: dict[str, str]
    lost: list[str]  # recorded versions that nothing holds any more
    guessed: list[str]  # likewise, of files that are no code and that the run did not use


def rebuilt(
    start: Mapping[str, str],
    recorded: Mapping[str, str | None],
    landed: Mapping[str, str],
    missing: Sequence[str],
    is_code: Callable[[str], bool],
    used: Collection[str],
) -> Rebuilt:
    """The tree that was recorded: `start`, with the `recorded` versions. `landed` is the tree that it was committed in.

    Nothing holds the recorded versions of the `missing` files any more. Nothing that was committed after the update
    stands in for code, so no later commit can accept a slowdown.
    """
    # An entry does not name untracked files that its run did not use, so those that are no code count as they landed.
    unnamed = {path: blob for path, blob in landed.items() if path not in used and not is_code(path)}
    tree = {**unnamed, **start, **recorded}
    lost = [path for path in missing if path in used or (path in landed and is_code(path))]
    stand_ins = {path: landed.get(path) for path in missing if path not in lost}
    guessed = [path for path in stand_ins if path in landed]
    return Rebuilt({path: blob for path, blob in (tree | stand_ins).items() if blob}, lost, guessed)


def _untracked_changes(then: State, today: State) -> list[Change]:
    """A file that is no longer used costs nothing."""
    before = predecessors(then.untracked, today.untracked)
    found = []
    for name, blob in today.untracked.items():
        if blob not in then.untracked.values() and (name in before or blob not in then.known_elsewhere):
            found.append(Change("untracked", name, key=name))
    return found


def _dependency_changes(then: State, today: State) -> list[Change]:
    found = []
    for name in sorted({*then.distributions, *(name for name in today.distributions if name in then.lacked)}):
        before = then.distributions.get(name)
        after = today.distributions.get(name) or today.installed.get(name)
        if before == after:
            continue
        if before and after:
            text = f"{before} to {after}"
        elif before:
            text = f"{before} is gone"
        else:
            text = f"{after} is new"
        found.append(Change("dependency", f"{name} {text}", key=name))
    return found


def _title_of(model: str) -> str:
    """One outside the project has a number too, as in "(model 1: encoder.onnx)"."""
    return model.rpartition(": ")[2]


def _known_to_differ(before: str | None, after: str | None) -> bool:
    return None not in (before, after) and before != after
