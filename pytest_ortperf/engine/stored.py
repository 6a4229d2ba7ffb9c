"""Holding a measurement against figures that were taken at another time. Pairs, where there are any, say more."""

from collections.abc import Callable

import msgspec

from ..baseline.schema import Figures
from ..host.workspace import Workspace
from ..judge import stored
from ..measure.measurement import Measurement, remeasure
from ..measure.solo import steady_ram
from ..metrics import METRICS, Metrics
from ..notes import Note
from ..results import Check
from ..samples import Part, PartTime, SteadyRam
from ..subjects.protocol import Comparison

THAN = "its baseline"
STORED = [name for name in Figures.__struct_fields__ if name in METRICS]

_TRIES_IF_IDENTICAL = 3
_BUSY = 0.25  # of the machine
_UNDOUBTED_GAIN = 0.55  # The allocator alone does not bring a peak down to this ratio.


def covers_the_same_processes(figures: Figures, now: Measurement) -> bool:
    """Before format 4, which has serving_mb, figures left out the children."""
    return not now.figures.has_children or figures.serving_mb is not None or figures.ram_mb is None


def beside_pairs(
    figures: Figures, comparison: Comparison, first: Measurement, space: Workspace
) -> tuple[Measurement, list[Check]]:
    """What stored figures add to the comparison. A doubtful measurement is taken again, so it is returned too."""

    def time_checks(measurement: Measurement) -> list[Check]:
        return [] if comparison.covered else stored_time_checks(figures, measurement)

    is_unchanged = comparison.reference == "unchanged"
    is_identical = is_unchanged and first.job.settings.compare != "stored"
    now = remeasure(first, space, time_checks, _TRIES_IF_IDENTICAL if is_identical else 1)
    checks = time_checks(now)
    paired = {check.metric for check in comparison.checks}
    ram_has_moved = any(check.metric == "ram" and check.verdict != "pass" for check in comparison.checks)
    if not (comparison.covered and ram_has_moved):
        checks += stored_memory_checks(figures, now, space, paired="ram" in paired)

    kept = []
    for check in checks:
        # The same bytes cannot have got faster, and on a busy machine they have not got slower.
        if is_unchanged and check.metric not in ("ram", "vram"):
            blames_the_machine = is_identical and check.verdict == "regressed" and now.figures.busy > _BUSY
            if blames_the_machine:
                comparison.notes.append(Note("slower_on_a_busy_machine", check=check))
            if blames_the_machine or check.verdict == "improved":
                check = msgspec.structs.replace(check, verdict="pass")
        if check.metric not in paired or check.verdict == "regressed":  # Beside pairs it adds only bad news.
            kept.append(check)
    return now, kept


def on_other_values(checks: list[Check], comparison: Comparison) -> list[Check]:
    """Stored figures that moved along with the inputs' values say nothing of the subject.

    Other values alone are no reason to be stale, or unseeded random inputs would be so on every run.
    """
    worse = [check for check in checks if check.verdict == "regressed"]
    if worse and not (comparison.covered or comparison.reference == "unchanged"):
        return [Check("baseline", "stale", note=Note("worse_on_other_values", worse=worse[0]))]
    comparison.notes.append(Note("other_values"))
    return []


def stored_time_checks(figures: Figures, now: Measurement) -> list[Check]:
    parts = [PartTime(Part(), part.cpu_ms, part.p50_ms) for part in figures.parts]
    checks = stored.part_checks(parts, now.figures.parts, now.job.settings, THAN)
    return checks + stored.time_checks(_metrics_of(figures), now.seen, now.job.settings, THAN)


def stored_memory_checks(figures: Figures, now: Measurement, space: Workspace, paired: bool = False) -> list[Check]:
    """Beside pairs only growth counts, so a gain is not worth the run that confirms it."""
    then = _metrics_of(figures)
    if not now.job.needs_its_own_process:  # Its memory then depends on which other tests the run has.
        return []
    if paired and (now.seen.ram_mb or 0) <= (figures.ram_mb or 0):
        return stored.memory_checks(then, now.seen, now.job.settings, THAN)
    steady = None if figures.steady_ram_mb is None else SteadyRam(figures.steady_ram_mb, figures.code_mb)
    return unpaired_memory_checks(then, lambda: steady, now, space, THAN)


def unpaired_memory_checks(
    then: Metrics, steady_then: Callable[[], SteadyRam | None], now: Measurement, space: Workspace, than: str
) -> list[Check]:
    """The allocator alone can move a peak by half, so a change in RAM counts only if the steady figure shows it too."""
    job = now.job

    def steady_checks(before_mb: float, code_mb: float | None) -> list[Check]:
        today = steady_ram(job, space)
        if today and today.code_mb is not None and code_mb is not None:  # As in a pair, machine code is not compared.
            before_mb += today.code_mb - code_mb
        today_mb = today.ram_mb if today else None
        return stored.memory_checks(Metrics(ram_mb=before_mb), Metrics(ram_mb=today_mb), job.settings, than)

    # Where a collector frees memory, the peak depends on when it ran, so only the steady figure is judged.
    if job.backend.collects_garbage and then.ram_mb and job.settings.memory and (before := steady_then()) is not None:
        return steady_checks(before.ram_mb, before.code_mb)
    checks = []
    for check in stored.memory_checks(then, now.seen, job.settings, than):
        is_doubtful = check.metric == "ram" and check.verdict != "pass" and (check.ratio or 0) > _UNDOUBTED_GAIN
        if is_doubtful and (before := steady_then()) is not None:
            (steady,) = steady_checks(min(before.ram_mb, then.ram_mb or before.ram_mb), before.code_mb)
            if steady.verdict != check.verdict:
                check = steady
        checks.append(check)
    return checks


def _metrics_of(figures: Figures) -> Metrics:
    return Metrics(**{name: getattr(figures, name) for name in STORED})
