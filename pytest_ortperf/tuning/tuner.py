"""One tuning, from its subject to its result."""

import functools
import itertools
import re
import shutil
from dataclasses import replace

import msgspec

from ..engine.gate import judged
from ..errors import OrtPerfError, unknown_name
from ..host.workspace import Workspace
from ..measure.measurement import Measurement, measure, remeasure
from ..request import Outcome, Request
from ..results import Best, Trial, Tuning
from ..settings.runtime import CPU, short_name
from ..settings.tuning import TuneOptions
from ..subjects.model.job import ModelJob
from ..subjects.protocol import Comparison, Subject
from ..units import listed
from . import advice
from .remedies import REMEDIES, Case
from .search import Search, Step, Tried
from .targets import case_of, keywords

_SHOWN_OPERATORS = 4


def run_tuner(subject: Subject, request: Request, space: Workspace) -> Outcome:
    wishes, began, request = request.tuning, space.machine.now(), replace(request, baseline=None)
    assert wishes
    for name in set(wishes.skip) - (names := {remedy.name for remedy in REMEDIES}):
        raise OrtPerfError(f"{wishes.prefix}skip: {unknown_name('remedy', name, sorted(names), listed=len(names))}")
    if wishes.goal == "ram" and not request.settings.memory:
        raise OrtPerfError("the goal ram needs memory readings, which are off.")
    job, stem = subject.job(), _stem(request)
    now = remeasure(measure(replace(job, brief=job.settings.needs_steady_figures_only), space), space)
    if crowded := now.no_room_for_two(space):
        raise OrtPerfError(f"remedies are tried in pairs, and {crowded}.")
    case = case_of(now, wishes.goal, space)
    usable = [r for r in REMEDIES if wishes.goal in r.goals and r.name not in wishes.skip]
    steps = [Step(remedy, change) for remedy in usable for change in remedy.changes(case)]
    left_out = [step.remedy.name for step in steps if step.remedy.lossy and not wishes.lossy]
    steps = [step for step in steps if step.remedy.name not in left_out]

    search, interrupted = Search(now, wishes, stem, began, space), False
    try:
        search.run(steps)
    except KeyboardInterrupt:
        interrupted = True
    trials, why = [each.trial for each in search.tried], "interrupted" if interrupted else "out of time"
    trials += [Trial(step.remedy.name, "not tried", label=step.label, remark=why) for step in steps[len(trials) :]]
    best, lines = _best(search.best, now, wishes) if search.best else (None, _where_the_time_goes(case, trials))
    lines += [f"With {wishes.prefix}lossy, it would also try {listed(left_out, 9)}."] * bool(left_out)
    result = judged(now.seen, now.limit_checks, Comparison(), request)
    tuning = Tuning(wishes.goal, best, trials, lines, interrupted)
    return Outcome(msgspec.structs.replace(result, tuning=tuning, _fetch_outputs=functools.cache(subject.outputs)))


def _stem(request: Request) -> str:
    """A name for the rewritten model that no file in the folder for such models has, so that none is overwritten."""
    words = [*request.id.split("::")[1:], request.name]
    plain = re.sub(r"[^\w.-]+", "-", "-".join(words)).strip("-.")[-100:] or "model"
    folder = request.tuning.write if request.tuning else None
    stem = plain
    for number in itertools.count(2):
        if folder is None or not any(folder.glob(f"{stem}.onnx*")):
            break
        stem = f"{plain}-{number}"
    return stem


def _best(found: Tried, now: Measurement, wishes: TuneOptions) -> tuple[Best, list[str]]:
    job, trial, changes = found.job, found.trial, [step.change for step in found.steps]
    given, written = keywords(now.job, changes), None
    lines = [f"{step.label}: {step.remedy.why}." for step in found.steps]
    if local := [step.label for step in found.steps if step.remedy.local]:
        lines.append(f"Measured on {now.seen.machine}. On another kind of machine, try again: {listed(local)}.")
    if not isinstance(job, ModelJob):
        lines += [
            "Give the options of each session:",
            *_indented(advice.session_code(advice.only_new(changes), {}, None)),
        ]
        given = {key: value for key, value in given.items() if key == "threads"}
    elif any(change.tool for change in changes) and not wishes.write:
        lines.append(f"To keep the rewritten model, run it again with {wishes.prefix}write DIR.")
    else:
        written = _keep(job, wishes) if any(change.tool for change in changes) else None
        lines += _for_a_model(job, written, given)
    if isinstance(job, ModelJob) and job.workload.generated and any(step.remedy.lossy for step in found.steps):
        lines.append("Its outputs were compared on guessed inputs. Real ones would tell more.")
    assert trial.ratio and trial.low is not None and trial.high
    names = [step.remedy.name for step in found.steps]
    return Best(
        names, trial.ratio, trial.low, trial.high, given, written, found.before, trial.costs, trial.outputs
    ), lines


def _for_a_model(job: ModelJob, written: str | None, given: dict[str, object]) -> list[str]:
    setup, path = job.setup, job.model.path
    homes = [folder for folder in job.folders[::-1] if path.is_relative_to(folder)]
    model = written or (path.relative_to(homes[0]).as_posix() if homes else path.name)
    whole = {name: getattr(setup, name) for name in ("threads", "options", "static_shapes", "run_options")}
    whole |= {} if setup.provider == CPU else {"providers": list(map(short_name, setup.providers))}
    return [
        "In your code:",
        *_indented(advice.session_code(whole, job.workload.dims, model)),
        "In the test, beside its other keywords:",
        *_indented([advice.call_code(model, given)]),
    ]


def _keep(job: ModelJob, wishes: TuneOptions) -> str:
    assert wishes.write
    wishes.write.mkdir(parents=True, exist_ok=True)
    for file in job.model.files:
        shutil.copyfile(file, wishes.write / file.relative_to(job.model.path.parent))
    path, here = wishes.write / job.model.path.name, job.folders[-1]
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def _where_the_time_goes(case: Case, trials: list[Trial]) -> list[str]:
    lines = ["What looked like a gain was not confirmed by fresh pairs."] * any(t.outcome == "gain" for t in trials)
    shares = [f"{kind} {share:.0%}" for kind, share in list(case.shares.items())[:_SHOWN_OPERATORS] if share >= 0.01]
    return lines + [f"A call's time goes to {', '.join(shares)}."] * bool(shares)


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
