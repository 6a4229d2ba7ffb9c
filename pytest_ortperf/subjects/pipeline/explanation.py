"""Profiling a pipeline that failed, and saying where its time or memory went."""

import json
import os
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge.profiles import operator_changes, totals
from ...measure import trace
from ...measure.allocator import steady_memory_and_time
from ...measure.job import NO_SPINNING, Job
from ...measure.measurement import Measurement
from ...measure.session import Session, hired
from ...measure.turns import shuffled
from ...report import operators
from ...report.costs import cost_table, deployment_hints, growth
from ...request import Request
from ...results import Operator, Profile, Result
from ...worker import messages as m
from ..protocol import Comparison
from .job import CodeJob, code_job

_FEW, _MANY = 4, 20
_ROUNDS = 16
_MEMORY_SECONDS = 1
_SECONDS = 0.3  # of calls on each side
_MOST_CALLS = 200
_MEMORY = {"ram", "max_ram_mb", "max_leak_mb"}
_STARTUP = {"startup", "load_ms", "compile_ms", "first_run_ms"}
_IMPORT = re.compile(r"^import time: +(\d+) \| +\d+ \| +(\S+)", re.MULTILINE)

SessionOptions = Mapping[str, Mapping[str, str]]


@dataclass
class _Profiled:
    costs: m.Costs
    operators: dict[str, list[Operator]]  # by model


def sessions_of(job: Job) -> dict[str, dict[str, str]]:
    used = code_job(job).used
    uses = used.sessions if used else []
    return {os.path.basename(use.model) or f"(made in {use.line.rpartition(':')[0]})": use.settings for use in uses}


def session_changes(before: SessionOptions, after: SessionOptions) -> list[str]:
    return [
        f"{key} of {model} {before[model].get(key, 'default')} to {after[model].get(key, 'default')}"
        for model in after
        if model in before
        for key in {**before[model], **after[model]}
        if before[model].get(key) != after[model].get(key)
    ]


def explained(
    result: Result,
    now: Measurement,
    job: Callable[[], CodeJob],
    comparison: Comparison,
    request: Request,
    space: Workspace,
) -> tuple[Result, bytes | None]:
    failed = {check.metric for check in result.checks if check.verdict in ("regressed", "over-limit")}
    wanted = request.settings.profile or request.keep_trace
    if not (failed or wanted):
        return result, None
    regressed = any(check.verdict == "regressed" for check in result.checks)
    jobs = [job(), *([code_job(comparison.before)] if comparison.before and regressed else [])]
    # Enough calls to meet a rare slow one twice.
    calls = max(2 * now.solo.slow_call_every, int(_SECONDS * 1e3 / max(now.seen.mean_ms or 1, 1e-3)), 2)
    try:
        timed = _profiles(jobs, "time", min(calls, _MOST_CALLS), space) if wanted or failed - _MEMORY else []
        held = _profiles(jobs, "memory", min(calls, 32), space) if failed & _MEMORY else []
    except OrtPerfError as error:
        if wanted:
            raise
        return msgspec.structs.replace(result, notes=[*result.notes, f"could not be profiled: {error}"]), None

    def add(title: str, sides: list[_Profiled], field: str, unit: str) -> None:
        after, *before = (getattr(side.costs, field) for side in sides)
        result.explanation.extend(cost_table(title, before[0] if before else None, after, unit, _FEW))
        result.details.extend(cost_table(title, before[0] if before else None, after, unit, _MANY))

    if failed - _MEMORY - _STARTUP:
        result.explanation.extend(deployment_hints(result, now.job.settings))
        add("where", timed, "call", "ms")
        result = _with_operators(result, timed)
    if failed & _MEMORY:
        add("memory", held, "memory", "MB")
    if failed & _STARTUP:
        add("start-up", timed, "startup", "ms")
    if regressed:
        options = session_changes(sessions_of(jobs[1]), sessions_of(jobs[0])) if jobs[1:] else []
        changes = list(dict.fromkeys(comparison.changes + options))
        result.explanation.extend([f"changed: {'; '.join(changes)}"] if changes else [])
    if not wanted:
        return result, None
    events = [event for path in timed[0].costs.traces.values() for event in trace.read_events(Path(path))]
    packed = zlib.compress(json.dumps(events).encode(), 1) if request.keep_trace else None
    return msgspec.structs.replace(result, profile=_joined(timed[0].operators)), packed


