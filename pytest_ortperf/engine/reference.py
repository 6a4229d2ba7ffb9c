"""Carrying out the plan for a baseline entry: pairs, then stored figures."""

from dataclasses import replace

import msgspec

from ..backends.protocol import Backend, Refusal
from ..baseline.schema import Figures, ModelEntry
from ..errors import OrtPerfError
from ..host.spawn import interpreter
from ..host.workspace import Workspace
from ..judge import stored
from ..judge.plan import Change, Means, Plan, plan
from ..measure.measurement import Measurement, second_opinion
from ..report import coverage
from ..request import Request
from ..results import Check
from ..subjects.protocol import Comparison, Subject, Unavailable
from .comparison import THAN, in_pairs, stored_memory_checks, stored_time_checks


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
    settings, figures = request.settings, entry.figures_for(first.seen.machine, first.seen.runtime)
    finely = settings.compare == "stored" or settings.stored_tolerance <= settings.tolerance
    means = Means(
        subject.stand_ins,
        remedy=subject.remedy,
        figures_suffice=finely and figures is not None,
        no_room=first.no_room_for_two(space, entry.model.weight_bytes),
        old_runtime=bool(request.reference_python or (new_runtime and request.fetch_runtime)),
        stored_only=request.settings.compare == "stored",
    )
    chosen, comparison = _paired(subject, entry, changes, means, first, request, space)
    if chosen.stale:
        why = f"has other inputs: {', '.join(change.text for change in chosen.stale[:3])}"
        return second_opinion(first, space), unrecorded(request, why)
    comparison.changes = list(dict.fromkeys(comparison.changes + [c.text for c in changes if c.kind != "content"]))
    comparison.notes += subject.remarks(entry, first) + coverage.plan_notes(chosen)
    comparison.unchecked += coverage.unchecked(chosen, means)
    covered = bool(comparison.pairs) and not chosen.beyond_pairs
    if figures:
        now, checks = _stored_checks(figures, comparison, covered, first, space)
        known = figures.values or entry.input_sets is not None  # format 1 kept no digest of the values
        if known and any(check.verdict != "pass" for check in checks) and figures.values != subject.values(first):
            checks = _on_other_values(checks, comparison, covered or comparison.reference == "unchanged")
        comparison.checks += checks
    else:
        now = second_opinion(first, space)
        if comparison.reference == "stored":
            why = f"has nothing to pair with, and no current figures for this machine class ({now.seen.machine})"
            comparison.checks.append(Check("infer", "inconclusive", why))
    comparison.checks += stored.placement_checks(entry.cpu_nodes, now.seen.cpu_nodes, THAN)
    return now, comparison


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
            before = subject.stand_in(source, entry, now)
            try:
                comparison = in_pairs(replace(before, backend=backend), now, space, chosen.reference, THAN, source)
            except Refusal as error:
                raise Unavailable(f"the {source} did not run ({str(error).splitlines()[0]})") from None
            except OrtPerfError as error:
                raise OrtPerfError(f"while pairing with the {source}: {error}") from None
        except Unavailable as obstacle:
            means = replace(means, obstacles={**means.obstacles, source: str(obstacle)})
            continue
        recorded, today, ran = str(entry.runtime), now.seen.runtime, comparison.pairs[0].before.runtime
        if means.old_runtime and ran != recorded != today:
            comparison.unchecked.append(coverage.other_runtime(recorded, today, ran))
        elif ran != recorded and means.old_runtime:
            comparison.notes.append(f"the reference ran under {ran}, but the baseline was recorded under {recorded}")
        return chosen, comparison
    return chosen, Comparison(chosen.reference)


def _old_backend(entry: ModelEntry, now: Measurement, request: Request, space: Workspace) -> Backend:
    if request.reference_python:
        return now.job.backend.under_interpreter(interpreter(request.reference_python, request.folders))
    space.progress(f"fetching {entry.runtime}")
    return now.job.backend.under_runtime(entry.runtime.package, entry.runtime.version, now.hello)


def _stored_checks(
    figures: Figures, comparison: Comparison, covered: bool, first: Measurement, space: Workspace
) -> tuple[Measurement, list[Check]]:
    def time_checks(measurement: Measurement) -> list[Check]:
        return [] if covered else stored_time_checks(figures, measurement)

    now = second_opinion(first, space, time_checks)
    paired = {check.metric for check in comparison.checks}
    settled = covered and any(check.metric == "ram" and check.verdict != "pass" for check in comparison.checks)
    checks = []
    for check in time_checks(now) + ([] if settled else stored_memory_checks(figures, now, space)):
        # Where pairs or identical bytes speak, a stored figure adds only bad news.
        if check.verdict == "improved" and comparison.reference == "unchanged" and check.metric not in ("ram", "vram"):
            check = msgspec.structs.replace(check, verdict="pass")
        if check.metric not in paired or check.verdict == "regressed":
            checks.append(check)
    return now, checks


def _on_other_values(checks: list[Check], comparison: Comparison, cleared: bool) -> list[Check]:
    """Stored figures that moved along with the inputs' values say nothing of the subject.

    Other values alone are no reason to be stale, or unseeded random inputs would be so on every run.
    """
    worse = [check for check in checks if check.verdict == "regressed"]
    if worse and not cleared:
        why = f"was recorded on other input values, which may be why it {worse[0].message}"
        return [Check("baseline", "stale", why)]
    comparison.notes.append("its stored figures were not used, since they were recorded on other input values")
    return []
