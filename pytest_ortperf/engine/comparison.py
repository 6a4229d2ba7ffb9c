"""Holding a measurement against another job: in pairs, or one after the other if both do not fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from ..baseline.schema import Figures
from ..host.workspace import Workspace
from ..judge import agreement, paired, stored
from ..measure.job import Job
from ..measure.measurement import Measurement, measure
from ..measure.pairs import take_pairs
from ..measure.solo import steady_ram_mb
from ..metrics import METRICS, Metrics
from ..report import coverage
from ..results import Check, Reference
from ..samples import Part, PartTime
from ..subjects.protocol import Comparison, StandIn

THAN = "its baseline"
STORED = [name for name in Figures.__struct_fields__ if name in METRICS]
_UNDOUBTED_GAIN = 0.55
_OTHER_SIDES = {"twin": "its twin", "same model": "its old setup", "old model from git": "its old file"}


def metrics_of(figures: Figures) -> Metrics:
    return Metrics(**{name: getattr(figures, name) for name in STORED})


def stored_time_checks(figures: Figures, now: Measurement) -> list[Check]:
    parts = [PartTime(Part(), part.cpu_ms, part.p50_ms) for part in figures.parts]
    checks = stored.part_checks(parts, now.solo.parts, now.job.settings, THAN)
    return checks + stored.time_checks(metrics_of(figures), now.seen, now.job.settings, THAN)


def stored_memory_checks(figures: Figures, now: Measurement, space: Workspace, paired: bool = False) -> list[Check]:
    """Beside pairs only growth counts, so a gain is not worth the run that confirms it."""
    if paired and (now.seen.ram_mb or 0) <= (figures.ram_mb or 0):
        return stored.memory_checks(metrics_of(figures), now.seen, now.job.settings, THAN)
    return unpaired_memory_checks(metrics_of(figures), lambda: figures.steady_ram_mb, now, space, THAN)


def in_pairs(
    stand_in: StandIn, now: Measurement, space: Workspace, reference: Reference, via: str, kept: bool = False
) -> Comparison:
    """With `kept`, the ratios go into the baseline, and so must be precise."""
    today = stand_in.today or now.job
    other_side = _OTHER_SIDES.get(via) or stand_in.than.removeprefix("at ")
    comparison = Comparison(reference, before=stand_in.job, after=today, other_side=other_side)
    for settings in (today.settings, *today.way.also_paired()):
        assert comparison.before
        before, after = (replace(job, settings=settings) for job in (comparison.before, today))
        pairing = replace(now.pairing(before, space, after), offsets=stand_in.offsets)
        taken = take_pairs(pairing, space, partial(paired.precise if kept else paired.enough, settings=settings))
        judged = {check.metric for check in comparison.checks}
        checks = paired.checks(taken.pairs, taken.deadline, settings, stand_in.than, via)
        comparison.checks += [check for check in checks if check.metric not in judged]
        if paired.untimed(taken.pairs):
            comparison.checks.insert(0, Check("infer", "inconclusive", "could not be timed"))
            comparison.unchecked.append(coverage.UNTIMED)
        else:
            comparison.notes += coverage.parallelism_notes(*paired.view_of_parallelism(taken.pairs, settings))
        comparison.before, comparison.pairs = taken.before, taken.pairs
    comparison.notes += agreement.other_shapes(
        comparison.pairs[0].before.output_shapes, comparison.pairs[0].after.output_shapes
    )
    if now.seen.on_device and today.settings.memory and "vram" not in {check.metric for check in comparison.checks}:
        (comparison.unchecked if now.on_nvidia else comparison.notes).append(coverage.unread_vram(now.on_nvidia))
    runtimes = comparison.pairs[0].before.runtime, comparison.pairs[0].after.runtime
    comparison.changes = [" to ".join(runtimes)] if len(set(runtimes)) > 1 else []
    return comparison


def unpaired_memory_checks(
    then: Metrics, steady_then: Callable[[], float | None], measurement: Measurement, space: Workspace, than: str
) -> list[Check]:
    """The allocator alone can move a peak by half, so a change in RAM counts only if the steady figure shows it too."""
    job = measurement.job
    checks = stored.memory_checks(then, measurement.seen, job.settings, than)
    if job.backend.collects_garbage and then.ram_mb and job.settings.memory and (heap := steady_then()) is not None:
        return stored.memory_checks(Metrics(ram_mb=heap), Metrics(ram_mb=steady_ram_mb(job, space)), job.settings, than)
    for index, check in enumerate(checks):
        doubtful = check.metric == "ram" and check.verdict != "pass" and (check.ratio or 0) > _UNDOUBTED_GAIN
        if doubtful and (before := steady_then()) is not None:
            sides = Metrics(ram_mb=min(before, then.ram_mb or before)), Metrics(ram_mb=steady_ram_mb(job, space))
            (steady,) = stored.memory_checks(*sides, job.settings, than)
            checks[index] = check if steady.verdict == check.verdict else steady
    return checks


def against_rival(
    before: Job, measurement: Measurement, space: Workspace, than: str, today: Job | None = None
) -> Comparison:
    alone = cache(lambda: measure(before, space))
    if crowded := measurement.no_room_for_two(space, before.file_bytes()):
        checks = stored.part_checks(alone().solo.parts, measurement.solo.parts, before.settings, than)
        checks += stored.time_checks(alone().seen, measurement.seen, before.settings, than)
        checks += unpaired_memory_checks(alone().seen, partial(steady_ram_mb, before, space), measurement, space, than)
        comparison = Comparison("model", checks=checks, unchecked=[coverage.crowded(crowded)])
    else:
        comparison = in_pairs(StandIn(before, than, today), measurement, space, "model", "")
    if measurement.seen.cpu_nodes is not None:
        comparison.checks += stored.placement_checks(alone().seen.cpu_nodes, measurement.seen.cpu_nodes, than)
    return comparison
