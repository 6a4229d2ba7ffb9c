"""Judging today's score. The baseline records the old one, so neither the old weights nor their machine is needed."""

from dataclasses import replace

from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..judge.score import SCORE, score_check
from ..measure.job import Job
from ..measure.measurement import Measurement
from ..measure.score import measure_score
from ..notes import Note
from ..request import Request
from ..results import Check
from ..subjects.protocol import Comparison, Subject
from .answers import JudgedAnswers
from .lookup import look_up
from .stored import THAN


def judge_score(
    subject: Subject, comparison: Comparison, other: Job | None, now: Measurement, request: Request, space: Workspace
) -> JudgedAnswers:
    settings = now.job.settings
    if settings.score is None:
        return JudgedAnswers()
    judged = JudgedAnswers(score=measure_score(now.job, space))
    assert judged.score is not None
    entry = look_up(subject, now, request).entry if request.baseline else None
    # A twin's weights are random, so its score would mean nothing.
    old_side = other or (comparison.before if request.base and comparison.reference != "twin" else None)

    if entry and entry.score is not None:
        before, than = entry.score, THAN
    elif old_side:
        than = subject.against_name or str(request.base)
        try:
            before = measure_score(replace(old_side, settings=settings), space)
        except OrtPerfError as error:
            judged.unchecked.append(Note("no_old_score", than=than, why=error))
            return judged
    else:
        if entry and not request.update:
            judged.checks.append(Check(SCORE, "stale", note=Note("no_recorded_score")))
        return judged

    check = score_check(before, judged.score, settings.max_score_drop, than)
    if check.verdict == "regressed" and (again := measure_score(now.job, space)) != judged.score:
        # Chance alone must not fail a test.
        judged.unchecked.append(Note("random_score", first=judged.score, second=again))
        if score_check(before, again, settings.max_score_drop, than).verdict != "regressed":
            return judged
    if not request.update:
        judged.checks.append(check)
    elif check.verdict != "pass":
        judged.notes.append(Note("accepted", check=check))
    return judged
