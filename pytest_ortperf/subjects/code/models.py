"""The models of a user's code that git does not keep. Each has a twin, against which it is judged by itself.

Random weights must not flow into the user's code, whose work may depend on them. So both sides of the code run today's
model, and what that model costs more than its twin is added to their ratio.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from ...baseline.schema import CodeEntry, ModelEntry
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge import paired
from ...judge.checks import checks_of
from ...judge.code_changes import predecessors
from ...judge.differences import InModel
from ...judge.series import View
from ...judge.shares import PartChange, offset_of_the_whole
from ...measure.measurement import Measurement, measure
from ...measure.pairs import take_pairs
from ...metrics import CPU_USE, INFER, RAM, SERVING_RAM, STARTUP, THROUGHPUT, VRAM
from ...notes import Note
from ...results import Result
from ...samples import Offset
from ...sides.inventory import Inventory
from ..model.subject import ModelSubject
from ..protocol import Comparison, Draft, Unavailable
from .capture import Captured, capture_models
from .today import Today


@dataclass
class AgainstTwins:
    judged: set[str] = field(default_factory=set)  # the names of their files
    obstacles: dict[str, Note] = field(default_factory=dict)  # why others were not
    offsets: dict[str, Offset] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class _Judged:
    captured: Captured
    subject: ModelSubject
    now: Measurement
    comparison: Comparison
    findings: list[paired.Finding]


class UntrackedModels:
    def __init__(self, today: Today, space: Workspace) -> None:
        self._today = today
        self._request = today.request
        self._space = space
        self._captured: dict[str, Captured] | None = None
        self._measured: dict[str, tuple[ModelSubject, Measurement]] = {}
        self._judged: dict[str, _Judged] = {}
        self._offsets: dict[str, Offset] = {}

    def changed(self, entry: CodeEntry | None) -> list[str]:
        """Those that have taken the place of a recorded one."""
        used = self._today.used
        untracked = self._today.by_own_names(entry.untracked if entry else {})
        recorded = set(entry.untracked.values() if entry else ())
        return [name for name in predecessors(untracked, used.models) if not recorded.issuperset(used.content_of(name))]

    def record(self, entry: CodeEntry, old: CodeEntry | None, now: Measurement) -> Draft:
        """Give `entry` its models. Each is proved once in a run, however many tests use it."""
        today = self._today
        models = {}
        twins: dict[str, bytes] = {}  # the new ones
        notes = []
        before = self._recorded(old)
        for name in today.used.models if self._request.settings.twin else ():
            stored_name = today.project.stored_name(name)
            if name in before and name not in self.changed(old) and self._is_as_wanted(before[name]):
                models[stored_name] = before[name]
                continue
            key = (Draft, tuple(today.used.content_of(name)), self._request.settings.twin)
            draft = today.suite.space.once(key, partial(self._draft, name, before.get(name), now))
            if isinstance(draft, Note):
                notes.append(draft)
            elif draft and isinstance(draft.entry, ModelEntry):
                models[stored_name] = draft.entry
                twins |= draft.twins
                notes += [Note("of_a_model", model=name, note=note) for note in draft.notes]
        return Draft(msgspec.structs.replace(entry, models=models), twins, bool(twins), notes)

    def _draft(self, name: str, old: ModelEntry | None, now: Measurement) -> Draft | Note | None:
        """Or why there is none, or None if the code only reads the file."""
        try:
            if not self._capture(name, now).is_run:
                return None
            subject, alone = self._measure(name, now)
            comparison = self._judged[name].comparison if name in self._judged else Comparison()
            return subject.draft(old, alone, comparison, is_in_git=False)
        except OrtPerfError as error:
            return Note("model_without_a_twin", model=name, why=error)

    def against_their_twins(self, entry: CodeEntry | None, old_side: Inventory, now: Measurement) -> AgainstTwins:
        """Judge each model that has changed, and of which the old side has no other than today's."""
        used = self._today.used
        found = AgainstTwins()
        before = self._recorded(entry)
        old_contents = [old_side.content_of(name) for name in old_side.models]
        parts: dict[str, list[PartChange]] = {}
        for name in self.changed(entry):
            files = used.models[name].names
            if used.content_of(name) not in old_contents:
                continue
            try:
                captured = self._capture(name, now)
                if captured.is_run:
                    judged = self._judged[name] = self._judge(name, before.get(name), now)
                    for quantity, part in _parts_of(judged, now).items():
                        parts.setdefault(quantity, []).append(part)
                    found.notes.append(
                        Note(
                            "model_compared" if captured.is_watched else "model_compared_on_guesses",
                            model=name,
                            share=captured.share,
                        )
                    )
                found.judged.update(files)
            except OrtPerfError as error:
                found.obstacles |= dict.fromkeys(files, Note("twin_failed", why=error))
        found.offsets = self._offsets = {quantity: offset_of_the_whole(each) for quantity, each in parts.items()}
        return found

    def explanation(self, result: Result) -> list[Note]:
        """If these models account for most of what got worse, the notes that say how. Otherwise none."""
        worse = [check for check in result.checks if check.verdict == "regressed" and check.ratio]
        shifts = [(-self._offsets.get(check.metric, Offset()).shift, math.log(check.ratio or 1)) for check in worse]
        if not worse or any(of_the_models < whole / 2 for of_the_models, whole in shifts):
            return []
        notes = []
        for name, judged in self._judged.items():
            checks = checks_of([each for each in judged.findings if each.looks_worse], "its baseline", "twin")
            if not checks:
                continue
            checks = [msgspec.structs.replace(check, verdict="regressed") for check in checks]
            alone = Result(**msgspec.structs.asdict(judged.now.seen), id=result.id, name=name, checks=checks)
            explained, _ = judged.subject.explained(alone, judged.now, judged.comparison)
            own = explained.unworded.explanation
            causes = [note.facts["difference"] for note in own if note.kind == "cause"]
            notes += [Note("cause", difference=InModel(name, cause)) for cause in causes]
            notes.append(Note("changed_model", model=name, check=checks[0]))
            notes += [note for note in own if note.kind != "cause"]
        return notes

    def _judge(self, name: str, entry: ModelEntry | None, now: Measurement) -> _Judged:
        if entry is None:
            raise Unavailable(Note("twin_not_in_the_baseline"))
        subject, alone = self._measure(name, now)
        # The twin gets today's options, since the pair of code shows a change in those.
        entry = msgspec.structs.replace(entry, setup=subject.identity(alone).setup)
        twin = subject.old_side("twin", entry, alone, alone.job.backend)
        settings = alone.job.settings
        taken = take_pairs(
            alone.pairing(twin.job, twin.today),
            self._space,
            lambda pairs: paired.need_for_an_update(paired.findings(pairs, settings, twin.offsets)),
        )
        comparison = Comparison("twin", before=twin.job, after=twin.today, pairs=taken.pairs, content_changed=True)
        findings = paired.findings(taken.pairs, settings, twin.offsets)
        return _Judged(self._capture(name, now), subject, alone, comparison, findings)

    def _measure(self, name: str, now: Measurement) -> tuple[ModelSubject, Measurement]:
        if name not in self._measured:
            captured = self._capture(name, now)
            request = replace(self._request, name=name, settings=captured.settings, base=None, keep_trace=False)
            subject = ModelSubject(captured.path, None, request, self._space)
            self._measured[name] = subject, measure(replace(subject.job(), brief=True), self._space)
        return self._measured[name]

    def _capture(self, name: str, now: Measurement) -> Captured:
        if self._captured is None:
            self._captured = capture_models(self._today, now, self._space)
        if name not in self._captured:
            raise Unavailable(Note("not_loaded_again"))
        return self._captured[name]

    def _is_as_wanted(self, entry: ModelEntry) -> bool:
        if entry.twin is None:
            return True
        is_there = self._request.baseline is not None and self._request.baseline.raw_twin(entry.twin) is not None
        return is_there and (entry.twin_kind == "exact") == (self._request.settings.twin == "exact")

    def _recorded(self, entry: CodeEntry | None) -> dict[str, ModelEntry]:
        """By the names of today's models."""
        models = self._today.by_own_names(entry.models if entry else {})
        return {name: models[old] for name, old in predecessors(models, self._today.used.models).items()}


def _parts_of(judged: _Judged, now: Measurement) -> dict[str, PartChange]:
    """By quantity: how the model has changed, and what share of the code's cost it is today."""
    seen = now.seen
    startup_ms = sum(taken.cpu_ms + taken.waited_ms for taken in now.figures.worker.taken.values())
    wholes = {STARTUP: startup_ms, RAM: seen.ram_mb, SERVING_RAM: seen.serving_mb, VRAM: seen.vram_mb}
    parts = {}
    for finding in judged.findings:
        series = finding.series
        whole = wholes.get(series.quantity)
        if whole:
            amount = series.before * math.exp(finding.estimate.log) * judged.captured.processes
            parts[series.quantity.name] = PartChange(amount / whole, finding.estimate.log, finding.estimate.margin)
    calls = [each for each in judged.findings if each.series.view is View.TYPICAL]
    if calls:
        weight = sum(each.series.before for each in calls)
        log = sum(each.estimate.log * each.series.before for each in calls) / weight
        margin = sum(each.estimate.margin * each.series.before for each in calls) / weight
        for quantity in (INFER, THROUGHPUT, CPU_USE):
            parts[quantity.name] = PartChange(judged.captured.share, log, margin)
    return parts
