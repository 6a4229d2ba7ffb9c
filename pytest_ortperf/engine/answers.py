"""Judging what the two sides answered."""

from dataclasses import dataclass, field

from ..host.workspace import Workspace
from ..judge import agreement
from ..measure.answers import Answers, agrees_with_itself, answers_of
from ..measure.measurement import Measurement
from ..notes import Note
from ..request import Request
from ..results import Agreement, Check
from ..subjects.protocol import Comparison, Subject, TwinnedSubject, Unavailable
from .lookup import look_up


@dataclass
class JudgedAnswers:
    agreement: dict[str, Agreement] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    unchecked: list[Note] = field(default_factory=list)
    other_work: bool = False  # The answers differ in shape or length.


def judge_answers(
    subject: Subject, comparison: Comparison, now: Measurement, request: Request, space: Workspace, *, validated: bool
) -> JudgedAnswers:
    """Hold the answers to `min_cosine` and `min_top1`, and to `validate` unless the subject has `validated` itself.

    What is only worth a note is added to the comparison.
    """
    settings = now.job.settings
    limits = agreement.limits_on_answers(settings)
    if settings.validate is not None and not validated:
        limits.append("validate")
    judged = JudgedAnswers()
    # Every pair tells the shapes of its first answers, even where their values cannot be compared.
    if comparison.pairs:
        pair = comparison.pairs[0]
        if changed := agreement.other_shapes(pair.before.output_shapes, pair.after.output_shapes):
            comparison.notes.append(Note("other_work", shapes=changed))
            judged.other_work = True
    try:
        answers = _answers(subject, comparison, now, request, space, needed=bool(limits))
    except Unavailable as error:
        judged.unchecked.append(Note("no_old_outputs", limits=limits, why=error))
        return judged
    if answers is None:
        return judged
    found = answers.agreement
    if not found:
        if limits:
            judged.unchecked.append(
                Note("random_under_limits" if answers.random else "outputs_not_compared", limits=limits)
            )
        elif answers.random:
            comparison.notes.append(Note("random_outputs"))
        return judged

    judged.agreement = found
    than = subject.against_name or "its baseline"
    checks = {name: agreement.limit_check(found, name, settings, than) for name in limits}
    judged.checks = list(filter(None, checks.values()))
    if unjudged := [name for name in limits if checks[name] is None]:
        judged.unchecked.append(Note("no_rows_of_scores", limits=unjudged))
    judged.other_work |= any(each.resized for each in found.values())
    comparison.notes += subject.agreement_notes(found, comparison.after or now.job)
    return judged


def _answers(
    subject: Subject, comparison: Comparison, now: Measurement, request: Request, space: Workspace, needed: bool
) -> Answers | None:
    """None if there is nothing to compare them with, or no need to."""
    answers = comparison.answers
    today = comparison.after or now.job
    if answers is None and needed and comparison.content_changed:
        if not isinstance(subject, TwinnedSubject):
            raise Unavailable(Note("old_model_not_paired"))
        # A twin's random weights give other outputs, so the old model comes from git.
        old, today = subject.with_real_weights(comparison.before, look_up(subject, now, request).entry, now)
        answers = answers_of(old, today, space) if comparison.pairs else Answers()
    if answers is None:
        return Answers() if subject.against_name else None
    makes_its_own_inputs = not today.feeds()
    if makes_its_own_inputs and not agreement.is_same(answers.agreement) and not agrees_with_itself(today, space):
        return Answers(random=True)
    return answers
