"""Carrying out the plan for a baseline entry: pairs, then stored figures."""

from dataclasses import replace

import msgspec

from ..backends.protocol import Backend, Refusal
from ..baseline.schema import Figures, MeasuredEntry, ModelEntry
from ..errors import OrtPerfError
from ..host.spawn import interpreter
from ..host.workspace import Workspace
from ..judge import stored
from ..judge.plan import THE_MODEL, Change, Means, Plan, after_pairs, plan
from ..measure.measurement import Measurement, remeasure
from ..measure.pairs import TodayRefused
from ..report import coverage
from ..request import Request
from ..results import Check
from ..subjects.protocol import Comparison, StandIn, Subject, Unavailable
from .comparison import THAN, covers_the_same_processes, in_pairs, stored_memory_checks, stored_time_checks
from .lookup import look_up

_TRIES_IF_IDENTICAL = 3
_BUSY = 0.25  # of the machine


def unrecorded(request: Request, why: str | None = None) -> Comparison:
    assert request.baseline
    if not request.baseline.exists:
        return Comparison(verdict="new")
    return Comparison(checks=[Check("baseline", "stale", why or "has no entry in the baseline")])


def changes_of(subject: Subject, entry: MeasuredEntry, now: Measurement) -> list[Change]:
    then, hello, runtime = entry.runtime, now.hello, []
    if then.release != hello.release:
        runtime.append(Change("runtime", f"{then.release} to {hello.release}"))
    if then.browser != hello.browser:
        runtime.append(Change("fixed", f"{then.browser} to {hello.browser}", "both sides would run in today's browser"))
    return runtime + subject.changes(entry, now)


def against_baseline(
    subject: Subject, first: Measurement, request: Request, space: Workspace
) -> tuple[Measurement, Comparison]:
    """Returns the measurement too, since a doubtful one is taken again."""
    found = look_up(subject, first, request)
    if (entry := found.entry) is None:
        return remeasure(first, space), replace(unrecorded(request), notes=found.notes)
    changes = changes_of(subject, entry, first)
    comparison = carry_out(subject, entry, changes, first, replace(request, base=None), space)
    first = first.completed(comparison.todays_figures, space)
    comparison.notes += found.notes
    if any(check.verdict == "stale" for check in comparison.checks):
        return remeasure(first, space), comparison

    comparison.notes += subject.remarks(entry, first)
    covered = comparison.covered
    figures = entry.figures_for(first.seen.machine, first.seen.runtime)
    if covered and comparison.todays_figures:  # Pairs have shown everything, and it has not run alone.
        now = first
    elif figures and covers_the_same_processes(figures, first):
        now, checks = _stored_checks(figures, comparison, covered, first, space)
        known = figures.values or entry.knows_values
        if known and any(check.verdict != "pass" for check in checks) and figures.values != subject.values(first):
            checks = _on_other_values(checks, comparison, covered or comparison.reference == "unchanged")
        comparison.checks += checks
    else:
        now = remeasure(first, space)
        if comparison.reference == "stored":
            why = f"has nothing to pair with, and no current figures for this machine class ({now.seen.machine})"
            comparison.checks.append(Check("infer", "inconclusive", why))
    comparison.checks += stored.placement_checks(getattr(entry, "cpu_nodes", None), now.seen.cpu_nodes, THAN)
    return now, comparison


def carry_out(
    subject: Subject,
    entry: MeasuredEntry | None,
    changes: list[Change],
    now: Measurement,
    request: Request,
    space: Workspace,
) -> Comparison:
    """Whether a stand-in is to be had shows only on trying, so each that is not leads to a new plan."""
    means, comparison = _means(subject, entry, changes, now, request, space), None
    while comparison is None and (source := (chosen := plan(changes, means)).source):
        backend = _old_backend(entry, now, request, space) if means.old_runtime else now.job.backend
        try:
            chosen, comparison = _paired(
                subject.stand_in(source, entry, now, backend), chosen, means, now, request, space
            )
        except Unavailable as obstacle:
            means = replace(means, obstacles={**means.obstacles, source: str(obstacle)})
    if chosen.stale:
        why = f"has other inputs: {', '.join(change.text for change in chosen.stale[:3])}"
        return Comparison(checks=[Check("baseline", "stale", why)])

    comparison = comparison or Comparison(chosen.reference)
    comparison.content_changed = any(change.kind in ("content", "untracked") for change in changes)
    named = [change.text for change in changes if change.text != THE_MODEL]
    comparison.changes = list(dict.fromkeys(comparison.changes + named))
    comparison.notes += coverage.plan_notes(chosen)
    comparison.unchecked += coverage.unchecked(chosen, means)
    if entry and comparison.pairs and means.old_runtime:
        recorded, today, ran = entry.runtime.release, now.hello.release, comparison.pairs[0].before.runtime
        if ran != recorded != today:
            comparison.unchecked.append(coverage.other_runtime(recorded, today, ran))
        elif ran != recorded:
            comparison.notes.append(f"the reference ran under {ran}, but the baseline was recorded under {recorded}")
    return comparison


