"""Saying what was changed in a pipeline that failed, and where its time or memory went."""

import json
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge.attribution import change_to_explain
from ...judge.causes import Cause, feed_causes
from ...judge.profiles import operator_changes, totals
from ...measure import trace
from ...measure.job import Job
from ...measure.measurement import Measurement
from ...report import operators
from ...report.costs import cost_table, deployment_hints, shared_out
from ...request import Request
from ...results import Check, Operator, OperatorChange, Profile, Result
from ...worker import messages as m
from ..difference import causes_between, difference
from ..protocol import Comparison
from .job import CodeJob, code_job
from .profiling import Profiled, take_profiles

_FEW, _MANY = 4, 20
_SECONDS = 0.3  # of calls on each side
_MOST_CALLS = 200
_SAME_COUNT = 0.1  # a run that only some calls make is not met equally often
_MEMORY = {"ram", "max_ram_mb", "max_leak_mb"}
_STARTUP = {"startup", "load_ms", "compile_ms", "first_run_ms"}

SessionOptions = Mapping[str, Mapping[str, str]]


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
        timed = take_profiles(jobs, "time", min(calls, _MOST_CALLS), space) if wanted or failed - _MEMORY else []
        held = take_profiles(jobs, "memory", min(calls, 32), space) if failed & _MEMORY else []
    except OrtPerfError as error:
        if wanted:
            raise
        return msgspec.structs.replace(result, notes=[*result.notes, f"could not be profiled: {error}"]), None

    def add(title: str, sides: list[Profiled], field: str, unit: str, explained: bool = False) -> None:
        after, *before = (getattr(side.costs, field) for side in sides)
        result.explanation.extend(
            [] if explained else cost_table(title, before[0] if before else None, after, unit, _FEW)
        )
        result.details.extend(cost_table(title, before[0] if before else None, after, unit, _MANY))

    options = session_changes(sessions_of(jobs[1]), sessions_of(jobs[0])) if jobs[1:] else []
    causes = [f"a session's options changed: {'; '.join(options)}"] * bool(options)
    if failed - _MEMORY - _STARTUP:
        result.explanation.extend(hints := deployment_hints(result, now.job.settings))
        if timed[1:] and not hints and (measured := change_to_explain(result.checks)):
            result, found = _with_the_change_in_a_call(result, timed[1], timed[0], measured, bool(causes))
            causes += found
        add("where", timed, "call", "ms", explained=bool(timed[1:]))
        if not timed[1:]:
            result.explanation.extend(_operators_of_the_dearest(timed[0]))
    if failed & _MEMORY:
        add("memory", held, "memory", "MB")
    if failed & _STARTUP:
        start = next((c for c in result.checks if c.metric == "startup" and c.verdict == "regressed"), None)
        if paired := start and timed[1:]:
            rows = shared_out(timed[1].costs.startup, timed[0].costs.startup, start, _FEW)
            result.explanation.extend(operators.change_table("start-up", rows, _places(rows, timed[0].costs.startup)))
        add("start-up", timed, "startup", "ms", explained=bool(paired))
    if regressed:
        changes = [change for change in comparison.changes if change not in options]
        result.explanation[:0] = [f"cause: {cause}" for cause in causes] + [f"changed: {'; '.join(changes)}"] * bool(
            changes
        )
    if not wanted:
        return result, None
    events = [event for path in timed[0].costs.traces.values() for event in trace.read_events(Path(path))]
    packed = zlib.compress(json.dumps(events).encode(), 1) if request.keep_trace else None
    return msgspec.structs.replace(result, profile=_joined(timed[0].operators)), packed


def _with_the_change_in_a_call(
    result: Result, old: Profiled, new: Profiled, measured: Check, other_options: bool
) -> tuple[Result, list[str]]:
    """Its rows, with the operators of the first model among them beneath it; and the causes."""
    rows = shared_out(old.costs.call, new.costs.call, measured, _FEW)
    places, grown = _places(rows, new.costs.call), [row for row in rows if row.added_ms > 0]
    causes = [
        f"each call creates a session, at {place}"
        for row, place in zip(rows, places)
        if row.type == m.CREATING and not row.ms_before
    ]
    row = next((row for row in grown if row.type in new.operators), None)
    remarks: list[str] = []
    if row and row.type not in old.operators:
        causes.append(f"a call now runs {row.type}")
    elif row:
        model, profiles = row.type, (old.operators[row.type], new.operators[row.type])
        known = feed_causes(model, old.costs.feeds.get(model, {}), new.costs.feeds.get(model, {}))
        runs = [next((cost.count or 0 for cost in side.costs.call if cost.name == model), 0) for side in (old, new)]
        if abs(runs[1] - runs[0]) > _SAME_COUNT * runs[0]:
            known.append(Cause(f"the runs of {model} in a call went from {runs[0]:.3g} to {runs[1]:.3g}"))
        if model in old.files and model in new.files:
            known += [replace(c, text=f"{model}: {c.text}") for c in causes_between(old.files[model], new.files[model])]
        own = msgspec.structs.replace(measured, against=row.ms_before, value=row.ms_after)
        found = difference(operator_changes(*map(totals, profiles)), profiles, known, own, other_options)
        at, nested = rows.index(row) + 1, [msgspec.structs.replace(each, type=f"  {each.type}") for each in found.rows]
        rows[at:at], places[at:at] = nested, operators.node_counts(nested)
        causes, remarks = causes + found.causes, found.remarks
        result = msgspec.structs.replace(result, operator_changes=found.rows)
    result.explanation.extend(operators.change_table("where", rows, places) + remarks)
    return result, causes


def _places(rows: list[OperatorChange], costs: list[m.Cost]) -> list[str]:
    return [next((cost.where for cost in costs if cost.name == row.type), "") for row in rows]


def _operators_of_the_dearest(side: Profiled) -> list[str]:
    """If a model accounts for much."""
    costs = sorted(side.costs.call, key=lambda cost: -cost.amount)
    models = [cost.name for cost in costs if cost.name in side.operators and cost.amount > costs[0].amount / 2]
    return [f"in {models[0]}:", *operators.top_operators(side.operators[models[0]], _FEW)] if models else []


def _joined(by_model: Mapping[str, list[Operator]]) -> Profile:
    whole = sum(operator.time_ms for listed in by_model.values() for operator in listed) or 1
    rows = [
        msgspec.structs.replace(operator, node=f"{model}: {operator.node}", share=round(operator.time_ms / whole, 5))
        for model, listed in by_model.items()
        for operator in listed
    ]
    return Profile(sorted(rows, key=lambda operator: -operator.time_ms))
