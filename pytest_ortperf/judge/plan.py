"""From what changed since the baseline, and what is at hand, to the reference and what it leaves uncovered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..results import Reference

Kind = Literal["workload", "content", "options", "runtime"]
Source = Literal["same model", "twin", "old model from git"]  # what stands for the recorded subject in a pair

_REFERENCES: dict[Source, Reference] = {"same model": "twin", "twin": "twin", "old model from git": "model"}


@dataclass(frozen=True)
class Change:
    kind: Kind
    text: str


@dataclass(frozen=True)
class Means:
    stand_ins: Sequence[Source]  # for changed content, the best first
    obstacles: Mapping[Source, str] = field(default_factory=dict)  # why one has proved not to be had
    no_room: str | None = None
    old_runtime: bool = False  # the reference can run under it
    stored_only: bool = False


@dataclass(frozen=True)
class Plan:
    reference: Reference
    source: Source | None = None  # None: nothing is paired
    stale: Sequence[Change] = ()
    uncovered: Sequence[Change] = ()
    reasons: Sequence[str] = ()  # why no stronger reference is used


def plan(changes: Sequence[Change], means: Means) -> Plan:
    if stale := [change for change in changes if change.kind == "workload"]:
        return Plan("none", stale=stale)
    if means.stored_only:
        return Plan("stored")
    beyond_pairs = [change for change in changes if change.kind == "runtime" and not means.old_runtime]
    if len(beyond_pairs) == len(changes) and not means.old_runtime:
        return Plan("stored" if changes else "unchanged", uncovered=beyond_pairs)
    if means.no_room:
        return Plan("stored", uncovered=changes, reasons=[means.no_room])

    reasons: list[str] = []
    sources: Sequence[Source] = means.stand_ins if any(c.kind == "content" for c in changes) else ["same model"]
    for source in sources:
        if source not in means.obstacles:
            return Plan(_REFERENCES[source], source, uncovered=beyond_pairs, reasons=reasons)
        reasons.append(means.obstacles[source])
    return Plan("stored", uncovered=changes, reasons=reasons)
