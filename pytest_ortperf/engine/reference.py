"""Carrying out the plan for a baseline entry: pairs, then stored figures."""

from dataclasses import replace

import msgspec

from ..backends.protocol import Backend, Refusal
from ..baseline.schema import ModelEntry
from ..errors import OrtPerfError
from ..host.spawn import interpreter
from ..host.workspace import Workspace
from ..judge import stored
from ..judge.plan import Change, Means, Plan, plan
from ..measure.measurement import Measurement, second_opinion
from ..metrics import Metrics
from ..report.coverage import plan_notes
from ..request import Request
from ..results import Check
from ..subjects.protocol import Comparison, Subject, Unavailable
from .comparison import THAN, in_pairs, metrics_of, stored_memory_checks


def unrecorded(request: Request, why: str | None = None) -> Comparison:
    assert request.baseline
    if not request.baseline.exists:
        return Comparison(verdict="new")
    return Comparison(checks=[Check("baseline", "stale", why or "has no entry in the baseline")])


def against_baseline(
    subject: Subject, first: Measurement, request: Request, space: Workspace
) -> tuple[Measurement, Comparison]:
    """Returns the measurement too, since a doubtful one is taken again."""
    entry = subject.own(request.entry(first.seen.provider))
    if entry is None:
        return second_opinion(first, space), unrecorded(request)
    changes = subject.changes(entry, first)
    if new_runtime := str(entry.runtime) != first.seen.runtime:
        changes.insert(0, Change("runtime", f"{entry.runtime} to {first.seen.runtime}"))
    means = Means(
        subject.stand_ins,
        no_room=first.no_room_for_two(space, entry.model.weight_bytes),
        old_runtime=bool(request.reference_python or (new_runtime and request.fetch_runtime)),
        stored_only=request.settings.compare == "stored",
    )
    chosen, comparison = _paired(subject, entry, changes, means, first, request, space)
    if chosen.stale:
        why = f"has other inputs: {', '.join(change.text for change in chosen.stale[:3])}"
        return second_opinion(first, space), unrecorded(request, why)
    comparison.changes = list(dict.fromkeys(comparison.changes + [c.text for c in changes if c.kind != "content"]))
    comparison.notes += plan_notes(chosen)
    return _with_stored_figures(entry, chosen, comparison, first, space), comparison


def _paired(
    subject: Subject,
    entry: ModelEntry,
    changes: list[Change],
    means: Means,
    now: Measurement,
    request: Request,
    space: Workspace,
) -> tuple[Plan, Comparison]:
    """Whether a stand-in is to be had shows only on trying, so each that is not leads to a new plan."""
    while source := (chosen := plan(changes, means)).source:
        backend = _old_backend(entry, now, request, space) if means.old_runtime else now.job.backend
        try:
            before, notes = subject.stand_in(source, entry, now)
            try:
                comparison = in_pairs(replace(before, backend=backend), now.job, space, chosen.reference, THAN, source)
            except Refusal as error:
                raise Unavailable(f"the {source} did not run ({str(error).splitlines()[0]})") from None
            except OrtPerfError as error:
                raise OrtPerfError(f"while pairing with the {source}: {error}") from None
        except Unavailable as obstacle:
            means = replace(means, obstacles={**means.obstacles, source: str(obstacle)})
            continue
        if means.old_runtime and (ran := comparison.pairs[0].before.runtime) != str(entry.runtime):
            notes.append(f"the reference ran under {ran}, but the baseline was recorded under {entry.runtime}")
        comparison.notes += notes
        return chosen, comparison
    return chosen, Comparison(chosen.reference)


def _old_backend(entry: ModelEntry, now: Measurement, request: Request, space: Workspace) -> Backend:
    if request.reference_python:
        return now.job.backend.under_interpreter(interpreter(request.reference_python, request.folders))
    space.progress(f"fetching {entry.runtime}")
    return now.job.backend.under_runtime(entry.runtime.package, entry.runtime.version, now.hello)


def _with_stored_figures(
    entry: ModelEntry, chosen: Plan, comparison: Comparison, first: Measurement, space: Workspace
) -> Measurement:
    figures = entry.figures_for(first.seen.machine, first.seen.runtime)
    covered = bool(comparison.pairs) and not chosen.uncovered

    def time_checks(metrics: Metrics) -> list[Check]:
        if figures is None or covered:
            return []
        return stored.time_checks(metrics_of(figures), metrics, first.job.settings, THAN)

    now = second_opinion(first, space, time_checks)
    paired = {check.metric for check in comparison.checks}
    settled = covered and any(check.metric == "ram" and check.verdict != "pass" for check in comparison.checks)
    memory = stored_memory_checks(figures, now, space) if figures and not settled else []
    for check in time_checks(now.seen) + memory:
        # Where pairs or identical bytes speak, a stored figure adds only bad news.
        if check.verdict == "improved" and comparison.reference == "unchanged" and check.metric == "infer":
            check = msgspec.structs.replace(check, verdict="pass")
        if check.metric not in paired or check.verdict == "regressed":
            comparison.checks.append(check)
    comparison.checks += stored.placement_checks(entry.cpu_nodes, now.seen.cpu_nodes, THAN)
    if figures is None and comparison.reference == "stored":
        why = f"has nothing to pair with, and no current figures are stored for this machine class ({now.seen.machine})"
        comparison.checks.append(Check("infer", "inconclusive", why))
    elif figures is None and chosen.uncovered:
        comparison.notes.append("no current figures are stored for this machine class, so the runtime went unchecked")
    return now
