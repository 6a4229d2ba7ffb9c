"""Judging what the two sides answered."""

from dataclasses import dataclass, field

from ..host.workspace import Workspace
from ..judge import agreement
from ..measure.answers import Answers, agrees_with_itself, answers_of
from ..measure.measurement import Measurement
from ..report import answers as wording
from ..request import Request
from ..results import Agreement, Check
from ..subjects.protocol import Comparison, Model, Subject, Unavailable
from .lookup import look_up


@dataclass
class JudgedAnswers:
    agreement: dict[str, Agreement] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    other_work: bool = False  # The answers differ in shape or length.


def judge_answers(
    subject: Subject, comparison: Comparison, now: Measurement, request: Request, space: Workspace, *, validated: bool
) -> JudgedAnswers:
    """Hold the answers to `min_cosine` and `min_top1`, and to `validate` unless the subject has `validated` itself."""
    settings = now.job.settings
    limits = agreement.limits_on_answers(settings)
    if settings.validate is not None and not validated:
        limits.append("validate")
    judged = _by_shapes_alone(comparison)
    try:
        answers = _answers(subject, comparison, now, request, space, needed=bool(limits))
    except Unavailable as error:
        judged.unchecked.append(wording.without_the_old_side(limits, str(error)))
        return judged
    if answers is None:
        return judged
    found = answers.agreement
    if not found:
        if limits:
            judged.unchecked.append(
                wording.random_under_limits(limits) if answers.random else wording.not_compared(limits)
            )
        elif answers.random:
            judged.notes.append(wording.RANDOM)
        return judged

    judged.agreement = found
    than = subject.rival_name or "its baseline"
    judgement = agreement.judge_limits(found, settings, than)
    judged.checks = judgement.checks
    if "validate" in limits:
        judged.checks.append(agreement.validation_check(found, than))
    if judgement.unjudged:
        judged.unchecked.append(wording.without_a_figure(judgement.unjudged))
    judged.other_work |= any(each.resized for each in found.values())
    judged.notes += subject.agreement_notes(found, comparison.after or now.job)
    return judged


def _answers(
    subject: Subject, comparison: Comparison, now: Measurement, request: Request, space: Workspace, needed: bool
) -> Answers | None:
    """None if there is nothing to compare them with, or no need to."""
    answers = comparison.answers
    today = comparison.after or now.job
    if answers is None and needed and comparison.content_changed:
        if not isinstance(subject, Model):
            raise Unavailable("no pair ran the old code with its old model")
        # A twin's random weights give other outputs, so the old model comes from git.
        old, today = subject.with_real_weights(comparison.before, look_up(subject, now, request).entry, now)
        answers = answers_of(old, today, space) if comparison.pairs else Answers()
    if answers is None:
        return Answers() if subject.rival_name else None
    makes_its_own_inputs = not today.feeds()
    if makes_its_own_inputs and not agreement.is_same(answers.agreement) and not agrees_with_itself(today, space):
        return Answers(random=True)
    return answers


def _by_shapes_alone(comparison: Comparison) -> JudgedAnswers:
    """Every pair tells the shapes of its first answers, even where their values cannot be compared."""
    if not comparison.pairs:
        return JudgedAnswers()
    pair = comparison.pairs[0]
    changed = agreement.other_shapes(pair.before.output_shapes, pair.after.output_shapes)
    return JudgedAnswers(notes=[wording.other_work(changed)] if changed else [], other_work=bool(changed))
