"""Turning a measurement into an update of the baseline."""

import math
from dataclasses import replace

import msgspec

from ..baseline.schema import Figures, MeasuredEntry, PartFigures, Trend, Update
from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..judge.acceptance import accepted_ratios, margin
from ..judge.plan import Change
from ..judge.score import score_verdict
from ..measure.measurement import Measurement
from ..measure.solo import steady_ram
from ..notes import Note
from ..redaction import without_secrets
from ..request import Request
from ..samples import Pair, SteadyRam
from ..subjects.protocol import Comparison, Subject, is_the_same_work
from .lookup import look_up
from .reference import carry_out
from .stored import STORED, stored_memory_checks, stored_time_checks

# These fields tell an entry's history, so a new draft takes them over.
_CARRIED = ("accepted", "intervals", "not_compared", "renamed_from", "trend")


def record(
    subject: Subject, now: Measurement, score: float | None, request: Request, space: Workspace
) -> tuple[Update | None, Comparison]:
    """There is no update if nothing changed, so that the entry stays byte for byte."""
    found = look_up(subject, now, request)
    old = found.entry
    compared = None
    if old and (changes := subject.changes(old, now)) and not is_the_same_work(old, subject.identity(now)):
        compared = _compared(subject, old, changes, now, request, space)
    draft = subject.draft(old, now, compared or Comparison())

    entry = draft.entry
    # This is the old entry, if it still describes the subject.
    unchanged = old if old and is_the_same_work(old, entry) else None
    comparison = Comparison("unchanged" if unchanged else "none", "pass" if old else "new")
    if old:
        entry = msgspec.structs.replace(entry, **{name: getattr(old, name) for name in _CARRIED})
    if old and compared and not unchanged:
        comparison = compared
        if draft.needless_if_it_passes and _passes(comparison):
            entry = unchanged = old
        else:
            stale = [Note("subject_of", check=check) for check in comparison.checks if check.verdict == "stale"]
            comparison.gaps = stale + comparison.unchecked
            entry = _with_step(entry, comparison)
        comparison.accept()
    comparison.notes += found.notes + draft.notes
    score = _score_to_keep(unchanged, score, now)
    entry = msgspec.structs.replace(entry, test=request.test, name=request.name, score=score)
    former = old.key if old and old.key != entry.key else None
    if former:
        entry = msgspec.structs.replace(entry, renamed_from=(without_secrets(former[0]), former[1]))

    machine = now.seen.machine
    figures = unchanged.figures_for(machine, now.seen.runtime) if unchanged and not found.contested else None
    if figures is None or _moved(figures, now, space):
        figures = _figures(subject, entry, now, [*comparison.pairs, *draft.pairs], space)
    elif entry == old and not draft.twin_is_new:
        return None, comparison
    # The merge adds the other machines' figures from the file, which has only one side of a conflict.
    machines = dict(old.machines) if old and found.contested else {}
    machines[machine] = figures
    return Update(msgspec.structs.replace(entry, machines=machines), dict(draft.twins), former), comparison


def _passes(comparison: Comparison) -> bool:
    was_compared = bool(comparison.pairs) and not comparison.unchecked
    return was_compared and all(check.verdict == "pass" for check in comparison.checks)


def _figures(subject: Subject, entry: MeasuredEntry, now: Measurement, pairs: list[Pair], space: Workspace) -> Figures:
    parts = now.figures.parts if len(now.figures.parts) > 1 else []
    steady = _steady_ram(now, pairs, space)
    return Figures(
        of=entry.fingerprint,
        runtime=now.seen.runtime,
        steady_ram_mb=steady.ram_mb if steady else None,
        code_mb=steady.code_mb if steady else None,
        values=subject.values(now),
        parts=[PartFigures(part.cpu_ms, part.p50_ms) for part in parts],
        **{name: getattr(now.seen, name) for name in _to_store(now)},
    )


def _to_store(now: Measurement) -> list[str]:
    """In a process that tests share, only the times of the calls are a test's own."""
    shared = ("load_ms", "compile_ms", "first_run_ms", "ram_mb", "serving_mb", "total_ram_mb", "vram_mb")
    return [name for name in STORED if now.job.needs_its_own_process or name not in shared]


def _score_to_keep(unchanged: MeasuredEntry | None, score: float | None, now: Measurement) -> float | None:
    """Another CPU rounds otherwise, so an unchanged entry keeps a score that still passes."""
    if unchanged is None or unchanged.score is None or score is None:
        return score
    has_moved = score_verdict(unchanged.score, score, now.job.settings.max_score_drop) != "pass"
    return score if has_moved else unchanged.score


def _compared(
    subject: Subject, old: MeasuredEntry, changes: list[Change], now: Measurement, request: Request, space: Workspace
) -> Comparison:
    """An update is how a damaged reference is mended, so it goes on without one."""
    paired = replace(request, base=None, settings=replace(request.settings, compare="auto", stored_tolerance=math.inf))
    try:
        return carry_out(subject, old, changes, now, paired, space)
    except OrtPerfError as error:
        return Comparison(unchecked=[Note("not_compared", why=str(error).replace(str(space.folder), "..."))])


def _steady_ram(now: Measurement, pairs: list[Pair], space: Workspace) -> SteadyRam | None:
    """The sides of a pair run under the steady allocator too."""
    if now.seen.ram_mb is None or not now.job.needs_its_own_process:
        return None
    if pairs and pairs[0].after.ram_mb is not None and now.job.feed_count() == 1 and not now.job.is_code:
        return SteadyRam(pairs[0].after.ram_mb, pairs[0].after.code_mb)
    return steady_ram(now.job, space)


def _with_step(entry: MeasuredEntry, comparison: Comparison) -> MeasuredEntry:
    """The entry, with what this update accepts and with the running total of all updates."""
    accepted = accepted_ratios(comparison.checks)
    trend = entry.trend or Trend()
    ratios = dict(trend.ratios)
    margins = dict(trend.margins)
    for name, ratio in accepted.items():
        ratios[name] = max(round(ratios.get(name, 1) * ratio.estimate, 4), 1e-4)
        margins[name] = round(math.hypot(margins.get(name, 0), margin(ratio)), 4)
    return msgspec.structs.replace(
        entry,
        accepted={name: max(round(ratio.estimate, 3), 1e-3) for name, ratio in accepted.items()},
        intervals={name: (round(ratio.low, 3), round(ratio.high, 3)) for name, ratio in accepted.items()},
        not_compared=None,  # report/ fills in the words for its gaps.
        trend=Trend(gaps=trend.gaps + bool(comparison.gaps), ratios=ratios, margins=margins),
    )


def _moved(then: Figures, now: Measurement, space: Workspace) -> bool:
    """Whether the stored figures would no longer pass, or lack one that is known now."""
    checks = stored_time_checks(then, now) + stored_memory_checks(then, now, space)
    gained = any(getattr(then, name) is None and getattr(now.seen, name) is not None for name in _to_store(now))
    return gained or any(check.verdict != "pass" for check in checks)
