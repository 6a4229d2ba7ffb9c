"""Profiling what failed, or what was asked for, and putting the findings into the result."""

import zlib
from dataclasses import replace
from pathlib import Path

import msgspec

from ...baseline import replay
from ...baseline.schema import ModelEntry
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge.attribution import change_to_explain
from ...judge.causes import Cause, feed_causes
from ...judge.profiles import operator_changes, totals
from ...measure.allocator import STEADY_MEMORY
from ...measure.measurement import Measurement
from ...measure.solo import steady_ram_mb
from ...metrics import RAM
from ...report import operators as explain
from ...report.costs import deployment_hints
from ...request import Request
from ...results import Profile, Result
from ...units import number, size
from ...workload.denormals import count_denormals
from ..difference import causes_between, difference
from ..protocol import Comparison
from .job import ModelJob, model_job
from .profiling import Profiled, take_profiles

_FEW, _MANY = 4, 20
_WORTH_A_HINT = 0.1
_STARTUP = ("load", "compile", "first_run")
_CALLS = {"infer", "first_token", "decode", "throughput", "cpu"}
_UNEXPLAINED = {"max_leak_mb", "max_size_mb", "min_cosine", "min_top1"}  # by a profile
_MEMORY = {"ram", "vram", "max_ram_mb", "max_vram_mb"}


def explained(
    result: Result, measurement: Measurement, comparison: Comparison, request: Request, space: Workspace
) -> tuple[Result, bytes | None]:
    """The result with its explanation and profile, and the trace if that is to be kept."""
    failed = {check.metric for check in result.checks if check.verdict in ("regressed", "over-limit")} - _UNEXPLAINED
    wanted = request.settings.profile or request.keep_trace
    if not (failed or wanted or request.always_explain):
        return result, None
    regressed = request.always_explain or any(check.verdict == "regressed" for check in result.checks)
    job, old = (
        model_job(comparison.after or measurement.job),
        model_job(comparison.before) if comparison.before else None,
    )
    job = replace(job, settings=measurement.job.settings)
    jobs = [job, *([old] if old and regressed else [])]
    try:
        feed, peak = _feed_to_blame(result, measurement), wanted or bool(failed & _MEMORY)
        now, *before = take_profiles([each.only([feed]) for each in jobs], space, peak=peak)
        now = _with_highest_peak(now, feed, measurement, space) if peak else now
    except OrtPerfError as error:
        if wanted:
            raise
        return msgspec.structs.replace(result, notes=[*result.notes, f"could not be profiled: {error}"]), None

    result = msgspec.structs.replace(result, profile=now.profile if wanted else None)
    found = request.entry(result.provider)
    entry = found if isinstance(found, ModelEntry) and comparison.reference != "none" else None
    if regressed:
        result = _difference(
            result, failed, (old, job), now.profile, before[0].profile if before else None, entry, comparison
        )
    elif failed and failed <= {"load_ms", "compile_ms"}:  # the time of inference says nothing about these
        model, kernels = job.model, len(now.profile.operators)
        graph = (
            f"{model.node_count} nodes and {size(model.weight_bytes)} of weights"
            if model.weight_bytes is not None
            else "a graph"
        )
        result.explanation.append(f"the model has {graph}, of which {kernels} nodes are left to run")
    elif failed - _MEMORY:
        result.explanation.extend(explain.top_operators(now.profile.operators, _FEW + 1))
        result.details.extend(explain.top_operators(now.profile.operators, _MANY))
    result.explanation.extend(deployment_hints(result, job.settings))
    if failed & _MEMORY and now.profile.peak:
        # Beside a slowdown, the tensors would crowd out the operators.
        if not failed & _CALLS:
            result.explanation.extend(explain.top_tensors(now.profile.peak, _FEW))
        result.details.extend(explain.top_tensors(now.profile.peak, _MANY) + _committed(result))
    if "max_ram_mb" in failed:
        result.explanation.extend(_kept_by_allocator(measurement, space))
    if len(job.feeds()) > 1:
        now.profile.notes.append(
            f"the operators are those of {'token' if job.generates else 'input'} {feed + 1} of {len(job.feeds())}"
        )
    (result.notes if wanted else result.details).extend(now.profile.notes)
    return result, _packed(now.trace) if request.keep_trace else None


def _feed_to_blame(result: Result, measurement: Measurement) -> int:
    """The dearest input of the size that got worse; of all sizes, if none or several did."""
    worse = {(check.metric, check.part) for check in result.checks if check.verdict in ("regressed", "over-limit")}
    solo = measurement.figures
    parts = [timed.part for timed in solo.parts]
    feeds = [feed for part in parts if (part.quantity, part.label) in worse for feed in part.feeds]
    if model_job(measurement.job).generates:  # the latest token that got worse
        return max(feeds, default=0 if ("first_token_ms", "") in worse else parts[-1].feeds[-1])
    return max(feeds, key=lambda feed: solo.feed_ms[feed], default=solo.dearest_feed)


