"""Comparing with the merge base of a git ref, for which no baseline is needed."""

from ..host.git import NoHistory
from ..host.workspace import Workspace
from ..measure.measurement import Measurement, second_opinion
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
            return second_opinion(first, space), Comparison(unchecked=unchecked)
        now, comparison = against_baseline(subject, first, request, space)
        comparison.notes.append(f"compared with its baseline, not with {request.base}: {error}")
        return now, comparison
    if not changes and entry:  # the baseline knows of runtimes and options too
        return against_baseline(subject, first, request, space)
    now = second_opinion(first, space)
    if changes is None:
        return now, Comparison(verdict="new", notes=[f"{request.base} does not have it"])

    changes += [change for change in recorded if change.kind != "content"]
    _, comparison = carry_out(subject, entry, changes, now, request, space)
    return now, _accepted(comparison) if entry and not recorded else comparison


def _accepted(comparison: Comparison) -> Comparison:
    """The working tree's baseline was recorded from this very subject, so the change is shown and passes."""
    worse = [check for check in comparison.checks if check.verdict in ("regressed", "stale")]
    comparison.notes += [f"accepted in the baseline: it {check.message}" for check in worse]
    comparison.notes += [f"accepted in the baseline, though {sentence}" for sentence in comparison.unchecked]
    comparison.excuse()
    return comparison