def _with_operators(result: Result, sides: list[_Profiled]) -> Result:
    """Those of the model that grew, if one accounts for much."""
    now, *before = sides
    grown = growth(before[0].costs.call if before else (), now.costs.call)
    model = next(
        (cost.name for added, _, cost in grown if cost.name in now.operators and added > grown[0][0] / 2), None
    )
    if model is None:
        return result
    changes = (
        operator_changes(totals(before[0].operators.get(model, [])), totals(now.operators[model])) if before else []
    )
    lines = operators.change_table(changes, _FEW) + operators.graph_changes(changes)
    result.explanation.extend(
        [f"in {model}:", *(lines if before else operators.top_operators(now.operators[model], _FEW))]
    )
    return msgspec.structs.replace(result, operator_changes=changes)


def _joined(by_model: Mapping[str, list[Operator]]) -> Profile:
    whole = sum(operator.time_ms for listed in by_model.values() for operator in listed) or 1
    rows = [
        msgspec.structs.replace(operator, node=f"{model}: {operator.node}", share=round(operator.time_ms / whole, 5))
        for model, listed in by_model.items()
        for operator in listed
    ]
    return Profile(sorted(rows, key=lambda operator: -operator.time_ms))


def _profiles(jobs: list[CodeJob], what: str, calls: int, space: Workspace) -> list[_Profiled]:
    space.progress(f"profiling {what}")
    logs = [space.new_folder() / "log" for _ in jobs]
    environment = steady_memory_and_time() | ({"PYTHONPROFILEIMPORTTIME": "1"} if what == "time" else {})
    profiling = [
        job.within(profile=what).tuned(NO_SPINNING, environment | {"ORTPERF_WORKER_LOG": str(log)})
        for job, log in zip(jobs, logs)
    ]
    with hired(profiling, space) as crew:
        crew.start()
        if what == "time":
            crew.warm_up()
            crew.tell(m.RelaxAllocator(), "profiling")
        if all(job.setup.serial for job in jobs):
            crew.share_one_cpu()
        # Tracing memory can make a call a hundred times slower.
        end = space.machine.now() + (_MEMORY_SECONDS if what == "memory" else jobs[0].settings.max_time)
        rounds = calls if what == "memory" else min(_ROUNDS, calls)
        for done in range(rounds):
            if done and space.machine.now() > end:
                break
            for session in shuffled(crew):
                session.ask(m.ProfileCalls(-(-calls // rounds)), "profiling")
        found = crew.tell(m.Breakdown(), "profiling")
    return [_read(*each) for each in zip(found, crew, logs)]


def _read(costs: m.Costs, session: Session, log: Path) -> _Profiled:
    used = code_job(session.job).used
    foreign = {name for name, file in used.modules.items() if "-packages" in file} if used else set()
    own = {name.partition(".")[0] for name in (used.modules if used else ()) if name not in foreign}
    own |= set(code_job(session.job).spec.homes)
    imports: dict[str, m.Cost] = {}
    for micros, module in _IMPORT.findall(log.read_text(errors="replace")):
        name = module if module.partition(".")[0] in own else module.partition(".")[0]
        imports.setdefault(name, m.Cost(f"importing {name}", 0)).amount += int(micros) / 1e3
    # Import times are wall time. They are scaled to leave out what other work took.
    load = session.taken["load"]
    for cost in imports.values():
        cost.amount *= min(1, load.cpu_ms / max(load.wall_ms, 1e-6))
    rest = max(0, load.cpu_ms - sum(cost.amount for cost in imports.values()))
    costs.startup = [cost for cost in costs.startup if cost.where] + list(imports.values())
    costs.startup += [
        m.Cost("the rest of the factory", rest),
        m.Cost("the first call", session.taken["first_run"].cpu_ms),
    ]
    by_model = {
        model: trace.operators(trace.split_runs(trace.read_events(Path(path)))) for model, path in costs.traces.items()
    }
    return _Profiled(costs, by_model)
