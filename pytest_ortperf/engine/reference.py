"""Carrying out the plan for a baseline entry: pairs, then stored figures."""

from dataclasses import replace
from functools import partial

from ..backends.fetch import NotForThisMachine
from ..backends.protocol import Backend, Refusal
from ..baseline.schema import MeasuredEntry, ModelEntry
from ..errors import OrtPerfError
from ..host.spawn import interpreter
from ..host.workspace import Workspace
from ..judge import plan, stored
from ..judge.plan import AvailableReferences, Change, Source
from ..measure.measurement import Measurement, remeasure
from ..notes import Note
from ..request import Request
from ..results import Check, Reference
from ..sides.pins import admits
from ..subjects.protocol import Comparison, OldSide, Subject, Unavailable
from .comparison import in_pairs
from .lookup import look_up
from .stored import THAN, beside_pairs, covers_the_same_processes, on_other_values

_REFERENCES: dict[Source, Reference] = {"same model": "twin", "twin": "twin", "old model from git": "model"}


def unrecorded(request: Request, why: str | None = None) -> Comparison:
    assert request.baseline
    if not request.baseline.exists:
        return Comparison(verdict="new")
    return Comparison(checks=[Check("baseline", "stale", why or "", note=None if why else Note("no_entry"))])


def against_baseline(
    subject: Subject, first: Measurement, request: Request, space: Workspace
) -> tuple[Measurement, Comparison]:
    """Returns the measurement too, since a doubtful one is taken again."""
    found = look_up(subject, first, request)
    entry = found.entry
    if entry is None:
        return remeasure(first, space), replace(unrecorded(request), notes=found.notes)
    changes = subject.changes(entry, first)
    comparison = carry_out(subject, entry, changes, first, replace(request, base=None), space)
    first = first.completed(comparison.todays_figures, space)
    comparison.notes += found.notes
    if any(check.verdict == "stale" for check in comparison.checks):
        return remeasure(first, space), comparison

    comparison.notes += subject.remarks(entry, first)
    now = _add_stored_figures(subject, entry, comparison, first, space)
    cpu_nodes = entry.cpu_nodes if isinstance(entry, ModelEntry) else None
    comparison.checks += stored.placement_checks(cpu_nodes, now.seen.cpu_nodes, THAN)
    return now, comparison


def _add_stored_figures(
    subject: Subject, entry: MeasuredEntry, comparison: Comparison, first: Measurement, space: Workspace
) -> Measurement:
    # Pairs have shown everything. It has not run alone, or its figures are of its neighbours' imports too.
    if comparison.covered and (comparison.todays_figures or first.job.is_code):
        return remeasure(first, space)
    figures = entry.figures_for(first.seen.machine, first.seen.runtime)
    if not (figures and covers_the_same_processes(figures, first)):
        now = remeasure(first, space)
        if comparison.reference == "stored":
            comparison.checks.append(Check("infer", "inconclusive", note=Note("no_figures", machine=now.seen.machine)))
        return now
    now, checks = beside_pairs(figures, comparison, first, space)
    has_moved = any(check.verdict != "pass" for check in checks)
    values_are_known = bool(figures.values) or entry.knows_values
    if has_moved and values_are_known and figures.values != subject.values(first):
        checks = on_other_values(checks, comparison)
    comparison.checks += checks
    return now


