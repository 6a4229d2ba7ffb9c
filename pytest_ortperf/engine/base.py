"""Comparing with the merge base of a git ref, for which no baseline is needed."""

from ..baseline.file import MOST_BYTES
from ..baseline.schema import MeasuredEntry
from ..host.git import GitError, NoHistory, Repository
from ..host.workspace import Workspace
from ..judge.verdict import any_fails
from ..measure.measurement import Measurement, remeasure
from ..notes import Note
from ..request import Request
from ..subjects.protocol import Comparison, Subject, Unavailable
from .lookup import look_up
from .reference import against_baseline, carry_out


def against_base(
    subject: Subject, first: Measurement, request: Request, space: Workspace
) -> tuple[Measurement, Comparison]:
    assert request.base
    entry = look_up(subject, first, request).entry
    since_the_entry = subject.changes(entry, first) if entry else []
    try:
        changes = subject.changes_since(request.base, first)
    except (Unavailable, NoHistory) as error:
        if entry is None:
            return remeasure(first, space), Comparison(
                unchecked=[Note("without_the_base", ref=request.base, why=error)]
            )
        now, comparison = against_baseline(subject, first, request, space)
        comparison.notes.append(Note("baseline_for_the_base", ref=request.base, why=error))
        return now, comparison
    if not changes and entry:  # The baseline knows of runtimes and options too.
        return against_baseline(subject, first, request, space)
    if changes is None:
        return remeasure(first, space), Comparison(verdict="new", notes=[Note("new_since_the_base", ref=request.base)])

    changes += [change for change in since_the_entry if change.kind != "content"]
    comparison = carry_out(subject, entry, changes, first, request, space)
    now = remeasure(first.completed(comparison.todays_figures, space), space)
    if changes:
        comparison.notes += subject.remarks(entry, now)
    if entry is None or _is_clear(comparison):
        return now, comparison
    since_the_entry = subject.changes(entry, now)  # Only now is it known what a user's code has used.
    if not since_the_entry:
        _accept(comparison)
    elif _updated_since(request.base, entry, request):  # The branch went on after its update.
        _, since_the_update = against_baseline(subject, now, request, space)
        if _is_clear(since_the_update):
            _accept(comparison)
    return now, comparison


def _is_clear(comparison: Comparison) -> bool:
    return not (comparison.unchecked or any_fails(comparison.checks))


def _updated_since(ref: str, entry: MeasuredEntry, request: Request) -> bool:
    repository = Repository.around(request.folders[0])
    path = request.baseline_path.resolve()
    try:
        name = f"{repository.merge_base(ref)}:{path.relative_to(repository.root).as_posix()}"
        return entry.fingerprint.encode() not in repository.read(name, MOST_BYTES)
    except (GitError, ValueError):  # The merge base had no baseline.
        return True


def _accept(comparison: Comparison) -> None:
    """The working tree's baseline has accepted what it costs, so the change is shown and passes."""
    worse = [check for check in comparison.checks if check.verdict in ("regressed", "stale")]
    comparison.notes += [Note("accepted_in_the_baseline", check=check) for check in worse]
    comparison.notes += [Note("accepted_unchecked", unchecked=note) for note in comparison.unchecked]
    comparison.accept()
