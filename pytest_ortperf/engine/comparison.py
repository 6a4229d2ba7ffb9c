"""Holding a measurement against another job: in pairs, or one after the other if both do not fit."""

from collections.abc import Callable
from functools import cache, partial

from ..baseline.schema import Figures
from ..host.workspace import Workspace
from ..judge import paired, stored
from ..measure.job import Job
from ..measure.measurement import Measurement, measure
from ..measure.pairs import take_pairs
from ..measure.solo import steady_ram_mb
from ..metrics import METRICS, Metrics
from ..results import Check, Reference
from ..subjects.protocol import Comparison

THAN = "its baseline"
STORED = [name for name in Figures.__struct_fields__ if name in METRICS]
_UNDOUBTED_GAIN = 0.55


def metrics_of(figures: Figures) -> Metrics:
    return Metrics(**{name: getattr(figures, name) for name in STORED})


def stored_memory_checks(figures: Figures, now: Measurement, space: Workspace) -> list[Check]:
    return unpaired_memory_checks(metrics_of(figures), lambda: figures.steady_ram_mb, now, space, THAN)


def in_pairs(before: Job, after: Job, space: Workspace, reference: Reference, than: str, via: str) -> Comparison:
    old, new = before.setup, after.setup
    same_threads = (old.threads, old.serial) == (new.threads, new.serial)
    clocks = paired.Clocks.choose(new.on_device, old.serial and new.serial, same_threads)
    settings = after.settings
    pairs, deadline = take_pairs(before, after, space, partial(paired.enough, clocks=clocks, settings=settings))
    notes = []
    if clocks.cpu and clocks.wall and new.threads != 1 and sum(pair.quiet for pair in pairs) < 2:
        notes.append("the machine was busy, so only CPU time was judged, which does not show lost parallelism")
    checks = paired.checks(pairs, deadline, clocks, settings, than, via)
    runtimes = pairs[0].before.runtime, pairs[0].after.runtime
    changes = [" to ".join(runtimes)] if len(set(runtimes)) > 1 else []
    return Comparison(reference, checks=checks, notes=notes, before=before, pairs=pairs, changes=changes)


def unpaired_memory_checks(
    then: Metrics, steady_then: Callable[[], float | None], measurement: Measurement, space: Workspace, than: str
) -> list[Check]:
    """The allocator alone can move a peak by half, so a change in RAM counts only if the steady figure shows it too."""
    job = measurement.job
    checks = stored.memory_checks(then, measurement.seen, job.settings, than)
    for index, check in enumerate(checks):
        doubtful = check.metric == "ram" and check.verdict != "pass" and (check.ratio or 0) > _UNDOUBTED_GAIN
        if doubtful and (before := steady_then()) is not None:
            sides = Metrics(ram_mb=min(before, then.ram_mb or before)), Metrics(ram_mb=steady_ram_mb(job, space))
            (steady,) = stored.memory_checks(*sides, job.settings, than)
            checks[index] = check if steady.verdict == check.verdict else steady
    return checks


def against_rival(before: Job, measurement: Measurement, space: Workspace, than: str) -> Comparison:
    measured_alone = cache(lambda: measure(before, space).seen)
    if crowded := measurement.no_room_for_two(space, before.file_bytes()):
        then, now, settings = measured_alone(), measurement.seen, before.settings
        checks = stored.time_checks(then, now, settings, than)
        checks += unpaired_memory_checks(then, partial(steady_ram_mb, before, space), measurement, space, than)
        note = f"{crowded}, so they ran one after the other and time was judged at stored_tolerance"
        comparison = Comparison("model", checks=checks, notes=[note])
    else:
        comparison = in_pairs(before, measurement.job, space, "model", than, "")
    if measurement.seen.cpu_nodes is not None:
        comparison.checks += stored.placement_checks(measured_alone().cpu_nodes, measurement.seen.cpu_nodes, than)
    return comparison
