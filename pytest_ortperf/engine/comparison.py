"""Holding a measurement against another job: in pairs, or one after the other if both do not fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

from ..judge import paired, stored
from ..measure.job import Job
from ..measure.machine import free_memory
from ..measure.pairs import take_pairs
from ..measure.solo import steady_ram_mb
from ..measure.workspace import Workspace
from ..results import Check, Metrics, Reference, Verdict
from ..samples import Pair
from ..units import MB, size
from .measurement import Measurement, measure
from .request import Request

_HEADROOM = 1.2
_UNDOUBTED_GAIN = 0.55
_IDLE_WORKERS_MB = 4 * 50  # the pair's own, and the next pair's


@dataclass
class Comparison:
    reference: Reference = "none"
    verdict: Verdict = "pass"  # apart from the checks
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    before: Job | None = None
    pairs: list[Pair] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # of options and runtime


def no_room_for_two(measurement: Measurement, other_weight_bytes: int | None = None) -> str | None:
    model_mb = measurement.metrics.ram_mb or sum(file.stat().st_size for file in measurement.job.model.files) / MB
    other_mb = max(model_mb, (other_weight_bytes or 0) / MB)
    needed, free = (model_mb + other_mb + _IDLE_WORKERS_MB) * MB * _HEADROOM, free_memory()
    if needed <= free:
        return None
    return f"two copies of the model need {size(needed)} of memory and {size(free)} is free"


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
    checks = stored.memory_checks(then, measurement.metrics, job.settings, than)
    for index, check in enumerate(checks):
        doubtful = check.metric == "ram" and check.verdict != "pass" and (check.ratio or 0) > _UNDOUBTED_GAIN
        if doubtful and (before := steady_then()) is not None:
            sides = Metrics(ram_mb=min(before, then.ram_mb or before)), Metrics(ram_mb=steady_ram_mb(job, space))
            (steady,) = stored.memory_checks(*sides, job.settings, than)
            checks[index] = check if steady.verdict == check.verdict else steady
    return checks


def against_model(before: Job, measurement: Measurement, request: Request, space: Workspace, than: str) -> Comparison:
    crowded = no_room_for_two(measurement, before.model.weight_bytes)
    measured_alone = cache(lambda: measure(before, request, space).metrics)
    if crowded:
        then, now, settings = measured_alone(), measurement.metrics, before.settings
        checks = stored.time_checks(then, now, settings, than)
        checks += unpaired_memory_checks(then, partial(steady_ram_mb, before, space), measurement, space, than)
        note = f"{crowded}, so they ran one after the other and time was judged at stored_tolerance"
        comparison = Comparison("model", checks=checks, notes=[note])
    else:
        comparison = in_pairs(before, measurement.job, space, "model", than, "")
    if measurement.metrics.cpu_nodes is not None:
        comparison.checks += stored.placement_checks(measured_alone().cpu_nodes, measurement.metrics.cpu_nodes, than)
    return comparison
