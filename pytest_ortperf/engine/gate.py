"""One measurement, from its subject to its verdict."""

import functools
from dataclasses import replace

import msgspec

from ..errors import OrtPerfError
from ..host.spawn import interpreter
from ..host.workspace import Workspace
from ..judge.verdict import FAILING, worst, worst_of_each
from ..measure.figures import spread
from ..measure.measurement import Measurement, measure, measure_or_leave_to_a_pair, remeasure
from ..measure.pairs import TodayRefused
from ..request import Outcome, Request
from ..results import Check, Observation, Result, Verdict
from ..subjects.protocol import Comparison, Model, Subject
from .answers import judge_answers, without_gains
from .base import against_base
from .comparison import against_rival
from .recording import record
from .reference import against_baseline
from .score import judge_score


def judged(seen: Observation, checks: list[Check], comparison: Comparison, request: Request) -> Result:
    checks = worst_of_each(checks + comparison.checks)
    verdicts: list[Verdict] = [comparison.verdict, "inconclusive" if comparison.unchecked else "pass"]
    return Result(
        **msgspec.structs.asdict(msgspec.structs.replace(seen, notes=seen.notes + comparison.notes)),
        id=request.id,
        name=request.name,
        verdict=worst([*verdicts, *(check.verdict for check in checks)]),
        reference=comparison.reference,
        checks=checks,
        unchecked=comparison.unchecked,
        compared_with=comparison.other_side,
        accept=request.accept if request.baseline and not request.update else None,
    )


def run_gate(subject: Subject, request: Request, space: Workspace) -> Outcome:
    if subject.rival_name:
        request = replace(request, baseline=None)
    now = _measure_today(subject, request, space)
    rival = today = update = None
    comparison = Comparison()
    if request.baseline and not request.update:
        now, comparison = (against_base if request.base else against_baseline)(subject, now, request, space)
    elif subject.rival_name:
        try:
            rival, today = subject.rival(now.job)
            if request.reference_python:
                python = interpreter(request.reference_python, request.folders)
                rival = replace(rival, backend=rival.backend.under_interpreter(python))
            comparison = against_rival(rival, now, space, subject.rival_name, today)
        except TodayRefused:
            raise
        except OrtPerfError as error:
            raise OrtPerfError(f"while comparing with {subject.rival_name}: {error}") from None
        now = remeasure(now.completed(comparison.todays_figures, space), space)
    else:
        now = remeasure(now, space)
    validation = subject.validate(today or now.job, rival) if isinstance(subject, Model) else []
    checks = now.limit_checks + validation
    scored = judge_score(subject, comparison, rival, now, request, space)
    if request.baseline and request.update and not any(check.verdict in FAILING for check in checks):
        update, comparison = record(subject, now, scored.score, request, space)
    answers = judge_answers(subject, comparison, now, request, space, validated=bool(validation))
    checks += answers.checks
    comparison.checks += scored.checks
    comparison.notes += answers.notes + scored.notes
    if request.update:  # An update accepts what cannot be compared.
        comparison.notes += answers.unchecked + scored.unchecked
    else:
        comparison.unchecked += answers.unchecked + scored.unchecked
    if answers.other_work:
        comparison.checks = without_gains(comparison.checks)
    if any(check.verdict in FAILING for check in answers.checks):
        update = None

    result = msgspec.structs.replace(
        judged(now.seen, checks, comparison, request), agreement=answers.agreement, score=scored.score
    )
    if comparison.pairs:
        result.latencies["alone"] = result.latencies["after"]
        for side in ("before", "after"):
            result.latencies[side] = spread([ms for pair in comparison.pairs for ms in getattr(pair, side).latencies])
    result, trace = subject.explained(result, now, comparison)
    if isinstance(subject, Model):
        result = msgspec.structs.replace(result, _fetch_outputs=functools.cache(subject.outputs))
    return Outcome(result, update, trace)


def _measure_today(subject: Subject, request: Request, space: Workspace) -> Measurement:
    job = subject.job()
    is_compared = bool(subject.rival_name or request.base or (request.entry(job.label) and not request.update))
    job = replace(job, brief=is_compared and job.settings.needs_steady_figures_only)
    if not (subject.rival_name or request.base or subject.looks_changed(job)):
        return measure(job, space)
    subject.start_a_pair_ahead(job)
    return measure_or_leave_to_a_pair(job, space)
