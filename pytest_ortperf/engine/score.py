"""Judging today's score. The baseline records the old one, so neither the old weights nor their machine is needed."""

from dataclasses import replace

from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..judge.score import SCORE, score_check, score_verdict
from ..measure.measurement import Measurement
from ..measure.score import measure_score
from ..notes import Note
from ..request import Request
from ..results import Check
from ..subjects.protocol import Comparison, Subject
from .lookup import look_up
from .stored import THAN


def judge_score(
    score: float | None, subject: Subject, comparison: Comparison, now: Measurement, request: Request, space: Workspace
) -> list[Note]:
    """Add the score's check to the comparison. Returns what is left unchecked."""
    if score is None:
        return []
    settings = now.job.settings
    entry = look_up(subject, now, request).entry if request.baseline else None
    # A twin's weights are random, so its score would mean nothing.
    is_with_the_base = request.base and not request.update and comparison.reference != "twin"
    old_side = comparison.against or (comparison.before if is_with_the_base else None)

    if entry and entry.score is not None:
        before, than = entry.score, THAN
    elif old_side:
        than = subject.against_name or str(request.base)
        try:
            before = measure_score(replace(old_side, settings=settings), space)
        except OrtPerfError as error:
            return [Note("no_old_score", than=than, why=error)]
    else:
        if entry and not request.update:
            comparison.checks.append(Check(SCORE, "stale", note=Note("no_recorded_score")))
        return []

    unchecked = []
    check = score_check(before, score, settings.max_score_drop, than)
    if check.verdict == "regressed" and (again := measure_score(now.job, space)) != score:
        # Chance alone must not fail a test.
        unchecked.append(Note("random_score", first=score, second=again))
        if score_verdict(before, again, settings.max_score_drop) != "regressed":
            return unchecked
    if not request.update:
        comparison.checks.append(check)
    elif check.verdict != "pass":
        comparison.notes.append(Note("accepted", check=check))
    return unchecked