def _with_highest_peak(profiled: Profiled, feed: int, measurement: Measurement, space: Workspace) -> Profiled:
    job, peaks = model_job(measurement.job), [profiled.profile.peak]
    for other in {job.largest_feed(), measurement.figures.dearest_feed} - {feed}:
        peaks += [found.profile.peak for found in take_profiles([job.only([other])], space, peak=True)]
    highest = max(peaks, key=lambda peak: peak.activation_bytes if peak else 0)
    return Profiled(msgspec.structs.replace(profiled.profile, peak=highest), profiled.trace)


def _difference(
    result: Result,
    failed: set[str],
    jobs: tuple[ModelJob | None, ModelJob],
    now: Profile,
    before: Profile | None,
    entry: ModelEntry | None,
    comparison: Comparison,
) -> Result:
    if before:
        then = totals(before.operators)
    else:
        then = {kind: (item.nodes, item.share) for kind, item in entry.operators.items()} if entry else {}
    changes = operator_changes(then, totals(now.operators)) if then else []
    about_time = changes and (not failed or failed & _CALLS) and not deployment_hints(result, jobs[1].settings)
    measured = change_to_explain(result.checks) if about_time else None
    profiles = (before.operators, now.operators) if before else None
    found = difference(changes, profiles, _causes(*jobs, comparison), measured)
    lines = [f"cause: {cause}" if failed else f"changed: {cause}" for cause in found.causes]
    lines += explain.change_table("operator", found.rows, explain.node_counts(found.rows)) + found.remarks
    figures = entry.machines.get(result.machine) if entry else None
    for metric, field, unit in (("startup", "startup", "ms"), ("ram", "peaks", "MB")):
        if metric in failed and comparison.pairs:
            sides = [explain.median_by_phase(comparison.pairs, side, field) for side in ("before", "after")]
            lines += explain.phase_growth(sides[0], sides[1], unit)
        elif metric in failed and metric == "startup" and figures:
            sides = [{phase: getattr(side, f"{phase}_ms") or 0 for phase in _STARTUP} for side in (figures, result)]
            lines += explain.phase_growth(sides[0], sides[1], unit)
    old = jobs[0].model if jobs[0] else entry.model if entry else None
    weights = [
        size(count) for count in (old and old.weight_bytes, jobs[1].model.weight_bytes) if isinstance(count, int)
    ]
    if len(set(weights)) > 1 and (failed - _CALLS or not found.causes):
        lines.append(f"changed: weights {' to '.join(weights)}")
    details = explain.share_table(changes, _MANY)
    return msgspec.structs.replace(result, explanation=lines, details=details, operator_changes=found.rows)


def _causes(old: ModelJob | None, new: ModelJob, comparison: Comparison) -> list[Cause]:
    options = replay.differences(replay.portable(old.setup), replay.portable(new.setup)).values() if old else ()
    changed = list(dict.fromkeys([*comparison.changes, *options]))
    causes = [Cause(f"the setup changed: {'; '.join(changed)}")] * bool(changed)
    if old is None:
        return causes
    fed = [{name: ["x".join(map(str, info.shape))] for name, info in job.inputs().items()} for job in (old, new)]
    causes += feed_causes("it", *fed) + causes_between(old.model.path, new.model.path)
    if old.model.path != new.model.path and (count := count_denormals(new.model)) > 2 * count_denormals(old.model):
        causes.append(Cause(f"{count:,} of its weights are now denormal", fallback=True))
    return causes


def _kept_by_allocator(measurement: Measurement, space: Workspace) -> list[str]:
    peak, steady = measurement.seen.ram_mb, steady_ram_mb(measurement.job, space)
    if peak is None or steady is None or peak <= steady * RAM.allowed(_WORTH_A_HINT, steady):
        return []
    setting = " ".join(map("=".join, STEADY_MEMORY.items()))
    return [f"glibc kept freed memory, which varies between runs: with {setting} the peak is {number(steady)} MB"]


def _committed(result: Result) -> list[str]:
    held = result.memory.get("infer")
    if held is None or held.committed_mb is None:
        return []
    return [f"after inference: {number(held.kept_mb)} MB resident, {number(held.committed_mb)} MB committed"]


def _packed(trace: Path) -> bytes:
    return zlib.compress(trace.read_bytes(), 1)