def _means(
    subject: Subject,
    entry: MeasuredEntry | None,
    changes: list[Change],
    now: Measurement,
    request: Request,
    space: Workspace,
) -> Means:
    settings, new_runtime = request.settings, any(change.kind == "runtime" for change in changes)
    figures = entry and not request.base and entry.figures_for(now.seen.machine, now.seen.runtime)
    stored_only = settings.compare == "stored" and not request.base
    return Means(
        ("merge base",) if request.base else subject.stand_ins,
        itself=subject.itself,
        remedy=subject.remedy,
        no_room=now.no_room_for_two(space, entry.model.weight_bytes if isinstance(entry, ModelEntry) else None),
        old_runtime=bool(request.reference_python or (new_runtime and request.fetch)),
        old_dependencies=bool(request.reference_python or request.fetch),
        stored_only=stored_only,
        figures_suffice=bool(figures) and (stored_only or settings.stored_tolerance <= settings.tolerance),
    )


def _paired(
    stand_in: StandIn, chosen: Plan, means: Means, now: Measurement, request: Request, space: Workspace
) -> tuple[Plan, Comparison]:
    """The plan comes back with what the pairs turned out to leave uncovered."""
    via = "" if chosen.reference == "commit" else chosen.source or ""
    try:
        comparison = in_pairs(stand_in, now, space, chosen.reference, via, request.update)
    except TodayRefused:
        raise
    except Refusal as error:
        if other := stand_in.instead(error):
            return _paired(other, chosen, means, now, request, space)
        if stand_in.refused:
            return chosen, Comparison(checks=[stand_in.refused(error)])
        raise Unavailable(f"the {chosen.source} did not run ({str(error).splitlines()[0]})") from None
    except OrtPerfError as error:
        raise OrtPerfError(f"while pairing with the {chosen.source}: {error}") from None
    ran = comparison.observed_before
    assert ran
    chosen = after_pairs(chosen, means, stand_in.left(ran))
    comparison.notes += stand_in.notes + stand_in.remarks(ran)
    comparison.covered = stand_in.exact and not chosen.beyond_pairs
    if not comparison.covered:  # Stored figures will judge too, and are of a run alone.
        comparison.todays_figures = None
    return chosen, comparison


def _old_backend(entry: MeasuredEntry | None, now: Measurement, request: Request, space: Workspace) -> Backend:
    if request.reference_python:
        return now.job.backend.under_interpreter(interpreter(request.reference_python, request.folders))
    assert entry
    space.progress(f"fetching {entry.runtime.release}")
    return now.job.backend.under_runtime(entry.runtime.package, entry.runtime.version, now.hello)


def _stored_checks(
    figures: Figures, comparison: Comparison, covered: bool, first: Measurement, space: Workspace
) -> tuple[Measurement, list[Check]]:
    def time_checks(measurement: Measurement) -> list[Check]:
        return [] if covered else stored_time_checks(figures, measurement)

    identical = comparison.reference == "unchanged" and first.job.settings.compare != "stored"
    now = remeasure(first, space, time_checks, _TRIES_IF_IDENTICAL if identical else 1)
    paired = {check.metric for check in comparison.checks}
    settled = covered and any(check.metric == "ram" and check.verdict != "pass" for check in comparison.checks)
    checks = []
    for check in time_checks(now) + ([] if settled else stored_memory_checks(figures, now, space, "ram" in paired)):
        # Where pairs or identical bytes speak, a stored figure adds only bad news.
        if check.verdict != "pass" and comparison.reference == "unchanged" and check.metric not in ("ram", "vram"):
            crowded = identical and check.verdict == "regressed" and now.figures.busy > _BUSY
            if crowded:
                comparison.notes.append(f"it {check.message}, but nothing changed and the machine was busy")
            if crowded or check.verdict == "improved":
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
