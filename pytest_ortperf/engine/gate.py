"""One measurement, from its subject to its verdict."""

import contextlib
from dataclasses import replace

import msgspec

from ..backends.protocol import Refusal
from ..errors import OrtPerfError, StartOver
from ..host.spawn import interpreter
from ..host.workspace import Workspace
from ..judge.verdict import any_fails, without_gains, worst, worst_of_each
from ..measure.measurement import Measurement, measure, measure_or_leave_to_a_pair, remeasure
from ..measure.pairs import TodayRefused
from ..measure.score import measure_score
from ..notes import Notes
from ..request import Outcome, Request
from ..results import Check, Observation, Result
from ..subjects.protocol import Comparison, Subject, TwinnedSubject
from .answers import judge_answers
from .base import against_base
from .comparison import against_another_job
from .recording import record
from .reference import against_baseline
from .score import judge_score


def run_gate(subject: Subject, request: Request, space: Workspace) -> Outcome:
    if subject.against_name:
        request = replace(request, baseline=None)
    while True:
        with contextlib.suppress(StartOver):
            try:
                return _run_once(subject, request, space)
            except Refusal as error:
                subject.recover(error)
                raise


def _run_once(subject: Subject, request: Request, space: Workspace) -> Outcome:
    now, comparison = _compare(subject, _measure_today(subject, request, space), request, space)
    validation = subject.validate(now, comparison) if isinstance(subject, TwinnedSubject) else []
    checks = now.limit_checks + validation
    score = measure_score(now.job, space) if now.job.settings.score else None

    update = None
    if request.baseline and request.update and not any_fails(checks):
        update, comparison = record(subject, now, score, request, space)
    answers = judge_answers(subject, comparison, now, request, space, validated=bool(validation))
    if any_fails(answers.checks):
        update = None
    unchecked = answers.unchecked + judge_score(score, subject, comparison, now, request, space)
    if request.update:  # An update accepts what cannot be compared.
        comparison.notes += unchecked
    else:
        comparison.unchecked += unchecked
    if answers.other_work:
        comparison.checks = without_gains(comparison.checks)

    result = judged(now.seen, checks + answers.checks, comparison, request)
    result = msgspec.structs.replace(result, agreement=answers.agreement, score=score)
    result, trace = subject.explained(result, now, comparison)
    return Outcome(result, update, trace)


def judged(seen: Observation, checks: list[Check], comparison: Comparison, request: Request) -> Result:
    checks = worst_of_each(checks + comparison.checks)
    verdicts = [comparison.verdict, *(check.verdict for check in checks)]
    if comparison.unchecked:
        verdicts.append("inconclusive")
    notes = Notes(
        [*seen.unworded.remarks, *comparison.notes], comparison.unchecked, comparison.gaps, comparison.other_side
    )
    seen = msgspec.structs.replace(seen, unworded=notes)
    verdict = worst(verdicts)
    # Against the base, a gain is protected as soon as it is merged.
    has_nothing_to_protect = verdict == "improved" and request.base and not request.entry(seen.provider)
    may_be_recorded = request.baseline and not (request.update or has_nothing_to_protect)
    return Result(
        **msgspec.structs.asdict(seen),
        id=request.id,
        name=request.name,
        verdict=verdict,
        reference=comparison.reference,
        checks=checks,
        accept=request.accept if may_be_recorded else None,
    )


def _compare(
    subject: Subject, first: Measurement, request: Request, space: Workspace
) -> tuple[Measurement, Comparison]:
    """The measurement comes back with its figures."""
    if subject.against_name:
        comparison = _against_what_was_given(subject, subject.against_name, first, request, space)
        return remeasure(first.completed(comparison.todays_figures, space), space), comparison
    if not request.baseline or request.update:  # An update compares as it records.
        return remeasure(first, space), Comparison()
    against = against_base if request.base else against_baseline
    return against(subject, first, request, space)


def _against_what_was_given(
    subject: Subject, name: str, first: Measurement, request: Request, space: Workspace
) -> Comparison:
    try:
        other, today = subject.against(first.job)
        if request.reference_python:
            python = interpreter(request.reference_python, request.folders)
            other = replace(other, backend=other.backend.under_interpreter(python))
        return against_another_job(other, first, space, name, today)
    except TodayRefused:
        raise
    except OrtPerfError as error:
        if isinstance(error, Refusal):
            subject.recover(error)
        raise OrtPerfError(f"while comparing with {name}: {error}") from None


def _measure_today(subject: Subject, request: Request, space: Workspace) -> Measurement:
    job = subject.job()
    is_compared = bool(subject.against_name or request.base or (request.entry(job.label) and not request.update))
    job = replace(job, brief=(is_compared or job.is_code) and job.settings.needs_steady_figures_only)
    if job.brief and not request.update and subject.looks_changed(job):
        return measure_or_leave_to_a_pair(job, space)
    return measure(job, space)