def carry_out(
    subject: Subject,
    entry: MeasuredEntry | None,
    changes: list[Change],
    now: Measurement,
    request: Request,
    space: Workspace,
) -> Comparison:
    """Pair it with the best old side that is to be had, and list what that leaves uncovered."""
    if other_work := plan.other_work(changes):
        return Comparison(checks=[Check("baseline", "stale", note=Note("other_inputs", changes=other_work[:3]))])
    available = _available_references(subject, entry, changes, now, request, space)
    old_runtime = next((change.key for change in changes if change.kind == "runtime"), None)
    comparison = Comparison("stored" if changes or available.stored_only or available.old_runtime else "unchanged")
    unpaired = changes
    obstacles = []
    for source in plan.sources_to_try(changes, available):
        try:
            backend = _old_backend(old_runtime, now, request, space) if available.old_runtime else now.job.backend
            comparison = subject.paired(source, entry, now, backend, partial(_pair, source, now, request, space))
        except Unavailable as obstacle:
            obstacles.append(obstacle)
            continue
        except NotForThisMachine as error:
            if request.base:
                raise
            others = [change for change in changes if change.kind != "runtime"]
            comparison = carry_out(subject, entry, others, now, request, space)
            comparison.notes.append(Note("not_for_this_machine", release=error))
            return comparison
        unpaired = plan.beyond_pairs(changes, available, comparison.left)
        if obstacles:
            comparison.notes.append(Note("weaker_reference", source=source, reasons=obstacles))
        break

    comparison.unchecked += plan.uncovered_notes(unpaired, available, obstacles)
    comparison.covered = bool(comparison.pairs) and comparison.exact and not unpaired
    if not comparison.covered and not request.base:  # Stored figures will judge too, and are of a run alone.
        comparison.todays_figures = None
    changes = changes if comparison.all_changes is None else comparison.all_changes
    comparison.content_changed = plan.has_other_content(changes)
    named = [change.text for change in changes if change.kind != "content"]
    comparison.changes = list(dict.fromkeys(comparison.changes + named))
    recorded = old_runtime or (entry.runtime.release if isinstance(entry, ModelEntry) else None)
    if recorded and comparison.pairs and request.reference_python:
        _check_the_old_runtime(comparison, recorded, today=now.hello.release)
    return comparison


def _check_the_old_runtime(comparison: Comparison, recorded: str, today: str) -> None:
    """The interpreter that the user named may hold another release than the recorded one."""
    ran = comparison.pairs[0].before.runtime
    (package, pin), (its_package, its_version) = recorded.split(" ", 1), ran.split(" ", 1)
    if package == its_package and admits(pin, its_version):
        return
    if recorded == today:
        comparison.notes.append(Note("reference_under", ran=ran, recorded=recorded))
    else:
        comparison.unchecked.append(Note("other_runtime", recorded=recorded, today=today, ran=ran))


def _available_references(
    subject: Subject,
    entry: MeasuredEntry | None,
    changes: list[Change],
    now: Measurement,
    request: Request,
    space: Workspace,
) -> AvailableReferences:
    settings = request.settings
    new_runtime = any(change.kind == "runtime" for change in changes)
    figures = entry and not request.base and entry.figures_for(now.seen.machine, now.seen.runtime)
    stored_only = settings.compare == "stored" and not request.base
    return AvailableReferences(
        ("merge base",) if request.base else subject.old_sources,
        itself=subject.itself,
        no_room=now.no_room_for_two(space, entry.model.weight_bytes if isinstance(entry, ModelEntry) else None),
        old_runtime=bool(request.reference_python or (new_runtime and request.fetch)),
        old_dependencies=bool(request.reference_python or request.fetch),
        stored_only=stored_only,
        figures_suffice=bool(figures) and (stored_only or settings.stored_tolerance <= settings.tolerance),
    )


def _pair(source: Source, now: Measurement, request: Request, space: Workspace, old_side: OldSide) -> Comparison:
    reference = _REFERENCES.get(source, "commit")
    try:
        return in_pairs(old_side, now, space, reference, "" if reference == "commit" else source, request.update)
    except (Refusal, Unavailable):
        raise
    except OrtPerfError as error:
        raise OrtPerfError(f"while pairing with the {source}: {error}") from None


def _old_backend(release: str | None, now: Measurement, request: Request, space: Workspace) -> Backend:
    if request.reference_python:
        return now.job.backend.under_interpreter(interpreter(request.reference_python, request.folders))
    assert release
    space.progress(f"fetching {release}")
    package, _, version = release.partition(" ")
    return now.job.backend.backend_with(package, version, now.hello)
