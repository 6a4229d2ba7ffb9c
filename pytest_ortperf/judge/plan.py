"""From what changed since the baseline, and what is at hand, to the reference and what it leaves uncovered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..notes import Note

# `untracked` is a file that git does not keep. Only a pair shows whether the old side has its old self.
# No pair can undo a `fixed` change, such as a rebuilt library: the reference would run with today's.
ChangeKind = Literal["workload", "content", "options", "runtime", "dependency", "untracked", "fixed"]
# What stands for the subject's old self in a pair.
Source = Literal["same model", "twin", "old model from git", "same code", "commit", "merge base"]


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    text: str
    why_fixed: Note | None = None  # why no pair shows it, with the remedy
    key: str = ""  # the distribution or file


@dataclass(frozen=True)
class AvailableReferences:
    old_sources: Sequence[Source]  # for changed content, the best first
    no_room: Note | None = None
    old_runtime: bool = False  # the reference can run under it
    old_dependencies: bool = False  # as far as is known before it has run
    itself: Source = "same model"
    stored_only: bool = False
    figures_suffice: bool = False  # there are stored figures for this work and machine, and they gate at `tolerance`

    def may_pair(self, change: Change) -> bool:
        by_kind = {"runtime": self.old_runtime, "dependency": self.old_dependencies, "fixed": False}
        return by_kind.get(change.kind, True)


def other_work(changes: Sequence[Change]) -> list[str]:
    """The changes after which the baseline is stale."""
    return [change.text for change in changes if change.kind == "workload"]


def has_other_content(changes: Sequence[Change]) -> bool:
    return any(change.kind in ("content", "untracked") for change in changes)


def sources_to_try(changes: Sequence[Change], available: AvailableReferences) -> Sequence[Source]:
    """The best comes first. Whether one is to be had shows only on trying. With none, nothing is paired."""
    is_of_use = available.old_runtime or any(map(available.may_pair, changes))
    if available.stored_only or available.no_room or not is_of_use:
        return []
    return available.old_sources if has_other_content(changes) else [available.itself]


def beyond_pairs(changes: Sequence[Change], available: AvailableReferences, left: Sequence[Change]) -> list[Change]:
    """Whether the old side had the old dependencies shows only once it has run. `left` is what it did not cover."""
    beyond = [change for change in changes if change.kind != "dependency" and not available.may_pair(change)]
    return list(dict.fromkeys([*beyond, *left]))


def uncovered_notes(
    unpaired: Sequence[Change], available: AvailableReferences, obstacles: Sequence[object]
) -> list[Note]:
    """Changes that share their reason share a note. `obstacles` say why sources were not to be had."""
    if available.figures_suffice:
        return []
    by_reason: dict[Note, list[Change]] = {}
    for change in unpaired:
        by_reason.setdefault(_why_uncovered(change, available, obstacles), []).append(change)
    return [Note("uncovered", changes=changes, why=why) for why, changes in by_reason.items()]


def _why_uncovered(change: Change, available: AvailableReferences, obstacles: Sequence[object]) -> Note:
    if available.stored_only:
        return Note("no_stored_figures")
    if change.why_fixed:
        return Note("dependency_not_paired" if change.kind == "dependency" else "not_paired", why=change.why_fixed)
    if change.kind == "runtime" and not available.old_runtime:
        return Note("runtimes_not_paired")
    if change.kind == "dependency" and not available.old_dependencies:
        return Note("versions_not_paired")
    if available.no_room:
        return Note("no_room_to_pair", reasons=available.no_room)
    return Note("no_old_code" if available.itself == "same code" else "no_old_model", reasons=obstacles)
