"""Holding a measurement against another job: in pairs, or one after the other if both do not fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from ..baseline.schema import Figures
from ..host import vram
from ..host.workspace import Workspace
from ..judge import paired, stored
from ..judge.series import series_of
from ..measure.job import Job
from ..measure.measurement import Measurement, measure
from ..measure.pairs import Paired, Pairing, take_pairs
from ..measure.solo import steady_ram_mb
from ..metrics import METRICS, Metrics
from ..report import coverage
from ..report.comparisons import checks_of, coarse_view_notes
from ..results import Check, Reference
from ..samples import Part, PartTime
from ..subjects.protocol import Comparison, StandIn

THAN = "its baseline"
STORED = [name for name in Figures.__struct_fields__ if name in METRICS]
_WORSE = ("regressed", "inconclusive")
_UNDOUBTED_GAIN = 0.55
_OTHER_SIDES = {"twin": "its twin", "same model": "its old setup", "old model from git": "its old file"}


def metrics_of(figures: Figures) -> Metrics:
    return Metrics(**{name: getattr(figures, name) for name in STORED})


def covers_the_same_processes(figures: Figures, now: Measurement) -> bool:
    """Before format 4, which has serving_mb, figures left out the children."""
    return not now.figures.has_children or figures.serving_mb is not None or figures.ram_mb is None


def stored_time_checks(figures: Figures, now: Measurement) -> list[Check]:
    parts = [PartTime(Part(), part.cpu_ms, part.p50_ms) for part in figures.parts]
    checks = stored.part_checks(parts, now.figures.parts, now.job.settings, THAN)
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
    need = paired.need_for_an_update if kept else paired.need_for_a_verdict

    def compare(pairing: Pairing, how: str = via) -> tuple[Paired, list[Check]]:
        settings = pairing.after.settings
        taken = take_pairs(pairing, space, lambda pairs: need(paired.findings(pairs, settings, stand_in.offsets)))
        return taken, checks_of(paired.findings(taken.pairs, settings, stand_in.offsets), stand_in.than, how)

    pairing = now.pairing(replace(stand_in.job, settings=today.settings), today)
    first, checks = compare(replace(pairing, compare_answers=stand_in.compare_answers))
    taken = first
    for settings in today.scenario.also_paired():
        pairing = now.pairing(replace(stand_in.job, settings=settings), replace(today, settings=settings))
        taken, more = compare(pairing)
        checks += [check for check in more if check.metric not in {each.metric for each in checks}]
    if not taken.pairs[0].same_threads:
        # More threads would hide more work, and a busy machine blurs what they gain, so the rest is judged by itself.
        alike = replace(pairing, before=pairing.before.on_one_thread(), after=pairing.after.on_one_thread())
        if not alike.before.does_the_same_as(alike.after):
            _, more = compare(alike, ", ".join(filter(None, [via, "on one thread"])))
            timed = {timing.part.quantity for timing in taken.pairs[0].timings}
            checks = [check for check in more if check.metric in timed and check.verdict in _WORSE] + checks

    pair = first.pairs[0]
    comparison = Comparison(
        reference=reference,
        checks=checks,
        notes=coarse_view_notes(series_of(taken.pairs), today.settings.tolerance),
        before=stand_in.job,
        after=today,
        pairs=taken.pairs,
        observed_before=first.before,
        todays_figures=first.today,
        answers=first.answers,
        other_side=_OTHER_SIDES.get(via) or stand_in.than.removeprefix("at "),
    )
    if now.seen.on_device and today.settings.memory and "vram" not in {check.metric for check in checks}:
        has_remedy = now.on_nvidia and vram.can_list_processes()
        (comparison.unchecked if has_remedy else comparison.notes).append(coverage.unread_vram(has_remedy))
    if pair.before.runtime != pair.after.runtime:
        comparison.changes = [f"{pair.before.runtime} to {pair.after.runtime}"]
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
        measurement = measurement.completed(None, space)
        checks = stored.part_checks(alone().figures.parts, measurement.figures.parts, before.settings, than)
        checks += stored.time_checks(alone().seen, measurement.seen, before.settings, than)
        checks += unpaired_memory_checks(alone().seen, partial(steady_ram_mb, before, space), measurement, space, than)
        comparison = Comparison("model", checks=checks, unchecked=[coverage.crowded(crowded)])
    else:
        comparison = in_pairs(StandIn(before, than, today, compare_answers=True), measurement, space, "model", "")
    if measurement.seen.cpu_nodes is not None:
        comparison.checks += stored.placement_checks(alone().seen.cpu_nodes, measurement.seen.cpu_nodes, than)
    return comparison
