"""Saying what was changed in a pipeline that failed, and where its time or memory went."""

import json
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...baseline.replay import without_folders
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge import differences as d
from ...judge.attribution import change_to_explain
from ...judge.graph_differences import feed_differences, graph_differences
from ...judge.model_causes import model_causes, touched_types
from ...judge.model_growth import ModelSide, time_shares
from ...judge.profiles import operator_changes, totals
from ...measure import trace
from ...measure.job import Observed
from ...measure.measurement import Measurement
from ...report import operators
from ...report.causes import describe
from ...report.costs import cost_table, deployment_hints, shared_out
from ...request import Request
from ...results import Check, Operator, OperatorChange, Profile, Result
from ...worker import messages as m
from ..difference import operator_rows, read_outlines, remarks_on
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


@dataclass(frozen=True)
class Difference:
    causes: list[str]
    rows: list[OperatorChange]
    remarks: list[str]


def sessions_of(observed: Observed) -> dict[str, dict[str, str]]:
    uses = observed.used.sessions if observed.used else []
    return {
        os.path.basename(use.model) or f"(made in {use.line.rpartition(':')[0]})": without_folders(use.settings)
        for use in uses
    }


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
    calls = max(2 * now.figures.slow_call_every, int(_SECONDS * 1e3 / max(now.seen.mean_ms or 1, 1e-3)), 2)
    try:
        timed = take_profiles(jobs, "time", min(calls, _MOST_CALLS), space) if wanted or failed - _MEMORY else []
        held = take_profiles(jobs, "memory", min(calls, 32), space) if failed & _MEMORY else []
    except OrtPerfError as error:
        if wanted:
            raise
        return msgspec.structs.replace(result, notes=[*result.notes, f"could not be profiled: {error}"]), None

    options = (
        session_changes(sessions_of(comparison.observed_before), sessions_of(now.figures.observed))
        if comparison.observed_before and jobs[1:]
        else []
    )
    causes, lines = [f"a session's options changed: {'; '.join(options)}"] * bool(options), []
    if failed - _MEMORY - _STARTUP:
        lines += (hints := deployment_hints(result, now.job.settings))
        result.details.extend(_as_profiled("where", timed, "call", "ms", _MANY))
        if not timed[1:]:
            lines += _as_profiled("where", timed, "call", "ms", _FEW) + _operators_of_the_dearest(timed[0])
        elif not hints and (measured := change_to_explain(result.checks)):
            found = _change_in_a_call(timed[1], timed[0], measured)
            causes, lines = causes + found.causes, lines + found.remarks
            result.operator_changes.extend(found.rows)
    if failed & _MEMORY:
        lines += _as_profiled("memory", held, "memory", "MB", _FEW)
        result.details.extend(_as_profiled("memory", held, "memory", "MB", _MANY))
    if failed & _STARTUP:
        lines += _start_up(timed, result.checks)
        result.details.extend(_as_profiled("start-up", timed, "startup", "ms", _MANY))
    changes = "; ".join(change for change in comparison.changes if regressed and change not in options)
    result.explanation.extend(
        [*(f"cause: {cause}" for cause in causes), *[f"changed: {changes}"] * bool(changes), *lines]
    )
    if not wanted:
        return result, None
    events = [event for path in timed[0].costs.traces.values() for event in trace.read_events(Path(path))]
    packed = zlib.compress(json.dumps(events).encode(), 1) if request.keep_trace else None
    return msgspec.structs.replace(result, profile=_joined(timed[0].operators)), packed


def _as_profiled(title: str, sides: list[Profiled], field: str, unit: str, most: int) -> list[str]:
    after, *before = (getattr(side.costs, field) for side in sides)
    return cost_table(title, before[0] if before else None, after, unit, most)


def _start_up(sides: list[Profiled], checks: list[Check]) -> list[str]:
    measured = next((check for check in checks if (check.metric, check.verdict) == ("startup", "regressed")), None)
    if not (measured and sides[1:]):
        return _as_profiled("start-up", sides, "startup", "ms", _FEW)
    rows = shared_out(sides[1].costs.startup, sides[0].costs.startup, measured, _FEW)
    return operators.change_table("start-up", rows, _places(rows, sides[0].costs.startup))


def _change_in_a_call(old: Profiled, new: Profiled, measured: Check) -> Difference:
    """Its remarks are the table of costs, with the operators of the first model among them beneath that model."""
    rows = shared_out(old.costs.call, new.costs.call, measured, _FEW)
    places, grown = _places(rows, new.costs.call), [row for row in rows if row.added_ms > 0]
    causes = [
        f"each call creates a session, at {place}"
        for row, place in zip(rows, places)
        if row.type == m.CREATING and not row.ms_before
    ]
    row = next((row for row in grown if row.type in new.operators), None)
    within = Difference([], [], [])
    if row and row.type not in old.operators:
        causes.append(f"a call now runs {row.type}")
    elif row:
        own = msgspec.structs.replace(measured, against=row.ms_before, value=row.ms_after)
        within = _change_in_a_model(row.type, old, new, own)
        at, nested = rows.index(row) + 1, [msgspec.structs.replace(each, type=f"  {each.type}") for each in within.rows]
        rows[at:at], places[at:at] = nested, operators.node_counts(nested)
    return Difference(
        causes + within.causes, within.rows, operators.change_table("where", rows, places) + within.remarks
    )


def _change_in_a_model(model: str, old: Profiled, new: Profiled, measured: Check) -> Difference:
    differences = feed_differences(old.costs.feeds.get(model, {}), new.costs.feeds.get(model, {}))
    outlines = read_outlines(old.files[model], new.files[model]) if model in old.files and model in new.files else None
    if outlines:
        differences += graph_differences(*outlines)
    before = ModelSide(outlines[0] if outlines else None, old.nodes[model])
    after = ModelSide(outlines[1] if outlines else None, new.nodes[model])
    found = model_causes(differences, before, after, time_shares(before, after, measured))
    causes = [describe(d.InModel(model, cause)) for cause in found]
    runs = [next((cost.count or 0 for cost in side.costs.call if cost.name == model), 0) for side in (old, new)]
    if abs(runs[1] - runs[0]) > _SAME_COUNT * runs[0]:
        causes.append(describe(d.OtherRunCount(model, runs[0], runs[1])))
    changes = operator_changes(totals(old.operators[model]), totals(new.operators[model]))
    rows = operator_rows(changes, touched_types(differences, before, after), measured)
    return Difference(causes, rows, remarks_on(rows, old.operators[model], new.operators[model]))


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
