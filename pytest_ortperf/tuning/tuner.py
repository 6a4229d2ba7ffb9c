"""One tuning, from its subject to its result."""

from dataclasses import replace
from typing import Any

import msgspec

from ..engine.gate import judged
from ..errors import OrtPerfError, unknown_name
from ..host.workspace import Workspace
from ..measure.measurement import Measurement, measure, remeasure
from ..measure.score import measure_score
from ..notes import Note
from ..request import Outcome, Request
from ..results import Best, Tuning
from ..settings.tuning import TuneOptions
from ..subjects.model.job import ModelJob
from ..subjects.protocol import Comparison, Subject
from . import advice
from .remedies import FLUSH_DENORMALS, REMEDIES, Situation, candidates_for
from .search import RemedySearch, Tried
from .targets import keywords, situation_of
from .throughput import tune_throughput


def run_tuner(subject: Subject, request: Request, space: Workspace) -> Outcome:
    options = request.tuning
    assert options
    began = space.machine.now()
    _require_possible(options, request)
    job = subject.job()
    if options.goal == "throughput":
        now, tuning, checks, notes = tune_throughput(job, options, began, space)
    else:
        now = remeasure(measure(replace(job, brief=job.settings.needs_steady_figures_only), space), space)
        if job.settings.score:
            now = replace(now, seen=msgspec.structs.replace(now.seen, score=measure_score(now.job, space)))
        tuning, notes = _try_remedies(now, options, advice.stem_for(request), began, space)
        checks = now.limit_checks
    result = judged(now.seen, checks, Comparison(), replace(request, baseline=None))
    result.unworded.advice = notes
    return Outcome(msgspec.structs.replace(result, tuning=tuning))


def _require_possible(options: TuneOptions, request: Request) -> None:
    names = sorted(remedy.name for remedy in REMEDIES)
    for name in options.skip:
        if name not in names:
            raise OrtPerfError(f"{options.prefix}skip: {unknown_name('remedy', name, names, listed=len(names))}")
    if options.goal == "ram" and not request.settings.memory:
        raise OrtPerfError("the goal ram needs memory readings, which are off.")
    if request.settings.browser:
        raise OrtPerfError("a model in a browser cannot be tuned. Compare the candidates with ortperf compare.")


def _try_remedies(
    now: Measurement, options: TuneOptions, stem: str, began: float, space: Workspace
) -> tuple[Tuning, list[Note]]:
    if crowded := now.no_room_for_two(space):
        raise OrtPerfError(Note("no_room_to_tune", why=crowded))
    situation = situation_of(now, options.goal, space)
    candidates = [each for each in candidates_for(situation) if each.remedy.name not in options.skip]
    left_out = [each.remedy.name for each in candidates if each.remedy.lossy and not options.lossy]

    search = RemedySearch(now, options, stem, began, space)
    search.run([each for each in candidates if each.remedy.name not in left_out])
    best = None
    if search.best:
        best, notes = _recommend(search.best, now, options)
    else:
        notes = _without_a_winner(search, situation, options, now)
    if left_out:
        notes.append(Note("lossy_left_out", prefix=options.prefix, names=left_out))
    trade_off = _summary(search.trade_off, {}, None) if search.trade_off else None
    trials = [tried.trial for tried in search.tried]
    return Tuning(options.goal, best, trials, interrupted=search.interrupted, trade_off=trade_off), notes


def _recommend(best: Tried, now: Measurement, options: TuneOptions) -> tuple[Best, list[Note]]:
    job = best.job
    assert job
    adjustments = [each.adjustment for each in best.candidates]
    given = keywords(now.job, adjustments)
    notes = [Note("remedy", candidate=each) for each in best.candidates]
    if local := [each.label for each in best.candidates if each.remedy.local]:
        notes.append(Note("local_remedies", machine=now.seen.machine, labels=local))
    if not isinstance(job, ModelJob):
        # A test cannot set the options of a user's sessions, only their threads.
        for_the_test = {key: value for key, value in given.items() if key == "threads"}
        return _summary(best, for_the_test, None), notes + advice.code_for(job, given)

    is_rewritten = any(adjustment.tool for adjustment in adjustments)
    written = advice.keep(job, options.write) if is_rewritten and options.write else None
    if written or not is_rewritten:
        notes += advice.code_for(job, given, written)
    else:
        notes.append(Note("how_to_keep", prefix=options.prefix))
    if any(FLUSH_DENORMALS in adjustment.settings.get("options", {}) for adjustment in adjustments):
        notes.append(Note("reach_of_flushing"))
    if job.workload.generated and any(each.remedy.lossy for each in best.candidates):
        notes.append(Note("tuned_on_guesses"))
    return _summary(best, given, written), notes


def _without_a_winner(search: RemedySearch, situation: Situation, options: TuneOptions, now: Measurement) -> list[Note]:
    notes = []
    miss = search.trade_off.miss if search.trade_off else None
    if miss and miss.enough is not None:
        notes.append(Note("looser_limit", miss=miss, prefix=options.prefix))
    if miss and now.seen.score is None:
        notes.append(Note("give_a_score", prefix=options.prefix))
    if any(tried.trial.outcome == "gain" for tried in search.tried):
        notes.append(Note("not_confirmed"))
    return [*notes, Note("where_the_time_goes", shares=situation.shares)]


def _summary(tried: Tried, settings: dict[str, Any], written: str | None) -> Best:
    remedies = list(dict.fromkeys(each.remedy.name for each in tried.candidates))
    return Best(
        **msgspec.structs.asdict(tried.trial), remedies=remedies, settings=settings, model=written, before=tried.before
    )
