"""One call of ortperf(model), from the model to its verdict."""

import functools
from dataclasses import replace
from typing import Any

import msgspec

from ..errors import OrtPerfError
from ..files import default_name
from ..measure.launch import interpreter
from ..measure.session import fetch_outputs
from ..measure.solo import spread
from ..measure.workspace import Workspace, workspace
from ..results import FAILING, WORST_FIRST, Check, Result, worst
from .comparison import Comparison, against_model
from .explanation import explained
from .jobs import prepare, prepare_like
from .measurement import measure, second_opinion, validate
from .recording import record
from .reference import against_baseline
from .request import Outcome, Request


def judged(result: Result, checks: list[Check], comparison: Comparison, request: Request) -> Result:
    checks = _worst_of_each(checks + comparison.checks)
    recordable = request.baseline is not None and not request.update
    return msgspec.structs.replace(
        result,
        verdict=worst([comparison.verdict, *(check.verdict for check in checks)]),
        reference=comparison.reference,
        checks=checks,
        notes=result.notes + comparison.notes,
        accept=request.accept if recordable else None,
    )


def run_gate(model: Any, against: Any, request: Request, space: Workspace) -> Outcome:
    if against is not None:
        request = replace(request, baseline=None)
    job = prepare(model, request, space)
    measurement = measure(job, request, space)
    other, update, comparison = None, None, Comparison()
    if request.baseline and not request.update:
        measurement, comparison = against_baseline(measurement, request, space)
    else:
        measurement = second_opinion(measurement, space)
    if against is not None:
        than = default_name(against)
        than = "the other model" if than in ("model", request.name) else than
        try:
            other = prepare_like(against, measurement.job, request, space)
            if request.reference_python:
                other = replace(other, python=interpreter(request.reference_python, request.folders))
            comparison = against_model(other, measurement, request, space, than)
        except OrtPerfError as error:
            raise OrtPerfError(f"while comparing with {than}: {error}") from None
    checks = measurement.limit_checks + validate(measurement.job, other, space)
    if request.baseline and request.update and not any(check.verdict in FAILING for check in checks):
        update, comparison = record(measurement, request, space)

    result = judged(measurement.result(request), checks, comparison, request)
    for side in ("before", "after") if comparison.pairs else ():
        result.latencies[side] = spread([ms for pair in comparison.pairs for ms in getattr(pair, side).latencies])
    result, trace = explained(result, measurement, comparison, request, space)
    outputs = functools.cache(lambda: _outputs(model, request))
    return Outcome(msgspec.structs.replace(result, _fetch_outputs=outputs), update, trace)


def _outputs(model: Any, request: Request) -> dict[str, Any]:
    with workspace() as space:
        return fetch_outputs(prepare(model, request, space), space)


def _worst_of_each(checks: list[Check]) -> list[Check]:
    """One check for each metric; between equals, the first."""
    chosen: dict[str, Check] = {}
    order = [verdict for verdict in WORST_FIRST if verdict != "improved"] + ["improved"]
    for check in checks:
        chosen[check.metric] = min(chosen.get(check.metric, check), check, key=lambda c: order.index(c.verdict))
    return list(chosen.values())
