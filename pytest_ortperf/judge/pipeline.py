"""When a pipeline is paired: always, unless it is proved the same. Paths are relative to the project's root."""

import fnmatch
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ..units import listed
from .plan import Change

# Both sides run today's test, so no pair shows a change in these.
FACTORY = Change("fixed", "the factory")
ARGS = Change("fixed", "its args")


@dataclass(frozen=True)
class State:
    """All that decides what a pipeline runs, as it was recorded or as it is. None is unknown."""

    tree: Mapping[str, str] = field(default_factory=dict)  # blob ids of what git keeps
    used: Collection[str] = ()  # those of its files that the run was seen to use
    untracked: Mapping[str, str] = field(default_factory=dict)  # blob ids of other models and programs
    distributions: Mapping[str, str] = field(default_factory=dict)  # the versions that it imported
    installed: Mapping[str, str] = field(default_factory=dict)
    factory: str | None = None
    args: str | None = None
    threads: int | None = None
    python: str | None = None
    systems: Collection[str] = ()
    strays: Collection[str] = ()  # untracked files that the run did not use, which no baseline may name
    contents: Mapping[str, str] = field(default_factory=dict)  # digests of the distributions' code


@dataclass(frozen=True)
class OtherPython:
    recorded: str
    today: str


@dataclass(frozen=True)
class IgnoredChange:
    """A change that ignore_dependencies sets aside."""

    change: Change


@dataclass(frozen=True)
class OtherSystem:
    """A distribution that has come or gone, perhaps only because the system or the Python is another."""

    change: Change


# A difference that is told, and is no reason for a pair.
Remark = OtherPython | IgnoredChange | OtherSystem


@dataclass
class Differences:
    changes: list[Change] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # of the tree, the used ones first
    named_files: list[str] = field(default_factory=list)  # those of them that a message may name


def differences(then: State, today: State, ignored: Sequence[str] = ()) -> Differences:
    found = Differences(files=_differing(then.tree, today.tree))
    used = [path for path in found.files if path in then.used or path in today.used]
    found.files = list(dict.fromkeys(used + found.files))
    if found.files:
        named = used or [path for path in found.files if path not in today.strays] or ["untracked files"]
        found.named_files = named
        found.changes.append(Change("content", listed(named)))
    if _known_to_differ(then.factory, today.factory):
        found.changes.append(FACTORY)
    if found.files and _known_to_differ(then.args, today.args):  # in the same tree, they can only be random
        found.changes.append(ARGS)
    if then.threads != today.threads:
        counts = ("as the code sets them" if side.threads is None else side.threads for side in (then, today))
        found.changes.append(Change("options", "threads {} to {}".format(*counts)))

    if other_python := _known_to_differ(then.python, today.python):
        found.remarks.append(OtherPython(recorded=str(then.python), today=str(today.python)))
    elsewhere = other_python or bool(then.systems and set(then.systems).isdisjoint(today.systems))
    for change in [*_untracked_changes(then, today), *_dependency_changes(then, today)]:
        comes_or_goes = change.kind == "dependency" and not (
            change.key in then.distributions and change.key in today.installed
        )
        if any(fnmatch.fnmatchcase(re.sub(r"[-_.]+", "-", change.key).lower(), pattern) for pattern in ignored):
            found.remarks.append(IgnoredChange(change))
        elif elsewhere and comes_or_goes:
            found.remarks.append(OtherSystem(change))
        else:
            found.changes.append(change)
    return found


def shows_a_dependency(name: str, then: State, today: State, old_side: State) -> bool:
    """Whether the old side had the recorded version of a distribution, or did without one that has come since."""
    if name not in old_side.distributions and name in today.distributions:
        return True
    return name in then.distributions and old_side.installed.get(name) == then.distributions[name]


def is_a_model(name: str) -> bool:
    return name.startswith("(model ") or name.endswith((".onnx", ".ort"))


def predecessors(recorded: Collection[str], todays: Collection[str]) -> dict[str, str]:
    """For each of today's models, the recorded one in its place. Those that were renamed are matched in order."""
    by_place = {place_of(name): name for name in recorded}
    found = {name: by_place[place_of(name)] for name in todays if place_of(name) in by_place}
    come = sorted(name for name in todays if name not in found)
    gone = sorted(name for name in recorded if name not in found.values())
    return found | dict(zip(come, gone)) if len(come) == len(gone) else found


@dataclass(frozen=True)
class Rebuilt:
    tree: dict[str, str]
    lost: list[str]  # recorded versions that nothing holds any more
    guessed: list[str]  # likewise, of files that are no code and that the run did not use


def rebuilt(
    start: Mapping[str, str],
    recorded: Mapping[str, str | None],
    landed: Mapping[str, str],
    at_hand: Callable[[str, str], bool],
    is_code: Callable[[str], bool],
    used: Collection[str],
) -> Rebuilt:
    """The tree that was recorded: `start`, with the `recorded` versions. `landed` is the tree that it was committed in.

    Nothing that was committed after the update stands in for code, so no later commit can accept a slowdown.
    """
    # An entry does not name untracked files that its run did not use, so those that are no code count as they landed.
    tree = {path: blob for path, blob in landed.items() if path not in used and not is_code(path)} | dict(start)
    lost, guessed = [], []
    for path, blob in recorded.items():
        if blob and not at_hand(path, blob):
            if path in used or (path in landed and is_code(path)):
                lost.append(path)
            else:
                if path in landed:
                    guessed.append(path)
                blob = landed.get(path)
        tree.pop(path, None)
        if blob:
            tree[path] = blob
    return Rebuilt(tree, lost, guessed)


def _untracked_changes(then: State, today: State) -> list[Change]:
    before, after = _by_place(then.untracked), _by_place(today.untracked)
    names = {place_of(name): name for name in [*then.untracked, *today.untracked]}
    return [Change("untracked", names[place], key=place) for place in _differing(before, after)]


def _dependency_changes(then: State, today: State) -> list[Change]:
    found = []
    for name in sorted({*then.distributions, *today.distributions}):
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


def _by_place(untracked: Mapping[str, str]) -> dict[str, str]:
    return {place_of(name): blob for name, blob in untracked.items()}


def place_of(name: str) -> str:
    """A model outside the project, "(model 1: name)", is known by its place in the order of loading."""
    return f"{name.partition(': ')[0]})" if name.startswith("(model ") else name


def _differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return sorted({name for name, _ in before.items() ^ after.items()})


def _known_to_differ(before: str | None, after: str | None) -> bool:
    return None not in (before, after) and before != after
