"""Comparing with the merge base of a git ref, for which no baseline is needed."""

from ..baseline.file import MOST_BYTES
from ..baseline.schema import MeasuredEntry
from ..host.git import GitError, NoHistory, Repository
from ..host.workspace import Workspace
from ..judge.verdict import FAILING
from ..measure.measurement import Measurement, remeasure
from ..request import Request
from ..subjects.protocol import Comparison, Subject, Unavailable
from .lookup import look_up
from .reference import against_baseline, carry_out, changes_of


def against_base(
    subject: Subject, first: Measurement, request: Request, space: Workspace
) -> tuple[Measurement, Comparison]:
    assert request.base
    entry = look_up(subject, first, request).entry
    recorded = changes_of(subject, entry, first) if entry else []
    try:
        changes = subject.changes_since(request.base, first)
    except (Unavailable, NoHistory) as error:
        if entry is None:
            unchecked = [f"it was not compared with {request.base}: {error}"]
            return remeasure(first, space), Comparison(unchecked=unchecked)
        now, comparison = against_baseline(subject, first, request, space)
        comparison.notes.append(f"compared with its baseline, not with {request.base}: {error}")
        return now, comparison
    if not changes and entry:  # the baseline knows of runtimes and options too
        return against_baseline(subject, first, request, space)
    if changes is None:
        return remeasure(first, space), Comparison(verdict="new", notes=[f"{request.base} does not have it"])

    changes += [change for change in recorded if change.kind != "content"]
    comparison = carry_out(subject, entry, changes, first, request, space)
    now = remeasure(first.completed(comparison.todays_figures, space), space)
    comparison.notes += subject.remarks(entry, now) if changes else []
    if entry is None or not (comparison.unchecked or any(check.verdict in FAILING for check in comparison.checks)):
        return now, comparison
    if recorded and _updated_since(request.base, entry, request):  # the branch went on after its update
        _, since = against_baseline(subject, now, request, space)
        return now, comparison if since.unchecked or any(c.verdict in FAILING for c in since.checks) else _accepted(
            comparison
        )
    return now, comparison if recorded else _accepted(comparison)


def _updated_since(ref: str, entry: MeasuredEntry, request: Request) -> bool:
    repository, path = Repository.around(request.folders[0]), request.baseline_path.resolve()
    try:
        name = f"{repository.merge_base(ref)}:{path.relative_to(repository.root).as_posix()}"
        return entry.fingerprint.encode() not in repository.read(name, MOST_BYTES)
    except (GitError, ValueError):  # it had no baseline
        return True


def _accepted(comparison: Comparison) -> Comparison:
    """The working tree's baseline has accepted what it costs, so the change is shown and passes."""
    worse = [check for check in comparison.checks if check.verdict in ("regressed", "stale")]
    comparison.notes += [f"accepted in the baseline: it {check.message}" for check in worse]
    comparison.notes += [f"accepted in the baseline, though {sentence}" for sentence in comparison.unchecked]
    comparison.excuse()
    return comparison
