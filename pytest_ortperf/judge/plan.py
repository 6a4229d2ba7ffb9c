"""From what changed since the baseline, and what is at hand, to the reference and what it leaves uncovered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..notes import Note
from ..results import Reference

# `untracked` is a file that git does not keep. Only a pair shows whether the old side has its old self.
# No pair can undo a `fixed` change, such as a rebuilt library: the reference would run with today's.
ChangeKind = Literal["workload", "content", "options", "runtime", "dependency", "untracked", "fixed"]
# What stands for the subject's old self in a pair.
Source = Literal["same model", "twin", "old model from git", "same code", "commit", "merge base"]


_REFERENCES: dict[Source, Reference] = {"same model": "twin", "twin": "twin", "old model from git": "model"}


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    text: str
    why_fixed: Note | None = None  # why no pair shows it, with the remedy
    key: str = ""  # the distribution or file


@dataclass(frozen=True)
class AvailableReferences:
    old_sources: Sequence[Source]  # for changed content, the best first
    obstacles: Mapping[Source, object] = field(default_factory=dict)  # why one has proved not to be had
    no_room: Note | None = None
    old_runtime: bool = False  # the reference can run under it
    old_dependencies: bool = False  # as far as is known before it has run
    itself: Source = "same model"
    stored_only: bool = False
    figures_suffice: bool = False  # there are stored figures for this work and machine, and they gate at `tolerance`


@dataclass(frozen=True)
class Plan:
    reference: Reference
    source: Source | None = None  # None: nothing is paired
    stale: Sequence[Change] = ()
    beyond_pairs: Sequence[Change] = ()
    uncovered: Sequence[Change] = ()  # by stored figures too
    reasons: Sequence[object] = ()  # why no stronger reference is used


def plan(changes: Sequence[Change], available: AvailableReferences) -> Plan:
    if stale := [change for change in changes if change.kind == "workload"]:
        return Plan("none", stale=stale)
    paired = Plan("stored", beyond_pairs=changes) if available.stored_only else _pair(changes, available)
    return paired if available.figures_suffice else replace(paired, uncovered=paired.beyond_pairs)


def after_pairs(chosen: Plan, available: AvailableReferences, left: Sequence[Change]) -> Plan:
    """Whether the old side had the old dependencies shows only once it has run. `left` is what it did not cover."""
    beyond = [*(change for change in chosen.beyond_pairs if change.kind != "dependency"), *left]
    beyond = list(dict.fromkeys(beyond))
    return replace(chosen, beyond_pairs=beyond, uncovered=() if available.figures_suffice else beyond)


def uncovered_notes(chosen: Plan, available: AvailableReferences) -> list[Note]:
    """Changes that share their reason share a note."""
    by_reason: dict[Note, list[Change]] = {}
    for change in chosen.uncovered:
        by_reason.setdefault(_why_uncovered(change, chosen, available), []).append(change)
    return [Note("uncovered", changes=changes, why=why) for why, changes in by_reason.items()]


def _why_uncovered(change: Change, chosen: Plan, available: AvailableReferences) -> Note:
    if available.stored_only:
        return Note("no_stored_figures")
    if change.why_fixed:
        return Note("dependency_not_paired" if change.kind == "dependency" else "not_paired", why=change.why_fixed)
    if change.kind == "runtime" and not available.old_runtime:
        return Note("runtimes_not_paired")
    if change.kind == "dependency" and not available.old_dependencies:
        return Note("versions_not_paired")
    if available.no_room:
        return Note("no_room_to_pair", reasons=chosen.reasons)
    return Note("no_old_code" if available.itself == "same code" else "no_old_model", reasons=chosen.reasons)


def _pair(changes: Sequence[Change], available: AvailableReferences) -> Plan:
    pairable = {"runtime": available.old_runtime, "dependency": available.old_dependencies, "fixed": False}
    beyond = [change for change in changes if not pairable.get(change.kind, True)]
    if len(beyond) == len(changes) and not available.old_runtime:
        return Plan("stored" if changes else "unchanged", beyond_pairs=beyond)
    if available.no_room:
        return Plan("stored", beyond_pairs=changes, reasons=[available.no_room])

    reasons: list[object] = []
    needs_its_old_self = any(change.kind in ("content", "untracked") for change in changes)
    sources: Sequence[Source] = available.old_sources if needs_its_old_self else [available.itself]
    for source in sources:
        if source not in available.obstacles:
            return Plan(_REFERENCES.get(source, "commit"), source, beyond_pairs=beyond, reasons=reasons)
        reasons.append(available.obstacles[source])
    return Plan("stored", beyond_pairs=changes, reasons=reasons)
