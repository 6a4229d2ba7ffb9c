"""Judging today's score. The baseline records the old one, so neither the old weights nor their machine is needed."""

from dataclasses import dataclass, field, replace

from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..judge.score import SCORE, score_check
from ..measure.job import Job
from ..measure.measurement import Measurement
from ..measure.score import measure_score
from ..report import answers as wording
from ..request import Request
from ..results import Check
from ..subjects.protocol import Comparison, Subject
from .lookup import look_up
from .stored import THAN


@dataclass
class JudgedScore:
    score: float | None = None
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)


def judge_score(
    subject: Subject, comparison: Comparison, rival: Job | None, now: Measurement, request: Request, space: Workspace
) -> JudgedScore:
    settings = now.job.settings
    if settings.score is None:
        return JudgedScore()
    judged = JudgedScore(measure_score(now.job, space))
    assert judged.score is not None
    entry = look_up(subject, now, request).entry if request.baseline else None
    # A twin's weights are random, so its score would mean nothing.
    old_side = rival or (comparison.before if request.base and comparison.reference != "twin" else None)

    if entry and entry.score is not None:
        before, than = entry.score, THAN
    elif old_side:
        than = subject.rival_name or str(request.base)
        try:
            before = measure_score(replace(old_side, settings=settings), space)
        except OrtPerfError as error:
            judged.unchecked.append(wording.without_the_old_score(than, str(error)))
            return judged
    else:
        if entry and not request.update:
            judged.checks.append(Check(SCORE, "stale", "has no score in the baseline"))
        return judged

    check = score_check(before, judged.score, settings.max_score_drop, than)
    if check.verdict == "regressed" and (again := measure_score(now.job, space)) != judged.score:
        # Chance alone must not fail a test.
        judged.unchecked.append(wording.random_score(judged.score, again))
        if score_check(before, again, settings.max_score_drop, than).verdict != "regressed":
            return judged
    if not request.update:
        judged.checks.append(check)
    elif check.verdict != "pass":
        judged.notes.append(f"accepted: it {check.message}")
    return judged
