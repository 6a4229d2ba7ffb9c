"""What the engine may ask of a subject."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import msgspec

from ..backends.protocol import Backend, Refusal
from ..baseline.schema import MeasuredEntry
from ..errors import OrtPerfError
from ..judge.plan import Change, Source
from ..measure.answers import Answers
from ..measure.figures import OwnFigures
from ..measure.job import Job, Observed
from ..measure.measurement import Measurement
from ..measure.workers import WorkerGroup
from ..notes import Note, Text
from ..results import Agreement, Check, Reference, Result, Verdict
from ..samples import Offset, Pair


class Unavailable(OrtPerfError):
    """An old side is not to be had. Its argument, a note or the error behind it, says why."""


@dataclass
class Comparison:
    reference: Reference = "none"
    verdict: Verdict = "pass"  # apart from the checks
    checks: list[Check] = field(default_factory=list)
    notes: list[Text] = field(default_factory=list)
    unchecked: list[Note] = field(default_factory=list)
    gaps: list[Note] = field(default_factory=list)  # what an update has accepted without comparing it
    before: Job | None = None  # the two sides, as they were paired
    after: Job | None = None
    against: Job | None = None  # what `against=` gave, even if it could not be paired
    pairs: list[Pair] = field(default_factory=list)
    observed_before: Observed | None = None
    todays_figures: OwnFigures | None = None  # from the first pair, if today's side has not run alone
    answers: Answers | None = None  # None: the outputs were not compared
    changes: list[str] = field(default_factory=list)  # other than those of its content
    other_side: Text = ""  # in a few words
    covered: bool = False  # pairs have shown every change
    content_changed: bool = False
    # These are for what shows only once a user's code has run.
    left: list[Change] = field(default_factory=list)  # the changes that the pairs did not cover
    all_changes: list[Change] | None = None
    exact: bool = True  # else stored figures gate beside the pairs

    def accept(self) -> None:
        """For a change that is accepted: its ratios are shown, and pass."""
        self.checks = [
            c if c.verdict == "improved" else msgspec.structs.replace(c, verdict="pass") for c in self.checks
        ]
        self.unchecked = []


@dataclass
class OldSide:
    """The old side of a pair."""

    job: Job
    name: str = "its baseline"
    today: Job | None = None  # where today's job had to be suited to this one
    offsets: Mapping[str, Offset] = field(default_factory=dict)
    compare_answers: bool = False  # It has real weights, and is meant to give the same outputs.
    notes: list[Note] = field(default_factory=list)
    check_start: Callable[[WorkerGroup, Sequence[Observed]], None] = lambda pair, observed: None
    commit: str = ""  # by which it is named instead, if it comes from one

    @property
    def than(self) -> str:
        return name_of_an_old_side(self.commit, self.name)


def name_of_an_old_side(commit: str, otherwise: str = "its baseline") -> str:
    return f"at {commit[:7]}" if commit else otherwise


InPairs = Callable[[OldSide], Comparison]


@dataclass
class Draft:
    """An entry for today's subject, still without today's figures."""

    entry: MeasuredEntry
    twins: Mapping[str, bytes] = field(default_factory=dict)  # by name
    twin_is_new: bool = False
    notes: list[Note] = field(default_factory=list)
    needless_if_it_passes: bool = False  # only files that it was not seen to use have changed
    pairs: Sequence[Pair] = ()  # that it took, with today's side after


def is_the_same_work(old: MeasuredEntry, new: MeasuredEntry) -> bool:
    return old.fingerprint == new.fingerprint and old.runtime == new.runtime


class Subject(Protocol):
    itself: Source
    old_sources: Sequence[Source]  # the best first
    against_name: str | None  # of what `against=` gave

    def job(self) -> Job: ...

    def looks_changed(self, job: Job) -> bool:
        """Whether it is known to need pairs before it has run. The first may then take the place of a run alone."""

    def against(self, job: Job) -> tuple[Job, Job]:
        """What `against=` gave and today's job, on the same work."""

    def identity(self, now: Measurement) -> MeasuredEntry:
        """Today's entry, as far as it tells one subject from another."""

    def changes(self, entry: Any, now: Measurement) -> list[Change]: ...

    def remarks(self, entry: Any, now: Measurement) -> list[Note]:
        """Notes on what the entry lacks, before it is needed. For the merge base, `entry` may be None."""

    def values(self, now: Measurement) -> str | None:
        """A digest of what the test feeds it. Stored figures hold only for the same."""

    def changes_since(self, ref: str, now: Measurement) -> list[Change] | None:
        """Since the merge base with `ref`; None if the subject is new since. Raises Unavailable if git cannot tell."""

    def paired(self, source: Source, entry: Any, now: Measurement, backend: Backend, in_pairs: InPairs) -> Comparison:
        """With that source for its old self. Raises Unavailable. For the merge base, `entry` may be None."""

    def recover(self, error: Refusal) -> None:
        """Today's side has failed by itself. Raises StartOver if another way is worth a try."""

    def draft(self, old: Any, now: Measurement, comparison: Comparison) -> Draft:
        """`comparison` is the one with the entry `old`, if anything has changed."""

    def agreement_notes(self, found: Mapping[str, Agreement], job: Job) -> list[Note]: ...

    def explained(self, result: Result, now: Measurement, comparison: Comparison) -> tuple[Result, bytes | None]:
        """The result with its explanation and profile, and the trace if that is to be kept."""


@runtime_checkable
class TwinnedSubject(Subject, Protocol):
    """A subject that can run without a test, and whose old side may be a twin."""

    def validate(self, now: Measurement, comparison: Comparison) -> list[Check]: ...

    def with_real_weights(self, paired: Job | None, entry: Any, now: Measurement) -> tuple[Job, Job]:
        """The old side, never a twin, and today's job on the same work. Raises Unavailable."""
