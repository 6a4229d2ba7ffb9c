"""Turning a measurement into an update of the baseline."""

import math
from dataclasses import replace

import msgspec

from ..baseline.replay import without_folders
from ..baseline.schema import Figures, MeasuredEntry, PartFigures, Trend, Update
from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..judge.acceptance import accepted_ratios, margin
from ..judge.plan import Change
from ..judge.score import score_verdict
from ..measure.measurement import Measurement
from ..measure.solo import steady_ram_mb
from ..request import Request
from ..samples import Pair
from ..subjects.protocol import Comparison, Subject
from .comparison import STORED, stored_memory_checks, stored_time_checks
from .lookup import look_up
from .reference import carry_out, changes_of

_CARRIED = ("accepted", "intervals", "not_compared", "renamed_from", "trend")


def record(
    subject: Subject, now: Measurement, score: float | None, request: Request, space: Workspace
) -> tuple[Update | None, Comparison]:
    """No update if nothing changed, so that the entry stays byte for byte."""
    seen = now.seen
    found = look_up(subject, now, request)
    old = found.entry
    today = subject.identity(now)
    changes = changes_of(subject, old, now) if old else []
    is_same = old is not None and (old.fingerprint, old.runtime) == (today.fingerprint, today.runtime)
    compared = _compared(subject, old, changes, now, request, space) if old and changes and not is_same else None
    draft = subject.draft(old, now, compared or Comparison())
    entry = msgspec.structs.replace(draft.entry, test=request.test, name=request.name)
    unchanged = old is not None and (old.fingerprint, old.runtime) == (entry.fingerprint, entry.runtime)
    comparison = Comparison("unchanged" if unchanged else "none", "pass" if old else "new")
    if old:
        entry = msgspec.structs.replace(entry, **{name: getattr(old, name) for name in _CARRIED})
    if old and compared and not unchanged:
        comparison = compared
        passes = comparison.pairs and not comparison.unchecked and all(c.verdict == "pass" for c in comparison.checks)
        if unchanged := bool(draft.needless_if_it_passes and passes):
            entry = msgspec.structs.replace(old, test=request.test, name=request.name)
        else:
            entry = _with_step(entry, comparison)
        comparison.excuse()
    entry = msgspec.structs.replace(entry, score=_score_to_keep(old if unchanged else None, score, now))
    former = old.key if old and old.key != entry.key else None
    if former:
        entry = msgspec.structs.replace(entry, renamed_from=former[:2])
    comparison.notes += found.notes + draft.notes

    figures = old.figures_for(seen.machine, seen.runtime) if old and unchanged and not found.contested else None
    if figures is None or _moved(figures, now, space):
        values = {name: getattr(seen, name) for name in STORED}
        values["steady_ram_mb"] = _steady_ram_mb(now, [*comparison.pairs, *draft.pairs], space)
        values["values"] = subject.values(now)
        values["parts"] = [PartFigures(t.cpu_ms, t.p50_ms) for t in now.figures.parts if len(now.figures.parts) > 1]
        figures = Figures(entry.fingerprint, seen.runtime, **values)
    elif entry == old and not draft.twin_is_new:
        return None, comparison
    machines = {**(old.machines if old and found.contested else {}), seen.machine: figures}
    return Update(msgspec.structs.replace(entry, machines=machines), dict(draft.twins), former), comparison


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
        return Comparison(unchecked=[str(error).replace(str(space.folder), "...")])


def _steady_ram_mb(now: Measurement, pairs: list[Pair], space: Workspace) -> float | None:
    """The sides of a pair run under the steady allocator too."""
    if not now.job.settings.memory:
        return None
    return pairs[0].after.ram_mb if pairs and now.job.feed_count() == 1 else steady_ram_mb(now.job, space)


def _with_step(entry: MeasuredEntry, comparison: Comparison) -> MeasuredEntry:
    found, trend = accepted_ratios(comparison.checks), entry.trend or Trend()
    gaps = [f"it {check.message}" for check in comparison.checks if check.verdict == "stale"] + comparison.unchecked
    ratios, margins = dict(trend.ratios), dict(trend.margins)
    for name, ratio in found.items():
        ratios[name] = max(round(ratios.get(name, 1) * ratio.estimate, 4), 1e-4)
        margins[name] = round(math.hypot(margins.get(name, 0), margin(ratio)), 4)
    return msgspec.structs.replace(
        entry,
        accepted={name: max(round(ratio.estimate, 3), 1e-3) for name, ratio in found.items()},
        intervals={name: (round(ratio.low, 3), round(ratio.high, 3)) for name, ratio in found.items()},
        # Without the remedy, which is of no use once the step is taken.
        not_compared=without_folders("; ".join(gap.splitlines()[0].partition(". ")[0] for gap in gaps))[:300] or None,
        trend=Trend(trend.gaps + bool(gaps), ratios, margins),
    )


def _moved(then: Figures, now: Measurement, space: Workspace) -> bool:
    """Whether the stored figures would no longer pass, or lack one that is known now."""
    checks = stored_time_checks(then, now) + stored_memory_checks(then, now, space)
    gained = any(getattr(then, name) is None and getattr(now.seen, name) is not None for name in STORED)
    return gained or any(check.verdict != "pass" for check in checks)
